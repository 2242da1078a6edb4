//! A Rollout's start, end and GPU-hours, the counters of lost GPU time, and a node's past slots.

use std::time::Duration;

use rig::{Cluster, Host, Machine, OURS, assert_has, assert_stays, await_metric_where, wait_for};
use serde_json::{Value, json};

use super::{controller, driver, drop_from_crd};

fn add_host_with_eight_gpus(cluster: &Cluster) -> Host {
    cluster.enrol(cluster.host_on("a", Machine::with_gpus(8)))
}

/// Waits until the Rollout has this phase and has cost `hours`, plus the little that the test takes.
#[track_caller]
fn await_cost(cluster: &Cluster, phase: &str, hours: f64) -> Value {
    wait_for(&format!("{hours} GPU-hours"), || {
        let status = cluster.await_rollout("r", json!({"phase": phase}));
        let is_near =
            status["gpuHours"].as_f64().is_some_and(|it| (hours..hours + 1.0).contains(&it));
        if is_near { Ok(status) } else { Err(status.to_string()) }
    })
}

fn status_writes(cluster: &Cluster) -> usize {
    let is_status = |write: &&Value| write["requestURI"].as_str().unwrap().contains("/r/status");
    cluster.writes().iter().filter(is_status).count()
}

#[test]
fn a_failed_change_and_its_rollback_are_one_run_through_a_restart() {
    let Some(cluster) = Cluster::start() else { return };
    let a = add_host_with_eight_gpus(&cluster);
    let first = controller(&cluster, "");
    cluster.create("r", &driver("1"), json!({}));
    a.await_trace(1);
    cluster.backdate("slots", 1);
    let held = await_cost(&cluster, "in_progress", 8.0);
    assert!(held["finishedAt"].is_null());
    let writes = status_writes(&cluster);
    assert_stays("a held slot costs no write", Duration::from_secs(6), || {
        status_writes(&cluster) == writes
    });
    await_metric_where(&first, "controller_lost_gpu_seconds_total{cause=\"rollout\"}", |lost| {
        lost > 8.0 * 5.0
    });
    a.open_gate();
    let install = await_cost(&cluster, "complete", 8.0);
    assert_eq!(install["startedAt"], held["startedAt"]);
    assert!(install["finishedAt"].as_str() > install["startedAt"].as_str());

    cluster.edit("r", json!({"packages": driver("bad")}));
    let halted = await_cost(&cluster, "halted", 0.0);
    cluster.backdate("slots", 2);
    drop(first);
    let _second = controller(&cluster, "");
    cluster.edit("r", json!({"packages": driver("1")}));
    let episode = await_cost(&cluster, "complete", 16.0);
    assert_eq!(episode["startedAt"], halted["startedAt"]);
    for key in ["startedAt", "finishedAt", "gpuHours"] {
        assert_eq!(episode["previousRun"][key], install[key]);
    }

    cluster.delete("slotledgers", "slots");
    cluster.edit("r", json!({"failureLimit": 1}));
    await_cost(&cluster, "complete", 16.0);
    cluster.delete("rollouts", "r");
    cluster.create("r", &driver("1"), json!({}));
    await_cost(&cluster, "complete", 0.0);
}

#[test]
fn time_set_aside_counts_until_an_operator_quarantines_the_node() {
    let Some(cluster) = Cluster::start() else { return };
    let a = add_host_with_eight_gpus(&cluster);
    a.open_gate();
    let controller = controller(&cluster, "");
    cluster.create("r", &driver("bad"), json!({"failureLimit": 1}));
    let ledger = format!("{OURS}/slotledgers/slots");
    cluster.api.await_object(&ledger, json!({"spec": {"setAside": [{"node": "a"}]}}));
    cluster.backdate("setAside", 3);
    await_cost(&cluster, "waiting", 24.0);

    cluster.fleet("quarantine a --reason RMA").exited(0);
    cluster.api.await_object(&ledger, json!({"spec": {"gpuTime": {"stopped": [1]}}}));
    await_metric_where(
        &controller,
        "controller_lost_gpu_seconds_total{cause=\"quarantine\"}",
        |lost| lost > 0.0,
    );
    cluster.backdate("setAside", 100);
    cluster.edit("r", json!({"packages": driver("1")}));
    cluster.fleet("release a").exited(0);
    let state = cluster.await_state("a", json!({"spec": {"closed": 2}}));
    cluster.await_rollout("r", json!({"counts": {"done": 1}}));
    await_cost(&cluster, "complete", 24.0);

    let slots = state["spec"]["pastSlots"].as_array().unwrap();
    assert_eq!(
        slots.iter().map(|slot| slot["setAside"] == true).collect::<Vec<_>>(),
        [true, false]
    );
    assert!(slots[0]["to"].as_str() <= slots[1]["from"].as_str());
}

#[test]
fn a_node_state_keeps_its_last_five_slots() {
    let Some(cluster) = Cluster::start() else { return };
    let a = cluster.add_host("a");
    a.open_gate();
    let _controller = cluster.controller();
    for number in 1..=6 {
        let (name, [mut package]) = (format!("r{number}"), driver("1"));
        package["name"] = name.as_str().into();
        cluster.create(&name, &[package], json!({}));
        cluster.await_state("a", json!({"spec": {"closed": number}}));
    }
    let slots = cluster.await_state("a", json!({}))["spec"]["pastSlots"].take();
    let rollouts: Vec<_> = slots.as_array().unwrap().iter().map(|slot| &slot["rollout"]).collect();
    assert_eq!(rollouts, ["r2", "r3", "r4", "r5", "r6"]);
}

#[test]
fn crds_that_lack_the_costs_cause_no_stream_of_writes() {
    let Some(cluster) = Cluster::start() else { return };
    let of_run = ["startedAt", "finishedAt", "gpuHours", "previousRun", "accounting"];
    drop_from_crd(&cluster, "rollouts", "status", &of_run);
    drop_from_crd(&cluster, "slotledgers", "spec", &["gpuTime"]);
    drop_from_crd(&cluster, "nodestates", "spec", &["pastSlots"]);
    let a = cluster.add_host("a");
    a.open_gate();
    let controller = cluster.controller();
    cluster.create("r", &driver("bad"), json!({}));
    cluster.await_rollout("r", json!({"phase": "halted"}));
    cluster.fleet("quarantine a --reason RMA").exited(0);
    cluster.await_holders(&[]);
    let status = cluster.await_rollout("r", json!({"phase": "complete"}));
    assert_has(&status, json!({"counts": {"ignored": 1}}));
    assert!(status["gpuHours"].is_null());
    let writes = status_writes(&cluster);
    assert_stays("the controller is quiet", Duration::from_secs(6), || {
        status_writes(&cluster) == writes && !controller.stderr().contains("changed nothing")
    });
}
