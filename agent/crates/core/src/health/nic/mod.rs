//! Links: RDMA ports and network interfaces.
//!
//! To add a counter, add a row in `counters.rs`. For another check, give [`link::Link`] a field, fill
//! it in the node crate's `probes/nic`, name the check in `model/check.rs`, and add a rule in
//! `rules.rs`.

pub mod counters;
pub mod facts;
pub mod link;
pub mod rate;
pub(super) mod rules;
pub mod vpd;
