//! The graph as native code holds it: the ops that it knows, and a tape of them that has been checked.

pub mod builder;
pub mod op;
pub mod print;
pub mod tape;
