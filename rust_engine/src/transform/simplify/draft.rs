//! A tape that can be edited. It starts with the leaves of another, and constants may follow anywhere among its results.

use std::marker::PhantomData;
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::ir::op::Op;
use crate::ir::tape::Tape;
use crate::maths::lanes::Real;

#[derive(Clone, Copy, PartialEq)]
pub enum Value {
    /// An input, or a later result of a softmax.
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
    pub values: Vec<Value>,
    /// For each value after the tape's leaves.
    spans: Vec<Span>,
    pub operands: Vec<u32>,
    /// Where the operands of the op that has been begun start.
    begun: usize,
    constants: Vec<f64>,
    by_bits: FxHashMap<u64, u32>,
    dtype: PhantomData<T>,
}

impl<'a, T: Real> Draft<'a, T> {
    pub fn new(tape: &'a Tape) -> Self {
        let room = tape.n_values() - tape.n_leaves() + 16;
        let mut values = Vec::with_capacity(tape.n_leaves() + room);
        values.resize(tape.n_inputs(), Value::Given);
        values.resize(tape.n_leaves(), Value::Constant);
        let (spans, operands) = (Vec::with_capacity(room), Vec::with_capacity(tape.n_operands()));
        let (constants, by_bits, dtype) = Default::default();
        Draft { tape, values, spans, operands, begun: 0, constants, by_bits, dtype }
    }

    #[inline(always)]
    pub fn value(&self, number: u32) -> Value {
        self.values[number as usize]
    }

    /// Where the operands of a result or a term are.
    #[inline(always)]
    pub fn span(&self, number: u32) -> Range<usize> {
        let Span { start, end } = self.spans[number as usize - self.tape.n_leaves()];
        start as usize..end as usize
    }

    #[inline(always)]
    pub fn args(&self, number: u32) -> &[u32] {
        &self.operands[self.span(number)]
    }

    /// As a `T` has it.
    #[inline(always)]
    pub fn constant(&self, number: u32) -> Option<f64> {
        let new = || self.constants[self.span(number).start];
        let rounded = || T::from_f64(self.tape.constant(number).unwrap_or_else(new)).to_f64();
        (self.value(number) == Value::Constant).then(rounded)
    }

    pub fn new_constant(&mut self, c: f64) -> u32 {
        *self.by_bits.entry(c.to_bits()).or_insert_with(|| {
            self.spans.push(Span { start: self.constants.len() as u32, end: 0 });
            self.constants.push(c);
            self.values.push(Value::Constant);
            self.values.len() as u32 - 1
        })
    }

    /// Adds the operands of an op, which is then to be ended or dropped.
    #[inline(always)]
    pub fn begin(&mut self, args: impl IntoIterator<Item = u32>) {
        self.begun = self.operands.len();
        self.operands.extend(args);
    }

    #[inline(always)]
    pub fn begun(&self) -> &[u32] {
        &self.operands[self.begun..]
    }

    #[inline(always)]
    pub fn drop_begun(&mut self) {
        self.operands.truncate(self.begun);
    }

    /// Returns the first result.
    #[inline(always)]
    pub fn end(&mut self, op: Op) -> u32 {
        let first = self.values.len() as u32;
        self.values.push(Value::Result(op));
        self.spans.push(Span { start: self.begun as u32, end: self.operands.len() as u32 });
        for _ in 1..op.n_results(self.operands.len() - self.begun) {
            self.values.push(Value::Given);
            self.spans.push(Span::default());
        }
        first
    }
}
