//! GPUs, as the PCI bus and NVML each see them.
//!
//! To add a check: give [`readings::Readings`] a field, fill it in the node crate's
//! `probes/gpu/read.rs`, name the check in `model/check.rs`, and add a rule to the table in
//! `device_rules.rs`.

pub mod bus;
pub(super) mod device_rules;
pub mod fabric_facts;
pub(super) mod fabric_rules;
pub mod facts;
pub mod fault;
pub mod known;
pub(super) mod library_rules;
pub(super) mod nvlink;
pub mod readings;
mod rule;
pub(super) mod rules;
