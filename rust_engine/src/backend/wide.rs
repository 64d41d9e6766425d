//! Loop mode for wide graphs: ops of one kind that do not depend on each other share a vector.
//!
//! `schedule` sorts the nodes and cuts them into groups, `assemble` writes an instruction for each group, with
//! `operands` to bring its operands into vectors, and `execute` runs them.

mod assemble;
mod execute;
mod operands;
mod schedule;
mod verify;

pub use execute::execute;
pub use verify::verify;

use super::Frame;
use super::flow::Flow;
use crate::ir::op::Op;
use crate::techniques::Techniques;

/// The most lanes in a vector of any instruction set.
const MOST_LANES: usize = 16;

/// What an instruction does. Each shows its words: `s` is the slot of a scalar, and all else the first of a vector.
#[derive(Clone, Copy, PartialEq)]
enum Shape {
    /// `s{n} y`, where `n` is 1, or half or all of the lanes. The scalars repeat to fill the vector.
    Gather {
        n: u32,
    },
    /// `(a b){products} (a s){weighted} y`: a dot product in each lane.
    Across {
        products: u32,
        weighted: u32,
    },
    /// `(s a{sums}){terms} y{sums}`: 2 to 4 of the last, which have the same scalars and no other terms.
    Shared {
        sums: u32,
        terms: u32,
    },
    /// `(count a b){chunks} (s s){terms} s`: one dot product, of the first `count` lanes of vectors and of scalars.
    Along {
        chunks: u32,
        terms: u32,
    },
    /// `(s s){terms} s`
    Products {
        terms: u32,
    },
    /// `s{terms} s`
    Sums {
        terms: u32,
    },
    /// `a{n} y*`: the op in each lane. The `n` results of a softmax, or slopes of a logsumexp, are one row.
    Apply {
        op: Op,
        n: u32,
    },
    /// `a b y g share share`
    Pullback {
        op: Op,
    },
    /// `a* row s`: one softmax or logsumexp, with its value at `s`.
    Lone {
        op: Op,
        terms: u32,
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

/// The flow's inputs are in the slots `inputs`, its frame starts at `first`, and a vector has `width` lanes.
pub fn compile(flow: &Flow, inputs: &[u32], first: usize, width: usize, on: Techniques) -> (Code, Frame) {
    schedule::schedule(operands::Operands::new(flow, inputs, first, width, on.recycle), on.layout).finish()
}
