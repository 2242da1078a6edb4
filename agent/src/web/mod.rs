//! The read-only HTTP port: `/healthz`, `/readyz` and `/metrics`, for the agent and the controller.

pub mod address;
pub mod connections;
#[cfg(feature = "remote")]
pub mod controller;
pub mod metrics;
pub mod server;
