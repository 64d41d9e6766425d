// The C interface of the engine `cppad`: record a tape, then run CppAD's forward and reverse sweeps at many points.
//
// No exception leaves this file: a function returns 0, or a Failure.
#include <pthread.h>

#include <future>
#include <memory>

#include "allocate.hpp"
#include "lanes.hpp"  // CppAD must see a base type before its own templates
#include "record.hpp"
#include "turns.hpp"

TRIM(real)
TRIM(Lanes)

namespace {

using CppAD::thread_alloc;

// What CppAD's allocator asks of threads. Only a batch starts any, and it holds `turn` while they run.
bool parallel = false;
thread_local size_t thread_number = 0;

void put(real &to, size_t, real number) { to = number; }
void put(Lanes &to, size_t lane, real number) { to.set(lane, number); }
real take(real from, size_t) { return from; }
real take(const Lanes &from, size_t lane) { return from.get(lane); }

// Inlined, the sweep loses its loops over the orders of derivatives. Lanes gain nothing from that.
__attribute__((flatten)) CppAD::vector<real> reverse(CppAD::ADFun<real> &function, const CppAD::vector<real> &seed) {
    return function.Reverse(1, seed);
}
CppAD::vector<Lanes> reverse(CppAD::ADFun<Lanes> &function, const CppAD::vector<Lanes> &seed) {
    return function.Reverse(1, seed);
}

// A recorded function with the state of its sweeps, which serves one thread at a time.
template <class Base>
class Sweeps {
    static constexpr size_t COUNT = sizeof(Base) / sizeof(real);
    static constexpr size_t TILE = 128;  // the inputs whose slopes stay in the cache while their lanes are written out
    CppAD::ADFun<Base> function;
    CppAD::vector<Base> inputs, seed;
    size_t n_inputs;

public:
    // A copy of `original`, or a new recording if that is null.
    Sweeps(const Tape &tape, const Sweeps *original)
        : inputs(std::max(tape.n_inputs, 1)), seed(1), n_inputs(tape.n_inputs) {
        static const Discrete<Base> discrete;
        inputs[0] = seed[0] = Base(1);
        if (original) {
            function = original->function;
        } else {
            Recording<Base> recording;
            Recorder<Base>(tape, discrete).record(function, {tape.output});
            function.optimize(OPTIMIZE);
            thread_alloc::free_available(0);
        }
        function.capacity_order(1);
    }

    void run(size_t n_points, const real *x, real *ys, real *grads) {
        for (size_t first = 0; first < n_points; first += COUNT) {
            size_t n = std::min(COUNT, n_points - first);
            const real *rows[COUNT];  // spare lanes repeat the last point
            for (size_t k = 0; k < COUNT; k++) rows[k] = x + (first + std::min(k, n - 1)) * n_inputs;
            for (size_t j = 0; j < n_inputs; j++)
                for (size_t k = 0; k < COUNT; k++) put(inputs[j], k, rows[k][j]);
            const CppAD::vector<Base> y = function.Forward(0, inputs), grad = reverse(function, seed);
            for (size_t k = 0; k < n; k++) ys[first + k] = take(y[0], k);
            for (size_t start = 0; start < n_inputs; start += TILE)
                for (size_t k = 0; k < n; k++)
                    for (size_t j = start; j < std::min(n_inputs, start + TILE); j++)
                        grads[(first + k) * n_inputs + j] = take(grad[j], k);
        }
    }
};

}  // namespace

// Each mode is recorded on its first call, so neither pays for the other.
struct Function {
    Tape tape;
    std::unique_ptr<Sweeps<real>> point;
    std::vector<std::unique_ptr<Sweeps<Lanes>>> lanes;  // one for each thread
};

#pragma GCC visibility push(default)
extern "C" {

int cppad_start() {
    return guarded([] {
        thread_alloc::parallel_setup(CPPAD_MAX_NUM_THREADS, [] { return parallel; }, [] { return thread_number; });
        thread_alloc::hold_memory(true);  // each reverse sweep allocates its adjoints
        CppAD::CheckSimpleVector<Lanes, CppAD::vector<Lanes>>();  // its first call must be on one thread
        auto release = [] { turn.unlock(); };
        if (pthread_atfork([] { turn.lock(); }, release, release)) throw std::bad_alloc();
    });
}

const char *cppad_message() { return message; }

Function *cppad_new(const Tape *tape) {
    Function *f = nullptr;
    guarded([&] { f = new Function{*tape, {}, {}}; });
    return f;
}

void cppad_free(Function *f) {
    guarded([&] {
        size_t threads = std::max<size_t>(1, f->lanes.size());
        delete f;
        while (threads--) thread_alloc::free_available(threads);
    });
}

int cppad_point(Function *f, const real *x, real *y, real *grad) {
    return guarded([&] {
        if (!f->point) f->point = std::make_unique<Sweeps<real>>(f->tape, nullptr);
        f->point->run(1, x, y, grad);
    });
}

int cppad_batch(Function *f, size_t threads, size_t n_points, const real *x, real *ys, real *grads) {
    return guarded([&] {
        size_t blocks = (n_points + Lanes::COUNT - 1) / Lanes::COUNT, row = f->tape.n_inputs;
        threads = std::max<size_t>(1, std::min({threads, blocks, size_t(CPPAD_MAX_NUM_THREADS)}));
        while (f->lanes.size() < threads) {
            const Sweeps<Lanes> *original = f->lanes.empty() ? nullptr : f->lanes[0].get();
            f->lanes.push_back(std::make_unique<Sweeps<Lanes>>(f->tape, original));
        }
        auto share = [&](size_t number) {
            auto start = [&](size_t k) { return std::min(n_points, blocks * k / threads * Lanes::COUNT); };
            size_t first = start(thread_number = number);
            f->lanes[number]->run(start(number + 1) - first, x + first * row, ys + first, grads + first * row);
        };
        struct Parallel {
            ~Parallel() { parallel = false; }
        } section;
        parallel = threads > 1;
        std::vector<std::future<void>> others;  // each waits for its thread as it is destroyed
        for (size_t number = 1; number < threads; number++)
            others.push_back(std::async(std::launch::async, share, number));
        share(0);
        for (auto &other : others) other.get();
    });
}
}
#pragma GCC visibility pop
