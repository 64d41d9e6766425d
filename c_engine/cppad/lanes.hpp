// A base type for CppAD that holds one number for each of 8 points, so that one sweep of the tape serves them all.
//
// It meets the requirements that CppAD's manual lists under `base_require`. Arithmetic, CondExpOp, azmul and sign work
// lane by lane. A predicate, on which CppAD may drop work, is true only if it is true in every lane.
#pragma once

#include <cmath>
#include <cppad/base_require.hpp>
#include <cstring>
#include <ostream>

using real = double;

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#define VECTOR_PREFIX "_ZGVeN8"
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#define VECTOR_PREFIX "_ZGVdN4"
#else
#define VECTOR_BYTES 16
#define VECTOR_PREFIX "_ZGVbN2"
#endif

// CppAD's allocator promises no more than the alignment of a number.
typedef real Vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(real))));

struct Lanes {
    static constexpr size_t COUNT = 8, WIDTH = VECTOR_BYTES / sizeof(real), PARTS = COUNT / WIDTH;
    Vector parts[PARTS];

    Lanes() {}
    Lanes(double number) {
        for (Vector &part : parts) part = real(number) - Vector{};  // a sum would lose the sign of -0
    }
    real get(size_t lane) const { return parts[lane / WIDTH][lane % WIDTH]; }
    void set(size_t lane, real number) { parts[lane / WIDTH][lane % WIDTH] = number; }
};

// Returns the Lanes whose vector `k` is the expression.
#define RETURN_PARTS(expression)                                                               \
    Lanes y;                                                                                   \
    _Pragma("GCC unroll 8") for (size_t k = 0; k < Lanes::PARTS; k++) y.parts[k] = expression; \
    return y

// Returns the Lanes whose lane `k` is the expression.
#define RETURN_LANES(expression)                                    \
    Lanes y(0);                                                     \
    for (size_t k = 0; k < Lanes::COUNT; k++) y.set(k, expression); \
    return y

#define RETURN_ALL(condition)                 \
    for (size_t k = 0; k < Lanes::COUNT; k++) \
        if (!(condition)) return false;       \
    return true

#define ARITHMETIC(op)                                                                                   \
    inline Lanes operator op(const Lanes &a, const Lanes &b) { RETURN_PARTS(a.parts[k] op b.parts[k]); } \
    inline Lanes &operator op##=(Lanes &a, const Lanes &b) { return a = a op b; }
ARITHMETIC(+)
ARITHMETIC(-)
ARITHMETIC(*)
ARITHMETIC(/)

inline Lanes operator+(const Lanes &a) { return a; }
inline Lanes operator-(const Lanes &a) { RETURN_PARTS(-a.parts[k]); }
inline bool operator==(const Lanes &a, const Lanes &b) { RETURN_ALL(a.get(k) == b.get(k)); }
inline bool operator!=(const Lanes &a, const Lanes &b) { return !(a == b); }

inline std::ostream &operator<<(std::ostream &out, const Lanes &a) {
    for (size_t k = 0; k < Lanes::COUNT; k++) out << (k ? " " : "") << a.get(k);
    return out;
}

inline Lanes floor(const Lanes &a) { RETURN_LANES(std::floor(a.get(k))); }

// From 2.35, glibc has all these functions for vectors, under the names of the x86-64 vector ABI. The build defines
// LIBMVEC there. Elsewhere each lane calls the scalar function.
#ifdef LIBMVEC
#define UNARY(name)                                                          \
    Vector vector_##name(Vector) noexcept __asm__(VECTOR_PREFIX "v_" #name); \
    inline Lanes name(const Lanes &a) { RETURN_PARTS(vector_##name(a.parts[k])); }
Vector vector_pow(Vector, Vector) noexcept __asm__(VECTOR_PREFIX "vv_pow");
#else
#define UNARY(name) \
    inline Lanes name(const Lanes &a) { RETURN_LANES(std::name(a.get(k))); }
#endif

namespace CppAD {

UNARY(acos) UNARY(acosh) UNARY(asin) UNARY(asinh) UNARY(atan) UNARY(atanh) UNARY(cos) UNARY(cosh) UNARY(erf) UNARY(erfc)
UNARY(exp) UNARY(expm1) UNARY(log) UNARY(log10) UNARY(log1p) UNARY(sin) UNARY(sinh) UNARY(tan) UNARY(tanh)

inline Lanes pow(const Lanes &a, const Lanes &b) {
#ifdef LIBMVEC
    RETURN_PARTS(vector_pow(a.parts[k], b.parts[k]));
#else
    RETURN_LANES(std::pow(a.get(k), b.get(k)));
#endif
}

inline Lanes sqrt(const Lanes &a) { RETURN_LANES(std::sqrt(a.get(k))); }
inline Lanes fabs(const Lanes &a) { RETURN_LANES(std::fabs(a.get(k))); }
inline Lanes abs(const Lanes &a) { return fabs(a); }

inline Lanes CondExpOp(CompareOp op, const Lanes &a, const Lanes &b, const Lanes &yes, const Lanes &no) {
#define SELECT(relation) { RETURN_PARTS(a.parts[k] relation b.parts[k] ? yes.parts[k] : no.parts[k]); }
    switch (op) {
        case CompareLt: SELECT(<)
        case CompareLe: SELECT(<=)
        case CompareEq: SELECT(==)
        case CompareGe: SELECT(>=)
        case CompareGt: SELECT(>)
        default: SELECT(!=)
    }
}
CPPAD_COND_EXP_REL(Lanes)

inline Lanes azmul(const Lanes &a, const Lanes &b) { return CondExpEq(a, 0, 0, a * b); }
inline Lanes sign(const Lanes &a) { return CondExpGt(a, 0, 1, CondExpEq(a, 0, 0, -1)); }

inline bool EqualOpSeq(const Lanes &a, const Lanes &b) { return std::memcmp(&a, &b, sizeof a) == 0; }
// CppAD decides a condition once, for all lanes, only where this holds of both sides.
inline bool IdenticalCon(const Lanes &a) { return EqualOpSeq(a, a.get(0)); }
inline bool IdenticalEqualCon(const Lanes &a, const Lanes &b) { return EqualOpSeq(a, b); }
inline bool IdenticalZero(const Lanes &a) { return a == 0; }
inline bool IdenticalOne(const Lanes &a) { return a == 1; }
inline bool GreaterThanZero(const Lanes &a) { RETURN_ALL(a.get(k) > 0); }
inline bool GreaterThanOrZero(const Lanes &a) { RETURN_ALL(a.get(k) >= 0); }
inline bool LessThanZero(const Lanes &a) { RETURN_ALL(a.get(k) < 0); }
inline bool LessThanOrZero(const Lanes &a) { RETURN_ALL(a.get(k) <= 0); }
inline bool abs_geq(const Lanes &a, const Lanes &b) { RETURN_ALL(std::fabs(a.get(k)) >= std::fabs(b.get(k))); }
inline int Integer(const Lanes &a) { return int(a.get(0)); }  // for the indices of VecAD, which no graph has

CPPAD_NUMERIC_LIMITS(real, Lanes)

}  // namespace CppAD
