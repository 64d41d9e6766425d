//! `execute` on tokens, with every access checked.

use super::Kind;
use crate::backend::flow;
use crate::backend::verify::{Machine, Token, arity};
use crate::census::{Backend, Event};
use crate::ir::op::Op;
use crate::maths::lanes::Real;

const KINDS: [Kind; 12] = {
    use Kind::*;
    [Apply, Add, Sub, Mul, MulAdd, ScaleAdd, Affine, Polynomial, Tile, Splat, Pullback, Stop]
};

pub fn verify<'a, T: Real>(words: &'a [u32], constants: &[T], m: &mut Machine<'a>) {
    let constant_at = |m: &mut Machine, index: usize| {
        let c = constants.get(index).expect("a constant does not exist").to_f64();
        m.note(format_args!(" {c:?}"));
        Token::constant::<T>(c)
    };
    let constant = |m: &mut Machine| {
        let index = m.word();
        constant_at(m, index)
    };
    let arithmetic = |m: &mut Machine, event: Event, compute: &dyn Fn(&mut Machine) -> Token| {
        m.begin(event);
        let y = compute(m);
        m.store(&[y], &[]);
    };
    m.words = words;
    loop {
        let [kind, op, rows, flag @ 0..2] = (m.word() as u32).to_ne_bytes() else { panic!("a flag is not 0 or 1") };
        let op = Op::from_code(op).expect("an instruction has no known op");
        match KINDS.iter().find(|&&known| known as u8 == kind).expect("no known instruction") {
            Kind::Add => arithmetic(m, Event::Add, &|m| m.scalar() + m.scalar()),
            Kind::Sub => arithmetic(m, Event::Sub, &|m| m.scalar() + m.scalar() * Token::MINUS_ONE),
            Kind::Mul => arithmetic(m, Event::Mul, &|m| m.scalar() * m.scalar()),
            Kind::MulAdd => arithmetic(m, Event::MulAdd, &|m| m.scalar() * m.scalar() + m.scalar()),
            Kind::ScaleAdd => arithmetic(m, Event::ScaleAdd, &|m| m.scalar() * constant(m) + m.scalar()),
            Kind::Affine => arithmetic(m, Event::Affine, &|m| m.scalar() * constant(m) + constant(m)),
            Kind::Splat => arithmetic(m, Event::Splat, &constant),
            Kind::Polynomial => arithmetic(m, Event::Polynomial, &|m| {
                let (start, counts) = (constant(m), [(); 3].map(|()| m.word()));
                m.note(format_args!(" {counts:?}"));
                let values: Token = (0..counts[0]).map(|_| m.scalar()).sum();
                let weighted: Token = (0..counts[1]).map(|_| m.scalar() * constant(m)).sum();
                start + values + weighted + (0..counts[2]).map(|_| m.scalar() * m.scalar()).sum()
            }),
            Kind::Tile => {
                let (rows, columns, n) = (usize::from(rows), m.word(), m.word());
                m.begin(match (rows, columns, flag == 1) {
                    (4, 2, false) => Event::Tile4x2,
                    (4, 1, false) => Event::Tile4x1,
                    (2, 2, false) => Event::Tile2x2,
                    (4, 2, true) => Event::ConstantTile4x2,
                    (2, 4, true) => Event::ConstantTile2x4,
                    (4, 1, true) => Event::ConstantTile4x1,
                    (2, 2, true) => Event::ConstantTile2x2,
                    (1, 4, true) => Event::ConstantTile1x4,
                    _ => panic!("no tile has {rows} rows and {columns} columns"),
                });
                let (first, mut sums) = ((flag == 1).then(|| m.word()), vec![Token::ZERO; rows * columns]);
                for term in 0..n {
                    let mut factor = |row| match first {
                        Some(first) => constant_at(m, first + term * rows + row),
                        None => m.scalar(),
                    };
                    let left: Vec<Token> = (0..rows).map(&mut factor).collect();
                    let right: Vec<Token> = (0..columns).map(|_| m.scalar()).collect();
                    (0..sums.len()).for_each(|k| sums[k] = sums[k] + left[k / columns] * right[k % columns]);
                }
                sums.into_iter().for_each(|y| m.store(&[y], &[]));
            }
            Kind::Apply => {
                let n = arity(flow::Kind::Apply(op)).unwrap_or_else(|| m.word());
                m.apply(Backend::Batch, flow::Kind::Apply(op), n)
            }
            Kind::Pullback => m.apply(
                Backend::Batch,
                flow::Kind::Pullback(op),
                if op == Op::Softmax { 2 * usize::from(rows) } else { 4 },
            ),
            Kind::Stop => return,
        }
    }
}

#[test]
fn any_wrong_word_is_noticed() {
    use crate::backend::verify::trial;
    let flow = trial::flow(flow::Style::Late);
    let code = super::lower::lower::<f64>(&flow, crate::techniques::Techniques::ALL);
    let check = |words: Vec<u32>| trial::verify(&flow, &code.frame, 1, |m| verify(&words, &code.constants, m));
    for step in [1, 1000] {
        assert_eq!(trial::unnoticed(&code.words, |word| word + step, check), [0; 0]);
    }
}
