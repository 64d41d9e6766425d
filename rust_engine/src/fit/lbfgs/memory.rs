//! What L-BFGS knows of the inverse Hessian: a diagonal, corrected by the last few steps.
//!
//! The diagonal is updated at each step, after Gilbert and Lemaréchal (1989). So inputs of very different scales cost
//! a few steps more, where a multiple of the identity would cost ten times as many.

use std::collections::VecDeque;

use crate::maths::simd::Isa;

/// A step, and how the gradient changed along it.
#[derive(Default)]
struct Pair {
    step: Vec<f64>,
    change: Vec<f64>,
    /// Their dot product, which is positive.
    curvature: f64,
    /// For `apply`: the reciprocal of the free inputs' part of that, and the step's coefficient.
    reciprocal: f64,
    coefficient: f64,
}

pub struct Memory {
    isa: Isa,
    pub diagonal: Vec<f64>,
    pairs: VecDeque<Pair>,
    most: usize,
    spare: Pair,
    scratch: Vec<f64>,
}

impl Memory {
    pub fn new(isa: Isa, n: usize, most: usize) -> Memory {
        let (pairs, spare) = Default::default();
        Memory { isa, diagonal: vec![1.0; n], pairs, most, spare, scratch: vec![0.0; n] }
    }

    pub fn is_empty(&self) -> bool {
        self.pairs.is_empty()
    }

    pub fn forget(&mut self) {
        self.pairs.clear();
    }

    /// Multiplies a vector by the inverse Hessian of the inputs that are not `held`. Those become 0.
    pub fn apply(&mut self, vector: &mut [f64], held: &[usize]) {
        let (isa, clear) = (self.isa, |vector: &mut [f64]| held.iter().for_each(|&i| vector[i] = 0.0));
        clear(vector);
        for pair in self.pairs.iter_mut().rev() {
            let curvature = held.iter().fold(pair.curvature, |rest, &i| rest - pair.step[i] * pair.change[i]);
            pair.reciprocal = if curvature > 1e-8 * pair.curvature { 1.0 / curvature } else { 0.0 };
            pair.coefficient = pair.reciprocal * isa.dot(&pair.step, vector);
            isa.add_scaled(vector, -pair.coefficient, &pair.change);
            clear(vector);
        }
        vector.iter_mut().zip(&self.diagonal).for_each(|(entry, factor)| *entry *= factor);
        for pair in &self.pairs {
            let factor = pair.coefficient - pair.reciprocal * isa.dot(&pair.change, vector);
            isa.add_scaled(vector, factor, &pair.step);
            clear(vector);
        }
    }

    /// Takes a step between two points with these gradients. `drop` is the fall in value, unless rounding hides it.
    pub fn learn(&mut self, [from, to]: [&[f64]; 2], [before, after]: [&[f64]; 2], drop: Option<f64>) {
        let (isa, Pair { step, change, curvature, .. }) = (self.isa, &mut self.spare);
        for (difference, new, old) in [(&mut *step, to, from), (&mut *change, after, before)] {
            difference.clear();
            difference.extend(new.iter().zip(old).map(|(new, old)| new - old));
        }
        *curvature = isa.dot(step, change);
        if !(*curvature > 0.0 && curvature.is_finite()) {
            return;
        }
        // The cubic through both values and slopes gives the curvature at the new point (Biggs, 1971).
        if let Some(drop) = drop {
            let factor = (4.0 + 6.0 * (drop + isa.dot(before, step)) / *curvature).clamp(0.1, 10.0);
            change.iter_mut().for_each(|change| *change *= factor);
            *curvature *= factor;
        }
        self.update_diagonal();
        let oldest = if self.pairs.len() >= self.most { self.pairs.pop_front() } else { None };
        self.pairs.push_back(std::mem::replace(&mut self.spare, oldest.unwrap_or_default()));
    }

    /// The reciprocal of the diagonal gets the diagonal of a BFGS update. It is scaled before and after, to have the
    /// curvature that the `spare` pair shows.
    fn update_diagonal(&mut self) {
        let (isa, Pair { step, change, curvature, .. }) = (self.isa, &self.spare);
        let (diagonal, scratch) = (&mut self.diagonal, &mut self.scratch);
        let excess = |diagonal: &[f64], scratch: &mut [f64]| {
            scratch.iter_mut().zip(diagonal).zip(change).for_each(|((product, d), y)| *product = d * y);
            isa.dot(scratch, change) / curvature
        };
        if !self.pairs.is_empty() {
            let before = excess(diagonal, scratch);
            scratch.iter_mut().zip(&*diagonal).zip(step).for_each(|((quotient, d), s)| *quotient = s / d);
            let (per_length, per_curvature) = (1.0 / isa.dot(scratch, step), 1.0 / curvature);
            for (((d, quotient), s), y) in diagonal.iter_mut().zip(&*scratch).zip(step).zip(change) {
                let kept = 1.0 - s * quotient * per_length;
                *d /= before * if kept > 1e-8 { kept } else { 1e-8 } + *d * y * y * per_curvature;
            }
            let scale = 1.0 / excess(diagonal, scratch);
            diagonal.iter_mut().for_each(|d| *d *= scale);
            if diagonal.iter().fold(true, |all, &d| all & (d > 0.0) & (d < f64::INFINITY)) {
                return;
            }
        }
        let length = isa.norm(change);
        diagonal.fill(curvature / length / length);
    }
}
