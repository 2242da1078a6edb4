//! The self-test as a part of a job, and as a job of its own, on a node with no cluster.

use rig::{
    Machine, assert_has, assert_mentions, assert_stays, gated, is_alive, package, rollout,
    wait_until,
};
use serde_json::json;

use super::{
    A_WHILE, apply_with_self_test, await_hang, await_result, break_cuda, driver, hangs,
    is_quarantined, self_test, set_processes, slow,
};

fn repairing_node() -> Machine {
    let machine = Machine::with_gpus(3);
    machine.configure(json!({"repair": {"enabled": true}, "selfTest": {"afterRepair": true}}));
    machine
}

#[test]
fn nothing_runs_a_self_test_unless_it_is_asked_for() {
    let machine = Machine::with_gpus(1);
    machine.configure(json!({"repair": {"enabled": true}}));
    let daemon = machine.daemon();
    machine.apply(&driver("1")).exited(0);
    machine.log_xid(0, 79);
    let _daemon = machine.perform_reboot(1, daemon);
    machine.await_idle();
    // Nor does asking for one change a node that is done.
    apply_with_self_test(&machine, "1").exited(0);
    assert_eq!(machine.cuda_starts(), 0);
}

#[test]
fn a_rollout_whose_self_test_fails_keeps_its_slot_and_is_not_tried_again_until_it_is_told() {
    let machine = Machine::with_gpus(3);
    let _daemon = machine.daemon();
    machine.set_cuda_gpu(1, slow());
    assert_mentions(&apply_with_self_test(&machine, "1").exited(1).stdout, &["32.0 GB/s"]);
    machine.set_cuda(json!({}));
    assert_stays("it has run once", A_WHILE, || machine.cuda_starts() == 1);
    let failed =
        json!({"holdsSlot": true, "job": {"failed": true}, "quarantine": {"source": "automatic"}});
    assert_has(&machine.status(), json!({"maintenance": failed}));

    machine.run("retry").exited(0);
    machine.await_done();
    assert!(!is_quarantined(&machine));
    assert_eq!(machine.trace(), ["driver apply"]);
    assert_mentions(&machine.run("logs").stdout, &["gpu_to_gpu", "the self-test passed"]);
}

#[test]
fn a_rollback_reaches_a_node_that_failed_its_self_test_and_must_pass_one_too() {
    let machine = Machine::with_gpus(1);
    apply_with_self_test(&machine, "1").exited(0);
    machine.set_cuda_gpu(0, slow());
    apply_with_self_test(&machine, "2").exited(1);
    machine.set_cuda(json!({}));
    let _daemon = machine.daemon();
    apply_with_self_test(&machine, "1").exited(0);
    assert_eq!(machine.cuda_starts(), 3);
    wait_until("the release", || !is_quarantined(&machine));
}

#[test]
fn another_rollout_that_takes_over_the_slot_takes_over_the_self_test() {
    let machine = Machine::with_gpus(1);
    break_cuda(&machine);
    apply_with_self_test(&machine, "1").exited(1);
    let other = package("other", &["apply"], json!({"needed": "exit 0"}));
    machine.write("other.yaml", rollout("other", &[other]).to_string());
    assert_mentions(&machine.run("apply -f other.yaml").exited(1).stdout, &["cuInit"]);
    assert_has(&machine.status(), json!({"maintenance": {"holdsSlot": true}}));
    assert_eq!(machine.cuda_starts(), 2);
}

#[test]
fn an_edit_can_waive_the_self_test_of_its_own_rollout() {
    let machine = Machine::with_gpus(1);
    break_cuda(&machine);
    apply_with_self_test(&machine, "1").exited(1);
    machine.apply(&driver("1")).exited(0);
    assert_eq!(machine.cuda_starts(), 1);
}

#[test]
fn a_self_test_outlives_the_daemon_and_runs_again_after_a_power_cut() {
    let machine = Machine::with_gpus(1);
    machine.set_cuda_gpu(0, hangs());
    let daemon = machine.daemon();
    let _asking = machine.start("selftest --drain");
    let process = await_hang(&machine);
    drop(daemon);
    let daemon = machine.daemon();
    machine.await_waiting("the self-test to end");
    assert!(is_alive(process));

    machine.power_cycle(daemon);
    machine.set_cuda(json!({}));
    let _daemon = machine.daemon();
    await_result(&machine, "passed");
    machine.await_idle();
    assert_eq!(machine.cuda_starts(), 2);
}

#[test]
fn a_gpu_that_is_lost_under_the_load_fails_the_job_though_the_test_passed() {
    let machine = Machine::with_gpus(1);
    let xid = r#"echo '4,1,1000,-;NVRM: Xid (PCI:0000:1a:00): 79, pid=7' >> "$MACHINE/kmsg""#;
    machine.configure(json!({
        "maintenance": {"verifyTimeout": "1s"},
        "selfTest": {"commands": [{"name": "load", "command": ["sh", "-c", xid]}]},
    }));
    assert_mentions(&apply_with_self_test(&machine, "1").exited(1).stdout, &["Xid 79"]);
    await_result(&machine, "passed");
}

#[test]
fn a_repair_whose_self_test_cannot_tell_keeps_its_slot_until_an_operator_decides() {
    let machine = repairing_node();
    break_cuda(&machine);
    let daemon = machine.daemon();
    machine.log_xid(0, 79);
    let _daemon = machine.perform_reboot(1, daemon);
    let failed = json!({"holdsSlot": true, "job": {"failed": true}});
    machine.await_status(json!({"health": {"verdict": "ready"}, "maintenance": failed}));
    assert!(!is_quarantined(&machine));
    assert_mentions(&machine.run("selftest --drain").exited(2).stdout, &["the failed job"]);
    machine.run("accept").exited(0);
    machine.await_idle();
    assert_eq!((machine.reboots(), machine.cuda_starts()), (1, 1));
}

#[test]
fn a_reset_is_followed_by_a_self_test_too() {
    let machine = repairing_node();
    machine.configure(json!({"repair": {"resetCommand": ["true"]}}));
    let _daemon = machine.daemon();
    machine.log_xid(0, 48);
    await_result(&machine, "passed");
    machine.await_idle();
    assert_eq!(machine.reboots(), 0);
}

#[test]
fn a_job_and_a_foreground_self_test_never_overlap() {
    let machine = Machine::with_gpus(1);
    machine.set_cuda_gpu(0, hangs());
    let _daemon = machine.daemon();
    let test = machine.start("selftest");
    await_hang(&machine);
    machine.submit(&[package("p", &[], json!({"stages": {"apply": {"run": gated()}}}))]);
    machine.await_status(json!({"maintenance": {"waitingCode": "self_test", "holdsSlot": false}}));
    drop(test);
    machine.await_trace(1);
    assert_mentions(&self_test(&machine, 2).to_string(), &["the job of r is under way"]);
    assert_eq!(machine.cuda_starts(), 1);
}

#[test]
fn a_requested_self_test_waits_for_a_hold_and_abort_calls_it_off() {
    let machine = Machine::with_gpus(1);
    assert_mentions(&machine.run("selftest --drain").exited(2).stdout, &["daemon is not running"]);
    let _daemon = machine.daemon();
    machine.run("hold --until 1h --reason demo").exited(0);
    let waiting = machine.start("selftest --drain");
    machine.await_status(json!({"maintenance": {"waitingCode": "on_hold"}}));
    machine.run("abort").exited(0);
    assert_mentions(&waiting.finish().exited(2).stdout, &["called off"]);

    machine.run("hold --release").exited(0);
    machine.set_cuda_gpu(0, hangs());
    let running = machine.start("selftest --drain");
    let process = await_hang(&machine);
    machine.run("abort").exited(0);
    running.finish().exited(2);
    machine.await_idle();
    assert!(!is_alive(process) && !is_quarantined(&machine));
    assert_eq!(machine.cuda_starts(), 1);
}

#[test]
fn a_scheduled_self_test_waits_for_idle_gpus_and_then_for_its_interval() {
    let machine = Machine::with_gpus(2);
    machine.configure(json!({"selfTest": {"every": "7d"}, "health": {"interval": "200ms"}}));
    set_processes(&machine, 1, 1);
    let _daemon = machine.await_daemon(machine.start_on_own_clock("run"));
    assert_stays("none has run", A_WHILE, || machine.cuda_starts() == 0);
    set_processes(&machine, 1, 0);
    await_result(&machine, "passed");
    machine.await_idle();

    machine.set_clock(6 * 24);
    assert_stays("one has run", A_WHILE, || machine.cuda_starts() == 1);
    machine.set_cuda_gpu(0, slow());
    machine.set_clock(8 * 24);
    await_result(&machine, "failed");
    // A failure is not tested again until it passes.
    machine.set_clock(16 * 24);
    assert_stays("two have run", A_WHILE, || machine.cuda_starts() == 2);
    assert!(is_quarantined(&machine));
}
