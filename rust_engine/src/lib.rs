//! The native engines of gradrace. Only `python` knows of Python, so `cargo test` covers the rest.
//!
//! A graph arrives as a validated tape ([`ir`]), and [`transform`] makes other tapes of it. `backend` turns one into
//! code, which [`runtime`] runs. All take their calculus from [`maths`], as do the [`baselines`].
//! [`fit`] has the optimisers.

mod backend;
pub mod baselines;
pub mod census;
pub mod fit;
pub mod ir;
pub mod maths;
#[cfg(feature = "python")]
mod python;
pub mod runtime;
pub mod techniques;
pub mod transform;

/// One step of a quick hash, whose high bits are the good ones.
fn mix(hash: u64, word: u64) -> u64 {
    (hash.rotate_left(26) ^ word).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}
