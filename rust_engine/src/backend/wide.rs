//! Loop mode for wide graphs: ops of one kind that do not depend on each other share a vector.
//!
//! `schedule` sorts the nodes and cuts them into groups, `assemble` writes an instruction for each group, with
//! `operands` to bring its operands into vectors, and `execute` runs them.

mod assemble;
mod execute;
mod operands;
mod schedule;
mod verify;

use super::Single;
use super::flow::Flow;
use super::memory::filled;
use crate::ir::op::Op;
use crate::maths::simd::{Element, Pack, Simd, Vector};
use crate::runtime::pool::Pool;
use crate::runtime::program::{Rows, deposit};
use crate::techniques::Techniques;

/// The most places in a vector of any instruction set.
const MOST_LANES: usize = 16;

/// What a run of instructions does. In the stream, a run is a header of five words (kind, op, how many
/// instructions, `n`, `m`) and then the words shown for each. `s` is where a scalar is, and all else where a
/// vector starts.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u32)]
enum Kind {
    /// `s{n} y`, where `n` is 1, or half or all of the places. The scalars repeat to fill the vector.
    Gather,
    /// `(a b){n} (a s){m} y`: a dot product in each place.
    Across,
    /// `(s a{n}){m} y{n}`: `n` of the last, of 2 to 4, that have the same scalars and no other terms.
    Shared,
    /// `(count a b){n} (s s){m} s`: one dot product, of the first `count` places of vectors and of scalars.
    Along,
    /// `(s s){n} s`
    Products,
    /// `s{n} s`
    Sums,
    /// `a{n} y*`: the op in each place. The `n` results of a softmax, or slopes of a logsumexp, are one row.
    Apply,
    /// `a b y g share share`
    Pullback,
    /// `a* row s`: one softmax or logsumexp of `n` terms, with its value at `s`.
    Lone,
    Stop,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Shape {
    kind: Kind,
    op: Op,
    n: u32,
    m: u32,
}

/// A vector that starts at any place in `words` lies within `n_places`, and the stream ends with `Stop`.
struct Code<T> {
    words: Vec<u32>,
    /// What the first places hold: room for the inputs, then constants.
    leaves: Vec<T>,
    n_places: usize,
    /// The place of each of the flow's results.
    results: Vec<u32>,
}

/// A vector is `K` registers. One is best, and more let tests run the widths of another instruction set.
pub struct Wide<S: Simd, T: Element, const K: usize> {
    simd: S,
    code: Code<T>,
    workspaces: Pool<Vec<Pack<S, T, K>>>,
}

impl<S: Simd, T: Element, const K: usize> Wide<S, T, K> {
    pub fn new(simd: S, flow: &Flow, on: Techniques) -> Self {
        let code = schedule::schedule(flow, Pack::<S, T, K>::LANES, on).finish();
        if super::verify::is_on() {
            verify::verify(&code, flow, Pack::<S, T, K>::LANES);
        }
        Wide { simd, code, workspaces: Pool::default() }
    }

    fn workspace(&self) -> Vec<Pack<S, T, K>> {
        let mut vectors = filled(Pack::zero(self.simd), self.code.n_places.div_ceil(Pack::<S, T, K>::LANES));
        Vector::flatten(&mut vectors)[..self.code.leaves.len()].copy_from_slice(&self.code.leaves);
        vectors
    }
}

impl<S: Simd, T: Element, const K: usize> Single<T> for Wide<S, T, K> {
    fn run_one(&self, parts: &[Rows<T>], values: &mut [T], slopes: &mut [T]) {
        let run = |vectors: &mut Vec<Pack<S, T, K>>| {
            deposit(parts, 0, Vector::flatten(vectors));
            self.simd.vectorize(
                #[inline(always)]
                || execute::execute(&self.code, vectors),
            );
            super::collect(Vector::flatten(vectors), &self.code.results, values, slopes)
        };
        self.workspaces.with(|| self.workspace(), run)
    }
}

#[cfg(test)]
mod tests {
    use fearless_simd::Fallback;

    use super::*;
    use crate::backend::flow::{Guards, Style};
    use crate::baselines::plain::Plain;
    use crate::ir::tape::Tape;
    use crate::runtime::program::Goal;
    use crate::runtime::program::Program;

    /// The logsumexp of `softmax(tanh(A B), axis=1) * A`, for square matrices of inputs.
    fn tape(n: u32) -> Tape {
        let (mut opcodes, mut offsets, mut operands, mut next) = (Vec::new(), vec![0], Vec::new(), 2 * n * n);
        let mut push = |op: Op, args: Vec<u32>| {
            opcodes.push(op as u8);
            next += op.n_results(args.len()) as u32;
            operands.extend(&args);
            offsets.push(operands.len() as u32);
            next - op.n_results(args.len()) as u32
        };
        let mut terms = Vec::new();
        for i in 0..n {
            let factors = |j: u32| (0..n).map(|k| i * n + k).chain((0..n).map(|k| n * n + k * n + j)).collect();
            let dots: Vec<u32> = (0..n).map(|j| push(Op::Dot, factors(j))).collect();
            let row = dots.into_iter().map(|dot| push(Op::Tanh, vec![dot])).collect();
            let first = push(Op::Softmax, row);
            terms.extend((0..n).map(|j| push(Op::Mul, vec![first + j, i * n + j])));
        }
        let output = push(Op::Logsumexp, terms);
        Tape::new(2 * (n * n) as usize, Vec::new(), &opcodes, offsets, operands, output).unwrap()
    }

    fn check<const K: usize>() {
        for n in 1..40 {
            let (tape, size) = (tape(n), 2 * (n * n) as usize);
            let x: Vec<f64> = (0..size).map(|k| (k as f64 * 0.618_033_988_7).fract() - 0.4).collect();
            let wide = Wide::<_, f64, K>::new(
                Fallback::new(),
                &Flow::new::<f64>(&tape, Goal::Gradient, Style::Late, Guards::Likely),
                Techniques::ALL,
            );
            let (mut got, mut expected) = (vec![0.0; size], vec![0.0; size]);
            let (mut value, mut plain) = ([0.0], [0.0]);
            wide.run_one(&[Rows::one(&x)], &mut value, &mut got);
            Plain::new(tape).run_one(&[Rows::one(&x)], &mut plain, &mut expected);
            assert!((value[0] - plain[0]).abs() < 1e-13);
            assert!(got.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-15), "{n} by {n}, {K} registers");
        }
    }

    #[test]
    fn vectors_as_wide_as_those_of_avx512_agree_with_the_plain_interpreter() {
        check::<4>();
        check::<8>();
    }
}
