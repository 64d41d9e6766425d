//! Vectors of floats, with inline maths, and the choice of instruction set at run time.

#[cfg(target_arch = "x86_64")]
mod avx512;
mod coefficients;
mod exp_log;
mod gamma;
mod isa;
mod lone;
mod pack;
mod register;
mod root;
pub mod scalar;
mod special;
mod transpose;

pub use isa::{Isa, WithSimd};
pub use lone::{lone, lone_in_one_vector};
pub use pack::{Pack, Vector};
pub use register::{Element, Simd};
pub use transpose::{columns_to_rows, rows_to_columns};

use crate::maths::lanes::{Lanes, Maths, Real, inlined};
use crate::maths::rules;
use coefficients::Table;

impl<V: Vector> Maths for V {
    inlined! {
        fn exp(self) -> V { exp_log::exp(self) }
        fn exp_of_negative(self) -> V { exp_log::exp_of_negative(self) }
        fn exp_and_m1(self) -> (V, V) { exp_log::exp_and_m1(self, exp_log::moderate(self).less(self.abs())) }
        fn ln(self) -> V { exp_log::ln(self) }
        fn ln_1p(self) -> V { exp_log::ln_1p(self) }
        fn ln_1p_of_fraction(self) -> V { exp_log::ln_1p_of_fraction(self) }
        fn pow(self, exponent: V) -> V { exp_log::pow(self, exponent) }
        fn sin_cos(self) -> (V, V) { special::sin_cos(self) }
        fn erf(self) -> (V, V) { special::erf(self) }
        fn erfc(self) -> (V, V) { special::erfc(self) }
        fn log_ndtr(self) -> (V, V) { special::log_ndtr(self) }
        fn gammaln(self) -> (V, V) { gamma::derivatives::<0, V>(self) }
        fn digamma(self) -> (V, V) { gamma::derivatives::<1, V>(self) }
        fn root(self) -> (V, V) { root::root(self) }
    }
}

/// The value and the slope of a function that libm lacks, for one float.
#[inline(never)]
pub(super) fn in_one_lane<const OP: u8>(x: f64) -> (f64, f64) {
    let (y, slope) = rules::unary::<OP, _>(Pack::<_, f64, 1>::zero(fearless_simd::Fallback::new()).splat(x));
    (y.lanes()[0], slope.lanes()[0])
}

/// Building blocks of the inline maths.
trait Numerics: Vector {
    inlined! {
        /// One constant for `f64` and another for `f32`.
        fn pick(self, double: f64, single: f64) -> Self {
            self.constant(if Self::Real::IS_DOUBLE { double } else { single })
        }

        /// Part `k` of a constant that is kept as a sum of parts.
        fn part<const D: usize, const S: usize>(self, table: &Table<D, S>, k: usize) -> Self {
            self.constant(if Self::Real::IS_DOUBLE { table.double[k] } else { table.single[k] })
        }

        /// The entry that the lowest bits of each lane name.
        fn look_up(self, table: &Table<16, 16>) -> Self {
            let c = if Self::Real::IS_DOUBLE { &table.double } else { &table.single };
            macro_rules! entries {
                ($($k:literal)*) => { [$(Real::from_f64(c[$k])),*] };
            }
            self.entry(&entries!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15))
        }

        /// Added to a number under 2^22, this rounds it to a whole one, and leaves that in the lowest bits.
        fn rounder(self) -> Self {
            self.pick(1.5 * (1u64 << 52) as f64, 1.5 * (1 << 23) as f64)
        }

        fn polynomial<const D: usize, const S: usize>(self, table: &Table<D, S>) -> Self {
            if Self::Real::IS_DOUBLE { self.evaluate(&table.double) } else { self.evaluate(&table.single) }
        }

        /// The polynomial at `self`. Every test is constant, so that the compiler sees only the steps that are taken.
        fn evaluate<const N: usize>(self, c: &[f64; N]) -> Self {
            const { assert!(N <= 24) };
            let (c, square) = (&c[..], self * self);
            if const { Self::REGISTERS > 1 } {
                // The odd and the even terms go side by side, which halves the latency.
                let (mut high, mut low) = (self.constant(c[N - 1]), self.constant(c[N - 2]));
                macro_rules! unrolled {
                    ($($k:literal)*) => {$(
                        if const { $k < N } {
                            (high, low) = (low, high.mul_add(square, self.constant(c[c.len() - 1 - $k])));
                        }
                    )*};
                }
                unrolled!(2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23);
                return high.mul_add(self, low);
            }
            // Estrin's scheme has the least latency, for a register that has no others to hide it.
            let fourth = square * square;
            let eighth = fourth * fourth;
            macro_rules! terms {
                ($k:expr;) => { self.constant(c[$k]) };
                ($k:expr; $half:literal $power:expr $(, $less:literal $lower:expr)*) => {{
                    let low = terms!($k; $($less $lower),*);
                    if const { $k + $half < N } {
                        terms!($k + $half; $($less $lower),*).mul_add($power, low)
                    } else {
                        low
                    }
                }};
            }
            terms!(0; 16 eighth * eighth, 8 eighth, 4 fourth, 2 square, 1 self)
        }

        /// The whole number nearest to `self * factor`, for results under 2^22.
        fn times_rounded(self, factor: f64) -> Self {
            self.mul_add(self.constant(factor), self.rounder()) - self.rounder()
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
