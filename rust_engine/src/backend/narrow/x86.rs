//! The few x86-64 instructions that the code needs, on scalars or on whole vectors.
//!
//! Straight-line code runs as fast as the CPU can fetch it, so each instruction gets its shortest encoding.

use std::hint::select_unpredictable;

use super::windows::{Base, Look, RBX, Windows};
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

/// An instruction without its operands.
#[derive(Clone, Copy)]
struct Opcode {
    /// The bytes of EVEX or of the longer VEX, whose fields are at the same bits. Those for registers are inverted.
    prefix: u32,
    byte: u8,
}

// Fields of a prefix. The last three are AVX-512's: a constant in every lane, the mask `k1`, and 0 where that is not set.
const MAP: u32 = 3 << 8;
const W: u32 = 1 << 23;
const BROADCAST: u32 = 1 << 28;
const MASKED: u32 = 1 << 24;
const ZEROING: u32 = 1 << 31;

/// A `ModRM` byte without its middle field, what follows it, and the high bits of the register that it names.
struct Address {
    bytes: u64,
    len: usize,
    high: u8,
}

pub struct Emitter {
    /// The first `len` are written. An instruction is stored as whole words, which may reach past its end.
    bytes: Vec<u8>,
    len: usize,
    /// The bytes that the instruction at hand has after its address.
    after: usize,
    form: Form,
    /// The prefixes of instructions on a whole register, on the lanes that are in use, and of those from other maps.
    packed: u32,
    float: u32,
    further: u32,
    windows: Windows,
    /// Where each call ends, and the address of its function.
    calls: Vec<(usize, usize)>,
}

impl Emitter {
    /// The `bytes` are the constants, which the code follows.
    pub fn new(form: Form, bytes: Vec<u8>) -> Emitter {
        let double = u32::from(form.size == 8);
        let (start, scalar) = match form.width {
            Width::Scalar => (0x78_e0_c4, 2),
            Width::Ymm => (0x7c_e0_c4, 0),
            Width::Zmm => (0x48_7c_f0_62 | BROADCAST | (double * W), 0),
        };
        let (packed, further) = (start | 1 << 8 | double << 16, start | 2 << 8 | 1 << 16);
        let (len, windows) = (bytes.len(), Windows::new(form));
        let float = packed | scalar << 16;
        Emitter { bytes, len, after: 0, form, packed, float, further, windows, calls: Vec::new() }
    }

    /// Starts a function whose one argument is the workspace, and returns where. With `saving`, it may use all the
    /// general registers. Either way its pushes align the stack.
    pub fn enter(&mut self, saving: bool) -> u32 {
        let entry = self.len as u32;
        self.windows.enter(saving);
        self.extend(&[0x53]); // push rbx
        if saving {
            self.extend(&[0x55, 0x41, 0x55, 0x41, 0x56, 0x41, 0x57]); // push rbp, r13, r14 and r15
        }
        self.extend(&[0x48, 0x8d, 0x9f]); // lea rbx, [rdi + ...]
        self.extend(&self.windows.anchor.to_le_bytes());
        entry
    }

    pub fn leave(&mut self) {
        if self.form.width != Width::Scalar {
            self.extend(&[0xc5, 0xf8, 0x77]); // vzeroupper
        }
        if self.windows.saving {
            self.extend(&[0x41, 0x5f, 0x41, 0x5e, 0x41, 0x5d, 0x5d]); // pop r15, r14, r13 and rbp
        }
        self.extend(&[0x5b, 0xc3]); // pop rbx; ret
    }

    /// After the functions comes a jump to each callee, since those may be too far for a direct call.
    pub fn finish(mut self) -> Vec<u8> {
        self.bytes.truncate(self.len);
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
        self.extend(&[0xe8, 0, 0, 0, 0]);
        self.calls.push((self.len, address));
        self.windows.call();
    }

    /// The address of a slot, as an argument of the next call.
    pub fn point(&mut self, to: Base, slot: u32) {
        let operand = Source::Slot(slot);
        let address = if self.form.width == Width::Zmm {
            self.far(operand, self.windows.offset(operand), 2)
        } else {
            self.address(operand, 2)
        };
        self.lea(to, address);
    }

    /// The count of a row, as an argument of the next call.
    pub fn count(&mut self, n: usize) {
        self.put(0xbe, 1, n as u64, 4); // mov esi, n
    }

    #[inline(always)]
    pub fn arithmetic(&mut self, op: Arithmetic, to: Register, a: Register, b: Source) {
        self.encode(Opcode { prefix: self.float, byte: op as u8 }, to, a, b);
    }

    /// With `subtract`, the term that is no factor is taken from the product.
    #[inline(always)]
    pub fn fused(&mut self, order: Fused, subtract: bool, to: Register, a: Register, b: Source) {
        let byte = order as u8 + 2 * u8::from(subtract) + u8::from(self.form.width == Width::Scalar);
        self.encode(Opcode { prefix: self.further | (u32::from(self.form.size == 8) * W), byte }, to, a, b);
    }

    pub fn sqrt(&mut self, to: Register, a: Register) {
        let rest = if self.form.width == Width::Scalar { a } else { 0 };
        self.encode(Opcode { prefix: self.float, byte: 0x51 }, to, rest, Source::Register(a));
    }

    pub fn bitwise(&mut self, op: Bitwise, to: Register, a: Register, b: Register) {
        self.encode(Opcode { prefix: self.packed, byte: op as u8 }, to, a, Source::Register(b));
    }

    /// Sets the mask where the test holds. With AVX-512 the mask is `k1`, and else the register `mask`.
    pub fn compare(&mut self, test: Test, mask: Register, a: Register, b: Source) {
        let mask = if self.form.width == Width::Zmm { 1 } else { mask };
        self.encode_with(Opcode { prefix: self.float, byte: 0xc2 }, mask, a, b, test as u8);
    }

    /// `then` where the mask is set, and elsewhere `otherwise` or 0. Among scalars, `then` must be a register.
    pub fn blend(&mut self, to: Register, mask: Register, then: Source, otherwise: Option<Register>) {
        let masked = |options: u32| Opcode { prefix: self.further | MASKED | options, byte: 0x65 };
        match (self.form.width, otherwise) {
            (Width::Zmm, Some(otherwise)) => self.encode(masked(0), to, otherwise, then),
            (Width::Zmm, None) => self.encode(masked(ZEROING), to, 0, then),
            (_, Some(otherwise)) => {
                let blend = Opcode { prefix: self.further | MAP, byte: 0x4a + u8::from(self.form.size == 8) };
                self.encode_with(blend, to, otherwise, then, mask << 4)
            }
            (_, None) => self.encode(Opcode { prefix: self.packed, byte: Bitwise::And as u8 }, to, mask, then),
        }
    }

    #[inline(always)]
    pub fn load(&mut self, to: Register, from: Source) {
        let opcode = match from {
            Source::Register(from) if from == to => return,
            Source::Register(_) => Opcode { prefix: self.packed, byte: 0x28 },
            Source::Constant(_) if self.form.width != Width::Scalar => {
                Opcode { prefix: self.further & !BROADCAST, byte: 0x18 + u8::from(self.form.size == 8) }
            }
            _ => Opcode { prefix: self.float, byte: 0x10 },
        };
        self.encode(opcode, to, 0, from);
    }

    #[inline(always)]
    pub fn store(&mut self, slot: u32, from: Register) {
        self.encode(Opcode { prefix: self.float, byte: 0x11 }, from, 0, Source::Slot(slot));
    }

    /// Where the next instruction goes.
    #[inline(always)]
    fn room(&mut self) -> &mut [u8] {
        #[cold]
        fn grow(bytes: &mut Vec<u8>) {
            bytes.resize(bytes.len() + 2048, 0);
        }
        if self.bytes.len() < self.len + 16 {
            grow(&mut self.bytes);
        }
        &mut self.bytes[self.len..][..16]
    }

    #[inline(always)]
    fn extend(&mut self, bytes: &[u8]) {
        self.room()[..bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len();
    }

    /// Appends so many of the lowest bytes of each of two words.
    #[inline(always)]
    fn put(&mut self, head: u32, head_len: usize, tail: u64, tail_len: usize) {
        let head = u64::from(head) & !(u64::MAX << (8 * head_len));
        let words = [head | tail << (8 * head_len), tail >> (64 - 8 * head_len)];
        self.room().copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
        self.len += head_len + tail_len;
    }

    #[inline(always)]
    fn encode(&mut self, Opcode { prefix, byte }: Opcode, first: Register, second: Register, last: Source) {
        let (high, middle) = (u32::from(first), u32::from(second));
        let prefix = prefix ^ ((high & 8) << 12 | (high & 16) << 8 | (middle & 15) << 19 | (middle & 16) << 23);
        let tail = u64::from(byte) | u64::from(first & 7) << 11;
        match last {
            Source::Register(last) => {
                let address = Address { bytes: (0xc0 | last & 7).into(), len: 1, high: last >> 3 };
                self.join(prefix & !BROADCAST, tail, address)
            }
            Source::Slot(slot) => self.in_memory::<false>(prefix & !BROADCAST, tail, slot),
            Source::Constant(index) => self.in_memory::<true>(prefix, tail, index),
        }
    }

    /// An instruction that ends in a byte of its own.
    fn encode_with(&mut self, opcode: Opcode, first: Register, second: Register, last: Source, byte: u8) {
        self.after = 1;
        self.encode(opcode, first, second, last);
        self.after = 0;
        self.extend(&[byte]);
    }

    #[inline(never)]
    fn in_memory<const CONSTANT: bool>(&mut self, prefix: u32, tail: u64, index: u32) {
        let operand = if CONSTANT { Source::Constant(index) } else { Source::Slot(index) };
        let address = self.address(operand, self.shortest(prefix).1 + 1 + self.after);
        self.join(prefix, tail, address);
    }

    /// A prefix and its length. VEX has a form in two bytes, for the first map if the last register is a low one.
    #[inline(always)]
    fn shortest(&self, prefix: u32) -> (u32, usize) {
        let long = (prefix, 3 + usize::from(self.form.width == Width::Zmm));
        select_unpredictable(prefix & 0x7f_ff == 0x61_c4, (0xc5 | prefix & 0x80_00 | prefix >> 8 & 0x7f_00, 2), long)
    }

    #[inline(always)]
    fn join(&mut self, prefix: u32, tail: u64, Address { bytes, len, high }: Address) {
        let (prefix, prefix_len) = self.shortest(prefix ^ u32::from(high) << 13);
        self.put(prefix, prefix_len, tail | bytes << 8, 1 + len);
    }

    /// By way of a window, if one shows the operand or is worth moving there. The instruction has `around` other bytes.
    #[inline(always)]
    fn address(&mut self, operand: Source, around: usize) -> Address {
        let Look { mut base, offset, mut shown, wanted } = self.windows.look(operand);
        if wanted && let Some(moved) = self.move_window(operand) {
            (base, shown) = (moved, true);
        }
        let near = Address { bytes: u64::from(0x40 | base & 7) | u64::from(offset) << 8, len: 2, high: base >> 3 };
        select_unpredictable(shown, near, self.far(operand, self.windows.offset(operand), around))
    }

    #[cold]
    fn move_window(&mut self, operand: Source) -> Option<Base> {
        let base = self.windows.assign(operand)?;
        self.lea(base, self.far(operand, self.windows.middle(operand), 2));
        Some(base)
    }

    /// An address with an offset of four bytes: a slot's from `RBX`, and a constant's from the end of the instruction.
    #[inline(always)]
    fn far(&self, operand: Source, offset: i32, around: usize) -> Address {
        let (mode, from) = match operand {
            Source::Constant(_) => (0x05, (self.len + around + 5) as i32),
            _ => (0x80 | RBX, self.windows.anchor),
        };
        Address { bytes: u64::from(mode) | u64::from((offset - from) as u32) << 8, len: 5, high: 0 }
    }

    #[inline(always)]
    fn lea(&mut self, to: Base, Address { bytes, len, high }: Address) {
        self.put(u32::from(0x48 | to >> 3 << 2 | high) | 0x8d << 8, 2, bytes | u64::from(to & 7) << 3, len);
    }
}
