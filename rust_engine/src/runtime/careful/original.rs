//! The graph of the careful second run. Few programs ever need it, so its ops are decomposed only then.

use std::borrow::Cow;

use crate::ir::op::Op;
use crate::ir::tape::{MAX_VALUES, Tape};
use crate::transform::rules::{Rules, inline};

#[derive(Default)]
pub struct Original {
    /// `None` if it is the tape that the back ends run.
    tape: Option<Tape>,
    /// A rule for each of its ops that `Op::lacks_series`.
    decompositions: Rules,
}

impl Original {
    /// Checks all that could go wrong in `decomposed`.
    pub fn new(written: &Tape, tape: Option<Tape>, decompositions: Rules) -> Result<Original, String> {
        for (&(_, n), rule) in &decompositions {
            let rule = rule.clone().native()?;
            if (rule.n_inputs(), rule.outputs().len()) != (n, 1) || rule.ops().any(|(op, _)| op.lacks_series()) {
                return Err("a decomposition does not fit its op".into());
            }
        }
        if decompositions.keys().any(|&(opcode, _)| !Op::from_code(opcode).is_some_and(Op::lacks_series)) {
            return Err("an op needs no decomposition".into());
        }
        let whole = tape.as_ref().unwrap_or(written);
        let mut n_operands = whole.n_operands();
        for (op, args) in whole.ops().filter(|(op, _)| op.lacks_series()) {
            let rule = decompositions.get(&(op as u8, args.len()));
            n_operands += rule.ok_or_else(|| format!("{} must be decomposed first", op.name()))?.n_operands();
        }
        if n_operands > whole.n_operands().max(MAX_VALUES) {
            return Err(format!("it has {n_operands} operands, and the limit is {} million", MAX_VALUES / 1_000_000));
        }
        Ok(Original { tape, decompositions })
    }

    pub fn decomposed<'a>(&'a self, written: &'a Tape) -> Cow<'a, Tape> {
        let tape = self.tape.as_ref().unwrap_or(written);
        if self.decompositions.is_empty() {
            return Cow::Borrowed(tape);
        }
        Cow::Owned(inline(tape, &self.decompositions).and_then(Tape::native).expect("`new` has checked the rules"))
    }
}
