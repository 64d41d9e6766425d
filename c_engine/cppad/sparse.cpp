// The C interface of the driver `cppad`: record one of CppAD's sparse drivers, then sweep that tape at many points.
//
// No exception leaves this file: a function returns 0, or a Failure.
#include <algorithm>
#include <memory>

#include "allocate.hpp"
#include "record.hpp"
#include "turns.hpp"

TRIM(double)

namespace {

using Function = CppAD::ADFun<double>;
using Traced = CppAD::vector<CppAD::AD<double>>;
using Indices = CppAD::vector<size_t>;
using Sparsity = CppAD::sparse_rc<Indices>;

// The optimised tape of `work(traced, x)`, in which `traced` is `f` on numbers that are being recorded.
// All must be finite at `start`: a seed of 0 times a variable becomes a constant, with the value that it had there.
template <class Work>
Function recorded(const Function &f, const double *start, Work work) {
    auto traced = f.base2ad();
    Traced x(f.Domain());
    std::copy_n(start, x.size(), x.begin());
    CppAD::Independent(x, 0, false);
    Function result;
    result.Dependent(x, Traced(work(traced, x)));
    result.optimize(OPTIMIZE);
    return result;
}

Function gradient(const Function &f, const double *start, const double *weights) {
    Traced seeds(f.Range());
    std::copy_n(weights, seeds.size(), seeds.begin());
    return recorded(f, start, [&](auto &traced, const Traced &x) {
        traced.Forward(0, x);
        return traced.Reverse(1, seeds);
    });
}

Sparsity sparsity(Function &f) {
    Sparsity identity(f.Domain(), f.Domain(), f.Domain()), found;
    for (size_t k = 0; k < f.Domain(); k++) identity.set(k, k, k);
    f.for_jac_sparsity(identity, false, false, false, found);
    f.size_forward_set(0);
    return found;
}

Sparsity lower_triangle(const Sparsity &whole) {
    Sparsity lower(whole.nr(), whole.nc(), 0);
    for (size_t k = 0; k < whole.nnz(); k++)
        if (whole.row()[k] >= whole.col()[k]) lower.push_back(whole.row()[k], whole.col()[k]);
    return lower;
}

Function by_colours(const Function &f, const double *start, const Sparsity &whole, const Sparsity &wanted) {
    return recorded(f, start, [&](auto &traced, const Traced &x) {
        CppAD::sparse_rcv<Indices, Traced> matrix(wanted);
        CppAD::sparse_jac_work work;
        traced.sparse_jac_for(1, x, matrix, whole, "cppad", work);
        return matrix.val();
    });
}

Function by_subgraphs(const Function &f, const double *start, const Sparsity &wanted) {
    return recorded(f, start, [&](auto &traced, const Traced &x) {
        CppAD::sparse_rcv<Indices, Traced> matrix(wanted);
        traced.subgraph_jac_rev(x, matrix);
        return matrix.val();
    });
}

}  // namespace

struct Derivative {
    Function nonzeros;
    Sparsity wanted;
    CppAD::vector<double> point;
};

// Where the nonzeros are. The arrays belong to a Derivative.
struct Pattern {
    size_t count;
    const size_t *rows, *columns;
    const char *driver;
};

#pragma GCC visibility push(default)
extern "C" {

int cppad_start() {
    return guarded([] { CppAD::thread_alloc::hold_memory(true); });
}

const char *cppad_message() { return message; }

// The Jacobian, or with a weight for each output, the lower triangle of the Hessian of their weighted sum.
int cppad_sparse_new(const Tape *tape, int n_outputs, const int *outputs, const double *weights, const double *start,
                     Derivative **made, Pattern *pattern) {
    return guarded([&] {
        static const Discrete<double> discrete;
        Recording<double> recording;
        Function f;
        Recorder<double>(*tape, discrete).record(f, {outputs, outputs + n_outputs});
        f.optimize(OPTIMIZE);
        if (weights) f = gradient(f, start, weights);

        auto d = std::make_unique<Derivative>();
        const Sparsity whole = sparsity(f);
        d->wanted = weights ? lower_triangle(whole) : whole;
        d->nonzeros = by_colours(f, start, whole, d->wanted);
        const char *driver = "sparse_jac_for";
        if (!weights) {
            Function other = by_subgraphs(f, start, whole);
            if (other.size_op() < d->nonzeros.size_op()) {
                d->nonzeros = std::move(other);
                driver = "subgraph_jac_rev";
            }
        }
        d->point.resize(f.Domain());
        *pattern = {d->wanted.nnz(), d->wanted.row().data(), d->wanted.col().data(), driver};
        *made = d.release();
    });
}

void cppad_sparse_free(Derivative *d) {
    guarded([&] {
        delete d;
        CppAD::thread_alloc::free_available(0);
    });
}

int cppad_sparse_point(Derivative *d, const double *x, double *nonzeros) {
    return guarded([&] {
        std::copy_n(x, d->point.size(), d->point.data());
        const CppAD::vector<double> y = d->nonzeros.Forward(0, d->point);
        std::copy_n(y.data(), y.size(), nonzeros);
    });
}
}
#pragma GCC visibility pop
