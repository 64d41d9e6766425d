//! The backward pass of a division. All that divide by one value share its reciprocal, which a logarithm has as its slope.

use super::adjoints::NEGATIVE;
use super::{FlowBuilder, Gate, Kind, Step};
use crate::census::{Event, count};
use crate::ir::op::Op;

impl FlowBuilder {
    pub(super) fn note_reciprocal(&mut self, number: u32, node: u32) {
        if self.reciprocals.is_empty() {
            self.reciprocals = vec![0; self.n_values];
        }
        self.reciprocals[number as usize] = node;
    }

    /// The reciprocal of a value that is no constant.
    fn reciprocal(&mut self, number: u32) -> u32 {
        if let Some(&node @ 1..) = self.reciprocals.get(number as usize) {
            count(if node < self.flow.n_forward { Event::ForwardReciprocal } else { Event::SharedReciprocal });
            return node;
        }
        // With `-1 / b`, the divisor's term has the sign of the adjoint.
        let (b, flow) = (self.value(number), &mut self.flow);
        let (unit, sign) = if b.active { (flow.minus_one, NEGATIVE) } else { (flow.one, 0) };
        let node = flow.push(Kind::Apply(Op::Div), [unit, b.node]) | sign;
        self.note_reciprocal(number, node);
        node
    }

    pub(super) fn quotient_backward(&mut self, step @ Step { args, result, .. }: Step, mut g: u32, gate: Gate) {
        let b = self.value(args[1]);
        if let Some(c) = self.flow.constant(b.node) {
            count(Event::ConstantDivisor);
            let slope = self.constant(1.0 / c);
            return self.share(step, 0, [g, slope], gate);
        }
        let mut reciprocal = self.reciprocal(args[1]);
        if !b.active {
            return self.share(step, 0, [g, reciprocal], gate);
        }
        // The divisor gains `(-g / b) * y` in this order: `y / b` may underflow where the whole does not.
        if reciprocal < NEGATIVE {
            g = self.negated(g);
        }
        reciprocal = self.guarded(gate, reciprocal & !NEGATIVE);
        let part = match g {
            _ if g == self.flow.one => reciprocal,
            _ if g == self.flow.minus_one => reciprocal | NEGATIVE,
            _ => self.flow.push_dot([[g & !NEGATIVE, reciprocal]]) | g & NEGATIVE,
        };
        self.gain(args[0], [part, self.flow.minus_one], gate);
        self.share(step, 1, [part, self.node(result)], gate);
    }
}
