//! The columns of a Jacobian, by forward mode, in as wide a range as a backward pass has.
//!
//! A tangent that underflows is lost unseen, while one that overflows shows. So the seeds are lifted by a power of two,
//! and the entries that do not fit run again with a smaller one.

use super::program::Rows;
use super::tuned::Code;
use crate::maths::lanes::{Real, all_finite};

#[derive(Clone, Copy, PartialEq)]
enum Lift {
    /// What an underflow then loses, times the largest finite adjoint, is under the least normal number.
    High,
    /// Leaves room for the slopes of a model in physical units.
    Low,
    None,
}

impl Lift {
    fn factor<T: Real>(self) -> T {
        T::from_f64(2f64.powi(match (self, T::IS_DOUBLE) {
            (Lift::High, true) => f64::MAX_EXP - f64::MANTISSA_DIGITS as i32,
            (Lift::High, false) => f32::MAX_EXP - f32::MANTISSA_DIGITS as i32,
            (Lift::Low, true) => f64::MAX_EXP / 8 * 7,
            (Lift::Low, false) => f32::MAX_EXP / 4 * 3,
            (Lift::None, _) => 0,
        }))
    }
}

/// What a column goes through until it is finite. Each code starts it anew, and its smaller lift fills the gaps.
const AGAIN: [(Code, Lift); 5] = [
    (Code::Fast, Lift::Low),
    (Code::Guarded, Lift::High),
    (Code::Guarded, Lift::Low),
    (Code::Careful, Lift::High),
    (Code::Careful, Lift::None),
];

/// Fills a row of `columns` for each of `n` points, whose last part is their seeds. `run` does that with one code, and
/// says whether all is finite, or gives `None` if the graph has no such code.
pub fn fill<T: Real>(
    n: usize,
    parts: &[Rows<T>],
    columns: &mut [T],
    run: impl Fn(Code, usize, &[Rows<T>], &mut [T]) -> Option<bool>,
) {
    let (width, mut spoilt) = (columns.len() / n.max(1), (0..n).collect::<Vec<_>>());
    let lifted = |code: Code, lift: Lift, points: &[usize], columns: &mut [T]| {
        let (factor, inverse) = (lift.factor::<T>(), T::from_f64(1.0) / lift.factor::<T>());
        let mut tables: Vec<Vec<T>> = parts.iter().map(|part| part.picked(points)).collect();
        tables.last_mut()?.iter_mut().for_each(|seed| *seed = *seed * factor);
        let parts: Vec<_> = parts.iter().zip(&tables).map(|(part, numbers)| Rows { numbers, ..*part }).collect();
        let finite = run(code, points.len(), &parts, columns)?;
        columns.iter_mut().for_each(|entry| *entry = *entry * inverse);
        Some(finite)
    };
    if lifted(Code::Fast, Lift::High, &spoilt, columns) == Some(true) {
        return;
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
                if lift == Lift::High || !entry.to_f64().is_finite() {
                    *entry = new;
                }
            }
        }
    }
}
