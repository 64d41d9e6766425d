//! An objective as a C function, `double f(const double *x, double *gradient)`.
//!
//! Such a function has no argument that could say which objective is meant. So there is a fixed number of them, and
//! each looks in a slot of its own. That takes no machine code of ours, and so works on any CPU and system.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::slice::{from_raw_parts, from_raw_parts_mut};
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;

use super::fit::Objective;
use crate::fit::objective;
use crate::runtime::threads::Crew;
use crate::runtime::tuned::Care;

const SIDE: usize = 32;
const MOST: usize = SIDE * SIDE;

struct Target {
    function: Arc<dyn objective::Objective>,
    n_inputs: usize,
}

static SLOTS: [AtomicPtr<Target>; MOST] = [const { AtomicPtr::new(null_mut()) }; _];
/// Slots are taken in turn, so that an address that is called too late gives NaN for as long as can be.
static NEXT: AtomicUsize = AtomicUsize::new(0);

type Function = unsafe extern "C" fn(*const f64, *mut f64) -> f64;

/// # Safety
/// As for `call`.
unsafe extern "C" fn function<const ROW: usize, const COLUMN: usize>(x: *const f64, gradient: *mut f64) -> f64 {
    // SAFETY: the caller's promise.
    unsafe { call(x, gradient, ROW * SIDE + COLUMN) }
}

macro_rules! functions {
    ($($k:literal)*) => {{
        const fn row<const ROW: usize>() -> [Function; SIDE] {
            [$(function::<ROW, $k>),*]
        }
        [$(row::<$k>()),*]
    }};
}

static FUNCTIONS: [[Function; SIDE]; SIDE] =
    functions!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31);

/// # Safety
/// `x` has a number for each input, and so has `gradient` unless it is null. The `Pointer` outlives the call.
#[inline(never)]
unsafe extern "C" fn call(x: *const f64, gradient: *mut f64, slot: usize) -> f64 {
    // SAFETY: a slot is null or holds the target of a `Pointer`, which the caller keeps alive.
    let Some(Target { function, n_inputs }) = (unsafe { SLOTS[slot].load(Ordering::Acquire).as_ref() }) else {
        return f64::NAN;
    };
    if x.is_null() {
        return f64::NAN;
    }
    // The two arrays may be one, so the gradient is written only when `x` has been read.
    let (mut value, mut slopes) = ([f64::NAN], vec![f64::NAN; *n_inputs]);
    // SAFETY: the caller's promise.
    let x = unsafe { from_raw_parts(x, *n_inputs) };
    let _ = catch_unwind(AssertUnwindSafe(|| function.evaluate(Crew::of(1), Care::Full, x, &mut value, &mut slopes)));
    if !gradient.is_null() {
        // SAFETY: the caller's promise.
        unsafe { from_raw_parts_mut(gradient, *n_inputs) }.copy_from_slice(&slopes);
    }
    value[0]
}

/// The owner of a slot.
#[pyclass(frozen, module = "gradrace._rust")]
struct Pointer(usize);

#[pymethods]
impl Pointer {
    #[new]
    fn new(objective: &Objective) -> PyResult<Self> {
        if objective.function.n_values() != 1 {
            return Err(PyValueError::new_err("a pointer needs one value"));
        }
        let target =
            Box::into_raw(Box::new(Target { function: objective.function.clone(), n_inputs: objective.n_inputs }));
        let first = NEXT.load(Ordering::Relaxed);
        let take = |&slot: &usize| {
            SLOTS[slot].compare_exchange(null_mut(), target, Ordering::AcqRel, Ordering::Relaxed).is_ok()
        };
        let Some(slot) = (first..first + MOST).map(|slot| slot % MOST).find(take) else {
            // SAFETY: no slot has taken the box.
            drop(unsafe { Box::from_raw(target) });
            return Err(PyRuntimeError::new_err(format!("at most {MOST} pointers can be alive at once: delete some")));
        };
        NEXT.store(slot + 1, Ordering::Relaxed);
        Ok(Pointer(slot))
    }

    #[getter]
    fn address(&self) -> usize {
        FUNCTIONS[self.0 / SIDE][self.0 % SIDE] as usize
    }
}

impl Drop for Pointer {
    fn drop(&mut self) {
        // SAFETY: `new` put a box in the slot, and nothing else empties it.
        drop(unsafe { Box::from_raw(SLOTS[self.0].swap(null_mut(), Ordering::AcqRel)) });
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Pointer>()
}
