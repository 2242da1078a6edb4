//! Where a node's work and slot come from, when it does not stand alone.

pub mod kubernetes;
