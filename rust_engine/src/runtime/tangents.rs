//! The columns of a Jacobian, by forward mode, in as wide a range as a backward pass has.
//!
//! A tangent that underflows is lost unseen, while one that overflows shows. So the seeds are multiplied by a power of
//! two, the *lift*, and the entries that overflow run again with a smaller one.

use super::program::Rows;
use super::tuned::Code;
use crate::maths::lanes::{Real, all_finite};

#[derive(Clone, Copy, PartialEq)]
enum Lift {
    /// What an underflow then loses, times the largest finite adjoint, is under the least normal number.
    High,
    /// Most of the range above the input, which leaves room for the slopes of a model in physical units.
    Low,
    None,
}

impl Lift {
    fn factor<T: Real>(self, input: T) -> T {
        let (top, low) = if T::IS_DOUBLE { (1023, 896) } else { (127, 96) };
        let low = top.min(low + input.to_f64().abs().log2().clamp(0.0, 1e3).ceil() as i32);
        let low = T::from_f64(2f64.powi(low));
        match self {
            Lift::High => low.at_least(high_lift()),
            Lift::Low => low,
            Lift::None => T::from_f64(1.0),
        }
    }
}

/// The least factor of `Lift::High`.
pub fn high_lift<T: Real>() -> T {
    T::from_f64(2f64.powi(if T::IS_DOUBLE { 971 } else { 104 }))
}

/// The further tries at a column, until it is finite. One with the low lift replaces only the entries that are not
/// finite, and any other the whole column. The careful run needs no lift, as its range has no limit.
const AGAIN: [(Code, Lift); 4] =
    [(Code::Fast, Lift::Low), (Code::Guarded, Lift::High), (Code::Guarded, Lift::Low), (Code::Careful, Lift::None)];

/// Fills a row of `columns` for each of `n` points, whose first part is their inputs and whose last is their seeds.
/// `run` does that with one code, and says whether all is finite, or gives `None` if there is no such code.
/// Returns whether all is finite in the end.
pub fn fill<T: Real>(
    n: usize,
    parts: &[Rows<T>],
    columns: &mut [T],
    run: impl Fn(Code, usize, &[Rows<T>], &mut [T]) -> Option<bool>,
) -> bool {
    let (width, mut spoilt) = (columns.len() / n.max(1), (0..n).collect::<Vec<_>>());
    let lifted = |code: Code, lift: Lift, points: &[usize], columns: &mut [T]| {
        let (seeds, others) = parts.split_last()?;
        let (mut table, mut factors) = (Vec::with_capacity(points.len() * seeds.width), Vec::new());
        for &i in points {
            let [inputs, seeds] = [&parts[0], seeds].map(|part| part.of(i..i + 1).numbers);
            let seeded = inputs.iter().zip(seeds).find(|(_, seed)| !seed.is_zero());
            let factor = lift.factor(seeded.map_or(T::default(), |(&input, _)| input));
            table.extend(seeds.iter().map(|&seed| seed * factor));
            factors.push(factor);
        }
        let tables: Vec<Vec<T>> = others.iter().map(|part| part.picked(points)).chain([table]).collect();
        let parts: Vec<_> = parts.iter().zip(&tables).map(|(part, numbers)| Rows { numbers, ..*part }).collect();
        let finite = run(code, points.len(), &parts, columns)?;
        for (column, factor) in columns.chunks_mut(width.max(1)).zip(factors) {
            column.iter_mut().for_each(|entry| *entry = *entry / factor);
        }
        Some(finite)
    };
    if lifted(Code::Fast, Lift::High, &spoilt, columns) == Some(true) {
        return true;
    }
    for (code, lift) in AGAIN {
        let column = |i: usize| &columns[i * width..][..width];
        spoilt.retain(|&i| !all_finite(column(i)));
        // NaNs alone are seldom an overflow, and more often want guards.
        let may_help = |&i: &usize| code != Code::Fast || column(i).iter().any(|entry| entry.to_f64().is_infinite());
        let points: Vec<usize> = spoilt.iter().copied().filter(may_help).collect();
        let mut found = vec![T::default(); points.len() * width];
        if points.is_empty() || lifted(code, lift, &points, &mut found).is_none() {
            continue;
        }
        for (&i, found) in points.iter().zip(found.chunks(width)) {
            for (entry, &new) in columns[i * width..].iter_mut().zip(found) {
                if lift != Lift::Low || !entry.to_f64().is_finite() {
                    *entry = new;
                }
            }
        }
    }
    all_finite(columns)
}
