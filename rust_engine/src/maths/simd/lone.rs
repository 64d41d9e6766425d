//! One softmax or logsumexp whose terms fill the lanes of vectors. `rules` has a whole op in each lane instead.

use super::{Vector, exp_log};
use crate::ir::op::Op;
use crate::maths::lanes::Maths;

/// The op of the first `n` lanes of the `terms`. Fills `ys` with the softmax, which is also the slopes of the
/// logsumexp, and returns the logsumexp if that is the op.
#[inline(always)]
pub fn lone<V: Vector + Maths>(op: Op, n: usize, terms: impl Fn(usize) -> V, ys: &mut [V]) -> V::Real {
    let (zero, one, lowest) = (ys[0].constant(0.0), ys[0].constant(1.0), ys[0].constant(f64::NEG_INFINITY));
    let (last, mut top) = (ys.len() - 1, lowest);
    let real = zero.first(n - last * V::LANES);
    for (k, y) in ys.iter_mut().enumerate() {
        *y = if k == last { V::select(real, terms(k), lowest) } else { terms(k) };
        top = top.at_least(*y);
    }
    let top = zero.splat(top.largest());

    // As in `rules::logsumexp`, the largest term stays out of the sum.
    let (mut rest, mut ties) = (zero, zero);
    for y in &mut *ys {
        let power = (*y - top).exp_of_negative();
        if op == Op::Logsumexp {
            let is_top = y.equals(top);
            (rest, ties) = (V::select(is_top, rest, rest + power), V::select(is_top, ties + one, ties));
            *y = V::select(is_top, one, power);
        } else {
            (rest, *y) = (rest + power, power);
        }
    }
    let (mut value, mut scale) = (zero, one / zero.splat(rest.total()));
    if op == Op::Logsumexp {
        let rest = zero.splat(rest.total()) + (zero.splat(ties.total()) - one);
        (value, scale) = (top + rest.ln_1p(), (one / (one + rest)).unless(top.equals(lowest)));
    }
    ys.iter_mut().for_each(|y| *y = *y * scale);
    value.lanes()[0]
}

/// `lone` for terms that fit one vector. A moderate softmax need not wait for its largest term.
#[inline(always)]
pub fn lone_in_one_vector<V: Vector + Maths>(op: Op, n: usize, terms: V, ys: &mut V) -> V::Real {
    if op == Op::Logsumexp || V::any(exp_log::moderate(terms).less(terms.abs()) & terms.first(n)) {
        return lone(op, n, |_| terms, std::slice::from_mut(ys));
    }
    let powers = exp_log::exp_and_m1_of_moderate(terms).0.unless(!terms.first(n));
    *ys = powers / powers.splat(powers.total());
    V::Real::default()
}
