//! The graph as native code holds it: the core ops, and a tape of them that has been checked.

pub mod op;
pub mod tape;
