//! Where each value is, and the loads and stores that move it.
//!
//! A value is stored only when its register is needed, and the register taken is the one read furthest ahead.
//! A register is *pinned* while the instruction at hand needs it.

use super::inline::CONSTANTS;
use super::slots::Slots;
use super::x86::{Emitter, Register, Source};
use super::{Form, Width};
use crate::backend::flow::Flow;
use crate::backend::memory::with_room;

const NO_REGISTER: Register = u8::MAX;
/// Reads are counted from 1.
const DEAD: u32 = 0;

/// Where a value is in memory.
#[derive(Clone, Copy, PartialEq)]
enum Home {
    Nowhere,
    /// A result, which has a slot and is not in it yet.
    Reserved,
    /// A slot that is never used again.
    Kept,
    Slot,
    Row,
    Constant,
}

/// While a value has reads left, it is at home, or in its register, or both.
#[derive(Clone, Copy)]
struct Value {
    /// Its slot, or which constant it is.
    index: u32,
    /// Its next read, as a position among all the reads.
    next: u32,
    /// The longest chain of instructions that leads to it.
    depth: u32,
    register: Register,
    home: Home,
}

pub struct Registers {
    pub out: Emitter,
    pub slots: Slots,
    form: Form,
    values: Vec<Value>,
    /// For each read, the next of the same value. A last entry follows itself, for values that never die.
    later: Vec<u32>,
    /// Each register's node. One that is free has a node that is dead, such as `nobody`.
    holds: [u32; 32],
    nobody: u32,
    /// Sets of registers: those that exist, those that hold no value, and those that must not be taken now.
    all: u32,
    free: u32,
    pub pinned: u32,
}

impl Registers {
    /// `given` is `Part::slots`, and `reads` is from `Part::reads`.
    /// The `CONSTANTS` follow the flow's own, and are the nodes after its last.
    pub fn new(form: Form, flow: &Flow, given: &[u32], reads: &[u32], out: Emitter, mut slots: Slots) -> Self {
        let value = |home, index| Value { index, next: DEAD, depth: 0, register: NO_REGISTER, home };
        let (n, n_constants, extra) = (flow.len() as u32, flow.constants().len() as u32, CONSTANTS.len() as u32);
        let mut values = with_room((n + extra + 1) as usize);
        values.extend((0..n).map(|node| match (flow.constant_index(node), given.get(node as usize)) {
            (Some(index), _) => value(Home::Constant, index),
            (None, Some(&slot)) if slot != u32::MAX => value(Home::Kept, slot),
            (None, _) => value(Home::Nowhere, 0),
        }));
        values.extend((0..extra).map(|k| value(Home::Constant, n_constants + k)));
        values.push(value(Home::Nowhere, 0));

        let never = reads.len() as u32 + 1;
        for &node in &flow.results {
            let value = &mut values[node as usize];
            if value.home == Home::Nowhere {
                (value.home, value.index) = (Home::Reserved, slots.take());
            }
            value.next = never;
        }
        let mut later = with_room(reads.len() + 2);
        later.resize(reads.len() + 2, never);
        for (at, (&node, later)) in reads.iter().zip(&mut later[1..=reads.len()]).enumerate().rev() {
            *later = std::mem::replace(&mut values[node as usize].next, at as u32 + 1);
        }
        // These are read where the flow does not say so, and not always where it does.
        for node in [flow.zero, flow.one, flow.minus_one].into_iter().chain(n..n + extra) {
            values[node as usize].next = never;
        }
        let all = if form.width == Width::Zmm { u32::MAX } else { u16::MAX.into() };
        let nobody = n + extra;
        Registers { out, slots, form, values, later, holds: [nobody; 32], nobody, all, free: all, pinned: 0 }
    }

    #[inline(always)]
    pub fn depth(&self, node: u32) -> u32 {
        self.values[node as usize].depth
    }

    #[inline(always)]
    pub fn is_read(&self, node: u32) -> bool {
        self.values[node as usize].next != DEAD
    }

    #[inline(always)]
    pub fn is_in_register(&self, node: u32) -> bool {
        self.values[node as usize].register != NO_REGISTER
    }

    /// The larger it is, the less the value is worth a register for the read at hand: 0 if it has one.
    #[inline(always)]
    pub fn distance(&self, node: u32) -> u32 {
        let Value { next, register, .. } = self.values[node as usize];
        std::hint::select_unpredictable(register == NO_REGISTER, self.later[next as usize].wrapping_sub(1), 0)
    }

    /// Whether the read at hand is the last.
    #[inline(always)]
    pub fn dies(&self, node: u32) -> bool {
        self.later[self.values[node as usize].next as usize] == DEAD
    }

    /// A register that holds no value. It is pinned.
    #[inline(always)]
    pub fn take(&mut self) -> Register {
        if self.free & !self.pinned == 0 {
            self.evict();
        }
        let register = (self.free & !self.pinned).trailing_zeros();
        self.pinned |= 1 << register;
        register as Register
    }

    /// The same, but it may be that of a pinned operand that is dead.
    #[inline(always)]
    pub fn take_after(&mut self, operand: Register) -> Register {
        self.pinned &= !(self.free & 1 << operand);
        let register = self.take();
        self.pinned |= 1 << operand;
        register
    }

    #[inline(never)]
    fn evict(&mut self) {
        let key_of = |k: usize| u64::from(self.values[self.holds[k] as usize].next) << 5 | k as u64;
        let of_four = |k: usize| key_of(k).max(key_of(k + 1)).max(key_of(k + 2).max(key_of(k + 3)));
        let of_sixteen = |k: usize| of_four(k).max(of_four(k + 4)).max(of_four(k + 8).max(of_four(k + 12)));
        let mut key = of_sixteen(0);
        if self.form.width == Width::Zmm {
            key = key.max(of_sixteen(16));
        }
        if self.pinned >> (key % 32) & 1 == 1 {
            key = (0..32).filter(|k| self.pinned >> k & 1 == 0).map(key_of).fold(0, u64::max);
        }
        self.spill((key % 32) as Register);
    }

    /// Gives a register its new value, at the end of a chain of `depth` instructions.
    #[inline(always)]
    pub fn define(&mut self, node: u32, register: Register, depth: u32) {
        self.values[node as usize].depth = depth;
        self.hold(node, register);
    }

    #[inline(always)]
    fn hold(&mut self, node: u32, register: Register) {
        let value = &mut self.values[node as usize];
        (value.register, self.holds[usize::from(register % 32)]) = (register, node);
        let next = value.next;
        self.free &= !(1 << register);
        self.review(register, next);
    }

    /// Frees a register if it has no next read.
    #[inline(always)]
    fn review(&mut self, register: Register, next: u32) {
        self.free |= u32::from(next == DEAD) << register;
    }

    /// The slot in which a call is to leave a value.
    #[inline(always)]
    pub fn define_in_slot(&mut self, node: u32, depth: u32) -> u32 {
        let slot = self.house(node);
        self.values[node as usize].depth = depth;
        self.retire(node);
        slot
    }

    /// Notes that a call leaves a value in a row.
    pub fn define_in_row(&mut self, node: u32, slot: u32, depth: u32) {
        let value = &mut self.values[node as usize];
        (value.home, value.index, value.depth) = (Home::Row, slot, depth);
        self.retire(node);
    }

    /// Gives a value a slot, and returns it.
    #[inline(always)]
    fn house(&mut self, node: u32) -> u32 {
        let value = &mut self.values[node as usize];
        (value.home, value.index) =
            if value.home == Home::Reserved { (Home::Kept, value.index) } else { (Home::Slot, self.slots.take()) };
        value.index
    }

    /// Counts a read, and after the last frees the value's register.
    #[inline(always)]
    pub fn read(&mut self, node: u32) {
        let value = &mut self.values[node as usize];
        value.next = self.later[value.next as usize];
        if let Value { register: register @ ..32, next, .. } = *value {
            self.review(register, next);
        }
    }

    /// Frees the slot of a value if it is dead, and has not been retired yet.
    #[inline(always)]
    pub fn retire(&mut self, node: u32) {
        let value = self.values[node as usize];
        self.release(value);
        self.values[node as usize].home = if value.next == DEAD { Home::Nowhere } else { value.home };
    }

    #[inline(always)]
    fn release(&mut self, Value { index, next, home, .. }: Value) {
        if (next == DEAD) & matches!(home, Home::Slot | Home::Row) {
            if home == Home::Slot { self.slots.release(index) } else { self.slots.release_in_row(index, 1) }
        }
    }

    /// Counts a read by an instruction that has been written.
    pub fn done(&mut self, node: u32) {
        self.read(node);
        self.retire(node);
    }

    /// Counts a read, frees the slot after the last, and gives the value's entry.
    #[inline(always)]
    fn advance(&mut self, node: u32) -> Value {
        let value = &mut self.values[node as usize];
        value.next = self.later[value.next as usize];
        let value = *value;
        self.release(value);
        value
    }

    /// `register` and then `done`.
    #[inline(always)]
    pub fn consume_register(&mut self, node: u32) -> Register {
        let register = self.register(node);
        let next = self.advance(node).next;
        self.review(register, next);
        register
    }

    /// `operand` and then `done`. Its slot may be free after that, so the instruction must have its other registers.
    #[inline(always)]
    pub fn consume_operand(&mut self, node: u32) -> Source {
        let source = self.operand(node);
        let next = self.advance(node).next;
        if let Source::Register(register) = source {
            self.review(register, next);
        }
        source
    }

    /// The value in a pinned register that may be overwritten, and then `done`.
    #[inline(always)]
    pub fn consume_copy(&mut self, node: u32) -> Register {
        if self.is_in_register(node) && self.dies(node) {
            return self.consume_register(node);
        }
        let (from, copy) = (self.source(node), self.take());
        self.out.load(copy, from);
        let next = self.advance(node).next;
        if let Source::Register(register) = from {
            self.review(register, next);
        }
        copy
    }

    #[inline(always)]
    fn spill(&mut self, register: Register) {
        let node = std::mem::replace(&mut self.holds[usize::from(register % 32)], self.nobody);
        self.free |= 1 << register;
        let value = &mut self.values[node as usize];
        value.register = NO_REGISTER;
        if matches!(value.home, Home::Nowhere | Home::Reserved) {
            let slot = self.house(node);
            self.out.store(slot, register);
        }
    }

    pub fn spill_all(&mut self) {
        while self.free != self.all {
            self.spill(self.free.trailing_ones() as Register);
        }
    }

    /// Where a value is. If that is a register, it is pinned.
    #[inline(always)]
    pub fn source(&mut self, node: u32) -> Source {
        match self.values[node as usize] {
            Value { register: NO_REGISTER, home: Home::Constant, index, .. } => Source::Constant(index),
            Value { register: NO_REGISTER, index, .. } => Source::Slot(index),
            Value { register, .. } => {
                self.pinned |= 1 << register;
                Source::Register(register)
            }
        }
    }

    /// The value in a register, which is pinned.
    #[inline(always)]
    pub fn register(&mut self, node: u32) -> Register {
        match self.source(node) {
            Source::Register(register) => register,
            from => self.load(node, from),
        }
    }

    #[inline(never)]
    fn load(&mut self, node: u32, from: Source) -> Register {
        let register = self.take();
        self.out.load(register, from);
        self.hold(node, register);
        register
    }

    /// The value as an instruction's last operand. Only AVX-512 can put a constant in every lane on the way.
    #[inline(always)]
    pub fn operand(&mut self, node: u32) -> Source {
        match self.source(node) {
            from @ Source::Constant(_) if self.form.width == Width::Ymm => Source::Register(self.load(node, from)),
            from => from,
        }
    }

    /// The slot of a result, after `spill_all`.
    pub fn result(&mut self, node: u32) -> u32 {
        if let from @ Source::Constant(_) = self.source(node) {
            self.out.load(0, from);
            let slot = self.house(node);
            self.out.store(slot, 0);
        }
        self.values[node as usize].index
    }
}
