// The value and the gradient of a graph file. The forward pass notes a slope for each operand.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numbers>

#include "graph_file.hpp"

namespace {

double sigmoid(double a) { return 1 / (1 + std::exp(-a)); }
double bell(double a) { return 2 * std::numbers::inv_sqrtpi * std::exp(-a * a); }

// Returns an op's value and writes its slopes. For a softmax those are its results.
double apply(Op op, const double *v, const uint32_t *args, size_t n, double *slopes) {
    const double a = v[args[0]], b = v[args[n > 1]];
    auto one = [&](double y, double of_a) { return slopes[0] = of_a, y; };
    auto two = [&](double y, double of_a, double of_b) { return slopes[0] = of_a, slopes[1] = of_b, y; };
    auto pick = [&](bool first) { return a == b ? two(a, 0.5, 0.5) : first || a != a ? two(a, 1, 0) : two(b, 0, 1); };
    double y = 0;
    switch (op) {
    case ADD: return two(a + b, 1, 1);
    case SUB: return two(a - b, 1, -1);
    case MUL: return two(a * b, b, a);
    case DIV: return two(a / b, 1 / b, -a / b / b);
    case POW:
        y = std::pow(a, b);
        return two(y, b == 0 ? 0 : b * std::pow(a, b - 1), a == 0 && b >= 0 ? 0 : y * std::log(a));
    case MAXIMUM: return pick(a > b);
    case MINIMUM: return pick(a < b);
    case LT: return two(a < b, 0, 0);
    case LE: return two(a <= b, 0, 0);
    case NEG: return one(-a, -1);
    case ABS: return one(std::abs(a), (a > 0) - (a < 0));
    case EXP: return y = std::exp(a), one(y, y);
    case LOG: return one(std::log(a), 1 / a);
    case LOG1P: return one(std::log1p(a), 1 / (1 + a));
    case EXPM1: return one(std::expm1(a), std::exp(a));
    case SQRT: return y = std::sqrt(a), one(y, 0.5 / y);
    case SIN: return one(std::sin(a), std::cos(a));
    case COS: return one(std::cos(a), -std::sin(a));
    case TANH: return one(std::tanh(a), 4 * sigmoid(2 * a) * sigmoid(-2 * a));
    case ERF: return one(std::erf(a), bell(a));
    case ERFC: return one(std::erfc(a), -bell(a));
    case SIGMOID: return y = sigmoid(a), one(y, y * sigmoid(-a));
    case SOFTPLUS: return one(std::max(a, 0.0) + std::log1p(std::exp(-std::abs(a))), sigmoid(a));
    case STOP_GRADIENT: return one(a, 0);
    case FLOOR: return one(std::floor(a), 0);
    case WHERE: return slopes[0] = 0, slopes[1] = a != 0, slopes[2] = a == 0, v[args[a != 0 ? 1 : 2]];
    case SUM:
        for (size_t k = 0; k < n; k++) y += v[args[k]], slopes[k] = 1;
        break;
    case DOT:
        for (size_t k = 0; k < n; k++) slopes[k] = v[args[(k + n / 2) % n]];
        for (size_t k = 0; k < n / 2; k++) y += v[args[k]] * slopes[k];
        break;
    case LOGSUMEXP:
    case SOFTMAX:
        const uint32_t *top = std::max_element(args, args + n, [&](size_t i, size_t j) { return v[i] < v[j]; });
        for (size_t k = 0; k < n; k++) {
            slopes[k] = v[args[k]] == v[*top] ? 1 : std::exp(v[args[k]] - v[*top]);
            if (args + k != top) y += slopes[k];  // so that log1p keeps the tail
        }
        for (size_t k = 0; k < n; k++) slopes[k] /= 1 + y;
        return v[*top] + std::log1p(y);
    }
    return y;
}

}  // namespace

// Null if the file is bad, and then `fault` says why.
extern "C" Graph *graph_read(const char *path, char *fault, size_t room) {
    try {
        return new Graph(read_graph(path));
    } catch (const std::exception &error) {
        std::snprintf(fault, room, "%s", error.what());
        return nullptr;
    }
}

extern "C" void graph_free(Graph *graph) { delete graph; }

// Returns the value. `x` and `grad` each have the graph's n_inputs.
extern "C" double graph_gradient(const Graph *graph, const double *x, double *grad) {
    const auto &[n_inputs, n_values, output, constants, ops, offsets, operands] = *graph;
    std::vector<double> values(n_values), adjoints(n_values), slopes(operands.size());
    double *next = std::copy(constants.begin(), constants.end(), std::copy_n(x, n_inputs, values.data()));
    for (size_t i = 0; i < ops.size(); i++) {
        const size_t start = offsets[i], n = offsets[i + 1] - start;
        *next = apply(ops[i], values.data(), &operands[start], n, &slopes[start]);
        next = ops[i] == SOFTMAX ? std::copy_n(&slopes[start], n, next) : next + 1;
    }

    adjoints[output] = 1;
    for (size_t i = ops.size(), result = n_values; i--;) {
        const size_t start = offsets[i], n = offsets[i + 1] - start;
        const double *slope = &slopes[start], *g = &adjoints[result -= ops[i] == SOFTMAX ? n : 1];
        double mean = 0;
        for (size_t k = 0; k < n && ops[i] == SOFTMAX; k++) mean += g[k] ? g[k] * slope[k] : 0;
        for (size_t k = 0; k < n; k++) {
            // A zero passes nothing, so a NaN in a branch not taken does no harm.
            const double adjoint = ops[i] == SOFTMAX ? g[k] - mean : *g;
            if (adjoint && slope[k]) adjoints[operands[start + k]] += adjoint * slope[k];
        }
    }
    std::copy_n(adjoints.begin(), n_inputs, grad);
    return values[output];
}
