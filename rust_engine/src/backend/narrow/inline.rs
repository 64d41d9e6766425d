//! The ops that take only a few instructions, for which a call would spill every register. Each is as in `rules`.

use super::Width;
use super::translate::Translator;
use super::x86::{Arithmetic, Bitwise, Fused, Register, Source, Test};
use crate::backend::flow::Kind;
use crate::ir::op::Op;
use crate::maths::rules::MOST_SHARES;

pub const fn is_inline(kind: Kind) -> bool {
    use Op::*;
    matches!(
        kind,
        Kind::Apply(Div | Where | Lt | Le | Maximum | Minimum | Abs | Sqrt)
            | Kind::Pullback(Maximum | Minimum | Softmax)
    )
}

/// The constants that these need, beside the flow's own.
pub const CONSTANTS: [f64; 2] = [0.5, -0.0];

impl Translator<'_> {
    /// The results of an op that `is_inline`, in pinned registers. One that nothing reads may be left out.
    pub fn inline(&mut self, kind: Kind, args: &[u32], y: u32) -> [Option<Register>; 2] {
        let (zero, one, half, sign) =
            (self.flow.zero, self.flow.one, self.flow.len() as u32, self.flow.len() as u32 + 1);
        match (kind, args) {
            (Kind::Apply(Op::Div), &[a, b]) => [Some(self.arithmetic(Arithmetic::Div, a, b)), None],
            (Kind::Apply(Op::Where), &[condition, then, otherwise]) => {
                let (test, then, otherwise) =
                    if then == zero { (Test::Equal, otherwise, then) } else { (Test::Unequal, then, otherwise) };
                let (then, otherwise) =
                    (self.blended(then), (otherwise != zero).then(|| self.regs.register(otherwise)));
                [Some(self.select(test, [condition, zero], then, otherwise)), None]
            }
            (Kind::Apply(op @ (Op::Lt | Op::Le)), &[a, b]) => {
                let one = self.blended(one);
                [Some(self.select(if op == Op::Lt { Test::Less } else { Test::AtMost }, [a, b], one, None)), None]
            }
            (Kind::Apply(op @ (Op::Maximum | Op::Minimum)), &[a, b]) => {
                let unless_nan =
                    self.arithmetic(if op == Op::Maximum { Arithmetic::Max } else { Arithmetic::Min }, a, b);
                let nan = self.regs.source(a);
                [Some(self.select(Test::Unordered, [a, a], nan, Some(unless_nan))), None]
            }
            (Kind::Pullback(op), &[a, b, _, g]) => {
                let (halved, whole) =
                    (Source::Register(self.arithmetic(Arithmetic::Mul, g, half)), self.regs.register(g));
                let share = Source::Register(self.select(Test::Equal, [a, b], halved, Some(whole)));
                let losses = if op == Op::Maximum { [[a, b], [b, a]] } else { [[b, a], [a, b]] };
                [0, 1].map(|k| {
                    self.regs.is_read(y + k as u32).then(|| self.select(Test::NotLess, losses[k], share, None))
                })
            }
            (Kind::Apply(Op::Abs), &[a]) => {
                let (x, sign, size) = (self.regs.register(a), self.regs.register(sign), self.regs.take());
                self.regs.out.bitwise(Bitwise::AndNot, size, sign, x);
                let slope = self.regs.is_read(y + 1).then(|| {
                    let (one, unit) = (self.regs.register(one), self.regs.take());
                    self.regs.out.bitwise(Bitwise::And, unit, sign, x);
                    self.regs.out.bitwise(Bitwise::Or, unit, unit, one);
                    self.select(Test::Unequal, [a, zero], Source::Register(unit), None)
                });
                [Some(size), slope]
            }
            (Kind::Apply(Op::Sqrt), &[a]) => {
                let (x, root) = (self.regs.register(a), self.regs.take());
                self.regs.out.sqrt(root, x);
                let slope = self.regs.is_read(y + 1).then(|| {
                    let (half, slope) = (self.regs.register(half), self.regs.take());
                    self.regs.out.arithmetic(Arithmetic::Div, slope, half, Source::Register(root));
                    slope
                });
                [Some(root), slope]
            }
            _ => unreachable!("{kind:?} is a call"),
        }
    }

    /// `rules::softmax_shares`, with the signs turned so that the adjoints need no registers.
    pub fn shares(&mut self, terms: &[[u32; 2]], first: u32) {
        let (regs, n) = (&mut self.regs, terms.len());
        let (mut ys, mut gs, mut parts) = ([0; MOST_SHARES], [Source::Register(0); MOST_SHARES], [0; MOST_SHARES]);
        let (mut depth, mut last) = (0, 0);
        for (k, &[y, g]) in terms.iter().enumerate() {
            (ys[k], gs[k], parts[k]) = (regs.register(y), regs.operand(g), regs.take());
            (depth, last) = (depth, last).max((regs.depth(g), k));
        }
        // The deepest adjoint goes last, as in a dot product.
        let (sum, other) = (regs.take(), regs.take());
        let (out, start) = (&mut regs.out, (last + 1) % n);
        out.arithmetic(Arithmetic::Mul, sum, ys[start], gs[start]);
        (start + 1..n).chain(0..start).for_each(|k| out.fused(Fused::Accumulate, false, sum, ys[k], gs[k]));
        for k in 0..n {
            out.arithmetic(Arithmetic::Sub, parts[k], sum, gs[k]);
            out.arithmetic(Arithmetic::Mul, parts[k], parts[k], Source::Register(ys[k]));
        }
        out.arithmetic(Arithmetic::Add, sum, parts[0], Source::Register(parts[1]));
        if n == 4 {
            out.arithmetic(Arithmetic::Add, other, parts[2], Source::Register(parts[3]));
        }
        if n > 2 {
            out.arithmetic(Arithmetic::Add, sum, sum, Source::Register(if n == 4 { other } else { parts[2] }));
        }
        terms.as_flattened().iter().for_each(|&arg| regs.done(arg));
        for (k, node) in (first..).take(n).enumerate() {
            if regs.is_read(node) {
                regs.out.fused(Fused::Accumulate, true, parts[k], ys[k], Source::Register(sum));
                regs.define(node, parts[k], depth + 6);
            }
        }
    }

    fn arithmetic(&mut self, op: Arithmetic, a: u32, b: u32) -> Register {
        let (left, right, to) = (self.regs.register(a), self.regs.operand(b), self.regs.take());
        self.regs.out.arithmetic(op, to, left, right);
        to
    }

    /// A value as `blend` takes it. That reads a whole vector, which is more than a scalar's slot.
    fn blended(&mut self, node: u32) -> Source {
        if self.form.width == Width::Scalar {
            Source::Register(self.regs.register(node))
        } else {
            self.regs.operand(node)
        }
    }

    /// `then` where the test of two nodes holds, and elsewhere `otherwise` or 0.
    fn select(&mut self, test: Test, [a, b]: [u32; 2], then: Source, otherwise: Option<Register>) -> Register {
        let (left, right, to) = (self.regs.register(a), self.regs.operand(b), self.regs.take());
        self.regs.out.compare(test, to, left, right);
        self.regs.out.blend(to, to, then, otherwise);
        to
    }
}
