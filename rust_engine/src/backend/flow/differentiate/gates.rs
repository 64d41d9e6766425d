//! Which selections a derivative has to pass to reach a value.
//!
//! In a branch not taken the derivative is 0 all round the point, so an infinite slope there can be dropped. Testing
//! the derivative itself for 0 would be wrong: in `sqrt(x)**2` at 0 it is 0 at that point alone, and the limit is 1.

use rustc_hash::FxHashMap;

use crate::backend::flow::{Flow, Kind};
use crate::census::{Event, count};
use crate::ir::op::Op;

/// A test, within the gate that is its parent. A derivative is 0 unless its gate is open.
pub type Gate = u32;

/// The gate that is always open. It is safe to give to any value, as it only guards less.
pub const OPEN: Gate = 0;
/// A gate nested deeper than this forgets the outer ones, so that the work stays linear.
const DEEPEST: u8 = 8;

/// When a gate is open. The operands are nodes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Test {
    Nonzero(u32),
    Zero(u32),
    /// Whether a maximum or a minimum of two selects the one at that position.
    Selects(Op, [u32; 2], u32),
}

#[derive(Clone, Copy)]
struct Entry {
    parent: Gate,
    depth: u8,
    test: Test,
    /// The node that is 0 where the gate is shut, once it has been asked for.
    mask: Option<u32>,
}

pub struct Gates {
    entries: Vec<Entry>,
    known: FxHashMap<(Gate, Test), Gate>,
    /// The nodes that `guard` has made. A polynomial in a branch wants the same for each of its terms.
    guards: FxHashMap<(Gate, u32), u32>,
}

impl Gates {
    pub fn new(flow: &Flow) -> Gates {
        let open = Entry { parent: OPEN, depth: 0, test: Test::Nonzero(flow.one), mask: Some(flow.one) };
        Gates { entries: vec![open], known: FxHashMap::default(), guards: FxHashMap::default() }
    }

    pub fn within(&mut self, parent: Gate, test: Test) -> Gate {
        let parent = if self.entries[parent as usize].depth < DEEPEST { parent } else { OPEN };
        *self.known.entry((parent, test)).or_insert_with(|| {
            self.entries.push(Entry { parent, depth: self.entries[parent as usize].depth + 1, test, mask: None });
            self.entries.len() as Gate - 1
        })
    }

    /// The innermost gate that is open wherever either is.
    #[inline(always)]
    pub fn either(&self, mut a: Gate, mut b: Gate) -> Gate {
        // A parent precedes its gates.
        while a != b {
            count(Event::JoinedGates);
            (a, b) = (a.min(b), self.entries[a.max(b) as usize].parent);
        }
        a
    }

    /// The gate without its innermost maxima and minima. They pass a NaN on, so a guard against one is of no use there.
    pub fn of_branch(&self, mut gate: Gate) -> Gate {
        while let Entry { parent, test: Test::Selects(..), .. } = self.entries[gate as usize] {
            gate = parent;
        }
        gate
    }

    /// `node`, or 0 where the gate is shut.
    pub fn guard(&mut self, flow: &mut Flow, gate: Gate, node: u32) -> u32 {
        let mask = self.mask(flow, gate);
        let made = self.guards.entry((gate, node)).and_modify(|_| count(Event::GuardShared));
        *made.or_insert_with(|| flow.push(Kind::Apply(Op::Where), [mask, node, flow.zero]))
    }

    fn mask(&mut self, flow: &mut Flow, gate: Gate) -> u32 {
        let Entry { parent, test, mask, .. } = self.entries[gate as usize];
        if let Some(mask) = mask {
            return mask;
        } else if parent != OPEN {
            count(Event::NestedGate);
        }
        let (outer, zero) = (self.mask(flow, parent), flow.zero);
        let mask = match test {
            Test::Nonzero(node) if parent == OPEN => node,
            Test::Nonzero(node) => flow.push(Kind::Apply(Op::Where), [node, outer, zero]),
            Test::Zero(node) => flow.push(Kind::Apply(Op::Where), [node, zero, outer]),
            Test::Selects(op, [a, b], k) => flow.push(Kind::Pullback(op), [a, b, zero, outer]) + k,
        };
        *self.entries[gate as usize].mask.insert(mask)
    }
}
