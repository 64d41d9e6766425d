//! Several vector registers as one longer vector. Their instructions interleave, which hides each other's latency.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};

use super::register::{Element, Register, Simd};
use crate::maths::lanes::{Lanes, inlined};

/// `Lanes` in vector registers, with the bit tricks that inline maths needs.
pub trait Vector: Lanes {
    const LANES: usize;
    const REGISTERS: usize;
    /// Only then are there `exponent`, `entry`, `mantissa` and `rough_inverse_root`.
    const IS_AVX512: bool;

    /// Whether `mul_add` rounds once.
    fn fused() -> bool;
    /// `self * 2^n`, for whole `n` of a size up to twice the largest exponent.
    fn scale(self, n: Self) -> Self;
    /// `2^n`, if the lowest bits of `self` are `n` plus the bias of an exponent.
    fn shifted_into_exponent(self) -> Self;
    /// `floor(log2(abs(self)))`
    fn exponent(self) -> Self;
    /// The one of 16 entries that the lowest bits of each lane name.
    fn entry(self, table: &[Self::Real; 16]) -> Self;
    /// `self` times a power of two, from 0.75 to 1.5. It is NaN for a negative, and 1 in size for 0 or infinity.
    fn mantissa(self) -> Self;
    /// `1 / sqrt(self)`, to 14 bits.
    fn rough_inverse_root(self) -> Self;
    /// The bits of each lane, shifted left so that bit `k` is the sign.
    fn shifted_into_sign(self, k: u32) -> Self;
    /// `floor(log2(self))` plus the bias, plus `2^52` (`2^23` in `f32`), for `self` positive and normal.
    fn biased_exponent(self) -> Self;
    /// `a * b + c` on scalars, fused if `mul_add` is.
    fn scalar_mul_add(a: Self::Real, b: Self::Real, c: Self::Real) -> Self::Real;
    /// `scalar(k % n)` in each lane `k`.
    fn gather(self, n: usize, scalar: impl Fn(usize) -> Self::Real) -> Self;
    /// The mask of the first `n` lanes.
    fn first(self, n: usize) -> Self::Mask;
    /// The sum of the lanes.
    fn total(self) -> Self::Real;
    /// The largest of the lanes, none of which is NaN.
    fn largest(self) -> Self::Real;
    /// The first lane of each, then the second of each, and so on.
    fn interleave(self, other: Self) -> (Self, Self);
    /// The lanes of all the vectors, as `lanes_of` gives them but for writing.
    fn flatten(vectors: &mut [Self]) -> &mut [Self::Real];
    fn lanes_of(vectors: &[Self]) -> &[Self::Real];
    fn lanes(&self) -> &[Self::Real];
    fn lanes_mut(&mut self) -> &mut [Self::Real];
}

/// `K` of the instruction set's widest registers.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Pack<S: Simd, T: Element, const K: usize>([S::Register<T>; K]);

#[derive(Clone, Copy)]
pub struct Masks<S: Simd, T: Element, const K: usize>([<S::Register<T> as Register<S, T>>::Mask; K]);

/// An array of `$value` for each register `$k`. A closure would not inherit the instruction set.
macro_rules! each {
    ($k:ident => $value:expr) => {{
        let $k = 0;
        let mut all = [$value; K];
        #[allow(clippy::needless_range_loop)]
        for $k in 1..K {
            all[$k] = $value;
        }
        all
    }};
}

macro_rules! operators {
    ($wrapper:ident: $($trait:ident $method:ident),*; $unary:ident $unary_method:ident) => {
        $(impl<S: Simd, T: Element, const K: usize> $trait for $wrapper<S, T, K> {
            type Output = Self;
            inlined! { fn $method(self, other: Self) -> Self { Self(each!(k => self.0[k].$method(other.0[k]))) } }
        })*
        impl<S: Simd, T: Element, const K: usize> $unary for $wrapper<S, T, K> {
            type Output = Self;
            inlined! { fn $unary_method(self) -> Self { Self(each!(k => self.0[k].$unary_method())) } }
        }
    };
}

operators!(Pack: Add add, Sub sub, Mul mul, Div div; Neg neg);
operators!(Masks: BitAnd bitand, BitOr bitor; Not not);

impl<S: Simd, T: Element, const K: usize> Pack<S, T, K> {
    const FRACTION_BITS: u32 = if T::IS_DOUBLE { 52 } else { 23 };
    const BIAS: f64 = if T::IS_DOUBLE { 1023.0 } else { 127.0 };
    /// Added to a small whole number, this leaves it in the lowest bits.
    const TO_LOW_BITS: f64 = (1u64 << Self::FRACTION_BITS) as f64;

    inlined! {
        pub fn zero(simd: S) -> Self {
            Self([S::Register::<T>::splat(simd, T::from_f64(0.0)); K])
        }

        /// `2^self`, where that is a normal number.
        fn power_of_two(self) -> Self {
            (self + self.constant(Self::TO_LOW_BITS + Self::BIAS)).shifted_into_exponent()
        }
    }
}

impl<S: Simd, T: Element, const K: usize> Lanes for Pack<S, T, K> {
    type Real = T;
    type Mask = Masks<S, T, K>;

    inlined! {
        fn splat(self, c: T) -> Self { Self([S::Register::<T>::splat(self.0[0].simd(), c); K]) }
        fn mul_add(self, b: Self, c: Self) -> Self { Self(each!(k => self.0[k].mul_add(b.0[k], c.0[k]))) }
        fn abs(self) -> Self { Self(each!(k => self.0[k].abs())) }
        fn sqrt(self) -> Self { Self(each!(k => self.0[k].sqrt())) }
        fn copysign(self, sign: Self) -> Self { Self(each!(k => self.0[k].copysign(sign.0[k]))) }
        fn less(self, other: Self) -> Self::Mask { Masks(each!(k => self.0[k].less(other.0[k]))) }
        fn at_most(self, other: Self) -> Self::Mask { Masks(each!(k => self.0[k].at_most(other.0[k]))) }
        fn equals(self, other: Self) -> Self::Mask { Masks(each!(k => self.0[k].equals(other.0[k]))) }

        fn select(mask: Self::Mask, then: Self, otherwise: Self) -> Self {
            Self(each!(k => Register::select(mask.0[k], then.0[k], otherwise.0[k])))
        }

        fn any(mask: Self::Mask) -> bool {
            let mut union = mask.0[0];
            for k in 1..K {
                union = union | mask.0[k];
            }
            S::Register::<T>::any(union)
        }

        fn apart(self, work: impl FnOnce()) {
            #[inline(never)]
            fn call<S: Simd>(simd: S, work: impl FnOnce()) {
                simd.vectorize(work)
            }
            call(self.0[0].simd(), work)
        }
    }
}

/// Returns at once with one AVX-512 instruction on each register, if that is the instruction set.
macro_rules! on_avx512 {
    ($double:expr, $single:expr, $($operand:ident),*) => {
        #[cfg(target_arch = "x86_64")]
        if Self::IS_AVX512 {
            use std::{arch::x86_64::*, mem::transmute_copy as cast};
            // SAFETY: only AVX-512 has registers of this size, and holding one proves that the CPU has it.
            return Self(each!(k => unsafe {
                if T::IS_DOUBLE {
                    cast(&$double($(cast(&$operand.0[k])),*))
                } else {
                    cast(&$single($(cast(&$operand.0[k])),*))
                }
            }));
        }
    };
}

impl<S: Simd, T: Element, const K: usize> Vector for Pack<S, T, K> {
    const LANES: usize = size_of::<Self>() / size_of::<T>();
    const REGISTERS: usize = K;
    const IS_AVX512: bool = size_of::<S::Register<T>>() == 64;

    inlined! {
        fn fused() -> bool {
            // Some instruction sets with 16-byte registers do not fuse, so none is assumed to, not even NEON.
            size_of::<S::Register<T>>() > 16
        }

        fn scale(self, n: Self) -> Self {
            on_avx512!(_mm512_scalef_pd, _mm512_scalef_ps, self, n);
            let shift = self.constant(1.5 * Self::TO_LOW_BITS);
            let half = n.mul_add(self.constant(0.5), shift) - shift;
            self * half.power_of_two() * (n - half).power_of_two()
        }

        fn shifted_into_exponent(self) -> Self {
            Self(each!(k => self.0[k].shifted_left(Self::FRACTION_BITS)))
        }

        fn exponent(self) -> Self {
            on_avx512!(_mm512_getexp_pd, _mm512_getexp_ps, self);
            unreachable!("only AVX-512 has this")
        }

        fn entry(self, _table: &[T; 16]) -> Self {
            #[cfg(target_arch = "x86_64")]
            {
                let (simd, width) = (self.0[0].simd(), Self::LANES / K);
                let low = Self([S::Register::<T>::load(simd, &_table[..width]); K]);
                let high = Self([S::Register::<T>::load(simd, &_table[16 - width..]); K]);
                if T::IS_DOUBLE {
                    on_avx512!(_mm512_permutex2var_pd, _mm512_permutex2var_ps, low, self, high);
                }
                on_avx512!(_mm512_permutexvar_pd, _mm512_permutexvar_ps, self, low);
            }
            unreachable!("only AVX-512 has tables")
        }

        fn mantissa(self) -> Self {
            on_avx512!(
                _mm512_getmant_pd::<_MM_MANT_NORM_P75_1P5, _MM_MANT_SIGN_NAN>,
                _mm512_getmant_ps::<_MM_MANT_NORM_P75_1P5, _MM_MANT_SIGN_NAN>,
                self
            );
            unreachable!("only AVX-512 has this")
        }

        fn rough_inverse_root(self) -> Self {
            on_avx512!(_mm512_rsqrt14_pd, _mm512_rsqrt14_ps, self);
            unreachable!("only AVX-512 has this")
        }

        fn shifted_into_sign(self, k: u32) -> Self {
            Self(each!(i => self.0[i].shifted_left(8 * size_of::<T>() as u32 - 1 - k)))
        }

        fn biased_exponent(self) -> Self {
            let base = self.constant(Self::TO_LOW_BITS);
            Self(each!(k => self.0[k].shifted_right_under(Self::FRACTION_BITS, base.0[k])))
        }

        fn scalar_mul_add(a: T, b: T, c: T) -> T {
            if Self::fused() { a.fused_mul_add(b, c) } else { a * b + c }
        }

        fn gather(self, n: usize, scalar: impl Fn(usize) -> T) -> Self {
            let width = Self::LANES / K;
            Self(each!(k => S::Register::<T>::from_fn(self.0[0].simd(), #[inline(always)] |i| scalar((k * width + i) % n))))
        }

        fn first(self, n: usize) -> Self::Mask {
            let (simd, width, bits) = (self.0[0].simd(), Self::LANES / K, ((1u128 << n) - 1) as u64);
            Masks(each!(k => S::Register::<T>::mask(simd, bits >> (k * width))))
        }

        fn total(self) -> T {
            (1..K).fold(self.0[0].total(), |sum, k| sum + self.0[k].total())
        }

        fn largest(self) -> T {
            (1..K).fold(self.0[0].largest(), |top, k| top.at_least(self.0[k].largest()))
        }

        fn interleave(self, other: Self) -> (Self, Self) {
            let mut both = [self.0; 2];
            for k in 0..K {
                let registers = both.as_flattened_mut();
                (registers[2 * k], registers[2 * k + 1]) = self.0[k].interleave(other.0[k]);
            }
            (Self(both[0]), Self(both[1]))
        }

        fn flatten(vectors: &mut [Self]) -> &mut [T] {
            // SAFETY: as in `lanes_of`, and any elements make a valid register.
            unsafe { std::slice::from_raw_parts_mut(vectors.as_mut_ptr().cast(), vectors.len() * Self::LANES) }
        }

        fn lanes_of(vectors: &[Self]) -> &[T] {
            // SAFETY: a pack is an array of registers, and a register one of elements, with no padding.
            unsafe { std::slice::from_raw_parts(vectors.as_ptr().cast(), vectors.len() * Self::LANES) }
        }

        fn lanes(&self) -> &[T] {
            Self::lanes_of(std::slice::from_ref(self))
        }

        fn lanes_mut(&mut self) -> &mut [T] {
            Self::flatten(std::slice::from_mut(self))
        }
    }
}
