//! `onTimeout: wait`: a step that is past its timeout is reported, and not killed.

use nix::sys::signal::Signal;
use rig::{
    Cluster, Machine, TRACE, assert_has, assert_mentions, assert_metric, assert_valid_metrics,
    gated, http, is_alive, package, wait_until,
};
use serde_json::{Value, json};

const OVERDUE: &str =
    "the apply stage of firmware to end: it is less than 1m past its timeout of 1s";

fn slow_flash() -> [Value; 1] {
    let stages = json!({"apply": {"run": gated(), "check": TRACE}});
    [package("firmware", &[], json!({"timeout": "1s", "onTimeout": "wait", "stages": stages}))]
}

#[test]
fn an_overdue_step_is_reported_by_each_daemon_and_may_still_succeed() {
    let machine = Machine::new();
    machine.configure(json!({"listen": "127.0.0.1:0"}));
    let mut daemon = machine.daemon();
    machine.submit(&slow_flash());
    let since = machine.await_waiting(OVERDUE)["waitingSince"].take();
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        assert_eq!(daemon.end_with(signal).stderr.matches(OVERDUE).count(), 1);
        daemon = machine.daemon();
        let expected =
            json!({"waitingCode": "step_overdue", "waitingSince": since, "holdsSlot": true});
        assert_has(&machine.await_waiting(OVERDUE), expected);
    }
    assert_mentions(&machine.run("status").stdout, &[OVERDUE, "`agent abort`"]);
    assert_valid_metrics(&http(&daemon, "GET /metrics"));
    assert_metric(&daemon, "step_overdue", 1);

    machine.open_gate();
    machine.await_done();
    assert_eq!(machine.trace(), ["firmware apply"; 2], "`run` and `check`, once each");
    assert_metric(&daemon, "step_overdue", 0);
}

#[test]
fn a_step_within_its_timeout_is_not_overdue_and_a_needed_check_is_still_killed() {
    let machine = Machine::new();
    let _daemon = machine.daemon();
    let [mut flash] = slow_flash();
    flash["timeout"] = "1h".into();
    machine.submit(&[flash]);
    machine.await_trace(1);
    assert_has(&machine.status(), json!({"maintenance": {"waitingCode": "step"}}));

    let extra = json!({"timeout": "1s", "onTimeout": "wait", "attempts": 1, "needed": gated()});
    let failed = Machine::new().apply(&[package("p", &["apply"], extra)]).exited(1);
    assert_mentions(&failed.stderr, &["p 1 failed in prepare: `needed` timed out after 1s"]);
}

#[test]
fn an_overdue_step_shows_in_the_cluster_until_it_is_aborted() {
    let Some(cluster) = Cluster::start() else { return };
    let a = cluster.add_host("a");
    let _controller = cluster.controller();
    cluster.create("r", &slow_flash(), json!({}));
    cluster.await_state("a", json!({"status": {"waitingCode": "step_overdue"}}));
    cluster.await_why("a", &[OVERDUE]);
    let event =
        json!({"reason": "StepOverdue", "type": "Warning", "involvedObject": {"name": "a"}});
    let events = cluster.api.await_object("/api/v1/events", json!({"items": [event]}));
    assert_mentions(&events.to_string(), &[OVERDUE]);

    let step = a.pid("step.pid");
    assert!(is_alive(step));
    a.run("abort").exited(0);
    wait_until("the step to end", || !is_alive(step));
    cluster.await_state("a", json!({"status": {"waitingCode": "job_failed"}}));
}
