//! The engine `rust-tuned`. docs/speed.md tells how it gets its speed.
//!
//! `simplify` shortens the tape, and `fast` runs it. A batch has a point in each lane of a vector. One point runs
//! as `wide` regions, with an op in each lane, and `narrow` ones of machine code.
//!
//! A point at which those give a NaN or an infinity runs again with all their guards, and failing that in `careful`.

use std::marker::PhantomData;
use std::ops::Range;

use once_cell::race::OnceBox;

use super::careful::{Careful, Original};
use super::tangents;
use crate::backend::batch::Batch;
use crate::backend::choice::Fast;
use crate::backend::memory::keep_freed_pages;
use crate::census::{Event, count};
use crate::ir::tape::Tape;
use crate::maths::lanes::all_finite;
use crate::maths::simd::{Element, Isa, Simd, WithSimd};
use crate::runtime::program::{Goal, Program, Rows, Widths};
use crate::techniques::Techniques;
use crate::transform::simplify::simplify;
use crate::transform::zeros::{Guards, guard};

/// The tape has no op that lacks a series, and the goal is not `Tangents`.
pub fn compile<T: Element>(tape: Tape, goal: Goal, isa: Isa, on: Techniques) -> Box<dyn Program<T>> {
    compile_pair(tape, Original::default(), goal, isa, on)
}

/// The back ends run `tape`, and `careful` the `original`, which gives the same results.
pub fn compile_pair<T: Element>(
    tape: Tape,
    original: Original,
    goal: Goal,
    isa: Isa,
    on: Techniques,
) -> Box<dyn Program<T>> {
    struct Compile<T>(Tape, Original, Goal, Techniques, PhantomData<T>);

    impl<T: Element> WithSimd for Compile<T> {
        type Output = Box<dyn Program<T>>;

        fn call<S: Simd, const K: usize>(self, simd: S) -> Self::Output {
            let Compile(written, original, goal, on, _) = self;
            let tape = simplify::<T>(guard(&written, Guards::Likely).as_ref().unwrap_or(&written), on);
            let fast = Fast::<S, T, K>::new(simd, tape, goal.in_back_ends(), on);
            Box::new(Tuned { written, original, goal, on, fast, guarded: OnceBox::new(), careful: OnceBox::new() })
        }
    }

    keep_freed_pages();
    isa.with(Compile(tape, original, goal, on, PhantomData))
}

/// What can run a point, from the fastest.
#[derive(Clone, Copy, PartialEq)]
pub enum Code {
    Fast,
    Guarded,
    Careful,
}

struct Tuned<S: Simd, T: Element, const K: usize> {
    written: Tape,
    original: Original,
    goal: Goal,
    on: Techniques,
    fast: Fast<S, T, K>,
    /// Much faster than `careful`, and enough for a branch not taken, which most points of a graph may have.
    guarded: OnceBox<Option<Fast<S, T, K>>>,
    careful: OnceBox<Careful<T>>,
}

impl<S: Simd, T: Element, const K: usize> Tuned<S, T, K> {
    fn guarded(&self) -> Option<&Fast<S, T, K>> {
        let tape = || guard(&self.written, Guards::All).map(|tape| simplify::<T>(&tape, self.on));
        self.guarded.get_or_init(|| Box::new(self.fast.with_all_guards(tape()))).as_ref()
    }

    /// The column of a point that holds its weight.
    fn weights(&self) -> Option<usize> {
        (self.goal == Goal::Weighted).then(|| self.written.n_inputs())
    }

    fn careful(&self) -> &Careful<T> {
        self.careful.get_or_init(|| Box::new(Careful::new(&self.original.decomposed(&self.written), self.goal)))
    }

    /// Whether all the results are finite. `None` if the graph has no such code.
    fn run_by(&self, code: Code, n: usize, parts: &[Rows<T>], values: &mut [T], slopes: &mut [T]) -> Option<bool> {
        Some(match code {
            Code::Fast => self.fast.run(n, parts, values, slopes),
            Code::Guarded => {
                let guarded = self.guarded()?;
                count(Event::WithGuards);
                guarded.batch().run(n, parts, values, slopes)
            }
            Code::Careful => {
                self.careful().run(n, &gathered(parts, 0..n), values, slopes);
                all_finite(values) && all_finite(slopes)
            }
        })
    }

    #[cold]
    fn mend_one(&self, parts: &[Rows<T>], values: &mut [T], slopes: &mut [T]) {
        if self.guarded().is_some_and(|guarded| guarded.run_one(parts, values, slopes)) {
            return count(Event::WithGuards);
        }
        self.run_by(Code::Careful, 1, parts, values, slopes);
    }

    /// Runs the points that have a result which is not finite again. The others keep their bits.
    #[cold]
    fn mend(&self, n: usize, parts: &[Rows<T>], values: &mut [T], slopes: &mut [T]) {
        let widths = self.widths();
        let mut spoilt: Vec<usize> = (0..n).collect();
        for code in self.guarded().map(|_| Code::Guarded).into_iter().chain([Code::Careful]) {
            spoilt.retain(|&i| {
                !all_finite(&values[span(i, widths.values)]) || !all_finite(&slopes[span(i, widths.slopes)])
            });
            for points in spoilt.chunks(Batch::<S, T, K>::BLOCK) {
                let (n, numbers) = (points.len(), &gathered(parts, points.iter().copied()));
                let [mut ys, mut gs] = [widths.values, widths.slopes].map(|width| vec![T::default(); n * width]);
                self.run_by(code, n, &[Rows { numbers, width: widths.point }], &mut ys, &mut gs);
                for (k, &i) in points.iter().enumerate() {
                    values[span(i, widths.values)].copy_from_slice(&ys[span(k, widths.values)]);
                    slopes[span(i, widths.slopes)].copy_from_slice(&gs[span(k, widths.slopes)]);
                }
            }
        }
    }

    /// `total` by way of each point's own results, so that `run` can mend them. Weights are applied in float64, and
    /// each sum is also kept scaled down, in case it overflows on the way.
    #[cold]
    fn mended_total(&self, n: usize, parts: &[Rows<T>]) -> Vec<f64> {
        let (widths, block) = (self.widths(), Batch::<S, T, K>::BLOCK);
        const ROOM: f64 = (1u128 << 64) as f64;
        let mut sums = vec![[0.0; 2]; widths.results()];
        for points in (0..n).step_by(block).map(|start| start..n.min(start + block)) {
            let weight = |i: usize| self.weights().map_or(1.0, |column| gathered(parts, i..i + 1)[column].to_f64());
            let (points, weights): (Vec<_>, Vec<_>) = points.map(|i| (i, weight(i))).filter(|&(_, w)| w != 0.0).unzip();
            let (n, numbers) = (points.len(), &gathered(parts, points.into_iter()));
            let [mut ys, mut gs] = [widths.values, widths.slopes].map(|width| vec![T::default(); n * width]);
            self.run(n, &[Rows { numbers, width: widths.point }], &mut ys, &mut gs);
            for (k, weight) in weights.into_iter().enumerate() {
                let terms = ys[span(k, widths.values)].iter().chain(&gs[span(k, widths.slopes)]);
                for ([sum, scaled], term) in sums.iter_mut().zip(terms) {
                    *sum += weight * term.to_f64();
                    *scaled += weight * (term.to_f64() / ROOM);
                }
            }
        }
        sums.into_iter().map(|[sum, scaled]| if sum.is_finite() { sum } else { scaled * ROOM }).collect()
    }
}

impl<S: Simd, T: Element, const K: usize> Program<T> for Tuned<S, T, K> {
    fn widths(&self) -> Widths {
        self.goal.in_back_ends().widths(&self.written)
    }

    fn block(&self) -> usize {
        self.fast.prepare(); // compiles it now, before several threads would
        Batch::<S, T, K>::BLOCK
    }

    fn stages(&self) -> Vec<(&'static str, String)> {
        [("tape", self.written.to_string())].into_iter().chain(self.fast.stages()).collect()
    }

    fn run_one(&self, parts: &[Rows<T>], values: &mut [T], slopes: &mut [T]) {
        if !self.fast.run_one(parts, values, slopes) {
            self.mend_one(parts, values, slopes);
        }
    }

    fn run(&self, n: usize, parts: &[Rows<T>], values: &mut [T], slopes: &mut [T]) {
        if self.goal == Goal::Tangents {
            tangents::fill(n, parts, values, |code, n, parts, columns| self.run_by(code, n, parts, columns, &mut []));
        } else if !self.fast.run(n, parts, values, slopes) {
            self.mend(n, parts, values, slopes);
        }
    }

    fn total(&self, n: usize, parts: &[Rows<T>]) -> Vec<f64> {
        let sums = self.fast.batch().total(n, parts, self.weights());
        if all_finite(&sums) { sums } else { self.mended_total(n, parts) }
    }
}

fn span(row: usize, width: usize) -> Range<usize> {
    row * width..(row + 1) * width
}

/// Those points, each as one row.
fn gathered<T: Copy>(parts: &[Rows<T>], points: impl Iterator<Item = usize>) -> Vec<T> {
    points.flat_map(|i| parts.iter().map(move |part| part.of(i..i + 1).numbers)).collect::<Vec<_>>().concat()
}
