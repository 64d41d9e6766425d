//! What an argument must look like to be read as an earlier one was. `gradrace.function.repeats` makes the patterns.
//!
//! To match a pattern gathers the argument's numbers, and to fill one lays a gradient out like the argument.

use numpy::{Element, PyArrayDescr, PyArrayDescrMethods, PyArrayMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::gc::{PyTraverseError, PyVisit};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFloat, PyList, PyTuple, PyType};

use super::arrays::{self, Array};
use super::guards::same;
use crate::maths::lanes::Real;
use crate::runtime::program::Rows;

/// An array with more numbers is read where it lies. To copy a smaller one is quicker than to keep track of it.
const MOST_COPIED: usize = 256;
/// From here on float64 rounds integers, so float32 would round them twice.
const EXACT: f64 = (1u64 << 53) as f64;

type Object = Py<PyAny>;

#[pyclass(frozen, module = "gradrace._rust")]
pub struct Pattern {
    /// The value's exact class: a subclass does not match.
    class: Py<PyType>,
    form: Form,
    /// The patterns of a container's items, in order.
    items: Vec<Py<Pattern>>,
}

enum Form {
    Number,
    Array {
        dtype: Py<PyArrayDescr>,
        shape: Vec<usize>,
        strides: Vec<isize>,
    },
    /// A static value that cannot change, such as a number or text.
    Constant(Object),
    /// Any other static value, and the function that knows it.
    Tested(Object),
    Tuple,
    List,
    Dict {
        keys: Vec<Object>,
    },
    /// Any other tree. `open` gives a list of its items, or None if it has another structure, and `close` undoes that.
    Tree {
        open: Object,
        close: Object,
    },
}

#[pymethods]
impl Pattern {
    /// It keeps neither the example nor its arrays alive, unless it is a constant.
    #[new]
    #[pyo3(signature = (form, example, items=Vec::new(), functions=Vec::new()))]
    fn new(
        form: &str,
        example: Bound<'_, PyAny>,
        items: Vec<Py<Pattern>>,
        functions: Vec<Bound<'_, PyAny>>,
    ) -> PyResult<Self> {
        let (n, owned) = (functions.len(), |object: &Bound<'_, PyAny>| object.clone().unbind());
        let form = match (form, &functions[..]) {
            ("number", []) => Form::Number,
            ("array", []) => {
                let array = example.cast::<PyUntypedArray>()?;
                Form::Array {
                    dtype: array.dtype().unbind(),
                    shape: array.shape().to_vec(),
                    strides: array.strides().to_vec(),
                }
            }
            ("constant", []) => Form::Constant(owned(&example)),
            ("tested", [test]) => Form::Tested(owned(test)),
            ("tuple", []) => Form::Tuple,
            ("list", []) => Form::List,
            ("dict", []) => Form::Dict { keys: example.cast::<PyDict>()?.keys().extract()? },
            ("tree", [open, close]) => Form::Tree { open: owned(open), close: owned(close) },
            _ => return Err(PyValueError::new_err(format!("{form:?} with {n} functions is no pattern"))),
        };
        Ok(Pattern { class: example.get_type().unbind(), form, items })
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.class)?;
        self.items.iter().try_for_each(|item| visit.call(item))?;
        match &self.form {
            Form::Tested(test) => visit.call(test),
            Form::Tree { open, close } => visit.call(open).and(visit.call(close)),
            _ => Ok(()),
        }
    }
}

impl Pattern {
    /// Whether the value looks like the example. If so, the point has gained its numbers.
    pub fn matches<'py, T: Real + Element>(
        &self,
        value: &Bound<'py, PyAny>,
        point: &mut Point<'py, T>,
    ) -> PyResult<bool> {
        if value.get_type_ptr().cast() != self.class.as_ptr() {
            return Ok(false);
        }
        let py = value.py();
        point.meet(value);
        Ok(match &self.form {
            Form::Number => point.take_number(value),
            Form::Array { dtype, shape, strides } => {
                let array = value.cast::<PyUntypedArray>()?;
                let alike = array.shape().iter().eq(shape) && array.strides().iter().eq(strides);
                alike && array.dtype().is_equiv_to(dtype.bind(py)) && point.take_array(array)
            }
            Form::Constant(constant) => same(value, constant.bind(py)),
            Form::Tested(test) => test.call1(py, (value,))?.is_truthy(py)?,
            Form::Tuple => self.each_matches(value.cast::<PyTuple>()?.iter(), point)?,
            Form::List => self.each_matches(value.cast::<PyList>()?.iter(), point)?,
            Form::Dict { keys } => {
                // Another thread may change the dict whenever a test runs, and pyo3's iterator would then panic.
                let dict = value.cast::<PyDict>()?;
                let found = keys.iter().map_while(|key| dict.get_item(key).ok()?);
                has_keys(dict, keys) && self.each_matches(found, point)?
            }
            Form::Tree { open, .. } => match open.bind(py).call1((value,))?.cast::<PyList>() {
                Ok(leaves) => self.each_matches(leaves.iter(), point)?,
                Err(_) => false,
            },
        })
    }

    fn each_matches<'py, T: Real + Element>(
        &self,
        mut values: impl Iterator<Item = Bound<'py, PyAny>>,
        point: &mut Point<'py, T>,
    ) -> PyResult<bool> {
        for item in &self.items {
            if !values.next().map_or(Ok(false), |value| item.get().matches(&value, point))? {
                return Ok(false);
            }
        }
        Ok(values.next().is_none())
    }

    /// The shape of the example, if it is one array or number.
    pub fn shape(&self) -> Option<&[usize]> {
        match &self.form {
            Form::Number => Some(&[]),
            Form::Array { shape, .. } => Some(shape),
            _ => None,
        }
    }

    /// A tree like the example, with the numbers of `flat` from `start` on, which moves past them. Statics are None.
    pub fn filled<'py, T: Real + Element>(
        &self,
        flat: &Array<'py, T>,
        start: &mut usize,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, first) = (flat.py(), *start);
        *start += self.shape().map_or(0, |shape| shape.iter().product());
        let items = self.items.iter().map(|item| item.get().filled(flat, start));
        Ok(match &self.form {
            // SAFETY: the slice is read at once, while the GIL is held and no Rust code writes to the array.
            Form::Number => PyFloat::new(py, unsafe { flat.as_slice()? }[first].to_f64()).into_any(),
            Form::Array { shape, .. } => arrays::view(flat, first, shape)?.into_any(),
            Form::Constant(_) | Form::Tested(_) => py.None().into_bound(py),
            Form::Tuple => PyTuple::new(py, items.collect::<PyResult<Vec<_>>>()?)?.into_any(),
            Form::List => PyList::new(py, items.collect::<PyResult<Vec<_>>>()?)?.into_any(),
            Form::Dict { keys } => {
                let dict = PyDict::new(py);
                keys.iter().zip(items).try_for_each(|(key, item)| dict.set_item(key, item?))?;
                dict.into_any()
            }
            Form::Tree { close, .. } => close.bind(py).call1((items.collect::<PyResult<Vec<_>>>()?,))?,
        })
    }
}

/// Whether it has just these keys, in this order.
pub fn has_keys(dict: &Bound<'_, PyDict>, keys: &[Object]) -> bool {
    dict.len() == keys.len() && dict.iter().zip(keys).all(|((key, _), held)| same(&key, held.bind(dict.py())))
}

/// The numbers of a call's arguments, in the order of its graph's inputs and data.
pub struct Point<'py, T> {
    copied: Vec<T>,
    /// The other arrays, each with how many of the copied numbers come before it.
    lent: Vec<(usize, Bound<'py, PyUntypedArray>)>,
    /// The addresses of the arrays so far, if none may come twice.
    met: Option<Vec<usize>>,
}

impl<'py, T: Real + Element> Point<'py, T> {
    pub fn new(distinct: bool) -> Self {
        Point { copied: Vec::with_capacity(64), lent: Vec::new(), met: distinct.then(Vec::new) }
    }

    fn meet(&mut self, value: &Bound<'py, PyAny>) {
        if let Some(met) = &mut self.met
            && value.is_exact_instance_of::<PyUntypedArray>()
        {
            met.push(value.as_ptr().addr());
        }
    }

    /// Whether an array came twice, if none may.
    pub fn has_twins(&mut self) -> bool {
        self.met.as_mut().is_some_and(|met| {
            met.sort_unstable();
            met.windows(2).any(|pair| pair[0] == pair[1])
        })
    }

    fn take_number(&mut self, value: &Bound<'py, PyAny>) -> bool {
        let number =
            value.extract::<f64>().ok().filter(|number| number.abs() < EXACT || value.is_instance_of::<PyFloat>());
        self.copied.extend(number.map(T::from_f64));
        number.is_some()
    }

    fn take_array(&mut self, array: &Bound<'py, PyUntypedArray>) -> bool {
        match arrays::numbers(array) {
            Some(numbers) if numbers.len() <= MOST_COPIED => self.copied.extend_from_slice(numbers),
            Some(_) => self.lent.push((self.copied.len(), array.clone())),
            None => return self.convert(array),
        }
        true
    }

    /// It declines the rarer dtypes, and integers that are too large.
    fn convert(&mut self, array: &Bound<'py, PyUntypedArray>) -> bool {
        let (dtype, mut exact) = (array.dtype(), true);
        if array.ndim() == 0 || dtype.is_native_byteorder() == Some(false) {
            return false;
        }
        self.copied.reserve(array.len());
        macro_rules! copy {
            ($stored:ty, $to_f64:expr) => {
                arrays::each_element(arrays::start(array), array.shape(), array.strides(), &mut |element| {
                    // SAFETY: it is the address of an element, which has this type's size. Any bits are a number.
                    self.copied.push(T::from_f64($to_f64(unsafe { element.cast::<$stored>().read_unaligned() })))
                })
            };
        }
        match (dtype.kind(), dtype.itemsize()) {
            (b'f', 8) => copy!(f64, f64::from),
            (b'f', 4) => copy!(f32, f64::from),
            (b'i', 8) => copy!(i64, |whole: i64| {
                exact &= whole.unsigned_abs() < EXACT as u64;
                whole as f64
            }),
            (b'i', 4) => copy!(i32, f64::from),
            (b'b', 1) => copy!(u8, |byte| f64::from(byte != 0)),
            _ => return false,
        }
        exact
    }

    /// Gives the parts to `run`. None if an array has changed its dtype or its order since it matched.
    #[inline(always)]
    pub fn with_parts<R>(&self, run: impl FnOnce(&[Rows<T>]) -> R) -> Option<R> {
        if self.lent.is_empty() {
            return Some(run(&[Rows::one(&self.copied)]));
        }
        let (mut parts, mut start) = (Vec::with_capacity(2 * self.lent.len() + 1), 0);
        for &(end, ref array) in &self.lent {
            parts.extend([Rows::one(&self.copied[start..end]), Rows::one(arrays::numbers(array)?)]);
            start = end;
        }
        parts.push(Rows::one(&self.copied[start..]));
        parts.retain(|part| part.width > 0);
        Some(run(&parts))
    }
}
