//! Long dot products one by one, with a term in each lane. Then the lanes of several are added up together.

use std::borrow::Cow;

use super::Assembler;
use crate::backend::stream::first_write;
use crate::backend::wide::operands::{Nodes, are_same};
use crate::backend::wide::{MOST_LANES, Shape, cost};
use crate::census::{Event, count};

/// Dot products are taken so many vectors of results at a time, so that their sums stay in the first-level cache.
const AT_A_TIME: usize = 8;
/// How many vectors of a dot product are looked at, to judge what all of them cost.
const SAMPLES: usize = 3;

type Term = [u32; 2];

/// Copies one factor of each term to `nodes`, and returns the lanes that they fill.
fn side(terms: &[Term], side: usize, nodes: &mut Nodes) -> std::ops::RangeTo<usize> {
    nodes.iter_mut().zip(terms).for_each(|(node, term)| *node = term[side]);
    ..terms.len()
}

impl<'a> Assembler<'a> {
    /// How many of the first terms make a vector: as many as have a factor that lies well, or else 0.
    #[inline(always)]
    fn chunk(&self, terms: &[Term]) -> usize {
        let (terms, least) = (&terms[..terms.len().min(self.operands.width)], self.operands.width.min(3));
        let run = |side: usize| {
            let step =
                |pair: &[Term]| self.operands.slot(pair[1][side]).wrapping_sub(self.operands.slot(pair[0][side]));
            match terms.get(..2).map(step) {
                Some(first @ 0..2) => 1 + terms.windows(2).take_while(|pair| step(pair) == first).count(),
                _ => 0,
            }
        };
        [run(0), run(1)].into_iter().filter(|&run| run >= least).min().unwrap_or(0)
    }

    /// A dot product's terms. Many that lie badly may come from several arrays in turn, and are sorted by their slots.
    fn terms(&self, node: u32) -> Cow<'a, [Term]> {
        let (terms, width) = (self.operands.flow.args(node).as_chunks().0, self.operands.width);
        if terms.len() < 8 * width || (0..4).filter(|k| self.chunk(&terms[k * terms.len() / 4..]) < width).count() < 3 {
            return terms.into();
        }
        count(Event::TermsSorted);
        let mut terms = terms.to_vec();
        terms.sort_by_cached_key(|term| term.map(|factor| self.operands.slot(factor)));
        terms.into()
    }

    /// What `along` costs for one node, given how often each node is read.
    pub fn cost_along(&self, node: u32, uses: &[u8]) -> f32 {
        let (all, nodes) = (self.terms(node), &mut [0; MOST_LANES]);
        let (mut terms, mut total) = (&all[..], 0.0);
        for _ in 0..SAMPLES {
            let skipped = terms.len().min(1) * usize::from(self.chunk(terms) == 0);
            terms = &terms[skipped..];
            total += skipped as f32 * 2.0 * cost::GATHER_PER_LANE;
            let Some(chunk) = terms.split_off(..self.chunk(terms)).filter(|chunk| !chunk.is_empty()) else { continue };
            let is_padded = chunk.len() < self.operands.width && chunk.len() < all.len();
            total += cost::VECTOR_TERM * if is_padded { 3.0 } else { 1.5 };
            for k in 0..2 {
                let lanes = side(chunk, k, nodes);
                total += self.operands.price(&nodes[lanes], uses[nodes[0] as usize]);
            }
        }
        cost::ADD_UP_LANES + total * all.len() as f32 / (all.len() - terms.len()) as f32
    }

    /// Their results lie side by side.
    pub fn along(&mut self, nodes: &[u32]) {
        let (flow, width) = (self.operands.flow, self.operands.width);
        let first = self.operands.stream.registers(nodes.len().div_ceil(width));
        let (mut results, mut sums, mut strays) = ((first..).step_by(width), Vec::new(), Vec::new());
        for nodes in nodes.chunks(AT_A_TIME * width) {
            sums.clear();
            for nodes in nodes.chunks(width) {
                let terms = |&node: &u32| flow.args(node).as_chunks().0;
                // Short ones of one length need no padding, as the lanes past their end are never added.
                let length = terms(&nodes[0]).len();
                let is_short =
                    nodes.iter().map(terms).all(|terms| terms.len() == length && self.chunk(terms) == length);
                let lanes = if is_short { length } else { width };
                for &node in nodes {
                    sums.push((self.in_lanes(&self.terms(node), lanes, &mut strays), lanes as u32));
                }
            }
            self.write_dots();
            for (sums, y) in sums.chunks(width).zip(&mut results) {
                let n = if sums.len() == 1 { 1 } else { width };
                self.words.extend((0..n).map(|k| sums[k.min(sums.len() - 1)].0));
                self.words.push(first_write(y));
                self.end(Shape::Totals { n: n as u32, lanes: sums[0].1 });
            }
        }
        self.assign(nodes, 0, first);
    }

    /// A vector whose first `lanes` add up to a dot product.
    fn in_lanes(&mut self, mut terms: &[Term], lanes: usize, strays: &mut Vec<Term>) -> u32 {
        if terms.len() == lanes && terms.iter().all(|term| term[1] == self.operands.flow.one) {
            let nodes = &mut [0; MOST_LANES];
            let lanes = side(terms, 0, nodes);
            return self.operands.vector(&nodes[lanes]);
        }
        strays.clear();
        while let Some(chunk) = terms.split_off(..self.chunk(terms).max(1)) {
            if let [stray] = chunk { strays.push(*stray) } else { self.vector_term(chunk, lanes) }
        }
        strays.chunks(lanes).for_each(|chunk| self.vector_term(chunk, lanes));
        let y = self.operands.stream.registers(1);
        self.dots.end(y);
        y
    }

    fn vector_term(&mut self, terms: &[Term], lanes: usize) {
        let (flow, [left, right]) = (self.operands.flow, &mut [[0; MOST_LANES]; 2]);
        let n = (side(terms, 0, left), side(terms, 1, right)).0;
        let (left, right) = if are_same(&left[n]) { (&right[n], &left[n]) } else { (&left[n], &right[n]) };
        let mut vector = |nodes: &[u32], filler: u32| match terms.len() < lanes {
            true => self.operands.padded(nodes, filler),
            false => self.operands.vector(nodes),
        };
        // A spare lane's product must be nothing, even where a scalar is infinite.
        let is_scalar =
            are_same(right) && (terms.len() == lanes || flow.constant(right[0]).is_some_and(f64::is_finite));
        let a = vector(left, flow.minus_zero);
        if is_scalar {
            self.dots.weighted.push([a, self.operands.scalar(right[0])]);
        } else {
            self.dots.products.push([a, vector(right, flow.one)]);
        }
    }
}
