//! Self-tests on a host that Slurm schedules.

use rig::{
    Machine, Process, Release, Slurm, assert_mentions, assert_stays, built, is_alive, wait_until,
};
use serde_json::json;

use super::{A_WHILE, await_hang, await_result, hangs, self_test, slow};

on_both_releases!(a_self_test_waits_for_the_drain_and_its_result_decides_the_resume);

fn a_self_test_waits_for_the_drain_and_its_result_decides_the_resume(release: Release) {
    let Some(slurm) = Slurm::start_release(release, "") else { return };
    let machine = Machine::with_gpus(2);
    slurm.attach(&machine);
    slurm.start_job();
    let _daemon = machine.daemon();
    machine.set_cuda_gpu(0, slow());
    let test = machine.start("selftest --drain");
    slurm.await_node(&["DRAIN", "maintenance for self_test"]);
    assert_stays("it waits for the job", A_WHILE, || machine.cuda_starts() == 0);
    slurm.end_job();
    test.finish().exited(1);
    slurm.await_node(&["DRAIN", "quarantined: the self-test failed"]);

    machine.set_cuda(json!({}));
    machine.run("selftest --drain").exited(0);
    wait_until("the resume", || slurm.state() == "IDLE");
}

#[test]
fn a_scheduled_self_test_leaves_a_node_that_has_a_job() {
    let Some(slurm) = Slurm::start("") else { return };
    let machine = Machine::with_gpus(1);
    slurm.attach(&machine);
    machine.configure(json!({"selfTest": {"every": "7d"}, "health": {"interval": "200ms"}}));
    slurm.start_job();
    let _daemon = machine.await_daemon(machine.start_on_own_clock("run"));
    wait_until("it to be called off", || machine.run("history").stdout.contains("node is in use"));
    machine.await_idle();
    assert!(!slurm.state().contains("DRAIN"));
    assert_eq!(machine.cuda_starts(), 0);

    slurm.end_job();
    wait_until("the job to end", || slurm.state() == "IDLE");
    machine.set_clock(2);
    await_result(&machine, "passed");
}

#[test]
fn a_prolog_ends_a_foreground_self_test_before_its_job_starts() {
    let machine = Machine::with_gpus(1);
    machine.set_cuda_gpu(0, hangs());
    let test = machine.start("selftest");
    let process = await_hang(&machine);
    let mut prolog = machine.program(built("agent"));
    prolog.arg("slurm-check").env("SLURM_SCRIPT_CONTEXT", "prolog_slurmd");
    Process::start(&mut prolog).finish().exited(0);
    assert_mentions(&test.finish().exited(2).stdout, &["Slurm is starting a job"]);
    wait_until("the CUDA process to end", || !is_alive(process));
    machine.set_cuda(json!({}));
    self_test(&machine, 0);
}

#[test]
fn with_no_daemon_a_failure_drains_the_node_all_the_same() {
    let Some(slurm) = Slurm::start("") else { return };
    let machine = Machine::with_gpus(2);
    slurm.attach(&machine);
    machine.set_cuda_gpu(0, slow());
    self_test(&machine, 1);
    assert_mentions(&slurm.node(), &["DRAIN", "the self-test failed"]);
}
