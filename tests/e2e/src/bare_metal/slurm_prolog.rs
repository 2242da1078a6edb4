//! `agent slurm-check` as the Prolog and the Epilog of real jobs.
//!
//! A daemon that knows Slurm drains a faulty node before a job can be sent there. So most tests give
//! the daemon no Slurm, which leaves the node in service as it is in the moment after a fault.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use rig::{
    Machine, Process, Release, Slurm, assert_mentions, built, gated, package, signal, wait_until,
};
use serde_json::json;

use super::{IN_SERVICE, add_switchable_fault, node, prolog, run_prolog};

on_both_releases!(
    a_job_runs_with_no_call_to_slurm_unless_the_node_is_known_to_be_faulty,
    a_job_for_a_faulty_node_is_requeued_and_runs_once_our_drain_is_lifted,
    with_slurms_defaults_a_refused_job_is_held,
    slurms_own_drain_is_lifted_only_if_our_prolog_caused_it,
    an_epilog_drains_a_node_that_failed_during_its_job,
    a_node_that_is_resumed_in_quarantine_or_maintenance_takes_no_job,
);

const OUR_DRAIN: &[&str] = &["IDLE+DRAIN", "Reason=nodekeeper: custom.site: bad"];
const REQUEUED: &[&str] = &["JobState=PENDING", "Restarts=1"];
const COMPLETED: &[&str] = &["JobState=COMPLETED"];
/// Slurm reads only the last `SchedulerParameters`.
const NO_HOLD: &str = "SchedulerParameters=batch_sched_delay=0,nohold_on_prolog_fail";

/// Starts a Slurm whose Prolog and Epilog run the agent's link, and a daemon that has no `slurm`.
fn start(release: Release, settings: &str) -> Option<(Slurm, Machine, Process)> {
    let machine = Machine::with_gpus(2);
    std::os::unix::fs::symlink(built("agent"), machine.path("nodekeeper-slurm-check")).unwrap();
    // The script adds only the path of the config, which is not in the usual place.
    let script = r#"#!/bin/sh
        cd "${0%/*}"
        [ ! -e site-fails ] || exit 1
        NODEKEEPER_CONFIG=config.yaml ./nodekeeper-slurm-check >>output 2>&1
        code=$?
        echo "$SLURM_SCRIPT_CONTEXT $code" >>exits
        exit $code"#;
    machine.write_script("script", script);
    let script = machine.path("script").display().to_string();
    let conf = format!("Prolog={script}\nEpilog={script}\n{settings}");
    let slurm = Slurm::start_release(release, &conf)?;
    add_switchable_fault(&machine);
    let daemon = machine.daemon();
    machine.await_status(json!({"health": {"verdict": "ready"}}));
    slurm.attach(&machine);
    Some((slurm, machine, daemon))
}

fn break_node(machine: &Machine) {
    machine.write("fault", "bad");
    machine.await_status(json!({"health": {"verdict": "not_ready"}}));
}

/// Starts a daemon that has `slurm`, on a node whose fault has gone.
fn recover(machine: &Machine, daemon: Process) -> Process {
    daemon.end_with(Signal::SIGTERM);
    machine.write("fault", "");
    machine.daemon()
}

/// Submits a job, and waits until the Prolog has refused it.
#[track_caller]
fn submit_refused_job(slurm: &Slurm) -> String {
    let job = slurm.submit_job();
    slurm.await_job(&job, REQUEUED);
    assert!(!slurm.has_run(&job));
    job
}

fn resume(slurm: &Slurm) {
    slurm.scontrol(&["update", "NodeName=gpu-07", "State=RESUME"]).exited(0);
}

fn a_job_runs_with_no_call_to_slurm_unless_the_node_is_known_to_be_faulty(release: Release) {
    let Some((slurm, machine, daemon)) = start(release, "") else { return };
    let run_job = |verdict: &str| {
        machine.write("exits", "");
        machine.write("output", "");
        slurm.reset_calls();
        let job = slurm.submit_job();
        wait_until("the Epilog", || machine.read("exits").contains("epilog"));
        assert_eq!(machine.read("exits"), "prolog_slurmd 0\nepilog_slurmd 0\n");
        assert!(machine.read("output").starts_with(verdict), "{}", machine.read("output"));
        assert!(slurm.has_run(&job));
        let calls = slurm.calls();
        let is_ours = |kind: &str| kind.contains("NODE") || kind.contains("PARTITION");
        assert!(calls.iter().all(|(kind, count)| *count == 0 || !is_ours(kind)), "{calls:?}");
        slurm.await_node(IN_SERVICE);
    };
    run_job("ready");

    daemon.end_with(Signal::SIGTERM);
    run_job("unknown: the daemon does not answer");

    let unknown = json!({"name": "site", "command": ["sh", "-c", "echo unsure; exit 2"]});
    machine.edit_json("config.yaml", |config| {
        config["health"]["custom"] = json!([unknown]);
        config.as_object_mut().unwrap().remove("slurm");
    });
    let daemon = machine.daemon();
    slurm.attach(&machine);
    wait_until("the check", || machine.run("status").stdout.contains("unsure"));
    run_job("unknown: unsure");

    signal(daemon.pid(), Signal::SIGSTOP);
    run_job("unknown: the daemon does not answer");
    machine.write("config.yaml", "misspelt: true");
    run_job("The node is left as it is");
}

fn a_job_for_a_faulty_node_is_requeued_and_runs_once_our_drain_is_lifted(release: Release) {
    for flags in ["", "PrologFlags=Alloc"] {
        let Some((slurm, machine, daemon)) = start(release, &format!("{NO_HOLD}\n{flags}")) else {
            return;
        };
        break_node(&machine);
        let job = submit_refused_job(&slurm);
        slurm.await_node(OUR_DRAIN);

        let _daemon = recover(&machine, daemon);
        slurm.await_node(IN_SERVICE);
        // Slurm delays a requeued job by two minutes.
        slurm.scontrol(&["update", &format!("JobId={job}"), "StartTime=now"]).exited(0);
        slurm.await_job(&job, COMPLETED);
        assert!(slurm.has_run(&job));
    }
}

fn with_slurms_defaults_a_refused_job_is_held(release: Release) {
    let Some((slurm, machine, _daemon)) = start(release, "") else { return };
    break_node(&machine);
    let job = submit_refused_job(&slurm);
    slurm.await_job(&job, &["Priority=0 ", "launch_failed_requeued_held"]);
    slurm.await_node(OUR_DRAIN);
}

fn slurms_own_drain_is_lifted_only_if_our_prolog_caused_it(release: Release) {
    let Some((slurm, machine, daemon)) = start(release, "") else { return };
    machine.configure(json!({"slurm": {"binDir": "nowhere"}}));
    break_node(&machine);
    submit_refused_job(&slurm);
    slurm.await_node(&["IDLE+DRAIN", "Reason=Prolog error"]);
    slurm.attach(&machine);
    let daemon = recover(&machine, daemon);
    slurm.await_node(IN_SERVICE);
    wait_until("the record to go", || !machine.path("state/prolog-refused").exists());

    machine.write("site-fails", "");
    submit_refused_job(&slurm);
    slurm.await_node(&["IDLE+DRAIN"]);
    daemon.end_with(Signal::SIGTERM);
    machine.run("slurm-check").exited(0);
    assert_eq!(slurm.state(), "IDLE+DRAIN");
}

fn an_epilog_drains_a_node_that_failed_during_its_job(release: Release) {
    let Some((slurm, machine, daemon)) = start(release, "") else { return };
    slurm.start_job();
    let next = slurm.submit_job();
    break_node(&machine);
    slurm.end_job();
    slurm.await_node(OUR_DRAIN);
    slurm.await_job("1", COMPLETED);
    assert_eq!(machine.read("exits"), "prolog_slurmd 0\nepilog_slurmd 0\n");
    slurm.await_job(&next, &["JobState=PENDING", "Restarts=0"]);

    let _daemon = recover(&machine, daemon);
    slurm.await_job(&next, COMPLETED);
}

fn a_node_that_is_resumed_in_quarantine_or_maintenance_takes_no_job(release: Release) {
    let Some((slurm, machine, daemon)) = start(release, "") else { return };
    daemon.end_with(Signal::SIGTERM);
    machine.run("quarantine --reason RMA").exited(0);
    resume(&slurm);
    submit_refused_job(&slurm);
    slurm.await_node(&["IDLE+DRAIN", "Reason=nodekeeper: quarantined by"]);
    machine.run("release").exited(0);
    slurm.await_node(IN_SERVICE);

    let daemon = machine.daemon();
    let drained = json!({"drain": true, "stages": {"apply": {"run": gated()}}});
    machine.submit(&[package("p", &[], drained)]);
    machine.await_trace(1);
    daemon.end_with(Signal::SIGTERM);
    resume(&slurm);
    submit_refused_job(&slurm);
    slurm.await_node(&["IDLE+DRAIN", "Reason=nodekeeper: maintenance for r"]);
    machine.open_gate();
    let _daemon = machine.daemon();
    slurm.await_node(IN_SERVICE);
}

#[test]
fn a_prolog_refuses_its_job_in_time_when_slurm_hangs() {
    let machine = Machine::with_gpus(2);
    add_switchable_fault(&machine);
    let _daemon = machine.daemon();
    machine.write("source", "#!/bin/sh\nexec sleep 60\n");
    Process::start(machine.program("install").args(["-D", "source", "hung/sinfo"]))
        .finish()
        .exited(0);
    machine.configure(json!({"slurm": {"binDir": "hung"}}));
    break_node(&machine);
    let start = Instant::now();
    assert_mentions(&run_prolog(&machine).exited(1).stderr, &["Slurm did not answer within 3s"]);
    assert!(start.elapsed() < Duration::from_secs(10));
    assert!(machine.path("state/prolog-refused").exists());
}

#[test]
fn a_prolog_leaves_an_administrators_drain_as_it_is() {
    let Some(slurm) = Slurm::start("") else { return };
    let machine = node(&slurm);
    add_switchable_fault(&machine);
    slurm.scontrol(&["update", "NodeName=gpu-07", "State=DRAIN", "Reason=RMA"]).exited(0);
    let _daemon = machine.daemon();
    break_node(&machine);
    run_prolog(&machine).exited(1);
    assert_mentions(&slurm.node(), &["IDLE+DRAIN", "Reason=RMA ["]);
    assert!(!machine.path("state/prolog-refused").exists());
}

/// With `--nocapture` this also prints how long one Prolog takes.
#[test]
fn the_prologs_of_a_job_array_all_get_the_daemons_verdict() {
    let machine = Machine::with_gpus(8);
    let _daemon = machine.daemon();
    machine.await_status(json!({"health": {"verdict": "ready"}}));
    let time_one = |_| {
        let start = Instant::now();
        assert_eq!(prolog(&machine).output().unwrap().stdout, b"ready\n");
        start.elapsed()
    };
    let mut times: Vec<_> = (0..200).map(time_one).collect();
    times.sort_unstable();
    println!("a Prolog takes {:.1?} (median), {:.1?} (99th percentile)", times[99], times[197]);

    let at_once: Vec<_> = (0..64).map(|_| Process::start(&mut prolog(&machine))).collect();
    for process in at_once {
        assert_eq!(process.finish().exited(0).stdout, "ready\n");
    }
}
