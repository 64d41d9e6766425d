//! The crate's other entrants: the plain tape, two designs from the library wyrm, and the loop that trains a model.

pub mod counted_nodes;
pub mod hogwild;
pub mod plain;
pub mod trait_objects;
