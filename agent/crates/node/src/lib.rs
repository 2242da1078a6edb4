//! One machine's I/O: its probes, its state folder, its steps, and the engine that drives them.
//!
//! The decisions are in `nodekeeper-core`, and Kubernetes is in `nodekeeper-cluster`. This crate is a
//! private part of the `agent` binary, and promises no interface.

mod backoff;
pub mod context;
pub mod coordinator;
pub mod engine;
pub mod evidence;
pub mod fault_file;
pub mod fetch;
pub mod gpu_reset;
pub mod history;
pub mod host;
pub mod nodewright;
pub mod package_files;
pub mod probes;
pub mod report;
pub mod selftest;
pub mod step;
pub mod store;
#[cfg(feature = "remote")]
mod tls;
