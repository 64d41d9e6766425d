//! A graph's derivative at one point, as a list of slopes that can be swept in either direction.

use std::ops::{Add, Mul, Neg};

use super::big::Big;
use super::node_map::NodeMap;
use crate::ir::tape::Step;

/// A float, or a series.
pub trait Number: Copy + Add<Output = Self> + Mul<Output = Self> + Neg<Output = Self> + From<f64> {}
impl<N: Copy + Add<Output = N> + Mul<Output = N> + Neg<Output = N> + From<f64>> Number for N {}

pub struct Edge<N> {
    pub from: u32,
    pub to: u32,
    pub slope: N,
}

impl<N> Edge<N> {
    /// Its two nodes, in the order in which a sweep passes them.
    pub fn ends(&self, forward: bool) -> (u32, u32) {
        if forward { (self.from, self.to) } else { (self.to, self.from) }
    }
}

impl Edge<f64> {
    /// Whether its slope may have underflowed, and meets a tangent that is large enough to bring it back.
    pub fn may_lose(&self, tangent: f64) -> bool {
        self.slope.abs() < f64::MIN_POSITIVE && tangent.abs() > 1e38
    }
}

/// Nodes are the tape's values, and then further ones inside ops. All edges into a node precede those out of it.
pub struct Edges<N> {
    pub list: Vec<Edge<N>>,
    /// For each node, whether it may change near the point. One that does not has no edges, and so passes nothing.
    pub moves: Vec<bool>,
    /// After a sweep, each node's derivative. One that no seed reached has none, and passes nothing either.
    sums: NodeMap<N>,
}

impl<N> Default for Edges<N> {
    fn default() -> Self {
        Edges { list: Vec::new(), moves: Vec::new(), sums: NodeMap::default() }
    }
}

impl<N: Number> Edges<N> {
    /// Starts anew. Only the first `n_inputs` move so far.
    pub fn clear(&mut self, n_inputs: usize, n_values: usize) {
        self.list.clear();
        self.moves.clear();
        self.moves.resize(n_inputs, true);
        self.moves.resize(n_values, false);
    }

    pub fn moves(&self, node: u32) -> bool {
        self.moves[node as usize]
    }

    pub fn new_node(&mut self) -> u32 {
        self.moves.push(false);
        self.moves.len() as u32 - 1
    }

    #[inline(always)]
    pub fn add(&mut self, from: u32, to: u32, slope: N) {
        if self.moves(from) {
            self.list.push(Edge { from, to, slope });
            self.moves[to as usize] = true;
        }
    }

    /// The edges of a softmax with the results `y`. Operands are taken relative to the one at `top`, the largest:
    /// then nothing cancels when its result is nearly 1.
    pub fn softmax(&mut self, Step { args, result, .. }: Step, top: usize, y: impl Fn(usize) -> N) {
        let mean = self.new_node();
        for k in (0..args.len()).filter(|&k| args[k] != args[top]) {
            let difference = self.new_node();
            self.add(args[k], difference, N::from(1.0));
            self.add(args[top], difference, N::from(-1.0));
            self.add(difference, mean, y(k));
            self.add(difference, result + k as u32, y(k));
        }
        (0..args.len()).for_each(|k| self.add(mean, result + k as u32, -y(k)));
    }

    /// Carries the seeds that are not 0 along the edges, forward or backward.
    pub fn sweep(&mut self, seeds: impl Iterator<Item = (u32, f64)>, forward: bool) {
        let sums = &mut self.sums;
        sums.clear(self.moves.len());
        seeds.filter(|&(_, seed)| seed != 0.0).for_each(|(node, seed)| sums.put(node, N::from(seed), N::add));
        along(&self.list, forward, |from, to, slope| {
            if let Some(sum) = sums.get(from) {
                sums.put(to, sum * slope, N::add);
            }
        });
    }

    pub fn sum(&self, node: u32) -> Option<N> {
        self.sums.get(node)
    }
}

impl Edges<f64> {
    /// `softmax` where no operand has most of the weight, as the top one would gather the rounding of all the others.
    /// The mean is taken off twice, as in the fast code.
    pub fn spread_softmax(&mut self, Step { args, result, .. }: Step, y: impl Fn(usize) -> f64) {
        let mut nodes = args.to_vec();
        for _ in 0..2 {
            let mean = self.new_node();
            nodes.iter().enumerate().for_each(|(k, &node)| self.add(node, mean, y(k)));
            for node in &mut nodes {
                let centred = self.new_node();
                self.add(*node, centred, 1.0);
                self.add(mean, centred, -1.0);
                *node = centred;
            }
        }
        nodes.iter().enumerate().for_each(|(k, &node)| self.add(node, result + k as u32, y(k)));
    }

    /// A forward sweep that neither overflows nor underflows. What meets a pole or a lost slope has `None`.
    pub fn unbounded(&self, seeds: impl Iterator<Item = (u32, f64)>) -> NodeMap<Option<Big>> {
        let (big, add) = (|x: f64| x.is_finite().then(|| Big::of(x)), |a: Option<Big>, b: Option<Big>| Some(a? + b?));
        let mut sums = NodeMap::default();
        sums.clear(self.moves.len());
        seeds.filter(|&(_, seed)| seed != 0.0).for_each(|(node, seed)| sums.put(node, big(seed), add));
        for edge in &self.list {
            if let Some(sum) = sums.get(edge.from) {
                let sum = sum.filter(|sum| !edge.may_lose(sum.to_f64()));
                sums.put(edge.to, sum.zip(big(edge.slope)).map(|(sum, slope)| sum * slope), add);
            }
        }
        sums
    }

    /// For each node, whether the last sweep reached it by way of a slope that is NaN. It then has no limit either.
    pub fn undefined(&self, forward: bool) -> Vec<bool> {
        let mut undefined = vec![false; self.moves.len()];
        along(&self.list, forward, |from, to, slope| {
            undefined[to as usize] |= undefined[from as usize] || slope.is_nan() && self.sum(from).is_some();
        });
        undefined
    }
}

/// Calls `carry` with the two ends and the slope of each edge, in the order and the direction of a sweep.
#[inline(always)]
fn along<N: Copy>(edges: &[Edge<N>], forward: bool, mut carry: impl FnMut(u32, u32, N)) {
    if forward {
        edges.iter().for_each(|edge| carry(edge.from, edge.to, edge.slope));
    } else {
        edges.iter().rev().for_each(|edge| carry(edge.to, edge.from, edge.slope));
    }
}

/// The position of the largest operand.
pub fn top(args: &[u32], less: impl Fn(u32, u32) -> bool) -> usize {
    (1..args.len()).fold(0, |top, k| if less(args[top], args[k]) { k } else { top })
}
