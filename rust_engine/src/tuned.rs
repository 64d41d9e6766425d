//! The engine `rust-tuned`. docs/speed.md tells how it gets its speed.
//!
//! `simplify` shortens the tape. A batch then runs with a point in each place of a vector. One point runs `wide`,
//! with an op in each place, or `narrow`, as machine code. Each is compiled when it is first called for.
//! A point at which they give a NaN or an infinity runs again, in `careful`.

mod batch;
mod careful;
mod census;
mod flow;
mod memory;
#[cfg(target_arch = "x86_64")]
mod narrow;
mod simplify;
mod stream;
mod techniques;
mod verify;
mod wide;

use std::marker::PhantomData;
use std::ops::Range;

use once_cell::race::OnceBox;

use crate::lane::all_finite;
use crate::mapping::{Goal, Mapping, Rows, Widths};
use crate::op::Op;
use crate::program::Program;
use crate::simd::{Element, Isa, Simd, WithSimd};
use crate::tape::{Step, Tape};
use batch::Batch;
use careful::Careful;
pub use census::census;
use census::{Event, count};
use flow::{Flow, Style};
pub use techniques::Techniques;
use wide::Wide;

/// Past this many operands, one point is interpreted: the others' places would not fit their words.
const MOST_OPERANDS: usize = 1 << 23;

/// The `work_in_a_group` that pays for a dispatch and a trip through memory, against each other way to run a point.
const WORK_TO_BEAT_JIT: usize = 128;
const WORK_TO_BEAT_SCALARS: usize = 40;

pub fn compile<T: Element>(tape: Tape, isa: Isa) -> Box<dyn Program<T>> {
    compile_with(tape, isa, Techniques::ALL)
}

pub fn compile_with<T: Element>(tape: Tape, isa: Isa, on: Techniques) -> Box<dyn Program<T>> {
    Box::new(mapping(tape, Goal::Gradient, isa, on))
}

pub fn mapping<T: Element>(tape: Tape, goal: Goal, isa: Isa, on: Techniques) -> Box<dyn Mapping<T>> {
    struct Compile<T>(Tape, Goal, Techniques, PhantomData<T>);

    impl<T: Element> WithSimd for Compile<T> {
        type Output = Box<dyn Mapping<T>>;

        fn call<S: Simd, const K: usize>(self, simd: S) -> Self::Output {
            let Compile(written, goal, on, _) = self;
            let (tape, (batch, single, guarded, careful)) = (simplify::simplify::<T>(&written, on), Default::default());
            Box::new(Tuned::<S, T, K> { simd, written, tape, goal, on, batch, single, guarded, careful })
        }
    }

    isa.with(Compile(tape, goal, on, PhantomData))
}

/// A way to run one point.
trait Single<T>: Send + Sync {
    fn run_one(&self, parts: &[&[T]], values: &mut [T], slopes: &mut [T]);
}

/// Threads that first call at the same time each compile, and none waits: in a forked child it would wait for ever.
struct Tuned<S: Simd, T: Element, const K: usize> {
    simd: S,
    written: Tape,
    /// The same, simplified.
    tape: Tape,
    goal: Goal,
    on: Techniques,
    batch: OnceBox<Batch<S, T, K>>,
    single: OnceBox<Option<Box<dyn Single<T>>>>,
    guarded: OnceBox<Option<Batch<S, T, K>>>,
    careful: OnceBox<Careful<T>>,
}

impl<S: Simd, T: Element, const K: usize> Tuned<S, T, K> {
    fn flow(&self, style: Style) -> Flow {
        Flow::new::<T>(&self.tape, self.goal, style)
    }

    fn batch(&self) -> &Batch<S, T, K> {
        let style = if self.on.tiles { Style::Mixed } else { Style::Early };
        self.batch.get_or_init(|| Box::new(Batch::new(self.simd, &self.flow(style), self.on)))
    }

    /// A batch that drops every slope in a branch not taken or under a seed of 0, if the graph has either. It is much
    /// faster than `careful`, and many points of a batch may need it.
    fn guarded(&self) -> Option<&Batch<S, T, K>> {
        let selects = || self.tape.ops().any(|(op, _)| matches!(op, Op::Where | Op::Maximum | Op::Minimum));
        let compile = || {
            let seeded = matches!(self.goal, Goal::Weighted | Goal::Pullback);
            let helps = seeded || self.goal == Goal::Gradient && selects();
            Box::new(helps.then(|| Batch::new(self.simd, &self.flow(Style::Guarded), self.on)))
        };
        self.guarded.get_or_init(compile).as_ref()
    }

    fn careful(&self) -> &Careful<T> {
        self.careful.get_or_init(|| Box::new(Careful::new(&self.written, self.goal)))
    }

    /// Runs the points that have a result which is not finite again. The others keep their bits.
    #[cold]
    fn mend(&self, n: usize, parts: &[Rows<T>], values: &mut [T], slopes: &mut [T]) {
        let widths = self.widths();
        let mut spoilt: Vec<usize> = (0..n).collect();
        for guarded in [self.guarded(), None].into_iter().skip(usize::from(self.guarded().is_none())) {
            spoilt.retain(|&i| {
                !all_finite(&values[span(i, widths.values)]) || !all_finite(&slopes[span(i, widths.slopes)])
            });
            for points in spoilt.chunks(Batch::<S, T, K>::BLOCK) {
                let (n, numbers) = (points.len(), &gathered(parts, points.iter().copied()));
                let [mut ys, mut gs] = [widths.values, widths.slopes].map(|width| vec![T::default(); n * width]);
                if let Some(guarded) = guarded {
                    count(Event::WithGuards);
                    guarded.run(n, &[Rows { numbers, width: widths.point }], &mut ys, &mut gs);
                } else {
                    self.careful().run(n, numbers, &mut ys, &mut gs);
                }
                for (k, &i) in points.iter().enumerate() {
                    values[span(i, widths.values)].copy_from_slice(&ys[span(k, widths.values)]);
                    slopes[span(i, widths.slopes)].copy_from_slice(&gs[span(k, widths.slopes)]);
                }
            }
        }
    }

    /// `total` by way of each point's own results, so that `run` can mend them. Weights are applied in float64, where
    /// a product has more room.
    #[cold]
    fn mended_total(&self, n: usize, parts: &[Rows<T>]) -> Vec<f64> {
        let (widths, block) = (self.widths(), Batch::<S, T, K>::BLOCK);
        let mut sums = vec![0.0; widths.values + widths.slopes];
        for points in (0..n).step_by(block).map(|start| start..n.min(start + block)) {
            let (mut numbers, mut weights) = (gathered(parts, points.clone()), vec![1.0; points.len()]);
            if self.goal == Goal::Weighted {
                for (weight, seed) in
                    weights.iter_mut().zip(numbers[widths.point - 1..].iter_mut().step_by(widths.point))
                {
                    (*weight, *seed) = (seed.to_f64(), T::from_f64(1.0).unless(seed.is_zero()));
                }
            }
            let [mut ys, mut gs] = [widths.values, widths.slopes].map(|width| vec![T::default(); points.len() * width]);
            self.run(points.len(), &[Rows { numbers: &numbers, width: widths.point }], &mut ys, &mut gs);
            for (k, weight) in weights.into_iter().enumerate() {
                let terms = ys[span(k, widths.values)].iter().chain(&gs[span(k, widths.slopes)]);
                sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += weight * term.to_f64());
            }
        }
        sums
    }

    fn compile_single(&self) -> Option<Box<dyn Single<T>>> {
        let (tape, on) = (&self.tape, self.on);
        if tape.n_operands() + tape.n_leaves() + tape.outputs().len() > MOST_OPERANDS {
            return None;
        }
        #[cfg(target_arch = "x86_64")]
        let jit = self.simd.as_avx2().filter(|_| on.jit);
        #[cfg(not(target_arch = "x86_64"))]
        let jit = None::<()>;
        let least = if jit.is_some() { WORK_TO_BEAT_JIT } else { WORK_TO_BEAT_SCALARS };
        if on.wide && (!on.choose || work_in_a_group(tape) > least) {
            return Some(Box::new(Wide::<S, T, 1>::new(self.simd, &self.flow(Style::Late), on)));
        }
        #[cfg(target_arch = "x86_64")]
        if let Some(avx2) = jit {
            return Some(Box::new(narrow::Narrow::new(avx2, &self.flow(Style::Early))?));
        }
        None
    }
}

impl<S: Simd, T: Element, const K: usize> Mapping<T> for Tuned<S, T, K> {
    fn widths(&self) -> Widths {
        self.goal.widths(&self.tape)
    }

    fn block(&self) -> usize {
        self.batch(); // compiles it now, before several threads would
        Batch::<S, T, K>::BLOCK
    }

    fn run_one(&self, parts: &[&[T]], values: &mut [T], slopes: &mut [T]) {
        match self.single.get_or_init(|| Box::new(self.compile_single())) {
            Some(single) => single.run_one(parts, values, slopes),
            None => self.batch().run_one(parts, values, slopes),
        }
        let finite = self.simd.vectorize(
            #[inline(always)]
            || all_finite(values) & all_finite(slopes),
        );
        if !finite {
            self.careful().run(1, &parts.concat(), values, slopes);
        }
    }

    fn run(&self, n: usize, parts: &[Rows<T>], values: &mut [T], slopes: &mut [T]) {
        if !self.batch().run(n, parts, values, slopes) {
            self.mend(n, parts, values, slopes);
        }
    }

    fn total(&self, n: usize, parts: &[Rows<T>]) -> Vec<f64> {
        let sums = self.batch().total(n, parts);
        if all_finite(&sums) { sums } else { self.mended_total(n, parts) }
    }
}

/// The work in an average group: the ops of one kind on one level, which `wide` runs after one dispatch.
///
/// The links of a running total, as `+=` in a loop makes, each have a level. But they follow each other with no
/// dispatch, so they count for less.
fn work_in_a_group(tape: &Tape) -> usize {
    const LINK: u32 = 63;
    const LINKS_IN_A_GROUP: usize = 6;
    const { assert!(Op::ALL.len() <= LINK as usize) };
    // Twice a value's level, and 1 more if it adds something to another.
    let (mut levels, mut kinds, mut work) = (vec![0u32; tape.n_values()], vec![0u64], 0);
    for Step { op, args, result } in tape.steps() {
        let level_of = |arg: u32| levels[arg as usize];
        let last = args.iter().map(|&arg| level_of(arg)).max().unwrap_or(0);
        let addend = match (op, args) {
            (Op::Add | Op::Sub, _) => Some(last),
            (Op::Dot, &[a, _, one, _] | &[_, a, _, one]) if tape.constant(one) == Some(1.0) => Some(level_of(a)),
            _ => None,
        };
        let level = last as usize / 2 + 1;
        levels[result as usize..][..op.n_results(args.len())].fill(2 * level as u32 + u32::from(addend.is_some()));
        kinds.resize(kinds.len().max(level + 1), 0);
        kinds[level] |= 1 << if addend == Some(last) && last % 2 == 1 { LINK } else { op as u32 };
        work += 6 + args.len() * if op.is_polynomial() { 1 } else { 4 };
    }
    let cost = |kinds: &u64| (kinds << 1).count_ones() as usize * LINKS_IN_A_GROUP + (kinds >> LINK) as usize;
    LINKS_IN_A_GROUP * work / kinds.iter().map(cost).sum::<usize>().max(1)
}

fn span(row: usize, width: usize) -> Range<usize> {
    row * width..(row + 1) * width
}

/// Those points, each as one row.
fn gathered<T: Copy>(parts: &[Rows<T>], points: impl Iterator<Item = usize>) -> Vec<T> {
    points.flat_map(|i| parts.iter().map(move |part| part.of(i..i + 1).numbers)).collect::<Vec<_>>().concat()
}

/// Puts the parts of a point in the first places.
fn deposit<T: Copy>(parts: &[&[T]], mut places: &mut [T]) {
    for part in parts {
        places.split_off_mut(..part.len()).expect("a workspace holds a point").copy_from_slice(part);
    }
}

/// Fills the values and the slopes, given their places.
fn collect<T: Copy>(places: &[T], results: &[u32], values: &mut [T], slopes: &mut [T]) {
    for (results, numbers) in [(&results[values.len()..], slopes), (results, values)] {
        numbers.iter_mut().zip(results).for_each(|(number, &place)| *number = places[place as usize]);
    }
}

/// One step of a quick hash, whose high bits are the good ones.
fn mix(hash: u64, word: u64) -> u64 {
    (hash.rotate_left(26) ^ word).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}
