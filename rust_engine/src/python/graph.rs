//! Graphs into tapes and back: validation, and the transforms of `gradrace.graph.transforms`.

use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use rustc_hash::FxHashSet;

use crate::ir::op::Op;
use crate::ir::tape::{Tape, takes};
use crate::transform::pass::needs_a_rule;
use crate::transform::rules::{self, Rules};
use crate::transform::{derivatives, sparse};

pub fn bad_graph(why: impl std::fmt::Display) -> PyErr {
    PyValueError::new_err(format!("bad graph: {why}"))
}

/// A Graph's arrays, given to a constructor that validates them, since any Python object could stand in for a Graph.
fn read<O: crate::ir::op::Opcode>(
    graph: &Bound<'_, PyAny>,
    new: impl FnOnce(usize, Vec<f64>, Vec<u8>, Vec<u32>, Vec<u32>) -> Result<Tape<O>, String>,
) -> PyResult<Tape<O>> {
    fn array<T: numpy::Element + Copy>(graph: &Bound<'_, PyAny>, name: &str) -> PyResult<Vec<T>> {
        Ok(graph.getattr(name)?.extract::<PyReadonlyArray1<T>>()?.as_slice()?.to_vec())
    }
    // A negative number becomes a huge one, which the tape refuses.
    let numbers = |name| array::<i32>(graph, name).map(|all| all.into_iter().map(|k| k as u32).collect());
    let count = |name| graph.getattr(name)?.extract::<u32>().map(|n| n as usize);
    let read = || -> PyResult<_> {
        let (n_inputs, n_data, outputs) = (count("n_inputs")?, count("n_data")?, graph.getattr("outputs")?.extract()?);
        let (constants, opcodes) = (array(graph, "constants")?, array(graph, "opcodes")?);
        let tape = new(n_inputs + n_data, constants, opcodes, numbers("offsets")?, numbers("operands")?);
        Ok(tape.and_then(Tape::within_limit).and_then(|tape| tape.with(n_data, outputs)))
    };
    read().map_err(bad_graph)?.map_err(bad_graph)
}

/// A graph of any ops that native code knows.
pub fn any_tape(graph: &Bound<'_, PyAny>) -> PyResult<Tape> {
    read(graph, |n, constants, opcodes, offsets, operands| {
        Tape::of_any_size(n, constants, &opcodes, offsets, operands, 0)
    })
}

/// Rules in native ops, by the opcode that each is for.
pub fn native_rules(graphs: &[(u8, Bound<'_, PyAny>)]) -> PyResult<Rules> {
    let rule = |(opcode, graph): &(u8, _)| {
        let tape = rules::inline(&any_tape(graph)?, &Rules::default()).map_err(bad_graph)?;
        Ok(((*opcode, tape.n_inputs()), tape))
    };
    graphs.iter().map(rule).collect()
}

/// A graph without the ops that a reader lacks.
pub fn tape_without(graph: &Bound<'_, PyAny>, lacks: impl Fn(Op) -> bool) -> PyResult<Tape> {
    let tape = any_tape(graph)?;
    let lacking = tape.ops().map(|(op, _)| op).find(|&op| lacks(op));
    lacking.map_or(Ok(tape), |op| Err(bad_graph(format!("{} must be decomposed first", op.name()))))
}

/// A graph as the engine contract has it, for an engine with these further ops.
pub fn tape(graph: &Bound<'_, PyAny>, extra: &[Op]) -> PyResult<Tape> {
    let tape = Some(tape_without(graph, |op| !op.is_core() && !extra.contains(&op))?);
    let plain = tape.filter(|tape| tape.n_data() == 0 && tape.outputs().len() == 1);
    plain.ok_or_else(|| bad_graph("it must have one output and no data"))
}

/// The name of each op of the table, and its number of operands if that is fixed.
///
/// A transform asks `rules(opcode, n_operands)` for a Graph or None, and returns the new Graph's fields.
#[pyclass(frozen, module = "gradrace._rust")]
pub struct Signatures(Vec<(String, Option<usize>)>);

type Object<'py> = Bound<'py, PyAny>;
type Fields<'py> = PyResult<Bound<'py, PyDict>>;

#[pymethods]
impl Signatures {
    #[new]
    fn new(signatures: Vec<(String, Option<usize>)>) -> Self {
        Signatures(signatures)
    }

    /// Raises a ValueError unless the graph is well formed.
    fn check(&self, graph: &Object<'_>) -> PyResult<()> {
        self.tape(graph).map(drop)
    }

    fn inline<'py>(&self, graph: &Object<'py>, rules: &Object<'py>) -> Fields<'py> {
        transformed(graph.py(), self.with_rules(graph, rules, |_| true)?, rules::inline)
    }

    fn jvp<'py>(&self, graph: &Object<'py>, rules: &Object<'py>) -> Fields<'py> {
        transformed(graph.py(), self.with_rules(graph, rules, needs_a_rule)?, derivatives::jvp)
    }

    fn vjp<'py>(&self, graph: &Object<'py>, rules: &Object<'py>) -> Fields<'py> {
        transformed(graph.py(), self.with_rules(graph, rules, needs_a_rule)?, derivatives::vjp)
    }

    fn gradient<'py>(&self, graph: &Object<'py>, rules: &Object<'py>) -> Fields<'py> {
        transformed(graph.py(), self.with_rules(graph, rules, needs_a_rule)?, derivatives::gradient)
    }

    /// The Jacobian's pattern as compressed rows, and the graph of its entries if there is one.
    fn nonzeros<'py>(&self, graph: &Object<'py>, rules: &Object<'py>, far: f64) -> PyResult<Bound<'py, PyTuple>> {
        let (py, (tape, rules)) = (graph.py(), self.with_rules(graph, rules, needs_a_rule)?);
        let too_dense = |why| PyValueError::new_err(format!("the function is too large: {why}"));
        let (pattern, entries) = py.detach(|| sparse::nonzeros(&tape, &rules, far)).map_err(too_dense)?;
        let [starts, columns] = [pattern.starts, pattern.columns].map(|numbers| PyArray1::from_vec(py, numbers));
        (starts, columns, entries.map(|tape| fields(py, tape)).transpose()?).into_pyobject(py)
    }
}

impl Signatures {
    pub fn tape(&self, graph: &Object<'_>) -> PyResult<Tape<u8>> {
        let fits = |opcode: u8, n: usize| {
            let (name, arity) = self.0.get(usize::from(opcode)).ok_or("has no known opcode")?;
            // The transforms go by what native code knows of an op.
            let arity = Op::from_code(opcode).map_or(*arity, Op::arity);
            if takes(opcode, arity, n) { Ok(()) } else { Err(format!("({name}) cannot take {n} operands")) }
        };
        read(graph, |n, constants, opcodes, offsets, operands| {
            Tape::checked(n, constants, opcodes, offsets, operands, fits)
        })
    }

    fn with_rules<'py>(
        &self,
        graph: &Object<'py>,
        rule_for: &Object<'py>,
        wanted: fn(u8) -> bool,
    ) -> PyResult<(Tape<u8>, Rules)> {
        let (tape, mut rules) = (self.tape(graph)?, Rules::default());
        for key in tape.ops().filter(|&(op, _)| wanted(op)).map(|(op, args)| (op, args.len())).collect::<FxHashSet<_>>()
        {
            if let Some(rule) = rule_for.call1(key)?.extract::<Option<Object<'py>>>()? {
                rules.insert(key, self.tape(&rule)?);
            }
        }
        Ok((tape, rules))
    }
}

fn transformed(
    py: Python<'_>,
    (tape, rules): (Tape<u8>, Rules),
    transform: fn(&Tape<u8>, &Rules) -> Result<Tape<u8>, String>,
) -> Fields<'_> {
    fields(py, py.detach(|| transform(&tape, &rules)?.within_limit()).map_err(bad_graph)?)
}

pub fn fields(py: Python<'_>, tape: Tape<u8>) -> Fields<'_> {
    let fields = PyDict::new(py);
    fields.set_item("n_inputs", tape.n_inputs() - tape.n_data())?;
    fields.set_item("n_data", tape.n_data())?;
    fields.set_item("outputs", PyArray1::from_slice(py, tape.outputs()))?;
    let (constants, opcodes, offsets, operands) = tape.into_arrays();
    fields.set_item("constants", PyArray1::from_vec(py, constants))?;
    fields.set_item("opcodes", PyArray1::from_vec(py, opcodes))?;
    fields.set_item("offsets", PyArray1::from_vec(py, offsets))?;
    fields.set_item("operands", PyArray1::from_vec(py, operands))?;
    Ok(fields)
}
