//! What the rules need of a number. It is one float, or a vector with a float in each of its lanes.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};

use super::simd::in_one_lane;
use crate::ir::op::Op;

/// IEEE arithmetic with masks in place of branches.
pub trait Lanes:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self> + Neg<Output = Self>
{
    type Real: Real;
    type Mask: Copy + BitAnd<Output = Self::Mask> + BitOr<Output = Self::Mask> + Not<Output = Self::Mask>;

    /// `c` in every lane. It takes `self` because holding a vector proves that the CPU has its instructions.
    fn splat(self, c: Self::Real) -> Self;
    /// `self * b + c`, fused only where that is fast.
    fn mul_add(self, b: Self, c: Self) -> Self;
    fn abs(self) -> Self;
    fn sqrt(self) -> Self;
    fn copysign(self, sign: Self) -> Self;
    fn less(self, other: Self) -> Self::Mask;
    fn at_most(self, other: Self) -> Self::Mask;
    fn equals(self, other: Self) -> Self::Mask;
    fn select(mask: Self::Mask, then: Self, otherwise: Self) -> Self;
    fn any(mask: Self::Mask) -> bool;
    /// Runs long work in a function of its own, since one huge function takes minutes to compile.
    fn apart(self, work: impl FnOnce());

    #[inline(always)]
    fn constant(self, c: f64) -> Self {
        self.splat(Real::from_f64(c))
    }

    #[inline(always)]
    fn is_zero(self) -> Self::Mask {
        self.equals(self.constant(0.0))
    }

    /// 0 where the mask is set, whatever `self` is there.
    #[inline(always)]
    fn unless(self, mask: Self::Mask) -> Self {
        Self::select(mask, self.constant(0.0), self)
    }

    /// The larger of the two, or `self` if either is NaN.
    #[inline(always)]
    fn at_least(self, other: Self) -> Self {
        Self::select(self.less(other), other, self)
    }
}

/// The transcendental functions: the system's libm for a float, inline code for vectors. From `erf` to `root`, each
/// gives the value and the slope.
pub trait Maths: Lanes {
    fn exp(self) -> Self;
    /// `exp(self)` and `exp(self) - 1`, each to full relative accuracy.
    fn exp_and_m1(self) -> (Self, Self);
    fn ln(self) -> Self;
    fn ln_1p(self) -> Self;
    fn sin_cos(self) -> (Self, Self);
    fn pow(self, exponent: Self) -> Self;
    fn erf(self) -> (Self, Self);
    fn erfc(self) -> (Self, Self);
    fn log_ndtr(self) -> (Self, Self);
    fn gammaln(self) -> (Self, Self);
    fn digamma(self) -> (Self, Self);

    /// The square root and its slope.
    #[inline(always)]
    fn root(self) -> (Self, Self) {
        let y = self.sqrt();
        (y, self.constant(0.5) / y)
    }

    /// `exp`, where `self` is at most 0 or NaN.
    #[inline(always)]
    fn exp_of_negative(self) -> Self {
        self.exp()
    }

    /// `ln_1p`, where `self` is from 0 to 1 or NaN.
    #[inline(always)]
    fn ln_1p_of_fraction(self) -> Self {
        // libm's `ln` is faster than its `ln_1p`, and as good once what the sum lost is put back.
        let (one, sum) = (self.constant(1.0), self + self.constant(1.0));
        sum.ln() + (self - (sum - one)) / sum
    }
}

/// `f64` or `f32`.
pub trait Real: Maths<Real = Self, Mask = bool> + Default + PartialOrd + Send + Sync + 'static {
    const IS_DOUBLE: bool;
    const MIN_NORMAL: Self;

    fn from_f64(c: f64) -> Self;
    fn to_f64(self) -> f64;
    /// Slow unless the CPU is known to have it.
    fn fused_mul_add(self, b: Self, c: Self) -> Self;
}

/// It multiplies by 0, as a comparison with infinity compiles to an instruction that valgrind gets wrong for a NaN.
#[inline(always)]
pub fn all_finite<T: Real>(numbers: &[T]) -> bool {
    numbers.iter().fold(true, |all, &number| all & (number * number.constant(0.0)).is_zero())
}

// The standard library has no stable erf, but links the libm that does.
// SAFETY: these are C99's signatures, and each function is defined for every float.
unsafe extern "C" {
    safe fn erf(a: f64) -> f64;
    safe fn erfc(a: f64) -> f64;
    safe fn erff(a: f32) -> f32;
    safe fn erfcf(a: f32) -> f32;
}

fn rounded<T: Real>((y, slope): (f64, f64)) -> (T, T) {
    (T::from_f64(y), T::from_f64(slope))
}

macro_rules! real {
    ($t:ident, $erf:ident, $erfc:ident, $bell:ident) => {
        impl Real for $t {
            const IS_DOUBLE: bool = size_of::<$t>() == 8;
            const MIN_NORMAL: $t = $t::MIN_POSITIVE;

            inlined! {
                fn from_f64(c: f64) -> $t { c as $t }
                fn to_f64(self) -> f64 { self as f64 }
                fn fused_mul_add(self, b: $t, c: $t) -> $t { $t::mul_add(self, b, c) }
            }
        }

        impl Lanes for $t {
            type Real = $t;
            type Mask = bool;

            inlined! {
                fn splat(self, c: $t) -> $t { c }
                fn mul_add(self, b: $t, c: $t) -> $t { self * b + c }
                fn abs(self) -> $t { $t::abs(self) }
                fn sqrt(self) -> $t { $t::sqrt(self) }
                fn copysign(self, sign: $t) -> $t { $t::copysign(self, sign) }
                fn less(self, other: $t) -> bool { self < other }
                fn at_most(self, other: $t) -> bool { self <= other }
                fn equals(self, other: $t) -> bool { self == other }
                fn select(mask: bool, then: $t, otherwise: $t) -> $t { if mask { then } else { otherwise } }
                fn any(mask: bool) -> bool { mask }
                fn apart(self, work: impl FnOnce()) { work() }
            }
        }

        impl Maths for $t {
            inlined! {
                fn exp(self) -> $t { $t::exp(self) }
                fn ln(self) -> $t { $t::ln(self) }
                fn ln_1p(self) -> $t { $t::ln_1p(self) }
                fn sin_cos(self) -> ($t, $t) { $t::sin_cos(self) }
                fn pow(self, exponent: $t) -> $t { self.powf(exponent) }
                fn erf(self) -> ($t, $t) { ($erf(self), $bell(self)) }
                fn erfc(self) -> ($t, $t) { ($erfc(self), -$bell(self)) }
                fn log_ndtr(self) -> ($t, $t) { rounded(in_one_lane::<{ Op::LogNdtr as u8 }>(self.into())) }
                fn gammaln(self) -> ($t, $t) { rounded(in_one_lane::<{ Op::Gammaln as u8 }>(self.into())) }
                fn digamma(self) -> ($t, $t) { rounded(in_one_lane::<{ Op::Digamma as u8 }>(self.into())) }

                fn exp_and_m1(self) -> ($t, $t) {
                    if self.abs() < 0.5 {
                        let m1 = self.exp_m1();
                        (m1 + 1.0, m1)
                    } else {
                        let e = self.exp();
                        (e, e - 1.0)
                    }
                }
            }
        }

        /// The slope of erf. Rounding `a * a` would cost `a * a` ulp, so what the rounding lost is put back.
        fn $bell(a: $t) -> $t {
            let square = a * a;
            let lost = if a.abs() > 28.0 { 0.0 } else { $t::mul_add(a, a, -square) };
            (-square).exp() * (std::$t::consts::FRAC_2_SQRT_PI * (1.0 - lost))
        }
    };
}

/// Marks each function `#[inline(always)]`. Vector code needs that: it gets the CPU's instructions only by
/// being inlined into the function that was compiled for them.
macro_rules! inlined {
    ($($function:item)*) => { $(#[inline(always)] $function)* };
}
pub(crate) use inlined;

real!(f64, erf, erfc, bell);
real!(f32, erff, erfcf, bellf);
