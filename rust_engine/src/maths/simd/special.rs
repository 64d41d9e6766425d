//! Vector sine, cosine and error functions.

use std::f64::consts::{FRAC_2_PI, FRAC_2_SQRT_PI, SQRT_2};

use super::coefficients::{COS, ERF, ERFC, HALF_PI, HALF_PI_FUSED, NORMAL_TAIL, SIN};
use super::exp_log::exp_of_sum;
use super::{Numerics, Vector, patched};
use crate::maths::lanes::{Maths, inlined};

inlined! {
    /// `x` less `n` quarter turns.
    fn less_quarters<V: Vector>(x: V, n: V) -> V {
        if V::fused() {
            let first = n.mul_add(-x.part(&HALF_PI_FUSED, 0), x);
            return n.mul_add(-x.part(&HALF_PI_FUSED, 2), n.mul_add(-x.part(&HALF_PI_FUSED, 1), first));
        }
        // The first two steps are exact where the result is small, and the third carries on what they lose.
        let first = n.mul_add(-x.part(&HALF_PI, 0), x);
        let (second, lost) = first.exact_sum(n * -x.part(&HALF_PI, 1));
        let (third, more) = second.exact_sum(n * -x.part(&HALF_PI, 2));
        third + n.mul_add(-x.part(&HALF_PI, 3), lost + more)
    }

    pub fn sin_cos<V: Vector>(x: V) -> (V, V) {
        let (one, shifted) = (x.constant(1.0), x.mul_add(x.constant(FRAC_2_PI), x.rounder()));
        let r = less_quarters(x, shifted - x.rounder());
        let z = r * r;
        let sin = (z * r).mul_add(z.polynomial(&SIN), r);
        let cos = z.mul_add(z.polynomial(&COS).mul_add(z, x.constant(-0.5)), one);

        // The two lowest bits count quarter turns: the higher gives the sine's sign, and the lower swaps the two.
        let (turns, next) = (shifted.shifted_into_sign(1), (shifted + one).shifted_into_sign(1));
        let (sin, cos) = (V::select(turns.is_zero(), sin, cos), V::select(turns.is_zero(), cos, sin));
        let (sin, cos) = (sin * one.copysign(turns), cos * one.copysign(next));

        let huge = !x.abs().less(x.pick(1e6, 6e3));
        (
            patched(V::select(x.is_zero(), x, sin), huge, x, x, |a, _| a.sin_cos().0),
            patched(cos, huge, x, x, |a, _| a.sin_cos().1),
        )
    }

    /// `exp(-x^2)`, without the `x^2` ulp that rounding the square would cost.
    fn gaussian<V: Vector>(x: V) -> V {
        let (square, lost) = x.exact_product(x);
        exp_of_sum(-square, -lost)
    }

    /// For `x` under 1 in size.
    fn erf_near_zero<V: Vector>(x: V) -> V {
        (x * x).polynomial(&ERF).mul_add(x, x)
    }

    /// `erfc(x)` over the gaussian, for `x` from 0.5 up.
    fn erfc_tail<V: Vector>(x: V) -> V {
        let x = x.no_more_than(x.constant(28.0));
        let t = (x - x.constant(4.0)) / (x + x.constant(4.0));
        let divisor = x.mul_add(x.constant(2.0), x.constant(1.0));
        (t.polynomial(&ERFC) + x.constant(1.0)) / divisor
    }

    pub fn erf<V: Vector>(x: V) -> (V, V) {
        let far = !x.abs().less(x.constant(1.0));
        let (mut y, bell) = (erf_near_zero(x), gaussian(x));
        if V::any(far) {
            y = V::select(far, (-bell).mul_add(erfc_tail(x.abs()), x.constant(1.0)).copysign(x), y);
        }
        (y, bell * x.constant(FRAC_2_SQRT_PI))
    }

    pub fn erfc<V: Vector>(x: V) -> (V, V) {
        let bell = gaussian(x);
        let tail = bell * erfc_tail(x.abs());
        let far = V::select(x.less(x.constant(0.0)), x.constant(2.0) - tail, tail);
        let y = V::select(x.abs().less(x.constant(0.625)), x.constant(1.0) - erf_near_zero(x), far);
        (y, bell * x.constant(-FRAC_2_SQRT_PI))
    }

    /// Below 0 the logarithm is taken of the tail's two factors apart, so that nothing underflows.
    pub fn log_ndtr<V: Vector>(x: V) -> (V, V) {
        let (one, five, size, below) = (x.constant(1.0), x.constant(5.0), x.abs(), x.less(x.constant(0.0)));
        let tame = size.no_more_than(x.constant(1e18));
        let t = (tame - five) / (tame + five);
        let scaled = (t.polynomial(&NORMAL_TAIL) + one) / size.mul_add(x.constant(2.5), x.constant(2.0));
        let (exponent, lost) = (x.constant(-0.5) * x).exact_product(x);
        let bell = exp_of_sum(exponent.unless(below), lost.unless(below));

        let tail = bell * scaled;
        let rest = V::select(below, scaled, one - tail);
        let inverse = one / rest;
        let y = rest.ln() + V::select(below, exponent, ((one - rest) - tail) * inverse);
        (y, (bell * inverse) * x.constant(FRAC_2_SQRT_PI / (2.0 * SQRT_2)))
    }
}
