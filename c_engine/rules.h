/* Each op's value and derivative in C, side by side. `c` and `c-codegen` are both built on these.
 *
 * The build defines `real` as float or double, and <tgmath.h> picks the libm function to match.
 * A unary rule returns its value and slope. A binary op has a value and a pullback, which takes the operands,
 * the value `y` and its adjoint `g`, and returns what to add to each operand's adjoint. A flat op, such as
 * floor, has a value alone. The backward pass skips it, as a slope of 0 would make NaN of an infinite adjoint. */
#include <tgmath.h>

typedef struct {
    real first, second;
} pair;

#define UNARY(op) static inline pair op##_rule(real a)
#define BINARY(op, value, to_a, to_b)                                  \
    static inline real op##_rule(real a, real b) { return value; }     \
    static inline pair op##_pullback(real a, real b, real y, real g) { \
        (void)a, (void)b, (void)y, (void)g;                            \
        return (pair){to_a, to_b};                                     \
    }

/* The slope of erf. Rounding a * a would cost a * a ulp, so what the rounding lost is put back. */
static inline real bell(real a) {
    if (fabs(a) > 28) return 0;
    real square = a * a;
    return exp(-square) * ((real)1.1283791670955126 * (1 - fma(a, a, -square)));
}

UNARY(neg) { return (pair){-a, -1}; }
UNARY(abs) { return (pair){fabs(a), (real)((a > 0) - (a < 0))}; }
UNARY(log) { return (pair){log(a), 1 / a}; }
UNARY(log1p) { return (pair){log1p(a), 1 / (1 + a)}; }
UNARY(sin) { return (pair){sin(a), cos(a)}; }
UNARY(cos) { return (pair){cos(a), -sin(a)}; }
UNARY(erf) { return (pair){erf(a), bell(a)}; }
UNARY(erfc) { return (pair){erfc(a), -bell(a)}; }

UNARY(exp) {
    real y = exp(a);
    return (pair){y, y};
}

UNARY(expm1) {
    real y = expm1(a);
    return (pair){y, a > (real)-0.5 ? y + 1 : exp(a)};
}

UNARY(sqrt) {
    real y = sqrt(a);
    return (pair){y, (real)0.5 / y};
}

UNARY(tanh) {
    if (fabs(a) < (real)0.25) {
        real y = tanh(a);
        return (pair){y, 1 - y * y};
    }
    real e = exp(-2 * fabs(a)), r = 1 / (1 + e); /* out here 1 - y * y cancels */
    return (pair){copysign((1 - e) * r, a), 4 * e * r * r};
}

UNARY(sigmoid) {
    real e = exp(-fabs(a)), r = 1 / (1 + e);
    return (pair){a > 0 ? r : e * r, e * r * r};
}

/* libm's log is faster than its log1p, and as good once what 1 + e lost is put back. */
UNARY(softplus) {
    real e = exp(-fabs(a)), u = 1 + e, r = 1 / u;
    return (pair){(a > 0 ? a : 0) + (log(u) + (e - (u - 1)) * r), (a > 0 ? 1 : e) * r};
}

static inline real stop_gradient_rule(real a) { return a; }
static inline real floor_rule(real a) { return floor(a); }

BINARY(add, a + b, g, g)
BINARY(sub, a - b, g, -g)
BINARY(mul, a * b, g * b, g * a)
BINARY(div, a / b, g / b, -(g / b) * y)
BINARY(pow, pow(a, b), b == 0 ? 0 : g * (b * (isnormal(y) ? y / a : pow(a, b - 1))),
       a == 0 && b >= 0 ? 0 : g * (y * log(a)))
BINARY(maximum, a > b || a != a ? a : b, a < b ? 0 : a == b ? g / 2 : g, b < a ? 0 : a == b ? g / 2 : g)
BINARY(minimum, a < b || a != a ? a : b, a > b ? 0 : a == b ? g / 2 : g, b > a ? 0 : a == b ? g / 2 : g)
BINARY(lt, a < b, 0, 0)
BINARY(le, a <= b, 0, 0)

/* The ops of any number of operands read `values[args[0]]` to `values[args[n - 1]]`. */

static inline real sum_rule(const real *values, const int *args, int n) {
    real y = values[args[0]];
    for (int k = 1; k < n; k++) y += values[args[k]];
    return y;
}

static inline void sum_pullback(real *adjoints, const int *args, int n, real g) {
    for (int k = 0; k < n; k++) adjoints[args[k]] += g;
}

static inline real dot_rule(const real *values, const int *args, int n) {
    real y = 0;
    for (int k = 0; k < n / 2; k++) y += values[args[k]] * values[args[n / 2 + k]];
    return y;
}

static inline void dot_pullback(const real *values, real *adjoints, const int *args, int n, real g) {
    for (int k = 0; k < n / 2; k++) {
        int a = args[k], b = args[n / 2 + k];
        adjoints[a] += g * values[b];
        adjoints[b] += g * values[a];
    }
}

static inline real largest(const real *values, const int *args, int n) {
    real top = values[args[0]];
    for (int k = 1; k < n; k++) top = values[args[k]] > top ? values[args[k]] : top;
    return top;
}

/* The largest term stays out of the sum, so that log1p keeps the tail. */
static inline real logsumexp_rule(const real *values, const int *args, int n, real *slopes) {
    real top = largest(values, args, n), rest = 0;
    int ties = -1;
    for (int k = 0; k < n; k++) {
        real term = values[args[k]];
        if (term == top) slopes[k] = 1, ties++;
        else rest += slopes[k] = exp(term - top);
    }
    rest += (real)ties;
    real scale = top == -(real)INFINITY ? 0 : 1 / (1 + rest);
    for (int k = 0; k < n; k++) slopes[k] *= scale;
    return top + log1p(rest);
}

static inline void logsumexp_pullback(const real *slopes, real *adjoints, const int *args, int n, real g) {
    for (int k = 0; k < n; k++) adjoints[args[k]] += g * slopes[k];
}

static inline void softmax_rule(const real *values, const int *args, int n, real *ys) {
    real top = largest(values, args, n), total = 0;
    for (int k = 0; k < n; k++) total += ys[k] = exp(values[args[k]] - top);
    real scale = 1 / total;
    for (int k = 0; k < n; k++) ys[k] *= scale;
}

static inline void softmax_pullback(const real *ys, const real *gs, real *adjoints, const int *args, int n) {
    int first = 0;
    while (first < n && gs[first] == 0) first++;
    if (first == n) return;
    real mean = 0;
    for (int k = 0; k < n; k++) mean += ys[k] * gs[k];
    for (int k = 0; k < n; k++) adjoints[args[k]] += ys[k] * (gs[k] - mean);
}
