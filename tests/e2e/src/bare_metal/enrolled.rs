//! Hosts that belong to a cluster and have no Node.

use rig::{Cluster, Release, Slurm, assert_mentions, wait_until};
use serde_json::json;

use super::reboots;

on_both_releases!(one_rollout_and_one_budget_cover_a_node_and_a_slurm_host);

fn one_rollout_and_one_budget_cover_a_node_and_a_slurm_host(release: Release) {
    let Some(cluster) = Cluster::start() else { return };
    let Some(slurm) = Slurm::start_release(release, "") else { return };
    let _controller = cluster.controller_with("--claim-within=3s");
    let host = cluster.host("a");
    slurm.attach(&host);
    let (mut a, mut b) = (cluster.add_bare_host(host), cluster.add_host("b"));
    cluster.set_budget(json!({"maxSlots": {"count": 1}}));
    cluster.await_budget(json!({"selected": 2}));
    slurm.start_job();

    cluster.label("b", json!({"nodekeeper.dev/ignore": "true"}));
    cluster.create("r", &reboots(), json!({"budget": {"count": 2}}));
    cluster.await_why("a", &["the drain in Slurm: jobs on the node: 1"]);
    let granted = jiff::Timestamp::now();
    cluster.label("b", json!({"nodekeeper.dev/ignore": null}));
    cluster.await_why("b", &["the Budget fleet allows 1 slot, held by a"]);
    wait_until("the time to claim to pass", || {
        granted.duration_until(jiff::Timestamp::now()).as_secs() > 5
    });
    cluster.await_state("a", json!({"spec": {"grant": {"number": 1}}, "status": {"claim": 0}}));

    // The slot is not yet claimed, so pausing the Rollout resumes the host in Slurm, unchanged.
    cluster.fleet("pause r").exited(0);
    slurm.await_node(&["State=ALLOCATED "]);
    cluster.fleet("resume r").exited(0);
    b.perform_reboot(1);
    slurm.await_node(&["ALLOCATED+DRAIN"]);
    assert!(a.trace().is_empty());
    slurm.end_job();
    a.perform_reboot(1);
    cluster.await_complete("r");
    slurm.await_node(&["State=IDLE "]);
    cluster.await_holders(&[]);
}

#[test]
fn a_host_that_slurm_does_not_take_back_is_lost_and_can_be_rebooted_under_its_slot() {
    let Some(cluster) = Cluster::start() else { return };
    let Some(mut slurm) = Slurm::start_release(Release::V24_11, "") else { return };
    let _controller = cluster.controller();
    let host = cluster.host("a");
    slurm.attach(&host);
    let mut a = cluster.add_bare_host(host);
    cluster.create("r", &reboots(), json!({"returnWithin": "15s"}));
    a.await_trace(2);
    a.power_off();
    slurm.set_has_hardware(false);
    slurm.reboot_node();
    slurm.await_node(&["INVALID_REG"]);
    a.start_agent();
    cluster.await_why("a", &["refused slurmd's registration", "agent fleet reboot a"]);
    cluster.await_rollout("r", json!({"phase": "halted", "counts": {"lost": 1}}));

    a.run("reboot --reason gres").exited(0);
    wait_until("the second reboot", || a.reboots() == 2);
    a.power_off();
    slurm.set_has_hardware(true);
    slurm.reboot_node();
    a.start_agent();
    cluster.await_complete("r");
    slurm.await_node(&["State=IDLE "]);
    cluster.await_state("a", json!({"status": {"claim": 1}}));
}

#[test]
fn a_host_cannot_enrol_or_label_itself() {
    let Some(cluster) = Cluster::with_chart(&json!({})) else { return };
    let (mut host, kubeconfig) = (cluster.host("a"), cluster.add_node_user("a", "a"));
    host.configure(json!({"kubernetes": {"kubeconfig": kubeconfig}}));
    let _controller = cluster.controller_with("--namespace=nk");
    cluster.create("r", &reboots(), json!({}));
    host.start_agent();
    wait_until("the hint", || host.run("status").stdout.contains("nodekeeper.dev/bare-metal=true"));
    let label = format!(
        "label nodestate a nodekeeper.dev/bare-metal=true --kubeconfig={}",
        kubeconfig.display()
    );
    assert_mentions(&cluster.kubectl(&label, "").exited(1).stderr, &["forbidden"]);

    let mut host = cluster.add_bare_host(host);
    host.perform_reboot(1);
    cluster.await_rollout("r", json!({"phase": "complete", "counts": {"done": 1}}));
    assert_mentions(&host.read("state/node-metadata/labels.json"), &[r#""pool":"gpu""#]);
}

#[test]
fn a_faulty_host_counts_as_unavailable_and_the_label_spares_no_node_its_drain() {
    let Some(cluster) = Cluster::start() else { return };
    let _controller = cluster.controller();
    let (a, b) = (cluster.add_bare_host(cluster.host("a")), cluster.add_host("b"));
    cluster.kubectl("label nodestate b nodekeeper.dev/bare-metal=true", "").exited(0);
    cluster.set_budget(json!({"maxUnavailable": {"count": 1}}));
    a.log_xid(0, 79);
    cluster.await_budget(json!({"unavailable": 1}));
    b.run("reboot --reason test").exited(0);
    cluster.await_why("b", &["is at maxUnavailable (1 of 1: a)"]);
    a.run("accept").exited(0);
    b.await_trace(1);
    assert!(cluster.is_cordoned("b"));
}
