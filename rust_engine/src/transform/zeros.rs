//! What `safe_dot` means to `rust-tuned`: a *lasting zero*, which is 0 all round the point, makes its term 0.
//!
//! A zero that holds only at the point is no such factor. In the slope of `sqrt(x)**2` at 0, one meets an infinity,
//! and the limit is 1. So that term stays NaN. Telling the two apart takes ops of its own: beside each value that may be
//! a lasting zero stands a mask, which is 0 just where it is one. A guard that tests a mask is right for derivatives of
//! every order, since it drops a term only where that is 0 all round.

use crate::census::{Event, count};
use crate::ir::builder::{Builder, ONE, ZERO};
use crate::ir::op::Op;
use crate::ir::tape::{Step, Tape};
use crate::maths::rules;

/// Which zeros are kept from the infinities and NaNs that they may meet.
#[derive(Clone, Copy, PartialEq)]
pub enum Guards {
    /// Those of a branch not taken, near a risky op.
    Likely,
    /// Every one, and those of data and seeds too.
    All,
}

/// The length of a chain of ops, from a risky one on, whose values may be infinite or NaN because of it.
pub const RISK_REACH: u8 = 3;

/// What is known of a value of the old tape.
#[derive(Clone, Copy)]
struct Value {
    /// `ONE` if it is never known to be a lasting zero.
    mask: u32,
    /// Whether it stays the same all round the point. Then it is its own mask, unless it cannot be 0.
    still: bool,
    /// Up to `RISK_REACH`.
    risk: u8,
}

/// The tape with a plain dot product for each `safe_dot`, or `None` if it has none.
pub fn guard(tape: &Tape, guards: Guards) -> Option<Tape> {
    tape.ops().find(|&(op, _)| op == Op::SafeDot)?;
    let (builder, numbers) = Builder::like(tape, 0);
    let leaf = |(k, &number): (usize, &u32)| match builder.as_constant(number) {
        Some(c) => Value { mask: if c == 0.0 { ZERO } else { ONE }, still: true, risk: 0 },
        None if guards == Guards::All && k >= tape.n_inputs() - tape.n_data() => {
            Value { mask: number, still: true, risk: 0 }
        }
        None => Value { mask: ONE, still: false, risk: 0 },
    };
    let values = numbers.iter().enumerate().map(leaf).collect();
    let mut pass = GuardPass { builder, numbers, values, guards };
    tape.steps().for_each(|step| pass.step(step));
    let guarded = pass.builder.finish(tape.outputs().iter().map(|&output| pass.numbers[output as usize]));
    Some(guarded.native().expect("guards are core ops"))
}

struct GuardPass {
    builder: Builder,
    /// For each value of the old tape, its number in the new.
    numbers: Vec<u32>,
    values: Vec<Value>,
    guards: Guards,
}

impl GuardPass {
    fn step(&mut self, step @ Step { op, args, result }: Step) {
        if op == Op::SafeDot {
            let others = args.iter().cycle().skip(args.len() / 2);
            let factors: Vec<u32> = args.iter().zip(others).map(|(&arg, &other)| self.guarded(arg, other)).collect();
            self.numbers.push(self.builder.push(if factors.len() == 2 { Op::Mul } else { Op::Dot }, factors));
        } else {
            self.builder.copy(step, &mut self.numbers);
        }
        let operands = || args.iter().map(|&arg| self.values[arg as usize]);
        let risk = if rules::is_risky(op) { RISK_REACH + 1 } else { operands().map(|a| a.risk).max().unwrap_or(0) };
        let still = !rules::has_gradient(op) || operands().all(|operand| operand.still);
        let mask = match still {
            // A choice between two values that are never 0, such as the factor that makes a failed factorisation NaN.
            true if op == Op::Where && operands().skip(1).all(|branch| branch.mask == ONE) => {
                count(Event::NeverZero);
                Some(ONE)
            }
            true => None,
            false => Some(self.mask(step)),
        };
        let value = |&number: &u32| Value { mask: mask.unwrap_or(number), still, risk: risk.saturating_sub(1) };
        self.values.extend(self.numbers[result as usize..].iter().map(value));
    }

    /// A factor, or 0 where the other factor of its term is a lasting zero.
    fn guarded(&mut self, factor: u32, other: u32) -> u32 {
        let (number, mask) = (self.numbers[factor as usize], self.values[other as usize].mask);
        let safe = self.guards == Guards::Likely && self.values[factor as usize].risk == 0;
        if mask == ONE || safe || self.builder.as_constant(number).is_some_and(f64::is_finite) {
            return number;
        }
        count(if self.guards == Guards::Likely { Event::LikelyZero } else { Event::LastingZero });
        self.select(mask, number, ZERO)
    }

    /// The mask of a value that is not still.
    fn mask(&mut self, Step { op, args, .. }: Step) -> u32 {
        let masks: Vec<u32> = args.iter().map(|&arg| self.values[arg as usize].mask).collect();
        let number = |k: usize| self.numbers[args[k] as usize];
        match op {
            Op::Sub if args[0] == args[1] => ZERO,
            // The guard round the squares of a norm, whose zero is a computed one.
            Op::Where if args[0] == args[1] => self.any(masks),
            Op::Where => self.select(number(0), masks[1], masks[2]),
            Op::Add | Op::Sub | Op::Sum => self.any(masks),
            Op::Mul | Op::Dot | Op::SafeDot => {
                let pairs = masks.iter().zip(&masks[masks.len() / 2..]);
                let terms = pairs.map(|(&a, &b)| if b == ONE { a } else { self.select(a, b, ZERO) }).collect();
                self.any(terms)
            }
            Op::Neg | Op::Div | Op::Abs | Op::Sqrt | Op::Log1p | Op::Expm1 | Op::Sin | Op::Tanh | Op::Erf => masks[0],
            Op::Pow if masks[0] != ONE => {
                let is_not_zero = self.builder.push(Op::Le, [number(1), ZERO]);
                self.any(vec![masks[0], is_not_zero])
            }
            Op::Maximum | Op::Minimum if masks != [ONE, ONE] => {
                let [a, b] = if op == Op::Maximum { [number(0), number(1)] } else { [number(1), number(0)] };
                let [first, second] = [[b, a], [a, b]].map(|pair| self.builder.push(Op::Lt, pair));
                let tied = self.any(masks.clone());
                let otherwise = self.select(second, masks[1], tied);
                self.select(first, masks[0], otherwise)
            }
            _ => ONE,
        }
    }

    /// A mask that is 0 where all of these are. Likely guards do without one that would cost ops.
    fn any(&mut self, mut masks: Vec<u32>) -> u32 {
        masks.retain(|&mask| mask != ZERO);
        masks.dedup();
        if masks.contains(&ONE) || masks.len() > 1 && self.guards == Guards::Likely {
            return ONE;
        }
        masks.into_iter().reduce(|a, b| self.select(a, ONE, b)).unwrap_or(ZERO)
    }

    fn select(&mut self, condition: u32, then: u32, otherwise: u32) -> u32 {
        match self.builder.as_constant(condition) {
            Some(0.0) => otherwise,
            None if then != otherwise => self.builder.push(Op::Where, [condition, then, otherwise]),
            _ => then,
        }
    }
}
