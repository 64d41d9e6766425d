//! Each op's value and slope, written once for one float or for several vectors.

pub mod lanes;
pub mod rules;
pub mod simd;
