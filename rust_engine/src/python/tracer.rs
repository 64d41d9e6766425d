//! The tracer's hot path: the traced scalar, its arithmetic, and the tape on which it records.
//!
//! `gradrace.tracing` does the rest: arrays, untraced values, and refusing what cannot be traced.

mod kind;
mod recording;
mod sequences;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use numpy::{PyArray1, PyUntypedArray};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyFloat, PyInt, PyTuple, PyType};
use pyo3::{ffi, intern};

use crate::ir::op::Op;
use crate::ir::tape::MAX_VALUES;
use kind::{Kind, Sort};
use recording::{Full, Recording};
use sequences::gather;

/// numpy's loops run no Python code, so recording looks for Ctrl-C itself, once in this many values.
const PATIENCE: i32 = 1 << 12;

/// No Python code runs while the lock is held, so it cannot deadlock with the GIL.
#[pyclass(frozen, module = "gradrace._rust")]
#[derive(Clone)]
struct Tape(Arc<Mutex<Recording>>);

impl Tape {
    fn lock(&self) -> MutexGuard<'_, Recording> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn var(&self, number: i32, kind: Kind) -> Var {
        Var { tape: self.clone(), number, kind }
    }

    fn check(&self, operand: &Operand<'_>) -> PyResult<()> {
        match operand {
            Operand::Traced(var) if !Arc::ptr_eq(&var.get().tape.0, &self.0) => Err(PyTypeError::new_err(
                "this value belongs to another trace: pass it in as an input, or compute it again here",
            )),
            _ => Ok(()),
        }
    }

    /// Appends an op, and returns its first result.
    fn record(&self, py: Python<'_>, op: Op, operands: &[Operand<'_>]) -> PyResult<Var> {
        operands.iter().try_for_each(|operand| self.check(operand))?;
        let (number, kind) = self.lock().append(op, operands)?;
        if number % PATIENCE == 0 || operands.len() > 64 {
            py.check_signals()?;
        }
        Ok(self.var(number, kind))
    }
}

#[pymethods]
impl Tape {
    #[new]
    fn new(n_inputs: usize) -> PyResult<Self> {
        if n_inputs > MAX_VALUES {
            return Err(Full::Limit.into());
        }
        Ok(Tape(Arc::new(Mutex::new(Recording::new(n_inputs as i32)))))
    }

    /// A span of inputs, as (start, count), of a dtype's kind and item size. `data` and `python` are as in `Kind`.
    fn inputs<'py>(
        &self,
        py: Python<'py>,
        span: (i32, i32),
        dtype: (char, u8),
        data: bool,
        python: bool,
    ) -> PyResult<Bound<'py, PyArray1<Py<PyAny>>>> {
        let ((start, count), (letter, bytes)) = (span, dtype);
        if start < 0 || count < 0 || count > self.lock().n_inputs - start {
            return Err(PyValueError::new_err("the tape has no such inputs"));
        }
        let kind = Kind {
            sort: Sort::named(letter, bytes),
            fixed: data,
            given: data,
            python,
            single: dtype == ('f', 4),
            ..Kind::FLOAT
        };
        let mut vars = Vec::new();
        vars.try_reserve(count as usize).map_err(Full::from)?;
        for number in start..start + count {
            vars.push(self.var(number, kind).into_object(py)?.unbind());
            if number % PATIENCE == 0 {
                py.check_signals()?;
            }
        }
        Ok(PyArray1::from_vec(py, vars))
    }

    /// Whether the sorts of the arguments matter, the coarsest rounding, and the limits, numbered as in the Graph.
    fn types(&self) -> (bool, f64, Vec<(i32, f64, f64)>) {
        let recording = self.lock();
        let limits = recording.limits.iter().map(|&(number, least, most)| (recording.renumbered(number), least, most));
        (recording.sorts_matter, recording.epsilon, limits.collect())
    }

    /// The constants, opcodes, offsets, operands and outputs, numbered as in a Graph.
    fn graph<'py>(&self, results: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyTuple>> {
        let (py, mut outputs) = (results.py(), Vec::new());
        if !gather(results, &mut outputs)? {
            return Err(PyTypeError::new_err("each output must be a scalar"));
        }
        outputs.iter().try_for_each(|output| self.check(output))?;
        let mut recording = self.lock();
        if let Some(full) = recording.full {
            return Err(full.into());
        }
        let outputs = outputs.iter().map(|output| recording.number(output)).collect::<Result<Vec<_>, _>>()?;
        let renumbered = |numbers: &[i32]| numbers.iter().map(|&k| recording.renumbered(k)).collect::<Vec<_>>();
        let (operands, outputs) = (renumbered(&recording.operands), renumbered(&outputs));
        let Recording { constants, opcodes, offsets, .. } = &*recording;
        let (constants, opcodes, offsets) = (constants.clone(), opcodes.clone(), offsets.clone());
        drop(recording);
        let (constants, opcodes) = (PyArray1::from_vec(py, constants), PyArray1::from_vec(py, opcodes));
        let (offsets, operands) = (PyArray1::from_vec(py, offsets), PyArray1::from_vec(py, operands));
        (constants, opcodes, offsets, operands, outputs).into_pyobject(py)
    }
}

enum Operand<'py> {
    Traced(Bound<'py, Var>),
    Constant(Bound<'py, PyFloat>, Kind),
}

impl<'py> Operand<'py> {
    /// `None` unless the object is a traced value or a real number.
    #[inline]
    fn of(object: &Bound<'py, PyAny>) -> PyResult<Option<Self>> {
        static REAL: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        static BOOL: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        static INTEGER: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        let py = object.py();
        let (sort, python) = if let Ok(var) = object.cast_exact::<Var>() {
            return Ok(Some(Operand::Traced(var.clone())));
        } else if let Ok(constant) = object.cast_exact::<PyFloat>() {
            return Ok(Some(Operand::Constant(constant.clone(), Kind::constant(Sort::Real, true))));
        } else if object.is_instance_of::<PyInt>() {
            (if object.is_instance_of::<PyBool>() { Sort::Truth } else { Sort::Weak }, true)
        } else if object.is_instance_of::<PyUntypedArray>() {
            return Ok(None); // as below, but sooner
        } else if object.is_instance_of::<PyFloat>() {
            (Sort::Real, false)
        } else if object.is_instance(INTEGER.import(py, "numpy", "integer")?)? {
            (Sort::Weak, false)
        } else if object.is_instance(BOOL.import(py, "numpy", "bool_")?)? {
            (Sort::Truth, false)
        } else if object.is_instance(REAL.import(py, "numbers", "Real")?)? {
            (Sort::Real, false)
        } else {
            return Ok(None);
        };
        Ok(Some(Operand::Constant(PyFloat::new(py, object.extract()?), Kind::constant(sort, python))))
    }

    fn kind(&self) -> Kind {
        match self {
            Operand::Traced(var) => var.get().kind,
            Operand::Constant(_, kind) => *kind,
        }
    }
}

/// A scalar that is being traced. It has no value: arithmetic on it records ops.
#[pyclass(frozen, module = "gradrace._rust")]
struct Var {
    tape: Tape,
    number: i32,
    kind: Kind,
}

impl Var {
    /// A Python object that the garbage collector need not visit: it holds only floats, so it is in no cycle.
    fn into_object(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        let object = Bound::new(py, self)?.into_any();
        // SAFETY: the object is alive, and `PyObject_GC_IsTracked` holds only for one that the collector knows.
        unsafe {
            if ffi::PyObject_GC_IsTracked(object.as_ptr()) == 1 {
                ffi::PyObject_GC_UnTrack(object.as_ptr().cast());
            }
        }
        Ok(object)
    }
}

/// A `Var`, or `NotImplemented`.
type Answer = PyResult<Py<PyAny>>;

/// `var op other`, or `other op var` if swapped. Python asks `other` next if that is no scalar.
fn binary(op: Op, var: &Bound<'_, Var>, other: &Bound<'_, PyAny>, swapped: bool) -> Answer {
    let py = var.py();
    let is_wide = || other.is_instance_of::<PyFloat>() || other.is_instance_of::<PyInt>();
    let narrows = var.get().kind.python && !is_wide();
    let Some(mut other) = Operand::of(other)? else { return Ok(py.NotImplemented()) };
    if let (Op::Lt | Op::Le, Operand::Constant(constant, Kind { python: true, sort: Sort::Real, .. })) =
        (op, &mut other)
    {
        *constant = var.get().comparand(constant.clone());
    }
    if narrows && matches!(other, Operand::Constant(_, Kind { sort: Sort::Real, .. })) {
        var.get().tape.lock().epsilon = f32::EPSILON.into(); // a number of Python's takes the type of an np.float32
    }
    let own = Operand::Traced(var.clone());
    let operands = if swapped { [other, own] } else { [own, other] };
    let (tape, python) = (&var.get().tape, operands.iter().all(|operand| operand.kind().python));
    let mut op = op;
    if adds_conditions(op, &operands) {
        tape.lock().sorts_matter = true;
        op =
            if !python && var.call_method0(intern!(py, "_meets_a_plus_sign"))?.is_truthy()? { Op::Maximum } else { op };
    }
    let mut result = tape.record(py, op, &operands)?;
    result.kind.python = python;
    Ok(result.into_object(py)?.unbind())
}

fn unary(op: Op, var: &Bound<'_, Var>) -> Answer {
    let mut result = var.get().tape.record(var.py(), op, &[Operand::Traced(var.clone())])?;
    result.kind.python = var.get().kind.python;
    Ok(result.into_object(var.py())?.unbind())
}

/// To numpy that is "or", and to Python a count.
fn adds_conditions(op: Op, operands: &[Operand<'_>]) -> bool {
    op == Op::Add && operands.iter().all(|operand| operand.kind().sort == Sort::Truth)
}

#[pymethods]
impl Var {
    fn __add__(slf: &Bound<'_, Self>, other: &Bound<'_, PyAny>) -> Answer {
        binary(Op::Add, slf, other, false)
    }

    fn __radd__(slf: &Bound<'_, Self>, other: &Bound<'_, PyAny>) -> Answer {
        binary(Op::Add, slf, other, true)
    }

    fn __sub__(slf: &Bound<'_, Self>, other: &Bound<'_, PyAny>) -> Answer {
        binary(Op::Sub, slf, other, false)
    }

    fn __rsub__(slf: &Bound<'_, Self>, other: &Bound<'_, PyAny>) -> Answer {
        binary(Op::Sub, slf, other, true)
    }

    fn __mul__(slf: &Bound<'_, Self>, other: &Bound<'_, PyAny>) -> Answer {
        binary(Op::Mul, slf, other, false)
    }

    fn __rmul__(slf: &Bound<'_, Self>, other: &Bound<'_, PyAny>) -> Answer {
        binary(Op::Mul, slf, other, true)
    }

    fn __truediv__(slf: &Bound<'_, Self>, other: &Bound<'_, PyAny>) -> Answer {
        binary(Op::Div, slf, other, false)
    }

    fn __rtruediv__(slf: &Bound<'_, Self>, other: &Bound<'_, PyAny>) -> Answer {
        binary(Op::Div, slf, other, true)
    }

    fn __lt__(slf: &Bound<'_, Self>, other: &Bound<'_, PyAny>) -> Answer {
        binary(Op::Lt, slf, other, false)
    }

    fn __gt__(slf: &Bound<'_, Self>, other: &Bound<'_, PyAny>) -> Answer {
        binary(Op::Lt, slf, other, true)
    }

    fn __le__(slf: &Bound<'_, Self>, other: &Bound<'_, PyAny>) -> Answer {
        binary(Op::Le, slf, other, false)
    }

    fn __ge__(slf: &Bound<'_, Self>, other: &Bound<'_, PyAny>) -> Answer {
        binary(Op::Le, slf, other, true)
    }

    fn __pow__(slf: &Bound<'_, Self>, other: &Bound<'_, PyAny>, modulus: Option<Py<PyAny>>) -> Answer {
        modulus.map_or_else(|| binary(Op::Pow, slf, other, false), |_| Ok(slf.py().NotImplemented()))
    }

    fn __rpow__(slf: &Bound<'_, Self>, other: &Bound<'_, PyAny>, modulus: Option<Py<PyAny>>) -> Answer {
        modulus.map_or_else(|| binary(Op::Pow, slf, other, true), |_| Ok(slf.py().NotImplemented()))
    }

    fn __neg__(slf: &Bound<'_, Self>) -> Answer {
        unary(Op::Neg, slf)
    }

    fn __abs__(slf: &Bound<'_, Self>) -> Answer {
        unary(Op::Abs, slf)
    }

    /// The kind of the dtype that it would have untraced.
    #[getter(_sort)]
    fn sort(&self) -> char {
        self.kind.sort.letter()
    }

    /// The least and the most of that dtype, if it is an integer.
    #[getter(_range)]
    fn range(&self) -> Option<(f64, f64)> {
        self.kind.sort.range()
    }

    /// Whether it comes from the data alone.
    #[getter(_fixed)]
    fn fixed(&self) -> bool {
        self.kind.fixed
    }

    #[getter(_binary)]
    fn is_binary(&self) -> bool {
        self.kind.binary
    }

    #[getter(_single)]
    fn single(&self) -> bool {
        self.kind.single
    }

    /// What numpy makes of a float of Python's to compare it with this.
    #[pyo3(name = "_comparand")]
    fn comparand<'py>(&self, constant: Bound<'py, PyFloat>) -> Bound<'py, PyFloat> {
        let rounded = f64::from(constant.value() as f32);
        if !self.kind.given || rounded == constant.value() || rounded.is_nan() {
            return constant;
        }
        self.tape.lock().sorts_matter = true;
        if self.kind.single { PyFloat::new(constant.py(), rounded) } else { constant }
    }

    #[getter(_python)]
    fn python(&self) -> bool {
        self.kind.python
    }

    /// The same value, as the widest dtype of a kind, or as a number of Python's.
    #[pyo3(name = "_cast", signature = (letter, python=false))]
    fn cast<'py>(&self, py: Python<'py>, letter: char, python: bool) -> PyResult<Bound<'py, PyAny>> {
        let given = self.kind.given && letter != 'f';
        let binary = letter != 'f' && (self.kind.binary || self.kind.sort == Sort::Truth);
        self.tape
            .var(self.number, Kind { sort: Sort::named(letter, 8), python, given, binary, single: false, ..self.kind })
            .into_object(py)
    }

    /// Notes that the trace is right only while this value, which is `_fixed`, is within these limits.
    #[pyo3(name = "_expect")]
    fn expect(&self, least: f64, most: f64) {
        self.tape.lock().limits.push((self.number, least, most));
    }

    fn __repr__(&self) -> String {
        format!("<Var {}>", self.number)
    }
}

pub(super) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Tape>()?;
    module.add_class::<Var>()?;
    sequences::register(module)
}
