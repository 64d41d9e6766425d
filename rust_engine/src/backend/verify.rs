//! Proof that a back end's code is safe to run unchecked, and that it computes its flow.
//!
//! Each back end has a `verify` module, which decodes its code and runs it once more in safe Rust, on tokens in place
//! of floats. The results' tokens must equal those of the flow. So a slot or a constant that does not exist, one that
//! is read before it is written, and one that holds something else by then, each end in a panic.
//!
//! What is decoded can be written down on the way, which is how code is printed.

mod token;

use std::fmt::{Arguments, Write};
use std::ops::Range;

use once_cell::race::OnceBool;

use super::Frame;
use super::flow::{Flow, Kind};
use crate::census::{Backend, Event, count, count_op};
use crate::ir::op::Op;
use crate::maths::lanes::Real;
use crate::maths::rules::MOST_SHARES;
pub use token::Token;

/// Whether all code is verified as it is compiled: with debug assertions, or if `GRADRACE_VERIFY` is set.
#[inline(always)]
pub fn is_on() -> bool {
    static ON: OnceBool = OnceBool::new();
    cfg!(debug_assertions) || ON.get_or_init(|| std::env::var_os("GRADRACE_VERIFY").is_some_and(|on| !on.is_empty()))
}

/// Whether two flows have the same results, but for the order of their sums.
pub fn are_alike(a: &Flow, b: &Flow) -> bool {
    let [of_a, of_b] = [a, b].map(token::of_nodes::<f64>);
    a.results.iter().map(|&node| of_a[node as usize]).eq(b.results.iter().map(|&node| of_b[node as usize]))
}

/// How many operands an op's instruction has, unless the instruction says so itself.
pub fn arity(kind: Kind) -> Option<usize> {
    match kind {
        Kind::Apply(op) if op.is_applied() => op.arity(),
        Kind::Pullback(op) if op.arity() == Some(2) => Some(4),
        _ => panic!("{kind:?} has no instruction"),
    }
}

/// A workspace of tokens, on which one piece of code after another runs.
pub(super) struct Verifier<'a> {
    tokens: Vec<Token>,
    /// The tokens of the flow's results.
    expected: Vec<Token>,
    token_of: fn(f64) -> Token,
    /// Code may write neither the point, which comes before the frames, nor a frame's constants.
    frames: Vec<&'a Frame>,
    /// What is left of the stream at hand.
    pub words: &'a [u32],
    /// The slots in a vector.
    pub width: usize,
    listing: Option<String>,
}

impl<'a> Verifier<'a> {
    pub fn new<T: Real>(flow: &Flow, width: usize, listed: bool) -> Self {
        let mut tokens = token::of_nodes::<T>(flow);
        let expected = flow.results.iter().map(|&node| tokens[node as usize]).collect();
        tokens.truncate(flow.n_inputs);
        let (token_of, listing) = (Token::constant::<T>, listed.then(String::new));
        Verifier { tokens, expected, token_of, frames: Vec::new(), words: &[], width, listing }
    }

    /// Adds a frame after the others.
    pub fn enter(&mut self, frame: &'a Frame) {
        assert!(frame.first == self.tokens.len(), "a frame does not start where the last one ends");
        assert!(frame.first + frame.constants.len() <= frame.end, "a frame cannot hold its constants");
        self.tokens.extend(frame.constants.iter().copied().map(self.token_of));
        self.tokens.resize(frame.end, Token::JUNK);
        self.frames.push(frame);
    }

    fn frame(&self) -> &'a Frame {
        self.frames.last().expect("code runs in a frame")
    }

    /// Panics unless the last frame has the flow's results. Returns the listing.
    pub fn finish(mut self) -> String {
        assert_eq!(self.frame().results.len(), self.expected.len());
        self.note(format_args!("\nreturn"));
        self.words = &self.frame().results;
        for k in 0..self.expected.len() {
            assert!(self.scalar() == self.expected[k], "result {k} is not what the flow computes");
        }
        self.listing.unwrap_or_default().trim_start().into()
    }

    /// What the slots hold, some of which may be junk.
    pub fn slots(&self, slots: Range<usize>) -> &[Token] {
        self.tokens.get(slots.clone()).unwrap_or_else(|| panic!("slots {slots:?} are outside the workspace"))
    }

    pub fn read(&self, slot: usize) -> Token {
        let token = self.slots(slot..slot + 1)[0];
        assert!(token != Token::JUNK, "slot {slot} is read before it is written");
        token
    }

    pub fn write(&mut self, first: usize, tokens: &[Token]) {
        self.slots(first..first + tokens.len());
        let overlaps =
            |frame: &&Frame| frame.first.max(first) < (frame.first + frame.constants.len()).min(first + tokens.len());
        assert!(
            first >= self.frames[0].first && !self.frames.iter().any(overlaps),
            "slot {first} is not this code's to write"
        );
        self.tokens[first..][..tokens.len()].copy_from_slice(tokens);
    }

    /// Adds to the listing, if there is one.
    pub fn note(&mut self, text: Arguments) {
        if let Some(listing) = &mut self.listing {
            listing.write_fmt(text).expect("a string takes any text");
        }
    }

    /// Lists `n` slots from `first` on, as `s8` or `s8:12`, or by their values if they hold constants.
    pub fn note_slots(&mut self, first: usize, n: usize) {
        let constants = |frame: &'a Frame| frame.constants.get(first.checked_sub(frame.first)?..)?.get(..n);
        match self.frames.iter().copied().find_map(constants) {
            Some([c]) => self.note(format_args!("{c:?}")),
            Some(constants) => self.note(format_args!("{constants:?}")),
            None if n == 1 => self.note(format_args!("s{first}")),
            None => self.note(format_args!("s{first}:{}", first + n)),
        }
    }
}

/// For the streams of `batch` and `wide`. Each method takes its words, and lists them.
impl<'a> Verifier<'a> {
    pub fn begin(&mut self, instruction: Event) {
        count(instruction);
        self.note(format_args!("\n{instruction:?}"));
    }

    pub fn word(&mut self) -> usize {
        *self.words.split_off_first().expect("the stream ends inside an instruction") as usize
    }

    /// The `n` slots from the next word on. Only the first must have been written.
    fn operand(&mut self, n: usize) -> &[Token] {
        let first = self.word();
        self.read(first);
        self.note(format_args!(" "));
        self.note_slots(first, n);
        self.slots(first..first + n)
    }

    pub fn scalar(&mut self) -> Token {
        self.operand(1)[0]
    }

    pub fn vector(&mut self) -> Vec<Token> {
        self.operand(self.width).to_vec()
    }

    /// Writes a scalar, a vector, or a row of vectors. A row is written while its `operands` are still being read.
    pub fn store(&mut self, tokens: &[Token], operands: &[u32]) {
        let (first, n) = (self.word(), tokens.len());
        assert!(n == 1 || first.is_multiple_of(self.width), "a vector is stored at {first}, which is not aligned");
        let overlaps = |&operand: &u32| (operand as usize) < first + n && first < operand as usize + self.width;
        assert!(!operands.iter().any(overlaps), "the row at {first} overlaps an operand");
        self.write(first, tokens);
        let line = self.listing.as_ref().and_then(|listing| listing.lines().next_back());
        let begun = line.is_some_and(|line| line.contains("->"));
        self.note(format_args!("{}", if begun { " " } else { " -> " }));
        self.note_slots(first, n);
    }

    /// An op of `n` operands in each lane. Its row comes first, if it has one, and then its other results.
    pub fn apply(&mut self, backend: Backend, kind: Kind, n: usize) {
        count_op(backend, kind);
        self.note(format_args!("\n{kind}"));
        let (fits, has_row) = match kind {
            Kind::Pullback(Op::Softmax) => (n.is_multiple_of(2) && (2..=MOST_SHARES).contains(&(n / 2)), false),
            _ => (n > 0 && arity(kind).is_none_or(|arity| arity == n), arity(kind).is_none()),
        };
        assert!(fits, "{kind:?} cannot take {n} operands");
        let (words, operands) = (self.words, Vec::from_iter((0..n).map(|_| self.vector())));
        let in_lane = |lane: usize| Token::results(kind, &Vec::from_iter(operands.iter().map(|vector| vector[lane])));
        let lanes = Vec::from_iter((0..self.width).map(in_lane));
        let mut results: Vec<Vec<Token>> =
            (0..kind.n_results(n)).map(|k| lanes.iter().map(|y| y[k]).collect()).collect();
        if has_row {
            self.store(&results.split_off(results.len() - n).concat(), &words[..n]);
        }
        results.iter().for_each(|y| self.store(y, &[]));
    }
}

/// For the tests of each verifier.
#[cfg(test)]
pub(super) mod trial {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use super::*;
    use crate::backend::flow::{Guards, Style};
    use crate::ir::builder::Builder;
    use crate::runtime::program::Goal;

    /// `logsumexp(tanh(A x), x @ x)`, for a constant matrix of five rows and four columns.
    pub fn flow(style: Style) -> Flow {
        let mut builder = Builder::new(4, 0);
        let matrix: Vec<u32> = (3..23).map(|c| builder.constant(c.into())).collect();
        let dots: Vec<u32> = matrix.chunks(4).map(|row| builder.push(Op::Dot, [row, &[0, 1, 2, 3]].concat())).collect();
        let mut terms: Vec<u32> = dots.into_iter().map(|dot| builder.push(Op::Tanh, [dot])).collect();
        terms.push(builder.push(Op::Dot, (0..4).chain(0..4)));
        let output = builder.push(Op::Logsumexp, terms);
        let tape = builder.finish([output]).native().unwrap();
        Flow::new::<f64>(&tape, Goal::Gradient, style, Guards::Likely)
    }

    /// Verifies code that has one frame.
    pub(in crate::backend) fn verify<'a>(
        flow: &Flow,
        frame: &'a Frame,
        width: usize,
        run: impl FnOnce(&mut Verifier<'a>),
    ) {
        let mut verifier = Verifier::new::<f64>(flow, width, false);
        verifier.enter(frame);
        run(&mut verifier);
        verifier.finish();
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
