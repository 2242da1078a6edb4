//! Nodes that join, are cordoned by others, need a repair or vanish while a Rollout runs.

use rig::{Cluster, Release, Slurm, assert_mentions, await_paged, wait_until};
use serde_json::json;

use super::{LEDGER, await_code, await_reason, closed_window, gated_package, versioned};

const STARTUP_TAINT: &str = "--startup-taint=nodekeeper.dev/new";

#[test]
fn a_new_node_may_skip_windows_batches_and_canaries_but_no_limit() {
    let Some(cluster) = Cluster::start() else { return };
    let hosts = ["a", "b", "c"].map(|name| cluster.add_host(name));
    let [a, b, c] = &hosts;
    for new in ["b", "c"] {
        cluster.set_taints(new, &["nodekeeper.dev/new:NoSchedule"]);
    }
    let _controller = cluster.controller_with(STARTUP_TAINT);
    cluster.set_budget(closed_window());
    let spec = json!({"canary": {"count": 1}, "strategy": {"type": "fixed", "soak": "1h"}});
    cluster.create("r", &gated_package("p"), spec);
    await_code(&cluster, b, "window_closed");

    cluster.edit("r", json!({"newNodes": "immediately"}));
    b.await_trace(1);
    await_reason(&cluster, c, "rollout_budget", &["held by b"]);
    b.open_gate();
    c.open_gate();
    for new in ["b", "c"] {
        wait_until("the taint to go", || cluster.node(new)["spec"] == json!({}));
    }
    await_code(&cluster, a, "window_closed");
    assert!(a.trace().is_empty());
}

#[test]
fn a_rollout_may_leave_a_node_that_someone_else_has_cordoned() {
    let Some(cluster) = Cluster::start() else { return };
    let [a, b] = ["a", "b"].map(|name| cluster.add_host(name));
    let new = json!([{"key": "nodekeeper.dev/new", "effect": "NoSchedule"}]);
    cluster.patch_node("a", json!({"spec": {"unschedulable": true, "taints": new}}));
    let _controller = cluster.controller_with(STARTUP_TAINT);
    cluster.create("r", &[versioned("p", "1")], json!({"skipCordoned": true}));
    cluster.await_rollout("r", json!({"phase": "complete", "counts": {"done": 1, "ignored": 1}}));
    await_reason(&cluster, &a, "cordoned", &["`kubectl uncordon a`"]);
    assert_eq!((a.trace().len(), b.trace().len()), (0, 1));
    assert_eq!(cluster.node("a")["spec"]["taints"], new);

    cluster.kubectl("uncordon a", "").exited(0);
    cluster.await_rollout("r", json!({"counts": {"done": 2}}));
}

#[test]
fn a_rollout_may_leave_a_host_that_someone_else_has_drained_in_slurm() {
    let Some(cluster) = Cluster::start() else { return };
    let Some(slurm) = Slurm::start_release(Release::V24_11, "") else { return };
    let _controller = cluster.controller();
    let host = cluster.host("a");
    slurm.attach(&host);
    let mut a = cluster.add_bare_host(host);
    let update = |state: &str| slurm.scontrol(&["update", "NodeName=gpu-07", state, "Reason=RMA"]);
    update("State=DRAIN").exited(0);
    cluster.create("r", &[versioned("p", "1")], json!({"skipCordoned": true}));
    cluster.await_rollout("r", json!({"phase": "complete", "counts": {"ignored": 1}}));
    await_reason(&cluster, &a, "cordoned", &["drained or down in Slurm"]);
    cluster.await_holders(&[]);
    assert!(a.trace().is_empty());

    update("State=RESUME").exited(0);
    // An idle agent asks Slurm only now and then, and at its start.
    a.start_agent();
    cluster.await_rollout("r", json!({"phase": "complete", "counts": {"done": 1}}));
    slurm.await_node(&["State=IDLE "]);
}

#[test]
fn a_budget_may_let_repairs_and_nothing_else_go_outside_its_windows() {
    let Some(cluster) = Cluster::start() else { return };
    let a = cluster.host("a");
    a.configure(json!({"repair": {"enabled": true}}));
    let (mut a, b) = (cluster.enrol(a), cluster.add_host("b"));
    let _controller = cluster.controller();
    cluster.set_budget(closed_window());
    cluster.await_budget(json!({"selected": 2}));
    a.log_xid(0, 79);
    b.run("reboot --reason test").exited(0);
    await_code(&cluster, &a, "window_closed");

    cluster.set_budget(json!({"repairs": "anytime"}));
    a.perform_reboot(1);
    cluster.await_holders(&[]);
    await_code(&cluster, &b, "window_closed");
    assert_eq!((a.reboots(), b.reboots()), (1, 0));
}

#[test]
fn a_rollout_may_forget_a_node_that_is_reclaimed_in_the_middle_of_its_job() {
    let Some(cluster) = Cluster::start() else { return };
    let [mut a, mut b, c] = ["a", "b", "c"].map(|name| cluster.add_host(name));
    let _controller = cluster.controller();
    cluster.create("r", &gated_package("p"), json!({}));
    a.await_trace(1);
    a.power_off();
    cluster.delete("nodes", "a");
    cluster.await_rollout("r", json!({"phase": "halted", "counts": {"lost": 1}}));
    cluster.fleet("set-aside a").exited(0);

    cluster.edit("r", json!({"forgetDeletedNodes": true}));
    b.await_trace(1);
    b.power_off();
    cluster.delete("nodes", "b");
    c.open_gate();
    cluster.fleet("watch r").exited(0);
    cluster.await_rollout("r", json!({"counts": {"selected": 1, "done": 1}}));
    cluster.await_holders(&[]);
}

#[test]
fn a_package_that_kills_its_machines_halts_a_rollout_that_forgets_deleted_nodes() {
    let Some(cluster) = Cluster::start() else { return };
    let [a, b, c, d] = ["a", "b", "c", "d"].map(|name| cluster.add_host(name));
    let controller = cluster.controller_with("--listen=127.0.0.1:0");
    cluster.create("r", &gated_package("p"), json!({"forgetDeletedNodes": true}));
    // The default cap is two in a fleet this small.
    for mut killed in [a, b, c] {
        killed.await_trace(1);
        killed.power_off();
        cluster.delete("nodes", killed.name);
    }
    await_paged(&cluster, &controller, "RolloutHalted", "c");
    await_code(&cluster, &d, "halted");
    assert!(d.trace().is_empty());

    cluster.fleet("set-aside c").exited(0);
    d.open_gate();
    cluster.await_complete("r");
    cluster.api.await_object(LEDGER, json!({"spec": {"forgotten": {"r": 1}}}));
}

#[test]
fn a_second_rollout_for_a_package_is_told_to_edit_the_first() {
    let Some(cluster) = Cluster::start() else { return };
    let _a = cluster.add_host("a");
    let _controller = cluster.controller();
    cluster.create("driver-575", &[versioned("driver", "575")], json!({}));
    cluster.create("driver-580", &[versioned("driver", "580")], json!({}));
    let status = cluster.await_rollout("driver-580", json!({"phase": "blocked"}));
    assert_mentions(
        &status.to_string(),
        &["the older Rollout driver-575 owns the package driver", "edit driver-575 instead"],
    );
}
