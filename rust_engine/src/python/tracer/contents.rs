//! What a scalar or an array holds, and the same elements in another form. Nothing here records an op.

use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::PyList;

use super::kind::{Mark, Sort};
use super::operands::{Operand, no_scalar, sort_of};
use super::var::Var;
use super::{Object, Tape, strided};

/// Calls `visit` with a scalar, or with each element of an array.
#[inline]
fn each<'py>(value: &Object<'py>, mut visit: impl FnMut(Object<'py>) -> PyResult<()>) -> PyResult<()> {
    match value.cast::<PyUntypedArray>() {
        Ok(array) => strided::objects(array)?.try_for_each(visit),
        Err(_) => visit(value.clone()),
    }
}

/// The letters of each set of sorts.
const SORTS: [&str; 8] = ["", "b", "i", "bi", "f", "bf", "if", "bif"];

fn bit(sort: Sort) -> usize {
    match sort {
        Sort::Truth => 1,
        Sort::Weak | Sort::Whole { .. } => 2,
        Sort::Real => 4,
    }
}

#[pyclass(frozen, get_all, module = "gradrace._rust")]
struct Contents {
    /// The kinds of dtype, out of "bif", that its elements would have untraced.
    sorts: &'static str,
    /// Its first traced element.
    traced: Option<Py<PyAny>>,
    /// Whether a traced element comes from the data alone.
    data: bool,
    /// The least and the most of its dtype, if that is an integer and something is traced.
    range: Option<(f64, f64)>,
}

#[pyfunction]
fn contents(value: &Object<'_>) -> PyResult<Contents> {
    let (mut seen, mut widest, mut traced, mut data) = (0, Sort::Truth, None, false);
    each(value, |object| {
        let Some(operand) = Operand::of(&object)? else { return Ok(()) };
        widest = widest.join(operand.kind.sort);
        seen |= bit(operand.kind.sort);
        if operand.is_traced() {
            traced.get_or_insert_with(|| object.unbind());
            data |= operand.kind.is(Mark::Fixed);
        }
        Ok(())
    })?;
    Ok(Contents { sorts: SORTS[seen], traced, data, range: widest.range() })
}

/// The `sorts` and the `data` of an array's first element, which often tell enough of the whole.
#[pyfunction]
fn first(array: &Bound<'_, PyUntypedArray>) -> PyResult<(&'static str, bool)> {
    let dtype = array.dtype();
    let (sort, data) = match dtype.kind() {
        _ if array.is_empty() => return Ok(("", false)),
        b'f' | b'i' | b'u' | b'b' => (sort_of(&dtype), false),
        _ => match strided::objects(array)?.next().map_or(Ok(None), |object| Operand::of(&object))? {
            Some(operand) => (operand.kind.sort, operand.is_traced() && operand.kind.is(Mark::Fixed)),
            None => return Ok(("", false)),
        },
    };
    Ok((SORTS[bit(sort)], data))
}

/// Whether the integers in a scalar or an array can be taken for 0 or 1. Those of the data get these limits.
#[pyfunction]
fn expect_bits(value: &Object<'_>) -> PyResult<bool> {
    let mut fits = true;
    each(value, |object| {
        if Operand::of(&object)?.is_some_and(|operand| operand.kind.sort != Sort::Real && !operand.is_binary()) {
            match Var::of(object.as_borrowed()) {
                Some(var) if var.kind.is(Mark::Fixed) => {
                    Tape::with(&var.tape, |recording| recording.limits.push((var.number, 0.0, 1.0)))
                }
                _ => fits = false,
            }
        }
        Ok(())
    })?;
    Ok(fits)
}

/// A scalar, or nested lists for an array, in which traced values act as numbers of Python's.
#[pyfunction]
fn listed<'py>(value: &Object<'py>) -> PyResult<Object<'py>> {
    match value.cast::<PyUntypedArray>() {
        Ok(array) => nested(value.py(), &strided::Axes::from_slice(array.shape()), &mut strided::objects(array)?),
        Err(_) => nested(value.py(), &[], &mut std::iter::once(value.clone())),
    }
}

fn nested<'py>(
    py: Python<'py>,
    shape: &[usize],
    elements: &mut impl Iterator<Item = Object<'py>>,
) -> PyResult<Object<'py>> {
    if let [length, inner @ ..] = shape {
        let list = PyList::empty(py);
        (0..*length).try_for_each(|_| list.append(nested(py, inner, elements)?))?;
        return Ok(list.into_any());
    }
    let element = elements.next().ok_or_else(no_scalar)?;
    let Some(var) = Var::of(element.as_borrowed()) else { return Ok(element) };
    Tape::with(&var.tape, |recording| {
        recording.python = true;
        recording.sorts_matter |= var.kind.is(Mark::Fixed);
    });
    var.cast(var.kind.sort.letter(), true).into_object()
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Contents>()?;
    module.add_function(wrap_pyfunction!(contents, module)?)?;
    module.add_function(wrap_pyfunction!(expect_bits, module)?)?;
    module.add_function(wrap_pyfunction!(first, module)?)?;
    module.add_function(wrap_pyfunction!(listed, module)?)
}
