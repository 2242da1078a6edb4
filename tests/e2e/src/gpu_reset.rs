//! The built-in GPU reset, against a stand-in for `nvidia-smi`.

use std::fs;

use nix::sys::signal::Signal;
use rig::{
    Machine, Process, assert_has, assert_mentions, built, gpu_address, needs_mounts, signal,
    wait_until,
};
use serde_json::json;

/// Refuses a reset as the real one does, with exit code 255: while persistence mode is on, while a
/// process has the GPU open, and if an NVLink peer is not named. The state is in the folder `smi`. It
/// uses only what is built into the shell, so that it also runs under `chroot`.
const NVIDIA_SMI: &str = r#"#!/bin/sh
cd "$MACHINE/smi" || exit 9
for gpus; do :; done
refuse() { printf 'The following GPUs could not be reset:\n  GPU %s: %s\n' "$1" "$2"; exit 255; }
case $1 in
--query-gpu=persistence_mode) read -r mode < "$gpus" || exit 6; echo "$mode" ;;
-pm) if [ "$2" = 1 ]; then echo Enabled; else echo Disabled; fi > "$gpus"; echo 'All done.' ;;
--gpu-reset)
    [ -d /sys/bus ] || exit 3
    IFS=,
    for gpu in $gpus; do
        read -r mode < "$gpu" || exit 6
        [ "$mode" = Disabled ] && [ ! -e "$gpu.open" ] || refuse "$gpu" 'In use by another client'
    done
    if [ -e peers ]; then read -r peers < peers; [ "$gpus" = "$peers" ] || exit 255; fi
    if [ -e slow ]; then echo $PPID > reset.pid; rm slow; exec sleep 60; fi
    echo "reset $gpus" >> ../trace ;;
*) exit 2 ;;
esac
"#;

/// A node with repair enabled, whose first two GPUs of three have persistence mode on.
fn node_with(program: &str) -> Machine {
    let machine = Machine::with_gpus(3);
    machine.configure(json!({"repair": {"enabled": true}, "health": {"interval": "300ms"}}));
    machine.write_script(program, NVIDIA_SMI);
    for (index, mode) in MODES.iter().enumerate() {
        machine.write(&format!("smi/{}", gpu_address(index)), mode);
    }
    machine
}

const MODES: [&str; 3] = ["Enabled\n", "Enabled\n", "Disabled\n"];

fn node() -> Machine {
    node_with("bin/nvidia-smi")
}

fn modes(machine: &Machine) -> [String; 3] {
    [0, 1, 2].map(|index| machine.read(&format!("smi/{}", gpu_address(index))))
}

#[track_caller]
fn assert_repaired_by_reset(machine: &Machine, gpus: &str) {
    machine.await_trace(1);
    assert_eq!(machine.trace(), [format!("reset {gpus}")], "{}", machine.run("logs").stdout);
    machine.await_idle();
    assert_has(&machine.status(), json!({"health": {"verdict": "ready"}}));
    assert_eq!(modes(machine), MODES);
}

/// The process that is waiting for a reset which does not end.
fn await_slow_reset(machine: &Machine) -> u32 {
    wait_until("the reset to start", || !machine.path("smi/slow").exists());
    assert_eq!(modes(machine)[1], "Disabled\n");
    machine.pid("smi/reset.pid")
}

#[test]
fn persistence_mode_is_off_for_the_reset_and_then_as_it_was() {
    let machine = node();
    machine.log_xid(1, 48);
    machine.log_xid(2, 48);
    let _daemon = machine.daemon();
    assert_repaired_by_reset(&machine, "0000:1b:00.0,0000:1c:00.0");
}

#[test]
fn a_refused_reset_names_the_holders_of_that_gpu_and_becomes_a_reboot() {
    let machine = node();
    machine.write("smi/0000:1b:00.0.open", "");
    machine.write("proc/driver/nvidia/gpus/0000:1b:00.0/information", "Device Minor: \t 5\n");
    for (pid, name, file) in [(40, "nv-hostengine", "/dev/nvidia5"), (41, "other", "/dev/nvidia1")]
    {
        machine.write(&format!("proc/{pid}/comm"), name);
        machine.link(&format!("proc/{pid}/fd/3"), file);
    }
    machine.log_xid(1, 48);
    let _daemon = machine.daemon();
    machine.await_trace(1);
    assert_eq!(machine.trace(), ["reboot"]);
    assert_eq!(modes(&machine), MODES);
    let history = machine.run("history").stdout;
    assert_mentions(&history, &["held open by nv-hostengine (40):", "exited with 255"]);
}

#[test]
fn a_step_that_is_killed_runs_again_and_switches_persistence_mode_back_on() {
    let machine = node();
    machine.write("smi/slow", "");
    machine.log_xid(1, 48);
    let _daemon = machine.daemon();
    signal(await_slow_reset(&machine), Signal::SIGKILL);
    assert_repaired_by_reset(&machine, "0000:1b:00.0");
}

#[test]
fn an_aborted_reset_switches_persistence_mode_back_on() {
    let machine = node();
    machine.write("smi/slow", "");
    machine.log_xid(1, 48);
    let _daemon = machine.daemon();
    await_slow_reset(&machine);
    machine.run("abort").exited(0);
    wait_until("persistence mode to be on", || modes(&machine) == MODES);
}

#[test]
fn nvlink_peers_are_named_only_before_ampere_and_never_to_a_sites_own_command() {
    const VOLTA: u32 = 5;
    const AMPERE: u32 = 7;
    let (alone, pair) = ("0000:1b:00.0", "0000:1a:00.0,0000:1b:00.0");
    let own = json!(["sh", "-c", r#"echo reset "$0" >> "$MACHINE/trace""#]);
    for (architecture, command, named) in
        [(VOLTA, None, pair), (AMPERE, None, alone), (VOLTA, Some(own), alone)]
    {
        let machine = node();
        for (index, link) in [1, 1, 0].into_iter().enumerate() {
            let values = json!({"architecture": architecture});
            machine.patch_gpu(index, json!({"nvlinks": [link], "values": values}));
        }
        machine.write("smi/peers", format!("{named}\n"));
        if let Some(command) = command {
            machine.configure(json!({"repair": {"resetCommand": command}}));
        }
        machine.log_xid(1, 48);
        let _daemon = machine.daemon();
        assert_repaired_by_reset(&machine, named);
    }
}

#[test]
fn the_gpu_operators_program_runs_in_its_own_root_with_sysfs() {
    if !needs_mounts() {
        return;
    }
    let machine = node_with("driver/usr/bin/nvidia-smi");
    fs::create_dir(machine.path("driver/sys")).unwrap();
    // Only in this mount namespace is `driver` a root that has a shell.
    let script = r#"for folder in /bin /lib /lib64 "$MACHINE"; do
            if [ -d "$folder" ]; then mkdir -p "driver$folder"; mount --bind "$folder" "driver$folder"; fi
        done
        mount -t tmpfs run /run; mkdir /run/nvidia; ln -s "$MACHINE/driver" /run/nvidia/driver
        exec "$0" run"#;
    let mut command = machine.program("unshare");
    command.args(["--mount", "--propagation=private", "sh", "-ec", script]).arg(built("agent"));
    machine.log_xid(1, 48);
    let daemon = machine.await_daemon(Process::start(&mut command));
    assert_repaired_by_reset(&machine, "0000:1b:00.0");
    let mounts = fs::read_to_string(format!("/proc/{}/mounts", daemon.pid())).unwrap();
    assert!(!mounts.contains("driver/sys"), "{mounts}");
}

#[test]
fn the_printed_advice_works() {
    let machine = node();
    machine.configure(json!({"repair": {"enabled": false}}));
    machine.log_xid(1, 48);
    let _daemon = machine.daemon();
    machine.await_status(json!({"health": {"verdict": "not_ready"}}));
    let status = machine.run("status").stdout;
    for command in status.split('`').filter_map(|part| part.strip_prefix("agent ")) {
        machine.run(command).exited(0);
    }
    assert_repaired_by_reset(&machine, "0000:1b:00.0");
}

#[test]
fn a_reset_by_hand_keeps_probes_off_and_cleans_up_when_it_is_interrupted() {
    let machine = node();
    machine.write("state/nvml.lock", "");
    machine.write("smi/slow", "");
    let reset = machine.start("reset-gpu 0000:1b:00.0");
    await_slow_reset(&machine);
    assert!(fs::File::open(machine.path("state/nvml.lock")).unwrap().try_lock().is_err());
    reset.end_with(Signal::SIGINT).exited(1);
    assert_eq!(modes(&machine), MODES);
}

#[test]
fn a_made_up_machine_resets_nothing_by_hand_without_a_stand_in() {
    let refusal = Machine::with_gpus(1).run("reset-gpu ffff:ff:00.0").exited(1);
    assert_mentions(&refusal.stderr, &["not a real procfs"]);
}
