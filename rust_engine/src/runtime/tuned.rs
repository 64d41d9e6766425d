//! The engine `rust-tuned`. docs/speed.md tells how it gets its speed.
//!
//! `simplify` shortens the tape, and `backend::choice` runs it. A batch has a point in each lane of a vector. One
//! point runs as `wide` regions, with an op in each lane, and `narrow` ones of machine code.
//!
//! A point at which those give a NaN or an infinity runs again with all their guards, and failing that in `careful`.

use std::marker::PhantomData;
use std::ops::Range;

use once_cell::race::OnceBox;

use super::careful::{Careful, Original};
use super::hoisted::Layouts;
use super::tangents;
use super::threads::Pace;
use crate::backend::choice::{Choice, Fast};
use crate::backend::memory::keep_freed_pages;
use crate::census::{Event, count};
use crate::ir::tape::Tape;
use crate::maths::lanes::{Real, all_finite};
use crate::maths::simd::{Element, Isa, Simd, WithSimd};
use crate::runtime::program::{Goal, Program, Rows, Widths, gathered};
use crate::techniques::Techniques;
use crate::transform::simplify::simplify;
use crate::transform::zeros::{Guards, guard};

/// `Tuned::new` for a tape that `careful` can run as it is: no op `lacks_series`, and the goal is not `Tangents`.
pub fn compile<T: Element>(tape: Tape, goal: Goal, isa: Isa, on: Techniques) -> Box<dyn Program<T>> {
    Box::new(Tuned::new(tape, Original::default(), goal, isa, on))
}

/// What can run a point, from the fastest.
#[derive(Clone, Copy, PartialEq)]
pub enum Code {
    Fast,
    Guarded,
    Careful,
}

/// How far a point is pursued, if its results are not finite.
#[derive(Clone, Copy, PartialEq)]
pub enum Care {
    /// It runs again with guards, but gets no careful run.
    Guards,
    /// It gets no slopes unless its values are finite. That is all that an optimiser needs, and is much quicker.
    WhereDefined,
    Full,
}

pub struct Tuned<T> {
    /// The tape as it was given, and the one for `careful`. A `part` has neither.
    written: Option<(Tape, Original)>,
    goal: Goal,
    on: Techniques,
    fast: Box<dyn Fast<T>>,
    /// The code with all guards. It is much faster than `careful`, and enough for a NaN in a branch not taken.
    guarded: OnceBox<Option<Box<dyn Fast<T>>>>,
    careful: OnceBox<Careful<T>>,
    pub(super) layouts: Layouts<T>,
}

impl<T: Element> Tuned<T> {
    /// The back ends run `tape`, and `careful` the `original`, which gives the same results.
    pub fn new(tape: Tape, original: Original, goal: Goal, isa: Isa, on: Techniques) -> Self {
        struct Choose<T>(Tape, Goal, Techniques, PhantomData<T>);

        impl<T: Element> WithSimd for Choose<T> {
            type Output = Box<dyn Fast<T>>;

            fn call<S: Simd, const K: usize>(self, simd: S) -> Self::Output {
                Box::new(Choice::<S, T, K>::new(simd, self.0, self.1, self.2))
            }
        }

        keep_freed_pages();
        let simplified = simplify::<T>(guard(&tape, Guards::Likely).as_ref().unwrap_or(&tape), on);
        let fast = isa.with(Choose(simplified, goal.in_back_ends(), on, PhantomData));
        Tuned::of(Some((tape, original)), goal, on, fast)
    }
}

impl<T: Real> Tuned<T> {
    fn of(written: Option<(Tape, Original)>, goal: Goal, on: Techniques, fast: Box<dyn Fast<T>>) -> Self {
        let (guarded, careful, layouts) = Default::default();
        Tuned { written, goal, on, fast, guarded, careful, layouts }
    }

    /// The program of a head or a body that was cut from the simplified tape. It runs only with `Care::Guards`.
    pub(super) fn part(&self, tape: Tape, goal: Goal) -> Self {
        Tuned::of(None, goal, self.on, self.fast.of_another(tape, goal))
    }

    pub fn goal(&self) -> Goal {
        self.goal
    }

    pub(super) fn techniques(&self) -> Techniques {
        self.on
    }

    pub(super) fn simplified(&self) -> &Tape {
        self.fast.tape()
    }

    pub fn work(&self) -> usize {
        self.simplified().work()
    }

    pub(super) fn pace(&self) -> Pace {
        Pace { block: self.block(), work: self.work() }
    }

    /// So many points take as long as one, in `run_with`.
    pub fn lanes(&self) -> usize {
        self.fast.lanes()
    }

    /// Compiles now what `run_one_with` would.
    pub fn prepare_one(&self) {
        self.fast.prepare_one()
    }

    fn guarded(&self) -> Option<&dyn Fast<T>> {
        let tape = || guard(&self.written.as_ref()?.0, Guards::All).map(|tape| simplify::<T>(&tape, self.on));
        self.guarded.get_or_init(|| Box::new(self.fast.with_all_guards(tape()))).as_deref()
    }

    /// The column of a point that holds its weight.
    fn weights(&self) -> Option<usize> {
        (self.goal == Goal::Weighted).then(|| self.simplified().n_inputs())
    }

    fn careful(&self) -> &Careful<T> {
        let (tape, original) = self.written.as_ref().expect("a part has no careful run");
        self.careful.get_or_init(|| Box::new(Careful::new(&original.decomposed(tape), self.goal)))
    }

    /// Whether all the results are finite. `None` if there is no such code for the graph, or for this care.
    fn run_by(
        &self,
        code: Code,
        care: Care,
        n: usize,
        parts: &[Rows<T>],
        values: &mut [T],
        slopes: &mut [T],
    ) -> Option<bool> {
        Some(match code {
            Code::Fast => self.fast.run(n, parts, values, slopes),
            Code::Guarded => {
                let guarded = self.guarded()?;
                count(Event::WithGuards);
                guarded.run_in_lanes(n, parts, values, slopes)
            }
            Code::Careful if care == Care::Guards => return None,
            Code::Careful => {
                self.careful().run(n, &gathered(parts, 0..n), values, slopes, care == Care::Full);
                all_finite(values) && all_finite(slopes)
            }
        })
    }

    /// Returns whether all the results are finite.
    #[inline(always)]
    pub fn run_one_with(&self, care: Care, parts: &[Rows<T>], values: &mut [T], slopes: &mut [T]) -> bool {
        self.fast.run_one(parts, values, slopes) || self.mend_one(care, parts, values, slopes)
    }

    #[cold]
    fn mend_one(&self, care: Care, parts: &[Rows<T>], values: &mut [T], slopes: &mut [T]) -> bool {
        if self.guarded().is_some_and(|guarded| guarded.run_one(parts, values, slopes)) {
            count(Event::WithGuards);
            return true;
        }
        self.run_by(Code::Careful, care, 1, parts, values, slopes) == Some(true)
    }

    /// As `Program::run`. Returns whether all the results are finite.
    pub fn run_with(&self, care: Care, n: usize, parts: &[Rows<T>], values: &mut [T], slopes: &mut [T]) -> bool {
        if self.goal == Goal::Tangents {
            let run =
                |code, n, parts: &[Rows<T>], columns: &mut [T]| self.run_by(code, care, n, parts, columns, &mut []);
            return tangents::fill(n, parts, values, run);
        }
        self.fast.run(n, parts, values, slopes) || self.mend(care, n, parts, values, slopes)
    }

    /// Runs the points that have a result which is not finite again, and returns whether none has now. The others keep
    /// their bits.
    #[cold]
    pub(super) fn mend(&self, care: Care, n: usize, parts: &[Rows<T>], values: &mut [T], slopes: &mut [T]) -> bool {
        let widths = self.widths();
        let mut spoilt: Vec<usize> = (0..n).collect();
        let careful = (care != Care::Guards).then_some(Code::Careful);
        for code in self.guarded().map(|_| Code::Guarded).into_iter().chain(careful) {
            spoilt.retain(|&i| {
                !all_finite(&values[span(i, widths.values)]) || !all_finite(&slopes[span(i, widths.slopes)])
            });
            for points in spoilt.chunks(self.fast.block()) {
                let (n, numbers) = (points.len(), &gathered(parts, points.iter().copied()));
                let [mut ys, mut gs] = [widths.values, widths.slopes].map(|width| vec![T::default(); n * width]);
                self.run_by(code, care, n, &[Rows { numbers, width: widths.point }], &mut ys, &mut gs);
                for (k, &i) in points.iter().enumerate() {
                    values[span(i, widths.values)].copy_from_slice(&ys[span(k, widths.values)]);
                    slopes[span(i, widths.slopes)].copy_from_slice(&gs[span(k, widths.slopes)]);
                }
            }
        }
        all_finite(values) && all_finite(slopes)
    }

    /// The weighted sums of the values and then of the slopes, over `n` points. With `Care::Guards` they leave out the
    /// points whose results are not finite, which are listed.
    pub(super) fn total_with(&self, care: Care, n: usize, parts: &[Rows<T>]) -> (Vec<f64>, Vec<usize>) {
        let sums = self.fast.total(n, parts, self.weights());
        if all_finite(&sums) { (sums, Vec::new()) } else { self.mended_total(care, n, parts) }
    }

    /// `total_with` by way of each point's own results, so that they can be mended. Weights are applied in float64, and
    /// each sum is also kept scaled down, in case it overflows on the way.
    #[cold]
    fn mended_total(&self, care: Care, n: usize, parts: &[Rows<T>]) -> (Vec<f64>, Vec<usize>) {
        let (widths, block) = (self.widths(), self.fast.block());
        const ROOM: f64 = (1u128 << 64) as f64;
        let (mut sums, mut left) = (vec![[0.0f64; 2]; widths.results()], Vec::new());
        for points in (0..n).step_by(block).map(|start| start..n.min(start + block)) {
            let weight = |i: usize| self.weights().map_or(1.0, |column| gathered(parts, i..i + 1)[column].to_f64());
            let (points, weights): (Vec<_>, Vec<_>) = points.map(|i| (i, weight(i))).filter(|&(_, w)| w != 0.0).unzip();
            let (n, numbers) = (points.len(), &gathered(parts, points.iter().copied()));
            let [mut ys, mut gs] = [widths.values, widths.slopes].map(|width| vec![T::default(); n * width]);
            self.run_with(care, n, &[Rows { numbers, width: widths.point }], &mut ys, &mut gs);
            for (k, weight) in weights.into_iter().enumerate() {
                let (ys, gs) = (&ys[span(k, widths.values)], &gs[span(k, widths.slopes)]);
                if care == Care::Guards && !(all_finite(ys) && all_finite(gs)) {
                    left.push(points[k]);
                    continue;
                }
                for ([sum, scaled], term) in sums.iter_mut().zip(ys.iter().chain(gs)) {
                    *sum += weight * term.to_f64();
                    *scaled += weight * (term.to_f64() / ROOM);
                }
            }
            if care == Care::WhereDefined && !sums[0][1].is_finite() {
                break;
            }
        }
        (sums.into_iter().map(|[sum, scaled]| if sum.is_finite() { sum } else { scaled * ROOM }).collect(), left)
    }
}

impl<T: Real> Program<T> for Tuned<T> {
    fn widths(&self) -> Widths {
        self.goal.in_back_ends().widths(self.simplified())
    }

    fn block(&self) -> usize {
        self.lanes(); // compiles the batch's code now, before several threads would at once
        self.fast.block()
    }

    fn stages(&self) -> Vec<(&'static str, String)> {
        self.written.iter().map(|(tape, _)| ("tape", tape.to_string())).chain(self.fast.stages()).collect()
    }

    fn run_one(&self, parts: &[Rows<T>], values: &mut [T], slopes: &mut [T]) {
        self.run_one_with(Care::Full, parts, values, slopes);
    }

    fn run(&self, n: usize, parts: &[Rows<T>], values: &mut [T], slopes: &mut [T]) {
        self.run_with(Care::Full, n, parts, values, slopes);
    }
}

fn span(row: usize, width: usize) -> Range<usize> {
    row * width..(row + 1) * width
}
