//! `execute` on tokens, with every access checked.

use super::Kind;
use crate::backend::flow;
use crate::backend::verify::{Token, Verifier, arity};
use crate::census::{Backend, Event};
use crate::ir::op::Op;
use crate::maths::lanes::Real;

const KINDS: [Kind; 12] = {
    use Kind::*;
    [Apply, Add, Sub, Mul, MulAdd, ScaleAdd, Affine, Polynomial, Tile, Splat, Pullback, Stop]
};

pub fn verify<'a, T: Real>(words: &'a [u32], constants: &[T], v: &mut Verifier<'a>) {
    let constant_at = |v: &mut Verifier, index: usize| {
        let c = constants.get(index).expect("a constant does not exist").to_f64();
        v.note(format_args!(" {c:?}"));
        Token::constant::<T>(c)
    };
    let constant = |v: &mut Verifier| {
        let index = v.word();
        constant_at(v, index)
    };
    let arithmetic = |v: &mut Verifier, event: Event, compute: &dyn Fn(&mut Verifier) -> Token| {
        v.begin(event);
        let y = compute(v);
        v.store(&[y], &[]);
    };
    v.words = words;
    loop {
        let [kind, op, rows, flag @ 0..2] = (v.word() as u32).to_ne_bytes() else { panic!("a flag is not 0 or 1") };
        let op = Op::from_code(op).expect("an instruction has no known op");
        match KINDS.iter().find(|&&known| known as u8 == kind).expect("no known instruction") {
            Kind::Add => arithmetic(v, Event::Add, &|v| v.scalar() + v.scalar()),
            Kind::Sub => arithmetic(v, Event::Sub, &|v| v.scalar() + v.scalar() * Token::MINUS_ONE),
            Kind::Mul => arithmetic(v, Event::Mul, &|v| v.scalar() * v.scalar()),
            Kind::MulAdd => arithmetic(v, Event::MulAdd, &|v| v.scalar() * v.scalar() + v.scalar()),
            Kind::ScaleAdd => arithmetic(v, Event::ScaleAdd, &|v| v.scalar() * constant(v) + v.scalar()),
            Kind::Affine => arithmetic(v, Event::Affine, &|v| v.scalar() * constant(v) + constant(v)),
            Kind::Splat => arithmetic(v, Event::Splat, &constant),
            Kind::Polynomial => arithmetic(v, Event::Polynomial, &|v| {
                let (start, counts) = (constant(v), [(); 3].map(|()| v.word()));
                v.note(format_args!(" {counts:?}"));
                let values: Token = (0..counts[0]).map(|_| v.scalar()).sum();
                let weighted: Token = (0..counts[1]).map(|_| v.scalar() * constant(v)).sum();
                start + values + weighted + (0..counts[2]).map(|_| v.scalar() * v.scalar()).sum()
            }),
            Kind::Tile => {
                let (rows, columns, n) = (usize::from(rows), v.word(), v.word());
                v.begin(match (rows, columns, flag == 1) {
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
                let (first, mut sums) = ((flag == 1).then(|| v.word()), vec![Token::ZERO; rows * columns]);
                for term in 0..n {
                    let mut factor = |row| match first {
                        Some(first) => constant_at(v, first + term * rows + row),
                        None => v.scalar(),
                    };
                    let left: Vec<Token> = (0..rows).map(&mut factor).collect();
                    let right: Vec<Token> = (0..columns).map(|_| v.scalar()).collect();
                    (0..sums.len()).for_each(|k| sums[k] = sums[k] + left[k / columns] * right[k % columns]);
                }
                sums.into_iter().for_each(|y| v.store(&[y], &[]));
            }
            Kind::Apply => {
                let n = arity(flow::Kind::Apply(op)).unwrap_or_else(|| v.word());
                v.apply(Backend::Batch, flow::Kind::Apply(op), n)
            }
            Kind::Pullback => v.apply(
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
    let check = |words: Vec<u32>| trial::verify(&flow, &code.frame, 1, |v| verify(&words, &code.constants, v));
    for step in [1, 1000] {
        assert_eq!(trial::unnoticed(&code.words, |word| word + step, check), [0; 0]);
    }
}
