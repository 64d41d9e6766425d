//! Something cheaper in place of an op.

use super::are_squares;
use super::draft::{Draft, Value};
use crate::census::{Event, count};
use crate::ir::op::{Op, match_op};
use crate::maths::lanes::Real;
use crate::maths::rules;

impl<T: Real> Draft<'_, T> {
    /// The value that stands for an op, if that need not be added.
    #[inline(always)]
    pub fn fold(&mut self, op: Op, args: &[u32]) -> Option<u32> {
        let is_constant = |&arg: &u32| self.value(arg) == Value::Constant;
        let (event, same) = match (op, args) {
            (Op::Where, &[condition, s, otherwise]) if condition == s && self.guards_norm(s, otherwise) => {
                (Event::NormUnguarded, s)
            }
            _ if !self.on.fold => return None,
            (Op::Sum, &[a]) => (Event::LoneTerm, a),
            (Op::Where, &[condition, then, otherwise]) => {
                (Event::KnownBranch, if self.constant(condition)? == 0.0 { otherwise } else { then })
            }
            _ if args.iter().all(is_constant) => {
                let mut constants = Vec::with_capacity(args.len());
                for &arg in args {
                    constants.push(T::from_f64(self.constant(arg)?));
                }
                (Event::Evaluated, self.new_constant(apply(op, &constants)?.to_f64()))
            }
            (Op::Mul, &[a, b]) if self.constant(a) == Some(1.0) => (Event::UnitDropped, b),
            (Op::Mul | Op::Div | Op::Pow, &[a, b]) => match (op, self.constant(b)?) {
                (_, 1.0) => (Event::UnitDropped, a),
                (Op::Pow, 2.0) => (Event::Squared, self.product(a, a)),
                (Op::Pow, power @ (3.0 | 4.0)) => {
                    let square = self.product(a, a);
                    (Event::CubedOrFourth, self.product(square, if power == 3.0 { a } else { square }))
                }
                // Only the reciprocal of a power of two is exact.
                (Op::Div, c) if c.to_bits() << 12 == 0 && (1e-30..1e30).contains(&c.abs()) => {
                    let reciprocal = self.new_constant(1.0 / c);
                    (Event::Reciprocal, self.product(a, reciprocal))
                }
                _ => return None,
            },
            _ => return None,
        };
        count(event);
        Some(same)
    }

    #[inline(never)]
    fn product(&mut self, a: u32, b: u32) -> u32 {
        if self.on.merge { self.merge(Op::Mul, &[a, b]) } else { self.push(Op::Mul, &[a, b]) }
    }

    /// Whether `where(s, s, otherwise)` is what the tracer puts round the squares of a norm, for other engines. It would
    /// also drop the slope where the squares only underflow, or meet a pole. `careful` tells those from the origin.
    fn guards_norm(&self, s: u32, otherwise: u32) -> bool {
        let is_zero = self.constant(otherwise).map(f64::to_bits) == Some(0);
        is_zero && self.value(s) == Value::Result(Op::Dot) && are_squares(self.args(s))
    }
}

/// The result of an op on constants, if it has only one.
#[inline(never)]
fn apply<T: Real>(op: Op, args: &[T]) -> Option<T> {
    let (n, arg) = (args.len(), |k: usize| args[k]);
    Some(match_op!(op, OP,
        unary => rules::unary::<OP, _>(arg(0)).0,
        binary => rules::binary::<OP, _>(arg(0), arg(1)),
        Op::Sum => (1..n).fold(arg(0), |sum, k| sum + arg(k)),
        Op::Dot => (0..n / 2).fold(T::default(), |sum, k| sum + arg(k) * arg(n / 2 + k)),
        _ => return None,
    ))
}
