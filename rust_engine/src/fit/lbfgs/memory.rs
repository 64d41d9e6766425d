//! What L-BFGS knows of the inverse Hessian: a diagonal, corrected by the last few steps.
//!
//! The diagonal is updated at each step, after Gilbert and Lemaréchal (1989). So inputs of very different scales cost
//! a few steps more, where a multiple of the identity would cost ten times as many.

use std::collections::VecDeque;

use crate::fit::slices::careful_norm;
use crate::maths::lanes::Lanes;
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

/// A memory for `n` inputs, which keeps the last `most` steps.
pub fn memory(isa: Isa, n: usize, most: usize) -> Box<dyn Memory> {
    struct Make(usize, usize);

    impl WithSimd for Make {
        type Output = Box<dyn Memory>;

        fn call<S: Simd, const K: usize>(self, simd: S) -> Box<dyn Memory> {
            let (length, Make(n, most)) = (self.0.div_ceil(V::<S>::LANES).max(1), self);
            let (pairs, store) =
                (VecDeque::with_capacity(most.min(16)), Vec::with_capacity(2 * length * (most.min(16) + 1)));
            let [diagonal, inverse, work, free] = std::array::from_fn(|_| vec![V::zero(simd); length]);
            Box::new(InVectors { simd, n, most, pairs, store, spare: 0, diagonal, inverse, work, free })
        }
    }

    isa.with(Make(n, most))
}

type V<S> = Pack<S, f64, 1>;

struct Pair {
    /// The index in `store` of a step, which is followed by the gradient's change along it.
    start: usize,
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
    pairs: VecDeque<Pair>,
    store: Vec<V<S>>,
    /// Where the next pair goes.
    spare: usize,
    diagonal: Vec<V<S>>,
    /// The reciprocals of the diagonal. They are stale while there is no pair.
    inverse: Vec<V<S>>,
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
    /// The two-loop recursion, on `work`. Each update of it is in one pass with the dot product that reads it.
    #[inline(always)]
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
            let (step, change) = (&self.store[pair.start..][..n], &self.store[pair.start + n..][..n]);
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
            let (step, change) = (&self.store[pair.start..][..n], &self.store[pair.start + n..][..n]);
            let excess = pair.coefficient - pair.reciprocal * dot!(zero, n, |k| (updated!(k), change[k]));
            (factor, last) = (zero.splat(excess), step);
        }
        for k in 0..n {
            updated!(k);
        }
    }

    /// The `inverse` gets the diagonal of a BFGS update by the spare pair. It is scaled before and after, to have
    /// that pair's curvature. Returns whether it is still of use.
    #[inline(always)]
    fn update_diagonal(&mut self, curvature: f64) -> bool {
        let (zero, n) = (V::zero(self.simd), self.work.len());
        let (step, change) = (&self.store[self.spare..][..n], &self.store[self.spare + n..][..n]);
        let (diagonal, inverse, one) = (&mut self.diagonal[..n], &mut self.inverse[..n], zero.splat(1.0));
        let before = zero.splat(dot!(zero, n, |k| (diagonal[k] * change[k], change[k])) / curvature);
        let per_length = zero.splat(1.0 / dot!(zero, n, |k| (inverse[k] * step[k], step[k])));
        let per_curvature = zero.splat(1.0 / curvature);
        let after = dot!(zero, n, |k| {
            let kept = (one - inverse[k] * step[k] * step[k] * per_length).at_least(zero.splat(1e-8));
            inverse[k] = before * kept * inverse[k] + change[k] * per_curvature * change[k];
            diagonal[k] = one / inverse[k];
            (diagonal[k] * change[k], change[k])
        });
        let (up, down, mut is_sound) = (zero.splat(curvature / after), zero.splat(after / curvature), true);
        for k in 0..n {
            let inputs = zero.first(V::<S>::LANES.min(self.n - k * V::<S>::LANES));
            diagonal[k] = V::select(inputs, diagonal[k] * up, one);
            inverse[k] = V::select(inputs, inverse[k] * down, one);
            is_sound &= !V::<S>::any(!(zero.less(diagonal[k]) & diagonal[k].less(zero.splat(f64::MAX))));
        }
        is_sound
    }

    #[inline(always)]
    fn take(&mut self, [from, to]: [&[f64]; 2], [before, after]: [&[f64]; 2], drop: Option<f64>) {
        let (zero, n, start) = (V::zero(self.simd), self.work.len(), self.spare);
        self.load(before);
        self.store.resize(self.store.len().max(start + 2 * n), zero);
        let (step, change) = self.store[start..][..2 * n].split_at_mut(n);
        for (difference, new, old) in [(&mut *step, to, from), (&mut *change, after, before)] {
            for ((difference, new), old) in V::flatten(difference).iter_mut().zip(new).zip(old) {
                *difference = new - old;
            }
        }
        let (mut curvature, slope) =
            (dot!(zero, n, |k| (step[k], change[k])), dot!(zero, n, |k| (step[k], self.work[k])));
        if !(curvature > 0.0 && curvature.is_finite()) {
            return;
        }
        // The cubic through both values and slopes gives the curvature at the new point (Biggs, 1971).
        let factor = drop.map_or(1.0, |drop| (4.0 + 6.0 * (drop + slope) / curvature).clamp(0.1, 10.0));
        for change in change {
            *change = *change * zero.splat(factor);
        }
        curvature *= factor;
        if self.pairs.is_empty() || !self.update_diagonal(curvature) {
            let length = careful_norm(V::lanes_of(&self.store[start + n..][..n]));
            self.diagonal.fill(zero.splat(curvature / length / length));
            self.inverse.fill(zero.splat(length / curvature * length));
        }
        let oldest = if self.pairs.len() >= self.most { self.pairs.pop_front() } else { None };
        self.spare = oldest.map_or(start + 2 * n, |oldest| oldest.start);
        self.pairs.push_back(Pair { start, curvature, reciprocal: 0.0, coefficient: 0.0 });
    }

    /// Sets `work`.
    #[inline(always)]
    fn load(&mut self, vector: &[f64]) {
        let last = self.work.len() - 1;
        self.work[last] = V::zero(self.simd);
        V::flatten(&mut self.work)[..self.n].copy_from_slice(vector);
    }
}

impl<S: Simd> Memory for InVectors<S> {
    fn is_empty(&self) -> bool {
        self.pairs.is_empty()
    }

    fn reset(&mut self, multiple: f64) {
        self.pairs.clear();
        self.spare = 0;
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
