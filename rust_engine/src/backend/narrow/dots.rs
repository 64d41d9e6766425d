//! Dot products, which are most of the code: one instruction for each term, where the registers allow.

use std::hint::select_unpredictable;

use super::translate::Translator;
use super::x86::{Arithmetic, Fused, Register, Source};

/// Up to so many terms are added one after another, and more in several sums, which do not wait for each other.
const SHORT: usize = 8;
const MIDDLING: usize = 24;

impl Translator<'_> {
    #[inline(always)]
    pub fn dot(&mut self, terms: &[[u32; 2]], y: u32) {
        let (sum, depth) = match *terms {
            [term] => {
                let depth = self.depth(term);
                (self.start(term), depth)
            }
            [first, second] => {
                let depth = self.depth(first).max(self.depth(second));
                (self.start_with_two(first, second), depth)
            }
            _ => self.long_dot(terms),
        };
        self.regs.define(y, sum, depth + 1);
    }

    #[inline(always)]
    fn depth(&self, [a, b]: [u32; 2]) -> u32 {
        self.regs.depth(a).max(self.regs.depth(b))
    }

    /// The deepest term goes last, so that a recurrence waits for one instruction and not for the whole sum.
    fn long_dot(&mut self, terms: &[[u32; 2]]) -> (Register, u32) {
        let deepest = terms.iter().zip(0..).fold(0, |top, (&term, k)| top.max(u64::from(self.depth(term)) << 32 | k));
        let (depth, last) = ((deepest >> 32) as u32, deepest as u32 as usize);
        let other = |k: usize| terms[k + usize::from(k >= last)];
        let n = terms.len() - 1;
        let chains = if n < SHORT { 1 } else { 2 + 2 * usize::from(n >= MIDDLING) };
        let (mut sums, mut pinned) = ([0; 4], 0);
        for (k, sum) in sums[..chains].iter_mut().enumerate() {
            *sum = self.start_with_two(other(2 * k), other(2 * k + 1));
            pinned |= 1 << *sum;
            self.regs.pinned = pinned;
        }
        for k in 2 * chains..n {
            self.add(sums[k & (chains - 1)], other(k));
            self.regs.pinned = pinned;
        }
        for &(to, from) in &[(0, 1), (2, 3), (0, 2)][..chains - 1] {
            self.regs.out.arithmetic(Arithmetic::Add, sums[to], sums[to], Source::Register(sums[from]));
        }
        self.add(sums[0], terms[last]);
        (sums[0], depth)
    }

    /// Two operands that commute, with the one that is in a register, or more worth having there, first.
    #[inline(always)]
    fn ordered(&self, [a, b]: [u32; 2]) -> [u32; 2] {
        select_unpredictable(self.regs.distance(b) < self.regs.distance(a), [b, a], [a, b])
    }

    /// `a op b`, in a register that is pinned.
    #[inline(never)]
    fn combine(&mut self, op: Arithmetic, [a, b]: [u32; 2]) -> Register {
        let left = self.regs.consume_register(a);
        let (to, right) = (self.regs.take_after(left), self.regs.consume_operand(b));
        self.regs.out.arithmetic(op, to, left, right);
        to
    }

    /// A term in a register of its own, which is pinned.
    #[inline(always)]
    fn start(&mut self, term @ [a, b]: [u32; 2]) -> Register {
        if b == self.flow.one { self.regs.consume_copy(a) } else { self.combine(Arithmetic::Mul, self.ordered(term)) }
    }

    /// The same for the sum of two terms.
    #[inline(never)]
    fn start_with_two(&mut self, first: [u32; 2], second: [u32; 2]) -> Register {
        let (one, minus_one) = (self.flow.one, self.flow.minus_one);
        // A value comes before a negated one, and that before a product.
        let rank = |[_, weight]: [u32; 2]| u8::from(weight != one) + u8::from((weight != one) & (weight != minus_one));
        let [first, second] = select_unpredictable(rank(second) < rank(first), [second, first], [first, second]);
        match (rank(first), rank(second)) {
            (0, rank @ (0 | 1)) => {
                let values = [first[0], second[0]];
                let (op, values) =
                    select_unpredictable(rank == 0, (Arithmetic::Add, self.ordered(values)), (Arithmetic::Sub, values));
                self.combine(op, values)
            }
            (rank @ (0 | 1), 2) => self.fused(self.ordered(second), first[0], rank == 1),
            _ => {
                let [first, second] =
                    select_unpredictable(self.depth(second) < self.depth(first), [second, first], [first, second]);
                let pinned = self.regs.pinned;
                let sum = self.combine(Arithmetic::Mul, self.ordered(first));
                self.regs.pinned = pinned | 1 << sum;
                self.add(sum, second);
                sum
            }
        }
    }

    /// `a * b + d`, or `- d`. It overwrites an operand that is dead or that must be loaded anyway, or else a copy.
    #[inline(always)]
    fn fused(&mut self, [a, b]: [u32; 2], d: u32, subtract: bool) -> Register {
        let regs = &mut self.regs;
        let is_spare = |node: u32| regs.is_in_register(node) && regs.dies(node);
        let (order, [overwritten, middle, last]) = match regs.is_in_register(d) {
            true if regs.dies(d) => (Fused::Accumulate, [d, a, b]),
            true if is_spare(a) => (Fused::TimesLast, [a, d, b]),
            true => (Fused::TimesLast, [b, d, a]),
            false if is_spare(a) && regs.is_in_register(b) => (Fused::PlusLast, [a, b, d]),
            false if is_spare(b) => (Fused::PlusLast, [b, a, d]),
            false => (Fused::Accumulate, [d, a, b]),
        };
        let (to, left, right) =
            (regs.consume_copy(overwritten), regs.consume_register(middle), regs.consume_operand(last));
        regs.out.fused(order, subtract, to, left, right);
        to
    }

    /// Adds a term to a pinned register.
    #[inline(never)]
    fn add(&mut self, sum: Register, term @ [a, b]: [u32; 2]) {
        if self.flow.is_unit(b) {
            let op = select_unpredictable(b == self.flow.one, Arithmetic::Add, Arithmetic::Sub);
            let right = self.regs.consume_operand(a);
            self.regs.out.arithmetic(op, sum, sum, right);
        } else {
            let [a, b] = self.ordered(term);
            let (left, right) = (self.regs.consume_register(a), self.regs.consume_operand(b));
            self.regs.out.fused(Fused::Accumulate, false, sum, left, right);
        }
    }
}
