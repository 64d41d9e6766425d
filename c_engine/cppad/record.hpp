// A graph's ops in CppAD's arithmetic, for any base type.
//
// The build defines the opcodes OP_add and so on, and OWN_OPS, which pairs unary ops with CppAD's functions.
#pragma once

#include <cppad/cppad.hpp>
#include <limits>
#include <stdexcept>
#include <vector>

#ifdef CPPAD_2025
// TRIM halves the time to build. It leaves out the optimiser `val_graph`, and builds the usual one for one index type
// of its three. The names are not public, so other releases are built whole.
#define OPTIMIZE_WITH_INT(Address, Base)                                                                       \
    template <>                                                                                                \
    bool local::optimize::optimize_run<Address, Base>(const std::string &options, size_t n,                    \
                                                      local::pod_vector<size_t> &outputs,                      \
                                                      local::player<Base> *from, local::recorder<Base> *to) {  \
        if (from->address_type() == local::play::size_t_enum) throw std::length_error("the tape is too long"); \
        return optimize_run<unsigned int>(options, n, outputs, from, to);                                      \
    }
#define TRIM(Base)                                                                                  \
    namespace CppAD {                                                                               \
    template <>                                                                                     \
    void ADFun<Base>::val_optimize(const std::string &) { throw std::logic_error("no val_graph"); } \
    OPTIMIZE_WITH_INT(unsigned short, Base) OPTIMIZE_WITH_INT(size_t, Base)                         \
    }
#else
#define TRIM(Base)
#endif

constexpr const char *OPTIMIZE = "no_conditional_skip no_compare_op no_print_for_op";

// Its destructor ends a recording that an exception has cut short.
template <class Base>
struct Recording {
    ~Recording() { CppAD::AD<Base>::abort_recording(); }
};

// The arrays of a validated Graph, which belong to the caller.
struct Tape {
    int n_inputs, n_constants, n_values, n_ops, output;
    const double *constants;
    const unsigned char *opcodes;
    const int *offsets, *operands;
};

// CppAD gives a discrete function no derivative, and skips it on the way back.
template <class Base>
struct Discrete {
    static Base same(const Base &a) { return a; }
    static Base rounded_down(const Base &a) {
        using std::floor;
        return floor(a);
    }
    static Base finite_or_zero(const Base &a) { return CppAD::CondExpEq(a - a, Base(0), a, Base(0)); }

    const CppAD::discrete<Base> stop_gradient{"stop_gradient", same}, floor{"floor", rounded_down},
        shift{"shift", finite_or_zero};
};

template <class Base>
class Recorder {
    using AD = CppAD::AD<Base>;

    const Tape &tape;
    const Discrete<Base> &discrete;
    const AD zero{Base(0)}, one{Base(1)};
    std::vector<AD> values;
    std::vector<int> makers;  // the op that made each value, or -1 for a leaf

    const AD &operand(int op, int k) const { return values[tape.operands[tape.offsets[op] + k]]; }

    // A new variable with the value of `a`, which may be a constant. `variable` gets no slope.
    static AD as_variable(const AD &a, const AD &variable) { return CondExpLt(variable, variable, variable, a); }

    // A CondExp that compares two constants gives a constant, even if its branches are variables. So none is made.
    AD choose(int condition, const AD &yes, const AD &no) const {
        if (Constant(values[condition])) return IdenticalZero(values[condition]) ? no : yes;
        int maker = makers[condition];
        if (maker >= 0 && tape.opcodes[maker] == OP_lt) return CondExpLt(operand(maker, 0), operand(maker, 1), yes, no);
        if (maker >= 0 && tape.opcodes[maker] == OP_le) return CondExpLe(operand(maker, 0), operand(maker, 1), yes, no);
        return CondExpEq(values[condition], zero, no, yes);
    }

    // The first operand wins a tie, and against a NaN. A constant goes second, so that `maximum(0, x)` keeps a NaN.
    static AD extreme(bool largest, const AD &a, const AD &b) {
        if (Constant(a) && !Constant(b)) return extreme(largest, b, a);
        return largest ? CondExpLt(a, b, b, a) : CondExpLt(b, a, b, a);
    }

    AD extreme(bool largest, int op, int n) const {
        AD y = operand(op, 0);
        for (int k = 1; k < n; k++) y = extreme(largest, y, operand(op, k));
        return y;
    }

    AD power(const AD &a, const AD &b) const {
        if (Constant(a) && !Constant(b) && IdenticalZero(a))  // CppAD would keep its value at the recorded point
            return pow(as_variable(a, b), b);
        if (Constant(a) || !Constant(b)) return pow(a, b);
        for (int n = 0; n <= 8; n++) {
            if (Value(b) == Base(n)) return pow(a, n);
            if (Value(b) == Base(-n)) return pow(one / a, n);
        }
        // At a base of 0, CppAD's rule for a constant exponent overwrites the adjoint of the base with 0, and so loses
        // what its other uses have added. This copy has no other use.
        return pow(as_variable(a, a), b);
    }

    // CppAD's atan2 compares each operand with 0 by CondExp, so a lone constant must become a variable.
    static AD angle(const AD &a, const AD &b) {
        if (Constant(a) == Constant(b)) return atan2(a, b);
        return Constant(a) ? atan2(as_variable(a, b), b) : atan2(a, as_variable(b, a));
    }

    AD sigmoid(const AD &a) const {
        AD small = exp(CondExpLt(a, zero, a, -a));
        return CondExpLt(a, zero, small, one) / (one + small);
    }

    AD logsumexp(int op, int n) const {
        AD shift = discrete.shift.ad(extreme(true, op, n)), total = zero;
        for (int k = 0; k < n; k++) total += exp(operand(op, k) - shift);
        return CondExpEq(total, zero, AD(Base(-std::numeric_limits<double>::infinity())), shift + log(total));
    }

    void softmax(int op, int n) {
        AD shift = discrete.stop_gradient.ad(extreme(true, op, n)), total = zero;
        for (int k = 0; k < n; k++) {
            values.push_back(exp(operand(op, k) - shift));
            total += values.back();
        }
        AD scale = one / total;
        for (int k = 0; k < n; k++) values.end()[k - n] = values.end()[k - n] * scale;
    }

    AD apply(int op, int n) const {
        const AD &a = operand(op, 0), &b = operand(op, n > 1);
        AD total = zero;
        switch (tape.opcodes[op]) {
#define OWN(op, function) \
    case OP_##op: return CppAD::function(a);
            OWN_OPS(OWN)
            case OP_add: return a + b;
            case OP_sub: return a - b;
            case OP_mul: return a * b;
            case OP_div: return a / b;
            case OP_neg: return -a;
            case OP_pow: return power(a, b);
            case OP_arctan2: return angle(a, b);
            case OP_lt: return CondExpLt(a, b, one, zero);
            case OP_le: return CondExpLe(a, b, one, zero);
            case OP_where: return choose(tape.operands[tape.offsets[op]], b, operand(op, 2));
            case OP_maximum: case OP_amax: return extreme(true, op, n);
            case OP_minimum: case OP_amin: return extreme(false, op, n);
            case OP_stop_gradient: return discrete.stop_gradient.ad(a);
            case OP_floor: return discrete.floor.ad(a);
            case OP_sigmoid: return sigmoid(a);
            case OP_softplus:  // from 40 up, it is `a` to the last digit
                return CondExpLt(AD(Base(40)), a, a, log1p(exp(a)));
            case OP_logsumexp: return logsumexp(op, n);
            case OP_sum:
                for (int k = 0; k < n; k++) total += operand(op, k);
                return total;
            case OP_dot:
                for (int k = 0; k < n / 2; k++) total += operand(op, k) * operand(op, n / 2 + k);
                return total;
            default: throw std::invalid_argument("the graph has an op without a rule");
        }
    }

public:
    Recorder(const Tape &tape, const Discrete<Base> &discrete) : tape(tape), discrete(discrete) {}

    // CppAD needs at least one input, so a graph of none gets one that it does not use.
    void record(CppAD::ADFun<Base> &function, const std::vector<int> &outputs) {
        std::vector<AD> x(std::max(tape.n_inputs, 1), one);
        CppAD::Independent(x, 0, false);
        values.reserve(tape.n_values);
        values.assign(x.begin(), x.begin() + tape.n_inputs);
        for (int k = 0; k < tape.n_constants; k++) values.push_back(AD(Base(tape.constants[k])));
        makers.resize(values.size(), -1);
        for (int op = 0; op < tape.n_ops; op++) {
            int n = tape.offsets[op + 1] - tape.offsets[op];
            if (tape.opcodes[op] == OP_softmax) softmax(op, n);
            else values.push_back(apply(op, n));
            makers.resize(values.size(), op);
        }
        std::vector<AD> y;
        for (int output : outputs) y.push_back(values[output]);
        function.Dependent(x, y);
    }
};
