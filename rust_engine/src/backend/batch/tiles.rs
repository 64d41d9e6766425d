//! Finds the matrix products in a list of dot products.
//!
//! A dot product alone loads two factors for each multiplication, and waits for its own sum. Four that share their
//! lists of factors load about half as much, and run side by side.

use rustc_hash::FxHashMap;

use crate::backend::flow::{Flow, Kind};
use crate::mix;

/// Fewer products than this are not worth a tile.
const SHORTEST: usize = 4;
/// How far to look among the dot products that share a list, so that the search stays linear.
const REACH: usize = 8;
const NONE: u32 = u32::MAX;

/// Four dot products in `rows` rows. Those of a row share their first factors, and those of a column their second.
pub struct Tile {
    pub rows: usize,
    pub nodes: [u32; 4],
    /// Whether the first factors are constants. The second never are.
    pub constant: bool,
}

/// A dot product, less its terms that are not products.
struct Candidate {
    node: u32,
    /// Its last factor to be computed.
    ready: u32,
    /// Where the first, and the second, factors start in `Tiles::factors`. Equal lists have the same start.
    lists: [u32; 2],
    len: u32,
    /// The next candidate with the same list, and the same `constant`.
    next: [u32; 2],
    constant: bool,
    taken: bool,
}

pub struct Tiles {
    candidates: Vec<Candidate>,
    factors: Vec<u32>,
    /// For each node, its index among the candidates.
    index: Vec<u32>,
}

impl Tiles {
    pub fn new(flow: &Flow, wanted: bool) -> Tiles {
        let mut tiles = Tiles { candidates: Vec::new(), factors: Vec::new(), index: vec![NONE; flow.len()] };
        let (mut last, mut sides) = (FxHashMap::<u64, u32>::default(), [Vec::new(), Vec::new()]);
        let long = |&node: &u32| wanted && flow.kind(node) == Kind::Dot && flow.args(node).len() >= 2 * SHORTEST;
        for node in flow.computed().filter(long) {
            sides.iter_mut().for_each(Vec::clear);
            let (mut ready, mut constants) = (0, [0; 2]);
            for term in flow.args(node).as_chunks::<2>().0.iter().filter(|term| !flow.is_unit(term[1])) {
                for (side, &factor) in term.iter().enumerate() {
                    sides[side].push(factor);
                    match flow.kind(factor) {
                        Kind::Constant => constants[side] += 1,
                        _ => ready = ready.max(factor),
                    }
                }
            }
            let len = sides[0].len();
            if len < SHORTEST || ![[0, 0], [len, 0], [0, len]].contains(&constants) {
                continue;
            }
            if constants[1] > 0 {
                sides.swap(0, 1);
            }
            let (this, constant) = (tiles.candidates.len() as u32, constants != [0, 0]);
            let lists = [0, 1].map(|side| {
                let start = 2 * side as u64 + u64::from(constant);
                let hash = sides[side].iter().fold(start, |hash, &factor| mix(hash, factor.into()));
                // One instruction reads all the first factors of a tile as constants, or all as slots.
                let alike = |&other: &u32| {
                    tiles.candidates.get(other as usize).is_some_and(|other| other.constant == constant)
                        && tiles.list(other, side) == sides[side]
                };
                match last.insert(hash, this).filter(alike) {
                    Some(other) => {
                        tiles.candidates[other as usize].next[side] = this;
                        tiles.candidates[other as usize].lists[side]
                    }
                    None => {
                        tiles.factors.extend(&sides[side]);
                        (tiles.factors.len() - len) as u32
                    }
                }
            });
            let len = len as u32;
            tiles.candidates.push(Candidate { node, ready, lists, len, next: [NONE; 2], constant, taken: false });
            tiles.index[node as usize] = this;
        }
        tiles
    }

    fn list(&self, candidate: u32, side: usize) -> &[u32] {
        let Candidate { lists, len, .. } = self.candidates[candidate as usize];
        &self.factors[lists[side] as usize..][..len as usize]
    }

    /// The first or second factors of a node that is in a tile.
    pub fn factors(&self, node: u32, side: usize) -> &[u32] {
        self.list(self.index[node as usize], side)
    }

    /// The later candidates that share a list with `from`, and whose factors precede the node `now`.
    fn sharers(&self, from: u32, side: usize, now: u32) -> impl Iterator<Item = u32> {
        let next = move |&at: &u32| Some(self.candidates[at as usize].next[side]).filter(|&next| next != NONE);
        std::iter::successors(next(&from), next).take(REACH).filter(move |&at| {
            let other = &self.candidates[at as usize];
            !other.taken && other.ready < now
        })
    }

    /// A tile that starts with `node`, and can run when all nodes before that one have.
    pub fn take(&mut self, node: u32) -> Option<Tile> {
        let this = self.index[node as usize];
        let constant = self.candidates.get(this as usize).filter(|candidate| !candidate.taken)?.constant;
        let second = |at: u32| self.candidates[at as usize].lists[1];
        let square = || {
            let (right, below) = (self.sharers(this, 0, node).next()?, self.sharers(this, 1, node).next()?);
            let corner = self.sharers(below, 0, node).find(|&at| second(at) == second(right))?;
            (right != below && right != corner).then_some((2, [this, right, below, corner]))
        };
        let line = |side: usize, rows: usize| {
            let mut others = self.sharers(this, side, node);
            Some((rows, [this, others.next()?, others.next()?, others.next()?]))
        };
        let (rows, members) = square().or_else(|| line(1, 4)).or_else(|| line(0, 1))?;
        let nodes = members.map(|at| {
            self.candidates[at as usize].taken = true;
            self.candidates[at as usize].node
        });
        Some(Tile { rows, nodes, constant })
    }
}
