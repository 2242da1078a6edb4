//! Every decision that nodekeeper makes, as pure functions of facts and the time.
//!
//! This crate has no runtime, Kubernetes client or driver library, and its `clippy.toml` bans clocks,
//! files and processes. It is a private part of the `agent` binary, and promises no interface.

pub mod backoff;
pub mod evidence;
pub mod health;
#[cfg(feature = "remote")]
pub mod image;
pub mod job;
pub mod model;
pub mod planner;
pub mod report;
pub mod selftest;
pub mod slot;
pub mod text;
