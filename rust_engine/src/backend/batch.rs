//! Batch mode: one point in each lane of a vector, so that every node is a few vector instructions.
//!
//! `lower` writes an instruction for each node, `tiles` finds the dot products that can share their loads, and
//! `execute` runs the stream on a block of points.

mod execute;
mod lower;
mod tiles;
mod verify;

use std::ops::Range;

use aligned_vec::AVec;

use super::Frame;
use super::flow::Flow;
use super::memory::filled;
use super::verify::Machine;
use crate::ir::op::Op;
use crate::maths::lanes::Lanes;
use crate::maths::simd::{Element, Pack, Simd, Vector, columns_to_rows, rows_to_columns};
use crate::runtime::pool::Pool;
use crate::runtime::program::{Rows, deposit};
use crate::techniques::Techniques;

/// The first word of an instruction. Its top byte is small, so a `Stream` does not take it for a register.
#[derive(Clone, Copy)]
#[repr(C)]
struct Head {
    kind: Kind,
    /// Of an `Apply` or a `Pullback`.
    op: Op,
    /// Of a `Tile`.
    rows: u8,
    constant: bool,
}

impl Head {
    fn of(kind: Kind, op: Op) -> Head {
        Head { kind, op, rows: 0, constant: false }
    }

    fn word(self) -> u32 {
        u32::from_ne_bytes([self.kind as u8, self.op as u8, self.rows, self.constant.into()])
    }
}

/// Each shows the words after its head. `c` is the index of a constant, `n` a count, and the rest are slots.
#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
enum Kind {
    /// `n` if the op takes any number of operands, the operands, the start of its row if it has one, and its other
    /// results.
    Apply,
    /// `a b y`
    Add,
    /// `a b y`
    Sub,
    /// `a b y`
    Mul,
    /// `a b d y`: `a * b + d`
    MulAdd,
    /// `a c d y`: `a * c + d`
    ScaleAdd,
    /// `a c c y`: `a` times the first constant, plus the second.
    Affine,
    /// `c n n n a* (a c)* (a b)* y`: a constant, plus values, weighted values and products.
    Polynomial,
    /// `n n (a* b*)* y*`: the products of each `a` with each `b`, summed over the terms. There are `rows` of the `a`,
    /// and the counts are those of the `b` and of the terms. If the `a` are `constant`, they are in the table, from
    /// a `c` that follows the counts.
    Tile,
    /// `c y`
    Splat,
    /// `a b y g share share`
    Pullback,
    Stop,
}

/// Every slot in `words` is in the frame or the point, every constant exists, and the stream ends with `Stop`.
struct Code<T> {
    words: Vec<u32>,
    constants: Vec<T>,
    frame: Frame,
}

/// Each op works on `K` registers, which share one dispatch and hide each other's latency.
pub struct Batch<S: Simd, T: Element, const K: usize> {
    simd: S,
    code: Code<T>,
    blocks: Pool<AVec<Pack<S, T, K>>>,
    singles: Pool<Vec<T>>,
}

impl<S: Simd, T: Element, const K: usize> Batch<S, T, K> {
    pub const BLOCK: usize = Pack::<S, T, K>::LANES;

    pub fn new(simd: S, flow: &Flow, on: Techniques) -> Self {
        let batch = Batch { simd, code: lower::lower(flow, on), blocks: Pool::default(), singles: Pool::default() };
        if super::verify::is_on() {
            batch.verify(flow, false);
        }
        batch
    }

    /// Panics unless the code computes the flow. Returns its listing, if that is wanted.
    pub fn verify(&self, flow: &Flow, listed: bool) -> String {
        let mut machine = Machine::new::<T>(flow, 1, listed);
        machine.enter(&self.code.frame);
        verify::verify(&self.code.words, &self.code.constants, &mut machine);
        machine.finish()
    }

    /// Runs `n` points, and after each block calls `done` with its points and the slots.
    fn each_block(&self, n: usize, parts: &[Rows<T>], mut done: impl FnMut(Range<usize>, &[Pack<S, T, K>])) {
        let run = |slots: &mut AVec<Pack<S, T, K>>| {
            for start in (0..n).step_by(Self::BLOCK) {
                let (points, mut column) = (start..n.min(start + Self::BLOCK), 0);
                for part in parts {
                    if start == 0 || !part.is_shared() {
                        rows_to_columns(self.simd, part.of(points.clone()).numbers, &mut slots[column..][..part.width]);
                    }
                    column += part.width;
                }
                self.simd.vectorize(
                    #[inline(always)]
                    || execute::execute::<_, Pack<S, T, 1>>(&self.code, slots),
                );
                done(points, slots);
            }
        };
        self.blocks.with(|| filled(Pack::zero(self.simd), self.code.frame.end), run)
    }

    /// As `Program::run`. Returns whether all the results are finite.
    pub fn run(&self, n: usize, parts: &[Rows<T>], values: &mut [T], slopes: &mut [T]) -> bool {
        let (of_values, of_slopes) = self.code.frame.results.split_at(values.len() / n.max(1));
        let mut finite = true;
        self.each_block(n, parts, |points, slots| {
            let span = |columns: &[u32]| points.start * columns.len()..points.end * columns.len();
            finite &= columns_to_rows(self.simd, slots, of_values, &mut values[span(of_values)]);
            finite &= columns_to_rows(self.simd, slots, of_slopes, &mut slopes[span(of_slopes)]);
        });
        finite
    }

    /// As `Program::total`, with the weights in that column if any. Each lane keeps its own sums until the end.
    pub fn total(&self, n: usize, parts: &[Rows<T>], weights: Option<usize>) -> Vec<f64> {
        let mut sums = vec![Pack::<S, T, K>::zero(self.simd); self.code.frame.results.len()];
        self.each_block(n, parts, |points, slots| {
            self.simd.vectorize(
                #[inline(always)]
                || {
                    let weight = weights.map_or(sums[0].constant(1.0), |column| slots[column]);
                    let counts = weight.first(points.len()) & !weight.is_zero();
                    for (sum, &slot) in sums.iter_mut().zip(&self.code.frame.results) {
                        *sum = Pack::select(counts, weight.mul_add(slots[slot as usize], *sum), *sum);
                    }
                },
            )
        });
        sums.iter().map(|sum| sum.lanes()[..n.min(Self::BLOCK)].iter().map(|lane| lane.to_f64()).sum()).collect()
    }

    /// The same stream on scalars, with the system's libm.
    pub fn run_one(&self, parts: &[Rows<T>], values: &mut [T], slopes: &mut [T]) {
        let run = |slots: &mut Vec<T>| {
            deposit(parts, 0, slots);
            execute::execute::<T, T>(&self.code, slots);
            self.code.frame.collect(slots, values, slopes)
        };
        self.singles.with(|| vec![T::default(); self.code.frame.end], run)
    }
}
