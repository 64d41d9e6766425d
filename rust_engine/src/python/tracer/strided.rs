//! Reading and making numpy's arrays, whatever their strides.

use std::ptr::null_mut;

use numpy::npyffi::{_PyArray_GET_ITEM_DATA, PY_ARRAY_API};
use numpy::{Element, PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::ffi::PyObject;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyType;

use super::PATIENCE;

/// Goes through an array in C order, and gives the offset of each element.
pub struct Walk {
    /// The length, the stride and the present index of each axis.
    axes: Vec<(usize, isize, usize)>,
    offset: isize,
}

impl Walk {
    pub fn new(start: isize, axes: impl Iterator<Item = (usize, isize)>) -> Walk {
        Walk { axes: axes.map(|(length, stride)| (length, stride, 0)).collect(), offset: start }
    }

    #[inline]
    pub fn step(&mut self) -> isize {
        let offset = self.offset;
        for (length, stride, index) in self.axes.iter_mut().rev() {
            if *index + 1 < *length {
                (*index, self.offset) = (*index + 1, self.offset + *stride);
                break;
            }
            (*index, self.offset) = (0, self.offset - *stride * *index as isize);
        }
        offset
    }
}

/// The address of each element in C order, of the array or of its copy in the dtype of `T`. The iterator owns that.
fn addresses<'py, T: Element>(array: &Bound<'py, PyUntypedArray>) -> PyResult<impl Iterator<Item = *const T>> {
    let (py, dtype, mut array) = (array.py(), T::get_dtype(array.py()), array.clone());
    if !array.dtype().is_equiv_to(&dtype) {
        // A traced array's own `astype` means something else.
        array = py.get_type::<PyUntypedArray>().call_method1(intern!(py, "astype"), (array, dtype))?.cast_into()?;
    }
    let mut walk = Walk::new(0, array.shape().iter().copied().zip(array.strides().iter().copied()));
    Ok((0..array.len()).map(move |_| data(&array).wrapping_offset(walk.step()).cast_const().cast()))
}

#[inline]
fn data(array: &Bound<'_, PyUntypedArray>) -> *mut u8 {
    // SAFETY: it is a live array.
    unsafe { (*_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data.cast() }
}

/// The elements in C order, as objects.
pub fn objects<'py>(array: &Bound<'py, PyUntypedArray>) -> PyResult<impl Iterator<Item = Bound<'py, PyAny>>> {
    let py = array.py();
    Ok(addresses::<Py<PyAny>>(array)?.map(move |address| {
        // SAFETY: each element of an object array is a live object, or null for None.
        let object = unsafe { Bound::from_borrowed_ptr_or_opt(py, address.cast::<*mut PyObject>().read_unaligned()) };
        object.unwrap_or_else(|| py.None().into_bound(py))
    }))
}

/// The elements in C order, as floats.
pub fn numbers(array: &Bound<'_, PyUntypedArray>) -> PyResult<impl Iterator<Item = f64>> {
    // SAFETY: each address is that of a float64 in this machine's byte order.
    Ok(addresses::<f64>(array)?.map(|address| unsafe { address.read_unaligned() }))
}

/// An object array of a subclass. `order` has each axis once, and `next` fills them with the last of those fastest.
pub fn filled<'py>(
    class: &Bound<'py, PyType>,
    shape: &[usize],
    order: &[usize],
    mut next: impl FnMut() -> PyResult<Bound<'py, PyAny>>,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, mut strides, mut stride) = (class.py(), vec![0; shape.len()], size_of::<usize>());
    assert!(order.len() == shape.len() && class.is_subclass_of::<PyUntypedArray>()?);
    for &axis in order.iter().rev() {
        (strides[axis], stride) = (stride as isize, stride.saturating_mul(shape[axis].max(1)));
    }
    // SAFETY: numpy copies the shape and the strides, and checks the size. It gives the new array one block of null
    // pointers, which those strides fill with no gap, and each of which takes over a reference.
    unsafe {
        let (dtype, dims) = (PyArrayDescr::object(py).into_dtype_ptr(), shape.as_ptr().cast_mut().cast());
        let (class, ndim, strides) = (class.as_type_ptr(), shape.len() as i32, strides.as_mut_ptr());
        let array = PY_ARRAY_API.PyArray_NewFromDescr(py, class, dtype, ndim, dims, strides, null_mut(), 0, null_mut());
        let array = Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked::<PyUntypedArray>();
        for k in 0..array.len() {
            data(&array).cast::<*mut PyObject>().add(k).write(next()?.into_ptr());
            if (k + 1) % PATIENCE == 0 {
                py.check_signals()?;
            }
        }
        Ok(array.into_any())
    }
}

/// The axes, slowest first, as a ufunc goes through arrays with these strides. A stride of 0 has no say.
pub fn memory_order<'a>(ndim: usize, strides: impl Iterator<Item = &'a [isize]> + Clone) -> Vec<usize> {
    let mut order: Vec<usize> = (0..ndim).collect();
    for from in (0..ndim).rev() {
        let (axis, mut to) = (order[from], from);
        for (position, &other) in order.iter().enumerate().skip(from + 1) {
            let mut pairs = strides.clone().map(|of| (of[axis].abs(), of[other].abs())).filter(|&(a, b)| a.min(b) > 0);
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
