//! A compiled graph as a Python object, and the functions that make one of `rust` and of `rust-tuned`.

use std::any::Any;
use std::sync::Arc;

use numpy::{Element, PyArray1, PyArray2, PyArrayDyn, PyArrayMethods, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::arrays::{self, Fresh};
use super::graph::{any_tape, bad_graph, native_rules, tape};
use super::{MAX_THREADS, interruptibly, settings};
use crate::baselines::plain::Plain;
use crate::ir::op::Op;
use crate::ir::tape::Tape;
use crate::maths::lanes::Real;
use crate::runtime::careful::Original;
use crate::runtime::program::{self, Goal, Rows, Table, Widths};
use crate::runtime::tuned::{Care, Tuned};

/// A point with less `Tape::work` keeps the GIL. It takes a few microseconds at most, as does handing the GIL over.
pub const BRIEF: usize = 2048;

pub enum Typed {
    Double(Arc<dyn program::Program<f64>>),
    Single(Arc<dyn program::Program<f32>>),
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

/// Evaluates an expression in the dtype of a `Typed`. It names either the program in that dtype, or the dtype itself.
macro_rules! typed {
    ($typed:expr, |$program:ident| $body:expr) => {
        match $typed {
            Typed::Double($program) => $body,
            Typed::Single($program) => $body,
        }
    };
    ($typed:expr, $dtype:ident => $body:expr) => {
        match $typed {
            Typed::Double(_) => {
                type $dtype = f64;
                $body
            }
            Typed::Single(_) => {
                type $dtype = f32;
                $body
            }
        }
    };
}
pub(super) use typed;

/// A call and `batch` are the engine contract. The other methods take the parts of a point as arrays in C order: one
/// row for all, or a row for each of `n` points. Those that take an `n` are for `rust-tuned` alone.
#[pyclass(frozen, module = "gradrace._rust")]
pub struct Program {
    typed: Typed,
    threads: usize,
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
        typed!(&self.typed, |program| self.typed_call(&**program, parts))
    }

    fn batch<'py>(&self, x: &Bound<'py, PyAny>) -> Answer<'py> {
        typed!(&self.typed, |program| self.typed_batch(&**program, x.cast()?))
    }

    /// Compiles now what `many` and `total` would at their first such call, and lets go of the GIL for it.
    #[pyo3(signature = (n, *parts))]
    fn prepare(&self, n: usize, parts: &Bound<'_, PyTuple>) -> PyResult<()> {
        typed!(&self.typed, T => self.typed_prepare::<T>(n, parts))
    }

    fn stages(&self) -> Vec<(&'static str, String)> {
        typed!(&self.typed, |program| program.stages())
    }

    /// The values and the slopes at one point.
    #[pyo3(signature = (*parts))]
    fn one<'py>(&self, parts: &Bound<'py, PyTuple>) -> Answer<'py> {
        typed!(&self.typed, |program| self.typed_one(&**program, parts))
    }

    /// The same with a row for each point.
    #[pyo3(signature = (n, *parts))]
    fn many<'py>(&self, n: usize, parts: &Bound<'py, PyTuple>) -> Answer<'py> {
        typed!(&self.typed, T => self.typed_many::<T>(n, parts))
    }

    /// Their sums over the points, as one array of float64.
    #[pyo3(signature = (n, *parts))]
    fn total<'py>(&self, n: usize, parts: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyArray1<f64>>> {
        Ok(PyArray1::from_vec(parts.py(), typed!(&self.typed, T => self.typed_total::<T>(n, parts))?))
    }
}

impl Program {
    pub fn new(tape: Tape, threads: usize, compile: impl FnOnce(Tape) -> PyResult<Typed>) -> PyResult<Program> {
        let work = tape.work();
        let typed = compile(tape)?;
        let widths = typed!(&typed, |program| program.widths());
        Ok(Program { typed, threads: threads.clamp(1, MAX_THREADS), work, widths })
    }

    pub fn typed(&self) -> &Typed {
        &self.typed
    }

    pub fn as_tuned<T: Real>(&self) -> PyResult<Arc<Tuned<T>>> {
        let program: Arc<dyn Any + Send + Sync> = typed!(&self.typed, |program| program.clone());
        program.downcast().map_err(|_| PyValueError::new_err("expected a program of rust-tuned, in this dtype"))
    }

    pub fn threads(&self) -> usize {
        self.threads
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
    ) -> PyResult<(f64, Fresh<'py, T>)> {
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
    ) -> PyResult<Fresh<'py, T>> {
        let mut array = Fresh::new(py, shape)?;
        let slopes = array.numbers()?;
        if self.work < BRIEF {
            program.run_one(parts, values, slopes)
        } else {
            py.detach(|| program.run_one(parts, values, slopes))
        }
        Ok(array)
    }

    fn typed_call<'py, T: Real + Element>(
        &self,
        program: &dyn program::Program<T>,
        parts: &Bound<'py, PyTuple>,
    ) -> Answer<'py> {
        let (py, widths) = (parts.py(), self.widths);
        let (value, grad) = self.gradient(py, program, &rows(parts, 1, Some(widths.point))?, &[widths.slopes])?;
        (value, grad.finish()).into_pyobject(py)
    }

    fn typed_batch<'py, T: Real + Element>(
        &self,
        program: &dyn program::Program<T>,
        x: &Bound<'py, PyArray2<T>>,
    ) -> Answer<'py> {
        let (py, n, widths) = (x.py(), x.shape()[0], program.widths());
        let fits = (x.shape()[1], 1) == (widths.point, widths.values);
        let Some(numbers) = arrays::numbers(x.as_untyped()).filter(|_| fits) else {
            return Err(PyValueError::new_err(format!("X must have shape (n, {}), in C order", widths.point)));
        };
        let (mut values, mut grads) = (Fresh::new(py, &[n])?, Fresh::new(py, &[n, widths.slopes])?);
        let (parts, rows) = ([Rows { numbers, width: widths.point }], (values.numbers()?, grads.numbers()?));
        interruptibly(py, self.threads, |crew| crew.run_program(program, self.work, n, &parts, rows))?;
        (values.finish(), grads.finish()).into_pyobject(py)
    }

    fn typed_one<'py, T: Real + Element>(
        &self,
        program: &dyn program::Program<T>,
        parts: &Bound<'py, PyTuple>,
    ) -> Answer<'py> {
        let (py, widths) = (parts.py(), self.widths);
        let (parts, mut values) = (rows(parts, 1, Some(widths.point))?, Fresh::new(py, &[widths.values])?);
        let slopes = self.run_one(py, program, &parts, values.numbers()?, &[widths.slopes])?;
        (values.finish(), slopes.finish()).into_pyobject(py)
    }

    fn typed_prepare<T: Real + Element>(&self, n: usize, parts: &Bound<'_, PyTuple>) -> PyResult<()> {
        let (tuned, table) = (self.as_tuned::<T>()?, table(parts, n, Some(self.widths.point))?);
        parts.py().detach(|| tuned.prepare(&table));
        Ok(())
    }

    fn typed_many<'py, T: Real + Element>(&self, n: usize, parts: &Bound<'py, PyTuple>) -> Answer<'py> {
        let (py, widths) = (parts.py(), self.widths);
        let (tuned, table) = (self.as_tuned::<T>()?, table(parts, n, Some(widths.point))?);
        let (mut values, mut slopes) = (Fresh::new(py, &[n, widths.values])?, Fresh::new(py, &[n, widths.slopes])?);
        let (ys, gs) = (values.numbers()?, slopes.numbers()?);
        interruptibly(py, self.threads, |crew| tuned.run_table(crew, Care::Full, &table, ys, gs))?;
        (values.finish(), slopes.finish()).into_pyobject(py)
    }

    fn typed_total<T: Real + Element>(&self, n: usize, parts: &Bound<'_, PyTuple>) -> PyResult<Vec<f64>> {
        let (tuned, table) = (self.as_tuned::<T>()?, table(parts, n, Some(self.widths.point))?);
        if tuned.goal() != Goal::Weighted {
            return Err(PyValueError::new_err("a total needs the goal \"weighted\""));
        }
        interruptibly(parts.py(), self.threads, |crew| tuned.total_of_table(crew, Care::Full, &table))
    }
}

/// The `n` points that these arrays make. Their widths must add up to `width`, if that is given.
pub fn table<'a, T: Element>(parts: &'a Bound<'_, PyTuple>, n: usize, width: Option<usize>) -> PyResult<Table<'a, T>> {
    let varies = parts.iter().map(|part| Ok(part.cast::<PyArrayDyn<T>>()?.ndim() == 2)).collect::<PyResult<_>>()?;
    Ok(Table { n, parts: rows(parts, n, width)?, varies })
}

fn rows<'a, T: Element>(parts: &'a Bound<'_, PyTuple>, n: usize, width: Option<usize>) -> PyResult<Vec<Rows<'a, T>>> {
    let misfit = || PyValueError::new_err(format!("expected {n} points of the graph's width, in C order"));
    let mut rows = Vec::with_capacity(parts.len());
    for part in parts.iter() {
        let array = part.cast::<PyArrayDyn<T>>()?;
        let (&[width] | &[_, width]) = array.shape() else { return Err(misfit()) };
        if !array.is_c_contiguous() || (array.ndim() == 2 && array.shape()[0] != n) {
            return Err(misfit());
        }
        // SAFETY: the tuple keeps the array alive for `'a`, and nothing writes to it, as in `arrays::numbers`.
        rows.push(Rows { numbers: unsafe { &*std::ptr::from_ref(array.as_slice()?) }, width });
    }
    if width.is_none_or(|width| rows.iter().map(|part| part.width).sum::<usize>() == width) {
        Ok(rows)
    } else {
        Err(misfit())
    }
}

#[pyfunction]
fn plain(graph: &Bound<'_, PyAny>, dtype: &str, threads: usize) -> PyResult<Program> {
    Program::new(tape(graph, &[Op::Amax, Op::Amin])?, threads, |tape| of_dtype!(dtype, Arc::new(Plain::new(tape))))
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
    let compile = |tape| of_dtype!(dtype, Arc::new(Tuned::new(tape, original, goal, isa, on)));
    graph.py().detach(|| Program::new(tape, threads, compile))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Program>()?;
    module.add_function(wrap_pyfunction!(plain, module)?)?;
    module.add_function(wrap_pyfunction!(tuned, module)?)
}
