//! The optimisers. Each is a [`Solver`], which names a point and is then told what the function gives there. So
//! `starts` can run many side by side, with one in each lane of a batch. The crates that we know call the function
//! themselves, and so cannot share a batch.

pub mod lbfgs;
pub mod marquardt;
pub mod objective;
mod slices;
pub mod starts;

use crate::maths::simd::Isa;

/// What all the starts of a fit have in common. docs/fitting.md gives the meaning of each option.
pub struct Setting {
    pub bounds: Bounds,
    pub ftol: f64,
    pub gtol: f64,
    pub xtol: f64,
    pub maxiter: usize,
    pub maxfun: usize,
    pub maxcor: usize,
    pub maxls: usize,
    pub isa: Isa,
}

impl Setting {
    fn limit(&self, fit: &Fit) -> Option<Reason> {
        if fit.iterations >= self.maxiter {
            Some(Reason::Iterations)
        } else {
            (fit.evaluations >= self.maxfun).then_some(Reason::Evaluations)
        }
    }
}

/// The points that may be tried: a box, and in it the numbers of the function's dtype.
pub struct Bounds {
    lower: Vec<f64>,
    upper: Vec<f64>,
    /// Whether any bound is finite.
    any: bool,
    single: bool,
}

impl Bounds {
    /// `None` unless they are in order. `single` says that the function is in float32, as the bounds then should be.
    pub fn new(lower: Vec<f64>, upper: Vec<f64>, single: bool) -> Option<Bounds> {
        let ordered = lower.len() == upper.len() && lower.iter().zip(&upper).all(|(a, b)| a <= b);
        ordered.then(|| Bounds { any: lower.iter().chain(&upper).any(|b| b.is_finite()), lower, upper, single })
    }

    fn epsilon(&self) -> f64 {
        if self.single { f32::EPSILON.into() } else { f64::EPSILON }
    }

    /// The room of input `i`, when it is at `x`.
    fn room(&self, i: usize, x: f64) -> Room {
        Room { least: self.lower[i] - x, most: self.upper[i] - x }
    }

    /// The room of each input, in a loop that can run in vectors.
    fn rooms<'a>(&'a self, x: &'a [f64]) -> impl Iterator<Item = Room> + 'a {
        self.lower.iter().zip(&self.upper).zip(x).map(|((lower, upper), x)| Room { least: lower - x, most: upper - x })
    }

    /// Sets `to` to `x + t * step`. An input that comes within rounding of a bound lands on it.
    fn advance(&self, x: &[f64], t: f64, step: &[f64], to: &mut [f64]) {
        const NEARLY: f64 = 1.0 - 8.0 * f64::EPSILON;
        let moves = to.iter_mut().zip(x).zip(step);
        if self.any {
            for (((to, x), step), (&lower, &upper)) in moves.zip(self.lower.iter().zip(&self.upper)) {
                let inside = if t * step >= (upper - x) * NEARLY { upper } else { x + t * step };
                *to = if t * step <= (lower - x) * NEARLY { lower } else { inside };
            }
        } else {
            moves.for_each(|((to, x), step)| *to = x + t * step);
        }
        if self.single {
            to.iter_mut().for_each(|to| *to = f64::from(*to as f32));
        }
    }
}

/// The steps that keep an input within its bounds. Which inputs a bound holds is hard to predict, so nothing branches.
#[derive(Clone, Copy)]
struct Room {
    least: f64,
    most: f64,
}

impl Room {
    #[inline(always)]
    fn clip(self, step: f64) -> f64 {
        let step = if step < self.least { self.least } else { step };
        if step > self.most { self.most } else { step }
    }

    /// How far the input can go against this slope.
    fn downhill(self, slope: f64) -> f64 {
        if slope > 0.0 { -self.least } else { self.most }
    }

    /// Whether a bound *holds* the input, which means that it cannot move against this slope.
    #[inline(always)]
    fn holds(self, slope: f64) -> bool {
        (self.least == self.most) | (self.least >= 0.0) & (slope > 0.0) | (self.most <= 0.0) & (slope < 0.0)
    }
}

/// Why a fit has ended. It has converged for the first four.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    Gradient,
    Value,
    Step,
    /// It is as near to a minimum as the function's rounding lets one see.
    Rounding,
    Iterations,
    Evaluations,
    /// The value has stopped falling, yet the gradient is not small.
    Stalled,
    /// The same, and the last steps met a NaN or an infinity.
    Blocked,
    /// The function or its slopes are not finite at the start.
    Undefined,
}

/// Where a fit stands: its best point, and what the function gives there.
#[derive(Default)]
pub struct Fit {
    pub x: Vec<f64>,
    pub values: Vec<f64>,
    /// For each input, the slopes of all the values.
    pub slopes: Vec<f64>,
    pub iterations: usize,
    pub evaluations: usize,
}

impl Fit {
    fn move_to(&mut self, x: &[f64], values: &[f64], slopes: &[f64]) {
        for (own, new) in [(&mut self.x, x), (&mut self.values, values), (&mut self.slopes, slopes)] {
            new.clone_into(own);
        }
    }
}

pub trait Solver<'a> {
    /// The start is within the bounds.
    fn new(setting: &'a Setting, start: &[f64]) -> Self;

    /// The point that it wants to know about.
    fn trial(&self) -> &[f64];

    /// Takes what the function gives at the trial, as in a `Fit`. Then it has a new trial, or a reason to stop.
    fn tell(&mut self, values: &[f64], slopes: &[f64]) -> Option<Reason>;

    fn finish(self) -> Fit;
}
