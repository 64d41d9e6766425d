//! An objective as a Python object, and the optimisers on it.

use std::sync::{Arc, Mutex};

use numpy::{Element, PyArray1, PyArrayMethods, PyReadonlyArray1, PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use super::arrays::{Array, Fresh};
use super::program::{Program, Typed, table, typed};
use super::{interruptibly, isa_named};
use crate::fit::lbfgs::Lbfgs;
use crate::fit::marquardt::Marquardt;
use crate::fit::objective::{self, Form, Native};
use crate::fit::{Bounds, Fit, Reason, Setting, starts};
use crate::maths::lanes::Real;
use crate::maths::simd::Isa;
use crate::runtime::program::Widths;
use crate::runtime::threads::{Crew, Pace};
use crate::runtime::tuned::Care;

#[pyclass(frozen, module = "gradrace._rust")]
pub struct Objective {
    pub function: Arc<dyn objective::Objective>,
    pub n_inputs: usize,
    threads: usize,
    isa: Isa,
    /// What a `Callback` has raised.
    raised: Arc<Mutex<Option<PyErr>>>,
}

/// A Python function from a point to its values, and to the slopes of those for each input. All three are flat.
struct Callback {
    function: Py<PyAny>,
    n_values: usize,
    raised: Arc<Mutex<Option<PyErr>>>,
}

impl objective::Objective for Callback {
    fn n_values(&self) -> usize {
        self.n_values
    }

    fn evaluate(&self, crew: Crew, _: Care, point: &[f64], values: &mut [f64], slopes: &mut [f64]) {
        let outcome = Python::attach(|py| {
            let results: [PyReadonlyArray1<f64>; 2] =
                self.function.bind(py).call1((PyArray1::from_slice(py, point),))?.extract()?;
            for (result, to) in results.iter().zip([values, slopes]) {
                let fits = result.as_slice().ok().filter(|numbers| numbers.len() == to.len());
                to.copy_from_slice(
                    fits.ok_or_else(|| PyValueError::new_err("the engine's results have the wrong size"))?,
                );
            }
            Ok(())
        });
        if let (Err(error), Ok(mut raised)) = (outcome, self.raised.lock()) {
            *raised = Some(error);
            crew.stop.inspect(|stop| stop.now());
        }
    }
}

#[pymethods]
impl Objective {
    /// `form` names a `Form`, as in "each row". The data are parts, as `Program.many` takes them.
    #[staticmethod]
    #[pyo3(signature = (form, programs, isa, n_inputs, n, *data))]
    fn of_programs(
        form: &str,
        programs: Vec<PyRef<Program>>,
        isa: &str,
        n_inputs: usize,
        n: usize,
        data: &Bound<PyTuple>,
    ) -> PyResult<Self> {
        let first = programs.first().ok_or_else(|| PyValueError::new_err("expected a program"))?;
        let function = typed!(first.typed(), T => native::<T>(form, &programs, n_inputs, n, data))?;
        Ok(Objective { function, n_inputs, threads: first.threads(), isa: isa_named(isa)?, raised: Arc::default() })
    }

    #[staticmethod]
    fn of_callback(function: Py<PyAny>, n_inputs: usize, n_values: usize) -> Self {
        let raised = Arc::default();
        let function = Arc::new(Callback { function, n_values, raised: Arc::clone(&raised) });
        Objective { function, n_inputs, threads: 1, isa: Isa::available()[0], raised }
    }

    /// A row of values and one of slopes for each point.
    fn evaluate<'py>(&self, points: PyReadonlyArray2<'py, f64>) -> PyResult<(Array<'py, f64>, Array<'py, f64>)> {
        let (py, points, m) = (points.py(), self.rows(&points)?, self.function.n_values());
        let widths = Widths { point: self.n_inputs, values: m, slopes: m * self.n_inputs };
        let mut tables = (Fresh::new(py, &[points.len(), m])?, Fresh::new(py, &[points.len(), widths.slopes])?);
        let rows = (tables.0.numbers()?, tables.1.numbers()?);
        self.run(py, |crew| {
            let (outer, inner) = if points.len() < crew.threads { (crew.alone(), crew) } else { (crew, crew.alone()) };
            outer.run(points.len(), (Pace::ONE_BY_ONE, widths), rows, |span, values, slopes| {
                self.function.evaluate(inner, Care::Full, points[span.start], values, slopes)
            })
        })?;
        Ok((tables.0.finish(), tables.1.finish()))
    }

    /// The fit from each start: a table each of the points, values and slopes, and lists of the iterations, evaluations
    /// and reasons. The method is Levenberg-Marquardt if the values are `residuals`, and otherwise L-BFGS.
    fn fit<'py>(
        &self,
        residuals: bool,
        starts: PyReadonlyArray2<'py, f64>,
        bounds: [PyReadonlyArray1<'py, f64>; 2],
        single: bool,
        options: &Bound<'py, PyDict>,
    ) -> PyResult<Bound<'py, PyTuple>> {
        let (py, starts, function) = (options.py(), self.rows(&starts)?, &*self.function);
        let (m, p) = (function.n_values(), self.n_inputs);
        let bounds = Bounds::new(bounds[0].to_vec()?, bounds[1].to_vec()?, single).filter(|_| bounds[0].len() == p);
        let bounds = bounds.ok_or_else(|| PyValueError::new_err(format!("expected {p} pairs of bounds, in order")))?;
        if m != 1 && !residuals {
            return Err(PyValueError::new_err("L-BFGS needs one value"));
        }
        let real = |name: &str| options.as_any().get_item(name)?.extract::<f64>();
        let whole = |name: &str| options.as_any().get_item(name)?.extract::<usize>();
        let setting = &Setting {
            bounds,
            ftol: real("ftol")?,
            gtol: real("gtol")?,
            xtol: real("xtol")?,
            maxiter: whole("maxiter")?,
            maxfun: whole("maxfun")?,
            maxcor: whole("maxcor")?,
            maxls: whole("maxls")?,
            isa: self.isa,
        };
        let n = starts.len();
        let table = |width| Fresh::new(py, &[n, width]);
        let (mut x, mut values, mut slopes) = (table(p)?, table(m)?, table(m * p)?);
        let rows = [x.numbers()?, values.numbers()?, slopes.numbers()?];
        let found = Mutex::new((rows, vec![0; n], vec![0; n], vec![String::new(); n]));
        let done = |k: usize, fit: Fit, reason: Reason| {
            let (rows, iterations, evaluations, reasons) = &mut *found.lock().expect("no thread panics with it");
            for (rows, row) in rows.iter_mut().zip([fit.x, fit.values, fit.slopes]) {
                rows[k * row.len()..][..row.len()].copy_from_slice(&row);
            }
            (iterations[k], evaluations[k], reasons[k]) = (fit.iterations, fit.evaluations, format!("{reason:?}"));
        };
        self.run(py, |crew| match residuals {
            true => starts::fit::<Marquardt>(function, setting, crew, &starts, done),
            false => starts::fit::<Lbfgs>(function, setting, crew, &starts, done),
        })?;
        let (_, iterations, evaluations, reasons) = found.into_inner().expect("no thread panics with it");
        (x.finish(), values.finish(), slopes.finish(), iterations, evaluations, reasons).into_pyobject(py)
    }
}

impl Objective {
    fn rows<'a>(&self, points: &'a PyReadonlyArray2<f64>) -> PyResult<Vec<&'a [f64]>> {
        let (n, p) = (points.shape()[0], self.n_inputs);
        if points.shape()[1] != p || !points.is_c_contiguous() || self.function.n_values() == 0 {
            return Err(PyValueError::new_err(format!("expected points of {p} numbers in C order, which have values")));
        }
        let numbers = points.as_slice()?;
        Ok((0..n).map(|k| &numbers[k * p..][..p]).collect())
    }

    fn run<R: Send>(&self, py: Python<'_>, work: impl FnOnce(Crew) -> R + Send) -> PyResult<R> {
        let result = interruptibly(py, self.threads, work)?;
        self.raised.lock().ok().and_then(|mut raised| raised.take()).map_or(Ok(result), Err)
    }
}

fn native<T: Real + Element>(
    form: &str,
    programs: &[PyRef<Program>],
    n_inputs: usize,
    n: usize,
    data: &Bound<PyTuple>,
) -> PyResult<Arc<dyn objective::Objective>> {
    let misfit = || PyValueError::new_err(format!("these programs and data make no objective of the form {form:?}"));
    let programs = programs.iter().map(|program| program.as_tuned::<T>()).collect::<PyResult<Vec<_>>>()?;
    let form = match (form, &programs[..]) {
        ("alone", [program]) => Form::Alone(program.clone()),
        ("in lanes", [program]) => Form::InLanes(program.clone()),
        ("sum", [program]) => Form::Sum(program.clone()),
        ("each row", [program]) => Form::EachRow(program.clone()),
        ("backward", [program]) => Form::Backward(program.clone()),
        ("forward", [values, tangents]) => Form::Forward(values.clone(), tangents.clone()),
        _ => return Err(misfit()),
    };
    Ok(Arc::new(Native::new(form, n_inputs, &table(data, n, None)?).ok_or_else(misfit)?))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Objective>()
}
