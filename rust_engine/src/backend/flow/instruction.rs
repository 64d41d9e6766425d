//! The flow as its readers see it: a typed instruction for each node that has operands.

use std::fmt;

use super::{Flow, Kind};
use crate::ir::op::Op;
use crate::ir::print::listed;

/// Every number is a node. `y` is the value that is computed, except in a pullback, which reads it.
#[derive(Clone, Copy)]
pub enum Instruction<'a> {
    /// The sum of the products of the pairs.
    Dot {
        terms: &'a [[u32; 2]],
        y: u32,
    },
    Unary {
        op: Op,
        a: u32,
        y: u32,
        slope: u32,
    },
    Binary {
        op: Op,
        a: u32,
        b: u32,
        y: u32,
    },
    Select {
        condition: u32,
        then: u32,
        otherwise: u32,
        y: u32,
    },
    /// The shares that `a` and `b` get of `g`, the adjoint of `y = op(a, b)`.
    Pullback {
        op: Op,
        a: u32,
        b: u32,
        y: u32,
        g: u32,
        shares: [u32; 2],
    },
    /// The shares that the 2 to 4 operands of a softmax get, from the node `first` on. A term is a result and its adjoint.
    Shares {
        terms: &'a [[u32; 2]],
        first: u32,
    },
    /// An op with a result for each term, from the node `row` on: a softmax, or the slopes of a reduction `y`.
    Row {
        op: Op,
        terms: &'a [u32],
        y: Option<u32>,
        row: u32,
    },
}

impl Flow {
    /// The instruction of a node that `computed` yields.
    #[inline(always)]
    pub fn instruction(&self, node: u32) -> Instruction<'_> {
        use Instruction::*;
        match (self.kind(node), self.args(node)) {
            (Kind::Dot, factors) => Dot { terms: factors.as_chunks().0, y: node },
            (Kind::Apply(op @ Op::Softmax), terms) => Row { op, terms, y: None, row: node },
            (Kind::Apply(op @ (Op::Logsumexp | Op::Amax | Op::Amin)), terms) => {
                Row { op, terms, y: Some(node), row: node + 1 }
            }
            (Kind::Apply(Op::Where), &[condition, then, otherwise]) => Select { condition, then, otherwise, y: node },
            (Kind::Apply(op), &[a]) => Unary { op, a, y: node, slope: node + 1 },
            (Kind::Apply(op), &[a, b]) => Binary { op, a, b, y: node },
            (Kind::Pullback(Op::Softmax), pairs) => Shares { terms: pairs.as_chunks().0, first: node },
            (Kind::Pullback(op), &[a, b, y, g]) => Pullback { op, a, b, y, g, shares: [node, node + 1] },
            (kind, args) => unreachable!("{kind:?} of {} operands is no instruction", args.len()),
        }
    }

    #[inline(always)]
    pub fn instructions(&self) -> impl Iterator<Item = Instruction<'_>> {
        self.computed().map(
            #[inline(always)]
            |node| self.instruction(node),
        )
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Kind::Apply(op) => write!(f, "{}", op.name()),
            Kind::Pullback(op) => write!(f, "{}_pullback", op.name()),
            _ => write!(f, "{self:?}"),
        }
    }
}

/// A line for each instruction. `x` is a number of the point, and `n` a node.
impl fmt::Display for Flow {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = |node: u32| match self.constant(node) {
            Some(c) => format!("{c:?}"),
            None => format!("{}{node}", if self.kind(node) == Kind::Input { 'x' } else { 'n' }),
        };
        for node in self.computed() {
            let (kind, args) = (self.kind(node), self.args(node));
            write!(f, "{} = ", listed((node..).take(kind.n_results(args.len())).map(name)))?;
            if let Instruction::Dot { terms, .. } = self.instruction(node) {
                let term = |&[a, b]: &[u32; 2]| if b == self.one { name(a) } else { name(a) + " * " + &name(b) };
                writeln!(f, "{}", terms.iter().map(term).collect::<Vec<_>>().join(" + "))?;
            } else {
                writeln!(f, "{kind}({})", listed(args.iter().copied().map(name)))?;
            }
        }
        write!(f, "return {}", listed(self.results.iter().copied().map(name)))
    }
}
