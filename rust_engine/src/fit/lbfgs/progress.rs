//! Whether L-BFGS still gains, and whether the point where it has stopped is a minimum.
//!
//! A value that stops falling proves nothing: it does so at a kink, and in a badly scaled valley. So each verdict
//! needs a gradient that is small too, against what the fit has seen of the function.

use crate::fit::{Reason, Setting};
use crate::maths::lanes::Lanes;

/// After so many steps in a row that gain less than `ftol`, it gives up if the gradient is far from small. Otherwise
/// it goes on to `PROOF` of them, which may settle the matter either way.
const PATIENCE: usize = 4;
const PROOF: usize = 24;
/// A step that gains `ftol` leaves a relative gradient of about `sqrt(ftol)`. One under `CLEAR` times that proves
/// convergence at once, and one under `ENOUGH` times that does when no more can be gained.
const CLEAR: f64 = 0.2;
const ENOUGH: f64 = 20.0;
/// A gradient of this many times `ENOUGH` is far from small.
const FAR: f64 = 1e3;

/// A point and its gradient.
pub type At<'p> = [&'p [f64]; 2];

pub struct Progress<'a> {
    setting: &'a Setting,
    /// The first value, the lowest, and that of the last point.
    pub first: f64,
    lowest: f64,
    value: f64,
    /// The longest gradient of any trial, and the largest size of each input at any point.
    pub steepest: f64,
    spans: Vec<f64>,
    /// How many steps in a row have gained less than `ftol`, and whether one of them met a NaN or an infinity.
    idle: usize,
    pub blocked: bool,
    /// How many steps in a row have gained no more than `rounding`.
    lost: usize,
    /// The least slope of each input at any trial, and the greatest.
    slopes: [Vec<f64>; 2],
}

impl<'a> Progress<'a> {
    pub fn new(setting: &'a Setting, n: usize) -> Self {
        Progress {
            setting,
            first: f64::INFINITY,
            lowest: f64::INFINITY,
            value: f64::INFINITY,
            steepest: 0.0,
            spans: vec![0.0; n],
            idle: 0,
            blocked: false,
            lost: 0,
            slopes: [vec![0.0; n], vec![0.0; n]],
        }
    }

    pub fn note_trial(&mut self, gradient: &[f64]) {
        self.steepest = self.steepest.max(self.setting.isa.norm(gradient));
        let [least, greatest] = &mut self.slopes;
        for ((least, greatest), &slope) in least.iter_mut().zip(greatest).zip(gradient) {
            (*least, *greatest) = (if slope < *least { slope } else { *least }, greatest.at_least(slope));
        }
    }

    /// A line search has found no better point.
    pub fn note_failure(&mut self) {
        self.lost += PATIENCE;
    }

    pub fn note_point(&mut self, x: &[f64], value: f64) {
        (self.first, self.value) = (if self.first.is_finite() { self.first } else { value }, value);
        self.idle = if self.lowest - value <= self.setting.ftol * self.scale() { self.idle + 1 } else { 0 };
        self.lost = if self.lowest - value <= self.rounding() { self.lost + 1 } else { 0 };
        self.blocked &= self.idle > 0;
        self.lowest = self.lowest.min(value);
        self.spans.iter_mut().zip(x).for_each(|(span, x)| *span = span.at_least(x.abs()));
    }

    /// How it has converged, if that is clear. `promise` is the gain that the slope of the model's step foretells.
    pub fn converged(&self, at: At, promise: f64) -> Option<Reason> {
        let (Setting { ftol, gtol, .. }, scale) = (self.setting, self.scale());
        // A small gradient alone may be that of a long slope, on which the model still promises much.
        if promise <= 0.01 * gtol * scale && self.has_small_gradient(at) {
            return Some(Reason::Gradient);
        }
        let is_done = self.idle > 0 && promise <= ftol * scale;
        (is_done && self.steep(at, self.gain_for(CLEAR, *ftol), |_| 1.0).next().is_none()).then_some(Reason::Value)
    }

    pub fn is_exhausted(&self, at: At) -> bool {
        self.idle >= PROOF || self.idle >= PATIENCE && !self.is_level(at, FAR * self.ample_gain())
    }

    /// Why it ends, when no more can be gained. That is `converged` only if the gradient bears it out.
    pub fn verdict(&self, at: At, converged: Reason) -> Reason {
        if self.is_level(at, self.ample_gain()) {
            converged
        } else if self.blocked {
            Reason::Blocked
        } else if self.has_small_gradient(at) {
            Reason::Gradient
        } else {
            Reason::Stalled
        }
    }

    /// The inputs for which the verdict is `Stalled`, each with a short step downhill. If each slope turns within its
    /// step, this is the bottom of a narrow well, where rounding hides the rest. A slope at a kink would turn too,
    /// but is not so much less than the steepest.
    pub fn suspects(&self, at @ [x, gradient]: At) -> Option<Vec<(usize, f64)>> {
        let hidden = if self.lost >= PATIENCE { self.rounding() } else { 0.0 };
        let step = |i: usize| {
            let (few_floats, slope) = (8.0 * self.setting.bounds.epsilon() * x[i].abs(), gradient[i].abs());
            (slope <= 1e-4 * self.steepest).then(|| (i, -few_floats.max(hidden / slope).copysign(gradient[i])))
        };
        self.steep(at, self.ample_gain(), |i| self.unit(i)).map(step).collect()
    }

    /// What rounding may hide of a value whose terms cancel.
    fn rounding(&self) -> f64 {
        (5e3 * self.setting.bounds.epsilon()).min(1e-5) * self.value.abs()
    }

    /// The steepest of the inputs whose slope has never turned, with a step that gains ten times `ftol` at that slope.
    /// Its slope may be small only because its scale is huge, and then nothing but a long step shows that.
    pub fn unexplored(&self, [x, gradient]: At) -> Option<(usize, f64)> {
        let Setting { bounds, ftol, .. } = self.setting;
        let gain = 10.0 * (ftol * self.scale()).max(self.rounding());
        let step = |i: usize| (i, -gain / gradient[i]);
        let has_room = |&(i, step): &(usize, f64)| step.is_normal() && bounds.room(i, x[i]).clip(step) == step;
        let steps =
            (0..x.len()).filter(|&i| self.slopes.iter().any(|extremes| extremes[i] == 0.0)).map(step).filter(has_room);
        steps.min_by(|a, b| a.1.abs().total_cmp(&b.1.abs()))
    }

    /// What a gain is measured against: the value or 1, unless all the gains so far are much less than that.
    fn scale(&self) -> f64 {
        self.value.abs().max(1.0).min((self.first - self.value).max(1e-6 * self.value.abs()))
    }

    /// `gtol` shrinks for a function whose slopes have all been under 1, and for an input that is over 100.
    fn has_small_gradient(&self, at @ [x, gradient]: At) -> bool {
        let (bounds, most) = (&self.setting.bounds, self.setting.gtol * self.steepest.min(1.0));
        let is_small = bounds.rooms(x).zip(gradient).all(|(room, g)| room.clip(-g).abs() <= most);
        is_small && self.is_level(at, self.ample_gain().max(100.0 * most))
    }

    /// So many times what `steep` would find after a step that gained this share of the `scale`.
    fn gain_for(&self, times: f64, share: f64) -> f64 {
        let scale = self.scale();
        times * (share * scale).sqrt() * scale.max(self.value.abs()).sqrt()
    }

    fn ample_gain(&self) -> f64 {
        self.gain_for(ENOUGH, self.setting.ftol.max(2e-9).max(self.setting.bounds.epsilon()))
    }

    fn is_level(&self, at: At, most: f64) -> bool {
        self.steep(at, most, |i| self.unit(i)).next().is_none()
    }

    /// The least size that an input is taken to have.
    fn unit(&self, i: usize) -> f64 {
        if self.spans[i] > 0.0 { self.spans[i].min(1.0) } else { 1.0 }
    }

    /// The inputs that would gain more than this, at the slope that they have now, if they changed by their own size.
    /// One is left out if its bound is so near that it could gain no more than a curved well with that slope holds.
    fn steep(&self, [x, gradient]: At, most: f64, unit: impl Fn(usize) -> f64) -> impl Iterator<Item = usize> {
        let in_a_well = most * (most / self.value.abs().max(self.scale())).min(1.0);
        (0..x.len()).filter(move |&i| {
            let step = -x[i].abs().max(unit(i)).copysign(gradient[i]);
            -gradient[i] * step > most && -gradient[i] * self.setting.bounds.room(i, x[i]).clip(step) > in_a_well
        })
    }
}
