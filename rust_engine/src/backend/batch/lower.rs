//! The shortest instruction for each node. Constants are scalars in a table, and need no slot.

use super::tiles::{Tile, Tiles};
use super::{Code, Kind};
use crate::backend::flow::{self, Flow};
use crate::backend::stream::{Stream, first_write};
use crate::ir::op::Op;
use crate::maths::lanes::Real;
use crate::techniques::Techniques;

const NOWHERE: u32 = u32::MAX;

pub fn lower<T: Real>(flow: &Flow, on: Techniques) -> Code<T> {
    let mut slots = vec![NOWHERE; flow.len()];
    slots.iter_mut().take(flow.n_inputs).zip(0..).for_each(|(slot, input)| *slot = input);
    let stream = Stream::new(1, 2 * flow.n_operands(), on.recycle);
    let mut lowering = Lowering { flow, stream, slots, values: Vec::new(), weighted: Vec::new(), products: Vec::new() };
    let mut tiles = Tiles::new(flow, on.tiles);
    for node in flow.computed() {
        match flow.kind(node) {
            flow::Kind::Apply(op) => lowering.apply(node, op, &[op as u32]),
            flow::Kind::Pullback(op) => lowering.apply(node, op, &[Kind::Pullback as u32, op as u32]),
            _ => {
                if let Some(tile) = tiles.take(node) {
                    lowering.tile(tile, &tiles);
                }
                lowering.dot(node);
            }
        }
    }
    let results: Vec<u32> = flow.results.iter().map(|&node| lowering.slot(node)).collect();
    lowering.stream.words.push(Kind::Stop as u32);
    lowering.stream.words.extend(&results);
    let (mut words, n_slots) = lowering.stream.finish(flow.n_inputs);
    let results = words.split_off(words.len() - results.len());
    Code { words, constants: flow.constants().iter().map(|&c| T::from_f64(c)).collect(), n_slots, results }
}

struct Lowering<'a> {
    flow: &'a Flow,
    stream: Stream,
    /// For each node, where it is. For one in a tile that has not been reached yet, where its products' sum is.
    slots: Vec<u32>,
    /// The terms of the dot product at hand, as words.
    values: Vec<u32>,
    weighted: Vec<[u32; 2]>,
    products: Vec<[u32; 2]>,
}

impl Lowering<'_> {
    /// Ends an instruction with the slot of `node`.
    #[inline(always)]
    fn write(&mut self, node: u32) {
        self.slots[node as usize] = self.stream.registers(1);
        self.stream.words.push(first_write(self.slots[node as usize]));
    }

    /// A constant is put in a slot when first asked for, so call this between instructions.
    fn slot(&mut self, node: u32) -> u32 {
        if self.slots[node as usize] == NOWHERE {
            let c = self.flow.constant_index(node).expect("operands precede their node");
            self.stream.words.extend([Kind::Splat as u32, c]);
            self.write(node);
        }
        self.slots[node as usize]
    }

    fn apply(&mut self, node: u32, op: Op, head: &[u32]) {
        let args = self.flow.args(node);
        args.iter().for_each(|&arg| _ = self.slot(arg));
        self.stream.words.extend(head);
        self.stream.words.extend(op.arity().is_none().then_some(args.len() as u32));
        self.stream.words.extend(args.iter().map(|&arg| self.slots[arg as usize]));
        let mut own = self.flow.kind(node).n_results(args.len());
        if op.arity().is_none() {
            own -= args.len();
            let row = self.stream.row(args.len());
            self.stream.words.push(row);
            self.slots[node as usize + own..][..args.len()].iter_mut().zip(row..).for_each(|(slot, at)| *slot = at);
        }
        (node..node + own as u32).for_each(|result| self.write(result));
    }

    fn tile(&mut self, Tile { rows, nodes, constant }: Tile, tiles: &Tiles) {
        let (columns, n) = (4 / rows, tiles.factors(nodes[0], 0).len());
        self.stream.words.extend([Kind::Tile as u32, rows as u32, constant.into(), n as u32]);
        let (start, step) = (self.stream.words.len(), rows + columns);
        self.stream.words.resize(start + n * step, 0);
        for k in 0..step {
            let (node, side) = if k < rows { (nodes[k * columns], 0) } else { (nodes[k - rows], 1) };
            for (word, &factor) in
                self.stream.words[start + k..].iter_mut().step_by(step).zip(tiles.factors(node, side))
            {
                *word = self.flow.constant_index(factor).unwrap_or(self.slots[factor as usize]);
            }
        }
        nodes.into_iter().for_each(|node| self.write(node));
    }

    fn dot(&mut self, node: u32) {
        let (flow, tiled) = (self.flow, self.slots[node as usize] != NOWHERE);
        let (nothing, minus_one) = (flow::NOTHING, flow.constant_index(flow.minus_one).unwrap_or_default());
        let mut constant = nothing;
        self.values.clear();
        self.weighted.clear();
        self.products.clear();
        self.values.extend(tiled.then_some(self.slots[node as usize]));
        for &[a, b] in flow.args(node).as_chunks::<2>().0.iter().filter(|term| !tiled || flow.is_unit(term[1])) {
            match (flow.constant_index(a), flow.constant_index(b)) {
                (None, None) => self.products.push([self.slots[a as usize], self.slots[b as usize]]),
                (None, Some(_)) if b == flow.one => self.values.push(self.slots[a as usize]),
                (None, Some(c)) => self.weighted.push([self.slots[a as usize], c]),
                (Some(c), Some(_)) if b == flow.one && constant == nothing => constant = c,
                (Some(c), _) => {
                    let slot = self.slot(b);
                    self.weighted.push([slot, c]);
                }
            }
        }

        let words = &mut self.stream.words;
        match (&self.values[..], &self.weighted[..], &self.products[..], constant == nothing) {
            (&[a], [], [], true) => return self.slots[node as usize] = a,
            (&[a, b], [], [], true) => words.extend([Kind::Add as u32, a, b]),
            (&[a], &[[b, c]], [], true) if c == minus_one => words.extend([Kind::Sub as u32, a, b]),
            (&[d], &[[a, c]], [], true) => words.extend([Kind::ScaleAdd as u32, a, c, d]),
            ([], [], &[[a, b]], true) => words.extend([Kind::Mul as u32, a, b]),
            (&[d], [], &[[a, b]], true) => words.extend([Kind::MulAdd as u32, a, b, d]),
            ([], &[[a, c]], [], _) => words.extend([Kind::Affine as u32, a, c, constant]),
            (values, weighted, products, _) => {
                let counts = [values.len(), weighted.len(), products.len()].map(|n| n as u32);
                words.extend([Kind::Polynomial as u32, constant, counts[0], counts[1], counts[2]]);
                [values, weighted.as_flattened(), products.as_flattened()].iter().for_each(|part| words.extend(*part));
            }
        }
        self.write(node);
    }
}
