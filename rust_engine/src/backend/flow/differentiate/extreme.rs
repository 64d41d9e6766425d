//! `Amax` and `Amin`: a tree of maxima or minima forward, and equal shares among the terms that tie backward. Neither
//! is a chain, so `wide` can fill its lanes with them.

use super::gates::{Gate, OPEN, Test};
use super::{Builder, Guards, Kind, Step, Value};
use crate::census::{Event, count};
use crate::ir::op::Op;

impl Builder {
    pub(super) fn extreme_forward(&mut self, Step { op, args, .. }: Step) -> u32 {
        count(Event::Extreme);
        let of_two = Kind::Apply(if op == Op::Amax { Op::Maximum } else { Op::Minimum });
        let mut nodes: Vec<u32> = args.iter().map(|&arg| self.node(arg)).collect();
        // The first half meets the second, so that neighbours stay neighbours.
        while nodes.len() > 1 {
            let second = nodes.split_off(nodes.len().div_ceil(2));
            nodes.iter_mut().zip(second).for_each(|(a, b)| *a = self.flow.push(of_two, [*a, b]));
        }
        nodes[0]
    }

    pub(super) fn extreme_backward(&mut self, Step { op, args, result }: Step, g: u32, gate: Gate) {
        let (y, zero, one) = (self.node(result), self.flow.zero, self.flow.one);
        let mut ties = |&arg: &u32| {
            let term = self.values[arg as usize].node;
            self.flow.push(Kind::Apply(Op::Le), if op == Op::Amax { [y, term] } else { [term, y] })
        };
        let mut tied: Vec<u32> = args.iter().rev().map(&mut ties).collect();
        tied.reverse();
        let n_tied = self.flow.push(Kind::Dot, tied.iter().flat_map(|&is_tied| [is_tied, one]));
        let share = self.flow.push(Kind::Apply(Op::Div), [g, n_tied]);
        for (&arg, is_tied) in args.iter().zip(tied).rev() {
            let Value { active, risk, .. } = self.values[arg as usize];
            let all = self.guards == Guards::All;
            let own = if active && (all || risk > 0) { self.gates.within(gate, Test::Nonzero(is_tied)) } else { gate };
            // The share is NaN in a branch whose terms are, and infinite under a pole.
            if active && (all || gate != OPEN) {
                count(Event::GuardedExtreme);
                let part = self.flow.push(Kind::Apply(Op::Where), [is_tied, share, zero]);
                self.gain(arg, part, one, own);
            } else {
                self.gain(arg, share, is_tied, own);
            }
        }
    }
}
