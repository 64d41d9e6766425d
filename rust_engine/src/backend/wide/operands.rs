//! Where each node's value is, and the cheapest way to have several of them in one vector.

use rustc_hash::FxHashMap;

use super::{Kind, MOST_LANES, Shape};
use crate::backend::flow::Flow;
use crate::backend::stream::{READ, Stream, first_write};
use crate::census::{Event, count};
use crate::ir::op::Op;
use crate::mix;

/// Room for a node in each place of a vector.
pub type Nodes = [u32; MOST_LANES];

/// Stands for the place of every constant, since each is copied to wherever it is wanted.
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
    /// The same in every place.
    Scalar(u32),
}

pub struct Operands<'a> {
    pub flow: &'a Flow,
    pub width: usize,
    pub stream: Stream,
    pub places: Vec<u32>,
    /// The start of the workspace.
    pub leaves: Vec<f64>,
    /// For each constant, where it is as a scalar, or 0.
    scalars: Vec<u32>,
    /// Places of `leaves` that are set aside for scalars.
    spare: std::ops::Range<u32>,
    /// The vectors that were put together, for any later instruction that wants the same. The map goes from a hash
    /// to where the list has a vector's place, how many nodes it holds, and the nodes.
    built: (FxHashMap<u32, u32>, Vec<u32>),
    /// The last run's shape, and where its count is.
    run: Option<(Shape, usize)>,
}

impl<'a> Operands<'a> {
    pub fn new(flow: &'a Flow, width: usize, recycle: bool) -> Self {
        let mut places = vec![CONSTANT; flow.len()];
        places.iter_mut().take(flow.n_inputs).zip(0..).for_each(|(place, input)| *place = input);
        Operands {
            flow,
            width,
            stream: Stream::new(width, 2 * flow.n_operands(), recycle),
            places,
            leaves: vec![0.0; (flow.n_inputs + 1).next_multiple_of(width)],
            scalars: vec![0; flow.len()],
            spare: 0..0,
            built: Default::default(),
            run: None,
        }
    }

    /// Announces `count` instructions, whose words must follow.
    pub fn begin(&mut self, shape: Shape, count: u32) {
        let words = &mut self.stream.words;
        match self.run {
            Some((last, at)) if last == shape => words[at] += count,
            _ => {
                self.run = Some((shape, words.len() + 2));
                words.extend([shape.kind as u32, shape.op as u32, count, shape.n, shape.m]);
            }
        }
    }

    #[inline(always)]
    pub fn lie(&self, a: u32, b: u32) -> Lie {
        match (self.places[a as usize], self.places[b as usize]) {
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
        let step = |pair: &[u32]| self.places[pair[1] as usize].wrapping_sub(self.places[pair[0] as usize]);
        nodes.windows(2).all(|pair| step(pair) == step(nodes))
    }

    #[inline(always)]
    pub fn scalar(&mut self, node: u32) -> u32 {
        match self.places[node as usize] {
            CONSTANT if self.scalars[node as usize] == 0 => self.place_constant(node),
            CONSTANT => self.scalars[node as usize],
            place => place,
        }
    }

    fn place_constant(&mut self, node: u32) -> u32 {
        if self.spare.is_empty() {
            let start = self.leaves.len();
            self.leaves.resize(start + MOST_LANES, 0.0);
            self.spare = start as u32..self.leaves.len() as u32;
        }
        let place = self.spare.start;
        self.spare.start += 1;
        self.leaves[place as usize] = self.flow.constant(node).expect("operands are placed before their readers");
        self.scalars[node as usize] = place;
        place
    }

    pub fn operand(&mut self, nodes: &[u32]) -> Operand {
        if nodes.iter().all(|&node| node == nodes[0]) {
            Operand::Scalar(self.scalar(nodes[0]))
        } else {
            Operand::Vector(self.vector(nodes))
        }
    }

    /// Where a vector starts whose first places hold the nodes. The others hold anything.
    pub fn vector(&mut self, nodes: &[u32]) -> u32 {
        let (lie, first) = (self.lie_of_all(nodes), self.places[nodes[0] as usize]);
        if lie == Lie::Next {
            if (first % READ) as usize % self.width + nodes.len() > self.width {
                count(Event::Straddling);
                self.stream.keep(first, nodes.len());
            }
            return first;
        }
        if let Some(place) = self.find(nodes) {
            count(Event::Regathered);
            return place;
        }
        let padded = |n: usize| (0..n).map(|k| *nodes.get(k).unwrap_or(&nodes[0]));
        let place = if first == CONSTANT && lie != Lie::Apart {
            self.leaves.extend(padded(self.width).map(|node| self.flow.constant(node).unwrap_or_default()));
            (self.leaves.len() - self.width) as u32
        } else {
            let n = if lie == Lie::Same { 1 } else { self.width / if 2 * nodes.len() <= self.width { 2 } else { 1 } };
            self.gather(padded(n))
        };
        self.built.0.insert(hash(nodes), self.built.1.len() as u32);
        self.built.1.extend([place, nodes.len() as u32].iter().chain(nodes));
        place
    }

    fn gather(&mut self, nodes: impl ExactSizeIterator<Item = u32>) -> u32 {
        self.begin(Shape { kind: Kind::Gather, op: Op::Sum, n: nodes.len() as u32, m: 0 }, 1);
        for node in nodes {
            let place = self.scalar(node);
            self.stream.words.push(place);
        }
        let place = self.stream.registers(1);
        self.stream.words.push(first_write(place));
        place
    }
}

fn hash(nodes: &[u32]) -> u32 {
    (nodes.iter().fold(0, |hash, &node| mix(hash, node.into())) >> 32) as u32
}
