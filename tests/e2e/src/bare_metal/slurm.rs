//! Draining and resuming a Slurm node, tested against a real slurmctld and slurmd.

use std::time::Duration;

use rig::{
    Dialect, LockServer, Machine, Process, Release, Slurm, assert_has, assert_mentions,
    assert_stays, built, package, wait_until,
};
use serde_json::json;

use super::{IN_SERVICE, add_switchable_fault, node, reboots};

on_both_releases!(
    after_xid_79_a_node_drains_waits_for_its_job_takes_a_slot_reboots_and_is_resumed,
    a_node_that_registers_before_its_fabric_is_up_stays_drained_until_it_is_verified,
    an_administrators_drain_is_never_touched_and_nothing_is_written_unread,
    a_findings_text_stays_one_argument_and_a_drain_taken_over_is_not_resumed,
    with_no_daemon_apply_drains_and_resumes_and_slurmd_runs_the_health_check,
    a_reboot_of_a_failed_job_that_is_cancelled_or_overtaken_leaves_the_node_in_service,
    a_storm_of_one_xid_costs_one_drain_and_does_not_hold_up_the_repair,
);

fn after_xid_79_a_node_drains_waits_for_its_job_takes_a_slot_reboots_and_is_resumed(
    release: Release,
) {
    let Some(mut slurm) = Slurm::start_release(release, "") else { return };
    let (machine, locks) = (node(&slurm), LockServer::start(Dialect::Airlock));
    locks.attach(&machine);
    machine.configure(json!({"repair": {"enabled": true}}));
    let daemon = machine.daemon();
    slurm.start_job();

    machine.log_xid(0, 79);
    slurm.await_node(&["ALLOCATED+DRAIN", "Reason=nodekeeper: gpu.xid on 0000:1a:00.0: Xid 79"]);
    let view = machine.await_waiting("the drain in Slurm: jobs on the node: 1");
    assert_has(&view, json!({"holdsSlot": false, "request": {"rollout": "self_repair"}}));
    assert!(locks.state().requests.is_empty());

    slurm.end_job();
    machine.await_trace(1);
    assert_eq!(locks.state().holder.as_deref(), Some("gpu-07"));
    assert_mentions(&slurm.scontrol(&["show", "job", "1"]).stdout, &["JobState=COMPLETED"]);
    // The agent starts before slurmd, so Slurm still has the registration from the previous boot.
    slurm.stop_node();
    machine.write("proc/uptime", "0.01 1.00\n");
    let _daemon = machine.perform_reboot(1, daemon);
    machine.await_waiting("slurmd to register");
    assert_mentions(&slurm.node(), &["IDLE+DRAIN"]);
    slurm.reboot_node();
    assert!(!slurm.await_node(IN_SERVICE).contains("Reason=nodekeeper"));
    machine.await_idle();
    assert_eq!((machine.trace(), locks.state().holder.clone()), (vec!["reboot".into()], None));
}

fn a_node_that_registers_before_its_fabric_is_up_stays_drained_until_it_is_verified(
    release: Release,
) {
    let Some(mut slurm) = Slurm::start_release(release, "ReturnToService=2") else { return };
    let machine = node(&slurm);
    machine.rdma_port("mlx5_0", 0x5e, 400);
    let daemon = machine.daemon();
    // A suspended job leaves the node looking idle.
    slurm.start_job();
    slurm.scontrol(&["suspend", "1"]).exited(0);
    machine.submit(&reboots());
    machine.await_waiting("jobs on the node: 1");
    assert_mentions(&slurm.node(), &["DRAIN", "Reason=nodekeeper: maintenance for r"]);
    assert!(machine.trace().is_empty());
    slurm.scontrol(&["resume", "1"]).exited(0);
    slurm.end_job();

    machine.await_trace(2);
    machine.power_cycle(daemon);
    machine.rdma_port("mlx5_0", 0x5e, 0);
    machine.write("proc/uptime", "20.00 1.00\n");
    slurm.reboot_node();
    let _daemon = machine.daemon();
    machine.await_waiting("the hardware to return");
    assert_mentions(&slurm.node(), &["DRAIN", "Reason=nodekeeper: maintenance for r"]);
    machine.rdma_port("mlx5_0", 0x5e, 400);
    machine.write("proc/uptime", "900.00 1.00\n");
    slurm.await_node(IN_SERVICE);
    machine.await_done();
}

fn an_administrators_drain_is_never_touched_and_nothing_is_written_unread(release: Release) {
    let Some(mut slurm) = Slurm::start_release(release, "") else { return };
    let machine = node(&slurm);
    add_switchable_fault(&machine);
    slurm.scontrol(&["update", "NodeName=gpu-07", "State=DRAIN", "Reason=RMA"]).exited(0);
    let daemon = machine.daemon();
    for (fault, code) in [("bad", 1), ("", 0)] {
        machine.write("fault", fault);
        wait_until("the verdict", || machine.run("slurm-check").code == Some(code));
    }
    machine.submit(&reboots());
    let daemon = machine.perform_reboot(1, daemon);
    machine.await_done();
    assert_mentions(&slurm.node(), &["IDLE+DRAIN", "Reason=RMA ["]);

    slurm.stop_controller();
    machine.write("fault", "bad");
    machine.await_waiting("Slurm to answer: scontrol failed");
    machine.submit(&[package("q", &["apply"], json!({"drain": true}))]);
    assert_has(
        &machine.await_waiting("the drain in Slurm: scontrol failed"),
        json!({"holdsSlot": false}),
    );
    slurm.start_controller();
    machine.await_trace(3);
    assert_mentions(&slurm.node(), &["+DRAIN", "Reason=RMA ["]);
    assert!(!daemon.stderr().contains("told Slurm"));
}

fn a_findings_text_stays_one_argument_and_a_drain_taken_over_is_not_resumed(release: Release) {
    let Some(slurm) = Slurm::start_release(release, "") else { return };
    let machine = node(&slurm);
    add_switchable_fault(&machine);
    let _daemon = machine.daemon();
    let text = "x State=RESUME Weight=9 $(touch pwned); 'a'";
    machine.write("fault", text);
    slurm.await_node(&[
        "IDLE+DRAIN",
        "Weight=1 ",
        &format!("Reason=nodekeeper: custom.site: {text} ["),
    ]);
    assert!(!machine.path("pwned").exists());

    slurm.scontrol(&["update", "NodeName=gpu-07", "State=RESUME"]).exited(0);
    slurm.await_node(&["IDLE+DRAIN", "Reason=nodekeeper: custom.site"]);
    machine.write("fault", "");
    slurm.await_node(IN_SERVICE);

    machine.write("fault", "bad");
    slurm.await_node(&["IDLE+DRAIN"]);
    slurm.scontrol(&["update", "NodeName=gpu-07", "State=DRAIN", "Reason=mine now"]).exited(0);
    machine.write("fault", "");
    machine.await_status(json!({"health": {"verdict": "ready"}}));
    machine.apply(&[package("q", &["apply"], json!({"drain": true}))]).exited(0);
    assert_mentions(&slurm.node(), &["IDLE+DRAIN", "Reason=mine now ["]);
}

fn with_no_daemon_apply_drains_and_resumes_and_slurmd_runs_the_health_check(release: Release) {
    let machine = Machine::with_gpus(2);
    let link = machine.path("nodekeeper-slurm-check");
    std::os::unix::fs::symlink(built("agent"), &link).unwrap();
    // slurmd passes on no environment, and this machine's config is not in the usual place.
    let script = r#"printf '#!/bin/sh\nFAKE_NVML=%s NODEKEEPER_CONFIG=%s exec %s\n' "$FAKE_NVML" "$NODEKEEPER_CONFIG" "$0" > check; chmod +x check"#;
    Process::start(machine.program("sh").args(["-ec", script]).arg(&link)).finish().exited(0);
    let conf =
        format!("HealthCheckProgram={}\nHealthCheckInterval=1", machine.path("check").display());
    // Until it is attached to this test's Slurm, the agent must not find one that is installed
    // here.
    machine.configure(json!({"slurm": {"binDir": "nowhere"}}));
    let Some(slurm) = Slurm::start_release(release, &conf) else { return };
    slurm.attach(&machine);

    machine.log_xid(1, 79);
    slurm.await_node(&["IDLE+DRAIN", "Reason=nodekeeper: gpu.xid on 0000:1b:00.0"]);
    machine.write("kmsg", "");
    slurm.await_node(IN_SERVICE);

    machine.remove("check");
    let drained = json!({"drain": true, "stages": {"apply": {"run": rig::gated()}}});
    machine.write_rollout(&[package("p", &[], drained)]);
    let apply = machine.start("apply -f rollout.yaml");
    machine.await_trace(1);
    assert_mentions(&slurm.node(), &["IDLE+DRAIN", "maintenance for r"]);
    machine.open_gate();
    apply.finish().exited(0);
    assert!(!slurm.node().contains("DRAIN"));
}

#[test]
fn a_node_whose_reason_slurm_has_overwritten_keeps_its_slot_until_it_is_resumed() {
    let Some(mut slurm) = Slurm::start_release(Release::V24_11, "") else { return };
    let (machine, locks) = (node(&slurm), LockServer::start(Dialect::Airlock));
    locks.attach(&machine);
    let daemon = machine.daemon();
    machine.submit(&reboots());
    machine.await_trace(2);
    machine.power_cycle(daemon);
    slurm.set_has_hardware(false);
    slurm.reboot_node();
    slurm.await_node(&["INVALID_REG", "Reason=gres/gpu count reported lower"]);

    let daemon = machine.daemon();
    let view = machine.await_waiting("refused slurmd's registration: gres/gpu count");
    assert_has(&view, json!({"holdsSlot": true, "waitingCode": "slurm_resume"}));
    assert_eq!(locks.state().holder.as_deref(), Some("gpu-07"));

    // The node was verified in an earlier boot, which says nothing about the next.
    machine.power_cycle(daemon);
    machine.set_gpus(1);
    slurm.set_has_hardware(true);
    slurm.reboot_node();
    let _daemon = machine.daemon();
    machine.await_status(json!({"maintenance": {"holdsSlot": true, "waitingCode": "hardware"}}));

    machine.set_gpus(2);
    slurm.await_node(IN_SERVICE);
    machine.await_done();
    assert_eq!((machine.reboots(), locks.state().holder.clone()), (1, None));
}

fn a_reboot_of_a_failed_job_that_is_cancelled_or_overtaken_leaves_the_node_in_service(
    release: Release,
) {
    let Some(slurm) = Slurm::start_release(release, "") else { return };
    let machine = node(&slurm);
    let mut daemon = machine.daemon();
    slurm.start_job();
    let fails = json!({"attempts": 1, "stages": {"apply": {"run": "false"}}});
    machine.submit(&[package("p", &[], fails)]);
    machine.await_package(json!({"failed": true}));

    for is_cancelled in [true, false] {
        machine.run("reboot --reason test").exited(0);
        slurm.await_node(&["ALLOCATED+DRAIN"]);
        if is_cancelled {
            machine.run("reboot --cancel").exited(0);
        } else {
            machine.power_cycle(daemon);
            daemon = machine.daemon();
        }
        machine.await_status(json!({"maintenance": {"waitingCode": "job_failed"}}));
        slurm.await_node(&["State=ALLOCATED "]);
    }
    assert_eq!(machine.reboots(), 0);
}

#[test]
fn a_drain_from_before_ours_stays_though_slurm_overwrites_its_reason() {
    let Some(mut slurm) = Slurm::start_release(Release::V24_11, "") else { return };
    let machine = node(&slurm);
    slurm.scontrol(&["update", "NodeName=gpu-07", "State=DRAIN", "Reason=RMA"]).exited(0);
    let daemon = machine.daemon();
    machine.submit(&reboots());
    machine.await_trace(2);
    machine.power_cycle(daemon);
    slurm.set_has_hardware(false);
    slurm.reboot_node();
    slurm.await_node(&["Reason=gres/gpu"]);
    slurm.set_has_hardware(true);
    slurm.reboot_node();
    wait_until("a valid registration", || !slurm.node().contains("INVALID_REG"));

    let _daemon = machine.daemon();
    machine.await_done();
    assert_mentions(&slurm.node(), &["IDLE+DRAIN"]);
}

fn a_storm_of_one_xid_costs_one_drain_and_does_not_hold_up_the_repair(release: Release) {
    let Some(slurm) = Slurm::start_release(release, "") else { return };
    let machine = node(&slurm);
    machine.configure(json!({"repair": {"enabled": true}}));
    let daemon = machine.daemon();
    machine.await_status(json!({"health": {"verdict": "ready"}}));
    slurm.reset_calls();

    // Each look logs the Xid again, so the storm lasts for as long as the wait.
    wait_until("the repair's reboot", || {
        machine.log_xid(0, 79);
        machine.reboots() == 1
    });
    assert_stays("the node has been drained once", Duration::from_secs(3), || {
        (0..5).for_each(|_| machine.log_xid(0, 79));
        daemon.stderr().matches("told Slurm").count() == 1
    });
    let calls = slurm.calls();
    assert!(calls["JOB_INFO"] < 10 && calls["NODE_INFO_SINGLE"] < 30, "{calls:?}");
}
