//! What the derivative transforms share: a new tape that starts with the old one's ops, and each op's partials on it.
//!
//! A rule goes from an op's operands and result to two factors for each operand, whose product is the partial
//! derivative. That of a softmax goes from tangents or adjoints, and the results, to their product with its Jacobian.

use super::rules::{Rules, exactly};
use super::simplify::are_squares;
use crate::ir::builder::{Builder, ONE, ZERO};
use crate::ir::op::Op;
use crate::ir::tape::{Step, Tape};

/// The new tape. Those of the old ops that no derivative needs are dropped when it is finished.
pub struct Pass<'a> {
    pub builder: Builder,
    /// For each value of the old tape, its number in the new.
    pub numbers: Vec<u32>,
    rules: &'a Rules,
}

impl<'a> Pass<'a> {
    pub fn new(tape: &Tape<u8>, rules: &'a Rules, n_seeds: usize) -> Self {
        let (mut builder, mut numbers) = Builder::like(tape, n_seeds);
        tape.steps().for_each(|step| builder.copy(step, &mut numbers));
        Pass { builder, numbers, rules }
    }

    /// Inlines a step's rule, on the values `first` and then its results.
    fn rule(&mut self, step: Step<u8>, first: impl Iterator<Item = u32>) -> Result<Vec<u32>, String> {
        let rule = self.rules.get(&(step.op, step.args.len())).ok_or("an op has no rule")?;
        self.builder.inline(rule, first.chain(self.numbers[step.results()].iter().copied()), folded)
    }

    pub fn softmax(&mut self, step: Step<u8>, directions: impl Iterator<Item = u32>) -> Result<Vec<u32>, String> {
        exactly(step.args.len(), self.rule(step, directions)?)
    }

    /// For each operand, the factor that an adjoint meets first, and the one that a tangent does.
    pub fn partials(&mut self, step: Step<u8>) -> Result<Vec<[u32; 2]>, String> {
        let args: Vec<u32> = step.args.iter().map(|&arg| self.numbers[arg as usize]).collect();
        Ok(match (Op::from_code(step.op), &args[..]) {
            (Some(Op::Sum), _) => vec![[ONE, ONE]; args.len()],
            (Some(Op::Dot | Op::SafeDot), _) => {
                args.iter().cycle().skip(args.len() / 2).take(args.len()).map(|&other| [other, ONE]).collect()
            }
            // The tracer's guard round the squares of a norm would give `norm(x)**2` no curvature at the origin. Its
            // slope is 1 here, with a kink there, as the cone would else pass for flat along each axis.
            (Some(Op::Where), &[condition, s, ZERO])
                if condition == s && self.builder.made_by(Op::Dot, s).is_some_and(are_squares) =>
            {
                let kink = self.builder.push(Op::Kink, [s]);
                let at_origin = self.builder.push(Op::Add, [ONE, kink]);
                vec![[ZERO, ONE], [self.builder.push(Op::Where, [s, ONE, at_origin]), ONE], [ZERO, ONE]]
            }
            // As on the diagonal of `np.minimum.outer(t, t)`, this is no kink.
            (Some(Op::Maximum | Op::Minimum), &[a, b]) if a == b => vec![[ONE, ONE], [ZERO, ONE]],
            _ => exactly(2 * args.len(), self.rule(step, args.iter().copied())?)?.as_chunks().0.to_vec(),
        })
    }
}

/// Sums and dot products, of which derivatives are made, come in every length. To trace a rule for each would take long.
pub fn needs_a_rule(opcode: u8) -> bool {
    !matches!(Op::from_code(opcode), Some(Op::Sum | Op::Dot | Op::SafeDot))
}

/// Whether a step is `x - x`, which passes no derivative.
pub fn is_flat(Step { op, args, .. }: Step<u8>) -> bool {
    op == Op::Sub as u8 && args[0] == args[1]
}

/// A rule serves any operands, so with a constant among them most of it is known: the slope of `x**2` is `2 * x`.
fn folded(builder: &mut Builder, opcode: u8, args: &[u32]) -> Option<u32> {
    let known = |k: usize| args.get(k).and_then(|&arg| builder.as_constant(arg));
    let number = match (Op::from_code(opcode)?, args, known(0), known(1)) {
        (Op::Where, &[_, then, otherwise], Some(c), _) => return Some(if c == 0.0 { otherwise } else { then }),
        (Op::Pow, &[same, ONE], ..) | (Op::Add | Op::Sub, &[same, ZERO], ..) => return Some(same),
        (Op::SafeDot, &[ONE, other], ..) => return Some(other),
        (Op::SafeDot, &[ZERO, _], ..) => 0.0,
        (Op::SafeDot, &[a, b], Some(c), _) if c.is_normal() => return Some(builder.push(Op::Mul, [a, b])),
        (Op::Pow, &[_, ZERO], ..) => 1.0,
        (Op::Lt, _, Some(a), Some(b)) => f64::from(a < b),
        (Op::Le, _, Some(a), Some(b)) => f64::from(a <= b),
        (Op::Sub, _, Some(a), Some(b)) => a - b,
        (Op::Div, _, Some(a), Some(b)) => a / b,
        _ => return None,
    };
    Some(builder.constant(number))
}

/// Whether a constant can move along a product with no harm to its range, in either dtype.
pub fn is_moderate(scale: f64) -> bool {
    (1e-6..=1e6).contains(&scale.abs())
}

/// A value as a moderate constant times another, which is `ONE` if it is such a constant itself.
pub fn scaled(builder: &Builder, value: u32) -> (f64, u32) {
    let weight = |factor, rest| builder.as_constant(factor).filter(|&c| is_moderate(c)).map(|c| (c, rest));
    let found = match (builder.made_by(Op::Neg, value), builder.made_by(Op::Mul, value)) {
        (Some(&[negated]), _) => Some((-1.0, negated)),
        (_, Some(&[a, b])) => weight(a, b).or(weight(b, a)),
        _ => weight(value, ONE),
    };
    found.unwrap_or((1.0, value))
}

/// A tangent or an adjoint times two factors, in that order, as a term of a sum.
pub fn term(builder: &mut Builder, derivative: u32, first: u32, second: u32) -> Option<[u32; 2]> {
    if [derivative, first, second].iter().any(|&factor| builder.as_constant(factor) == Some(0.0)) {
        return None;
    } else if first != ONE && second != ONE {
        let partly = term(builder, derivative, first, ONE);
        return Some([sum(builder, partly.as_slice()), second]);
    }
    let slope = if first == ONE { second } else { first };
    // A slope that only selects needs no product, so a NaN that it does not select is of no concern.
    if let Some(&[condition, a @ (ZERO | ONE), b @ (ZERO | ONE)]) = builder.made_by(Op::Where, slope) {
        let [then, otherwise] = [a, b].map(|branch| if branch == ONE { derivative } else { ZERO });
        return Some([builder.push(Op::Where, [condition, then, otherwise]), ONE]);
    }
    Some(match [derivative, slope].map(|factor| scaled(builder, factor)) {
        [(a, ONE), (b, ONE)] if is_moderate(a * b) => [builder.constant(a * b), ONE],
        [(a, ONE), (b, rest)] | [(a, rest), (b, ONE)] if is_moderate(a * b) && slope != ONE => {
            [rest, builder.constant(a * b)]
        }
        _ => [derivative, slope],
    })
}

/// The sum of the terms, as the cheapest op that keeps a zero factor from a NaN.
pub fn sum(builder: &mut Builder, terms: &[[u32; 2]]) -> u32 {
    let is_weight = |slope: u32| builder.as_constant(slope).is_some_and(f64::is_finite);
    let side = |k: usize| terms.iter().map(move |term| term[k]);
    match *terms {
        [] => ZERO,
        [[derivative, ONE]] => derivative,
        [term] if is_weight(term[1]) => builder.push(Op::Mul, term),
        _ if side(1).all(|slope| slope == ONE) => builder.push(Op::Sum, side(0)),
        _ if side(1).all(is_weight) => builder.push(Op::Dot, side(0).chain(side(1))),
        _ => builder.push(Op::SafeDot, side(0).chain(side(1))),
    }
}
