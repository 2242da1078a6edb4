//! The Budget: limits that every Rollout shares, domains, and windows.

use jiff::{SignedDuration, Timestamp};
use nix::sys::signal::Signal;
use rig::{Cluster, Host, assert_has, assert_mentions, package, signal, wait_until};
use serde_json::{Value, json};

use super::gated_package;

fn hosts<const N: usize>(cluster: &Cluster, labelled: [(&'static str, Value); N]) -> [Host; N] {
    labelled.map(|(name, labels)| {
        let host = cluster.add_host(name);
        cluster.label(name, labels);
        host
    })
}

fn all_at_once() -> Value {
    json!({"budget": {"percent": 100}})
}

/// A daily window that opened at least a minute ago, and closes this many seconds from now.
fn window_closing_in(seconds: i64) -> (Value, Timestamp) {
    let now = Timestamp::now().as_second();
    let start = Timestamp::from_second(now - now % 60 - 60).unwrap();
    let length = now + seconds - start.as_second();
    let window =
        json!({"start": start.strftime("%H:%M").to_string(), "duration": format!("{length}s")});
    (json!({"windows": [window]}), start + SignedDuration::from_secs(length))
}

#[test]
fn one_budget_limits_two_rollouts_and_its_status_names_who_uses_it() {
    let Some(cluster) = Cluster::start() else { return };
    let [a, b] = hosts(&cluster, [("a", json!({"team": "x"})), ("b", json!({"team": "y"}))]);
    cluster.set_budget(json!({"maxSlots": {"percent": 50}}));
    let _controller = cluster.controller();
    cluster.create(
        "x",
        &gated_package("p"),
        json!({"nodeSelector": {"matchLabels": {"team": "x"}}}),
    );
    a.await_trace(1);
    cluster.create(
        "y",
        &gated_package("p"),
        json!({"nodeSelector": {"matchLabels": {"team": "y"}}}),
    );
    cluster.await_why("b", &["waiting", "the Budget fleet allows 1 slot, held by a"]);
    let used = json!([{"name": "x", "slots": 1, "nodes": ["a"]}]);
    cluster.await_budget(json!({"selected": 2, "slots": 1, "maxSlots": 1, "usedBy": used}));
    assert_mentions(&cluster.kubectl("get budgets", "").stdout, &["MAX SLOTS", "Full"]);
    a.open_gate();
    b.open_gate();
    cluster.await_complete("y");
    assert_eq!(cluster.most_cordoned(), 1);
}

#[test]
fn nodes_that_are_out_for_other_reasons_use_up_max_unavailable_and_may_themselves_go() {
    let Some(cluster) = Cluster::start() else { return };
    let [a, b] = ["a", "b"].map(|name| cluster.add_host(name));
    cluster.add_node("down", json!({"metadata": {"labels": {"pool": "cpu"}}, "status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}));
    cluster.patch_node("b", json!({"spec": {"unschedulable": true}}));
    cluster.set_budget(json!({"maxUnavailable": {"count": 2}}));
    let _controller = cluster.controller();
    b.open_gate();
    cluster.create("r", &gated_package("p"), all_at_once());
    cluster.await_rollout("r", json!({"phase": "waiting", "counts": {"done": 1, "waiting": 1}}));
    cluster.await_why("a", &["the Budget fleet is at maxUnavailable (2 of 2: b, down)"]);
    let row = json!({"name": "r", "code": "max_unavailable"});
    assert_has(&cluster.fleet("why a -o json").json(), json!({"rollouts": [row]}));
    cluster.await_budget(json!({"slots": 0, "unavailable": 2, "unavailableNodes": ["b", "down"]}));
    assert!(a.trace().is_empty());
    cluster.patch_node("b", json!({"spec": {"unschedulable": null}}));
    a.await_trace(1);
}

#[test]
fn a_zone_counts_a_holder_whose_label_has_vanished() {
    let Some(cluster) = Cluster::start() else { return };
    let zone = |name: &str| json!({"zone": name});
    let [a, b, c] = hosts(&cluster, [("a", zone("1")), ("b", zone("1")), ("c", zone("2"))]);
    cluster.set_budget(json!({"domains": [{"label": "zone", "maxSlots": 1}]}));
    let _controller = cluster.controller();
    cluster.create("r", &gated_package("p"), all_at_once());
    a.await_trace(1);
    c.await_trace(1);
    cluster.label("a", json!({"zone": null}));
    c.open_gate();
    cluster.await_holders(&["a"]);
    cluster.await_why("b", &["allows 1 slot in a domain, and zone=1 is held by a"]);
    cluster.await_budget(json!({"slots": 1, "domains": [{"name": "zone=1", "nodes": ["a"]}]}));
    assert!(b.trace().is_empty());
    a.open_gate();
    b.await_trace(1);
}

#[test]
fn one_domain_goes_at_a_time_and_a_failed_node_pins_it() {
    let Some(cluster) = Cluster::start() else { return };
    let clique = |name: &str| json!({"clique": name});
    let [a, b, c] = hosts(&cluster, [("a", clique("1")), ("b", clique("2")), ("c", clique("1"))]);
    cluster.set_budget(json!({"domains": [{"label": "clique", "maxDomains": 1}]}));
    let _controller = cluster.controller();
    a.write("broken", "");
    let stages = json!({"apply": {"run": r#"[ ! -e "$MACHINE/broken" ]"#}});
    let breaks = [package("p", &["config"], json!({"attempts": 1, "stages": stages}))];
    cluster.create("r", &breaks, all_at_once());
    cluster.await_rollout("r", json!({"counts": {"failed": 1}}));
    // The Rollout `r` has halted, so a second Rollout is needed to show that the domain is pinned.
    cluster.create(
        "other",
        &gated_package("q"),
        json!({"nodeSelector": {"matchLabels": clique("2")}}),
    );
    cluster
        .await_why("b", &["allows 1 domain at a time", "clique=1 is pinned by a, failed or lost"]);
    assert!(b.trace().is_empty());
    a.remove("broken");
    cluster.fleet("retry a").exited(0);
    b.await_trace(1);
    assert_eq!(c.trace(), ["p config"]);
}

#[test]
fn a_drain_that_outlasts_the_window_starts_nothing() {
    let Some(cluster) = Cluster::start() else { return };
    let a = cluster.add_host("a");
    let pod = cluster.add_pod("slow", "a", json!({}));
    cluster.set_budget(window_closing_in(3600).0);
    let _controller = cluster.controller();
    cluster.create("r", &gated_package("p"), json!({}));
    wait_until("the eviction", || cluster.is_evicted(&pod));
    cluster.set_budget(window_closing_in(3).0);
    cluster.await_holders(&[]);
    cluster.remove_pod(&pod);
    cluster.await_why("a", &["waiting", "a window: the Budget fleet opens at"]);
    let row = cluster.fleet("why a -o json").json()["rollouts"][0].take();
    let opens: Timestamp = row["until"].as_str().unwrap().parse().unwrap();
    assert!(row["code"] == "window_closed" && opens > Timestamp::now(), "{row}");
    cluster.await_budget(json!({"conditions": [{"reason": "Closed"}]}));
    assert!(a.trace().is_empty() && !cluster.is_cordoned("a"));

    // A job that has begun is not stopped by the end of its window.
    cluster.set_budget(window_closing_in(3600).0);
    a.await_trace(1);
    cluster.set_budget(window_closing_in(-5).0);
    cluster.await_budget(json!({"slots": 1, "conditions": [{"reason": "Closed"}]}));
    a.open_gate();
    cluster.await_complete("r");
}

#[test]
fn with_no_controller_the_agent_itself_does_not_claim_after_the_window() {
    let Some(cluster) = Cluster::start() else { return };
    let mut a = cluster.add_host("a");
    cluster.set_budget(window_closing_in(-5).0);
    let controller = cluster.controller();
    cluster.create("r", &gated_package("p"), json!({}));
    cluster.await_state("a", json!({"status": {"job": {"state": "needs_slot"}}}));
    signal(a.agent.as_ref().unwrap().pid(), Signal::SIGSTOP);
    let (window, end) = window_closing_in(12);
    cluster.set_budget(window);
    let granted = json!({"spec": {"grant": {"drained": true, "claimBy": end.to_string()}}});
    cluster.await_state("a", granted.clone());
    drop(controller);
    wait_until("the window to close", || Timestamp::now() > end);

    a.configure(json!({"kubernetes": {"heartbeat": "1s"}}));
    a.start_agent();
    let state = || cluster.await_state("a", json!({"status": {"heartbeatSeconds": 1}}));
    for _ in 0..3 {
        let last = state()["status"]["heartbeat"].take();
        wait_until("another report", || state()["status"]["heartbeat"] != last);
    }
    cluster.await_state("a", granted);
    assert!(a.trace().is_empty() && state()["status"]["claim"] == 0);
}

#[test]
fn a_budget_that_cannot_be_understood_allows_nothing_and_says_why() {
    let Some(cluster) = Cluster::start() else { return };
    let a = cluster.add_host("a");
    let bare = json!({"apiVersion": "nodekeeper.dev/v1alpha1", "kind": "Budget", "metadata": {"name": "b"}, "spec": {"domains": [{"label": "zone"}]}});
    assert_mentions(
        &cluster.kubectl("create -f input", &bare.to_string()).exited(1).stderr,
        &["needs maxSlots, maxDomains or both"],
    );
    super::admission::admit_anything(&cluster);
    cluster.set_budget(
        json!({"windows": [{"start": "00:00", "duration": "1d", "timeZone": "America/Chicag"}]}),
    );
    let _controller = cluster.controller();
    cluster.create("r", &gated_package("p"), json!({}));
    cluster.await_budget(json!({"conditions": [{"status": "False", "reason": "InvalidSpec"}]}));
    cluster
        .await_why("a", &["the Budget fleet allows nothing until it is corrected: spec.windows[0]: `America/Chicag`"]);
    assert!(a.trace().is_empty());
    cluster.delete("budgets", "fleet");
    a.await_trace(1);
}
