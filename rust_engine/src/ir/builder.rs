//! A tape in the making, for the transforms.

use rustc_hash::FxHashMap;

use super::op::{Op, Opcode};
use super::tape::{MAX_VALUES, Step, Tape};

/// Constants turn up at any time, yet a tape numbers them before the results. So here they are marked with this bit.
const CONSTANT: u32 = 1 << 31;
pub const ZERO: u32 = CONSTANT;
pub const ONE: u32 = CONSTANT + 1;

/// Inputs keep their numbers, and the data among them are the last. Every other number is the builder's own.
pub struct Builder {
    n_inputs: usize,
    n_data: usize,
    constants: Vec<f64>,
    by_bits: FxHashMap<u64, u32>,
    opcodes: Vec<u8>,
    offsets: Vec<u32>,
    operands: Vec<u32>,
    /// For each result, the op that makes it.
    makers: Vec<u32>,
}

impl Builder {
    /// `n_inputs` counts the data too.
    pub fn new(n_inputs: usize, n_data: usize) -> Builder {
        let (constants, by_bits, opcodes, operands, makers) = Default::default();
        let mut builder = Builder { n_inputs, n_data, constants, by_bits, opcodes, offsets: vec![0], operands, makers };
        assert_eq!([0.0, 1.0].map(|c| builder.constant(c)), [ZERO, ONE]);
        builder
    }

    /// With the inputs and data of a tape, and `more_data` after them. Also returns the numbers of the tape's leaves.
    pub fn like<O: Opcode>(tape: &Tape<O>, more_data: usize) -> (Builder, Vec<u32>) {
        let mut builder = Builder::new(tape.n_inputs() + more_data, tape.n_data() + more_data);
        let leaves = (0..tape.n_inputs() as u32).chain(tape.constants().iter().map(|&c| builder.constant(c))).collect();
        (builder, leaves)
    }

    pub fn constant(&mut self, c: f64) -> u32 {
        *self.by_bits.entry(c.to_bits()).or_insert_with(|| {
            self.constants.push(c);
            CONSTANT + (self.constants.len() as u32 - 1)
        })
    }

    pub fn as_constant(&self, number: u32) -> Option<f64> {
        number.checked_sub(CONSTANT).map(|k| self.constants[k as usize])
    }

    /// The operands of the op that makes a value, if that is `op`.
    pub fn made_by(&self, op: Op, number: u32) -> Option<&[u32]> {
        let &maker = self.makers.get((number as usize).wrapping_sub(self.n_inputs))?;
        (self.opcodes[maker as usize] == op as u8).then(|| self.args(maker as usize))
    }

    fn args(&self, i: usize) -> &[u32] {
        &self.operands[self.offsets[i] as usize..self.offsets[i + 1] as usize]
    }

    /// Returns the first result.
    pub fn push(&mut self, op: impl Opcode, args: impl IntoIterator<Item = u32>) -> u32 {
        let (first, start) = (self.makers.len(), self.operands.len());
        self.operands.extend(args);
        self.makers.resize(first + op.n_results(self.operands.len() - start), self.opcodes.len() as u32);
        self.opcodes.push(op.code());
        self.offsets.push(self.operands.len() as u32);
        (self.n_inputs + first) as u32
    }

    /// Repeats a step of another tape. `numbers` has the builder's number for each earlier value, and gains the results'.
    pub fn copy<O: Opcode>(&mut self, Step { op, args, .. }: Step<O>, numbers: &mut Vec<u32>) {
        let first = self.push(op, args.iter().map(|&arg| numbers[arg as usize]));
        numbers.extend((first..).take(op.n_results(args.len())));
    }

    /// Repeats a whole rule on these inputs, and returns its outputs. `known` may give a value in place of an op of
    /// up to three operands.
    pub fn inline(
        &mut self,
        rule: &Tape<u8>,
        inputs: impl IntoIterator<Item = u32>,
        known: impl Fn(&mut Builder, u8, &[u32]) -> Option<u32>,
    ) -> Result<Vec<u32>, String> {
        let mut numbers: Vec<u32> = inputs.into_iter().collect();
        if numbers.len() != rule.n_inputs() {
            return Err(format!("a rule for {} values is given {}", rule.n_inputs(), numbers.len()));
        } else if self.operands.len() + rule.n_operands() > 2 * MAX_VALUES {
            return Err(format!("it would have over {MAX_VALUES} operands"));
        }
        numbers.extend(rule.constants().iter().map(|&c| self.constant(c)));
        for step in rule.steps() {
            let few = [0, 1, 2].map(|k| step.args.get(k).map_or(0, |&arg| numbers[arg as usize]));
            match few.get(..step.args.len()).and_then(|args| known(self, step.op, args)) {
                Some(value) => numbers.push(value),
                None => self.copy(step, &mut numbers),
            }
        }
        Ok(rule.outputs().iter().map(|&output| numbers[output as usize]).collect())
    }

    /// The tape, without the ops and constants that no output needs.
    pub fn finish(self, outputs: impl IntoIterator<Item = u32>) -> Tape<u8> {
        let (n_inputs, n_leaves) = (self.n_inputs, self.n_inputs + self.constants.len());
        let index = |number: u32| match number.checked_sub(CONSTANT) {
            Some(k) => n_inputs + k as usize,
            None if (number as usize) < n_inputs => number as usize,
            None => number as usize + self.constants.len(),
        };
        let (mut needed, mut kept) = (vec![false; n_leaves + self.makers.len()], vec![false; self.opcodes.len()]);
        let outputs: Vec<usize> = outputs.into_iter().map(index).collect();
        outputs.iter().copied().chain(0..n_inputs).for_each(|value| needed[value] = true);
        for (k, &maker) in self.makers.iter().enumerate().rev() {
            if needed[n_leaves + k] && !std::mem::replace(&mut kept[maker as usize], true) {
                self.args(maker as usize).iter().for_each(|&arg| needed[index(arg)] = true);
            }
        }
        needed[n_leaves..].iter_mut().zip(&self.makers).for_each(|(needed, &maker)| *needed = kept[maker as usize]);

        let count = |next: &mut u32, &needed: &bool| Some(std::mem::replace(next, *next + u32::from(needed)));
        let numbers: Vec<u32> = needed.iter().scan(0, count).collect();
        let (mut opcodes, mut offsets, mut operands) = (Vec::new(), vec![0], Vec::new());
        for i in (0..kept.len()).filter(|&i| kept[i]) {
            opcodes.push(self.opcodes[i]);
            operands.extend(self.args(i).iter().map(|&arg| numbers[index(arg)]));
            offsets.push(operands.len() as u32);
        }
        let constants = self.constants.iter().zip(&needed[n_inputs..]).filter(|(_, needed)| **needed).map(|(c, _)| *c);
        Tape::checked(n_inputs, constants.collect(), opcodes, offsets, operands, |_, _| Ok(()))
            .and_then(|tape| tape.with(self.n_data, outputs.iter().map(|&output| numbers[output]).collect()))
            .expect("a builder's operands precede their op")
    }
}
