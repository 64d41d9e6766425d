//! The slopes of each op at the point, without those of a zero that holds all round the point.

use super::edges::{Edge, Edges, top};
use crate::census::{Event, count};
use crate::ir::op::{Op, match_op};
use crate::ir::tape::{Step, Tape};
use crate::maths::lanes::Real;
use crate::maths::rules;

#[derive(Default)]
pub struct AtPoint {
    pub edges: Edges<f64>,
    /// Where the edges of each op start.
    starts: Vec<usize>,
    /// For each value, whether it is a sum of squares of zeros, each times something finite. The root of such a value
    /// has a kink, as a norm has at the origin, and takes the middle of it.
    squares: Vec<bool>,
}

impl AtPoint {
    /// `values` and `slopes` are those of the plain engine's forward pass.
    pub fn linearise<T: Real>(&mut self, tape: &Tape, values: &[T], mut slopes: &[T]) {
        self.edges.clear(tape.n_inputs() - tape.n_data(), tape.n_values());
        self.starts.clear();
        self.squares.clear();
        self.squares.resize(tape.n_values(), false);
        for step in tape.steps() {
            let n_saved =
                if step.op == Op::Logsumexp { step.args.len() } else { usize::from(step.op.arity() == Some(1)) };
            let (saved, first) = (slopes.split_off(..n_saved).expect("the pass saved them"), self.edges.list.len());
            self.starts.push(first);
            if step.args.iter().any(|&arg| self.edges.moves(arg)) {
                self.step(step, values, saved);
                self.squares[step.result as usize] =
                    values[step.result as usize].is_zero() && self.is_square(step, first, values);
            }
        }
    }

    pub fn edges_of(&self, op: usize) -> &[Edge<f64>] {
        &self.edges.list[self.starts[op]..self.starts.get(op + 1).copied().unwrap_or(self.edges.list.len())]
    }

    /// For an op whose result is 0, and whose edges are those from `first` on.
    fn is_square<T: Real>(&self, Step { op, args, .. }: Step, first: usize, values: &[T]) -> bool {
        let (value, (left, right)) = (|number: u32| values[number as usize].to_f64(), args.split_at(args.len() / 2));
        let squared = match op {
            Op::Mul | Op::Dot => left == right && left.iter().all(|&a| value(a) == 0.0),
            Op::Pow => value(args[0]) == 0.0 && value(args[1]) == 2.0,
            _ => false,
        };
        let of_square = |from: u32| self.squares.get(from as usize) == Some(&true);
        squared || op != Op::Sqrt && self.edges.list[first..].iter().all(|e| of_square(e.from) && e.slope.is_finite())
    }

    fn step<T: Real>(&mut self, step @ Step { op, args, result }: Step, values: &[T], saved: &[T]) {
        let (edges, value) = (&mut self.edges, |number: u32| values[number as usize].to_f64());
        let (a, b) = (args[0], args[args.len() - 1]);
        let stays = |edges: &Edges<f64>, number: u32, at: f64| !edges.moves(number) && value(number) == at;
        match op {
            _ if !rules::has_gradient(op) => {}
            Op::Sub if a == b => {}
            Op::Div if a == b && value(result) == 1.0 => {}
            Op::Div if stays(edges, a, 0.0) || stays(edges, b, f64::INFINITY.copysign(value(b))) => {}
            Op::Pow if stays(edges, b, 0.0) || stays(edges, a, 1.0) || stays(edges, a, 0.0) && value(b) >= 0.0 => {}
            Op::Sum => args.iter().for_each(|&arg| edges.add(arg, result, 1.0)),
            Op::Where => edges.add(args[if value(a) == 0.0 { 2 } else { 1 }], result, 1.0),
            Op::Amax | Op::Amin if value(result).is_nan() => {
                args.iter().for_each(|&arg| edges.add(arg, result, f64::NAN))
            }
            Op::Amax | Op::Amin => {
                let tied = || args.iter().filter(|&&arg| value(arg) == value(result));
                let share = 1.0 / tied().count() as f64;
                tied().for_each(|&arg| edges.add(arg, result, share));
            }
            Op::Mul | Op::Dot => {
                for (&a, &b) in args.iter().zip(&args[args.len() / 2..]) {
                    if !stays(edges, a, 0.0) && !stays(edges, b, 0.0) {
                        edges.add(a, result, value(b));
                        edges.add(b, result, value(a));
                    }
                }
            }
            // In two steps, since `y / b` may underflow where the whole does not. An infinite `b` is a pole too.
            Op::Div if edges.moves(b) => {
                let numerator = edges.new_node();
                edges.add(a, numerator, 1.0);
                edges.add(b, numerator, -value(result));
                edges.add(numerator, result, if value(b).is_infinite() { f64::INFINITY } else { 1.0 / value(b) });
            }
            // In two steps too. It has a pole at the origin and at infinity.
            Op::Arctan2 if !value(result).is_nan() => {
                let (size, turn) = (value(a).abs().max(value(b).abs()), edges.new_node());
                let shares = rules::pullback::<{ Op::Arctan2 as u8 }, _>(value(a), value(b), value(result), size);
                let [to_a, to_b, scale] =
                    if shares.0.is_nan() { [1.0, 1.0, f64::INFINITY] } else { [shares.0, shares.1, 1.0 / size] };
                edges.add(a, turn, to_a);
                edges.add(b, turn, to_b);
                edges.add(turn, result, scale);
            }
            Op::Pow if value(b) < 0.0 && value(a).abs() > 1.0 && value(result).abs() > 0.0 => {
                let inner = edges.new_node();
                edges.add(a, inner, value(b) / value(a));
                edges.add(b, inner, value(a).ln());
                edges.add(inner, result, value(result));
            }
            Op::Sqrt if self.squares[a as usize] => {
                count(Event::NormAtOrigin);
                edges.add(a, result, 0.0);
            }
            // The slope of 0 at an infinity is that of a pole: what only overflowed has a greater one.
            Op::Sqrt | Op::Log | Op::Log1p if value(a) == f64::INFINITY => edges.add(a, result, f64::INFINITY),
            Op::Softmax => {
                let (top, y) = (top(args, |a, b| value(a) < value(b)), |k| value(result + k as u32));
                let copies = args.iter().filter(|&&arg| arg == args[top]).count();
                if y(top) * copies as f64 <= 0.5 { edges.spread_softmax(step, y) } else { edges.softmax(step, top, y) }
            }
            _ => match_op!(op, OP,
                unary => edges.add(a, result, saved[0].to_f64()),
                binary => {
                    let [x, y, z] = [a, b, result].map(|number| values[number as usize]);
                    let shares = rules::pullback::<OP, _>(x, y, z, T::from_f64(1.0));
                    let selects = matches!(op, Op::Maximum | Op::Minimum);
                    for (arg, share) in [(a, shares.0.to_f64()), (b, shares.1.to_f64())] {
                        // A power of 0 or infinity is a pole, though its rule may multiply the two.
                        let at_pole = op == Op::Pow && value(a) >= 0.0 && !value(result).is_nan();
                        let lost = share.is_nan() || value(result).is_infinite();
                        let share = if at_pole && lost { f64::INFINITY } else { share };
                        if share != 0.0 || !selects {
                            edges.add(arg, result, share);
                        }
                    }
                },
                Op::Logsumexp => args.iter().zip(saved).for_each(|(&arg, slope)| edges.add(arg, result, slope.to_f64())),
                Op::Where | Op::Sum | Op::Dot | Op::Softmax | Op::Amax | Op::Amin => unreachable!("they have their arms"),
                Op::SafeDot => unreachable!("`guard` has made it a dot product"),
            ),
        }
    }
}
