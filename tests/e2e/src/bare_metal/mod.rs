//! Hosts with no kubelet: Slurm, FleetLock, and a NodeState that stands in for a Node.

mod enrolled;
mod fleet_lock;
mod slurm;

use serde_json::{Value, json};

use crate::rig::package;

fn reboots() -> [Value; 1] {
    [package("p", &["apply"], json!({"interrupt": {"type": "reboot"}}))]
}
