//! The module `gradrace._rust`. It converts arrays and releases the GIL, and holds no numerics.

mod arrays;
mod calls;
mod fit;
mod graph;
mod guards;
mod pattern;
mod pointer;
mod program;
mod rerun;
mod sparse;
mod tracer;
mod wyrm;

use std::sync::OnceLock;

use numpy::{PyArray1, PyArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};

use crate::ir::op::Op;
use crate::ir::tape::MAX_VALUES;
use crate::maths::simd::Isa;
use crate::runtime::threads::{Crew, Stop};
use crate::techniques::Techniques;

const MAX_THREADS: usize = 1024;

fn isa_named(name: &str) -> PyResult<Isa> {
    let found = Isa::available().into_iter().find(|isa| isa.name() == name);
    found.ok_or_else(|| PyValueError::new_err(format!("this CPU has no instruction set {name:?}")))
}

/// The instruction set and the techniques of `rust-tuned`.
fn settings(isa: &str, off: &[String]) -> PyResult<(Isa, Techniques)> {
    let on = off.iter().try_fold(Techniques::ALL, |on, name| on.without(name));
    Ok((isa_named(isa)?, on.ok_or_else(|| PyValueError::new_err(format!("{off:?} are not all techniques")))?))
}

/// Does the work without the GIL. Ctrl-C, or any other signal whose handler raises, cuts it short.
fn interruptibly<R: Send>(py: Python<'_>, threads: usize, work: impl FnOnce(Crew) -> R + Send) -> PyResult<R> {
    let raised = OnceLock::new();
    let ask = || Python::attach(|py| py.check_signals()).map_err(|error| raised.set(error)).is_err();
    let result = py.detach(|| work(Crew { threads, stop: Some(&Stop::new(&ask)) }));
    raised.into_inner().map_or(Ok(result), Err)
}

/// How often each rewrite and each kind of instruction has occurred, if GRADRACE_VERIFY is set.
#[pyfunction]
fn census(py: Python<'_>) -> PyResult<Bound<'_, PyDict>> {
    crate::census::census().into_py_dict(py)
}

#[pymodule]
fn _rust(module: &Bound<'_, PyModule>) -> PyResult<()> {
    // The numpy crate sets itself up at its first use, and panics if Ctrl-C is pending then. So that is now.
    module.py().import("numpy")?;
    PyArray1::<f64>::from_vec(module.py(), vec![0.0]).try_readonly()?;
    let opcodes =
        |wanted: fn(Op) -> bool| Op::ALL.iter().filter(move |&&op| wanted(op)).map(|&op| (op.name(), op as u8));
    module.add("OPS", opcodes(|_| true).into_py_dict(module.py())?)?;
    module.add("CAREFUL_OPS", opcodes(|op| !op.lacks_series()).into_py_dict(module.py())?)?;
    module.add("MAX_VALUES", MAX_VALUES)?;
    module.add_class::<graph::Signatures>()?;
    module.add("ISAS", Isa::available().into_iter().map(Isa::name).collect::<Vec<_>>())?;
    module.add("TECHNIQUES", Techniques::NAMES)?;
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    calls::register(module)?;
    fit::register(module)?;
    guards::register(module)?;
    pointer::register(module)?;
    program::register(module)?;
    rerun::register(module)?;
    sparse::register(module)?;
    tracer::register(module)?;
    wyrm::register(module)?;
    module.add_function(wrap_pyfunction!(census, module)?)
}
