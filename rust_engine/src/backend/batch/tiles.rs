//! Finds the matrix products in a list of dot products.
//!
//! A dot product alone loads two factors for each multiplication, and waits for its own sum. Eight that share their
//! lists of factors, in four rows and two columns, load three eighths as much, and run side by side.

use rustc_hash::FxHashMap;

use crate::backend::flow::{Flow, Kind};
use crate::mix;

/// Fewer products than this are not worth a tile.
const SHORTEST: usize = 4;
/// How far to look among the dot products that share a list, so that the search stays linear.
const REACH: usize = 8;
const NONE: u32 = u32::MAX;

/// The most rows or columns in a tile.
pub const SIDE: usize = 4;

/// The rows and columns that a tile can have, best first. One with more columns than rows is transposed, unless its
/// first factors are constants.
const SHAPES: [(usize, usize); 5] = [(4, 2), (2, 4), (4, 1), (2, 2), (1, 4)];

/// Dot products in a grid. Those of a row share one list of factors, and those of a column the other.
pub struct Tile<'a> {
    pub nodes: [[u32; SIDE]; SIDE],
    pub rows: Vec<&'a [u32]>,
    pub columns: Vec<&'a [u32]>,
    /// Whether the rows' factors are constants. The columns' never are.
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

    /// The later candidates that share a list with `from`, and whose factors precede the node `now`.
    fn sharers(&self, from: u32, side: usize, now: u32) -> impl Iterator<Item = u32> {
        let next = move |&at: &u32| Some(self.candidates[at as usize].next[side]).filter(|&next| next != NONE);
        std::iter::successors(next(&from), next).take(REACH).filter(move |&at| {
            let other = &self.candidates[at as usize];
            !other.taken && other.ready < now
        })
    }

    /// The largest tile that starts with `node`, and can run when all nodes before that one have.
    pub fn take(&mut self, node: u32) -> Option<Tile<'_>> {
        let this = self.index[node as usize];
        let constant = self.candidates.get(this as usize).filter(|candidate| !candidate.taken)?.constant;
        let list_of = |at: u32, side: usize| self.candidates[at as usize].lists[side];
        // The first row and column. No two in either have both lists alike, so all in the grid differ.
        let mut grid = [[this; SIDE]; SIDE];
        let [top, left] = [0, 1].map(|side| {
            let (mut line, mut n) = ([this; SIDE], 1);
            for other in self.sharers(this, side, node) {
                if n < SIDE && line[..n].iter().all(|&at| list_of(at, 1 - side) != list_of(other, 1 - side)) {
                    (line[n], n) = (other, n + 1);
                }
            }
            (line, n)
        });
        // How many columns the rows down to each one all have.
        let mut widths = [0; SIDE];
        (grid[0], widths[0]) = top;
        for row in 1..left.1 {
            (grid[row][0], widths[row]) = (left.0[row], 1);
            for other in self.sharers(left.0[row], 0, node) {
                if widths[row] < widths[row - 1] && list_of(other, 1) == list_of(grid[0][widths[row]], 1) {
                    grid[row][widths[row]] = other;
                    widths[row] += 1;
                }
            }
        }
        let fits = |&(rows, columns): &(usize, usize)| columns <= widths[rows - 1];
        let (rows, columns) = SHAPES.into_iter().find(fits)?;
        let (transposed, mut nodes) = (columns > rows && !constant, [[NONE; SIDE]; SIDE]);
        for (row, column) in (0..rows).flat_map(|row| (0..columns).map(move |column| (row, column))) {
            let member = &mut self.candidates[grid[row][column] as usize];
            member.taken = true;
            *if transposed { &mut nodes[column][row] } else { &mut nodes[row][column] } = member.node;
        }
        let rows = grid[..rows].iter().map(|row| self.list(row[0], 0)).collect();
        let columns = grid[0][..columns].iter().map(|&at| self.list(at, 1)).collect();
        let (rows, columns) = if transposed { (columns, rows) } else { (rows, columns) };
        Some(Tile { nodes, rows, columns, constant })
    }
}
