//! Whether L-BFGS still gains, and whether the point where it has stopped is a minimum.
//!
//! A value that stops falling proves nothing: it does so at a kink, and in a badly scaled valley. So each verdict
//! needs a gradient that is small too, against what the fit has seen of the function.

use super::super::vectors::largest;
use super::super::{Reason, Setting};
use crate::maths::lanes::Lanes;

/// After so many steps in a row that gain less than `ftol`, it stops whatever the gradient is.
const PATIENCE: usize = 4;
/// A step that gains `ftol` leaves a relative gradient of about its square root. This many times that is proof of
/// convergence at once, and this many is enough when no more can be gained.
const CLEAR: f64 = 0.2;
const ENOUGH: f64 = 20.0;

/// A point and its gradient.
pub type At<'p> = [&'p [f64]; 2];

pub struct Progress<'a> {
    setting: &'a Setting,
    /// The first value, the lowest, and that of the last point.
    pub first: f64,
    lowest: f64,
    value: f64,
    /// The longest gradient of any trial, and the largest size of each input at any point.
    steepest: f64,
    spans: Vec<f64>,
    /// How many steps in a row have gained less than `ftol`, and whether one of them met a NaN or an infinity.
    idle: usize,
    pub blocked: bool,
}

impl<'a> Progress<'a> {
    pub fn new(setting: &'a Setting, n: usize) -> Self {
        let (none, spans) = (f64::INFINITY, vec![0.0; n]);
        Progress { setting, first: none, lowest: none, value: none, steepest: 0.0, spans, idle: 0, blocked: false }
    }

    pub fn note_trial(&mut self, gradient: &[f64]) {
        self.steepest = self.steepest.max(self.setting.isa.norm(gradient));
    }

    pub fn note_point(&mut self, x: &[f64], value: f64) {
        (self.first, self.value) = (if self.first.is_finite() { self.first } else { value }, value);
        self.idle = if self.lowest - value <= self.setting.ftol * self.scale() { self.idle + 1 } else { 0 };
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
        (is_done && self.is_level(at, self.gain_for(CLEAR, *ftol))).then_some(Reason::Value)
    }

    pub fn is_exhausted(&self) -> bool {
        self.idle >= PATIENCE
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

    /// The inputs for which the verdict is `Stalled`, if they may be at the bottom of a well that is so narrow that
    /// even the nearest float has a slope. One at a kink is not so much less than the steepest.
    pub fn suspects(&self, at: At) -> Option<Vec<usize>> {
        let steep: Vec<usize> = self.steep(at, self.ample_gain()).collect();
        steep.iter().all(|&i| at[1][i].abs() <= 1e-4 * self.steepest).then_some(steep)
    }

    /// What a gain is measured against: the value or 1, unless all the gains so far are much less than that.
    fn scale(&self) -> f64 {
        self.value.abs().max(1.0).min((self.first - self.value).max(1e-6 * self.value.abs()))
    }

    /// `gtol` shrinks for a function whose slopes have all been under 1, and for an input that is over 100.
    fn has_small_gradient(&self, at @ [x, gradient]: At) -> bool {
        let (bounds, most) = (&self.setting.bounds, self.setting.gtol * self.steepest.min(1.0));
        let slopes = (0..x.len()).map(|i| bounds.clipped(i, x[i], -gradient[i]));
        largest(slopes) <= most && self.is_level(at, self.ample_gain().max(100.0 * most))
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
        self.steep(at, most).next().is_none()
    }

    /// The inputs that would gain more than this, at the slope that they have now, if they changed by their own size.
    fn steep(&self, [x, gradient]: At, most: f64) -> impl Iterator<Item = usize> {
        (0..x.len()).filter(move |&i| {
            let size = x[i].abs().max(if self.spans[i] > 0.0 { self.spans[i].min(1.0) } else { 1.0 });
            (gradient[i] * self.setting.bounds.clipped(i, x[i], -size.copysign(gradient[i]))).abs() > most
        })
    }
}
