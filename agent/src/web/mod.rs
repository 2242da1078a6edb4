//! The read-only HTTP port: `/healthz`, `/readyz` and `/metrics`, for the agent and the controller.
//! `fleet` is the page of `agent fleet ui`.

pub mod address;
pub mod connections;
#[cfg(feature = "remote")]
pub mod controller;
#[cfg(feature = "remote")]
pub mod fleet;
pub mod metrics;
pub mod server;
