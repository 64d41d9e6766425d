//! The backward pass of sums, differences and products.

use std::ops::Range;

use super::adjoints::NEGATIVE;
use super::{EXPOSED, FEW, FlowBuilder, Gate, Guards, OPEN, Step, Style};
use crate::census::{Event, count};
use crate::ir::op::Op;
use crate::transform::simplify::are_squares;

/// With this many squares, doubling their adjoint takes less than a second term for each.
const LEAST_DOUBLED: usize = 3;
/// A product of constants in this range has all its digits in either dtype.
const MODERATE: Range<f64> = 1e-30..1e30;

impl FlowBuilder {
    #[inline(always)]
    pub(super) fn polynomial_backward(&mut self, step @ Step { op, args, result }: Step) {
        let gate = self.adjoints.gate(result);
        let g = match *self.adjoints.terms(result) {
            [] => return,
            [[g, weight]] if weight == self.flow.one => g,
            [term] if args.len() <= FEW => match self.pass_on(step, term, gate) {
                true => return,
                false => self.signed_adjoint(result, self.bears_a_sign(step)),
            },
            _ => self.signed_adjoint(result, self.bears_a_sign(step)),
        };
        if g == self.flow.zero {
            return;
        } else if !matches!(op, Op::Mul | Op::Dot) {
            return (0..args.len()).for_each(|k| self.gain(args[k], [g, self.slope(step, k)], gate));
        }
        let (left, right) = args.split_at(args.len() / 2);
        let is_constant = || g < NEGATIVE && self.flow.constant(g).is_some();
        let guarded = gate != OPEN && self.needs_guards(args, result);
        if left[0] == right[0] && are_squares(args) && (left.len() >= LEAST_DOUBLED || is_constant()) {
            count(Event::SquareDoubled);
            let two = self.constant(if g < NEGATIVE { 2.0 } else { -2.0 });
            let twice = self.scaled(g & !NEGATIVE, two);
            return left.iter().for_each(|&a| self.gain_product(a, twice, a, gate, guarded));
        }
        if args.len() > FEW && gate == OPEN && !self.flow.is_unit(g) && self.style == Style::Late {
            return self.gain_products(left, right, g);
        }
        for (&a, &b) in left.iter().zip(right) {
            self.gain_product(a, g, b, gate, guarded);
            self.gain_product(b, g, a, gate, guarded);
        }
    }

    /// Whether a sign is better carried to the operands than applied now. Each that has other terms may need a node for it.
    #[inline(always)]
    fn bears_a_sign(&self, Step { op, args, .. }: Step) -> bool {
        let mixes = |&&arg: &&u32| self.value(arg).shared && self.node(arg) as usize >= self.flow.n_inputs;
        match op {
            Op::Dot if args.len() >= 2 * LEAST_DOUBLED => are_squares(args),
            Op::Mul | Op::Dot => args.iter().filter(mixes).count() < 2,
            _ => args.len() <= FEW,
        }
    }

    /// The node of the slope with respect to operand `k`.
    #[inline(always)]
    fn slope(&self, Step { op, args, .. }: Step, k: usize) -> u32 {
        let half = args.len() / 2;
        match (op, k) {
            (Op::Mul | Op::Dot, _) => self.node(args[if k < half { k + half } else { k - half }]),
            (Op::Neg, _) | (Op::Sub, 1) => self.flow.minus_one,
            _ => self.flow.one,
        }
    }

    /// Gives a factor `g` times the other factor, which may be NaN in a branch not taken.
    #[inline(always)]
    fn gain_product(&mut self, factor: u32, g: u32, other: u32, gate: Gate, guarded: bool) {
        if self.value(factor).active {
            let slope = if guarded { self.guarded_factor(other, gate) } else { self.node(other) };
            self.gain(factor, [g, slope], gate);
        }
    }

    fn guarded_factor(&mut self, number: u32, gate: Gate) -> u32 {
        let value = self.value(number);
        match self.guards {
            Guards::All => self.guarded(gate, value.node),
            Guards::Likely if value.risk <= EXPOSED => value.node,
            Guards::Likely if value.probed => {
                count(Event::LeftToProbe);
                value.node
            }
            Guards::Likely => self.guarded(self.gates.of_branch(gate), value.node),
        }
    }

    /// Hands the one term of a linear op's adjoint on to the operands, so that it needs no node. Returns whether it did.
    ///
    /// Constant factors are multiplied now. No other two factors change their order, so nothing underflows that did not.
    #[inline(always)]
    fn pass_on(&mut self, step @ Step { args, .. }: Step, term: [u32; 2], gate: Gate) -> bool {
        // The factor that takes each slope, and its value if it is a constant.
        let (side, weight) = match [self.flow.constant(term[0] & !NEGATIVE), self.flow.constant(term[1])] {
            [Some(_), Some(_)] => return false,
            [None, weight @ Some(_)] => (1, weight),
            [weight, None] => (0, weight),
        };
        let (mut n_active, mut any_alone) = (0, false);
        for (k, &arg) in args.iter().enumerate().filter(|&(_, &arg)| self.value(arg).active) {
            let slope = self.slope(step, k);
            let folds =
                || weight.zip(self.flow.constant(slope)).is_some_and(|(a, b)| MODERATE.contains(&(a * b).abs()));
            if !self.flow.is_unit(slope) && !folds() {
                return false;
            }
            n_active += 1;
            any_alone |= !self.value(arg).shared && self.node(arg) as usize >= self.flow.n_inputs;
        }
        // An operand with no other term would make the node after all, and then the others may as well read it.
        if any_alone && n_active > 1 {
            return false;
        }
        count(if weight.is_some() { Event::WeightPassedOn } else { Event::ProductPassedOn });
        for (k, &arg) in args.iter().enumerate() {
            if self.value(arg).active {
                let mut term = term;
                term[side] = match self.slope(step, k) {
                    // Both sides of a difference may gain terms of both signs, so there the sign gets a node.
                    slope if slope == self.flow.minus_one && (n_active == 1 || term[side] >= NEGATIVE) => {
                        self.negated(term[side])
                    }
                    slope => self.scaled(term[side], slope),
                };
                self.gain(arg, term, gate);
            }
        }
        true
    }

    /// A node times a constant one. The elements of an array come in turn, so those with one adjoint share the product.
    #[inline(always)]
    pub(super) fn scaled(&mut self, node: u32, by: u32) -> u32 {
        match self.last_scaled {
            _ if by == self.flow.one => node,
            Some((factors, product)) if factors == [node, by] => product,
            _ => {
                let product = match self.flow.constant(node).zip(self.flow.constant(by)) {
                    Some((a, b)) => self.constant(a * b),
                    None => self.flow.push_dot([[node, by]]),
                };
                self.last_scaled.insert(([node, by], product)).1
            }
        }
    }
}
