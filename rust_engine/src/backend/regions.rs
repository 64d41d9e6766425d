//! The code for one point: a sequence of regions, which are spans of the flow, each run by `wide` or by `narrow`.
//!
//! They share one workspace, in which each has a frame of its own. A region reads what earlier ones computed in the
//! slots where they left it, so nothing is copied between them.

use aligned_vec::AVec;

use super::flow::Flow;
use super::memory::filled;
#[cfg(target_arch = "x86_64")]
use super::narrow;
use super::verify::{self, Machine};
use super::{Frame, wide};
use crate::census::{Event, count};
use crate::maths::simd::{Element, Pack, Simd, Vector};
use crate::runtime::pool::Pool;
use crate::runtime::program::{Rows, deposit};
use crate::techniques::Techniques;

/// The back end of a region.
#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    Wide,
    Narrow,
}

enum Code {
    Wide(wide::Code),
    #[cfg(target_arch = "x86_64")]
    Narrow(narrow::Code),
}

/// A vector is `K` registers. One is best, and more let tests run the widths of another instruction set.
pub struct Regions<S: Simd, T: Element, const K: usize> {
    simd: S,
    regions: Vec<(Code, Frame)>,
    workspaces: Pool<AVec<Pack<S, T, K>>>,
}

impl<S: Simd, T: Element, const K: usize> Regions<S, T, K> {
    const WIDTH: usize = Pack::<S, T, K>::LANES;

    /// The plan has the end of each region, as `Flow::cut` takes it. `None` if one cannot be machine code here.
    pub fn new(simd: S, flow: &Flow, plan: &[(u32, Target)], on: Techniques) -> Option<Self> {
        let compile = |target: Target, flow: &Flow, inputs: &[u32], first: usize| match target {
            Target::Wide => Some(wide::compile(flow, inputs, first, Self::WIDTH, on)).map(|(c, f)| (Code::Wide(c), f)),
            #[cfg(target_arch = "x86_64")]
            Target::Narrow => {
                narrow::Part::whole(flow, inputs, |part| narrow::compile::<T>(simd.as_avx2()?, flow, part, first))
                    .map(|(c, f)| (Code::Narrow(c), f))
            }
            #[cfg(not(target_arch = "x86_64"))]
            Target::Narrow => None,
        };
        let (mut slots, mut regions) = (Vec::from_iter(0..flow.n_inputs as u32), Vec::new());
        if let &[(_, target)] = plan {
            regions.push(compile(target, flow, &slots, flow.n_inputs)?);
        } else {
            slots.resize(flow.len(), u32::MAX);
            for (piece, &(_, target)) in flow.cut(plan.iter().map(|&(end, _)| end)).zip(plan) {
                let inputs: Vec<u32> = piece.live_in.iter().map(|&node| slots[node as usize]).collect();
                let first = regions.last().map_or(flow.n_inputs, |(_, frame)| frame.end);
                let (code, frame) = compile(target, &piece.flow, &inputs, first)?;
                piece.live_out.iter().zip(&frame.results).for_each(|(&node, &slot)| slots[node as usize] = slot);
                regions.push((code, frame));
            }
        }
        for pair in plan.windows(2) {
            count(match (pair[0].1, pair[1].1) {
                (Target::Wide, Target::Wide) => Event::WideAfterWide,
                (Target::Wide, Target::Narrow) => Event::NarrowAfterWide,
                (Target::Narrow, Target::Wide) => Event::WideAfterNarrow,
                (Target::Narrow, Target::Narrow) => Event::NarrowAfterNarrow,
            });
        }
        let regions = Regions { simd, regions, workspaces: Pool::default() };
        if verify::is_on() {
            regions.verify(flow, false);
        }
        Some(regions)
    }

    /// Panics unless the regions compute the flow between them. Returns their listing, if that is wanted.
    pub fn verify(&self, flow: &Flow, listed: bool) -> String {
        let mut machine = Machine::new::<T>(flow, Self::WIDTH, listed);
        for (code, frame) in &self.regions {
            machine.enter(frame);
            match code {
                Code::Wide(code) => wide::verify(code, &mut machine),
                #[cfg(target_arch = "x86_64")]
                Code::Narrow(code) => narrow::verify(code, 0, &mut machine),
            }
        }
        machine.finish()
    }

    fn last_frame(&self) -> &Frame {
        &self.regions.last().expect("a plan has a region").1
    }

    fn workspace(&self) -> AVec<Pack<S, T, K>> {
        let mut vectors = filled(Pack::zero(self.simd), self.last_frame().end.div_ceil(Self::WIDTH));
        for (_, frame) in &self.regions {
            let slots = &mut Vector::flatten(&mut vectors)[frame.first..];
            slots.iter_mut().zip(&frame.constants).for_each(|(slot, &c)| *slot = T::from_f64(c));
        }
        vectors
    }

    pub fn run_one(&self, parts: &[Rows<T>], values: &mut [T], slopes: &mut [T]) {
        let run = |vectors: &mut AVec<Pack<S, T, K>>| {
            deposit(parts, 0, Vector::flatten(vectors));
            for (code, _) in &self.regions {
                // SAFETY: the code was compiled for these vectors, and the workspace holds every frame.
                unsafe {
                    match code {
                        Code::Wide(code) => self.simd.vectorize(
                            #[inline(always)]
                            || wide::execute(code, vectors),
                        ),
                        #[cfg(target_arch = "x86_64")]
                        Code::Narrow(code) => code.run(0, Vector::flatten(vectors)),
                    }
                }
            }
            self.last_frame().collect(Vector::flatten(vectors), values, slopes)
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
    use crate::ir::op::Op;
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

    /// Runs regions of `length` instructions, which take these back ends in turn.
    fn check<S: Simd, const K: usize>(simd: S, n: u32, length: usize, targets: &[Target]) {
        let (tape, size) = (tape(n), 2 * (n * n) as usize);
        let x: Vec<f64> = (0..size).map(|k| (k as f64 * 0.618_033_988_7).fract() - 0.4).collect();
        let flow = Flow::new::<f64>(&tape, Goal::Gradient, Style::Late, Guards::Likely);
        let ends = flow.computed().step_by(length).skip(1).chain([flow.len() as u32]);
        let plan: Vec<_> = ends.zip(targets.iter().copied().cycle()).collect();
        let regions = Regions::<S, f64, K>::new(simd, &flow, &plan, Techniques::ALL).unwrap();
        regions.verify(&flow, false);
        let (mut value, mut plain, mut got, mut expected) = ([0.0], [0.0], vec![0.0; size], vec![0.0; size]);
        regions.run_one(&[Rows::one(&x)], &mut value, &mut got);
        Plain::new(tape).run_one(&[Rows::one(&x)], &mut plain, &mut expected);
        assert!((value[0] - plain[0]).abs() < 1e-13);
        assert!(got.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-15), "{n} by {n}, {K} registers");
    }

    #[test]
    fn vectors_as_wide_as_those_of_avx512_agree_with_the_plain_interpreter() {
        for n in 1..40 {
            check::<_, 4>(Fallback::new(), n, usize::MAX, &[Target::Wide]);
            check::<_, 8>(Fallback::new(), n, usize::MAX, &[Target::Wide]);
        }
    }

    #[test]
    fn regions_of_any_length_and_back_end_agree_with_the_plain_interpreter() {
        for (n, length) in [(2, 1), (3, 2), (5, 7), (9, 50), (16, 333)] {
            check::<_, 4>(Fallback::new(), n, length, &[Target::Wide]);
            #[cfg(target_arch = "x86_64")]
            if let Some(avx2) = fearless_simd::Level::new().as_avx2() {
                check::<_, 1>(avx2, n, length, &[Target::Wide, Target::Narrow]);
                check::<_, 2>(avx2, n, length, &[Target::Narrow, Target::Narrow, Target::Wide]);
            }
        }
    }
}
