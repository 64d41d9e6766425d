//! A Jacobian's pattern, and a tape of its nonzeros alone.
//!
//! The tape becomes a graph with a vertex for each value that depends on an input, and a partial derivative on each
//! edge. An entry is the sum, over the paths from its input to its output, of the product of their edges. `elimination`
//! removes the vertices in between, the cheapest first. So a dense row is in effect swept backwards and a dense column
//! forwards, and neither is quadratic.

pub mod colouring;
mod elimination;
mod pattern;
mod slope;

use super::pass::{Pass, is_flat};
use super::rules::Rules;
use crate::census::{Event, count};
use crate::ir::builder::{Builder, ZERO};
use crate::ir::op::Op;
use crate::ir::tape::Tape;
use elimination::Paths;
pub use pattern::Pattern;
use slope::Slope;

/// The elimination may take this many products for each edge, and `FREE` more. Past that, seeds in lanes are as fast,
/// and need far less memory.
const GROWTH: usize = 8;
const FREE: usize = 1 << 18;

/// The pattern, and the tape of its entries in that order, unless there are none or it would be too long.
///
/// The tape has one more output, which is 0 if the entries can be trusted. Slopes are multiplied in another order than a
/// sweep's, so beside a divisor over `far` or under its reciprocal a product may underflow where the entry does not.
pub fn nonzeros(tape: &Tape<u8>, rules: &Rules, far: f64) -> Result<(Pattern, Option<Tape<u8>>), String> {
    let (n_inputs, mut pass) = (tape.n_inputs() - tape.n_data(), Pass::new(tape, rules, 0));
    let mut paths = Paths::new(n_inputs, tape.n_operands());
    let mut vertices: Vec<Option<u32>> = (0..n_inputs as u32).map(Some).collect();
    vertices.resize(tape.n_values(), None);
    let (mut edges, mut divisors) = (Vec::new(), Vec::new());
    for step in tape.steps() {
        let sources = || step.args.iter().map(|&arg| vertices[arg as usize]);
        if sources().all(|source| source.is_none()) || is_flat(step) {
            continue;
        } else if step.op == Op::Softmax as u8 {
            let results = softmax(&mut paths, &mut pass.builder, sources().collect(), &pass.numbers[step.results()]);
            vertices[step.results()].copy_from_slice(&results);
            continue;
        }
        for (source, [outer, inner]) in sources().zip(pass.partials(step)?).filter(|(source, _)| source.is_some()) {
            let quotients = [outer, inner].map(|factor| pass.builder.made_by(Op::Div, factor));
            divisors.extend(quotients.iter().flatten().map(|operands| operands[1]));
            edges.push((source, Slope::of_two(&pass.builder, outer, inner)));
        }
        vertices[step.result as usize] = paths.vertex(edges.drain(..));
    }
    let first_output = paths.end(tape.outputs().iter().map(|&output| vertices[output as usize]));
    let is_whole = paths.eliminate(&mut pass.builder, GROWTH * paths.n_edges() + FREE);
    let pattern = Pattern::of(&paths, n_inputs, first_output)?;
    if !is_whole || pattern.columns.is_empty() {
        return Ok((pattern, None));
    }
    let entry = |(row, column)| paths.slope(&mut pass.builder, column, first_output + row).value(&mut pass.builder);
    let mut entries: Vec<u32> = pattern.entries().map(entry).collect();
    entries.push(any_far(&mut pass.builder, divisors, far));
    drop(paths);
    Ok((pattern, pass.builder.finish(entries).within_limit().ok()))
}

/// A value that is 0 unless one of these is over `far` or under its reciprocal. A 0 passes, as its infinity shows.
fn any_far(builder: &mut Builder, mut values: Vec<u32>, far: f64) -> u32 {
    values.sort_unstable();
    values.dedup();
    let ([most, least], mut terms) = ([far, far.recip()].map(|bound| builder.constant(bound)), vec![ZERO]);
    for value in values {
        let size = builder.push(Op::Abs, [value]);
        let [is_large, is_small] = [[most, size], [size, least]].map(|pair| builder.push(Op::Lt, pair));
        terms.push(builder.push(Op::Where, [is_small, size, is_large]));
    }
    builder.push(Op::Sum, terms)
}

/// The vertices of its results. The tangent of `y[i]` is `y[i]` times the sum of `y[j] * (dx[i] - dx[j])` over the other
/// operands. Those before and those after are added up apart, so that nothing cancels where `y[i]` is nearly 1.
fn softmax(paths: &mut Paths, builder: &mut Builder, sources: Vec<Option<u32>>, ys: &[u32]) -> Vec<Option<u32>> {
    count(Event::SoftmaxInTwoSums);
    let mut running = |order: &mut dyn Iterator<Item = usize>| {
        let (mut sums, mut tangent, mut share) = (vec![(None, ZERO); ys.len()], None, ZERO);
        for k in order {
            sums[k] = (tangent, share);
            tangent = paths.vertex([(tangent, Slope::UNIT), (sources[k], Slope::of(builder, ys[k]))]);
            share = if share == ZERO { ys[k] } else { builder.push(Op::Add, [share, ys[k]]) };
        }
        sums
    };
    let (before, after) = (running(&mut (0..ys.len())), running(&mut (0..ys.len()).rev()));
    let result = |k: usize| {
        let others = builder.push(Op::Add, [before[k].1, after[k].1]);
        let [own, minus] = [builder.push(Op::Mul, [ys[k], others]), builder.push(Op::Neg, [ys[k]])];
        let edges = [(sources[k], own), (before[k].0, minus), (after[k].0, minus)];
        paths.vertex(edges.map(|(source, slope)| (source, Slope::of(builder, slope))))
    };
    (0..ys.len()).map(result).collect()
}
