//! Reverse-mode differentiation of a tape ahead of time, into nodes that do only what the gradient needs.
//!
//! An adjoint that only passes through a sum costs nothing, and what reaches no input gets none.
//!
//! A *risky* op, such as a root or a logarithm, may give an infinity or a NaN. A *guard* makes a slope 0 in a branch
//! not taken, and `gates` tracks which branch a value is in. The *probe* makes the first output NaN if a comparison or
//! a `where` has hidden one.

mod adjoints;
mod angles;
mod extreme;
mod gates;
mod polynomial;
mod quotient;
mod softmax;

use rustc_hash::FxHashMap;

use super::{Flow, Guards, Kind, Style};
use crate::backend::memory::with_room;
use crate::census::{Event, count};
use crate::ir::op::{Op, match_op};
use crate::ir::tape::{Step, Tape, unrolled};
use crate::maths::rules;
use crate::runtime::program::Goal;
use crate::transform::zeros::RISK_REACH;
use adjoints::{Adjoints, NEGATIVE};
use gates::{Gate, Gates, OPEN, Test};

/// An op with more operands than this gets a node for its adjoint, sign and all, which costs little beside its terms.
const FEW: usize = 4;
/// The risk of a value that depends on a risky op, however far back.
const EXPOSED: u8 = 1;

/// Adds the passes to a flow that has its inputs and its own constants. `round` gives a constant as the dtype has it.
pub fn differentiate(mut flow: Flow, tape: &Tape, goal: Goal, style: Style, guards: Guards, round: Round) -> Flow {
    let (n_inputs, seeds) = ((tape.n_inputs() - tape.n_data()) as u32, tape.n_inputs() as u32..flow.n_inputs as u32);
    let mut values = with_room(tape.n_values());
    values.extend((0..tape.n_inputs() as u32).map(|node| Value { node, active: node < n_inputs, ..Value::default() }));
    values.extend(tape.constants().iter().map(|&c| Value { node: flow.constant_for(c), ..Value::default() }));

    let mut builder = FlowBuilder {
        gates: Gates::new(&flow),
        flow,
        values,
        n_values: tape.n_values(),
        adjoints: Adjoints::new(tape),
        tested: Vec::new(),
        shares: Vec::new(),
        reciprocals: Vec::new(),
        angles: FxHashMap::default(),
        constants: FxHashMap::default(),
        last_scaled: None,
        style,
        guards,
        round,
    };
    let reached = extreme::reached(tape, goal);
    for step in tape.steps() {
        if matches!(step.op, Op::Amax | Op::Amin) && reached.get(step.result as usize) == Some(&false) {
            builder.extreme_alone(step);
            continue;
        }
        unrolled(
            step.args,
            #[inline(always)]
            |args| builder.forward(Step { args, ..step }),
        );
    }
    let mut results: Vec<u32> = tape.outputs().iter().map(|&output| builder.node(output)).collect();
    results[0] = builder.probed(tape, results[0]);
    builder.flow.n_forward = u32::MAX;
    if goal != Goal::Values {
        builder.seed(tape.outputs(), seeds.filter(|_| goal == Goal::Pullback).chain([builder.flow.one]));
        for step in tape.steps_reversed() {
            builder.backward(step);
        }
        results.extend((0..n_inputs).rev().map(|input| builder.adjoint(input)));
        results[tape.outputs().len()..].reverse();
    }
    Flow { results, ..builder.flow }
}

type Round = fn(f64) -> f64;

/// What is known of a value of the tape.
#[derive(Clone, Copy, Default)]
struct Value {
    node: u32,
    /// Whether a gradient can reach an input from it.
    active: bool,
    /// Whether it is active and has several readers.
    shared: bool,
    /// Whether a NaN in it would reach the probe, and so make the point run again.
    probed: bool,
    /// `RISK_REACH` more than `EXPOSED` if its op `is_risky`, and one less with each op after that, down to `EXPOSED`.
    risk: u8,
}

struct FlowBuilder {
    flow: Flow,
    values: Vec<Value>,
    n_values: usize,
    adjoints: Adjoints,
    gates: Gates,
    /// The exposed values that decide a comparison or a `where`.
    tested: Vec<u32>,
    /// Room for the terms of one softmax.
    shares: Vec<softmax::Share>,
    /// For each value the node of its reciprocal, which may be `NEGATIVE`, or 0. It is empty until one is known.
    reciprocals: Vec<u32>,
    /// For a node, that of its sine or its cosine.
    angles: FxHashMap<u32, u32>,
    /// The constants that the backward pass has made, by their bits.
    constants: FxHashMap<u64, u32>,
    /// The last product that `scaled` made, after its factors.
    last_scaled: Option<([u32; 2], u32)>,
    style: Style,
    guards: Guards,
    round: Round,
}

impl FlowBuilder {
    #[inline(always)]
    fn value(&self, number: u32) -> Value {
        self.values[number as usize]
    }

    #[inline(always)]
    fn node(&self, number: u32) -> u32 {
        self.value(number).node
    }

    /// The node of a constant, once it is rounded.
    fn constant(&mut self, c: f64) -> u32 {
        let c = (self.round)(c);
        *self.constants.entry(c.to_bits()).or_insert_with(|| self.flow.constant_for(c))
    }

    #[inline(always)]
    fn forward(&mut self, Step { op, args, result }: Step) {
        let (mut active, mut risk) = (false, 0);
        for &arg in &args[usize::from(op == Op::Where)..] {
            let value = self.value(arg);
            if value.active {
                self.adjoints.expect(arg);
            }
            (active, risk) = (active | value.active, risk.max(value.risk));
        }
        // The two terms would cancel, but not before they had absorbed a small third one.
        if active && matches!(op, Op::Sub | Op::Div) && args[0] == args[1] {
            count(if op == Op::Sub { Event::SelfDifference } else { Event::SelfQuotient });
            active = false;
        }
        let (flow, node) = (&mut self.flow, |number: u32| self.values[number as usize].node);
        let (one, minus_one) = (flow.one, flow.minus_one);
        risk -= u8::from(risk > EXPOSED);
        let first = match op {
            Op::Mul | Op::Dot => {
                let (left, right) = args.split_at(args.len() / 2);
                flow.push_dot(left.iter().zip(right).map(|(&a, &b)| [node(a), node(b)]))
            }
            Op::Add | Op::Sum => flow.push_dot(args.iter().map(|&a| [node(a), one])),
            Op::Sub => flow.push_dot([[node(args[0]), one], [node(args[1]), minus_one]]),
            Op::Neg => flow.push_dot([[node(args[0]), minus_one]]),
            Op::Sin | Op::Cos => self.of_angle(op, self.node(args[0])),
            _ => {
                if let Op::Lt | Op::Le | Op::Where = op {
                    let tested = args[..if op == Op::Where { 1 } else { 2 }].iter();
                    self.tested.extend(tested.filter(|&&arg| self.values[arg as usize].risk > 0));
                }
                active &= rules::has_gradient(op);
                risk = match op {
                    Op::Lt | Op::Le => 0,
                    _ if rules::is_risky(op) => EXPOSED + RISK_REACH,
                    _ => risk,
                };
                let nodes = args.iter().map(|&arg| node(arg));
                if op == Op::StopGradient { node(args[0]) } else { flow.push(Kind::Apply(op), nodes) }
            }
        };
        debug_assert_eq!(self.values.len(), result as usize);
        let value = Value { node: first, active, risk, ..Value::default() };
        self.values.push(value);
        match (op, args) {
            (Op::Softmax, _) => self.values.extend((1..args.len() as u32).map(|k| Value { node: first + k, ..value })),
            (Op::Log, &[a]) => self.note_reciprocal(a, first + 1),
            (Op::Div, &[a, b]) if self.node(a) == one => self.note_reciprocal(b, first),
            _ => {}
        }
    }

    /// `node`, or NaN if a value that is tested is not finite. A test would hide a NaN that only the fast code makes,
    /// as when a fused product leaves the operand of a root just under 0.
    fn probed(&mut self, tape: &Tape, node: u32) -> u32 {
        if self.tested.is_empty() {
            return node;
        }
        count(Event::Probed);
        self.tested.iter().for_each(|&number| self.values[number as usize].probed = true);
        for Step { op, args, result } in tape.steps_reversed() {
            if self.value(result).probed && !matches!(op, Op::Lt | Op::Le | Op::Where) {
                args.iter().for_each(|&arg| self.values[arg as usize].probed = true);
            }
        }
        let mut nodes: Vec<u32> = self.tested.iter().map(|&number| self.node(number)).collect();
        nodes.sort_unstable();
        nodes.dedup();
        let zero = self.flow.zero;
        let probe = self.flow.push_dot(nodes.into_iter().map(|tested| [tested, zero]));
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

    /// Makes room for the terms of every adjoint, and gives the outputs their seeds.
    fn seed(&mut self, outputs: &[u32], seeds: impl Iterator<Item = u32>) {
        self.flow.n_forward = self.flow.len() as u32;
        for &output in outputs.iter().filter(|&&output| self.values[output as usize].active) {
            self.adjoints.expect(output);
        }
        self.make_room();
        for (&output, seed) in outputs.iter().zip(seeds) {
            let gated = self.guards == Guards::All && seed != self.flow.one;
            let gate = if gated { self.gates.within(OPEN, Test::Nonzero(seed)) } else { OPEN };
            self.gain(output, [seed, self.flow.one], gate);
        }
    }

    /// `slope`, or 0 where the gate is shut.
    fn guarded(&mut self, gate: Gate, slope: u32) -> u32 {
        if gate == OPEN || self.flow.constant(slope).is_some_and(f64::is_finite) {
            return slope;
        }
        count(Event::GuardedSlope);
        self.gates.guard(&mut self.flow, gate, slope)
    }

    /// Gives operand `k` of an op that `selects` its part of the adjoint, which is the product `term`.
    fn gain_selected(&mut self, step: Step, k: usize, term: [u32; 2], gate: Gate) {
        let Value { active, risk, .. } = self.values[step.args[k] as usize];
        let gated = active && (risk > 0 || self.guards == Guards::All);
        let gate = if gated { self.gates.within(gate, self.selects(step, k)) } else { gate };
        self.gain(step.args[k], term, gate);
    }

    /// Adds `g * slope` to the adjoint of operand `k`, where the op is no polynomial and so the slope may be infinite.
    #[inline(always)]
    fn share(&mut self, Step { args, result, .. }: Step, k: usize, [g, mut slope]: [u32; 2], gate: Gate) {
        if gate != OPEN && self.value(args[k]).active && self.needs_guards(args, result) {
            slope = self.guarded(gate, slope);
        }
        self.gain(args[k], [g, slope], gate);
    }

    /// Whether an op's slopes get guards, in a branch.
    fn needs_guards(&self, args: &[u32], result: u32) -> bool {
        self.guards == Guards::All || self.value(result).risk > EXPOSED && args.len() <= FEW
    }

    #[inline(always)]
    fn backward(&mut self, step @ Step { op, args, result }: Step) {
        if op.is_polynomial() {
            return unrolled(
                args,
                #[inline(always)]
                |args| self.polynomial_backward(Step { args, ..step }),
            );
        } else if op == Op::Softmax {
            return self.softmax_backward(step);
        }
        let signed = self.signed_adjoint(result, args.len() <= FEW);
        let ([g, sign], gate, y) = (self.unsigned(signed), self.adjoints.gate(result), self.node(result));
        let (zero, one) = (self.flow.zero, self.flow.one);
        if g == zero {
            return;
        }
        match op {
            Op::Where => {
                for (k, then, otherwise) in [(2, zero, g), (1, g, zero)] {
                    if self.values[args[k] as usize].active {
                        let part = self.flow.push(Kind::Apply(op), [self.node(args[0]), then, otherwise]);
                        self.gain_selected(step, k, [part, sign], gate);
                    }
                }
            }
            Op::Maximum | Op::Minimum => {
                let parts = self.flow.push(Kind::Pullback(op), [self.node(args[0]), self.node(args[1]), zero, g]);
                self.gain_selected(step, 0, [parts, sign], gate);
                self.gain_selected(step, 1, [parts + 1, sign], gate);
            }
            Op::Div => self.quotient_backward(step, signed, gate),
            Op::Arctan2 | Op::Pow
                if op == Op::Arctan2 || self.flow.constant(self.node(args[1])).is_none_or(|b| b < 0.0) =>
            {
                // These get the adjoint, as their slopes too may underflow where the whole does not.
                let parts = self.flow.push(Kind::Pullback(op), [self.node(args[0]), self.node(args[1]), y, g]);
                (0..2).for_each(|k| self.share(step, k, [sign, parts + k as u32], gate));
            }
            Op::Amax | Op::Amin => {
                for (k, slope) in (y + 1..y + 1 + args.len() as u32).enumerate().rev() {
                    // Under a pole the adjoint is infinite, and a term that loses must still get 0.
                    let guarded = self.guards == Guards::All;
                    let part = if guarded { self.flow.push(Kind::Apply(Op::Where), [slope, g, zero]) } else { g };
                    self.gain_selected(step, k, [part | signed & NEGATIVE, slope], gate);
                }
            }
            Op::Exp => self.share(step, 0, [signed, y], gate),
            _ => {
                // With 1 for the adjoint, a pullback gives slopes, which need not wait for it.
                let slopes = match_op!(op, OP,
                    unary => y + 1,
                    binary => self.flow.push(Kind::Pullback(op), [self.node(args[0]), self.node(args[1]), y, one]),
                    Op::Logsumexp => y + 1,
                    Op::Where | Op::Sum | Op::Dot | Op::Softmax | Op::Amax | Op::Amin => unreachable!("see above"),
                    Op::SafeDot => unreachable!("`guard` has made it a dot product"),
                );
                (0..args.len()).for_each(|k| self.share(step, k, [signed, slopes + k as u32], gate));
            }
        }
    }
}
