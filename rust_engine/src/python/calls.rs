//! The base classes of `Compiled` and `ValueAndGrad`, which take their usual calls with no Python code in between.
//!
//! They only recognise a call. Any other goes to the subclass's `_call_in_full`, which has every check and message.

use numpy::{Element, PyUntypedArray, PyUntypedArrayMethods};
use once_cell::race::OnceBox;
use pyo3::gc::{PyTraverseError, PyVisit};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use super::arrays::{self, Array, Fresh};
use super::guards::Guards;
use super::pattern::{Pattern, Point, has_keys};
use super::program::{Program, Typed, typed};
use crate::maths::lanes::{Real, all_finite};
use crate::runtime::program::{self, Rows};

type Args<'py> = Bound<'py, PyTuple>;
type Named<'py> = Bound<'py, PyDict>;
/// None if the call is not recognised.
type Answer<'py> = PyResult<Option<Bound<'py, PyAny>>>;

fn call_in_full<'py>(
    callee: &Bound<'py, PyAny>,
    args: &Args<'py>,
    named: Option<&Named<'py>>,
) -> PyResult<Bound<'py, PyAny>> {
    callee.call_method(intern!(callee.py(), "_call_in_full"), args, named)
}

/// What gives a value and a gradient: a native program, or any function.
enum Kernel {
    Native(Py<Program>),
    Python(Py<PyAny>),
}

impl Kernel {
    fn new(kernel: Bound<'_, PyAny>) -> Kernel {
        match kernel.cast::<Program>() {
            Ok(program) => Kernel::Native(program.clone().unbind()),
            Err(_) => Kernel::Python(kernel.clone().unbind()),
        }
    }

    fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        if let Kernel::Python(function) = self { visit.call(function) } else { Ok(()) }
    }
}

/// Hands arrays that need no conversion straight to a pure kernel.
#[pyclass(frozen, subclass, module = "gradrace._rust")]
#[derive(Default)]
struct Direct(OnceBox<Wiring>);

struct Wiring {
    kernel: Kernel,
    /// The lengths of the inputs, and of up to two parts of data.
    widths: Vec<usize>,
    single: bool,
    /// As in `answer`.
    finite_only: bool,
}

#[pymethods]
impl Direct {
    #[new]
    #[pyo3(signature = (*_args, **_named))]
    fn new(_args: &Args<'_>, _named: Option<&Named<'_>>) -> Self {
        Direct::default()
    }

    /// Sets the kernel. Any later call changes nothing.
    fn _connect(&self, kernel: Bound<'_, PyAny>, widths: Vec<usize>, single: bool, finite_only: bool) {
        self.0.get_or_init(|| Box::new(Wiring { kernel: Kernel::new(kernel), widths, single, finite_only }));
    }

    #[pyo3(signature = (*args, **named))]
    fn __call__<'py>(
        slf: &Bound<'py, Self>,
        args: &Args<'py>,
        named: Option<&Named<'py>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let answer = match slf.get().0.get() {
            Some(wiring) if named.is_none_or(|named| named.is_empty()) => wiring.call(args)?,
            _ => None,
        };
        answer.map_or_else(|| call_in_full(slf, args, named), Ok)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.0.get().map_or(Ok(()), |wiring| wiring.kernel.traverse(&visit))
    }
}

impl Wiring {
    fn call<'py>(&self, args: &Args<'py>) -> Answer<'py> {
        match &self.kernel {
            Kernel::Native(native) => typed!(native.get().typed(), |program| self.run(native.get(), &**program, args)),
            Kernel::Python(function) => {
                let ready = |(arg, &width): (Borrowed<'_, '_, PyAny>, _)| {
                    let fits =
                        if self.single { row::<f32>(&arg, width).is_some() } else { row::<f64>(&arg, width).is_some() };
                    fits && arg.cast().is_ok_and(|array| arrays::is_writeable(&array))
                };
                let ready = args.len() == self.widths.len() && args.iter_borrowed().zip(&self.widths).all(ready);
                ready.then(|| function.bind(args.py()).call1(args)).transpose()
            }
        }
    }

    fn run<'py, T: Real + Element>(
        &self,
        native: &Program,
        program: &dyn program::Program<T>,
        args: &Args<'py>,
    ) -> Answer<'py> {
        let run = |parts: &[Rows<T>]| {
            let found = answer(native.gradient(args.py(), program, parts, &self.widths[..1])?, self.finite_only)?;
            found.map(|found| found.into_pyobject(args.py()).map(Bound::into_any)).transpose()
        };
        let found = match (args.len(), &self.widths[..]) {
            (1, &[n]) => row(&*args.get_borrowed_item(0)?, n).map(|x| run(&[x])),
            (2, &[n, m]) => {
                let (x, data) = (args.get_borrowed_item(0)?, args.get_borrowed_item(1)?);
                row(&x, n).zip(row(&data, m)).map(|(x, data)| run(&[x, data]))
            }
            (3, &[n, m, k]) => {
                let (x, data, v) = (args.get_borrowed_item(0)?, args.get_borrowed_item(1)?, args.get_borrowed_item(2)?);
                row(&x, n).zip(row(&data, m)).zip(row(&v, k)).map(|((x, data), v)| run(&[x, data, v]))
            }
            _ => None,
        };
        found.unwrap_or(Ok(None))
    }
}

/// A native program's value and slopes. With `finite_only`, slopes that are not finite give `None`, which leaves the
/// call to Python, where more can be tried.
#[inline]
fn answer<T: Real + Element>(mut found: (f64, Fresh<T>), finite_only: bool) -> PyResult<Option<(f64, Array<T>)>> {
    Ok((!finite_only || all_finite(found.1.numbers()?)).then(|| (found.0, found.1.finish())))
}

/// The value's numbers, if it is a plain 1-D array of that length which needs no conversion.
#[inline]
pub fn row<'a, T: Element>(value: &'a Bound<'_, PyAny>, width: usize) -> Option<Rows<'a, T>> {
    let array = value.cast_exact::<PyUntypedArray>().ok()?;
    arrays::numbers(array).filter(|numbers| array.ndim() == 1 && numbers.len() == width).map(Rows::one)
}

/// Tries a call on each `Repeat` in the subclass's tuple `_known`. The first whose patterns match decides.
#[pyclass(frozen, subclass, module = "gradrace._rust")]
struct Repeating;

#[pymethods]
impl Repeating {
    #[new]
    #[pyo3(signature = (*_args, **_named))]
    fn new(_args: &Args<'_>, _named: Option<&Named<'_>>) -> Self {
        Repeating
    }

    #[pyo3(signature = (*args, **named))]
    fn __call__<'py>(
        slf: &Bound<'py, Self>,
        args: &Args<'py>,
        named: Option<&Named<'py>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        for repeat in slf.getattr(intern!(slf.py(), "_known"))?.cast::<PyTuple>()?.iter_borrowed() {
            match repeat.cast::<Repeat>()?.get().call(args, named)? {
                Outcome::Unlike => {}
                Outcome::Declined => break,
                Outcome::Served(results) => return Ok(results),
            }
        }
        call_in_full(slf, args, named)
    }
}

enum Outcome<'py> {
    Unlike,
    /// The arguments match, but a guard or the kernel does not let the call pass.
    Declined,
    Served(Bound<'py, PyAny>),
}

/// The calls that differ only in their numbers from one that a trace has served.
#[pyclass(frozen, module = "gradrace._rust")]
struct Repeat {
    positional: Vec<Py<Pattern>>,
    /// The keywords in the caller's order, and then with their patterns in the order of the data.
    keywords: Vec<Py<PyAny>>,
    named: Vec<(Py<PyAny>, Py<Pattern>)>,
    /// Whether no array may be given twice.
    distinct: bool,
    guards: Vec<Py<Guards>>,
    /// A function gets the inputs and the data as one array, and returns the call's results, or None.
    kernel: Kernel,
    single: bool,
    /// As in `answer`.
    finite_only: bool,
}

#[pymethods]
impl Repeat {
    #[new]
    #[allow(clippy::too_many_arguments)]
    fn new(
        positional: Vec<Py<Pattern>>,
        keywords: Vec<Py<PyAny>>,
        named: Vec<(Py<PyAny>, Py<Pattern>)>,
        distinct: bool,
        guards: Vec<Py<Guards>>,
        kernel: Bound<'_, PyAny>,
        single: bool,
        finite_only: bool,
    ) -> Self {
        Repeat { positional, keywords, named, distinct, guards, kernel: Kernel::new(kernel), single, finite_only }
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        let named = self.named.iter().map(|(_, pattern)| pattern);
        self.positional.iter().chain(named).try_for_each(|pattern| visit.call(pattern))?;
        self.guards.iter().try_for_each(|guards| visit.call(guards))?;
        self.kernel.traverse(&visit)
    }
}

impl Repeat {
    fn call<'py>(&self, args: &Args<'py>, named: Option<&Named<'py>>) -> PyResult<Outcome<'py>> {
        let keywords_match = named.map_or(self.keywords.is_empty(), |named| has_keys(named, &self.keywords));
        if args.len() != self.positional.len() || !keywords_match {
            return Ok(Outcome::Unlike);
        }
        match &self.kernel {
            Kernel::Native(native) => typed!(native.get().typed(), |program| {
                self.serve(args, named, |parts| self.run(args.py(), native.get(), &**program, parts))
            }),
            Kernel::Python(function) if self.single => {
                self.serve::<f32>(args, named, |parts| hand_over(function.bind(args.py()), parts))
            }
            Kernel::Python(function) => {
                self.serve::<f64>(args, named, |parts| hand_over(function.bind(args.py()), parts))
            }
        }
    }

    fn serve<'py, T: Real + Element>(
        &self,
        args: &Args<'py>,
        named: Option<&Named<'py>>,
        run: impl FnOnce(&[Rows<T>]) -> Answer<'py>,
    ) -> PyResult<Outcome<'py>> {
        let mut point = Point::new(self.distinct);
        if !self.matches(args, named, &mut point)? {
            return Ok(Outcome::Unlike);
        }
        let hold = self.guards.iter().all(|guards| guards.get().hold(args.py()));
        let results = if hold { point.with_parts(run).transpose()?.flatten() } else { None };
        Ok(results.map_or(Outcome::Declined, Outcome::Served))
    }

    fn matches<'py, T: Real + Element>(
        &self,
        args: &Args<'py>,
        named: Option<&Named<'py>>,
        point: &mut Point<'py, T>,
    ) -> PyResult<bool> {
        for (pattern, value) in self.positional.iter().zip(args.iter_borrowed()) {
            if !pattern.get().matches(&value, point)? {
                return Ok(false);
            }
        }
        for (name, pattern) in &self.named {
            let value = named.map_or(Ok(None), |named| named.get_item(name))?;
            if !value.map_or(Ok(false), |value| pattern.get().matches(&value, point))? {
                return Ok(false);
            }
        }
        Ok(!point.has_twins())
    }

    /// The value, and the gradient like the first argument.
    fn run<'py, T: Real + Element>(
        &self,
        py: Python<'py>,
        native: &Program,
        program: &dyn program::Program<T>,
        parts: &[Rows<T>],
    ) -> Answer<'py> {
        let Some(x) = self.positional.first().map(Py::get) else { return Ok(None) };
        let found = native.gradient(py, program, parts, x.shape().unwrap_or(&[native.n_slopes()]))?;
        let Some((value, grad)) = answer(found, self.finite_only)? else { return Ok(None) };
        let grad = if x.shape().is_some() { grad.into_any() } else { x.filled(&grad, &mut 0)? };
        Ok(Some((value, grad).into_pyobject(py)?.into_any()))
    }
}

fn hand_over<'py, T: Element + Copy>(function: &Bound<'py, PyAny>, parts: &[Rows<T>]) -> Answer<'py> {
    let mut point = Fresh::new(function.py(), &[parts.iter().map(|part| part.width).sum()])?;
    program::deposit(parts, 0, point.numbers()?);
    Ok(Some(function.call1((point.finish(),))?).filter(|results| !results.is_none()))
}

pub(super) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Direct>()?;
    module.add_class::<Pattern>()?;
    module.add_class::<Repeat>()?;
    module.add_class::<Repeating>()
}
