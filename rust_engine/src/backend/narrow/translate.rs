//! From nodes to machine code, in one pass.

use super::calls::IN_REGISTERS;
use super::inline::{CONSTANTS, is_inline};
use super::registers::Registers;
use super::slots::Slots;
use super::x86::{Emitter, RDI, RDX, Register, Source};
use super::{Code, Form, Part, Width};
use crate::backend::Frame;
use crate::backend::flow::{Flow, Instruction, Kind};
use crate::backend::memory::with_room;
use crate::census::count_op;

/// A value's *depth* is roughly how long it must be waited for. A dot product adds 1, and other ops add these.
const INLINE_DEPTH: u32 = 3;
const CALL_DEPTH: u32 = 12;

/// A segment of so few nodes gains less from the registers that calls preserve than it takes to save them.
const SHORT_SEGMENT: usize = 32;

pub struct Translator<'a> {
    pub flow: &'a Flow,
    pub form: Form,
    pub regs: Registers,
}

pub fn translate(form: Form, flow: &Flow, part: Part, first: usize, recycle: bool) -> (Code<Vec<u8>>, Frame) {
    let (reads, exports) = part.reads(flow);
    let mut bytes = with_room(form.size * flow.constants().len() + 8 * reads.len() + 32 * part.ends.len() + 256);
    for &c in flow.constants().iter().chain(&CONSTANTS) {
        if form.size == 8 { bytes.extend(c.to_le_bytes()) } else { bytes.extend((c as f32).to_le_bytes()) }
    }
    let (out, slots) = (Emitter::new(form, bytes), Slots::new(first as u32, recycle));
    let mut translator = Translator { flow, form, regs: Registers::new(form, flow, part.slots, &reads, out, slots) };
    let (mut entries, mut results, mut exports, mut start) = (Vec::new(), Vec::new(), exports.iter().peekable(), 0);
    for end in part.ends.iter().map(|&end| end as usize) {
        entries.push(translator.regs.out.enter(end - start > SHORT_SEGMENT));
        for (position, &node) in (start..).zip(&part.order[start..end]) {
            match flow.instruction(node) {
                Instruction::Dot { terms, y } => translator.dot(terms, y),
                Instruction::Shares { terms, first } => {
                    count_op(form.backend(), flow.kind(node));
                    translator.shares(terms, first)
                }
                Instruction::Row { terms, y, row, .. } => translator.row(flow.kind(node), terms, y, row),
                _ => translator.apply(flow.kind(node), flow.args(node), node),
            }
            translator.regs.pinned = 0;
            while let Some(export) = exports.next_if(|export| export.after == position) {
                translator.store(export.node, export.slot);
            }
        }
        translator.regs.spill_all();
        if entries.len() == part.ends.len() {
            results.extend(flow.results.iter().map(|&node| translator.regs.result(node)));
        }
        translator.regs.out.leave();
        start = end;
    }
    let frame = Frame { first, constants: Vec::new(), end: translator.regs.slots.end as usize, results };
    (Code { form, bytes: translator.regs.out.finish(), entries }, frame)
}

impl Translator<'_> {
    fn deepest(&self, args: &[u32]) -> u32 {
        args.iter().fold(0, |depth, &arg| depth.max(self.regs.depth(arg)))
    }

    /// Copies a value to a slot that is not its own.
    fn store(&mut self, node: u32, slot: u32) {
        let register = self.regs.consume_register(node);
        self.regs.out.store(slot, register);
        self.regs.pinned = 0;
    }

    /// An op with one result or two, from the node `y` on. A call leaves the second in a slot.
    fn apply(&mut self, kind: Kind, args: &[u32], y: u32) {
        count_op(self.form.backend(), kind);
        let depth = self.deepest(args);
        if is_inline(kind) {
            let results = self.inline(kind, args, y);
            args.iter().for_each(|&arg| self.regs.done(arg));
            for (node, register) in (y..).zip(results) {
                register.inspect(|&register| self.regs.define(node, register, depth + INLINE_DEPTH));
            }
            return;
        }
        match *args {
            [a] => self.pass_in_registers(&[a]), // the usual case, which needs no loops
            _ => self.pass_in_registers(args),
        }
        if kind.n_results(args.len()) == 2 {
            let slot = self.regs.define_in_slot(y + 1, depth + CALL_DEPTH);
            self.regs.out.point(RDI, slot);
        }
        self.regs.out.call((self.form.address)(kind, args.len()));
        self.regs.define(y, 0, depth + CALL_DEPTH);
    }

    /// An op with a result for each term, from the node `row` on, and perhaps the value `y`.
    fn row(&mut self, kind: Kind, terms: &[u32], y: Option<u32>, row: u32) {
        count_op(self.form.backend(), kind);
        let (n, depth, width) = (terms.len(), self.deepest(terms) + 2 * CALL_DEPTH, self.form.slots_in_vector());
        let first = self.regs.slots.take_row(n, width);
        if n <= IN_REGISTERS {
            self.pass_in_registers(terms);
        } else {
            self.pass_in_memory(terms);
        }
        self.regs.out.point(RDI, first);
        self.regs.out.count(n);
        self.regs.out.call((self.form.address)(kind, n));
        (0..n as u32).for_each(|k| self.regs.define_in_row(row + k, first + k, depth));
        y.inspect(|&y| self.regs.define(y, 0, depth));
    }

    /// Empties the registers, and puts the operands of a call in the first ones.
    #[inline(always)]
    fn pass_in_registers(&mut self, args: &[u32]) {
        let from = &mut [Source::Register(0); IN_REGISTERS][..args.len()];
        from.iter_mut().zip(args).for_each(|(from, &arg)| *from = self.regs.source(arg));
        args.iter().for_each(|&arg| self.regs.read(arg));
        self.regs.spill_all();
        for k in 0..from.len() {
            let (to, later) = (Source::Register(k as Register), k + 1..from.len());
            if from[k] != to && from[later.clone()].contains(&to) {
                let mut others = (IN_REGISTERS as Register..).filter(|&r| !from.contains(&Source::Register(r)));
                let aside = others.next().expect("the range has no end");
                self.regs.out.load(aside, to);
                from[later].iter_mut().filter(|from| **from == to).for_each(|from| *from = Source::Register(aside));
            }
            self.regs.out.load(k as Register, from[k]);
        }
        args.iter().for_each(|&arg| self.regs.retire(arg));
    }

    /// Empties the registers, and points at the operands of a call: where they are, if those are vectors in a row.
    fn pass_in_memory(&mut self, args: &[u32]) {
        let first = match self.regs.source(args[0]) {
            Source::Slot(first)
                if self.form.width != Width::Scalar
                    && args.iter().zip(first..).all(|(&arg, slot)| self.regs.source(arg) == Source::Slot(slot)) =>
            {
                self.regs.spill_all();
                args.iter().for_each(|&arg| self.regs.done(arg));
                first
            }
            _ => {
                let first = self.regs.slots.take_row(args.len(), self.form.slots_in_vector());
                self.regs.pinned = 0;
                args.iter().zip(first..).for_each(|(&arg, slot)| self.store(arg, slot));
                self.regs.spill_all();
                self.regs.slots.release_in_row(first, args.len());
                first
            }
        };
        self.regs.out.point(RDX, first);
    }
}
