//! The backward pass of a division. All that divide by one value share its reciprocal, which a logarithm has as its slope.

use super::{Builder, Gate, Kind, Step};
use crate::census::{Event, count};
use crate::ir::op::Op;

/// The nodes of `1 / b` and `-1 / b`, or 0. No result has that number, as the constants come first.
#[derive(Clone, Copy, Default)]
pub struct Reciprocals {
    plus: u32,
    minus: u32,
}

impl Builder {
    fn reciprocals(&mut self, number: u32) -> &mut Reciprocals {
        if self.reciprocals.is_empty() {
            self.reciprocals = vec![Reciprocals::default(); self.n_values];
        }
        &mut self.reciprocals[number as usize]
    }

    pub(super) fn note_logarithm(&mut self, operand: u32, node: u32) {
        self.reciprocals(operand).plus = node + 1;
    }

    pub(super) fn quotient_backward(&mut self, step @ Step { args, result, .. }: Step, g: u32, gate: Gate) {
        let (b, one, minus_one) = (self.value(args[1]), self.flow.one, self.flow.minus_one);
        if let Some(c) = self.flow.constant(b.node) {
            count(Event::ConstantDivisor);
            let slope = self.constant(1.0 / c);
            return self.share(step, 0, [g, slope], gate);
        }
        let Reciprocals { plus, minus } = *self.reciprocals(args[1]);
        if !b.active {
            let slope = if plus != 0 { plus } else { self.flow.push(Kind::Apply(Op::Div), [one, b.node]) };
            self.reciprocals(args[1]).plus = slope;
            return self.share(step, 0, [g, slope], gate);
        }
        // The divisor gains `(-g / b) * y` in this order: `y / b` may underflow where the whole does not.
        let [g, slope] = if plus != 0 && self.flow.constant(g).is_some() {
            count(Event::SlopeOfLogarithm);
            [self.scaled(g, minus_one), plus]
        } else {
            let slope = match (plus, minus) {
                (0, 0) => self.flow.push(Kind::Apply(Op::Div), [minus_one, b.node]),
                (_, 0) => self.flow.push_dot([[plus, minus_one]]),
                _ => {
                    count(Event::SharedReciprocal);
                    minus
                }
            };
            self.reciprocals(args[1]).minus = slope;
            [g, slope]
        };
        let slope = self.guarded(gate, slope);
        let term = if g == minus_one { [slope, g] } else { [g, slope] };
        let part = if g == one { slope } else { self.flow.push_dot([term]) };
        self.gain(args[0], [part, minus_one], gate);
        self.share(step, 1, [part, self.node(result)], gate);
    }
}
