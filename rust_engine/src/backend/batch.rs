//! Batch mode: one point in each lane of a vector, so that every node is a few vector instructions.
//!
//! `blocks` takes the points a few vectors at a time. Machine code from `narrow` runs each block, or else an interpreter:
//! `lower` writes an instruction for each node, `tiles` finds the dot products that can share their loads, and
//! `execute` runs the stream.

mod blocks;
mod execute;
mod lower;
mod tiles;
mod verify;

use super::Frame;
use super::flow::Flow;
#[cfg(target_arch = "x86_64")]
use super::narrow;
use super::verify::Verifier;
use crate::ir::op::Op;
use crate::maths::simd::{Element, Pack, Simd, Vector};
use crate::runtime::pool::Pool;
use crate::runtime::program::{Rows, deposit};
use crate::techniques::Techniques;
use blocks::Blocks;

/// The first word of an instruction. Its top byte is small, so a `Stream` does not take it for a register.
#[derive(Clone, Copy)]
#[repr(C)]
struct Head {
    kind: Kind,
    /// The op of an `Apply` or a `Pullback`.
    op: Op,
    /// The rows of a `Tile`, or the operands of the softmax whose `Pullback` this is.
    rows: u8,
    /// Whether the first factors of a `Tile` are constants.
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

/// What an instruction does. Each comment shows the words that follow its `Head`.
/// `c` is the index of a constant, `n` a count, and the rest are slots.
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
    /// `a b y g share share`, or `(y g)* share*` for a softmax of so many `rows`.
    Pullback,
    Stop,
}

/// Every slot in `words` is in the frame or the point, every constant exists, and the stream ends with `Stop`.
pub struct Code<T> {
    words: Vec<u32>,
    constants: Vec<T>,
    frame: Frame,
}

/// The interpreter works on `K` registers for each op, which share one dispatch and hide each other's latency.
/// Machine code works on one, so that its workspace is smaller.
pub enum Batch<S: Simd, T: Element, const K: usize> {
    Interpreted(Code<T>, Blocks<S, T, K>, Pool<Vec<T>>),
    #[cfg(target_arch = "x86_64")]
    Packed(narrow::Code, Blocks<S, T, 1>),
}

/// Evaluates `$work` with the blocks of either kind of batch, and the function that runs one.
macro_rules! with_blocks {
    ($batch:expr, |$blocks:ident, $execute:ident| $work:expr) => {
        match $batch {
            Batch::Interpreted(code, $blocks, _) => {
                let $execute = |slots: &mut [Pack<S, T, K>]| Self::interpret($blocks.simd, code, slots);
                $work
            }
            #[cfg(target_arch = "x86_64")]
            Batch::Packed(code, $blocks) => {
                // SAFETY: the code was compiled for these vectors, and each block holds its frame.
                let $execute = |slots: &mut [Pack<S, T, 1>]| unsafe { code.run(0, slots) };
                $work
            }
        }
    };
}

impl<S: Simd, T: Element, const K: usize> Batch<S, T, K> {
    pub const BLOCK: usize = Pack::<S, T, K>::LANES;

    /// Machine code, if the technique `packed` is on and the CPU and the system allow it.
    pub fn new(simd: S, flow: &Flow, on: Techniques) -> Self {
        let batch = Self::packed(simd, flow, on).unwrap_or_else(|| {
            let code = lower::lower(flow, on);
            let blocks = Blocks::new(simd, code.frame.clone());
            Batch::Interpreted(code, blocks, Pool::default())
        });
        if super::verify::is_on() {
            batch.verify(flow, false);
        }
        batch
    }

    fn packed(_simd: S, _flow: &Flow, on: Techniques) -> Option<Self> {
        if on.packed {
            #[cfg(target_arch = "x86_64")]
            return narrow::compile_batch::<S, T>(_simd, _flow, on.recycle)
                .map(|(code, frame)| Batch::Packed(code, Blocks::new(_simd, frame)));
        }
        None
    }

    /// Panics unless the code computes the flow. Returns its listing, if that is wanted.
    pub fn verify(&self, flow: &Flow, listed: bool) -> String {
        let mut verifier = Verifier::new::<T>(flow, 1, listed);
        verifier.enter(with_blocks!(self, |blocks, _execute| &blocks.frame));
        match self {
            Batch::Interpreted(code, ..) => verify::verify(&code.words, &code.constants, &mut verifier),
            #[cfg(target_arch = "x86_64")]
            Batch::Packed(code, _) => narrow::verify(code, 0, &mut verifier),
        }
        verifier.finish()
    }

    #[inline(never)]
    fn interpret(simd: S, code: &Code<T>, slots: &mut [Pack<S, T, K>]) {
        simd.vectorize(
            #[inline(always)]
            || execute::execute::<_, Pack<S, T, 1>>(code, slots),
        )
    }

    /// As `Program::run`. Returns whether all the results are finite.
    pub fn run(&self, n: usize, parts: &[Rows<T>], values: &mut [T], slopes: &mut [T]) -> bool {
        with_blocks!(self, |blocks, execute| blocks.run(execute, n, parts, values, slopes))
    }

    /// How many points it runs at once.
    pub fn lanes(&self) -> usize {
        with_blocks!(self, |blocks, _execute| blocks.points())
    }

    /// As `Fast::total`.
    pub fn total(&self, n: usize, parts: &[Rows<T>], weights: Option<usize>) -> Vec<f64> {
        with_blocks!(self, |blocks, execute| blocks.total(execute, n, parts, weights))
    }

    /// The interpreter runs its stream on scalars, with the system's libm.
    pub fn run_one(&self, parts: &[Rows<T>], values: &mut [T], slopes: &mut [T]) {
        match self {
            Batch::Interpreted(code, _, singles) => {
                let run = |slots: &mut Vec<T>| {
                    deposit(parts, 0, slots);
                    execute::execute::<T, T>(code, slots);
                    code.frame.collect(slots, values, slopes)
                };
                singles.with(|| vec![T::default(); code.frame.end], run)
            }
            #[cfg(target_arch = "x86_64")]
            Batch::Packed(..) => _ = self.run(1, parts, values, slopes),
        }
    }
}
