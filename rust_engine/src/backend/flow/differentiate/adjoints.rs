//! An adjoint is a sum of terms, one from each reader of its value. They are held until the `Style` adds them up.

use std::ops::Range;

use super::{Builder, Gate, Kind, Style};
use crate::backend::memory::with_room;
use crate::census::{Event, count};
use crate::ir::tape::Tape;

#[derive(Clone, Copy, Default)]
struct Adjoint {
    /// Its terms so far are the `n_terms` that precede `end`. Till the backward pass, `end` counts readers.
    end: u32,
    n_terms: u32,
    /// It is 0 unless this is open.
    gate: Gate,
}

pub struct Adjoints {
    /// For each value but the tape's `constants`, which may be most.
    all: Vec<Adjoint>,
    constants: Range<u32>,
    terms: Vec<[u32; 2]>,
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
        let Range { start, end } = self.constants;
        (number - if number < start { 0 } else { end - start }) as usize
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

impl Builder {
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
        let index = self.adjoints.index(number);
        let adjoint = &mut self.adjoints.all[index];
        let before = if adjoint.n_terms == 0 { gate } else { adjoint.gate };
        adjoint.gate = self.gates.either(before, gate);
        adjoint.n_terms += 1;
        let term = if self.flow.is_unit(g) { [slope, g] } else { [g, slope] };
        self.adjoints.terms[(adjoint.end - adjoint.n_terms) as usize] = term;
        if self.style == Style::Early && adjoint.n_terms > 1 {
            self.add_up(index);
        }
    }

    /// The node of a value's adjoint so far.
    #[inline(always)]
    pub(super) fn adjoint(&mut self, number: u32) -> u32 {
        self.add_up(self.adjoints.index(number))
    }

    /// Adds up the terms so far, which leaves one.
    fn add_up(&mut self, index: usize) -> u32 {
        let (Adjoint { end, n_terms, .. }, flow) = (self.adjoints.all[index], &mut self.flow);
        let sum = match self.adjoints.terms[(end - n_terms) as usize..end as usize] {
            [] => return flow.zero,
            [[g, weight]] if weight == flow.one => return g,
            [[a, b]] => match flow.constant(a).zip(flow.constant(b)) {
                Some((a, b)) => {
                    count(Event::ConstantAdjoint);
                    self.constant(a * b)
                }
                None => flow.push_dot([[a, b]]),
            },
            [first, second] => flow.push_dot([first, second]),
            ref terms => flow.push(Kind::Dot, terms.as_flattened().iter().copied()),
        };
        (self.adjoints.all[index].n_terms, self.adjoints.terms[end as usize - 1]) = (1, [sum, self.flow.one]);
        sum
    }
}
