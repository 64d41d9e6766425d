//! Vector exp, log and their kin: split off a power of two, and fit the rest with a polynomial.

use std::f64::consts::{LOG2_E, SQRT_2};

use super::coefficients::{EXP, LN_2, LOG, LOG_FRACTION, LOG_TAIL, TWO_THIRDS};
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
            let (one, (n, r, _)) = (x.constant(1.0), reduce(x.at_least(-limit(x)).no_more_than(limit(x))));
            let (grown, power) = (growth(r), one.scale(n));
            let e = (grown + one).scale(n);
            // Far up, 2^n may overflow where the result does not, and the 1 no longer counts.
            *both = (e, V::select(x.pick(1000.0, 120.0).less(n), e, grown.mul_add(power, power - one)));
        },
    )
}

inlined! {
    /// Past this size, exp is 0 or infinite, and so is its product with a factor from a half to 2.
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

    pub fn exp_and_m1_of_moderate<V: Vector>(x: V) -> (V, V) {
        let (_, r, power) = reduce(x);
        let grown = growth(r);
        (grown.mul_add(power, power), grown.mul_add(power, power - x.constant(1.0)))
    }

    /// `extreme` has at least the lanes that are not moderate. If there is one, all go the long way, which gives
    /// the others the same bits.
    pub fn exp_and_m1<V: Vector>(x: V, extreme: V::Mask) -> (V, V) {
        if !V::any(extreme) {
            return exp_and_m1_of_moderate(x);
        }
        let mut both = (x, x);
        exp_and_m1_of_any(&mut both);
        both
    }

    /// `factor * exp(high + low)`, where `low` is what rounding `high` lost.
    pub fn scaled_exp<V: Vector>(factor: V, high: V, low: V) -> V {
        let (n, r, _) = reduce(high.at_least(-limit(high)).no_more_than(limit(high)));
        let r = V::select(high.abs().less(limit(high)), r + low, r);
        growth(r).mul_add(factor, factor).scale(n)
    }

    /// Whole `n` such that `x / 2^n` is from `1 / sqrt 2` to `sqrt 2`.
    fn octave<V: Vector>(x: V) -> V {
        let n = x.exponent();
        V::select(x.constant(SQRT_2).less(x.scale(-n)), n + x.constant(1.0), n)
    }

    /// `n ln 2 + ln(1 + f)`. With `s = f / (2 + f)` the logarithm is `2 atanh(s)`, and `2s = f - s f`.
    fn assemble<V: Vector>(n: V, f: V) -> V {
        let s = f / (f + f.constant(2.0));
        let z = s * s;
        let small = s.mul_add(z.polynomial(&LOG).mul_add(z, -f), n * n.part(&LN_2, 1));
        n.mul_add(n.part(&LN_2, 0), f + small)
    }

    /// The logarithm of `x` where that is not positive and finite, else `ordinary`.
    fn with_special_cases<V: Vector>(x: V, ordinary: V) -> V {
        let infinity = x.constant(f64::INFINITY);
        let outside = V::select(x.is_zero(), -infinity, x.constant(f64::NAN));
        V::select(x.constant(0.0).less(x), V::select(x.less(infinity), ordinary, x), outside)
    }

    pub fn ln<V: Vector>(x: V) -> V {
        let n = octave(x);
        with_special_cases(x, assemble(n, x.scale(-n) - x.constant(1.0)))
    }

    pub fn ln_1p<V: Vector>(x: V) -> V {
        let one = x.constant(1.0);
        let n = octave(one + x);
        with_special_cases(one + x, assemble(n, x.scale(-n) + (one.scale(-n) - one)))
    }

    pub fn ln_1p_of_fraction<V: Vector>(f: V) -> V {
        let s = f / (f + f.constant(2.0));
        let z = s * s;
        s.mul_add(z.polynomial(&LOG_FRACTION).mul_add(z, -f), f)
    }

    /// The logarithm of positive, finite `x` in two parts, with the 11 or so more bits that `pow` uses up.
    fn long_ln<V: Vector>(x: V) -> (V, V) {
        let (n, two) = (octave(x), x.constant(2.0));
        let f = x.scale(-n) - x.constant(1.0);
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
        let (zero, one, size) = (x.constant(0.0), x.constant(1.0), x.abs());
        let (log, log_low) = long_ln(size);
        let (high, low) = log.exact_product(y);
        let negative = x.less(zero);
        let odd = !(y.times_rounded(0.5) * x.constant(2.0)).equals(y);
        let result = scaled_exp(V::select(negative & odd, -one, one), high, log_low.mul_add(y, low));

        let ordinary = zero.less(size) & size.less(x.constant(f64::INFINITY)) & y.abs().less(x.constant(2e6));
        let no_real_root = negative & !y.times_rounded(1.0).equals(y);
        patched(result, !ordinary | no_real_root, x, y, <V::Real as Maths>::pow)
    }
}
