//! Nothing on the host stalls the daemon, and it blames the hardware for nothing of its own doing.

use std::fs::File;
use std::time::Duration;

use nix::sys::signal::Signal;
use nix::sys::stat::Mode;
use nix::unistd::mkfifo;
use rig::{
    Machine, Process, assert_has, assert_mentions, assert_stays, built, gated, needs, needs_mounts,
    package, signal, wait_until,
};
use serde_json::json;

/// The code that NVML gives while the library and the loaded module differ.
const VERSION_MISMATCH: u32 = 18;

#[test]
fn a_file_of_the_loader_that_blocks_stalls_neither_status_nor_a_stop() {
    let machine = Machine::with_gpus(1);
    let health = json!({"nvmlLibrary": null, "timeout": "1s", "interval": "200ms"});
    machine.configure(json!({"host": {"root": "host"}, "health": health}));
    machine.write("host/etc/ld.so.conf.d/first.conf", "");
    mkfifo(&machine.path("host/etc/ld.so.conf.d/gpu.conf"), Mode::S_IRWXU).unwrap();
    let daemon = machine.daemon();

    wait_until("the cause", || machine.run("status").stdout.contains("ld.so.conf"));
    assert_has(&machine.status(), json!({"health": {"verdict": "unknown"}}));
    machine.check(2);
    daemon.end_with(Signal::SIGTERM).exited(0);
}

/// Starts the daemon with a FUSE mount on each folder that nothing answers, as with an NFS server that
/// is down. Each waiter needs its own, since FUSE lets no signal end a wait behind another lookup.
fn daemon_with_dead_mounts(machine: &Machine, folders: &[&str]) -> Option<Process> {
    if !(needs_mounts() && needs("FUSE", std::path::Path::new("/dev/fuse").exists())) {
        return None;
    }
    let script = r#"for folder; do
            mkdir -p $folder; exec 9<>/dev/fuse
            mount -i -t fuse -o fd=9,rootmode=40000,user_id=0,group_id=0 dead $folder
            sleep 200 >/dev/null 2>&1 & echo $! > $folder.pid
        done
        exec "$0" run 9>&-"#;
    let mut command = machine.program("unshare");
    command.args(["--mount", "sh", "-ec", script]).arg(built("agent")).args(folders);
    Some(machine.await_daemon(Process::start(&mut command)))
}

fn end_dead_mounts(machine: &Machine, folders: &[&str]) {
    for folder in folders {
        signal(machine.pid(&format!("{folder}.pid")), Signal::SIGKILL);
    }
}

#[test]
fn a_folder_of_the_loader_on_a_dead_mount_stalls_neither_status_nor_a_stop() {
    let machine = Machine::with_gpus(1);
    let health = json!({"nvmlLibrary": null, "timeout": "1s", "interval": "200ms"});
    machine.configure(json!({"host": {"root": "host"}, "health": health}));
    machine.write("host/etc/ld.so.conf.d/gpu.conf", "/nfs/lib\n");
    let Some(daemon) = daemon_with_dead_mounts(&machine, &["host/nfs"]) else { return };

    wait_until("the cause", || machine.run("status").stdout.contains("ld.so.conf"));
    daemon.end_with(Signal::SIGTERM).exited(0);
    end_dead_mounts(&machine, &["host/nfs"]);
}

#[test]
fn a_sentinel_or_a_program_on_a_dead_mount_stalls_neither_status_nor_a_restart() {
    let machine = Machine::new();
    let check = json!({"name": "site", "command": [machine.path("tools/check")], "timeout": "1s"});
    let sentinel = json!({"sentinel": machine.path("flags/reboot-required"), "interval": "200ms"});
    machine.configure(json!({"health": {"custom": [check]}, "rebootRequired": sentinel}));
    let Some(daemon) = daemon_with_dead_mounts(&machine, &["tools", "flags"]) else { return };

    wait_until("the timeout", || machine.run("status").stdout.contains("timed out after 1s"));
    daemon.end_with(Signal::SIGTERM).exited(0);
    let _outside_the_mounts = machine.daemon();
    end_dead_mounts(&machine, &["tools", "flags"]);
}

#[test]
fn a_driver_that_a_job_has_half_replaced_is_not_a_fault() {
    let machine = Machine::with_gpus(1);
    machine.configure(json!({"health": {"interval": "100ms"}, "repair": {"enabled": true}}));
    let daemon = machine.daemon();
    let extra = json!({"interrupt": {"type": "reboot"}, "stages": {"apply": {"run": gated()}}});
    machine.submit(&[package("driver", &[], extra)]);
    machine.await_trace(1);
    machine.set_nvml_calls(json!({"init": {"fail": VERSION_MISMATCH}}));
    let starts = machine.nvml_starts();
    machine.open_gate();

    machine.await_waiting("the host to reboot");
    assert_stays("the probes are paused", Duration::from_secs(2), || {
        machine.nvml_starts() == starts
    });
    let status = machine.status();
    assert_has(
        &status,
        json!({"health": {"verdict": "unknown", "findings": [{"check": "gpu.paused"}]}}),
    );
    assert!(status["maintenance"]["needsPerson"].is_null());

    machine.power_cycle(daemon);
    machine.set_nvml_calls(json!({}));
    let _daemon = machine.daemon();
    machine.await_done();
    machine.await_status(json!({"health": {"verdict": "ready"}}));
}

#[test]
fn another_holder_of_the_nvml_lock_makes_the_node_unknown_and_starts_no_repair() {
    let machine = Machine::with_gpus(1);
    let health = json!({"interval": "100ms", "timeout": "2s"});
    machine.configure(json!({"health": health, "repair": {"enabled": true}}));
    let _daemon = machine.daemon();
    machine.await_status(json!({"health": {"verdict": "ready"}}));

    let lock = File::open(machine.path("state/nvml.lock")).unwrap();
    lock.lock().unwrap();
    let status = machine.await_status(json!({"health": {"verdict": "unknown"}}));
    assert_mentions(&status["health"].to_string(), &["another process holds", "nvml.lock"]);
    drop(lock);
    machine.await_status(json!({"health": {"verdict": "ready"}}));
    assert!(machine.trace().is_empty() && machine.status()["maintenance"]["request"].is_null());
}

#[test]
fn a_check_that_is_suspended_does_not_keep_the_nvml_lock() {
    let machine = Machine::with_gpus(1);
    machine.configure(json!({"health": {"timeout": "10m"}}));
    machine.write("state/nvml.lock", "");
    machine.set_nvml_calls(json!({"init": "hang"}));
    let check = machine.start("check");
    wait_until("NVML to start", || machine.nvml_starts() == 1);
    signal(check.pid(), Signal::SIGSTOP);
    signal(machine.pid("nvml.json.starts"), Signal::SIGKILL);

    machine.set_nvml_calls(json!({}));
    machine.check(0);
}
