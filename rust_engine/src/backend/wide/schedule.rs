//! How each node runs: in a lane beside others of its role, with its own terms in the lanes, or as a scalar.

use std::ops::Range;

use super::assemble::{Assembler, Table};
use super::cost;
use super::layout::{Layout, SAMPLES, Strides, samples};
use super::levels::{Key, Levels};
use super::operands::Operands;
use crate::backend::flow::{Flow, Instruction, Kind};
use crate::census::{Event, count};
use crate::techniques::Techniques;

/// A dot product with fewer terms never runs along them.
const SHORTEST_ALONG: usize = 3;
/// Machine code passes the terms of such a softmax or reduction in registers.
const LONGEST_SCALAR_ROW: usize = 4;

/// With `on.jit`, scalars are left to machine code.
pub fn schedule(operands: Operands, on: Techniques) -> Operands {
    let (flow, mut levels, mut asm) =
        (operands.flow, Levels::new(operands.flow, on), Assembler::new(operands, on.tiles));
    let middle = flow.n_forward.min(flow.len() as u32);
    for pass in [0..middle, middle..flow.len() as u32] {
        if on.jit && levels.is_irregular {
            // The forward pass has the slopes, so only dot products are left.
            count(Event::Irregular);
            flow.computed_in(pass).for_each(|node| asm.operands.leave(node));
            continue;
        }
        levels.sort(pass);
        let (width, uses, (layout, groups, rest, long)) = (asm.operands.width, &levels.uses, Default::default());
        Scheduler { flow, width, on, asm: &mut asm, uses, layout, groups, rest, long }.pass(&levels);
    }
    asm.operands
}

struct Scheduler<'a, 'b> {
    flow: &'a Flow,
    width: usize,
    on: Techniques,
    asm: &'b mut Assembler<'a>,
    uses: &'b [u8],
    layout: Layout,
    groups: Vec<Range<usize>>,
    /// The nodes of this level and kind that are in no group with their role, but for the dot products that are `long`.
    rest: Vec<u32>,
    long: Vec<u32>,
}

impl Scheduler<'_, '_> {
    fn pass(&mut self, levels: &Levels) {
        let (flow, mut role) = (self.flow, Vec::new());
        for level in levels.iter() {
            for of_kind in level.chunk_by(Key::same_kind) {
                if self.on.jit && levels.is_irregular {
                    self.rest.extend(of_kind.iter().map(|key| key.node()));
                } else if self.on.jit && self.on.choose && self.are_slight(of_kind) {
                    of_kind.iter().for_each(|key| self.asm.operands.leave(key.node()));
                    continue;
                } else {
                    for keys in of_kind.chunk_by(|a, b| a.same_role(b, flow)) {
                        role.clear();
                        role.extend(keys.iter().map(|key| key.node()));
                        self.role(&mut role);
                    }
                }
                self.rest();
            }
            self.asm.flush();
        }
    }

    fn cost_alone(&self, node: u32) -> f32 {
        cost::alone(self.flow.kind(node), self.flow.args(node).len(), self.on.jit)
    }

    /// Whether the nodes cost so little in machine code that no vector could gain anything.
    fn are_slight(&self, keys: &[Key]) -> bool {
        let mut total = 0.0;
        keys.iter().all(|key| {
            total += self.cost_alone(key.node());
            total < cost::DISPATCH + cost::SWITCH
        })
    }

    /// What vector instructions must save on nodes like this one, to be worth running in place of machine code.
    fn threshold(&self, node: u32) -> f32 {
        if !(self.on.jit && self.on.choose) {
            return f32::NEG_INFINITY;
        }
        let args = self.flow.args(node);
        let switches = samples(args.len()).any(|k| self.asm.operands.is_pending(args[k]));
        cost::DISPATCH + if switches { cost::SWITCH } else { 0.0 }
    }

    /// What a group costs with a node in each lane.
    fn cost_across(&self, nodes: &[u32]) -> f32 {
        let (n, mut table) = (self.flow.args(nodes[0]).len(), Table::new(&self.asm.operands, nodes));
        let price = |k: usize| {
            let column = table.column(k);
            self.asm.operands.price(column, self.uses[column[0] as usize])
        };
        let operands = samples(n).map(price).sum::<f32>() * n as f32 / n.min(SAMPLES) as f32;
        match self.flow.kind(nodes[0]) {
            Kind::Dot => operands + 1.0 + cost::VECTOR_TERM * (n / 2) as f32,
            kind => operands + cost::of_op(kind, n).1,
        }
    }

    fn cost_along(&self, node: u32) -> f32 {
        let is_long = self.flow.kind(node) == Kind::Dot && self.flow.args(node).len() >= 2 * SHORTEST_ALONG;
        if is_long { self.asm.cost_along(node, self.uses) } else { f32::INFINITY }
    }

    /// Runs the nodes of one role that are worth a vector, and leaves the others to `rest`.
    fn role(&mut self, nodes: &mut Vec<u32>) {
        let (dots, alone) = (self.flow.kind(nodes[0]) == Kind::Dot, self.cost_alone(nodes[0]));
        let by_role = self.on.layout && nodes.len() > 1;
        let is_dense = by_role && self.layout.arrange(nodes, &self.asm.operands);
        let (mut start, mut saving, mut last_choice, before) = (0, 0.0, None, self.rest.len());
        // A scalar among many vectors is a stray, which later ops have to fetch.
        let (along, stray) = (self.cost_along(nodes[0]), if nodes.len() >= 4 * self.width { cost::STRAY } else { 0.0 });
        self.groups.clear();
        while start < nodes.len() {
            let streak = match (is_dense, by_role) {
                (true, _) => (self.width.min(nodes.len() - start), Strides::default()),
                (_, true) => self.layout.streak(start, 1, self.width),
                _ => (1, Strides::default()),
            };
            let (group, lanes) = (start..start + streak.0, streak.0 as f32);
            let across = match last_choice {
                // One that is left over costs about as much in a vector, where it stays with the others.
                _ if streak.0 == 1 => {
                    let follows = self.groups.last().is_some_and(|last| last.end == start && last.len() == self.width);
                    (follows && dots).then_some(alone)
                }
                Some((last, across)) if last == streak => across,
                _ => {
                    let cost = self.cost_across(&nodes[group.clone()]);
                    // An op with few beside it may find more in `rest`.
                    let is_full = 2 * streak.0 >= self.width || streak.1.n_apart() == 0 && group.end == nodes.len();
                    let is_best = if dots { cost < lanes * along.min(alone + stray) } else { is_full };
                    last_choice.insert((streak, is_best.then_some(cost))).1
                }
            };
            start = group.end;
            saving += across.map_or(lanes * (alone - along).max(0.0), |across| lanes * (alone + stray) - across);
            match across {
                Some(_) => self.groups.push(group),
                None if along < alone => self.long.extend(&nodes[group]),
                None => self.rest.extend(&nodes[group]),
            }
        }
        if saving > self.threshold(nodes[0]) {
            self.asm.across(nodes, &self.groups);
            if 2 * self.long.len() >= self.width {
                self.asm.along(&self.long);
                self.long.clear();
            }
            if dots && !self.on.jit && 2 * (self.rest.len() - before) >= self.width {
                self.asm.scalar_dots(&self.rest[before..]);
                self.rest.truncate(before);
            }
        } else {
            let n_long = nodes.len() - (self.rest.len() - before) - self.groups.iter().map(Range::len).sum::<usize>();
            self.long.truncate(self.long.len() - n_long);
            self.rest.truncate(before);
            self.rest.extend(nodes.iter());
        }
    }

    /// Short dot products run as scalars, as gathering costs more than they do. Other ops are gathered into vectors.
    fn rest(&mut self) {
        self.asm.write_dots();
        if !self.long.is_empty() {
            self.asm.along(&self.long);
            self.long.clear();
        }
        let (flow, mut rest) = (self.flow, std::mem::take(&mut self.rest));
        match rest.first().map(|&node| flow.kind(node)) {
            None => {}
            Some(Kind::Dot) if self.on.jit => rest.iter().for_each(|&node| self.asm.operands.leave(node)),
            Some(Kind::Dot) => self.asm.scalar_dots(&rest),
            _ => {
                rest.chunk_by(|&a, &b| flow.args(a).len() == flow.args(b).len()).for_each(|nodes| self.gathered(nodes))
            }
        }
        rest.clear();
        self.rest = rest;
    }

    /// Like ops of any roles.
    fn gathered(&mut self, nodes: &[u32]) {
        let (n, width, mut end) = (self.flow.args(nodes[0]).len(), self.width, nodes.len());
        let row = if let Instruction::Row { op, .. } = self.flow.instruction(nodes[0]) { Some(op) } else { None };
        if row.is_some() && end % width * (n.div_ceil(width) + 1) < n {
            end -= end % width;
        }
        let saving = || {
            end as f32 * self.cost_alone(nodes[0])
                - end.div_ceil(width) as f32 * self.cost_across(&nodes[..end.min(width)])
        };
        if end > 0 && saving() <= self.threshold(nodes[0]) {
            end = 0;
        }
        for &node in &nodes[end..] {
            match row {
                Some(op) if n > LONGEST_SCALAR_ROW.max(width / 2) || !self.on.jit => self.asm.lone(node, op),
                _ => self.asm.operands.leave(node),
            }
        }
        self.groups.clear();
        self.groups.extend((0..end).step_by(width).map(|start| start..end.min(start + width)));
        self.asm.across(nodes, &self.groups);
    }
}
