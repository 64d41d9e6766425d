//! L-BFGS with bounds.
//!
//! The inputs that a step of the diagonal alone would carry to a bound go straight there, and the others take the
//! quasi-Newton step (Bertsekas, 1982). That is projected into the box, and a line search runs towards it.

mod line;
mod memory;
mod progress;

use super::slices::largest;
use super::{Fit, Reason, Setting, Solver};
use crate::maths::lanes::all_finite;
use line::{Found, Line};
use memory::{Memory, memory};
use progress::{At, Progress};

/// The rounding of a value, in units of the last place.
const NOISE: f64 = 32.0;

/// The indices of `Lbfgs::gradients`.
const FIT: usize = 0;
const FOUND: usize = 1;
const TRIAL: usize = 2;

pub struct Lbfgs<'a> {
    setting: &'a Setting,
    fit: Fit,
    /// The best point of the line search.
    found: Fit,
    trial: Vec<f64>,
    /// The gradients at those three. An infinite slope at a bound becomes 0 if that holds the input, or else steep.
    gradients: [Vec<f64>; 3],
    direction: Vec<f64>,
    /// 1 for each input that takes the quasi-Newton step, and 0 for the others.
    free: Vec<f64>,
    memory: Box<dyn Memory>,
    line: Line,
    /// The length of the last step, which the next one tries if the memory is empty.
    stride: f64,
    progress: Progress<'a>,
    /// After a stall, the `Progress::suspects` that are still to be probed. The trial is that of the last.
    suspects: Vec<(usize, f64)>,
    /// While an input that is `Progress::unexplored` gets its first trial, the reason to stop if that gains nothing.
    pending: Option<Reason>,
}

impl<'a> Solver<'a> for Lbfgs<'a> {
    fn new(setting: &'a Setting, start: &[f64]) -> Self {
        Lbfgs {
            setting,
            fit: Fit::default(),
            found: Fit::default(),
            trial: start.to_vec(),
            gradients: Default::default(),
            direction: vec![0.0; start.len()],
            free: vec![1.0; start.len()],
            memory: memory(setting.isa, start.len(), setting.maxcor),
            line: Line::default(),
            stride: 1.0,
            progress: Progress::new(setting, start.len()),
            suspects: Vec::new(),
            pending: None,
        }
    }

    fn trial(&self) -> &[f64] {
        &self.trial
    }

    fn tell(&mut self, values: &[f64], slopes: &[f64]) -> Option<Reason> {
        self.fit.evaluations += 1;
        let defined = values[0].is_finite() & self.read_gradient(slopes);
        if defined {
            self.progress.note_trial(&self.gradients[TRIAL]);
        }
        if let Some((i, step)) = self.suspects.pop() {
            return if defined && slopes[i] * step.signum() >= 0.0 { self.probe() } else { Some(Reason::Stalled) };
        } else if self.fit.evaluations == 1 {
            self.fit.move_to(&self.trial, values, slopes);
            self.gradients.swap(FIT, TRIAL);
            self.progress.note_point(&self.trial, values[0]);
            return if defined { self.iterate() } else { Some(Reason::Undefined) };
        }
        let slope = if defined { self.setting.isa.dot(&self.gradients[TRIAL], &self.direction) } else { f64::NAN };
        let found = self.line.tell(values[0], slope);
        if let Some(reason) = self.pending.take() {
            if found != Found::Better || slope >= 0.0 {
                return Some(reason);
            }
            self.memory.reset(1.0);
        }
        if found != Found::Worse {
            self.found.move_to(&self.trial, values, slopes);
            self.gradients.swap(FOUND, TRIAL);
        }
        let has_more = self.line.samples < self.setting.maxls && self.fit.evaluations < self.setting.maxfun;
        if found != Found::Enough && has_more {
            self.setting.bounds.advance(&self.fit.x, self.line.t, &self.direction, &mut self.trial);
            if found == Found::Better || self.trial != self.fit.x {
                return None;
            }
        }
        self.progress.blocked |= self.line.is_blocked();
        if self.line.distance() > 0.0 {
            self.step();
            self.iterate()
        } else {
            self.progress.note_failure();
            self.setting.limit(&self.fit).or_else(|| self.start_afresh())
        }
    }

    fn finish(self) -> Fit {
        self.fit
    }
}

impl Lbfgs<'_> {
    fn at(&self) -> At<'_> {
        [&self.fit.x, &self.gradients[FIT]]
    }

    /// Sets the trial's gradient, and says whether it is of use.
    fn read_gradient(&mut self, slopes: &[f64]) -> bool {
        let gradient = &mut self.gradients[TRIAL];
        slopes.clone_into(gradient);
        if all_finite(slopes) {
            return true;
        }
        let mut odd = gradient.iter_mut().zip(self.setting.bounds.rooms(&self.trial)).filter(|(g, _)| !g.is_finite());
        odd.all(|(slope, room)| {
            let (is_held, is_on_a_bound) = (room.holds(*slope), room.holds(*slope) || room.holds(-*slope));
            *slope = if is_held { 0.0 } else { self.progress.steepest.max(1.0).copysign(*slope) };
            is_on_a_bound
        })
    }

    /// Moves to the best point of the line search.
    fn step(&mut self) {
        let (Fit { x, values, iterations, evaluations, .. }, found) = (&self.fit, &mut self.found);
        let (drop, size) = (values[0] - found.values[0], values[0].abs().max(self.progress.first.abs().min(1.0)));
        let slopes = [&self.fit.slopes, &found.slopes];
        let meets_a_pole = |i: usize| slopes.iter().any(|slopes| !slopes[i].is_finite()) && x[i] != found.x[i];
        if slopes.iter().all(|slopes| all_finite(slopes)) || !(0..x.len()).any(meets_a_pole) {
            let drop = (drop > 5e5 * self.setting.bounds.epsilon() * size).then_some(drop);
            self.memory.learn([x, &found.x], [&self.gradients[FIT], &self.gradients[FOUND]], drop);
        }
        self.stride = self.line.distance() * self.setting.isa.norm(&self.direction);
        self.progress.note_point(&found.x, found.values[0]);
        (found.iterations, found.evaluations) = (iterations + 1, *evaluations);
        std::mem::swap(&mut self.fit, found);
        self.gradients.swap(FIT, FOUND);
    }

    /// Stops, or starts a line search.
    fn iterate(&mut self) -> Option<Reason> {
        let promise = self.aim();
        if let Some(reason) = self.progress.converged(self.at(), promise) {
            return self.conclude(reason);
        } else if self.progress.is_exhausted(self.at()) {
            return self.conclude(self.progress.verdict(self.at(), Reason::Value));
        } else if let Some(limit) = self.setting.limit(&self.fit) {
            return Some(limit);
        }
        self.search(promise)
    }

    /// Starts a line search in the direction.
    fn search(&mut self, promise: f64) -> Option<Reason> {
        let Some((slope, farthest)) = self.project(promise) else {
            return self.pending.or_else(|| self.start_afresh());
        };
        let (bounds, value) = (&self.setting.bounds, self.fit.values[0]);
        self.line = Line::new(value, slope, farthest, NOISE * bounds.epsilon() * value.abs());
        bounds.advance(&self.fit.x, 1.0, &self.direction, &mut self.trial);
        None
    }

    /// Sets the direction to the model's step, and returns the gain that its first slope promises.
    fn aim(&mut self) -> f64 {
        let (Setting { bounds, isa, .. }, Fit { x, slopes, .. }) = (self.setting, &self.fit);
        let (gradient, direction, free, plain) =
            (&self.gradients[FIT], &mut self.direction, &mut self.free, &mut self.trial);
        direction.iter_mut().zip(gradient).for_each(|(entry, g)| *entry = -g);
        if bounds.any {
            for (((entry, free), room), &slope) in direction.iter_mut().zip(&mut *free).zip(bounds.rooms(x)).zip(slopes)
            {
                *free = if room.holds(slope) { 0.0 } else { 1.0 };
                *entry *= *free;
            }
        }
        if self.memory.is_empty() {
            self.memory.reset((self.stride / isa.norm(direction)).min(f64::MAX));
        }
        if bounds.any {
            let steps = direction.iter().zip(self.memory.diagonal()).map(|(entry, factor)| entry * factor);
            for (((plain, free), room), step) in plain.iter_mut().zip(&mut *free).zip(bounds.rooms(x)).zip(steps) {
                let clipped = room.clip(step);
                (*plain, *free) = if clipped == step { (0.0, *free) } else { (clipped, 0.0) };
            }
            self.memory.apply(direction, free.contains(&0.0).then_some(free));
            isa.add_scaled(direction, 1.0, plain);
        } else {
            self.memory.apply(direction, None);
        }
        -isa.dot(gradient, direction)
    }

    /// Brings the direction into the box. Returns its slope and how far it can be followed, if it leads down.
    fn project(&mut self, promise: f64) -> Option<(f64, f64)> {
        let (Setting { bounds, isa, .. }, x, gradient) = (self.setting, &self.fit.x, &self.gradients[FIT]);
        if !(promise > 0.0 && promise.is_finite()) {
            return None;
        } else if !bounds.any {
            return Some((-promise, f64::INFINITY));
        }
        let projected = &mut self.trial;
        // Projection may cut away most of the gain. It cuts less of a shorter step.
        let slope = std::iter::successors(Some(1.0), |t| Some(t / 2.0)).take(60).find_map(|t| {
            let steps = bounds.rooms(x).zip(&self.direction).map(|(room, step)| room.clip(t * step));
            projected.iter_mut().zip(steps).for_each(|(projected, step)| *projected = step);
            Some(isa.dot(gradient, projected)).filter(|&slope| slope <= -0.1 * t * promise)
        })?;
        std::mem::swap(&mut self.direction, projected);
        // The share of its room that each step takes. One that has none takes NaN, which is passed over.
        let shares = bounds.rooms(x).zip(&self.direction).map(|(room, &step)| step / room.downhill(-step));
        projected.iter_mut().zip(shares).for_each(|(to, share)| *to = share);
        Some((slope, (1.0 / largest(projected)).max(1.0)))
    }

    /// The model has led nowhere. Unless this is a minimum, the gradient alone gets a turn.
    fn start_afresh(&mut self) -> Option<Reason> {
        let reason = self.progress.verdict(self.at(), Reason::Rounding);
        if self.memory.is_empty() || matches!(reason, Reason::Gradient | Reason::Rounding) {
            return self.conclude(reason);
        }
        self.memory.reset(1.0);
        self.stride = self.stride.max(1.0);
        self.iterate()
    }

    /// Stops, unless a few more trials may show that a stall is a minimum, or that a minimum is none.
    fn conclude(&mut self, reason: Reason) -> Option<Reason> {
        let at = self.at();
        if reason == Reason::Stalled {
            let Some(suspects) = self.progress.suspects(at) else { return Some(reason) };
            self.suspects = suspects;
            return self.probe();
        }
        let may_go_on = reason != Reason::Blocked && self.setting.limit(&self.fit).is_none();
        let Some((i, step)) = self.progress.unexplored(at).filter(|_| may_go_on) else { return Some(reason) };
        self.direction.fill(0.0);
        (self.direction[i], self.pending) = (step, Some(reason));
        self.search(-step * self.gradients[FIT][i])
    }

    fn probe(&mut self) -> Option<Reason> {
        let Some(&(i, step)) = self.suspects.last() else { return Some(Reason::Rounding) };
        self.direction.fill(0.0);
        self.direction[i] = step;
        self.setting.bounds.advance(&self.fit.x, 1.0, &self.direction, &mut self.trial);
        (self.fit.evaluations >= self.setting.maxfun).then_some(Reason::Evaluations)
    }
}
