//! From nodes to machine code, with registers allotted on the way.
//!
//! A value is stored only when its register is needed, and the register taken is the one read furthest ahead.

use super::calls::IN_REGISTERS;
use super::x86::{Arithmetic, Emitter, Register, Source};
use crate::backend::Frame;
use crate::backend::flow::{Flow, Instruction, Kind};
use crate::ir::op::Op;

const N_REGISTERS: usize = 16;
const NOWHERE: u32 = u32::MAX;
const NO_REGISTER: Register = u8::MAX;

/// `size` is an element's bytes, `width` the lanes in a vector, and `address` is `calls::address`.
pub fn translate(
    flow: &Flow,
    inputs: &[u32],
    first: usize,
    size: usize,
    width: usize,
    address: fn(Kind, usize) -> usize,
) -> (Vec<u8>, Frame) {
    let mut values = vec![Value { slot: NOWHERE, register: NO_REGISTER, reads: 0 }; flow.len()];
    flow.operands().iter().chain(&flow.results).for_each(|&node| values[node as usize].reads += 1);

    // For each value, the nodes that read it, last to first. So the count of reads left finds the next.
    let (mut starts, mut end) = (Vec::with_capacity(flow.len()), 0);
    let mut constants = Vec::new();
    for (node, value) in (0..).zip(&mut values) {
        end += value.reads;
        starts.push(end);
        match (flow.kind(node), flow.constant(node)) {
            (Kind::Input, _) => value.slot = inputs[node as usize],
            (_, Some(c)) if value.reads > 0 => {
                value.slot = (first + constants.len()) as u32;
                constants.push(c);
            }
            _ => {}
        }
    }
    let mut readers = vec![0; end as usize];
    let mut read = |node: u32, reader: u32| {
        starts[node as usize] -= 1;
        readers[starts[node as usize] as usize] = reader;
    };
    for node in flow.computed() {
        flow.args(node).iter().for_each(|&arg| read(arg, node));
    }
    flow.results.iter().for_each(|&node| read(node, NOWHERE));

    let mut translator = Translator {
        flow,
        out: Emitter::new(size, 8 * flow.operands().len()),
        values,
        starts,
        readers,
        holds: [NOWHERE; N_REGISTERS],
        next_read: [0; N_REGISTERS],
        free: u16::MAX,
        locked: 0,
        end: (first + constants.len()) as u32,
        width,
        address,
    };
    for instruction in flow.instructions() {
        match instruction {
            Instruction::Dot { terms, y } => translator.dot(terms, y),
            Instruction::Unary { op, a, y, slope } => translator.call(Kind::Apply(op), &[a], None, &[y, slope]),
            Instruction::Binary { op: Op::Div, a, b, y } => {
                let to = translator.combine(Arithmetic::Div, a, b);
                translator.define(y, to);
            }
            Instruction::Binary { op, a, b, y } => translator.call(Kind::Apply(op), &[a, b], None, &[y]),
            Instruction::Select { condition, then, otherwise, y } => {
                translator.call(Kind::Apply(Op::Where), &[condition, then, otherwise], None, &[y])
            }
            Instruction::Pullback { op, a, b, y, g, shares } => {
                translator.call(Kind::Pullback(op), &[a, b, y, g], None, &shares)
            }
            Instruction::Row { op, terms, y, row } => translator.call(Kind::Apply(op), terms, Some(row), y.as_slice()),
        }
    }
    translator.spill_all();
    let results = flow.results.iter().map(|&node| translator.values[node as usize].slot).collect();
    (translator.out.finish(), Frame { first, constants, end: translator.end as usize, results })
}

/// While it has reads left, it is in its slot, or its register, or both.
#[derive(Clone, Copy)]
struct Value {
    slot: u32,
    reads: u32,
    register: Register,
}

struct Translator<'a> {
    flow: &'a Flow,
    out: Emitter,
    values: Vec<Value>,
    starts: Vec<u32>,
    readers: Vec<u32>,
    /// For each register, its node and the node that reads it next.
    holds: [u32; N_REGISTERS],
    next_read: [u32; N_REGISTERS],
    /// Sets of registers: those that hold nothing, and those that must not be taken now.
    free: u16,
    locked: u16,
    /// The first slot that is not taken.
    end: u32,
    width: usize,
    address: fn(Kind, usize) -> usize,
}

impl Translator<'_> {
    /// A register for a result. It is locked until `define` or `release`.
    fn take(&mut self) -> Register {
        if self.free == 0 {
            let open = (0..N_REGISTERS).filter(|register| self.locked >> register & 1 == 0);
            self.spill(open.max_by_key(|&register| self.next_read[register]).expect("few are locked") as Register);
        }
        let register = self.free.trailing_zeros() as Register;
        (self.free, self.locked) = (self.free ^ 1 << register, self.locked | 1 << register);
        register
    }

    fn release(&mut self, register: Register) {
        (self.free, self.locked) = (self.free | 1 << register, self.locked & !(1 << register));
    }

    fn define(&mut self, node: u32, register: Register) {
        (self.free, self.locked) = (self.free & !(1 << register), self.locked & !(1 << register));
        (self.holds[register as usize], self.values[node as usize].register) = (node, register);
        self.review(node);
    }

    /// Frees a node's register if nothing reads it any more.
    fn review(&mut self, node: u32) {
        let value = &mut self.values[node as usize];
        match (value.register, value.reads) {
            (NO_REGISTER, _) => {}
            (register, 0) => {
                value.register = NO_REGISTER;
                self.release(register);
            }
            (register, reads) => {
                self.next_read[register as usize] = self.readers[(self.starts[node as usize] + reads - 1) as usize];
            }
        }
    }

    /// Counts a read. The register may be taken for the result of the same instruction.
    fn done(&mut self, node: u32) {
        self.values[node as usize].reads -= 1;
        self.review(node);
    }

    /// Makes sure that a register's value is in memory.
    fn save(&mut self, register: Register) {
        let value = &mut self.values[self.holds[register as usize] as usize];
        if value.slot == NOWHERE {
            (value.slot, self.end) = (self.end, self.end + 1);
            self.out.look_at(value.slot);
            self.out.store(value.slot, register);
        }
    }

    fn spill(&mut self, register: Register) {
        self.save(register);
        self.values[self.holds[register as usize] as usize].register = NO_REGISTER;
        self.release(register);
    }

    fn spill_all(&mut self) {
        while self.free != u16::MAX {
            self.spill(self.free.trailing_ones() as Register);
        }
    }

    fn source(&self, node: u32) -> Source {
        match self.values[node as usize] {
            Value { register: NO_REGISTER, slot, .. } => Source::Memory(slot),
            Value { register, .. } => Source::Register(register),
        }
    }

    fn in_register(&mut self, node: u32) -> Register {
        if let Source::Register(register) = self.source(node) {
            return register;
        }
        let register = self.take();
        self.out.load(register, self.source(node));
        self.define(node, register);
        register
    }

    /// `a op b`, in a register that is locked.
    fn combine(&mut self, op: Arithmetic, a: u32, b: u32) -> Register {
        let (left, right) = (self.in_register(a), self.source(b));
        self.done(a);
        self.done(b);
        let to = self.take(); // if this spills an operand, its register still holds it for one instruction
        self.out.arithmetic(op, to, left, right);
        to
    }

    /// A product's factors, with the one that is in a register, or more worth having there, first.
    fn ordered(&self, [a, b]: [u32; 2]) -> [u32; 2] {
        let worth = |node: u32| (self.values[node as usize].register != NO_REGISTER, self.values[node as usize].reads);
        if worth(b) > worth(a) { [b, a] } else { [a, b] }
    }

    /// Adds a term to a locked register, or starts a sum in a new one.
    fn add_term(&mut self, sum: Option<Register>, term @ [a, b]: [u32; 2]) -> Register {
        let unit = b == self.flow.one || b == self.flow.minus_one;
        let to = match sum {
            Some(sum) if unit => {
                let op = if b == self.flow.one { Arithmetic::Add } else { Arithmetic::Sub };
                self.out.arithmetic(op, sum, sum, self.source(a));
                sum
            }
            Some(sum) => {
                let [a, b] = self.ordered(term);
                let left = self.in_register(a);
                self.out.mul_add(sum, left, self.source(b));
                sum
            }
            None if b == self.flow.one => {
                let from = self.source(a);
                self.done(a);
                self.done(b);
                let to = match from {
                    Source::Register(from) if self.free >> from & 1 == 1 => {
                        (self.free, self.locked) = (self.free ^ 1 << from, self.locked | 1 << from);
                        from
                    }
                    _ => self.take(),
                };
                self.out.load(to, from);
                return to;
            }
            None => {
                let [a, b] = self.ordered(term);
                return self.combine(Arithmetic::Mul, a, b);
            }
        };
        self.done(a);
        self.done(b);
        to
    }

    fn dot(&mut self, terms: &[[u32; 2]], node: u32) {
        const SHORT: usize = 8;
        let (flow, mut sums) = (self.flow, [None; 4]);
        if let &[term] = terms {
            sums[0] = Some(self.add_term(None, term));
        } else if terms.len() <= SHORT {
            // The term whose factors were computed last goes last, so that the others do not wait for it.
            let sorted = &mut [[0; 2]; SHORT][..terms.len()];
            sorted.copy_from_slice(terms);
            let age = |node: u32| if flow.kind(node) == Kind::Constant { 0 } else { node };
            let last = (0..sorted.len()).max_by_key(|&k| age(sorted[k][0]).max(age(sorted[k][1])));
            sorted.swap(last.unwrap_or_default(), terms.len() - 1);
            if let [[_, first], [_, second], ..] = *sorted
                && (first, second) == (flow.minus_one, flow.one)
            {
                sorted.swap(0, 1);
            }
            sorted.iter().for_each(|&term| sums[0] = Some(self.add_term(sums[0], term)));
        } else {
            terms.iter().enumerate().for_each(|(k, &term)| sums[k % 4] = Some(self.add_term(sums[k % 4], term)));
        }
        for (to, from) in [(0, 1), (2, 3), (0, 2)] {
            if let (Some(to), Some(from)) = (sums[to], sums[from]) {
                self.out.arithmetic(Arithmetic::Add, to, to, Source::Register(from));
                self.release(from);
            }
        }
        self.define(node, sums[0].expect("a dot product has a term"));
    }

    /// The `returned` nodes come back in registers, and those from `first_of_row` on in memory.
    #[inline(always)]
    fn call(&mut self, kind: Kind, args: &[u32], first_of_row: Option<u32>, returned: &[u32]) {
        let (has_row, width) = (first_of_row.is_some(), self.width);
        let length = args.len().next_multiple_of(width) as u32;
        let row = self.end.next_multiple_of(width as u32);
        if has_row {
            self.end = row + if args.len() > IN_REGISTERS { 2 * length } else { length };
        }

        if args.len() > IN_REGISTERS {
            for (slot, &arg) in (row + length..).zip(args) {
                let register = self.in_register(arg);
                self.out.store(slot, register);
                self.done(arg);
            }
            self.spill_all();
        } else {
            let mut from = [Source::Register(0); IN_REGISTERS];
            from.iter_mut().zip(args).for_each(|(from, &arg)| *from = self.source(arg));
            args.iter().for_each(|&arg| self.done(arg));
            self.spill_all();
            self.shuffle(&mut from[..args.len()]);
        }
        if has_row {
            self.out.row_arguments(row, args.len());
        }
        self.out.call((self.address)(kind, args.len()));

        returned.iter().zip(0..).for_each(|(&node, register)| self.define(node, register));
        if let Some(first) = first_of_row {
            let results = &mut self.values[first as usize..][..args.len()];
            results.iter_mut().zip(row..).for_each(|(value, slot)| value.slot = slot);
        }
    }

    /// Moves `from[k]` to register `k`. Any other register may be overwritten.
    fn shuffle(&mut self, from: &mut [Source]) {
        for k in 0..from.len() {
            let (to, later) = (Source::Register(k as Register), k + 1..from.len());
            if from[k] != to && from[later.clone()].contains(&to) {
                let mut others = (IN_REGISTERS as Register..).filter(|&r| !from.contains(&Source::Register(r)));
                let aside = others.next().expect("the range has no end");
                self.out.load(aside, to);
                from[later].iter_mut().filter(|from| **from == to).for_each(|from| *from = Source::Register(aside));
            }
            self.out.load(k as Register, from[k]);
        }
    }
}
