//! Reverse-mode differentiation of a tape ahead of time, into nodes that do only what the gradient needs.
//!
//! An adjoint that only passes through a sum costs nothing, and what reaches no input gets none.

mod gates;
mod softmax;

use aligned_vec::AVec;

use super::{Flow, Guards, Kind, Style};
use crate::backend::memory::filled;
use crate::census::{Event, count};
use crate::ir::op::{Op, match_op};
use crate::ir::tape::{Step, Tape};
use crate::maths::lanes::Real;
use crate::maths::rules;
use crate::runtime::program::Goal;
use crate::transform::zeros::RISK_REACH;
use gates::{Gate, Gates, OPEN, Test};

/// The risk of a value that depends on a risky op, however far back.
const EXPOSED: u8 = 1;

/// Adds the passes to a flow that has its inputs and its own constants.
pub fn differentiate<T: Real>(mut flow: Flow, tape: &Tape, goal: Goal, style: Style, guards: Guards) -> Flow {
    let (n_inputs, seeds) = (tape.n_inputs() - tape.n_data(), tape.n_inputs() as u32..flow.n_inputs as u32);
    let mut values = filled(Value::default(), tape.n_values());
    for (i, value) in values[..tape.n_inputs()].iter_mut().enumerate() {
        (value.node, value.active) = (i as u32, i < n_inputs);
    }
    for (value, &c) in values[tape.n_inputs()..].iter_mut().zip(tape.constants()) {
        value.node = flow.constant_for(c);
    }

    let (gates, round) = (Gates::new(&flow), |c| T::from_f64(c).to_f64());
    let mut builder = Builder {
        flow,
        values,
        terms: Vec::new(),
        gates,
        tested: Vec::new(),
        shares: Vec::new(),
        style,
        guards,
        round,
    };
    tape.steps().for_each(|step| builder.forward(step));
    let mut results: Vec<u32> = tape.outputs().iter().map(|&output| builder.node(output)).collect();
    results[0] = builder.probed(results[0]);
    builder.flow.n_forward = u32::MAX;
    if goal != Goal::Values {
        builder.seed(tape.outputs(), seeds.filter(|_| goal == Goal::Pullback).chain([builder.flow.one]));
        tape.steps_reversed().for_each(|step| builder.backward(step));
        results.extend((0..n_inputs as u32).rev().map(|input| builder.adjoint(input)));
        results[tape.outputs().len()..].reverse();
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
    /// Whether a gradient can reach an input from it.
    active: bool,
    /// Its derivative is 0 unless this is open.
    gate: Gate,
    /// `RISK_REACH` more than `EXPOSED` if its op `is_risky`, and one less with each op after that, down to `EXPOSED`.
    risk: u8,
}

struct Builder {
    flow: Flow,
    values: AVec<Value>,
    terms: Vec<[u32; 2]>,
    gates: Gates,
    /// The exposed nodes that decide a comparison or a `where`.
    tested: Vec<u32>,
    /// Room for the terms of one softmax.
    shares: Vec<softmax::Share>,
    style: Style,
    guards: Guards,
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
            value.end += u32::from(value.active);
            (active, risk) = (active | value.active, risk.max(value.risk));
        }
        if active && op == Op::Sub && args[0] == args[1] {
            count(Event::SelfDifference);
            active = false;
        }
        let active = active && rules::has_gradient(op);
        if let Op::Lt | Op::Le | Op::Where = op {
            let tested = args[..if op == Op::Where { 1 } else { 2 }].iter().map(|&arg| self.values[arg as usize]);
            self.tested.extend(tested.filter(|value| value.risk > 0).map(|value| value.node));
        }
        let risk = match op {
            Op::Lt | Op::Le => 0,
            _ if rules::is_risky(op) => EXPOSED + RISK_REACH,
            _ => risk - u8::from(risk > EXPOSED),
        };

        let node = |number: u32| self.values[number as usize].node;
        let first = if op.is_polynomial() {
            let pairs = factors(&self.flow, step).flat_map(|(a, b)| [node(a), b.map_or_else(|unit| unit, node)]);
            self.flow.push(Kind::Dot, pairs)
        } else if op == Op::StopGradient {
            node(args[0])
        } else {
            self.flow.push(Kind::Apply(op), args.iter().map(|&arg| node(arg)))
        };
        for (node, value) in (first..).zip(&mut self.values[result as usize..][..op.n_results(args.len())]) {
            *value = Value { node, active, risk, ..Value::default() };
        }
    }

    /// `node`, or NaN if one that is tested is not finite. A test would hide a NaN that only the fast code makes, as
    /// when a fused product leaves the operand of a root just under 0.
    fn probed(&mut self, node: u32) -> u32 {
        if self.tested.is_empty() {
            return node;
        }
        count(Event::Probed);
        self.tested.sort_unstable();
        self.tested.dedup();
        let zero = self.flow.zero;
        let probe = self.flow.push(Kind::Dot, self.tested.iter().flat_map(|&tested| [tested, zero]));
        self.flow.push(Kind::Apply(Op::Where), [probe, probe, node])
    }

    /// The test that an op selects its operand `k`.
    fn selects(&self, Step { op, args, result }: Step, k: usize) -> Test {
        match (op, k) {
            (Op::Where, 1) => Test::Nonzero(self.node(args[0])),
            (Op::Where, _) => Test::Zero(self.node(args[0])),
            (Op::Amax | Op::Amin, _) => Test::Nonzero(self.node(result) + 1 + k as u32),
            _ => Test::Selects(op, [self.node(args[0]), self.node(args[1])], k as u32),
        }
    }

    /// Makes room for the terms of every adjoint, and gives the outputs' their seeds.
    fn seed(&mut self, outputs: &[u32], seeds: impl Iterator<Item = u32>) {
        self.flow.n_forward = self.flow.len() as u32;
        outputs.iter().for_each(|&output| self.values[output as usize].end += 1);
        let mut end = 0;
        for value in self.values.iter_mut() {
            end += value.end;
            value.end = end;
        }
        self.terms = vec![[0; 2]; end as usize];
        for (&output, seed) in outputs.iter().zip(seeds) {
            let gated = self.guards == Guards::All && seed != self.flow.one;
            let gate = if gated { self.gates.within(OPEN, Test::Nonzero(seed)) } else { OPEN };
            self.gain(output, seed, self.flow.one, gate);
        }
    }

    /// Adds `g * slope` to a value's adjoint. Terms fill their room backwards, and so end up in the tape's order.
    #[inline(always)]
    fn gain(&mut self, number: u32, g: u32, slope: u32, gate: Gate) {
        let value = &mut self.values[number as usize];
        if value.active {
            value.gate = if value.n_terms == 0 { gate } else { self.gates.either(value.gate, gate) };
            value.n_terms += 1;
            self.terms[(value.end - value.n_terms) as usize] =
                if self.flow.is_unit(g) { [slope, g] } else { [g, slope] };
            if self.style == Style::Early && value.n_terms > 1 {
                self.adjoint(number);
            }
        }
    }

    /// Adds up the terms so far, which leaves one.
    fn adjoint(&mut self, number: u32) -> u32 {
        let (value, flow) = (&mut self.values[number as usize], &mut self.flow);
        let sum = match self.terms[(value.end - value.n_terms) as usize..value.end as usize] {
            [] => return flow.zero,
            [[g, weight]] if weight == flow.one => g,
            [[a, b]] => match flow.constant(a).zip(flow.constant(b)) {
                Some((a, b)) => {
                    count(Event::ConstantAdjoint);
                    flow.constant_for((self.round)(a * b))
                }
                None => flow.push(Kind::Dot, [a, b]),
            },
            ref terms => flow.push(Kind::Dot, terms.as_flattened().iter().copied()),
        };
        (value.n_terms, self.terms[value.end as usize - 1]) = (1, [sum, flow.one]);
        sum
    }

    /// `slope`, or 0 where the gate is shut.
    fn guarded(&mut self, gate: Gate, slope: u32) -> u32 {
        if gate == OPEN || self.flow.constant(slope).is_some_and(f64::is_finite) {
            return slope;
        }
        count(Event::GuardedSlope);
        self.gates.guard(&mut self.flow, gate, slope)
    }

    /// Gives operand `k` of a selection its part of the adjoint, as a product.
    fn pass(&mut self, step: Step, k: usize, [part, slope]: [u32; 2], gate: Gate) {
        let Value { active, risk, .. } = self.values[step.args[k] as usize];
        let gated = active && (risk > 0 || self.guards == Guards::All);
        let gate = if gated { self.gates.within(gate, self.selects(step, k)) } else { gate };
        self.gain(step.args[k], part, slope, gate);
    }

    fn backward(&mut self, step @ Step { op, args, result }: Step) {
        if op == Op::Softmax {
            return self.softmax_backward(step);
        }
        let (g, Value { node: y, gate, risk, .. }) = (self.adjoint(result), self.values[result as usize]);
        let (zero, one, minus_one) = (self.flow.zero, self.flow.one, self.flow.minus_one);
        if g == zero {
            return;
        }
        let (always, wary) = (self.guards == Guards::All, gate != OPEN && risk > EXPOSED && args.len() <= 4);
        let share = |this: &mut Self, to: u32, g: u32, slope: u32, risky: bool| {
            let guard = (always || wary && risky) && this.values[to as usize].active;
            let inner = || if always || !op.is_polynomial() { gate } else { this.gates.of_branch(gate) };
            let slope = if guard { this.guarded(inner(), slope) } else { slope };
            this.gain(to, g, slope, gate);
        };
        match op {
            _ if op.is_polynomial() => {
                for (a, b) in factors(&self.flow, step) {
                    match b {
                        Err(unit) => self.gain(a, g, unit, gate),
                        Ok(b) => {
                            let (left, right) = (self.values[a as usize], self.values[b as usize]);
                            share(self, a, g, right.node, right.risk > EXPOSED);
                            share(self, b, g, left.node, left.risk > EXPOSED);
                        }
                    }
                }
            }
            Op::Where => {
                for (k, then, otherwise) in [(2, zero, g), (1, g, zero)] {
                    if self.values[args[k] as usize].active {
                        let part = self.flow.push(Kind::Apply(op), [self.node(args[0]), then, otherwise]);
                        self.pass(step, k, [part, one], gate);
                    }
                }
            }
            Op::Maximum | Op::Minimum => {
                let parts = self.flow.push(Kind::Pullback(op), [self.node(args[0]), self.node(args[1]), zero, g]);
                self.pass(step, 0, [parts, one], gate);
                self.pass(step, 1, [parts + 1, one], gate);
            }
            Op::Div if self.values[args[1] as usize].active => {
                // The divisor gains `(-g / b) * y` in this order: `y / b` may underflow where the whole does not.
                let slope = self.flow.push(Kind::Apply(op), [minus_one, self.node(args[1])]);
                let slope = self.guarded(gate, slope);
                let part = if g == one { slope } else { self.flow.push(Kind::Dot, [g, slope]) };
                self.gain(args[0], part, minus_one, gate);
                share(self, args[1], part, y, true);
            }
            Op::Div => {
                let slope = if let Some(c) = self.flow.constant(self.node(args[1])) {
                    count(Event::ConstantDivisor);
                    self.flow.constant_for((self.round)(1.0 / c))
                } else {
                    self.flow.push(Kind::Apply(op), [one, self.node(args[1])])
                };
                share(self, args[0], g, slope, true);
            }
            Op::Arctan2 | Op::Pow
                if op == Op::Arctan2 || self.flow.constant(self.node(args[1])).is_none_or(|b| b < 0.0) =>
            {
                // These get the adjoint, as their slopes too may underflow where the whole does not.
                let parts = self.flow.push(Kind::Pullback(op), [self.node(args[0]), self.node(args[1]), y, g]);
                args.iter().zip(parts..).for_each(|(&arg, part)| share(self, arg, one, part, true));
            }
            Op::Amax | Op::Amin => {
                for (k, slope) in (y + 1..y + 1 + args.len() as u32).enumerate().rev() {
                    // Under a pole the adjoint is infinite, and a term that loses must still get 0.
                    let part = if always { self.flow.push(Kind::Apply(Op::Where), [slope, g, zero]) } else { g };
                    self.pass(step, k, [part, slope], gate);
                }
            }
            Op::Exp => share(self, args[0], g, y, true),
            _ => {
                // With 1 for the adjoint, a pullback gives slopes, which need not wait for it.
                let slopes = match_op!(op, OP,
                    unary => y + 1,
                    binary => self.flow.push(Kind::Pullback(op), [self.node(args[0]), self.node(args[1]), y, one]),
                    Op::Logsumexp => y + 1,
                    Op::Where | Op::Sum | Op::Dot | Op::Softmax | Op::Amax | Op::Amin => unreachable!("see above"),
                    Op::SafeDot => unreachable!("`guard` has made it a dot product"),
                );
                args.iter().zip(slopes..).for_each(|(&arg, slope)| share(self, arg, g, slope, true));
            }
        }
    }
}
