//! Writes the flow in its new order, and adds up each sum in pieces, so that no term waits long for the last.
//!
//! Only adjoints and long sums are cut up, whose terms may be added in any order.

use super::{Flow, Kind, LONG, SHORTEST_ROW, Strips, sorted};
use crate::census::{Event, count};

/// A term waits for about this many nodes, to be added up with others.
const PATIENCE: u32 = 16;
/// The terms of a matrix product are added up about this many at a time. More share more loads, but their factors must
/// stay in the cache, so it is fewer where that many do not come within `LONGEST_WAIT` nodes.
const MOST_HELD: usize = 32;
const LONGEST_WAIT: usize = 4096;
/// Such pieces come only once in so many nodes, so that all those of one product come together.
const ROUND: u32 = 256;
const NOTHING_YET: u32 = u32::MAX;

/// A term, after the position in the order at which both its factors are there.
type Term = (u32, [u32; 2]);

/// Some `Pieces::terms` of a dot product, which are added to its sum so far just before the position `at`.
#[derive(Clone, Copy, Default)]
struct Piece {
    at: u32,
    dot: u32,
    start: u32,
    end: u32,
}

#[derive(Default)]
struct Pieces {
    pieces: Vec<Piece>,
    terms: Vec<[u32; 2]>,
}

impl Pieces {
    fn add(&mut self, at: u32, dot: u32, terms: &[Term]) {
        let start = self.terms.len() as u32;
        self.terms.extend(terms.iter().map(|&(_, term)| term));
        self.pieces.push(Piece { at, dot, start, end: self.terms.len() as u32 });
    }

    /// Groups the terms that come within `PATIENCE` of each other. A first term alone would save nothing.
    fn add_by_time(&mut self, own: u32, dot: u32, mut terms: &[Term]) {
        let mut first = 1;
        while let Some(&(start, _)) = terms.get(first.min(terms.len().saturating_sub(1))) {
            if start + PATIENCE >= own || first == terms.len() {
                return self.add(own, dot, terms);
            }
            let n = terms.iter().take_while(|&&(ready, _)| ready <= start + PATIENCE).count();
            count(Event::EarlyPiece);
            self.add(terms[n - 1].0, dot, &terms[..n]);
            (terms, first) = (&terms[n..], 0);
        }
    }

    /// Groups the terms by their number, which the other entries of a matrix product then do alike.
    fn add_by_number(&mut self, own: u32, dot: u32, terms: &[Term]) {
        let times = || terms.iter().map(|&(ready, _)| ready as usize);
        let span = times().max().unwrap_or(0) - times().min().unwrap_or(0);
        let most = (LONGEST_WAIT * terms.len() / (span + 1)).next_power_of_two().clamp(SHORTEST_ROW, MOST_HELD);
        for terms in terms.chunks(terms.len().div_ceil(terms.len().div_ceil(most))) {
            let ready = terms.iter().map(|&(ready, _)| ready).max().unwrap_or(own);
            let at = if ready + 2 * ROUND < own { ready.next_multiple_of(ROUND) } else { own };
            if at < own {
                count(Event::EarlyProduct);
            }
            self.add(at, dot, terms);
        }
    }
}

pub fn rewrite(strips: &Strips, order: &[u32]) -> Flow {
    let (flow, notes) = (strips.flow, &strips.notes);
    let (mut ready, mut is_cut) = (vec![0; flow.len()], vec![false; order.len()]);
    let (mut all, mut plain, mut held) = (Pieces::default(), Vec::new(), Vec::new());
    for (&node, own) in order.iter().zip(0..) {
        let (kind, args) = (flow.kind(node), flow.args(node));
        ready[flow.results_of(node)].fill(own + 1);
        let is_adjoint = node >= strips.n_forward && args.len() > 4;
        if kind != Kind::Dot || !(is_adjoint || args.len() >= LONG && !notes[node as usize].product) {
            continue;
        }
        let waits = |term: &[u32; 2]| ready[term[0] as usize].max(ready[term[1] as usize]) + PATIENCE < own;
        if !args.as_chunks().0.iter().any(waits) {
            continue;
        }
        plain.clear();
        held.clear();
        for &[g, slope] in args.as_chunks().0 {
            let in_product = is_adjoint && notes[slope as usize].factor && flow.kind(g) != Kind::Constant;
            let terms = if in_product { &mut held } else { &mut plain };
            terms.push((ready[g as usize].max(ready[slope as usize]), [g, slope]));
        }
        if held.len() < SHORTEST_ROW {
            plain.append(&mut held);
        }
        plain.sort_by_key(|&(ready, _)| ready);
        all.add_by_time(own, node, &plain);
        if !held.is_empty() {
            all.add_by_number(own, node, &held);
        }
        is_cut[own as usize] = true;
    }

    // The inputs, and the constants that follow them, keep their numbers.
    let (n_pieces, n_leaves) = (all.pieces.len(), flow.computed().next().map_or(flow.len(), |first| first as usize));
    let mut new = Flow::of_inputs(flow.n_inputs, flow.len() + n_pieces, flow.operands.len() + 2 * n_pieces);
    new.nodes.extend(&flow.nodes[new.len()..n_leaves]);
    new.constants.clone_from(&flow.constants);
    let mut names = ready;
    for (node, (name, old)) in names.iter_mut().zip(&flow.nodes).enumerate() {
        *name = if node < n_leaves { node as u32 } else { NOTHING_YET };
        if node >= n_leaves && old.kind == Kind::Constant {
            *name = new.len() as u32;
            new.nodes.push(*old);
        }
    }
    let pieces = sorted(all.pieces.iter().copied(), order.len() as u32, |piece| piece.at);
    let mut pieces = pieces.iter().peekable();
    for (&node, own) in order.iter().zip(0..) {
        while let Some(&Piece { dot, start, end, .. }) = pieces.next_if(|piece| piece.at == own) {
            let terms =
                all.terms[start as usize..end as usize].iter().map(|&[a, b]| [names[a as usize], names[b as usize]]);
            let so_far = Some([names[dot as usize], flow.one]).filter(|&[sum, _]| sum != NOTHING_YET);
            names[dot as usize] = new.push_dot(so_far.into_iter().chain(terms));
        }
        if !is_cut[own as usize] {
            let first = new.push(flow.kind(node), flow.args(node).iter().map(|&arg| names[arg as usize]));
            names[node as usize..].iter_mut().zip(first..new.len() as u32).for_each(|(name, new)| *name = new);
        }
    }
    Flow { results: flow.results.iter().map(|&node| names[node as usize]).collect(), n_forward: u32::MAX, ..new }
}
