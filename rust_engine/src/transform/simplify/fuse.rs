//! From a draft to a tape, without the ops that nothing reads, and with products inside the sums that read them.

use super::draft::{Draft, Value};
use super::merge::Seen;
use crate::census::{Event, count};
use crate::ir::op::Op;
use crate::ir::tape::{Tape, unrolled};
use crate::maths::lanes::Real;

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
    pub fn finish(mut self, mut outputs: Vec<u32>) -> Tape {
        self.seen = Seen::default();
        let [one, minus_one] = [1.0, -1.0].map(|c| self.new_constant(c));
        let mut readers = vec![Reader::Nothing; self.values.len()];
        outputs.iter().chain([&one]).for_each(|&number| readers[number as usize] = Reader::Others);
        let (n_ops, n_operands) = self.sweep_back(&mut readers);

        let (n_inputs, mut numbers) = (self.tape.n_inputs(), Vec::from_iter(0..self.values.len() as u32));
        let mut constants = Vec::with_capacity(self.tape.constants().len() + 16);
        let leaves = n_inputs..self.tape.n_leaves();
        for ((number, &reader), &c) in
            numbers[leaves.clone()].iter_mut().zip(&readers[leaves]).zip(self.tape.constants())
        {
            *number = (n_inputs + constants.len()) as u32;
            if reader != Reader::Nothing {
                constants.push(T::from_f64(c).to_f64());
            }
        }
        for &(number, c) in self.constants.iter().filter(|&&(number, _)| readers[number as usize] != Reader::Nothing) {
            numbers[number as usize] = (n_inputs + constants.len()) as u32;
            constants.push(c);
        }

        let (mut ops, mut offsets) = (Vec::with_capacity(n_ops), Vec::with_capacity(n_ops + 1));
        let (mut operands, mut next) = (Vec::with_capacity(n_operands), (n_inputs + constants.len()) as u32);
        offsets.push(0);
        for (number, &value) in self.values.iter().enumerate().skip(self.tape.n_leaves()) {
            let Value::Result(op) = value else { continue };
            let args = self.args(number as u32);
            ops.push(unrolled(
                args,
                #[inline(always)]
                |args| self.write(op, args, &numbers, [one, minus_one], &mut operands),
            ));
            offsets.push(operands.len() as u32);
            numbers[number] = next;
            if op == Op::Softmax {
                numbers[number..][..args.len()].iter_mut().zip(next..).for_each(|(number, new)| *number = new);
            }
            next += op.n_results(args.len()) as u32;
        }
        outputs.iter_mut().for_each(|output| *output = numbers[*output as usize]);
        self.tape.rewritten(constants, ops, offsets, operands, next as usize, outputs)
    }

    /// Adds an op's operands to those of the tape. Returns the op, which is a dot product if it has taken a term.
    #[inline(always)]
    fn write(&self, op: Op, args: &[u32], numbers: &[u32], units: [u32; 2], operands: &mut Vec<u32>) -> Op {
        let is_term = |&arg: &u32| self.value(arg) == Value::Term;
        if !matches!(op, Op::Add | Op::Sub | Op::Sum) || !args.iter().any(is_term) {
            operands.extend(args.iter().map(|&arg| numbers[arg as usize]));
            return op;
        }
        for side in 0..2 {
            operands.extend(args.iter().enumerate().map(|(k, arg)| {
                let unit = units[usize::from(op == Op::Sub && k == 1)];
                numbers[if is_term(arg) { self.args(*arg)[side] } else { [*arg, unit][side] } as usize]
            }));
        }
        Op::Dot
    }

    /// Finds each value's readers, and drops or fuses its op. Returns the number of ops left, and room for their operands.
    fn sweep_back(&mut self, readers: &mut Vec<Reader>) -> (usize, usize) {
        let (mut n_ops, mut n_operands) = (0, 0);
        for number in (self.tape.n_leaves() as u32..self.values.len() as u32).rev() {
            let Value::Result(op) = self.value(number) else { continue };
            let (reader, n) = (readers[number as usize], self.span(number).len());
            let unread = || readers[number as usize..][..op.n_results(n)].iter().all(|&r| r == Reader::Nothing);
            if reader == Reader::Nothing && self.on.prune && unread() {
                count(Event::Pruned);
                self.values[number as usize] = Value::Given;
                continue;
            } else if op == Op::Mul && self.on.fuse && self.fuse(number, reader, readers) {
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
                (Op::Add, &[a, b]) => [a, b].into_iter().for_each(|arg| read(arg, Reader::Sum)),
                (Op::Sum, args) => args.iter().for_each(|&arg| read(arg, Reader::Sum)),
                // Of two products one would be rounded and the other not, and `x * x - y * y` could change sign.
                (Op::Sub, &[a, b]) if [self.value(a), self.value(b)] != [Value::Result(Op::Mul); 2] => {
                    read(a, Reader::Minuend);
                    read(b, Reader::Subtrahend);
                }
                (_, args) => {
                    let readers = &mut readers[..];
                    unrolled(
                        args,
                        #[inline(always)]
                        |args| args.iter().for_each(|&arg| readers[arg as usize] = Reader::Others),
                    );
                }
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
