/* The engine `c`: the indexed tape, with one switch per op on the way forward, and one on the way back.
 *
 * engines/c.py says how it differs from `rust`, and engines/python_naive.py defines the terms.
 * The build defines `real`, the opcodes OP_add and so on, and the lists UNARY_OPS, BINARY_OPS and FLAT_OPS. */
#include <string.h>

#include "rules.h"

/* The arrays belong to the caller. `tape_check` establishes what the passes rely on to index unchecked. */
typedef struct {
    int n_inputs, n_leaves, n_values, n_ops, n_operands, output;
    const unsigned char *opcodes;
    const int *offsets, *operands;
} tape;

#define CASE(op) case OP_##op:

/* How many slopes the forward pass saves, or -1 if the tape is malformed. */
int tape_check(const tape *t) {
    if (t->n_inputs < 0 || t->n_leaves < t->n_inputs || t->n_ops < 0 || t->offsets[0] != 0) return -1;
    long long result = t->n_leaves;
    int n_slopes = 0;
    for (int i = 0; i < t->n_ops; i++) {
        if (t->offsets[i + 1] <= t->offsets[i] || t->offsets[i + 1] > t->n_operands) return -1;
        int n = t->offsets[i + 1] - t->offsets[i], fits = 1;
        for (int k = t->offsets[i]; k < t->offsets[i + 1]; k++)
            if (t->operands[k] < 0 || t->operands[k] >= result) return -1;
        switch (t->opcodes[i]) {
            UNARY_OPS(CASE) fits = n == 1, n_slopes++; break;
            BINARY_OPS(CASE) fits = n == 2; break;
            FLAT_OPS(CASE) fits = n == 1; break;
            CASE(where) fits = n == 3; break;
            CASE(sum) CASE(amax) CASE(amin) break;
            CASE(dot) fits = n % 2 == 0; break;
            CASE(logsumexp) n_slopes += n; break;
            CASE(softmax) result += n - 1; break;
            default: fits = 0;
        }
        if (!fits) return -1;
        result++;
    }
    int whole = result == t->n_values && t->offsets[t->n_ops] == t->n_operands;
    return whole && t->output >= 0 && t->output < result ? n_slopes : -1;
}

/* The rare ops stay out of line. Inside the loops they slow the common ones. */
__attribute__((noinline)) static real rare_rule(int op, const real *values, const int *args, int n) {
    real y = values[args[0]];
    switch (op) {
#define FORWARD_FLAT(op) CASE(op) return op##_rule(y);
        FLAT_OPS(FORWARD_FLAT)
        CASE(amax) while (--n) y = maximum_rule(y, values[*++args]); return y;
        CASE(amin) while (--n) y = minimum_rule(y, values[*++args]); return y;
        default: __builtin_unreachable();
    }
}

/* Of amax and amin: the operands that tie with the result have equal shares. */
__attribute__((noinline)) static void ties_pullback(const real *values, real *adjoints, const int *args, int n, real y,
                                                    real g) {
    int ties = 0;
    for (int k = 0; k < n; k++) ties += values[args[k]] == y;
    for (int k = 0; k < n; k++)
        if (values[args[k]] == y) adjoints[args[k]] += g / (real)ties;
}

/* Fills `values` after the leaves, which are the inputs and constants, and pushes slopes. Returns that stack's end. */
static real *forward(const tape *t, real *values, real *slopes) {
    const int *args = t->operands, *offset = t->offsets;
    real *y = values + t->n_leaves;
    for (const unsigned char *op = t->opcodes, *end = op + t->n_ops; op < end; op++, offset++) {
        int n = offset[1] - offset[0];
        switch (*op) {
#define FORWARD_UNARY(op)                          \
    CASE(op) {                                     \
        pair rule = op##_rule(values[args[0]]);    \
        *y++ = rule.first, *slopes++ = rule.second; \
        break;                                     \
    }
#define FORWARD_BINARY(op) CASE(op) *y++ = op##_rule(values[args[0]], values[args[1]]); break;
            UNARY_OPS(FORWARD_UNARY)
            BINARY_OPS(FORWARD_BINARY)
            CASE(where) *y++ = values[values[args[0]] != 0 ? args[1] : args[2]]; break;
            CASE(sum) *y++ = sum_rule(values, args, n); break;
            CASE(dot) *y++ = dot_rule(values, args, n); break;
            CASE(logsumexp) *y++ = logsumexp_rule(values, args, n, slopes), slopes += n; break;
            CASE(softmax) softmax_rule(values, args, n, y), y += n; break;
            default: *y++ = rare_rule(*op, values, args, n);
        }
        args += n;
    }
    return slopes;
}

/* An op whose adjoint is 0 is skipped, so a NaN or infinite slope in a branch not taken does no harm. */
static void backward(const tape *t, const real *values, const real *slopes, real *adjoints) {
    const int *args = t->operands + t->n_operands, *offset = t->offsets + t->n_ops;
    long result = t->n_values;
    for (const unsigned char *op = t->opcodes + t->n_ops, *end = t->opcodes; op > end; offset--) {
        int n = offset[0] - offset[-1];
        real g = adjoints[--result];
        args -= n;
        switch (*--op) {
#define BACKWARD_BINARY(op)                                                           \
    CASE(op) if (g != 0) {                                                            \
        int a = args[0], b = args[1];                                                 \
        pair to = op##_pullback(values[a], values[b], values[result], g);             \
        adjoints[a] += to.first, adjoints[b] += to.second;                            \
    }                                                                                 \
    break;
            BINARY_OPS(BACKWARD_BINARY)
            UNARY_OPS(CASE)
                slopes--;
                if (g != 0) adjoints[args[0]] += g * *slopes;
                break;
            FLAT_OPS(CASE) break;
            CASE(where) adjoints[values[args[0]] != 0 ? args[1] : args[2]] += g; break;
            CASE(sum) sum_pullback(adjoints, args, n, g); break;
            CASE(dot) if (g != 0) dot_pullback(values, adjoints, args, n, g); break;
            CASE(logsumexp)
                slopes -= n;
                if (g != 0) logsumexp_pullback(slopes, adjoints, args, n, g);
                break;
            CASE(amax) CASE(amin) if (g != 0) ties_pullback(values, adjoints, args, n, values[result], g); break;
            CASE(softmax)
                result -= n - 1;
                softmax_pullback(values + result, adjoints + result, adjoints, args, n);
                break;
            default: __builtin_unreachable();
        }
    }
}

/* `work` holds the values (with the constants in place), then the adjoints, then the slopes. */
void tape_run(const tape *t, real *work, long long n_points, const real *x, real *ys, real *grads) {
    real *values = work, *adjoints = values + t->n_values, *slopes = adjoints + t->n_values;
    size_t n_inputs = (size_t)t->n_inputs;
    for (long long i = 0; i < n_points; i++, x += n_inputs, grads += n_inputs) {
        memcpy(values, x, n_inputs * sizeof(real));
        real *slopes_end = forward(t, values, slopes);
        memset(adjoints, 0, (size_t)t->n_values * sizeof(real));
        adjoints[t->output] = 1;
        backward(t, values, slopes_end, adjoints);
        ys[i] = values[t->output];
        memcpy(grads, adjoints, n_inputs * sizeof(real));
    }
}
