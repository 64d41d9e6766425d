//! The instructions for groups of nodes.

use std::ops::Range;

use super::operands::{Lie, Nodes, Operand, Operands};
use super::{MOST_LANES, Shape};
use crate::backend::flow::Instruction;
use crate::backend::stream::first_write;
use crate::ir::op::Op;

/// Instructions wait until they have this many words, so that the gathers before them form one run too.
const HELD_WORDS: usize = 256;

pub struct Assembler<'a> {
    pub operands: Operands<'a>,
    /// Instructions that wait, and their shape and count.
    held: Vec<u32>,
    run: Option<(Shape, u32)>,
    /// The two parts of the instruction being written.
    head: Vec<u32>,
    tail: Vec<u32>,
    /// The words of groups of dot products that have the same scalars, and how many groups they are.
    sharing: (Vec<u32>, usize),
}

impl<'a> Assembler<'a> {
    pub fn new(operands: Operands<'a>) -> Self {
        Assembler {
            operands,
            held: Vec::new(),
            run: None,
            head: Vec::new(),
            tail: Vec::new(),
            sharing: (Vec::new(), 0),
        }
    }

    /// Must come between an instruction and one that reads its results.
    pub fn flush(&mut self) {
        if let Some((shape, count)) = self.run.take() {
            self.operands.begin(shape, count);
            self.operands.stream.words.append(&mut self.held);
        }
    }

    /// Ends the instruction in `head` and `tail`.
    fn end(&mut self, shape: Shape) {
        if self.run.is_some_and(|(last, _)| last != shape) || self.held.len() > HELD_WORDS {
            self.flush();
        }
        self.run.get_or_insert((shape, 0)).1 += 1;
        self.held.append(&mut self.head);
        self.held.append(&mut self.tail);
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
        let (flow, width) = (self.operands.flow, self.operands.width);
        let (instruction, n) = (flow.instruction(nodes[first.start]), flow.args(nodes[first.start]).len());
        let results = [(); 2].map(|()| self.operands.stream.registers(groups.len()));
        for (i, group) in groups.iter().enumerate() {
            let (nodes, results) = (&nodes[group.clone()], results.map(|first| first + (i * width) as u32));
            let mut args: [&[u32]; MOST_LANES] = [&[]; MOST_LANES];
            args.iter_mut().zip(nodes).for_each(|(args, &node)| *args = flow.args(node));
            let column = |k: usize| {
                let mut column: Nodes = [0; MOST_LANES];
                column.iter_mut().zip(&args[..nodes.len()]).for_each(|(node, args)| *node = args[k]);
                column
            };
            // Its shape, how many results it has before its row, and whether it has a row.
            let (shape, own, has_row) = match instruction {
                Instruction::Dot { terms, .. } => {
                    for k in 0..terms.len() {
                        self.term(&column(2 * k)[..nodes.len()], &column(2 * k + 1)[..nodes.len()]);
                    }
                    self.tail.push(first_write(results[0]));
                    self.assign(nodes, 0, results[0]);
                    self.end_dots();
                    continue;
                }
                Instruction::Unary { op, .. } => (Shape::Apply { op, n: 1 }, 2, false),
                Instruction::Binary { op, .. } => (Shape::Apply { op, n: 2 }, 1, false),
                Instruction::Select { .. } => (Shape::Apply { op: Op::Where, n: 3 }, 1, false),
                Instruction::Pullback { op, .. } => (Shape::Pullback { op }, 2, false),
                Instruction::Row { op, y, .. } => (Shape::Apply { op, n: n as u32 }, usize::from(y.is_some()), true),
            };
            for k in 0..n {
                self.head.push(self.operands.vector(&column(k)[..nodes.len()]));
            }
            if has_row {
                let row = self.row(n);
                self.head.push(row);
                (0..n).for_each(|k| self.assign(nodes, own + k, row + (k * width) as u32));
            }
            for (k, &first) in results[..own].iter().enumerate() {
                self.head.push(first_write(first));
                self.assign(nodes, k, first);
            }
            self.end(shape);
        }
        self.end_sharing();
    }

    /// Ends a group of dot products. One with only scalars for second factors waits for more with the same.
    fn end_dots(&mut self) {
        let (words, count) = (&self.sharing.0, self.sharing.1);
        let scalars = |words: &[u32], k: usize| words[2 * k + 1];
        let (n, m) = (self.head.len() / 2, self.tail.len() / 2);
        let alike = count > 0
            && words.len() == count * self.tail.len()
            && (0..m).all(|k| scalars(words, k) == scalars(&self.tail, k));
        if count > 0 && (n > 0 || count == 4 || !alike) {
            let parts = (std::mem::take(&mut self.head), std::mem::take(&mut self.tail));
            self.end_sharing();
            (self.head, self.tail) = parts;
        }
        if n > 0 || m < 3 {
            return self.end(Shape::Across { products: n as u32, weighted: m as u32 });
        }
        self.sharing.0.append(&mut self.tail);
        self.sharing.1 += 1;
    }

    fn end_sharing(&mut self) {
        let (words, count) = (&mut self.sharing.0, std::mem::take(&mut self.sharing.1));
        let Some(length) = words.len().checked_div(count) else { return };
        if count == 1 {
            self.tail.append(words);
            return self.end(Shape::Across { products: 0, weighted: length as u32 / 2 });
        }
        for k in (0..length).step_by(2) {
            self.head.extend(words[..length].get(k + 1));
            self.head.extend(words[k..].iter().step_by(length));
        }
        words.clear();
        self.end(Shape::Shared { sums: count as u32, terms: length as u32 / 2 });
    }

    /// One term of a dot product in each lane.
    fn term(&mut self, left: &[u32], right: &[u32]) {
        match (self.operands.operand(left), self.operands.operand(right)) {
            (Operand::Vector(a), Operand::Vector(b)) => self.head.extend([a, b]),
            (Operand::Vector(a), Operand::Scalar(s)) | (Operand::Scalar(s), Operand::Vector(a)) => {
                self.tail.extend([a, s]);
            }
            (Operand::Scalar(_), Operand::Scalar(s)) => self.tail.extend([self.operands.vector(left), s]),
        }
    }

    /// How many of the first terms of a dot product are worth a vector, or 0.
    pub fn chunk(&self, args: &[u32]) -> usize {
        let (terms, width) = (args.len() / 2, self.operands.width);
        let least = width.min(4);
        if terms < least {
            return 0;
        }
        let run = |side: usize| {
            let lie = |k: usize| self.operands.lie(args[2 * k - 2 + side], args[2 * k + side]);
            let first = lie(1);
            if first == Lie::Apart { 1 } else { 1 + (1..terms.min(width)).take_while(|&k| lie(k) == first).count() }
        };
        let (left, right) = (run(0), run(1));
        if left.min(right) >= least { left.min(right) } else { 0 }
    }

    /// Dot products one by one, with their results side by side.
    pub fn along(&mut self, nodes: &[u32]) {
        let (flow, width) = (self.operands.flow, self.operands.width);
        let first = self.operands.stream.registers(nodes.len().div_ceil(width));
        self.assign(nodes, 0, first);
        for (i, &node) in nodes.iter().enumerate() {
            let mut args = flow.args(node);
            let sum = args.as_chunks().0.iter().all(|&[_, b]| b == flow.one);
            // A short sum ends sooner as scalars than the lanes of a vector are added up.
            let long = args.len() / 2 >= if sum { 10 } else { 6 };
            while !args.is_empty() {
                let count = if long { self.chunk(args) } else { 0 };
                if count == 0 {
                    self.tail.extend([self.operands.scalar(args[0]), self.operands.scalar(args[1])]);
                } else {
                    self.head.push(count as u32);
                    for side in 0..2 {
                        let mut nodes: Nodes = [0; MOST_LANES];
                        (0..count).for_each(|k| nodes[k] = args[2 * k + side]);
                        self.head.push(self.operands.vector(&nodes[..count]));
                    }
                }
                args = &args[2 * count.max(1)..];
            }
            let (n, m) = (self.head.len() / 3, self.tail.len() / 2);
            if n == 0 && sum {
                (0..m).for_each(|k| self.tail[k] = self.tail[2 * k]);
                self.tail.truncate(m);
            }
            self.tail.push(if i % width == 0 { first_write(first + i as u32) } else { first + i as u32 });
            self.end(match (n as u32, m as u32) {
                (0, terms) if sum => Shape::Sums { terms },
                (0, terms) => Shape::Products { terms },
                (chunks, terms) => Shape::Along { chunks, terms },
            });
        }
    }

    /// An op with a row, whose terms fill the vectors.
    pub fn lone(&mut self, node: u32, op: Op) {
        let (args, width) = (self.operands.flow.args(node), self.operands.width);
        for terms in args.chunks(width) {
            self.head.push(self.operands.vector(terms));
        }
        let (row, value) = (self.row(args.len().div_ceil(width)), self.operands.stream.registers(1));
        self.head.extend([row, first_write(value)]);
        self.assign(&[node], 0, value);
        let skipped = usize::from(op != Op::Softmax);
        (0..args.len()).for_each(|k| self.assign(&[node], skipped + k, row + k as u32));
        self.end(Shape::Lone { op, terms: args.len() as u32 });
    }
}
