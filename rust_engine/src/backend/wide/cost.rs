//! What each way to run a node costs, in rough cycles. benchmarks/regret.py shows how well these choose.

use crate::backend::flow::Kind;
use crate::ir::op::Op;

/// Finding the loop for a run of instructions, and the trip through memory of what the next one reads.
pub const DISPATCH: f32 = 18.0;
/// Leaving machine code and entering it again.
pub const SWITCH: f32 = 28.0;
/// Where there is no machine code, vectors lose as much on a lone function as they gain on so many nodes.
pub const NODES_FOR_A_WAIT: usize = 32;
pub const GATHER_PER_LANE: f32 = 0.8;
pub const EXPORT_PER_LANE: f32 = 0.5;
/// Storing a vector, and the vectors that later ops then need, since they inherit its number of lanes.
pub const NEW_VECTOR: f32 = 10.0;
/// Fetching a node that ran as a scalar, when the others of its role ran in vectors.
pub const STRAY: f32 = 1.0;
pub const VECTOR_TERM: f32 = 1.2;
pub const ADD_UP_LANES: f32 = 3.5;

/// One more vector of constants, in a flow that has `n`. Past the second-level cache a matrix is best kept once,
/// and not again transposed for the backward pass. That pass jumps from vector to vector, so each must fill a line.
pub fn new_constants(n: usize, bytes_in_vector: usize) -> f32 {
    if n < 50_000 || bytes_in_vector < 64 { 0.5 } else { 6.0 }
}

/// A node of `n` operands as a scalar.
pub fn alone(kind: Kind, n: usize, in_machine_code: bool) -> f32 {
    match kind {
        Kind::Dot if in_machine_code => 1.0 + 0.9 * (n / 2) as f32,
        Kind::Dot => 1.0 + 1.5 * (n / 2) as f32,
        _ => of_op(kind, n).0,
    }
}

/// An op as a scalar in machine code, and in a vector.
pub fn of_op(kind: Kind, n: usize) -> (f32, f32) {
    let (Kind::Apply(op) | Kind::Pullback(op)) = kind else { unreachable!("{kind:?} applies no op") };
    let n = n as f32;
    match op {
        Op::Softmax if kind == Kind::Pullback(op) => (2.0 * n, 2.5 * n),
        Op::Where | Op::Maximum | Op::Minimum | Op::Lt | Op::Le | Op::Abs => (3.0, 4.0),
        Op::Div | Op::Sqrt => (4.0, 16.0),
        Op::Amax | Op::Amin => (3.0 * n, 5.0 * n),
        Op::Softmax | Op::Logsumexp => (35.0 + 3.0 * n, 15.0 + 14.0 * n),
        _ => (22.0, 18.0),
    }
}
