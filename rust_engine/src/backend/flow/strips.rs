//! Strip-mining: the same flow in an order that keeps few values alive.
//!
//! Array code is traced op by op over all its examples, and the backward pass follows all of that, so every array in
//! between is live at once. But most losses are sums over examples, whose adjoints are known from the start. So the
//! examples are taken a *strip* at a time, each with its backward pass right after its forward pass. `pieces` then
//! adds up the sums over all the examples as their terms come.
//!
//! The strips are a guess from the shape of the graph. Whatever they are, a node never goes before its operands.

mod pieces;

use super::{Flow, Kind};
use crate::backend::verify;
use crate::census::{Event, count};

/// An op with this many operands is taken for a sum over examples.
const LONG: usize = 16;
/// A dot product with fewer terms is not taken for part of a matrix product.
const SHORTEST_ROW: usize = 4;
/// The search for sums passes at most this many ops other than additions, as in `exp(-r) * sum / n`.
const DEEPEST: u8 = 4;
/// A value with more `strangers` than this is a parameter of all the strips, and is local to none.
const MOST_STRANGERS: u8 = 4;
/// A strip grows until it has read each parameter of its matrix products this often, or to `MOST_GROWTH` times its size.
const REUSE: usize = 8;
const MOST_GROWTH: usize = 16;
const NO_STRIP: u32 = u32::MAX;

/// What is known of a node.
#[derive(Clone, Copy)]
struct Note {
    strip: u32,
    /// The node that computes it, which is itself unless it is an `Extra`.
    owner: u32,
    /// The last strip whose matrix products read it.
    read_in: u32,
    /// How many nodes it would depend on, if none were shared. This and the next two saturate, and count forward nodes.
    subtree: u16,
    readers: u8,
    /// Its readers in other strips.
    strangers: u8,
    /// Whether it belongs to one strip, so that its readers should follow it closely.
    local: bool,
    /// Whether it is a factor of a matrix product, and whether it is an entry of one.
    factor: bool,
    product: bool,
}

struct Strips<'a> {
    flow: &'a Flow,
    notes: Vec<Note>,
    n_forward: u32,
    last: u32,
}

impl Flow {
    /// The flow, which should be `Style::Late`, in strips of about `size` forward nodes. The two passes are mixed
    /// then, so `n_forward` says nothing.
    pub fn in_strips(&self, size: usize) -> Flow {
        let mut strips = Strips::survey(self);
        strips.cut(size);
        let order = if strips.last > 1 {
            count(Event::Strips);
            strips.hoist();
            strips.sink();
            sorted(self.computed(), strips.last + 1, |&node| strips.notes[node as usize].strip)
        } else {
            self.computed().collect()
        };
        let flow = pieces::rewrite(&strips, &order);
        assert!(!verify::is_on() || verify::are_alike(self, &flow), "the strips compute something else");
        flow
    }
}

impl<'a> Strips<'a> {
    fn survey(flow: &'a Flow) -> Self {
        let (n_forward, mut owner) = (flow.n_forward.min(flow.len() as u32), 0);
        let note = |node: u32| {
            owner = if flow.kind(node) == Kind::Extra { owner } else { node };
            let strip = if flow.nodes[owner as usize].len == 0 { 0 } else { NO_STRIP };
            let (local, factor, product) = (false, false, false);
            Note { strip, owner, read_in: NO_STRIP, subtree: 0, readers: 0, strangers: 0, local, factor, product }
        };
        let mut notes: Vec<Note> = (0..flow.len() as u32).map(note).collect();
        for node in flow.computed_in(0..n_forward) {
            let mut subtree = 1u16;
            for &arg in flow.args(node) {
                let note = &mut notes[arg as usize];
                note.readers = note.readers.saturating_add(1);
                subtree = subtree.saturating_add(note.subtree);
            }
            notes[flow.results_of(node)].iter_mut().for_each(|note| note.subtree = subtree);
        }
        for node in flow.computed_in(0..n_forward) {
            if flow.kind(node) == Kind::Dot && flow.args(node).len() >= 2 * SHORTEST_ROW {
                for &[a, b] in flow.args(node).as_chunks().0 {
                    let reused = |x: u32| notes[x as usize].readers > 1 || flow.kind(x) == Kind::Constant;
                    if a != b && b != flow.zero && !flow.is_unit(b) && reused(a) && reused(b) {
                        (notes[a as usize].factor, notes[b as usize].factor) = (true, true);
                        notes[node as usize].product = true;
                    }
                }
            }
        }
        Strips { flow, notes, n_forward, last: 0 }
    }

    /// The terms of the sums that the values are made of, in order, and how many of the first are factors of those
    /// sums. Each is one node twice, or the two of a product.
    fn terms(&mut self, size: usize) -> (Vec<[u32; 2]>, usize) {
        let (flow, mut terms, mut n_factors) = (self.flow, Vec::new(), 0);
        let is_long = |node: u32| flow.nodes[node as usize].len as usize >= LONG;
        let values = flow.results.iter().rev().filter(|&&node| node < self.n_forward);
        let mut stack: Vec<(u32, u8, bool)> = values.map(|&node| (node, 0, false)).collect();
        while let Some((node, depth, is_factor)) = stack.pop() {
            let Note { owner, subtree, readers, product, .. } = self.notes[node as usize];
            if self.notes[owner as usize].strip != NO_STRIP {
                continue;
            } else if usize::from(subtree) <= size || product || !is_long(owner) && (readers > 1 || depth > DEEPEST) {
                n_factors += usize::from(is_factor && n_factors == terms.len());
                terms.push([node; 2]);
                continue;
            }
            self.notes[owner as usize].strip = 0;
            let (args, is_dot) = (flow.args(owner), flow.kind(owner) == Kind::Dot);
            if is_long(owner) {
                terms.extend(args.chunks(1 + usize::from(is_dot)).map(|term| [term[0], term[term.len() - 1]]));
            } else if is_dot && args.as_chunks().0.iter().all(|&[_, b]| flow.kind(b) == Kind::Constant) {
                // Of several sums over the same examples the last comes first, as it may need what the others do.
                let addends = args.iter().step_by(2).map(|&arg| (arg, depth, false));
                stack.extend(addends.clone().rev().filter(|&(arg, ..)| !is_long(arg)));
                stack.extend(addends.filter(|&(arg, ..)| is_long(arg)));
            } else {
                // The factors of a sum come before it, as its adjoint needs them.
                let start = stack.len();
                stack.extend(args.iter().map(|&arg| (arg, depth + 1, true)));
                stack[start..].sort_by_key(|&(arg, ..)| !self.notes[arg as usize].subtree);
            }
        }
        (terms, n_factors)
    }

    /// Deals the terms out to strips, each with all that it needs and that no earlier one did. Strip 0 has the factors.
    fn cut(&mut self, size: usize) {
        let (flow, mut stack, (terms, n_factors)) = (self.flow, Vec::new(), self.terms(size));
        let (mut nodes, mut reads, mut parameters) = (0, 0, 0);
        for (k, term) in terms.into_iter().enumerate() {
            let is_full = nodes >= size && (reads >= REUSE * parameters || nodes >= MOST_GROWTH * size);
            if k == n_factors || k > n_factors && is_full {
                (self.last, nodes, reads, parameters) = (self.last + 1, 0, 0, 0);
            }
            stack.extend(term);
            while let Some(node) = stack.pop() {
                let Note { owner, factor, readers, .. } = self.notes[node as usize];
                let note = &mut self.notes[owner as usize];
                if note.strip == NO_STRIP {
                    note.strip = self.last;
                    nodes += flow.results_of(owner).len();
                    stack.extend(flow.args(owner).iter().filter(|&&arg| flow.kind(arg) != Kind::Constant));
                } else if note.strip < self.last {
                    note.strangers = note.strangers.saturating_add(1);
                    if factor && usize::from(readers) >= REUSE {
                        reads += 1;
                        parameters += usize::from(std::mem::replace(&mut note.read_in, self.last) != self.last);
                    }
                }
            }
        }
    }

    /// Moves each node that reads a local value to the first strip that has all its operands.
    fn hoist(&mut self) {
        for node in self.flow.computed() {
            let (mut ready, mut follows) = (0, false);
            for &arg in self.flow.args(node) {
                let note = &self.notes[arg as usize];
                (ready, follows) = (ready.max(note.strip), follows | note.local);
            }
            let Note { strip, strangers, .. } = self.notes[node as usize];
            // A recurrence goes on from the strip before, and must not all be drawn into its first.
            let stays = strip != NO_STRIP && (!follows || strip <= ready + 1);
            let local = follows || strip != NO_STRIP && strip > 0;
            let (strip, local) = (if stays { strip.max(ready) } else { ready }, local && strangers <= MOST_STRANGERS);
            self.assign(node, strip, local);
        }
    }

    /// Moves each backward node that reads no local value to the first strip that needs it.
    fn sink(&mut self) {
        let (flow, mut needed) = (self.flow, vec![self.last; self.flow.len()]);
        for node in flow.computed_in(self.n_forward..flow.len() as u32).rev() {
            if !self.notes[node as usize].local {
                self.assign(node, needed[node as usize], false);
            }
            let own = self.notes[node as usize].strip;
            for term in flow.args(node).chunks(2) {
                let [a, b] = [term[0], term[term.len() - 1]].map(|arg| self.notes[arg as usize]);
                let early = flow.kind(node) == Kind::Dot && (a.local || b.local);
                for Note { owner, .. } in [a, b] {
                    needed[owner as usize] = needed[owner as usize].min(if early { a.strip.max(b.strip) } else { own });
                }
            }
        }
    }

    fn assign(&mut self, node: u32, strip: u32, local: bool) {
        let results = self.notes[node as usize..].iter_mut().take_while(|note| note.owner == node);
        results.for_each(|note| (note.strip, note.local) = (strip, local));
    }
}

/// A counting sort, which is stable, by keys under `n`.
fn sorted<T: Copy + Default>(items: impl Iterator<Item = T> + Clone, n: u32, key: impl Fn(&T) -> u32) -> Vec<T> {
    let mut starts = vec![0u32; n as usize + 1];
    items.clone().for_each(|item| starts[key(&item) as usize + 1] += 1);
    (0..n as usize).for_each(|k| starts[k + 1] += starts[k]);
    let mut all = vec![T::default(); starts[n as usize] as usize];
    for item in items {
        let next = &mut starts[key(&item) as usize];
        all[*next as usize] = item;
        *next += 1;
    }
    all
}
