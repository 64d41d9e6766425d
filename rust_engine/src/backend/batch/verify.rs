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
    let constant = |m: &mut Machine| {
        let c = constants.get(m.word()).expect("a constant does not exist").to_f64();
        m.note(format_args!(" {c:?}"));
        Token::constant::<T>(c)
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
                m.begin(match (rows, flag == 1) {
                    (1, false) => Event::RowTile,
                    (2, false) => Event::SquareTile,
                    (4, false) => Event::ColumnTile,
                    (1, true) => Event::ConstantRowTile,
                    (2, true) => Event::ConstantSquareTile,
                    (4, true) => Event::ConstantColumnTile,
                    _ => panic!("no tile has {rows} rows"),
                });
                let (columns, mut sums) = (4 / usize::from(rows), [Token::ZERO; 4]);
                for _ in 0..m.word() {
                    let left: Vec<Token> =
                        (0..rows).map(|_| if flag == 1 { constant(m) } else { m.scalar() }).collect();
                    let right: Vec<Token> = (0..columns).map(|_| m.scalar()).collect();
                    (0..4).for_each(|k| sums[k] = sums[k] + left[k / columns] * right[k % columns]);
                }
                sums.into_iter().for_each(|y| m.store(&[y], &[]));
            }
            Kind::Apply => {
                let n = arity(flow::Kind::Apply(op)).unwrap_or_else(|| m.word());
                m.apply(Backend::Batch, flow::Kind::Apply(op), n)
            }
            Kind::Pullback => m.apply(Backend::Batch, flow::Kind::Pullback(op), 4),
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
