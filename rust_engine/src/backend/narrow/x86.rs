//! The few x86-64 instructions that scalar code needs, in their VEX encoding.

/// A vector register, from 0 to 15.
pub type Register = u8;

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Register(Register),
    /// A slot in the workspace.
    Memory(u32),
}

/// `to = a op b`, by its opcode.
#[derive(Clone, Copy)]
pub enum Arithmetic {
    Add = 0x58,
    Mul = 0x59,
    Sub = 0x5c,
    Div = 0x5e,
}

/// Two registers that calls preserve point into the workspace. An offset from -128 to 127 takes one byte and any
/// other four, so one stays at the first slots, and the other follows the stores.
const RBX: u8 = 3;
const RBP: u8 = 5;

pub struct Emitter {
    pub bytes: Vec<u8>,
    /// The bytes of an element.
    size: i32,
    /// Where `RBP` points, in bytes.
    window: i32,
    /// Each function that is called, and where the offset of each call to it is.
    callees: Vec<(usize, Vec<usize>)>,
}

impl Emitter {
    /// Starts a function whose one argument is the workspace.
    pub fn new(size: usize, expected_bytes: usize) -> Emitter {
        let mut bytes = crate::backend::memory::with_room(expected_bytes);
        bytes.extend([0x53, 0x55, 0x50]); // push rbx, rbp and, to align the stack, rax
        bytes.extend([0x48, 0x8d, 0x9f, 128, 0, 0, 0]); // lea rbx, [rdi + 128]
        bytes.extend([0x48, 0x89, 0xfd]); // mov rbp, rdi
        Emitter { bytes, size: size as i32, window: 0, callees: Vec::new() }
    }

    /// Ends the function. After it comes a jump to each callee, since those may be too far for a direct call.
    pub fn finish(mut self) -> Vec<u8> {
        self.bytes.extend([0x58, 0x5d, 0x5b, 0xc3]); // pop rax, rbp and rbx; ret
        for (address, calls) in self.callees {
            for at in calls {
                let offset = (self.bytes.len() - (at + 4)) as u32;
                self.bytes[at..at + 4].copy_from_slice(&offset.to_le_bytes());
            }
            self.bytes.extend([0x48, 0xb8]); // mov rax, address
            self.bytes.extend((address as u64).to_le_bytes());
            self.bytes.extend([0xff, 0xe0]); // jmp rax
        }
        self.bytes
    }

    pub fn call(&mut self, address: usize) {
        self.bytes.extend([0xe8, 0, 0, 0, 0]);
        let at = self.bytes.len() - 4;
        match self.callees.iter_mut().find(|(known, _)| *known == address) {
            Some((_, calls)) => calls.push(at),
            None => self.callees.push((address, vec![at])),
        }
    }

    /// The two whole arguments of a call: a slot's address, and a count.
    pub fn row_arguments(&mut self, slot: u32, n: usize) {
        self.bytes.extend([0x48, 0x8d]); // lea rdi, slot
        self.operand(7, Source::Memory(slot));
        self.bytes.push(0xbe); // mov esi, n
        self.bytes.extend((n as u32).to_le_bytes());
    }

    pub fn arithmetic(&mut self, op: Arithmetic, to: Register, a: Register, b: Source) {
        self.vex(self.scalar_prefix(), false, op as u8, to, a, b);
    }

    /// `to += a * b`
    pub fn mul_add(&mut self, to: Register, a: Register, b: Source) {
        self.vex(1, true, 0xb9, to, a, b);
    }

    pub fn load(&mut self, to: Register, from: Source) {
        match from {
            Source::Register(from) if from == to => {}
            Source::Register(_) => self.vex(0, false, 0x28, to, 0, from),
            Source::Memory(_) => self.vex(self.scalar_prefix(), false, 0x10, to, 0, from),
        }
    }

    pub fn store(&mut self, slot: u32, from: Register) {
        self.vex(self.scalar_prefix(), false, 0x11, from, 0, Source::Memory(slot));
    }

    /// Moves the window, unless it shows `slot`, so that it shows that and the slots after it.
    pub fn look_at(&mut self, slot: u32) {
        let offset = slot as i32 * self.size - self.window;
        if i8::try_from(offset).is_err() {
            let step = offset + 64;
            self.bytes.extend([0x48, 0x81, 0xc5]); // add rbp, step
            self.bytes.extend(step.to_le_bytes());
            self.window += step;
        }
    }

    fn scalar_prefix(&self) -> u8 {
        if self.size == 8 { 3 } else { 2 }
    }

    /// `fused` selects the opcode map of the FMA instructions, which have their precision in the W bit.
    #[inline(always)]
    fn vex(&mut self, prefix: u8, fused: bool, opcode: u8, register: Register, second: Register, last: Source) {
        let (r, tail) = ((!register & 8) << 4, (!second & 15) << 3 | prefix);
        let high = matches!(last, Source::Register(8..));
        if fused || high {
            let w = u8::from(fused && self.size == 8) << 7;
            self.bytes.extend([0xc4, r | 0x40 | u8::from(!high) << 5 | (1 + u8::from(fused)), w | tail, opcode]);
        } else {
            self.bytes.extend([0xc5, r | tail, opcode]);
        }
        self.operand(register, last);
    }

    #[inline(always)]
    fn operand(&mut self, register: Register, source: Source) {
        let field = (register & 7) << 3;
        match source {
            Source::Register(other) => self.bytes.push(0xc0 | field | other & 7),
            Source::Memory(slot) => {
                let byte = slot as i32 * self.size;
                if let Ok(offset) = i8::try_from(byte - self.window) {
                    self.bytes.extend([0x40 | field | RBP, offset as u8]);
                } else if let Ok(offset) = i8::try_from(byte - 128) {
                    self.bytes.extend([0x40 | field | RBX, offset as u8]);
                } else {
                    self.bytes.push(0x80 | field | RBX);
                    self.bytes.extend((byte - 128).to_le_bytes());
                }
            }
        }
    }
}
