//! The back ends for one simplified tape, and the choice among them. Each is compiled when it is first called for.
//!
//! Threads that first call at the same time each compile, and none waits: in a forked child it would wait for ever.

mod batch;

use std::sync::Arc;

use once_cell::race::{OnceBool, OnceBox};

use super::batch::Batch;
use super::flow::{Flow, Guards, Style};
use super::regions::Regions;
use crate::ir::tape::Tape;
use crate::maths::lanes::all_finite;
use crate::maths::simd::{Element, Simd};
use crate::runtime::program::{Goal, Rows};
use crate::techniques::Techniques;

/// Past this many operands, one point is interpreted: the others' slots would not fit their words.
const MOST_OPERANDS: usize = 1 << 23;

pub struct Fast<S: Simd, T: Element, const K: usize> {
    simd: S,
    tape: Arc<Tape>,
    goal: Goal,
    guards: Guards,
    on: Techniques,
    /// Whether a batch runs the code for one point on each row.
    by_rows: OnceBool,
    batch: OnceBox<Batch<S, T, K>>,
    regions: OnceBox<Option<Regions<S, T, 1>>>,
}

impl<S: Simd, T: Element, const K: usize> Fast<S, T, K> {
    pub fn new(simd: S, tape: Tape, goal: Goal, on: Techniques) -> Self {
        let (by_rows, batch, regions) = Default::default();
        Fast { simd, tape: Arc::new(tape), goal, guards: Guards::Likely, on, by_rows, batch, regions }
    }

    /// The same with every guard, if it has a branch or a seed for them to test, or a `guarded` tape in place of its own.
    pub fn with_all_guards(&self, guarded: Option<Tape>) -> Option<Self> {
        let selects = || self.tape.ops().any(|(op, _)| op.selects());
        let helps = guarded.is_some() || self.goal == Goal::Pullback || self.goal != Goal::Values && selects();
        let (tape, (by_rows, batch, regions)) =
            (guarded.map_or_else(|| self.tape.clone(), Arc::new), Default::default());
        helps.then(|| Fast { tape, guards: Guards::All, by_rows, batch, regions, ..*self })
    }

    fn flow(&self, style: Style) -> Flow {
        Flow::new::<T>(&self.tape, self.goal, style, self.guards)
    }

    fn regions(&self) -> &Option<Regions<S, T, 1>> {
        self.regions.get_or_init(|| Box::new(self.compile_regions().map(|(regions, _)| regions)))
    }

    /// As `Program::run_one`. Returns whether all the results are finite.
    #[inline(always)]
    pub fn run_one(&self, parts: &[Rows<T>], values: &mut [T], slopes: &mut [T]) -> bool {
        match self.regions() {
            Some(regions) => regions.run_one(parts, values, slopes),
            None => {
                self.batch().run_one(parts, values, slopes);
                all_finite(values) & all_finite(slopes)
            }
        }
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
        let compile = |on: Techniques| {
            let flow = (on.wide || on.jit).then(|| self.flow(if on.wide { Style::Late } else { Style::Early }))?;
            Some((Regions::new(self.simd, &flow, tape.outputs().len(), on)?, flow))
        };
        // Some systems allow no new machine code.
        compile(Techniques { jit, ..on }).or_else(|| jit.then(|| compile(Techniques { jit: false, ..on }))?)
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
