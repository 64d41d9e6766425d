//! The few x86-64 instructions that the code needs, on scalars or on whole vectors.
//!
//! Straight-line code runs as fast as the CPU can fetch it, so each instruction gets its shortest encoding.

use super::windows::{Base, RBX, Windows};
use super::{Form, Width};

/// A vector register, from 0 to 15, or to 31 with AVX-512.
pub type Register = u8;

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Register(Register),
    Slot(u32),
    /// A scalar in the table that precedes the code.
    Constant(u32),
}

/// `to = a op b`, by its opcode.
#[derive(Clone, Copy, PartialEq)]
pub enum Arithmetic {
    Add = 0x58,
    Mul = 0x59,
    Sub = 0x5c,
    /// These two give `b` if either is NaN.
    Min = 0x5d,
    Max = 0x5f,
    Div = 0x5e,
}

#[derive(Clone, Copy)]
pub enum Bitwise {
    And = 0x54,
    /// `!a & b`
    AndNot = 0x55,
    Or = 0x56,
}

/// A fused multiply-add overwrites one of its three operands, and only the last may be in memory.
#[derive(Clone, Copy)]
pub enum Fused {
    /// `to = to * b + a`
    TimesLast = 0x98,
    /// `to = to * a + b`
    PlusLast = 0xa8,
    /// `to = a * b + to`
    Accumulate = 0xb8,
}

/// The last three hold if either operand is NaN.
#[derive(Clone, Copy)]
pub enum Test {
    Equal = 0,
    Less = 1,
    AtMost = 2,
    Unordered = 3,
    Unequal = 4,
    NotLess = 5,
}

/// The registers of a call's first and second address.
pub const RDI: Base = 7;
pub const RDX: Base = 2;

/// The fields of an instruction that are not operands.
#[derive(Clone, Copy)]
struct Opcode {
    map: u8,
    prefix: u8,
    w: bool,
    byte: u8,
    /// With AVX-512: the bits that ask for a mask, for zeros where it is not set, and for a constant in every lane.
    options: u8,
    immediate: Option<u8>,
}

const MASKED: u8 = 0x01;
const ZEROING: u8 = 0x80;
const BROADCAST: u8 = 0x10;

/// A `ModRM` byte without its middle field, what follows it, and the high bits of the register that it names.
struct Address {
    bytes: u64,
    len: usize,
    high: u8,
}

pub struct Emitter {
    bytes: Vec<u8>,
    form: Form,
    windows: Windows,
    /// Where each call ends, and the address of its function.
    calls: Vec<(usize, usize)>,
}

impl Emitter {
    /// The `bytes` are the constants, which the code follows.
    pub fn new(form: Form, bytes: Vec<u8>) -> Emitter {
        Emitter { bytes, form, windows: Windows::new(form), calls: Vec::new() }
    }

    /// Starts a function whose one argument is the workspace, and returns where. With `saving`, it may use all the
    /// general registers. Either way its pushes align the stack.
    pub fn enter(&mut self, saving: bool) -> u32 {
        let entry = self.bytes.len() as u32;
        self.windows.enter(saving);
        self.bytes.push(0x53); // push rbx
        if saving {
            self.bytes.extend([0x55, 0x41, 0x55, 0x41, 0x56, 0x41, 0x57]); // push rbp, r13, r14 and r15
        }
        self.bytes.extend([0x48, 0x8d, 0x9f]); // lea rbx, [rdi + ...]
        self.bytes.extend(self.windows.middle(Source::Slot(0)).to_le_bytes());
        entry
    }

    pub fn leave(&mut self) {
        if self.form.width != Width::Scalar {
            self.bytes.extend([0xc5, 0xf8, 0x77]); // vzeroupper
        }
        if self.windows.saving {
            self.bytes.extend([0x41, 0x5f, 0x41, 0x5e, 0x41, 0x5d, 0x5d]); // pop r15, r14, r13 and rbp
        }
        self.bytes.extend([0x5b, 0xc3]); // pop rbx; ret
    }

    /// After the functions comes a jump to each callee, since those may be too far for a direct call.
    pub fn finish(mut self) -> Vec<u8> {
        let mut jumps = rustc_hash::FxHashMap::default();
        for (end, address) in self.calls {
            let jump = *jumps.entry(address).or_insert_with(|| {
                self.bytes.extend([0x48, 0xb8]); // mov rax, address
                self.bytes.extend((address as u64).to_le_bytes());
                self.bytes.extend([0xff, 0xe0]); // jmp rax
                self.bytes.len() - 12
            });
            self.bytes[end - 4..end].copy_from_slice(&((jump - end) as u32).to_le_bytes());
        }
        self.bytes
    }

    pub fn call(&mut self, address: usize) {
        self.put(0xe8, 5);
        self.calls.push((self.bytes.len(), address));
        self.windows.call();
    }

    /// The address of a slot, as an argument of the next call.
    pub fn point(&mut self, to: Base, slot: u32) {
        let place = Source::Slot(slot);
        let address = if self.form.width == Width::Zmm { self.far(place, 0, 2) } else { self.address(place, 2) };
        self.lea(to, address);
    }

    /// The count of a row, as an argument of the next call.
    pub fn count(&mut self, n: usize) {
        self.put(0xbe | (n as u128) << 8, 5); // mov esi, n
    }

    #[inline(always)]
    pub fn arithmetic(&mut self, op: Arithmetic, to: Register, a: Register, b: Source) {
        self.encode(self.float(op as u8), to, a, b);
    }

    /// With `subtract`, the term that is no factor is taken from the product.
    #[inline(always)]
    pub fn fused(&mut self, order: Fused, subtract: bool, to: Register, a: Register, b: Source) {
        let byte = order as u8 + 2 * u8::from(subtract) + u8::from(self.form.width == Width::Scalar);
        self.encode(Opcode { map: 2, prefix: 1, w: self.form.size == 8, ..self.float(byte) }, to, a, b);
    }

    pub fn sqrt(&mut self, to: Register, a: Register) {
        self.encode(self.float(0x51), to, if self.form.width == Width::Scalar { a } else { 0 }, Source::Register(a));
    }

    pub fn bitwise(&mut self, op: Bitwise, to: Register, a: Register, b: Register) {
        self.encode(self.packed(op as u8), to, a, Source::Register(b));
    }

    /// Sets the mask where the test holds. With AVX-512 the mask is `k1`, and else the register `mask`.
    pub fn compare(&mut self, test: Test, mask: Register, a: Register, b: Source) {
        let mask = if self.form.width == Width::Zmm { 1 } else { mask };
        self.encode(Opcode { immediate: Some(test as u8), ..self.float(0xc2) }, mask, a, b);
    }

    /// `then` where the mask is set, and elsewhere `otherwise` or 0. Among scalars, `then` must be a register.
    pub fn blend(&mut self, to: Register, mask: Register, then: Source, otherwise: Option<Register>) {
        let blend = Opcode { map: 2, prefix: 1, options: MASKED | BROADCAST, ..self.packed(0x65) };
        match (self.form.width, otherwise) {
            (Width::Zmm, Some(otherwise)) => self.encode(blend, to, otherwise, then),
            (Width::Zmm, None) => self.encode(Opcode { options: blend.options | ZEROING, ..blend }, to, 0, then),
            (_, Some(otherwise)) => {
                let byte = 0x4a + u8::from(self.form.size == 8);
                self.encode(Opcode { map: 3, byte, immediate: Some(mask << 4), ..blend }, to, otherwise, then)
            }
            (_, None) => self.encode(self.packed(Bitwise::And as u8), to, mask, then),
        }
    }

    #[inline(always)]
    pub fn load(&mut self, to: Register, from: Source) {
        let opcode = match from {
            Source::Register(from) if from == to => return,
            Source::Register(_) => self.packed(0x28),
            Source::Constant(_) if self.form.width != Width::Scalar => {
                Opcode { map: 2, prefix: 1, options: 0, ..self.packed(0x18 + u8::from(self.form.size == 8)) }
            }
            _ => self.float(0x10),
        };
        self.encode(opcode, to, 0, from);
    }

    #[inline(always)]
    pub fn store(&mut self, slot: u32, from: Register) {
        self.encode(self.float(0x11), from, 0, Source::Slot(slot));
    }

    /// An instruction on a whole register.
    #[inline(always)]
    fn packed(&self, byte: u8) -> Opcode {
        let double = self.form.size == 8;
        let w = double && self.form.width == Width::Zmm;
        Opcode { map: 1, prefix: double.into(), w, byte, options: BROADCAST, immediate: None }
    }

    /// An instruction on the lanes that are in use.
    #[inline(always)]
    fn float(&self, byte: u8) -> Opcode {
        let packed = self.packed(byte);
        Opcode { prefix: packed.prefix + 2 * u8::from(self.form.width == Width::Scalar), ..packed }
    }

    /// Appends the lowest `len` bytes.
    #[inline(always)]
    fn put(&mut self, bytes: u128, len: usize) {
        let end = self.bytes.len() + len;
        self.bytes.extend_from_slice(&bytes.to_le_bytes());
        self.bytes.truncate(end);
    }

    #[inline(always)]
    fn encode(&mut self, opcode: Opcode, first: Register, second: Register, last: Source) {
        let Opcode { map, prefix, w, byte, options, immediate } = opcode;
        let evex = self.form.width == Width::Zmm;
        // Only a constant's address depends on the instruction's length, and it has no high bits.
        let around = if evex { 5 } else { 3 + usize::from(map != 1) } + usize::from(immediate.is_some());
        let Address { bytes, len, high } = match last {
            Source::Register(last) => Address { bytes: (0xc0 | last & 7).into(), len: 1, high: last >> 3 },
            _ => self.address(last, around),
        };
        // The high bits of the registers are stored inverted.
        let highs = (!first & 8) << 4 | (!high & 3) << 5 | map;
        let middle = u8::from(w) << 7 | (!second & 15) << 3 | u8::from(self.form.width != Width::Scalar) << 2 | prefix;
        let (head, at) = if evex {
            let options = if matches!(last, Source::Constant(_)) { options } else { options & !BROADCAST };
            (u32::from_le_bytes([0x62, highs | !first & 16, middle, options | 0x40 | (!second & 16) >> 1]), 4)
        } else if map == 1 && high == 0 {
            (u32::from_le_bytes([0xc5, highs & 0x80 | middle, 0, 0]), 2)
        } else {
            (u32::from_le_bytes([0xc4, highs, middle, 0]), 3)
        };
        let tail = u64::from(byte) | (bytes | u64::from(first & 7) << 3) << 8;
        let tail = tail | u64::from(immediate.unwrap_or(0)) << (8 * (1 + len));
        self.put(head.into(), at);
        self.put(tail.into(), 1 + len + usize::from(immediate.is_some()));
    }

    /// By way of a window, if one shows the place or is worth moving there. The instruction has `around` other bytes.
    #[inline(always)]
    fn address(&mut self, place: Source, around: usize) -> Address {
        let (base, offset) = match self.windows.find(place) {
            Ok(found) => found,
            Err(offset) => match self.miss(place) {
                Some(base) => (base, offset),
                None => return self.far(place, 0, around),
            },
        };
        Address { bytes: u64::from(0x40 | base & 7) | u64::from(offset as u8) << 8, len: 2, high: base >> 3 }
    }

    fn miss(&mut self, place: Source) -> Option<Base> {
        let base = self.windows.miss(place)?;
        let address = self.far(place, self.windows.middle(place) - self.offset(place), 2);
        self.lea(base, address);
        Some(base)
    }

    /// In bytes, from the start of the workspace or of the constants.
    #[inline(always)]
    fn offset(&self, place: Source) -> i32 {
        match place {
            Source::Slot(slot) => slot as i32 * self.form.slot_bytes() as i32,
            Source::Constant(index) => index as i32 * self.form.size as i32,
            Source::Register(_) => unreachable!("a register has no address"),
        }
    }

    /// The address `past` bytes after a place, in four bytes: from `RBX`, or from the end of the instruction.
    #[inline(always)]
    fn far(&self, place: Source, past: i32, around: usize) -> Address {
        let (mode, from) = match place {
            Source::Constant(_) => (0x05, (self.bytes.len() + around + 5) as i32),
            _ => (0x80 | RBX, self.windows.middle(Source::Slot(0))),
        };
        Address { bytes: u64::from(mode) | u64::from((self.offset(place) + past - from) as u32) << 8, len: 5, high: 0 }
    }

    fn lea(&mut self, to: Base, Address { bytes, len, high }: Address) {
        let operands = bytes | u64::from(to & 7) << 3;
        self.put(u128::from(0x48 | to >> 3 << 2 | high) | 0x8d << 8 | u128::from(operands) << 16, 2 + len);
    }
}
