//! Something cheaper in place of the op that has been begun.

use super::draft::{Draft, Value};
use super::{Simpler, are_squares};
use crate::census::{Event, count};
use crate::ir::op::{Op, match_op};
use crate::maths::lanes::Real;
use crate::maths::rules;

impl<T: Real> Draft<'_, T> {
    fn same(&mut self, event: Event, number: u32) -> Option<Simpler> {
        count(event);
        self.drop_begun();
        Some(Simpler::Same(number))
    }

    fn product(&mut self, event: Event, factors: [u32; 2]) -> Option<Simpler> {
        count(event);
        self.drop_begun();
        self.begin(factors);
        Some(Simpler::Product)
    }

    /// Drops the `where(s, s, 0)` that the tracer puts round the squares of a norm, for other engines. It would also
    /// drop the slope where the squares only underflow, or meet a pole. `careful` tells those from the origin.
    pub fn unguard(&mut self) -> Option<Simpler> {
        let &[condition, s, otherwise] = self.begun() else { return None };
        let guards = condition == s && self.constant(otherwise).map(f64::to_bits) == Some(0);
        let is_norm = guards && self.value(s) == Value::Result(Op::Dot) && are_squares(self.args(s));
        if is_norm { self.same(Event::NormUnguarded, s) } else { None }
    }

    #[inline(always)]
    pub fn fold(&mut self, op: Op) -> Option<Simpler> {
        let args = self.begun();
        let (a, b) = (args[0], args[args.len() - 1]);
        if op == Op::Sum && args.len() == 1 {
            return self.same(Event::LoneTerm, a);
        }
        let has_constant = (self.value(a) == Value::Constant) | (self.value(b) == Value::Constant);
        if has_constant { self.fold_constants(op, a, b) } else { None }
    }

    /// `a` and `b` are the first and the last operand.
    fn fold_constants(&mut self, op: Op, a: u32, b: u32) -> Option<Simpler> {
        if let Some(c) = self.evaluate(op) {
            let number = self.new_constant(c.to_f64());
            return self.same(Event::Evaluated, number);
        } else if !matches!(op, Op::Mul | Op::Div | Op::Pow | Op::Where) {
            return None;
        }
        match (op, self.constant(a), self.constant(b)) {
            (Op::Mul | Op::Div | Op::Pow, _, Some(1.0)) => self.same(Event::UnitDropped, a),
            (Op::Mul, Some(1.0), _) => self.same(Event::UnitDropped, b),
            (Op::Where, Some(test), _) => self.same(Event::KnownBranch, self.begun()[if test == 0.0 { 2 } else { 1 }]),
            (Op::Pow, _, Some(2.0)) => self.product(Event::Squared, [a, a]),
            (Op::Pow, _, Some(power @ (3.0 | 4.0))) => {
                self.drop_begun();
                self.begin([a, a]);
                let square = self.end(Op::Mul);
                self.begin([]);
                self.product(Event::CubedOrFourth, [square, if power == 3.0 { a } else { square }])
            }
            // Only the reciprocal of a power of two is exact.
            (Op::Div, _, Some(c)) if c.to_bits() << 12 == 0 && (1e-30..1e30).contains(&c.abs()) => {
                let reciprocal = self.new_constant(1.0 / c);
                self.product(Event::Reciprocal, [a, reciprocal])
            }
            _ => None,
        }
    }

    /// The result, if there is only one and every operand is a constant.
    #[inline(always)]
    fn evaluate(&self, op: Op) -> Option<T> {
        let args = self.begun();
        if args.iter().any(|&arg| self.value(arg) != Value::Constant) {
            return None;
        }
        apply(op, args.len(), &|k| T::from_f64(self.constant(args[k]).unwrap_or_default()))
    }
}

#[inline(never)]
fn apply<T: Real>(op: Op, n: usize, arg: &dyn Fn(usize) -> T) -> Option<T> {
    Some(match_op!(op, OP,
        unary => rules::unary::<OP, _>(arg(0)).0,
        binary => rules::binary::<OP, _>(arg(0), arg(1)),
        Op::Sum => (1..n).fold(arg(0), |sum, k| sum + arg(k)),
        Op::Dot => (0..n / 2).fold(T::default(), |sum, k| sum + arg(k) * arg(n / 2 + k)),
        _ => return None,
    ))
}
