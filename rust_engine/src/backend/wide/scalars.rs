//! The nodes that are left to scalar machine code, and the values that pass between that and the vectors.
//!
//! Such nodes gather in a *segment*, which runs when a vector instruction first wants one of its results. The machine
//! code then *exports* that result: it stores it in the very lane where it is wanted, so nothing has to be gathered.

use crate::backend::flow::Flow;
use crate::census::{Event, count};

/// What the machine code has to do.
#[derive(Default)]
pub struct Scalars {
    /// The nodes as they run, and where each segment ends.
    pub order: Vec<u32>,
    pub ends: Vec<u32>,
    /// For each node of the flow, its slot if it is an input or the vectors compute it for this code, or `u32::MAX`.
    pub slots: Vec<u32>,
    /// Each is a node and a slot.
    pub exports: Vec<[u32; 2]>,
}

impl Scalars {
    /// Ends the segment if it has a node, and returns its number. It runs in the flow's order, in which values die soonest.
    pub fn end_segment(&mut self) -> Option<u32> {
        let start = self.ends.last().map_or(0, |&end| end as usize);
        if start == self.order.len() {
            return None;
        } else if start > 0 {
            count(Event::LaterSegment);
        }
        self.order[start..].sort_unstable();
        self.ends.push(self.order.len() as u32);
        Some(self.ends.len() as u32 - 1)
    }

    /// The nodes that the code reads, some of them several times.
    pub fn reads<'a>(&'a self, flow: &'a Flow) -> impl Iterator<Item = u32> + 'a {
        self.order.iter().flat_map(|&node| flow.args(node)).chain(&flow.results).copied()
    }
}
