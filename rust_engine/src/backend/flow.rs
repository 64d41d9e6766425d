//! The forward and the backward pass as one list of scalar nodes, each of which is written once.
//!
//! Every sum, difference and product is a dot product here, and so is every adjoint: the sum over a value's
//! readers of their adjoint times their slope. So one kind of node does most of the work.
//!
//! A branch not taken must add nothing even where its slopes are infinite, and guarding each would be slow. So only
//! likely ones are guarded. At any other, as at every true pole, the gradient gets a NaN or an infinity, upon which
//! the caller runs the point again.

mod differentiate;
mod instruction;
mod strips;

pub use instruction::Instruction;

use std::ops::Range;

use super::memory::with_room;
use crate::ir::op::Op;
use crate::ir::tape::Tape;
use crate::maths::lanes::Real;
use crate::runtime::program::Goal;
pub use crate::transform::zeros::Guards;

/// How many opcodes there can be.
const OPCODES: usize = 1 << (8 * size_of::<Op>());

/// How a node is stored, beside its list of operands. The back ends read the two as an [`Instruction`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Input,
    Constant,
    /// A further result of the nearest node before it that is not one.
    Extra,
    /// The sum of the products of its operands, taken in pairs.
    Dot,
    /// An op that is not a polynomial. After its values come the slopes of a unary op or a reduction.
    Apply(Op),
    /// `rules::pullback` of its four operands, with two results. That of a softmax is `rules::softmax_shares`.
    Pullback(Op),
}

impl Kind {
    /// Every kind that applies an op, and that a back end must therefore run.
    pub fn of_ops() -> impl Iterator<Item = Kind> {
        let applied = || Op::ALL.iter().copied().filter(|op| op.is_applied());
        let has_pullback = |op: &Op| op.arity() == Some(2) && !matches!(op, Op::Div | Op::Lt | Op::Le);
        applied().map(Kind::Apply).chain(applied().filter(has_pullback).chain([Op::Softmax]).map(Kind::Pullback))
    }

    /// A distinct number under `Kind::CODES`, for each kind that has operands.
    pub fn code(self) -> usize {
        match self {
            Kind::Apply(op) => op as usize,
            Kind::Pullback(op) => OPCODES + op as usize,
            Kind::Dot => 2 * OPCODES,
            Kind::Input | Kind::Constant | Kind::Extra => unreachable!("it has no operands"),
        }
    }

    pub const CODES: usize = 2 * OPCODES + 1;

    #[inline(always)]
    pub fn n_results(self, n_operands: usize) -> usize {
        match self {
            Kind::Apply(Op::Softmax) => n_operands,
            Kind::Apply(Op::Logsumexp | Op::Amax | Op::Amin) => 1 + n_operands,
            Kind::Apply(_) if n_operands == 1 => 2,
            Kind::Pullback(_) => n_operands / 2,
            _ => 1,
        }
    }
}

/// When the terms of an adjoint are added up.
#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// When all are there, as one dot product.
    Late,
    /// As they come, so that none need be held.
    Early,
}

/// The index of the constant -0, which changes nothing that it is added to, not even a zero's sign.
pub const MINUS_ZERO: u32 = 3;

#[derive(Clone, Copy)]
struct Node {
    kind: Kind,
    /// Where its operands start, or which constant it is.
    start: u32,
    len: u32,
}

/// Operands precede their node. The inputs come first: all the numbers of a point.
pub struct Flow {
    nodes: Vec<Node>,
    operands: Vec<u32>,
    constants: Vec<f64>,
    pub n_inputs: usize,
    /// Nodes from this one on belong to the backward pass. It is `u32::MAX` if there is none, or if the two are mixed.
    pub n_forward: u32,
    /// The nodes of four constants. A term that is not a product has 1 or -1 as its second factor.
    pub zero: u32,
    pub one: u32,
    pub minus_one: u32,
    pub minus_zero: u32,
    /// The goal's values, then its slopes.
    pub results: Vec<u32>,
}

impl Flow {
    pub fn new<T: Real>(tape: &Tape, goal: Goal, style: Style, guards: Guards) -> Flow {
        let nodes = tape.n_values() + 3 * tape.ops().len() + tape.n_operands();
        let mut flow = Flow::of_inputs(goal.widths(tape).point, nodes, 7 * tape.n_operands());
        flow.constants.reserve(tape.constants().len() + 16);
        differentiate::differentiate(flow, tape, goal, style, guards, |c| T::from_f64(c).to_f64())
    }

    /// The inputs and the flow's own constants, with room for more.
    fn of_inputs(n_inputs: usize, expected_nodes: usize, expected_operands: usize) -> Flow {
        let n = n_inputs as u32;
        let mut flow = Flow {
            nodes: with_room(expected_nodes),
            operands: with_room(expected_operands),
            constants: Vec::new(),
            n_inputs,
            n_forward: 0,
            zero: n,
            one: n + 1,
            minus_one: n + 2,
            minus_zero: n + MINUS_ZERO,
            results: Vec::new(),
        };
        flow.nodes.resize(n_inputs, Node { kind: Kind::Input, start: 0, len: 0 });
        [0.0, 1.0, -1.0, -0.0].into_iter().for_each(|c| _ = flow.new_constant(c));
        flow
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// The operands of all the nodes, in order.
    pub fn operands(&self) -> &[u32] {
        &self.operands
    }

    pub fn kind(&self, node: u32) -> Kind {
        self.nodes[node as usize].kind
    }

    /// The operands of a node that `computed` yields.
    pub fn args(&self, node: u32) -> &[u32] {
        let Node { start, len, .. } = self.nodes[node as usize];
        &self.operands[start as usize..][..len as usize]
    }

    /// The nodes that hold the results of one that `computed` yields: itself, and each `Extra` after it.
    #[inline(always)]
    pub fn results_of(&self, node: u32) -> Range<usize> {
        node as usize..node as usize + self.kind(node).n_results(self.args(node).len())
    }

    pub fn constants(&self) -> &[f64] {
        &self.constants
    }

    pub fn constant_index(&self, node: u32) -> Option<u32> {
        let Node { kind, start, .. } = self.nodes[node as usize];
        (kind == Kind::Constant).then_some(start)
    }

    pub fn constant(&self, node: u32) -> Option<f64> {
        self.constant_index(node).map(|index| self.constants[index as usize])
    }

    pub fn is_unit(&self, node: u32) -> bool {
        node == self.one || node == self.minus_one
    }

    /// The nodes that have operands, in order.
    pub fn computed(&self) -> impl DoubleEndedIterator<Item = u32> + Clone {
        self.computed_in(0..self.len() as u32)
    }

    pub fn computed_in(&self, span: Range<u32>) -> impl DoubleEndedIterator<Item = u32> + Clone {
        span.filter(|&node| self.nodes[node as usize].len > 0)
    }

    #[inline(always)]
    fn constant_for(&mut self, c: f64) -> u32 {
        match c {
            1.0 => self.one,
            -1.0 => self.minus_one,
            _ => self.new_constant(c),
        }
    }

    #[inline(always)]
    fn new_constant(&mut self, c: f64) -> u32 {
        self.nodes.push(Node { kind: Kind::Constant, start: self.constants.len() as u32, len: 0 });
        self.constants.push(c);
        self.len() as u32 - 1
    }

    #[inline(always)]
    fn push(&mut self, kind: Kind, args: impl IntoIterator<Item = u32>) -> u32 {
        let (node, start) = (self.len(), self.operands.len());
        self.operands.extend(args);
        let len = self.operands.len() - start;
        self.nodes.push(Node { kind, start: start as u32, len: len as u32 });
        match (kind.n_results(len), Node { kind: Kind::Extra, start: 0, len: 0 }) {
            (1, _) => {}
            (2, extra) => self.nodes.push(extra),
            (n, extra) => self.nodes.resize(node + n, extra),
        }
        node as u32
    }

    #[inline(always)]
    fn push_dot(&mut self, terms: impl IntoIterator<Item = [u32; 2]>) -> u32 {
        let (node, start) = (self.len() as u32, self.operands.len() as u32);
        terms.into_iter().for_each(|term| self.operands.extend(term));
        self.nodes.push(Node { kind: Kind::Dot, start, len: self.operands.len() as u32 - start });
        node
    }
}
