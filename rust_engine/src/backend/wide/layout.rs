//! How the operands of a role's nodes lie, and the order of the nodes in which they lie best.
//!
//! Keeping a role together and in order puts the next role's operands side by side, where one load fetches them.
//! Operands *lie well* if they are so, or are all one value. A *streak* is consecutive nodes whose operands do.

use super::cost;
use super::operands::Operands;
use crate::census::{Event, count};

/// How many operands of a node are looked at, to judge how all of them lie.
pub const SAMPLES: usize = 8;
/// The longest row for which a role is tried as a table, to be run down its columns.
const LONGEST_ROW: usize = 128;
/// How many vectors are tried, to judge an order of the nodes.
const TRIED: usize = 4;
/// How many nodes are looked at, to judge which way they run.
const LOOKED_AT: usize = 16;

/// The positions of the operands that are looked at: pairs that are evenly spread, from the first on.
pub fn samples(n: usize) -> impl Iterator<Item = usize> {
    (0..n.min(SAMPLES)).map(move |k| if n <= SAMPLES { k } else { n * (k & !1) / SAMPLES / 2 * 2 + k % 2 })
}

/// From the sampled operands of one node to those of another, in two bits each: 0 or 1 slots on, or 2 for apart.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Strides(u32);

impl Strides {
    const APART: u32 = 0xaaaa_aaaa;

    pub fn n_apart(self) -> usize {
        (self.0 & Strides::APART).count_ones() as usize
    }

    /// Apart wherever the two differ.
    fn common(self, other: Strides) -> Strides {
        let differ = self.0 ^ other.0;
        Strides(self.0 | (differ | differ << 1) & Strides::APART)
    }

    /// Whether those that are not apart here lie just so in `other`.
    fn hold_in(self, other: Strides) -> bool {
        let apart = self.0 & Strides::APART;
        (self.0 ^ other.0) & !(apart | apart >> 1) == 0
    }
}

/// For each node of a role, where its sampled operands are.
#[derive(Default)]
pub struct Layout {
    slots: Vec<u32>,
    n_samples: usize,
    n_nodes: usize,
    /// A node's pairs of operands, and how many operands each sample stands for.
    n_terms: f32,
    per_sample: f32,
}

impl Layout {
    /// Looks at a role. It is read as a table, and put in the order of the columns if they lie better than the rows.
    /// Returns whether its vectors had best be full, at the price of gathers, and not end where its streaks do.
    pub fn arrange(&mut self, nodes: &mut Vec<u32>, operands: &Operands) -> bool {
        self.look(nodes, operands);
        if nodes.len() < operands.width {
            return false;
        }
        if self.falls() {
            count(Event::Reversed);
            nodes.reverse();
            self.look(nodes, operands);
        }
        let (step, is_dense) = self.best_step(operands.width);
        if step > 1 {
            count(Event::Transposed);
            *nodes = (0..step).flat_map(|column| nodes[column..].iter().step_by(step).copied()).collect();
            self.look(nodes, operands);
        }
        if is_dense {
            count(Event::Filled);
        }
        is_dense
    }

    fn look(&mut self, nodes: &[u32], operands: &Operands) {
        let n = operands.flow.args(nodes[0]).len();
        (self.n_samples, self.n_nodes) = (n.min(SAMPLES), nodes.len());
        (self.n_terms, self.per_sample) = (n as f32 / 2.0, n as f32 / self.n_samples as f32);
        self.slots.clear();
        for args in nodes.iter().map(|&node| operands.flow.args(node)) {
            if n <= SAMPLES {
                args.iter().for_each(|&arg| self.slots.push(operands.slot(arg)));
            } else {
                self.slots.extend(samples(n).map(|k| operands.slot(args[k])));
            }
        }
    }

    /// Whether far more operands come just before those of the node before than just after, as in the graph of a `vjp`.
    fn falls(&self) -> bool {
        let middle = self.n_nodes.saturating_sub(LOOKED_AT) / 2 * self.n_samples;
        let slots = self.slots[middle..].iter().take(LOOKED_AT * self.n_samples);
        let steps = slots.zip(&self.slots[middle + self.n_samples..]).map(|(a, b)| b.wrapping_sub(*a) as i32);
        let (down, up) = steps.fold((0, 0), |(down, up), step| {
            (down + u32::from((-8..0).contains(&step)), up + u32::from((1..=8).contains(&step)))
        });
        down > 2 * up
    }

    #[inline(always)]
    fn strides(&self, a: usize, b: usize) -> Strides {
        let [a, b] = [a, b].map(|i| &self.slots[i * self.n_samples..][..self.n_samples]);
        Strides(a.iter().zip(b).fold(0, |strides, (a, b)| strides << 2 | b.wrapping_sub(*a).min(2)))
    }

    /// For how many of every `step`th node from `start` on, up to `most`, the operands that lie well at first go on
    /// doing so.
    pub fn streak(&self, start: usize, step: usize, most: usize) -> (usize, Strides) {
        let left = if step == 1 { self.n_nodes - start } else { (self.n_nodes - start).div_ceil(step) };
        let (most, mut first) = (most.min(left), Strides::default());
        for k in 1..most {
            let strides = self.strides(start + (k - 1) * step, start + k * step);
            if k == 1 {
                first = strides;
            } else if !first.hold_in(strides) {
                return (k, first);
            } else if k == 2 && strides != first {
                return (1, first); // the first node is the end of one row, and the second starts the next
            }
        }
        (most, first)
    }

    /// What a node costs among the first few vectors of every `step`th, and whether those are to be full.
    fn cost(&self, step: usize, width: usize) -> (f32, bool) {
        let gather = 1.0 + cost::GATHER_PER_LANE * width as f32;
        let of_vector = |n_apart: usize| {
            cost::NEW_VECTOR + cost::VECTOR_TERM * self.n_terms + n_apart as f32 * gather * self.per_sample
        };
        let n = self.n_nodes.div_ceil(step);
        let (mut done, mut cut, mut is_cut) = (0, 0.0, false);
        while done < n.min(TRIED * width) {
            let (length, strides) = self.streak(done * step, step, width);
            (done, cut) = (done + length, cut + of_vector(if length == 1 { 0 } else { strides.n_apart() }));
            is_cut |= length < width && done < n;
        }
        let (cut, n) = (cut / done as f32, n.min(TRIED * width));
        let full = |first: usize| {
            let mut all = (first + 1..n.min(first + width)).map(|k| self.strides((k - 1) * step, k * step));
            of_vector(all.next().map_or(0, |first| all.fold(first, Strides::common).n_apart()))
        };
        let dense = if is_cut { (0..n).step_by(width).map(full).sum::<f32>() / n as f32 } else { cut };
        (cut.min(dense), dense < cut)
    }

    fn best_step(&self, width: usize) -> (usize, bool) {
        let (cost, is_dense) = self.cost(1, width);
        // Rows that a vector has to straddle will cost later ops gathers too.
        let (mut best, mut least) = ((1, is_dense), cost * if is_dense { 1.1 } else { 0.9 });
        let ideal = (cost::NEW_VECTOR + cost::VECTOR_TERM * self.n_terms) / width as f32;
        if least <= ideal {
            return best;
        }
        let (row, apart) = (self.streak(0, 1, LONGEST_ROW).0, self.strides(0, 1).n_apart());
        for step in (2..=LONGEST_ROW.min(self.n_nodes / 4)).filter(|&step| self.n_nodes.is_multiple_of(step)) {
            if least > ideal && (step == row || self.strides(0, step).n_apart() <= apart) {
                let (cost, is_dense) = self.cost(step, width);
                if cost < least {
                    (best, least) = ((step, is_dense), 0.9 * cost);
                }
            }
        }
        best
    }
}
