//! The fleet-wide cap on hosts that drain themselves in Slurm for a fault.

use std::time::Duration;

use nix::sys::signal::Signal;
use rig::{
    Cluster, Host, Process, Release, Slurm, assert_mentions, assert_stays, await_metric, signal,
    wait_for, wait_until,
};
use serde_json::json;

use super::{add_switchable_fault, prolog, reboots, run_prolog};

on_both_releases!(one_bad_check_on_every_host_drains_half_of_them);

const NAMES: [&str; 4] = ["a", "b", "c", "d"];

/// Starts a slurmd for each of [`NAMES`], and an enrolled agent beside it.
fn enrol(cluster: &Cluster, slurm: &mut Slurm) -> [Host; 4] {
    NAMES.map(|name| {
        let host = cluster.host(name);
        slurm.start_other_node(name);
        slurm.attach_as(&host, name);
        add_switchable_fault(&host);
        cluster.add_bare_host(host)
    })
}

fn start_slurm(release: Release) -> Option<Slurm> {
    Slurm::start_release(release, &Slurm::other_nodes(&NAMES))
}

fn drained(slurm: &Slurm) -> Vec<&'static str> {
    let is_drained = |name: &&str| slurm.scontrol(&["show", "node", name]).stdout.contains("DRAIN");
    NAMES.into_iter().filter(is_drained).collect()
}

#[track_caller]
fn await_drained(slurm: &Slurm, count: usize) -> Vec<&'static str> {
    wait_for(&format!("{count} drained hosts"), || {
        let drained = drained(slurm);
        if drained.len() == count { Ok(drained) } else { Err(format!("{drained:?}")) }
    })
}

fn one_bad_check_on_every_host_drains_half_of_them(release: Release) {
    let Some(cluster) = Cluster::start() else { return };
    let Some(mut slurm) = start_slurm(release) else { return };
    let controller = cluster.controller_with("--listen=127.0.0.1:0");
    let mut hosts = enrol(&cluster, &mut slurm);
    for (name, host) in NAMES.iter().zip(&hosts) {
        cluster.await_state(name, json!({"spec": {"faultDrain": {"allowed": false}}}));
        host.write("fault", "bad");
    }
    let first = await_drained(&slurm, 2);
    let (out, mut spared): (Vec<_>, Vec<_>) =
        NAMES.into_iter().zip(&mut hosts).partition(|(name, _)| first.contains(name));
    for (name, host) in &mut spared {
        let refused = json!({"maintenance": {"waitingCode": "slurm_drain_limit"}});
        host.await_status(refused.clone());
        let line = format!("{name} is faulty and may not drain");
        wait_until(&line, || controller.stderr().contains(&line));
        rig::await_paged(&cluster, &controller, "SlurmDrainLimit", name);
        // No restart, health check or Prolog gets round the cap.
        host.power_off();
        host.start_agent();
        host.await_status(refused);
        host.run("slurm-check").exited(1);
        assert_mentions(&run_prolog(host).exited(0).stderr, &["cap on drains"]);
    }
    await_metric(&controller, "controller_slurm_drains_refused", 2);
    assert_stays("no other is drained", Duration::from_secs(2), || drained(&slurm) == first);

    out[0].1.write("fault", "");
    wait_until("its place to go to another", || {
        let now = drained(&slurm);
        assert!(now.len() <= 2, "{now:?}");
        now.len() == 2 && now != first
    });
    for host in &hosts {
        host.write("fault", "");
    }
    await_drained(&slurm, 0);
    await_metric(&controller, "controller_slurm_drains_refused", 0);
}

#[test]
fn a_rollout_leaves_no_more_faulty_hosts_drained_than_the_cap() {
    let Some(cluster) = Cluster::start() else { return };
    let Some(mut slurm) = start_slurm(Release::V24_11) else { return };
    let _controller = cluster.controller_with("--slurm-drain-limit=1");
    let [a, mut b, ..] = enrol(&cluster, &mut slurm);
    a.write("fault", "bad");
    await_drained(&slurm, 1);
    b.write("fault", "bad");
    b.await_status(json!({"maintenance": {"waitingCode": "slurm_drain_limit"}}));
    wait_until("the same code in the fleet's view", || {
        cluster.fleet("why b -o json").json()["agent"]["code"] == "slurm_drain_limit"
    });
    assert_mentions(&cluster.fleet("why b").stdout, &["is waiting for room under"]);

    cluster.kubectl("label nodestate b only=b", "").exited(0);
    cluster.create("r", &reboots(), json!({"nodeSelector": {"matchLabels": {"only": "b"}}}));
    b.await_trace(2);
    assert_eq!(drained(&slurm), ["a", "b"]);
    b.perform_reboot(1);
    cluster.await_complete("r");
    assert_eq!(drained(&slurm), ["a"]);
}

#[test]
fn a_prolog_refuses_a_job_only_once_the_controller_has_made_room() {
    let Some(cluster) = Cluster::start() else { return };
    let Some(mut slurm) = start_slurm(Release::V24_11) else { return };
    // This Lease outlasts the time for which the controller is suspended.
    let controller = cluster.controller_with("--lease-duration=5m");
    let [a, ..] = enrol(&cluster, &mut slurm);
    cluster.await_state("a", json!({"spec": {"faultDrain": {"allowed": false}}}));
    signal(controller.pid(), Signal::SIGSTOP);
    a.write("fault", "bad");
    a.await_status(json!({"health": {"verdict": "not_ready"}}));
    assert_mentions(&run_prolog(&a).exited(0).stderr, &["cap on drains"]);
    assert!(drained(&slurm).is_empty());

    let mut waiting = Process::start(&mut prolog(&a));
    assert_stays("the Prolog waits", Duration::from_millis(500), || !waiting.has_ended());
    signal(controller.pid(), Signal::SIGCONT);
    waiting.finish().exited(1);
    assert_eq!(drained(&slurm), ["a"]);
}

#[test]
fn a_host_that_no_controller_answers_drains_itself() {
    let Some(cluster) = Cluster::start() else { return };
    let Some(mut slurm) = start_slurm(Release::V24_11) else { return };
    let [a, b, c, mut d] = enrol(&cluster, &mut slurm);
    // To a host, a controller from before the cap is the same as none.
    a.write("fault", "bad");
    b.write("fault", "bad");
    await_drained(&slurm, 2);

    let controller = cluster.controller();
    cluster.await_state("c", json!({"spec": {"faultDrain": {"allowed": false}}}));
    d.write("fault", "bad");
    d.await_status(json!({"maintenance": {"waitingCode": "slurm_drain_limit"}}));
    drop(controller);
    c.write("fault", "bad");

    d.power_off();
    d.configure(json!({"kubernetes": {"kubeconfig": "missing"}}));
    d.start_agent();
    assert_eq!(await_drained(&slurm, 3), ["a", "b", "d"]);
    await_drained(&slurm, 4);
}
