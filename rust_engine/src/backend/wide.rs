//! Loop mode for wide graphs: ops of one kind that do not depend on each other share a vector.
//!
//! `levels` sorts the nodes, `layout` orders those that are alike, and `schedule` cuts them into groups by their `cost`.
//! `assemble` writes an instruction for each group, with `operands` to bring its operands into vectors, and `execute`
//! runs them. What is not worth a vector goes to `scalars`.

mod assemble;
mod cost;
mod execute;
mod layout;
mod levels;
mod operands;
mod scalars;
mod schedule;
mod verify;

pub use execute::execute;
pub use scalars::Scalars;
pub use verify::verify;

use super::Frame;
use super::flow::Flow;
use crate::ir::op::Op;
use crate::techniques::Techniques;

/// The most lanes in a vector of any instruction set.
const MOST_LANES: usize = 16;
/// A longer flow is refused, as a `Stream` could not name the lanes of a vector for each of its nodes.
const MOST_NODES: usize = 60_000_000;
/// The most rows of a tile, and the most columns beside several rows. With its factors it fills AVX2's 16 registers.
const TILE: (usize, usize) = (4, 3);

/// What an instruction does. Each comment shows its words: `s` is a scalar's slot, and others are a vector's first.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Shape {
    /// `s{n} y`, where `n` is 1, or half or all of the lanes. The scalars repeat to fill the vector.
    Gather {
        n: u32,
    },
    /// `count a s y`: the first `count` lanes of `a`, and the scalar in the others.
    Pad,
    /// `(a b){products} (a s){weighted} y`: a dot product in each lane.
    Across {
        products: u32,
        weighted: u32,
    },
    /// `(a b){products} a{weighted} y`: the same, in a run that starts with the scalars for all: `s{weighted}`.
    Fixed {
        products: u32,
        weighted: u32,
    },
    /// `(b{rows} a{columns}){terms} y{rows * columns}`: the dot product of each `b` with each `a`, in each lane. The `b`
    /// are scalars if it is `weighted`.
    Tile {
        rows: u8,
        columns: u8,
        weighted: bool,
        terms: u32,
    },
    /// `a{n} y`, where `n` is 1 or all the lanes: each lane of `y` adds up the first `lanes` of one `a`.
    Totals {
        n: u32,
        lanes: u32,
    },
    /// `(s s){terms} s`
    Products {
        terms: u32,
    },
    /// `s{terms} s`
    Sums {
        terms: u32,
    },
    /// `a{n} y*`: the op in each lane. The `n` results of a softmax, or slopes of a reduction, are one row.
    Apply {
        op: Op,
        n: u32,
    },
    /// `a b y g share share`
    Pullback {
        op: Op,
    },
    /// `(y g){terms} share{terms}`: the pullback of a softmax in each lane.
    Shares {
        terms: u32,
    },
    /// `a* row s`: one softmax or reduction, with a term in each lane and its value at `s`.
    Lone {
        op: Op,
        terms: u32,
    },
    /// No words: this runs a segment of machine code.
    Segment {
        segment: u32,
    },
    Stop,
}

/// One or more instructions of one shape, which follow each other after one dispatch.
#[derive(Clone, Copy)]
struct Run {
    shape: Shape,
    count: u32,
}

/// `words` has the words of each run in turn, and the last run is `Stop`. A vector that starts at any slot among the
/// words ends within the frame.
pub struct Code {
    runs: Vec<Run>,
    words: Vec<u32>,
}

impl Code {
    /// Whether it waits so often for one exp or the like that an interpreter of scalars, which calls libm, is faster.
    pub fn waits_for_functions(&self, flow: &Flow) -> bool {
        let waits = |run: &&Run| run.count == 1 && matches!(run.shape, Shape::Apply { n: 1, .. } | Shape::Lone { .. });
        cost::NODES_FOR_A_WAIT * self.runs.iter().filter(waits).count() > flow.len()
    }
}

/// A vector has `width` lanes of `T`. With `on.jit`, some nodes may be left to machine code, and without `on.wide`
/// all are. `None` if the flow is too long for the words of the code.
pub fn compile<T>(flow: &Flow, width: usize, on: Techniques) -> Option<(Code, Frame, Option<Scalars>)> {
    if flow.len() > MOST_NODES {
        return None;
    }
    let mut operands = operands::Operands::new::<T>(flow, width, on.recycle);
    if on.wide {
        operands = schedule::schedule(operands, on);
    } else {
        flow.computed().for_each(|node| operands.leave(node));
    }
    operands.finish()
}
