//! A compiled graph: what it computes at a point, and how it is given points.

use std::any::Any;
use std::ops::Range;

use crate::ir::tape::Tape;
use crate::maths::lanes::Real;

/// A compiled graph. It is immutable, and any number of threads may run it at once.
///
/// Points come in `parts`, such as the inputs and the data, whose widths add up to a point's.
pub trait Program<T: Real>: Any + Send + Sync {
    fn widths(&self) -> Widths;

    /// Fills a row of `values` and of `slopes` for each of `n` points.
    fn run(&self, n: usize, parts: &[Rows<T>], values: &mut [T], slopes: &mut [T]);

    /// `run` on one point, for which a program may have other code.
    fn run_one(&self, parts: &[Rows<T>], values: &mut [T], slopes: &mut [T]) {
        self.run(1, parts, values, slopes)
    }

    /// `run` is most efficient on a multiple of this many points.
    fn block(&self) -> usize {
        1
    }

    /// The name and the text of each stage of its compile, in order.
    fn stages(&self) -> Vec<(&'static str, String)> {
        Vec::new()
    }
}

/// What is computed at a point. A point is the inputs, the data, and then the goal's seeds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Goal {
    /// The one output and its gradient.
    Gradient,
    /// The same, of a point that ends in its weight. A total applies that, last, so that a small weight makes
    /// nothing underflow on the way. A weight of 0 adds nothing, whatever the output is.
    Weighted,
    /// The outputs alone.
    Values,
    /// The outputs, and the seeds times their Jacobian. There is a seed for each output.
    Pullback,
    /// The Jacobian times the seeds, as values. There is a seed for each input, and all but one are 0. The inputs and
    /// the seeds are parts of their own.
    Tangents,
}

impl Goal {
    /// The back ends have no forward mode. They compute the values of the tape's `jvp`.
    pub fn in_back_ends(self) -> Goal {
        if self == Goal::Tangents { Goal::Values } else { self }
    }

    /// Whether a point has a last part after its data: seeds, or a weight.
    pub fn has_seeds(self) -> bool {
        !matches!(self, Goal::Gradient | Goal::Values)
    }

    pub fn widths(self, tape: &Tape) -> Widths {
        let (inputs, outputs) = (tape.n_inputs() - tape.n_data(), tape.outputs().len());
        let (seeds, values, slopes) = match self {
            Goal::Gradient => (0, 1, inputs),
            Goal::Weighted => (1, 1, inputs),
            Goal::Values => (0, outputs, 0),
            Goal::Pullback => (outputs, outputs, inputs),
            Goal::Tangents => (inputs, outputs, 0),
        };
        Widths { point: tape.n_inputs() + seeds, values, slopes }
    }
}

/// How many numbers a point has, and how many values and derivatives it gives.
#[derive(Clone, Copy, PartialEq)]
pub struct Widths {
    pub point: usize,
    pub values: usize,
    pub slopes: usize,
}

impl Widths {
    pub fn results(self) -> usize {
        self.values + self.slopes
    }
}

/// Some columns of a batch: a row for each point, or one row for all.
#[derive(Clone, Copy)]
pub struct Rows<'a, T> {
    pub numbers: &'a [T],
    pub width: usize,
}

impl<'a, T> Rows<'a, T> {
    pub fn one(numbers: &'a [T]) -> Self {
        Rows { numbers, width: numbers.len() }
    }

    pub fn is_shared(&self) -> bool {
        self.numbers.len() == self.width
    }

    pub fn of(self, points: Range<usize>) -> Rows<'a, T> {
        let span = if self.is_shared() { 0..self.width } else { points.start * self.width..points.end * self.width };
        Rows { numbers: &self.numbers[span], ..self }
    }

    /// The numbers of those points alone.
    pub fn picked(self, points: &[usize]) -> Vec<T>
    where
        T: Copy,
    {
        let points = if self.is_shared() { &[0] } else { points };
        points.iter().map(|&i| self.of(i..i + 1).numbers).collect::<Vec<_>>().concat()
    }
}

pub fn cut<'a, T: Copy>(parts: &[Rows<'a, T>], points: Range<usize>) -> Vec<Rows<'a, T>> {
    parts.iter().map(|part| part.of(points.clone())).collect()
}

/// Those points, each as one row.
pub fn gathered<T: Copy>(parts: &[Rows<T>], points: impl Iterator<Item = usize>) -> Vec<T> {
    points.flat_map(|i| parts.iter().map(move |part| part.of(i..i + 1).numbers)).collect::<Vec<_>>().concat()
}

/// The `n` points of a batch or a sum. The first part is their inputs.
pub struct Table<'a, T> {
    pub n: usize,
    pub parts: Vec<Rows<'a, T>>,
    /// Which parts have a row for each point, even if there is only one point.
    pub varies: Vec<bool>,
}

/// Copies point `i` to the start of a workspace.
#[inline(always)]
pub fn deposit<T: Copy>(parts: &[Rows<T>], i: usize, mut slots: &mut [T]) {
    for part in parts {
        let own = slots.split_off_mut(..part.width).expect("a workspace holds a point");
        own.copy_from_slice(part.of(i..i + 1).numbers);
    }
}
