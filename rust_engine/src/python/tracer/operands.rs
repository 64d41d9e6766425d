//! The operands of an op, as they are read from Python's scalars, sequences and arrays.

use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyFloat, PyInt, PyList, PyTuple, PyType};

use super::kind::{INT64, Kind, Mark, Sort};
use super::recording::room;
use super::var::Var;
use super::{Object, Tape, another_trace, strided};

static REAL: PyOnceLock<Py<PyType>> = PyOnceLock::new();
static BOOL: PyOnceLock<Py<PyType>> = PyOnceLock::new();
static FLOAT: PyOnceLock<Py<PyType>> = PyOnceLock::new();
static INTEGER: PyOnceLock<Py<PyType>> = PyOnceLock::new();

/// A traced value or a constant.
#[derive(Clone, Copy)]
pub struct Operand {
    /// As a `Recording` numbers it.
    pub number: i32,
    pub kind: Kind,
    /// NaN if it is traced.
    pub value: f64,
}

impl Operand {
    /// The number of a constant that no op has used yet.
    pub const UNNUMBERED: i32 = i32::MIN;

    pub fn traced(number: i32, kind: Kind) -> Self {
        Operand { number, kind, value: f64::NAN }
    }

    pub fn constant(value: f64, kind: Kind) -> Self {
        Operand { number: Operand::UNNUMBERED, kind, value }
    }

    /// `None` unless the object is a traced value or a real number.
    #[inline]
    pub fn of(object: &Object<'_>) -> PyResult<Option<Self>> {
        Var::of(object.as_borrowed()).map_or_else(|| Operand::of_number(object), |var| Ok(Some(var.operand())))
    }

    /// `None` unless the object is a real number.
    pub fn of_number(object: &Object<'_>) -> PyResult<Option<Self>> {
        let py = object.py();
        let (sort, python) = if let Ok(number) = object.cast_exact::<PyFloat>() {
            return Ok(Some(Operand::constant(number.value(), Kind::constant(Sort::Real, true))));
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
        Ok(Some(Operand::constant(object.extract()?, Kind::constant(sort, python))))
    }

    /// Whether the object is a traced value, an int or a float, and so no narrow scalar of numpy's.
    pub fn is_wide(object: &Object<'_>) -> bool {
        Var::of(object.as_borrowed()).is_some()
            || object.is_instance_of::<PyInt>()
            || object.is_instance_of::<PyFloat>()
    }

    pub fn is_traced(&self) -> bool {
        self.number >= 0
    }

    /// Whether it can only be 0 or 1.
    pub fn is_binary(&self) -> bool {
        self.kind.sort == Sort::Truth || self.kind.is(Mark::Binary) || matches!(self.value, 0.0 | 1.0)
    }

    #[inline]
    pub fn into_object<'py>(self, tape: &Bound<'py, Tape>) -> PyResult<Object<'py>> {
        let var = Var { tape: tape.as_borrowed(), number: self.number, kind: self.kind };
        if self.is_traced() { var.into_object() } else { self.into_number(tape.py()) }
    }

    /// A constant becomes a scalar of numpy's, but for an integer, which is Python's so that it cannot wrap round.
    fn into_number(self, py: Python<'_>) -> PyResult<Object<'_>> {
        match self.kind.sort {
            Sort::Truth => BOOL.import(py, "numpy", "bool_")?.call1((self.value,)),
            Sort::Weak | Sort::Whole { .. } if self.value.fract() == 0.0 => py.get_type::<PyInt>().call1((self.value,)),
            _ => FLOAT.import(py, "numpy", "float64")?.call1((self.value,)),
        }
    }
}

/// Operands of which the traced ones share a tape.
pub struct Operands<'py> {
    pub items: Vec<Operand>,
    pub tape: Option<Bound<'py, Tape>>,
}

impl Default for Operands<'_> {
    /// With room for the operands of most ops on small arrays.
    fn default() -> Self {
        Operands { items: Vec::with_capacity(48), tape: None }
    }
}

impl<'py> Operands<'py> {
    pub fn on(tape: &Bound<'py, Tape>) -> Self {
        Operands { items: Vec::new(), tape: Some(tape.clone()) }
    }

    /// If none of them is traced, the tape is a new one, on which nothing will be recorded.
    pub fn into_parts(self, py: Python<'py>) -> PyResult<(Bound<'py, Tape>, Vec<Operand>)> {
        Ok((self.tape.map_or_else(|| Bound::new(py, Tape::default()), Ok)?, self.items))
    }

    /// False if the object is no scalar.
    #[inline(always)]
    pub fn push(&mut self, object: &Object<'py>) -> PyResult<bool> {
        match Var::of(object.as_borrowed()) {
            Some(var) => self.push_traced(var),
            None => Ok(Operand::of_number(object)?.map(|operand| self.items.push(operand)).is_some()),
        }
    }

    #[inline(always)]
    fn push_traced(&mut self, var: Var<'_, 'py>) -> PyResult<bool> {
        if !self.tape.get_or_insert_with(|| var.tape.to_owned()).is(var.tape) {
            return Err(another_trace());
        }
        self.items.push(var.operand());
        Ok(true)
    }

    /// Appends an array's elements in C order, or those of its matrices' transposes. `unboxed` gives a scalar for an
    /// element that is none, or else raises.
    pub fn read(
        &mut self,
        array: &Bound<'py, PyUntypedArray>,
        transposed: bool,
        unboxed: Option<&Object<'py>>,
    ) -> PyResult<bool> {
        room(&mut self.items, array.len())?;
        let dtype = array.dtype();
        match dtype.kind() {
            b'f' | b'i' | b'u' | b'b' => {
                let kind = Kind::constant(sort_of(&dtype), false);
                self.items.extend(strided::numbers(array, transposed)?.map(|value| Operand::constant(value, kind)));
                Ok(true)
            }
            b'O' => strided::all_objects(array, transposed, |object| match Var::of(object) {
                Some(var) => self.push_traced(var),
                None => self.push_other(object.to_owned(), unboxed),
            }),
            _ => Ok(false),
        }
    }

    fn push_other(&mut self, object: Object<'py>, unboxed: Option<&Object<'py>>) -> PyResult<bool> {
        Ok(self.push(&object)? || unboxed.map_or(Ok(false), |unboxed| self.push(&unboxed.call1((object,))?))?)
    }

    /// Appends the items of a list, a tuple or a 1-D array. False for anything else, or if an item is no scalar.
    pub fn gather(&mut self, sequence: &Object<'py>) -> PyResult<bool> {
        if let Ok(tuple) = sequence.cast_exact::<PyTuple>() {
            self.extend(tuple.iter())
        } else if let Ok(list) = sequence.cast_exact::<PyList>() {
            self.extend(list.iter())
        } else if let Some(array) = sequence.cast::<PyUntypedArray>().ok().filter(|array| array.ndim() == 1) {
            // A subclass may mask some of its numbers.
            let is_plain = array.dtype().kind() == b'O' || array.get_type().is(array.py().get_type::<PyUntypedArray>());
            Ok(is_plain && self.read(array, false, None)?)
        } else {
            Ok(false)
        }
    }

    fn extend(&mut self, objects: impl ExactSizeIterator<Item = Object<'py>>) -> PyResult<bool> {
        room(&mut self.items, objects.len())?;
        for object in objects {
            if !self.push(&object)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

pub fn sort_of(dtype: &Bound<'_, PyArrayDescr>) -> Sort {
    Sort::named(dtype.kind().into(), dtype.itemsize() as u8)
}

pub fn no_scalar() -> PyErr {
    PyTypeError::new_err("only traced values and real numbers can be recorded")
}
