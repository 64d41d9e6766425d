//! `rust-tuned` for graphs with data or several outputs, and for other goals than one gradient.

use numpy::{PyArray1, PyArrayDyn, PyArrayMethods, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::{BRIEF, MAX_THREADS, any_tape, bad_dtype, in_slabs, settings, unfilled};
use crate::maths::simd::Element;
use crate::runtime::mapping::{self, BLOCKS_IN_PIECE, Goal, Rows, cut};

enum Typed {
    Double(Box<dyn mapping::Mapping<f64>>),
    Single(Box<dyn mapping::Mapping<f32>>),
}

/// Each method takes the parts of a point as arrays in C order: one row for all, or a row for each of `n` points.
#[pyclass(frozen, module = "gradrace._rust")]
pub struct Mapping {
    typed: Typed,
    threads: usize,
    /// The tape's operands, leaves and outputs, which roughly tell how long a point takes.
    work: usize,
}

type Answer<'py> = PyResult<Bound<'py, PyAny>>;

/// Calls the method that is generic over the dtype.
macro_rules! typed {
    ($self:ident.$method:ident($($argument:expr),*)) => {
        match &$self.typed {
            Typed::Double(mapping) => $self.$method(&**mapping, $($argument),*),
            Typed::Single(mapping) => $self.$method(&**mapping, $($argument),*),
        }
    };
}

#[pymethods]
impl Mapping {
    #[new]
    fn new(
        graph: &Bound<'_, PyAny>,
        dtype: &str,
        threads: usize,
        isa: &str,
        off: Vec<String>,
        goal: &str,
    ) -> PyResult<Self> {
        let (tape, (isa, on)) = (any_tape(graph)?, settings(isa, &off)?);
        let goal = match (goal, tape.outputs().len()) {
            ("gradient", 1) => Goal::Gradient,
            ("weighted", 1) => Goal::Weighted,
            ("values", _) => Goal::Values,
            ("pullback", _) => Goal::Pullback,
            ("tangents", _) => Goal::Tangents,
            _ => return Err(PyValueError::new_err(format!("{goal:?} is no goal for this graph"))),
        };
        let work = tape.n_operands() + tape.n_leaves() + tape.outputs().len();
        let py = graph.py();
        let typed = match dtype {
            "float64" => Typed::Double(py.detach(|| crate::runtime::tuned::mapping(tape, goal, isa, on))),
            "float32" => Typed::Single(py.detach(|| crate::runtime::tuned::mapping(tape, goal, isa, on))),
            other => return Err(bad_dtype(other)),
        };
        Ok(Mapping { typed, threads: threads.clamp(1, MAX_THREADS), work })
    }

    /// Compiles now what `many` and `total` would at their first call, and lets go of the GIL for it.
    fn prepare(&self, py: Python<'_>) {
        py.detach(|| match &self.typed {
            Typed::Double(mapping) => mapping.block(),
            Typed::Single(mapping) => mapping.block(),
        });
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
    fn total<'py>(&self, n: usize, parts: &Bound<'py, PyTuple>) -> Answer<'py> {
        typed!(self.typed_total(n, parts))
    }
}

fn rows<'a, T: numpy::Element>(parts: &'a Bound<'_, PyTuple>, n: usize, width: usize) -> PyResult<Vec<Rows<'a, T>>> {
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

impl Mapping {
    fn typed_one<'py, T: Element + numpy::Element>(
        &self,
        mapping: &dyn mapping::Mapping<T>,
        parts: &Bound<'py, PyTuple>,
    ) -> Answer<'py> {
        let (py, widths) = (parts.py(), mapping.widths());
        let parts: Vec<&[T]> = rows(parts, 1, widths.point)?.into_iter().map(|part| part.numbers).collect();
        let results = (PyArray1::<T>::zeros(py, widths.values, false), PyArray1::<T>::zeros(py, widths.slopes, false));
        // SAFETY: the arrays are new, so nothing else refers to them.
        let (values, slopes) = unsafe { (results.0.as_slice_mut()?, results.1.as_slice_mut()?) };
        let mut run = || mapping.run_one(&parts, values, slopes);
        if self.work < BRIEF {
            run()
        } else {
            py.detach(run)
        }
        Ok(results.into_pyobject(py)?.into_any())
    }

    fn typed_many<'py, T: Element + numpy::Element>(
        &self,
        mapping: &dyn mapping::Mapping<T>,
        n: usize,
        parts: &Bound<'py, PyTuple>,
    ) -> Answer<'py> {
        let (py, widths) = (parts.py(), mapping.widths());
        let parts = rows(parts, n, widths.point)?;
        let results = (unfilled::<T>(py, n, widths.values)?, unfilled::<T>(py, n, widths.slopes)?);
        // SAFETY: the arrays are new, so nothing else refers to them.
        let (values, slopes) = unsafe { (results.0.as_slice_mut()?, results.1.as_slice_mut()?) };
        in_slabs(py, n, self.threads * mapping.block(), self.work, |points| {
            let span = |width: usize| points.start * width..points.end * width;
            let rows = (&mut values[span(widths.values)], &mut slopes[span(widths.slopes)]);
            mapping::run_on_threads(mapping, self.threads, points.len(), &cut(&parts, points), rows);
        })?;
        Ok(results.into_pyobject(py)?.into_any())
    }

    fn typed_total<'py, T: Element + numpy::Element>(
        &self,
        mapping: &dyn mapping::Mapping<T>,
        n: usize,
        parts: &Bound<'py, PyTuple>,
    ) -> Answer<'py> {
        let (py, widths) = (parts.py(), mapping.widths());
        let (parts, mut sums) = (rows(parts, n, widths.point)?, vec![0.0; widths.values + widths.slopes]);
        in_slabs(py, n, self.threads * mapping.block() * BLOCKS_IN_PIECE, self.work * BLOCKS_IN_PIECE, |points| {
            mapping::total_on_threads(mapping, self.threads, points.len(), &cut(&parts, points), &mut sums);
        })?;
        Ok(PyArray1::from_vec(py, sums).into_any())
    }
}
