//! A compiled graph, and how it runs: on threads, in workspaces, and again with care at a pole.
//! `rerun` and `ranges` compile nothing: they interpret a tape, to check a trace against its function.

pub mod careful;
mod hoisted;
pub mod pool;
pub mod program;
pub mod ranges;
pub mod rerun;
mod tangents;
pub mod threads;
pub mod tuned;
