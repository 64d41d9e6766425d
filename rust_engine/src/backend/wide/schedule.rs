//! Which nodes share a vector.
//!
//! Nodes run level by level, a node's level being one more than its operands'. Within a level, those that were
//! computed in the same way have one role: they are the elements of one array in the user's program, or the same
//! line in each turn of a loop. Keeping a role together and in order puts the next role's operands side by side,
//! where one load fetches them.

use std::ops::Range;

use super::MOST_LANES;
use super::assemble::Assembler;
use super::operands::{Lie, Operands};
use crate::backend::flow::{Flow, Instruction, Kind};
use crate::census::{Event, count};
use crate::ir::op::Op;
use crate::mix;

/// Costs are in rough cycles. A term of a dot product costs 1, be it of scalars or of vectors.
const GATHER_PER_LANE: f32 = 0.8;
const ADD_UP_LANES: f32 = 5.0;
/// How many operands of a node are looked at, to judge how all of them lie.
const SAMPLES: usize = 8;
/// The longest row for which a role is tried as a table, to be run down its columns.
const LONGEST_ROW: usize = 128;

type Lies = [Lie; SAMPLES];

/// Where the fields of a sort key start, from the top: the kind, the number of operands and the role. The node is last.
const KIND: u32 = 54;
const LENGTH: u32 = 45;
const ROLE: u32 = 29;
/// Stands for any number of operands that does not fit its field.
const LONG: u64 = (1 << (KIND - LENGTH)) - 1;
const NODE_MASK: u32 = (1 << ROLE) - 1;
/// Sums are a kind of their own, after the other dot products.
const SUM: u64 = Kind::CODES as u64;
const _: () = assert!(SUM < 1 << (u64::BITS - KIND));

pub fn schedule(operands: Operands, by_role: bool) -> Operands {
    let (flow, width) = (operands.flow, operands.width);
    let (asm, (keys, ends, uses)) = (Assembler::new(operands), sorted(flow, by_role));
    let mut scheduler = Scheduler { flow, width, asm, uses, groups: Vec::new(), rest: Vec::new() };
    let mut role = Vec::new();
    let node = |key: u64| (key as u32 & NODE_MASK).min(!key as u32 & NODE_MASK);
    for span in ends.windows(2) {
        for of_kind in keys[span[0] as usize..span[1] as usize].chunk_by(|a, b| a >> KIND == b >> KIND) {
            let length = |key: u64| flow.args(node(key)).len();
            let alike =
                |&a: &u64, &b: &u64| a >> ROLE == b >> ROLE && (a >> LENGTH & LONG < LONG || length(a) == length(b));
            for keys in of_kind.chunk_by(alike) {
                role.clear();
                role.extend(keys.iter().map(|&key| node(key)));
                if by_role { scheduler.role(&mut role) } else { scheduler.rest.extend(&role) }
            }
            scheduler.rest();
        }
        scheduler.asm.flush();
    }
    scheduler.asm.operands
}

/// A key for each node that is computed, in the order in which they run; where each level's keys end; and how often
/// each node is read, up to 255.
///
/// The backward pass meets the elements of an array last to first, so its nodes are complemented to put them in
/// order again.
fn sorted(flow: &Flow, by_role: bool) -> (Vec<u64>, Vec<u32>, Vec<u8>) {
    #[derive(Clone, Copy, Default)]
    struct Facts {
        level: u32,
        role: u32,
    }
    assert!(flow.len() <= NODE_MASK as usize / 2, "callers limit the size of a graph");
    let (mut facts, mut uses) = (vec![Facts::default(); flow.len()], vec![0u8; flow.len()]);
    facts[..flow.n_inputs].fill(Facts { level: 0, role: 1 });
    (facts[flow.one as usize].role, facts[flow.minus_one as usize].role) = (2, 3);
    let (mut unsorted, mut ends) = (Vec::with_capacity(flow.len()), vec![0; 2]);
    for node in flow.computed() {
        let (kind, args) = (flow.kind(node), flow.args(node));
        let is_sum = kind == Kind::Dot && args.as_chunks().0.iter().all(|&[_, b]| b == flow.one);
        let code = if is_sum { SUM } else { kind.code() as u64 };
        let (mut level, mut role) = (0, code);
        for &arg in args {
            let operand = facts[arg as usize];
            (level, role) = (level.max(operand.level), mix(role, operand.role.into()));
            uses[arg as usize] = uses[arg as usize].saturating_add(1);
        }
        let role = if by_role { (role >> 32) as u32 } else { 0 };
        // The results of a softmax are one array, but a value and its slope are not.
        facts[node as usize] = Facts { level: level + 1, role };
        if kind != Kind::Dot {
            let role = role ^ u32::from(kind != Kind::Apply(Op::Softmax));
            facts[node as usize..][1..kind.n_results(args.len())].fill(Facts { level: level + 1, role });
        }
        let order = if node < flow.n_forward { node } else { !node & NODE_MASK };
        let key =
            code << KIND | LONG.min(args.len() as u64) << LENGTH | u64::from(role >> 16) << ROLE | u64::from(order);
        unsorted.push((level, key));
        ends.resize(ends.len().max(level as usize + 3), 0);
        ends[level as usize + 2] += 1;
    }

    (1..ends.len()).for_each(|level| ends[level] += ends[level - 1]);
    let mut keys = vec![0; unsorted.len()];
    for (level, key) in unsorted {
        keys[ends[level as usize + 1] as usize] = key;
        ends[level as usize + 1] += 1;
    }
    ends.pop();
    ends.windows(2).for_each(|span| keys[span[0] as usize..span[1] as usize].sort_unstable());
    (keys, ends, uses)
}

struct Scheduler<'a> {
    flow: &'a Flow,
    width: usize,
    asm: Assembler<'a>,
    uses: Vec<u8>,
    groups: Vec<Range<usize>>,
    /// The nodes of this level and kind that are in no group with their role.
    rest: Vec<u32>,
}

/// The positions of the operands that are looked at: the first few and the last few.
fn samples(n: usize) -> impl Iterator<Item = usize> {
    (0..n.min(SAMPLES)).map(move |k| if k < SAMPLES / 2 || n < SAMPLES { k } else { n - SAMPLES + k })
}

fn n_apart(lies: Lies) -> usize {
    lies.iter().filter(|&&lie| lie == Lie::Apart).count()
}

impl Scheduler<'_> {
    fn lies(&self, a: u32, b: u32) -> Lies {
        let (a, b, mut lies) = (self.flow.args(a), self.flow.args(b), [Lie::Same; SAMPLES]);
        lies.iter_mut().zip(samples(a.len())).for_each(|(lie, k)| *lie = self.asm.operands.lie(a[k], b[k]));
        lies
    }

    /// For how many of every `step`th node, up to `most`, the operands that lie well at first go on doing so.
    fn streak(&self, nodes: &[u32], step: usize, most: usize) -> (usize, Lies) {
        let (most, mut first) = (most.min(nodes.len().div_ceil(step)), [Lie::Same; SAMPLES]);
        for k in 1..most {
            let lies = self.lies(nodes[(k - 1) * step], nodes[k * step]);
            if k == 1 {
                first = lies;
            } else if lies != first {
                if first.iter().zip(lies).any(|(&first, now)| first != Lie::Apart && now != first) {
                    return (k, first);
                } else if k == 2 {
                    return (1, first); // the first node is the end of one row, and the second starts the next
                }
            }
        }
        (most, first)
    }

    /// Reads a role as a table, and goes down its columns if their operands lie better than those of its rows.
    fn transpose(&self, nodes: &mut Vec<u32>) {
        let n = self.flow.args(nodes[0]).len().min(SAMPLES) as f32;
        let cost = |step: usize| {
            let (length, lies) = self.streak(nodes, step, 8 * self.width);
            let gathers = n_apart(lies) as f32 * GATHER_PER_LANE * self.width as f32;
            (n + gathers) * length.next_multiple_of(self.width) as f32 / length as f32
        };
        let (mut best, mut least) = (1, 0.8 * cost(1));
        let apart = n_apart(self.lies(nodes[0], nodes[1]));
        for step in 2..=LONGEST_ROW.min(nodes.len() / 4) {
            if least <= n {
                break;
            }
            if nodes.len().is_multiple_of(step) && n_apart(self.lies(nodes[0], nodes[step])) <= apart {
                let cost = cost(step);
                if cost < least {
                    (best, least) = (step, 0.9 * cost);
                }
            }
        }
        if best > 1 {
            count(Event::Transposed);
            *nodes = (0..best).flat_map(|column| nodes[column..].iter().step_by(best).copied()).collect();
        }
    }

    /// What a group of dot products costs with one in each lane.
    fn cost_across(&self, nodes: &[u32]) -> f32 {
        let (n, operands) = (self.flow.args(nodes[0]).len(), &self.asm.operands);
        let gathers = samples(n).map(|k| {
            let column = &mut [0; MOST_LANES][..nodes.len()];
            column.iter_mut().zip(nodes).for_each(|(arg, &node)| *arg = self.flow.args(node)[k]);
            if operands.lie_of_all(column) != Lie::Apart || operands.find(column).is_some() {
                return 0.0;
            }
            let whole = GATHER_PER_LANE * nodes.len().next_multiple_of(self.width / 2) as f32 + 1.0;
            // The readers of a matrix's column, forward and backward, are likely to want the same vector.
            let sharers = if operands.is_column(column) { self.uses[column[0] as usize] / 2 } else { 1 };
            whole / f32::from(sharers.max(1))
        });
        1.0 + (n / 2) as f32 + gathers.sum::<f32>() * n as f32 / n.min(SAMPLES) as f32
    }

    /// What one dot product costs alone.
    fn cost_along(&self, node: u32) -> f32 {
        let args = self.flow.args(node);
        let terms = (args.len() / 2) as f32;
        match self.asm.chunk(args).max(self.asm.chunk(&args[2..])) {
            0 => terms + 0.5,
            count => (terms + 0.5).min(ADD_UP_LANES + 1.5 * (terms / count as f32).ceil()),
        }
    }

    /// Whether the node at `start` goes on as the full group before it does.
    fn ends_row(&self, nodes: &[u32], start: usize) -> bool {
        let full = self.groups.last().is_some_and(|last| *last == (start.wrapping_sub(self.width)..start));
        full && self.flow.args(nodes[start]).len() >= 6 && self.streak(&nodes[start - 2..], 1, 3).0 == 3
    }

    /// Runs the nodes of one role that are worth a vector, and leaves the others to `rest`.
    fn role(&mut self, nodes: &mut Vec<u32>) {
        if nodes.len() == 1 {
            return self.rest.push(nodes[0]);
        }
        if nodes.len() >= 8 {
            self.transpose(nodes);
        }
        let (dots, before) = (self.flow.kind(nodes[0]) == Kind::Dot, self.rest.len());
        let (mut start, mut verdict) = (0, None);
        self.groups.clear();
        while start < nodes.len() {
            let streak = self.streak(&nodes[start..], 1, self.width);
            let group = start..start + streak.0;
            let worthwhile = match verdict {
                // The last of a row costs as much alone as in a vector, which may share the row's scalars.
                _ if streak.0 == 1 => dots && start > 0 && self.ends_row(nodes, start),
                _ if !dots => 2 * streak.0 >= self.width || n_apart(streak.1) == 0 && streak.0 == nodes.len() - start,
                Some((last, worthwhile)) if last == streak => worthwhile,
                _ => self.cost_across(&nodes[group.clone()]) < streak.0 as f32 * self.cost_along(nodes[start]),
            };
            if streak.0 > 1 {
                verdict = Some((streak, worthwhile));
            }
            start = group.end;
            if worthwhile { self.groups.push(group) } else { self.rest.extend(&nodes[group]) }
        }
        self.asm.across(nodes, &self.groups);
        if dots && 2 * (self.rest.len() - before) >= self.width {
            self.asm.along(&self.rest[before..]);
            self.rest.truncate(before);
        }
    }

    /// Dot products run one by one, as gathering costs more than they do. Other ops are gathered into vectors.
    fn rest(&mut self) {
        let flow = self.flow;
        match self.rest.first().map(|&node| flow.instruction(node)) {
            None => {}
            Some(Instruction::Dot { .. }) => self.asm.along(&self.rest),
            Some(instruction) => {
                for nodes in self.rest.chunk_by(|&a, &b| flow.args(a).len() == flow.args(b).len()) {
                    let (n, mut end) = (flow.args(nodes[0]).len(), nodes.len());
                    if let Instruction::Row { op, .. } = instruction
                        && end % self.width * (n.div_ceil(self.width) + 1) < n
                    {
                        end -= end % self.width;
                        nodes[end..].iter().for_each(|&node| self.asm.lone(node, op));
                    }
                    self.groups.clear();
                    self.groups.extend((0..end).step_by(self.width).map(|start| start..end.min(start + self.width)));
                    self.asm.across(nodes, &self.groups);
                }
            }
        }
        self.rest.clear();
    }
}
