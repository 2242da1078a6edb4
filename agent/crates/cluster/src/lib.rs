//! Kubernetes I/O: the custom resources, the agent's link to its NodeState, and the controller.
//!
//! The decisions are in `nodekeeper-core`, and the hardware is in `nodekeeper-node`. This crate is a
//! private part of the `agent` binary, and promises no interface.

mod admission;
mod backoff;
pub mod cache;
mod cached_list;
pub mod capacity;
pub mod client;
pub mod clock;
pub mod commands;
pub mod condition;
pub mod controller;
pub mod crd;
mod dra;
pub mod drain;
mod event;
pub mod faults;
mod heartbeat;
pub mod kind;
pub mod leases;
pub mod link;
pub mod loopback;
pub mod mirror;
mod node_maintenance;
mod node_object;
pub mod object;
pub mod pod_object;
pub mod power;
mod revisions;
pub mod secrets;
pub mod watch;
