//! Each op's value and derivative in Rust, side by side, for one float or for vectors.
//!
//! The op is a constant parameter, so that each use compiles only its own arm.
//! `where`, `sum` and `dot` hold no calculus to speak of, and each engine does them in its own loop.

use std::f64::consts::{FRAC_PI_2, FRAC_PI_4, LN_2, PI, SQRT_2};

use crate::ir::op::Op;
use crate::maths::lanes::{Maths, Real};

/// A unary op's value and slope.
#[inline(always)]
pub fn unary<const OP: u8, L: Maths>(a: L) -> (L, L) {
    let (zero, one) = (a.constant(0.0), a.constant(1.0));
    match const { Op::of(OP) } {
        Op::Neg => (-a, -one),
        Op::Abs => (a.abs(), one.copysign(a).unless(a.is_zero())),
        Op::Exp => {
            let y = a.exp();
            (y, y)
        }
        Op::Expm1 => {
            let (e, y) = a.exp_and_m1();
            (y.copysign(a), e)
        }
        Op::Log => (a.ln(), one / a),
        Op::Log1p => (a.ln_1p().copysign(a), one / (one + a)),
        Op::Sqrt => a.root(),
        Op::Sin => a.sin_cos(),
        Op::Cos => {
            let (sin, cos) = a.sin_cos();
            (cos, -sin)
        }
        Op::Tanh => {
            // The slope is not 1 - y * y, which cancels in the tails.
            let (e, m1) = (a.constant(-2.0) * a.abs()).exp_and_m1();
            let r = one / (one + e);
            ((m1 * r).copysign(a), (a.constant(4.0) * e) * (r * r))
        }
        Op::Erf => a.erf(),
        Op::Erfc => a.erfc(),
        Op::Sigmoid => {
            let e = (-a.abs()).exp_of_negative();
            let r = one / (one + e);
            (L::select(zero.less(a), r, e * r), e * r * r)
        }
        Op::Softplus => {
            let e = (-a.abs()).exp_of_negative();
            (a.at_least(zero) + e.ln_1p_of_fraction(), L::select(zero.less(a), one, e) / (one + e))
        }
        Op::StopGradient => (a, zero),
        Op::Floor => {
            // From here on every float is whole, so adding it rounds to the nearest whole number.
            let whole = a.constant(if L::Real::IS_DOUBLE { (1u64 << 52) as f64 } else { (1 << 23) as f64 });
            let nearest = ((a.abs() + whole) - whole).copysign(a);
            (L::select(a.abs().less(whole), nearest - one.unless(!a.less(nearest)), a), zero)
        }
        Op::Tan => {
            let (sin, cos) = a.sin_cos();
            let y = sin / cos;
            (y, y.mul_add(y, one))
        }
        Op::Sinh => sinh_cosh(a),
        Op::Cosh => {
            let (sinh, cosh) = sinh_cosh(a);
            (cosh, sinh)
        }
        Op::Arcsinh => {
            // Beside a huge square the 1 is lost, and the value is `ln(2a)`.
            let (size, huge) = (a.abs(), a.constant(1e17).less(a.abs()));
            let tame = size.unless(huge);
            let root = tame.mul_add(tame, one).root().0;
            let y = tame.mul_add(tame / (one + root), size).ln_1p() + a.constant(LN_2).unless(!huge);
            (y.copysign(a), one / L::select(huge, size, root))
        }
        Op::Gammaln => a.gammaln(),
        Op::Digamma => a.digamma(),
        Op::LogNdtr => a.log_ndtr(),
        Op::Kink => (one.unless(!zero.less(a)) - one.unless(!a.less(zero)), a.constant(f64::NAN).unless(!a.is_zero())),
        _ => unreachable!("not a unary op"),
    }
}

/// Far from 0 both come from the square of `exp(a / 2)`, as `exp(a)` overflows before they do.
#[inline(always)]
fn sinh_cosh<L: Maths>(a: L) -> (L, L) {
    let (half, far) = (a.constant(0.5), a.constant(40.0).less(a.abs()));
    let (e, m1) = L::select(far, half * a.abs(), a.abs()).exp_and_m1();
    let (down, large) = (half / e, (half * e) * e);
    (L::select(far, large, m1.mul_add(down, half * m1)).copysign(a), L::select(far, large, e.mul_add(half, down)))
}

/// A binary op's value.
#[inline(always)]
pub fn binary<const OP: u8, L: Maths>(a: L, b: L) -> L {
    match const { Op::of(OP) } {
        Op::Add => a + b,
        Op::Sub => a - b,
        Op::Mul => a * b,
        Op::Div => a / b,
        Op::Pow => a.pow(b),
        Op::Maximum => L::select(b.less(a) | !a.equals(a), a, b),
        Op::Minimum => L::select(a.less(b) | !a.equals(a), a, b),
        Op::Lt => a.constant(1.0).unless(!a.less(b)),
        Op::Le => a.constant(1.0).unless(!a.at_most(b)),
        Op::Arctan2 => arctan2(a, b),
        _ => unreachable!("not a binary op"),
    }
}

/// The angle is folded to at most an eighth of pi, where Taylor's series is short.
#[inline(always)]
fn arctan2<L: Maths>(y: L, x: L) -> L {
    let (one, steep) = (y.constant(1.0), x.abs().less(y.abs()));
    let (small, large) = (L::select(steep, x, y).abs(), L::select(steep, y, x).abs());
    let ratio = L::select(small.equals(large), one.unless(large.is_zero()), small / large);
    let folded = y.constant(SQRT_2 - 1.0).less(ratio);
    let t = L::select(folded, (ratio - one) / (ratio + one), ratio);
    let (step, mut tail) = (-(t * t), y.constant(0.0));
    for k in (1..if L::Real::IS_DOUBLE { 20 } else { 9 }).rev() {
        tail = tail.mul_add(step, y.constant(1.0 / f64::from(2 * k + 1)));
    }
    let angle = y.constant(FRAC_PI_4).unless(!folded) + (t * step).mul_add(tail, t);
    let angle = L::select(steep, y.constant(FRAC_PI_2) - angle, angle);
    L::select(one.copysign(x).less(one), y.constant(PI) - angle, angle).copysign(y)
}

/// What a binary op of value `y` and adjoint `g` adds to each operand's adjoint. The caller handles a `g` of 0.
#[inline(always)]
pub fn pullback<const OP: u8, L: Maths>(a: L, b: L, y: L, g: L) -> (L, L) {
    let zero = g.constant(0.0);
    match const { Op::of(OP) } {
        Op::Add => (g, g),
        Op::Sub => (g, -g),
        Op::Mul => (g * b, g * a),
        Op::Div => (g / b, -(g / b) * y),
        Op::Pow => {
            let normal = y.splat(Real::MIN_NORMAL).at_most(y.abs()) & y.abs().less(y.constant(f64::INFINITY));
            // The adjoint meets a small power first: `y / a` may underflow where the whole does not.
            let first = b.less(zero) & a.constant(1.0).less(a.abs());
            let mut lower = L::select(first, g * y, y) / a;
            if L::any(!(normal | first)) {
                lower = L::select(normal | first, lower, a.pow(b - b.constant(1.0)));
            }
            let no_b_term = a.is_zero() & zero.at_most(b);
            (L::select(first, b * lower, g * (b * lower)).unless(b.is_zero()), (g * (y * a.ln())).unless(no_b_term))
        }
        Op::Maximum | Op::Minimum => {
            let share = L::select(a.equals(b), g * g.constant(0.5), g);
            let (to_larger, to_smaller) = (share.unless(a.less(b)), share.unless(b.less(a)));
            if Op::of(OP) == Op::Maximum { (to_larger, to_smaller) } else { (to_smaller, to_larger) }
        }
        Op::Lt | Op::Le => (zero, zero),
        Op::Arctan2 => {
            let size = a.abs().at_least(b.abs()); // keeps the squares in range
            let (a, b) = (a / size, b / size);
            let scale = (g / size) / a.mul_add(a, b * b);
            (scale * b, -(scale * a))
        }
        _ => unreachable!("not a binary op"),
    }
}

/// Whether an op passes any gradient to its operands.
pub const fn has_gradient(op: Op) -> bool {
    !matches!(op, Op::Lt | Op::Le | Op::StopGradient | Op::Floor)
}

/// Whether an op's value or slope is infinite or NaN for some ordinary operands.
///
/// Only speed depends on it: `rust-tuned` guards the slopes near such an op in a branch, and runs a point
/// again if it meets one unguarded. There is no wildcard, so that the compiler asks about a new op.
#[inline(always)]
pub fn is_risky(op: Op) -> bool {
    use Op::*;
    match op {
        Div | Pow | Exp | Expm1 | Log | Log1p | Sqrt | Arctan2 | Gammaln | Digamma | Sinh | Cosh => true,
        Add | Sub | Mul | Maximum | Minimum | Lt | Le | Where | Sum | Dot | Logsumexp | Softmax => false,
        Neg | Abs | Sin | Cos | Tanh | Erf | Erfc | Sigmoid | Softplus | StopGradient | Floor => false,
        SafeDot | Amax | Amin | Tan | Kink | LogNdtr | Arcsinh => false,
    }
}

/// The value of `Amax` or `Amin`.
pub fn extreme<L: Maths>(op: Op, terms: impl Iterator<Item = L>) -> L {
    let of_two = if op == Op::Amax { binary::<{ Op::Maximum as u8 }, L> } else { binary::<{ Op::Minimum as u8 }, L> };
    terms.reduce(of_two).expect("an op has an operand")
}

#[inline(always)]
fn largest<L: Maths>(n: usize, term: &impl Fn(usize) -> L) -> L {
    let mut top = term(0);
    for k in 1..n {
        top = top.at_least(term(k));
    }
    top
}

/// `logsumexp` of two terms and its slopes, which take only one exponential.
#[inline(always)]
fn logaddexp<L: Maths>(a: L, b: L) -> (L, [L; 2]) {
    let (one, top) = (a.constant(1.0), a.at_least(b));
    let power = (-(a - b).abs()).unless(a.equals(b)).exp_of_negative();
    let larger = (one / (one + power)).unless(top.equals(top.constant(f64::NEG_INFINITY)));
    let (smaller, rises) = (power * larger, a.less(b));
    (top + power.ln_1p_of_fraction(), [L::select(rises, smaller, larger), L::select(rises, larger, smaller)])
}

/// The logsumexp of `slopes.len()` terms. The largest stays out of the sum, so that `ln_1p` keeps the tail.
#[inline(always)]
pub fn logsumexp<L: Maths>(term: impl Fn(usize) -> L, slopes: &mut [L]) -> L {
    if let [first, second] = slopes {
        let y;
        (y, [*first, *second]) = logaddexp(term(0), term(1));
        return y;
    }
    let top = largest(slopes.len(), &term);
    let one = top.constant(1.0);
    let (mut rest, mut ties) = (top.constant(0.0), -one);
    for (k, slope) in slopes.iter_mut().enumerate() {
        let (is_top, power) = (term(k).equals(top), (term(k) - top).exp_of_negative());
        *slope = L::select(is_top, one, power);
        rest = L::select(is_top, rest, rest + power);
        ties = L::select(is_top, ties + one, ties);
    }
    let scale = (one / (one + (rest + ties))).unless(top.equals(top.constant(f64::NEG_INFINITY)));
    for slope in slopes {
        *slope = *slope * scale;
    }
    top + (rest + ties).ln_1p()
}

/// `Logsumexp`, `Amax` or `Amin` of `slopes.len()` terms. The terms that tie for an extreme share its slope.
#[inline(always)]
pub fn reduction<L: Maths>(op: Op, term: impl Fn(usize) -> L, slopes: &mut [L]) -> L {
    let mut y = term(0);
    match op {
        Op::Amax => {
            for k in 1..slopes.len() {
                y = binary::<{ Op::Maximum as u8 }, L>(term(k), y);
            }
        }
        Op::Amin => {
            for k in 1..slopes.len() {
                y = binary::<{ Op::Minimum as u8 }, L>(term(k), y);
            }
        }
        _ => return logsumexp(term, slopes),
    }
    let (one, mut ties) = (y.constant(1.0), y.constant(0.0));
    for (k, slope) in slopes.iter_mut().enumerate() {
        *slope = one.unless(!term(k).equals(y));
        ties = ties + *slope;
    }
    if L::any(one.less(ties)) {
        let share = one / ties.at_least(one);
        for slope in slopes {
            *slope = *slope * share;
        }
    }
    y
}

/// The softmax of `ys.len()` terms.
#[inline(always)]
pub fn softmax<L: Maths>(term: impl Fn(usize) -> L, ys: &mut [L]) {
    let top = largest(ys.len(), &term);
    let mut total = top.constant(0.0);
    for (k, y) in ys.iter_mut().enumerate() {
        *y = (term(k) - top).exp_of_negative();
        total = total + *y;
    }
    let scale = top.constant(1.0) / total;
    for y in ys {
        *y = *y * scale;
    }
}

/// The most terms of a softmax whose pullback is one instruction.
pub const MOST_SHARES: usize = 4;

/// What each of a softmax's `n` operands gains, where `operand` gives each result and its adjoint in turn.
///
/// If one result is nearly 1, the mean rounds to its adjoint and the small difference is lost. The shares would then
/// not add up to 0, and what they add up to is just what that rounding lost.
#[inline(always)]
pub fn softmax_shares<L: Maths>(n: usize, operand: impl Fn(usize) -> L) -> [L; MOST_SHARES] {
    let mut mean = operand(0) * operand(1);
    for k in 1..n {
        mean = operand(2 * k).mul_add(operand(2 * k + 1), mean);
    }
    let (mut shares, mut lost) = ([mean; MOST_SHARES], mean.constant(-0.0));
    for (k, share) in shares.iter_mut().enumerate() {
        if k < n {
            *share = operand(2 * k) * (operand(2 * k + 1) - mean);
            lost = lost - *share;
        }
    }
    for (k, share) in shares.iter_mut().enumerate() {
        if k < n {
            *share = operand(2 * k).mul_add(lost, *share);
        }
    }
    shares
}

/// The part of softmax's pullback that its operands share: operand `k` gains `ys[k] * (adjoint(k) - mean)`.
/// Returns the mean, and the mask of where all adjoints are 0, so that nothing is to be added.
#[inline(always)]
pub fn softmax_mean<L: Maths>(ys: &[L], adjoint: impl Fn(usize) -> L) -> (L, L::Mask) {
    let (mut mean, mut unreached) = (ys[0] * adjoint(0), adjoint(0).is_zero());
    for (k, y) in ys.iter().enumerate().skip(1) {
        mean = y.mul_add(adjoint(k), mean);
        unreached = unreached & adjoint(k).is_zero();
    }
    (mean, unreached)
}
