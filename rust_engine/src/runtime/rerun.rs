//! Forward passes in float64 with no compile, which tell whether a trace computes what its function does.

use crate::ir::op::{Op, match_op};
use crate::ir::tape::{Step, Tape};
use crate::maths::rules;

/// Moves numbers at random, as another library's rounding might.
pub struct Jitter {
    /// The largest relative move.
    pub size: f64,
    pub seed: u64,
}

impl Jitter {
    /// `y`, moved by a share of `scale`.
    fn moved(&mut self, y: f64, scale: f64) -> f64 {
        self.seed = self.seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        let share = (self.seed as i64 >> 11) as f64 / (1u64 << 52) as f64;
        if scale.is_finite() { y + self.size * share * scale } else { y }
    }

    /// Whether every library has this number exactly, and adds and multiplies it so.
    fn is_exact(&self, y: f64) -> bool {
        y == y.trunc() && y.abs() * self.size < 1e-3
    }

    /// Like terms that are added in turn all round the same way, so a long sum's error grows with its length. This
    /// allows each term an eighth of float64's epsilon, which the comparison's margin brings up to the worst case.
    fn growth(&self, n_terms: usize) -> f64 {
        1.0 + n_terms as f64 * f64::EPSILON / 8.0 / self.size
    }

    fn rounds(&mut self, Step { op, args, result }: Step, values: &mut [f64]) {
        let (n, first) = (args.len(), result as usize);
        let size = |k: usize| values[args[k] as usize].abs();
        let beside = match op {
            _ if op.selects() || !rules::has_gradient(op) || matches!(op, Op::Neg | Op::Abs) => return,
            _ if op.is_polynomial() && (0..n).map(size).chain([values[first]]).all(|y| self.is_exact(y)) => return,
            Op::Sum => self.growth(n) * (0..n).map(size).sum::<f64>(),
            Op::Dot => self.growth(n / 2) * (0..n / 2).map(|k| size(k) * size(n / 2 + k)).sum::<f64>(),
            Op::Logsumexp => 1.0,
            _ => 0.0,
        };
        for y in &mut values[first..first + op.n_results(n)] {
            *y = self.moved(*y, y.abs() + beside);
        }
    }
}

#[inline(always)]
pub(super) fn run(Step { op, args, result }: Step, values: &mut [f64]) {
    let (known, results) = values.split_at_mut(result as usize);
    let (n, arg) = (args.len(), |k: usize| known[args[k] as usize]);
    results[0] = match_op!(op, OP,
        unary => rules::unary::<OP, f64>(arg(0)).0,
        binary => rules::binary::<OP, f64>(arg(0), arg(1)),
        Op::Where => arg(if arg(0) == 0.0 { 2 } else { 1 }),
        Op::Sum => (0..n).map(arg).sum(),
        Op::Dot => (0..n / 2).map(|k| arg(k) * arg(n / 2 + k)).sum(),
        Op::Amax | Op::Amin => rules::extreme(op, (0..n).map(arg)),
        Op::SafeDot => unreachable!("it is decomposed for this run"),
        Op::Logsumexp => rules::logsumexp(arg, &mut vec![0.0; n]),
        Op::Softmax => return rules::softmax(arg, &mut results[..n]),
    );
}

/// The outputs at a point, which is the inputs and then the data.
pub fn outputs(tape: &Tape, point: &[f64], mut jitter: Option<Jitter>) -> Vec<f64> {
    let mut values = [point, tape.constants()].concat();
    // Leaves are exact in float64. A function that works in less rounds them too.
    if let Some(jitter) = jitter.as_mut().filter(|jitter| jitter.size > f32::EPSILON.into()) {
        for y in &mut values {
            *y = if jitter.is_exact(*y) { *y } else { jitter.moved(*y, y.abs()) };
        }
    }
    values.resize(tape.n_values(), 0.0);
    for step in tape.steps() {
        run(step, &mut values);
        if let Some(jitter) = &mut jitter {
            jitter.rounds(step, &mut values);
        }
    }
    tape.outputs().iter().map(|&output| values[output as usize]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `exp(x) * ((a - b) + 0.5)`, for the data `a`, an unread one, and `b`.
    fn tape() -> Tape {
        let opcodes = [Op::Exp, Op::Sub, Op::Add, Op::Mul].map(|op| op as u8);
        let tape = Tape::new(4, vec![0.5], &opcodes, vec![0, 1, 3, 5, 7], vec![0, 1, 3, 6, 4, 5, 7], 0);
        tape.unwrap().with(3, vec![6, 8]).unwrap()
    }

    #[test]
    fn jitter_moves_what_is_rounded_and_leaves_small_integers() {
        let point = [0.0, 5.0, 0.0, 3.0];
        assert_eq!(outputs(&tape(), &point, None), [2.0, 2.5]);
        let moved = outputs(&tape(), &point, Some(Jitter { size: 1e-9, seed: 1 }));
        assert!(moved[0] == 2.0 && moved[1] != 2.5 && (moved[1] - 2.5).abs() < 1e-8);
    }
}
