//! Passes from a tape to a tape.

pub mod derivatives;
pub mod hoist;
pub mod rules;
pub mod simplify;
pub mod zeros;
