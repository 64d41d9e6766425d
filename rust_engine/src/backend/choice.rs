//! The back ends for one simplified tape, and the choice among them. Each is compiled when it is first called for.
//!
//! Threads that first call at the same time each compile, and none waits: in a forked child it would wait for ever.

use std::sync::Arc;

use once_cell::race::OnceBox;

use super::batch::Batch;
use super::flow::{Flow, Guards, Style};
use super::regions::{Regions, Target};
use crate::ir::op::Op;
use crate::ir::tape::{Step, Tape};
use crate::maths::lanes::all_finite;
use crate::maths::simd::{Element, Simd};
use crate::runtime::program::{Goal, Rows};
use crate::techniques::Techniques;

/// Past this many operands, one point is interpreted: the others' slots would not fit their words.
const MOST_OPERANDS: usize = 1 << 23;

/// The `work_in_a_group` that pays for a dispatch and a trip through memory, against each other way to run a point.
const WORK_TO_BEAT_JIT: usize = 128;
const WORK_TO_BEAT_SCALARS: usize = 40;

/// The forward nodes in a strip of a batch, and how many nodes a term waits for others.
const STRIP: usize = 48;
const PATIENCE: usize = 64;

pub struct Fast<S: Simd, T: Element, const K: usize> {
    simd: S,
    tape: Arc<Tape>,
    goal: Goal,
    guards: Guards,
    on: Techniques,
    batch: OnceBox<Batch<S, T, K>>,
    regions: OnceBox<Option<Regions<S, T, 1>>>,
}

impl<S: Simd, T: Element, const K: usize> Fast<S, T, K> {
    pub fn new(simd: S, tape: Tape, goal: Goal, on: Techniques) -> Self {
        let (batch, regions) = Default::default();
        Fast { simd, tape: Arc::new(tape), goal, guards: Guards::Likely, on, batch, regions }
    }

    /// The same with every guard, if it has a branch or a seed for them to test, or a `guarded` tape in place of its own.
    pub fn with_all_guards(&self, guarded: Option<Tape>) -> Option<Self> {
        let selects = || self.tape.ops().any(|(op, _)| op.selects());
        let helps = guarded.is_some() || self.goal == Goal::Pullback || self.goal != Goal::Values && selects();
        let (tape, (batch, regions)) = (guarded.map_or_else(|| self.tape.clone(), Arc::new), Default::default());
        helps.then(|| Fast { tape, guards: Guards::All, batch, regions, ..*self })
    }

    fn flow(&self, style: Style) -> Flow {
        Flow::new::<T>(&self.tape, self.goal, style, self.guards)
    }

    fn batch_flow(&self) -> Flow {
        self.flow(Style::Late).in_strips(if self.on.strips { STRIP } else { usize::MAX }, PATIENCE)
    }

    pub fn batch(&self) -> &Batch<S, T, K> {
        self.batch.get_or_init(|| Box::new(Batch::new(self.simd, &self.batch_flow(), self.on)))
    }

    /// As `Program::run_one`. Returns whether all the results are finite.
    #[inline(always)]
    pub fn run_one(&self, parts: &[Rows<T>], values: &mut [T], slopes: &mut [T]) -> bool {
        match self.regions.get_or_init(|| Box::new(self.compile_regions().map(|(regions, _)| regions))) {
            Some(regions) => regions.run_one(parts, values, slopes),
            None => self.batch().run_one(parts, values, slopes),
        }
        self.simd.vectorize(
            #[inline(always)]
            || all_finite(values) & all_finite(slopes),
        )
    }

    /// The code for one point, and its flow. `None` if the point is to be interpreted.
    fn compile_regions(&self) -> Option<(Regions<S, T, 1>, Flow)> {
        let (tape, on) = (&self.tape, self.on);
        if tape.n_operands() + tape.n_leaves() + tape.outputs().len() > MOST_OPERANDS {
            return None;
        }
        #[cfg(target_arch = "x86_64")]
        let jit = on.jit && self.simd.as_avx2().is_some();
        #[cfg(not(target_arch = "x86_64"))]
        let jit = false;
        let (wide, narrow) = (on.wide.then_some(Target::Wide), jit.then_some(Target::Narrow));
        let least = if jit { WORK_TO_BEAT_JIT } else { WORK_TO_BEAT_SCALARS };
        let best = wide.filter(|_| !on.choose || work_in_a_group(tape) > least).or(narrow)?;
        let (style, other) = if best == Target::Wide { (Style::Late, narrow) } else { (Style::Early, wide) };
        let flow = self.flow(style);
        let plan = if on.whole { vec![(flow.len() as u32, best)] } else { fifths(&flow, best, other.unwrap_or(best)) };
        Some((Regions::new(self.simd, &flow, &plan, on)?, flow))
    }

    /// The text of each stage from the simplified tape on, by name. The flow is that of one point.
    pub fn stages(&self) -> [(&'static str, String); 4] {
        let batch = self.batch().verify(&self.batch_flow(), true);
        let (one, flow) = match self.compile_regions() {
            Some((regions, flow)) => (regions.verify(&flow, true), flow),
            None => (batch.clone(), self.batch_flow()),
        };
        [("simplified", self.tape.to_string()), ("flow", flow.to_string()), ("batch", batch), ("loop", one)]
    }
}

/// A plan of up to five regions of equal length, in which each back end follows itself and the other.
fn fifths(flow: &Flow, a: Target, b: Target) -> Vec<(u32, Target)> {
    let ends = flow.computed().step_by(flow.computed().count().div_ceil(5).max(1)).skip(1);
    ends.chain([flow.len() as u32]).zip([a, b, b, a, a]).collect()
}

/// The work in an average group: the ops of one kind on one level, which `wide` runs after one dispatch.
///
/// The links of a running total, as `+=` in a loop makes, each have a level. But they follow each other with no
/// dispatch, so they count for less.
fn work_in_a_group(tape: &Tape) -> usize {
    const LINK: u32 = 63;
    const LINKS_IN_A_GROUP: usize = 6;
    // Each level has a bit for each kind. Ops whose codes are `LINK` apart share one, which an estimate can bear.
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
        kinds[level] |= 1 << if addend == Some(last) && last % 2 == 1 { LINK } else { op as u32 % LINK };
        work += 6 + args.len() * if op.is_polynomial() { 1 } else { 4 };
    }
    let cost = |kinds: &u64| (kinds << 1).count_ones() as usize * LINKS_IN_A_GROUP + (kinds >> LINK) as usize;
    LINKS_IN_A_GROUP * work / kinds.iter().map(cost).sum::<usize>().max(1)
}
