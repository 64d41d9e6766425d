//! A graph that has been checked, which is the only kind that the engines accept.

use std::ops::Range;

use super::op::{Op, Opcode};
use crate::backend::verify;

/// The most values, and the most operands, in a tape.
pub const MAX_VALUES: usize = 100_000_000;

/// Values are numbered: inputs, constants, then results in order.
///
/// Operands always precede their op, and their number fits it. Every constructor that takes a graph from outside
/// checks both and the fields are private, so the passes may index unchecked.
#[derive(Clone, Debug)]
pub struct Tape<O = Op> {
    n_inputs: usize,
    constants: Vec<f64>,
    ops: Vec<O>,
    offsets: Vec<u32>,
    operands: Vec<u32>,
    n_values: usize,
    /// How many of the last inputs are data, which get no gradient.
    n_data: usize,
    outputs: Vec<u32>,
}

/// One op of a tape.
#[derive(Clone, Copy, Debug)]
pub struct Step<'a, O = Op> {
    pub op: O,
    pub args: &'a [u32],
    /// The number of its first result.
    pub result: u32,
}

impl<O: Opcode> Step<'_, O> {
    pub fn results(self) -> Range<usize> {
        self.result as usize..self.result as usize + self.op.n_results(self.args.len())
    }
}

/// Calls `body` on the operands. Most ops have few, and a loop takes longer to start than to go through those. So a
/// body that is inlined gets a copy for each such number, in which its loops are unrolled.
#[inline(always)]
pub fn unrolled<R>(args: &[u32], mut body: impl FnMut(&[u32]) -> R) -> R {
    match *args {
        [a, b] => body(&[a, b]),
        [a] => body(&[a]),
        [a, b, c, d] => body(&[a, b, c, d]),
        _ => body(args),
    }
}

/// Whether an op can have `n` operands. Those of a dot product come in pairs.
#[inline(always)]
pub fn takes(opcode: u8, arity: Option<usize>, n: usize) -> bool {
    let paired = opcode == Op::Dot as u8 || opcode == Op::SafeDot as u8;
    arity.map_or(n > 0 && (n.is_multiple_of(2) || !paired), |arity| n == arity)
}

#[inline(always)]
fn fits(op: Op, n: usize) -> Result<(), String> {
    if takes(op as u8, op.arity(), n) { Ok(()) } else { Err(format!("({}) cannot take {n} operands", op.name())) }
}

impl Tape<u8> {
    /// The same tape for an engine, if native code knows all its ops.
    pub fn native(self) -> Result<Tape, String> {
        let Tape { n_inputs, constants, ops, offsets, operands, n_data, outputs, .. } = self;
        Tape::of_any_size(n_inputs, constants, &ops, offsets, operands, 0)?.with(n_data, outputs)
    }

    /// The constants, opcodes, offsets and operands.
    pub fn into_arrays(self) -> (Vec<f64>, Vec<u8>, Vec<u32>, Vec<u32>) {
        (self.constants, self.ops, self.offsets, self.operands)
    }
}

impl Tape {
    /// Op `i` is `opcodes[i]` of `operands[offsets[i]..offsets[i + 1]]`. The error says what is wrong.
    pub fn new(
        n_inputs: usize,
        constants: Vec<f64>,
        opcodes: &[u8],
        offsets: Vec<u32>,
        operands: Vec<u32>,
        output: u32,
    ) -> Result<Tape, String> {
        Tape::of_any_size(n_inputs, constants, opcodes, offsets, operands, output)?.within_limit()
    }

    /// `new` without the limit on size, for a tape made from one within it, which may be a few times longer.
    pub(crate) fn of_any_size(
        n_inputs: usize,
        constants: Vec<f64>,
        opcodes: &[u8],
        offsets: Vec<u32>,
        operands: Vec<u32>,
        output: u32,
    ) -> Result<Tape, String> {
        if let Some(i) = opcodes.iter().position(|&opcode| Op::from_code(opcode).is_none()) {
            return Err(format!("op {i} has no known opcode"));
        }
        let ops = opcodes.iter().map(|&opcode| Op::of(opcode)).collect();
        Tape::checked(n_inputs, constants, ops, offsets, operands, fits)?.with(0, vec![output])
    }

    /// A pass's new tape, with the inputs and data of this one. Like a back end's code, it is checked only if the
    /// verifier is on. The offsets always are, as `ops` relies on them.
    pub(crate) fn rewritten(
        &self,
        constants: Vec<f64>,
        ops: Vec<Op>,
        offsets: Vec<u32>,
        operands: Vec<u32>,
        n_values: usize,
        outputs: Vec<u32>,
    ) -> Tape {
        assert!(offsets.is_sorted() && offsets.last() == Some(&(operands.len() as u32)));
        let Tape { n_inputs, n_data, .. } = *self;
        let tape = Tape { n_inputs, constants, ops, offsets, operands, n_values, n_data, outputs };
        if verify::is_on() {
            let Tape { constants, ops, offsets, operands, outputs, .. } = tape.clone();
            let checked = Tape::checked(n_inputs, constants, ops, offsets, operands, fits);
            assert_eq!(checked.and_then(|tape| tape.with(n_data, outputs)).map(|tape| tape.n_values), Ok(n_values));
        }
        tape
    }
}

impl<O: Opcode> Tape<O> {
    /// A tape with no output yet. `fits` says what is wrong with an op of so many operands.
    pub(crate) fn checked(
        n_inputs: usize,
        constants: Vec<f64>,
        ops: Vec<O>,
        offsets: Vec<u32>,
        operands: Vec<u32>,
        fits: impl Fn(O, usize) -> Result<(), String>,
    ) -> Result<Self, String> {
        let spans_all = offsets.first() == Some(&0) && offsets.last() == Some(&(operands.len() as u32));
        if offsets.len() != ops.len() + 1 || !spans_all {
            return Err("offsets must run from 0 to the number of operands, one more than the ops".into());
        }
        let mut n_values = n_inputs.saturating_add(constants.len());
        for (i, (&op, span)) in ops.iter().zip(offsets.windows(2)).enumerate() {
            let args = operands.get(span[0] as usize..span[1] as usize);
            let args = args.ok_or_else(|| format!("the offsets of op {i} are out of order"))?;
            fits(op, args.len()).map_err(|fault| format!("op {i} {fault}"))?;
            // With no early exit, the first search runs in vectors.
            let known = n_values.min(u32::MAX as usize) as u32;
            if unrolled(args, |args| args.iter().fold(false, |late, &arg| late | (arg >= known)))
                && let Some(arg) = args.iter().find(|&&arg| arg >= known)
            {
                return Err(format!("op {i} reads value {arg} before it is computed"));
            }
            n_values = n_values.saturating_add(op.n_results(args.len()));
        }
        Ok(Tape { n_inputs, constants, ops, offsets, operands, n_values, n_data: 0, outputs: Vec::new() })
    }

    pub fn within_limit(self) -> Result<Self, String> {
        match self.n_values.max(self.operands.len()) {
            ..=MAX_VALUES => Ok(self),
            n => Err(format!("it has {n} values or operands, and the limit is {} million", MAX_VALUES / 1_000_000)),
        }
    }

    /// The same ops with other outputs, and with the last inputs as data.
    pub fn with(self, n_data: usize, outputs: Vec<u32>) -> Result<Self, String> {
        if outputs.is_empty() {
            return Err("it has no output".into());
        } else if n_data > self.n_inputs || outputs.len() > MAX_VALUES {
            return Err(format!("it cannot have {n_data} data and {} outputs", outputs.len()));
        }
        match outputs.iter().find(|&&output| output as usize >= self.n_values) {
            Some(output) => Err(format!("an output is value {output} of only {}", self.n_values)),
            None => Ok(Tape { n_data, outputs, ..self }),
        }
    }

    pub fn n_data(&self) -> usize {
        self.n_data
    }

    pub fn outputs(&self) -> &[u32] {
        &self.outputs
    }

    pub fn n_inputs(&self) -> usize {
        self.n_inputs
    }

    /// The number of inputs and constants.
    pub fn n_leaves(&self) -> usize {
        self.n_inputs + self.constants.len()
    }

    pub fn n_values(&self) -> usize {
        self.n_values
    }

    pub fn n_operands(&self) -> usize {
        self.operands.len()
    }

    /// Its operands, leaves and outputs, which roughly tell how long a point takes.
    pub fn work(&self) -> usize {
        self.n_operands() + self.n_leaves() + self.outputs.len()
    }

    pub fn constants(&self) -> &[f64] {
        &self.constants
    }

    /// What value `number` is, if it is a constant.
    pub fn constant(&self, number: u32) -> Option<f64> {
        self.constants.get((number as usize).wrapping_sub(self.n_inputs)).copied()
    }

    /// The first output, which is the only one for a plain engine.
    pub fn output(&self) -> u32 {
        self.outputs[0]
    }

    /// Each op with its operands.
    #[inline(always)]
    pub fn ops(&self) -> impl DoubleEndedIterator<Item = (O, &[u32])> + ExactSizeIterator {
        let operands = &self.operands[..];
        self.ops.iter().zip(self.offsets.windows(2)).map(move |(&op, span)| {
            // SAFETY: every constructor checks that the offsets are in order and within the operands.
            (op, unsafe { operands.get_unchecked(span[0] as usize..span[1] as usize) })
        })
    }

    #[inline(always)]
    pub fn steps(&self) -> impl Iterator<Item = Step<'_, O>> {
        self.ops().scan(self.n_leaves() as u32, |next, (op, args)| {
            let result = *next;
            *next += op.n_results(args.len()) as u32;
            Some(Step { op, args, result })
        })
    }

    #[inline(always)]
    pub fn steps_reversed(&self) -> impl Iterator<Item = Step<'_, O>> {
        self.ops().rev().scan(self.n_values as u32, |result, (op, args)| {
            *result -= op.n_results(args.len()) as u32;
            Some(Step { op, args, result: *result })
        })
    }
}
