//! The logarithm of the gamma function, and its first two derivatives.
//!
//! From 6.5 up they are Stirling's series. A smaller argument is `2 + t` plus a whole number, so its gamma function is
//! that of `2 + t` times or over a few factors. Either way takes one logarithm and one division, which the two share.

use std::f64::consts::PI;

use super::coefficients::{DIGAMMA, DIGAMMA_TAIL, GAMMALN, GAMMALN_TAIL, TRIGAMMA, TRIGAMMA_TAIL};
use super::{Numerics, Vector, patched};
use crate::maths::lanes::{Maths, Real, inlined};

/// `(ln(2 pi) - 1) / 2`
const STIRLING: f64 = 0.418_938_533_204_672_7;

inlined! {
    /// The derivative of `gammaln` of the order 0 or 1, and the next.
    pub fn derivatives<const ORDER: usize, V: Vector>(x: V) -> (V, V) {
        let (one, half) = (x.constant(1.0), x.constant(0.5));
        let small = x.less(x.constant(6.5));
        let (mut near, mut product) = ([one; 3], [x, one, one]);
        if V::any(small) {
            let n = x.times_rounded(1.0);
            let t = x - n;
            near = [t * t.polynomial(&GAMMALN), t.polynomial(&DIGAMMA), t.polynomial(&TRIGAMMA)];
            product = factors(x, n);
            product[0] = V::select(small, product[0], x);
        }
        let (log, r) = (product[0].abs().ln(), one / product[0]);
        let (z, sign) = (r * r, V::select(x.less(x.constant(1.5)), -one, one));

        let far = [
            (x - half).mul_add(log - one, r.mul_add(z.polynomial(&GAMMALN_TAIL), x.constant(STIRLING))),
            r.mul_add(r.mul_add(z.polynomial(&DIGAMMA_TAIL), -half), log),
            z.mul_add(r.mul_add(z.polynomial(&TRIGAMMA_TAIL), half), r),
        ];
        let all = [
            V::select(small, sign.mul_add(log, near[0]), far[0]),
            V::select(small, (sign * product[1]).mul_add(r, near[1]), far[1]),
            V::select(small, (-sign * product[2]).mul_add(z, near[2]), far[2]),
        ];
        let negative = x.less(-half);
        (
            patched(all[ORDER], negative, x, x, |x, _| Real::from_f64(reflected(ORDER, x.to_f64()))),
            patched(all[ORDER + 1], negative, x, x, |x, _| Real::from_f64(reflected(ORDER + 1, x.to_f64()))),
        )
    }

    /// The product `p` of the factors between `x`, which rounds to `n`, and `2 + x - n`. Then `p` times the sum of
    /// their inverses, and `p^2` times the sum of the squares of those.
    fn factors<V: Vector>(x: V, n: V) -> [V; 3] {
        let (zero, one) = (x.constant(0.0), x.constant(1.0));
        let below = n.at_most(one);
        let all = [V::select(below, x, one), one.unless(!below), one.unless(!below)];
        let mut all = with_factor(all, x + V::select(below, one, -one), n.at_most(zero) | x.constant(2.0).less(n));
        all = with_factor(all, x - x.constant(2.0), x.constant(3.0).less(n));
        all = with_factor(all, x - x.constant(3.0), x.constant(4.0).less(n));
        with_factor(all, x - x.constant(4.0), x.constant(5.0).less(n))
    }

    fn with_factor<V: Vector>([product, sum, squares]: [V; 3], factor: V, wanted: V::Mask) -> [V; 3] {
        [
            V::select(wanted, product * factor, product),
            V::select(wanted, sum.mul_add(factor, product), sum),
            V::select(wanted, squares.mul_add(factor * factor, product * product), squares),
        ]
    }
}

/// For `x` under -1/2, by Euler's reflection formula.
fn reflected(order: usize, x: f64) -> f64 {
    let (a, angle) = (-x, PI * (x.round() - x));
    match order {
        0 => (PI / (a * angle.sin().abs())).ln() - a.gammaln().0,
        1 => a.digamma().0 + 1.0 / a + PI / angle.tan(),
        _ => (PI / angle.sin()).powi(2) + 1.0 / (a * a) - a.digamma().1,
    }
}
