//! A softmax's operand `k` gains `y[k] * (g[k] - mean)`, where the mean of the adjoints `g` is weighted by the results `y`.
//!
//! For a few operands that is one instruction. For more it is dot products, which can fill vectors.

use super::{Flow, FlowBuilder, Guards, Kind, Step};
use crate::ir::op::Op;
use crate::maths::rules::MOST_SHARES;

/// Two nodes: a result, and its adjoint.
#[derive(Clone, Copy)]
pub struct Share {
    y: u32,
    g: u32,
}

/// Takes their mean off the `g`, twice. If one `y` is nearly 1, the mean rounds to its `g` and the small difference
/// is lost. The mean of what is left is just what that rounding lost.
fn centre(flow: &mut Flow, shares: &mut [Share]) {
    let (zero, one, minus_one) = (flow.zero, flow.one, flow.minus_one);
    for _ in 0..2 {
        let mean = flow.push_dot(shares.iter().filter(|share| share.g != zero).map(|share| [share.y, share.g]));
        for alike in shares.chunk_by_mut(|a, b| a.g == b.g).rev() {
            let g = match alike[0].g {
                g if g == zero => flow.push_dot([[mean, minus_one]]),
                g => flow.push_dot([[mean, minus_one], [g, one]]),
            };
            alike.iter_mut().for_each(|share| share.g = g);
        }
    }
}

impl FlowBuilder {
    pub(super) fn softmax_backward(&mut self, Step { args, result, .. }: Step) {
        let (first, mut shares, mut gate) = (self.node(result), std::mem::take(&mut self.shares), None);
        shares.clear();
        for k in (0..args.len() as u32).rev() {
            let (g, own) = (self.adjoint(result + k), self.adjoints.gate(result + k));
            if g != self.flow.zero {
                gate = Some(self.gates.either(gate.unwrap_or(own), own));
            }
            shares.push(Share { y: first + k, g });
        }
        shares.reverse();
        if let Some(gate) = gate {
            if self.guards == Guards::All {
                shares.iter_mut().for_each(|share| share.y = self.guarded(gate, share.y));
            }
            if (2..=MOST_SHARES).contains(&args.len()) {
                let first = self.flow.push(Kind::Pullback(Op::Softmax), shares.iter().flat_map(|s| [s.y, s.g]));
                shares.iter_mut().zip(first..).for_each(|(share, g)| *share = Share { y: self.flow.one, g });
            } else {
                centre(&mut self.flow, &mut shares);
            }
            args.iter().zip(&shares).rev().for_each(|(&arg, share)| self.gain(arg, [share.g, share.y], gate));
        }
        self.shares = shares;
    }
}
