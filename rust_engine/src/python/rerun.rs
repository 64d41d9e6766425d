//! `crate::runtime::rerun` and `crate::runtime::ranges` for `gradrace.function`.

use numpy::{PyArray1, PyArrayDyn, PyArrayMethods, PyReadonlyArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::arrays;
use super::graph::tape_without;
use crate::ir::op::Op;
use crate::ir::tape::Tape;
use crate::runtime::ranges::{self, Breach, Limit};
use crate::runtime::rerun::{self, Jitter};

/// A graph's outputs in float64, with no compile.
#[pyclass(frozen, module = "gradrace._rust")]
struct Rerun(Tape);

#[pymethods]
impl Rerun {
    #[new]
    fn new(graph: &Bound<'_, PyAny>) -> PyResult<Self> {
        tape_without(graph, |op| op == Op::SafeDot).map(Rerun)
    }

    /// With a `jitter`, each result that is rounded moves by up to that share of itself.
    #[pyo3(signature = (point, jitter=0.0, seed=0))]
    fn __call__<'py>(
        &self,
        point: PyReadonlyArray1<'py, f64>,
        jitter: f64,
        seed: u64,
    ) -> PyResult<Bound<'py, PyArray1<f64>>> {
        let (py, point) = (point.py(), point.as_slice()?);
        if point.len() != self.0.n_inputs() {
            return Err(PyValueError::new_err(format!("a point has {} numbers", self.0.n_inputs())));
        }
        let jitter = (jitter > 0.0).then_some(Jitter { size: jitter, seed });
        Ok(PyArray1::from_vec(py, rerun::outputs(&self.0, point, jitter)))
    }
}

/// Finds data at which some of a graph's values leave their limits, each given as (number, least, most).
#[pyclass(frozen, module = "gradrace._rust")]
struct Ranges {
    ranges: ranges::Ranges,
    n_data: usize,
}

#[pymethods]
impl Ranges {
    #[new]
    fn new(graph: &Bound<'_, PyAny>, limits: Vec<(u32, f64, f64)>) -> PyResult<Self> {
        let tape = tape_without(graph, |op| op == Op::SafeDot)?;
        let limits = limits.into_iter().map(|(number, least, most)| Limit { number, least, most }).collect();
        Ok(Ranges { ranges: ranges::Ranges::new(&tape, limits).map_err(PyValueError::new_err)?, n_data: tape.n_data() })
    }

    /// Whether any data could leave the limits.
    fn __bool__(&self) -> bool {
        !self.ranges.is_empty()
    }

    /// `data` is one row or many. The answer is -1 if it is the conditions that may take a value outside.
    fn worst_row(&self, data: &Bound<'_, PyAny>) -> PyResult<Option<isize>> {
        let breach = match data.cast::<PyArrayDyn<f64>>() {
            Ok(doubles) => self.among(doubles)?,
            Err(_) => self.among(data.cast::<PyArrayDyn<f32>>()?)?,
        };
        Ok(breach.map(|breach| match breach {
            Breach::At(row) => row as isize,
            Breach::Possible => -1,
        }))
    }
}

impl Ranges {
    fn among<T: numpy::Element + Copy + Into<f64>>(&self, data: &Bound<'_, PyArrayDyn<T>>) -> PyResult<Option<Breach>> {
        // The rows must lie one after another, as they do in a copy.
        let Some(numbers) = arrays::numbers::<T>(data.as_untyped()) else {
            return self.among(&data.cast_array::<T>(false)?);
        };
        Ok(match self.n_data {
            0 => self.ranges.breach([numbers].into_iter()),
            n => self.ranges.breach(numbers.chunks_exact(n)),
        })
    }
}

pub(super) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Ranges>()?;
    module.add_class::<Rerun>()
}
