//! The nodes of a flow that machine code is to compute, and the order in which it reads values.

use std::borrow::Cow;

use crate::backend::flow::Flow;

const NONE: u32 = u32::MAX;

/// A part runs in *segments*, between which other code may compute the flow's other nodes.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    /// The computed nodes that belong to it, each after its operands.
    pub order: &'a [u32],
    /// Where each segment ends in `order`. There is at least one, and the last puts constant results in slots.
    pub ends: &'a [u32],
    /// The slot of each node that is an input or is computed elsewhere. Other nodes have `u32::MAX`, or no entry.
    pub slots: &'a [u32],
    /// Results of its nodes, each with a further slot to which it is written at once.
    pub exports: &'a [[u32; 2]],
}

/// A store that follows the instruction at a position in the order.
pub struct Export {
    pub after: usize,
    pub node: u32,
    pub slot: u32,
}

impl Part<'_> {
    /// Calls `work` with a whole flow as one segment, whose inputs are in the first slots.
    pub fn whole<R>(flow: &Flow, work: impl FnOnce(Part) -> R) -> R {
        let (mut order, inputs) = (Vec::with_capacity(flow.len()), Vec::from_iter(0..flow.n_inputs as u32));
        order.extend(flow.computed());
        work(Part { order: &order, ends: &[order.len() as u32], slots: &inputs, exports: &[] })
    }

    /// Each node that is read, by an instruction or an export, and the exports. Both are in the order of the code.
    pub(super) fn reads<'f>(&self, flow: &'f Flow) -> (Cow<'f, [u32]>, Vec<Export>) {
        if self.exports.is_empty() && self.order.iter().copied().eq(flow.computed()) {
            return (flow.operands().into(), Vec::new());
        }
        // For each node, a linked list of its exports.
        let mut first = vec![NONE; flow.len()];
        let link = |(&[node, _], k): (&[u32; 2], u32)| std::mem::replace(&mut first[node as usize], k);
        let next: Vec<u32> = self.exports.iter().zip(0..).map(link).collect();
        let (mut reads, mut exports) = (Vec::new(), Vec::with_capacity(next.len()));
        for (after, &node) in self.order.iter().enumerate() {
            reads.extend(flow.args(node));
            for &(mut k) in &first[flow.results_of(node)] {
                while k != NONE {
                    let [node, slot] = self.exports[k as usize];
                    reads.push(node);
                    exports.push(Export { after, node, slot });
                    k = next[k as usize];
                }
            }
        }
        (reads.into(), exports)
    }
}
