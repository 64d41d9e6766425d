//! How the points of a batch are shared among threads.

use std::sync::Mutex;

use super::program::{Program, Rows, cut};
use crate::maths::lanes::Real;

/// Does the work on each piece. Threads take pieces as they become free.
///
/// The threads last for the call only. That costs some microseconds, and leaves nothing that a fork could break.
pub fn share<P>(threads: usize, pieces: impl ExactSizeIterator<Item = P> + Send, work: impl Fn(P) + Sync) {
    let helpers = threads.min(pieces.len()).saturating_sub(1);
    let pieces = Mutex::new(pieces);
    let work = || std::iter::from_fn(|| pieces.lock().ok()?.next()).for_each(&work);
    std::thread::scope(|scope| {
        for _ in 0..helpers {
            // If the system has no thread to give, those that run take its pieces.
            let _ = std::thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
}

/// `Program::run` on several threads.
pub fn run_on_threads<T: Real>(
    program: &dyn Program<T>,
    threads: usize,
    n: usize,
    parts: &[Rows<T>],
    (mut values, mut slopes): (&mut [T], &mut [T]),
) {
    let (widths, piece) = (program.widths(), n.div_ceil(16 * threads).next_multiple_of(program.block()));
    if threads == 1 || n <= piece {
        return program.run(n, parts, values, slopes);
    }
    let pieces = (0..n).step_by(piece).map(|start| {
        let count = piece.min(n - start);
        let values = values.split_off_mut(..count * widths.values).expect("a row for each point");
        (start, count, values, slopes.split_off_mut(..count * widths.slopes).expect("a row for each point"))
    });
    share(threads, pieces, |(start, n, values, slopes)| program.run(n, &cut(parts, start..start + n), values, slopes));
}

/// A total is made of pieces of this many blocks, which are added in order. So it is the same on any number of threads.
pub const BLOCKS_IN_PIECE: usize = 16;

/// Adds `Program::total` to the sums.
pub fn total_on_threads<T: Real>(
    program: &dyn Program<T>,
    threads: usize,
    n: usize,
    parts: &[Rows<T>],
    sums: &mut [f64],
) {
    let piece = BLOCKS_IN_PIECE * program.block();
    for first in (0..n).step_by(64 * threads * piece) {
        let mut totals = vec![Vec::new(); (n - first).div_ceil(piece).min(64 * threads)];
        share(threads, totals.iter_mut().enumerate(), |(k, total)| {
            let points = first + k * piece..n.min(first + (k + 1) * piece);
            *total = program.total(points.len(), &cut(parts, points));
        });
        totals.iter().for_each(|total| sums.iter_mut().zip(total).for_each(|(sum, term)| *sum += term));
    }
}
