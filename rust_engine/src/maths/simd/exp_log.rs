//! Vector exp, log and their kin: split off a power of two, and fit the remainder with a polynomial.
//!
//! AVX-512 reads a table of 16 with one instruction, which leaves a smaller remainder and a shorter polynomial.

use std::f64::consts::{LOG2_E, SQRT_2};

use super::coefficients::*;
use super::{Numerics, Vector, patched};
use crate::maths::lanes::{Maths, inlined};

/// Replaces `(x, _)` by `exp(x)` and `exp(x) - 1`.
#[cold]
#[inline(never)]
fn exp_and_m1_of_any<V: Vector>(both: &mut (V, V)) {
    let x = both.0;
    x.apart(
        #[inline(always)]
        || {
            let gone = x.less(-limit(x));
            let (one, (n, r, _)) = (x.constant(1.0), reduce(x.no_more_than(limit(x)).unless(gone)));
            let (grown, power) = (V::select(gone, -one, growth(r)), one.scale(n));
            let e = (grown + one).scale(n);
            // Far up, 2^n may overflow where the result does not, and the 1 no longer counts.
            *both = (e, V::select(x.pick(1000.0, 120.0).less(n), e, grown.mul_add(power, power - one)));
        },
    )
}

inlined! {
    /// Past this size, exp is 0 or infinite.
    fn limit<V: Vector>(x: V) -> V {
        x.pick(747.0, 105.0)
    }

    /// Whole `n` and small `r` with `x = n ln 2 + r`, and `2^n` if that is a normal number.
    fn reduce<V: Vector>(x: V) -> (V, V, V) {
        let shift = x.pick(1.5 * (1u64 << 52) as f64 + 1023.0, 1.5 * (1 << 23) as f64 + 127.0);
        let shifted = x.mul_add(x.constant(LOG2_E), shift);
        let n = shifted - shift;
        (n, n.mul_add(-x.part(&LN_2, 1), n.mul_add(-x.part(&LN_2, 0), x)), shifted.shifted_into_exponent())
    }

    /// `exp(r) - 1`, for `r` from `reduce`.
    fn growth<V: Vector>(r: V) -> V {
        r.polynomial(&EXP).mul_add(r * r, r)
    }

    /// Up to this size, exp is far from overflow and from the subnormals, and so is a quotient of two.
    pub fn moderate<V: Vector>(x: V) -> V {
        x.pick(340.0, 41.0)
    }

    fn exp_and_m1_of_moderate<V: Vector>(x: V) -> (V, V) {
        let (_, r, power) = reduce(x);
        let grown = growth(r);
        (grown.mul_add(power, power), grown.mul_add(power, power - x.constant(1.0)))
    }

    /// `extreme` marks at least the lanes that are past `moderate`. If there is one, all lanes take the slow path,
    /// which gives the others the same bits as the fast one.
    pub fn exp_and_m1<V: Vector>(x: V, extreme: V::Mask) -> (V, V) {
        if !V::any(extreme) {
            return exp_and_m1_of_moderate(x);
        }
        let mut both = (x, x);
        exp_and_m1_of_any(&mut both);
        both
    }

    /// `exp(x + low)`, for `x` up to the limit, from the nearest of 16 powers to an octave. Lanes far below
    /// are masked, as the CPU takes long over an underflow.
    fn exp_by_table<V: Vector>(x: V, low: V) -> V {
        let shift = x.rounder() * x.constant(1.0 / 16.0);
        let shifted = x.mul_add(x.constant(LOG2_E), shift);
        let (n, power) = (shifted - shift, shifted.look_up(&POWERS_16));
        let r = n.mul_add(-x.part(&LN_2, 1), n.mul_add(-x.part(&LN_2, 0), x)) + low;
        r.polynomial(&EXP_16).mul_add(r * r, r).mul_add(power, power).scale(n).unless(x.less(-limit(x)))
    }

    pub fn exp<V: Vector>(x: V) -> V {
        if V::IS_AVX512 { exp_of_negative(x.no_more_than(limit(x))) } else { x.exp_and_m1().0 }
    }

    pub fn exp_of_negative<V: Vector>(x: V) -> V {
        if V::IS_AVX512 {
            return exp_by_table(x, x.constant(-0.0));
        }
        exp_and_m1(x, x.less(-moderate(x))).0
    }

    /// `exp(high + low)`, where `low` is what rounding `high` lost.
    pub fn exp_of_sum<V: Vector>(high: V, low: V) -> V {
        let (x, low) = (high.no_more_than(limit(high)), low.unless(!high.abs().less(limit(high))));
        if V::IS_AVX512 {
            return exp_by_table(x, low);
        }
        let (n, r, _) = reduce(x.at_least(-limit(x)));
        (growth(r + low) + x.constant(1.0)).scale(n)
    }

    /// Whole `n` and `f` with `x = 2^n (1 + f)`, where `1 + f` is within a factor `sqrt 2` of 1, for positive `x`.
    fn octave<V: Vector>(x: V) -> (V, V) {
        let one = x.constant(1.0);
        if V::IS_AVX512 {
            let n = x.exponent();
            let n = V::select(x.constant(SQRT_2).less(x.scale(-n)), n + one, n);
            return (n, x.scale(-n) - one);
        }
        let (mut x, mut shift) = (x, x.constant(0.0));
        if V::any(!is_ordinary(x)) {
            let (small, factor) = (x.less(one), x.constant((1u64 << 32) as f64 * (1u64 << 32) as f64));
            shift = V::select(small, x.constant(64.0), x.constant(-64.0));
            x = x * V::select(small, factor, one / factor);
        }
        let base = x.pick((1u64 << 52) as f64 + 1023.0, (1 << 23) as f64 + 127.0);
        let n = (x * x.constant(SQRT_2)).biased_exponent() - base;
        (n - shift, x.mul_add((base - n).shifted_into_exponent(), -one))
    }

    /// Whether `x` is positive, and it and its inverse are normal.
    fn is_ordinary<V: Vector>(x: V) -> V::Mask {
        x.pick(1e-300, 1e-37).less(x) & x.less(x.pick(1e300, 1e37))
    }

    /// `log + ln(1 + r)`, for `r` up to 1/30 in size.
    fn ln_near<V: Vector>(log: V, r: V) -> V {
        log + r.polynomial(&LOG_16).mul_add(r * r, r)
    }

    pub fn ln<V: Vector>(x: V) -> V {
        let (zero, one) = (x.constant(0.0), x.constant(1.0));
        if V::IS_AVX512 {
            // The exponent and the mantissa carry every special case through.
            let (n, m) = (x.exponent(), x.mantissa());
            let (n, k) = (V::select(m.less(one), n + one, n), m.mul_add(x.constant(20.0), x.rounder()));
            let log = n.mul_add(x.part(&LN_2_POSITIVE, 1), k.look_up(&MANTISSA_LOGS));
            return n.mul_add(x.part(&LN_2_POSITIVE, 0), ln_near(log, m.mul_add(k.look_up(&MANTISSA_INVERSES), -one)));
        }
        // With `s = f / (2 + f)`, `ln(1 + f)` is `2 atanh(s)`, and `2s = f - s f`.
        let (n, f) = octave(x);
        let s = f / (f + f.constant(2.0));
        let z = s * s;
        let small = s.mul_add(z.polynomial(&LOG).mul_add(z, -f), n * n.part(&LN_2, 1));
        let y = n.mul_add(n.part(&LN_2, 0), f + small);
        if !V::any(!is_ordinary(x)) {
            return y;
        }
        let infinity = x.constant(f64::INFINITY);
        let outside = V::select(x.is_zero(), -infinity, x.constant(f64::NAN));
        V::select(zero.less(x), V::select(x.less(infinity), y, x), outside)
    }

    /// Puts back what `1 + x` lost. The division is the one that the slope needs.
    pub fn ln_1p<V: Vector>(x: V) -> V {
        let (one, sum) = (x.constant(1.0), x.constant(1.0) + x);
        let (y, lost) = (ln(sum), x - (sum - one));
        V::select(x.constant(0.0).less(lost.abs()), lost.mul_add(one / sum, y), y)
    }

    pub fn ln_1p_of_fraction<V: Vector>(f: V) -> V {
        if V::IS_AVX512 {
            let k = f.mul_add(f.constant(15.0), f.rounder());
            let inverse = k.look_up(&FRACTION_INVERSES);
            return ln_near(k.look_up(&FRACTION_LOGS), f.mul_add(inverse, inverse - f.constant(1.0)));
        }
        let s = f / (f + f.constant(2.0));
        let z = s * s;
        s.mul_add(z.polynomial(&LOG_FRACTION).mul_add(z, -f), f)
    }

    /// The logarithm of positive, finite `x` in two parts, with the 11 or so more bits that `pow` uses up.
    fn long_ln<V: Vector>(x: V) -> (V, V) {
        let ((n, f), two) = (octave(x), x.constant(2.0));
        let (d, d_low) = two.exact_sum(f);
        let r = x.constant(1.0) / d;
        let s = f * r;
        let (back, back_low) = s.exact_product(d);
        let s_low = (((f - back) - back_low) - s * d_low) * r;

        let (z, z_low) = s.exact_product(s);
        let (cube, cube_low) = z.exact_product(s);
        let (third, third_low) = cube.exact_product(x.part(&TWO_THIRDS, 0));
        let third_low = third_low + z_low.mul_add(s, cube_low) * x.part(&TWO_THIRDS, 0) + cube * x.part(&TWO_THIRDS, 1);

        let (a, a_low) = (n * x.part(&LN_2, 0)).exact_sum(two * s);
        let (b, b_low) = a.exact_sum(third);
        let lows = (a_low + b_low) + third_low + s_low * z.mul_add(z, z).mul_add(two, two);
        b.exact_sum((cube * z).mul_add(z.polynomial(&LOG_TAIL), n.mul_add(x.part(&LN_2, 1), lows)))
    }

    pub fn pow<V: Vector>(x: V, y: V) -> V {
        let (zero, size) = (x.constant(0.0), x.abs());
        let (log, log_low) = long_ln(size);
        let (high, low) = log.exact_product(y);
        let result = exp_of_sum(high, log_low.mul_add(y, low));
        let bounded = size.less(x.constant(f64::INFINITY)) & y.abs().less(x.constant(2e6));
        if !V::any(!(zero.less(x) & bounded)) {
            return result;
        }
        let (negative, ordinary) = (x.less(zero), zero.less(size) & bounded);
        let odd = !(y.times_rounded(0.5) * x.constant(2.0)).equals(y);
        let no_real_root = negative & !y.times_rounded(1.0).equals(y);
        patched(V::select(negative & odd, -result, result), !ordinary | no_real_root, x, y, <V::Real as Maths>::pow)
    }
}
