//! The node's record of its faults, which outlasts reboots.

pub mod fault;
pub mod part;
pub mod record;
