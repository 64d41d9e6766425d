//! A search along a line for a point that meets the strong Wolfe conditions, by cubic interpolation.

/// A step must gain this share of what the first slope promises, and leave at most this share of that slope.
const DECREASE: f64 = 1e-4;
const CURVATURE: f64 = 0.9;

/// The value and the slope at a distance along the line.
#[derive(Clone, Copy, Default)]
pub struct Sample {
    pub t: f64,
    pub value: f64,
    pub slope: f64,
}

impl Sample {
    fn is_defined(self) -> bool {
        self.value.is_finite() && self.slope.is_finite()
    }
}

#[derive(Default)]
pub struct Line {
    first: Sample,
    /// The best so far, and one beyond the minimum if there is one.
    best: Sample,
    beyond: Option<Sample>,
    farthest: f64,
    /// Values that differ by less are told apart by their slopes alone.
    noise: f64,
    /// Where the next sample is wanted.
    pub t: f64,
    pub samples: usize,
}

#[derive(PartialEq)]
pub enum Found {
    /// The search is over.
    Enough,
    Better,
    Worse,
}

impl Line {
    /// The first sample is wanted at 1, and none past `farthest`.
    pub fn new(value: f64, slope: f64, farthest: f64, noise: f64) -> Line {
        let first = Sample { t: 0.0, value, slope };
        Line { first, best: first, beyond: None, farthest, noise, t: 1.0, samples: 0 }
    }

    /// How far along the line the best sample is.
    pub fn distance(&self) -> f64 {
        self.best.t
    }

    /// Whether the far end of the bracket is a NaN or an infinity.
    pub fn is_blocked(&self) -> bool {
        self.beyond.is_some_and(|beyond| !beyond.is_defined())
    }

    pub fn tell(&mut self, value: f64, slope: f64) -> Found {
        let (new, first, last) = (Sample { t: self.t, value, slope }, self.first, self.best);
        self.samples += 1;
        let most = last.value.min(first.value + DECREASE * new.t * first.slope) + self.noise;
        if !new.is_defined() || value > most {
            self.beyond = Some(new);
            self.t = self.between(new);
            return Found::Worse;
        }
        self.best = new;
        let can_go_on =
            new.t < self.farthest && !(self.is_blocked() && self.beyond.is_some_and(|wall| wall.t < 1.5 * new.t));
        if slope.abs() <= -CURVATURE * first.slope || slope < 0.0 && !can_go_on {
            return Found::Enough;
        }
        if slope * self.beyond.map_or(1.0, |beyond| beyond.t - new.t) >= 0.0 {
            self.beyond = Some(last);
        }
        self.t = match (self.beyond, self.minimum(last, new)) {
            (Some(beyond), _) => self.between(beyond),
            (None, t) if t > new.t => t.clamp(2.0 * new.t, 10.0 * new.t).min(self.farthest),
            (None, _) => self.farthest.min(10.0 * new.t),
        };
        Found::Better
    }

    /// Where the cubic through two samples has its minimum, or NaN.
    fn minimum(&self, a: Sample, b: Sample) -> f64 {
        if (a.value - b.value).abs() <= self.noise {
            return a.t + (b.t - a.t) * a.slope / (a.slope - b.slope);
        }
        let bend = a.slope + b.slope - 3.0 * (a.value - b.value) / (a.t - b.t);
        let root = (bend * bend - a.slope * b.slope).sqrt().copysign(b.t - a.t);
        b.t - (b.t - a.t) * (b.slope + root - bend) / (b.slope - a.slope + 2.0 * root)
    }

    fn between(&self, beyond: Sample) -> f64 {
        let (best, width) = (self.best, beyond.t - self.best.t);
        // From a NaN it steps back ever faster, and then on to the geometric mean.
        let share = if !beyond.is_defined() {
            if best.t > 0.0 { 1.0 / (1.0 + (beyond.t / best.t).sqrt()) } else { 0.3f64.powi(self.samples as i32) }
        } else {
            let (cubic, rise) = ((self.minimum(best, beyond) - best.t) / width, beyond.value - best.value);
            // After a steep rise the cubic is too bold, and the parabola too shy.
            let parabola = 0.5 * best.slope * width / (best.slope * width - rise);
            let share = if cubic.is_nan() { parabola } else { cubic };
            let share = if rise > self.noise && parabola < share { 0.5 * (share + parabola) } else { share };
            if share.is_nan() { 0.5 } else { share.clamp(0.01, 0.9) }
        };
        best.t + share * width
    }
}
