//! The shortest instruction for each node. Constants are scalars in a table, and need no slot.

use super::tiles::{Tile, Tiles};
use super::{Code, Head, Kind};
use crate::backend::Frame;
use crate::backend::flow::{self, Flow, Instruction};
use crate::backend::stream::{Stream, first_write};
use crate::ir::op::Op;
use crate::maths::lanes::Real;
use crate::techniques::Techniques;

const NOWHERE: u32 = u32::MAX;

/// The first word of an instruction that names no op.
fn head(kind: Kind) -> u32 {
    Head::of(kind, Op::Dot).word()
}

pub fn lower<T: Real>(flow: &Flow, on: Techniques) -> Code<T> {
    let mut slots = vec![NOWHERE; flow.len()];
    slots.iter_mut().take(flow.n_inputs).zip(0..).for_each(|(slot, input)| *slot = input);
    let stream = Stream::new(1, 2 * flow.operands().len(), on.recycle);
    let (constants, (values, weighted, products)) = (flow.constants().to_vec(), Default::default());
    let mut lowering = Lowering { flow, stream, slots, constants, values, weighted, products };
    let mut tiles = Tiles::new(flow, on.tiles);
    let apply = |op: Op| Head::of(Kind::Apply, op);
    for instruction in flow.instructions() {
        match instruction {
            Instruction::Dot { terms, y } => {
                if let Some(tile) = tiles.take(y) {
                    lowering.tile(tile);
                }
                lowering.dot(terms, y);
            }
            Instruction::Unary { op, a, y, slope } => lowering.apply(apply(op), &[a], None, &[y, slope]),
            Instruction::Binary { op, a, b, y } => lowering.apply(apply(op), &[a, b], None, &[y]),
            Instruction::Select { condition, then, otherwise, y } => {
                lowering.apply(apply(Op::Where), &[condition, then, otherwise], None, &[y])
            }
            Instruction::Pullback { op, a, b, y, g, shares } => {
                lowering.apply(Head::of(Kind::Pullback, op), &[a, b, y, g], None, &shares)
            }
            Instruction::Shares { terms, first } => {
                let head = Head { rows: terms.len() as u8, ..Head::of(Kind::Pullback, Op::Softmax) };
                lowering.apply(head, terms.as_flattened(), None, &[0, 1, 2, 3].map(|k| first + k)[..terms.len()])
            }
            Instruction::Row { op, terms, y, row } => lowering.apply(apply(op), terms, Some(row), y.as_slice()),
        }
    }
    let results: Vec<u32> = flow.results.iter().map(|&node| lowering.slot(node)).collect();
    lowering.stream.words.push(head(Kind::Stop));
    lowering.stream.words.extend(&results);
    let (mut words, end) = lowering.stream.finish(flow.n_inputs).expect("the size of a graph is limited");
    let results = words.split_off(words.len() - results.len());
    let frame = Frame { first: flow.n_inputs, constants: Vec::new(), end, results };
    Code { words, constants: lowering.constants.into_iter().map(T::from_f64).collect(), frame }
}

struct Lowering<'a> {
    flow: &'a Flow,
    stream: Stream,
    /// For each node, where it is. For one in a tile that has not been reached yet, where its products' sum is.
    slots: Vec<u32>,
    /// The flow's, and then those of each tile in the order in which it reads them.
    constants: Vec<f64>,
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
            self.stream.words.extend([head(Kind::Splat), c]);
            self.write(node);
        }
        self.slots[node as usize]
    }

    fn apply(&mut self, head: Head, operands: &[u32], row: Option<u32>, results: &[u32]) {
        operands.iter().for_each(|&node| _ = self.slot(node));
        self.stream.words.push(head.word());
        self.stream.words.extend(row.map(|_| operands.len() as u32));
        self.stream.words.extend(operands.iter().map(|&node| self.slots[node as usize]));
        if let Some(row) = row {
            let first = self.stream.row(operands.len());
            self.stream.words.push(first);
            self.slots[row as usize..][..operands.len()].iter_mut().zip(first..).for_each(|(slot, at)| *slot = at);
        }
        results.iter().for_each(|&node| self.write(node));
    }

    fn tile(&mut self, Tile { nodes, rows, columns, constant }: Tile) {
        let (head, n) = (Head { kind: Kind::Tile, op: Op::Dot, rows: rows.len() as u8, constant }, rows[0].len());
        let words = &mut self.stream.words;
        words.extend([head.word(), columns.len() as u32, n as u32]);
        words.extend(constant.then_some(self.constants.len() as u32));
        for k in 0..n {
            if constant {
                self.constants.extend(rows.iter().map(|row| self.flow.constant(row[k]).expect("it is a constant")));
            } else {
                words.extend(rows.iter().map(|row| self.slots[row[k] as usize]));
            }
            words.extend(columns.iter().map(|column| self.slots[column[k] as usize]));
        }
        nodes[..rows.len()].iter().flat_map(|row| &row[..columns.len()]).for_each(|&node| self.write(node));
    }

    fn dot(&mut self, terms: &[[u32; 2]], node: u32) {
        let (flow, tiled) = (self.flow, self.slots[node as usize] != NOWHERE);
        let (minus_zero, minus_one) = (flow::MINUS_ZERO, flow.constant_index(flow.minus_one).unwrap_or_default());
        let mut constant = minus_zero;
        self.values.clear();
        self.weighted.clear();
        self.products.clear();
        self.values.extend(tiled.then_some(self.slots[node as usize]));
        for &[a, b] in terms.iter().filter(|term| !tiled || flow.is_unit(term[1])) {
            match (flow.constant_index(a), flow.constant_index(b)) {
                (None, None) => self.products.push([self.slots[a as usize], self.slots[b as usize]]),
                (None, Some(_)) if b == flow.one => self.values.push(self.slots[a as usize]),
                (None, Some(c)) => self.weighted.push([self.slots[a as usize], c]),
                (Some(c), Some(_)) if b == flow.one && constant == minus_zero => constant = c,
                (Some(c), _) => {
                    let slot = self.slot(b);
                    self.weighted.push([slot, c]);
                }
            }
        }

        let words = &mut self.stream.words;
        match (&self.values[..], &self.weighted[..], &self.products[..], constant == minus_zero) {
            (&[a], [], [], true) => return self.slots[node as usize] = a,
            (&[a, b], [], [], true) => words.extend([head(Kind::Add), a, b]),
            (&[a], &[[b, c]], [], true) if c == minus_one => words.extend([head(Kind::Sub), a, b]),
            (&[d], &[[a, c]], [], true) => words.extend([head(Kind::ScaleAdd), a, c, d]),
            ([], [], &[[a, b]], true) => words.extend([head(Kind::Mul), a, b]),
            (&[d], [], &[[a, b]], true) => words.extend([head(Kind::MulAdd), a, b, d]),
            ([], &[[a, c]], [], _) => words.extend([head(Kind::Affine), a, c, constant]),
            (values, weighted, products, _) => {
                let counts = [values.len(), weighted.len(), products.len()].map(|n| n as u32);
                words.extend([head(Kind::Polynomial), constant, counts[0], counts[1], counts[2]]);
                [values, weighted.as_flattened(), products.as_flattened()].iter().for_each(|part| words.extend(*part));
            }
        }
        self.write(node);
    }
}
