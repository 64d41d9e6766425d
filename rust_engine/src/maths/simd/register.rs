//! All that the kernels ask of an instruction set. `fearless_simd` supplies each but AVX-512.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};

use fearless_simd::{self as fearless, SimdBase, SimdFloat, SimdFloatElement, SimdMask};

use crate::maths::lanes::{Real, inlined};

/// `f64` or `f32`, as the element of a vector.
pub trait Element: Real + SimdFloatElement {
    #[cfg(target_arch = "x86_64")]
    type Zmm: Register<super::avx512::Avx512, Self>;
}

#[cfg(not(target_arch = "x86_64"))]
impl Element for f64 {}
#[cfg(not(target_arch = "x86_64"))]
impl Element for f32 {}

/// An instruction set. Holding one proves that the CPU has it.
pub trait Simd: Copy + Send + Sync + 'static {
    /// Its widest register.
    type Register<T: Element>: Register<Self, T>;

    /// Compiles `work`, and all that is inlined into it, with this instruction set.
    fn vectorize<R>(self, work: impl FnOnce() -> R) -> R;
    #[cfg(target_arch = "x86_64")]
    fn as_avx2(self) -> Option<fearless::Avx2>;
}

/// A vector register: `LEN` elements with no padding, which `Pack` relies on to read it as a slice.
pub trait Register<S, T>:
    Copy
    + Send
    + Sync
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
{
    const LEN: usize;
    type Mask: Copy + BitAnd<Output = Self::Mask> + BitOr<Output = Self::Mask> + Not<Output = Self::Mask>;

    fn simd(self) -> S;
    fn splat(simd: S, x: T) -> Self;
    fn from_fn(simd: S, lane: impl FnMut(usize) -> T) -> Self;
    fn load(simd: S, lanes: &[T]) -> Self;
    fn store(self, lanes: &mut [T]);
    /// Bit `k` is lane `k`.
    fn mask(simd: S, bits: u64) -> Self::Mask;

    fn mul_add(self, b: Self, c: Self) -> Self;
    fn abs(self) -> Self;
    fn sqrt(self) -> Self;
    fn copysign(self, sign: Self) -> Self;
    fn less(self, other: Self) -> Self::Mask;
    fn at_most(self, other: Self) -> Self::Mask;
    fn equals(self, other: Self) -> Self::Mask;
    fn select(mask: Self::Mask, then: Self, otherwise: Self) -> Self;
    fn any(mask: Self::Mask) -> bool;

    /// The bits of each lane, shifted left.
    fn shifted_left(self, by: u32) -> Self;
    /// The bits of each lane, shifted right, and then or-ed with those of `high`.
    fn shifted_right_under(self, by: u32, high: Self) -> Self;
    fn total(self) -> T;
    fn largest(self) -> T;
    /// The first lane of each, then the second of each, and so on.
    fn interleave(self, other: Self) -> (Self, Self);
}

impl<S: fearless::Simd> Simd for S {
    type Register<T: Element> = T::Native<S>;

    inlined! {
        fn vectorize<R>(self, work: impl FnOnce() -> R) -> R { fearless::Simd::vectorize(self, work) }
        #[cfg(target_arch = "x86_64")]
        fn as_avx2(self) -> Option<fearless::Avx2> { self.level().as_avx2() }
    }
}

impl<S: fearless::Simd, T: Element, V: SimdFloat<S, Element = T>> Register<S, T> for V {
    const LEN: usize = <V as SimdBase<S>>::LEN;
    type Mask = <V as SimdBase<S>>::Mask;

    inlined! {
        fn simd(self) -> S { self.token() }
        fn splat(simd: S, x: T) -> V { SimdBase::splat(simd, x) }
        fn from_fn(simd: S, lane: impl FnMut(usize) -> T) -> V { SimdBase::from_fn(simd, lane) }
        fn load(simd: S, lanes: &[T]) -> V { V::from_slice(simd, lanes) }
        fn store(self, lanes: &mut [T]) { self.store_slice(lanes) }
        fn mask(simd: S, bits: u64) -> Self::Mask { SimdMask::from_bitmask(simd, bits) }
        fn mul_add(self, b: V, c: V) -> V { SimdFloat::mul_add(self, b, c) }
        fn abs(self) -> V { SimdBase::abs(self) }
        fn sqrt(self) -> V { SimdFloat::sqrt(self) }
        fn copysign(self, sign: V) -> V { SimdFloat::copysign(self, sign) }
        fn less(self, other: V) -> Self::Mask { self.simd_lt(other) }
        fn at_most(self, other: V) -> Self::Mask { self.simd_le(other) }
        fn equals(self, other: V) -> Self::Mask { self.simd_eq(other) }
        fn select(mask: Self::Mask, then: V, otherwise: V) -> V { fearless::Select::select(mask, then, otherwise) }
        fn any(mask: Self::Mask) -> bool { mask.any_true() }
        fn shifted_left(self, by: u32) -> V { V::from_bits(self.to_bits() << by) }
        fn shifted_right_under(self, by: u32, high: V) -> V { V::from_bits((self.to_bits() >> by) | high.to_bits()) }
        fn total(self) -> T { self.reduce_sum() }
        fn largest(self) -> T { self.reduce_max() }
        fn interleave(self, other: V) -> (V, V) { SimdBase::interleave(self, other) }
    }
}
