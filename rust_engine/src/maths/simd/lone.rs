//! One softmax or reduction whose terms fill the lanes of vectors. `rules` has a whole op in each lane instead.

use super::{Vector, exp_log};
use crate::ir::op::Op;
use crate::maths::lanes::Maths;

/// The op of the first `n` lanes of the `terms`. Fills `ys` with a softmax, or else with the slopes of what it returns.
#[inline(always)]
pub fn lone<V: Vector + Maths>(op: Op, n: usize, terms: impl Fn(usize) -> V, ys: &mut [V]) -> V::Real {
    if op == Op::Amax || op == Op::Amin {
        return extreme(ys[0].constant(if op == Op::Amax { 1.0 } else { -1.0 }), n, terms, ys);
    }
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

/// The largest term, or the least if `sign` is -1.
#[inline(always)]
fn extreme<V: Vector + Maths>(sign: V, n: usize, terms: impl Fn(usize) -> V, slopes: &mut [V]) -> V::Real {
    let (zero, one, nan) = (sign.constant(0.0), sign.constant(1.0), sign.constant(f64::NAN));
    let (last, mut top, mut ties) = (slopes.len() - 1, sign.constant(f64::NEG_INFINITY), zero);
    let real = zero.first(n - last * V::LANES);
    let mut spoilt = one.is_zero();
    for (k, slope) in slopes.iter_mut().enumerate() {
        let term = sign * terms(k);
        *slope = if k == last { V::select(real, term, nan) } else { term };
        spoilt = spoilt | if k == last { !term.equals(term) & real } else { !term.equals(term) };
        top = V::select(top.less(*slope), *slope, top);
    }
    let top = if V::any(spoilt) { nan } else { zero.splat(top.largest()) };
    for slope in &mut *slopes {
        *slope = one.unless(!slope.equals(top));
        ties = ties + *slope;
    }
    let ties = zero.splat(ties.total());
    if V::any(one.less(ties)) {
        let share = one / ties;
        for slope in slopes {
            *slope = *slope * share;
        }
    }
    (sign * top).lanes()[0]
}

/// `lone` for terms that fit one vector. A moderate softmax need not wait for its largest term.
#[inline(always)]
pub fn lone_in_one_vector<V: Vector + Maths>(op: Op, n: usize, terms: V, ys: &mut V) -> V::Real {
    if op != Op::Softmax || V::any(exp_log::moderate(terms).less(terms.abs()) & terms.first(n)) {
        return lone(op, n, |_| terms, std::slice::from_mut(ys));
    }
    let powers = exp_log::exp_and_m1_of_moderate(terms).0.unless(!terms.first(n));
    *ys = powers / powers.splat(powers.total());
    V::Real::default()
}
