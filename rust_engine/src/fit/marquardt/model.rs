//! The linear model of the residuals at one point, and its best step within a radius and a box.
//!
//! Its unknowns are the inputs that no bound holds, each times its scale.

use super::triangle::Triangle;
use crate::maths::simd::Isa;

/// The Jacobian is taken so many rows at a time, which stay in the cache.
const ROWS: usize = 256;

pub struct Model {
    isa: Isa,
    problem: Triangle,
    /// The least damping of each unknown. It is 0 unless a column depends on the others, as far as rounding shows.
    /// Steps then do not wander along that dependence.
    floors: Vec<f64>,
    /// The Gauss-Newton step, and its gain. These heed neither the radius nor the box.
    pub full_step: Vec<f64>,
    pub full_gain: f64,
    undamped: Triangle,
}

impl Model {
    /// Each column of the Jacobian comes with its scale.
    pub fn new(isa: Isa, columns: &[(&[f64], f64)], residuals: &[f64], epsilon: f64) -> Model {
        let (mut problem, mut rows) = (Triangle::new(isa, columns.len()), Vec::new());
        for start in (0..residuals.len()).step_by(ROWS) {
            let span = start..residuals.len().min(start + ROWS);
            rows.clear();
            for (column, factor) in
                columns.iter().map(|&(column, scale)| (column, 1.0 / scale)).chain([(residuals, 1.0)])
            {
                rows.extend(column[span.clone()].iter().map(|entry| entry * factor));
            }
            problem.absorb(&mut rows, |_| ROWS);
        }
        let mut floors: Vec<f64> = (0..columns.len()).map(|j| isa.norm(problem.column(j))).collect();
        let depends = floors.iter().enumerate().any(|(j, norm)| problem.column(j)[j].abs() <= 30.0 * epsilon * norm);
        floors.iter_mut().for_each(|floor| *floor *= if depends { epsilon.powf(0.4) } else { 0.0 });
        let undamped = if depends { problem.damped(|j| floors[j]) } else { problem.clone() };
        Model { isa, problem, floors, full_step: undamped.solution(), full_gain: undamped.most_gain(), undamped }
    }

    /// The step, between the `least` and the `most` of each unknown, and its gain. And whether the radius limits it.
    pub fn step(&self, radius: f64, least: &[f64], most: &[f64]) -> (Vec<f64>, f64, bool) {
        let (damped, mut target) = self.within(radius);
        let problem = damped.as_ref().unwrap_or(&self.undamped);
        // The unknowns that leave the box are fixed at its faces, and the rest solved for again. Each round gains.
        let (mut w, mut free) = (vec![0.0; target.len()], (0..target.len()).collect::<Vec<_>>());
        loop {
            let clipped: Vec<f64> = (0..w.len()).map(|j| target[j].max(least[j]).min(most[j])).collect();
            let leaving = free.iter().filter(|&&j| clipped[j] != target[j]);
            let shares = leaving.map(|&j| ((clipped[j] - w[j]) / (target[j] - w[j]), j));
            let Some((share, first)) = shares.min_by(|a, b| a.0.total_cmp(&b.0)) else {
                let gain = self.problem.gain(&target);
                return (target, gain, damped.is_some());
            };
            w.iter_mut().zip(&target).for_each(|(w, target)| *w += share * (target - *w));
            w[first] = clipped[first];
            if problem.gain(&clipped) > problem.gain(&w) {
                free.retain(|&j| clipped[j] == target[j]);
                w = clipped;
            } else {
                free.retain(|&j| j != first);
            }
            target.clone_from(&w);
            free.iter().zip(problem.restricted(&free, &w).solution()).for_each(|(&j, new)| target[j] = new);
        }
    }

    /// The least damping whose step is about within the radius, unless none is needed, and that step. It is found by
    /// Newton's method on the reciprocal of the step's length, which comes at it from below (Moré, 1978).
    fn within(&self, radius: f64) -> (Option<Triangle>, Vec<f64>) {
        let (isa, mut damping, mut damped, mut w) = (self.isa, 0.0, None, self.full_step.clone());
        // No column is longer than 1, so this is ample.
        let ample = (w.len() as f64 * self.problem.most_gain()).sqrt() / radius;
        for _ in 0..30 {
            let length = isa.norm(&w);
            if length <= 1.1 * radius {
                break;
            }
            let ratio = length / isa.norm(&damped.as_ref().unwrap_or(&self.undamped).transposed_solution(&w));
            let more = (length / radius - 1.0) * ratio * ratio;
            damping = if more > 0.0 && more.is_finite() { damping + more } else { (1e4 * damping).max(1e-40 * ample) };
            w = damped.insert(self.problem.damped(|j| (damping + self.floors[j].powi(2)).sqrt())).solution();
        }
        (damped, w)
    }
}
