//! The instructions for groups of nodes. They run *across* with a node in each lane, or *along* with a term in each.

mod along;
mod dots;

use std::ops::Range;

use super::operands::{Nodes, Operands};
use super::{MOST_LANES, Shape};
use crate::backend::flow::Instruction;
use crate::backend::stream::first_write;
use crate::ir::op::Op;
use dots::Dots;

/// Instructions wait until they have this many words, so that the gathers before them form one run too.
const HELD_WORDS: usize = 256;

pub struct Assembler<'a> {
    pub operands: Operands<'a>,
    /// Instructions that wait, and their shape and count.
    held: Vec<u32>,
    run: Option<(Shape, u32)>,
    /// The instruction being written.
    words: Vec<u32>,
    dots: Dots,
    use_tiles: bool,
}

/// The operands of the nodes of a group.
pub struct Table<'a> {
    rows: [&'a [u32]; MOST_LANES],
    len: usize,
    columns: [Nodes; 2],
}

impl<'a> Table<'a> {
    #[inline(always)]
    pub fn new(operands: &Operands<'a>, nodes: &[u32]) -> Self {
        let mut rows: [&[u32]; MOST_LANES] = [&[]; MOST_LANES];
        rows.iter_mut().zip(nodes).for_each(|(args, &node)| *args = operands.flow.args(node));
        Table { rows, len: nodes.len(), columns: [[0; MOST_LANES]; 2] }
    }

    /// Operand `k` of each.
    #[inline(always)]
    pub fn column(&mut self, k: usize) -> &[u32] {
        self.columns[0].iter_mut().zip(&self.rows[..self.len]).for_each(|(node, args)| *node = args[k]);
        &self.columns[0][..self.len]
    }

    /// Operands `k` and `k + 1` of each.
    #[inline(always)]
    fn columns(&mut self, k: usize) -> [&[u32]; 2] {
        let [left, right] = &mut self.columns;
        for (lane, args) in self.rows[..self.len].iter().enumerate() {
            (right[lane], left[lane]) = (args[k + 1], args[k]);
        }
        [&left[..self.len], &right[..self.len]]
    }
}

impl<'a> Assembler<'a> {
    pub fn new(operands: Operands<'a>, use_tiles: bool) -> Self {
        Assembler { operands, held: Vec::new(), run: None, words: Vec::new(), dots: Dots::default(), use_tiles }
    }

    /// Must come between an instruction and a gather, or machine code, that reads its results.
    #[inline(always)]
    pub fn flush(&mut self) {
        if let Some((shape, count)) = self.run.take() {
            self.operands.begin(shape, count);
            self.operands.stream.words.append(&mut self.held);
        }
    }

    /// Ends the instruction in `words`.
    fn end(&mut self, shape: Shape) {
        if self.run.is_some_and(|(last, _)| last != shape) || self.held.len() > HELD_WORDS {
            self.flush();
        }
        self.run.get_or_insert((shape, 0)).1 += 1;
        self.held.append(&mut self.words);
    }

    /// Result `k` of the nodes goes in the lanes from `first` on.
    fn assign(&mut self, nodes: &[u32], k: usize, first: u32) {
        nodes.iter().zip(first..).for_each(|(&node, slot)| self.operands.slots[node as usize + k] = slot);
    }

    /// A row of `n` vectors, after a gap: the spare lanes of an operand must not reach a row that is being written.
    fn row(&mut self, n: usize) -> u32 {
        self.operands.stream.row(1 + n) + self.operands.width as u32
    }

    /// Groups of nodes that are alike, a node in each lane. The results of one group follow those of the last.
    pub fn across(&mut self, nodes: &[u32], groups: &[Range<usize>]) {
        let Some(first) = groups.first() else { return };
        let (flow, width, n) =
            (self.operands.flow, self.operands.width, self.operands.flow.args(nodes[first.start]).len());
        // Their shape, how many results they have before their row, and whether they have a row.
        let (shape, own, has_row) = match flow.instruction(nodes[first.start]) {
            Instruction::Dot { terms, .. } => return self.dots_across(nodes, groups, terms.len()),
            Instruction::Unary { op, .. } => (Shape::Apply { op, n: 1 }, 2, false),
            Instruction::Binary { op, .. } => (Shape::Apply { op, n: 2 }, 1, false),
            Instruction::Select { .. } => (Shape::Apply { op: Op::Where, n: 3 }, 1, false),
            Instruction::Pullback { op, .. } => (Shape::Pullback { op }, 2, false),
            Instruction::Shares { terms, .. } => (Shape::Shares { terms: terms.len() as u32 }, terms.len(), false),
            Instruction::Row { op, y, .. } => (Shape::Apply { op, n: n as u32 }, usize::from(y.is_some()), true),
        };
        let results = [0, 1, 2, 3].map(|k| self.operands.stream.registers(if k < own { groups.len() } else { 0 }));
        for (i, group) in groups.iter().enumerate() {
            let nodes = &nodes[group.clone()];
            let mut table = Table::new(&self.operands, nodes);
            (0..n).for_each(|k| self.words.push(self.operands.vector(table.column(k))));
            if has_row {
                let row = self.row(n);
                self.words.push(row);
                (0..n).for_each(|k| self.assign(nodes, own + k, row + (k * width) as u32));
            }
            for (k, first) in results[..own].iter().map(|first| first + (i * width) as u32).enumerate() {
                self.words.push(first_write(first));
                self.assign(nodes, k, first);
            }
            self.end(shape);
        }
    }

    /// Dot products one by one as scalars, with their results side by side. This serves where there is no machine code.
    pub fn scalar_dots(&mut self, nodes: &[u32]) {
        let (flow, width) = (self.operands.flow, self.operands.width);
        let first = self.operands.stream.registers(nodes.len().div_ceil(width));
        self.assign(nodes, 0, first);
        for (i, &node) in nodes.iter().enumerate() {
            let args = flow.args(node);
            let (terms, is_sum) = (args.len() as u32 / 2, args.as_chunks().0.iter().all(|&[_, b]| b == flow.one));
            let factors = args.iter().step_by(1 + usize::from(is_sum));
            self.words.extend(factors.map(|&factor| self.operands.scalar(factor)));
            self.words.push(if i % width == 0 { first_write(first + i as u32) } else { first + i as u32 });
            self.end(if is_sum { Shape::Sums { terms } } else { Shape::Products { terms } });
        }
    }

    /// An op with a row, whose terms fill the vectors.
    pub fn lone(&mut self, node: u32, op: Op) {
        let (args, width) = (self.operands.flow.args(node), self.operands.width);
        self.words.extend(args.chunks(width).map(|terms| self.operands.vector(terms)));
        let (row, value) = (self.row(args.len().div_ceil(width)), self.operands.stream.registers(1));
        self.words.extend([row, first_write(value)]);
        self.assign(&[node], 0, value);
        let skipped = usize::from(op != Op::Softmax);
        (0..args.len()).for_each(|k| self.assign(&[node], skipped + k, row + k as u32));
        self.end(Shape::Lone { op, terms: args.len() as u32 });
    }
}
