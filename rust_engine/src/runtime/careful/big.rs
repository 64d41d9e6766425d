//! A float whose exponent has room for any product of floats, and for the exponential of one.

use std::f64::consts::LN_2;
use std::ops::{Add, Mul};

/// `fraction * 2^exponent`. The fraction is 0, or from 1 to 2 in size.
#[derive(Clone, Copy, Debug)]
pub struct Big {
    fraction: f64,
    exponent: i64,
}

/// Exponents stay within this, so that no sum of two overflows.
const LIMIT: i64 = 1 << 60;

/// For `n` from -1022 to 1023.
fn power_of_two(n: i64) -> f64 {
    f64::from_bits(((n + 1023) as u64) << 52)
}

impl Big {
    pub const ZERO: Big = Big { fraction: 0.0, exponent: -LIMIT };

    /// `x` must be finite.
    pub fn of(x: f64) -> Big {
        Big::scaled(x, 0)
    }

    fn scaled(x: f64, n: i64) -> Big {
        let (x, n) = if x.is_normal() { (x, n) } else { (x * power_of_two(64), n - 64) };
        let own = (x.to_bits() >> 52 & 0x7ff) as i64 - 1023;
        let fraction = f64::from_bits(x.to_bits() & !(0x7ff << 52) | 1023 << 52);
        if x == 0.0 { Big::ZERO } else { Big { fraction, exponent: (n + own).clamp(-LIMIT, LIMIT) } }
    }

    pub fn to_f64(self) -> f64 {
        let n = self.exponent.clamp(-2000, 2000);
        self.fraction * power_of_two(n / 2) * power_of_two(n - n / 2)
    }

    pub fn is_zero(self) -> bool {
        self.fraction == 0.0
    }

    pub fn is_negative(self) -> bool {
        self.fraction < 0.0
    }

    /// Whether it is no more than rounding would leave of `other`.
    pub fn vanishes_beside(self, other: Big) -> bool {
        self.is_zero() || self.exponent < other.exponent - 48
    }

    /// For `x` up to 1e15 in size.
    pub fn exp(x: f64) -> Big {
        const LN_2_REST: f64 = 2.319_046_813_846_299_6e-17;
        let n = (x / LN_2).round();
        Big::scaled((n.mul_add(-LN_2, x) - n * LN_2_REST).exp(), n as i64)
    }

    /// The logarithm of its absolute value.
    pub fn ln(self) -> f64 {
        let size = self.to_f64().abs();
        if size.is_normal() { size.ln() } else { self.fraction.abs().ln() + self.exponent as f64 * LN_2 }
    }

    /// `None` if the power is not real, or too far out of range.
    pub fn powf(self, b: f64) -> Option<Big> {
        let (x, sign) = (self.to_f64(), self.fraction.signum().powf(b));
        if b == -1.0 {
            return Some(Big::scaled(1.0 / self.fraction, -self.exponent));
        } else if x.is_normal() && x.powf(b).is_normal() {
            return Some(Big::of(x.powf(b)));
        }
        let (n, own) = (self.exponent as f64 * b, b * self.fraction.abs().log2());
        let whole = (n + own).round();
        let rest = (n - whole) + own + (self.exponent as f64).mul_add(b, -n);
        (!sign.is_nan() && n.abs().max(own.abs()) < 1e15).then(|| Big::scaled(sign * rest.exp2(), whole as i64))
    }
}

impl Add for Big {
    type Output = Big;
    fn add(self, other: Big) -> Big {
        let (large, small) = if self.exponent < other.exponent { (other, self) } else { (self, other) };
        let shift = power_of_two((small.exponent - large.exponent).max(-1000));
        Big::scaled(large.fraction + small.fraction * shift, large.exponent)
    }
}

impl Mul for Big {
    type Output = Big;
    #[allow(clippy::suspicious_arithmetic_impl)]
    fn mul(self, other: Big) -> Big {
        Big::scaled(self.fraction * other.fraction, self.exponent + other.exponent)
    }
}
