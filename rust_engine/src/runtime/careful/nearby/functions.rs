//! The functions of a series that are made of those in `series`.

use std::f64::consts::{FRAC_2_SQRT_PI, PI};

use super::Series;
use crate::maths::lanes::Maths;

fn is_within(a: Series, size: f64) -> bool {
    a.standard().is_some_and(|standard| standard.to_f64().abs() < size)
}

pub fn exp_m1(a: Series) -> Series {
    if is_within(a, 1.0) { a.smooth(|x| [x.exp_m1(), x.exp(), x.exp()]) } else { a.exp() - Series::of(1.0) }
}

pub fn ln_1p(a: Series) -> Series {
    let near_zero = |x: f64| [x.ln_1p(), 1.0 / (1.0 + x), -(1.0 + x).powi(-2)];
    if is_within(a, 0.5) { a.smooth(near_zero) } else { (Series::of(1.0) + a).ln() }
}

pub fn sin(a: Series) -> Series {
    a.smooth(|x| [x.sin(), x.cos(), -x.sin()])
}

pub fn cos(a: Series) -> Series {
    a.smooth(|x| [x.cos(), -x.sin(), -x.cos()])
}

/// The angle of `(x, y)`, which is negative if `below`.
pub fn arctan2(y: Series, x: Series, below: bool) -> Series {
    let arctan = |t: Series| t.smooth(|t| [t.atan(), 1.0 / (1.0 + t * t), -2.0 * t / (1.0 + t * t).powi(2)]);
    let half_turn = if below { -PI } else { PI };
    match y * x.recip() {
        t if x.is_negative().is_some() && is_within(t, 2.0) => {
            arctan(t) + Series::of(if x.is_negative() == Some(true) { half_turn } else { 0.0 })
        }
        _ => Series::of(half_turn / 2.0) - arctan(x * y.recip()),
    }
}

pub fn sigmoid(a: Series) -> Series {
    (Series::of(1.0) + (-a).exp()).recip()
}

/// The slope of erf.
pub fn bell(a: Series) -> Series {
    Series::of(FRAC_2_SQRT_PI) * (-(a * a)).exp()
}

/// The value and slope of erf or erfc, and its second derivative.
pub fn curved(x: f64, (y, slope): (f64, f64)) -> [f64; 3] {
    [y, slope, -2.0 * x * slope]
}

pub fn erfc(a: Series) -> Series {
    if is_within(a, 25.0) {
        return a.smooth(|x| curved(x, Maths::erfc(x)));
    }
    // The asymptotic series, whose first term left out is under 1e-16 from 25 on.
    let (one, step) = (Series::of(1.0), Series::of(-0.5) * (a * a).recip());
    let sum = (0..7).rev().fold(one, |sum, k| one + Series::of(f64::from(2 * k + 1)) * step * sum);
    let tail = bell(a) * (a + a).recip() * sum;
    if a.is_negative() == Some(true) { Series::of(2.0) + tail } else { tail }
}
