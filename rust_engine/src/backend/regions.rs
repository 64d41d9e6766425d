//! The code for one point. Its regions take turns: `wide` runs those of vectors, and `narrow` those of scalars.
//!
//! They share one workspace, in which each of the two has a frame. Each reads the other's results where they are left.

use aligned_vec::AVec;

use super::collect::Collect;
use super::flow::Flow;
use super::memory::filled;
#[cfg(target_arch = "x86_64")]
use super::narrow;
use super::verify::{self, Verifier};
use super::{Frame, wide};
use crate::maths::simd::{Element, Pack, Simd, Vector};
use crate::runtime::pool::Pool;
use crate::runtime::program::{Rows, deposit};
use crate::techniques::Techniques;

/// A vector is `K` registers. One is best, and more let tests run the widths of another instruction set.
pub struct Regions<S: Simd, T: Element, const K: usize> {
    simd: S,
    wide: wide::Code,
    #[cfg(target_arch = "x86_64")]
    narrow: Option<narrow::Code>,
    /// The frame of `wide`, and that of `narrow` if it has any work. The last has the results.
    frames: Vec<Frame>,
    /// How to copy out the values, and the slopes.
    collect: [Collect; 2],
    workspaces: Pool<AVec<Pack<S, T, K>>>,
}

impl<S: Simd, T: Element, const K: usize> Regions<S, T, K> {
    const WIDTH: usize = Pack::<S, T, K>::LANES;

    /// The first `n_values` of the flow's results are values. `None` if it needs machine code and there can be none,
    /// if scalars are faster without it, or if it is too long.
    pub fn new(simd: S, flow: &Flow, n_values: usize, on: Techniques) -> Option<Self> {
        let (wide, frame, scalars) = wide::compile::<T>(flow, Self::WIDTH, on)?;
        let mut frames = Vec::new();
        #[cfg(target_arch = "x86_64")]
        let mut narrow = None;
        match scalars {
            None if on.choose && !on.jit && wide.waits_for_functions(flow) => return None,
            None => frames.push(frame),
            #[cfg(target_arch = "x86_64")]
            Some(wide::Scalars { ref order, ref ends, ref slots, ref exports }) => {
                let part = narrow::Part { order, ends, slots, exports };
                let (code, last) = narrow::compile::<T>(simd.as_avx2()?, flow, part, frame.end)?;
                (narrow, frames) = (Some(code), vec![frame, last]);
            }
            #[cfg(not(target_arch = "x86_64"))]
            Some(_) => return None,
        }
        let (values, slopes) = frames[frames.len() - 1].results.split_at(n_values);
        let collect = [values, slopes].map(|slots| Collect::new(slots, Self::WIDTH));
        let regions = Regions {
            simd,
            wide,
            #[cfg(target_arch = "x86_64")]
            narrow,
            frames,
            collect,
            workspaces: Pool::default(),
        };
        if verify::is_on() {
            regions.verify(flow, false);
        }
        Some(regions)
    }

    /// Panics unless the regions compute the flow between them. Returns their listing, if that is wanted.
    pub fn verify(&self, flow: &Flow, listed: bool) -> String {
        let mut verifier = Verifier::new::<T>(flow, Self::WIDTH, listed);
        self.frames.iter().for_each(|frame| verifier.enter(frame));
        wide::verify(&self.wide, &mut verifier, |_segment, _verifier| {
            #[cfg(target_arch = "x86_64")]
            narrow::verify(self.narrow.as_ref().expect("a segment has no code"), _segment, _verifier)
        });
        verifier.finish()
    }

    fn workspace(&self) -> AVec<Pack<S, T, K>> {
        let mut vectors =
            filled(Pack::zero(self.simd), self.frames[self.frames.len() - 1].end.div_ceil(Self::WIDTH) + 1);
        for frame in &self.frames {
            let slots = &mut Vector::flatten(&mut vectors)[frame.first..];
            slots.iter_mut().zip(&frame.constants).for_each(|(slot, &c)| *slot = T::from_f64(c));
        }
        vectors
    }

    /// Returns whether all the results are finite.
    pub fn run_one(&self, parts: &[Rows<T>], values: &mut [T], slopes: &mut [T]) -> bool {
        let run = |vectors: &mut AVec<Pack<S, T, K>>| {
            deposit(parts, 0, Vector::flatten(vectors));
            self.simd.vectorize(
                #[inline(always)]
                || {
                    // SAFETY: both codes were compiled for these vectors, and the workspace holds every frame.
                    unsafe {
                        wide::execute(&self.wide, vectors, |_segment, _slots| {
                            #[cfg(target_arch = "x86_64")]
                            self.narrow.as_ref().unwrap_unchecked().run(_segment, _slots)
                        })
                    };
                    self.collect[0].run::<Pack<S, T, K>>(Vector::flatten(vectors), values)
                        & self.collect[1].run::<Pack<S, T, K>>(Vector::flatten(vectors), slopes)
                },
            )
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
    use crate::ir::builder::Builder;
    use crate::ir::op::Op;
    use crate::ir::tape::Tape;
    use crate::runtime::program::{Goal, Program};

    /// The logsumexp of `softmax(tanh(A B), axis=1) * A`, for square matrices of inputs.
    fn tape(n: u32) -> Tape {
        let (mut builder, mut terms) = (Builder::new(2 * (n * n) as usize, 0), Vec::new());
        let mut push = |op: Op, args: Vec<u32>| builder.push(op, args);
        for i in 0..n {
            let factors = |j: u32| (0..n).map(|k| i * n + k).chain((0..n).map(|k| n * n + k * n + j)).collect();
            let dots: Vec<u32> = (0..n).map(|j| push(Op::Dot, factors(j))).collect();
            let row = dots.into_iter().map(|dot| push(Op::Tanh, vec![dot])).collect();
            let first = push(Op::Softmax, row);
            terms.extend((0..n).map(|j| push(Op::Mul, vec![first + j, i * n + j])));
        }
        let output = push(Op::Logsumexp, terms);
        builder.finish([output]).native().unwrap()
    }

    fn check<S: Simd, const K: usize>(simd: S, n: u32, on: Techniques) {
        let (tape, size) = (tape(n), 2 * (n * n) as usize);
        let x: Vec<f64> = (0..size).map(|k| (k as f64 * 0.618_033_988_7).fract() - 0.4).collect();
        let flow = Flow::new::<f64>(&tape, Goal::Gradient, Style::Late, Guards::Likely);
        let regions = Regions::<S, f64, K>::new(simd, &flow, 1, on).unwrap();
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
            let vectors_alone = Techniques { jit: false, choose: false, ..Techniques::ALL };
            check::<_, 4>(Fallback::new(), n, vectors_alone);
            check::<_, 8>(Fallback::new(), n, vectors_alone);
            #[cfg(target_arch = "x86_64")]
            if let Some(avx2) = fearless_simd::Level::new().as_avx2() {
                check::<_, 2>(avx2, n, Techniques::ALL);
            }
        }
    }
}
