//! A graph that has been checked, which is the only kind that the engines accept.

use crate::ir::op::Op;

/// The most values, and the most operands, in a tape.
pub const MAX_VALUES: usize = 100_000_000;

/// Values are numbered: inputs, constants, then results in order.
///
/// Operands always precede their op, and their number fits it. `Tape::new` checks both and the fields are
/// private, so the passes may index unchecked.
#[derive(Clone, Debug)]
pub struct Tape {
    n_inputs: usize,
    constants: Vec<f64>,
    ops: Vec<Op>,
    offsets: Vec<u32>,
    operands: Vec<u32>,
    n_values: usize,
    /// How many of the last inputs are data, which get no gradient.
    n_data: usize,
    outputs: Vec<u32>,
}

/// One op of a tape.
#[derive(Clone, Copy, Debug)]
pub struct Step<'a> {
    pub op: Op,
    pub args: &'a [u32],
    /// The number of its first result.
    pub result: u32,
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
        let tape = Tape::of_any_size(n_inputs, constants, opcodes, offsets, operands, output)?;
        if tape.n_values.max(tape.operands.len()) > MAX_VALUES {
            return Err(format!("it has over {MAX_VALUES} values or operands"));
        }
        Ok(tape)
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
        let spans_all = offsets.first() == Some(&0) && offsets.last() == Some(&(operands.len() as u32));
        if offsets.len() != opcodes.len() + 1 || !spans_all {
            return Err("offsets must run from 0 to the number of operands, one more than the ops".into());
        }
        let mut n_values = n_inputs.saturating_add(constants.len());
        let mut ops = Vec::with_capacity(opcodes.len());
        for (i, (&opcode, span)) in opcodes.iter().zip(offsets.windows(2)).enumerate() {
            let &op = Op::ALL.get(opcode as usize).ok_or_else(|| format!("op {i} has no known opcode"))?;
            let args = operands.get(span[0] as usize..span[1] as usize).unwrap_or(&[]);
            let n = args.len();
            if n == 0 || op.arity().is_some_and(|arity| arity != n) || (op == Op::Dot && n % 2 == 1) {
                return Err(format!("op {i} ({op:?}) cannot take {n} operands"));
            }
            if let Some(arg) = args.iter().find(|&&arg| arg as usize >= n_values) {
                return Err(format!("op {i} reads value {arg} before it is computed"));
            }
            n_values = n_values.saturating_add(op.n_results(n));
            ops.push(op);
        }
        if output as usize >= n_values {
            return Err(format!("the output is value {output} of only {n_values}"));
        }
        Ok(Tape { n_inputs, constants, ops, offsets, operands, n_values, n_data: 0, outputs: vec![output] })
    }

    /// The same ops with other outputs, and with the last inputs as data.
    pub fn with(self, n_data: usize, outputs: Vec<u32>) -> Result<Tape, String> {
        if n_data > self.n_inputs || outputs.is_empty() || outputs.len() > MAX_VALUES {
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
    pub fn ops(&self) -> impl DoubleEndedIterator<Item = (Op, &[u32])> + ExactSizeIterator {
        self.ops.iter().zip(self.offsets.windows(2)).map(|(&op, span)| {
            // SAFETY: `new` took this very range of the operands.
            (op, unsafe { self.operands.get_unchecked(span[0] as usize..span[1] as usize) })
        })
    }

    pub fn steps(&self) -> impl Iterator<Item = Step<'_>> {
        self.ops().scan(self.n_leaves() as u32, |next, (op, args)| {
            let result = *next;
            *next += op.n_results(args.len()) as u32;
            Some(Step { op, args, result })
        })
    }

    pub fn steps_reversed(&self) -> impl Iterator<Item = Step<'_>> {
        self.ops().rev().scan(self.n_values as u32, |result, (op, args)| {
            *result -= op.n_results(args.len()) as u32;
            Some(Step { op, args, result: *result })
        })
    }
}
