//! Ops by name, on scalars or on whole arrays. Each call reads its operands, records, and then makes the results.

use std::ops::Range;

use numpy::{PyArray1, PyArrayDescrMethods, PyArrayMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::{PyKeyError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyTuple, PyType};
use smallvec::{SmallVec, smallvec};

use super::kind::{Kind, Sort, as_in_numpy, keeps_floats, model};
use super::operands::{Operand, Operands, no_scalar};
use super::recording::{Full, Recording, room};
use super::strided::{self, Axes, Walk};
use super::var::Var;
use super::{Object, PATIENCE, Tape};
use crate::ir::op::{Op, Opcode};
use crate::ir::tape::{MAX_VALUES, takes};

/// The primitives of `gradrace.tracing.array`, and what they need from it.
#[pyclass(frozen, module = "gradrace._rust")]
pub struct Recorder {
    /// The opcode of each name in the op table.
    opcodes: Py<PyDict>,
    /// For each opcode, its number of operands if that is fixed.
    arities: Vec<Option<usize>>,
    /// The subclass of ndarray that results have.
    class: Py<PyType>,
    /// From anything like an array to an array.
    converted: Py<PyAny>,
    /// As in `Operands::read`.
    unboxed: Py<PyAny>,
    /// From an opcode and a matrix, with a row of operands for each op in which nothing is traced, to their results.
    computed: Py<PyAny>,
}

/// One of the arrays of a call.
struct Part {
    /// Where it is among the operands that were read.
    items: Range<usize>,
    /// How many of them it gives to each op.
    width: usize,
    /// Its shape, without the axis of its rows.
    shape: Axes<usize>,
    /// Its strides in memory, if they decide the order of the ops.
    strides: Axes<isize>,
}

impl Part {
    /// Its stride in memory along one of `ndim` broadcast axes, or 0 if it has no say.
    fn stride(&self, axis: usize, ndim: usize) -> isize {
        let own = (axis + self.strides.len()).checked_sub(ndim);
        own.filter(|&own| self.shape[own] > 1).map_or(0, |own| self.strides[own])
    }

    /// A walk through its rows among the operands, broadcast to `shape`, with the axes in that `order`.
    fn walk(&self, shape: &[usize], order: &[usize]) -> Walk {
        let stride = |axis: usize| match (axis + self.shape.len()).checked_sub(shape.len()) {
            Some(own) if self.shape[own] > 1 => self.shape[own + 1..].iter().product::<usize>() * self.width,
            _ => 0,
        };
        Walk::new(self.items.start as isize, order.iter().map(|&axis| (shape[axis], stride(axis) as isize)))
    }
}

fn broadcast(parts: &[Part]) -> PyResult<Axes<usize>> {
    let mut shape: Axes<_> = smallvec![1; parts.iter().map(|part| part.shape.len()).max().unwrap_or(0)];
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

/// The kind of an op's result, if none of its operands is traced.
fn computed_kind(opcode: u8, operands: &[Operand]) -> Kind {
    let sorts = operands.iter().map(|operand| operand.kind.sort);
    Kind::constant(Sort::of(model(as_in_numpy(opcode, operands)), sorts), false)
}

/// How many ops of `width` operands are recorded between two looks for Ctrl-C.
fn run_length(width: usize) -> usize {
    ((16 * PATIENCE) >> width.ilog2()).max(1)
}

/// Calls `step` for each of `count` ops of `width` operands.
#[inline]
fn recorded(
    tape: &Bound<'_, Tape>,
    (count, width): (usize, usize),
    mut step: impl FnMut(&mut Recording, usize) -> Result<(), Full>,
) -> PyResult<()> {
    let mut done = 0;
    while done < count {
        let run = done..count.min(done + run_length(width));
        done = run.end;
        Tape::write(tape, |recording| run.into_iter().try_for_each(|k| step(recording, k)))?;
        tape.py().check_signals()?;
    }
    Ok(())
}

impl Recorder {
    fn opcode(&self, op: &Object<'_>) -> PyResult<u8> {
        self.opcodes.bind(op.py()).get_item(op)?.ok_or_else(|| PyKeyError::new_err(op.to_string()))?.extract()
    }

    /// This must be checked here, as the Graph of a trace is taken to be well formed.
    fn check_arity(&self, opcode: u8, n: usize) -> PyResult<()> {
        let fits = self.arities.get(usize::from(opcode)).is_some_and(|&arity| takes(opcode, arity, n));
        if fits { Ok(()) } else { Err(PyTypeError::new_err(format!("opcode {opcode} cannot take {n} operands"))) }
    }

    /// Whether an operand of an elementwise op means what it would as an array.
    fn is_ready(&self, value: &Object<'_>) -> bool {
        let is_wide = |array: &Bound<'_, PyUntypedArray>| match array.dtype() {
            dtype if dtype.kind() == b'f' => dtype.itemsize() == 8,
            dtype => matches!(dtype.kind(), b'i' | b'u' | b'b' | b'O'),
        };
        value.get_type_ptr() == self.class.as_ptr().cast()
            || Operand::is_wide(value)
            || value.cast_exact().is_ok_and(is_wide)
    }

    /// Reads a scalar or an array. Each op gets a whole row along the axis `rows`, counted from 1 at the last.
    fn read<'py>(&self, operands: &mut Operands<'py>, value: &Object<'py>, rows: Option<usize>) -> PyResult<Part> {
        let (start, mut width, mut shape, mut strides) = (operands.items.len(), 1, Axes::new(), Axes::new());
        let is_read = match value.cast::<PyUntypedArray>() {
            Ok(array) => {
                shape.extend(array.shape().iter().copied());
                match rows.filter(|_| array.ndim() > 0) {
                    Some(axis) => width = shape.remove(array.ndim() - axis),
                    None => strides.extend(array.strides().iter().copied()),
                }
                operands.read(array, rows == Some(2), Some(self.unboxed.bind(value.py())))?
            }
            Err(_) => operands.push(value)?,
        };
        if is_read { Ok(Part { items: start..operands.items.len(), width, shape, strides }) } else { Err(no_scalar()) }
    }

    fn compute(&self, py: Python<'_>, opcode: u8, terms: Vec<f64>, width: usize) -> PyResult<Vec<f64>> {
        let shape = [terms.len() / width, width];
        let found = self.computed.bind(py).call1((opcode, PyArray1::from_vec(py, terms).reshape(shape)?))?;
        Ok(strided::numbers(found.cast()?, false)?.collect())
    }

    /// An array of the results, or the one result if the shape is empty.
    #[inline]
    fn made<'py>(
        &self,
        (shape, order): (&[usize], &[usize]),
        py: Python<'py>,
        mut element: impl FnMut(usize) -> PyResult<Object<'py>>,
    ) -> PyResult<Object<'py>> {
        if shape.is_empty() { element(0) } else { strided::filled(self.class.bind(py), shape, order, element) }
    }

    /// One op of all the operands. It declines, with `None`, if none of them is traced.
    fn one<'py>(&self, opcode: u8, operands: Operands<'py>) -> PyResult<Option<Object<'py>>> {
        let Operands { items, tape: Some(tape) } = operands else { return Ok(None) };
        self.check_arity(opcode, items.len())?;
        let first = Tape::record(tape.as_borrowed(), as_in_numpy(opcode, &items), &items)?;
        let shape: &[_] = if opcode == Op::Softmax as u8 { &[items.len()] } else { &[] };
        let result = |k| Var { number: first.number + k as i32, ..first }.into_object();
        self.made((shape, &[0]), tape.py(), result).map(Some)
    }

    /// An op for each element of the broadcast parts, in the order in which a ufunc would take them. The results of a
    /// softmax make a last axis.
    fn many<'py>(&self, py: Python<'py>, opcode: u8, operands: Operands<'py>, parts: &[Part]) -> PyResult<Object<'py>> {
        let (mut shape, width) = (broadcast(parts)?, parts.iter().map(|part| part.width).sum());
        self.check_arity(opcode, width)?;
        let mut order = strided::memory_order(shape.len(), parts, |part, axis| part.stride(axis, shape.len()));
        let mut walks: SmallVec<[_; 3]> = parts.iter().map(|part| (part.walk(&shape, &order), part.width)).collect();
        let count = shape.iter().fold(1usize, |count, &length| count.saturating_mul(length));
        if opcode == Op::Softmax as u8 {
            order.push(shape.len());
            shape.push(width);
        }
        let (tape, mut items) = operands.into_parts(py)?;
        if count.saturating_mul(width) > MAX_VALUES {
            Tape::write(&tape, |_| Err(Full::Limit))?;
        }
        // One array of plain floats decides the kind of every result, and nearly every call has one.
        let is_floats = |part: &Part| part.width > 0 && items[part.items.clone()].iter().all(|x| x.kind == Kind::FLOAT);
        if keeps_floats(opcode) && parts.iter().any(is_floats) {
            let n_constants = items.iter().filter(|item| !item.is_traced()).count();
            Tape::write(&tape, |recording| Ok(recording.constants.reserve(n_constants)?))?;
            let (mut left, mut numbers) = (count, 0..0);
            return self.made((&shape, &order), py, |_| {
                if numbers.is_empty() {
                    py.check_signals()?;
                    let run = left.min(run_length(width));
                    numbers =
                        Tape::write(&tape, |recording| recording.append_floats((opcode, run), &mut items, &mut walks))?;
                    left -= run;
                }
                numbers.start += 1;
                Var { tape: tape.as_borrowed(), number: numbers.start - 1, kind: Kind::FLOAT }.into_object()
            });
        }
        let results = self.one_by_one(&tape, (opcode, count, width), |row| {
            walks.iter_mut().for_each(|(walk, width)| row.extend_from_slice(&items[walk.step() as usize..][..*width]));
        })?;
        self.made((&shape, &order), py, |k| results[k].into_object(&tape))
    }

    /// The results of `count` ops, whose operands `fill` gives in turn. An op with none that is traced is computed.
    fn one_by_one(
        &self,
        tape: &Bound<'_, Tape>,
        (opcode, count, width): (u8, usize, usize),
        mut fill: impl FnMut(&mut Vec<Operand>),
    ) -> PyResult<Vec<Operand>> {
        let (mut row, mut untraced, mut results, n_results) =
            (Vec::new(), Vec::new(), Vec::new(), opcode.n_results(width));
        room(&mut results, count * n_results)?;
        recorded(tape, (count, width), |recording, _| {
            row.clear();
            fill(&mut row);
            if row.iter().any(Operand::is_traced) {
                let (first, kind) = recording.append(as_in_numpy(opcode, &row), &row)?;
                results.extend((first..first + n_results as i32).map(|number| Operand::traced(number, kind)));
            } else {
                room(&mut untraced, width)?;
                untraced.extend(row.iter().map(|operand| operand.value));
                results.extend(std::iter::repeat_n(Operand::constant(0.0, computed_kind(opcode, &row)), n_results));
            }
            Ok(())
        })?;
        if !untraced.is_empty() {
            let constants = results.iter_mut().filter(|result| !result.is_traced());
            let values = self.compute(tape.py(), opcode, untraced, width)?;
            constants.zip(values).for_each(|(result, value)| result.value = value);
        }
        Ok(results)
    }
}

#[pymethods]
impl Recorder {
    #[new]
    fn new(
        opcodes: Py<PyDict>,
        arities: Vec<Option<usize>>,
        class: Py<PyType>,
        converted: Py<PyAny>,
        unboxed: Py<PyAny>,
        computed: Py<PyAny>,
    ) -> Self {
        Recorder { opcodes, arities, class, converted, unboxed, computed }
    }

    /// An op of a flat sequence of scalars, one of them traced. For anything else it records nothing, and gives `None`.
    fn record<'py>(&self, op: &Object<'py>, terms: &Object<'py>) -> PyResult<Option<Object<'py>>> {
        let mut operands = Operands::default();
        if operands.gather(terms)? { self.one(self.opcode(op)?, operands) } else { Ok(None) }
    }

    /// Likewise the dot product of two such sequences of one length.
    fn record_dot<'py>(&self, left: &Object<'py>, right: &Object<'py>) -> PyResult<Option<Object<'py>>> {
        let mut operands = Operands::default();
        if !operands.gather(left)? {
            return Ok(None);
        }
        let n = operands.items.len();
        let fits = operands.gather(right)? && operands.items.len() == 2 * n;
        if fits { self.one(Op::Dot as u8, operands) } else { Ok(None) }
    }

    /// An op on scalars, or on each element of broadcast arrays.
    #[pyo3(signature = (op, *values))]
    fn apply<'py>(&self, op: &Object<'py>, values: &Bound<'py, PyTuple>) -> PyResult<Object<'py>> {
        if !values.iter_borrowed().any(|value| value.is_instance_of::<PyUntypedArray>())
            && let Some(result) = self.record(op, values)?
        {
            return Ok(result);
        }
        let (mut operands, mut parts) = (Operands::default(), SmallVec::<[_; 3]>::new());
        for value in values {
            let value = if self.is_ready(&value) { value } else { self.converted.bind(op.py()).call1((value,))? };
            parts.push(self.read(&mut operands, &value, None)?);
        }
        self.many(op.py(), self.opcode(op)?, operands, &parts)
    }

    /// An op for each row along the last axis. Several arrays join their rows, and broadcast their other axes.
    fn across<'py>(&self, op: &Object<'py>, arrays: &Bound<'py, PyTuple>) -> PyResult<Object<'py>> {
        let (mut operands, mut parts) = (Operands::default(), SmallVec::<[_; 3]>::new());
        for array in arrays {
            parts.push(self.read(&mut operands, &array, Some(1))?);
        }
        self.many(op.py(), self.opcode(op)?, operands, &parts)
    }

    /// The dot products of `a @ b`, whose shapes fit, with rows that are not empty.
    fn product<'py>(&self, a: &Object<'py>, b: &Bound<'py, PyUntypedArray>) -> PyResult<Object<'py>> {
        let mut operands = Operands::default();
        let mut rows = self.read(&mut operands, a, Some(1))?;
        let mut columns = self.read(&mut operands, b, Some(b.ndim().min(2)))?;
        if !rows.shape.is_empty() && !columns.shape.is_empty() {
            rows.shape.push(1);
            columns.shape.insert(columns.shape.len() - 1, 1);
        }
        self.many(a.py(), Op::Dot as u8, operands, &[rows, columns])
    }

    /// A binary op along the last axis, of the result so far and the next element.
    fn running<'py>(&self, op: &Object<'py>, array: &Bound<'py, PyUntypedArray>) -> PyResult<Object<'py>> {
        let (py, opcode, shape) = (op.py(), self.opcode(op)?, Axes::from_slice(array.shape()));
        self.check_arity(opcode, 2)?;
        let mut operands = Operands::default();
        let width = self.read(&mut operands, array, Some(1))?.width.max(1);
        let (tape, mut items) = operands.into_parts(py)?;
        for row in items.chunks_mut(width) {
            for k in 1..row.iter().position(Operand::is_traced).unwrap_or(width) {
                let value = self.compute(py, opcode, vec![row[k - 1].value, row[k].value], 2)?.pop();
                row[k] = Operand::constant(value.ok_or_else(no_scalar)?, computed_kind(opcode, &row[k - 1..=k]));
            }
        }
        recorded(&tape, (items.len(), 2), |recording, k| {
            if k % width > 0 && items[k - 1..=k].iter().any(Operand::is_traced) {
                let (number, kind) = recording.append(as_in_numpy(opcode, &items[k - 1..=k]), &items[k - 1..=k])?;
                items[k] = Operand::traced(number, kind);
            }
            Ok(())
        })?;
        self.made((&shape, &Axes::from_iter(0..shape.len())), py, |k| items[k].into_object(&tape))
    }

    /// A scalar or an array, as the widest dtype of a kind. It records nothing, and rounds nothing.
    fn cast<'py>(&self, letter: char, value: &Object<'py>) -> PyResult<Object<'py>> {
        let py = value.py();
        let cast = |object: Object<'py>| match Var::of(object.as_borrowed()) {
            Some(var) => var.cast(letter, false).into_object(),
            _ if letter == 'b' => py.get_type::<PyBool>().call1((object,)),
            _ if Operand::of_number(&object)?.is_none_or(|operand| operand.kind.sort == Sort::Real) => Ok(object),
            _ if letter == 'f' => py.get_type::<PyFloat>().call1((object,)),
            _ => py.get_type::<PyInt>().call1((object,)),
        };
        let Ok(array) = value.cast::<PyUntypedArray>() else { return cast(value.clone()) };
        let (shape, order) = (Axes::from_slice(array.shape()), Axes::from_iter(0..array.ndim()));
        let mut objects = strided::objects(array)?;
        self.made((&shape, &order), py, |_| cast(objects.next().ok_or_else(no_scalar)?))
    }
}
