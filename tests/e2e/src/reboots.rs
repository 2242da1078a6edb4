//! Planned and unexpected reboots, and the verification that follows.

use nix::sys::signal::Signal;
use rig::{
    Machine, Process, TRACE, assert_has, assert_mentions, gated, gpu_address, has, merge, package,
    rollout,
};
use serde_json::{Value, json};

fn rebooting(extra: Value) -> [Value; 1] {
    let mut package =
        package("a", &["apply", "postInterrupt"], json!({"interrupt": {"type": "reboot"}}));
    merge(&mut package, extra);
    [package]
}

const ONE_REBOOT: [&str; 3] = ["a apply", "reboot", "a post-interrupt"];

/// Starts a daemon and a job, and returns once the reboot command has run.
fn about_to_reboot(machine: &Machine, extra: Value) -> Process {
    let daemon = machine.daemon();
    machine.submit(&rebooting(extra));
    machine.await_trace(2);
    daemon
}

/// Sets a reboot command that adds a line to the trace, and then runs the shell code `ending`.
fn reboot_command(machine: &Machine, ending: &str, retry_after: &str) {
    let script = format!("echo reboot >> \"$MACHINE/trace\"; {ending}");
    machine.configure(json!({"maintenance": {"rebootCommand": ["sh", "-c", script], "rebootRetryAfter": retry_after}}));
}

#[test]
fn a_reboot_that_kills_the_agent_completes_once_with_no_failure() {
    for death in [Signal::SIGTERM, Signal::SIGKILL] {
        let machine = Machine::new();
        let daemon = about_to_reboot(&machine, json!({}));
        rig::signal(daemon.pid(), death);
        machine.await_status(json!({"daemon": "stopped", "maintenance": {
            "holdsSlot": true,
            "waitingFor": "the host to reboot",
            "waitingCode": "reboot",
            "packages": [{"stage": "interrupt", "state": "in_progress"}],
        }}));
        machine.power_cycle(daemon);
        let _daemon = machine.daemon();
        machine.await_done();
        assert_eq!(machine.trace(), ONE_REBOOT);
        assert!(!has(&machine.history(), &json!([{"state": "erroring"}])));
    }
}

/// Each way for the reboot command to end, with the package state that the agent then records.
fn endings() -> [(&'static str, Value); 4] {
    [
        ("exit 0", json!({"state": "in_progress"})),
        ("exit 1", json!({"state": "erroring", "reason": "exit"})),
        ("kill -9 $$", json!({"state": "erroring", "reason": "killed"})),
        ("kill -9 $PPID", json!({"state": "in_progress"})),
    ]
}

#[test]
fn however_the_command_ends_a_new_boot_id_completes_the_reboot() {
    for (ending, recorded) in endings() {
        let machine = Machine::new();
        reboot_command(&machine, ending, "10m");
        let daemon = about_to_reboot(&machine, json!({"attempts": 1}));
        assert_has(
            &machine.await_package(recorded),
            json!({"holdsSlot": true, "job": {"failed": false}}),
        );
        machine.power_cycle(daemon);
        let _daemon = machine.daemon();
        machine.await_done();
        assert_eq!(machine.trace(), ONE_REBOOT);
    }
}

#[test]
fn with_the_same_boot_id_it_is_asked_again_then_fails_and_a_late_boot_still_counts() {
    for (ending, _) in endings() {
        let machine = Machine::new();
        reboot_command(&machine, ending, "200ms");
        let daemon = about_to_reboot(&machine, json!({"attempts": 2}));
        assert_has(
            &machine.await_package(json!({"stage": "interrupt", "failed": true})),
            json!({"holdsSlot": true}),
        );
        machine.power_cycle(daemon);
        let _daemon = machine.daemon();
        machine.await_done();
        assert_eq!(machine.trace(), ["a apply", "reboot", "reboot", "a post-interrupt"]);
    }
}

#[test]
fn a_restart_in_the_same_boot_completes_nothing() {
    let machine = Machine::new();
    drop(about_to_reboot(&machine, json!({})));
    let _daemon = machine.daemon();
    machine.await_status(json!({"health": {"verdict": "ready"}, "maintenance": {
        "holdsSlot": true,
        "waitingFor": "the host to reboot",
        "waitingCode": "reboot",
        "packages": [{"stage": "interrupt", "state": "in_progress"}],
    }}));
    assert_eq!(machine.trace(), ["a apply", "reboot"]);
}

#[test]
fn the_same_command_resumes_after_the_reboot() {
    let machine = Machine::new();
    machine.write_rollout(&rebooting(json!({})));
    let apply = machine.start("apply -f rollout.yaml --allow-interrupt");
    machine.await_trace(2);
    machine.power_cycle(apply);
    machine.run("apply -f rollout.yaml").exited(0);
    assert_eq!(machine.trace(), ONE_REBOOT);
}

#[test]
fn the_built_in_commands_refuse_a_made_up_machine() {
    for interrupt in [json!({"type": "reboot"}), json!({"type": "service", "services": ["x"]})] {
        let machine = Machine::new();
        // If the guard were broken, this fake `systemctl` would run, not the real one.
        machine.set_systemd_state("running");
        machine.edit_json("config.yaml", |config| {
            config["maintenance"] = json!({"rebootRetryAfter": "100ms"});
        });
        let failed = machine
            .apply(&[package("a", &[], json!({"attempts": 1, "interrupt": interrupt}))])
            .exited(1);
        assert_mentions(&failed.stdout, &["not a real procfs"]);
        assert!(machine.trace().is_empty());
    }
}

#[test]
fn a_missing_gpu_fails_verify_by_name_and_its_return_completes_it() {
    let machine = Machine::with_gpus(8);
    machine.configure(
        json!({"health": {"interval": "200ms"}, "maintenance": {"verifyTimeout": "500ms"}}),
    );
    machine.power_cycle(about_to_reboot(&machine, json!({})));
    machine.set_gpus(7);
    let _daemon = machine.daemon();
    let failed =
        machine.await_package(json!({"stage": "verify", "reason": "hardware", "failed": true}));
    assert_has(&failed, json!({"holdsSlot": true}));
    assert_mentions(&failed["packages"][0]["detail"].to_string(), &[&gpu_address(7)]);
    machine.set_gpus(8);
    machine.await_done();
    assert_eq!(machine.trace(), ONE_REBOOT);
}

/// A job whose one step runs `script` in the machine's folder.
fn altering(machine: &Machine, script: &str) -> Value {
    machine.configure(json!({"maintenance": {"verifyTimeout": "200ms"}}));
    let run = format!("cd \"$MACHINE\"; {script}");
    package("a", &[], json!({"stages": {"apply": {"run": run}}}))
}

#[test]
fn verify_notices_each_kind_of_loss() {
    let port = "sys/class/infiniband/mlx5_0/ports/1";
    let cases = [
        (format!("echo '1: DOWN' > {port}/state"), "mlx5_0 port 1 is down or missing"),
        (format!("echo '200 Gb/sec' > {port}/rate"), "runs at 200 Gb/s, and ran at 400 Gb/s"),
        (r#"sed -i 's/"lanes":16/"lanes":8/' nvml.json"#.into(), "8 PCIe lanes"),
        (r"sed -i 's/1,1]/0,0]/' nvml.json".into(), "0 NVLinks up, and had 2"),
        ("rm libnvidia-ml.so.1".into(), "missing from NVML"),
        (r#"sed -i 's/"pci"/"ecc":1,"pci"/' nvml.json"#.into(), "uncorrectable ECC"),
    ];
    for (script, loss) in cases {
        let machine = Machine::with_gpus(1);
        machine.patch_gpu(0, json!({"nvlinks": [1, 1], "values": {"lanes": 16}}));
        machine.rdma_port("mlx5_0", 0x5e, 400);
        assert_mentions(&machine.apply(&[altering(&machine, &script)]).exited(1).stdout, &[loss]);
        machine.await_package(json!({"stage": "verify", "reason": "hardware", "failed": true}));
    }
}

#[test]
fn an_older_fault_and_a_renamed_device_pass_verify() {
    let machine = Machine::with_gpus(2);
    machine.patch_gpu(1, json!({"ecc": 1}));
    machine.rdma_port("mlx5_0", 0x5e, 400);
    let rename = "mv sys/class/infiniband/mlx5_0 sys/class/infiniband/ibp94s0";
    assert_mentions(
        &machine.apply(&[altering(&machine, rename)]).exited(0).stdout,
        &["gpu-07: not ready"],
    );
}

#[test]
fn a_takeover_is_verified_against_the_first_baseline_unless_it_verifies_checks_only() {
    let machine = Machine::new();
    machine.rdma_port("mlx5_0", 0x5e, 400);
    machine.apply(&[altering(&machine, "rm -r sys/class/infiniband")]).exited(1);
    let packages = [package("a", &["apply"], json!({"version": "2"}))];
    machine.apply(&packages).exited(1);

    let mut accepting = rollout("r", &packages);
    accepting["spec"]["verify"] = "checks".into();
    machine.write("rollout.yaml", accepting.to_string());
    machine.run("apply -f rollout.yaml").exited(0);
    machine.await_done();
    assert_eq!(machine.trace(), ["a apply"]);
}

#[test]
fn a_node_that_returns_with_maintenance_disabled_gives_its_slot_back() {
    let machine = Machine::with_gpus(1);
    machine.power_cycle(about_to_reboot(&machine, json!({})));
    machine.configure(json!({"maintenance": {"enabled": false}}));
    let _daemon = machine.daemon();
    machine.await_done();
}

#[test]
fn after_a_power_cut_finished_stages_are_checked_and_redone_if_lost() {
    let machine = Machine::new();
    let writes = |name: &str| {
        let (run, check) =
            (format!("{TRACE}; touch \"$MACHINE/{name}\""), format!("test -e \"$MACHINE/{name}\""));
        package(name, &["config"], json!({"stages": {"apply": {"run": run, "check": check}}}))
    };
    let daemon = machine.daemon();
    machine.submit(&[
        writes("kept"),
        writes("lost"),
        package("last", &[], json!({"stages": {"apply": {"run": gated()}}})),
    ]);
    machine.await_trace(5);
    machine.power_cycle(daemon);
    machine.remove("lost");
    let again = ["lost apply", "lost config", "last apply"];
    machine.open_gate();
    let _daemon = machine.daemon();
    machine.await_done();
    assert_eq!(machine.trace(), [&["kept apply", "kept config"][..], &again, &again].concat());
}

#[test]
fn a_third_unexpected_boot_fails_the_job() {
    let machine = Machine::new();
    let mut daemon = machine.daemon();
    // Each boot hits another stage, so no stage is killed three times.
    let once =
        format!("[ -e \"$NODEKEEPER_STAGE\" ] && exit 0; touch \"$NODEKEEPER_STAGE\"\n{}", gated());
    let stages =
        json!({"apply": {"run": once}, "config": {"run": once}, "postInterrupt": {"run": once}});
    machine.submit(&[package("a", &[], json!({"stages": stages}))]);
    for boots in 1..=3 {
        machine.await_trace(boots);
        machine.power_cycle(daemon);
        daemon = machine.daemon();
    }
    let failed =
        json!({"reason": "killed", "failed": true, "detail": "the host booted 3 times unasked"});
    assert_has(&machine.await_package(failed), json!({"holdsSlot": true}));
    machine.run("retry").exited(0);
    machine.await_done();
}

#[test]
fn an_old_fault_does_not_suppress_a_worse_or_a_different_one() {
    let machine = Machine::new();
    let check = json!({"name": "site", "command": ["sh", "-c", "test -e \"$MACHINE/broken\" && exit 1; exit 2"]});
    machine.configure(json!({"health": {"custom": [check]}}));
    machine.apply(&[altering(&machine, "touch broken")]).exited(1);

    let machine = Machine::with_gpus(1);
    let line = |sequence, code| format!("4,{sequence},1,-;NVRM: Xid (PCI:0000:1a:00): {code}, x");
    machine.write("kmsg", line(1, 48) + "\n");
    // The step waits until the agent has the line, so that verify cannot come first.
    let script = format!(
        "echo '{}' >> kmsg; until grep -q 'xid.: 79' state/hardware.json; do sleep 0.05; done",
        line(2, 79)
    );
    assert_mentions(&machine.apply(&[altering(&machine, &script)]).exited(1).stdout, &["Xid 79"]);
}

#[test]
fn no_baseline_is_taken_while_links_settle() {
    let machine = Machine::new();
    machine.configure(json!({"health": {"interval": "100ms", "expect": {"rdmaPorts": 1}}}));
    machine.write("proc/uptime", "30.00 1.00\n");
    let _daemon = machine.daemon();
    machine.submit(&[package("a", &["apply"], json!({}))]);
    machine.await_status(
        json!({"maintenance": {"holdsSlot": false, "waitingFor": "links to settle after boot", "waitingCode": "links_settling"}}),
    );
    machine.rdma_port("mlx5_0", 0x5e, 400);
    machine.await_done();
}

#[test]
fn a_port_that_no_longer_reports_its_rate_is_a_loss() {
    let machine = Machine::new();
    machine.rdma_port("mlx5_0", 0x5e, 400);
    let daemon = machine.daemon();
    machine.submit(&[package("p", &[], json!({"interrupt": {"type": "reboot"}}))]);
    machine.await_trace(1);
    machine.remove("sys/class/infiniband/mlx5_0/ports/1/rate");
    let _daemon = machine.perform_reboot(1, daemon);
    assert_has(&machine.await_waiting("no longer reports its rate"), json!({"holdsSlot": true}));

    machine.rdma_port("mlx5_0", 0x5e, 400);
    machine.await_done();
}

#[test]
fn a_reading_that_the_driver_no_longer_supports_is_a_loss() {
    let readings = json!({"nvlinks": vec![1; 18], "values": {"lanes": 16, "maxLanes": 16}});
    let cases = [
        (json!({"nvlinks": []}), "no longer reports its NVLinks, and had 18"),
        (json!({"values": {"lanes": null}}), "no longer reports its PCIe lanes, and had 16"),
    ];
    for (unsupported, loss) in cases {
        let machine = Machine::with_gpus(1);
        machine.patch_gpu(0, readings.clone());
        let daemon = machine.daemon();
        machine.submit(&[package("p", &[], json!({"interrupt": {"type": "reboot"}}))]);
        machine.await_trace(1);
        machine.patch_gpu(0, unsupported);
        machine.edit_json("nvml.json", |scenario| {
            let values = scenario["gpus"][0]["values"].as_object_mut().unwrap();
            values.retain(|_, value| !value.is_null());
        });
        let _daemon = machine.perform_reboot(1, daemon);
        assert_has(&machine.await_waiting(loss), json!({"holdsSlot": true}));

        machine.patch_gpu(0, readings.clone());
        machine.await_done();
    }
}

#[test]
fn systemctl_is_told_to_make_a_full_reboot() {
    let machine = Machine::new();
    let note =
        r#"echo "$SYSTEMCTL_SKIP_AUTO_KEXEC $SYSTEMCTL_SKIP_AUTO_SOFT_REBOOT" >> "$MACHINE/trace""#;
    reboot_command(&machine, note, "10m");
    let _daemon = about_to_reboot(&machine, json!({"stages": {"apply": {"run": note}}}));
    machine.await_trace(3);
    assert_eq!(machine.trace(), ["1 1", "reboot", "1 1"]);
}
