//! Passes from a tape to a tape.

pub mod derivatives;
pub mod hoist;
pub mod pass;
pub mod rules;
pub mod simplify;
pub mod sparse;
pub mod zeros;
