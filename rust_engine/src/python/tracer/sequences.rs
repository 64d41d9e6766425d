//! Ops whose operands come as a list, a tuple or an array.

use numpy::{PyArray1, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};

use super::kind::Sort;
use super::{Operand, adds_conditions};
use crate::ir::op::Op;

/// An op's result, or `None` if it is declined and nothing is recorded.
type Recorded<'py> = PyResult<Option<Bound<'py, PyAny>>>;

/// Appends the items of a list, a tuple or a 1-D array. False for anything else, or if an item is no scalar.
pub(super) fn gather<'py>(sequence: &Bound<'py, PyAny>, operands: &mut Vec<Operand<'py>>) -> PyResult<bool> {
    fn extend<'py>(
        items: impl ExactSizeIterator<Item = Bound<'py, PyAny>>,
        operands: &mut Vec<Operand<'py>>,
    ) -> PyResult<bool> {
        operands.reserve(items.len());
        for item in items {
            let Some(operand) = Operand::of(&item)? else { return Ok(false) };
            operands.push(operand);
        }
        Ok(true)
    }
    if let Ok(tuple) = sequence.cast_exact::<PyTuple>() {
        extend(tuple.iter(), operands)
    } else if let Ok(list) = sequence.cast_exact::<PyList>() {
        extend(list.iter(), operands)
    } else if let Some(array) = sequence.cast::<PyUntypedArray>().ok().filter(|array| array.ndim() == 1) {
        // A traced array's own `tolist` is slower, and a masked array's gives None for what it masks.
        let (py, tolist) = (array.py(), intern!(array.py(), "tolist"));
        let items = match array.dtype().kind() {
            b'O' => py.get_type::<PyUntypedArray>().call_method1(tolist, (array,))?,
            _ => array.call_method0(tolist)?,
        };
        extend(items.cast::<PyList>()?.iter(), operands)
    } else {
        Ok(false)
    }
}

/// Records on the tape of the first traced operand, and declines if there is none.
fn record_gathered<'py>(py: Python<'py>, op: Op, opcode: u8, operands: &[Operand<'py>]) -> Recorded<'py> {
    let tape = operands.iter().find_map(|operand| match operand {
        Operand::Traced(var) => Some(&var.get().tape),
        Operand::Constant(..) => None,
    });
    let Some(tape) = tape else { return Ok(None) };
    let first = tape.record(py, if adds_conditions(op, operands) { Op::Maximum } else { op }, operands)?;
    if op as u8 != opcode {
        *tape.lock().opcodes.last_mut().expect("it was just recorded") = opcode;
    }
    if op != Op::Softmax {
        return first.into_object(py).map(Some);
    }
    let results = (first.number..)
        .take(operands.len())
        .map(|number| tape.var(number, first.kind).into_object(py).map(Bound::unbind));
    Ok(Some(PyArray1::from_vec(py, results.collect::<PyResult<_>>()?).into_any()))
}

/// Records an op of a flat sequence of scalars, one of them traced. A softmax gives an object array.
#[pyfunction]
fn record<'py>(opcode: u8, terms: &Bound<'py, PyAny>) -> Recorded<'py> {
    let op = Op::from_code(opcode).unwrap_or(Op::Tan); // the sorts of any further op are as this one's
    let mut operands = Vec::new();
    if gather(terms, &mut operands)? { record_gathered(terms.py(), op, opcode, &operands) } else { Ok(None) }
}

/// Records the dot product of two such sequences of one length.
#[pyfunction]
fn record_dot<'py>(left: &Bound<'py, PyAny>, right: &Bound<'py, PyAny>) -> Recorded<'py> {
    let mut operands = Vec::with_capacity(8);
    if !gather(left, &mut operands)? {
        return Ok(None);
    }
    let n = operands.len();
    let fits = gather(right, &mut operands)? && operands.len() == 2 * n;
    if fits { record_gathered(left.py(), Op::Dot, Op::Dot as u8, &operands) } else { Ok(None) }
}

/// The kinds of dtype, out of "bif", that the elements of an object array would have untraced.
#[pyfunction]
fn sorts(array: &Bound<'_, PyUntypedArray>) -> PyResult<String> {
    let mut seen = [false; 3];
    for element in array.call_method0(intern!(array.py(), "ravel"))?.try_iter()? {
        match Operand::of(&element?)?.map(|operand| operand.kind().sort) {
            Some(Sort::Truth) => seen[0] = true,
            Some(Sort::Weak | Sort::Whole { .. }) => seen[1] = true,
            Some(Sort::Real) => seen[2] = true,
            None => {}
        }
    }
    Ok("bif".chars().zip(seen).filter_map(|(letter, seen)| seen.then_some(letter)).collect())
}

/// An op as a function of scalars, which numpy can map over arrays without a Python frame for each element.
#[pyclass(frozen, module = "gradrace._rust")]
struct Rule {
    opcode: u8,
    /// Takes the operands that `record` declines.
    otherwise: Py<PyAny>,
}

#[pymethods]
impl Rule {
    #[new]
    fn new(opcode: u8, otherwise: Py<PyAny>) -> Self {
        Rule { opcode, otherwise }
    }

    #[pyo3(signature = (*operands))]
    fn __call__<'py>(&self, operands: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyAny>> {
        record(self.opcode, operands)?.map_or_else(|| self.otherwise.bind(operands.py()).call1(operands), Ok)
    }
}

pub(super) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Rule>()?;
    module.add_function(wrap_pyfunction!(sorts, module)?)?;
    module.add_function(wrap_pyfunction!(record, module)?)?;
    module.add_function(wrap_pyfunction!(record_dot, module)?)
}
