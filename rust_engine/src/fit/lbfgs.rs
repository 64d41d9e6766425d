//! L-BFGS with bounds.
//!
//! The inputs that a step of the diagonal alone would carry to a bound go straight there, and the others take the
//! quasi-Newton step (Bertsekas, 1982). That is projected into the box, and a line search runs towards it.

mod line;
mod memory;

use super::vectors::largest;
use super::{Fit, Reason, Setting, Solver};
use crate::maths::lanes::{Lanes, all_finite};
use line::{Found, Line};
use memory::{Memory, memory};

/// After so many steps in a row that gain less than `ftol`, it stops whatever the gradient is.
const PATIENCE: usize = 4;
/// The rounding of a value, in units of the last place.
const NOISE: f64 = 32.0;
/// A step that gains `ftol` leaves a relative gradient of about its square root. This many times that is proof of
/// convergence at once, and this many is enough when no more can be gained.
const CLEAR: f64 = 0.2;
const ENOUGH: f64 = 20.0;

pub struct Lbfgs<'a> {
    setting: &'a Setting,
    fit: Fit,
    /// The best point of the line search.
    found: Fit,
    trial: Vec<f64>,
    /// The gradients of those three, with 0 for a slope that is not finite, at a bound that holds its input.
    gradients: [Vec<f64>; 3],
    direction: Vec<f64>,
    held: Vec<usize>,
    memory: Box<dyn Memory>,
    line: Line,
    /// The length of the last step, which the next one tries if the memory is empty.
    stride: f64,
    /// What there is to compare with: the first value and the lowest, the steepest slope, and the largest size of each input.
    first_value: f64,
    lowest: f64,
    steepest: f64,
    spans: Vec<f64>,
    /// How many steps in a row have gained less than `ftol`, and whether one of them met a NaN or an infinity.
    idle: usize,
    blocked: bool,
    /// The inputs whose slope has changed its sign in that time, within a few floats.
    turned: Vec<bool>,
}

impl<'a> Solver<'a> for Lbfgs<'a> {
    fn new(setting: &'a Setting, start: &[f64]) -> Self {
        let (fit, found, gradients, held, line) = Default::default();
        let (trial, zeros) = (start.to_vec(), || vec![0.0; start.len()]);
        let (direction, spans, memory) = (zeros(), zeros(), memory(setting.isa, start.len(), setting.maxcor));
        let (first_value, steepest, idle, blocked) = Default::default();
        Lbfgs {
            setting,
            fit,
            found,
            trial,
            gradients,
            direction,
            held,
            memory,
            line,
            stride: 1.0,
            first_value,
            lowest: f64::INFINITY,
            steepest,
            spans,
            idle,
            blocked,
            turned: vec![false; start.len()],
        }
    }

    fn trial(&self) -> &[f64] {
        &self.trial
    }

    fn tell(&mut self, values: &[f64], slopes: &[f64]) -> Option<Reason> {
        self.fit.evaluations += 1;
        let defined = values[0].is_finite() & self.read_gradient(slopes);
        if defined {
            self.steepest = self.steepest.max(self.setting.isa.norm(&self.gradients[2]));
        }
        if self.fit.evaluations == 1 {
            self.fit.move_to(&self.trial, values, slopes);
            self.gradients.swap(0, 2);
            (self.first_value, self.lowest) = (values[0], values[0]);
            return if defined { self.iterate() } else { Some(Reason::Undefined) };
        }
        let slope = if defined { self.setting.isa.dot(&self.gradients[2], &self.direction) } else { f64::NAN };
        if defined && (self.idle > 0 || self.line.samples > 1) {
            self.note_turns();
        }
        let found = self.line.tell(values[0], slope);
        if found != Found::Worse {
            self.found.move_to(&self.trial, values, slopes);
            self.gradients.swap(1, 2);
        }
        let has_more = self.line.samples < self.setting.maxls && self.fit.evaluations < self.setting.maxfun;
        if found != Found::Enough && has_more {
            self.setting.bounds.advance(&self.fit.x, self.line.t, &self.direction, &mut self.trial);
            return None;
        }
        self.blocked |= self.line.is_blocked();
        if self.line.distance() > 0.0 {
            self.step();
            self.iterate()
        } else {
            self.setting.limit(&self.fit).or_else(|| self.start_afresh())
        }
    }

    fn finish(self) -> Fit {
        self.fit
    }
}

impl Lbfgs<'_> {
    /// Sets the trial's gradient, and says whether it is of use.
    fn read_gradient(&mut self, slopes: &[f64]) -> bool {
        let gradient = &mut self.gradients[2];
        slopes.clone_into(gradient);
        let holds = |(i, slope): (usize, &mut f64)| self.setting.bounds.holds(i, self.trial[i], std::mem::take(slope));
        all_finite(gradient) || gradient.iter_mut().enumerate().filter(|(_, slope)| !slope.is_finite()).all(holds)
    }

    fn note_turns(&mut self) {
        let (x, [gradient, _, new], near) = (&self.fit.x, &self.gradients, 16.0 * self.setting.bounds.epsilon());
        for (i, turned) in self.turned.iter_mut().enumerate() {
            *turned |= gradient[i] * new[i] <= 0.0 && (self.trial[i] - x[i]).abs() <= near * x[i].abs();
        }
    }

    /// What a gain is measured against: the value or 1, unless all the gains so far are much less than that.
    fn scale(&self) -> f64 {
        let value = self.fit.values[0];
        value.abs().max(1.0).min((self.first_value - value).max(1e-6 * value.abs()))
    }

    /// Moves to the best point of the line search.
    fn step(&mut self) {
        let (Fit { x, values, .. }, found) = (&self.fit, &self.found);
        let drop = values[0] - found.values[0];
        let size = values[0].abs().max(self.first_value.abs().min(1.0));
        let onto_a_pole = |i: usize| !found.slopes[i].is_finite() && x[i] != found.x[i];
        if all_finite(&found.slopes) || !(0..x.len()).any(onto_a_pole) {
            let drop = (drop > 5e5 * self.setting.bounds.epsilon() * size).then_some(drop);
            self.memory.learn([x, &found.x], [&self.gradients[0], &self.gradients[1]], drop);
        }
        self.stride = self.line.distance() * self.setting.isa.norm(&self.direction);
        let Fit { iterations, evaluations, .. } = self.fit;
        std::mem::swap(&mut self.fit, &mut self.found);
        (self.fit.iterations, self.fit.evaluations) = (iterations + 1, evaluations);
        self.gradients.swap(0, 1);
        self.idle =
            if self.lowest - self.fit.values[0] <= self.setting.ftol * self.scale() { self.idle + 1 } else { 0 };
        self.lowest = self.lowest.min(self.fit.values[0]);
        if self.idle == 0 {
            self.blocked = false;
            self.turned.fill(false);
        }
    }

    /// Stops, or starts a line search.
    fn iterate(&mut self) -> Option<Reason> {
        let Setting { bounds, ftol, gtol, .. } = self.setting;
        self.spans.iter_mut().zip(&self.fit.x).for_each(|(span, x)| *span = span.at_least(x.abs()));
        let (promise, scale) = (self.aim(), self.scale());
        // A small gradient alone may be that of a long slope, on which the model still promises much.
        if promise <= 0.01 * gtol * scale && self.has_small_gradient() {
            return Some(Reason::Gradient);
        } else if self.idle > 0 && promise <= ftol * scale && self.is_level(self.gain_for(CLEAR, *ftol)) {
            return Some(Reason::Value);
        } else if self.idle >= PATIENCE {
            return Some(self.verdict(Reason::Value));
        } else if let Some(limit) = self.setting.limit(&self.fit) {
            return Some(limit);
        }
        let Some((slope, farthest)) = self.project(promise) else { return self.start_afresh() };
        let value = self.fit.values[0];
        self.line = Line::new(value, slope, farthest, NOISE * bounds.epsilon() * value.abs());
        bounds.advance(&self.fit.x, 1.0, &self.direction, &mut self.trial);
        None
    }

    /// Sets the direction to the model's step, and returns the gain that its first slope promises.
    fn aim(&mut self) -> f64 {
        let (Setting { bounds, isa, .. }, Fit { x, slopes, .. }) = (self.setting, &self.fit);
        let (gradient, direction) = (&self.gradients[0], &mut self.direction);
        direction.iter_mut().zip(gradient).for_each(|(entry, g)| *entry = -g);
        self.held.clear();
        self.held.extend((0..if bounds.any { x.len() } else { 0 }).filter(|&i| bounds.holds(i, x[i], slopes[i])));
        self.held.iter().for_each(|&i| direction[i] = 0.0);
        if self.memory.is_empty() {
            self.memory.reset((self.stride / isa.norm(direction)).min(f64::MAX));
        }
        let plain = |diagonal: &[f64], i: usize| bounds.clipped(i, x[i], -diagonal[i] * gradient[i]);
        let diagonal = self.memory.diagonal();
        let reaches = |&i: &usize| direction[i] != 0.0 && plain(diagonal, i) != -diagonal[i] * gradient[i];
        self.held.extend((0..if bounds.any { x.len() } else { 0 }).filter(reaches));
        self.memory.apply(direction, &self.held);
        let diagonal = self.memory.diagonal();
        self.held.iter().for_each(|&i| direction[i] = plain(diagonal, i));
        -isa.dot(gradient, direction)
    }

    /// Brings the direction into the box. Returns its slope and how far it can be followed, if it leads down.
    fn project(&mut self, promise: f64) -> Option<(f64, f64)> {
        let (Setting { bounds, isa, .. }, x, gradient) = (self.setting, &self.fit.x, &self.gradients[0]);
        if !(promise > 0.0 && promise.is_finite()) {
            return None;
        } else if !bounds.any {
            return Some((-promise, f64::INFINITY));
        }
        let projected = &mut self.trial;
        // Projection may cut away most of the gain. It cuts less of a shorter step.
        let slope = std::iter::successors(Some(1.0), |t| Some(t / 2.0)).take(60).find_map(|t| {
            (0..x.len()).for_each(|i| projected[i] = bounds.clipped(i, x[i], t * self.direction[i]));
            Some(isa.dot(gradient, projected)).filter(|&slope| slope <= -0.1 * t * promise)
        })?;
        std::mem::swap(&mut self.direction, projected);
        let room = |(i, &step): (usize, &f64)| bounds.clipped(i, x[i], f64::INFINITY.copysign(step)) / step;
        Some((slope, self.direction.iter().enumerate().map(room).fold(f64::INFINITY, f64::min).max(1.0)))
    }

    /// The model has led nowhere. Unless that is for a good reason, the gradient alone gets a turn.
    fn start_afresh(&mut self) -> Option<Reason> {
        let reason = self.verdict(Reason::Rounding);
        if self.memory.is_empty() || matches!(reason, Reason::Gradient | Reason::Rounding) {
            return Some(reason);
        }
        self.memory.reset(1.0);
        self.stride = self.stride.max(1.0);
        self.iterate()
    }

    /// Why it ends, when no more can be gained. That is `converged` only if the gradient bears it out.
    fn verdict(&self, converged: Reason) -> Reason {
        if self.is_level(self.ample_gain()) {
            converged
        } else if self.blocked {
            Reason::Blocked
        } else if self.has_small_gradient() {
            Reason::Gradient
        } else {
            Reason::Stalled
        }
    }

    /// `gtol` shrinks for a function whose slopes have all been under 1, and for an input that is over 100.
    fn has_small_gradient(&self) -> bool {
        let (bounds, most) = (&self.setting.bounds, self.setting.gtol * self.steepest.min(1.0));
        let slopes =
            self.fit.x.iter().zip(&self.gradients[0]).enumerate().map(|(i, (&x, &g))| bounds.clipped(i, x, -g));
        largest(slopes) <= most && self.is_level(self.ample_gain().max(100.0 * most))
    }

    /// So many times what `is_level` would find after a step that gained this share of the `scale`.
    fn gain_for(&self, times: f64, share: f64) -> f64 {
        let scale = self.scale();
        times * (share * scale).sqrt() * scale.max(self.fit.values[0].abs()).sqrt()
    }

    fn ample_gain(&self) -> f64 {
        self.gain_for(ENOUGH, self.setting.ftol.max(2e-9).max(self.setting.bounds.epsilon()))
    }

    /// Whether a change of any input by its own size gains at `most` this, at the slope that it has now.
    fn is_level(&self, most: f64) -> bool {
        self.fit.x.iter().zip(&self.gradients[0]).enumerate().all(|(i, (&x, &g))| {
            let size = x.abs().max(if self.spans[i] > 0.0 { self.spans[i].min(1.0) } else { 1.0 });
            // In a narrow well, even the nearest float has a slope. One at a kink is not so much less than the others.
            let is_nearest = self.turned[i] && g.abs() <= 1e-4 * self.steepest;
            (g * self.setting.bounds.clipped(i, x, -size.copysign(g))).abs() <= most || is_nearest
        })
    }
}
