//! Redfish, against sushy-tools and against a BMC that fails.

use std::time::Duration;

use nix::sys::signal::Signal;
use rig::{
    Bmc, BmcFault, Cluster, Process, Sushy, assert_mentions, assert_stays, signal, wait_until,
};
use serde_json::{Value, json};

use super::{assert_no_password_shows, await_lost, await_record, hang_in_rollout, one_hung_host};

const ONE_CYCLE: [&str; 2] = ["ForceOff", "On"];

fn config(cluster: &Cluster, bmc: &Bmc) -> Value {
    json!({"nodes": {"a": bmc.entry(&cluster.workstation)}})
}

#[test]
fn the_next_leader_turns_on_a_node_that_a_killed_one_turned_off() {
    let Some(bmc) = Sushy::signed() else { return };
    let Some((cluster, mut a)) = one_hung_host(json!({})) else { return };
    let config = json!({"nodes": {"a": bmc.entry()}});
    let first = cluster.power_controller(&config);
    wait_until("the Off", || !bmc.resets().is_empty());
    drop(first);
    assert_eq!(bmc.resets(), ["ForceOff"]);
    let row = await_lost(&cluster, "a", "power_cycle", &["a power cycle began"]);
    assert!(row["until"].is_string());

    let second = cluster.power_controller(&config);
    await_record(&cluster, "a", "done");
    a.start_agent();
    cluster.await_complete("r");
    cluster.await_holders(&[]);
    assert_eq!(bmc.resets(), ONE_CYCLE);
    assert_eq!(a.trace(), ["p apply", "reboot", "p post-interrupt"]);
    wait_until("the Event", || cluster.records().contains("PowerCycled"));
    assert_no_password_shows(&cluster, &second);
}

#[test]
fn only_a_trusted_certificate_gets_the_password() {
    let [Some(pinned), Some(other_ca), Some(no_ca), Some(wrong)] =
        [Sushy::self_signed(), Sushy::signed(), Sushy::self_signed(), Sushy::signed()]
    else {
        return;
    };
    let Some(cluster) = Cluster::start() else { return };
    let mut hosts = ["pinned", "other-ca", "no-ca", "wrong"].map(|name| cluster.add_host(name));
    hang_in_rollout(&cluster, &mut hosts, json!({}));
    let mut nodes = json!({
        "pinned": pinned.entry(), "other-ca": other_ca.entry(), "no-ca": no_ca.entry(), "wrong": wrong.entry(),
    });
    nodes["other-ca"]["redfish"]["caFile"] = json!(pinned.files.path("ca.crt"));
    nodes["no-ca"]["redfish"]["caFile"] = Value::Null;
    wrong.files.write("password", "another");
    let controller = cluster.power_controller(&json!({"nodes": nodes}));

    await_lost(&cluster, "other-ca", "power_cycle_failed", &["not trusted", "caFile"]);
    await_lost(&cluster, "no-ca", "power_cycle_failed", &["trusted", "caFile"]);
    await_lost(&cluster, "wrong", "power_cycle_failed", &["401", "check the username"]);
    await_record(&cluster, "pinned", "done");
    assert_eq!(pinned.resets(), ONE_CYCLE);
    assert!([other_ca, no_ca, wrong].iter().all(|bmc| bmc.resets().is_empty()));
    assert_no_password_shows(&cluster, &controller);
}

#[test]
fn a_bmc_that_fails_gives_a_reason_and_is_not_asked_again() {
    let Some(cluster) = Cluster::start() else { return };
    let elsewhere = Bmc::start();
    let reply = |body: String| BmcFault::Answers(200, String::new(), body);
    let redirect =
        BmcFault::Answers(307, format!("location: {}/", elsewhere.origin), String::new());
    let foreign = reply(Bmc::system("On", &format!("{}/reset", elsewhere.origin)));
    let cases = [
        ("hangs", "GET", BmcFault::Hangs, "did not answer within 20s"),
        ("redirects", "GET", redirect.clone(), "only on the same host"),
        ("redirects-off", "ForceOff", redirect, "only on the same host"),
        ("foreign", "GET", foreign, "on another host"),
        ("floods", "GET", reply(" ".repeat(2 << 20)), "larger than 1 MiB"),
        ("no-system", "GET", reply(format!("<p>{}", Bmc::PASSWORD)), "names one system"),
        ("refuses", "ForceOff", BmcFault::status(403), "403 Forbidden"),
    ]
    .map(|(name, kind, fault, cause)| (name, Bmc::with_fault(kind, fault), cause));
    let mut hosts: Vec<_> = cases.iter().map(|(name, ..)| cluster.add_host(name)).collect();
    hang_in_rollout(&cluster, &mut hosts, json!({}));
    let entries = cases.iter().map(|(name, bmc, _)| (*name, bmc.entry(&cluster.workstation)));
    let config = json!({"maxPerHour": 9, "nodes": entries.collect::<Value>()});
    cluster.workstation.write("power.yaml", config.to_string());
    let kubeconfig = cluster.kubeconfig("controller");
    let flags =
        format!("controller --kubeconfig={} --power-config=power.yaml", kubeconfig.display());
    let controller =
        Process::start(cluster.workstation.agent(&flags).env("http_proxy", &elsewhere.origin));

    for (name, _, cause) in &cases {
        await_lost(&cluster, name, "power_cycle_failed", &["is not repeated", cause]);
    }
    assert_no_password_shows(&cluster, &controller);
    controller.end_with(Signal::SIGTERM);
    let _next = cluster.power_controller(&config);
    let requests = || cases.each_ref().map(|(_, bmc, _)| bmc.state().requests.len());
    assert_stays("no BMC is asked again", Duration::from_secs(8), || {
        requests() == [1, 1, 3, 1, 1, 1, 3]
    });
    assert!(elsewhere.state().requests.is_empty());
}

#[test]
fn a_node_is_turned_on_though_the_reply_to_off_is_lost_and_on_is_refused_at_first() {
    let Some((cluster, _a)) = one_hung_host(json!({})) else { return };
    let bmc = Bmc::with_fault("ForceOff", BmcFault::LosesReply);
    let controller = cluster.power_controller(&config(&cluster, &bmc));
    await_record(&cluster, "a", "may_be_off");
    bmc.state().fault = Some(("On", BmcFault::status(503)));
    bmc.await_request("On");
    await_lost(&cluster, "a", "power_cycle_failed", &["may be off", "keeps trying"]);
    assert!(bmc.state().is_off);

    bmc.state().fault = None;
    await_lost(&cluster, "a", "lost", &["was power-cycled"]);
    assert_eq!(bmc.resets(), ["ForceOff", "On", "On"]);
    assert_no_password_shows(&cluster, &controller);
}

#[test]
fn a_busy_bmc_is_read_again() {
    let Some((cluster, _a)) = one_hung_host(json!({})) else { return };
    let bmc = Bmc::with_fault("GET", BmcFault::status(503));
    let _controller = cluster.power_controller(&config(&cluster, &bmc));
    wait_until("a second read", || bmc.state().requests.len() == 2);
    bmc.state().fault = None;
    await_record(&cluster, "a", "done");
    assert_eq!(bmc.resets(), ONE_CYCLE);
}

#[test]
fn a_late_off_is_undone_though_the_controller_the_node_and_the_slot_are_gone() {
    let Some((cluster, _a)) = one_hung_host(json!({})) else { return };
    let bmc = Bmc::with_fault("ForceOff", BmcFault::Hangs);
    let first = cluster.power_controller(&config(&cluster, &bmc));
    bmc.await_request("ForceOff");
    drop(first);
    cluster.delete("nodes", "a");
    cluster.delete("nodestates", "a");
    cluster.fleet("set-aside a").exited(0);
    assert_mentions(&cluster.fleet("uninstall --prepare").exited(1).stderr, &["under way on a"]);

    let before = bmc.state().requests.len();
    let _second = cluster.power_controller(&config(&cluster, &bmc));
    wait_until("the next leader to find it on", || bmc.state().requests.len() > before + 2);
    bmc.state().fault = None;
    await_record(&cluster, "a", "done");
    assert!(bmc.resets() == ONE_CYCLE && !bmc.state().is_off);
}

#[test]
fn a_leader_that_wakes_late_does_not_turn_the_node_off_again() {
    let Some((cluster, mut a)) = one_hung_host(json!({})) else { return };
    let bmc = Bmc::with_fault("GET", BmcFault::Hangs);
    let stale = cluster.power_controller(&config(&cluster, &bmc));
    bmc.await_request("GET");
    signal(stale.pid(), Signal::SIGSTOP);
    bmc.state().fault = None;

    let second = cluster.power_controller(&config(&cluster, &bmc));
    await_record(&cluster, "a", "done");
    second.end_with(Signal::SIGTERM);
    signal(stale.pid(), Signal::SIGCONT);
    await_lost(&cluster, "a", "lost", &["was power-cycled"]);
    a.start_agent();
    cluster.await_complete("r");
    assert_eq!(bmc.resets(), ONE_CYCLE);
}

#[test]
fn two_leaders_at_once_turn_the_node_off_once() {
    let Some((cluster, _a)) = one_hung_host(json!({})) else { return };
    let bmc = Bmc::with_fault("GET", BmcFault::Hangs);
    let _first = cluster.power_controller(&config(&cluster, &bmc));
    let _second = cluster.controller_with("--namespace=kube-public --power-config=power.yaml");
    wait_until("both to check the BMC", || bmc.state().requests.len() == 2);
    bmc.state().fault = None;

    await_lost(&cluster, "a", "lost", &["was power-cycled"]);
    assert_eq!(bmc.resets().iter().filter(|kind| *kind == "ForceOff").count(), 1);
    assert!(!bmc.state().is_off);
}

#[test]
fn a_node_that_returns_while_its_bmc_is_checked_is_left_alone() {
    let Some((cluster, mut a)) = one_hung_host(json!({})) else { return };
    let bmc = Bmc::with_fault("GET", BmcFault::Hangs);
    let controller = cluster.power_controller(&config(&cluster, &bmc));
    bmc.await_request("GET");
    // The BMC's answer and the agent's report then reach the controller together.
    signal(controller.pid(), Signal::SIGSTOP);
    bmc.state().fault = None;
    a.start_agent();
    cluster.await_state("a", json!({"status": {"bootId": "boot-x"}}));
    signal(controller.pid(), Signal::SIGCONT);

    cluster.await_complete("r");
    assert!(bmc.resets().is_empty());
}
