//! Forward mode: each value's tangent is the sum of its operands' tangents times their slopes.

use super::gates::{Gate, OPEN};
use super::softmax::{Share, centre};
use super::{Builder, Kind, factors};
use crate::census::{Event, count};
use crate::ir::op::Op;
use crate::ir::tape::{Step, Tape};
use crate::maths::rules;

impl Builder {
    /// The outputs' tangents, after the forward pass. The inputs' tangents are the `seeds`.
    pub(super) fn tangents(&mut self, tape: &Tape, seeds: impl Iterator<Item = u32>) -> Vec<u32> {
        let (zero, one, minus_one) = (self.flow.zero, self.flow.one, self.flow.minus_one);
        let mut tangents: Vec<u32> = seeds.collect();
        tangents.resize(tape.n_values(), zero);
        let mut terms = Vec::new();
        for step @ Step { op, args, result } in tape.steps() {
            let (y, tangent) = (self.node(result), |number: u32| tangents[number as usize]);
            if !self.values[result as usize].active {
                continue;
            }
            let gate = self.forward_gate(step);
            let mut slopes_from = |first: u32| terms.extend(args.iter().zip(first..).map(|(&a, s)| [tangent(a), s]));
            match op {
                Op::Where => {
                    let choice =
                        self.flow.push(Kind::Apply(op), [self.node(args[0]), tangent(args[1]), tangent(args[2])]);
                    terms.push([choice, one]);
                }
                Op::Softmax => {
                    let mut shares: Vec<Share> =
                        args.iter().zip(y..).map(|(&arg, y)| Share { y, g: tangent(arg) }).collect();
                    centre(&mut self.flow, &mut shares);
                    for (k, Share { y, g }) in (result as usize..).zip(shares) {
                        (tangents[k], self.values[k].gate) = (self.flow.push(Kind::Dot, [g, y]), gate);
                    }
                    continue;
                }
                // The numerator first, since `y / b` may underflow where the whole does not.
                Op::Div => {
                    terms.push([tangent(args[1]), y]);
                    let product = self.sum(&mut terms);
                    terms.extend([[tangent(args[0]), one], [product, minus_one]]);
                    let numerator = self.sum(&mut terms);
                    terms.push([self.flow.push(Kind::Apply(op), [numerator, self.node(args[1])]), one]);
                }
                Op::Pow | Op::Maximum | Op::Minimum => {
                    slopes_from(self.flow.push(Kind::Pullback(op), [self.node(args[0]), self.node(args[1]), y, one]));
                }
                Op::Exp => slopes_from(y),
                _ if !op.is_polynomial() => slopes_from(y + 1),
                _ => factors(&self.flow, step).for_each(|(a, b)| match b {
                    Ok(b) => terms.extend([[tangent(a), self.node(b)], [tangent(b), self.node(a)]]),
                    Err(unit) => terms.push([tangent(a), unit]),
                }),
            }
            let mut sum = self.sum(&mut terms);
            if gate != OPEN && rules::is_risky(op) {
                count(Event::GuardedTangent);
                sum = self.gates.guard(&mut self.flow, gate, sum);
            }
            (tangents[result as usize], self.values[result as usize].gate) = (sum, gate);
        }
        tape.outputs().iter().map(|&output| tangents[output as usize]).collect()
    }

    /// The gate of an active op's tangent. A selection between an active value and another adds its test.
    fn forward_gate(&mut self, step @ Step { op, args, .. }: Step) -> Gate {
        let value = |k: usize| self.values[args[k] as usize];
        let active = (usize::from(op == Op::Where)..args.len()).filter(|&k| value(k).active);
        let gate = active.clone().map(|k| value(k).gate).reduce(|a, b| self.gates.either(a, b)).unwrap_or(OPEN);
        match (op, active.clone().next(), active.clone().nth(1)) {
            (Op::Where | Op::Maximum | Op::Minimum, Some(k), None) => self.gates.within(gate, self.selects(step, k)),
            _ => gate,
        }
    }

    /// Takes the terms, and leaves out those whose tangent is known to be 0.
    fn sum(&mut self, terms: &mut Vec<[u32; 2]>) -> u32 {
        terms.retain(|&[tangent, _]| tangent != self.flow.zero);
        let sum = match terms[..] {
            [] => self.flow.zero,
            [[tangent, slope]] if slope == self.flow.one => tangent,
            _ => self.flow.push(Kind::Dot, terms.as_flattened().iter().copied()),
        };
        terms.clear();
        sum
    }
}
