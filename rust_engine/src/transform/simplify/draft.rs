//! A tape that can be edited. It starts with the leaves of another, and constants may follow anywhere among its results.

use std::marker::PhantomData;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::merge::Seen;
use crate::ir::op::Op;
use crate::ir::tape::Tape;
use crate::maths::lanes::Real;
use crate::techniques::Techniques;

#[derive(Clone, Copy, PartialEq)]
pub enum Value {
    /// A value with no op of its own: an input, a later result of a softmax, or the result of an op that was pruned.
    Given,
    Constant,
    Result(Op),
    /// A product that has become a term of the one sum that reads it.
    Term,
}

/// Where an op's operands are. A new constant has its index for a start.
#[derive(Clone, Copy, Default)]
struct Span {
    start: u32,
    end: u32,
}

pub struct Draft<'a, T> {
    pub tape: &'a Tape,
    pub on: Techniques,
    n_leaves: usize,
    pub values: Vec<Value>,
    /// For each value after the tape's leaves.
    spans: Vec<Span>,
    pub operands: Vec<u32>,
    pub seen: Seen,
    /// The new constants, each after its number.
    pub constants: Vec<(u32, f64)>,
    by_bits: FxHashMap<u64, u32>,
    dtype: PhantomData<T>,
}

impl<'a, T: Real> Draft<'a, T> {
    pub fn new(tape: &'a Tape, on: Techniques) -> Self {
        let room = tape.n_values() - tape.n_leaves() + 16;
        let mut values = Vec::with_capacity(tape.n_leaves() + room);
        values.resize(tape.n_inputs(), Value::Given);
        values.resize(tape.n_leaves(), Value::Constant);
        let (spans, operands) = (Vec::with_capacity(room), Vec::with_capacity(tape.n_operands()));
        let (constants, by_bits, dtype) = Default::default();
        let (n_leaves, seen) = (tape.n_leaves(), Seen::new(tape));
        Draft { tape, on, n_leaves, values, spans, operands, seen, constants, by_bits, dtype }
    }

    #[inline(always)]
    pub fn value(&self, number: u32) -> Value {
        self.values[number as usize]
    }

    /// Where the operands of a result or a term are.
    #[inline(always)]
    pub fn span(&self, number: u32) -> Range<usize> {
        let Span { start, end } = self.spans[number as usize - self.n_leaves];
        start as usize..end as usize
    }

    #[inline(always)]
    pub fn args(&self, number: u32) -> &[u32] {
        &self.operands[self.span(number)]
    }

    /// What a value is, rounded to a `T`, if it is a constant.
    #[inline(always)]
    pub fn constant(&self, number: u32) -> Option<f64> {
        let new = || self.constants[self.span(number).start].1;
        let rounded = || T::from_f64(self.tape.constant(number).unwrap_or_else(new)).to_f64();
        (self.value(number) == Value::Constant).then(rounded)
    }

    pub fn new_constant(&mut self, c: f64) -> u32 {
        *self.by_bits.entry(c.to_bits()).or_insert_with(|| {
            self.spans.push(Span { start: self.constants.len() as u32, end: 0 });
            self.constants.push((self.values.len() as u32, c));
            self.values.push(Value::Constant);
            self.values.len() as u32 - 1
        })
    }

    /// Adds an op, unless there is something cheaper. Returns the value that stands for its first result.
    #[inline(always)]
    pub fn add(&mut self, op: Op, args: &[u32]) -> u32 {
        match self.fold(op, args) {
            Some(number) => number,
            None if self.on.merge => self.merge(op, args),
            None => self.push(op, args),
        }
    }

    /// Returns the first result.
    #[inline(always)]
    pub fn push(&mut self, op: Op, args: &[u32]) -> u32 {
        let (first, start) = (self.values.len() as u32, self.operands.len() as u32);
        self.operands.extend_from_slice(args);
        self.values.push(Value::Result(op));
        self.spans.push(Span { start, end: start + args.len() as u32 });
        if op == Op::Softmax {
            self.values.resize(first as usize + args.len(), Value::Given);
            self.spans.resize(self.values.len() - self.n_leaves, Span::default());
        }
        first
    }
}
