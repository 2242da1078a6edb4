//! Tests of the shipped binary, on made-up machines. `tests/run` builds what they need.

#![cfg(test)]

mod rig;

mod bad_input;
mod cluster;
mod daemon;
mod gpu_health;
mod gpus;
mod journal;
mod kernel_log;
mod link_health;
mod links;
mod reboots;
mod shipped;
mod stages;
mod status;
mod steps;
mod tuning;
