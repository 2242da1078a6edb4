//! A quarantine under a real Slurm.

use rig::{Cluster, Machine, Release, Slurm, assert_has, assert_stays};
use serde_json::json;

use super::{A_WHILE, await_quarantine, quarantine_of, reboots};
use crate::bare_metal::IN_SERVICE;

const QUARANTINED: &[&str] = &["DRAIN", "Reason=nodekeeper: quarantined by ", ": fan"];

on_both_releases!(a_host_stays_drained_through_its_job_and_the_loss_of_its_journal);

fn host(slurm: &Slurm) -> Machine {
    let machine = Machine::with_gpus(1);
    slurm.attach(&machine);
    machine
}

fn assert_stays_drained(slurm: &Slurm) {
    assert_stays("it is drained", A_WHILE, || slurm.state().contains("DRAIN"));
}

fn a_host_stays_drained_through_its_job_and_the_loss_of_its_journal(release: Release) {
    let Some(slurm) = Slurm::start_release(release, "") else { return };
    let machine = host(&slurm);
    let daemon = machine.daemon();
    machine.submit(&reboots());
    machine.await_trace(2);
    machine.run("quarantine --reason fan").exited(0);
    slurm.await_node(QUARANTINED);
    let daemon = machine.perform_reboot(1, daemon);
    machine.await_status(json!({"maintenance": {"job": null, "waitingCode": "quarantined"}}));
    assert_stays_drained(&slurm);

    machine.power_cycle(daemon);
    machine.remove("state");
    machine.run("slurm-check").exited(0);
    let _daemon = machine.daemon();
    await_quarantine(&machine, "operator");
    assert_has(&quarantine_of(&machine), json!({"reason": "fan"}));
    assert_stays_drained(&slurm);
    machine.run("release").exited(0);
    slurm.await_node(IN_SERVICE);
}

#[test]
fn with_no_daemon_the_commands_and_the_health_check_tell_slurm() {
    let Some(slurm) = Slurm::start("") else { return };
    let machine = host(&slurm);
    machine.run("quarantine --reason fan").exited(0);
    assert!(slurm.state().contains("DRAIN"));
    slurm.scontrol(&["update", "NodeName=gpu-07", "State=RESUME"]).exited(0);
    machine.run("slurm-check").exited(0);
    slurm.await_node(QUARANTINED);
    // After a resume, Slurm takes the node for unresponsive until it has asked slurmd again.
    slurm.await_node(&["State=IDLE+DRAIN "]);
    machine.run("release").exited(0);
    slurm.await_node(IN_SERVICE);
}

#[test]
fn a_release_leaves_a_drain_that_someone_else_made() {
    let Some(slurm) = Slurm::start("") else { return };
    let machine = host(&slurm);
    slurm.scontrol(&["update", "NodeName=gpu-07", "State=DRAIN", "Reason=cabling"]).exited(0);
    machine.run("quarantine --reason fan").exited(0);
    machine.run("release").exited(0);
    slurm.await_node(&["DRAIN", "Reason=cabling"]);
}

#[test]
fn a_host_that_is_quarantined_while_it_reboots_is_not_resumed() {
    let Some(cluster) = Cluster::start() else { return };
    let Some(slurm) = Slurm::start("") else { return };
    let _controller = cluster.controller();
    let host = cluster.host("a");
    slurm.attach(&host);
    let mut a = cluster.add_bare_host(host);
    cluster.create("r", &reboots(), json!({}));
    a.await_trace(2);
    a.power_off();
    cluster.fleet("quarantine a --reason fan").exited(0);
    // The agent's first calls after the boot fail.
    let kubeconfig = std::fs::read(cluster.kubeconfig("agent")).unwrap();
    a.configure(json!({"kubernetes": {"kubeconfig": "late-kubeconfig"}}));
    a.start_agent();
    a.await_package(json!({"stage": "verify", "state": "complete"}));
    assert_stays_drained(&slurm);
    a.write("late-kubeconfig", kubeconfig);
    cluster.await_rollout("r", json!({"counts": {"done": 1}}));
    slurm.await_node(QUARANTINED);
    assert!(!a.agent.as_ref().unwrap().stderr().contains("resumed"));
    let row = json!({"name": "a", "reasons": ["quarantined"], "physicalGpus": 1});
    assert_has(&cluster.fleet("nodes -o json").json(), json!({"nodes": [row]}));
    cluster.fleet("release a").exited(0);
    slurm.await_node(IN_SERVICE);
}
