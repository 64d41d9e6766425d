//! The optimisers. Each is a [`Solver`], which names a point and is then told what the function gives there. So
//! `starts` can run many side by side, with one in each lane of a batch. The crates that we know call the function
//! themselves, and so cannot share a batch.

pub mod lbfgs;
pub mod marquardt;
pub mod objective;
pub mod starts;
mod vectors;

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
    /// Whether any is finite.
    any: bool,
    single: bool,
}

impl Bounds {
    /// `None` unless they are in order. If the function is in float32, or `single`, they should be such numbers.
    pub fn new(lower: Vec<f64>, upper: Vec<f64>, single: bool) -> Option<Bounds> {
        let ordered = lower.len() == upper.len() && lower.iter().zip(&upper).all(|(a, b)| a <= b);
        ordered.then(|| Bounds { any: lower.iter().chain(&upper).any(|b| b.is_finite()), lower, upper, single })
    }

    fn epsilon(&self) -> f64 {
        if self.single { f32::EPSILON.into() } else { f64::EPSILON }
    }

    /// The part of a step from `x` that input `i` has room for.
    #[inline(always)]
    fn clipped(&self, i: usize, x: f64, step: f64) -> f64 {
        let (least, most) = (self.lower[i] - x, self.upper[i] - x);
        if step < least {
            least
        } else if step > most {
            most
        } else {
            step
        }
    }

    /// Whether input `i` can go nowhere against this slope.
    fn holds(&self, i: usize, x: f64, slope: f64) -> bool {
        self.lower[i] == self.upper[i] || x <= self.lower[i] && slope > 0.0 || x >= self.upper[i] && slope < 0.0
    }

    /// Sets `to` to `x + t * step`. An input that comes within rounding of a bound lands on it.
    fn advance(&self, x: &[f64], t: f64, step: &[f64], to: &mut [f64]) {
        const NEARLY: f64 = 1.0 - 8.0 * f64::EPSILON;
        to.iter_mut().zip(x).zip(step).for_each(|((to, x), step)| *to = x + t * step);
        for i in 0..if self.any { x.len() } else { 0 } {
            if t * step[i] <= (self.lower[i] - x[i]) * NEARLY {
                to[i] = self.lower[i];
            } else if t * step[i] >= (self.upper[i] - x[i]) * NEARLY {
                to[i] = self.upper[i];
            }
        }
        if self.single {
            to.iter_mut().for_each(|to| *to = f64::from(*to as f32));
        }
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
