//! What `rust-tuned` is measured against: the plain tape, wyrm's two designs, and the Hogwild loop.

pub mod counted_nodes;
pub mod hogwild;
pub mod plain;
pub mod trait_objects;
