//! The tracer's hot path: the traced scalar, its arithmetic, ops over arrays, and the tape on which they record.
//!
//! `gradrace.tracing` does the rest: numpy's functions, untraced values, and refusing what cannot be traced.

mod arrays;
mod kind;
mod operands;
mod recording;
mod strided;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use numpy::PyArray1;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyInt, PyTuple};
use pyo3::{ffi, intern};

use crate::ir::op::Op;
use crate::ir::tape::MAX_VALUES;
use kind::{Kind, Sort};
use operands::{Operand, Operands};
use recording::{Full, Recording};

/// numpy's loops run no Python code, so recording looks for Ctrl-C itself, once in this many values.
const PATIENCE: usize = 1 << 12;

/// No Python code runs while the lock is held, so it cannot deadlock with the GIL.
#[pyclass(frozen, module = "gradrace._rust")]
#[derive(Clone, Default)]
struct Tape(Arc<Mutex<Recording>>);

impl Tape {
    fn lock(&self) -> MutexGuard<'_, Recording> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn var(&self, number: i32, kind: Kind) -> Var {
        Var { tape: self.clone(), number, kind }
    }

    #[inline]
    fn check(&self, other: &Tape) -> PyResult<()> {
        const ADVICE: &str = "this value belongs to another trace: pass it in as an input, or compute it again here";
        if Arc::ptr_eq(&self.0, &other.0) { Ok(()) } else { Err(PyTypeError::new_err(ADVICE)) }
    }

    /// Appends an op, and returns its first result.
    fn record(&self, py: Python<'_>, opcode: u8, operands: &[Operand]) -> PyResult<Var> {
        let (number, kind) = self.lock().append(opcode, operands)?;
        if (number as usize).is_multiple_of(PATIENCE) || operands.len() > 64 {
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
            if (number as usize).is_multiple_of(PATIENCE) {
                py.check_signals()?;
            }
        }
        Ok(PyArray1::from_vec(py, vars))
    }

    /// Whether the sorts of the arguments matter, the coarsest rounding, and the limits, numbered as in the Graph.
    ///
    /// A store, a join or a constant can lose a narrow type. So an integer that reads a condition is held to the
    /// narrowest that is in play, the `arguments`' included, each given by its kind and its item size.
    fn types(&self, arguments: Vec<(char, u8)>, known_to_matter: bool) -> (bool, f64, Vec<(i32, f64, f64)>) {
        let recording = self.lock();
        let sorts_matter = known_to_matter || recording.sorts_matter;
        let given = arguments.into_iter().filter(|_| sorts_matter);
        let ranges = given.filter_map(|(kind, bytes)| Sort::named(kind, bytes).range()).chain(recording.narrowest);
        let (least, most) = ranges.fold((i64::MIN as f64, i64::MAX as f64), |a, b| (a.0.max(b.0), a.1.min(b.1)));
        let limits = recording.limits.iter().copied().chain(recording.varying.iter().map(|&k| (k, least, most)));
        let limits = limits.map(|(number, least, most)| (recording.renumbered(number), least, most));
        (sorts_matter, recording.epsilon, limits.collect())
    }

    /// The constants, opcodes, offsets, operands and outputs, numbered as in a Graph.
    fn graph<'py>(&self, results: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyTuple>> {
        let (py, mut outputs) = (results.py(), Operands::default());
        if !outputs.gather(results)? {
            return Err(PyTypeError::new_err("each output must be a scalar"));
        }
        self.check(outputs.tape().unwrap_or(self))?;
        let mut recording = self.lock();
        if let Some(full) = recording.full {
            return Err(full.into());
        } else if recording.floors_single {
            return Err(PyTypeError::new_err(
                "cannot trace np.floor of a number computed from float32 data, as a trace does not round to float32, \
                and could put it on another step: take the floor before the call, or convert with .astype(float)",
            ));
        }
        let outputs = outputs.items.iter().map(|output| recording.number(output)).collect::<Result<Vec<_>, _>>()?;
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

/// A scalar that is being traced. It has no value: arithmetic on it records ops.
#[pyclass(frozen, module = "gradrace._rust")]
struct Var {
    tape: Tape,
    number: i32,
    kind: Kind,
}

impl Var {
    #[inline]
    fn operand(&self) -> Operand {
        Operand::Traced(self.number, self.kind)
    }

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
    let other = match other.cast_exact::<Var>().map(Bound::get) {
        Ok(other) => var.get().tape.check(&other.tape).map(|()| Some(other.operand()))?,
        Err(_) => Operand::of_number(other)?,
    };
    let Some(mut other) = other else { return Ok(py.NotImplemented()) };
    if let (Op::Lt | Op::Le, Operand::Constant(constant, Kind { python: true, sort: Sort::Real, .. })) =
        (op, &mut other)
    {
        *constant = var.get().comparand(*constant);
    }
    if narrows && matches!(other, Operand::Constant(_, Kind { sort: Sort::Real, .. })) {
        var.get().tape.lock().epsilon = f32::EPSILON.into(); // a number of Python's takes the type of an np.float32
    }
    let own = var.get().operand();
    let operands = if swapped { [other, own] } else { [own, other] };
    let (tape, python) = (&var.get().tape, operands.iter().all(|operand| operand.kind().python));
    let mut op = op;
    if adds_conditions(op as u8, &operands) {
        tape.lock().sorts_matter = true;
        op =
            if !python && var.call_method0(intern!(py, "_meets_a_plus_sign"))?.is_truthy()? { Op::Maximum } else { op };
    }
    let mut result = tape.record(py, op as u8, &operands)?;
    result.kind.python = python;
    Ok(result.into_object(py)?.unbind())
}

fn unary(op: Op, var: &Bound<'_, Var>) -> Answer {
    let mut result = var.get().tape.record(var.py(), op as u8, &[var.get().operand()])?;
    result.kind.python = var.get().kind.python;
    Ok(result.into_object(var.py())?.unbind())
}

/// To numpy that is "or", and to Python a count.
fn adds_conditions(opcode: u8, operands: &[Operand]) -> bool {
    opcode == Op::Add as u8 && operands.iter().all(|operand| operand.kind().sort == Sort::Truth)
}

/// The op that numpy means, on these operands.
fn as_in_numpy(opcode: u8, operands: &[Operand]) -> u8 {
    if adds_conditions(opcode, operands) { Op::Maximum as u8 } else { opcode }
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

    /// Whether it comes from the data alone.
    #[getter(_fixed)]
    fn fixed(&self) -> bool {
        self.kind.fixed
    }

    #[getter(_single)]
    fn single(&self) -> bool {
        self.kind.single
    }

    /// What numpy makes of a float of Python's to compare it with this.
    #[pyo3(name = "_comparand")]
    fn comparand(&self, constant: f64) -> f64 {
        let rounded = f64::from(constant as f32);
        if !self.kind.given || rounded == constant || rounded.is_nan() {
            return constant;
        }
        self.tape.lock().sorts_matter = true;
        if self.kind.single { rounded } else { constant }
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

    fn __repr__(&self) -> String {
        format!("<Var {}>", self.number)
    }
}

/// An op that only the table knows is checked with the rest of the graph.
fn check_arity(opcode: u8, n: usize) -> PyResult<()> {
    let fits = n > 0 && Op::from_code(opcode).and_then(Op::arity).is_none_or(|arity| arity == n);
    if fits { Ok(()) } else { Err(PyTypeError::new_err(format!("opcode {opcode} cannot take {n} operands"))) }
}

/// An op's result, or `None` if it is declined and nothing is recorded.
type Recorded<'py> = PyResult<Option<Bound<'py, PyAny>>>;

/// Declines if no operand is traced.
fn record_gathered<'py>(py: Python<'py>, opcode: u8, operands: &Operands<'py>) -> Recorded<'py> {
    let (Some(tape), items) = (operands.tape(), &operands.items) else { return Ok(None) };
    check_arity(opcode, items.len())?;
    let first = tape.record(py, as_in_numpy(opcode, items), items)?;
    if opcode != Op::Softmax as u8 {
        return first.into_object(py).map(Some);
    }
    let results =
        (first.number..).take(items.len()).map(|k| tape.var(k, first.kind).into_object(py).map(Bound::unbind));
    Ok(Some(PyArray1::from_vec(py, results.collect::<PyResult<_>>()?).into_any()))
}

/// Records an op of a flat sequence of scalars, one of them traced. A softmax gives an object array.
#[pyfunction]
fn record<'py>(opcode: u8, terms: &Bound<'py, PyAny>) -> Recorded<'py> {
    let mut operands = Operands::default();
    if operands.gather(terms)? { record_gathered(terms.py(), opcode, &operands) } else { Ok(None) }
}

/// Records the dot product of two such sequences of one length.
#[pyfunction]
fn record_dot<'py>(left: &Bound<'py, PyAny>, right: &Bound<'py, PyAny>) -> Recorded<'py> {
    let mut operands = Operands::default();
    operands.items.reserve(8);
    if !operands.gather(left)? {
        return Ok(None);
    }
    let n = operands.items.len();
    let fits = operands.gather(right)? && operands.items.len() == 2 * n;
    if fits { record_gathered(left.py(), Op::Dot as u8, &operands) } else { Ok(None) }
}

pub(super) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Tape>()?;
    module.add_class::<Var>()?;
    module.add_class::<arrays::Recorder>()?;
    module.add_class::<arrays::Contents>()?;
    module.add_function(wrap_pyfunction!(arrays::contents, module)?)?;
    module.add_function(wrap_pyfunction!(arrays::expect_bits, module)?)?;
    module.add_function(wrap_pyfunction!(record, module)?)?;
    module.add_function(wrap_pyfunction!(record_dot, module)?)
}
