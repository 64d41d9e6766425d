//! From a tape to a shorter tape, in three sweeps: forwards to fold and merge ops, backwards to prune and fuse them,
//! and forwards to number what is left.
//!
//! Nothing changes a result by more than rounding. In particular `0 * x` and `x - x` stay, since `x` may be infinite.
//! Additions keep their order and grouping, so that a compensated sum works.

mod draft;
mod fold;
mod fuse;
mod merge;

use crate::ir::op::Op;
use crate::ir::tape::{Step, Tape};
use crate::maths::lanes::Real;
use crate::techniques::Techniques;
use draft::Draft;
use merge::Seen;

pub fn simplify<T: Real>(tape: &Tape, on: Techniques) -> Tape {
    let (mut draft, mut seen) = (Draft::<T>::new(tape), Seen::new(tape));
    // For each value of the tape, the one that stands for it in the draft.
    let mut numbers: Vec<u32> = (0..tape.n_values() as u32).collect();
    for Step { op, args, result } in tape.steps() {
        draft.begin(args.iter().map(|&arg| numbers[arg as usize]));
        let simpler = if op == Op::Where { draft.unguard() } else { None };
        let simpler = simpler.or_else(|| if on.fold { draft.fold(op) } else { None });
        let first = match simpler {
            Some(Simpler::Same(number)) => number,
            None | Some(Simpler::Product) => {
                let op = if simpler.is_some() { Op::Mul } else { op };
                if on.merge { seen.merge(&mut draft, op) } else { draft.end(op) }
            }
        };
        numbers[result as usize] = first;
        (1..op.n_results(args.len())).for_each(|k| numbers[result as usize + k] = first + k as u32);
    }
    let outputs = tape.outputs().iter().map(|&output| numbers[output as usize]).collect();
    drop((numbers, seen));
    draft.finish(outputs, on)
}

/// What the op that was begun comes down to.
#[derive(Clone, Copy)]
enum Simpler {
    /// This value. The op has been dropped.
    Same(u32),
    /// The product of two other operands, which have taken the place of its own.
    Product,
}

/// Whether a dot product of these operands is a sum of squares.
pub fn are_squares(factors: &[u32]) -> bool {
    factors[..factors.len() / 2] == factors[factors.len() / 2..]
}
