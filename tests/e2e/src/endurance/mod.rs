//! Long or heavy use must not make the daemon grow.
//! `docs/contribute/long-runs.md` has the long form.

mod footprint;
mod heap;
mod leaks;
mod stalled_clients;

use std::time::Duration;

use nix::sys::signal::Signal;
use rig::{
    Machine, assert_mentions, children, descriptors, is_alive, package, peak_kib, set_timeout,
    setting, signal, wait_until,
};
use serde_json::{Value, json};

use footprint::disk_kib;

fn applying(name: &str, script: &str) -> [Value; 1] {
    [package(
        name,
        &[],
        json!({"timeout": "1h", "attempts": 1, "stages": {"apply": {"run": script}}}),
    )]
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
    machine.await_status(json!({"daemon": "running", "maintenance": running}));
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

/// glibc reserves 64 MiB for each arena but the first, and forbids access to the part not yet used.
#[test]
fn the_daemons_threads_share_one_malloc_arena() {
    let machine = Machine::with_gpus(1);
    let daemon = machine.daemon();
    machine.await_status(json!({"health": {"verdict": "ready"}}));
    let maps = std::fs::read_to_string(format!("/proc/{}/maps", daemon.pid())).unwrap();
    let is_arena = |line: &str| {
        let (start, end) = line.split_once(" ---p ")?.0.split_once('-')?;
        let address = |hex| u64::from_str_radix(hex, 16).unwrap();
        Some(address(end) - address(start) > 32 << 20)
    };
    assert!(!maps.lines().any(|line| is_arena(line) == Some(true)), "{maps}");
}
