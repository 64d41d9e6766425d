//! Where each node's value is, and the cheapest way to have several of them in one vector.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::scalars::Scalars;
use super::{Code, MOST_LANES, Run, Shape, cost};
use crate::backend::Frame;
use crate::backend::flow::Flow;
use crate::backend::memory::with_room;
use crate::backend::stream::{READ, Stream, first_write};
use crate::census::{Event, count};
use crate::mix;

/// Room for a node in each lane of a vector.
pub type Nodes = [u32; MOST_LANES];

/// These stand in for the slot of a value that is put wherever it is wanted: a result of machine code, for which the
/// number of its segment is added, and a constant.
const IN_SEGMENT: u32 = 2 * READ;
const CONSTANT: u32 = u32::MAX;

pub struct Operands<'a> {
    pub flow: &'a Flow,
    pub width: usize,
    pub stream: Stream,
    pub slots: Vec<u32>,
    /// The first slot of the frame, and the constants from there on.
    first: usize,
    constants: Vec<f64>,
    price_of_constants: f32,
    /// For a constant or a result of machine code, a slot where it has been put, or 0.
    copies: Vec<u32>,
    /// Slots that are set aside for single constants, and for single exports.
    spare: [Range<u32>; 2],
    /// The vectors that were put together, for any later instruction that wants the same. Each is its slot, how many
    /// nodes it holds, and the nodes. `by_hash` says where each starts.
    built: Vec<u32>,
    by_hash: FxHashMap<u32, u32>,
    runs: Vec<Run>,
    scalars: Scalars,
}

impl<'a> Operands<'a> {
    pub fn new<T>(flow: &'a Flow, width: usize, recycle: bool) -> Self {
        let (first, mut slots) = (flow.n_inputs, vec![CONSTANT; flow.len()]);
        slots.iter_mut().zip(0..first as u32).for_each(|(slot, input)| *slot = input);
        let mut constants = with_room(2 * flow.constants().len() + 4 * width);
        constants.resize((first + 1).next_multiple_of(width) - first, 0.0);
        let expected = flow.constants().len() / width;
        Operands {
            flow,
            width,
            stream: Stream::new(width, flow.operands().len() / 2, recycle),
            slots,
            first,
            constants,
            price_of_constants: cost::new_constants(flow.constants().len(), width * size_of::<T>()),
            copies: vec![0; flow.len()],
            spare: [0..0, 0..0],
            built: with_room(expected * (width + 2)),
            by_hash: FxHashMap::with_capacity_and_hasher(expected, Default::default()),
            runs: Vec::new(),
            scalars: Scalars::default(),
        }
    }

    /// Announces `count` instructions, whose words must follow.
    pub fn begin(&mut self, shape: Shape, count: u32) {
        match self.runs.last_mut() {
            Some(last) if last.shape == shape && !matches!(shape, Shape::Fixed { .. }) => last.count += count,
            _ => self.runs.push(Run { shape, count }),
        }
    }

    /// Leaves a node to the machine code.
    #[inline(always)]
    pub fn leave(&mut self, node: u32) {
        self.slots[self.flow.results_of(node)].fill(IN_SEGMENT + self.scalars.ends.len() as u32);
        self.scalars.order.push(node);
    }

    /// Whether machine code has yet to run for this value.
    pub fn is_pending(&self, node: u32) -> bool {
        self.slots[node as usize] == IN_SEGMENT + self.scalars.ends.len() as u32
    }

    fn end_segment(&mut self) {
        if let Some(segment) = self.scalars.end_segment() {
            self.begin(Shape::Segment { segment }, 1);
        }
    }

    fn export(&mut self, node: u32, slot: u32) {
        if self.is_pending(node) {
            self.end_segment();
        }
        self.scalars.exports.push([node, slot]);
        self.copies[node as usize] = slot;
    }

    fn constants_end(&self) -> u32 {
        (self.first + self.constants.len()) as u32
    }

    /// A value's slot, or `IN_SEGMENT` for any that can be put wherever it is wanted.
    #[inline(always)]
    pub fn slot(&self, node: u32) -> u32 {
        self.slots[node as usize].min(IN_SEGMENT)
    }

    /// The first of the nodes' slots, if they follow each other.
    #[inline(always)]
    fn in_a_row(&self, nodes: &[u32]) -> Option<u32> {
        let slots = match self.slots[nodes[0] as usize] {
            CONSTANT => return None,
            IN_SEGMENT.. if self.copies[nodes[0] as usize] == 0 => return None,
            IN_SEGMENT.. => &self.copies,
            _ => &self.slots,
        };
        let first = slots[nodes[0] as usize];
        let misfits =
            nodes.iter().zip(first..).fold(0, |misfits, (&node, slot)| misfits | (slots[node as usize] ^ slot));
        (misfits == 0).then_some(first)
    }

    /// Where the nodes are, if they have been put together before.
    fn find(&self, nodes: &[u32], hash: u32) -> Option<u32> {
        let entry = &self.built[*self.by_hash.get(&hash)? as usize..];
        (entry[1] as usize == nodes.len() && nodes.iter().eq(&entry[2..][..nodes.len()])).then_some(entry[0])
    }

    fn all(&self, nodes: &[u32], slots: std::ops::RangeInclusive<u32>) -> bool {
        nodes.iter().all(|&node| slots.contains(&self.slots[node as usize]))
    }

    /// What a scalar or a vector of the nodes would cost. A matrix's column is likely to be wanted by all its `readers`.
    pub fn price(&self, nodes: &[u32], readers: u8) -> f32 {
        if are_same(nodes) || self.in_a_row(nodes).is_some() || self.find(nodes, hash(nodes)).is_some() {
            return 0.0;
        }
        let step = |pair: &[u32]| self.slot(pair[1]).wrapping_sub(self.slot(pair[0]));
        let readers = if nodes.windows(2).all(|pair| step(pair) == step(nodes)) { readers.max(1) } else { 1 };
        let whole = if self.all(nodes, CONSTANT..=CONSTANT) {
            self.price_of_constants
        } else if self.all(nodes, IN_SEGMENT..=CONSTANT - 1) {
            cost::EXPORT_PER_LANE * nodes.len() as f32
        } else {
            1.0 + cost::GATHER_PER_LANE * nodes.len().next_multiple_of(self.width / 2) as f32
        };
        whole / f32::from(readers)
    }

    #[inline(always)]
    pub fn scalar(&mut self, node: u32) -> u32 {
        match self.slots[node as usize] {
            IN_SEGMENT.. if self.copies[node as usize] == 0 => self.put_alone(node),
            IN_SEGMENT.. => self.copies[node as usize],
            slot => slot,
        }
    }

    fn put_alone(&mut self, node: u32) -> u32 {
        let constant = self.flow.constant(node);
        let side = usize::from(constant.is_none());
        if self.spare[side].is_empty() {
            let first = if constant.is_some() { self.constants_end() } else { self.stream.row(1) };
            self.constants.extend(constant.into_iter().cycle().take(self.width));
            self.spare[side] = first..first + self.width as u32;
        }
        let slot = self.spare[side].start;
        self.spare[side].start += 1;
        match constant {
            Some(c) => (self.constants[slot as usize - self.first], self.copies[node as usize]) = (c, slot),
            None => self.export(node, slot),
        }
        slot
    }

    /// Where a vector starts whose first lanes hold the nodes. The others hold anything.
    #[inline(always)]
    pub fn vector(&mut self, nodes: &[u32]) -> u32 {
        let Some(first) = self.in_a_row(nodes) else {
            let nodes = if are_same(nodes) { &nodes[..1] } else { nodes };
            return self.built(nodes, |this| this.build(nodes));
        };
        if first as usize & (self.width - 1) > self.width - nodes.len() {
            count(Event::Straddling);
            self.stream.keep(first, nodes.len());
        }
        first
    }

    /// `vector`, with the constant `filler` in the other lanes.
    pub fn padded(&mut self, nodes: &[u32], filler: u32) -> u32 {
        let mut all: Nodes = [filler; MOST_LANES];
        all[..nodes.len()].copy_from_slice(nodes);
        let all = &all[..self.width];
        if nodes.len() == self.width || self.all(nodes, CONSTANT..=CONSTANT) {
            return self.vector(all);
        }
        self.built(all, |this| {
            let words = [nodes.len() as u32, this.vector(nodes), this.scalar(filler)];
            this.instruction(Shape::Pad, &words)
        })
    }

    fn built(&mut self, nodes: &[u32], build: impl FnOnce(&mut Self) -> u32) -> u32 {
        let hash = hash(nodes);
        if let Some(slot) = self.find(nodes, hash) {
            count(Event::Regathered);
            return slot;
        }
        let slot = build(self);
        self.by_hash.insert(hash, self.built.len() as u32);
        self.built.extend([slot, nodes.len() as u32]);
        self.built.extend_from_slice(nodes);
        slot
    }

    fn build(&mut self, nodes: &[u32]) -> u32 {
        let repeated = |k: usize| *nodes.get(k).unwrap_or(&nodes[0]);
        if self.all(nodes, CONSTANT..=CONSTANT) {
            self.constants.extend((0..self.width).map(|k| self.flow.constant(repeated(k)).unwrap_or_default()));
            return self.constants_end() - self.width as u32;
        }
        if !are_same(nodes) && self.all(nodes, IN_SEGMENT..=CONSTANT - 1) {
            count(Event::Exported);
            let first = self.stream.row(1);
            nodes.iter().zip(first..).for_each(|(&node, slot)| self.export(node, slot));
            return first;
        }
        let n = if are_same(nodes) { 1 } else { self.width / if 2 * nodes.len() <= self.width { 2 } else { 1 } };
        let mut words: Nodes = [0; MOST_LANES];
        (0..n).for_each(|k| words[k] = self.scalar(repeated(k)));
        self.instruction(Shape::Gather { n: n as u32 }, &words[..n])
    }

    /// Writes an instruction that makes a new vector. It runs before those that the `Assembler` still holds.
    fn instruction(&mut self, shape: Shape, words: &[u32]) -> u32 {
        self.begin(shape, 1);
        let slot = self.stream.registers(1);
        self.stream.words.extend_from_slice(words);
        self.stream.words.push(first_write(slot));
        slot
    }

    /// If there is machine code to write, the frame has no results: they are those of that code's frame.
    pub fn finish(mut self) -> Option<(Code, Frame, Option<Scalars>)> {
        self.end_segment();
        self.begin(Shape::Stop, 0);
        // What is wanted after the last word keeps its slot, and the stream says which that is.
        let (length, has_scalars) = (self.stream.words.len(), !self.scalars.order.is_empty());
        let mut imports = Vec::new();
        if has_scalars {
            let mut slots = std::mem::take(&mut self.slots);
            for node in self.scalars.reads(self.flow) {
                if let slot @ READ..IN_SEGMENT = slots[node as usize] {
                    count(Event::Imported);
                    imports.push(node);
                    self.stream.words.push(slot);
                    slots[node as usize] = u32::MAX;
                }
            }
            slots[self.first..].fill(u32::MAX);
            self.stream.words.extend(self.scalars.exports.iter().map(|&[_, slot]| slot));
            self.scalars.slots = slots;
        } else {
            for &node in &self.flow.results {
                let slot = self.scalar(node);
                self.stream.words.push(slot);
            }
        }
        let reserved = self.first + self.constants.len();
        let ((mut words, end), mut scalars) = (self.stream.finish(reserved)?, self.scalars);
        let mut wanted = words.split_off(length).into_iter();
        imports.iter().zip(&mut wanted).for_each(|(&node, slot)| scalars.slots[node as usize] = slot);
        scalars.exports.iter_mut().zip(&mut wanted).for_each(|(export, slot)| export[1] = slot);
        let frame =
            Frame { first: self.first, constants: self.constants, end: end + self.width, results: wanted.collect() };
        Some((Code { runs: self.runs, words }, frame, has_scalars.then_some(scalars)))
    }
}

#[inline(always)]
pub fn are_same(nodes: &[u32]) -> bool {
    nodes[0] == nodes[nodes.len() - 1] && nodes.iter().all(|&node| node == nodes[0])
}

fn hash(nodes: &[u32]) -> u32 {
    let ends = u64::from(nodes[0]) << 32 | u64::from(nodes[nodes.len() - 1]);
    let sum = nodes.iter().fold(0u64, |sum, &node| sum.wrapping_mul(9).wrapping_add(node.into()));
    (mix(mix(0, ends), sum) >> 32) as u32
}
