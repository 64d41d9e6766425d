//! The op table's rules as tiny tapes, and the transform that only inlines them.

use rustc_hash::FxHashMap;

use crate::ir::builder::Builder;
use crate::ir::op::Opcode;
use crate::ir::tape::Tape;

/// A rule for each opcode and number of operands that has one.
pub type Rules = FxHashMap<(u8, usize), Tape<u8>>;

/// Replaces each op that has a rule by that rule, which goes from the operands to the result.
pub fn inline<O: Opcode>(tape: &Tape<O>, rules: &Rules) -> Result<Tape<u8>, String> {
    let (mut builder, mut numbers) = Builder::like(tape, 0);
    for step in tape.steps() {
        match rules.get(&(step.op.code(), step.args.len())) {
            None => builder.copy(step, &mut numbers),
            Some(rule) => {
                let results =
                    builder.inline(rule, step.args.iter().map(|&arg| numbers[arg as usize]), |_, _, _| None)?;
                numbers.extend(exactly(step.results().len(), results)?);
            }
        }
    }
    Ok(builder.finish(tape.outputs().iter().map(|&output| numbers[output as usize])))
}

/// A rule's outputs, if it has as many as it should.
pub fn exactly(n: usize, outputs: Vec<u32>) -> Result<Vec<u32>, String> {
    if outputs.len() == n { Ok(outputs) } else { Err(format!("a rule gives {} values, not {n}", outputs.len())) }
}
