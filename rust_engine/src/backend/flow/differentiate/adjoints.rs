//! An adjoint is a sum of terms, one from each reader of its value. They are held until the `Style` adds them up.
//!
//! A dot product cannot subtract a product, and a node for each change of sign would be a tenth of many flows. So an
//! adjoint carries its sign along, until a constant takes it or it meets a product of the other sign.

use std::ops::Range;

use super::{Flow, FlowBuilder, Gate, Kind, OPEN, Style};
use crate::backend::memory::with_room;
use crate::census::{Event, count};
use crate::ir::tape::Tape;

/// A node with this bit stands for its negative. A constant never has it, but is negated instead.
pub const NEGATIVE: u32 = 1 << 31;

#[derive(Clone, Copy, Default)]
struct Adjoint {
    /// Its terms so far are the `n_terms` that precede `end`. Till the backward pass, `end` counts readers.
    end: u32,
    n_terms: u32,
    /// The adjoint is 0 wherever this gate is shut.
    gate: Gate,
}

pub struct Adjoints {
    /// For each value but the tape's `constants`, which may be most.
    all: Vec<Adjoint>,
    constants: Range<u32>,
    /// The first factor may be `NEGATIVE`, unless the second is a constant.
    terms: Vec<[u32; 2]>,
}

#[inline(always)]
fn index(number: u32, constants: &Range<u32>) -> usize {
    (number - if number < constants.start { 0 } else { constants.end - constants.start }) as usize
}

impl Adjoints {
    pub fn new(tape: &Tape) -> Adjoints {
        let n = tape.n_values() - tape.constants().len();
        let mut all = with_room(n);
        all.resize(n, Adjoint::default());
        Adjoints { all, constants: tape.n_inputs() as u32..tape.n_leaves() as u32, terms: Vec::new() }
    }

    #[inline(always)]
    fn index(&self, number: u32) -> usize {
        index(number, &self.constants)
    }

    /// Counts a reader of an active value.
    #[inline(always)]
    pub fn expect(&mut self, number: u32) {
        let index = self.index(number);
        self.all[index].end += 1;
    }

    #[inline(always)]
    pub fn gate(&self, number: u32) -> Gate {
        self.all[self.index(number)].gate
    }

    #[inline(always)]
    pub fn terms(&self, number: u32) -> &[[u32; 2]] {
        let Adjoint { end, n_terms, .. } = self.all[self.index(number)];
        &self.terms[(end - n_terms) as usize..end as usize]
    }
}

impl FlowBuilder {
    /// Gives each adjoint the room that it needs, now that all readers are counted.
    pub(super) fn make_room(&mut self) {
        let most = if self.style == Style::Early { 2 } else { u32::MAX };
        let (leaves, results) = self.values.split_at_mut(self.adjoints.constants.end as usize);
        let (inputs, mut end) = (&mut leaves[..self.adjoints.constants.start as usize], 0);
        for (value, adjoint) in inputs.iter_mut().chain(results).zip(&mut self.adjoints.all) {
            value.shared = adjoint.end > 1;
            end += adjoint.end.min(most);
            adjoint.end = end;
        }
        self.adjoints.terms = vec![[0; 2]; end as usize];
    }

    /// Adds `g * slope` to a value's adjoint. Terms fill their room backwards, and so end up in the tape's order.
    #[inline(always)]
    pub(super) fn gain(&mut self, number: u32, [g, slope]: [u32; 2], gate: Gate) {
        if !self.value(number).active {
            return;
        }
        let term = match g {
            NEGATIVE.. if self.flow.kind(slope) == Kind::Constant => [g ^ NEGATIVE, self.negated(slope)],
            _ if self.flow.is_unit(g) => [slope, g],
            _ => [g, slope],
        };
        let index = self.adjoints.index(number);
        let adjoint = &mut self.adjoints.all[index];
        let before = if adjoint.n_terms == 0 { gate } else { adjoint.gate };
        adjoint.gate = self.gates.either(before, gate);
        adjoint.n_terms += 1;
        self.adjoints.terms[(adjoint.end - adjoint.n_terms) as usize] = term;
        if self.style == Style::Early && adjoint.n_terms > 1 {
            self.add_up(index, true);
        }
    }

    /// `gain` for all the factors of a long dot product, whose adjoint `g` has no gate and no sign.
    pub(super) fn gain_products(&mut self, left: &[u32], right: &[u32], g: u32) {
        let (values, constants) = (&self.values[..], self.adjoints.constants.clone());
        let (all, terms) = (&mut self.adjoints.all[..], &mut self.adjoints.terms[..]);
        for (&a, &b) in left.iter().zip(right) {
            let (first, second) = (values[a as usize], values[b as usize]);
            for (number, active, slope) in [(a, first.active, second.node), (b, second.active, first.node)] {
                if active {
                    let adjoint = &mut all[index(number, &constants)];
                    (adjoint.n_terms, adjoint.gate) = (adjoint.n_terms + 1, OPEN);
                    terms[(adjoint.end - adjoint.n_terms) as usize] = [g, slope];
                }
            }
        }
    }

    /// The node of a value's adjoint so far.
    #[inline(always)]
    pub(super) fn adjoint(&mut self, number: u32) -> u32 {
        self.add_up(self.adjoints.index(number), false)
    }

    /// The same, but perhaps `NEGATIVE` if that is allowed.
    #[inline(always)]
    pub(super) fn signed_adjoint(&mut self, number: u32, allowed: bool) -> u32 {
        self.add_up(self.adjoints.index(number), allowed)
    }

    /// A node without its sign, and the sign as the node of 1 or -1.
    #[inline(always)]
    pub(super) fn unsigned(&self, node: u32) -> [u32; 2] {
        [node & !NEGATIVE, if node < NEGATIVE { self.flow.one } else { self.flow.minus_one }]
    }

    /// The negative of a node. Only a constant needs a new node for it, as any other carries the sign in a bit.
    #[inline(always)]
    pub(super) fn negated(&mut self, node: u32) -> u32 {
        match self.flow.constant(node & !NEGATIVE) {
            None => node ^ NEGATIVE,
            Some(1.0) => self.flow.minus_one,
            Some(-1.0) => self.flow.one,
            Some(c) => self.constant(-c),
        }
    }

    /// Adds up the terms so far, which leaves one.
    fn add_up(&mut self, index: usize, signed: bool) -> u32 {
        let (Adjoint { end, n_terms, .. }, flow) = (self.adjoints.all[index], &mut self.flow);
        let held = (end - n_terms) as usize..end as usize;
        let sum = match self.adjoints.terms[held.clone()] {
            [] => return flow.zero,
            [[g, weight]] if weight == flow.one => return g,
            [[a @ ..NEGATIVE, b]] => match (flow.constant(a), flow.constant(b)) {
                (Some(a), Some(b)) => {
                    count(Event::ConstantAdjoint);
                    self.constant(a * b)
                }
                (None, Some(-1.0)) if signed => {
                    count(Event::SignCarried);
                    return a | NEGATIVE;
                }
                _ => flow.push_dot([[a, b]]),
            },
            [[a, b]] if signed => flow.push_dot([[a ^ NEGATIVE, b]]) | NEGATIVE,
            [first @ [..NEGATIVE, _], second @ [..NEGATIVE, _]] => flow.push_dot([first, second]),
            ref terms if terms.iter().fold(0, |all, [g, _]| all | g) >= NEGATIVE => self.add_up_signs(held, signed),
            ref terms => flow.push(Kind::Dot, terms.as_flattened().iter().copied()),
        };
        (self.adjoints.all[index].n_terms, self.adjoints.terms[end as usize - 1]) = (1, self.unsigned(sum));
        sum
    }

    /// Products of one sign make a sum of their own, which is subtracted from the rest. If it may, the whole takes the
    /// sign of the product that is ready last, so that a recurrence does not wait for both sums.
    #[inline(never)]
    fn add_up_signs(&mut self, held: Range<usize>, signed: bool) -> u32 {
        let mut all = std::mem::take(&mut self.adjoints.terms);
        let terms = &mut all[held];
        let constant_side = |flow: &Flow, term: [u32; 2]| {
            (0..2).rev().find(|&side| flow.kind(term[side] & !NEGATIVE) == Kind::Constant)
        };
        let products = terms.iter().filter(|&&term| signed && constant_side(&self.flow, term).is_none());
        let sign = products.max_by_key(|[g, _]| g & !NEGATIVE).map_or(0, |[g, _]| g & NEGATIVE);
        if sign == NEGATIVE {
            for term in terms.iter_mut() {
                let side = constant_side(&self.flow, *term).unwrap_or(0);
                term[side] = self.negated(term[side]);
            }
        }
        let with_sign =
            |sign: u32| terms.iter().filter(move |[g, _]| g & NEGATIVE == sign).map(move |&[g, b]| [g ^ sign, b]);
        let others = with_sign(NEGATIVE).next().map(|_| {
            count(Event::BothSigns);
            [self.flow.push_dot(with_sign(NEGATIVE)), self.flow.minus_one]
        });
        let sum = self.flow.push_dot(others.into_iter().chain(with_sign(0)));
        self.adjoints.terms = all;
        sum | sign
    }
}
