//! The state folder: damage, full disks, secrets and the lock.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rig::{
    Machine, Process, assert_has, assert_mentions, built, gated, needs_mounts, package, repository,
    wait_until,
};
use serde_json::json;

#[test]
fn a_corrupt_or_newer_journal_stops_maintenance_but_not_probes_until_it_is_set_aside() {
    let cases = [
        ("{\"version\": 1, \"insta", "is corrupt"),
        ("", "is corrupt"),
        ("{\"version\": 99}", "too new"),
    ];
    for (journal, cause) in cases {
        let machine = Machine::with_gpus(1);
        machine.write("state/journal.json", journal);
        let packages = [package("a", &["apply"], json!({}))];
        let explained = [cause, "journal.json", "agent reset-journal"];
        assert_mentions(&machine.apply(&packages).exited(1).stderr, &explained);
        assert_mentions(&machine.run("status").stdout, &explained);

        let _daemon = machine.daemon();
        let status = machine.await_status(
            json!({"health": {"verdict": "ready"}, "maintenance": {"holdsSlot": true}}),
        );
        assert_mentions(&status["maintenance"]["waitingFor"].to_string(), &explained);
        machine.apply(&packages).exited(1);
        assert_eq!(
            (machine.read("state/journal.json"), machine.trace().len()),
            (journal.into(), 0)
        );

        let aside = machine.run("reset-journal -o json").exited(0).json();
        let kept = Path::new(aside["folder"].as_str().unwrap()).join("journal.json");
        assert_eq!(fs::read_to_string(kept).unwrap(), journal);
        machine.apply(&packages).exited(0);
        assert_mentions(&machine.run("reset-journal").exited(1).stderr, &["the journal is fine"]);
    }
}

#[test]
fn no_step_starts_while_the_journal_cannot_be_written() {
    let machine = Machine::new();
    let _daemon = machine.daemon();
    machine.submit(&[package("a", &["config"], json!({"stages": {"apply": {"run": gated()}}}))]);
    machine.await_trace(1);
    let before = machine.read("state/journal.json");
    fs::create_dir(machine.path("state/journal.json.new")).unwrap();
    machine.open_gate();
    wait_until("the cause", || machine.run("status").stdout.contains("cannot write"));
    assert_eq!((machine.read("state/journal.json"), machine.trace().len()), (before, 1));

    machine.remove("state/journal.json.new");
    machine.await_done();
    assert_eq!(machine.trace(), ["a apply", "a config"]);
}

#[test]
fn on_a_full_or_read_only_disk_nothing_starts_and_the_cause_is_named() {
    if !needs_mounts() {
        return;
    }
    let cases = [
        ("cat /dev/zero > state/filler || true", "No space left"),
        ("mount -o remount,ro state", "Read-only"),
    ];
    for (break_disk, cause) in cases {
        let machine = Machine::new();
        machine.write_rollout(&[package("a", &["apply"], json!({}))]);
        let script = format!(
            r#"mkdir state; mount -t tmpfs -o size=256k,mode=755 none state
            "$0" apply -f rollout.yaml; cp state/journal.json before.json; {break_disk}; exec "$0" run"#
        );
        let mut command = machine.program("unshare");
        let daemon =
            Process::start(command.args(["--mount", "sh", "-ec", &script]).arg(built("agent")));
        let daemon = machine.await_daemon(daemon);
        assert_mentions(
            &machine.apply(&[package("b", &["apply"], json!({}))]).exited(1).stderr,
            &[cause],
        );
        machine.await_status(json!({"health": {"verdict": "ready"}}));
        let journal =
            format!("/proc/{}/root{}", daemon.pid(), machine.path("state/journal.json").display());
        assert_eq!(fs::read_to_string(journal).unwrap(), machine.read("before.json"));
        assert_eq!(machine.trace(), ["a apply"]);
    }
}

/// The text of every file under `path` that other users can read.
fn public_text(path: &Path) -> String {
    let metadata = fs::metadata(path).unwrap();
    match metadata.permissions().mode() & 0o077 {
        0 => String::new(),
        _ if metadata.is_dir() => {
            fs::read_dir(path).unwrap().map(|entry| public_text(&entry.unwrap().path())).collect()
        }
        _ => fs::read_to_string(path).unwrap(),
    }
}

#[test]
fn secrets_are_in_no_report_and_no_public_file() {
    let machine = Machine::new();
    let daemon = machine.daemon();
    let leak = json!({"apply": {"run": "echo $TOKEN; echo $TOKEN > out; false"}});
    let secrets = json!({"env": {"TOKEN": "hunter2"}, "config": {"key": "hunter2"}, "attempts": 1, "stages": leak});
    machine.apply(&[package("a", &[], secrets)]).exited(1);
    let public = public_text(&machine.path("state"));
    assert_mentions(&public, &["erroring"]);
    let reports =
        ["status", "status -o json", "history -o json", "apply -f rollout.yaml --dry-run -o json"];
    for text in reports
        .map(|command| machine.run(command).stdout)
        .into_iter()
        .chain([public, daemon.stderr()])
    {
        assert!(!text.contains("hunter2"), "{text}");
    }
}

#[test]
fn a_second_agent_says_who_holds_the_lock() {
    let machine = Machine::new();
    let daemon = machine.daemon();
    assert_mentions(&machine.run("run").exited(1).stderr, &[&format!("process {}", daemon.pid())]);
    assert_has(&machine.status(), json!({"daemon": "running"}));
}

#[test]
fn a_config_or_state_folder_that_others_can_write_is_refused() {
    for (name, mode) in [("config.yaml", 0o646), ("state", 0o757), ("state", 0o1777), ("", 0o777)] {
        let machine = Machine::new();
        fs::create_dir(machine.path("state")).unwrap();
        machine.chmod(name, mode);
        assert_mentions(
            &machine.run("run").exited(64).stderr,
            &["other users can write", name, "chmod go-w"],
        );
    }
}

#[test]
fn a_torn_line_of_history_costs_only_itself() {
    let machine = Machine::new();
    machine.write("state/history.jsonl", "{\"version\":1,\"at\":");
    machine.apply(&[package("a", &["apply"], json!({}))]).exited(0);
    assert_has(&machine.history()[0], json!({"message": "applied r"}));
    assert_eq!(machine.run("history a -n 2").exited(0).stdout.lines().count(), 3);
}

/// The fixture is a state folder in the middle of a reboot. Every later agent must finish its job.
#[test]
fn a_version_1_state_folder_resumes() {
    let machine = Machine::with_gpus(2);
    machine.rdma_port("mlx5_0", 0x5e, 400);
    machine.nic("eth0", 3, "up");
    for gpu in 0..2 {
        machine.patch_gpu(gpu, json!({"values": {"lanes": 16, "maxLanes": 16}}));
    }
    for name in ["journal.json", "history.jsonl", "rollouts/1.json", "rollouts/2.json"] {
        let fixture = repository().join("tests/fixtures/state-v1").join(name);
        machine.write(&format!("state/{name}"), fs::read(fixture).unwrap());
    }
    machine.write("proc/sys/kernel/random/boot_id", "a later boot\n");
    let _daemon = machine.daemon();
    machine.await_done();
    assert_eq!(machine.trace(), ["driver post-interrupt"]);
    machine.await_package(json!({"name": "tools", "version": "1", "state": "complete"}));
    assert_has(&machine.history()[0], json!({"rollout": "base", "message": "planned"}));
}

#[test]
fn a_disk_that_fills_during_a_step_is_named_and_the_result_is_not_lost() {
    if !needs_mounts() {
        return;
    }
    let machine = Machine::new();
    let script = r#"mkdir state; mount -t tmpfs -o size=512k,mode=755 none state; exec "$0" run"#;
    let mut command = machine.program("unshare");
    let daemon = Process::start(command.args(["--mount", "sh", "-ec", script]).arg(built("agent")));
    let daemon = machine.await_daemon(daemon);
    let run =
        format!("{}; cat /dev/zero > \"$MACHINE/state/filler\" 2>/dev/null || true", rig::TRACE);
    machine.submit(&[package("p", &[], json!({"stages": {"apply": {"run": run}}}))]);

    let view = machine.await_waiting("No space left");
    assert_has(&view, json!({"waitingCode": "host_error", "holdsSlot": true}));
    assert_mentions(&view["waitingFor"].to_string(), &["the disk of", "state"]);

    let filler = machine.path("state/filler");
    fs::remove_file(format!("/proc/{}/root{}", daemon.pid(), filler.display())).unwrap();
    machine.await_done();
    assert_eq!(machine.trace(), ["p apply"]);
}
