//! Ops over whole arrays. Each call reads its operands, records under the tape's lock, and then makes the results.

use numpy::{PyArray1, PyArrayMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt, PyTuple, PyType};

use super::kind::{Kind, Sort, model};
use super::operands::{Operand, Operands, no_scalar};
use super::recording::{Full, Recording};
use super::strided::{self, Walk};
use super::{PATIENCE, Tape, Var, as_in_numpy, check_arity};
use crate::ir::op::Opcode;
use crate::ir::tape::MAX_VALUES;

type Object<'py> = Bound<'py, PyAny>;

/// The array-level primitives, and what they need from `gradrace.tracing.array`.
#[pyclass(frozen, module = "gradrace._rust")]
pub struct Recorder {
    /// The subclass of ndarray that results have.
    class: Py<PyType>,
    /// As in `Operands::read`.
    unboxed: Py<PyAny>,
    /// From an opcode and a matrix, with a row of operands for each op in which nothing is traced, to their results.
    computed: Py<PyAny>,
}

/// One of the arrays of a call.
#[derive(Default)]
struct Part {
    /// Where it starts among the operands that were read, and how many of them it gives to each op.
    start: usize,
    width: usize,
    /// Without the axis of its rows.
    shape: Vec<usize>,
    strides: Vec<isize>,
}

impl Part {
    /// Gives it `ndim` axes, with a stride of 0 along those that are broadcast.
    fn widen(&mut self, ndim: usize) {
        self.shape.splice(..0, std::iter::repeat_n(1, ndim - self.shape.len()));
        self.strides.splice(..0, std::iter::repeat_n(0, ndim - self.strides.len()));
        self.strides.iter_mut().zip(&self.shape).for_each(|(stride, &length)| *stride *= isize::from(length > 1));
    }

    /// Through its rows as they were read.
    fn walk(&self, shape: &[usize], order: &[usize]) -> Walk {
        let stride = |axis: usize| self.shape[axis + 1..].iter().product::<usize>() * self.width;
        let axes =
            order.iter().map(|&axis| (shape[axis], if self.shape[axis] > 1 { stride(axis) as isize } else { 0 }));
        Walk::new(self.start as isize, axes)
    }
}

fn broadcast(parts: &[Part]) -> PyResult<Vec<usize>> {
    let mut shape = vec![1; parts.iter().map(|part| part.shape.len()).max().unwrap_or(0)];
    for part in parts {
        for (length, &own) in shape.iter_mut().rev().zip(part.shape.iter().rev()).filter(|&(_, &own)| own != 1) {
            if *length != 1 && *length != own {
                let shapes: Vec<_> = parts.iter().map(|part| format!("{:?}", part.shape)).collect();
                let shapes = shapes.join(" and ").replace('[', "(").replace(']', ")");
                return Err(PyValueError::new_err(format!("cannot broadcast the shapes {shapes} together")));
            }
            *length = own;
        }
    }
    Ok(shape)
}

/// That of an op's result, if none of its operands is traced.
fn computed_kind(opcode: u8, operands: &[Operand]) -> Kind {
    Kind::constant(
        Sort::of(model(as_in_numpy(opcode, operands)), operands.iter().map(|operand| operand.kind().sort)),
        false,
    )
}

/// Calls `step` for each of `count` ops of `width` operands. It lets go of the lock only to look for Ctrl-C.
fn locked(
    py: Python<'_>,
    tape: &Tape,
    (count, width): (usize, usize),
    mut step: impl FnMut(&mut Recording, usize) -> Result<(), Full>,
) -> PyResult<()> {
    let run = (16 * PATIENCE).div_ceil(width);
    for start in (0..count).step_by(run) {
        let mut recording = tape.lock();
        (start..count.min(start + run)).try_for_each(|k| step(&mut recording, k))?;
        drop(recording);
        py.check_signals()?;
    }
    Ok(())
}

impl Recorder {
    fn read<'py>(&self, operands: &mut Operands<'py>, value: &Object<'py>, rows: bool) -> PyResult<Part> {
        let mut part = Part { start: operands.items.len(), width: 1, ..Part::default() };
        let Ok(array) = value.cast::<PyUntypedArray>() else {
            return if operands.push(value)? { Ok(part) } else { Err(no_scalar()) };
        };
        (part.shape, part.strides) = (array.shape().to_vec(), array.strides().to_vec());
        if rows {
            (part.width, part.strides) = (part.shape.pop().unwrap_or(1), vec![0; part.shape.len()]);
        }
        if operands.read(array, Some(self.unboxed.bind(value.py())))? { Ok(part) } else { Err(no_scalar()) }
    }

    fn compute(&self, py: Python<'_>, opcode: u8, terms: Vec<f64>, width: usize) -> PyResult<Vec<f64>> {
        let shape = [terms.len() / width, width];
        let found = self.computed.bind(py).call1((opcode, PyArray1::from_vec(py, terms).reshape(shape)?))?;
        Ok(strided::numbers(found.cast()?)?.collect())
    }

    /// An array of the results, or the one result if the shape is empty.
    fn made<'py>(
        &self,
        (shape, order): (&[usize], &[usize]),
        py: Python<'py>,
        mut next: impl FnMut() -> PyResult<Object<'py>>,
    ) -> PyResult<Object<'py>> {
        if shape.is_empty() { next() } else { strided::filled(self.class.bind(py), shape, order, next) }
    }
}

#[pymethods]
impl Recorder {
    #[new]
    fn new(class: Py<PyType>, unboxed: Py<PyAny>, computed: Py<PyAny>) -> Self {
        Recorder { class, unboxed, computed }
    }

    /// An op for each element of the broadcast arrays, in the order in which a ufunc would take them. With `rows`,
    /// each array gives the op a whole row along its last axis. The results of a softmax make a last axis.
    fn over<'py>(&self, opcode: u8, arrays: &Bound<'py, PyTuple>, rows: bool) -> PyResult<Object<'py>> {
        let (py, mut operands) = (arrays.py(), Operands::default());
        let mut parts = arrays.iter().map(|one| self.read(&mut operands, &one, rows)).collect::<PyResult<Vec<_>>>()?;
        let (mut shape, width) = (broadcast(&parts)?, parts.iter().map(|part| part.width).sum());
        check_arity(opcode, width)?;
        parts.iter_mut().for_each(|part| part.widen(shape.len()));
        let mut order = strided::memory_order(shape.len(), parts.iter().map(|part| &part.strides[..]));
        let mut walks: Vec<_> = parts.iter().map(|part| (part.walk(&shape, &order), part.width)).collect();

        let tape = operands.tape().cloned().unwrap_or_default();
        let count = shape.iter().fold(1usize, |count, &length| count.saturating_mul(length));
        if count.saturating_mul(width) > MAX_VALUES {
            return Err(tape.lock().stop(Full::Limit).into());
        }
        let (mut row, mut untraced, mut results) = (Vec::new(), Vec::new(), Vec::new());
        let n_results = opcode.n_results(width);
        results.try_reserve_exact(count * n_results).map_err(Full::from)?;
        locked(py, &tape, (count, width), |recording, _| {
            row.clear();
            for (walk, width) in &mut walks {
                row.extend_from_slice(&operands.items[walk.step() as usize..][..*width]);
            }
            if row.iter().all(|operand| operand.constant().is_some()) {
                untraced.try_reserve(width)?;
                untraced.extend(row.iter().filter_map(Operand::constant));
                results.extend(std::iter::repeat_n(Operand::Constant(0.0, computed_kind(opcode, &row)), n_results));
            } else {
                let (first, kind) = recording.append(as_in_numpy(opcode, &row), &row)?;
                results.extend((first..first + n_results as i32).map(|number| Operand::Traced(number, kind)));
            }
            Ok(())
        })?;
        if !untraced.is_empty() {
            let constants = results.iter_mut().filter(|result| result.constant().is_some());
            for (result, value) in constants.zip(self.compute(py, opcode, untraced, width)?) {
                *result = Operand::Constant(value, result.kind());
            }
        }
        if opcode.n_results(2) > 1 {
            order.push(shape.len());
            shape.push(n_results);
        }
        let mut results = results.into_iter();
        self.made((&shape, &order), py, || results.next().ok_or_else(no_scalar)?.into_object(py, &tape))
    }

    /// A binary op that runs along the last axis: each result is the op of the result before it and the next element.
    fn running<'py>(&self, opcode: u8, array: &Bound<'py, PyUntypedArray>) -> PyResult<Object<'py>> {
        check_arity(opcode, 2)?;
        let (py, shape, mut operands) = (array.py(), array.shape().to_vec(), Operands::default());
        let width = self.read(&mut operands, array, true)?.width.max(1);
        let (tape, mut items) = (operands.tape().cloned().unwrap_or_default(), operands.items);
        for row in items.chunks_mut(width) {
            for k in 1..width {
                let (Some(a), Some(b)) = (row[k - 1].constant(), row[k].constant()) else { break };
                let value = self.compute(py, opcode, vec![a, b], 2)?.pop().ok_or_else(no_scalar)?;
                row[k] = Operand::Constant(value, computed_kind(opcode, &row[k - 1..=k]));
            }
        }
        locked(py, &tape, (items.len(), 2), |recording, k| {
            if k % width > 0 && items[k - 1..=k].iter().any(|operand| operand.constant().is_none()) {
                let (number, kind) = recording.append(as_in_numpy(opcode, &items[k - 1..=k]), &items[k - 1..=k])?;
                items[k] = Operand::Traced(number, kind);
            }
            Ok(())
        })?;
        let (order, mut items): (Vec<_>, _) = ((0..shape.len()).collect(), items.into_iter());
        self.made((&shape, &order), py, || items.next().ok_or_else(no_scalar)?.into_object(py, &tape))
    }

    /// A scalar or an array, as the widest dtype of a kind. It records nothing, and rounds nothing. With no
    /// kind, each traced value becomes a number of Python's.
    fn cast<'py>(&self, letter: Option<char>, value: &Object<'py>) -> PyResult<Object<'py>> {
        let py = value.py();
        let cast = |object: Object<'py>| match object.cast_exact::<Var>().map(Bound::get) {
            Ok(var) => var.cast(py, letter.unwrap_or(var.sort()), letter.is_none()),
            _ if letter.is_none() => Ok(object),
            _ if letter == Some('b') => py.get_type::<PyBool>().call1((object,)),
            _ if Operand::of(&object)?.is_none_or(|operand| operand.kind().sort == Sort::Real) => Ok(object),
            _ if letter == Some('f') => py.get_type::<PyFloat>().call1((object,)),
            _ => py.get_type::<PyInt>().call1((object,)),
        };
        let Ok(array) = value.cast::<PyUntypedArray>() else { return cast(value.clone()) };
        let (shape, order): (_, Vec<_>) = (array.shape().to_vec(), (0..array.ndim()).collect());
        let mut objects = strided::objects(array)?;
        self.made((&shape, &order), py, || cast(objects.next().ok_or_else(no_scalar)?))
    }
}

/// Calls `visit` with a scalar, or with each element of an array.
fn each<'py>(value: &Object<'py>, mut visit: impl FnMut(Object<'py>) -> PyResult<()>) -> PyResult<()> {
    match value.cast::<PyUntypedArray>() {
        Ok(array) => strided::objects(array)?.try_for_each(visit),
        Err(_) => visit(value.clone()),
    }
}

/// What a scalar or an array holds.
#[pyclass(frozen, get_all, module = "gradrace._rust")]
pub struct Contents {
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
pub fn contents(value: &Object<'_>) -> PyResult<Contents> {
    let (mut seen, mut widest, mut traced, mut data) = (0, Sort::Truth, None, false);
    each(value, |object| {
        let Some(operand) = Operand::of(&object)? else { return Ok(()) };
        let Kind { sort, fixed, .. } = operand.kind();
        widest = widest.join(sort);
        seen |= match sort {
            Sort::Truth => 1,
            Sort::Weak | Sort::Whole { .. } => 2,
            Sort::Real => 4,
        };
        if operand.constant().is_none() {
            traced.get_or_insert_with(|| object.clone().unbind());
            data |= fixed;
        }
        Ok(())
    })?;
    Ok(Contents { sorts: ["", "b", "i", "bi", "f", "bf", "if", "bif"][seen], traced, data, range: widest.range() })
}

/// Whether the integers in a scalar or an array can be taken for 0 or 1. Those of the data get these limits.
#[pyfunction]
pub fn expect_bits(value: &Object<'_>) -> PyResult<bool> {
    let mut fits = true;
    each(value, |object| {
        if Operand::of(&object)?.is_some_and(|operand| operand.kind().sort != Sort::Real && !operand.is_binary()) {
            match object.cast_exact::<Var>().map(Bound::get) {
                Ok(var) if var.kind.fixed => var.tape.lock().limits.push((var.number, 0.0, 1.0)),
                _ => fits = false,
            }
        }
        Ok(())
    })?;
    Ok(fits)
}
