//! The operands of an op, as they are read from Python's scalars, sequences and arrays.

use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyFloat, PyInt, PyList, PyTuple, PyType};

use super::kind::{INT64, Kind, Sort};
use super::recording::Full;
use super::{Tape, Var, strided};

static REAL: PyOnceLock<Py<PyType>> = PyOnceLock::new();
static BOOL: PyOnceLock<Py<PyType>> = PyOnceLock::new();
static FLOAT: PyOnceLock<Py<PyType>> = PyOnceLock::new();
static INTEGER: PyOnceLock<Py<PyType>> = PyOnceLock::new();

#[derive(Clone, Copy)]
pub enum Operand {
    /// The number of a value on the tape.
    Traced(i32, Kind),
    Constant(f64, Kind),
}

impl Operand {
    /// `None` unless the object is a traced value or a real number.
    #[inline]
    pub fn of(object: &Bound<'_, PyAny>) -> PyResult<Option<Self>> {
        object.cast_exact::<Var>().map_or_else(|_| Operand::of_number(object), |var| Ok(Some(var.get().operand())))
    }

    /// `None` unless the object is a real number.
    pub fn of_number(object: &Bound<'_, PyAny>) -> PyResult<Option<Self>> {
        let py = object.py();
        let (sort, python) = if let Ok(number) = object.cast_exact::<PyFloat>() {
            return Ok(Some(Operand::Constant(number.value(), Kind::constant(Sort::Real, true))));
        } else if object.is_instance_of::<PyInt>() {
            (if object.is_instance_of::<PyBool>() { Sort::Truth } else { Sort::Weak }, true)
        } else if object.is_instance_of::<PyUntypedArray>() {
            return Ok(None); // as below, but sooner
        } else if object.is_instance_of::<PyFloat>() {
            (Sort::Real, false)
        } else if object.is_instance(INTEGER.import(py, "numpy", "integer")?)? {
            // numpy's own code puts an int64 among objects that stand for narrower integers, as `np.pad` does.
            let sort = sort_of(object.getattr(intern!(py, "dtype"))?.cast()?);
            (if sort == INT64 { Sort::Weak } else { sort }, false)
        } else if object.is_instance(BOOL.import(py, "numpy", "bool_")?)? {
            (Sort::Truth, false)
        } else if object.is_instance(REAL.import(py, "numbers", "Real")?)? {
            (Sort::Real, false)
        } else {
            return Ok(None);
        };
        Ok(Some(Operand::Constant(object.extract()?, Kind::constant(sort, python))))
    }

    pub fn kind(&self) -> Kind {
        let (Operand::Traced(_, kind) | Operand::Constant(_, kind)) = *self;
        kind
    }

    pub fn constant(&self) -> Option<f64> {
        if let Operand::Constant(value, _) = *self { Some(value) } else { None }
    }

    /// Whether it can only be 0 or 1.
    pub fn is_binary(&self) -> bool {
        self.kind().sort == Sort::Truth || self.kind().binary || matches!(self.constant(), Some(0.0 | 1.0))
    }

    /// A constant becomes a scalar of numpy's, but for an integer, which is Python's so that it cannot wrap round.
    pub fn into_object<'py>(self, py: Python<'py>, tape: &Tape) -> PyResult<Bound<'py, PyAny>> {
        match self {
            Operand::Traced(number, kind) => tape.var(number, kind).into_object(py),
            Operand::Constant(value, kind) => match kind.sort {
                Sort::Truth => BOOL.import(py, "numpy", "bool_")?.call1((value,)),
                Sort::Weak | Sort::Whole { .. } if value.fract() == 0.0 => py.get_type::<PyInt>().call1((value,)),
                _ => FLOAT.import(py, "numpy", "float64")?.call1((value,)),
            },
        }
    }
}

/// Operands of which the traced ones share a tape.
#[derive(Default)]
pub struct Operands<'py> {
    pub items: Vec<Operand>,
    first: Option<Bound<'py, Var>>,
}

impl<'py> Operands<'py> {
    pub fn tape(&self) -> Option<&Tape> {
        self.first.as_ref().map(|var| &var.get().tape)
    }

    /// False if the object is no scalar.
    #[inline]
    pub fn push(&mut self, object: &Bound<'py, PyAny>) -> PyResult<bool> {
        let Ok(var) = object.cast_exact::<Var>() else {
            return Ok(Operand::of_number(object)?.map(|operand| self.items.push(operand)).is_some());
        };
        self.first.get_or_insert_with(|| var.clone()).get().tape.check(&var.get().tape)?;
        self.items.push(var.get().operand());
        Ok(true)
    }

    /// Appends an array's elements in C order. `unboxed` gives a scalar for an element that is none, or else raises.
    pub fn read(&mut self, array: &Bound<'py, PyUntypedArray>, unboxed: Option<&Bound<'py, PyAny>>) -> PyResult<bool> {
        self.items.try_reserve(array.len()).map_err(Full::from)?;
        let sort = match array.dtype().kind() {
            b'f' | b'i' | b'u' | b'b' => sort_of(&array.dtype()),
            b'O' => {
                for object in strided::objects(array)? {
                    if !self.push(&object)? && !unboxed.map_or(Ok(false), |f| self.push(&f.call1((object,))?))? {
                        return Ok(false);
                    }
                }
                return Ok(true);
            }
            _ => return Ok(false),
        };
        self.items.extend(strided::numbers(array)?.map(|value| Operand::Constant(value, Kind::constant(sort, false))));
        Ok(true)
    }

    /// Appends the items of a list, a tuple or a 1-D array. False for anything else, or if an item is no scalar.
    pub fn gather(&mut self, sequence: &Bound<'py, PyAny>) -> PyResult<bool> {
        if let Ok(tuple) = sequence.cast_exact::<PyTuple>() {
            self.extend(tuple.iter())
        } else if let Ok(list) = sequence.cast_exact::<PyList>() {
            self.extend(list.iter())
        } else if let Some(array) = sequence.cast::<PyUntypedArray>().ok().filter(|array| array.ndim() == 1) {
            // A subclass may mask some of its numbers.
            let is_plain = array.dtype().kind() == b'O' || array.get_type().is(array.py().get_type::<PyUntypedArray>());
            Ok(is_plain && self.read(array, None)?)
        } else {
            Ok(false)
        }
    }

    fn extend(&mut self, objects: impl ExactSizeIterator<Item = Bound<'py, PyAny>>) -> PyResult<bool> {
        self.items.try_reserve(objects.len()).map_err(Full::from)?;
        for object in objects {
            if !self.push(&object)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn sort_of(dtype: &Bound<'_, PyArrayDescr>) -> Sort {
    Sort::named(dtype.kind().into(), dtype.itemsize() as u8)
}

pub fn no_scalar() -> PyErr {
    PyTypeError::new_err("only traced values and real numbers can be recorded")
}
