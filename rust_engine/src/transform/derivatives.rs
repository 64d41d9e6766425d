//! Forward and reverse mode, from a tape to a tape. The calculus is in the rules, which come from the op table.
//!
//! The seeds are data. A tangent or an adjoint is a `safe_dot`, so that a zero which holds all round the point passes
//! nothing, whatever slope it meets. No derivative is tested for 0, so the tape can be differentiated again.

use super::pass::{Pass, is_flat, sum, term};
use super::rules::Rules;
use crate::ir::builder::{ONE, ZERO};
use crate::ir::op::Op;
use crate::ir::tape::Tape;

/// A tape of the outputs' tangents. It takes the inputs' tangents as further data.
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
            terms.extend(term(&mut pass.builder, tangent, inner, outer));
        }
        tangents[step.result as usize] = sum(&mut pass.builder, &terms);
        terms.clear();
    }
    Ok(pass.builder.finish(tape.outputs().iter().map(|&output| tangents[output as usize])))
}

/// A tape of the inputs' adjoints. It takes the outputs' adjoints as further data.
pub fn vjp(tape: &Tape<u8>, rules: &Rules) -> Result<Tape<u8>, String> {
    backwards(tape, rules, tape.outputs().len())
}

/// `vjp` with 1 for each output's adjoint.
pub fn gradient(tape: &Tape<u8>, rules: &Rules) -> Result<Tape<u8>, String> {
    backwards(tape, rules, 0)
}

fn backwards(tape: &Tape<u8>, rules: &Rules, n_seeds: usize) -> Result<Tape<u8>, String> {
    let n_inputs = tape.n_inputs() - tape.n_data();
    if n_inputs == 0 {
        return Err("it has no input, so its gradient would have no output".into());
    }
    let mut pass = Pass::new(tape, rules, n_seeds);
    let mut terms = vec![Vec::new(); tape.n_values()];
    for (&output, seed) in tape.outputs().iter().zip(tape.n_inputs() as u32..) {
        terms[output as usize].push([if n_seeds == 0 { ONE } else { seed }, ONE]);
    }
    for step in tape.steps_reversed() {
        let adjoints: Vec<u32> =
            step.results().map(|result| sum(&mut pass.builder, &std::mem::take(&mut terms[result]))).collect();
        if adjoints.iter().all(|&adjoint| adjoint == ZERO) || is_flat(step) {
            continue;
        } else if step.op == Op::Softmax as u8 {
            let shares = pass.softmax(step, adjoints.into_iter())?;
            step.args.iter().zip(shares).for_each(|(&arg, share)| terms[arg as usize].push([share, ONE]));
            continue;
        }
        for (&arg, [outer, inner]) in step.args.iter().zip(pass.partials(step)?) {
            if !(n_inputs..tape.n_leaves()).contains(&(arg as usize)) {
                terms[arg as usize].extend(term(&mut pass.builder, adjoints[0], outer, inner));
            }
        }
    }
    let adjoints: Vec<u32> = terms[..n_inputs].iter().map(|terms| sum(&mut pass.builder, terms)).collect();
    Ok(pass.builder.finish(adjoints))
}
