//! The traced scalar, and its arithmetic. It has no value: an operator records an op.
//!
//! A traced array holds one for each element, so they are made and freed more often than anything else in a trace.
//! The type is therefore written against Python's C API. An instance is 32 bytes, and the garbage collector does not
//! know it, as it can be in no cycle. One of a `pyclass` is twice that size, and slower to make and to free.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use pyo3::exceptions::PyTypeError;
use pyo3::ffi::{self, PyObject};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyInt};

use super::kind::{Kind, Mark, Sort, adds_conditions};
use super::operands::Operand;
use super::{Object, Tape, another_trace};
use crate::ir::op::Op;

/// It is set when the module is first imported, and never freed. Python can neither call it nor derive from it, so
/// each instance comes from `Var::into_object`.
static CLASS: AtomicPtr<ffi::PyTypeObject> = AtomicPtr::new(null_mut());

#[repr(C)]
struct Instance {
    head: PyObject,
    /// A reference of its own to a `Tape`.
    tape: *mut PyObject,
    number: i32,
    kind: Kind,
}

/// What an instance holds.
#[derive(Clone, Copy)]
pub struct Var<'a, 'py> {
    pub tape: Borrowed<'a, 'py, Tape>,
    pub number: i32,
    pub kind: Kind,
}

impl<'a, 'py> Var<'a, 'py> {
    #[inline]
    pub fn of(object: Borrowed<'a, 'py, PyAny>) -> Option<Self> {
        // SAFETY: an object of this type is an `Instance`, which never changes, and keeps its tape alive.
        (object.get_type_ptr() == CLASS.load(Relaxed)).then(|| unsafe {
            let Instance { tape, number, kind, .. } = *object.as_ptr().cast();
            Var { tape: Borrowed::from_ptr(object.py(), tape).cast_unchecked(), number, kind }
        })
    }

    #[inline]
    pub fn into_object(self) -> PyResult<Object<'py>> {
        let py = self.tape.py();
        // SAFETY: this is what `PyObject_New` does, and every field is set before anything can read it.
        unsafe {
            let new = ffi::PyObject_Malloc(size_of::<Instance>()).cast::<Instance>();
            let object = Bound::from_owned_ptr_or_err(py, ffi::PyObject_Init(new.cast(), CLASS.load(Relaxed)))?;
            ((*new).tape, (*new).number, (*new).kind) = (self.tape.to_owned().into_ptr(), self.number, self.kind);
            Ok(object)
        }
    }

    #[inline]
    pub fn operand(self) -> Operand {
        Operand::traced(self.number, self.kind)
    }

    /// The same value, as the widest dtype of a kind, or as a number of Python's.
    pub fn cast(self, letter: char, python: bool) -> Self {
        let (old, whole) = (self.kind, letter != 'f');
        let kind = Kind::of(Sort::named(letter, 8))
            .with(Mark::Fixed, old.is(Mark::Fixed))
            .with(Mark::Given, whole && old.is(Mark::Given))
            .with(Mark::Binary, whole && (old.is(Mark::Binary) || old.sort == Sort::Truth))
            .with(Mark::Python, python);
        Var { kind, ..self }
    }

    /// A Python float as numpy compares it with this value, which rounds it first if the value is a float32.
    fn comparand(self, constant: f64) -> f64 {
        let rounded = f64::from(constant as f32);
        if !self.kind.is(Mark::Given) || rounded == constant || rounded.is_nan() {
            return constant;
        }
        Tape::with(&self.tape, |recording| recording.sorts_matter = true);
        if self.kind.is(Mark::Single) { rounded } else { constant }
    }
}

impl<'a, 'py> FromPyObject<'a, 'py> for Var<'a, 'py> {
    type Error = PyErr;

    fn extract(object: Borrowed<'a, 'py, PyAny>) -> PyResult<Self> {
        Var::of(object).ok_or_else(|| PyTypeError::new_err("expected a traced value"))
    }
}

/// `left op right`, of which one is a `Var`. `None` if the other is no scalar, which Python then asks.
fn binary<'py>(mut op: Op, left: &Object<'py>, right: &Object<'py>) -> PyResult<Option<Object<'py>>> {
    let (var, operands) = match (Var::of(left.as_borrowed()), Var::of(right.as_borrowed())) {
        (Some(a), Some(b)) if !a.tape.is(b.tape) => return Err(another_trace()),
        (Some(a), Some(b)) => (a, [Some(a.operand()), Some(b.operand())]),
        (Some(var), None) => (var, [Some(var.operand()), number_beside(op, var, right)?]),
        (None, Some(var)) => (var, [number_beside(op, var, left)?, Some(var.operand())]),
        (None, None) => return Ok(None),
    };
    let [Some(a), Some(b)] = operands else { return Ok(None) };
    let (operands, python) = ([a, b], a.kind.is(Mark::Python) && b.kind.is(Mark::Python));
    if adds_conditions(op as u8, &operands) {
        Tape::with(&var.tape, |recording| recording.sorts_matter = true);
        if !python && var.into_object()?.call_method0(intern!(left.py(), "_meets_a_plus_sign"))?.is_truthy()? {
            op = Op::Maximum;
        }
    }
    result(var, op, &operands, python).map(Some)
}

/// The operand that a number is, when it meets a traced value.
fn number_beside(op: Op, var: Var<'_, '_>, object: &Object<'_>) -> PyResult<Option<Operand>> {
    let Some(mut number) = Operand::of_number(object)? else { return Ok(None) };
    if number.kind.sort == Sort::Real {
        if matches!(op, Op::Lt | Op::Le) && number.kind.is(Mark::Python) {
            number.value = var.comparand(number.value);
        }
        if var.kind.is(Mark::Python) && !object.is_instance_of::<PyFloat>() && !object.is_instance_of::<PyInt>() {
            // A number of Python's takes the type of an np.float32.
            Tape::with(&var.tape, |recording| recording.epsilon = f32::EPSILON.into());
        }
    }
    Ok(Some(number))
}

fn unary<'py>(op: Op, operand: &Object<'py>) -> PyResult<Option<Object<'py>>> {
    let var: Var = operand.extract()?;
    result(var, op, &[var.operand()], var.kind.is(Mark::Python)).map(Some)
}

#[inline(always)]
fn result<'py>(var: Var<'_, 'py>, op: Op, operands: &[Operand], python: bool) -> PyResult<Object<'py>> {
    let result = Tape::record(var.tape, op as u8, operands)?;
    Var { kind: result.kind.with(Mark::Python, python), ..result }.into_object()
}

/// Runs the body of a slot on the objects that Python passed. Its `None` is `NotImplemented`.
///
/// # Safety
///
/// The thread is attached, and the objects are alive.
#[inline]
unsafe fn slot<const N: usize>(
    objects: [*mut PyObject; N],
    body: impl for<'py> FnOnce([&Object<'py>; N]) -> PyResult<Option<Object<'py>>>,
) -> *mut PyObject {
    // SAFETY: as the caller promises.
    let py = unsafe { Python::assume_attached() };
    // SAFETY: likewise.
    let objects = objects.map(|object| unsafe { Borrowed::from_ptr(py, object) });
    match body(objects.each_ref().map(|object| &**object)) {
        Ok(result) => result.map_or_else(|| py.NotImplemented().into_ptr(), Bound::into_ptr),
        Err(error) => {
            error.restore(py);
            null_mut()
        }
    }
}

/// The address of a slot's function.
macro_rules! slot {
    (|$($object:ident),+ $(; $code:ident)?| $body:expr) => {{
        unsafe extern "C" fn function($($object: *mut PyObject),+ $(, $code: c_int)?) -> *mut PyObject {
            // SAFETY: Python calls a slot on an attached thread, with live objects.
            unsafe { slot([$($object),+], |[$($object),+]| $body) }
        }
        function as *mut c_void
    }};
}

unsafe extern "C" fn free(object: *mut PyObject) {
    // SAFETY: it is an `Instance` that nothing refers to. It has a reference to its tape, and one to its type.
    unsafe {
        let (tape, class) = ((*object.cast::<Instance>()).tape, ffi::Py_TYPE(object));
        ffi::PyObject_Free(object.cast());
        ffi::Py_DECREF(tape);
        ffi::Py_DECREF(class.cast());
    }
}

fn new_class(py: Python<'_>) -> PyResult<Object<'_>> {
    let doc = c"A scalar that is being traced. It has no value: arithmetic on it records ops.";
    let compare = slot!(|a, b; code| match code {
        ffi::Py_LT => binary(Op::Lt, a, b),
        ffi::Py_LE => binary(Op::Le, a, b),
        ffi::Py_GT => binary(Op::Lt, b, a),
        ffi::Py_GE => binary(Op::Le, b, a),
        _ => Ok(None),
    });
    let repr = slot!(|a| Ok(Some(format!("<Var {}>", a.extract::<Var>()?.number).into_pyobject(a.py())?.into_any())));
    let mut slots = [
        (ffi::Py_nb_add, slot!(|a, b| binary(Op::Add, a, b))),
        (ffi::Py_nb_subtract, slot!(|a, b| binary(Op::Sub, a, b))),
        (ffi::Py_nb_multiply, slot!(|a, b| binary(Op::Mul, a, b))),
        (ffi::Py_nb_true_divide, slot!(|a, b| binary(Op::Div, a, b))),
        (ffi::Py_nb_power, slot!(|a, b, modulus| if modulus.is_none() { binary(Op::Pow, a, b) } else { Ok(None) })),
        (ffi::Py_nb_negative, slot!(|a| unary(Op::Neg, a))),
        (ffi::Py_nb_absolute, slot!(|a| unary(Op::Abs, a))),
        (ffi::Py_tp_richcompare, compare),
        (ffi::Py_tp_repr, repr),
        (ffi::Py_tp_dealloc, free as *mut c_void),
        (ffi::Py_tp_doc, doc.as_ptr().cast_mut().cast()),
        (0, null_mut()),
    ]
    .map(|(slot, pfunc)| ffi::PyType_Slot { slot, pfunc });
    let mut spec = ffi::PyType_Spec {
        name: c"gradrace._rust.Var".as_ptr(),
        basicsize: size_of::<Instance>() as c_int,
        itemsize: 0,
        flags: (ffi::Py_TPFLAGS_DEFAULT | ffi::Py_TPFLAGS_DISALLOW_INSTANTIATION) as _,
        slots: slots.as_mut_ptr(),
    };
    // SAFETY: each function has the signature of its slot, the last slot is empty, and the name is static.
    unsafe { Bound::from_owned_ptr_or_err(py, ffi::PyType_FromSpec(&mut spec)) }
}

/// The kind of the dtype that it would have untraced.
#[pyfunction]
fn _sort(var: Var<'_, '_>) -> char {
    var.kind.sort.letter()
}

#[pyfunction]
fn _fixed(var: Var<'_, '_>) -> bool {
    var.kind.is(Mark::Fixed)
}

#[pyfunction]
fn _single(var: Var<'_, '_>) -> bool {
    var.kind.is(Mark::Single)
}

#[pyfunction]
fn _python(var: Var<'_, '_>) -> bool {
    var.kind.is(Mark::Python)
}

#[pyfunction]
fn comparand(var: Var<'_, '_>, constant: f64) -> f64 {
    var.comparand(constant)
}

#[pyfunction]
fn recast<'py>(var: Var<'_, 'py>, letter: char, python: bool) -> PyResult<Object<'py>> {
    var.cast(letter, python).into_object()
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    if CLASS.load(Relaxed).is_null() {
        CLASS.store(new_class(py)?.into_ptr().cast(), Relaxed);
    }
    // SAFETY: it is a type, which is never freed.
    let class = unsafe { Bound::from_borrowed_ptr(py, CLASS.load(Relaxed).cast()) };
    let property = py.import("builtins")?.getattr("property")?;
    for getter in [
        wrap_pyfunction!(_sort, module)?,
        wrap_pyfunction!(_fixed, module)?,
        wrap_pyfunction!(_single, module)?,
        wrap_pyfunction!(_python, module)?,
    ] {
        class.setattr(getter.getattr("__name__")?.extract::<&str>()?, property.call1((&getter,))?)?;
    }
    module.add_function(wrap_pyfunction!(comparand, module)?)?;
    module.add_function(wrap_pyfunction!(recast, module)?)?;
    module.add("Var", class)
}
