//! Vector sine, cosine and error functions.

use std::f64::consts::{FRAC_2_PI, FRAC_2_SQRT_PI};

use super::coefficients::{COS, ERF, ERFC, HALF_PI, SIN};
use super::exp_log::scaled_exp;
use super::{Numerics, Vector, patched};
use crate::maths::lanes::{Maths, inlined};

inlined! {
    pub fn sin_cos<V: Vector>(x: V) -> (V, V) {
        let (one, two) = (x.constant(1.0), x.constant(2.0));
        let n = x.times_rounded(FRAC_2_PI);
        // The first two steps are exact where the result is small, and the third carries on what they lose.
        let first = n.mul_add(-x.part(&HALF_PI, 0), x);
        let (second, lost) = first.exact_sum(n * -x.part(&HALF_PI, 1));
        let (third, more) = second.exact_sum(n * -x.part(&HALF_PI, 2));
        let r = third + n.mul_add(-x.part(&HALF_PI, 3), lost + more);

        let z = r * r;
        let sin = (z * r).mul_add(z.polynomial(&SIN), r);
        let cos = z.mul_add(z.polynomial(&COS).mul_add(z, x.constant(-0.5)), one);

        // Quarter turns, from -2 to 2.
        let turns = n - n.times_rounded(0.25) * x.constant(4.0);
        let odd = turns.abs().equals(one);
        let sign = V::select(turns.abs().equals(two) | turns.equals(-one), -one, one);
        let (sin, cos) = (V::select(odd, cos, sin) * sign, V::select(odd, -sin, cos) * sign);

        let huge = !x.abs().less(x.pick(1e6, 6e3));
        (
            patched(V::select(x.is_zero(), x, sin), huge, x, x, |a, _| a.sin_cos().0),
            patched(cos, huge, x, x, |a, _| a.sin_cos().1),
        )
    }

    /// `factor * exp(-x^2)`, without the `x^2` ulp that rounding the square would cost.
    fn gaussian<V: Vector>(factor: V, x: V) -> V {
        let (square, lost) = x.exact_product(x);
        scaled_exp(factor, -square, -lost)
    }

    /// For `x` under 1 in size.
    fn erf_near_zero<V: Vector>(x: V) -> V {
        (x * x).polynomial(&ERF).mul_add(x, x)
    }

    /// For `x` from 0.5 up.
    fn erfc_tail<V: Vector>(x: V) -> V {
        let x = x.no_more_than(x.constant(28.0));
        let t = (x - x.constant(4.0)) / (x + x.constant(4.0));
        let divisor = x.mul_add(x.constant(2.0), x.constant(1.0));
        gaussian((t.polynomial(&ERFC) + x.constant(1.0)) / divisor, x)
    }

    pub fn erf<V: Vector>(x: V) -> (V, V) {
        let far = !x.abs().less(x.constant(1.0));
        let mut y = erf_near_zero(x);
        if V::any(far) {
            y = V::select(far, (x.constant(1.0) - erfc_tail(x.abs())).copysign(x), y);
        }
        (y, gaussian(x.constant(FRAC_2_SQRT_PI), x))
    }

    pub fn erfc<V: Vector>(x: V) -> (V, V) {
        let tail = erfc_tail(x.abs());
        let far = V::select(x.less(x.constant(0.0)), x.constant(2.0) - tail, tail);
        let y = V::select(x.abs().less(x.constant(0.625)), x.constant(1.0) - erf_near_zero(x), far);
        (y, gaussian(x.constant(-FRAC_2_SQRT_PI), x))
    }
}
