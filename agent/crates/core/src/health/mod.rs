//! Decides whether the node's hardware is fit for work.
//!
//! ```text
//! probes --> Facts --> evaluate --> Health      the findings and the verdict
//!                               --> Inventory   what `verify` compares
//! ```
//!
//! The probes, in the node crate, write what they read into [`facts::Facts`]. [`state::HealthState`]
//! adds what only shows over time: trends and learned hardware. [`evaluate::evaluate`] then needs
//! nothing but the facts and the settings, so a [`snapshot::Snapshot`] of those gives the same
//! verdict on any machine.
//!
//! [`gpu`], [`amd`], [`nic`], [`pcie`], [`host`] and [`kernel_log`] each hold their own facts and rules.
//! Whether hardware is missing or degraded is decided only in `hardware`, for the checks and
//! for `verify` alike.

pub mod advice;
pub mod amd;
pub mod custom;
pub mod evaluate;
pub mod facts;
pub mod faults;
pub mod gauge;
pub mod gpu;
mod hardware;
pub mod hardware_file;
pub mod host;
mod identity;
pub mod inventory;
pub mod kernel_log;
pub mod learned;
pub mod machine;
pub mod nic;
pub mod pci;
pub mod pcie;
pub mod settings;
pub mod snapshot;
pub mod state;
pub mod summary;
mod trend_tracker;
pub mod trends;
pub mod unreadable;
pub mod versioned;

/// Stands for the device of a fault that has none, wherever devices are picked by name.
pub(crate) const WHOLE_NODE: &str = "";
