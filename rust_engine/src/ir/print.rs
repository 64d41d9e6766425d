//! A tape as text, with a line for each op. `x` is an input, `d` a datum, and `v` a result, by its number.

use std::fmt;

use super::tape::{Step, Tape};

pub(crate) fn listed(names: impl Iterator<Item = String>) -> String {
    names.collect::<Vec<_>>().join(", ")
}

impl fmt::Display for Tape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (n_inputs, first_datum) = (self.n_inputs() as u32, (self.n_inputs() - self.n_data()) as u32);
        let name = |number: u32| match self.constant(number) {
            Some(c) => format!("{c:?}"),
            None if number < first_datum => format!("x{number}"),
            None if number < n_inputs => format!("d{}", number - first_datum),
            None => format!("v{number}"),
        };
        for Step { op, args, result } in self.steps() {
            let results = listed((result..).take(op.n_results(args.len())).map(name));
            writeln!(f, "{results} = {}({})", op.name(), listed(args.iter().copied().map(name)))?;
        }
        write!(f, "return {}", listed(self.outputs().iter().copied().map(name)))
    }
}
