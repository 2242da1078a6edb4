//! Repairs, requested reboots and holds, under the controller.

use nix::sys::signal::Signal;
use rig::{Cluster, Host, assert_has, await_metric, package, wait_until};
use serde_json::json;

use super::{UNREACHABLE, closed_window, reboots};

fn add_repairing_host(cluster: &Cluster, name: &'static str) -> Host {
    let host = cluster.host(name);
    host.configure(json!({"repair": {"enabled": true, "maxRepairs": 1}}));
    cluster.enrol(host)
}

#[test]
fn after_xid_79_a_node_drains_waits_for_its_job_reboots_and_is_uncordoned() {
    let Some(cluster) = Cluster::start() else { return };
    let _controller = cluster.controller();
    let (mut a, mut b) = (add_repairing_host(&cluster, "a"), add_repairing_host(&cluster, "b"));
    cluster.set_taints("a", &["pool:NoSchedule"]);
    // This Budget sets no limit, so the two repairs still share the one default slot.
    cluster.set_budget(json!({"drain": {"waitFor": {"matchLabels": {"app": "training"}}}}));
    cluster.await_budget(json!({"selected": 2}));
    let pod = cluster.add_pod("training", "a", json!({}));

    a.log_xid(0, 79);
    cluster.await_why("a", &["self_repair", "the drain", "training"]);
    b.log_xid(0, 79);
    cluster.await_why("b", &["self_repair", "the one slot", "held by a"]);
    assert!(cluster.is_cordoned("a") && !cluster.is_evicted(&pod) && a.trace().is_empty());
    cluster.remove_pod(&pod);
    a.await_trace(1);
    cluster.set_taints("a", &UNREACHABLE);
    a.perform_reboot(1);
    cluster.await_why("a", &["Kubernetes to lift the taint"]);
    assert!(b.trace().is_empty());
    cluster.set_taints("a", &[]);
    b.perform_reboot(1);
    cluster.await_holders(&[]);
    assert!(!cluster.is_cordoned("a") && !cluster.is_cordoned("b"));
    assert_eq!(cluster.most_cordoned(), 1);

    a.log_xid(0, 79);
    cluster.await_why("a", &["needs an operator", "after 1 repair"]);
    cluster.await_node("a", json!({"spec": {"taints": [{"key": "nodekeeper.dev/not-ready"}]}}));
    a.run("accept").exited(0);
    wait_until("the taint to go", || cluster.node("a")["spec"]["taints"].is_null());
    assert_eq!(a.reboots(), 1);
}

#[test]
fn when_many_nodes_ask_no_repair_is_granted_and_a_rollout_still_reaches_them() {
    let Some(cluster) = Cluster::start() else { return };
    let [a, b] = ["a", "b"].map(|name| add_repairing_host(&cluster, name));
    // A repair on a held node asks for no slot yet, but still counts towards the repair limit.
    b.run("hold --until 1h --reason busy").exited(0);
    for host in [&a, &b] {
        host.log_xid(0, 79);
        cluster.await_state(host.name, json!({"status": {"request": {"rollout": "self_repair"}}}));
    }
    let controller = cluster.controller_with("--repair-limit=1 --listen=127.0.0.1:0");
    cluster.await_why("a", &["repairs are stopped: 2 nodes want one and the limit is 1"]);
    await_metric(&controller, "controller_repairs_stopped", 1);
    rig::await_paged(&cluster, &controller, "RepairsStopped", "b");
    wait_until("the log line", || controller.stderr().contains("repairs are stopped"));
    a.await_waiting("a slot from the controller");
    b.run("hold --release").exited(0);

    cluster.create("r", &[package("p", &["apply"], json!({}))], json!({}));
    cluster.await_complete("r");
    assert_eq!([a.trace(), b.trace()], [["p apply"]; 2]);
    cluster.label("b", json!({"nodekeeper.dev/ignore": "true"}));
    a.await_trace(2);
}

#[test]
fn a_repair_goes_before_a_waiting_rollout_and_a_failed_reset_keeps_the_grant() {
    let Some(cluster) = Cluster::start() else { return };
    let _controller = cluster.controller();
    let host = cluster.host("a");
    host.configure(json!({"repair": {"enabled": true, "resetCommand": ["false"]}}));
    let mut a = cluster.enrol(host);
    cluster.set_budget(closed_window());
    cluster.await_budget(json!({"selected": 1}));
    cluster.create("r", &reboots("p"), json!({}));
    cluster.await_state("a", json!({"status": {"job": {"state": "needs_slot"}}}));
    a.log_xid(0, 48);
    wait_until("both to wait for the window", || {
        cluster.fleet("why a").stdout.matches("a window").count() == 2
    });

    cluster.set_budget(json!({"windows": []}));
    a.await_package(json!({"name": "self_repair", "stage": "interrupt", "state": "in_progress"}));
    cluster.await_state("a", json!({"status": {"claim": 1}}));
    a.perform_reboot(1);
    a.perform_reboot(2);
    cluster.await_complete("r");
    assert_eq!(a.trace(), ["reboot", "p apply", "reboot", "p post-interrupt"]);
}

#[test]
fn a_node_that_loses_its_journal_in_a_repair_does_not_repair_itself_again() {
    let Some(cluster) = Cluster::start() else { return };
    let _controller = cluster.controller();
    let mut a = add_repairing_host(&cluster, "a");
    a.log_xid(0, 79);
    a.await_trace(1);
    a.power_off();
    a.remove("state");
    a.write("kmsg", "");
    // The fault comes back before the agent can learn that it had a job.
    cluster.signal_api_server(Signal::SIGSTOP);
    a.start_agent();
    a.await_status(json!({"health": {"verdict": "ready"}}));
    a.log_xid(0, 79);
    wait_until("the request", || a.run("history").stdout.contains("asked for"));
    cluster.signal_api_server(Signal::SIGCONT);

    let status = json!({"request": {"rollout": "self_repair"}, "job": {"state": "failed"}});
    cluster.await_state("a", json!({"status": status}));
    cluster.await_why("a", &["failed", "journal"]);
    assert_eq!(a.trace(), ["reboot"]);
}

#[test]
fn a_budget_gives_requested_reboots_its_slots() {
    let Some(cluster) = Cluster::start() else { return };
    let _controller = cluster.controller();
    let [mut a, b, c] = ["a", "b", "c"].map(|name| cluster.add_host(name));
    cluster.set_budget(json!({"maxSlots": {"count": 2}}));
    cluster.await_budget(json!({"selected": 3}));
    for host in [&a, &b] {
        host.run("reboot --reason kernel").exited(0);
        host.await_trace(1);
    }
    c.run("reboot --reason kernel").exited(0);
    cluster.await_why("c", &["requested_reboot", "allows 2 slots"]);
    a.perform_reboot(1);
    c.await_trace(1);
    assert_eq!(cluster.most_cordoned(), 2);
}

#[test]
fn node_and_fleet_holds_block_a_rollout_and_show_who_asked() {
    let Some(cluster) = Cluster::start() else { return };
    let _controller = cluster.controller();
    let [a, b, c] = ["a", "b", "c"].map(|name| cluster.add_host(name));
    a.run("hold --until 1h --reason demo").exited(0);
    cluster.await_state("a", json!({"status": {"hold": {"reason": "demo"}}}));
    cluster.fleet("hold b --until 1h --reason benchmark").exited(0);
    cluster.fleet("hold --all --until 1h --reason freeze").exited(0);
    cluster.fleet("hold nobody --until 1h --reason x").exited(1);
    cluster.create("r", &[package("p", &["prepare", "apply"], json!({}))], json!({}));
    cluster.await_rollout("r", json!({"phase": "blocked", "counts": {"blocked": 3}}));
    cluster.await_why("c", &["blocked", "by admin: freeze"]);
    let holds =
        json!([{"node": "a", "origin": "node"}, {"node": "b", "by": "admin"}, {"node": "*"}]);
    assert_has(&cluster.fleet("holds -o json").json(), json!({"holds": holds}));

    cluster.fleet("hold --all --release").exited(0);
    cluster.await_rollout("r", json!({"counts": {"done": 1, "blocked": 2}}));
    assert_eq!([&a, &b, &c].map(|host| host.trace().len()), [0, 0, 2]);
    a.run("hold --release").exited(0);
    cluster.fleet("hold b --until 1s --reason ending").exited(0);
    cluster.await_complete("r");
}
