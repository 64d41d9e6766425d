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

pub fn simplify<T: Real>(tape: &Tape, on: Techniques) -> Tape {
    let (mut draft, mut long) = (Draft::<T>::new(tape, on), Vec::new());
    // For each value of the tape, the one that stands for it in the draft.
    let mut numbers: Vec<u32> = (0..tape.n_values() as u32).collect();
    for step @ Step { op, args, result } in tape.steps() {
        let number = |&arg: &u32| numbers[arg as usize];
        let first = match args {
            [a, b] => draft.add(op, &[number(a), number(b)]),
            [a] => draft.add(op, &[number(a)]),
            _ => {
                long.clear();
                long.extend(args.iter().map(number));
                draft.add(op, &long)
            }
        };
        numbers[result as usize] = first;
        if op == Op::Softmax {
            numbers[step.results()].iter_mut().zip(first..).for_each(|(number, new)| *number = new);
        }
    }
    let outputs = tape.outputs().iter().map(|&output| numbers[output as usize]).collect();
    drop(numbers);
    draft.finish(outputs)
}

/// Whether a dot product of these operands is a sum of squares.
pub fn are_squares(factors: &[u32]) -> bool {
    factors[..factors.len() / 2] == factors[factors.len() / 2..]
}
