//! Decodes the machine code, apart from the encoder, and runs it on tokens with every offset checked.

use super::calls::{IN_REGISTERS, address};
use super::translate::Translation;
use crate::backend::flow::{Flow, Kind};
use crate::backend::verify::{Token, Workspace, arity};
use crate::census::{Backend, Event, count, count_op};
use crate::ir::op::Op;
use crate::maths::simd::Element;

/// Saves `rbx` and `rbp`, aligns the stack, and points them 128 and 0 bytes into the workspace.
const ENTRY: [u8; 13] = [0x53, 0x55, 0x50, 0x48, 0x8d, 0x9f, 128, 0, 0, 0, 0x48, 0x89, 0xfd];
const EXIT: [u8; 4] = [0x58, 0x5d, 0x5b, 0xc3];

enum Operand {
    Register(usize),
    Place(usize),
}

struct Machine<'a> {
    bytes: &'a [u8],
    at: usize,
    /// The bytes of an element, and the elements of a vector.
    size: i64,
    width: usize,
    places: Workspace,
    registers: [Token; 16],
    rbp: i64,
    /// The row and the count that the next call gets.
    row: Option<(usize, usize)>,
}

pub fn verify<T: Element>(code: &Translation, flow: &Flow, width: usize) {
    let leaves: Vec<T> = code.leaves.iter().map(|&c| T::from_f64(c)).collect();
    let (places, size) = (Workspace::new(flow, &leaves, code.n_places), size_of::<T>() as i64);
    let mut m =
        Machine { bytes: &code.bytes, at: 0, size, width, places, registers: [Token::JUNK; 16], rbp: 0, row: None };
    assert!(m.skip(&ENTRY), "the function does not start as it should");
    while !m.skip(&EXIT) {
        if m.skip(&[0x48, 0x81, 0xc5]) {
            count(Event::WindowMoved);
            m.rbp += m.long();
        } else if m.skip(&[0x48, 0x8d]) {
            let (7, Operand::Place(row)) = m.operands(0, 0) else { panic!("a row's address goes in rdi") };
            assert!(m.skip(&[0xbe]), "a row has no count");
            m.row = Some((row, m.long() as usize));
        } else if m.skip(&[0xe8]) {
            m.call::<T>();
        } else {
            m.vex();
        }
    }
    m.places.must_hold::<T>(flow, &code.results);
}

impl Machine<'_> {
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
        assert!(offset >= 0 && offset % self.size == 0, "offset {offset} is no place");
        (register, Operand::Place((offset / self.size) as usize))
    }

    fn read(&self, operand: Operand) -> Token {
        match operand {
            Operand::Place(place) => self.places.read(place),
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
        let a = |m: &Self| m.read(Operand::Register(middle));
        let (event, y) = match (opcode, last) {
            (0x11, Operand::Place(place)) if scalar && middle == 0 => {
                count(Event::Store);
                return self.places.write(place, &[self.read(Operand::Register(to))]);
            }
            (0x5e, b) if scalar => {
                count_op(Backend::Narrow, Kind::Apply(Op::Div));
                return self.registers[to] = Token::results(Kind::Apply(Op::Div), &[a(self), self.read(b)])[0];
            }
            (0x10, from @ Operand::Place(_)) if scalar && middle == 0 => (Event::Load, self.read(from)),
            (0x28, from @ Operand::Register(_)) if (map, prefix, middle) == (1, 0, 0) => (Event::Move, self.read(from)),
            (0x58, b) if scalar => (Event::Addition, a(self) + self.read(b)),
            (0x5c, b) if scalar => (Event::Subtraction, a(self) + self.read(b) * Token::MINUS_ONE),
            (0x59, b) if scalar => (Event::Product, a(self) * self.read(b)),
            (0xb9, b) if (map, prefix, w) == (2, 1, u8::from(self.size == 8)) => {
                (Event::FusedProduct, self.read(Operand::Register(to)) + a(self) * self.read(b))
            }
            _ => panic!("no known instruction has the opcode {opcode:#x} in this form"),
        };
        count(event);
        self.registers[to] = y;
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
        let kinds = Op::ALL.iter().filter(|op| op.is_applied()).flat_map(|&op| {
            [Kind::Apply(op), Kind::Pullback(op)].into_iter().take(if op.arity() == Some(2) { 2 } else { 1 })
        });
        let (kind, n) = kinds
            .filter(|&kind| arity(kind).is_none() == row.is_some())
            .map(|kind| (kind, arity(kind).or(row.map(|(_, n)| n)).unwrap_or_default()))
            .find(|&(kind, n)| n > 0 && address::<T>(kind, n) == callee)
            .expect("a call leads to no function that takes its operands");
        count_op(Backend::Narrow, kind);

        let length = n.next_multiple_of(self.width);
        let args: Vec<Token> = match row {
            Some((row, _)) if n > IN_REGISTERS => self.places.lanes(row + length..row + 2 * length)[..n].to_vec(),
            _ => (0..n).map(|k| self.read(Operand::Register(k))).collect(),
        };
        let mut results = Token::results(kind, &args);
        if let Some((row, _)) = row {
            count(if n > IN_REGISTERS { Event::RowInMemory } else { Event::RowInRegisters });
            assert!(row.is_multiple_of(self.width), "a row starts at {row}, which is not aligned");
            let mut lanes = results.split_off(results.len() - n);
            lanes.resize(length, Token::JUNK);
            self.places.write(row, &lanes);
        }
        self.registers.fill(Token::JUNK);
        self.registers[..results.len()].copy_from_slice(&results);
    }
}

#[test]
fn any_wrong_byte_is_noticed() {
    use crate::backend::verify::trial;
    let flow = trial::flow(crate::backend::flow::Style::Early);
    let mut code = super::translate::translate(&flow, 8, 4, address::<f64>);
    let bytes = code.bytes.clone();
    let check = |bytes| {
        code.bytes = bytes;
        verify::<f64>(&code, &flow, 4)
    };
    assert_eq!(trial::unnoticed(&bytes, |byte| !byte, check), [0; 0]);
}
