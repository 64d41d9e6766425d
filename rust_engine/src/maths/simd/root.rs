//! The square root. AVX-512 refines an estimate by Newton's method faster than its divider gives the same bits.

use super::{Numerics, Vector};
use crate::maths::lanes::{Real, inlined};

inlined! {
    /// The square root and its slope, each refined by the other.
    pub fn root<V: Vector>(x: V) -> (V, V) {
        let half = x.constant(0.5);
        if const { !V::IS_AVX512 } {
            return (x.sqrt(), half / x.sqrt());
        }
        let estimate = x.rough_inverse_root();
        let (mut y, mut slope) = (x * estimate, half * estimate);
        let error = (-y).mul_add(slope, half);
        (y, slope) = (y.mul_add(error, y), slope.mul_add(error, slope));
        for _ in 0..if V::Real::IS_DOUBLE { 2 } else { 1 } {
            y = (-y).mul_add(y, x).mul_add(slope, y);
            slope = (-y).mul_add(slope, half).mul_add(slope + slope, slope);
        }
        // Below this, what a square lacks of `x` underflows.
        let rare = !(x.pick(1e-280, 1e-25).less(x) & x.less(x.pick(1e300, 1e37)));
        if V::any(rare) {
            return (V::select(rare, x.sqrt(), y), V::select(rare, half / x.sqrt(), slope));
        }
        (y, slope)
    }
}
