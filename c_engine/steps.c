/* What `c-codegen` compiles once, at full optimisation: the rules that are too long to write out per op, and
 * the loop over points. Generated code links to it. */
#include <string.h>

#include "rules.h"

#define STEP_UNARY(op)                          \
    real op##_step(real a, real *slope) {       \
        pair rule = op##_rule(a);               \
        *slope = rule.second;                   \
        return rule.first;                      \
    }
#define STEP_BINARY(op)                                                     \
    real op##_step(real a, real b) { return op##_rule(a, b); }              \
    void op##_back(const real *values, real *adjoints, int a, int b, int y) { \
        if (adjoints[y] == 0) return;                                       \
        pair to = op##_pullback(values[a], values[b], values[y], adjoints[y]); \
        adjoints[a] += to.first, adjoints[b] += to.second;                  \
    }
#define STEP_FLAT(op) real op##_step(real a) { return op##_rule(a); }
UNARY_OPS(STEP_UNARY)
FLAT_OPS(STEP_FLAT)
BINARY_OPS(STEP_BINARY)

/* Each of these takes an op's row of the generated table, which has the number of operands, and then the indices
 * of the result, of the first slope and of each operand. */

void sum_step(real *values, const int *row) { values[row[1]] = sum_rule(values, row + 3, row[0]); }
void dot_step(real *values, const int *row) { values[row[1]] = dot_rule(values, row + 3, row[0]); }
void softmax_step(real *values, const int *row) { softmax_rule(values, row + 3, row[0], values + row[1]); }

void logsumexp_step(real *values, const int *row) {
    values[row[1]] = logsumexp_rule(values, row + 3, row[0], values + row[2]);
}

void sum_back(const real *values, real *adjoints, const int *row) {
    (void)values;
    sum_pullback(adjoints, row + 3, row[0], adjoints[row[1]]);
}

void dot_back(const real *values, real *adjoints, const int *row) {
    if (adjoints[row[1]] != 0) dot_pullback(values, adjoints, row + 3, row[0], adjoints[row[1]]);
}

void softmax_back(const real *values, real *adjoints, const int *row) {
    softmax_pullback(values + row[1], adjoints + row[1], adjoints, row + 3, row[0]);
}

void logsumexp_back(const real *values, real *adjoints, const int *row) {
    if (adjoints[row[1]] != 0) logsumexp_pullback(values + row[2], adjoints, row + 3, row[0], adjoints[row[1]]);
}

typedef void chunk(real *values, real *adjoints);

/* `shape` is the number of inputs, the number of values, and the output. `chunks` ends with a null pointer. */
void run_chunks(chunk *const *chunks, const int *shape, real *work, long long n_points, const real *x, real *ys,
                real *grads) {
    size_t n_inputs = (size_t)shape[0], n_values = (size_t)shape[1];
    real *values = work, *adjoints = work + n_values;
    for (long long i = 0; i < n_points; i++, x += n_inputs, grads += n_inputs) {
        memcpy(values, x, n_inputs * sizeof(real));
        memset(adjoints, 0, n_values * sizeof(real));
        adjoints[shape[2]] = 1;
        for (chunk *const *next = chunks; *next; next++) (*next)(values, adjoints);
        ys[i] = values[shape[2]];
        memcpy(grads, adjoints, n_inputs * sizeof(real));
    }
}
