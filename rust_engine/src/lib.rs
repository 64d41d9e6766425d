//! The native engines of gradrace. Only `python` knows of Python, so `cargo test` covers the rest.
//!
//! A validated [`tape::Tape`] compiles to a [`program::Program`]: [`plain::Plain`] for the engine `rust`, or
//! [`tuned::compile`] for `rust-tuned`. Both take their calculus from [`rules`], which is written once for
//! any [`lane::Lane`], be it one float or several vectors.
//!
//! [`dynamic`] and [`graph`] are two other ways to hold the same ops, and [`training`] fits embeddings with a program.

pub mod dynamic;
pub mod graph;
pub mod lane;
pub mod mapping;
pub mod op;
pub mod plain;
pub mod program;
#[cfg(feature = "python")]
mod python;
pub mod rerun;
pub mod rules;
pub mod simd;
pub mod tape;
pub mod training;
pub mod tuned;
