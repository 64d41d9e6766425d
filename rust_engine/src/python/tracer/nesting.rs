//! A derivative inside a trace. The inner function is recorded on the outer tape, from copies of its arguments. What it
//! recorded is cut out as a graph of those copies, and that graph's derivatives are written back.
//!
//! The copies belong to one call alone. So a value that the function also closes over is a datum to it, and an inner
//! derivative is never taken for an outer one.

use std::ops::Range;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyType;
use rustc_hash::FxHashMap;

use super::kind::Kind;
use super::operands::{Operand, Operands};
use super::recording::{Full, Recording};
use super::{Object, Tape, strided};
use crate::ir::builder::Builder;
use crate::ir::op::{Op, Opcode};
use crate::ir::tape;

/// The scalars of a flat sequence, as operands on this tape.
pub fn gathered<'py>(tape: &Bound<'py, Tape>, scalars: &Object<'py>) -> PyResult<Vec<Operand>> {
    let mut operands = Operands::on(tape);
    if operands.gather(scalars)? { Ok(operands.items) } else { Err(PyTypeError::new_err("expected real numbers")) }
}

pub fn as_array<'py>(tape: &Bound<'py, Tape>, class: &Bound<'py, PyType>, items: &[Operand]) -> PyResult<Object<'py>> {
    strided::filled(class, &[items.len()], &[0], |k| items[k].into_object(tape))
}

impl Recording {
    /// A new value that equals the operand, of this kind.
    pub fn copy(&mut self, operand: &Operand, kind: Kind) -> Result<Operand, Full> {
        let factors = [self.constants.number(operand)?, self.constants.number(&Operand::constant(1.0, kind))?];
        Ok(Operand::traced(self.append_numbered(Op::Mul as u8, factors.into_iter())?, kind))
    }

    /// The graph of the ops from `first_op` on, and the earlier values that they read. The first ops are the `copies`,
    /// of which `n_inputs` are its inputs. Its data are those earlier values, and then the other copies.
    pub fn cut_out(
        &self,
        (first_op, copies): (usize, Range<i32>),
        n_inputs: usize,
        outputs: &[Operand],
    ) -> PyResult<(tape::Tape<u8>, Vec<Operand>)> {
        let ops = first_op + copies.len()..self.opcodes.len();
        let args = |op: usize| &self.operands[self.offsets[op] as usize..self.offsets[op + 1] as usize];
        let n_results: usize = ops.clone().map(|op| self.opcodes[op].n_results(args(op).len())).sum();
        if ops.start > ops.end
            || n_inputs > copies.len()
            || outputs.is_empty()
            || i64::from(self.n_vars - copies.end) != n_results as i64
        {
            return Err(PyValueError::new_err("the tape has no such part"));
        }
        let (mut earlier, mut places) = (Vec::new(), FxHashMap::default());
        for &number in ops.clone().flat_map(args).chain(outputs.iter().map(|output| &output.number)) {
            if (0..copies.start).contains(&number) {
                places.entry(number).or_insert_with(|| {
                    earlier.push(Operand::traced(number, Kind::FLOAT));
                    (n_inputs + earlier.len() - 1) as u32
                });
            }
        }
        let n_leaves = copies.len() + earlier.len();
        let mut builder = Builder::new(n_leaves, n_leaves - n_inputs);
        let number = |builder: &mut Builder, old: i32| match usize::try_from(old - copies.start) {
            _ if old < 0 => builder.constant(self.constants.values()[!old as usize]),
            Ok(k) => (if k < n_inputs { k } else { k + earlier.len() }) as u32,
            Err(_) => places[&old],
        };
        let mut operands = Vec::new();
        for op in ops {
            operands.extend(args(op).iter().map(|&arg| number(&mut builder, arg)));
            builder.push(self.opcodes[op], operands.drain(..));
        }
        let output =
            |it: &Operand| if it.is_traced() { number(&mut builder, it.number) } else { builder.constant(it.value) };
        let outputs: Vec<u32> = outputs.iter().map(output).collect();
        Ok((builder.finish(outputs), earlier))
    }

    /// Records a graph on its inputs and data, which are `given` in full, and returns its outputs as floats.
    pub fn inline(&mut self, graph: &tape::Tape<u8>, given: &[Operand]) -> Result<Vec<Operand>, Full> {
        let constants = graph.constants().iter().map(|&c| Operand::constant(c, Kind::FLOAT));
        let leaves = given.iter().copied().chain(constants);
        let mut numbers = leaves.map(|leaf| self.constants.number(&leaf)).collect::<Result<Vec<_>, _>>()?;
        for step in graph.steps() {
            let first = self.append_numbered(step.op, step.args.iter().map(|&arg| numbers[arg as usize]))?;
            numbers.extend((first..).take(step.results().len()));
        }
        let output = |&output: &u32| match numbers[output as usize] {
            number @ 0.. => Operand::traced(number, Kind::FLOAT),
            number => Operand::constant(self.constants.values()[!number as usize], Kind::FLOAT),
        };
        Ok(graph.outputs().iter().map(output).collect())
    }
}
