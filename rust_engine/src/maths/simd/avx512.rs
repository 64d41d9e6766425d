//! AVX-512 as Skylake has it. `fearless_simd` asks for Ice Lake's additions too, which no kernel here needs.

use std::arch::x86_64::*;
use std::mem::transmute;
use std::ops::{Add, Div, Mul, Neg, Sub};

use fearless_simd::{Avx2, Level};

use super::register::{Element, Register, Simd};
use crate::maths::lanes::inlined;

#[derive(Clone, Copy, Debug)]
pub struct Avx512(());

impl Avx512 {
    pub fn detect() -> Option<Avx512> {
        let foundation = is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512vl");
        let types = is_x86_feature_detected!("avx512dq") && is_x86_feature_detected!("avx512bw");
        Level::new().as_avx2().filter(|_| foundation && types).map(|_| Avx512(()))
    }
}

impl Simd for Avx512 {
    type Register<T: Element> = T::Zmm;

    #[inline]
    fn vectorize<R>(self, work: impl FnOnce() -> R) -> R {
        #[inline]
        #[target_feature(enable = "avx512f,avx512vl,avx512dq,avx512bw,bmi1,bmi2,lzcnt,movbe,popcnt")]
        fn with_avx512<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: `self` comes from `detect`, which has found AVX-512, and the rest as part of the level `Avx2`.
        unsafe { with_avx512(work) }
    }

    fn as_avx2(self) -> Option<Avx2> {
        Level::new().as_avx2()
    }
}

/// Functions whose bodies call intrinsics.
macro_rules! intrinsics {
    ($(fn $name:ident $parameters:tt -> $result:ty $body:block)*) => {$(
        #[inline(always)]
        fn $name $parameters -> $result {
            // SAFETY: each function takes an `Avx512` or a register, which proves that the CPU has the instructions.
            // A slice is cut to a register's size before it is read or written, and any bits make a register.
            unsafe { $body }
        }
    )*};
}

macro_rules! register {
    (
        $name:ident($raw:ty): [$real:ty; $len:literal], $bits:ty, $mask:ty;
        $($trait:ident $method:ident $operator:ident),*;
        $splat:ident $fma:ident $sqrt:ident $and_not:ident $xor:ident $compare:ident $blend:ident
        $left:ident $right:ident $sum:ident $max:ident $permute:ident
    ) => {
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        pub struct $name($raw);

        impl Element for $real {
            type Zmm = $name;
        }

        $(impl $trait for $name {
            type Output = Self;
            intrinsics! { fn $method(self, other: Self) -> Self { Self($operator(self.0, other.0)) } }
        })*

        impl Neg for $name {
            type Output = Self;
            intrinsics! { fn neg(self) -> Self { Self($xor(self.0, $splat(-0.0))) } }
        }

        #[allow(clippy::missing_transmute_annotations)]
        impl Register<Avx512, $real> for $name {
            const LEN: usize = $len;
            type Mask = $mask;

            inlined! {
                fn simd(self) -> Avx512 { Avx512(()) }
                fn mask(_: Avx512, bits: u64) -> $mask { bits as $mask }
                fn any(mask: $mask) -> bool { mask != 0 }
                fn from_fn(simd: Avx512, mut lane: impl FnMut(usize) -> $real) -> Self {
                    let mut lanes = [0.0; $len];
                    #[allow(clippy::needless_range_loop)]
                    for k in 0..$len {
                        lanes[k] = lane(k);
                    }
                    Self::load(simd, &lanes)
                }
            }

            intrinsics! {
                fn splat(_: Avx512, x: $real) -> Self { Self($splat(x)) }
                fn load(_: Avx512, lanes: &[$real]) -> Self { lanes[..$len].as_ptr().cast::<Self>().read_unaligned() }
                fn store(self, lanes: &mut [$real]) -> () { lanes[..$len].as_mut_ptr().cast::<Self>().write_unaligned(self) }
                fn mul_add(self, b: Self, c: Self) -> Self { Self($fma(self.0, b.0, c.0)) }
                fn abs(self) -> Self { Self($and_not($splat(-0.0), self.0)) }
                fn sqrt(self) -> Self { Self($sqrt(self.0)) }
                fn copysign(self, sign: Self) -> Self { Self($xor(self.abs().0, $xor(sign.0, sign.abs().0))) }
                fn less(self, other: Self) -> $mask { $compare::<_CMP_LT_OQ>(self.0, other.0) }
                fn at_most(self, other: Self) -> $mask { $compare::<_CMP_LE_OQ>(self.0, other.0) }
                fn equals(self, other: Self) -> $mask { $compare::<_CMP_EQ_OQ>(self.0, other.0) }
                fn select(mask: $mask, then: Self, otherwise: Self) -> Self { Self($blend(mask, otherwise.0, then.0)) }
                fn total(self) -> $real { $sum(self.0) }
                fn largest(self) -> $real { $max(self.0) }

                fn shifted_left(self, by: u32) -> Self {
                    transmute($left(transmute(self), _mm_cvtsi32_si128(by as i32)))
                }

                fn shifted_right_under(self, by: u32, high: Self) -> Self {
                    transmute(_mm512_or_si512($right(transmute(self), _mm_cvtsi32_si128(by as i32)), transmute(high)))
                }

                fn interleave(self, other: Self) -> (Self, Self) {
                    let [low, high]: [__m512i; 2] = transmute(const {
                        let (mut sources, mut k) = ([0 as $bits; 2 * $len], 0);
                        while k < 2 * $len {
                            sources[k] = (k / 2 + k % 2 * $len) as $bits;
                            k += 1;
                        }
                        sources
                    });
                    (Self($permute(self.0, low, other.0)), Self($permute(self.0, high, other.0)))
                }
            }
        }
    };
}

register! {
    Doubles(__m512d): [f64; 8], u64, __mmask8;
    Add add _mm512_add_pd, Sub sub _mm512_sub_pd, Mul mul _mm512_mul_pd, Div div _mm512_div_pd;
    _mm512_set1_pd _mm512_fmadd_pd _mm512_sqrt_pd _mm512_andnot_pd _mm512_xor_pd _mm512_cmp_pd_mask _mm512_mask_blend_pd
    _mm512_sll_epi64 _mm512_srl_epi64 _mm512_reduce_add_pd _mm512_reduce_max_pd _mm512_permutex2var_pd
}

register! {
    Singles(__m512): [f32; 16], u32, __mmask16;
    Add add _mm512_add_ps, Sub sub _mm512_sub_ps, Mul mul _mm512_mul_ps, Div div _mm512_div_ps;
    _mm512_set1_ps _mm512_fmadd_ps _mm512_sqrt_ps _mm512_andnot_ps _mm512_xor_ps _mm512_cmp_ps_mask _mm512_mask_blend_ps
    _mm512_sll_epi32 _mm512_srl_epi32 _mm512_reduce_add_ps _mm512_reduce_max_ps _mm512_permutex2var_ps
}
