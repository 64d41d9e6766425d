//! Reverse-mode differentiation of a tape ahead of time, into nodes that do only what the gradient needs.
//!
//! An adjoint that only passes through a sum costs nothing, and what reaches no input gets none.

mod tangents;

use super::{Flow, Kind, Style};
use crate::lane::Real;
use crate::mapping::Goal;
use crate::op::Op;
use crate::rules;
use crate::tape::{Step, Tape};
use crate::tuned::memory::filled;

/// The terms of a matrix product are added up this many at a time, so that their factors stay in the cache.
const MOST_HELD: u32 = 32;
/// Terms that come within so many nodes of each other are a burst. One by one, each would wait for the last sum.
const BURST_GAP: u32 = 16;
const MOST_IN_BURST: u32 = 8;
/// The length of a chain of ops, from a risky one on, whose values may be infinite or NaN because of it.
const RISK_REACH: u8 = 3;

/// Adds the passes to a flow that has its inputs and its own constants.
pub fn differentiate<T: Real>(mut flow: Flow, tape: &Tape, goal: Goal, style: Style) -> Flow {
    let (n_inputs, seeds) = (tape.n_inputs() - tape.n_data(), tape.n_inputs() as u32..flow.n_inputs as u32);
    let mut values = filled(Value::default(), tape.n_values());
    for (i, value) in values[..tape.n_inputs()].iter_mut().enumerate() {
        (value.node, value.active) = (i as u32, i < n_inputs);
    }
    for (value, &c) in values[tape.n_inputs()..].iter_mut().zip(tape.constants()) {
        value.node = flow.constant_for(c);
    }

    let mut builder = Builder { flow, values, terms: Vec::new(), style, round: |c| T::from_f64(c).to_f64() };
    tape.steps().for_each(|step| builder.forward(step));
    let mut results: Vec<u32> = tape.outputs().iter().map(|&output| builder.node(output)).collect();
    if goal == Goal::Weighted {
        let output = builder.guarded(seeds.start, results[0]);
        results[0] = builder.flow.push(Kind::Dot, [seeds.start, output]);
    }
    builder.flow.n_forward = u32::MAX;
    match goal {
        Goal::Values => {}
        Goal::Tangents => results = builder.tangents(tape, seeds),
        _ => {
            builder.seed(tape.outputs(), seeds.chain([builder.flow.one]));
            tape.steps_reversed().for_each(|step| builder.backward(step));
            results.extend((0..n_inputs as u32).rev().map(|input| builder.adjoint(input)));
            results[tape.outputs().len()..].reverse();
        }
    }
    Flow { results, ..builder.flow }
}

/// What is known of a value of the tape.
#[derive(Clone, Copy, Default)]
struct Value {
    node: u32,
    /// Its adjoint's terms so far are the `n_terms` that precede `end`. Till the backward pass, `end` counts readers.
    end: u32,
    n_terms: u32,
    /// How many nodes there were when the last term came.
    last_gain: u32,
    /// Whether a gradient can reach an input from it.
    active: bool,
    /// Whether it has several readers, and whether terms of a matrix product are among those held.
    shared: bool,
    holding: bool,
    /// Whether any term of its adjoint has come by no `where`, `maximum` or `minimum`.
    open: bool,
    /// `RISK_REACH` if its op `is_risky`, and one less with each op after that.
    risk: u8,
}

struct Builder {
    flow: Flow,
    values: Vec<Value>,
    terms: Vec<[u32; 2]>,
    style: Style,
    round: fn(f64) -> f64,
}

/// The factors of each term, as values of the tape. `Err` is a weight of 1 or -1, as a node.
fn factors<'a>(
    flow: &Flow,
    Step { op, args, .. }: Step<'a>,
) -> impl Iterator<Item = (u32, Result<u32, u32>)> + use<'a> {
    let (one, minus_one) = (flow.one, flow.minus_one);
    let n = if matches!(op, Op::Mul | Op::Dot) { args.len() / 2 } else { args.len() };
    args[..n].iter().enumerate().map(move |(k, &a)| match (op, k) {
        (Op::Mul | Op::Dot, _) => (a, Ok(args[n + k])),
        (Op::Neg, _) | (Op::Sub, 1) => (a, Err(minus_one)),
        _ => (a, Err(one)),
    })
}

impl Builder {
    fn node(&self, number: u32) -> u32 {
        self.values[number as usize].node
    }

    fn forward(&mut self, step @ Step { op, args, result }: Step) {
        let (mut active, mut risk) = (false, 0);
        for &arg in &args[usize::from(op == Op::Where)..] {
            let value = &mut self.values[arg as usize];
            (value.shared, value.end) = (value.end > 0 || !value.active, value.end + u32::from(value.active));
            (active, risk) = (active | value.active, risk.max(value.risk));
        }
        let active = active && rules::has_gradient(op);
        let risk = if rules::is_risky(op) { RISK_REACH } else { risk.saturating_sub(1) };

        let node = |number: u32| self.values[number as usize].node;
        let first = if op.is_polynomial() {
            let pairs = factors(&self.flow, step).flat_map(|(a, b)| [node(a), b.map_or_else(|unit| unit, node)]);
            self.flow.push(Kind::Dot, pairs)
        } else {
            self.flow.push(Kind::Apply(op), args.iter().map(|&arg| node(arg)))
        };
        for (node, value) in (first..).zip(&mut self.values[result as usize..][..op.n_results(args.len())]) {
            *value = Value { node, active, risk, ..Value::default() };
        }
    }

    /// Makes room for the terms of every adjoint, and gives the outputs' their seeds.
    fn seed(&mut self, outputs: &[u32], seeds: impl Iterator<Item = u32>) {
        self.flow.n_forward = self.flow.len() as u32;
        outputs.iter().for_each(|&output| self.values[output as usize].end += 1);
        let mut end = 0;
        for value in &mut self.values {
            end += value.end;
            value.end = end;
        }
        self.terms = vec![[0; 2]; end as usize];
        outputs.iter().zip(seeds).for_each(|(&output, seed)| self.gain(output, seed, self.flow.one, true));
    }

    /// Adds `g * slope` to a value's adjoint. Terms fill their room backwards, and so end up in the tape's order.
    #[inline(always)]
    fn gain(&mut self, number: u32, g: u32, slope: u32, open: bool) {
        let value = &mut self.values[number as usize];
        if value.active {
            value.n_terms += 1;
            value.open |= open;
            self.terms[(value.end - value.n_terms) as usize] =
                if self.flow.is_unit(g) { [slope, g] } else { [g, slope] };
            let now = self.flow.len() as u32;
            let most = match self.style {
                Style::Late => return,
                Style::Mixed if value.holding => MOST_HELD,
                Style::Mixed if now - value.last_gain <= BURST_GAP => MOST_IN_BURST,
                _ => 1,
            };
            value.last_gain = now;
            if value.n_terms > most {
                self.adjoint(number);
            }
        }
    }

    /// Lets a value's terms gather from now on. The first would spoil their likeness to its neighbours'.
    fn hold(&mut self, number: u32) {
        if !self.values[number as usize].holding {
            self.adjoint(number);
            self.values[number as usize].holding = true;
        }
    }

    /// Adds up the terms so far, which leaves one.
    fn adjoint(&mut self, number: u32) -> u32 {
        let (value, flow) = (&mut self.values[number as usize], &mut self.flow);
        let sum = match self.terms[(value.end - value.n_terms) as usize..value.end as usize] {
            [] => return flow.zero,
            [[g, weight]] if weight == flow.one => g,
            [[a, b]] => match flow.constant(a).zip(flow.constant(b)) {
                Some((a, b)) => flow.constant_for((self.round)(a * b)),
                None => flow.push(Kind::Dot, [a, b]),
            },
            ref terms => flow.push(Kind::Dot, terms.as_flattened().iter().copied()),
        };
        (value.n_terms, self.terms[value.end as usize - 1]) = (1, [sum, flow.one]);
        sum
    }

    /// `slope`, or 0 where `g` is 0.
    fn guarded(&mut self, g: u32, slope: u32) -> u32 {
        self.flow.push(Kind::Apply(Op::Where), [g, slope, self.flow.zero])
    }

    fn backward(&mut self, step @ Step { op, args, result }: Step) {
        if op == Op::Softmax {
            return self.softmax(step);
        }
        let (g, Value { node: y, open, risk, .. }) = (self.adjoint(result), self.values[result as usize]);
        let (zero, one) = (self.flow.zero, self.flow.one);
        if g == zero {
            return;
        }
        let (careful, wary) = (self.style == Style::Careful, !open && risk > 0 && args.len() <= 4);
        let matrix = self.style == Style::Mixed && args.len() >= 8;
        let share = |this: &mut Self, to: u32, slope: u32, risky: bool| {
            let guard = (wary && risky || careful && !this.flow.is_unit(slope)) && this.values[to as usize].active;
            let slope = if guard { this.guarded(g, slope) } else { slope };
            this.gain(to, g, slope, open);
        };
        match op {
            _ if op.is_polynomial() => {
                for (a, b) in factors(&self.flow, step) {
                    match b {
                        Err(unit) => share(self, a, unit, false),
                        Ok(b) => {
                            let (left, right) = (self.values[a as usize], self.values[b as usize]);
                            if matrix && left.shared && right.shared {
                                self.hold(a);
                                self.hold(b);
                            }
                            share(self, a, right.node, right.risk > 0);
                            share(self, b, left.node, left.risk > 0);
                        }
                    }
                }
            }
            Op::Where => {
                for (to, then, otherwise) in [(args[2], zero, g), (args[1], g, zero)] {
                    if self.values[to as usize].active {
                        let part = self.flow.push(Kind::Apply(op), [self.node(args[0]), then, otherwise]);
                        self.gain(to, part, one, false);
                    }
                }
            }
            Op::Maximum | Op::Minimum => {
                let parts = self.flow.push(Kind::Pullback(op), [self.node(args[0]), self.node(args[1]), zero, g]);
                self.gain(args[0], parts, one, false);
                self.gain(args[1], parts + 1, one, false);
            }
            Op::Div | Op::Pow if careful => {
                let parts = self.flow.push(Kind::Pullback(op), [self.node(args[0]), self.node(args[1]), y, g]);
                for (&to, part) in args.iter().zip(parts..) {
                    let part = self.guarded(g, part);
                    self.gain(to, part, one, open);
                }
            }
            Op::Div | Op::Pow => {
                if let (Op::Div, Some(c)) = (op, self.flow.constant(self.node(args[1]))) {
                    let slope = self.flow.constant_for((self.round)(1.0 / c));
                    return share(self, args[0], slope, false);
                }
                // With 1 for the adjoint this gives slopes, which need not wait for it.
                let slopes = self.flow.push(Kind::Pullback(op), [self.node(args[0]), self.node(args[1]), y, one]);
                share(self, args[0], slopes, true);
                share(self, args[1], slopes + 1, true);
            }
            Op::Exp => share(self, args[0], y, true),
            _ => args.iter().zip(y + 1..).for_each(|(&arg, slope)| share(self, arg, slope, true)),
        }
    }

    /// Operand `k` gains `y[k] * (g[k] - mean)`, where the mean of the `g` is weighted by the `y`.
    fn softmax(&mut self, Step { args, result, .. }: Step) {
        let (first, n) = (self.node(result), args.len() as u32);
        let (zero, one, minus_one) = (self.flow.zero, self.flow.one, self.flow.minus_one);
        let (mut terms, mut open) = (Vec::with_capacity(args.len()), false);
        for k in (0..n).rev() {
            let g = self.adjoint(result + k);
            if g != zero {
                terms.push([if self.style == Style::Careful { self.guarded(g, first + k) } else { first + k }, g]);
                open |= self.values[(result + k) as usize].open;
            }
        }
        if terms.is_empty() {
            return;
        }
        let mean = self.flow.push(Kind::Dot, terms.into_iter().rev().flatten());
        for k in (0..n).rev() {
            if self.values[args[k as usize] as usize].active {
                let g = self.adjoint(result + k);
                let terms = [mean, minus_one, g, one].into_iter().take(if g == zero { 2 } else { 4 });
                let excess = self.flow.push(Kind::Dot, terms);
                let y = if self.style == Style::Careful { self.guarded(excess, first + k) } else { first + k };
                self.gain(args[k as usize], excess, y, open);
            }
        }
    }
}
