//! The sine and the cosine of one angle, as in any rotation. Each is the other's slope, so the second costs no call.

use super::{FlowBuilder, Kind};
use crate::census::{Event, count};
use crate::ir::op::Op;

impl FlowBuilder {
    /// The node of `op`, which is one of the two. Its slope is the next node, as that of any unary op is.
    pub(super) fn of_angle(&mut self, op: Op, angle: u32) -> u32 {
        let flow = &mut self.flow;
        match self.angles.get(&angle) {
            Some(&other) if flow.kind(other) != Kind::Apply(op) => {
                count(Event::SharedAngle);
                let signs = if op == Op::Cos { [flow.one, flow.minus_one] } else { [flow.minus_one, flow.one] };
                let value = flow.push_dot([[other + 1, signs[0]]]);
                flow.push_dot([[other, signs[1]]]);
                value
            }
            _ => *self.angles.entry(angle).insert_entry(flow.push(Kind::Apply(op), [angle])).get(),
        }
    }
}
