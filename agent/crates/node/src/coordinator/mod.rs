//! The coordinators that talk to this host or to a server other than Kubernetes. Their rules are in
//! `nodekeeper_core::slot`.

pub(crate) mod background;
#[cfg(feature = "remote")]
pub mod fleet_lock;
pub mod quarantine;
pub mod requests;
mod sentinel;
pub mod settings;
pub mod slurm;
