//! Slurm's own reboots and its power saving, beside our jobs and drains.

use std::time::Duration;

use rig::{
    Machine, Release, Slurm, assert_has, assert_mentions, assert_stays, package, wait_until,
};
use serde_json::{Value, json};

use super::{IN_SERVICE, add_switchable_fault, node, reboots};

on_both_releases!(
    no_step_starts_until_a_reboot_that_slurm_makes_is_over,
    a_step_that_needs_no_drain_waits_too_and_starts_when_the_reboot_is_cancelled,
    no_step_starts_on_a_node_that_is_powering_down,
    a_step_that_needs_no_drain_runs_before_slurmd_on_a_node_that_is_powering_up,
    a_pending_reboot_outlasts_our_resume,
    a_node_is_not_resumed_in_the_middle_of_slurms_reboot,
    the_doctor_names_power_saving_unless_this_node_is_spared,
);

fn flash(drain: bool) -> [Value; 1] {
    [package("flash", &["apply"], json!({"drain": drain, "ifKilled": "hold"}))]
}

#[track_caller]
fn assert_waits_for(machine: &Machine, flag: &str) {
    assert_has(&machine.await_waiting(flag), json!({"waitingCode": "slurm_power"}));
    assert_stays("no step has run", Duration::from_secs(1), || machine.trace().is_empty());
}

fn no_step_starts_until_a_reboot_that_slurm_makes_is_over(release: Release) {
    let Some(mut slurm) = Slurm::start_release(release, "") else { return };
    let machine = node(&slurm);
    let daemon = machine.daemon();
    slurm.start_job();
    slurm.scontrol(&["reboot", "ASAP", "gpu-07"]).exited(0);
    machine.submit(&flash(true));
    machine.await_waiting("jobs on the node: 1");
    slurm.end_job();
    assert_waits_for(&machine, "REBOOT_ISSUED");

    machine.power_cycle(daemon);
    slurm.reboot_node();
    let _daemon = machine.daemon();
    machine.await_done();
    assert_eq!((machine.trace().len(), &*slurm.state()), (1, "IDLE"));
}

fn a_step_that_needs_no_drain_waits_too_and_starts_when_the_reboot_is_cancelled(release: Release) {
    let Some(slurm) = Slurm::start_release(release, "") else { return };
    let machine = node(&slurm);
    let _daemon = machine.daemon();
    slurm.start_job();
    slurm.scontrol(&["reboot", "ASAP", "gpu-07"]).exited(0);
    machine.submit(&flash(false));
    assert_waits_for(&machine, "REBOOT_REQUESTED");
    slurm.scontrol(&["cancel_reboot", "gpu-07"]).exited(0);
    machine.await_done();
}

fn no_step_starts_on_a_node_that_is_powering_down(release: Release) {
    let conf = "SuspendTime=4\nSuspendTimeout=600";
    let Some(slurm) = Slurm::start_release(release, conf) else { return };
    let machine = node(&slurm);
    let _daemon = machine.daemon();
    slurm.await_node(&["POWERING_DOWN"]);
    machine.submit(&flash(true));
    assert_waits_for(&machine, "POWERING_DOWN");
}

fn a_step_that_needs_no_drain_runs_before_slurmd_on_a_node_that_is_powering_up(release: Release) {
    let conf = "SuspendTime=4\nSuspendTimeout=1\nResumeTimeout=600";
    let Some(mut slurm) = Slurm::start_release(release, conf) else { return };
    let machine = node(&slurm);
    slurm.stop_node();
    slurm.await_node(&["POWERED_DOWN"]);
    slurm.scontrol(&["update", "NodeName=gpu-07", "State=POWER_UP"]).exited(0);
    slurm.await_node(&["POWERING_UP"]);
    machine.apply(&flash(false)).exited(0);
    assert_mentions(&slurm.state(), &["POWERING_UP"]);
}

fn a_pending_reboot_outlasts_our_resume(release: Release) {
    let Some(slurm) = Slurm::start_release(release, "") else { return };
    let machine = node(&slurm);
    add_switchable_fault(&machine);
    let _daemon = machine.daemon();
    slurm.start_job();
    machine.write("fault", "bad");
    slurm.await_node(&["ALLOCATED+DRAIN"]);
    slurm.scontrol(&["reboot", "gpu-07"]).exited(0);

    machine.write("fault", "");
    wait_until("the resume", || !slurm.state().contains("DRAIN"));
    assert_mentions(&slurm.state(), &["REBOOT_REQUESTED"]);
    slurm.end_job();
    slurm.await_node(&["REBOOT_ISSUED"]);
}

fn a_node_is_not_resumed_in_the_middle_of_slurms_reboot(release: Release) {
    let Some(mut slurm) = Slurm::start_release(release, "") else { return };
    let machine = node(&slurm);
    let daemon = machine.daemon();
    machine.submit(&reboots());
    machine.await_trace(2);
    machine.power_cycle(daemon);
    slurm.scontrol(&["reboot", "gpu-07"]).exited(0);
    slurm.await_node(&["REBOOT_ISSUED"]);

    let daemon = machine.daemon();
    assert_has(&machine.await_waiting("REBOOT_ISSUED"), json!({"holdsSlot": true}));
    assert_mentions(&slurm.state(), &["DOWN", "DRAIN", "REBOOT_ISSUED"]);
    machine.power_cycle(daemon);
    slurm.reboot_node();
    let _daemon = machine.daemon();
    machine.await_done();
    slurm.await_node(IN_SERVICE);
}

fn the_doctor_names_power_saving_unless_this_node_is_spared(release: Release) {
    let mut cases = vec![
        ("", "ok", "does not switch"),
        ("SuspendTime=600", "problem", "SuspendTime is 10m"),
        ("PartitionName=saving Nodes=gpu-07 SuspendTime=1200", "problem", "SuspendTime is 20m"),
        ("SuspendTime=600\nSuspendExcNodes=gpu-[07]", "ok", "SuspendExcNodes"),
        ("SuspendTime=600\nSuspendExcNodes=gpu-07:1", "problem", "SuspendTime is 10m"),
        ("SuspendTime=600\nSuspendExcNodes=gpu-07:1,gpu-07", "ok", "SuspendExcNodes"),
        ("SuspendTime=600\nSuspendExcParts=all", "ok", "SuspendExcParts"),
    ];
    if release == Release::V24_11 {
        cases.push(("SuspendTime=600\nSuspendExcStates=down,drain", "ok", "SuspendExcStates"));
    }
    for (conf, outcome, seen) in cases {
        let Some(slurm) = Slurm::start_release(release, conf) else { return };
        let report = node(&slurm).run("doctor -o json").json();
        let mut rows = report["checks"].as_array().unwrap().iter();
        let row = rows.find(|row| row["check"] == "slurm.power_saving").unwrap();
        assert_eq!(row["outcome"], outcome, "{conf}: {row}");
        assert_mentions(row["seen"].as_str().unwrap(), &[seen]);
    }
}
