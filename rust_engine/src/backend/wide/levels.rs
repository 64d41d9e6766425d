//! The order in which nodes run, and which of them are alike.
//!
//! Nodes run level by level, a node's level being above its operands'. Within a level, those that were computed in
//! the same way have one *role*: they are the elements of one array in the user's program, or the same line in each
//! turn of a loop.
//!
//! A node runs as early as it can, unless it would have more company as late as it can. So the logarithm that each
//! step of a recurrence adds to a likelihood waits until the recurrence is over, and then fills vectors with the others.

use std::ops::Range;

use crate::backend::flow::{Flow, Kind};
use crate::census::{Event, count};
use crate::ir::op::Op;
use crate::mix;
use crate::techniques::Techniques;

/// Nodes may wait in a pass of at least so many levels, which hold fewer nodes than the other number on average.
const DEEP: u32 = 16;
const THIN: usize = 160;

/// Sorts by the kind, the number of operands, the role and then the node.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(u64);

impl Key {
    /// Where the fields start.
    const KIND: u32 = 54;
    const LENGTH: u32 = 45;
    const ROLE: u32 = 29;
    /// Stands for any number of operands that does not fit its field.
    const LONG: u64 = (1 << (Key::KIND - Key::LENGTH)) - 1;
    const NODE: u32 = (1 << Key::ROLE) - 1;

    /// The backward pass meets the elements of an array last to first, so its nodes are complemented to put them in
    /// order again.
    fn new(flow: &Flow, node: u32, role: u32) -> Key {
        const { assert!(Kind::CODES <= 1 << (u64::BITS - Key::KIND)) };
        let (kind, length) = (flow.kind(node).code() as u64, Key::LONG.min(flow.args(node).len() as u64));
        let order = if node < flow.n_forward { node } else { !node & Key::NODE };
        Key(kind << Key::KIND
            | length << Key::LENGTH
            | u64::from(hashed(role.into()) >> 16) << Key::ROLE
            | u64::from(order))
    }

    pub fn node(self) -> u32 {
        (self.0 as u32 & Key::NODE).min(!self.0 as u32 & Key::NODE)
    }

    pub fn same_kind(&self, other: &Key) -> bool {
        self.0 >> Key::KIND == other.0 >> Key::KIND
    }

    pub fn same_role(&self, other: &Key, flow: &Flow) -> bool {
        let length = |key: &Key| flow.args(key.node()).len();
        self.0 >> Key::ROLE == other.0 >> Key::ROLE
            && (self.0 >> Key::LENGTH & Key::LONG < Key::LONG || length(self) == length(other))
    }
}

pub struct Levels {
    keys: Vec<Key>,
    /// Where each level's keys end.
    ends: Vec<u32>,
    /// How often each node is read, up to 255.
    pub uses: Vec<u8>,
}

impl Levels {
    pub fn new(flow: &Flow, on: Techniques) -> Levels {
        assert!(flow.len() <= Key::NODE as usize / 2, "callers limit the size of a graph");
        let mut placing = Placing::new(flow, on.layout);
        let middle = flow.n_forward.min(flow.len() as u32);
        let (forward, backward) = (0..middle, middle..flow.len() as u32);
        let top = placing.place(forward.clone(), 0, None);
        if on.defer && top >= DEEP && placing.keys.len() < THIN * top as usize {
            placing.keys.clear();
            let waits = placing.waits(forward.clone());
            placing.uses.fill(0);
            let top = placing.place(forward, 0, Some(&waits));
            placing.earliest(backward.clone(), top);
            let waits = placing.waits(backward.clone());
            placing.place(backward, top, Some(&waits));
        } else {
            placing.place(backward, 0, None);
        }
        placing.sorted()
    }

    pub fn iter(&self) -> impl Iterator<Item = &[Key]> {
        self.ends.windows(2).map(|span| &self.keys[span[0] as usize..span[1] as usize])
    }
}

fn hashed(word: u64) -> u32 {
    (mix(0, word) >> 32) as u32
}

#[derive(Clone, Copy, Default)]
struct Place {
    level: u32,
    role: u32,
}

struct Placing<'a> {
    flow: &'a Flow,
    by_role: bool,
    places: Vec<Place>,
    uses: Vec<u8>,
    keys: Vec<Key>,
}

impl<'a> Placing<'a> {
    fn new(flow: &'a Flow, by_role: bool) -> Self {
        let mut places = vec![Place::default(); flow.len()];
        places[..flow.n_inputs].fill(Place { level: 0, role: hashed(1) });
        (places[flow.one as usize].role, places[flow.minus_one as usize].role) = (hashed(2), hashed(3));
        Placing { flow, by_role, places, uses: vec![0; flow.len()], keys: Vec::with_capacity(flow.len()) }
    }

    fn results(&self, node: u32) -> Range<usize> {
        node as usize..node as usize + self.flow.kind(node).n_results(self.flow.args(node).len())
    }

    /// Gives each node its role, and a level above `floor`, its operands' and its entry of `waits`. Returns the highest.
    #[inline(always)]
    fn place(&mut self, pass: Range<u32>, floor: u32, waits: Option<&[u32]>) -> u32 {
        let (flow, start, mut top) = (self.flow, pass.start, floor);
        for node in flow.computed_in(pass) {
            let (kind, args) = (flow.kind(node), flow.args(node));
            let mut level = waits.map_or(floor, |waits| floor.max(waits[(node - start) as usize]));
            let mut role = 0u32;
            for &arg in args {
                let operand = self.places[arg as usize];
                self.uses[arg as usize] = self.uses[arg as usize].saturating_add(1);
                (level, role) = (level.max(operand.level), role.wrapping_mul(5).wrapping_add(operand.role));
            }
            // Low bits never depend on higher ones, so the shift forgets what lies over 16 ops back. The steps of a
            // recurrence then have the same roles.
            let role = role << 2 ^ hashed((kind.code() + args.len() * Kind::CODES) as u64);
            let place = Place { level: level + 1, role: if self.by_role { role } else { 0 } };
            self.places[node as usize] = place;
            if kind != Kind::Dot {
                // The results of a softmax are one array, but a value and its slope are not.
                let role = if kind == Kind::Apply(Op::Softmax) { place.role } else { place.role ^ hashed(4) };
                let results = self.results(node);
                self.places[results][1..].fill(Place { role, ..place });
            }
            self.keys.push(Key::new(flow, node, place.role));
            top = top.max(place.level);
        }
        top
    }

    /// `place` with no roles and no waiting.
    fn earliest(&mut self, pass: Range<u32>, floor: u32) {
        for node in self.flow.computed_in(pass) {
            let args = self.flow.args(node).iter();
            let (level, results) =
                (args.fold(floor, |top, &arg| top.max(self.places[arg as usize].level)), self.results(node));
            self.places[results].iter_mut().for_each(|place| place.level = level + 1);
        }
    }

    /// For each node of a pass that is placed as early as can be, the level that it is to wait for, or 0.
    fn waits(&self, pass: Range<u32>) -> Vec<u32> {
        let (flow, start) = (self.flow, pass.start as usize);
        // A node's height is the longest path from it to the end of the pass. The links of a running total, as `+=`
        // makes, add none: they can all come after their terms.
        let (mut heights, mut top) = (vec![0u32; pass.len()], 0);
        for node in flow.computed_in(pass.clone()).rev() {
            let results = self.results(node);
            let height = heights[results.start - start..results.end - start].iter().fold(0, |a, &b| a.max(b));
            heights[node as usize - start] = height;
            top = top.max(self.places[node as usize].level + height);
            let (is_dot, args) = (flow.kind(node) == Kind::Dot, flow.args(node));
            for (k, &arg) in args.iter().enumerate() {
                if let Some(own) = heights.get_mut((arg as usize).wrapping_sub(start)) {
                    let is_link = is_dot && args.len() == 4 && args[k | 1] == flow.one && self.uses[arg as usize] == 1;
                    *own = (*own).max(height + u32::from(!is_link));
                }
            }
        }
        let levels = |node: u32, heights: &[u32]| {
            [self.places[node as usize].level, top - heights[node as usize - start]].map(|level| level as usize)
        };
        let mut company = vec![[0u32; 2]; top as usize + 1];
        for node in flow.computed_in(pass.clone()) {
            let [early, late] = levels(node, &heights);
            company[early][0] += 1;
            company[late][1] += 1;
        }
        for node in flow.computed_in(pass) {
            let [early, late] = levels(node, &heights);
            let waits = late > early && company[late][1] >= 2 * company[early][0] + 8;
            if waits {
                count(Event::Deferred);
            }
            heights[node as usize - start] = if waits { late as u32 - 1 } else { 0 };
        }
        heights
    }

    fn sorted(self) -> Levels {
        let level = |key: &Key| self.places[key.node() as usize].level as usize;
        let mut ends = vec![0; self.keys.iter().map(level).max().unwrap_or(0) + 2];
        self.keys.iter().for_each(|key| ends[level(key) + 1] += 1);
        (1..ends.len()).for_each(|level| ends[level] += ends[level - 1]);
        let mut keys = vec![Key::default(); self.keys.len()];
        for key in &self.keys {
            keys[ends[level(key)] as usize] = *key;
            ends[level(key)] += 1;
        }
        ends.pop();
        ends.windows(2).for_each(|span| keys[span[0] as usize..span[1] as usize].sort_unstable());
        Levels { keys, ends, uses: self.uses }
    }
}
