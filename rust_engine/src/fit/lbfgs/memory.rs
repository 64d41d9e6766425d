//! What L-BFGS knows of the inverse Hessian: a diagonal, corrected by the last few steps.
//!
//! The diagonal is updated at each step, after Gilbert and Lemaréchal (1989). So inputs of very different scales cost
//! a few steps more, where a multiple of the identity would cost ten times as many.

use std::collections::VecDeque;

use crate::maths::lanes::{Lanes, inlined};
use crate::maths::simd::{Isa, Pack, Simd, Vector, WithSimd};

pub trait Memory {
    fn is_empty(&self) -> bool;

    /// Drops all the steps, and leaves this multiple of the identity.
    fn reset(&mut self, multiple: f64);

    /// It may have more entries than there are inputs.
    fn diagonal(&self) -> &[f64];

    /// Multiplies a vector by the inverse Hessian of the inputs for which `free` is 1, or of all. The others become 0.
    fn apply(&mut self, vector: &mut [f64], free: Option<&[f64]>);

    /// Takes a step between two points with these gradients. `drop` is the fall in value, unless rounding hides it.
    fn learn(&mut self, points: [&[f64]; 2], gradients: [&[f64]; 2], drop: Option<f64>);
}

/// One for `n` inputs, which keeps the `most` steps.
pub fn memory(isa: Isa, n: usize, most: usize) -> Box<dyn Memory> {
    struct Make(usize, usize);

    impl WithSimd for Make {
        type Output = Box<dyn Memory>;

        fn call<S: Simd, const K: usize>(self, simd: S) -> Box<dyn Memory> {
            let zeros = || vec![V::zero(simd); self.0.div_ceil(V::<S>::LANES).max(1)];
            let (pairs, spare) = Default::default();
            Box::new(InVectors {
                simd,
                n: self.0,
                most: self.1,
                pairs,
                spare,
                diagonal: zeros(),
                work: zeros(),
                free: zeros(),
            })
        }
    }

    isa.with(Make(n, most))
}

type V<S> = Pack<S, f64, 1>;

struct Pair<S: Simd> {
    /// A step, and then how the gradient changed along it.
    both: Vec<V<S>>,
    /// Their dot product, which is positive.
    curvature: f64,
    /// For `apply`: the reciprocal of the free inputs' part of that, and the step's coefficient.
    reciprocal: f64,
    coefficient: f64,
}

/// Each list is of whole vectors. Its lanes past the last input hold 0, except in the diagonal.
struct InVectors<S: Simd> {
    simd: S,
    n: usize,
    most: usize,
    pairs: VecDeque<Pair<S>>,
    spare: Option<Vec<V<S>>>,
    diagonal: Vec<V<S>>,
    work: Vec<V<S>>,
    /// 1 for each input that is not held.
    free: Vec<V<S>>,
}

/// The sum over `$n` vectors of a product, whose factors may be worked out on the way.
macro_rules! dot {
    ($zero:expr, $n:expr, |$k:ident| $factors:expr) => {{
        let mut sums = [$zero; 2];
        for $k in 0..$n {
            let (a, b) = $factors;
            sums = [sums[1], a.mul_add(b, sums[0])];
        }
        (sums[0] + sums[1]).total()
    }};
}

impl<S: Simd> InVectors<S> {
    inlined! {
        /// The two-loop recursion, on `work`. Each update of it is in one pass with the dot product that reads it.
        fn recur<const ANY_HELD: bool>(&mut self) {
            let (zero, n) = (V::zero(self.simd), self.work.len());
            let (work, free, diagonal) = (&mut self.work[..n], &self.free[..n], &self.diagonal[..n]);
            let (mut factor, mut last) = (zero, free);
            macro_rules! updated {
                ($k:ident) => {{
                    work[$k] = if ANY_HELD { factor * free[$k] } else { factor }.mul_add(last[$k], work[$k]);
                    work[$k]
                }};
            }
            for pair in self.pairs.iter_mut().rev() {
                let (step, change) = (&pair.both[..n], &pair.both[n..][..n]);
                let curvature = if ANY_HELD { dot!(zero, n, |k| (step[k] * free[k], change[k])) } else { pair.curvature };
                pair.reciprocal = if curvature > 1e-8 * pair.curvature { 1.0 / curvature } else { 0.0 };
                pair.coefficient = pair.reciprocal * dot!(zero, n, |k| (updated!(k), step[k]));
                (factor, last) = (zero.splat(-pair.coefficient), change);
            }
            for k in 0..n {
                work[k] = updated!(k) * diagonal[k];
            }
            (factor, last) = (zero, free);
            for pair in &self.pairs {
                let (step, change) = (&pair.both[..n], &pair.both[n..][..n]);
                let excess = pair.coefficient - pair.reciprocal * dot!(zero, n, |k| (updated!(k), change[k]));
                (factor, last) = (zero.splat(excess), step);
            }
            for k in 0..n {
                updated!(k);
            }
        }

        /// The reciprocal of the diagonal gets the diagonal of a BFGS update. It is scaled before and after, to have
        /// the pair's curvature. Returns whether it is still of use.
        fn update_diagonal(&mut self, both: &[V<S>], curvature: f64) -> bool {
            let (zero, n) = (V::zero(self.simd), self.work.len());
            let (step, change, diagonal, quotients) = (&both[..n], &both[n..][..n], &mut self.diagonal[..n], &mut self.work[..n]);
            let before = zero.splat(dot!(zero, n, |k| (diagonal[k] * change[k], change[k])) / curvature);
            let length = dot!(zero, n, |k| {
                quotients[k] = step[k] / diagonal[k];
                (quotients[k], step[k])
            });
            let (per_length, per_curvature) = (zero.splat(1.0 / length), zero.splat(1.0 / curvature));
            let after = dot!(zero, n, |k| {
                let kept = (zero.splat(1.0) - step[k] * quotients[k] * per_length).at_least(zero.splat(1e-8));
                diagonal[k] = diagonal[k] / (before * kept + diagonal[k] * change[k] * change[k] * per_curvature);
                (diagonal[k] * change[k], change[k])
            });
            let (scale, mut is_sound) = (zero.splat(curvature / after), true);
            for (k, entries) in diagonal.iter_mut().enumerate() {
                let inputs = zero.first(V::<S>::LANES.min(self.n - k * V::<S>::LANES));
                *entries = V::select(inputs, *entries * scale, zero.splat(1.0));
                is_sound &= !V::<S>::any(!(zero.less(*entries) & entries.less(zero.splat(f64::MAX))));
            }
            is_sound
        }

        fn take(&mut self, [from, to]: [&[f64]; 2], [before, after]: [&[f64]; 2], drop: Option<f64>) {
            let (zero, n) = (V::zero(self.simd), self.work.len());
            let mut both = self.spare.take().unwrap_or_else(|| vec![zero; 2 * n]);
            let (step, change) = both.split_at_mut(n);
            for (difference, new, old) in [(&mut *step, to, from), (&mut *change, after, before)] {
                for ((difference, new), old) in V::flatten(difference).iter_mut().zip(new).zip(old) {
                    *difference = new - old;
                }
            }
            let mut curvature = dot!(zero, n, |k| (step[k], change[k]));
            if !(curvature > 0.0 && curvature.is_finite()) {
                self.spare = Some(both);
                return;
            }
            // The cubic through both values and slopes gives the curvature at the new point (Biggs, 1971).
            if let Some(drop) = drop {
                self.load(before);
                let factor = (4.0 + 6.0 * (drop + dot!(zero, n, |k| (self.work[k], step[k]))) / curvature).clamp(0.1, 10.0);
                for change in &mut *change {
                    *change = *change * zero.splat(factor);
                }
                curvature *= factor;
            }
            if self.pairs.is_empty() || !self.update_diagonal(&both, curvature) {
                let length = V::flatten(&mut both[n..]).iter().fold(0.0, |length: f64, y| length.max(y.abs()));
                let unit = zero.splat(1.0 / length);
                let squares = dot!(zero, n, |k| (both[n + k] * unit, both[n + k] * unit));
                self.diagonal.fill(zero.splat(curvature / length / length / squares));
            }
            if self.pairs.len() >= self.most {
                self.spare = self.pairs.pop_front().map(|oldest| oldest.both);
            }
            self.pairs.push_back(Pair { both, curvature, reciprocal: 0.0, coefficient: 0.0 });
        }

        /// Sets `work`.
        fn load(&mut self, vector: &[f64]) {
            let last = self.work.len() - 1;
            self.work[last] = V::zero(self.simd);
            V::flatten(&mut self.work)[..self.n].copy_from_slice(vector);
        }
    }
}

impl<S: Simd> Memory for InVectors<S> {
    fn is_empty(&self) -> bool {
        self.pairs.is_empty()
    }

    fn reset(&mut self, multiple: f64) {
        self.pairs.clear();
        V::flatten(&mut self.diagonal).fill(multiple);
    }

    fn diagonal(&self) -> &[f64] {
        V::lanes_of(&self.diagonal)
    }

    fn apply(&mut self, vector: &mut [f64], free: Option<&[f64]>) {
        self.simd.vectorize(
            #[inline(always)]
            || {
                self.load(vector);
                let Some(free) = free else { return self.recur::<false>() };
                V::flatten(&mut self.free)[..self.n].copy_from_slice(free);
                for (work, &free) in self.work.iter_mut().zip(&self.free) {
                    *work = *work * free;
                }
                self.recur::<true>()
            },
        );
        vector.copy_from_slice(&V::flatten(&mut self.work)[..self.n]);
    }

    fn learn(&mut self, points: [&[f64]; 2], gradients: [&[f64]; 2], drop: Option<f64>) {
        self.simd.vectorize(
            #[inline(always)]
            || self.take(points, gradients, drop),
        )
    }
}
