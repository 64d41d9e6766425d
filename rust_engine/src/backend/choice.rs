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

/// The compiled code of one tape, as opposed to the careful second run. The trait hides the instruction set.
pub trait Fast<T>: Send + Sync {
    fn tape(&self) -> &Tape;

    /// The code of another simplified tape, with the same settings.
    fn of_another(&self, tape: Tape, goal: Goal) -> Box<dyn Fast<T>>;

    /// The code with `Guards::All`, of the `guarded` tape if one is given. `None` if that would change nothing, because
    /// there is no such tape, and no branch or seed for a guard to test.
    fn with_all_guards(&self, guarded: Option<Tape>) -> Option<Box<dyn Fast<T>>>;

    /// As `Program::run_one`. This and the next two return whether all the results are finite.
    fn run_one(&self, parts: &[Rows<T>], values: &mut [T], slopes: &mut [T]) -> bool;

    /// As `Program::run`.
    fn run(&self, n: usize, parts: &[Rows<T>], values: &mut [T], slopes: &mut [T]) -> bool;

    /// As `run`, but with a point in each lane even if one point at a time would be faster.
    fn run_in_lanes(&self, n: usize, parts: &[Rows<T>], values: &mut [T], slopes: &mut [T]) -> bool;

    /// The sums over the points of each value and then of each slope. `weights` is the column that weights a point.
    fn total(&self, n: usize, parts: &[Rows<T>], weights: Option<usize>) -> Vec<f64>;

    /// How many points `run` takes at once. This compiles the code that `run` needs.
    fn lanes(&self) -> usize;

    /// A number of points that is a multiple of `lanes` for any tape, and is known without compiling.
    fn block(&self) -> usize;

    /// Compiles the code that `run_one` needs.
    fn prepare_one(&self);

    /// The text of each stage from the simplified tape on, by name. The flow is that of one point.
    fn stages(&self) -> [(&'static str, String); 4];
}

/// `K` is how many registers make a slot in the batch interpreter.
pub struct Choice<S: Simd, T: Element, const K: usize> {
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

impl<S: Simd, T: Element, const K: usize> Choice<S, T, K> {
    pub fn new(simd: S, tape: Tape, goal: Goal, on: Techniques) -> Self {
        let (by_rows, batch, regions) = Default::default();
        Choice { simd, tape: Arc::new(tape), goal, guards: Guards::Likely, on, by_rows, batch, regions }
    }

    fn flow(&self, style: Style) -> Flow {
        Flow::new::<T>(&self.tape, self.goal, style, self.guards)
    }

    fn regions(&self) -> &Option<Regions<S, T, 1>> {
        self.regions.get_or_init(|| Box::new(self.compile_regions().map(|(regions, _)| regions)))
    }

    /// The code for one point, and its flow. `None` if the point is to be interpreted.
    fn compile_regions(&self) -> Option<(Regions<S, T, 1>, Flow)> {
        let on = self.on;
        #[cfg(target_arch = "x86_64")]
        let jit = on.jit && self.simd.as_avx2().is_some();
        #[cfg(not(target_arch = "x86_64"))]
        let jit = false;
        let flow = (on.wide || jit).then(|| self.flow(if on.wide { Style::Late } else { Style::Early }))?;
        let compile = |jit| Regions::new(self.simd, &flow, self.tape.outputs().len(), Techniques { jit, ..on });
        // Some systems allow no new machine code, and there the vectors run alone.
        let regions = compile(jit).or_else(|| (jit && on.wide).then(|| compile(false))?)?;
        Some((regions, flow))
    }
}

impl<S: Simd, T: Element, const K: usize> Fast<T> for Choice<S, T, K> {
    fn tape(&self) -> &Tape {
        &self.tape
    }

    fn of_another(&self, tape: Tape, goal: Goal) -> Box<dyn Fast<T>> {
        Box::new(Self::new(self.simd, tape, goal, self.on))
    }

    fn with_all_guards(&self, guarded: Option<Tape>) -> Option<Box<dyn Fast<T>>> {
        let selects = || self.tape.ops().any(|(op, _)| op.selects());
        let helps = guarded.is_some() || self.goal == Goal::Pullback || self.goal != Goal::Values && selects();
        let (tape, (by_rows, batch, regions)) =
            (guarded.map_or_else(|| self.tape.clone(), Arc::new), Default::default());
        helps.then(|| Box::new(Choice::<S, T, K> { tape, guards: Guards::All, by_rows, batch, regions, ..*self }) as _)
    }

    fn run_one(&self, parts: &[Rows<T>], values: &mut [T], slopes: &mut [T]) -> bool {
        match self.regions() {
            Some(regions) => regions.run_one(parts, values, slopes),
            None => {
                self.batch().run_one(parts, values, slopes);
                all_finite(values) & all_finite(slopes)
            }
        }
    }

    fn run(&self, n: usize, parts: &[Rows<T>], values: &mut [T], slopes: &mut [T]) -> bool {
        if self.is_by_rows() {
            self.run_by_rows(n, parts, values, slopes)
        } else {
            self.run_in_lanes(n, parts, values, slopes)
        }
    }

    fn run_in_lanes(&self, n: usize, parts: &[Rows<T>], values: &mut [T], slopes: &mut [T]) -> bool {
        self.batch().run(n, parts, values, slopes)
    }

    fn total(&self, n: usize, parts: &[Rows<T>], weights: Option<usize>) -> Vec<f64> {
        self.batch().total(n, parts, weights)
    }

    fn lanes(&self) -> usize {
        if !self.is_by_rows() {
            return self.batch().lanes();
        }
        self.prepare_one();
        1
    }

    fn block(&self) -> usize {
        Batch::<S, T, K>::BLOCK
    }

    fn prepare_one(&self) {
        if self.regions().is_none() {
            self.batch();
        }
    }

    fn stages(&self) -> [(&'static str, String); 4] {
        let batch = self.batch().verify(&self.batch_flow(), true);
        let (one, flow) = match self.compile_regions() {
            Some((regions, flow)) => (regions.verify(&flow, true), flow),
            None => (batch.clone(), self.batch_flow()),
        };
        [("simplified", self.tape.to_string()), ("flow", flow.to_string()), ("batch", batch), ("loop", one)]
    }
}
