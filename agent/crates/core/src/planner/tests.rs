//! The planner on fleets too large or too varied for a real cluster in a test.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};

use super::counts::MAX_NODES;
use super::explain::dry_run::simulation::{self, Outcome};
use super::explain::progress::ProgressState;
use super::explain::stored_status::StoredStatus;
use super::explain::{rollout_status, why};
use super::fleet::{Fleet, Node, PodCount, State};
use super::protocol::edits::{self, EditError, HoldTarget};
use super::protocol::recovery::new_slot;
use super::schedule::batches;
use super::validated::{MAX_DOCUMENT_BYTES, ValidBudget, ValidRollout};
use super::{Write, plan, replan};
use crate::model::hold::Hold;
use crate::model::ledger::{Ledger, NodeFault, Slot, Timing};
use crate::model::node_state::{Job, JobState, Spec, Status};
use crate::model::time::Moment;
use crate::model::wait::WaitCode;

fn rollout(mut spec: Value) -> Result<ValidRollout, String> {
    let packages = json!([{"name": "p", "version": "1", "stages": {"apply": {"run": "x"}}}]);
    spec.as_object_mut().unwrap().entry("packages").or_insert(packages);
    ValidRollout::new("r", serde_json::from_value(spec).unwrap())
}

/// On a Monday at noon. Node `n` is in the rack `n % 4`.
fn fleet(nodes: usize, spec: Value, budget: Value) -> Fleet {
    let now = Moment("2026-01-05T12:00Z".parse().unwrap());
    let mut fleet = Fleet {
        now,
        rollouts: vec![rollout(spec).unwrap()],
        budgets: vec![ValidBudget::new("b", serde_json::from_value(budget).unwrap())],
        ..Fleet::default()
    };
    for number in 0..nodes {
        let name = format!("n{number:05}");
        let labels = [("rack".into(), (number % 4).to_string())].into();
        let status = Status { node_uid: name.clone(), heartbeat_seconds: 300, ..Status::default() };
        fleet.nodes.insert(name.clone(), Node { uid: name.clone(), labels, ..Node::default() });
        fleet.states.insert(name, State { status: Some(status), heard: now, ..State::default() });
    }
    fleet
}

fn dry_run(fleet: &Fleet) -> Outcome<'_> {
    simulation::run(fleet, &fleet.rollouts[0], &BTreeSet::new())
}

fn sizes(nodes: usize, spec: Value, budget: Value) -> Vec<usize> {
    dry_run(&fleet(nodes, spec, budget)).batches.iter().map(Vec::len).collect()
}

/// The nodes that a plan would give the Rollout to.
fn given_work(fleet: &Fleet) -> Vec<String> {
    let node = |write| if let Write::Spec { node, .. } = write { Some(node) } else { None };
    plan(fleet).orders.writes.into_iter().filter_map(node).collect()
}

/// Every node has prepared, and asks for a slot.
fn ask_for_slots(fleet: &mut Fleet) {
    let work = fleet.rollouts[0].work().unwrap().clone();
    for state in fleet.states.values_mut() {
        let job = Job {
            rollout: "r".into(),
            id: Some(work.id.clone()),
            state: JobState::NeedsSlot,
            stage: String::new(),
            drains: false,
            cause: None,
            step: None,
            reboots: false,
            holds_if_killed: None,
            reboot_asked_in: None,
            resumes_alone: false,
        };
        state.spec.work = vec![work.clone()];
        state.status.as_mut().unwrap().job = Some(job);
    }
}

/// The node's spec once a plan has been carried out.
fn next_spec(fleet: &Fleet, name: &str) -> Spec {
    let written = plan(fleet).orders.writes.into_iter().find_map(|write| match write {
        Write::Spec { node, spec } if node == name => Some(*spec),
        _ => None,
    });
    written.unwrap_or_else(|| fleet.states[name].spec.clone())
}

fn next_ledger(fleet: &Fleet) -> Ledger {
    match plan(fleet).orders.writes.into_iter().next() {
        Some(Write::Ledger(ledger)) => *ledger,
        _ => fleet.ledger.clone(),
    }
}

fn granted(writes: &[Write]) -> Vec<&str> {
    let Some(Write::Ledger(ledger)) = writes.first() else { return Vec::new() };
    ledger.slots.iter().map(|slot| slot.node.as_str()).collect()
}

#[test]
fn batches_grow_as_their_strategy_says_and_never_past_the_budget() {
    let with =
        |strategy| sizes(30, json!({"budget": {"count": 8}, "strategy": strategy}), json!({}));
    assert_eq!(with(json!({"type": "exponential"})), [1, 2, 4, 8, 8, 7]);
    assert_eq!(
        with(json!({"type": "exponential", "initialBatch": 2, "growthFactor": 3})),
        [2, 6, 8, 8, 6]
    );
    assert_eq!(with(json!({"type": "linear", "delta": 3})), [1, 4, 7, 8, 8, 2]);
    assert_eq!(with(json!({"type": "fixed", "initialBatch": 7})), [7, 7, 7, 7, 2]);
    assert_eq!(with(json!({"type": "fixed", "initialBatch": 100})), [8, 8, 8, 6]);
    assert_eq!(with(Value::Null), [8, 8, 8, 6]);
}

#[test]
fn a_batch_with_a_failure_is_followed_by_a_smaller_one() {
    let after = |growth, last| {
        rollout(json!({"strategy": {"type": growth}}))
            .unwrap()
            .spec
            .strategy
            .unwrap()
            .next_size(last, true)
    };
    assert_eq!(
        [after("exponential", 8), after("linear", 8), after("linear", 1), after("fixed", 1)],
        [4, 7, 1, 1]
    );
}

#[test]
fn compartments_go_at_their_own_pace_under_a_budget_that_is_given() {
    let rack = |name: &str| json!({"matchLabels": {"rack": name}});
    let compartments = json!([
        {"name": "fast", "nodeSelector": rack("0"), "budget": {"percent": 50}},
        {"name": "ramped", "nodeSelector": rack("1"), "budget": {"count": 8}, "strategy": {"type": "exponential"}},
        {"name": "shadowed", "nodeSelector": rack("0"), "budget": {"count": 8}},
    ]);
    let each = sizes(32, json!({"compartments": compartments}), json!({}));
    assert_eq!(each[..5], [4 + 1 + 1, 4 + 2 + 1, 4 + 1, 1 + 1, 1]);
    let capped =
        sizes(32, json!({"compartments": compartments, "budget": {"count": 3}}), json!({}));
    assert_eq!((capped.iter().max(), capped.iter().sum::<usize>()), (Some(&3), 32));
}

#[test]
fn a_domain_is_finished_before_the_next_is_begun() {
    let fleet = fleet(
        24,
        json!({"budget": {"count": 4}}),
        json!({"domains": [{"label": "rack", "maxDomains": 1}]}),
    );
    let rack = |name: &&str| fleet.nodes[*name].labels["rack"].as_str();
    let batches: Vec<String> =
        dry_run(&fleet).batches.iter().map(|batch| batch.iter().map(rack).collect()).collect();
    assert_eq!(batches, ["0000", "00", "1111", "11", "2222", "22", "3333", "33"]);
}

#[test]
fn the_estimate_waits_for_windows_and_a_budget_with_no_room_strands_its_nodes() {
    let nightly = json!({"windows": [{"start": "22:00", "duration": "90m"}]});
    let mut windowed = fleet(3, json!({}), nightly);
    windowed.ledger.timings =
        vec![Timing { rollout: "earlier".into(), packages: vec!["p".into()], seconds: vec![3600] }];
    // Two begin on Monday night, and the third ends at 23:00 on Tuesday.
    assert_eq!(dry_run(&windowed).time_left, Some(Duration::from_hours(35)));

    let mut full = fleet(3, json!({}), json!({"maxUnavailable": {"count": 1}}));
    full.nodes.get_mut("n00001").unwrap().cordon.unschedulable = true;
    let outcome = dry_run(&full);
    assert_eq!((outcome.batches, outcome.stranded.len()), (vec![vec!["n00001"]], 2));
}

#[test]
fn only_the_nodes_that_can_go_next_are_given_the_rollout() {
    assert_eq!(given_work(&fleet(2000, json!({"budget": {"count": 20}}), json!({}))).len(), 60);
    assert_eq!(given_work(&fleet(2000, json!({}), json!({}))).len(), 16);

    // Nodes behind a closed window do not keep the rest from preparing.
    let selector =
        json!({"matchExpressions": [{"key": "rack", "operator": "NotIn", "values": ["3"]}]});
    let closed =
        json!({"nodeSelector": selector, "windows": [{"start": "22:00", "duration": "1h"}]});
    let windowed = fleet(2000, json!({"budget": {"count": 20}}), closed);
    assert!(
        given_work(&windowed)
            .iter()
            .filter(|name| windowed.nodes[*name].labels["rack"] == "3")
            .count()
            >= 40
    );

    let large =
        |bytes| json!([{"name": "p", "version": "1", "config": {"big": "x".repeat(bytes)}}]);
    let spec = json!({"budget": {"percent": 100}, "packages": large(MAX_DOCUMENT_BYTES - 1000)});
    assert_eq!(given_work(&fleet(2000, spec, json!({}))).len(), 129);
    let cause = rollout(json!({"packages": large(MAX_DOCUMENT_BYTES)})).unwrap_err();
    assert_eq!(cause, "spec.packages takes 513 KiB, and the limit in a cluster is 512 KiB");
}

#[test]
fn the_ledger_and_the_fleet_have_limits() {
    let mut eager = fleet(1500, json!({"budget": {"percent": 100}}), json!({}));
    ask_for_slots(&mut eager);
    assert_eq!(granted(&plan(&eager).orders.writes).len(), 1000);

    let huge = fleet(MAX_NODES + 1, json!({}), json!({}));
    let planned = plan(&huge);
    let stored = StoredStatus::default();
    let status = rollout_status::of(&huge, &huge.rollouts[0], &planned.progress["r"], &stored);
    assert_eq!(status.conditions[0].message, "it selects 10001 nodes, and the limit is 10000");
    assert_eq!(planned.orders.writes, []);
}

#[test]
fn a_plan_from_the_cache_sees_every_change_that_it_was_told_of() {
    let mut fleet =
        fleet(8, json!({"budget": {"count": 3}}), json!({"maxUnavailable": {"count": 3}}));
    ask_for_slots(&mut fleet);
    let mut cache = plan(&fleet).cache;
    assert_eq!(granted(&replan(&fleet, &mut cache).writes), ["n00000", "n00001", "n00002"]);

    fleet.nodes.get_mut("n00007").unwrap().is_not_ready = true;
    fleet
        .nodes
        .get_mut("n00000")
        .unwrap()
        .labels
        .insert("nodekeeper.dev/ignore".into(), "true".into());
    cache.mark_changed("n00007");
    cache.mark_changed("n00000");
    assert_eq!(granted(&replan(&fleet, &mut cache).writes)[..2], ["n00001", "n00002"]);
    assert!(!granted(&replan(&fleet, &mut cache).writes).contains(&"n00003"));

    fleet.states.get_mut("n00006").unwrap().status.as_mut().unwrap().job.as_mut().unwrap().state =
        JobState::Failed;
    cache.mark_changed("n00006");
    assert_eq!(granted(&replan(&fleet, &mut cache).writes), [""; 0]);
}

#[test]
fn an_agents_word_alone_cannot_use_up_the_grant_numbers() {
    let mut fleet = fleet(2, json!({}), json!({}));
    ask_for_slots(&mut fleet);
    fleet.states.get_mut("n00001").unwrap().status.as_mut().unwrap().claim = 1 << 62;
    assert_eq!(granted(&plan(&fleet).orders.writes), ["n00000"]);
}

#[test]
fn a_shared_budget_caps_batches_and_a_batch_stays_one_under_domain_limits() {
    let spec =
        json!({"budget": {"percent": 100}, "strategy": {"type": "fixed", "initialBatch": 6}});
    assert_eq!(sizes(8, spec.clone(), json!({"maxSlots": {"count": 4}})), [4, 4]);
    assert_eq!(sizes(8, spec, json!({"domains": [{"label": "rack", "maxSlots": 1}]})), [6, 2]);
}

#[test]
fn a_soaking_compartment_does_not_keep_the_others_from_being_given_work() {
    let most = json!({"matchExpressions": [{"key": "late", "operator": "DoesNotExist"}]});
    let compartments = json!([{"name": "c", "nodeSelector": most, "budget": {"count": 2}, "strategy": {"type": "fixed", "soak": "1h"}}]);
    let mut fleet =
        fleet(100, json!({"budget": {"count": 2}, "compartments": compartments}), json!({}));
    fleet.nodes.get_mut("n00099").unwrap().labels.insert("late".into(), String::new());
    fleet.ledger.batches = batches::current(&fleet);
    fleet.ledger.batches[0].soak_ends = Some(fleet.now.plus(Duration::from_hours(1)));
    assert!(given_work(&fleet).contains(&"n00099".to_owned()));
}

#[test]
fn nodes_that_never_ask_for_a_slot_are_passed_over() {
    let mut fleet = fleet(40, json!({}), json!({}));
    for _ in 0..2 {
        for write in plan(&fleet).orders.writes {
            let Write::Spec { node, spec } = write else { continue };
            fleet.states.get_mut(&node).unwrap().spec = *spec;
        }
        assert_eq!(given_work(&fleet), [""; 0]);
        fleet.now = fleet.now.plus(Duration::from_mins(1));
    }
    fleet.states.get_mut("n00039").unwrap().status.as_mut().unwrap().watch_only = true;
    assert_eq!(given_work(&fleet).len(), 40 - 2 * 16 - 1);
    assert_eq!(plan(&fleet).progress["r"]["n00039"].state(), ProgressState::Blocked);
}

#[test]
fn a_node_that_the_work_never_reaches_or_that_cannot_be_drained_holds_up_no_other() {
    let draining = json!({"packages": [{"name": "p", "version": "1", "drain": true}]});
    let mut fleet = fleet(3, draining, json!({}));
    ask_for_slots(&mut fleet);
    let first = fleet.states.get_mut("n00000").unwrap();
    first.spec.work.clear();
    first.status.as_mut().unwrap().job = None;
    count_pods(&mut fleet, "n00001");
    assert_eq!(granted(&plan(&fleet).orders.writes), ["n00002"]);
}

/// No node has a pod to evict, and this one cannot be drained.
fn count_pods(fleet: &mut Fleet, undrainable: &str) {
    let count = |name| PodCount { disturbed: 0, cannot_be_drained: name == undrainable };
    fleet.pods = Some(fleet.nodes.keys().map(|name| (name.clone(), count(name))).collect());
}

#[test]
fn work_that_was_delivered_long_ago_still_waits_for_the_count_of_pods() {
    let draining = json!({"packages": [{"name": "p", "version": "1", "drain": true}]});
    let mut fleet = fleet(2, draining, json!({}));
    ask_for_slots(&mut fleet);
    fleet.pods = Some([].into());
    assert_eq!(granted(&plan(&fleet).orders.writes), [""; 0]);
    count_pods(&mut fleet, "n00000");
    assert_eq!(granted(&plan(&fleet).orders.writes), ["n00001"]);
}

#[test]
fn a_node_whose_work_was_held_has_its_whole_time_to_prepare() {
    let mut fleet = fleet(2, json!({}), json!({}));
    ask_for_slots(&mut fleet);
    for state in fleet.states.values_mut() {
        state.spec.work[0].held = true;
    }
    fleet.states.get_mut("n00000").unwrap().status.as_mut().unwrap().job = None;
    for _ in 0..2 {
        assert_eq!(granted(&plan(&fleet).orders.writes), [""; 0]);
        let specs = ["n00000", "n00001"].map(|name| next_spec(&fleet, name));
        fleet.states.values_mut().zip(specs).for_each(|(state, spec)| state.spec = spec);
    }
    fleet.now = fleet.now.plus(Duration::from_secs(10));
    assert_eq!(granted(&plan(&fleet).orders.writes), ["n00001"]);
}

#[test]
fn a_node_far_back_in_the_queue_is_told_which_limit_it_waits_for() {
    let row = |fleet: &Fleet| json!(why::report(fleet, "n00099").unwrap())["rollouts"][0].take();

    let mut full = fleet(100, json!({}), json!({"maxUnavailable": {"count": 2}}));
    for name in ["n00003", "n00004", "n00005"] {
        full.nodes.get_mut(name).unwrap().cordon.unschedulable = true;
    }
    let reason = "the Budget b is at maxUnavailable (3 of 2: n00003, n00004, n00005)";
    assert_eq!(
        row(&full),
        json!({"name": "r", "state": "waiting", "reason": reason, "code": "max_unavailable", "until": null})
    );

    let closed = fleet(100, json!({}), json!({"windows": [{"start": "22:00", "duration": "1h"}]}));
    let closed = row(&closed);
    assert_eq!(closed["code"], "window_closed");
    assert_eq!(closed["until"], "2026-01-05T22:00:00Z");
}

#[test]
fn a_wait_that_the_agent_reports_keeps_its_words_code_and_deadline() {
    let mut fleet = fleet(1, json!({}), json!({}));
    ask_for_slots(&mut fleet);
    let until = fleet.now.plus(Duration::from_mins(5));
    for (sent, shown) in [(Some(WaitCode::Step), "step"), (None, "other")] {
        let status = fleet.states.get_mut("n00000").unwrap().status.as_mut().unwrap();
        status.job.as_mut().unwrap().state = JobState::Preparing;
        status.waiting_for = Some("the fetch of p to end".into());
        status.waiting_code = sent;
        status.waiting_until = Some(until);
        let reason = "waiting for the fetch of p to end";
        assert_eq!(
            json!(why::report(&fleet, "n00000").unwrap())["rollouts"][0],
            json!({"name": "r", "state": "in_progress", "reason": reason, "code": shown, "until": until})
        );
    }
}

#[test]
fn a_drain_does_not_carry_over_to_a_node_that_has_registered_again() {
    let name = "n00000";
    for (drained_node_uid, stays_drained) in [(name, true), ("deleted", false)] {
        let mut fleet = fleet(1, json!({}), json!({}));
        let mut slot = new_slot(&fleet, 1, "r", name, &fleet.nodes[name]);
        slot.drains = true;
        (fleet.ledger.slots, fleet.ledger.last_grant) = (vec![slot], 1);
        let node = fleet.nodes.get_mut(name).unwrap();
        node.cordon = node.cordon.holding(1, "r").cordoned(1);
        let state = fleet.states.get_mut(name).unwrap();
        let grant = json!({
            "number": 1, "rollout": "r", "drained": true, "since": fleet.now, "returnWithin": "1h",
        });
        state.spec.grant = serde_json::from_value(grant).unwrap();
        state.spec.node_uid = drained_node_uid.into();
        let status = state.status.as_mut().unwrap();
        (status.claim, status.under_way) = (1, true);

        let spec = next_spec(&fleet, name);
        assert_eq!((&*spec.node_uid, spec.grant.unwrap().drained), (name, stays_drained));
    }
}

/// The first node reports its job in this state, under grant 1. Returns the slot of that grant.
fn begin_job(fleet: &mut Fleet, state: JobState) -> Slot {
    ask_for_slots(fleet);
    let (name, node_state) = fleet.states.iter_mut().next().unwrap();
    let (name, status) = (name.clone(), node_state.status.as_mut().unwrap());
    (status.claim, status.under_way) = (1, true);
    status.job.as_mut().unwrap().state = state;
    fleet.ledger.last_grant = 1;
    new_slot(fleet, 1, "r", &name, &fleet.nodes[&name])
}

#[test]
fn a_grant_stays_open_while_its_slot_names_an_earlier_node_state() {
    let (mut fleet, name) = (fleet(1, json!({}), json!({})), "n00000");
    let slot = begin_job(&mut fleet, JobState::Running);
    fleet.ledger.slots = vec![Slot { state_uid: "deleted".into(), ..slot }];
    let grant = json!({
        "number": 1, "rollout": "r", "drained": true, "since": fleet.now, "returnWithin": "1h",
    });
    let spec = &mut fleet.states.get_mut(name).unwrap().spec;
    (spec.grant, spec.node_uid) = (serde_json::from_value(grant).unwrap(), name.into());

    assert_eq!(next_spec(&fleet, name).closed, 0);
}

#[test]
fn another_node_state_shows_a_recovery_only_once_it_has_the_number_closed() {
    let (mut fleet, name) = (fleet(1, json!({}), json!({})), "n00000");
    let slot = new_slot(&fleet, 1, "r", name, &fleet.nodes[name]);
    fleet.ledger.set_aside = vec![Slot { state_uid: "another".into(), ..slot }];
    fleet.ledger.last_grant = 1;
    assert_eq!(next_ledger(&fleet).set_aside.len(), 1);

    fleet.states.get_mut(name).unwrap().spec = next_spec(&fleet, name);
    assert_eq!(next_ledger(&fleet).set_aside, []);
}

#[test]
fn a_rollout_that_fails_on_a_node_that_is_set_aside_halts() {
    let mut fleet = fleet(2, json!({}), json!({}));
    let slot = begin_job(&mut fleet, JobState::Failed);
    fleet.ledger.set_aside = vec![Slot { rollout: "earlier".into(), ..slot }];

    let ledger = next_ledger(&fleet);
    assert_eq!((&*ledger.set_aside[0].rollout, ledger.slots), ("r", Vec::new()));
}

#[test]
fn a_hold_that_has_passed_by_the_servers_clock_is_refused() {
    let fleet = fleet(1, json!({}), json!({}));
    let hold_until = |until| {
        let hold = Hold { until, reason: "busy".into(), by: "ops".into() };
        edits::hold(&fleet, HoldTarget::Fleet, &hold).map(|ledger| ledger.holds.len())
    };
    assert_eq!(hold_until(fleet.now.0), Err(EditError::HoldHasPassed(fleet.now.0)));
    assert_eq!(hold_until(fleet.now.plus(Duration::from_secs(1)).0), Ok(1));
}

#[test]
fn a_fault_is_stored_as_its_text() {
    assert_eq!(json!(NodeFault::down()), "the node is down");
    assert!(serde_json::from_value::<NodeFault>(json!("the node is down")).unwrap().is_down());
}
