//! Long or heavy use must not make the daemon grow. `docs/performance.md` has the long runs.

mod footprint;
mod stalled_clients;

use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::rig::{
    Machine, assert_has, assert_mentions, children, descriptors, is_alive, package, peak_kib,
    set_timeout, setting, signal, status_figure, wait_until,
};
use footprint::{Footprint, disk_kib};

fn applying(name: &str, script: &str) -> [Value; 1] {
    [package(
        name,
        &[],
        json!({"timeout": "1h", "attempts": 1, "stages": {"apply": {"run": script}}}),
    )]
}

#[test]
fn probe_passes_leave_nothing_behind() {
    let passes = setting("ENDURANCE_PASSES", 200);
    let machine = Machine::with_gpus(2);
    machine.rdma_port("mlx5_0", 0x5e, 400);
    machine.write("sys/class/infiniband/mlx5_0/ports/1/counters/symbol_error", "0\n");
    machine.configure(json!({"health": {"interval": "1ms"}}));
    let daemon = machine.daemon();
    set_timeout(Duration::from_secs(90 + passes as u64 / 10));
    let await_passes = |count| {
        let until = machine.nvml_starts() + count;
        wait_until("probe passes", || machine.nvml_starts() >= until);
    };
    await_passes(50);
    let before = Footprint::of(&machine, &daemon);
    await_passes(passes);
    before.assert_no_growth(&machine, &daemon, &format!("{passes} passes"));
    machine.await_status(json!({"health": {"verdict": "ready"}}));
}

#[test]
fn jobs_leave_nothing_behind() {
    // Enough jobs for the number of stored steps to reach its limit.
    const WARM_UP: usize = 20;
    let jobs = setting("ENDURANCE_JOBS", 10);
    let machine = Machine::with_gpus(1);
    let daemon = machine.daemon();
    let run_job = |number: usize| {
        let stage = json!({"check": "echo fine"});
        let extra =
            json!({"version": number.to_string(), "stages": {"apply": stage, "config": stage}});
        machine
            .apply(&["a", "b", "c", "d", "e"].map(|name| package(name, &[], extra.clone())))
            .exited(0);
    };
    (0..WARM_UP).for_each(run_job);
    let before = Footprint::of(&machine, &daemon);
    (WARM_UP..WARM_UP + jobs).for_each(run_job);
    before.assert_no_growth(&machine, &daemon, &format!("{jobs} jobs"));
}

#[test]
fn the_code_that_only_starts_the_daemon_does_not_stay_resident() {
    let machine = Machine::new();
    let daemon = machine.daemon();
    wait_until("a fifth of its memory to be let go", || {
        status_figure(daemon.pid(), "VmRSS") < peak_kib(daemon.pid()) / 5 * 4
    });
    machine.apply(&applying("a", "true")).exited(0);
}

#[test]
fn a_step_that_floods_its_output_bloats_and_blocks_nothing() {
    let megabytes = setting("ENDURANCE_OUTPUT_MB", 100);
    let machine = Machine::with_gpus(1);
    let daemon = machine.daemon();
    machine.apply(&applying("quiet", "true")).exited(0);
    let before = peak_kib(daemon.pid());
    let peak = r#"awk '/VmHWM/ {print $2}' /proc/$PPID/status >> "$MACHINE/trace""#;
    // The flood goes on until the daemon has been seen to answer in the middle of it.
    let flood = format!(
        r#"{peak}
        yes | head -c {megabytes}MB
        until [ -e "$MACHINE/gate" ]; do yes | head -c 1MB; done
        echo the end
        {peak}"#
    );
    machine.submit(&applying("loud", &flood));
    machine.await_trace(1);
    let running = json!({"packages": [{"name": "loud", "state": "in_progress"}]});
    assert_has(&machine.status(), json!({"daemon": "running", "maintenance": running}));
    machine.open_gate();
    set_timeout(Duration::from_secs(90 + megabytes as u64 / 10));
    machine.await_done();

    let peaks: Vec<u64> = machine.trace().iter().map(|line| line.parse().unwrap()).collect();
    let (supervisor, daemon) =
        (peaks[1].saturating_sub(peaks[0]), peak_kib(daemon.pid()).saturating_sub(before));
    let disk = disk_kib(&machine.path("state"));
    println!(
        "{megabytes} MB of output: supervisor +{supervisor} KiB, daemon +{daemon} KiB, disk {disk} KiB"
    );
    assert!(supervisor < 4096 && daemon < 4096 && disk < 512);
    assert_mentions(&machine.run("logs loud").exited(0).stdout, &["the end"]);
}

#[test]
fn a_daemon_that_a_step_forks_holds_nothing_of_ours() {
    let machine = Machine::with_gpus(1);
    machine.configure(json!({"listen": "127.0.0.1:0"}));
    let daemon = machine.daemon();
    let script = r#"(setsid sh -c 'echo $$ >> "$MACHINE/trace"; exec sleep 300' &)"#;
    machine.apply(&applying("a", script)).exited(0);
    machine.await_trace(1);
    let forked = machine.pid("trace");
    // If the forked process had inherited our lock or a listener, the next agent could not start.
    for held in descriptors(forked) {
        let is_socket = held.to_str().unwrap().starts_with("socket:");
        let is_ours = is_socket && !descriptors(std::process::id()).contains(&held);
        assert!(!is_ours && !held.starts_with(machine.path("state")), "the fork has {held:?}");
    }
    wait_until("every child to be reaped", || children(daemon.pid()).is_empty());

    drop(daemon);
    let _daemon = machine.daemon();
    machine.apply(&applying("b", "false")).exited(1);
    assert!(is_alive(forked), "clearing up after a failed step ended what another had started");
    signal(forked, Signal::SIGKILL);
}
