//! The node's record of its faults, which outlasts reboots.
//!
//! [`recorder`] turns each pass's findings into changes to the [`record`], `bounds` keeps that small,
//! and [`pace`] says when it is written. [`repeats`] counts what keeps coming back on one [`part`].

mod bounds;
pub mod fault;
pub mod occurrences;
pub mod pace;
pub mod part;
pub mod parts;
pub mod record;
pub mod recorder;
pub mod repeats;
mod sighting;
mod symptoms;
#[cfg(test)]
mod tests;
