//! Vectors of floats, with inline maths, and the choice of instruction set at run time.

#[cfg(target_arch = "x86_64")]
mod avx512;
mod coefficients;
mod exp_log;
mod isa;
mod lone;
mod pack;
mod register;
mod special;
mod transpose;

pub use isa::{Isa, WithSimd};
pub use lone::{lone, lone_in_one_vector};
pub use pack::{Pack, Vector};
pub use register::{Element, Simd};
pub use transpose::{columns_to_rows, rows_to_columns};

use crate::maths::lanes::{Maths, Real, inlined};
use coefficients::Table;

impl<V: Vector> Maths for V {
    inlined! {
        fn exp(self) -> V { self.exp_and_m1().0 }
        fn exp_of_negative(self) -> V { exp_log::exp_and_m1(self, self.less(-exp_log::moderate(self))).0 }
        fn exp_and_m1(self) -> (V, V) { exp_log::exp_and_m1(self, exp_log::moderate(self).less(self.abs())) }
        fn ln(self) -> V { exp_log::ln(self) }
        fn ln_1p(self) -> V { exp_log::ln_1p(self) }
        fn ln_1p_of_fraction(self) -> V { exp_log::ln_1p_of_fraction(self) }
        fn pow(self, exponent: V) -> V { exp_log::pow(self, exponent) }
        fn sin_cos(self) -> (V, V) { special::sin_cos(self) }
        fn erf(self) -> (V, V) { special::erf(self) }
        fn erfc(self) -> (V, V) { special::erfc(self) }
    }
}

/// Building blocks of the inline maths.
trait Numerics: Vector {
    inlined! {
        /// The constant that suits the precision.
        fn pick(self, double: f64, single: f64) -> Self {
            self.constant(if Self::Real::IS_DOUBLE { double } else { single })
        }

        fn part(self, table: &Table, k: usize) -> Self {
            self.pick(table.double[k], table.single[k])
        }

        /// The polynomial at `self`. Its odd and even terms go side by side, which halves the latency.
        fn polynomial(self, table: &Table) -> Self {
            let c = if Self::Real::IS_DOUBLE { table.double } else { table.single };
            let n = c.len();
            if Self::REGISTERS == 1 {
                return self.polynomial_by_halves(c);
            }
            let (square, mut high, mut low) = (self * self, self.constant(c[n - 1]), self.constant(c[n - 2]));
            macro_rules! unrolled {
                ($($k:literal)*) => {$(
                    if $k < n {
                        (high, low) = (low, high.mul_add(square, self.constant(c[n - 1 - $k])));
                    }
                )*};
            }
            unrolled!(2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23);
            assert!(n <= 24);
            high.mul_add(self, low)
        }

        /// Estrin's scheme, which has the least latency, for a register that has no others to hide it.
        fn polynomial_by_halves(self, c: &[f64]) -> Self {
            let (mut parts, mut n, mut power) = ([self; 24], c.len(), self);
            macro_rules! each {
                ($k:ident in $($value:literal)* => $body:expr) => {$({ let $k = $value; $body })*};
            }
            each!(k in 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 => if k < n {
                parts[k] = self.constant(c[k]);
            });
            each!(_round in 0 1 2 3 4 => {
                each!(k in 0 1 2 3 4 5 6 7 8 9 10 11 => if 2 * k < n {
                    parts[k] = if 2 * k + 1 < n { parts[2 * k + 1].mul_add(power, parts[2 * k]) } else { parts[2 * k] };
                });
                (n, power) = (n.div_ceil(2), power * power);
            });
            let _ = (n, power);
            parts[0]
        }

        /// The whole number nearest to `self * factor`, for results under 2^22.
        fn times_rounded(self, factor: f64) -> Self {
            let shift = self.pick(1.5 * (1u64 << 52) as f64, 1.5 * (1 << 23) as f64);
            self.mul_add(self.constant(factor), shift) - shift
        }

        /// Keeps a NaN.
        fn no_more_than(self, limit: Self) -> Self {
            Self::select(limit.less(self), limit, self)
        }

        /// The product, and what rounding it lost.
        fn exact_product(self, other: Self) -> (Self, Self) {
            let product = self * other;
            if Self::fused() {
                return (product, self.mul_add(other, -product));
            }
            let ((a, a_low), (b, b_low)) = (self.halves(), other.halves());
            (product, ((a * b - product) + a * b_low + a_low * b) + a_low * b_low)
        }

        /// `self` as two parts of half the bits each, whose products are exact.
        fn halves(self) -> (Self, Self) {
            let scaled = self * self.pick(134217729.0, 4097.0);
            let high = scaled - (scaled - self);
            (high, self - high)
        }

        /// The sum, and what rounding it lost. `self` is 0 or the larger.
        fn exact_sum(self, smaller: Self) -> (Self, Self) {
            let sum = self + smaller;
            (sum, (self - sum) + smaller)
        }
    }
}

impl<V: Vector> Numerics for V {}

/// Replaces the rare lanes of `result` that the inline code does not cover by the scalar libm's `f(a, b)`.
#[inline(always)]
fn patched<V: Vector>(result: V, rare: V::Mask, a: V, b: V, f: fn(V::Real, V::Real) -> V::Real) -> V {
    #[cold]
    #[inline(never)]
    fn patch<T: Real>(result: &mut [T], ordinary: &[T], a: &[T], b: &[T], f: fn(T, T) -> T) {
        for k in (0..result.len()).filter(|&k| ordinary[k].is_zero()) {
            result[k] = f(a[k], b[k]);
        }
    }
    if !V::any(rare) {
        return result;
    }
    let (mut result, ordinary, a, b) = (result, a.constant(1.0).unless(rare), a, b);
    patch(result.lanes_mut(), ordinary.lanes(), a.lanes(), b.lanes(), f);
    result
}
