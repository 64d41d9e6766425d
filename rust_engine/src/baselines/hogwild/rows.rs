//! Embedding rows. Each fills an aligned pair of cache lines, which CPUs fetch together, so no two share any.

#[cfg(target_arch = "x86_64")]
use std::arch::{asm, x86_64::__m128};
use std::sync::atomic::AtomicU32;
#[cfg(not(target_arch = "x86_64"))]
use std::sync::atomic::Ordering::Relaxed;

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
pub struct SharedRow([Quad; WIDTH / 4]);

impl SharedRow {
    pub fn new(numbers: &[f32; WIDTH]) -> Self {
        SharedRow(std::array::from_fn(|k| Quad(std::array::from_fn(|i| numbers[4 * k + i].to_bits().into()))))
    }

    #[inline]
    pub fn read(&self, numbers: &mut [f32; WIDTH]) {
        self.0.iter().zip(numbers.as_chunks_mut().0).for_each(|(quad, four)| *four = quad.load());
    }

    #[inline]
    pub fn descend(&self, sgd: Sgd, grad: &[f32; WIDTH]) {
        for (quad, slopes) in self.0.iter().zip(grad.as_chunks::<4>().0) {
            let four = quad.load();
            quad.store([0, 1, 2, 3].map(|k| sgd.stepped(four[k], slopes[k])));
        }
    }
}

/// Four atomic floats. The compiler never joins atomics into a vector, so on x86 we write the one move ourselves.
#[repr(align(16))]
struct Quad([AtomicU32; 4]);

#[cfg(target_arch = "x86_64")]
impl Quad {
    #[inline(always)]
    fn load(&self) -> [f32; 4] {
        let four: __m128;
        // SAFETY: the address is aligned, and the move does what four relaxed loads would. Any bits are four floats.
        unsafe {
            asm!("movaps {}, [{}]", out(xmm_reg) four, in(reg) self.0.as_ptr(), options(nostack, preserves_flags, readonly));
            std::mem::transmute(four)
        }
    }

    #[inline(always)]
    fn store(&self, four: [f32; 4]) {
        // SAFETY: the address is aligned, and the move does what four relaxed stores would. Any bits are a vector.
        unsafe {
            let four: __m128 = std::mem::transmute(four);
            asm!("movaps [{}], {}", in(reg) self.0.as_ptr(), in(xmm_reg) four, options(nostack, preserves_flags));
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
impl Quad {
    #[inline(always)]
    fn load(&self) -> [f32; 4] {
        self.0.each_ref().map(|word| f32::from_bits(word.load(Relaxed)))
    }

    #[inline(always)]
    fn store(&self, four: [f32; 4]) {
        self.0.iter().zip(four).for_each(|(word, number)| word.store(number.to_bits(), Relaxed));
    }
}
