//! Proof that a back end's code is safe to run unchecked, and that it computes its flow.
//!
//! Each back end has a `verify` module, which runs its code once more in safe Rust, on tokens in place of floats.
//! Tokens add and multiply exactly, so a sum is the same in any order, and any other op gives a hash of its operands.
//! The results' tokens must equal those of the flow. So a slot or a constant that does not exist, one that is read
//! before it is written, and one that holds something else by then, each end in a panic.

use std::iter::Sum;
use std::ops::{Add, Mul, Range};

use once_cell::race::OnceBool;

use super::flow::{Flow, Kind};
use crate::ir::op::Op;
use crate::maths::lanes::Real;
use crate::mix;

/// Whether all code is verified as it is compiled: with debug assertions, or if `GRADRACE_VERIFY` is set.
#[inline(always)]
pub fn is_on() -> bool {
    static ON: OnceBool = OnceBool::new();
    cfg!(debug_assertions) || ON.get_or_init(|| std::env::var_os("GRADRACE_VERIFY").is_some_and(|on| !on.is_empty()))
}

const PRIME: u64 = (1 << 61) - 1;

/// A number modulo `PRIME`, or `JUNK`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Token(Option<u64>);

impl Token {
    /// What has not been written, and all that is computed from it.
    pub const JUNK: Token = Token(None);
    pub const MINUS_ONE: Token = Token(Some(PRIME - 1));

    fn hash(words: [u64; 2]) -> Token {
        Token(Some(mix(mix(mix(1, words[0]), words[1]), 0) % PRIME))
    }

    pub fn constant<T: Real>(c: T) -> Token {
        match c.to_f64() {
            1.0 => Token(Some(1)),
            -1.0 => Token::MINUS_ONE,
            c if c == 0.0 && c.is_sign_negative() => Token(Some(0)),
            c => Token::hash([0, c.to_bits()]),
        }
    }

    /// All the results of an op.
    pub fn results(kind: Kind, args: &[Token]) -> Vec<Token> {
        let (Kind::Apply(op) | Kind::Pullback(op)) = kind else { panic!("{kind:?} is no op") };
        let start = Token::hash([1, 2 * op as u64 + u64::from(kind == Kind::Pullback(op))]);
        let join = |a: Token, b: Token| a.0.zip(b.0).map_or(Token::JUNK, |(a, b)| Token::hash([a, b]));
        let all = args.iter().copied().fold(start, join);
        (0..kind.n_results(args.len())).map(|k| join(all, Token(Some(k as u64)))).collect()
    }
}

impl Add for Token {
    type Output = Token;
    fn add(self, other: Token) -> Token {
        Token(self.0.zip(other.0).map(|(a, b)| (a + b) % PRIME))
    }
}

impl Mul for Token {
    type Output = Token;
    fn mul(self, other: Token) -> Token {
        Token(self.0.zip(other.0).map(|(a, b)| (u128::from(a) * u128::from(b) % u128::from(PRIME)) as u64))
    }
}

impl Sum for Token {
    fn sum<I: Iterator<Item = Token>>(terms: I) -> Token {
        terms.fold(Token(Some(0)), Add::add)
    }
}

/// How many operands an op's instruction has, unless the instruction says so itself.
pub fn arity(kind: Kind) -> Option<usize> {
    match kind {
        Kind::Apply(op) if !op.is_polynomial() => op.arity(),
        Kind::Pullback(op) if op.arity() == Some(2) => Some(4),
        _ => panic!("{kind:?} has no instruction"),
    }
}

/// The slots or places that code runs on.
pub struct Workspace {
    tokens: Vec<Token>,
    /// The first so many hold the point and constants, and last from one run to the next.
    n_leaves: usize,
}

impl Workspace {
    /// `leaves` is what the first places hold, with room for the point. It may be empty.
    pub fn new<T: Real>(flow: &Flow, leaves: &[T], size: usize) -> Workspace {
        let constants = leaves.iter().skip(flow.n_inputs).map(|&c| Token::constant(c));
        let mut tokens: Vec<Token> = inputs(flow).chain(constants).collect();
        let n_leaves = tokens.len();
        assert!(n_leaves <= size && size > 0, "{size} places cannot hold {n_leaves} leaves");
        tokens.resize(size, Token::JUNK);
        Workspace { tokens, n_leaves }
    }

    /// The lanes of a vector, some of which may be junk.
    pub fn lanes(&self, places: Range<usize>) -> &[Token] {
        self.tokens.get(places.clone()).unwrap_or_else(|| panic!("places {places:?} are outside the workspace"))
    }

    pub fn read(&self, place: usize) -> Token {
        let token = self.lanes(place..place + 1)[0];
        assert!(token != Token::JUNK, "place {place} is read before it is written");
        token
    }

    pub fn write(&mut self, first: usize, tokens: &[Token]) {
        self.lanes(first..first + tokens.len());
        assert!(first >= self.n_leaves, "place {first} holds a leaf, and is written");
        self.tokens[first..][..tokens.len()].copy_from_slice(tokens);
    }

    /// Panics unless these places hold the flow's results.
    pub fn must_hold<T: Real>(&self, flow: &Flow, results: &[u32]) {
        let constant = |node| flow.constant(node).map_or(Token::JUNK, |c| Token::constant(T::from_f64(c)));
        let mut tokens: Vec<Token> =
            inputs(flow).chain((flow.n_inputs..flow.len()).map(|n| constant(n as u32))).collect();
        for node in flow.computed() {
            let args: Vec<Token> = flow.args(node).iter().map(|&arg| tokens[arg as usize]).collect();
            let made = match flow.kind(node) {
                Kind::Dot => vec![args.chunks(2).map(|term| term[0] * term[1]).sum()],
                kind => Token::results(kind, &args),
            };
            tokens[node as usize..][..made.len()].copy_from_slice(&made);
        }
        assert_eq!(results.len(), flow.results.len());
        for (k, (&place, &node)) in results.iter().zip(&flow.results).enumerate() {
            assert!(self.read(place as usize) == tokens[node as usize], "result {k} is not what the flow computes");
        }
    }
}

fn inputs(flow: &Flow) -> impl Iterator<Item = Token> {
    (0..flow.n_inputs as u64).map(|input| Token::hash([2, input]))
}

/// What is left of a stream.
pub struct Words<'a>(pub &'a [u32]);

impl<'a> Words<'a> {
    pub fn take(&mut self, n: usize) -> &'a [u32] {
        self.0.split_off(..n).expect("the stream ends inside an instruction")
    }

    pub fn word(&mut self) -> usize {
        self.take(1)[0] as usize
    }

    pub fn op(&mut self) -> Op {
        *Op::ALL.get(self.word()).expect("an instruction has no known op")
    }
}

/// A row is written while the operands, each of `width` places, are still being read.
pub fn must_be_apart(row: Range<usize>, operands: &[u32], width: usize) {
    let overlaps = |&first: &u32| (first as usize) < row.end && row.start < first as usize + width;
    assert!(!operands.iter().any(overlaps), "the row {row:?} overlaps an operand");
}

/// For the tests of each verifier.
#[cfg(test)]
pub mod trial {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use super::*;
    use crate::backend::flow::{Guards, Style};
    use crate::ir::tape::Tape;
    use crate::runtime::program::Goal;

    /// `logsumexp(tanh(A x), x @ x)`, for a constant matrix of five rows and four columns.
    pub fn flow(style: Style) -> Flow {
        let (mut opcodes, mut offsets, mut operands) = (Vec::new(), vec![0], Vec::new());
        let mut push = |op: Op, args: Vec<u32>| {
            opcodes.push(op as u8);
            operands.extend(args);
            offsets.push(operands.len() as u32);
            23 + opcodes.len() as u32
        };
        let dots: Vec<u32> = (1..6).map(|row| push(Op::Dot, (4 * row..4 * row + 4).chain(0..4).collect())).collect();
        let mut terms: Vec<u32> = dots.into_iter().map(|dot| push(Op::Tanh, vec![dot])).collect();
        terms.push(push(Op::Dot, (0..4).chain(0..4).collect()));
        let output = push(Op::Logsumexp, terms);
        let tape = Tape::new(4, (2..22).map(f64::from).collect(), &opcodes, offsets, operands, output).unwrap();
        Flow::new::<f64>(&tape, Goal::Gradient, style, Guards::Likely)
    }

    /// The positions in the code at which `verify` lets `spoil` pass. It must pass the code as it is.
    pub fn unnoticed<W: Copy>(code: &[W], spoil: impl Fn(W) -> W, mut verify: impl FnMut(Vec<W>)) -> Vec<usize> {
        verify(code.to_vec());
        let passes = |&at: &usize| {
            let mut code = code.to_vec();
            code[at] = spoil(code[at]);
            catch_unwind(AssertUnwindSafe(|| verify(code))).is_ok()
        };
        (0..code.len()).filter(passes).collect()
    }
}
