//! Embedding rows. Each fills an aligned pair of cache lines, which CPUs fetch together, so no two share any.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// The numbers in a row.
pub const WIDTH: usize = 32;

/// The optimiser: plain descent with weight decay, on the rows of one example.
#[derive(Clone, Copy)]
pub struct Sgd {
    rate: f32,
    kept: f32,
}

impl Sgd {
    pub fn new(rate: f32, decay: f32) -> Self {
        Sgd { rate, kept: 1.0 - rate * decay }
    }

    #[inline]
    fn stepped(self, number: f32, slope: f32) -> f32 {
        self.kept * number - self.rate * slope
    }
}

/// A row that one thread owns.
#[repr(align(128))]
pub struct Row(pub [f32; WIDTH]);

impl Row {
    #[inline]
    pub fn descend(&mut self, sgd: Sgd, grad: &[f32; WIDTH]) {
        self.0 = std::array::from_fn(|k| sgd.stepped(self.0[k], grad[k]));
    }
}

/// A row that any thread may change.
///
/// A relaxed load or store is a plain move. Two threads in one row may lose an update, or read part of one, which
/// the descent tolerates. Neither is undefined, as it would be with plain floats.
#[repr(align(128))]
pub struct SharedRow([AtomicU32; WIDTH]);

impl SharedRow {
    pub fn new(numbers: &[f32; WIDTH]) -> Self {
        SharedRow(numbers.map(|number| AtomicU32::new(number.to_bits())))
    }

    #[inline]
    pub fn read(&self, numbers: &mut [f32; WIDTH]) {
        self.0.iter().zip(numbers).for_each(|(word, number)| *number = f32::from_bits(word.load(Relaxed)));
    }

    #[inline]
    pub fn descend(&self, sgd: Sgd, grad: &[f32; WIDTH]) {
        for (word, &slope) in self.0.iter().zip(grad) {
            word.store(sgd.stepped(f32::from_bits(word.load(Relaxed)), slope).to_bits(), Relaxed);
        }
    }
}
