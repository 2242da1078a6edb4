//! Saves the kernel's lines and the readings of a fault, before anything can wipe them.
//!
//! [`folder`] has the files, and [`saver`] adds one. In a running agent, [`keeper`] has it do so
//! whenever the core crate's `evidence` says.

pub mod folder;
pub mod keeper;
pub mod saver;
