use std::time::Duration;

use serde_json::{Value, json};

use super::Runs;
use super::attention::{Item, Kind, shortlist};
use super::cause::Cause;
use super::commands::Commands;
use super::{Overview, Totals};
use crate::model::ledger::Slot;
use crate::model::node_state::PastSlot;
use crate::model::time::Moment;
use crate::planner::explain::timeline::{self, End};
use crate::planner::fleet::{Fleet, Node, State};
use crate::planner::validated::ValidRollout;

fn minute(number: u64) -> Moment {
    Moment("2026-01-05T12:00Z".parse().unwrap()).plus(Duration::from_mins(number))
}

/// Adds a healthy node of 8 GPUs, unless the keys of `extra` say otherwise in its status.
fn add<'a>(fleet: &'a mut Fleet, name: &str, extra: &Value) -> (&'a mut Node, &'a mut State) {
    let health = json!({"verdict": "ready", "findings": []});
    let mut status = json!({"nodeUid": name, "heartbeatSeconds": 60, "gpus": 8, "health": health});
    status.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    let status = Some(serde_json::from_value(status).unwrap());
    let node = Node { uid: name.into(), ..Node::default() };
    let state = State { status, heard: fleet.now, ..State::default() };
    (
        fleet.nodes.entry(name.into()).or_insert(node),
        fleet.states.entry(name.into()).or_insert(state),
    )
}

fn grant(fleet: &mut Fleet, name: &str, since: Moment) {
    let number = fleet.ledger.slots.len() as u64 + 1;
    let (node, node_uid) = (name.to_owned(), name.to_owned());
    let slot = Slot { number, rollout: "r".into(), node, node_uid, since, ..Slot::default() };
    fleet.ledger.slots.push(slot);
}

/// A node for each cause, named after it. Most also have a trouble that a later cause stands for.
fn one_of_each() -> Fleet {
    let packages = json!([{"name": "p", "version": "1", "stages": {"apply": {"run": "x"}}}]);
    let spec = serde_json::from_value(json!({"packages": packages})).unwrap();
    let rollouts = vec![ValidRollout::new("r", spec).unwrap()];
    let mut fleet = Fleet { now: minute(600), rollouts, ..Fleet::default() };
    let job = |state| json!({"rollout": "r", "state": state, "stage": "apply", "drains": false});
    let unfit = json!({"health": {"verdict": "not_ready", "findings": []}});
    let decision =
        json!({"number": 1, "quarantined": true, "reason": "", "by": "me", "at": minute(0)});

    add(&mut fleet, "ready", &json!({})).0.is_bare_metal = true;
    add(&mut fleet, "maintenance", &json!({"claim": 1, "underWay": true, "job": job("running")}))
        .0
        .is_not_ready = true;
    add(&mut fleet, "failed", &json!({"claim": 2, "underWay": true, "job": job("failed")}));
    add(&mut fleet, "lost", &json!({"claim": 3, "underWay": true, "job": job("running")}))
        .1
        .heard = minute(0);
    for name in ["maintenance", "failed", "lost"] {
        grant(&mut fleet, name, minute(0));
    }
    add(&mut fleet, "hardware", &unfit).0.cordon.unschedulable = true;
    let (down, its_state) = add(&mut fleet, "down", &unfit);
    (down.is_not_ready, its_state.heard) = (true, minute(0));
    add(&mut fleet, "quarantined", &json!({"quarantine": {"operator": decision}})).1.heard =
        minute(0);
    add(&mut fleet, "cordoned", &json!({})).0.cordon.unschedulable = true;
    add(&mut fleet, "silent", &json!({})).1.heard = minute(0);
    add(&mut fleet, "unknown", &json!({"health": {"verdict": "unknown", "findings": []}}));
    // The report is that of an earlier Node of the same name.
    add(&mut fleet, "no_agent", &json!({"nodeUid": "earlier"})).0.gpus.capacity.gpu = 8;
    fleet
}

#[test]
fn each_node_is_counted_under_one_cause() {
    let fleet = one_of_each();
    let overview = Overview::of(&fleet, &Runs::new(), &Commands::default());
    for (name, node) in &overview.nodes {
        assert_eq!(node.cause.to_string(), *name);
    }
    let report = overview.report(&fleet, |_, _| true);
    assert_eq!((report.totals, report.bare_metal_nodes), (Totals { nodes: 11, gpus: 88 }, 1));
    assert_eq!(report.causes.len(), Cause::ALL.len());
    assert!(report.causes.iter().all(|row| row.totals == Totals { nodes: 1, gpus: 8 }));
}

#[test]
fn a_node_needs_an_operator_once_and_not_after_one_has_quarantined_it() {
    let overview = Overview::of(&one_of_each(), &Runs::new(), &Commands::default());
    let items = overview.attention.iter().map(|item| format!("{}: {}", item.kind, item.command));
    assert_eq!(
        items.collect::<Vec<_>>(),
        [
            "failed: agent fleet retry failed",
            "lost: agent fleet set-aside lost",
            "overdue: agent fleet why maintenance",
            "hardware: agent fleet history hardware",
            "down: kubectl describe node down",
            "silent: kubectl get pods -A --field-selector 'spec.nodeName=silent'",
            "unknown: agent fleet history unknown",
            "no_agent: kubectl get pods -A --field-selector 'spec.nodeName=no_agent'",
        ]
    );
}

#[test]
fn a_filter_narrows_the_totals_and_the_items_but_not_a_phase() {
    let mut fleet = one_of_each();
    fleet.nodes.remove("lost");
    let overview = Overview::of(&fleet, &Runs::new(), &Commands::default());
    let report = overview.report(&fleet, |name, _| ["ready", "lost"].contains(&name));
    let json = serde_json::to_value(&report).unwrap();
    assert_eq!(json["totals"], json!({"nodes": 1, "gpus": 8}));
    let rollout = &json["rollouts"][0];
    assert_eq!((&rollout["phase"], &rollout["counts"]["selected"]), (&json!("halted"), &json!(2)));
    let codes: Vec<_> =
        report.attention.iter().map(|item| item.code.unwrap().to_string()).collect();
    assert_eq!(codes, ["node_deleted"]);
    assert!(overview.report(&fleet, |_, _| false).rollouts.is_empty());
}

#[test]
fn many_items_of_one_kind_hide_no_other_kind() {
    let kinds = [[Kind::Failed; 5].as_slice(), &[Kind::Hardware; 2], &[Kind::Silent]].concat();
    let items: Vec<_> =
        kinds.iter().map(|kind| Item::new(*kind, String::new(), String::new())).collect();
    let items: Vec<_> = items.iter().collect();
    let (shown, left_out) = shortlist(&items, 4);
    let shown: Vec<_> = shown.iter().map(|item| item.kind).collect();
    assert_eq!(shown, [Kind::Failed, Kind::Failed, Kind::Hardware, Kind::Silent]);
    assert_eq!(left_out, [(Kind::Failed, 3), (Kind::Hardware, 1)]);
    assert_eq!(shortlist(&items, 8).1, []);
}

#[test]
fn a_shell_reads_each_word_of_a_command_back_as_it_was() {
    let context = "it's $(prod); `east`";
    let commands = Commands { cluster_flags: vec!["--context".into(), context.into()] };
    let words = shlex::split(&commands.fleet(&["why", "a b\n"])).unwrap();
    assert_eq!(words, ["agent", "fleet", "why", "a b\\n", "--context", context]);
}

#[test]
fn a_timeline_has_as_many_lanes_as_slots_were_held_at_once() {
    let mut fleet = Fleet { now: minute(30), ..Fleet::default() };
    for (name, rollout, from, to) in [("a", "r", 0, 10), ("b", "r", 5, 25), ("c", "other", 0, 30)] {
        let (from, to, set_aside) = (minute(from), minute(to), name == "b");
        let slot = PastSlot { rollout: rollout.into(), from, to, set_aside };
        add(&mut fleet, name, &json!({})).1.spec.past_slots.push(slot);
    }
    // The slot of `a` is closed, and has not left the ledger yet.
    grant(&mut fleet, "a", minute(0));
    fleet.states.get_mut("a").unwrap().spec.closed = 1;
    grant(&mut fleet, "c", minute(10));

    let timeline = timeline::of(&fleet, "r", |_| true).unwrap();
    assert_eq!((timeline.from, timeline.to), (minute(0), minute(30)));
    let lanes =
        timeline.lanes.iter().map(|lane| lane.iter().map(|span| (span.node, span.end)).collect());
    let lanes: Vec<Vec<_>> = lanes.collect();
    assert_eq!(
        lanes,
        [vec![("a", End::Released), ("c", End::StillHeld)], vec![("b", End::SetAside)]]
    );
    assert!(timeline::of(&fleet, "r", |name| name == "d").is_none());
}
