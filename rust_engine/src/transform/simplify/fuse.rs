//! From a draft to a tape, without the ops that nothing reads, and with products inside the sums that read them.

use super::draft::{Draft, Value};
use crate::census::{Event, count};
use crate::ir::op::Op;
use crate::ir::tape::Tape;
use crate::maths::lanes::Real;
use crate::techniques::Techniques;

/// What reads a value.
#[derive(Clone, Copy, PartialEq)]
enum Reader {
    Nothing,
    /// One op alone, which could take a product as a term.
    Sum,
    Minuend,
    Subtrahend,
    Others,
}

impl<T: Real> Draft<'_, T> {
    pub fn finish(mut self, mut outputs: Vec<u32>, on: Techniques) -> Tape {
        let [one, minus_one] = [1.0, -1.0].map(|c| self.new_constant(c));
        let mut readers = vec![Reader::Nothing; self.values.len()];
        outputs.iter().chain([&one]).for_each(|&number| readers[number as usize] = Reader::Others);
        let (n_ops, n_operands) = self.sweep_back(&mut readers, on);

        let (n_inputs, mut numbers) = (self.tape.n_inputs(), Vec::from_iter(0..self.values.len() as u32));
        let mut constants = Vec::with_capacity(self.tape.constants().len() + 16);
        for number in n_inputs..self.values.len() {
            if self.values[number] == Value::Constant && readers[number] != Reader::Nothing {
                numbers[number] = (n_inputs + constants.len()) as u32;
                constants.extend(self.constant(number as u32));
            }
        }

        let (mut ops, mut offsets) = (Vec::with_capacity(n_ops), Vec::with_capacity(n_ops + 1));
        let (mut operands, mut next) = (Vec::with_capacity(n_operands), (n_inputs + constants.len()) as u32);
        offsets.push(0);
        for number in self.tape.n_leaves()..self.values.len() {
            let Value::Result(mut op) = self.values[number] else { continue };
            let (args, is_term) = (self.args(number as u32), |&arg: &u32| self.value(arg) == Value::Term);
            if matches!(op, Op::Add | Op::Sub | Op::Sum) && args.iter().any(is_term) {
                let start = operands.len();
                operands.resize(start + 2 * args.len(), 0);
                for (k, arg) in args.iter().enumerate() {
                    let unit = if op == Op::Sub && k == 1 { minus_one } else { one };
                    let factors = if is_term(arg) { self.args(*arg) } else { &[*arg, unit] };
                    operands[start + k] = numbers[factors[0] as usize];
                    operands[start + args.len() + k] = numbers[factors[1] as usize];
                }
                op = Op::Dot;
            } else {
                operands.extend(args.iter().map(|&arg| numbers[arg as usize]));
            }
            ops.push(op);
            offsets.push(operands.len() as u32);
            numbers[number] = next;
            (1..op.n_results(args.len())).for_each(|k| numbers[number + k] = next + k as u32);
            next += op.n_results(args.len()) as u32;
        }
        outputs.iter_mut().for_each(|output| *output = numbers[*output as usize]);
        self.tape.rewritten(constants, ops, offsets, operands, next as usize, outputs)
    }

    /// Finds each value's readers, and drops or fuses its op. Returns the number of ops left, and room for their operands.
    fn sweep_back(&mut self, readers: &mut Vec<Reader>, on: Techniques) -> (usize, usize) {
        let (mut n_ops, mut n_operands) = (0, 0);
        for number in (self.tape.n_leaves() as u32..self.values.len() as u32).rev() {
            let Value::Result(op) = self.value(number) else { continue };
            let (reader, n) = (readers[number as usize], self.span(number).len());
            let unread = || readers[number as usize..][..op.n_results(n)].iter().all(|&r| r == Reader::Nothing);
            if reader == Reader::Nothing && on.prune && unread() {
                count(Event::Pruned);
                self.values[number as usize] = Value::Given;
                continue;
            } else if op == Op::Mul && on.fuse && self.fuse(number, reader, readers) {
                self.values[number as usize] = Value::Term;
            } else {
                n_ops += 1;
                n_operands += if matches!(op, Op::Add | Op::Sub | Op::Sum) { 2 * n } else { n };
            }
            let mut read = |arg: u32, by: Reader| {
                let reader = &mut readers[arg as usize];
                *reader = if *reader == Reader::Nothing { by } else { Reader::Others };
            };
            match (op, self.args(number)) {
                (Op::Add | Op::Sum, args) => args.iter().for_each(|&arg| read(arg, Reader::Sum)),
                // Of two products one would be rounded and the other not, and `x * x - y * y` could change sign.
                (Op::Sub, &[a, b]) if [a, b].map(|arg| self.value(arg)) != [Value::Result(Op::Mul); 2] => {
                    read(a, Reader::Minuend);
                    read(b, Reader::Subtrahend);
                }
                (_, args) => args.iter().for_each(|&arg| readers[arg as usize] = Reader::Others),
            }
        }
        (n_ops, n_operands)
    }

    /// Whether a product becomes a term of its reader. One that is subtracted needs a constant factor to take the sign.
    #[inline(always)]
    fn fuse(&mut self, product: u32, reader: Reader, readers: &mut Vec<Reader>) -> bool {
        count(match reader {
            Reader::Nothing | Reader::Others => return false,
            Reader::Sum => Event::FusedIntoSum,
            Reader::Minuend => {
                readers[self.new_constant(-1.0) as usize] = Reader::Others;
                Event::FusedMinuend
            }
            Reader::Subtrahend => {
                let weight = self.span(product).rev().find_map(|k| Some((k, self.constant(self.operands[k])?)));
                let Some((k, c)) = weight else { return false };
                self.operands[k] = self.new_constant(-c);
                readers.resize(self.values.len(), Reader::Nothing);
                Event::FusedSubtrahend
            }
        });
        true
    }
}
