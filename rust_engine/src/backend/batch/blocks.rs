//! Takes the points of a batch a block at a time: from rows into the lanes of a workspace, and the results out again.

use std::ops::Range;

use aligned_vec::AVec;

use crate::backend::Frame;
use crate::backend::memory::filled;
use crate::maths::lanes::Lanes;
use crate::maths::simd::{Element, Pack, Simd, Vector, columns_to_rows, rows_to_columns};
use crate::runtime::pool::Pool;
use crate::runtime::program::Rows;

/// The workspaces of a frame whose slots are `K` registers. The methods' `execute` runs the code on one workspace.
pub struct Blocks<S: Simd, T: Element, const K: usize> {
    pub(super) simd: S,
    pub(super) frame: Frame,
    workspaces: Pool<AVec<Pack<S, T, K>>>,
}

impl<S: Simd, T: Element, const K: usize> Blocks<S, T, K> {
    const POINTS: usize = Pack::<S, T, K>::LANES;

    pub(super) fn new(simd: S, frame: Frame) -> Self {
        Blocks { simd, frame, workspaces: Pool::default() }
    }

    pub(super) fn points(&self) -> usize {
        Self::POINTS
    }

    /// Runs `n` points, and after each block calls `done` with its points and the slots.
    fn each(
        &self,
        execute: impl Fn(&mut [Pack<S, T, K>]),
        n: usize,
        parts: &[Rows<T>],
        mut done: impl FnMut(Range<usize>, &[Pack<S, T, K>]),
    ) {
        let run = |slots: &mut AVec<Pack<S, T, K>>| {
            for start in (0..n).step_by(Self::POINTS) {
                let (points, mut column) = (start..n.min(start + Self::POINTS), 0);
                for part in parts {
                    if start == 0 || !part.is_shared() {
                        rows_to_columns(self.simd, part.of(points.clone()).numbers, &mut slots[column..][..part.width]);
                    }
                    column += part.width;
                }
                execute(slots);
                done(points, slots);
            }
        };
        self.workspaces.with(|| filled(Pack::zero(self.simd), self.frame.end), run)
    }

    /// Returns whether all the results are finite.
    pub fn run(
        &self,
        execute: impl Fn(&mut [Pack<S, T, K>]),
        n: usize,
        parts: &[Rows<T>],
        values: &mut [T],
        slopes: &mut [T],
    ) -> bool {
        let (of_values, of_slopes) = self.frame.results.split_at(values.len() / n.max(1));
        let mut finite = true;
        self.each(execute, n, parts, |points, slots| {
            let span = |columns: &[u32]| points.start * columns.len()..points.end * columns.len();
            finite &= columns_to_rows(self.simd, slots, of_values, &mut values[span(of_values)]);
            finite &= columns_to_rows(self.simd, slots, of_slopes, &mut slopes[span(of_slopes)]);
        });
        finite
    }

    /// Each lane keeps its own sums until the end.
    pub fn total(
        &self,
        execute: impl Fn(&mut [Pack<S, T, K>]),
        n: usize,
        parts: &[Rows<T>],
        weights: Option<usize>,
    ) -> Vec<f64> {
        let mut sums = vec![Pack::<S, T, K>::zero(self.simd); self.frame.results.len()];
        self.each(execute, n, parts, |points, slots| {
            self.simd.vectorize(
                #[inline(always)]
                || {
                    let weight = weights.map_or(sums[0].constant(1.0), |column| slots[column]);
                    let counts = weight.first(points.len()) & !weight.is_zero();
                    for (sum, &slot) in sums.iter_mut().zip(&self.frame.results) {
                        *sum = Pack::select(counts, weight.mul_add(slots[slot as usize], *sum), *sum);
                    }
                },
            )
        });
        sums.iter().map(|sum| sum.lanes()[..n.min(Self::POINTS)].iter().map(|lane| lane.to_f64()).sum()).collect()
    }
}
