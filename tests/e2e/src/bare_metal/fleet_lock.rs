//! Slots from a FleetLock server, tested against the one in `rig`.

use rig::{
    Dialect, LockServer, Machine, assert_has, assert_mentions, gated, package, rollout, wait_until,
};
use serde_json::json;

use super::reboots;

fn node(locks: &LockServer, name: &str) -> Machine {
    let machine = Machine::with_gpus(2);
    machine.configure(json!({"nodeName": name, "health": {"interval": "300ms"}}));
    locks.attach(&machine);
    machine
}

#[test]
fn the_lock_is_held_from_before_the_job_until_it_is_verified() {
    for (dialect, refusal) in
        [(Dialect::Airlock, "500 failed_lock"), (Dialect::Poseidon, "423 lock_held")]
    {
        let locks = LockServer::start(dialect);
        let [a, b] = ["a", "b"].map(|name| node(&locks, name));
        let (daemon, _other) = (a.daemon(), b.daemon());
        a.submit(&reboots());
        a.await_trace(2);
        b.submit(&reboots());
        assert_has(&b.await_waiting(refusal), json!({"holdsSlot": false}));
        assert!(!b.run("status").stdout.contains('\u{1b}'));

        a.set_gpus(1);
        let _daemon = a.perform_reboot(1, daemon);
        a.await_waiting("the hardware to return");
        assert_eq!(locks.state().holder.as_deref(), Some("a"));
        assert!(!locks.state().requests.contains(&"steady-state".into()) && b.trace().is_empty());
        a.set_gpus(2);
        a.await_done();
        b.await_trace(2);
        assert_eq!(locks.state().holder.as_deref(), Some("b"));
    }
}

#[test]
fn only_200_is_a_slot_and_giving_back_is_retried_across_restarts() {
    let locks = LockServer::start(Dialect::Poseidon);
    let machine = node(&locks, "a");
    locks.state().fails_with = Some(202);
    let daemon = machine.daemon();
    machine.submit(&[package("p", &[], json!({"stages": {"apply": {"run": gated()}}}))]);
    machine.await_waiting("answered 202");
    drop(daemon);
    locks.state().fails_with = Some(302);
    let daemon = machine.daemon();
    machine.await_waiting("answered 302");
    assert!(machine.trace().is_empty());

    locks.state().fails_with = None;
    machine.await_trace(1);
    locks.state().fails_with = Some(500);
    machine.open_gate();
    machine.await_waiting("the lock server to take the slot back");
    machine.power_cycle(daemon);
    assert_eq!(locks.state().holder.as_deref(), Some("a"));
    locks.state().fails_with = None;
    let _daemon = machine.daemon();
    machine.await_done();
    assert_eq!(locks.state().holder, None);
}

#[test]
fn a_lock_whose_answer_was_lost_is_given_back_when_it_is_no_longer_wanted() {
    let locks = LockServer::start(Dialect::Poseidon);
    let machine = node(&locks, "a");
    let _daemon = machine.daemon();
    for taken_by in [None, Some("b".to_owned())] {
        locks.state().loses_answers = true;
        machine.run("reboot --reason test").exited(0);
        machine.await_waiting("the request failed");
        assert_eq!(locks.state().holder.as_deref(), Some("a"));
        machine.run("reboot --cancel").exited(0);
        wait_until("the release", || locks.state().holder.is_none());
        locks.state().holder.clone_from(&taken_by);
        locks.state().loses_answers = false;
        machine.await_idle();
        assert_eq!(locks.state().holder, taken_by);
    }
    assert!(machine.trace().is_empty());
}

#[test]
fn the_lock_is_confirmed_before_an_interrupt() {
    let locks = LockServer::start(Dialect::Airlock);
    let machine = node(&locks, "a");
    let _daemon = machine.daemon();
    let extra = json!({"interrupt": {"type": "reboot"}, "stages": {"apply": {"run": gated()}}});
    machine.submit(&[package("p", &[], extra)]);
    machine.await_trace(1);
    locks.state().holder = Some("b".into());
    machine.open_gate();
    machine.await_waiting("the lock server to confirm");
    assert_eq!(machine.reboots(), 0);
    locks.state().holder = None;
    machine.await_trace(2);
}

#[test]
fn a_lock_that_is_granted_after_its_job_was_held_is_given_back() {
    let locks = LockServer::start(Dialect::Airlock);
    locks.state().stalls_at = Some(2);
    let machine = node(&locks, "a");
    let _daemon = machine.daemon();
    let rollouts = ["first", "second"]
        .map(|name| rollout(name, &[package(name, &["apply"], json!({}))]).to_string());
    machine.write("rollouts.yaml", rollouts.join("\n---\n"));
    machine.run("apply -f rollouts.yaml --no-wait").exited(0);
    wait_until("the second job's lock", || locks.state().requests.len() == 3);

    // The last answer that the agent has is the one to the first job's unlock.
    machine.run("hold --until 1h --reason test").exited(0);
    machine.await_waiting("the end of a hold");
    locks.state().stalls_at = None;
    wait_until("the second unlock", || locks.state().holder.is_none());
    assert_eq!(locks.state().requests, ["pre-reboot", "steady-state"].repeat(2));
}

#[test]
fn apply_with_no_daemon_gives_the_lock_back_before_it_ends() {
    let locks = LockServer::start(Dialect::Airlock);
    node(&locks, "a").apply(&[package("p", &["apply"], json!({}))]).exited(0);
    assert_eq!(locks.state().requests, ["pre-reboot", "steady-state"]);
}

#[test]
fn an_invalid_or_ambiguous_coordination_config_is_refused() {
    let url = "http://127.0.0.1:1/";
    for (settings, cause) in [
        (json!({"fleetLock": null}), "url"),
        (json!({"fleetLock": {"url": "locks.example"}}), "http or https"),
        (json!({"fleetLock": {"url": url, "group": "a b"}}), "letters"),
        (json!({"fleetLock": {"url": url}, "kubernetes": {}}), "not from both"),
        (json!({"rebootRequired": {"sentinel": "a", "command": ["b"]}}), "not both"),
    ] {
        let machine = Machine::new();
        machine.configure(settings);
        assert_mentions(&machine.run("config validate").exited(64).stderr, &["config.yaml", cause]);
    }
}
