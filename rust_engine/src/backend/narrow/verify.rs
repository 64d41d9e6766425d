//! Decodes the machine code, apart from the encoder, and runs it on tokens with every offset checked.

use super::calls::{IN_REGISTERS, Ymm, address};
use crate::backend::flow::Kind;
use crate::backend::verify::{Machine, Token, arity};
use crate::census::{Backend, Event, count, count_op};
use crate::ir::op::Op;
use crate::maths::simd::{Element, Vector};

/// Saves `rbx` and `rbp`, aligns the stack, and points them 128 and 0 bytes into the workspace.
const ENTRY: [u8; 13] = [0x53, 0x55, 0x50, 0x48, 0x8d, 0x9f, 128, 0, 0, 0, 0x48, 0x89, 0xfd];
const EXIT: [u8; 4] = [0x58, 0x5d, 0x5b, 0xc3];

#[derive(Clone, Copy)]
enum Operand {
    Register(usize),
    Slot(usize),
}

struct Decoder<'a, 'm> {
    bytes: &'a [u8],
    at: usize,
    /// The bytes of an element.
    size: i64,
    machine: &'a mut Machine<'m>,
    registers: [Token; 16],
    rbp: i64,
    /// The row and the count that the next call gets.
    row: Option<(usize, usize)>,
}

/// The listing has Intel's syntax, with slots for addresses, and leaves out `ENTRY` and `EXIT`.
pub fn verify<T: Element>(bytes: &[u8], machine: &mut Machine) {
    machine.note(format_args!("\nnarrow:"));
    let (size, registers) = (size_of::<T>() as i64, [Token::JUNK; 16]);
    let mut d = Decoder { bytes, at: 0, size, machine, registers, rbp: 0, row: None };
    assert!(d.skip(&ENTRY), "the function does not start as it should");
    while !d.skip(&EXIT) {
        if d.skip(&[0x48, 0x81, 0xc5]) {
            count(Event::WindowMoved);
            let step = d.long();
            d.rbp += step;
            d.machine.note(format_args!("\nadd rbp, {step}"));
        } else if d.skip(&[0x48, 0x8d]) {
            let (7, Operand::Slot(row)) = d.operands(0, 0) else { panic!("a row's address goes in rdi") };
            assert!(d.skip(&[0xbe]), "a row has no count");
            let n = d.long() as usize;
            d.row = Some((row, n));
            d.machine.note(format_args!("\nlea rdi, [s{row}]\nmov esi, {n}"));
        } else if d.skip(&[0xe8]) {
            d.call::<T>();
        } else {
            d.vex();
        }
    }
}

impl Decoder<'_, '_> {
    fn skip(&mut self, bytes: &[u8]) -> bool {
        let found = self.bytes[self.at..].starts_with(bytes);
        self.at += if found { bytes.len() } else { 0 };
        found
    }

    fn take<const N: usize>(&mut self) -> [u8; N] {
        self.at += N;
        *self.bytes[self.at - N..].first_chunk().expect("the code ends inside an instruction")
    }

    fn long(&mut self) -> i64 {
        i32::from_le_bytes(self.take()).into()
    }

    /// A ModRM byte and its offset. The arguments are the fourth bits of its two register numbers.
    fn operands(&mut self, high: usize, last_high: usize) -> (usize, Operand) {
        let [byte] = self.take().map(usize::from);
        let (register, last) = (high << 3 | byte >> 3 & 7, last_high << 3 | byte & 7);
        let offset = match (byte >> 6, last) {
            (3, _) => return (register, Operand::Register(last)),
            (1, 3) => 128 + i64::from(i8::from_le_bytes(self.take())),
            (1, 5) => self.rbp + i64::from(i8::from_le_bytes(self.take())),
            (2, 3) => {
                count(Event::FarOffset);
                128 + self.long()
            }
            _ => panic!("an address is not in the workspace"),
        };
        assert!(offset >= 0 && offset % self.size == 0, "offset {offset} is no slot");
        (register, Operand::Slot((offset / self.size) as usize))
    }

    fn read(&self, operand: Operand) -> Token {
        match operand {
            Operand::Slot(slot) => self.machine.read(slot),
            Operand::Register(k) if self.registers[k] == Token::JUNK => {
                panic!("register {k} is read before it is written")
            }
            Operand::Register(k) => self.registers[k],
        }
    }

    fn vex(&mut self) {
        let [first, second] = match self.take() {
            [0xc4] => self.take(),
            [0xc5] => self.take::<1>().map(|byte| [byte & 0x80 | 0x61, byte & 0x7f])[0],
            [byte] => panic!("no known instruction starts with {byte:#x}"),
        };
        assert!(first & 0x40 != 0 && second & 4 == 0, "an instruction has an index, or works on a whole vector");
        let (map, w, middle, prefix) = (first & 31, second >> 7, usize::from(!second >> 3 & 15), second & 3);
        let ([opcode], high) = (self.take(), |bit: u8| usize::from(!first >> bit & 1));
        let (to, last) = self.operands(high(7), high(5));
        let scalar = (map, prefix) == (1, if self.size == 8 { 3 } else { 2 });
        let a = |d: &Self| d.read(Operand::Register(middle));
        let (target, b) = (Operand::Register(to), |d: &Self| d.read(last));
        let (event, name, y) = match (opcode, last) {
            (0x11, Operand::Slot(slot)) if scalar && middle == 0 => {
                count(Event::Store);
                self.list("vmov", &[last, target]);
                return self.machine.write(slot, &[self.read(target)]);
            }
            (0x10, Operand::Slot(_)) if scalar && middle == 0 => (Some(Event::Load), "vmov", b(self)),
            (0x28, Operand::Register(_)) if (map, prefix, middle) == (1, 0, 0) => {
                (Some(Event::Move), "vmovaps", b(self))
            }
            (0x58, _) if scalar => (Some(Event::Addition), "vadd", a(self) + b(self)),
            (0x5c, _) if scalar => (Some(Event::Subtraction), "vsub", a(self) + b(self) * Token::MINUS_ONE),
            (0x59, _) if scalar => (Some(Event::Product), "vmul", a(self) * b(self)),
            (0x5e, _) if scalar => (None, "vdiv", Token::results(Kind::Apply(Op::Div), &[a(self), b(self)])[0]),
            (0xb9, _) if (map, prefix, w) == (2, 1, u8::from(self.size == 8)) => {
                (Some(Event::FusedProduct), "vfmadd231", self.read(target) + a(self) * b(self))
            }
            _ => panic!("no known instruction has the opcode {opcode:#x} in this form"),
        };
        event.map_or_else(|| count_op(Backend::Narrow, Kind::Apply(Op::Div)), count);
        if name.starts_with("vmov") {
            self.list(name, &[target, last]);
        } else {
            self.list(name, &[target, Operand::Register(middle), last]);
        }
        self.registers[to] = y;
    }

    fn list(&mut self, name: &str, operands: &[Operand]) {
        let suffix = if self.size == 8 { "sd" } else { "ss" };
        self.machine.note(format_args!("\n{name}{}", if name == "vmovaps" { "" } else { suffix }));
        for (&operand, gap) in operands.iter().zip([" ", ", ", ", "]) {
            match operand {
                Operand::Register(k) => self.machine.note(format_args!("{gap}xmm{k}")),
                Operand::Slot(slot) => {
                    self.machine.note(format_args!("{gap}["));
                    self.machine.note_slots(slot, 1);
                    self.machine.note(format_args!("]"));
                }
            }
        }
    }

    /// The function that the call at hand reaches, by way of a jump after the code.
    fn callee(&mut self) -> usize {
        let jump = (self.long() + self.at as i64) as usize;
        let Some([0x48, 0xb8, address @ .., 0xff, 0xe0]) = self.bytes.get(jump..).and_then(<[u8]>::first_chunk::<12>)
        else {
            panic!("a call leads to no jump")
        };
        u64::from_le_bytes(*address) as usize
    }

    fn call<T: Element>(&mut self) {
        let (callee, row) = (self.callee(), self.row.take());
        let (kind, n) = Kind::of_ops()
            .filter(|&kind| arity(kind).is_none() == row.is_some())
            .map(|kind| (kind, arity(kind).or(row.map(|(_, n)| n)).unwrap_or_default()))
            .find(|&(kind, n)| n > 0 && address::<T>(kind, n) == callee)
            .expect("a call leads to no function that takes its operands");
        count_op(Backend::Narrow, kind);
        self.machine.note(format_args!("\ncall {kind}"));

        let length = n.next_multiple_of(Ymm::<T>::LANES);
        let args: Vec<Token> = match row {
            Some((row, _)) if n > IN_REGISTERS => self.machine.slots(row + length..row + 2 * length)[..n].to_vec(),
            _ => (0..n).map(|k| self.read(Operand::Register(k))).collect(),
        };
        let mut results = Token::results(kind, &args);
        if let Some((row, _)) = row {
            count(if n > IN_REGISTERS { Event::RowInMemory } else { Event::RowInRegisters });
            assert!(row.is_multiple_of(Ymm::<T>::LANES), "a row starts at {row}, which is not aligned");
            let mut lanes = results.split_off(results.len() - n);
            lanes.resize(length, Token::JUNK);
            self.machine.write(row, &lanes);
        }
        self.registers.fill(Token::JUNK);
        self.registers[..results.len()].copy_from_slice(&results);
    }
}

#[test]
fn any_wrong_byte_is_noticed() {
    use crate::backend::verify::trial;
    let flow = trial::flow(crate::backend::flow::Style::Early);
    let (bytes, frame) = super::translate::translate(&flow, &[0, 1, 2, 3], 4, 8, 4, address::<f64>);
    let check = |bytes: Vec<u8>| trial::verify(&flow, &frame, 4, |m| verify::<f64>(&bytes, m));
    assert_eq!(trial::unnoticed(&bytes, |byte| !byte, check), [0; 0]);
}
