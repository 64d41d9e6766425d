//! A compiled graph as a Python object, and the functions that make one of `rust` and of `rust-tuned`.

use std::ops::Range;
use std::time::{Duration, Instant};

use numpy::{Element, PyArray1, PyArray2, PyArrayDyn, PyArrayMethods, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyTuple;

use super::arrays::{self, Array};
use super::graph::{any_tape, bad_graph, native_rules, tape};
use super::{MAX_THREADS, settings};
use crate::baselines::plain::Plain;
use crate::ir::op::Op;
use crate::ir::tape::Tape;
use crate::maths::lanes::Real;
use crate::runtime::careful::Original;
use crate::runtime::program::{self, Goal, Rows, Widths, cut};
use crate::runtime::threads::{BLOCKS_IN_PIECE, run_on_threads, total_on_threads};

/// About how long a batch runs before it looks for Ctrl-C.
const PATIENCE: Duration = Duration::from_millis(100);
/// Blocks of points with this much work in all take about that long at most.
const PATIENT_WORK: usize = 1 << 21;
/// A point with less work keeps the GIL, as it takes a few microseconds at most, and so does handing the GIL over.
const BRIEF: usize = 2048;

pub enum Typed {
    Double(Box<dyn program::Program<f64>>),
    Single(Box<dyn program::Program<f32>>),
}

/// Makes a `Typed` of an expression that is generic over the dtype.
macro_rules! of_dtype {
    ($dtype:expr, $program:expr) => {
        match $dtype {
            "float64" => Ok(Typed::Double($program)),
            "float32" => Ok(Typed::Single($program)),
            other => Err(PyValueError::new_err(format!("dtype must be float64 or float32, not {other}"))),
        }
    };
}

/// Calls the method that is generic over the dtype.
macro_rules! typed {
    ($self:ident.$method:ident($($argument:expr),*)) => {
        match &$self.typed {
            Typed::Double(program) => $self.$method(&**program, $($argument),*),
            Typed::Single(program) => $self.$method(&**program, $($argument),*),
        }
    };
}

/// A call and `batch` are the engine contract. The other methods take the parts of a point as arrays in C order: one
/// row for all, or a row for each of `n` points.
#[pyclass(frozen, module = "gradrace._rust")]
pub struct Program {
    typed: Typed,
    threads: usize,
    /// The tape's operands, leaves and outputs, which roughly tell how long a point takes.
    work: usize,
    widths: Widths,
}

type Answer<'py> = PyResult<Bound<'py, PyTuple>>;

#[pymethods]
impl Program {
    #[classattr]
    fn pure() -> bool {
        true
    }

    #[pyo3(signature = (*parts))]
    fn __call__<'py>(&self, parts: &Bound<'py, PyTuple>) -> Answer<'py> {
        typed!(self.typed_call(parts))
    }

    fn batch<'py>(&self, x: &Bound<'py, PyAny>) -> Answer<'py> {
        typed!(self.typed_batch(x.cast()?))
    }

    /// Compiles now what `many` and `total` would at their first call, and lets go of the GIL for it.
    fn prepare(&self, py: Python<'_>) {
        py.detach(|| match &self.typed {
            Typed::Double(program) => program.block(),
            Typed::Single(program) => program.block(),
        });
    }

    fn stages(&self) -> Vec<(&'static str, String)> {
        match &self.typed {
            Typed::Double(program) => program.stages(),
            Typed::Single(program) => program.stages(),
        }
    }

    /// The values and the slopes at one point.
    #[pyo3(signature = (*parts))]
    fn one<'py>(&self, parts: &Bound<'py, PyTuple>) -> Answer<'py> {
        typed!(self.typed_one(parts))
    }

    /// The same with a row for each point.
    #[pyo3(signature = (n, *parts))]
    fn many<'py>(&self, n: usize, parts: &Bound<'py, PyTuple>) -> Answer<'py> {
        typed!(self.typed_many(n, parts))
    }

    /// Their sums over the points, as one array of float64.
    #[pyo3(signature = (n, *parts))]
    fn total<'py>(&self, n: usize, parts: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyArray1<f64>>> {
        Ok(PyArray1::from_vec(parts.py(), typed!(self.typed_total(n, parts))?))
    }
}

impl Program {
    pub fn new(tape: Tape, threads: usize, compile: impl FnOnce(Tape) -> PyResult<Typed>) -> PyResult<Program> {
        let work = tape.n_operands() + tape.n_leaves() + tape.outputs().len();
        let typed = compile(tape)?;
        let widths = match &typed {
            Typed::Double(program) => program.widths(),
            Typed::Single(program) => program.widths(),
        };
        Ok(Program { typed, threads: threads.clamp(1, MAX_THREADS), work, widths })
    }

    pub fn typed(&self) -> &Typed {
        &self.typed
    }

    pub fn n_slopes(&self) -> usize {
        self.widths.slopes
    }

    /// The one value at a point, and its gradient in the given shape.
    #[inline(always)]
    pub fn gradient<'py, T: Real + Element>(
        &self,
        py: Python<'py>,
        program: &dyn program::Program<T>,
        parts: &[Rows<T>],
        shape: &[usize],
    ) -> PyResult<(f64, Array<'py, T>)> {
        let point = parts.iter().map(|part| part.width).sum();
        if self.widths != (Widths { point, values: 1, slopes: shape.iter().product() }) {
            return Err(PyValueError::new_err(format!(
                "x must have shape ({},), and give one value",
                self.widths.point
            )));
        }
        let mut value = [T::default()];
        let grad = self.run_one(py, program, parts, &mut value, shape)?;
        Ok((value[0].to_f64(), grad))
    }

    /// Fills the values, and returns the slopes in the given shape.
    #[inline(always)]
    fn run_one<'py, T: Real + Element>(
        &self,
        py: Python<'py>,
        program: &dyn program::Program<T>,
        parts: &[Rows<T>],
        values: &mut [T],
        shape: &[usize],
    ) -> PyResult<Array<'py, T>> {
        let array = arrays::empty(py, shape)?;
        // SAFETY: the array is new, so nothing else refers to it.
        let slopes = unsafe { array.as_slice_mut()? };
        if self.work < BRIEF {
            program.run_one(parts, values, slopes)
        } else {
            py.detach(|| program.run_one(parts, values, slopes))
        }
        Ok(array)
    }

    /// The same for `n` points.
    fn run<'py, T: Real + Element>(
        &self,
        py: Python<'py>,
        program: &dyn program::Program<T>,
        n: usize,
        parts: &[Rows<T>],
        values: &mut [T],
    ) -> PyResult<Bound<'py, PyArray2<T>>> {
        let widths = program.widths();
        let array = unfilled::<T>(py, n, widths.slopes)?;
        // SAFETY: the array is new, so nothing else refers to it.
        let slopes = unsafe { array.as_slice_mut()? };
        in_slabs(py, n, self.threads * program.block(), self.work, |points| {
            let span = |width: usize| points.start * width..points.end * width;
            let rows = (&mut values[span(widths.values)], &mut slopes[span(widths.slopes)]);
            run_on_threads(program, self.threads, points.len(), &cut(parts, points), rows);
        })?;
        Ok(array)
    }

    fn typed_call<'py, T: Real + Element>(
        &self,
        program: &dyn program::Program<T>,
        parts: &Bound<'py, PyTuple>,
    ) -> Answer<'py> {
        let (py, widths) = (parts.py(), self.widths);
        self.gradient(py, program, &rows(parts, 1, widths.point)?, &[widths.slopes])?.into_pyobject(py)
    }

    fn typed_batch<'py, T: Real + Element>(
        &self,
        program: &dyn program::Program<T>,
        x: &Bound<'py, PyArray2<T>>,
    ) -> Answer<'py> {
        let (py, n, widths) = (x.py(), x.shape()[0], program.widths());
        if (x.shape()[1], 1) != (widths.point, widths.values) || !x.is_c_contiguous() {
            return Err(PyValueError::new_err(format!("X must have shape (n, {}), in C order", widths.point)));
        }
        let values = PyArray1::<T>::zeros(py, n, false);
        // SAFETY: no Rust code writes to a caller's array, and the other is new, so nothing else refers to it.
        let (numbers, ys) = unsafe { (x.as_slice()?, values.as_slice_mut()?) };
        let grads = self.run(py, program, n, &[Rows { numbers, width: widths.point }], ys)?;
        (values, grads).into_pyobject(py)
    }

    fn typed_one<'py, T: Real + Element>(
        &self,
        program: &dyn program::Program<T>,
        parts: &Bound<'py, PyTuple>,
    ) -> Answer<'py> {
        let (py, widths) = (parts.py(), self.widths);
        let (parts, array) = (rows(parts, 1, widths.point)?, arrays::empty::<T>(py, &[widths.values])?);
        // SAFETY: the array is new, so nothing else refers to it.
        let slopes = self.run_one(py, program, &parts, unsafe { array.as_slice_mut()? }, &[widths.slopes])?;
        (array, slopes).into_pyobject(py)
    }

    fn typed_many<'py, T: Real + Element>(
        &self,
        program: &dyn program::Program<T>,
        n: usize,
        parts: &Bound<'py, PyTuple>,
    ) -> Answer<'py> {
        let (py, widths) = (parts.py(), program.widths());
        let (parts, values) = (rows(parts, n, widths.point)?, unfilled::<T>(py, n, widths.values)?);
        // SAFETY: the array is new, so nothing else refers to it.
        let slopes = self.run(py, program, n, &parts, unsafe { values.as_slice_mut()? })?;
        (values, slopes).into_pyobject(py)
    }

    fn typed_total<T: Real + Element>(
        &self,
        program: &dyn program::Program<T>,
        n: usize,
        parts: &Bound<'_, PyTuple>,
    ) -> PyResult<Vec<f64>> {
        let (py, widths) = (parts.py(), program.widths());
        let (parts, mut sums) = (rows(parts, n, widths.point)?, vec![0.0; widths.results()]);
        in_slabs(py, n, self.threads * program.block() * BLOCKS_IN_PIECE, self.work * BLOCKS_IN_PIECE, |points| {
            total_on_threads(program, self.threads, points.len(), &cut(&parts, points), &mut sums);
        })?;
        Ok(sums)
    }
}

fn rows<'a, T: Element>(parts: &'a Bound<'_, PyTuple>, n: usize, width: usize) -> PyResult<Vec<Rows<'a, T>>> {
    let misfit = || PyValueError::new_err(format!("expected {n} points of {width} numbers, in C order"));
    let mut rows = Vec::with_capacity(parts.len());
    for part in parts.iter() {
        let array = part.cast::<PyArrayDyn<T>>()?;
        let (&[width] | &[_, width]) = array.shape() else { return Err(misfit()) };
        if !array.is_c_contiguous() || (array.ndim() == 2 && array.shape()[0] != n) {
            return Err(misfit());
        }
        // SAFETY: the tuple keeps the array alive, and no Rust code writes to a caller's array.
        rows.push(Rows { numbers: unsafe { &*std::ptr::from_ref(array.as_slice()?) }, width });
    }
    if rows.iter().map(|part| part.width).sum::<usize>() == width { Ok(rows) } else { Err(misfit()) }
}

/// A table for results, from `np.empty`, which raises a MemoryError where the numpy crate would panic.
fn unfilled<T: Element>(py: Python<'_>, n: usize, width: usize) -> PyResult<Bound<'_, PyArray2<T>>> {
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

#[pyfunction]
fn plain(graph: &Bound<'_, PyAny>, dtype: &str, threads: usize) -> PyResult<Program> {
    Program::new(tape(graph, &[Op::Amax, Op::Amin])?, threads, |tape| of_dtype!(dtype, Box::new(Plain::new(tape))))
}

/// `original` is the graph for the careful second run, if that is another: for the goal "tangents" it is the one whose
/// `jvp` the first graph is. `decompositions` has a graph for each opcode in that run which lacks a series.
#[pyfunction]
#[allow(clippy::too_many_arguments)]
fn tuned(
    graph: &Bound<'_, PyAny>,
    original: Option<&Bound<'_, PyAny>>,
    decompositions: Vec<(u8, Bound<'_, PyAny>)>,
    dtype: &str,
    threads: usize,
    isa: &str,
    off: Vec<String>,
    goal: &str,
) -> PyResult<Program> {
    let (tape, original) = (any_tape(graph)?, original.map(any_tape).transpose()?);
    let (isa, on) = settings(isa, &off)?;
    let goal = match (goal, tape.outputs().len()) {
        ("gradient", 1) => Goal::Gradient,
        ("weighted", 1) => Goal::Weighted,
        ("values", _) => Goal::Values,
        ("pullback", _) => Goal::Pullback,
        ("tangents", _) if original.is_some() => Goal::Tangents,
        _ => return Err(PyValueError::new_err(format!("{goal:?} is no goal for this graph"))),
    };
    if original.as_ref().is_some_and(|original| goal.widths(original) != goal.in_back_ends().widths(&tape)) {
        return Err(PyValueError::new_err("the two graphs differ in their inputs or outputs"));
    }
    let original = Original::new(&tape, original, native_rules(&decompositions)?).map_err(bad_graph)?;
    let compile = |tape| of_dtype!(dtype, crate::runtime::tuned::compile_pair(tape, original, goal, isa, on));
    graph.py().detach(|| Program::new(tape, threads, compile))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Program>()?;
    module.add_function(wrap_pyfunction!(plain, module)?)?;
    module.add_function(wrap_pyfunction!(tuned, module)?)
}
