//! A host with Slurm, whose jobs the controller cannot see.

use std::time::Duration;

use rig::{Cluster, Slurm, assert_stays};
use serde_json::json;

use super::{await_lost, hang, hang_in_rollout, noting_command, reboots};

/// Longer than an agent otherwise waits for the cluster before it resumes its host.
const CUT_OFF_FOR: Duration = Duration::from_secs(75);

#[test]
fn a_host_that_is_cut_off_after_its_reboot_takes_no_job_that_a_power_cycle_could_kill() {
    let Some(cluster) = Cluster::start() else { return };
    let Some(slurm) = Slurm::start("") else { return };
    let _controller = cluster.power_controller(&json!({"nodes": {"a": noting_command()}}));
    let host = cluster.host("a");
    slurm.attach(&host);
    let mut a = cluster.add_bare_host(host);
    cluster.create("r", &[reboots()], json!({"returnWithin": "20s"}));
    hang(&cluster, [&mut a]);
    a.configure(json!({"kubernetes": {"kubeconfig": "late-kubeconfig"}}));
    a.start_agent();
    a.await_package(json!({"stage": "verify", "state": "complete"}));
    assert_stays("it is drained", CUT_OFF_FOR, || slurm.state().contains("DRAIN"));
    await_lost(&cluster, "a", "lost", &["was power-cycled"]);

    a.write("late-kubeconfig", std::fs::read(cluster.kubeconfig("agent")).unwrap());
    cluster.await_complete("r");
    slurm.await_node(&["State=IDLE "]);
    assert_eq!(cluster.workstation.trace(), ["a"]);
}

#[test]
fn a_host_that_was_not_listed_when_it_took_its_slot_gets_no_power_cycle() {
    let Some(cluster) = Cluster::start() else { return };
    let Some(slurm) = Slurm::start("") else { return };
    let host = cluster.host("a");
    slurm.attach(&host);
    let mut a = cluster.add_bare_host(host);
    hang_in_rollout(&cluster, [&mut a], json!({}));
    let _controller = cluster.power_controller(&json!({"nodes": {"a": noting_command()}}));
    await_lost(&cluster, "a", "lost", &["may be back at work in Slurm"]);
    assert!(cluster.workstation.trace().is_empty());
}
