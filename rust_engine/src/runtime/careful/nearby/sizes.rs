//! The true size of each value that is infinite only because it overflowed, and of the underflows that led to it
//! or to an angle. One that stands still along a ray would otherwise be taken for an infinite constant, or for 0.

use super::{Known, Nearby, NodeMap, has_size};
use crate::ir::op::Op;
use crate::ir::tape::{Step, Tape};
use crate::maths::lanes::Real;

pub struct Sizes(pub(super) NodeMap<Known>);

impl Sizes {
    pub fn new<T: Real>(tape: &Tape, values: &[T]) -> Sizes {
        let mut wanted: Vec<bool> = values.iter().map(|value| value.to_f64().is_infinite()).collect();
        for step in tape.steps_reversed() {
            if step.op == Op::Arctan2 || wanted[step.results()].contains(&true) {
                step.args.iter().for_each(|&arg| wanted[arg as usize] |= values[arg as usize].abs() < T::MIN_NORMAL);
            }
        }
        let mut at_rest = Nearby::blank(values, vec![false; tape.n_values()], None, false);
        let mut sizes = NodeMap::default();
        sizes.clear(tape.n_values());
        for step @ Step { op, args, result } in tape.steps().filter(|step| wanted[step.results()].contains(&true)) {
            if op == Op::StopGradient || op == Op::Floor && at_rest.value(result).is_infinite() {
                at_rest.settle(result, args, at_rest.of(args[0]));
            } else {
                at_rest.step(step);
            }
            let found = step.results().map(|number| (number as u32, at_rest.known(number as u32)));
            for (number, known) in found.filter(|(_, known)| has_size(known.series) || known.series.is_log_of_flat()) {
                sizes.put(number, known, |_, new| new);
            }
        }
        Sizes(sizes)
    }
}
