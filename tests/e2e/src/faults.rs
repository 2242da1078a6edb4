//! The fault record, `agent faults` and repeats, across restarts and boots.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use rig::{
    Machine, Process, assert_has, assert_mentions, assert_stays, assert_valid_metrics, gpu_address,
    has, http, repository, wait_for, wait_until,
};
use serde_json::{Value, json};

const FILE: &str = "state/faults.json";
/// Of the GPU with index 1.
const SERIAL: &str = "1650923000002";
const UUID: &str = "GPU-00000000-0000-0000-0000-000000000002";

fn node() -> Machine {
    let machine = Machine::with_gpus(2);
    machine.configure(json!({"health": {"interval": "200ms"}}));
    machine
}

fn ready_daemon(machine: &Machine) -> Process {
    let daemon = machine.daemon();
    machine.await_status(json!({"health": {"verdict": "ready"}}));
    daemon
}

fn faults(machine: &Machine) -> Vec<Value> {
    machine.run("faults -o json").exited(0).json()["faults"].as_array().unwrap().clone()
}

fn stored(machine: &Machine) -> Value {
    serde_json::from_str(&machine.read(FILE)).unwrap_or_default()
}

/// Waits until the record has exactly these entries, in this order.
#[track_caller]
fn await_faults(machine: &Machine, patterns: &[Value]) -> Vec<Value> {
    wait_for(&json!(patterns).to_string(), || {
        let faults = faults(machine);
        let is_match = faults.len() == patterns.len()
            && faults.iter().zip(patterns).all(|(fault, pattern)| has(fault, pattern));
        if is_match { Ok(faults) } else { Err(format!("{:#}", json!(faults))) }
    })
}

/// Logs Xid 79, and cuts the power once that is on disk.
fn fail_and_lose_power(machine: &Machine, daemon: Process) {
    machine.log_xid(1, 79);
    let boot = machine.read("proc/sys/kernel/random/boot_id");
    let entry = json!({"faults": [{"check": "gpu.xid", "bootId": boot.trim()}]});
    wait_until("the fault to be stored", || has(&stored(machine), &entry));
    machine.power_cycle(daemon);
    machine.write("kmsg", "");
}

fn repeats(health: &Value) -> Vec<&Value> {
    let findings = health["findings"].as_array().unwrap().iter();
    findings.filter(|finding| finding["check"] == "fault.repeated").collect()
}

/// Changes whenever the file is replaced.
fn written_at(machine: &Machine) -> (i64, i64) {
    let file = fs::metadata(machine.path(FILE)).unwrap();
    (file.mtime(), file.mtime_nsec())
}

#[test]
fn a_gpu_that_fails_in_three_boots_is_a_repeat_and_its_replacement_starts_clean() {
    let machine = node();
    machine.configure(json!({"listen": "127.0.0.1:0"}));
    let output = machine.run("faults").exited(0);
    assert_mentions(&output.stdout, &["No fault is on record"]);
    assert_mentions(&output.stderr, &["No daemon is running"]);
    for _ in 0..2 {
        fail_and_lose_power(&machine, ready_daemon(&machine));
    }
    let ended = json!({
        "check": "gpu.xid", "device": gpu_address(1), "code": 79, "severity": "fatal", "count": 1,
        "message": "Xid 79: the GPU has fallen off the bus", "serial": SERIAL, "uuid": UUID,
        "firmware": "96.00.99.00.0D", "inforom": "G520.0200.00.05", "driverVersion": "580.65.06",
        "endedBy": "reboot",
    });
    let without_daemon = await_faults(&machine, &[ended.clone(), ended]);
    assert_ne!(without_daemon[0]["bootId"], without_daemon[1]["bootId"]);

    let daemon = ready_daemon(&machine);
    machine.log_xid(1, 79);
    let status = machine.await_status(json!({"health": {"verdict": "not_ready"}}));
    let repeat = json!([{"device": gpu_address(1), "code": 79, "severity": "warning"}]);
    assert_has(&json!(repeats(&status["health"])), repeat);
    let metrics = http(&daemon, "GET /metrics");
    assert_valid_metrics(&metrics);
    assert_mentions(
        &metrics,
        &[
            r#"nodekeeper_fault_occurrences{check="gpu.xid",device="0000:1b:00.0",code="79"} 3"#,
            r#"nodekeeper_faults_on_record{severity="fatal"} 3"#,
            r#"nodekeeper_finding{check="fault.repeated",device="0000:1b:00.0",severity="warning"} 1"#,
        ],
    );
    let history = machine.run("history").exited(0).stdout;
    assert_eq!(history.matches("Xid 79: the GPU has fallen off the bus").count(), 3, "{history}");
    assert_mentions(&history, &["Xid 79 ended by reboot", "Xid 79 has come 3 times within 30d"]);
    assert_eq!(machine.run("history -n 2").stdout.lines().count(), 3);
    let history = machine.run("history -o json").json();
    assert_has(&history, json!({"events": [], "faults": [{"serial": SERIAL, "endedBy": null}]}));

    fail_and_lose_power(&machine, daemon);
    assert_eq!(repeats(&machine.check(0)).len(), 1);
    machine.replace_gpu(1, "1650923009999", "GPU-new");
    let _daemon = ready_daemon(&machine);
    machine.log_xid(1, 79);
    let status = machine.await_status(json!({"health": {"verdict": "not_ready"}}));
    assert_eq!(repeats(&status["health"]), [] as [&Value; 0]);
    let current: Vec<_> =
        faults(&machine).into_iter().filter(|fault| fault["replaced"] == false).collect();
    assert_eq!(current.len(), 1);
    assert_has(&current[0], json!({"serial": "1650923009999", "uuid": "GPU-new"}));
    assert_mentions(
        &machine.run("faults").stdout,
        &[&format!("{SERIAL} (replaced)"), "reboot after"],
    );
}

#[test]
fn a_gpu_that_is_gone_at_boot_keeps_its_serial_and_its_xid_is_the_same_fault() {
    let machine = node();
    let daemon = ready_daemon(&machine);
    wait_until("the GPUs to be learned", || machine.read("state/hardware.json").contains(SERIAL));
    machine.power_cycle(daemon);
    machine.set_gpus(1);
    let _daemon = machine.daemon();
    await_faults(&machine, &[json!({"check": "gpu.missing", "serial": SERIAL, "uuid": UUID})]);
    machine.log_xid(1, 79);
    await_faults(&machine, &[json!({"code": 79, "serial": SERIAL, "count": 1, "endedBy": null})]);
}

#[test]
fn a_daemon_that_is_killed_and_started_again_counts_nothing_twice() {
    let machine = node();
    let mut daemon = ready_daemon(&machine);
    for count in 1..=3 {
        machine.log_xid(1, 79);
        wait_until("the line", || has(&stored(&machine), &json!({"faults": [{"count": count}]})));
        drop(daemon);
        daemon = machine.daemon();
        let status = machine.await_status(json!({"health": {"verdict": "not_ready"}}));
        assert_eq!(repeats(&status["health"]), [] as [&Value; 0]);
        await_faults(&machine, &[json!({"count": count, "endedBy": null})]);
    }
}

#[test]
fn resets_make_new_occurrences_and_accept_restarts_the_count() {
    let machine = node();
    machine.configure(json!({
        "repair": {"enabled": true, "maxRepairs": 5, "resetCommand": ["true"]},
        "health": {"repeats": {"count": 2, "within": "1h"}},
    }));
    let daemon = ready_daemon(&machine);
    machine.log_xid(1, 48);
    let reset = json!({"code": 48, "endedBy": "reset"});
    await_faults(&machine, std::slice::from_ref(&reset));
    machine.await_idle();
    daemon.end_with(Signal::SIGTERM).exited(0);

    machine.configure(json!({"repair": {"enabled": false}}));
    let daemon = ready_daemon(&machine);
    machine.log_xid(1, 48);
    let status = machine.await_status(json!({"health": {"verdict": "not_ready"}}));
    let message = repeats(&status["health"])[0]["message"].as_str().unwrap();
    assert_mentions(message, &["Xid 48 has come 2 times within 1h"]);
    daemon.end_with(Signal::SIGTERM).exited(0);

    let health = machine.run(&format!("accept {} -o json", gpu_address(1))).exited(0).json();
    assert_eq!(repeats(&health), [] as [&Value; 0]);
    let accepted = json!({"code": 48, "endedBy": "accept"});
    await_faults(&machine, &[reset, accepted.clone(), accepted]);
    let _daemon = ready_daemon(&machine);
    machine.log_xid(1, 48);
    let status = machine.await_status(json!({"health": {"verdict": "not_ready"}}));
    assert_eq!(repeats(&status["health"]), [] as [&Value; 0]);
}

/// Logs a warning until its count is no longer written at once. Returns the count.
fn use_up_writes(machine: &Machine) -> usize {
    const LINES: usize = 40;
    for count in 1..=LINES {
        machine.log_xid(0, 63);
        await_faults(machine, &[json!({"code": 63, "count": count})]);
    }
    assert!(stored(machine)["faults"][0]["count"].as_u64().unwrap() < LINES as u64);
    LINES
}

#[test]
fn a_storm_is_not_written_line_by_line_and_delays_no_fatal_fault() {
    let machine = node();
    let daemon = ready_daemon(&machine);
    let count = use_up_writes(&machine);
    machine.log_xid(1, 79);
    wait_until("the fatal fault", || has(&stored(&machine), &json!({"faults": [{"code": 79}]})));

    machine.log_xid(0, 63);
    let expected = [json!({"count": count + 1}), json!({"code": 79})];
    await_faults(&machine, &expected);
    assert_eq!(stored(&machine)["faults"][0]["count"], count);
    daemon.end_with(Signal::SIGTERM).exited(0);
    await_faults(&machine, &expected);
}

#[test]
fn a_fatal_fault_that_flaps_wears_no_disk_and_delays_no_other() {
    const ROUNDS: usize = 24;
    let machine = node();
    let daemon = ready_daemon(&machine);
    let reset = "GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)";
    let mut versions = BTreeSet::new();
    for _ in 0..ROUNDS {
        machine.log_xid(0, 48);
        machine.await_status(json!({"health": {"verdict": "not_ready"}}));
        versions.insert(machine.read("state/hardware.json"));
        machine.log(&format!("NVRM: Xid (PCI:0000:1a:00): 154, {reset}"));
        machine.await_status(json!({"health": {"verdict": "ready"}}));
        versions.insert(machine.read("state/hardware.json"));
    }
    assert!(versions.len() < ROUNDS, "{} writes", versions.len());
    machine.log_xid(1, 79);
    // The paced writes are used up, and the next one is a minute away.
    let logged = Instant::now();
    wait_until("the other fault", || has(&stored(&machine), &json!({"faults": [{"code": 79}]})));
    wait_until("its error", || machine.read("state/hardware.json").contains(r#""xid": 79"#));
    assert!(logged.elapsed() < Duration::from_secs(15));

    // The kernel overwrites its log, so the next daemon knows only what the last one stored.
    machine.log_xid(0, 48);
    machine.await_status(json!({"health": {"findings": [{"code": 48}]}}));
    daemon.end_with(Signal::SIGTERM).exited(0);
    machine.write("kmsg", "4,9000,1000,-;a later line\n");
    let _daemon = machine.daemon();
    machine.await_status(json!({"health": {"findings": [{"code": 48}, {"code": 79}]}}));
}

#[test]
fn the_record_is_written_before_our_own_reboot() {
    let machine = node();
    let copy =
        r#"cp "$MACHINE/state/faults.json" "$MACHINE/at-reboot"; echo reboot >> "$MACHINE/trace""#;
    machine.configure(json!({"maintenance": {"rebootCommand": ["sh", "-c", copy]}}));
    let _daemon = ready_daemon(&machine);
    let count = use_up_writes(&machine);
    machine.run("reboot --reason test").exited(0);
    machine.await_trace(1);
    let at_reboot = serde_json::from_str(&machine.read("at-reboot")).unwrap();
    assert_has(&at_reboot, json!({"faults": [{"count": count}]}));
}

#[test]
fn a_healthy_node_and_a_lasting_warning_cost_no_writes() {
    let machine = node();
    let _daemon = ready_daemon(&machine);
    assert!(!machine.path(FILE).exists());
    machine.patch_gpu(0, json!({"values": {"persistence": 0}}));
    wait_until("the warning", || machine.read(FILE).contains("gpu.persistence"));
    let written = written_at(&machine);
    assert_stays("the file is left", Duration::from_secs(2), || written_at(&machine) == written);
    let fault = faults(&machine).remove(0);
    assert!(fault["lastSeen"].as_str() > fault["firstSeen"].as_str(), "{fault}");

    machine.set_gpus(2);
    await_faults(&machine, &[json!({"severity": "warning", "count": 1, "endedBy": "recovery"})]);
}

#[test]
fn a_corrupt_record_is_moved_aside_by_the_daemon_and_probing_goes_on() {
    let machine = node();
    let corrupt = r#"{"version": 1, "faults": [{"che"#;
    machine.write(FILE, corrupt);
    assert_mentions(&machine.run("faults").exited(1).stderr, &["faults.json", "corrupt", "line 1"]);
    assert_mentions(&machine.run("history").exited(0).stderr, &["warning", "corrupt"]);
    machine.check(0);
    assert_eq!(machine.read(FILE), corrupt);

    let daemon = ready_daemon(&machine);
    assert_mentions(&daemon.stderr(), &["faults.json.corrupt-"]);
    let files = fs::read_dir(machine.path("state")).unwrap().map(|file| file.unwrap().path());
    let aside = files.filter(|path| path.to_str().unwrap().contains("corrupt"));
    assert_eq!(aside.map(|path| fs::read_to_string(path).unwrap()).collect::<String>(), corrupt);
    machine.log_xid(1, 79);
    let expected =
        json!({"faults": [{"check": "agent.memory", "severity": "warning"}, {"code": 79}]});
    wait_until("a new record", || has(&stored(&machine), &expected));
    assert_eq!(machine.run("accept -o json").exited(0).json()["findings"], json!([]));
}

#[test]
fn a_newer_agents_record_is_left_as_it_is() {
    let machine = node();
    let newer = r#"{"version": 2, "faults": {}}"#;
    machine.write(FILE, newer);
    let daemon = ready_daemon(&machine);
    machine.log_xid(1, 79);
    let warning =
        &await_faults(&machine, &[json!({"check": "agent.memory"}), json!({"code": 79})])[0];
    assert_mentions(warning["message"].as_str().unwrap(), &["has version 2", "upgraded again"]);
    machine.run("accept").exited(0);
    daemon.end_with(Signal::SIGTERM).exited(0);
    assert_eq!(machine.read(FILE), newer);
}

#[test]
fn the_first_version_of_the_record_opens_whole() {
    let machine = node();
    let fixture = fs::read_to_string(repository().join("tests/fixtures/faults-v1.json")).unwrap();
    machine.write(FILE, &fixture);
    let fixture: Value = serde_json::from_str(&fixture).unwrap();
    await_faults(&machine, fixture["faults"].as_array().unwrap());
    assert_eq!(machine.run("faults --since 1s -o json").json()["faults"], json!([]));
    assert_mentions(&machine.run("faults --since 7").exited(64).stderr, &["not a duration"]);
}

#[test]
fn serials_and_firmware_are_read_once_and_again_after_the_driver_was_away() {
    let machine = node();
    let _daemon = ready_daemon(&machine);
    let calls = json!({"serial": "crash", "vbios": "crash", "inforom": "crash"});
    machine.patch_gpu(1, json!({"calls": calls}));
    let starts = machine.nvml_starts();
    wait_until("more passes", || machine.nvml_starts() > starts + 2);
    let gpus = json!([{"pci": gpu_address(1), "vbios": "96.00.99.00.0D"}]);
    assert_has(&machine.status()["health"], json!({"verdict": "ready", "gpus": gpus}));

    machine.set_nvml_calls(json!({"init": {"fail": 9}}));
    machine.await_status(json!({"health": {"verdict": "not_ready"}}));
    machine.replace_gpu(1, SERIAL, UUID);
    machine.patch_gpu(1, json!({"vbios": "96.00.AA"}));
    machine.set_nvml_calls(json!({}));
    machine.await_status(json!({"health": {"gpus": [{"vbios": "96.00.AA"}]}}));
}

#[test]
fn an_adapters_fault_has_its_serial_and_firmware_and_an_anonymous_snapshot_has_no_serial() {
    let machine = node();
    machine.rdma_port("mlx5_0", 0x5e, 400);
    let card = "sys/class/infiniband/mlx5_0";
    machine.write(&format!("{card}/node_guid"), "a088:c203:0001:0203\n");
    machine.write(&format!("{card}/fw_ver"), "28.39.1002\n");
    machine.write(&format!("{card}/device/vpd"), b"\x82\x03\x00CX7\x90\x09\x00SN\x06MT2243\x78");
    let _daemon = ready_daemon(&machine);
    assert_mentions(&machine.run("snapshot").stdout, &["MT2243", SERIAL]);
    let anonymous = machine.run("snapshot --anonymous").exited(0).stdout;
    assert!(!anonymous.contains("MT2243") && !anonymous.contains(SERIAL), "{anonymous}");

    machine.remove(card);
    let fault = json!([{
        "severity": "fatal", "device": "0000:5e:00.0",
        "serial": "MT2243", "uuid": "a088:c203:0001:0203", "firmware": "28.39.1002",
    }]);
    wait_for("the fault", || {
        let faults = json!(faults(&machine));
        if has(&faults, &fault) { Ok(()) } else { Err(faults.to_string()) }
    });
}
