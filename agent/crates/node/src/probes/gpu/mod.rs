//! Reads the GPUs, from the PCI bus and through NVML.
//!
//! A sick GPU can hang an NVML call for ever, and an open handle blocks a driver unload. NVML is
//! therefore loaded only in a short-lived child process: [`nvml`] is that process, which uses `read`,
//! `queries`, `fields`, `raw` and `error`, and `child` runs it.

pub(crate) mod bus;
pub(super) mod child;
mod driver;
mod error;
mod fields;
pub mod holders;
pub(crate) mod library;
pub(crate) mod lock;
pub mod nvml;
pub(crate) mod probe;
mod queries;
mod raw;
mod read;
