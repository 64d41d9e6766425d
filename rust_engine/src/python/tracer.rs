//! The tracer's hot path: the traced scalar, its arithmetic, ops over arrays, and the tape on which they record.
//!
//! `gradrace.tracing` does the rest: numpy's functions, untraced values, and refusing what cannot be traced.

mod constants;
mod contents;
mod kind;
mod nesting;
mod operands;
mod recorder;
mod recording;
mod strided;
mod var;

use std::cell::RefCell;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::critical_section::with_critical_section;
use pyo3::types::{PyBytes, PyTuple, PyType};

use super::graph::{Signatures, fields};
use crate::ir::tape::MAX_VALUES;
use kind::{Kind, Mark, Sort};
use nesting::{as_array, gathered};
use operands::Operand;
use recording::{Full, Limit, Recording};
use var::Var;

type Object<'py> = Bound<'py, PyAny>;

/// numpy's loops run no Python code, so recording looks for Ctrl-C itself, once in this many values.
const PATIENCE: usize = 1 << 12;

#[pyclass(frozen, module = "gradrace._rust")]
#[derive(Default)]
struct Tape(RefCell<Recording>);

// SAFETY: only `Tape::with` reaches the cell, under the GIL or a critical section. So no op pays for a mutex.
unsafe impl Sync for Tape {}

impl Tape {
    /// `body` must run no Python code, so that the thread keeps the GIL, or without one its lock on the tape.
    #[inline(always)]
    fn with<T>(tape: &Bound<'_, Tape>, body: impl FnOnce(&mut Recording) -> T) -> T {
        with_critical_section(tape, || body(&mut tape.get().0.borrow_mut()))
    }

    /// Appends to the recording. After one failure, every later try fails in the same way.
    #[inline(always)]
    fn write<T>(tape: &Bound<'_, Tape>, append: impl FnOnce(&mut Recording) -> Result<T, Full>) -> Result<T, Full> {
        Tape::with(tape, |recording| match recording.full {
            Some(full) => Err(full),
            None => append(recording).inspect_err(|&full| recording.stop(full)),
        })
    }

    /// Appends an op, and returns its first result.
    #[inline(always)]
    fn record<'a, 'py>(tape: Borrowed<'a, 'py, Tape>, opcode: u8, operands: &[Operand]) -> PyResult<Var<'a, 'py>> {
        let (number, kind) = Tape::write(&tape, |recording| recording.append(opcode, operands))?;
        if (number as usize).is_multiple_of(PATIENCE) || operands.len() > 64 {
            tape.py().check_signals()?;
        }
        Ok(Var { tape, number, kind })
    }
}

pyo3::create_exception!(gradrace._rust, AnotherTrace, PyTypeError, "Values of two traces have met.");

/// The kind of an argument's elements. `dtype` is numpy's kind and item size, `data` says that they get no gradient,
/// and `python` that they are Python's own numbers.
fn kind_of_argument(tape: &Bound<'_, Tape>, dtype: (char, u8), data: bool, python: bool) -> Kind {
    Tape::with(tape, |recording| recording.python |= python);
    let kind = Kind::of(Sort::named(dtype.0, dtype.1)).with(Mark::Fixed, data).with(Mark::Given, data);
    kind.with(Mark::Python, python).with(Mark::Single, dtype == ('f', 4))
}

#[cold]
fn another_trace() -> PyErr {
    AnotherTrace::new_err("this value belongs to another trace: pass it in as an input, or compute it again here")
}

#[pymethods]
impl Tape {
    #[new]
    fn new(n_inputs: usize) -> PyResult<Self> {
        if n_inputs > MAX_VALUES {
            return Err(Full::Limit.into());
        }
        Ok(Tape(RefCell::new(Recording::new(n_inputs as i32))))
    }

    /// An array of a span of inputs, as (start, count). The rest is as in `kind_of_argument`.
    fn inputs<'py>(
        slf: &Bound<'py, Self>,
        class: &Bound<'py, PyType>,
        span: (i32, i32),
        dtype: (char, u8),
        data: bool,
        python: bool,
    ) -> PyResult<Object<'py>> {
        let (start, count) = span;
        if start < 0 || count < 0 || count > Tape::with(slf, |recording| recording.n_inputs) - start {
            return Err(PyValueError::new_err("the tape has no such inputs"));
        }
        let kind = kind_of_argument(slf, dtype, data, python);
        let input = |k| Var { tape: slf.as_borrowed(), number: start + k as i32, kind }.into_object();
        strided::filled(class, &[count as usize], &[0], input)
    }

    /// How many ops and values it has.
    fn position(slf: &Bound<'_, Self>) -> (usize, i32) {
        Tape::with(slf, |recording| (recording.opcodes.len(), recording.n_vars))
    }

    /// As `inputs`, for an inner function: copies of these scalars. Data that are traced keep their kinds.
    fn copies<'py>(
        slf: &Bound<'py, Self>,
        class: &Bound<'py, PyType>,
        scalars: &Object<'py>,
        dtype: (char, u8),
        data: bool,
        python: bool,
    ) -> PyResult<Object<'py>> {
        let (originals, kind) = (gathered(slf, scalars)?, kind_of_argument(slf, dtype, data, python));
        let kind = |operand: &Operand| if data && operand.is_traced() { operand.kind } else { kind };
        let copies: Vec<_> =
            Tape::write(slf, |recording| originals.iter().map(|it| recording.copy(it, kind(it))).collect())?;
        as_array(slf, class, &copies)
    }

    /// The fields of the Graph of an inner function, and the values that it closes over. Its `n_copies` copies were
    /// the first ops after `position`.
    fn cut_out<'py>(
        slf: &Bound<'py, Self>,
        class: &Bound<'py, PyType>,
        position: (usize, u32),
        n_inputs: usize,
        n_copies: u32,
        results: &Object<'py>,
    ) -> PyResult<Bound<'py, PyTuple>> {
        let (py, outputs) = (slf.py(), gathered(slf, results)?);
        let [start, count] = [position.1, n_copies].map(|n| n.min(MAX_VALUES as u32) as i32);
        Tape::write(slf, |_| Ok(()))?; // raises if the recording has stopped
        let (graph, earlier) =
            Tape::with(slf, |recording| recording.cut_out((position.0, start..start + count), n_inputs, &outputs))?;
        (fields(py, graph)?, as_array(slf, class, &earlier)?).into_pyobject(py)
    }

    /// Records a Graph on each row of its inputs and data. Both those and its outputs are flat.
    fn inline<'py>(
        slf: &Bound<'py, Self>,
        class: &Bound<'py, PyType>,
        signatures: &Signatures,
        graph: &Object<'py>,
        n_rows: usize,
        scalars: &Object<'py>,
    ) -> PyResult<Object<'py>> {
        let (graph, given, mut outputs) = (signatures.tape(graph)?, gathered(slf, scalars)?, Vec::new());
        if n_rows.checked_mul(graph.n_inputs()) != Some(given.len()) {
            return Err(PyValueError::new_err(format!("each row needs {} inputs and data", graph.n_inputs())));
        }
        for row in (0..n_rows).map(|row| &given[row * graph.n_inputs()..][..graph.n_inputs()]) {
            outputs.extend(Tape::write(slf, |recording| recording.inline(&graph, row))?);
            slf.py().check_signals()?;
        }
        as_array(slf, class, &outputs)
    }

    /// Whether the sorts of the arguments matter, whether it met numbers of Python's, the coarsest rounding, and the
    /// limits, numbered as in the Graph.
    ///
    /// A store, a join or a constant can lose a narrow type. So an integer that reads a condition is held to the
    /// narrowest that is in play, the `arguments`' included, each given by its kind and its item size.
    fn types(
        slf: &Bound<'_, Self>,
        arguments: Vec<(char, u8)>,
        known_to_matter: bool,
    ) -> (bool, bool, f64, Vec<Limit>) {
        Tape::with(slf, |recording| {
            let sorts_matter = known_to_matter || recording.sorts_matter;
            let given = arguments.into_iter().filter(|_| sorts_matter);
            let ranges = given.filter_map(|(kind, bytes)| Sort::named(kind, bytes).range()).chain(recording.narrowest);
            let (least, most) = ranges.fold((i64::MIN as f64, i64::MAX as f64), |a, b| (a.0.max(b.0), a.1.min(b.1)));
            let limits = recording.limits.iter().copied().chain(recording.varying.iter().map(|&k| (k, least, most)));
            let renumbered = recording.renumbering();
            let limits = limits.map(|(number, least, most)| (renumbered(number), least, most));
            (sorts_matter, recording.python, recording.epsilon, limits.collect())
        })
    }

    /// The bytes of the constants, opcodes, offsets and operands of a well-formed Graph, and its outputs.
    fn graph<'py>(slf: &Bound<'py, Self>, results: &Object<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let (py, outputs) = (slf.py(), gathered(slf, results)?);
        let outputs = Tape::write(slf, |recording| recording.outputs(&outputs))?;
        if Tape::with(slf, |recording| recording.floors_single) {
            return Err(PyTypeError::new_err(
                "cannot trace np.floor of a number computed from float32 data, as a trace does not round to float32, \
                and could put it on another step: take the floor before the call, or convert with .astype(float)",
            ));
        }
        let (constants, opcodes, offsets, operands) = Tape::with(slf, |recording| {
            let renumbered = recording.renumbering();
            (
                bytes(py, recording.constants.values(), f64::to_ne_bytes),
                bytes(py, &recording.opcodes, u8::to_ne_bytes),
                bytes(py, &recording.offsets, i32::to_ne_bytes),
                bytes(py, &recording.operands, |number| renumbered(number).to_ne_bytes()),
            )
        });
        (constants?, opcodes?, offsets?, operands?, PyTuple::new(py, outputs)?).into_pyobject(py)
    }
}

/// Making `bytes` runs no Python code, as the garbage collector does not count them.
fn bytes<'py, T: Copy, const N: usize>(
    py: Python<'py>,
    items: &[T],
    encoded: impl Fn(T) -> [u8; N],
) -> PyResult<Bound<'py, PyBytes>> {
    PyBytes::new_with(py, N * items.len(), |room| {
        room.as_chunks_mut().0.iter_mut().zip(items).for_each(|(room, &item)| *room = encoded(item));
        Ok(())
    })
}

pub(super) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("AnotherTrace", module.py().get_type::<AnotherTrace>())?;
    module.add_class::<Tape>()?;
    module.add_class::<recorder::Recorder>()?;
    contents::register(module)?;
    var::register(module)
}
