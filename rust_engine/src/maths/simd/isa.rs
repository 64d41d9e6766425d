//! The instruction sets, and which of them this CPU has.

use fearless_simd::{Fallback, Level};

use super::Simd;
#[cfg(target_arch = "x86_64")]
use super::avx512::Avx512;

/// An instruction set that this CPU is known to have.
#[derive(Clone, Copy, Debug)]
pub enum Isa {
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::Avx2),
    #[cfg(target_arch = "aarch64")]
    Neon(fearless_simd::Neon),
    Portable(Fallback),
}

/// Work that is generic over the instruction set.
pub trait WithSimd {
    type Output;
    /// `K` is how many registers are worth keeping in flight for each op.
    fn call<S: Simd, const K: usize>(self, simd: S) -> Self::Output;
}

impl Isa {
    /// The fastest comes first.
    pub fn available() -> Vec<Isa> {
        let _level = Level::new();
        let found = [
            #[cfg(target_arch = "x86_64")]
            Avx512::detect().map(Isa::Avx512),
            #[cfg(target_arch = "x86_64")]
            _level.as_avx2().map(Isa::Avx2),
            #[cfg(target_arch = "aarch64")]
            _level.as_neon().map(Isa::Neon),
            Some(Isa::Portable(Fallback::new())),
        ];
        found.into_iter().flatten().collect()
    }

    pub fn name(self) -> &'static str {
        match self {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512(_) => "avx512",
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2(_) => "avx2",
            #[cfg(target_arch = "aarch64")]
            Isa::Neon(_) => "neon",
            Isa::Portable(_) => "portable",
        }
    }

    pub fn with<W: WithSimd>(self, work: W) -> W::Output {
        match self {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512(simd) => work.call::<_, 4>(simd),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2(simd) => work.call::<_, 4>(simd),
            #[cfg(target_arch = "aarch64")]
            Isa::Neon(simd) => work.call::<_, 4>(simd),
            Isa::Portable(simd) => work.call::<_, 2>(simd),
        }
    }
}
