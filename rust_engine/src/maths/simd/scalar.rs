//! Kernels for one value, whose latency is what a deep graph pays. Tables leave short polynomials and no division.
//!
//! They work in `f64` for both dtypes, need a CPU that fuses products, and leave the far ranges to the vector kernels.

use std::f64::consts::LOG2_E;

use super::Vector;
use super::coefficients::{EXP_64, LN_2, LOG_64, LOGISTIC, LOGS_64, POWERS_64, Piece};
use crate::ir::op::Op;
use crate::maths::lanes::{Real, inlined};
use crate::maths::rules;

/// Added to a small number, this rounds it to a whole one, and leaves that in the lowest bits.
const ROUNDER: f64 = 1.5 * (1u64 << 52) as f64;
/// Up to this size, exp and its square are normal.
const MODERATE: f64 = 340.0;
/// The end of the table `LOGISTIC`. From there on, series in `exp(-t)` have three terms.
const TABLED: f64 = 16.0;

inlined! {
    /// `rules::unary` of a vector whose lanes are all the same.
    pub fn unary<const OP: u8, V: Vector>(a: V) -> (V, V) {
        match kernel::<OP>(a.lanes()[0].to_f64()) {
            Some((y, slope)) => (a.constant(y), a.constant(slope)),
            None => rules::unary::<OP, V>(a),
        }
    }

    /// `rules::binary` of such vectors.
    pub fn binary<const OP: u8, V: Vector>(a: V, b: V) -> V {
        let (x, y) = (a.lanes()[0].to_f64(), b.lanes()[0].to_f64());
        let quick = if const { OP == Op::Pow as u8 } { pow(x, y) } else { None };
        if let Some(y) = quick { a.constant(y) } else { rules::binary::<OP, V>(a, b) }
    }

    /// `lone` of the first `N` lanes, if there is a kernel for the op and these terms.
    pub fn of_few<const N: usize, V: Vector>(op: Op, terms: V, row: &mut V) -> Option<V::Real> {
        let terms = std::array::from_fn(|k| terms.lanes()[k].to_f64());
        let (y, results) = match op {
            Op::Logsumexp => logsumexp::<N>(terms)?,
            Op::Softmax => (0.0, softmax(terms)?),
            _ => return None,
        };
        for (lane, result) in row.lanes_mut().iter_mut().zip(results) {
            *lane = Real::from_f64(result);
        }
        Some(Real::from_f64(y))
    }

    fn kernel<const OP: u8>(a: f64) -> Option<(f64, f64)> {
        let size = a.abs();
        Some(match const { Op::of(OP) } {
            Op::Exp if size < MODERATE => (exp(a), exp(a)),
            Op::Log if (1e-300..1e300).contains(&a) => (ln(a, -0.0), 1.0 / a),
            Op::Log1p if a > -1.0 && a < 1e300 && a != 0.0 => ln_1p(a),
            Op::Softplus if size < MODERATE => {
                let (y, lower) = softplus(if a > 0.0 { a } else { 0.0 }, size);
                (y, chosen(a > 0.0, 1.0 - lower, lower))
            }
            Op::Sigmoid if size < MODERATE => {
                let lower = softplus(0.0, size).1;
                (chosen(a > 0.0, 1.0 - lower, lower), lower.mul_add(-lower, lower))
            }
            Op::Tanh if size < TABLED / 2.0 => {
                let ((at_centre, _, sigmoid), r) = piece(size, 2.0);
                let slope = polynomial(sigmoid, r);
                let (y, lower) = ((-2.0 * r).mul_add(slope, at_centre[2]), r.mul_add(slope, at_centre[1]));
                (y.copysign(a), 4.0 * lower.mul_add(-lower, lower))
            }
            _ => return None,
        })
    }

    /// The logsumexp of 2 to 4 terms that lie near each other, and its slopes.
    fn logsumexp<const N: usize>(terms: [f64; N]) -> Option<(f64, [f64; N])> {
        // Each term meets the largest so far. The one that wins in the end stays out of the sum.
        let (mut top, mut losers, mut slopes) = (terms[0], terms, [1.0; N]);
        for k in 1..N {
            losers[k] = if top < terms[k] { top } else { terms[k] };
            top = if top < terms[k] { terms[k] } else { top };
        }
        if !losers[1..].iter().fold(true, |near, loser| near & (top - loser < MODERATE)) {
            return None;
        }
        if N == 2 {
            let (y, lower) = softplus(top, (terms[0] - terms[1]).abs());
            return Some((y, terms.map(|term| chosen(term == top, 1.0 - lower, lower))));
        }
        let mut rest = -0.0;
        for &loser in &losers[1..] {
            let power = exp(loser - top);
            rest += power;
            for k in 0..N {
                slopes[k] = chosen(terms[k] == loser, power, slopes[k]);
            }
        }
        let (log, scale) = ln_1p(rest);
        Some((top + log, slopes.map(|slope| slope * scale)))
    }

    /// Moderate terms need not wait for their largest.
    fn softmax<const N: usize>(mut terms: [f64; N]) -> Option<[f64; N]> {
        if !terms.iter().fold(true, |all, term| all & (term.abs() < MODERATE)) {
            return None;
        }
        let mut halves = [-0.0; 2];
        for (k, term) in terms.iter_mut().enumerate() {
            *term = exp(*term);
            halves[k % 2] += *term;
        }
        Some(terms.map(|power| power / (halves[0] + halves[1])))
    }

    /// A choice with no branch, for a condition that the CPU could not predict.
    fn chosen(condition: bool, then: f64, otherwise: f64) -> f64 {
        std::hint::select_unpredictable(condition, then, otherwise)
    }

    /// Estrin's scheme, for up to 10 terms.
    fn polynomial(c: &[f64], r: f64) -> f64 {
        #[inline(always)]
        fn joined(low: Option<f64>, high: Option<f64>, power: f64) -> Option<f64> {
            Some(if let Some(high) = high { high.mul_add(power, low?) } else { low? })
        }
        macro_rules! pair {
            ($k:literal) => { joined(c.get($k).copied(), c.get($k + 1).copied(), r) };
        }
        assert!(c.len() <= 10);
        let (square, fourth) = (r * r, (r * r) * (r * r));
        let eight = joined(joined(pair!(0), pair!(2), square), joined(pair!(4), pair!(6), square), fourth);
        joined(eight, pair!(8), fourth * fourth).unwrap_or_default()
    }

    /// For `x` under `MODERATE` in size.
    fn exp(x: f64) -> f64 {
        let (n, power) = nearest_power(x);
        grown(power, n.mul_add(-LN_2.double[1], n.mul_add(-LN_2.double[0], x)))
    }

    /// The multiple `n` of 1/64 for which `2^n` is nearest to `exp(x)`, and that power.
    fn nearest_power(x: f64) -> (f64, f64) {
        let shifted = x.mul_add(LOG2_E, ROUNDER / 64.0);
        let k = shifted.to_bits();
        (shifted - ROUNDER / 64.0, f64::from_bits(POWERS_64[k as usize % 64].to_bits().wrapping_add((k / 64) << 52)))
    }

    /// `power * exp(r)`, for `r` up to half the step between two powers.
    fn grown(power: f64, r: f64) -> f64 {
        polynomial(&EXP_64.double, r).mul_add(power * (r * r), power.mul_add(r, power))
    }

    /// Whole `n`, a tabled `log` and small `r` with `ln(x) = n ln 2 + log + ln(1 + r)`, for positive, normal `x`.
    fn ln_in_parts(x: f64) -> (f64, f64, f64) {
        // This rounds `x` to 7 bits, and gives its place among such numbers from 0.75 on.
        let place = x.to_bits().wrapping_sub(0.75f64.to_bits() - (1 << 45));
        let (n, (inverse, log)) = (place as i64 >> 52, LOGS_64[(place >> 46) as usize % 64]);
        (f64::from(n as i32), log, f64::from_bits(x.to_bits().wrapping_sub((n as u64) << 52)).mul_add(inverse, -1.0))
    }

    /// `ln(x) + small`
    fn ln(x: f64, small: f64) -> f64 {
        let (n, log, r) = ln_in_parts(x);
        let rest = polynomial(&LOG_64.double, r).mul_add(r * r, n.mul_add(LN_2.double[1], log) + (r + small));
        n.mul_add(LN_2.double[0], rest)
    }

    /// The logarithm's two parts are within 2^-58 of it, which is enough for an exponent under 8.
    fn pow(x: f64, y: f64) -> Option<f64> {
        if !(1e-18..1e18).contains(&x) || !(-8.0..8.0).contains(&y) {
            return None;
        }
        let (n, log, r) = ln_in_parts(x);
        let large = n.mul_add(LN_2.double[0], log);
        let lost = n.mul_add(LN_2.double[1], n.mul_add(LN_2.double[0], -large) + log);
        let (high, small) = (y * large, polynomial(&LOG_64.double, r).mul_add(r * r, r + lost));
        let (n, power) = nearest_power(y.mul_add(small, high));
        let low = y.mul_add(small, y.mul_add(large, -high));
        Some(grown(power, n.mul_add(-LN_2.double[0], high) + n.mul_add(-LN_2.double[1], low)))
    }

    /// The value and the slope.
    fn ln_1p(x: f64) -> (f64, f64) {
        let (sum, slope) = (1.0 + x, 1.0 / (1.0 + x));
        (ln(sum, (x - (sum - 1.0)) * slope), slope)
    }

    /// The row for `t * factor`, which is from 0 to `TABLED`, and how far that is past the row's centre.
    fn piece(t: f64, factor: f64) -> (&'static Piece, f64) {
        let shifted = t.mul_add(factor, ROUNDER / 4.0);
        (&LOGISTIC[shifted.to_bits() as u32 as usize], t.mul_add(factor, ROUNDER / 4.0 - shifted))
    }

    /// `base + softplus(-t)` and `sigmoid(-t)`, for `t` moderate and not negative.
    fn softplus(base: f64, t: f64) -> (f64, f64) {
        if t < TABLED {
            let ((at_centre, softplus, sigmoid), r) = piece(t, 1.0);
            let y = r.mul_add(polynomial(softplus, r), base + at_centre[0]);
            return (y, r.mul_add(polynomial(sigmoid, r), at_centre[1]));
        }
        let e = exp(-t);
        (base + (e * e).mul_add(e.mul_add(1.0 / 3.0, -0.5), e), (e * e).mul_add(e - 1.0, e))
    }
}
