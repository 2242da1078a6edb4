//! When a node counts as back in Slurm, and which drains are ours to lift.

use std::time::Duration;

use rig::{
    Dialect, LockServer, Machine, Release, Slurm, assert_has, assert_mentions, assert_stays, gated,
    package, wait_until,
};
use serde_json::json;

use super::{IN_SERVICE, add_switchable_fault, node, reboots};

on_both_releases!(
    the_slot_is_kept_until_slurmd_has_registered_after_the_resume,
    a_reason_that_is_left_over_does_not_make_a_later_crash_ours,
    a_drain_for_a_fault_stays_ours_through_a_refused_registration,
    a_failed_epilog_keeps_the_node_out_only_if_it_drains_the_node_itself,
);

fn the_slot_is_kept_until_slurmd_has_registered_after_the_resume(release: Release) {
    let Some(mut slurm) = Slurm::start_release(release, "") else { return };
    let (machine, locks) = (node(&slurm), LockServer::start(Dialect::Airlock));
    locks.attach(&machine);
    let _daemon = machine.daemon();
    let gated = json!({"drain": true, "stages": {"apply": {"run": gated()}}});
    machine.submit(&[package("p", &[], gated)]);
    machine.await_trace(1);
    // slurmctld does not notice this before it asks slurmd to register.
    slurm.stop_node();
    machine.open_gate();
    let view = machine.await_waiting("resumed, and slurmd has yet to register");
    assert_has(&view, json!({"holdsSlot": true, "waitingCode": "slurm_resume"}));

    slurm.set_has_hardware(false);
    slurm.restart_node();
    assert_has(&machine.await_waiting("refused slurmd's registration"), json!({"holdsSlot": true}));
    assert_eq!(locks.state().holder.as_deref(), Some("gpu-07"));
    slurm.set_has_hardware(true);
    slurm.restart_node();
    machine.await_done();
    assert_eq!((&*slurm.state(), locks.state().holder.clone()), ("IDLE", None));
}

fn a_reason_that_is_left_over_does_not_make_a_later_crash_ours(release: Release) {
    for is_resumed_by_us in [true, false] {
        let Some(mut slurm) = Slurm::start_release(release, "") else { return };
        let machine = node(&slurm);
        if is_resumed_by_us {
            machine.apply(&[package("p", &["apply"], json!({"drain": true}))]).exited(0);
        } else {
            let reason = "Reason=nodekeeper: maintenance for r";
            slurm.scontrol(&["update", "NodeName=gpu-07", "State=DRAIN", reason]).exited(0);
            slurm.scontrol(&["update", "NodeName=gpu-07", "State=RESUME"]).exited(0);
        }
        let keeps_reason = slurm.await_node(IN_SERVICE).contains("Reason=");
        assert_eq!(keeps_reason, release == Release::V24_11);
        let daemon = machine.daemon();
        assert_is_left_alone(&machine, &slurm, "IDLE");

        machine.power_cycle(daemon);
        slurm.reboot_node();
        slurm.await_node(&["State=DOWN "]);
        let _daemon = machine.daemon();
        assert_is_left_alone(&machine, &slurm, "DOWN");
    }
}

#[track_caller]
fn assert_is_left_alone(machine: &Machine, slurm: &Slurm, state: &str) {
    machine.await_status(json!({"health": {"verdict": "ready"}}));
    assert_stays("the node is left alone", Duration::from_secs(2), || {
        slurm.state() == state && machine.status()["maintenance"]["waitingFor"].is_null()
    });
}

fn a_drain_for_a_fault_stays_ours_through_a_refused_registration(release: Release) {
    let Some(mut slurm) = Slurm::start_release(release, "") else { return };
    let machine = node(&slurm);
    add_switchable_fault(&machine);
    machine.write("fault", "bad");
    let daemon = machine.daemon();
    wait_until("the journal", || machine.read("state/journal.json").contains("slurmFaultDrain"));
    machine.power_cycle(daemon);
    slurm.set_has_hardware(false);
    slurm.reboot_node();
    let is_overwritten = slurm.await_node(&["INVALID_REG"]).contains("Reason=gres/gpu");
    assert_eq!(is_overwritten, release == Release::V24_11);

    machine.write("fault", "");
    let _daemon = machine.daemon();
    machine.await_waiting("refused slurmd's registration");
    slurm.set_has_hardware(true);
    slurm.restart_node();
    slurm.await_node(IN_SERVICE);
    wait_until("the journal", || !machine.read("state/journal.json").contains("slurmFaultDrain"));
}

/// Slurm records a failed Epilog nowhere on a node that is drained already, nor on the job.
fn a_failed_epilog_keeps_the_node_out_only_if_it_drains_the_node_itself(release: Release) {
    for drains_itself in [false, true] {
        let scripts = Machine::new();
        let epilog = scripts.path("epilog").display().to_string();
        // A link, since a file that we had open for writing could not be run.
        std::os::unix::fs::symlink("/bin/false", &epilog).unwrap();
        let Some(slurm) = Slurm::start_release(release, &format!("Epilog={epilog}")) else {
            return;
        };
        if drains_itself {
            scripts.remove("epilog");
            let drain = "update NodeName=$SLURMD_NODENAME State=DRAIN Reason='Epilog error'";
            slurm.install_script(&epilog, &format!("scontrol {drain}; exit 1"));
        }
        let machine = node(&slurm);
        let daemon = machine.daemon();
        slurm.start_job();
        machine.submit(&reboots());
        machine.await_waiting("jobs on the node: 1");
        slurm.end_job();
        machine.await_trace(2);
        let shown = slurm.node() + &slurm.scontrol(&["show", "job", "1"]).stdout;
        assert_mentions(&slurm.controller_log(), &["epilog error on gpu-07"]);
        assert_eq!(shown.contains("Epilog"), drains_itself, "{shown}");

        let _daemon = machine.perform_reboot(1, daemon);
        machine.await_done();
        assert_eq!(slurm.state(), if drains_itself { "IDLE+DRAIN" } else { "IDLE" });
    }
}
