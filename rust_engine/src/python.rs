//! The module `gradrace._rust`. It converts arrays and releases the GIL, and holds no numerics.

mod guards;
mod mapping;
mod rerun;
mod tracer;
mod wyrm;

use std::ops::Range;
use std::time::{Duration, Instant};

use numpy::{PyArray1, PyArray2, PyArrayMethods, PyReadonlyArray1, PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{IntoPyDict, PyDict, PyTuple};

use crate::baselines::plain::Plain;
use crate::ir::op::Op;
use crate::ir::tape::Tape;
use crate::maths::simd::{Element, Isa};
use crate::runtime::program::{Program, run_on_threads};
use crate::techniques::Techniques;

/// About how long a batch runs before it looks for Ctrl-C.
const PATIENCE: Duration = Duration::from_millis(100);
/// Blocks of points with this much work in all take about that long at most.
const PATIENT_WORK: usize = 1 << 21;
/// A point with less work keeps the GIL, since letting go of it would take about as long.
const BRIEF: usize = 256;
const MAX_THREADS: usize = 1024;

enum Typed {
    Double(Box<dyn Program<f64>>),
    Single(Box<dyn Program<f32>>),
}

/// A compiled graph, as the engine contract has it.
#[pyclass(frozen, module = "gradrace._rust")]
struct Kernel {
    program: Typed,
    threads: usize,
    /// The tape's operands and leaves, which roughly tell how long a point takes.
    work: usize,
}

impl Kernel {
    fn new(graph: &Bound<'_, PyAny>, threads: usize, compile: impl FnOnce(Tape) -> Typed) -> PyResult<Kernel> {
        let tape = tape(graph)?;
        Ok(Kernel {
            work: tape.n_operands() + tape.n_leaves(),
            program: compile(tape),
            threads: threads.clamp(1, MAX_THREADS),
        })
    }
}

#[pymethods]
impl Kernel {
    #[classattr]
    fn pure() -> bool {
        true
    }

    fn __call__<'py>(&self, x: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyTuple>> {
        match &self.program {
            Typed::Double(program) => call(&**program, self.work, x.cast()?),
            Typed::Single(program) => call(&**program, self.work, x.cast()?),
        }
    }

    fn batch<'py>(&self, x: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyTuple>> {
        match &self.program {
            Typed::Double(program) => batch(&**program, self, x.extract()?),
            Typed::Single(program) => batch(&**program, self, x.extract()?),
        }
    }
}

fn call<'py, T: Element + numpy::Element>(
    program: &dyn Program<T>,
    work: usize,
    x: &Bound<'py, PyArray1<T>>,
) -> PyResult<Bound<'py, PyTuple>> {
    // SAFETY: no Rust code writes to a caller's array. Having numpy's crate check that takes longer than a small graph.
    let (py, x) = (x.py(), unsafe { x.as_slice()? });
    if x.len() != program.n_inputs() {
        return Err(PyValueError::new_err(format!("x must have shape ({},)", program.n_inputs())));
    }
    let grad = PyArray1::<T>::zeros(py, x.len(), false);
    // SAFETY: the array is new, so nothing else refers to it.
    let places = unsafe { grad.as_slice_mut()? };
    let value = if work < BRIEF { program.run_one(x, places) } else { py.detach(|| program.run_one(x, places)) };
    (value.to_f64(), &grad).into_pyobject(py)
}

fn batch<'py, T: Element + numpy::Element>(
    program: &dyn Program<T>,
    &Kernel { threads, work, .. }: &Kernel,
    x: PyReadonlyArray2<'py, T>,
) -> PyResult<Bound<'py, PyTuple>> {
    let (py, n, row) = (x.py(), x.shape()[0], x.shape()[1]);
    if row != program.n_inputs() || !x.is_c_contiguous() {
        return Err(PyValueError::new_err(format!("X must have shape (n, {}), in C order", program.n_inputs())));
    }
    let results = (PyArray1::<T>::zeros(py, n, false), unfilled::<T>(py, n, row)?);
    // SAFETY: the arrays are new, so nothing else refers to them.
    let (x, ys, grads) = (x.as_slice()?, unsafe { results.0.as_slice_mut()? }, unsafe { results.1.as_slice_mut()? });
    in_slabs(py, n, program.block() * threads, work, |points| {
        let rows = points.start * row..points.end * row;
        run_on_threads(program, threads, &x[rows.clone()], &mut ys[points], &mut grads[rows]);
    })?;
    results.into_pyobject(py)
}

/// A table for results, from `np.empty`, which raises a MemoryError where the numpy crate would panic.
fn unfilled<T: numpy::Element>(py: Python<'_>, n: usize, width: usize) -> PyResult<Bound<'_, PyArray2<T>>> {
    static EMPTY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    Ok(EMPTY.import(py, "numpy", "empty")?.call1(((n, width), T::get_dtype(py)))?.cast_into()?)
}

/// Runs `n` points without the GIL, in multiples of `unit`, and looks for Ctrl-C between them.
fn in_slabs(
    py: Python<'_>,
    n: usize,
    unit: usize,
    work: usize,
    mut run: impl FnMut(Range<usize>) + Send,
) -> PyResult<()> {
    let (mut start, mut step) = (0, unit * (PATIENT_WORK / (work + 1)).max(1));
    while start < n {
        let (end, clock) = (n.min(start + step), Instant::now());
        py.detach(|| run(start..end));
        py.check_signals()?;
        let growth = PATIENCE.div_duration_f64(clock.elapsed()).min(1024.0);
        (start, step) = (end, ((step as f64 * growth) as usize).max(1).next_multiple_of(unit));
    }
    Ok(())
}

/// `any_tape`, for an engine of the basic contract.
fn tape(graph: &Bound<'_, PyAny>) -> PyResult<Tape> {
    let plain = Some(any_tape(graph)?).filter(|tape| tape.n_data() == 0 && tape.outputs().len() == 1);
    plain.ok_or_else(|| PyValueError::new_err("bad graph: it must have one output and no data"))
}

/// Reads a Graph's arrays, and validates them again, since any Python object could stand in for a Graph.
fn any_tape(graph: &Bound<'_, PyAny>) -> PyResult<Tape> {
    fn array<T: numpy::Element + Copy>(graph: &Bound<'_, PyAny>, name: &str) -> PyResult<Vec<T>> {
        Ok(graph.getattr(name)?.extract::<PyReadonlyArray1<T>>()?.as_slice()?.to_vec())
    }
    // A negative number becomes a huge one, which the tape refuses.
    let numbers = |name| array::<i32>(graph, name).map(|all| all.into_iter().map(|k| k as u32).collect());
    let read = || -> PyResult<_> {
        let (n_inputs, n_data): (u32, u32) =
            (graph.getattr("n_inputs")?.extract()?, graph.getattr("n_data")?.extract()?);
        let (constants, opcodes) = (array(graph, "constants")?, array(graph, "opcodes")?);
        let (n_data, outputs) = (n_data as usize, graph.getattr("outputs")?.extract()?);
        let tape =
            Tape::new(n_inputs as usize + n_data, constants, &opcodes, numbers("offsets")?, numbers("operands")?, 0);
        Ok(tape.and_then(|tape| tape.with(n_data, outputs)))
    };
    read()
        .unwrap_or_else(|error| Err(error.to_string()))
        .map_err(|why| PyValueError::new_err(format!("bad graph: {why}")))
}

fn bad_dtype(name: &str) -> PyErr {
    PyValueError::new_err(format!("dtype must be float64 or float32, not {name}"))
}

/// Builds a kernel from an expression that is generic over the dtype.
macro_rules! kernel {
    ($graph:expr, $dtype:expr, $threads:expr, |$tape:ident| $program:expr) => {
        match $dtype {
            "float64" => Kernel::new($graph, $threads, |$tape| Typed::Double($program)),
            "float32" => Kernel::new($graph, $threads, |$tape| Typed::Single($program)),
            other => Err(bad_dtype(other)),
        }
    };
}

#[pyfunction]
fn plain(graph: &Bound<'_, PyAny>, dtype: &str, threads: usize) -> PyResult<Kernel> {
    kernel!(graph, dtype, threads, |tape| Box::new(Plain::new(tape)))
}

fn isa_named(name: &str) -> PyResult<Isa> {
    let found = Isa::available().into_iter().find(|isa| isa.name() == name);
    found.ok_or_else(|| PyValueError::new_err(format!("this CPU has no instruction set {name:?}")))
}

/// The instruction set and the techniques of `rust-tuned`.
fn settings(isa: &str, off: &[String]) -> PyResult<(Isa, Techniques)> {
    let on = off.iter().try_fold(Techniques::ALL, |on, name| on.without(name));
    Ok((isa_named(isa)?, on.ok_or_else(|| PyValueError::new_err(format!("{off:?} are not all techniques")))?))
}

#[pyfunction]
fn tuned(graph: &Bound<'_, PyAny>, dtype: &str, threads: usize, isa: &str, off: Vec<String>) -> PyResult<Kernel> {
    let (isa, on) = settings(isa, &off)?;
    kernel!(graph, dtype, threads, |tape| crate::runtime::tuned::compile_with(tape, isa, on))
}

/// How often each rewrite and each kind of instruction has occurred, if GRADRACE_VERIFY is set.
#[pyfunction]
fn census(py: Python<'_>) -> PyResult<Bound<'_, PyDict>> {
    crate::census::census().into_py_dict(py)
}

#[pymodule]
fn _rust(module: &Bound<'_, PyModule>) -> PyResult<()> {
    // The numpy crate sets itself up at its first use, and panics if Ctrl-C is pending then. So that is now.
    module.py().import("numpy")?;
    PyArray1::<f64>::from_vec(module.py(), vec![0.0]).try_readonly()?;
    module.add("OPS", Op::ALL.iter().map(|op| format!("{op:?}").to_lowercase()).collect::<Vec<_>>())?;
    module.add("ISAS", Isa::available().into_iter().map(Isa::name).collect::<Vec<_>>())?;
    module.add("TECHNIQUES", Techniques::NAMES)?;
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<Kernel>()?;
    module.add_class::<mapping::Mapping>()?;
    guards::register(module)?;
    rerun::register(module)?;
    tracer::register(module)?;
    wyrm::register(module)?;
    module.add_function(wrap_pyfunction!(census, module)?)?;
    module.add_function(wrap_pyfunction!(plain, module)?)?;
    module.add_function(wrap_pyfunction!(tuned, module)?)
}
