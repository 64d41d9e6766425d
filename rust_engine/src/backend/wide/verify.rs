//! `execute` on tokens, with every access checked. A vector's spare lanes may hold junk, if no result depends on it.

use super::{Code, Run, Shape};
use crate::backend::flow::Kind;
use crate::backend::verify::{Machine, Token};
use crate::census::{Backend, Event};
use crate::ir::op::Op;

pub fn verify<'a>(code: &'a Code, m: &mut Machine<'a>) {
    m.note(format_args!("\nwide:"));
    m.words = &code.words;
    let [runs @ .., Run { shape: Shape::Stop, .. }] = &code.runs[..] else { panic!("the runs have no end") };
    for &Run { shape, count } in runs {
        assert!(count > 0, "a run is empty");
        (0..count).for_each(|_| instruction(m, shape));
    }
}

fn instruction(m: &mut Machine, shape: Shape) {
    let (width, nothing) = (m.width, vec![Token::ZERO; m.width]);
    let add_product =
        |sum: &mut [Token], a: &[Token], b: &[Token]| (0..width).for_each(|k| sum[k] = sum[k] + a[k] * b[k]);
    let products = |m: &mut Machine, n: u32| (0..n).map(|_| m.scalar() * m.scalar()).sum::<Token>();
    match shape {
        Shape::Gather { n } => {
            m.begin(match n as usize {
                1 => Event::Broadcast,
                n if n == width => Event::Gather,
                n if n == width / 2 => Event::HalfGather,
                _ => panic!("{n} scalars cannot fill a vector"),
            });
            let scalars: Vec<Token> = (0..n).map(|_| m.scalar()).collect();
            m.store(&scalars.repeat(width / n as usize), &[]);
        }
        Shape::Across { products, weighted } => {
            m.begin(Event::Across);
            let mut sum = nothing;
            (0..products).for_each(|_| add_product(&mut sum, &m.vector(), &m.vector()));
            (0..weighted).for_each(|_| add_product(&mut sum, &m.vector(), &vec![m.scalar(); width]));
            m.store(&sum, &[]);
        }
        Shape::Shared { sums, terms } => {
            let events = [Event::SharedByTwo, Event::SharedByThree, Event::SharedByFour];
            m.begin(*events.get(sums.wrapping_sub(2) as usize).expect("two to four dot products share their scalars"));
            let mut sums = vec![nothing; sums as usize];
            for _ in 0..terms {
                let weight = vec![m.scalar(); width];
                sums.iter_mut().for_each(|sum| add_product(sum, &m.vector(), &weight));
            }
            sums.iter().for_each(|sum| m.store(sum, &[]));
        }
        Shape::Along { chunks, terms } => {
            m.begin(Event::Along);
            let chunk = |_| {
                let lanes = m.word();
                m.note(format_args!(" [{lanes}]"));
                let (a, b) = (m.vector(), m.vector());
                (0..lanes).map(|k| a[k] * b[k]).sum::<Token>()
            };
            let y = (0..chunks).map(chunk).sum::<Token>() + products(m, terms);
            m.store(&[y], &[]);
        }
        Shape::Products { terms } => {
            m.begin(Event::Products);
            let y = products(m, terms);
            m.store(&[y], &[]);
        }
        Shape::Sums { terms } => {
            m.begin(Event::Sums);
            let y = (0..terms).map(|_| m.scalar()).sum();
            m.store(&[y], &[]);
        }
        Shape::Apply { op, n } => m.apply(Backend::Wide, Kind::Apply(op), n as usize),
        Shape::Pullback { op } => m.apply(Backend::Wide, Kind::Pullback(op), 4),
        Shape::Stop => panic!("the runs stop before their end"),
        Shape::Lone { op, terms } => {
            let (n, words) = (terms as usize, m.words);
            m.begin(match (op, n) {
                (Op::Softmax, 1..) => Event::LoneSoftmax,
                (Op::Logsumexp, 1..) => Event::LoneLogsumexp,
                (Op::Amax | Op::Amin, 1..) => Event::LoneExtreme,
                _ => panic!("{op:?} of {n} terms cannot run alone"),
            });
            let terms: Vec<Token> = (0..n.div_ceil(width)).flat_map(|_| m.vector()).collect();
            let mut results = Token::results(Kind::Apply(op), &terms[..n]);
            let mut row = results.split_off(results.len() - n);
            row.resize(terms.len(), Token::JUNK);
            m.store(&row, &words[..n.div_ceil(width)]);
            m.store(&[results.pop().unwrap_or(Token::JUNK)], &[]);
        }
    }
}

#[test]
fn any_word_that_leaves_the_workspace_is_noticed() {
    use crate::backend::verify::trial;
    let flow = trial::flow(crate::backend::flow::Style::Late);
    let (Code { runs, words }, frame) = super::compile(&flow, &[0, 1, 2, 3], 4, 4, crate::techniques::Techniques::ALL);
    let check = |words| {
        let code = Code { runs: runs.clone(), words };
        trial::verify(&flow, &frame, 4, |m| verify(&code, m))
    };
    assert_eq!(trial::unnoticed(&words, |word| word + 1000, check), [0; 0]);
}
