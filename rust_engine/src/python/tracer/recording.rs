//! The ops of one trace, and what they tell of the types of its arguments.

use std::collections::TryReserveError;
use std::iter::repeat_n;
use std::ops::Range;

use pyo3::exceptions::{PyMemoryError, PyValueError};
use pyo3::prelude::*;

use super::constants::Constants;
use super::kind::{Kind, Mark, Sort, keeps_floats, keeps_integers, model};
use super::operands::Operand;
use super::strided::Walk;
use crate::ir::op::{Op, Opcode};
use crate::ir::tape::MAX_VALUES;

/// Why a recording has stopped for good.
#[derive(Clone, Copy)]
pub enum Full {
    Limit,
    Memory,
}

impl From<TryReserveError> for Full {
    fn from(_: TryReserveError) -> Full {
        Full::Memory
    }
}

impl From<Full> for PyErr {
    fn from(full: Full) -> PyErr {
        const ADVICE: &str = "check that the function's loops end, and for large data write the function for one \
            example and add the examples up with f.sum";
        match full {
            Full::Limit => PyValueError::new_err(format!(
                "the trace has passed the limit of {} million values or operands: {ADVICE}",
                MAX_VALUES / 1_000_000
            )),
            Full::Memory => PyMemoryError::new_err(format!("the trace does not fit in memory: {ADVICE}")),
        }
    }
}

/// A value that stands for an integer, with the least and the most for which it does.
pub type Limit = (i32, f64, f64);

/// Constants turn up as it runs, yet a Graph numbers them before the results. So here constant `k` is `!k`.
#[derive(Default)]
pub struct Recording {
    pub n_inputs: i32,
    pub n_vars: i32,
    pub constants: Constants,
    pub opcodes: Vec<u8>,
    pub offsets: Vec<i32>,
    pub operands: Vec<i32>,
    pub full: Option<Full>,
    /// Whether the ops could mean something else if an argument were of another sort.
    pub sorts_matter: bool,
    /// Whether it takes the floor of something that numpy would have rounded to float32 first.
    pub floors_single: bool,
    /// Whether a traced value stands for a number of Python's.
    pub python: bool,
    /// The coarsest rounding that numpy would use.
    pub epsilon: f64,
    pub limits: Vec<Limit>,
    /// The integers that read a condition of the inputs, but for sums, which numpy widens.
    pub varying: Vec<i32>,
    /// The range that all the integer types in its arithmetic share.
    pub narrowest: Option<(f64, f64)>,
}

impl Recording {
    pub fn new(n_inputs: i32) -> Self {
        Recording { n_inputs, n_vars: n_inputs, offsets: vec![0], epsilon: f64::EPSILON, ..Default::default() }
    }

    /// From the number of a value to the one that it has in the Graph.
    pub fn renumbering(&self) -> impl Fn(i32) -> i32 + use<> {
        let (n_inputs, n_constants) = (self.n_inputs, self.constants.values().len() as i32);
        move |number| if number < 0 { n_inputs + !number } else { number + i32::from(number >= n_inputs) * n_constants }
    }

    /// The numbers that these have in the Graph.
    pub fn outputs(&mut self, outputs: &[Operand]) -> Result<Vec<i32>, Full> {
        let numbers = outputs.iter().map(|output| self.constants.number(output)).collect::<Result<Vec<_>, _>>()?;
        self.check_limit()?;
        Ok(numbers.into_iter().map(self.renumbering()).collect())
    }

    #[inline]
    fn check_limit(&self) -> Result<(), Full> {
        let size = self.operands.len().max(self.n_vars as usize + self.constants.values().len());
        if size > MAX_VALUES { Err(Full::Limit) } else { Ok(()) }
    }

    /// The error's traceback keeps the tape alive, so this frees its memory.
    pub fn stop(&mut self, full: Full) {
        *self = Recording { full: Some(full), ..Recording::new(self.n_inputs) };
    }

    /// Makes room for `count` ops of `width` operands, and returns the number of their first result.
    #[inline(always)]
    fn open(&mut self, opcode: u8, count: usize, width: usize) -> Result<i32, Full> {
        if count.saturating_mul(width) > MAX_VALUES {
            return Err(Full::Limit);
        }
        room(&mut self.opcodes, count)?;
        room(&mut self.offsets, count)?;
        room(&mut self.operands, count * width)?;
        let (first, start) = (self.n_vars, self.operands.len());
        self.opcodes.extend(repeat_n(opcode, count));
        self.offsets.extend((0..count).map(|k| (start + (k + 1) * width) as i32));
        self.n_vars += (count * opcode.n_results(width)) as i32;
        Ok(first)
    }

    /// Appends an op, and returns the number and the kind of its first result.
    #[inline(always)]
    pub fn append(&mut self, opcode: u8, operands: &[Operand]) -> Result<(i32, Kind), Full> {
        let is_float = keeps_floats(opcode) && operands.iter().any(|operand| operand.kind == Kind::FLOAT);
        let kind = if is_float { Kind::FLOAT } else { self.kind_of(model(opcode), operands)? };
        let first = self.open(opcode, 1, operands.len())?;
        for operand in operands {
            self.operands.push(self.constants.number(operand)?);
        }
        self.check_limit().map(|()| (first, kind))
    }

    /// Appends an op of a graph, which tells nothing of types.
    pub fn append_numbered(&mut self, opcode: u8, numbers: impl ExactSizeIterator<Item = i32>) -> Result<i32, Full> {
        let first = self.open(opcode, 1, numbers.len())?;
        self.operands.extend(numbers);
        self.check_limit().map(|()| first)
    }

    /// Appends `count` ops whose results are `Kind::FLOAT`, and returns their numbers. Each walk gives each op
    /// a row of `items`, of its width.
    pub fn append_floats(
        &mut self,
        (opcode, count): (u8, usize),
        items: &mut [Operand],
        walks: &mut [(Walk, usize)],
    ) -> Result<Range<i32>, Full> {
        let (start, width) = (self.operands.len(), walks.iter().map(|&(_, width)| width).sum());
        let (first, mut column) = (self.open(opcode, count, width)?, 0);
        self.operands.resize(start + count * width, 0);
        for (walk, own) in walks {
            let own = *own;
            for row in self.operands[start..].chunks_exact_mut(width) {
                for (number, item) in row[column..][..own].iter_mut().zip(&mut items[walk.step() as usize..]) {
                    item.number = self.constants.number(item)?; // so a broadcast constant is looked up once
                    *number = item.number;
                }
            }
            column += own;
        }
        self.check_limit().map(|()| first..self.n_vars)
    }

    /// The kind of the next op's result, if it may be no plain float. It notes what that op tells of types.
    fn kind_of(&mut self, op: Op, operands: &[Operand]) -> Result<Kind, Full> {
        let kinds = || operands.iter().map(|operand| operand.kind);
        if op == Op::StopGradient {
            return Ok(operands[0].kind.with(Mark::Python, false));
        }
        let (sort, fixed) = (Sort::of(op, kinds().map(|kind| kind.sort)), kinds().all(|kind| kind.is(Mark::Fixed)));
        if keeps_integers(op) {
            let (terms, given) = (|| kinds().skip(usize::from(op == Op::Where)), |kind: Kind| kind.is(Mark::Given));
            self.sorts_matter |= terms().any(given) && terms().all(|kind| given(kind) || kind.sort != Sort::Real);
        } else if op != Op::Div {
            self.epsilon = self.epsilon.max(kinds().map(|kind| kind.sort.epsilon()).fold(1.0, f64::min));
        }
        let single = fixed && sort == Sort::Real && kinds().any(|kind| kind.is(Mark::Single));
        if op == Op::Floor && fixed && !operands[0].kind.is(Mark::Given) {
            self.sorts_matter = true;
            self.floors_single |= single;
        }
        let binary = sort.range().is_some() && is_binary(op, operands);
        if let Some((least, most)) = sort.range().filter(|_| !binary) {
            let ranges = kinds().filter_map(|kind| kind.sort.range()).chain(self.narrowest);
            self.narrowest = ranges.reduce(|a, b| (a.0.max(b.0), a.1.min(b.1)));
            if fixed {
                self.limits.try_reserve(1)?;
                self.limits.push((self.n_vars, least, most));
            } else if op != Op::Sum {
                self.varying.try_reserve(1)?;
                self.varying.push(self.n_vars);
            }
        }
        Ok(Kind::of(sort).with(Mark::Fixed, fixed).with(Mark::Binary, binary).with(Mark::Single, single))
    }
}

/// `try_reserve` behind an inlined test, as it is too slow to call for each op.
#[inline(always)]
pub fn room<T>(items: &mut Vec<T>, more: usize) -> Result<(), Full> {
    if items.capacity() - items.len() < more { Ok(items.try_reserve(more)?) } else { Ok(()) }
}

fn is_binary(op: Op, operands: &[Operand]) -> bool {
    match op {
        Op::Mul | Op::Maximum | Op::Minimum | Op::Amax | Op::Amin | Op::Floor => {
            operands.iter().all(Operand::is_binary)
        }
        Op::Where => operands[1..].iter().all(Operand::is_binary),
        Op::Sub => matches!(operands, [one, other] if one.value == 1.0 && other.is_binary()),
        _ => false,
    }
}
