//! From the limits of a derivative along rays through the point, to the derivative.
//!
//! A partial derivative is the limit along its own input's axis. That takes two rays for each input, so where there
//! are many, four rays along which all move at once are tried first.
//!
//! An output that is NaN at the point may be a limit itself, as the slope of `sqrt(x)**2 * y` is at `x = 0`. It has no
//! value on the axis of `y`, so only those four rays count for it.

use super::nearby::Nearby;
use super::series::Marks;
use crate::census::{Event, count};
use crate::maths::lanes::Real;
use crate::mix;

/// Up to this many inputs each get their own axis.
const FEW: usize = 8;
/// The values of `Ray::guess`. They differ in sign and in size, and either times `generic` is between -1 and 1.
const GUESSES: [f64; 2] = [0.47, -0.29];

/// A derivative whose limit is wanted.
#[derive(Clone, Copy)]
pub struct Question {
    pub input: u32,
    /// Which seeds start its sweep, and the node at which that ends.
    pub row: usize,
    pub node: u32,
    /// Whether it is that of an output which is NaN.
    pub of_nan: bool,
}

#[derive(Clone, Copy)]
struct Limit {
    value: f64,
    marks: Marks,
}

#[derive(Clone, Copy)]
pub struct Ray<'a> {
    /// How fast each input moves, which may be not at all.
    pub rate: &'a dyn Fn(u32) -> f64,
    /// Whether infinite constants differ in size.
    pub unequal: bool,
    /// Whether kinks take their middle, as they do where no pole is near.
    pub middles: bool,
    /// Where the side of a kink, -1 or 1, cannot be found, this times a `generic` number stands for it.
    pub guess: Option<f64>,
}

/// A number from 1 to 2 that has no simple relation to that of another `key`.
pub fn generic(key: u32) -> f64 {
    1.0 + (mix(mix(0, key.into()), 0) >> 11) as f64 / (1u64 << 53) as f64
}

pub struct Rays<'a, F> {
    /// Follows the graph along a ray.
    pub follow: F,
    pub rows: &'a [Vec<(u32, f64)>],
    pub forward: bool,
}

impl<'a, T: Real, F: Fn(Ray) -> Nearby<'a, T>> Rays<'_, F> {
    /// An answer for each question. Those of one row are next to each other.
    pub fn limits(&self, questions: &[Question]) -> Vec<f64> {
        let (mut first, Nearby { directed, took_a_middle, .. }) = self.along(questions, &generic, true);
        if !directed {
            count(Event::OutOfRange);
            return first.iter().map(|limit| limit.value).collect();
        }
        if took_a_middle {
            first = self.along(questions, &generic, false).0;
        }
        let (mut answers, mut left) = (vec![f64::NAN; questions.len()], (0..questions.len()).collect::<Vec<_>>());
        left.sort_by_key(|&k| questions[k].input);
        let same_input = |&a: &usize, &b: &usize| questions[a].input == questions[b].input;
        let are_many = left.chunk_by(same_input).count() > FEW;
        if are_many || questions.iter().any(|question| question.of_nan) {
            count(Event::AlongAllInputs);
            // Of any two inputs, each moves faster along one of the two lines.
            let ray = |sign: f64, power: i32| self.along(questions, &|i| sign * generic(i).powi(power), false).0;
            let rays = [first, ray(-1.0, 1), ray(1.0, -1), ray(-1.0, -1)];
            left.retain(|&k| {
                let rays = rays.each_ref().map(|ray| ray[k]);
                answers[k] = same(&rays, middle(rays[0], rays[1]), middle(rays[2], rays[3]));
                match answers[k].is_finite() {
                    _ if questions[k].of_nan => false,
                    _ if !are_many => true,
                    true => rays.iter().any(|ray| ray.marks.ranked),
                    false if rays.iter().any(|ray| ray.value.is_finite() && ray.marks.ranked) => true,
                    false => rays.iter().all(|ray| !ray.value.is_infinite()),
                }
            });
        }
        for of_input in left.chunk_by(same_input) {
            count(Event::AlongAnAxis);
            let asked: Vec<Question> = of_input.iter().map(|&k| questions[k]).collect();
            let ray = |rate: f64| self.along(&asked, &|i| if i == asked[0].input { rate } else { 0.0 }, false).0;
            for (&k, (a, b)) in of_input.iter().zip(ray(1.0).into_iter().zip(ray(-1.0))) {
                answers[k] = middle(a, b);
            }
        }
        answers
    }

    /// The limits along one ray, and what was met on it. A derivative is a polynomial in the sides of the kinks, so one
    /// that is the same for two guesses at those that are not known does not depend on them.
    fn along(&self, questions: &[Question], rate: &dyn Fn(u32) -> f64, middles: bool) -> (Vec<Limit>, Nearby<'a, T>) {
        let ray = Ray { rate, unequal: false, middles, guess: None };
        let (mut limits, nearby) = self.for_any_infinities(questions, ray);
        if nearby.undecided > 0 && limits.iter().any(|limit| limit.value.is_nan()) {
            let guesses = GUESSES.map(|guess| self.for_any_infinities(questions, Ray { guess: Some(guess), ..ray }).0);
            for (k, limit) in limits.iter_mut().enumerate() {
                let [a, b] = guesses.each_ref().map(|guessed| guessed[k]);
                if limit.value.is_nan() && same(&[a, b], a.value, b.value).is_finite() {
                    *limit = a;
                }
            }
        }
        (limits, nearby)
    }

    /// Nothing says how two infinite constants compare, so a limit that changes with that is NaN.
    fn for_any_infinities(&self, questions: &[Question], ray: Ray) -> (Vec<Limit>, Nearby<'a, T>) {
        let mut nearby = (self.follow)(ray);
        let mut limits = self.sweep(questions, &mut nearby);
        if nearby.met_two_infinities() {
            let others = self.sweep(questions, &mut (self.follow)(Ray { unequal: true, ..ray }));
            for (limit, other) in limits.iter_mut().zip(others) {
                limit.value = same(&[*limit, other], limit.value, other.value);
            }
        }
        (limits, nearby)
    }

    fn sweep(&self, questions: &[Question], nearby: &mut Nearby<T>) -> Vec<Limit> {
        let mut limits = Vec::with_capacity(questions.len());
        for of_row in questions.chunk_by(|a, b| a.row == b.row) {
            nearby.edges.sweep(self.rows[of_row[0].row].iter().copied(), self.forward);
            let sums = of_row.iter().map(|question| nearby.edges.sum(question.node).unwrap_or(0.0.into()));
            limits.extend(sums.map(|sum| Limit { value: sum.limit(), marks: sum.marks }));
        }
        limits
    }
}

/// One limit from those on the two sides of a line. A kink takes its middle, and the edge of a domain its inside.
fn middle(a: Limit, b: Limit) -> f64 {
    match (a.marks.mirrored, b.marks.mirrored) {
        (false, false) => a.value / 2.0 + b.value / 2.0,
        (false, true) => a.value,
        (true, false) => b.value,
        (true, true) => same(&[a, b], a.value, b.value),
    }
}

/// `a`, if `b` differs from it only by the rounding of the `rays` that they came from. Else NaN.
fn same(rays: &[Limit], a: f64, b: f64) -> f64 {
    let size = rays.iter().map(|ray| ray.value.abs()).filter(|size| size.is_finite()).fold(0.0, f64::max);
    if a == b || (a - b).abs() <= 1e-12 * size { a } else { f64::NAN }
}
