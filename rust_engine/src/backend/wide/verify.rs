//! `execute` on tokens, with every access checked. A vector's spare lanes may hold junk, if no result depends on it.

use super::{Code, Kind};
use crate::backend::flow::{self, Flow};
use crate::backend::verify::{Token, Words, Workspace, arity, must_be_apart};
use crate::census::{Backend, Event, count, count_op};
use crate::ir::op::Op;
use crate::maths::lanes::Real;

const KINDS: [Kind; 10] = {
    use Kind::*;
    [Gather, Across, Shared, Along, Products, Sums, Apply, Pullback, Lone, Stop]
};

type Vector = Vec<Token>;

struct Machine<'a> {
    words: Words<'a>,
    places: Workspace,
    width: usize,
}

pub fn verify<T: Real>(code: &Code<T>, flow: &Flow, width: usize) {
    let places = Workspace::new(flow, &code.leaves, code.n_places);
    let mut machine = Machine { words: Words(&code.words), places, width };
    loop {
        let word = machine.words.word();
        let &kind = KINDS.iter().find(|&&kind| kind as usize == word).expect("no known instruction");
        let (op, [length, n, m]) = (machine.words.op(), [(); 3].map(|()| machine.words.word()));
        if kind == Kind::Stop {
            return machine.places.must_hold::<T>(flow, &code.results);
        }
        assert!(length > 0, "a run is empty");
        (0..length).for_each(|_| machine.instruction(kind, op, n, m));
    }
}

impl Machine<'_> {
    fn scalar(&mut self) -> Token {
        self.places.read(self.words.word())
    }

    fn vector_at(&self, first: u32) -> &[Token] {
        self.places.lanes(first as usize..first as usize + self.width)
    }

    fn vector(&mut self) -> Vector {
        let first = self.words.take(1)[0];
        self.vector_at(first).to_vec()
    }

    fn broadcast(&mut self) -> Vector {
        vec![self.scalar(); self.width]
    }

    fn store_scalar(&mut self, y: Token) {
        self.places.write(self.words.word(), &[y]);
    }

    /// One vector or a row of them. The row must be apart from the `operands`.
    fn store(&mut self, lanes: &[Token], operands: &[u32]) {
        let first = self.words.word();
        assert!(first.is_multiple_of(self.width), "a vector is stored at {first}, which is not aligned");
        must_be_apart(first..first + lanes.len(), operands, self.width);
        self.places.write(first, lanes);
    }

    fn products(&mut self, n: usize) -> Token {
        (0..n).map(|_| self.scalar() * self.scalar()).sum()
    }

    fn instruction(&mut self, kind: Kind, op: Op, n: usize, m: usize) {
        let (width, nothing) = (self.width, vec![Token::constant(-0.0); self.width]);
        let add_product =
            |sum: &mut Vector, a: &Vector, b: &Vector| (0..width).for_each(|k| sum[k] = sum[k] + a[k] * b[k]);
        match kind {
            Kind::Gather => {
                count(match n {
                    1 => Event::Broadcast,
                    _ if n == width => Event::Gather,
                    _ if n == width / 2 => Event::HalfGather,
                    _ => panic!("{n} scalars cannot fill a vector"),
                });
                let scalars: Vector = (0..n).map(|_| self.scalar()).collect();
                self.store(&scalars.repeat(width / n), &[]);
            }
            Kind::Across => {
                count(Event::Across);
                let mut sum = nothing;
                (0..n).for_each(|_| add_product(&mut sum, &self.vector(), &self.vector()));
                (0..m).for_each(|_| add_product(&mut sum, &self.vector(), &self.broadcast()));
                self.store(&sum, &[]);
            }
            Kind::Shared => {
                let events = [Event::SharedByTwo, Event::SharedByThree, Event::SharedByFour];
                count(*events.get(n.wrapping_sub(2)).expect("two to four dot products share their scalars"));
                let mut sums = vec![nothing; n];
                for _ in 0..m {
                    let weight = self.broadcast();
                    sums.iter_mut().for_each(|sum| add_product(sum, &self.vector(), &weight));
                }
                sums.iter().for_each(|sum| self.store(sum, &[]));
            }
            Kind::Along => {
                count(Event::Along);
                let chunk = |_| {
                    let (lanes, a, b) = (self.words.word(), self.vector(), self.vector());
                    (0..lanes).map(|k| a[k] * b[k]).sum::<Token>()
                };
                let y = (0..n).map(chunk).sum::<Token>() + self.products(m);
                self.store_scalar(y);
            }
            Kind::Products => {
                count(Event::Products);
                let y = self.products(n);
                self.store_scalar(y);
            }
            Kind::Sums => {
                count(Event::Sums);
                let y = (0..n).map(|_| self.scalar()).sum();
                self.store_scalar(y);
            }
            Kind::Apply => self.apply(flow::Kind::Apply(op), n),
            Kind::Pullback => self.apply(flow::Kind::Pullback(op), n),
            Kind::Lone => self.lone(op, n),
            Kind::Stop => unreachable!("it ends the stream"),
        }
    }

    fn apply(&mut self, kind: flow::Kind, n: usize) {
        count_op(Backend::Wide, kind);
        assert!(n > 0 && arity(kind).is_none_or(|arity| arity == n), "{kind:?} cannot take {n} operands");
        let operands = self.words.take(n);
        let in_lane = |lane: usize| operands.iter().map(|&first| self.vector_at(first)[lane]).collect::<Vec<_>>();
        let lanes: Vec<_> = (0..self.width).map(|lane| Token::results(kind, &in_lane(lane))).collect();
        let mut results: Vec<Vector> = (0..kind.n_results(n)).map(|k| lanes.iter().map(|y| y[k]).collect()).collect();
        if arity(kind).is_none() {
            self.store(&results.split_off(results.len() - n).concat(), operands);
        }
        results.iter().for_each(|y| self.store(y, &[]));
    }

    fn lone(&mut self, op: Op, n: usize) {
        assert!(n > 0 && matches!(op, Op::Softmax | Op::Logsumexp), "{op:?} of {n} terms cannot run alone");
        count(if op == Op::Softmax { Event::LoneSoftmax } else { Event::LoneLogsumexp });
        let operands = self.words.take(n.div_ceil(self.width));
        let terms: Vector = operands.iter().flat_map(|&first| self.vector_at(first)).copied().take(n).collect();
        let mut results = Token::results(flow::Kind::Apply(op), &terms);
        let mut row = results.split_off(results.len() - n);
        row.resize(n.next_multiple_of(self.width), Token::JUNK);
        self.store(&row, operands);
        self.store_scalar(results.pop().unwrap_or(Token::JUNK));
    }
}

#[test]
fn any_word_that_leaves_the_workspace_is_noticed() {
    use crate::backend::verify::trial;
    let flow = trial::flow(flow::Style::Late);
    let mut code = super::schedule::schedule(&flow, 4, crate::techniques::Techniques::ALL).finish::<f64>();
    let words = code.words.clone();
    let check = |words| {
        code.words = words;
        verify(&code, &flow, 4)
    };
    // A header has an `n` and an `m` even where its kind reads neither, and they are 0 then.
    assert!(trial::unnoticed(&words, |word| word + 1000, check).iter().all(|&at| words[at] == 0));
}
