//! The simulated nodes, the controller and the Rollout of each scale test.

use std::time::Duration;

use rig::{Cluster, Process, built, cpu_time, package, wait_until};
use serde_json::json;

pub struct Controller(pub Process);

impl Controller {
    pub fn start(cluster: &Cluster) -> Self {
        let mut command = cluster.workstation.program(built("agent"));
        command.args(["controller", "--lease-duration=8s", "--listen=127.0.0.1:0", "--kubeconfig"]);
        Self(Process::start(command.arg(cluster.kubeconfig("controller"))).quiet())
    }

    pub fn cpu(&self) -> Duration {
        cpu_time(self.0.pid())
    }

    pub fn peak_kib(&self) -> u64 {
        rig::peak_kib(self.0.pid())
    }
}

/// Returns once the nodes have joined. `failure_flags` make some of them fail.
pub fn simulate(cluster: &Cluster, nodes: usize, failure_flags: &[String]) -> Process {
    let mut simulation = cluster.workstation.program(built("examples/simulated-nodes"));
    simulation.arg(cluster.kubeconfig("admin")).arg(nodes.to_string()).arg("--lost-for=40");
    let mut simulation = Process::start(simulation.args(failure_flags));
    wait_until("the nodes to join", || {
        assert!(!simulation.has_ended());
        simulation.stdout().contains("ready")
    });
    simulation
}

/// Creates the Rollout `r`, which reboots every node.
pub fn roll_out(cluster: &Cluster) {
    let driver = package(
        "driver",
        &["prepare", "apply", "postInterrupt"],
        json!({"attempts": 1, "interrupt": {"type": "reboot"}}),
    );
    cluster.create(
        "r",
        &[driver],
        json!({"budget": {"percent": 100}, "failureLimit": 10, "returnWithin": "15s"}),
    );
}
