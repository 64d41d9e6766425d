//! Passes from a tape to a tape.

pub mod simplify;
