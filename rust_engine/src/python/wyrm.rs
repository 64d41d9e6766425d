//! The part of `gradrace._rust` that follows wyrm: two more engines, and the fitting loop.

use std::sync::Arc;

use numpy::{PyArray1, PyArray2, PyArrayMethods, PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::graph::tape;
use super::program::{Program, Typed};
use super::{MAX_THREADS, isa_named};
use crate::baselines::counted_nodes::Graphs;
use crate::baselines::hogwild::{self, Sgd, WIDTH};
use crate::baselines::trait_objects::Dynamic;
use crate::runtime::program::Goal;
use crate::techniques::Techniques;

#[pyfunction]
fn trait_objects(graph: &Bound<'_, PyAny>, threads: usize) -> PyResult<Program> {
    Program::new(tape(graph, &[])?, threads, |tape| Ok(Typed::Double(Arc::new(Dynamic::new(tape)))))
}

#[pyfunction]
fn counted_nodes(graph: &Bound<'_, PyAny>, threads: usize) -> PyResult<Program> {
    Program::new(tape(graph, &[])?, threads, |tape| Ok(Typed::Double(Arc::new(Graphs::new(tape)))))
}

#[pyclass(module = "gradrace._rust")]
struct Trainer(hogwild::Trainer);

type Table<'py> = Bound<'py, PyArray2<f32>>;

#[pymethods]
impl Trainer {
    #[new]
    fn new(
        loss: &Bound<'_, PyAny>,
        users: PyReadonlyArray2<f32>,
        items: PyReadonlyArray2<f32>,
        pairs: PyReadonlyArray2<u32>,
        threads: usize,
        seed: u64,
        isa: &str,
    ) -> PyResult<Self> {
        let (isa, loss) = (isa_named(isa)?, tape(loss, &[])?);
        let (users, items) = (rows("users", &users, WIDTH)?, rows("items", &items, WIDTH)?);
        let pairs = rows("pairs", &pairs, 2)?.as_chunks().0;
        let compile = || crate::runtime::tuned::compile(loss.clone(), Goal::Gradient, isa, Techniques::ALL);
        let trainer = hogwild::Trainer::new(compile, users, items, pairs, threads.min(MAX_THREADS), seed);
        trainer.map(Trainer).map_err(PyValueError::new_err)
    }

    fn epoch(&mut self, py: Python<'_>, rate: f32, decay: f32) -> f64 {
        py.detach(|| self.0.epoch(Sgd::new(rate, decay)))
    }

    fn embeddings<'py>(&self, py: Python<'py>) -> PyResult<(Table<'py>, Table<'py>)> {
        let table = |numbers: Vec<f32>| {
            let shape = [numbers.len() / WIDTH, WIDTH];
            PyArray1::from_vec(py, numbers).reshape(shape)
        };
        Ok((table(self.0.users())?, table(self.0.items())?))
    }
}

fn rows<'a, T: numpy::Element>(name: &str, array: &'a PyReadonlyArray2<T>, width: usize) -> PyResult<&'a [T]> {
    if array.shape()[1] != width || !array.is_c_contiguous() {
        return Err(PyValueError::new_err(format!("{name} must have shape (n, {width}), in C order")));
    }
    Ok(array.as_slice()?)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Trainer>()?;
    module.add_function(wrap_pyfunction!(trait_objects, module)?)?;
    module.add_function(wrap_pyfunction!(counted_nodes, module)?)
}
