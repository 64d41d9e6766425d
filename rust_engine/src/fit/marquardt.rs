//! Levenberg-Marquardt with bounds, as a trust-region method (Moré, 1978).
//!
//! Each step minimises a linear `model` of the residuals within a radius, which follows how well the model foretold
//! the last step. The model comes of a QR factorisation, so it does not square the Jacobian's condition.

mod model;
mod triangle;

use super::{Fit, Reason, Setting, Solver};
use crate::maths::lanes::all_finite;
use model::Model;

/// It stops after so many steps in a row that promise less than `ftol`, or than rounding hides.
const PATIENCE: usize = 3;
/// What is left of an input's scale after each step, unless its norm is larger.
const FADING: f64 = 0.9;

/// What is known of one input.
#[derive(Clone, Copy, Default)]
struct Input {
    /// The slope of half the sum of squares, and the length of its column of the Jacobian.
    slope: f64,
    norm: f64,
    /// What a change of it counts for in the length of a step. It is at least its norm.
    scale: f64,
    /// The largest that its size has been.
    span: f64,
    /// The ends of the last step along which its column turned round, if there was one.
    turn: Option<[f64; 2]>,
    /// Whether the function was not finite with it on a bound. It then stays just inside.
    is_shy: bool,
}

pub struct Marquardt<'a> {
    setting: &'a Setting,
    fit: Fit,
    /// The sum of the squares of the residuals, and how much of it may be rounding.
    squares: f64,
    noise: f64,
    inputs: Vec<Input>,
    /// The model, and the inputs that are its unknowns.
    model: Option<Model>,
    free: Vec<usize>,
    radius: f64,
    has_shrunk: bool,
    trial: Vec<f64>,
    /// Of the step to the trial: its length, the gain that the model foretells, and whether the radius limits it.
    length: f64,
    promise: f64,
    is_limited: bool,
    /// The count for `PATIENCE`, the least `full_gain` in that time, and whether a NaN or an infinity is the cause.
    idle: usize,
    least_gain: f64,
    blocked: bool,
}

impl<'a> Solver<'a> for Marquardt<'a> {
    fn new(setting: &'a Setting, start: &[f64]) -> Self {
        Marquardt {
            setting,
            fit: Fit::default(),
            squares: 0.0,
            noise: 0.0,
            inputs: vec![Input::default(); start.len()],
            model: None,
            free: Vec::new(),
            radius: 0.0,
            has_shrunk: false,
            trial: start.to_vec(),
            length: 0.0,
            promise: 0.0,
            is_limited: false,
            idle: 0,
            least_gain: f64::INFINITY,
            blocked: false,
        }
    }

    fn trial(&self) -> &[f64] {
        &self.trial
    }

    fn tell(&mut self, residuals: &[f64], jacobian: &[f64]) -> Option<Reason> {
        let Setting { bounds, isa, .. } = self.setting;
        self.fit.evaluations += 1;
        let squares = isa.dot(residuals, residuals);
        let slope = |(i, column)| if bounds.lower[i] == bounds.upper[i] { 0.0 } else { isa.dot(column, residuals) };
        let slopes: Vec<f64> = jacobian.chunks(residuals.len()).enumerate().map(slope).collect();
        let defined = squares.is_finite() && all_finite(&slopes);
        if self.fit.evaluations == 1 {
            if !defined {
                self.fit.move_to(&self.trial, residuals, jacobian);
                return Some(Reason::Undefined);
            }
            self.move_on(residuals, jacobian, squares, &slopes);
            let sizes: Vec<f64> = self.inputs.iter().map(|input| input.scale * input.span).collect();
            self.radius = Some(isa.norm(&sizes)).filter(|&size| size > 0.0).unwrap_or(squares.sqrt());
            return self.iterate();
        }
        if !defined && self.shy_away(squares, &slopes) {
            return self.iterate();
        }
        let (radius, is_sound) = (self.radius, defined && self.compare_columns(jacobian));
        let is_telling = self.promise > self.least_worth();
        let gain = if is_sound { self.squares - squares } else { f64::NEG_INFINITY };
        let is_surprise = is_telling && gain > -self.squares && gain < 0.75 * self.promise;
        let is_better = self.resize(gain);
        if is_surprise {
            self.blame(residuals, &slopes);
        }
        if is_better {
            self.inputs.iter_mut().for_each(|input| input.scale *= FADING);
            self.move_on(residuals, jacobian, squares, &slopes);
        } else if is_surprise {
            self.linearise();
        }
        self.blocked = !defined || self.blocked && !(is_better && is_telling && !self.is_limited);
        // However little they gain, Gauss-Newton steps still add digits for as long as they get shorter.
        let full_gain = self.model.as_ref()?.full_gain;
        if is_telling || full_gain < 0.9 * self.least_gain || self.is_limited && !self.has_shrunk {
            (self.idle, self.least_gain) = (0, full_gain);
        } else {
            self.idle += usize::from(self.radius <= radius || !self.is_limited);
        }
        self.iterate()
    }

    fn finish(self) -> Fit {
        self.fit
    }
}

impl Marquardt<'_> {
    /// A smaller gain is not worth a step.
    fn least_worth(&self) -> f64 {
        self.noise.max(self.setting.ftol * self.squares)
    }

    /// Notes the columns that have turned round at the trial. Returns false if an input has leapt to where its column
    /// is 0. Nothing would bring it back from such a plateau, and the fit would seem to have converged.
    fn compare_columns(&mut self, jacobian: &[f64]) -> bool {
        let (m, mut is_sound) = (self.fit.values.len(), true);
        for (i, (new, old)) in jacobian.chunks(m).zip(self.fit.slopes.chunks(m)).enumerate() {
            let (input, overlap) = (&mut self.inputs[i], self.setting.isa.dot(new, old));
            if overlap < 0.0 {
                input.turn = Some([self.fit.x[i], self.trial[i]]);
            } else if overlap == 0.0 && input.span > 0.0 && self.trial[i].abs() > 2.0 * input.span {
                is_sound &= new.iter().any(|slope| slope.is_normal());
            }
        }
        is_sound
    }

    /// Blames a trial that was not finite on the bounds that it had reached, if there are any.
    fn shy_away(&mut self, squares: f64, slopes: &[f64]) -> bool {
        let (bounds, mut any) = (&self.setting.bounds, false);
        for (i, (input, &x)) in self.inputs.iter_mut().zip(&self.trial).enumerate() {
            let has_reached = x != self.fit.x[i] && (x == bounds.lower[i] || x == bounds.upper[i]);
            if has_reached && !input.is_shy && !(squares.is_finite() && slopes[i].is_finite()) {
                (input.is_shy, any) = (true, true);
            }
        }
        any
    }

    /// Sets the radius by what the trial has gained, and says whether to move there.
    fn resize(&mut self, gain: f64) -> bool {
        if self.promise <= self.noise && gain >= -self.noise {
            self.radius *= if self.has_shrunk || !self.is_limited { 1.0 } else { 100.0 };
            return true;
        }
        let ratio = if gain > 0.0 { gain / self.promise } else { 0.0 };
        if ratio < 0.25 {
            (self.radius, self.has_shrunk) = (self.length * if gain > 0.0 { 0.5 } else { 0.25 }, true);
        } else if ratio > 0.75 {
            self.radius = self.radius.max(2.0 * self.length);
        }
        ratio > 1e-4
    }

    /// The model lacks the curvature of the residuals themselves. An input that brought more than its share of that to
    /// the last step gets a larger scale. Otherwise one such input would keep the radius small for all the others.
    fn blame(&mut self, residuals: &[f64], slopes: &[f64]) {
        let (isa, Fit { x, slopes: jacobian, .. }) = (self.setting.isa, &self.fit);
        let step = |i: usize| self.trial[i] - x[i];
        let bend = |&i: &usize| {
            step(i) * (slopes[i] - isa.dot(&jacobian[i * residuals.len()..][..residuals.len()], residuals))
        };
        let bends: Vec<f64> = self.free.iter().map(bend).map(|bend| bend.max(0.0)).collect();
        let total: f64 = bends.iter().sum();
        for (&i, bend) in self.free.iter().zip(bends) {
            let excess = (bend / total).sqrt() / (self.inputs[i].scale * step(i) / self.length).abs();
            self.inputs[i].scale *= if excess > 1.0 { excess.min(2.0) } else { 1.0 };
        }
    }

    /// Moves to the trial.
    fn move_on(&mut self, residuals: &[f64], jacobian: &[f64], squares: f64, slopes: &[f64]) {
        let (Setting { bounds, isa, .. }, mut parts) = (self.setting, 0.0);
        self.fit.iterations += usize::from(self.model.is_some());
        self.fit.move_to(&self.trial, residuals, jacobian);
        for (i, (input, column)) in self.inputs.iter_mut().zip(jacobian.chunks(residuals.len())).enumerate() {
            let (norm, size) =
                (Some(isa.norm(column)).filter(|norm| norm.is_normal()).unwrap_or(0.0), self.trial[i].abs());
            *input =
                Input { slope: slopes[i], norm, scale: input.scale.max(norm), span: input.span.max(size), ..*input };
            parts += norm * size;
        }
        // A residual is rounded as the parts are that it is made of.
        let spread = parts * (squares / residuals.len() as f64).sqrt();
        (self.squares, self.noise) = (squares, 8.0 * bounds.epsilon() * (squares + spread));
        self.linearise();
    }

    fn linearise(&mut self) {
        let (Setting { bounds, isa, .. }, Fit { x, values, slopes: jacobian, .. }) = (self.setting, &self.fit);
        let (inputs, m) = (&self.inputs, values.len());
        let is_free = |&i: &usize| {
            let Input { slope, norm, scale, is_shy, .. } = inputs[i];
            let most_gain = slope.abs() * bounds.room(i, x[i]).downhill(slope);
            (norm / scale).is_normal()
                && !bounds.room(i, x[i]).holds(slope)
                && !(is_shy && most_gain <= self.least_worth())
        };
        self.free = (0..x.len()).filter(is_free).collect();
        let columns: Vec<_> = self.free.iter().map(|&i| (&jacobian[i * m..][..m], inputs[i].scale)).collect();
        self.model = Some(Model::new(*isa, &columns, values, bounds.epsilon()));
    }

    /// Stops, or sets the next trial.
    fn iterate(&mut self) -> Option<Reason> {
        let (Setting { bounds, isa, ftol, gtol, xtol, .. }, model, x) =
            (self.setting, self.model.as_ref()?, &self.fit.x);
        let free = || self.free.iter().map(|&i| (i, self.inputs[i]));
        let is_short = |share: f64| {
            free().zip(&model.full_step).all(|((i, input), w)| w.abs() <= share * input.scale * x[i].abs())
        };
        let is_orthogonal = |input: Input, cosine: f64| input.slope.abs() <= cosine * input.norm * self.squares.sqrt();
        if free().all(|(_, input)| is_orthogonal(input, *gtol)) {
            return Some(Reason::Gradient);
        } else if model.full_gain <= ftol * ftol * self.squares {
            return Some(Reason::Value);
        } else if is_short(*xtol) {
            return Some(Reason::Step);
        } else if self.idle >= PATIENCE {
            // Where the Jacobian loses rank at a minimum, the model promises much to the end. The residuals are then at
            // right angles to its columns, or a column vanishes. On a plateau one vanishes too, but never turns.
            let cosine = 100.0 * (ftol + self.noise / self.squares).sqrt().clamp(1e-7, 1e-3);
            let has_turned = |i: usize, input: Input| {
                let is_near = |ends: [f64; 2]| ends.iter().all(|end| (end - x[i]).abs() <= 0.1 * input.span);
                input.slope.abs() * input.span <= cosine * self.squares && input.turn.is_some_and(is_near)
            };
            let is_level = free().all(|(i, input)| is_orthogonal(input, cosine) || has_turned(i, input));
            return Some(
                match is_level || model.full_gain <= 100.0 * self.noise || is_short(bounds.epsilon().sqrt()) {
                    true if ftol * self.squares > self.noise => Reason::Value,
                    true => Reason::Rounding,
                    false if self.blocked => Reason::Blocked,
                    false => Reason::Stalled,
                },
            );
        } else if let Some(limit) = self.setting.limit(&self.fit) {
            return Some(limit);
        }
        let reach = |input: Input| input.scale * if input.is_shy { 0.99 } else { 1.0 };
        let room =
            |far: f64| free().map(|(i, input)| reach(input) * bounds.room(i, x[i]).clip(far)).collect::<Vec<_>>();
        let (w, promise, is_limited) = model.step(self.radius, &room(f64::NEG_INFINITY), &room(f64::INFINITY));
        if !all_finite(&w) {
            return Some(Reason::Stalled);
        }
        let mut step = vec![0.0; x.len()];
        free().zip(&w).for_each(|((i, input), w)| step[i] = w / input.scale);
        bounds.advance(x, 1.0, &step, &mut self.trial);
        (self.length, self.promise, self.is_limited) = (isa.norm(&w), promise, is_limited);
        None
    }
}
