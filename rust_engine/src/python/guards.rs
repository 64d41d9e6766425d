//! Guards: quick tests that Python objects still hold what they held. `gradrace.function.survey` decides which to make.

use std::ffi::{c_int, c_void};

use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::ffi;
use pyo3::gc::{PyTraverseError, PyVisit};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyFloat, PyInt, PyString};
use twox_hash::XxHash3_128;

use super::arrays::{each_element, start};

type Object = Py<PyAny>;

/// A location, and what it held. `None` is the lack of that item or attribute.
enum Guard {
    Item(Py<PyDict>, Object, Option<Object>),
    Attribute(Object, Py<PyString>, Option<Object>),
    /// All that an object refers to, such as the items of a list, or the keys and values of a dict.
    Members(Object, Vec<Object>),
    /// An array, its dtype, its shape, and the digest of its numbers.
    Numbers(Py<PyUntypedArray>, Object, Vec<usize>, u128),
    /// A function that tells the state of an object which shows it in no other way.
    Probe(Object, Option<Object>),
}

impl Guard {
    fn new(kind: &str, owner: Bound<'_, PyAny>, key: Bound<'_, PyAny>) -> PyResult<Guard> {
        Ok(match kind {
            "item" => {
                let dict = owner.cast_into::<PyDict>()?;
                let held = dict.get_item(&key)?.map(Bound::unbind);
                Guard::Item(dict.unbind(), key.unbind(), held)
            }
            "attribute" => {
                let name = key.cast_into::<PyString>()?;
                let held = owner.getattr(&name).ok().map(Bound::unbind);
                Guard::Attribute(owner.unbind(), name.unbind(), held)
            }
            "members" => {
                let mut members = Vec::new();
                all_members(&owner, &mut |member| {
                    members.push(member.clone().unbind());
                    true
                });
                Guard::Members(owner.unbind(), members)
            }
            "numbers" => {
                let array = owner.cast_into::<PyUntypedArray>()?;
                let (dtype, shape, digest) = (array.dtype().into_any(), array.shape().to_vec(), digest(&array));
                Guard::Numbers(array.unbind(), dtype.unbind(), shape, digest)
            }
            "probe" => {
                let held = key.call0().ok().map(Bound::unbind);
                Guard::Probe(key.unbind(), held)
            }
            _ => return Err(PyValueError::new_err(format!("{kind:?} is no kind of guard"))),
        })
    }

    fn holds(&self, py: Python<'_>) -> bool {
        let both = |now: Option<Bound<'_, PyAny>>, held: &Option<Object>, alike: Alike| match (now, held) {
            (Some(now), Some(held)) => alike(&now, held.bind(py)),
            (now, held) => now.is_none() && held.is_none(),
        };
        match self {
            Guard::Item(dict, key, held) => dict.bind(py).get_item(key).is_ok_and(|now| both(now, held, same)),
            Guard::Attribute(owner, name, held) => both(owner.bind(py).getattr(name).ok(), held, same),
            Guard::Members(owner, held) => {
                let mut held = held.iter();
                all_members(owner.bind(py), &mut |now| held.next().is_some_and(|held| same(now, held.bind(py))))
                    && held.len() == 0
            }
            Guard::Numbers(array, dtype, shape, held) => {
                let array = array.bind(py);
                array.dtype().is(dtype) && array.shape() == shape && digest(array) == *held
            }
            Guard::Probe(probe, held) => both(probe.bind(py).call0().ok(), held, |a, b| a.eq(b).unwrap_or(false)),
        }
    }
}

type Alike = fn(&Bound<'_, PyAny>, &Bound<'_, PyAny>) -> bool;

/// Whether they are one object, or the same number or text. It runs no Python code.
#[inline]
pub fn same(a: &Bound<'_, PyAny>, b: &Bound<'_, PyAny>) -> bool {
    a.is(b)
        || a.get_type_ptr() == b.get_type_ptr()
            && match (a.cast::<PyFloat>(), b.cast::<PyFloat>()) {
                (Ok(a), Ok(b)) => a.value().to_bits() == b.value().to_bits(),
                _ => {
                    (a.is_exact_instance_of::<PyInt>() || a.is_exact_instance_of::<PyString>())
                        && a.eq(b).is_ok_and(|eq| eq)
                }
            }
}

type Test<'a, 'py> = &'a mut dyn FnMut(&Bound<'py, PyAny>) -> bool;

/// Whether each member passes a test, which must run no Python code. They are those that the garbage collector sees.
fn all_members<'py>(owner: &Bound<'py, PyAny>, test: Test<'_, 'py>) -> bool {
    unsafe extern "C" fn visit(member: *mut ffi::PyObject, context: *mut c_void) -> c_int {
        // SAFETY: the context is the pair below, and the collector's protocol passes only live objects.
        unsafe {
            let (py, test) = &mut *context.cast::<(Python<'_>, Test<'_, '_>)>();
            c_int::from(!test(&Borrowed::from_ptr(*py, member)))
        }
    }
    if let Ok(dict) = owner.cast::<PyDict>() {
        return dict.iter().all(|(key, value)| test(&key) && test(&value)); // the collector skips keys that are text
    }
    // SAFETY: a type with this flag has a `tp_traverse`, which may be called on any of its objects but a static type.
    unsafe {
        let class = owner.get_type_ptr();
        if ffi::PyType_GetFlags(class) & ffi::Py_TPFLAGS_HAVE_GC == 0 || ffi::PyType_Check(owner.as_ptr()) != 0 {
            return true;
        }
        let traverse: Option<ffi::traverseproc> = std::mem::transmute(ffi::PyType_GetSlot(class, ffi::Py_tp_traverse));
        let mut context = (owner.py(), test);
        traverse.is_none_or(|traverse| traverse(owner.as_ptr(), visit, (&raw mut context).cast()) == 0)
    }
}

/// A hash of an array's elements, which needs no copy of them. Two that differ collide by a chance of 2^-128.
fn digest(array: &Bound<'_, PyUntypedArray>) -> u128 {
    let (item, start) = (array.dtype().itemsize(), start(array));
    // SAFETY: each call below gives one element, or all those of a contiguous array, and the GIL is held throughout.
    let bytes = |start: *const u8, n: usize| unsafe { std::slice::from_raw_parts(start, n) };
    if array.is_empty() || item == 0 {
        return 0;
    }
    if array.is_contiguous() {
        return XxHash3_128::oneshot(bytes(start, array.len() * item)) ^ u128::from(array.is_c_contiguous());
    }
    // An axis along which the array is broadcast counts once. Which axes those are is hashed too, since a row that is
    // repeated and its transpose have the same numbers.
    let shape: Vec<_> =
        array.shape().iter().zip(array.strides()).map(|(&n, &step)| if step == 0 { 1 } else { n }).collect();
    let mut hash = shape.iter().fold(0, |axes, &n| axes << 1 | u128::from(n == 1));
    let mut gathered = Vec::with_capacity((array.len() * item).min(1 << 14));
    let mut absorb = |gathered: &mut Vec<u8>| {
        gathered.extend(hash.to_ne_bytes());
        hash = XxHash3_128::oneshot(gathered);
        gathered.clear();
    };
    each_element(start, &shape, array.strides(), &mut |element| {
        match item {
            8 => gathered.extend_from_slice(bytes(element, 8)), // a known length needs no call of memcpy
            _ => gathered.extend_from_slice(bytes(element, item)),
        }
        if gathered.len() >= 1 << 13 {
            absorb(&mut gathered);
        }
    });
    absorb(&mut gathered);
    hash
}

/// Takes (kind, owner, key) for each location, and remembers what they hold now.
#[pyclass(frozen, module = "gradrace._rust")]
pub struct Guards(Vec<Guard>);

#[pymethods]
impl Guards {
    #[new]
    fn new(locations: Vec<(String, Bound<'_, PyAny>, Bound<'_, PyAny>)>) -> PyResult<Self> {
        locations
            .into_iter()
            .map(|(kind, owner, key)| Guard::new(&kind, owner, key))
            .collect::<PyResult<_>>()
            .map(Guards)
    }

    pub fn hold(&self, py: Python<'_>) -> bool {
        self.0.iter().all(|guard| guard.holds(py))
    }

    /// `hold`, without reading any array's numbers.
    fn may_hold(&self, py: Python<'_>) -> bool {
        self.0.iter().all(|guard| matches!(guard, Guard::Numbers(..)) || guard.holds(py))
    }

    /// The positions of the locations that have changed.
    fn broken(&self, py: Python<'_>) -> Vec<usize> {
        (0..self.0.len()).filter(|&k| !self.0[k].holds(py)).collect()
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.0.iter().try_for_each(|guard| match guard {
            Guard::Item(dict, key, held) => visit.call(dict).and(visit.call(key)).and(visit.call(held)),
            Guard::Attribute(owner, _, held) | Guard::Probe(owner, held) => visit.call(owner).and(visit.call(held)),
            Guard::Members(owner, held) => [owner].into_iter().chain(held).try_for_each(|object| visit.call(object)),
            Guard::Numbers(array, ..) => visit.call(array),
        })
    }
}

/// Sixteen bytes that tell an array's elements from others of its shape and dtype.
#[pyfunction(name = "digest")]
fn digest_of<'py>(array: &Bound<'py, PyUntypedArray>) -> Bound<'py, PyBytes> {
    PyBytes::new(array.py(), &digest(array).to_le_bytes())
}

pub(super) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Guards>()?;
    module.add_function(wrap_pyfunction!(digest_of, module)?)
}
