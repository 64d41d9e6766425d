//! A *lone* softmax or reduction: one op, with a term in each lane. `rules` has a whole op in each lane instead.

use super::{Vector, scalar};
use crate::ir::op::Op;
use crate::maths::lanes::Maths;

/// The op of the first `n` lanes of the `terms`. Fills `ys` with a softmax, or else with the slopes of what it returns.
#[inline(always)]
pub fn lone<V: Vector + Maths>(op: Op, n: usize, terms: impl Fn(usize) -> V, ys: &mut [V]) -> V::Real {
    if op == Op::Amax || op == Op::Amin {
        return extreme(ys[0].constant(if op == Op::Amax { 1.0 } else { -1.0 }), n, terms, ys);
    }
    let (zero, one, lowest) = (ys[0].constant(0.0), ys[0].constant(1.0), ys[0].constant(f64::NEG_INFINITY));
    let (last, used) = (ys.len() - 1, zero.first(n - (ys.len() - 1) * V::LANES));
    let top = largest(last, &terms, V::select(used, terms(last), lowest));

    // As in `rules::logsumexp`, the largest term stays out of the sum. Spare lanes hold 0, at which exp is quick.
    let (mut rest, mut ties) = (zero, zero);
    for (k, y) in ys.iter_mut().enumerate() {
        let (mut gap, mut is_top, mut spare) = (terms(k) - top, terms(k).equals(top), one.is_zero());
        if k == last {
            (gap, is_top, spare) = (gap.unless(!used), is_top & used, !used);
        }
        let power = gap.exp_of_negative().unless(spare);
        if op == Op::Logsumexp {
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

/// In every lane, the largest of `n` vectors and one more, NaNs aside. Four running maxima hide the latency.
#[inline(always)]
fn largest<V: Vector>(n: usize, terms: &impl Fn(usize) -> V, more: V) -> V {
    let lowest = more.constant(f64::NEG_INFINITY);
    let mut top = lowest.at_least(more);
    if n >= 4 {
        let mut strands = [lowest; 4];
        for k in (0..n - 3).step_by(4) {
            for (i, strand) in strands.iter_mut().enumerate() {
                *strand = strand.at_least(terms(k + i));
            }
        }
        top = top.at_least(strands[0].at_least(strands[1]).at_least(strands[2].at_least(strands[3])));
    }
    for k in n / 4 * 4..n {
        top = top.at_least(terms(k));
    }
    top.splat(top.largest())
}

/// The largest term, or the least if `sign` is -1.
#[inline(always)]
fn extreme<V: Vector + Maths>(sign: V, n: usize, terms: impl Fn(usize) -> V, slopes: &mut [V]) -> V::Real {
    let (zero, one, lowest) = (sign.constant(0.0), sign.constant(1.0), sign.constant(f64::NEG_INFINITY));
    let (last, used) = (slopes.len() - 1, zero.first(n - (slopes.len() - 1) * V::LANES));
    let signed = {
        #[inline(always)]
        |k| sign * terms(k)
    };
    let mut top = largest(last, &signed, V::select(used, signed(last), lowest));

    // A NaN counts as a tie, so that one test finds both.
    slopes[last] = one.unless(signed(last).less(top) | !used);
    let mut counts = (slopes[last], zero);
    for (k, slope) in slopes[..last].iter_mut().enumerate() {
        *slope = one.unless(signed(k).less(top));
        counts = (counts.1, counts.0 + *slope);
    }
    let ties = zero.splat((counts.0 + counts.1).total());
    if V::any(one.less(ties) | top.equals(lowest)) {
        let mut spoilt = !terms(last).equals(terms(last)) & used;
        for k in 0..last {
            spoilt = spoilt | !terms(k).equals(terms(k));
        }
        let share;
        (top, share) = if V::any(spoilt) { (sign.constant(f64::NAN), zero) } else { (top, one / ties) };
        slopes.iter_mut().for_each(|slope| *slope = *slope * share);
    }
    (sign * top).lanes()[0]
}

/// `lone` for up to four terms, on a CPU that fuses products.
#[inline(always)]
pub fn lone_in_one_vector<V: Vector + Maths>(op: Op, n: usize, terms: V, ys: &mut V) -> V::Real {
    let quick = match n {
        2 => scalar::of_few::<2, V>(op, terms, ys),
        3 => scalar::of_few::<3, V>(op, terms, ys),
        4 => scalar::of_few::<4, V>(op, terms, ys),
        _ => None,
    };
    if let Some(y) = quick { y } else { lone(op, n, |_| terms, std::slice::from_mut(ys)) }
}
