//! Passes from a tape to a shorter tape, each in linear time.
//!
//! None changes a result by more than rounding. In particular `0 * x` and `x - x` stay, since `x` may be infinite.
//! Additions keep their order and grouping, so that a compensated sum works.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use crate::census::{Event, count};
use crate::ir::op::{Op, match_op};
use crate::ir::tape::{Step, Tape};
use crate::maths::lanes::Real;
use crate::maths::rules;
use crate::techniques::Techniques;

pub fn simplify<T: Real>(tape: &Tape, on: Techniques) -> Tape {
    let mut draft = Draft::new::<T>(tape);
    let mut seen = FxHashMap::default();
    if on.merge {
        seen.reserve(tape.ops().len());
    }
    for step in tape.steps() {
        draft.push(step);
        if step.op == Op::Where {
            draft.unguard(step.result);
        }
        if on.fold {
            draft.fold::<T>(step.result);
        }
        if on.merge {
            draft.merge(step.result, &mut seen);
        }
    }
    let outputs: Vec<u32> = tape.outputs().iter().map(|&output| draft.alias[output as usize]).collect();
    let uses = draft.uses(&outputs, on.prune);
    let absorbed = if on.fuse { draft.absorbed(&uses) } else { vec![false; uses.len()] };
    draft.finish(tape.n_data(), &outputs, &uses, &absorbed)
}

/// Whether a dot product of these operands is a sum of squares.
pub fn are_squares(factors: &[u32]) -> bool {
    factors[..factors.len() / 2] == factors[factors.len() / 2..]
}

#[derive(Clone, Copy)]
enum Value {
    /// An input, a later result of a softmax, or a value that another stands for.
    Given,
    Constant(f64),
    Result {
        op: Op,
        start: u32,
        len: u32,
    },
}

/// A tape that can be edited. Values keep their numbers, and new ones follow.
struct Draft {
    n_inputs: usize,
    values: Vec<Value>,
    operands: Vec<u32>,
    /// For each value of the tape, the one that stands for it.
    alias: Vec<u32>,
    /// The ops that are left, by their first results, in the order in which they run.
    order: Vec<u32>,
    one: u32,
}

impl Draft {
    fn new<T: Real>(tape: &Tape) -> Draft {
        let mut values = vec![Value::Given; tape.n_values()];
        for (value, &c) in values[tape.n_inputs()..].iter_mut().zip(tape.constants()) {
            *value = Value::Constant(T::from_f64(c).to_f64());
        }
        values.push(Value::Constant(1.0));
        Draft {
            n_inputs: tape.n_inputs(),
            values,
            operands: Vec::with_capacity(tape.n_operands()),
            alias: (0..tape.n_values() as u32).collect(),
            order: Vec::with_capacity(tape.ops().len()),
            one: tape.n_values() as u32,
        }
    }

    fn op(&self, number: u32) -> Option<(Op, &[u32])> {
        match self.values[number as usize] {
            Value::Result { op, start, len } => Some((op, &self.operands[start as usize..][..len as usize])),
            _ => None,
        }
    }

    fn constant(&self, number: u32) -> Option<f64> {
        if let Value::Constant(c) = self.values[number as usize] { Some(c) } else { None }
    }

    fn new_value(&mut self, value: Value) -> u32 {
        self.values.push(value);
        self.values.len() as u32 - 1
    }

    fn push(&mut self, Step { op, args, result }: Step) {
        self.values[result as usize] = Value::Result { op, start: self.operands.len() as u32, len: args.len() as u32 };
        self.operands.extend(args.iter().map(|&arg| self.alias[arg as usize]));
        self.order.push(result);
    }

    /// Makes `number` the result of a product, which runs last.
    fn multiply(&mut self, number: u32, a: u32, b: u32) {
        self.values[number as usize] = Value::Result { op: Op::Mul, start: self.operands.len() as u32, len: 2 };
        self.operands.extend([a, b]);
        self.order.push(number);
    }

    /// Drops the last op, whose result is `number`, since `same` holds its value.
    fn replace(&mut self, number: u32, same: u32) {
        self.order.pop();
        (self.values[number as usize], self.alias[number as usize]) = (Value::Given, same);
    }

    /// Drops the `where(s, s, 0)` that the tracer puts round the squares of a norm, for other engines. It would also
    /// drop the slope where the squares only underflow, or meet a pole. `careful` tells those from the origin.
    fn unguard(&mut self, number: u32) {
        if let Some((Op::Where, &[condition, s, otherwise])) = self.op(number)
            && let Some((Op::Dot, factors)) = self.op(s)
            && (condition, self.constant(otherwise).map(f64::to_bits)) == (s, Some(0))
            && are_squares(factors)
        {
            count(Event::NormUnguarded);
            self.replace(number, s);
        }
    }

    /// Replaces the last op, whose result is `number`, by something cheaper.
    fn fold<T: Real>(&mut self, number: u32) {
        let Some((op, args)) = self.op(number) else { return };
        let (a, b) = (args[0], args[args.len() - 1]);
        if let Some(c) = self.evaluate::<T>(op, args) {
            count(Event::Evaluated);
            self.order.pop();
            self.values[number as usize] = Value::Constant(c.to_f64());
            return;
        }
        let (event, same) = match (op, self.constant(a), self.constant(b)) {
            (Op::Mul | Op::Div | Op::Pow, _, Some(1.0)) => (Event::UnitDropped, a),
            (Op::Mul, Some(1.0), _) => (Event::UnitDropped, b),
            (Op::Sum, ..) if args.len() == 1 => (Event::LoneTerm, a),
            (Op::Where, Some(condition), _) => (Event::KnownBranch, args[if condition == 0.0 { 2 } else { 1 }]),
            (Op::Pow, _, Some(power @ (2.0 | 3.0 | 4.0))) => {
                count(if power == 2.0 { Event::Squared } else { Event::CubedOrFourth });
                self.order.pop();
                let square = if power == 2.0 { number } else { self.new_value(Value::Given) };
                self.multiply(square, a, a);
                if power != 2.0 {
                    self.multiply(number, square, if power == 3.0 { a } else { square });
                }
                return;
            }
            // Only the reciprocal of a power of two is exact.
            (Op::Div, _, Some(c)) if c.to_bits() << 12 == 0 && (1e-30..1e30).contains(&c.abs()) => {
                count(Event::Reciprocal);
                self.order.pop();
                let reciprocal = self.new_value(Value::Constant(1.0 / c));
                return self.multiply(number, a, reciprocal);
            }
            _ => return,
        };
        count(event);
        self.replace(number, same);
    }

    /// The result, if there is only one and every operand is a constant.
    fn evaluate<T: Real>(&self, op: Op, args: &[u32]) -> Option<T> {
        args.iter().try_for_each(|&arg| self.constant(arg).map(drop))?;
        let (n, arg) = (args.len(), |k: usize| T::from_f64(self.constant(args[k]).unwrap_or_default()));
        Some(match_op!(op, OP,
            unary => rules::unary::<OP, _>(arg(0)).0,
            binary => rules::binary::<OP, _>(arg(0), arg(1)),
            Op::Sum => (1..n).fold(arg(0), |sum, k| sum + arg(k)),
            Op::Dot => (0..n / 2).fold(T::default(), |sum, k| sum + arg(k) * arg(n / 2 + k)),
            _ => return None,
        ))
    }

    /// Drops the last op if an equal one came before. `seen` goes from an op's hash to its first result.
    fn merge(&mut self, number: u32, seen: &mut FxHashMap<u32, u32>) {
        let Some((op, args)) = self.op(number) else { return };
        let hash = args.iter().fold(op as u64, |hash, &arg| crate::mix(hash, arg.into()));
        let earlier = match seen.entry((hash >> 32) as u32) {
            Entry::Occupied(earlier) => *earlier.get(),
            Entry::Vacant(entry) => *entry.insert(number),
        };
        if earlier != number && self.op(earlier) == Some((op, args)) {
            count(Event::Merged);
            for k in 0..op.n_results(args.len()) as u32 {
                self.alias[(number + k) as usize] = earlier + k;
            }
            self.values[number as usize] = Value::Given;
            self.order.pop();
        }
    }

    /// How often each value is read. With `prune`, ops that nothing reads are dropped first.
    fn uses(&mut self, outputs: &[u32], prune: bool) -> Vec<u32> {
        let mut uses = vec![0; self.values.len()];
        outputs.iter().for_each(|&output| uses[output as usize] += 1);
        let mut order = std::mem::take(&mut self.order);
        order.reverse();
        order.retain(|&number| {
            let Some((op, args)) = self.op(number) else { return false };
            let live = !prune || uses[number as usize..][..op.n_results(args.len())].iter().any(|&n| n > 0);
            if live {
                args.iter().for_each(|&arg| uses[arg as usize] += 1);
            } else {
                count(Event::Pruned);
            }
            live
        });
        order.reverse();
        self.order = order;
        uses
    }

    /// Which products become terms of the one sum or difference that reads them.
    fn absorbed(&self, uses: &[u32]) -> Vec<bool> {
        let factors = |number: u32| self.op(number).filter(|&(op, _)| op == Op::Mul).map(|(_, factors)| factors);
        let mut absorbed = vec![false; uses.len()];
        let mut absorb = |arg: u32, event: Event| {
            if uses[arg as usize] == 1 && factors(arg).is_some() {
                count(event);
                absorbed[arg as usize] = true;
            }
        };
        for &number in &self.order {
            match self.op(number) {
                Some((Op::Add | Op::Sum, args)) => args.iter().for_each(|&arg| absorb(arg, Event::FusedIntoSum)),
                // Of two products one would be rounded and the other not, and `x * x - y * y` could change sign.
                Some((Op::Sub, &[a, b])) => match [a, b].map(factors) {
                    [Some(_), None] => absorb(a, Event::FusedMinuend),
                    [None, Some(factors)] if factors.iter().any(|&arg| self.constant(arg).is_some()) => {
                        absorb(b, Event::FusedSubtrahend);
                    }
                    _ => {}
                },
                _ => {}
            }
        }
        absorbed
    }

    /// The pairs of factors whose products add up to the sum or difference `number`.
    fn terms(&mut self, number: u32, absorbed: &[bool], terms: &mut Vec<(u32, u32)>) {
        terms.clear();
        terms.extend(self.op(number).into_iter().flat_map(|(_, args)| args).map(|&arg| match self.op(arg) {
            Some((_, &[a, b])) if absorbed[arg as usize] => (a, b),
            _ => (arg, self.one),
        }));
        if let (Some((Op::Sub, _)), Some((a, b))) = (self.op(number), terms.last_mut()) {
            let weight = if self.constant(*b).is_some() { b } else { a };
            *weight = self.new_value(Value::Constant(-self.constant(*weight).expect("`absorbed` asks for one")));
        }
    }

    fn finish(mut self, n_data: usize, outputs: &[u32], uses: &[u32], absorbed: &[bool]) -> Tape {
        let (mut opcodes, mut offsets) = (Vec::with_capacity(self.order.len()), vec![0]);
        let mut operands = Vec::with_capacity(self.operands.len());
        let mut terms = Vec::new();
        let mut order = std::mem::take(&mut self.order);
        order.retain(|&number| !absorbed[number as usize]);
        for &number in &order {
            let Some((mut op, args)) = self.op(number) else { continue };
            if args.iter().any(|&arg| absorbed[arg as usize]) {
                self.terms(number, absorbed, &mut terms);
                op = Op::Dot;
                operands.extend(terms.iter().map(|&(a, _)| a));
                operands.extend(terms.iter().map(|&(_, b)| b));
            } else {
                operands.extend_from_slice(args);
            }
            opcodes.push(op as u8);
            offsets.push(operands.len() as u32);
        }

        let mut numbers: Vec<u32> = (0..self.values.len() as u32).collect();
        let mut constants = Vec::new();
        for (number, value) in self.values.iter().enumerate() {
            if let (&Value::Constant(c), true) = (value, number == self.one as usize || uses.get(number) != Some(&0)) {
                numbers[number] = (self.n_inputs + constants.len()) as u32;
                constants.push(c);
            }
        }
        let mut next = (self.n_inputs + constants.len()) as u32;
        for (&first, (&opcode, span)) in order.iter().zip(opcodes.iter().zip(offsets.windows(2))) {
            for number in &mut numbers[first as usize..][..Op::of(opcode).n_results((span[1] - span[0]) as usize)] {
                (*number, next) = (next, next + 1);
            }
        }
        operands.iter_mut().for_each(|operand| *operand = numbers[*operand as usize]);
        Tape::of_any_size(self.n_inputs, constants, &opcodes, offsets, operands, 0)
            .and_then(|tape| tape.with(n_data, outputs.iter().map(|&output| numbers[output as usize]).collect()))
            .expect("the passes keep a tape valid")
    }
}
