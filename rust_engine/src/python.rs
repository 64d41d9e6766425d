//! The module `gradrace._rust`. It converts arrays and releases the GIL, and holds no numerics.

mod guards;
mod program;
mod rerun;
mod tracer;
mod wyrm;

use numpy::{PyArray1, PyArrayMethods, PyReadonlyArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};

use crate::ir::op::Op;
use crate::ir::tape::Tape;
use crate::maths::simd::Isa;
use crate::techniques::Techniques;

const MAX_THREADS: usize = 1024;

/// `any_tape`, for an engine of the basic contract.
fn tape(graph: &Bound<'_, PyAny>) -> PyResult<Tape> {
    let plain = Some(any_tape(graph)?).filter(|tape| tape.n_data() == 0 && tape.outputs().len() == 1);
    plain.ok_or_else(|| PyValueError::new_err("bad graph: it must have one output and no data"))
}

/// Reads a Graph's arrays, and validates them again, since any Python object could stand in for a Graph.
fn any_tape(graph: &Bound<'_, PyAny>) -> PyResult<Tape> {
    fn array<T: numpy::Element + Copy>(graph: &Bound<'_, PyAny>, name: &str) -> PyResult<Vec<T>> {
        Ok(graph.getattr(name)?.extract::<PyReadonlyArray1<T>>()?.as_slice()?.to_vec())
    }
    // A negative number becomes a huge one, which the tape refuses.
    let numbers = |name| array::<i32>(graph, name).map(|all| all.into_iter().map(|k| k as u32).collect());
    let read = || -> PyResult<_> {
        let (n_inputs, n_data): (u32, u32) =
            (graph.getattr("n_inputs")?.extract()?, graph.getattr("n_data")?.extract()?);
        let (constants, opcodes) = (array(graph, "constants")?, array(graph, "opcodes")?);
        let (n_data, outputs) = (n_data as usize, graph.getattr("outputs")?.extract()?);
        let tape =
            Tape::new(n_inputs as usize + n_data, constants, &opcodes, numbers("offsets")?, numbers("operands")?, 0);
        Ok(tape.and_then(|tape| tape.with(n_data, outputs)))
    };
    read()
        .unwrap_or_else(|error| Err(error.to_string()))
        .map_err(|why| PyValueError::new_err(format!("bad graph: {why}")))
}

fn isa_named(name: &str) -> PyResult<Isa> {
    let found = Isa::available().into_iter().find(|isa| isa.name() == name);
    found.ok_or_else(|| PyValueError::new_err(format!("this CPU has no instruction set {name:?}")))
}

/// The instruction set and the techniques of `rust-tuned`.
fn settings(isa: &str, off: &[String]) -> PyResult<(Isa, Techniques)> {
    let on = off.iter().try_fold(Techniques::ALL, |on, name| on.without(name));
    Ok((isa_named(isa)?, on.ok_or_else(|| PyValueError::new_err(format!("{off:?} are not all techniques")))?))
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
    module.add("OPS", Op::ALL.iter().map(|op| format!("{op:?}").to_lowercase()).collect::<Vec<_>>())?;
    module.add("ISAS", Isa::available().into_iter().map(Isa::name).collect::<Vec<_>>())?;
    module.add("TECHNIQUES", Techniques::NAMES)?;
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    guards::register(module)?;
    program::register(module)?;
    rerun::register(module)?;
    tracer::register(module)?;
    wyrm::register(module)?;
    module.add_function(wrap_pyfunction!(census, module)?)
}
