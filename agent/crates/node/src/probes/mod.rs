//! Reads the node's hardware: NVML, sysfs, the kernel log and a site's own checks.
//!
//! A [`prober::Prober`] makes one full pass, which is all that `agent check` needs. In the daemon, a
//! [`monitor::Monitor`] repeats it and publishes the results. What the readings mean is decided in
//! the core crate's `health`.

mod amd;
mod custom;
mod fabric;
mod fault_writer;
pub mod gpu;
pub(crate) mod hardware_file;
mod host;
pub(crate) mod kernel_log;
mod kmsg;
mod logged_devices;
pub(crate) mod machine;
pub mod monitor;
mod nic;
mod pcie;
pub mod prober;
mod shared;
pub(crate) mod sysfs;
