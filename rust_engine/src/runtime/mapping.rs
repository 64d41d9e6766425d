//! A compiled graph in general: with data, with several outputs, and for other goals than one gradient.

use std::ops::Range;

use crate::ir::tape::Tape;
use crate::maths::lanes::Real;
use crate::runtime::program::{Program, share};

/// What is computed at a point. A point is the inputs, the data, and then the goal's seeds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Goal {
    /// The one output and its gradient.
    Gradient,
    /// The same, of a point that ends in its weight. `Mapping::total` applies that, last, so that a small weight makes
    /// nothing underflow on the way. A weight of 0 adds nothing, whatever the output is.
    Weighted,
    /// The outputs alone.
    Values,
    /// The outputs, and the seeds times their Jacobian. There is a seed for each output.
    Pullback,
    /// The Jacobian times the seeds. There is one for each input, and all but one are 0.
    Tangents,
}

impl Goal {
    pub fn widths(self, tape: &Tape) -> Widths {
        let (inputs, outputs) = (tape.n_inputs() - tape.n_data(), tape.outputs().len());
        let (seeds, values, slopes) = match self {
            Goal::Gradient => (0, 1, inputs),
            Goal::Weighted => (1, 1, inputs),
            Goal::Values => (0, outputs, 0),
            Goal::Pullback => (outputs, outputs, inputs),
            Goal::Tangents => (inputs, 0, outputs),
        };
        Widths { point: tape.n_inputs() + seeds, values, slopes }
    }
}

/// How many numbers a point has, and how many values and derivatives it gives.
#[derive(Clone, Copy)]
pub struct Widths {
    pub point: usize,
    pub values: usize,
    pub slopes: usize,
}

/// Some columns of a batch: a row for each point, or one row for all.
#[derive(Clone, Copy)]
pub struct Rows<'a, T> {
    pub numbers: &'a [T],
    pub width: usize,
}

impl<'a, T> Rows<'a, T> {
    pub fn is_shared(&self) -> bool {
        self.numbers.len() == self.width
    }

    pub fn of(self, points: Range<usize>) -> Rows<'a, T> {
        let span = if self.is_shared() { 0..self.width } else { points.start * self.width..points.end * self.width };
        Rows { numbers: &self.numbers[span], ..self }
    }
}

/// It is immutable, and any number of threads may run it at once. The widths of the `parts` add up to a point's.
pub trait Mapping<T>: Send + Sync {
    fn widths(&self) -> Widths;
    /// `run` and `total` are most efficient on a multiple of this many points.
    fn block(&self) -> usize;
    fn run_one(&self, parts: &[&[T]], values: &mut [T], slopes: &mut [T]);
    /// Fills a row of `values` and of `slopes` for each of `n` points.
    fn run(&self, n: usize, parts: &[Rows<T>], values: &mut [T], slopes: &mut [T]);
    /// The sums of the values and then of the slopes, over `n` points.
    fn total(&self, n: usize, parts: &[Rows<T>]) -> Vec<f64>;
}

pub fn cut<'a, T: Copy>(parts: &[Rows<'a, T>], points: Range<usize>) -> Vec<Rows<'a, T>> {
    parts.iter().map(|part| part.of(points.clone())).collect()
}

/// `Mapping::run` on several threads.
pub fn run_on_threads<T: Real>(
    mapping: &dyn Mapping<T>,
    threads: usize,
    n: usize,
    parts: &[Rows<T>],
    (mut values, mut slopes): (&mut [T], &mut [T]),
) {
    let widths = mapping.widths();
    let piece = if threads == 1 { n } else { n.div_ceil(16 * threads) }.max(1).next_multiple_of(mapping.block());
    let pieces = (0..n).step_by(piece).map(|start| {
        let count = piece.min(n - start);
        let values = values.split_off_mut(..count * widths.values).expect("a row for each point");
        (start, count, values, slopes.split_off_mut(..count * widths.slopes).expect("a row for each point"))
    });
    share(threads, pieces, |(start, n, values, slopes)| mapping.run(n, &cut(parts, start..start + n), values, slopes));
}

/// A total is made of pieces of this many blocks, which are added in order. So it is the same on any number of threads.
pub const BLOCKS_IN_PIECE: usize = 16;

/// Adds `Mapping::total` to the sums.
pub fn total_on_threads<T: Real>(
    mapping: &dyn Mapping<T>,
    threads: usize,
    n: usize,
    parts: &[Rows<T>],
    sums: &mut [f64],
) {
    let piece = BLOCKS_IN_PIECE * mapping.block();
    for first in (0..n).step_by(64 * threads * piece) {
        let mut totals = vec![Vec::new(); (n - first).div_ceil(piece).min(64 * threads)];
        share(threads, totals.iter_mut().enumerate(), |(k, total)| {
            let points = first + k * piece..n.min(first + (k + 1) * piece);
            *total = mapping.total(points.len(), &cut(parts, points));
        });
        totals.iter().for_each(|total| sums.iter_mut().zip(total).for_each(|(sum, term)| *sum += term));
    }
}

/// A mapping for `Goal::Gradient` that has no data is a program.
impl<T: Real> Program<T> for Box<dyn Mapping<T>> {
    fn n_inputs(&self) -> usize {
        self.widths().point
    }

    fn block(&self) -> usize {
        (**self).block()
    }

    fn run(&self, x: &[T], ys: &mut [T], grads: &mut [T]) {
        (**self).run(ys.len(), &[Rows { numbers: x, width: self.n_inputs() }], ys, grads)
    }

    fn run_one(&self, x: &[T], grad: &mut [T]) -> T {
        let mut ys = [T::default()];
        (**self).run_one(&[x], &mut ys, grad);
        ys[0]
    }
}
