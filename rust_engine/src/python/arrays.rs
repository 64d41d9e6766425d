//! Arrays for one call's results, and the numbers of its arguments.

use numpy::npyffi::{_PyArray_GET_ITEM_DATA, NPY_ARRAY_WRITEABLE, PY_ARRAY_API};
use numpy::{Element, PyArrayDescrMethods, PyArrayDyn, PyArrayMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::PyTypeInfo;
use pyo3::prelude::*;

pub type Array<'py, T> = Bound<'py, PyArrayDyn<T>>;

/// An array of results in C order. No other code refers to it yet, so it can lend its numbers with no borrow check.
pub struct Fresh<'py, T>(Array<'py, T>);

impl<'py, T: Element + Copy> Fresh<'py, T> {
    /// Its numbers are yet to be filled, as `np.zeros` would let go of the GIL for any over 1 kB. It raises a
    /// MemoryError where the numpy crate's constructors would panic.
    #[inline]
    pub fn new(py: Python<'py>, shape: &[usize]) -> PyResult<Self> {
        // SAFETY: the pointer is null, so numpy allocates the numbers.
        unsafe { array(py, shape, std::ptr::null_mut()) }.map(Fresh)
    }

    #[inline]
    pub fn numbers(&mut self) -> PyResult<&mut [T]> {
        // SAFETY: this holds the only reference to the array, and is borrowed for as long as the slice lives.
        Ok(unsafe { self.0.as_slice_mut()? })
    }

    pub fn finish(self) -> Array<'py, T> {
        self.0
    }
}

/// `flat[start:start + size].reshape(shape)`, for an array that was `Fresh`.
pub fn view<'py, T: Element + Copy>(flat: &Array<'py, T>, start: usize, shape: &[usize]) -> PyResult<Array<'py, T>> {
    let py = flat.py();
    assert!(flat.is_c_contiguous() && start + shape.iter().product::<usize>() <= flat.len());
    // SAFETY: those numbers are in `flat`, which the view keeps alive. numpy takes the reference that it is given.
    unsafe {
        let view = array(py, shape, flat.data().add(start))?;
        match PY_ARRAY_API.PyArray_SetBaseObject(py, view.as_array_ptr(), flat.clone().into_ptr()) {
            0 => Ok(view),
            _ => Err(PyErr::fetch(py)),
        }
    }
}

/// # Safety
/// `numbers` is null, or has enough for the shape as long as the array lives.
#[inline]
unsafe fn array<'py, T: Element>(py: Python<'py>, shape: &[usize], numbers: *mut T) -> PyResult<Array<'py, T>> {
    let (class, dtype) = (PyUntypedArray::type_object_raw(py), T::get_dtype(py).into_dtype_ptr());
    let (n_axes, lengths) = (shape.len() as _, shape.as_ptr().cast_mut().cast());
    let flags = if numbers.is_null() { 0 } else { NPY_ARRAY_WRITEABLE };
    let (strides, parent) = (std::ptr::null_mut(), std::ptr::null_mut());
    // SAFETY: numpy only reads the shape, takes the reference to the dtype, and returns such an array or null.
    unsafe {
        let made = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            class,
            dtype,
            n_axes,
            lengths,
            strides,
            numbers.cast(),
            flags,
            parent,
        );
        Ok(Bound::from_owned_ptr_or_err(py, made)?.cast_into_unchecked())
    }
}

/// The numbers of an array, if they are of this type, aligned, and in C order.
#[inline]
pub fn numbers<'a, T: Element>(array: &'a Bound<'_, PyUntypedArray>) -> Option<&'a [T]> {
    let fits = array.is_c_contiguous() && array.dtype().is_equiv_to(&T::get_dtype(array.py()));
    // SAFETY: it has that dtype, and no Rust code writes to a caller's array. As with numpy's own functions, the caller
    // must not do so from another thread. The numpy crate's borrow check would take longer than a small graph.
    fits.then(|| unsafe { array.cast_unchecked::<PyArrayDyn<T>>().as_slice().ok() })?
}

/// The address of an array's first element.
#[inline]
pub fn start(array: &Bound<'_, PyUntypedArray>) -> *mut u8 {
    // SAFETY: an array's header is there as long as the array is.
    unsafe { (*_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data }.cast()
}

pub fn is_writeable(array: &Bound<'_, PyUntypedArray>) -> bool {
    // SAFETY: an array's header is there as long as the array is.
    unsafe { (*array.as_array_ptr()).fields.flags & NPY_ARRAY_WRITEABLE != 0 }
}

/// Visits the address of each element in C order. The shape has an axis.
pub fn each_element(start: *const u8, shape: &[usize], strides: &[isize], visit: &mut impl FnMut(*const u8)) {
    let starts = (0..shape[0] as isize).map(|i| start.wrapping_offset(i * strides[0]));
    match shape.len() {
        1 => starts.for_each(visit),
        _ => starts.for_each(|start| each_element(start, &shape[1..], &strides[1..], visit)),
    }
}
