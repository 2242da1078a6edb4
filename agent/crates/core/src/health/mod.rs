//! Is the hardware fit for work?
//!
//! Probes put what they read on the [`board`] as [`Facts`], and the pure [`judge`] turns those into
//! [`Health`]. Whatever needs a memory (trends, learned hardware) is part of the facts, so a
//! [`Snapshot`] of them gives the same verdict anywhere.

pub mod checks;
pub mod custom;
pub mod facts;
pub mod gauge;
pub mod gpu;
pub mod inventory;
pub mod judge;
pub mod kernel_log;
pub mod learned;
pub mod machine;
pub mod nic;
pub mod pci;
pub mod settings;
pub mod snapshot;
pub mod summary;
pub mod trend;
pub mod unreadable;
