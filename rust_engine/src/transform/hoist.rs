//! Splits a tape in two, for points that share some of their numbers: the *head* is the work on those alone, and the
//! *body* is the rest. The *links* are the values that the body takes from the head, shared numbers included.

use crate::ir::builder::Builder;
use crate::ir::op::Op;
use crate::ir::tape::{Step, Tape};
use crate::maths::rules;

pub struct Split {
    /// From the shared numbers of a point to the links.
    pub head: Tape,
    /// Its point is the inputs unless they are shared, the links, and the data that vary.
    pub body: Tape,
    /// How many of the first links have slopes. Those are the body's inputs.
    pub n_active: usize,
    /// The `cost` of the head's ops, and of the body's.
    pub costs: [usize; 2],
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Role {
    Constant,
    /// The same for all points, with no slope.
    Still,
    /// The same for all points, with a slope.
    Active,
    Varying,
}

/// Roughly an op's time, in multiply-adds.
fn cost(Step { op, args, .. }: Step) -> usize {
    const FUNCTION: usize = 10;
    match op {
        _ if op.is_polynomial() => args.len().div_ceil(2),
        Op::Logsumexp | Op::Softmax => FUNCTION * args.len(),
        _ if op.selects() || !rules::has_gradient(op) || op == Op::Abs => args.len(),
        _ => FUNCTION,
    }
}

/// `varies` tells of each input and datum whether the points differ in it. The inputs are all shared, or none is.
///
/// `pays` gets the costs and the number of links that are computed. There is no split unless it agrees.
pub fn split(tape: &Tape, varies: &[bool], pays: impl Fn([usize; 2], usize) -> bool) -> Option<Split> {
    let n_inputs = tape.n_inputs() - tape.n_data();
    let shared = |k: usize| if k < n_inputs { Role::Active } else { Role::Still };
    let mut roles: Vec<Role> =
        (0..tape.n_inputs()).map(|k| if varies[k] { Role::Varying } else { shared(k) }).collect();
    roles.resize(tape.n_leaves(), Role::Constant);
    let (mut linked, mut costs) = (vec![false; tape.n_values()], [0; 2]);
    for step @ Step { op, args, .. } in tape.steps() {
        let role = |(k, &arg): (usize, &u32)| match roles[arg as usize] {
            Role::Active if !rules::has_gradient(op) || op == Op::Where && k == 0 => Role::Still,
            role => role,
        };
        let role = args.iter().enumerate().map(role).fold(Role::Still, |a, b| if a < b { b } else { a });
        roles.resize(step.results().end, role);
        costs[usize::from(role == Role::Varying)] += cost(step);
        if role == Role::Varying {
            args.iter().for_each(|&arg| linked[arg as usize] = true);
        }
    }
    tape.outputs().iter().for_each(|&output| linked[output as usize] = true);
    let having = |role: Role| (0..tape.n_values()).filter(|&k| roles[k] == role).collect::<Vec<_>>();
    let [active, still] = [Role::Active, Role::Still].map(|role| having(role).into_iter().filter(|&k| linked[k]));
    let (n_active, links) = (active.clone().count(), active.chain(still).collect::<Vec<_>>());
    let n_computed = links.iter().filter(|&&link| link >= tape.n_leaves()).count();
    if n_computed == 0 || !pays(costs, n_computed) {
        return None;
    }

    // The ops of one side, on these values as its point, of which so many are inputs.
    let side = |point: Vec<usize>, n_inputs: usize, varying: bool, outputs: Vec<usize>| {
        let (mut builder, mut numbers) = (Builder::new(point.len(), point.len() - n_inputs), vec![0; tape.n_values()]);
        numbers[tape.n_inputs()..].iter_mut().zip(tape.constants()).for_each(|(new, &c)| *new = builder.constant(c));
        point.into_iter().zip(0..).for_each(|(old, new)| numbers[old] = new);
        for step in tape.steps().filter(|step| (roles[step.result as usize] == Role::Varying) == varying) {
            let first = builder.push(step.op, step.args.iter().map(|&arg| numbers[arg as usize]));
            numbers[step.results()].iter_mut().zip(first..).for_each(|(number, new)| *number = new);
        }
        finished(builder, outputs.into_iter().map(|output| numbers[output]))
    };
    let (own, common): (Vec<usize>, Vec<usize>) = (0..tape.n_inputs()).partition(|&k| varies[k]);
    let (own_inputs, own_data) = own.split_at(own.partition_point(|&k| k < n_inputs));
    let outputs = tape.outputs().iter().map(|&output| output as usize).collect();
    let body = side([own_inputs, &links, own_data].concat(), own_inputs.len() + n_active, true, outputs);
    Some(Split { head: side(common, n_inputs - own_inputs.len(), false, links), body, n_active, costs })
}

fn finished(builder: Builder, outputs: impl IntoIterator<Item = u32>) -> Tape {
    builder.finish(outputs).native().expect("the ops are native")
}

/// Repeats the constants and the ops of a tape on this point. Returns its outputs.
fn repeated(builder: &mut Builder, tape: &Tape, mut numbers: Vec<u32>) -> Vec<u32> {
    numbers.extend(tape.constants().iter().map(|&c| builder.constant(c)));
    tape.steps().for_each(|step| builder.copy(step, &mut numbers));
    tape.outputs().iter().map(|&output| numbers[output as usize]).collect()
}

impl Split {
    /// The sum of each active link times a seed, whose gradient is the head's backward pass. The seeds end its point.
    ///
    /// The seeds are data so that nothing guards them. A seed of 0 was computed, and so must not silence a pole.
    pub fn seeded_head(&self) -> Tape {
        let n = self.head.n_inputs() as u32;
        let mut builder = Builder::new(n as usize + self.n_active, self.head.n_data() + self.n_active);
        let links = repeated(&mut builder, &self.head, (0..n).collect());
        let terms = links[..self.n_active].iter().copied().chain((n..).take(self.n_active));
        let sum = builder.push(Op::Dot, terms);
        finished(builder, [sum])
    }

    /// The active links that are computed, and the inputs that the head's ops read.
    pub fn jacobian_entries(&self) -> (Vec<usize>, Vec<usize>) {
        let head = &self.head;
        let mut read = vec![false; head.n_values()];
        head.ops().flat_map(|(_, args)| args).for_each(|&arg| read[arg as usize] = true);
        (
            (0..self.n_active).filter(|&k| head.outputs()[k] as usize >= head.n_leaves()).collect(),
            (0..head.n_inputs() - head.n_data()).filter(|&k| read[k]).collect(),
        )
    }

    /// The body with the head's Jacobian in place of the head, so that each point gets its own slopes of the inputs.
    ///
    /// Its point is a 0 for each input, the links, the `jacobian_entries` row by row, and the data that vary.
    pub fn linearised_body(&self) -> Tape {
        let (rows, columns) = self.jacobian_entries();
        let (n_inputs, n_links) = (self.head.n_inputs() - self.head.n_data(), self.head.outputs().len());
        let n_data = self.body.n_inputs() + rows.len() * columns.len();
        let mut builder = Builder::new(n_inputs + n_data, n_data);
        let mut next = (n_inputs + n_links) as u32..(n_inputs + n_data) as u32;
        let mut point: Vec<u32> = (n_inputs as u32..).take(n_links).collect();
        for (link, &source) in point.iter_mut().zip(&self.head.outputs()[..self.n_active]) {
            let change = if (source as usize) < n_inputs {
                source
            } else {
                builder.push(Op::Dot, columns.iter().map(|&k| k as u32).chain(next.by_ref().take(columns.len())))
            };
            // Taking +0 away changes no number, not even the sign of a zero.
            let held = builder.push(Op::StopGradient, [change]);
            let zero = builder.push(Op::Sub, [held, change]);
            *link = builder.push(Op::Sub, [*link, zero]);
        }
        point.extend(next);
        let outputs = repeated(&mut builder, &self.body, point);
        finished(builder, outputs)
    }
}
