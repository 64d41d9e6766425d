//! Decodes the machine code, independently of the encoder, and runs it on tokens with every offset checked.

use std::ops::Deref;

use super::calls::IN_REGISTERS;
use super::inline::is_inline;
use super::{Code, Form, Width};
use crate::backend::flow::Kind;
use crate::backend::verify::{Token, Verifier, arity};
use crate::census::{Event, count};
use crate::ir::op::Op;

/// The general registers that calls preserve, but for `rsp` and `r12`. A function pushes the first or all of them.
const SAVED: [usize; 5] = [3, 5, 13, 14, 15];
const PUSHES: [u8; 8] = [0x53, 0x55, 0x41, 0x55, 0x41, 0x56, 0x41, 0x57];
const POPS: [u8; 9] = [0x41, 0x5f, 0x41, 0x5e, 0x41, 0x5d, 0x5d, 0x5b, 0xc3];
const VZEROUPPER: [u8; 3] = [0xc5, 0xf8, 0x77];
const NAMES: [&str; 16] =
    ["rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15"];
const RDX: usize = 2;
const RSI: usize = 6;
const RDI: usize = 7;

/// What a general register holds. Addresses are in bytes, from the start of the workspace or of the constants.
#[derive(Clone, Copy)]
enum General {
    Junk,
    Workspace(i64),
    Constants(i64),
    Count(usize),
}

#[derive(Clone, Copy)]
enum Operand {
    Register(usize),
    Slot(usize),
    Constant(f64),
}

/// The prefix of a vector instruction. The high bits of register numbers are already shifted.
#[derive(Default)]
struct Prefix {
    map: u8,
    /// The older prefix that it stands for, which tells scalars from vectors and the precision.
    kind: u8,
    w: bool,
    first: usize,
    middle: usize,
    last: usize,
    mask: u8,
    zeroing: bool,
    broadcast: bool,
}

struct Decoder<'a, 'v> {
    bytes: &'a [u8],
    at: usize,
    /// Where the constants end.
    entry: usize,
    form: Form,
    verifier: &'a mut Verifier<'v>,
    general: [General; 16],
    registers: [Token; 32],
    /// The registers that hold the result of a comparison, and AVX-512's own `k1`.
    masks: u32,
    k1: Token,
}

/// The listing has Intel's syntax, with slots for addresses, and leaves out how the function starts and ends.
pub fn verify(code: &Code<impl Deref<Target = [u8]>>, segment: usize, verifier: &mut Verifier) {
    let (bytes, at, entry, form) = (&*code.bytes, code.entries[segment] as usize, code.entries[0] as usize, code.form);
    verifier.note(format_args!("\n{}:", if form.width == Width::Scalar { "narrow" } else { "packed" }));
    let (general, registers) = ([General::Junk; 16], [Token::JUNK; 32]);
    let mut d = Decoder { bytes, at, entry, form, verifier, general, registers, masks: 0, k1: Token::JUNK };
    let saving = d.skip(&PUSHES);
    assert!((saving || d.skip(&PUSHES[..1])) && d.skip(&[0x48, 0x8d, 0x9f]), "a function does not start as it should");
    d.general[3] = General::Workspace(d.long());
    let exit =
        [&VZEROUPPER[..if form.width == Width::Scalar { 0 } else { 3 }], &POPS[if saving { 0 } else { 7 }..]].concat();
    while !d.skip(&exit) {
        match d.take() {
            [rex @ (0x48 | 0x49 | 0x4c | 0x4d)] if d.skip(&[0x8d]) => d.lea(rex.into(), saving),
            [0xbe] => {
                let n = d.long() as usize;
                d.general[RSI] = General::Count(n);
                d.verifier.note(format_args!("\nmov esi, {n}"));
            }
            [0xe8] => d.call(),
            [byte] => d.vector(byte),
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

    /// The address in a ModRM byte and its offset. With `scaled`, a short offset counts in operands. The instruction
    /// has `rest` more bytes.
    fn address(&mut self, byte: usize, high: usize, scaled: bool, rest: usize) -> General {
        assert!(byte & 7 != 4 && high < 16, "an address has an index");
        let (base, size, slot) = (self.general[high | byte & 7], self.form.size as i64, self.form.slot_bytes() as i64);
        match (byte >> 6, base) {
            (0, _) if byte & 7 == 5 => General::Constants(self.long() + (self.at + rest) as i64),
            (1, General::Workspace(at)) => General::Workspace(at + self.short() * if scaled { slot } else { 1 }),
            (1, General::Constants(at)) => General::Constants(at + self.short() * if scaled { size } else { 1 }),
            (2, General::Workspace(at)) => {
                count(Event::FarOffset);
                General::Workspace(at + self.long())
            }
            _ => panic!("an address is not in the workspace or the constants"),
        }
    }

    fn short(&mut self) -> i64 {
        i8::from_le_bytes(self.take()).into()
    }

    fn slot(&self, address: General) -> usize {
        match address {
            General::Workspace(at @ 0..) if at % self.form.slot_bytes() as i64 == 0 => {
                at as usize / self.form.slot_bytes()
            }
            _ => panic!("an address is no slot"),
        }
    }

    fn operand(&self, address: General) -> Operand {
        let General::Constants(at) = address else { return Operand::Slot(self.slot(address)) };
        let bytes = self.bytes[..self.entry].get(at as usize..).filter(|_| at % self.form.size as i64 == 0);
        let constant = match self.form.size {
            8 => bytes.and_then(<[u8]>::first_chunk).map(|&bytes| f64::from_le_bytes(bytes)),
            _ => bytes.and_then(<[u8]>::first_chunk).map(|&bytes| f32::from_le_bytes(bytes).into()),
        };
        Operand::Constant(constant.expect("an address is no constant"))
    }

    fn lea(&mut self, rex: usize, saving: bool) {
        let [byte] = self.take().map(usize::from);
        let (to, address) = ((rex & 4) << 1 | byte >> 3 & 7, self.address(byte, (rex & 1) << 3, false, 0));
        assert!(![4, 12].contains(&to) && (saving || !SAVED.contains(&to)), "{} is not saved", NAMES[to]);
        self.general[to] = address;
        if to == RDI || to == RDX {
            return self.verifier.note(format_args!("\nlea {}, [s{}]", NAMES[to], self.slot(address)));
        }
        count(Event::WindowMoved);
        match address {
            General::Workspace(at) => self.verifier.note(format_args!("\nlea {}, [slots + {at}]", NAMES[to])),
            General::Constants(at) => self.verifier.note(format_args!("\nlea {}, [constants + {at}]", NAMES[to])),
            _ => unreachable!("it is an address"),
        }
    }

    fn read(&self, operand: Operand) -> Token {
        match operand {
            Operand::Slot(slot) => self.verifier.read(slot),
            Operand::Constant(c) => Token::constant::<f64>(c),
            Operand::Register(k) if self.registers[k] == Token::JUNK => {
                panic!("register {k} is read before it is written")
            }
            Operand::Register(k) => self.registers[k],
        }
    }

    /// VEX in two bytes or three, or EVEX.
    fn prefix(&mut self, start: u8) -> Prefix {
        let [first, second] = match (start, self.form.width) {
            (0x62, Width::Zmm) | (0xc4, Width::Scalar | Width::Ymm) => self.take(),
            (0xc5, Width::Scalar | Width::Ymm) => self.take::<1>().map(|byte| [byte & 0x80 | 0x61, byte & 0x7f])[0],
            _ => panic!("no known instruction starts with {start:#x}"),
        };
        assert!((second & 4 == 0) == (self.form.width == Width::Scalar), "an instruction has the wrong length");
        let (inverted, middle) = (usize::from(!first), usize::from(!second >> 3 & 15));
        let (map, kind, w, last) = (first & 31, second & 3, second >> 7 == 1, inverted >> 2 & 24);
        let vex = Prefix { map, kind, w, first: inverted >> 4 & 8, middle, last, ..Prefix::default() };
        if start != 0x62 {
            assert!(last < 16, "an instruction has an index");
            return vex;
        }
        let [third] = self.take();
        assert!(third & 0x60 == 0x40 && w == (self.form.size == 8), "an instruction has the wrong length or precision");
        let (first, middle) = (vex.first | inverted & 16, middle | usize::from(!third & 8) << 1);
        Prefix {
            map: map & 15,
            first,
            middle,
            mask: third & 7,
            zeroing: third >= 0x80,
            broadcast: third & 16 != 0,
            ..vex
        }
    }

    fn vector(&mut self, start: u8) {
        let (p, [opcode, byte]) = (self.prefix(start), self.take());
        let (double, width, byte) = (self.form.size == 8, self.form.width, usize::from(byte));
        let (scalar, evex, rest) =
            (width == Width::Scalar, width == Width::Zmm, usize::from(opcode == 0xc2 || p.map == 3));
        let last = if byte >> 6 == 3 {
            Operand::Register(p.last | byte & 7)
        } else {
            let address = self.address(byte, p.last, evex, rest);
            self.operand(address)
        };
        let immediate = if rest == 1 { self.take::<1>()[0] } else { 0 };

        let (to, in_register) = (p.first | byte >> 3 & 7, matches!(last, Operand::Register(_)));
        let (float, further) =
            ((p.map, p.kind) == (1, u8::from(double) + 2 * u8::from(scalar)), (p.map, p.kind) == (2, 1));
        // These read a whole register's worth of memory.
        let whole = in_register || !scalar;
        let bitwise = (p.map, p.kind) == (1, u8::from(double)) && whole;
        let spreads = further && opcode == 0x18 + u8::from(double) && !scalar && (evex || !p.w);
        let constant = matches!(last, Operand::Constant(_));
        assert!(p.broadcast == (evex && constant && !spreads), "a constant is not read as a scalar, or a slot is");
        assert!(scalar || evex || !constant || spreads, "a constant is read as a vector");
        assert!(p.mask == u8::from(opcode == 0x65) && (p.mask == 1 || !p.zeroing), "an instruction has a wrong mask");
        p.broadcast.then(|| count(Event::BroadcastOperand));

        let (target, middle) = (Operand::Register(to), Operand::Register(p.middle));
        let (a, b, c) = (|| self.read(middle), || self.read(last), || self.read(target));
        let (zero, is_mask) = (Token::constant::<f64>(0.0), |k: usize| self.masks >> k & 1 == 1);
        let (three, two) = (&[target, middle, last][..], &[target, last][..]);
        let (event, name, operands, y) = match opcode {
            0x11 if float && p.middle == 0 => {
                let Operand::Slot(slot) = last else { panic!("a store is not to a slot") };
                count(Event::Store);
                self.verifier.write(slot, &[self.read(target)]);
                return self.list(if scalar { "vmov" } else { "vmovu" }, scalar, &[last, target]);
            }
            0x10 if float && p.middle == 0 && !in_register && !p.broadcast => {
                (Event::Load, if scalar { "vmov" } else { "vmovu" }, two, b())
            }
            0x18 | 0x19 if spreads && p.middle == 0 && constant => (Event::Spread, "vbroadcast", two, b()),
            0x28 if bitwise && p.middle == 0 && in_register => (Event::Move, "vmova", two, b()),
            0x58 if float => (Event::Addition, "vadd", three, a() + b()),
            0x5c if float => (Event::Subtraction, "vsub", three, a() + b() * Token::MINUS_ONE),
            0x59 if float => (Event::Product, "vmul", three, a() * b()),
            0x5e if float => (Event::Quotient, "vdiv", three, Token::results(Kind::Apply(Op::Div), &[a(), b()])[0]),
            0x5d if float => (Event::Extreme, "vmin", three, Token::of("min", a(), b())),
            0x5f if float => (Event::Extreme, "vmax", three, Token::of("max", a(), b())),
            0x51 if float && (scalar || p.middle == 0) => (Event::Root, "vsqrt", two, Token::of("sqrt", b(), b())),
            0x54 if bitwise && is_mask(p.middle) => (Event::Masking, "vand", three, a().select(b(), zero)),
            0x54 if bitwise => (Event::Bitwise, "vand", three, Token::of("and", a(), b())),
            0x55 if bitwise => (Event::Bitwise, "vandn", three, Token::of("and not", a(), b())),
            0x56 if bitwise => (Event::Bitwise, "vor", three, Token::of("or", a(), b())),
            0x65 if further && p.zeroing => (Event::Masking, "vblendm", two, self.k1.select(b(), zero)),
            0x65 if further => (Event::Blend, "vblendm", three, self.k1.select(b(), a())),
            0x4a | 0x4b if (p.map, p.kind, p.w, opcode & 1) == (3, 1, false, double.into()) && whole && !evex => {
                let mask = usize::from(immediate >> 4);
                assert!(is_mask(mask), "a blend has no mask");
                let y = self.registers[mask].select(b(), a());
                (Event::Blend, "vblendv", &[target, middle, last, Operand::Register(mask)][..], y)
            }
            0xc2 if float && immediate < 6 && (!evex || to == 1) => {
                let test = Token::of(["==", "<", "<=", "unordered"][usize::from(immediate % 4)], a(), b());
                let name = ["vcmpeq", "vcmplt", "vcmple", "vcmpunord", "vcmpneq", "vcmpnlt"][usize::from(immediate)];
                (Event::Comparison, name, three, if immediate < 4 { test } else { test.not() })
            }
            _ if further && p.w == double && opcode & 1 == u8::from(scalar) => match opcode & !1 {
                0x98 => (Event::FusedOverFactor, "vfmadd132", three, c() * b() + a()),
                0xa8 => (Event::FusedWithMemory, "vfmadd213", three, c() * a() + b()),
                0xb8 => (Event::FusedProduct, "vfmadd231", three, a() * b() + c()),
                0x9a => (Event::FusedDifference, "vfmsub132", three, c() * b() + a() * Token::MINUS_ONE),
                0xaa => (Event::FusedDifference, "vfmsub213", three, c() * a() + b() * Token::MINUS_ONE),
                0xba => (Event::FusedDifference, "vfmsub231", three, a() * b() + c() * Token::MINUS_ONE),
                _ => panic!("no known instruction has the opcode {opcode:#x} in this map"),
            },
            _ => panic!("no known instruction has the opcode {opcode:#x} in this form"),
        };
        count(event);
        if evex && opcode == 0xc2 {
            self.list(name, false, &[]);
            self.verifier.note(format_args!(" k1,"));
            self.list_operands(&operands[1..]);
            return self.k1 = y;
        }
        self.list(name, spreads || scalar && (float || further), operands);
        if p.mask == 1 {
            self.verifier.note(format_args!(" {{k1}}{}", if p.zeroing { "{z}" } else { "" }));
        }
        (self.registers[to], self.masks) = (y, self.masks & !(1 << to) | u32::from(opcode == 0xc2) << to);
    }

    fn list(&mut self, name: &str, scalar: bool, operands: &[Operand]) {
        let (lanes, precision) = (if scalar { 's' } else { 'p' }, if self.form.size == 8 { 'd' } else { 's' });
        self.verifier.note(format_args!("\n{name}{lanes}{precision}"));
        self.list_operands(operands);
    }

    fn list_operands(&mut self, operands: &[Operand]) {
        let letter = ['x', 'y', 'z'][self.form.width as usize];
        for (&operand, gap) in operands.iter().zip([" ", ", ", ", ", ", "]) {
            match operand {
                Operand::Register(k) => self.verifier.note(format_args!("{gap}{letter}mm{k}")),
                Operand::Slot(slot) => self.verifier.note(format_args!("{gap}[s{slot}]")),
                Operand::Constant(c) => self.verifier.note(format_args!("{gap}[{c:?}]")),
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

    fn call(&mut self) {
        let (callee, in_row) = (self.callee(), if let General::Count(n) = self.general[RSI] { Some(n) } else { None });
        let (kind, n) = Kind::of_ops()
            .filter(|&kind| !is_inline(kind) && arity(kind).is_none() == in_row.is_some())
            .map(|kind| (kind, arity(kind).or(in_row).unwrap_or_default()))
            .find(|&(kind, n)| n > 0 && (self.form.address)(kind, n) == callee)
            .expect("a call leads to no function that takes its operands");
        self.verifier.note(format_args!("\ncall {kind}"));

        let width = self.form.slots_in_vector();
        let row_at = |register: usize| {
            let first = self.slot(self.general[register]);
            assert!(first.is_multiple_of(width), "a row starts at {first}, which is not aligned");
            first..first + n.next_multiple_of(width)
        };
        let args: Vec<Token> = if n > IN_REGISTERS {
            let (terms, row) = (row_at(RDX), row_at(RDI));
            assert!(terms.end <= row.start || row.end <= terms.start, "a row overlaps its operands");
            self.verifier.slots(terms)[..n].to_vec()
        } else {
            (0..n).map(|k| self.read(Operand::Register(k))).collect()
        };
        let mut results = Token::results(kind, &args);
        if in_row.is_some() {
            count(if n > IN_REGISTERS { Event::RowInMemory } else { Event::RowInRegisters });
            let (row, mut lanes) = (row_at(RDI), results.split_off(results.len() - n));
            lanes.resize(row.len(), Token::JUNK);
            self.verifier.write(row.start, &lanes);
        } else if let [_, second] = results[..] {
            self.verifier.write(self.slot(self.general[RDI]), &[second]);
        }
        (self.registers, self.masks, self.k1) = ([Token::JUNK; 32], 0, Token::JUNK);
        self.registers[0] = results.first().copied().unwrap_or(Token::JUNK);
        (0..16).filter(|k| !SAVED.contains(k)).for_each(|k| self.general[k] = General::Junk);
    }
}

#[test]
fn any_wrong_byte_is_noticed() {
    use crate::backend::verify::trial;
    let flow = trial::flow(crate::backend::flow::Style::Early);
    for width in [Width::Scalar, Width::Ymm, Width::Zmm] {
        let form = Form { width, size: 8, address: |kind, n| 2 * kind.code() + usize::from(n > IN_REGISTERS) };
        let (code, frame) = super::Part::whole(&flow, |part| super::translate(form, &flow, part, 4, true));
        let (constants, function) = code.bytes.split_at(code.entries[0] as usize);
        let check = |function: Vec<u8>| {
            let code = Code { form, bytes: [constants, &function].concat(), entries: code.entries.clone() };
            trial::verify(&flow, &frame, 4, |v| verify(&code, 0, v))
        };
        assert_eq!(trial::unnoticed(function, |byte| !byte, check), [0; 0]);
    }
}
