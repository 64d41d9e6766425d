//! A linear least-squares problem, reduced to a triangle by Householder's reflections as its rows come in.

use crate::maths::simd::Isa;

/// The problem is to make `R w + z` short. `z` is kept as a last column of `R`.
#[derive(Clone)]
pub struct Triangle {
    isa: Isa,
    /// The number of unknowns.
    n: usize,
    /// `n + 1` columns of `n` numbers.
    columns: Vec<f64>,
}

impl Triangle {
    pub fn new(isa: Isa, n: usize) -> Triangle {
        Triangle { isa, n, columns: vec![0.0; (n + 1) * n] }
    }

    /// Column `n` is `z`.
    pub fn column(&self, j: usize) -> &[f64] {
        &self.columns[j * self.n..][..self.n]
    }

    /// Takes in more rows, as `n + 1` columns of one length, which it spoils. Column `j` is 0 from row `depth(j)` on.
    pub fn absorb(&mut self, rows: &mut [f64], depth: impl Fn(usize) -> usize) {
        let (isa, n, height) = (self.isa, self.n, rows.len() / (self.n + 1));
        for j in 0..n {
            let (column, later) = rows[j * height..].split_at_mut(height);
            let (column, top) = (&mut column[..depth(j).min(height)], self.columns[j * n + j]);
            let below = isa.norm(column);
            if below < f64::MIN_POSITIVE {
                continue;
            }
            let diagonal = -isa.norm(&[top, below]).copysign(top);
            let (scale, weight) = (1.0 / (top - diagonal), (diagonal - top) / diagonal);
            column.iter_mut().for_each(|entry| *entry *= scale);
            self.columns[j * n + j] = diagonal;
            for (other, k) in later.chunks_mut(height).zip(j + 1..) {
                let (other, top) = (&mut other[..column.len()], &mut self.columns[k * n + j]);
                let factor = weight * (*top + isa.dot(column, other));
                *top -= factor;
                isa.add_scaled(other, -factor, column);
            }
        }
    }

    /// The problem in some of the unknowns, in order, when the others are as in `w`.
    pub fn restricted(&self, free: &[usize], w: &[f64]) -> Triangle {
        if free.len() == self.n {
            return self.clone();
        }
        let mut others = w.to_vec();
        free.iter().for_each(|&j| others[j] = 0.0);
        let mut rows: Vec<f64> = free.iter().flat_map(|&j| self.column(j)).copied().collect();
        rows.extend(self.times(&others).iter().zip(self.column(self.n)).map(|(a, z)| a + z));
        let mut smaller = Triangle::new(self.isa, free.len());
        smaller.absorb(&mut rows, |k| free[k] + 1);
        smaller
    }

    /// The problem with a penalty on each unknown: the square of its weight times its own.
    pub fn damped(&self, weight: impl Fn(usize) -> f64) -> Triangle {
        let (mut damped, mut rows) = (self.clone(), vec![0.0; self.columns.len()]);
        (0..self.n).for_each(|j| rows[j * self.n + j] = weight(j));
        damped.absorb(&mut rows, |j| j + 1);
        damped
    }

    /// `R w`
    fn times(&self, w: &[f64]) -> Vec<f64> {
        let mut product = vec![0.0; self.n];
        (0..self.n).for_each(|j| self.isa.add_scaled(&mut product[..=j], w[j], self.column(j)));
        product
    }

    /// How much `w` takes off the sum of squares.
    pub fn gain(&self, w: &[f64]) -> f64 {
        self.times(w).iter().zip(self.column(self.n)).map(|(a, z)| -a * (2.0 * z + a)).sum()
    }

    /// The gain of the `solution`.
    pub fn most_gain(&self) -> f64 {
        self.isa.dot(self.column(self.n), self.column(self.n))
    }

    pub fn solution(&self) -> Vec<f64> {
        let mut w: Vec<f64> = self.column(self.n).iter().map(|z| -z).collect();
        for j in (0..self.n).rev() {
            w[j] /= self.column(j)[j];
            let (earlier, own) = w.split_at_mut(j);
            self.isa.add_scaled(earlier, -own[0], self.column(j));
        }
        w
    }

    /// The `q` for which `R' q` is `w`.
    pub fn transposed_solution(&self, w: &[f64]) -> Vec<f64> {
        let mut q = Vec::with_capacity(self.n);
        for (j, w) in w.iter().enumerate() {
            q.push((w - self.isa.dot(&q, &self.column(j)[..j])) / self.column(j)[j]);
        }
        q
    }
}
