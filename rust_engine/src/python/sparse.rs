//! For `gradrace.compiled.sparse`: the usual call, which goes from a point to scipy's array at once, and the colouring.

use numpy::{Element, PyArray1, PyReadonlyArray1};
use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use smallvec::SmallVec;

use super::arrays::{self, Fresh};
use super::calls::row;
use super::program::{BRIEF, Program, Typed, typed};
use crate::maths::lanes::Real;
use crate::runtime::program::{Goal, Program as _, Rows};
use crate::runtime::tuned::Care;
use crate::transform::sparse::colouring;

type Object<'py> = Bound<'py, PyAny>;

/// A copy of a `csr_array` with other stored numbers. Its constructor's checks would take longer than computing those.
#[pyfunction]
pub fn sparse_like<'py>(like: &Object<'py>, stored: &Object<'py>) -> PyResult<Object<'py>> {
    let (py, name) = (like.py(), intern!(like.py(), "__dict__"));
    let fields = like.getattr(name)?.cast::<PyDict>()?.copy()?;
    fields.set_item(intern!(py, "data"), stored)?;
    for name in [intern!(py, "indices"), intern!(py, "indptr")] {
        let shared = fields.as_any().get_item(name)?;
        let numbers = arrays::numbers::<i32>(shared.cast()?).ok_or_else(|| PyValueError::new_err("expected int32"))?;
        let mut own = Fresh::new(py, &[numbers.len()])?;
        own.numbers()?.copy_from_slice(numbers);
        fields.set_item(name, own.finish())?;
    }
    let new = py.get_type::<PyAny>().call_method1(intern!(py, "__new__"), (like.get_type(),))?;
    new.setattr(name, fields)?;
    Ok(new)
}

/// Runs the tape of `transform::sparse::nonzeros` on `rust-tuned`. Its last output is 0 if the entries can be trusted.
#[pyclass(frozen, module = "gradrace._rust")]
pub struct SparseCall {
    program: Py<Program>,
    /// The length of each part of a point.
    widths: Vec<usize>,
    like: Py<PyAny>,
}

#[pymethods]
impl SparseCall {
    #[new]
    fn new(program: Py<Program>, widths: Vec<usize>, like: Py<PyAny>) -> Self {
        SparseCall { program, widths, like }
    }

    /// A part that is empty may be `None`. It gives `None` if one needs converting, or if an entry is in doubt.
    #[pyo3(signature = (*parts))]
    fn __call__<'py>(&self, parts: &Bound<'py, PyTuple>) -> PyResult<Option<Object<'py>>> {
        typed!(self.program.get().typed(), T => self.run::<T>(parts))
    }
}

impl SparseCall {
    fn run<'py, T: Real + Element>(&self, parts: &Bound<'py, PyTuple>) -> PyResult<Option<Object<'py>>> {
        let (py, tuned) = (parts.py(), self.program.get().as_tuned::<T>()?);
        let widths = tuned.widths();
        if tuned.goal() != Goal::Values || widths.point != self.widths.iter().sum::<usize>() {
            return Err(PyValueError::new_err("expected a program of values, at points of these widths"));
        }
        let given: SmallVec<[_; 3]> = parts.iter().collect();
        let read = |(part, &n)| if n == 0 && Object::is_none(part) { Some(Rows::one(&[])) } else { row(part, n) };
        let rows: Option<SmallVec<[Rows<T>; 3]>> = given.iter().zip(&self.widths).map(read).collect();
        let Some(rows) = rows.filter(|_| given.len() == self.widths.len()) else { return Ok(None) };
        let mut array = Fresh::new(py, &[widths.values])?;
        let values = array.numbers()?;
        let mut run =
            || tuned.run_one_with(Care::Guards, &rows, values, &mut []) && values[widths.values - 1].is_zero();
        if !(if tuned.work() < BRIEF { run() } else { py.detach(run) }) {
            return Ok(None);
        }
        sparse_like(self.like.bind(py), arrays::view(&array.finish(), 0, &[widths.values - 1])?.as_any()).map(Some)
    }
}

/// `colouring::colours`, of compressed rows.
#[pyfunction]
fn colours<'py>(
    starts: PyReadonlyArray1<'py, u32>,
    columns: PyReadonlyArray1<'py, u32>,
    wanted: PyReadonlyArray1<'py, bool>,
) -> PyResult<Bound<'py, PyArray1<i32>>> {
    let (py, starts, columns, wanted) = (starts.py(), starts.as_slice()?, columns.as_slice()?, wanted.as_slice()?);
    if !starts.is_sorted() || starts.last() != Some(&(columns.len() as u32)) || wanted.len() != columns.len() {
        return Err(PyValueError::new_err("these are no compressed rows"));
    }
    let spans = starts.windows(2).map(|span| span[0] as usize..span[1] as usize);
    let rows = spans.map(|span| (&columns[span.clone()], &wanted[span]));
    let n_columns = columns.iter().max().map_or(0, |&last| last as usize + 1);
    Ok(PyArray1::from_vec(py, colouring::colours(rows, n_columns)))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<SparseCall>()?;
    module.add_function(wrap_pyfunction!(sparse_like, module)?)?;
    module.add_function(wrap_pyfunction!(colours, module)?)
}
