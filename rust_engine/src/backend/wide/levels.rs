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

/// Nodes may wait only in a pass of at least `DEEP` levels, which hold fewer than `THIN` nodes on average.
const DEEP: usize = 16;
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
    #[inline(always)]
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

fn hashed(word: u64) -> u32 {
    (mix(0, word) >> 32) as u32
}

#[derive(Clone, Copy, Default)]
struct Label {
    level: u32,
    role: u32,
}

/// `sort` takes the forward pass, and then the backward one.
pub struct Levels<'a> {
    flow: &'a Flow,
    on: Techniques,
    labels: Vec<Label>,
    /// The level below the pass at hand, and its highest.
    floor: u32,
    top: u32,
    /// The pass's nodes, first in the flow's order and then level by level, and where each level ends.
    unsorted: Vec<Key>,
    keys: Vec<Key>,
    ends: Vec<u32>,
    /// How often the pass reads each node, up to 255.
    pub uses: Vec<u8>,
    /// Whether most nodes of the forward pass have a role of their own, so that no dot products will fill a vector.
    pub is_irregular: bool,
}

impl<'a> Levels<'a> {
    pub fn new(flow: &'a Flow, on: Techniques) -> Self {
        assert!(flow.len() <= Key::NODE as usize / 2, "callers limit the size of a graph");
        let mut labels = vec![Label::default(); flow.len()];
        labels[..flow.n_inputs].fill(Label { level: 0, role: hashed(1) });
        let (unsorted, keys, ends, uses) =
            (Vec::with_capacity(flow.len()), Vec::new(), Vec::new(), vec![0; flow.len()]);
        Levels { flow, on, labels, floor: 0, top: 0, unsorted, keys, ends, uses, is_irregular: false }
    }

    pub fn sort(&mut self, pass: Range<u32>) {
        self.floor = self.top;
        self.label(pass.clone(), |_| 0);
        if pass.start == 0 {
            self.is_irregular = self.on.choose && self.has_few_repeats();
        }
        let depth = (self.top - self.floor) as usize;
        if self.on.defer && !self.is_irregular && depth >= DEEP && self.unsorted.len() < THIN * depth {
            let waits = self.waits(pass.clone());
            if waits.iter().any(|&level| level > 0) {
                self.label(pass.clone(), |node| waits[(node - pass.start) as usize]);
            }
        }

        let level = |key: &Key| (self.labels[key.node() as usize].level - self.floor) as usize;
        let (keys, ends) = (&mut self.keys, &mut self.ends);
        ends.clear();
        ends.resize((self.top - self.floor) as usize + 2, 0);
        self.unsorted.iter().for_each(|key| ends[level(key) + 1] += 1);
        (1..ends.len()).for_each(|level| ends[level] += ends[level - 1]);
        keys.resize(self.unsorted.len(), Key::default());
        for key in &self.unsorted {
            keys[ends[level(key)] as usize] = *key;
            ends[level(key)] += 1;
        }
        ends.pop();
        ends.windows(2).for_each(|span| keys[span[0] as usize..span[1] as usize].sort_unstable());
    }

    pub fn iter(&self) -> impl Iterator<Item = &[Key]> {
        self.ends.windows(2).map(|span| &self.keys[span[0] as usize..span[1] as usize])
    }

    /// Gives each node its role, and a level above its operands' and the one that it `waits` for.
    fn label(&mut self, pass: Range<u32>, waits: impl Fn(u32) -> u32) {
        let (flow, labels, uses) = (self.flow, &mut self.labels[..], &mut self.uses[..]);
        self.unsorted.clear();
        uses.fill(0);
        for node in flow.computed_in(pass) {
            let (kind, args) = (flow.kind(node), flow.args(node));
            let (mut level, mut role) = (self.floor.max(waits(node)), 0u32);
            let is_late = waits(node) > 0;
            let mut read = |&arg: &u32| {
                let mut operand = labels[arg as usize];
                // What a recurrence leaves behind is gathered anyway. Its past would only split the work that waited.
                if is_late && operand.level > self.floor && waits(arg) == 0 {
                    count(Event::PastForgotten);
                    operand.role = 1;
                }
                (level, role) = (level.max(operand.level), role.wrapping_mul(5).wrapping_add(operand.role));
                // A value that every node reads is soon left alone, so that no count waits for the last.
                if let Some(more) = uses[arg as usize].checked_add(1) {
                    uses[arg as usize] = more;
                }
            };
            let (pairs, last) = args.as_chunks::<2>();
            pairs.iter().for_each(|pair| pair.iter().for_each(&mut read));
            last.iter().for_each(read);
            // Low bits never depend on higher ones, so the shift forgets what lies over 16 ops back. The steps of a
            // recurrence then have the same roles.
            let role = role << 2 ^ hashed((kind.code() + args.len() * Kind::CODES) as u64);
            let label = Label { level: level + 1, role: if self.on.layout { role } else { 0 } };
            labels[node as usize] = label;
            if kind != Kind::Dot {
                // The results of a softmax are one array, but a value and its slope are not.
                let role = if kind == Kind::Apply(Op::Softmax) { label.role } else { label.role ^ hashed(2) };
                labels[node as usize..][1..kind.n_results(args.len())].fill(Label { role, ..label });
            }
            self.unsorted.push(Key::new(flow, node, label.role));
            self.top = self.top.max(label.level);
        }
    }

    /// Whether most operands are those of short nodes whose role is new among the last few thousand.
    fn has_few_repeats(&self) -> bool {
        const SHORT: u64 = 8;
        let (mut new, mut all) = (0, 0);
        for keys in self.unsorted.chunks(4096) {
            let mut seen = [0u64; 1 << (Key::LENGTH - Key::ROLE - 6)];
            for key in keys {
                let (role, length) = ((key.0 >> Key::ROLE) as u16, key.0 >> Key::LENGTH & Key::LONG);
                let (word, bit) = (&mut seen[usize::from(role / 64)], 1 << (role % 64));
                new += length.min(SHORT) * u64::from(*word & bit == 0);
                (*word, all) = (*word | bit, all + length);
            }
        }
        all > 500 && 5 * new > 3 * all
    }

    /// For each node of a pass that is labelled as early as can be, the level that it is to wait for, or 0.
    fn waits(&self, pass: Range<u32>) -> Vec<u32> {
        let (flow, start) = (self.flow, pass.start as usize);
        // A node's height is the longest path from it to the end of the pass. The links of a running total, as `+=`
        // makes, add none: they can all come after their terms.
        let (mut heights, mut top) = (vec![0u32; pass.len()], self.floor);
        for node in flow.computed_in(pass.clone()).rev() {
            let results = flow.results_of(node);
            let height = heights[results.start - start..results.end - start].iter().fold(0, |a, &b| a.max(b));
            heights[node as usize - start] = height;
            top = top.max(self.labels[node as usize].level + height);
            let (is_dot, args) = (flow.kind(node) == Kind::Dot, flow.args(node));
            for (k, &arg) in args.iter().enumerate() {
                if let Some(own) = heights.get_mut((arg as usize).wrapping_sub(start)) {
                    let is_link = is_dot && args.len() == 4 && args[k | 1] == flow.one && self.uses[arg as usize] == 1;
                    *own = (*own).max(height + u32::from(!is_link));
                }
            }
        }
        let levels = |node: u32, heights: &[u32]| {
            [self.labels[node as usize].level, top - heights[node as usize - start]]
                .map(|level| (level - self.floor) as usize)
        };
        let mut company = vec![[0u32; 2]; (top - self.floor) as usize + 1];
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
            let level = if waits { self.floor + late as u32 - 1 } else { 0 };
            heights[node as usize - start..flow.results_of(node).end - start].fill(level);
        }
        heights
    }
}
