//! Where each node's value is, and the cheapest way to have several of them in one vector.

use rustc_hash::FxHashMap;

use super::{Code, MOST_LANES, Run, Shape};
use crate::backend::Frame;
use crate::backend::flow::Flow;
use crate::backend::stream::{READ, Stream, first_write};
use crate::census::{Event, count};
use crate::mix;

/// Room for a node in each lane of a vector.
pub type Nodes = [u32; MOST_LANES];

/// Stands for the slot of every constant, since each is copied to wherever it is wanted.
const CONSTANT: u32 = u32::MAX;

/// How the values of two nodes lie. A vector costs one load if each of its nodes lies alike to the next.
#[derive(Clone, Copy, PartialEq)]
pub enum Lie {
    Apart,
    Same,
    Next,
    Constants,
}

pub enum Operand {
    Vector(u32),
    /// The same in every lane.
    Scalar(u32),
}

pub struct Operands<'a> {
    pub flow: &'a Flow,
    pub width: usize,
    pub stream: Stream,
    pub slots: Vec<u32>,
    /// The first slot of the frame, and the constants from there on.
    first: usize,
    constants: Vec<f64>,
    /// For each constant, where it is as a scalar, or 0.
    scalars: Vec<u32>,
    /// Slots among the constants that are set aside for scalars.
    spare: std::ops::Range<u32>,
    /// The vectors that were put together, for any later instruction that wants the same. The map goes from a hash
    /// to where the list has a vector's slot, how many nodes it holds, and the nodes.
    built: (FxHashMap<u32, u32>, Vec<u32>),
    runs: Vec<Run>,
}

impl<'a> Operands<'a> {
    pub fn new(flow: &'a Flow, inputs: &[u32], first: usize, width: usize, recycle: bool) -> Self {
        let mut slots = vec![CONSTANT; flow.len()];
        slots[..flow.n_inputs].copy_from_slice(inputs);
        Operands {
            flow,
            width,
            stream: Stream::new(width, 2 * flow.operands().len(), recycle),
            slots,
            first,
            constants: vec![0.0; (first + 1).next_multiple_of(width) - first],
            scalars: vec![0; flow.len()],
            spare: 0..0,
            built: Default::default(),
            runs: Vec::new(),
        }
    }

    /// Announces `count` instructions, whose words must follow.
    pub fn begin(&mut self, shape: Shape, count: u32) {
        match self.runs.last_mut() {
            Some(last) if last.shape == shape => last.count += count,
            _ => self.runs.push(Run { shape, count }),
        }
    }

    fn constants_end(&self) -> usize {
        self.first + self.constants.len()
    }

    #[inline(always)]
    pub fn lie(&self, a: u32, b: u32) -> Lie {
        match (self.slots[a as usize], self.slots[b as usize]) {
            (CONSTANT, CONSTANT) => Lie::Constants,
            (CONSTANT, _) => Lie::Apart,
            (a, b) if b == a => Lie::Same,
            (a, b) if b == a + 1 => Lie::Next,
            _ => Lie::Apart,
        }
    }

    pub fn lie_of_all(&self, nodes: &[u32]) -> Lie {
        let Some(&second) = nodes.get(1) else { return Lie::Same };
        let lie = self.lie(nodes[0], second);
        if nodes[1..].windows(2).all(|pair| self.lie(pair[0], pair[1]) == lie) { lie } else { Lie::Apart }
    }

    /// Where the nodes are, if they have been put together before.
    pub fn find(&self, nodes: &[u32]) -> Option<u32> {
        let entry = &self.built.1[*self.built.0.get(&hash(nodes))? as usize..];
        (entry[1] as usize == nodes.len() && nodes.iter().eq(&entry[2..][..nodes.len()])).then_some(entry[0])
    }

    /// Whether the nodes are evenly spaced, like a column of a matrix.
    pub fn is_column(&self, nodes: &[u32]) -> bool {
        let step = |pair: &[u32]| self.slots[pair[1] as usize].wrapping_sub(self.slots[pair[0] as usize]);
        nodes.windows(2).all(|pair| step(pair) == step(nodes))
    }

    #[inline(always)]
    pub fn scalar(&mut self, node: u32) -> u32 {
        match self.slots[node as usize] {
            CONSTANT if self.scalars[node as usize] == 0 => self.store_constant(node),
            CONSTANT => self.scalars[node as usize],
            slot => slot,
        }
    }

    fn store_constant(&mut self, node: u32) -> u32 {
        if self.spare.is_empty() {
            self.spare = self.constants_end() as u32..(self.constants_end() + MOST_LANES) as u32;
            self.constants.extend([0.0; MOST_LANES]);
        }
        let slot = self.spare.start;
        self.spare.start += 1;
        self.constants[slot as usize - self.first] =
            self.flow.constant(node).expect("operands have slots before their readers");
        self.scalars[node as usize] = slot;
        slot
    }

    #[inline(always)]
    pub fn operand(&mut self, nodes: &[u32]) -> Operand {
        if nodes.iter().all(|&node| node == nodes[0]) {
            Operand::Scalar(self.scalar(nodes[0]))
        } else {
            Operand::Vector(self.vector(nodes))
        }
    }

    /// Where a vector starts whose first lanes hold the nodes. The others hold anything.
    pub fn vector(&mut self, nodes: &[u32]) -> u32 {
        let (lie, first) = (self.lie_of_all(nodes), self.slots[nodes[0] as usize]);
        if lie == Lie::Next {
            if (first % READ) as usize % self.width + nodes.len() > self.width {
                count(Event::Straddling);
                self.stream.keep(first, nodes.len());
            }
            return first;
        }
        if let Some(slot) = self.find(nodes) {
            count(Event::Regathered);
            return slot;
        }
        let padded = |n: usize| (0..n).map(|k| *nodes.get(k).unwrap_or(&nodes[0]));
        let slot = if first == CONSTANT && lie != Lie::Apart {
            self.constants.extend(padded(self.width).map(|node| self.flow.constant(node).unwrap_or_default()));
            (self.constants_end() - self.width) as u32
        } else {
            let n = if lie == Lie::Same { 1 } else { self.width / if 2 * nodes.len() <= self.width { 2 } else { 1 } };
            self.gather(padded(n))
        };
        self.built.0.insert(hash(nodes), self.built.1.len() as u32);
        self.built.1.extend([slot, nodes.len() as u32].iter().chain(nodes));
        slot
    }

    fn gather(&mut self, nodes: impl ExactSizeIterator<Item = u32>) -> u32 {
        self.begin(Shape::Gather { n: nodes.len() as u32 }, 1);
        for node in nodes {
            let slot = self.scalar(node);
            self.stream.words.push(slot);
        }
        let slot = self.stream.registers(1);
        self.stream.words.push(first_write(slot));
        slot
    }

    pub fn finish(mut self) -> (Code, Frame) {
        self.begin(Shape::Stop, 0);
        let length = self.stream.words.len();
        for &node in &self.flow.results {
            let slot = self.scalar(node);
            self.stream.words.push(slot);
        }
        let reserved = self.constants_end();
        let (mut words, end) = self.stream.finish(reserved);
        let (end, results) = (end + self.width, words.split_off(length));
        (Code { runs: self.runs, words }, Frame { first: self.first, constants: self.constants, end, results })
    }
}

fn hash(nodes: &[u32]) -> u32 {
    (nodes.iter().fold(0, |hash, &node| mix(hash, node.into())) >> 32) as u32
}
