//! Dot products and norms of slices, for the optimisers. Each gives the same bits on every instruction set.

use crate::maths::lanes::Lanes;
use crate::maths::simd::{Isa, Simd, WithSimd};

/// A shorter slice does not repay the call that reaches the CPU's vector instructions.
const SHORT: usize = 16;

struct Dot<'a>(&'a [f64], &'a [f64]);
struct AddScaled<'a>(&'a mut [f64], f64, &'a [f64]);

impl WithSimd for Dot<'_> {
    type Output = f64;

    fn call<S: Simd, const K: usize>(self, simd: S) -> f64 {
        simd.vectorize(
            #[inline(always)]
            || {
                let ((a, a_rest), (b, b_rest)) = (self.0.as_chunks::<SHORT>(), self.1.as_chunks::<SHORT>());
                let mut sums = [0.0; SHORT];
                for (a, b) in a.iter().zip(b) {
                    sums = std::array::from_fn(|k| sums[k] + a[k] * b[k]);
                }
                // Without this, the compiler picks the loop's vectors to suit the additions below.
                let sums = std::hint::black_box(sums);
                let sums: [f64; 4] = std::array::from_fn(|k| (sums[k] + sums[k + 8]) + (sums[k + 4] + sums[k + 12]));
                (sums[0] + sums[2]) + (sums[1] + sums[3]) + short_dot(a_rest, b_rest)
            },
        )
    }
}

impl WithSimd for AddScaled<'_> {
    type Output = ();

    fn call<S: Simd, const K: usize>(self, simd: S) {
        simd.vectorize(
            #[inline(always)]
            || short_add_scaled(self.0, self.1, self.2),
        )
    }
}

#[inline(always)]
fn short_dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).fold(0.0, |sum, (a, b)| sum + a * b)
}

#[inline(always)]
fn short_add_scaled(sums: &mut [f64], factor: f64, terms: &[f64]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term);
}

impl Isa {
    /// The two have one length.
    #[inline]
    pub(super) fn dot(self, a: &[f64], b: &[f64]) -> f64 {
        if a.len() < SHORT { short_dot(a, b) } else { self.with(Dot(a, b)) }
    }

    #[inline]
    pub(super) fn add_scaled(self, sums: &mut [f64], factor: f64, terms: &[f64]) {
        if sums.len() < SHORT {
            short_add_scaled(sums, factor, terms)
        } else {
            self.with(AddScaled(sums, factor, terms))
        }
    }

    /// The Euclidean norm, even if the squares overflow or underflow.
    pub(super) fn norm(self, a: &[f64]) -> f64 {
        match self.dot(a, a) {
            squares @ 1e-280..1e300 => squares.sqrt(),
            _ => careful_norm(a),
        }
    }
}

/// The Euclidean norm, by scaling first, which is slow.
pub fn careful_norm(a: &[f64]) -> f64 {
    match largest(a) {
        0.0 | f64::INFINITY => a.iter().map(|a| a.abs()).sum(),
        most => most * a.iter().map(|a| (a / most).powi(2)).sum::<f64>().sqrt(),
    }
}

/// The largest absolute value. NaNs are passed over, and it is 0 if nothing is left.
pub fn largest(numbers: &[f64]) -> f64 {
    let ((chunks, rest), larger) = (numbers.as_chunks::<8>(), |most: f64, number: &f64| most.at_least(number.abs()));
    let each = chunks.iter().fold([0.0; 8], |most, chunk| std::array::from_fn(|k| larger(most[k], &chunk[k])));
    each.iter().chain(rest).fold(0.0, larger)
}
