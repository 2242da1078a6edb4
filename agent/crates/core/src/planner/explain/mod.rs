//! What an operator sees.

pub mod capacity;
