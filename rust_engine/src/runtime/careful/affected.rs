//! The part of a graph that a pole affects. Series are slow, so all the rest keeps its floats.

use super::at_point::AtPoint;
use super::edges::Edge;
use crate::ir::op::Op;
use crate::ir::tape::Tape;
use crate::maths::lanes::Real;

/// No sum of terms under this size overflows.
const LARGEST_TERM: f64 = 1e298;

/// Each field has an entry for every value.
pub struct Affected {
    /// Whether its op's slope was infinite in some sweep, or made a derivative too large, or a tangent too small.
    poles: Vec<bool>,
    /// Whether its op is on a path through a pole, and so needs its slopes as series.
    pub sloped: Vec<bool>,
    /// Whether such a slope depends on it.
    pub needed: Vec<bool>,
}

/// The values that an op has edges from.
fn sources(edges: &[Edge<f64>], n_values: usize) -> impl Iterator<Item = usize> {
    edges.iter().map(|edge| edge.from as usize).filter(move |&from| from < n_values)
}

impl Affected {
    pub fn new(tape: &Tape) -> Affected {
        let [poles, sloped, needed] = [(); 3].map(|()| vec![false; tape.n_values()]);
        Affected { poles, sloped, needed }
    }

    /// Notes the poles that the last sweep met. A slope that is NaN is none: it has no limit.
    pub fn add_poles(&mut self, tape: &Tape, at: &AtPoint, forward: bool) {
        let is_pole = |edge: &Edge<f64>| {
            at.edges.sum(edge.ends(forward).0).is_some_and(|sum| {
                let term = (sum * edge.slope).abs();
                let underflows = term < f64::MIN_POSITIVE && sum != 0.0 && edge.slope != 0.0 || edge.may_lose(sum);
                edge.slope.is_infinite() || sum.is_finite() && term > LARGEST_TERM || forward && underflows
            })
        };
        for (k, step) in tape.steps().enumerate() {
            self.poles[step.result as usize] |= at.edges_of(k).iter().any(is_pole);
        }
    }

    /// Follows the paths through the poles, to the outputs and back to the inputs.
    pub fn spread<T: Real>(&mut self, tape: &Tape, at: &AtPoint, values: &[T]) {
        let (n, mut before) = (tape.n_values(), vec![false; tape.n_values()]);
        for (k, step) in tape.steps().enumerate() {
            let after = self.poles[step.result as usize] || sources(at.edges_of(k), n).any(|from| self.sloped[from]);
            self.sloped[step.results()].fill(after);
            // Here the slope at the point is a convention, and its limit may differ. So all before it needs series too.
            let value = |k: usize| values[step.args[k] as usize];
            self.poles[step.result as usize] |= after
                && match step.op {
                    Op::Abs | Op::Pow | Op::Sqrt => value(0).is_zero(),
                    Op::Maximum | Op::Minimum => value(0) == value(1),
                    Op::Amax | Op::Amin => {
                        (0..step.args.len()).filter(|&k| value(k) == values[step.result as usize]).count() > 1
                    }
                    Op::Logsumexp => values[step.result as usize].to_f64().is_infinite(),
                    _ => false,
                };
        }
        for (k, step) in (0..tape.ops().len()).rev().zip(tape.steps_reversed()) {
            if self.poles[step.result as usize] || before[step.results()].contains(&true) {
                self.sloped[step.results()].fill(true);
                sources(at.edges_of(k), n).for_each(|from| before[from] = true);
            }
            let linear = matches!(step.op, Op::Add | Op::Sub | Op::Neg | Op::Sum | Op::Where);
            if self.sloped[step.result as usize] && !linear || self.needed[step.results()].contains(&true) {
                sources(at.edges_of(k), n).for_each(|from| self.needed[from] = true);
            }
        }
    }

    /// What the last sweep of floats, which `seeds` started, brings to these ops and to the ends outside them.
    pub fn inflow(
        &self,
        tape: &Tape,
        at: &AtPoint,
        seeds: impl Iterator<Item = (u32, f64)>,
        forward: bool,
    ) -> Vec<(u32, f64)> {
        let n = tape.n_values();
        if forward {
            let mut entries = vec![false; n];
            tape.outputs().iter().for_each(|&output| entries[output as usize] = true);
            for (k, _) in tape.steps().enumerate().filter(|(_, step)| self.sloped[step.result as usize]) {
                sources(at.edges_of(k), n).for_each(|from| entries[from] = true);
            }
            let outside = (0..n).filter(|&node| entries[node] && !self.sloped[node]).map(|node| node as u32);
            return outside.filter_map(|node| Some((node, at.edges.sum(node)?))).collect();
        }
        // Terms are added up here, so that each node takes one series.
        let mut sums = vec![0.0; n];
        seeds.for_each(|(node, seed)| sums[node as usize] += seed);
        for (k, _) in tape.steps().enumerate().filter(|(_, step)| !self.sloped[step.result as usize]) {
            for edge in at.edges_of(k).iter().filter(|edge| (edge.from as usize) < n) {
                sums[edge.from as usize] += at.edges.sum(edge.to).map_or(0.0, |sum| sum * edge.slope);
            }
        }
        (0..n)
            .filter(|&node| self.sloped[node] || node < tape.n_inputs())
            .map(|node| (node as u32, sums[node]))
            .collect()
    }
}
