//! `execute` on tokens, with every access checked.

use super::{Code, Kind};
use crate::backend::flow::{self, Flow};
use crate::backend::verify::{Token, Words, Workspace, arity, must_be_apart};
use crate::census::{Backend, Event, count, count_op};
use crate::ir::op::Op;
use crate::maths::lanes::Real;

const KINDS: [Kind; 11] = {
    use Kind::*;
    [Add, Sub, Mul, MulAdd, ScaleAdd, Affine, Polynomial, Tile, Splat, Pullback, Stop]
};

struct Machine<'a, T> {
    words: Words<'a>,
    constants: &'a [T],
    slots: Workspace,
}

pub fn verify<T: Real>(code: &Code<T>, flow: &Flow) {
    let slots = Workspace::new::<T>(flow, &[], code.n_slots);
    let mut m = Machine { words: Words(&code.words), constants: &code.constants, slots };
    loop {
        let word = m.words.word();
        if let Some(&op) = Op::ALL.get(word) {
            m.apply(flow::Kind::Apply(op));
            continue;
        }
        let (event, y) = match KINDS.iter().find(|&&kind| kind as usize == word).expect("no known instruction") {
            Kind::Add => (Event::Add, m.slot() + m.slot()),
            Kind::Sub => (Event::Sub, m.slot() + m.slot() * Token::MINUS_ONE),
            Kind::Mul => (Event::Mul, m.slot() * m.slot()),
            Kind::MulAdd => (Event::MulAdd, m.slot() * m.slot() + m.slot()),
            Kind::ScaleAdd => (Event::ScaleAdd, m.slot() * m.constant() + m.slot()),
            Kind::Affine => (Event::Affine, m.slot() * m.constant() + m.constant()),
            Kind::Splat => (Event::Splat, m.constant()),
            Kind::Polynomial => {
                let (constant, counts) = (m.constant(), [(); 3].map(|()| m.words.word()));
                let values: Token = (0..counts[0]).map(|_| m.slot()).sum();
                let weighted: Token = (0..counts[1]).map(|_| m.slot() * m.constant()).sum();
                let products: Token = (0..counts[2]).map(|_| m.slot() * m.slot()).sum();
                (Event::Polynomial, constant + values + weighted + products)
            }
            Kind::Tile => {
                m.tile();
                continue;
            }
            Kind::Pullback => {
                let op = m.words.op();
                m.apply(flow::Kind::Pullback(op));
                continue;
            }
            Kind::Stop => return m.slots.must_hold::<T>(flow, &code.results),
        };
        count(event);
        m.store(y);
    }
}

impl<T: Real> Machine<'_, T> {
    fn slot(&mut self) -> Token {
        self.slots.read(self.words.word())
    }

    fn constant(&mut self) -> Token {
        Token::constant(*self.constants.get(self.words.word()).expect("a constant does not exist"))
    }

    fn store(&mut self, y: Token) {
        self.slots.write(self.words.word(), &[y]);
    }

    fn apply(&mut self, kind: flow::Kind) {
        count_op(Backend::Batch, kind);
        let n = arity(kind).unwrap_or_else(|| self.words.word());
        assert!(n > 0, "an op has no operands");
        let operands = self.words.take(n);
        let args: Vec<Token> = operands.iter().map(|&slot| self.slots.read(slot as usize)).collect();
        let mut results = Token::results(kind, &args);
        if arity(kind).is_none() {
            let row = self.words.word();
            must_be_apart(row..row + n, operands, 1);
            self.slots.write(row, &results.split_off(results.len() - n));
        }
        results.into_iter().for_each(|y| self.store(y));
    }

    fn tile(&mut self) {
        let [rows, constant, n] = [(); 3].map(|()| self.words.word());
        count(match (rows, constant) {
            (1, 0) => Event::RowTile,
            (2, 0) => Event::SquareTile,
            (4, 0) => Event::ColumnTile,
            (1, 1) => Event::ConstantRowTile,
            (2, 1) => Event::ConstantSquareTile,
            (4, 1) => Event::ConstantColumnTile,
            _ => panic!("no tile has {rows} rows and the flag {constant}"),
        });
        let (columns, mut sums) = (4 / rows, [Token::constant(-0.0); 4]);
        for _ in 0..n {
            let left: Vec<Token> =
                (0..rows).map(|_| if constant == 1 { self.constant() } else { self.slot() }).collect();
            let right: Vec<Token> = (0..columns).map(|_| self.slot()).collect();
            (0..4).for_each(|k| sums[k] = sums[k] + left[k / columns] * right[k % columns]);
        }
        sums.into_iter().for_each(|y| self.store(y));
    }
}

#[test]
fn any_wrong_word_is_noticed() {
    use crate::backend::verify::trial;
    let flow = trial::flow(flow::Style::Mixed);
    let mut code = super::lower::lower::<f64>(&flow, crate::techniques::Techniques::ALL);
    let words = code.words.clone();
    for step in [1, 1000] {
        let check = |words| {
            code.words = words;
            verify(&code, &flow)
        };
        assert_eq!(trial::unnoticed(&words, |word| word + step, check), [0; 0]);
    }
}
