//! Common powers as roots and quotients, which cost a fraction of `pow`.
//!
//! In each, an adjoint only grows or only shrinks on its way to the base, so the slopes keep their range.

use super::draft::Draft;
use crate::ir::op::Op;
use crate::maths::lanes::Real;

/// Adds the ops for an exponent of 0.5, 1.5, -0.5, -1.5 or -2.
#[inline(never)]
pub fn expand<T: Real>(draft: &mut Draft<T>, base: u32, exponent: f64) -> u32 {
    let [zero, one, three_halves] = [0.0, 1.0, 1.5].map(|c| draft.new_constant(c));
    let mut op = |op: Op, args: &[u32]| if draft.on.merge { draft.merge(op, args) } else { draft.push(op, args) };
    if exponent > -1.0 {
        let unsigned = op(Op::Add, &[base, zero]); // the root of -0 is -0, and its power is 0
        let root = op(Op::Sqrt, &[unsigned]);
        if exponent != 1.5 {
            return if exponent > 0.0 { root } else { op(Op::Div, &[one, root]) };
        }
        // The slope of `x * sqrt(x)` would be NaN at 0. So the root holds still, and the other factor moves 1.5 times as fast.
        let (root, still) = (op(Op::StopGradient, &[root]), op(Op::StopGradient, &[base]));
        let change = op(Op::Sub, &[base, still]);
        let faster = op(Op::Dot, &[change, still, three_halves, one]);
        return op(Op::Mul, &[faster, root]);
    }
    let inverse = op(Op::Div, &[one, base]);
    let other = if exponent == -2.0 { inverse } else { op(Op::Sqrt, &[inverse]) };
    op(Op::Mul, &[inverse, other])
}
