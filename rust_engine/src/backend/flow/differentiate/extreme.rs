//! The largest or the least of many terms, where nothing needs its slopes, as under `stop_gradient`.

use super::{FlowBuilder, Kind, Value};
use crate::census::{Event, count};
use crate::ir::op::Op;
use crate::ir::tape::{Step, Tape};
use crate::maths::rules;
use crate::runtime::program::Goal;

/// So many running maxima fill the vectors of one point, and stay in the cache in a batch.
const RUNNING: usize = 64;

/// For each value, whether it gets an adjoint. It is empty if every maximum does, or if there is none.
pub fn reached(tape: &Tape, goal: Goal) -> Vec<bool> {
    let has = |wanted: fn(Op) -> bool| tape.ops().any(|(op, _)| wanted(op));
    if !has(|op| matches!(op, Op::Amax | Op::Amin)) || goal != Goal::Values && !has(|op| !rules::has_gradient(op)) {
        return Vec::new();
    }
    let mut reached = vec![false; tape.n_values()];
    tape.outputs().iter().for_each(|&output| reached[output as usize] = goal != Goal::Values);
    for step in tape.steps_reversed().filter(|step| rules::has_gradient(step.op)) {
        if reached[step.results()].contains(&true) {
            step.args.iter().for_each(|&arg| reached[arg as usize] = true);
        }
    }
    reached
}

impl FlowBuilder {
    /// Maxima of two: running ones side by side, and then a tree.
    pub(super) fn extreme_alone(&mut self, Step { op, args, .. }: Step) {
        count(Event::ExtremeAlone);
        let kind = Kind::Apply(if op == Op::Amax { Op::Maximum } else { Op::Minimum });
        let (first, rest) = args.split_at(args.len().min(RUNNING));
        let mut nodes: Vec<u32> = first.iter().map(|&arg| self.node(arg)).collect();
        for (k, &arg) in rest.iter().enumerate() {
            nodes[k % RUNNING] = self.flow.push(kind, [nodes[k % RUNNING], self.node(arg)]);
        }
        while nodes.len() > 1 {
            let half = nodes.len().div_ceil(2);
            for k in half..nodes.len() {
                nodes[k - half] = self.flow.push(kind, [nodes[k - half], nodes[k]]);
            }
            nodes.truncate(half);
        }
        let risk = args.iter().map(|&arg| self.value(arg).risk).max().unwrap_or_default();
        self.values.push(Value { node: nodes[0], risk, ..Value::default() });
    }
}
