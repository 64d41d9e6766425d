//! Forward and reverse mode, from a tape to a tape. The calculus is all in the rules, which come from the op table.
//!
//! A rule goes from an op's operands and result to two factors for each operand, whose product is the partial
//! derivative. That of a softmax goes from tangents or adjoints, and the results, to their product with its Jacobian.
//!
//! The seeds are data. A tangent or an adjoint is a `safe_dot`, so that a zero which holds all round the point passes
//! nothing, whatever slope it meets. No derivative is tested for 0, so the tape can be differentiated again.

use super::rules::{Rules, exactly};
use crate::ir::builder::{Builder, ONE, ZERO};
use crate::ir::op::Op;
use crate::ir::tape::{Step, Tape};

/// The outputs' tangents. Those of the inputs follow the tape's data.
pub fn jvp(tape: &Tape<u8>, rules: &Rules) -> Result<Tape<u8>, String> {
    let n_inputs = tape.n_inputs() - tape.n_data();
    let mut pass = Pass::new(tape, rules, n_inputs);
    let mut tangents: Vec<u32> = (tape.n_inputs() as u32..).take(n_inputs).collect();
    tangents.resize(tape.n_values(), ZERO);
    let mut terms = Vec::new();
    for step in tape.steps() {
        let given = || step.args.iter().map(|&arg| tangents[arg as usize]);
        if given().all(|tangent| tangent == ZERO) || is_flat(step) {
            continue;
        } else if step.op == Op::Softmax as u8 {
            let results = pass.softmax(step, given())?;
            tangents[step.results()].copy_from_slice(&results);
            continue;
        }
        for (tangent, [outer, inner]) in given().zip(pass.partials(step)?) {
            terms.extend(pass.term(tangent, inner, outer));
        }
        tangents[step.result as usize] = pass.sum(&mut terms);
    }
    Ok(pass.builder.finish(tape.outputs().iter().map(|&output| tangents[output as usize])))
}

/// The inputs' adjoints. Those of the outputs follow the tape's data.
pub fn vjp(tape: &Tape<u8>, rules: &Rules) -> Result<Tape<u8>, String> {
    let n_inputs = tape.n_inputs() - tape.n_data();
    if n_inputs == 0 {
        return Err("it has no input, so its gradient would have no output".into());
    }
    let mut pass = Pass::new(tape, rules, tape.outputs().len());
    let mut terms = vec![Vec::new(); tape.n_values()];
    for (&output, seed) in tape.outputs().iter().zip(tape.n_inputs() as u32..) {
        terms[output as usize].push([seed, ONE]);
    }
    for step in tape.steps_reversed() {
        let adjoints: Vec<u32> =
            step.results().map(|result| pass.sum(&mut std::mem::take(&mut terms[result]))).collect();
        if adjoints.iter().all(|&adjoint| adjoint == ZERO) || is_flat(step) {
            continue;
        } else if step.op == Op::Softmax as u8 {
            let shares = pass.softmax(step, adjoints.into_iter())?;
            step.args.iter().zip(shares).for_each(|(&arg, share)| terms[arg as usize].push([share, ONE]));
            continue;
        }
        for (&arg, [outer, inner]) in step.args.iter().zip(pass.partials(step)?) {
            if !(n_inputs..tape.n_leaves()).contains(&(arg as usize)) {
                terms[arg as usize].extend(pass.term(adjoints[0], outer, inner));
            }
        }
    }
    let adjoints: Vec<u32> = terms[..n_inputs].iter_mut().map(|terms| pass.sum(terms)).collect();
    Ok(pass.builder.finish(adjoints))
}

/// Whether it is `x - x`.
fn is_flat(Step { op, args, .. }: Step<u8>) -> bool {
    op == Op::Sub as u8 && args[0] == args[1]
}

/// The new tape, which starts with the old one's ops. What no derivative needs is dropped at the end.
struct Pass<'a> {
    builder: Builder,
    /// For each value of the old tape, its number in the new.
    numbers: Vec<u32>,
    rules: &'a Rules,
}

impl<'a> Pass<'a> {
    fn new(tape: &Tape<u8>, rules: &'a Rules, n_seeds: usize) -> Self {
        let (mut builder, mut numbers) = Builder::like(tape, n_seeds);
        tape.steps().for_each(|step| builder.copy(step, &mut numbers));
        Pass { builder, numbers, rules }
    }

    /// Inlines a step's rule, on the values `first` and then its results.
    fn rule(&mut self, step: Step<u8>, first: impl Iterator<Item = u32>) -> Result<Vec<u32>, String> {
        let rule = self.rules.get(&(step.op, step.args.len())).ok_or("an op has no rule")?;
        self.builder.inline(rule, first.chain(self.numbers[step.results()].iter().copied()))
    }

    fn softmax(&mut self, step: Step<u8>, directions: impl Iterator<Item = u32>) -> Result<Vec<u32>, String> {
        exactly(step.args.len(), self.rule(step, directions)?)
    }

    fn partials(&mut self, step: Step<u8>) -> Result<Vec<[u32; 2]>, String> {
        let args: Vec<u32> = step.args.iter().map(|&arg| self.numbers[arg as usize]).collect();
        // The tracer's `where(s, s, 0)` round the squares of a norm would give `norm(x)**2` no curvature at the origin.
        if let (Some(Op::Where), &[condition, s, ZERO]) = (Op::from_code(step.op), &args[..])
            && condition == s
            && self.builder.made_by(Op::Dot, s).is_some_and(super::simplify::are_squares)
        {
            return Ok(vec![[ZERO, ONE], [ONE, ONE], [ZERO, ONE]]);
        } else if matches!(Op::from_code(step.op), Some(Op::Maximum | Op::Minimum)) && args[0] == args[1] {
            return Ok(vec![[ONE, ONE], [ZERO, ONE]]); // as on the diagonal of `np.minimum.outer(t, t)`: no kink
        }
        Ok(exactly(2 * args.len(), self.rule(step, args.into_iter())?)?.as_chunks().0.to_vec())
    }

    /// A tangent or an adjoint times two factors, in that order, as a term of a sum.
    fn term(&mut self, derivative: u32, first: u32, second: u32) -> Option<[u32; 2]> {
        if [derivative, first, second].iter().any(|&factor| self.builder.as_constant(factor) == Some(0.0)) {
            return None;
        } else if first != ONE && second != ONE {
            return Some([self.builder.push(Op::SafeDot, [derivative, first]), second]);
        }
        let slope = if first == ONE { second } else { first };
        // A slope that only selects needs no product, so a NaN that it does not select is of no concern.
        if let Some(&[condition, a @ (ZERO | ONE), b @ (ZERO | ONE)]) = self.builder.made_by(Op::Where, slope) {
            let [then, otherwise] = [a, b].map(|branch| if branch == ONE { derivative } else { ZERO });
            return Some([self.builder.push(Op::Where, [condition, then, otherwise]), ONE]);
        }
        Some([derivative, slope])
    }

    /// Takes the terms.
    fn sum(&mut self, terms: &mut Vec<[u32; 2]>) -> u32 {
        let builder = &mut self.builder;
        let is_weight = |slope: u32| builder.as_constant(slope).is_some_and(f64::is_finite);
        let side = |k: usize| terms.iter().map(move |term| term[k]);
        let sum = match terms[..] {
            [] => ZERO,
            [[derivative, ONE]] => derivative,
            _ if side(1).all(|slope| slope == ONE) => builder.push(Op::Sum, side(0)),
            _ if side(1).all(is_weight) => builder.push(Op::Dot, side(0).chain(side(1))),
            _ => builder.push(Op::SafeDot, side(0).chain(side(1))),
        };
        terms.clear();
        sum
    }
}
