//! Reading and making numpy's arrays, whatever their strides.

use std::ptr::null_mut;

use numpy::npyffi::PY_ARRAY_API;
use numpy::{Element, PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::ffi::PyObject;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyType;
use smallvec::{SmallVec, smallvec};

use super::{Object, PATIENCE};
use crate::python::arrays::start;

/// Something for each axis of an array.
pub type Axes<T> = SmallVec<[T; 4]>;

/// Goes through an array in C order, and gives the offset of each element.
pub struct Walk {
    offset: isize,
    last: Axis,
    others: SmallVec<[Axis; 2]>,
}

#[derive(Clone, Copy)]
struct Axis {
    length: usize,
    stride: isize,
    index: usize,
}

impl Axis {
    /// Moves an offset one step along it. At its end, it goes back to the start, and gives false.
    #[inline(always)]
    fn advance(&mut self, offset: &mut isize) -> bool {
        let goes_on = self.index + 1 < self.length;
        (self.index, *offset) = if goes_on {
            (self.index + 1, *offset + self.stride)
        } else {
            (0, *offset - self.stride * self.index as isize)
        };
        goes_on
    }
}

impl Walk {
    /// From the length and the stride of each axis. It joins the axes that have no gap between them.
    #[inline]
    pub fn new(offset: isize, axes: impl Iterator<Item = (usize, isize)>) -> Walk {
        let mut walk = Walk { offset, last: Axis { length: 1, stride: 0, index: 0 }, others: SmallVec::new() };
        for (mut length, stride) in axes.filter(|&(length, _)| length != 1) {
            if walk.last.length == 1 || stride.checked_mul(length as isize) == Some(walk.last.stride) {
                length = length.saturating_mul(walk.last.length);
            } else {
                walk.others.push(walk.last);
            }
            walk.last = Axis { length, stride, index: 0 };
        }
        walk
    }

    #[inline(always)]
    pub fn step(&mut self) -> isize {
        let offset = self.offset;
        if !self.last.advance(&mut self.offset) {
            self.others.iter_mut().rev().any(|axis| axis.advance(&mut self.offset));
        }
        offset
    }
}

/// The address of each element in C order, of the array or of its copy in the dtype of `T`. The iterator owns that.
/// If `transposed`, its last two axes change places.
#[inline]
fn addresses<'py, T: Element>(
    array: &Bound<'py, PyUntypedArray>,
    transposed: bool,
) -> PyResult<impl Iterator<Item = *const T>> {
    let (py, dtype, mut array) = (array.py(), T::get_dtype(array.py()), array.clone());
    if !array.dtype().is_equiv_to(&dtype) {
        // A traced array's own `astype` means something else.
        array = py.get_type::<PyUntypedArray>().call_method1(intern!(py, "astype"), (array, dtype))?.cast_into()?;
    }
    let (shape, strides, ndim) = (array.shape(), array.strides(), array.ndim());
    let axes = (0..ndim).map(|axis| if transposed && axis + 2 >= ndim { 2 * ndim - 3 - axis } else { axis });
    let mut walk = Walk::new(0, axes.map(|axis| (shape[axis], strides[axis])));
    Ok((0..array.len()).map(move |_| start(&array).wrapping_offset(walk.step()).cast_const().cast()))
}

/// # Safety
///
/// The address is that of an element of an object array, which stays there for `'a`.
#[inline]
unsafe fn element<'a>(py: Python<'_>, address: *const Py<PyAny>) -> Borrowed<'a, '_, PyAny> {
    // SAFETY: each element of an object array is a live object, or null for None.
    unsafe {
        let object = address.cast::<*mut PyObject>().read_unaligned();
        Borrowed::from_ptr(py, if object.is_null() { pyo3::ffi::Py_None() } else { object })
    }
}

/// The elements in C order, as objects.
#[inline]
pub fn objects<'py>(array: &Bound<'py, PyUntypedArray>) -> PyResult<impl Iterator<Item = Object<'py>>> {
    let py = array.py();
    // SAFETY: nothing runs before the element has a reference of its own.
    Ok(addresses(array, false)?.map(move |address| unsafe { element(py, address) }.to_owned()))
}

/// Whether `test` holds for each element. It must take a reference to one before it runs any Python code.
#[inline]
pub fn all_objects<'py>(
    array: &Bound<'py, PyUntypedArray>,
    transposed: bool,
    mut test: impl FnMut(Borrowed<'_, 'py, PyAny>) -> PyResult<bool>,
) -> PyResult<bool> {
    for address in addresses(array, transposed)? {
        // SAFETY: only Python code could take the element out of the array.
        if !test(unsafe { element(array.py(), address) })? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The elements in C order, as floats.
#[inline]
pub fn numbers(array: &Bound<'_, PyUntypedArray>, transposed: bool) -> PyResult<impl Iterator<Item = f64>> {
    // SAFETY: each address is that of a float64 in this machine's byte order.
    Ok(addresses::<f64>(array, transposed)?.map(|address| unsafe { address.read_unaligned() }))
}

/// An object array of a subclass. `order` has each axis once, and the elements are counted with its last fastest.
#[inline]
pub fn filled<'py>(
    class: &Bound<'py, PyType>,
    shape: &[usize],
    order: &[usize],
    mut element: impl FnMut(usize) -> PyResult<Object<'py>>,
) -> PyResult<Object<'py>> {
    let (py, mut strides, mut stride): (_, Axes<_>, _) = (class.py(), smallvec![0; shape.len()], size_of::<usize>());
    assert!(order.len() == shape.len() && class.is_subclass_of::<PyUntypedArray>()?);
    for &axis in order.iter().rev() {
        (strides[axis], stride) = (stride as isize, stride.saturating_mul(shape[axis].max(1)));
    }
    assert!(!strides.contains(&0), "`order` leaves out an axis");
    // SAFETY: numpy copies the shape and the strides, and checks the size. It gives the new array one block of null
    // pointers, which those strides fill with no gap, and each of which takes over a reference.
    unsafe {
        let (dtype, dims) = (PyArrayDescr::object(py).into_dtype_ptr(), shape.as_ptr().cast_mut().cast());
        let (class, ndim, strides) = (class.as_type_ptr(), shape.len() as i32, strides.as_mut_ptr());
        let array = PY_ARRAY_API.PyArray_NewFromDescr(py, class, dtype, ndim, dims, strides, null_mut(), 0, null_mut());
        let array = Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked::<PyUntypedArray>();
        for k in 0..array.len() {
            start(&array).cast::<*mut PyObject>().add(k).write(element(k)?.into_ptr());
            if (k + 1) % PATIENCE == 0 {
                py.check_signals()?;
            }
        }
        Ok(array.into_any())
    }
}

/// The axes, slowest first, as a ufunc goes through arrays with a `stride` along each. A stride of 0 has no say.
pub fn memory_order<A>(ndim: usize, arrays: &[A], stride: impl Fn(&A, usize) -> isize) -> Axes<usize> {
    let mut order: Axes<usize> = (0..ndim).collect();
    for from in (0..ndim.saturating_sub(1)).rev() {
        let (axis, mut to) = (order[from], from);
        for (position, &other) in order.iter().enumerate().skip(from + 1) {
            let pairs = arrays.iter().map(|array| (stride(array, axis).abs(), stride(array, other).abs()));
            let mut pairs = pairs.filter(|&(a, b)| a.min(b) > 0);
            match pairs.clone().next() {
                Some(_) if pairs.all(|(a, b)| a < b) => to = position,
                Some(_) => break,
                None => {}
            }
        }
        order[from..=to].rotate_left(1);
    }
    order
}
