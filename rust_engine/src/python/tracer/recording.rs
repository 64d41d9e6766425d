//! The ops of one trace, and what they tell of the types of its arguments.

use std::collections::TryReserveError;

use pyo3::exceptions::{PyMemoryError, PyValueError};
use pyo3::prelude::*;
use rustc_hash::FxHashMap;

use super::kind::{Kind, Sort, keeps_integers, model};
use super::operands::Operand;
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

/// Constants turn up as it runs, yet a Graph numbers them before the results. So here constant `k` is `!k`.
#[derive(Default)]
pub struct Recording {
    pub n_inputs: i32,
    n_vars: i32,
    pub constants: Vec<f64>,
    pub opcodes: Vec<u8>,
    pub offsets: Vec<i32>,
    pub operands: Vec<i32>,
    /// By their bits, so 0.0 is not -0.0.
    constant_numbers: FxHashMap<u64, i32>,
    pub full: Option<Full>,
    /// Whether the ops could mean something else if an argument were of another sort.
    pub sorts_matter: bool,
    /// Whether it takes the floor of something that numpy would have rounded to float32 first.
    pub floors_single: bool,
    /// The coarsest rounding that numpy would use.
    pub epsilon: f64,
    /// Values that stand for integers, each with the least and the most for which it does.
    pub limits: Vec<(i32, f64, f64)>,
    /// Those that read a condition of the inputs, but for sums, which numpy widens.
    pub varying: Vec<i32>,
    /// The range that all the integer types in its arithmetic share.
    pub narrowest: Option<(f64, f64)>,
}

impl Recording {
    pub fn new(n_inputs: i32) -> Self {
        Recording { n_inputs, n_vars: n_inputs, offsets: vec![0], epsilon: f64::EPSILON, ..Default::default() }
    }

    pub fn number(&mut self, operand: &Operand) -> Result<i32, Full> {
        let value = match *operand {
            Operand::Traced(number, _) => return Ok(number),
            Operand::Constant(value, _) => value,
        };
        self.constant_numbers.try_reserve(1)?;
        self.constants.try_reserve(1)?;
        Ok(*self.constant_numbers.entry(value.to_bits()).or_insert_with(|| {
            self.constants.push(value);
            !(self.constants.len() as i32 - 1)
        }))
    }

    /// The number that a value has in the Graph.
    pub fn renumbered(&self, number: i32) -> i32 {
        match number {
            ..0 => self.n_inputs + !number,
            _ if number < self.n_inputs => number,
            _ => number + self.constants.len() as i32,
        }
    }

    /// Appends an op, and returns the number and the kind of its first result.
    pub fn append(&mut self, opcode: u8, operands: &[Operand]) -> Result<(i32, Kind), Full> {
        let first = self.n_vars;
        let kind = self.full.map_or_else(|| self.push(opcode, operands), Err).map_err(|full| self.stop(full))?;
        Ok((first, kind))
    }

    /// The error's traceback keeps the tape alive, so this frees its memory.
    pub fn stop(&mut self, full: Full) -> Full {
        *self = Recording { full: Some(full), ..Recording::new(self.n_inputs) };
        full
    }

    fn push(&mut self, opcode: u8, operands: &[Operand]) -> Result<Kind, Full> {
        self.operands.try_reserve(operands.len())?;
        self.opcodes.try_reserve(1)?;
        self.offsets.try_reserve(1)?;
        for operand in operands {
            let number = self.number(operand)?;
            self.operands.push(number);
        }
        let n_vars = self.n_vars as usize + opcode.n_results(operands.len());
        if self.operands.len().max(n_vars + self.constants.len()) > MAX_VALUES {
            return Err(Full::Limit);
        }
        self.opcodes.push(opcode);
        self.offsets.push(self.operands.len() as i32);
        let kind = self.kind_of(model(opcode), operands)?;
        self.n_vars = n_vars as i32;
        Ok(kind)
    }

    fn kind_of(&mut self, op: Op, operands: &[Operand]) -> Result<Kind, Full> {
        let kinds = || operands.iter().map(Operand::kind);
        if !matches!(op, Op::Lt | Op::Le | Op::Where) && kinds().any(|kind| kind == Kind::FLOAT) {
            return Ok(Kind::FLOAT);
        }
        if op == Op::StopGradient {
            return Ok(Kind { python: false, ..operands[0].kind() });
        }
        let (sort, fixed) = (Sort::of(op, kinds().map(|kind| kind.sort)), kinds().all(|kind| kind.fixed));
        if keeps_integers(op) {
            let terms = || kinds().skip(usize::from(op == Op::Where));
            self.sorts_matter |= terms().any(|k| k.given) && terms().all(|k| k.given || k.sort != Sort::Real);
        } else if op != Op::Div {
            self.epsilon = self.epsilon.max(kinds().map(|kind| kind.sort.epsilon()).fold(1.0, f64::min));
        }
        let single = fixed && sort == Sort::Real && kinds().any(|kind| kind.single);
        if op == Op::Floor && fixed && !operands[0].kind().given {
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
        Ok(Kind { sort, fixed, binary, single, ..Kind::FLOAT })
    }
}

fn is_binary(op: Op, operands: &[Operand]) -> bool {
    match op {
        Op::Mul | Op::Maximum | Op::Minimum | Op::Amax | Op::Amin | Op::Floor => {
            operands.iter().all(Operand::is_binary)
        }
        Op::Where => operands[1..].iter().all(Operand::is_binary),
        Op::Sub => matches!(operands, [one, other] if one.constant() == Some(1.0) && other.is_binary()),
        _ => false,
    }
}
