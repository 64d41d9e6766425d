//! What the verifier computes with in place of floats.
//!
//! Tokens add and multiply exactly, so a sum is the same in any order, and any other op gives a hash of its operands.

use std::iter::Sum;
use std::ops::{Add, Mul};

use crate::backend::flow::{Flow, Instruction, Kind};
use crate::ir::op::Op;
use crate::maths::lanes::Real;
use crate::mix;

const PRIME: u64 = (1 << 61) - 1;

/// A number modulo `PRIME`, or `JUNK`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Token(Option<u64>);

impl Token {
    /// What has not been written, and all that is computed from it.
    pub const JUNK: Token = Token(None);
    pub const ZERO: Token = Token(Some(0));
    pub const MINUS_ONE: Token = Token(Some(PRIME - 1));

    fn hash(words: [u64; 2]) -> Token {
        Token(Some(mix(mix(mix(1, words[0]), words[1]), 0) % PRIME))
    }

    /// Of the constant as a `T`.
    pub fn constant<T: Real>(c: f64) -> Token {
        match T::from_f64(c).to_f64() {
            1.0 => Token(Some(1)),
            -1.0 => Token::MINUS_ONE,
            c if c == 0.0 && c.is_sign_negative() => Token::ZERO,
            c => Token::hash([0, c.to_bits()]),
        }
    }

    fn join(self, other: Token) -> Token {
        self.0.zip(other.0).map_or(Token::JUNK, |(a, b)| Token::hash([a, b]))
    }

    /// The result of a machine instruction that is no op. That of a comparison is a mask, which stands for 1 or 0.
    pub fn of(instruction: &str, a: Token, b: Token) -> Token {
        Token::hash([3, instruction.bytes().fold(0, |hash, byte| mix(hash, byte.into()))]).join(a).join(b)
    }

    /// The opposite mask.
    pub fn not(self) -> Token {
        Token(Some(1)) + self * Token::MINUS_ONE
    }

    pub fn select(self, then: Token, otherwise: Token) -> Token {
        self * then + self.not() * otherwise
    }

    /// All the results of an op. Those that machine code has inline are spelt out, as `rules` has them.
    pub fn results(kind: Kind, args: &[Token]) -> Vec<Token> {
        let ([zero, one, half, sign], of) = ([0.0, 1.0, 0.5, -0.0].map(Token::constant::<f64>), Token::of);
        match (kind, args) {
            (Kind::Apply(Op::Where), &[test, then, otherwise]) => vec![of("==", test, zero).select(otherwise, then)],
            (Kind::Apply(Op::Lt), &[a, b]) => vec![of("<", a, b).select(one, zero)],
            (Kind::Apply(Op::Le), &[a, b]) => vec![of("<=", a, b).select(one, zero)],
            (Kind::Apply(Op::Maximum), &[a, b]) => vec![of("unordered", a, a).select(a, of("max", a, b))],
            (Kind::Apply(Op::Minimum), &[a, b]) => vec![of("unordered", a, a).select(a, of("min", a, b))],
            (Kind::Pullback(Op::Softmax), _) => {
                let terms = || args.as_chunks().0.iter();
                let mean: Token = terms().map(|&[y, g]| y * g).sum();
                let share = |&[y, g]: &[Token; 2]| y * (g + mean * Token::MINUS_ONE);
                let lost = terms().map(share).sum::<Token>() * Token::MINUS_ONE;
                terms().map(|term| share(term) + term[0] * lost).collect()
            }
            (Kind::Pullback(op @ (Op::Maximum | Op::Minimum)), &[a, b, _, g]) => {
                let share = of("==", a, b).select(g * half, g);
                let losses =
                    if op == Op::Maximum { [of("<", a, b), of("<", b, a)] } else { [of("<", b, a), of("<", a, b)] };
                losses.map(|loses| loses.select(zero, share)).into()
            }
            (Kind::Apply(Op::Abs), &[a]) => {
                vec![of("and not", sign, a), of("==", a, zero).select(zero, of("or", of("and", sign, a), one))]
            }
            (Kind::Apply(Op::Sqrt), &[a]) => {
                vec![of("sqrt", a, a), Token::results(Kind::Apply(Op::Div), &[half, of("sqrt", a, a)])[0]]
            }
            _ => {
                let all = args.iter().copied().fold(Token::hash([1, kind.code() as u64]), Token::join);
                (0..kind.n_results(args.len())).map(|k| all.join(Token(Some(k as u64)))).collect()
            }
        }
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
        terms.fold(Token::ZERO, Add::add)
    }
}

/// The token of each node.
pub fn of_nodes<T: Real>(flow: &Flow) -> Vec<Token> {
    fn apply(tokens: &mut [Token], kind: Kind, operands: &[u32], results: impl IntoIterator<Item = u32>) {
        let args: Vec<Token> = operands.iter().map(|&node| tokens[node as usize]).collect();
        results.into_iter().zip(Token::results(kind, &args)).for_each(|(node, token)| tokens[node as usize] = token);
    }
    let inputs = (0..flow.n_inputs as u64).map(|input| Token::hash([2, input]));
    let constant = |node: usize| flow.constant(node as u32).map_or(Token::JUNK, Token::constant::<T>);
    let mut tokens: Vec<Token> = inputs.chain((flow.n_inputs..flow.len()).map(constant)).collect();
    for instruction in flow.instructions() {
        let t = &mut tokens;
        match instruction {
            Instruction::Dot { terms, y } => {
                t[y as usize] = terms.iter().map(|&[a, b]| t[a as usize] * t[b as usize]).sum()
            }
            Instruction::Unary { op, a, y, slope } => apply(t, Kind::Apply(op), &[a], [y, slope]),
            Instruction::Binary { op, a, b, y } => apply(t, Kind::Apply(op), &[a, b], [y]),
            Instruction::Select { condition, then, otherwise, y } => {
                apply(t, Kind::Apply(Op::Where), &[condition, then, otherwise], [y])
            }
            Instruction::Pullback { op, a, b, y, g, shares } => apply(t, Kind::Pullback(op), &[a, b, y, g], shares),
            Instruction::Shares { terms, first } => {
                apply(t, Kind::Pullback(Op::Softmax), terms.as_flattened(), first..)
            }
            Instruction::Row { op, terms, y, row } => apply(t, Kind::Apply(op), terms, y.into_iter().chain(row..)),
        }
    }
    tokens
}
