//! `execute` on tokens, with every access checked. A vector's spare lanes may hold junk, if no result depends on it.

use super::{Code, Run, Shape};
use crate::backend::flow::Kind;
use crate::backend::verify::{Token, Verifier};
use crate::census::{Backend, Event};
use crate::ir::op::Op;

/// `verify_segment` is for a segment of machine code.
pub fn verify<'a>(code: &'a Code, v: &mut Verifier<'a>, mut verify_segment: impl FnMut(usize, &mut Verifier<'a>)) {
    v.words = &code.words;
    let [runs @ .., Run { shape: Shape::Stop, .. }] = &code.runs[..] else { panic!("the runs have no end") };
    let mut is_listed = false;
    for &Run { shape, count } in runs {
        assert!(count > 0, "a run is empty");
        if let Shape::Segment { segment } = shape {
            is_listed = false;
            verify_segment(segment as usize, v);
            continue;
        } else if !std::mem::replace(&mut is_listed, true) {
            v.note(format_args!("\nwide:"));
        }
        let mut weights = Vec::new();
        if let Shape::Fixed { products, weighted } = shape {
            assert!(products <= 2 && (1..=2).contains(&weighted), "no run has such fixed scalars");
            v.begin(Event::Fixed);
            weights.extend((0..weighted).map(|_| v.scalar()));
        }
        (0..count).for_each(|_| instruction(v, shape, &weights));
    }
}

fn instruction(v: &mut Verifier, shape: Shape, weights: &[Token]) {
    let (width, zeros) = (v.width, vec![Token::ZERO; v.width]);
    let add_product =
        |sum: &mut [Token], a: &[Token], b: &[Token]| (0..width).for_each(|k| sum[k] = sum[k] + a[k] * b[k]);
    match shape {
        Shape::Gather { n } => {
            v.begin(match n as usize {
                1 => Event::Broadcast,
                n if n == width => Event::Gather,
                n if n == width / 2 => Event::HalfGather,
                _ => panic!("{n} scalars cannot fill a vector"),
            });
            let scalars: Vec<Token> = (0..n).map(|_| v.scalar()).collect();
            v.store(&scalars.repeat(width / n as usize), &[]);
        }
        Shape::Pad => {
            v.begin(Event::Pad);
            let count = v.word();
            v.note(format_args!(" [{count}]"));
            let (mut lanes, filler) = (v.vector(), v.scalar());
            lanes[count..].fill(filler);
            v.store(&lanes, &[]);
        }
        Shape::Across { products, weighted } | Shape::Fixed { products, weighted } => {
            v.begin(Event::Across);
            let mut sum = zeros;
            (0..products).for_each(|_| add_product(&mut sum, &v.vector(), &v.vector()));
            for k in 0..weighted as usize {
                let (a, weight) = (v.vector(), weights.get(k).copied().unwrap_or_else(|| v.scalar()));
                add_product(&mut sum, &a, &vec![weight; width]);
            }
            v.store(&sum, &[]);
        }
        Shape::Tile { rows, columns, weighted, terms } => {
            let (rows, columns) = (usize::from(rows), usize::from(columns));
            v.begin(match (rows, columns, weighted) {
                (1, 2..=4, true) => Event::WeightedRow,
                (1, 2..=4, false) => Event::Row,
                (2..=4, 1..=3, true) => Event::WeightedTile,
                (2..=4, 1..=3, false) => Event::Tile,
                _ => panic!("no tile is {rows} by {columns}"),
            });
            let mut sums = vec![zeros; rows * columns];
            for _ in 0..terms {
                let of_rows =
                    Vec::from_iter((0..rows).map(|_| if weighted { vec![v.scalar(); width] } else { v.vector() }));
                let of_columns = Vec::from_iter((0..columns).map(|_| v.vector()));
                for (k, sum) in sums.iter_mut().enumerate() {
                    add_product(sum, &of_columns[k % columns], &of_rows[k / columns]);
                }
            }
            sums.iter().for_each(|sum| v.store(sum, &[]));
        }
        Shape::Totals { n, lanes } => {
            assert!(n == 1 || n as usize == width, "{n} totals cannot fill a vector");
            v.begin(if n == 1 { Event::Total } else { Event::Totals });
            v.note(format_args!(" [{lanes}]"));
            let totals: Vec<Token> = (0..n).map(|_| v.vector()[..lanes as usize].iter().copied().sum()).collect();
            v.store(&totals.repeat(width / n as usize), &[]);
        }
        Shape::Products { terms } => {
            v.begin(Event::Products);
            let y = (0..terms).map(|_| v.scalar() * v.scalar()).sum();
            v.store(&[y], &[]);
        }
        Shape::Sums { terms } => {
            v.begin(Event::Sums);
            let y = (0..terms).map(|_| v.scalar()).sum();
            v.store(&[y], &[]);
        }
        Shape::Apply { op, n } => v.apply(Backend::Wide, Kind::Apply(op), n as usize),
        Shape::Shares { terms } => v.apply(Backend::Wide, Kind::Pullback(Op::Softmax), 2 * terms as usize),
        Shape::Pullback { op } => v.apply(Backend::Wide, Kind::Pullback(op), 4),
        Shape::Stop | Shape::Segment { .. } => panic!("the runs stop before their end"),
        Shape::Lone { op, terms } => {
            let (n, words) = (terms as usize, v.words);
            v.begin(match (op, n) {
                (Op::Softmax, 1..) => Event::LoneSoftmax,
                (Op::Logsumexp, 1..) => Event::LoneLogsumexp,
                (Op::Amax | Op::Amin, 1..) => Event::LoneExtreme,
                _ => panic!("{op:?} of {n} terms cannot run alone"),
            });
            let terms: Vec<Token> = (0..n.div_ceil(width)).flat_map(|_| v.vector()).collect();
            let mut results = Token::results(Kind::Apply(op), &terms[..n]);
            let mut row = results.split_off(results.len() - n);
            row.resize(terms.len(), Token::JUNK);
            v.store(&row, &words[..n.div_ceil(width)]);
            v.store(&[results.pop().unwrap_or(Token::JUNK)], &[]);
        }
    }
}

#[test]
fn any_word_that_leaves_the_workspace_is_noticed() {
    use crate::backend::verify::trial;
    let flow = trial::flow(crate::backend::flow::Style::Late);
    let on = crate::techniques::Techniques { jit: false, ..crate::techniques::Techniques::ALL };
    let (Code { runs, words }, frame, _) = super::compile::<f64>(&flow, 4, on).unwrap();
    let check = |words| {
        let code = Code { runs: runs.clone(), words };
        trial::verify(&flow, &frame, 4, |v| verify(&code, v, |_, _| {}))
    };
    assert_eq!(trial::unnoticed(&words, |word| word + 1000, check), [0; 0]);
}
