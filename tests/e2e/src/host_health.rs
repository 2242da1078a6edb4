//! The host's memory, drives, arrays and filesystems, as sysfs and procfs show them. The system
//! calls that a made-up machine does not make are tested in the guest.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use nix::sys::signal::Signal;
use nix::sys::stat::Mode;
use nix::unistd::{SysconfVar, mkfifo, sysconf};
use rig::{
    Machine, NOBODY, Process, assert_has, assert_mentions, assert_stays, merge, needs_root,
    status_figure, wait_for,
};
use serde_json::{Value, json};

const MC0: &str = "sys/devices/system/edac/mc/mc0";
const DRIVE: &str = "0000:c1:00.0";
const SAMSUNG: &str = "0x144d";

fn host() -> Machine {
    let machine = Machine::new();
    machine.configure(json!({"health": {"interval": "50ms"}}));
    machine
}

fn set(machine: &Machine, folder: &str, files: &[(&str, &str)]) {
    for (file, value) in files {
        machine.write(&format!("{folder}/{file}"), format!("{value}\n"));
    }
}

/// Each finding about the host, as `severity check device`. Free space is that of the real disk.
fn summary(health: &Value) -> Vec<String> {
    let findings = health["findings"].as_array().into_iter().flatten();
    let of_host = findings.filter_map(|finding| {
        let text = |key: &str| finding[key].as_str().unwrap_or("");
        let check = text("check").strip_prefix("host.").filter(|check| *check != "disk")?;
        assert!(["inspect", "none"].contains(&text("action")), "{finding}");
        Some(format!("{} {check} {}", text("severity"), text("device")).trim().to_owned())
    });
    of_host.collect()
}

/// Waits until the daemon has exactly these findings about the host, and returns its `health`.
#[track_caller]
fn await_findings(machine: &Machine, expected: &[&str]) -> String {
    wait_for(&format!("{expected:?}"), || {
        let health = machine.status()["health"].take();
        let has_probed = health["host"].is_object();
        let text = health.to_string();
        if has_probed && summary(&health) == expected { Ok(text) } else { Err(text) }
    })
}

/// Waits until the daemon's facts have `value` at `pointer`, and asserts that it finds nothing.
#[track_caller]
#[expect(clippy::needless_pass_by_value, reason = "callers write `json!` in place")]
fn assert_sound_once(machine: &Machine, pointer: &str, value: Value) {
    wait_for(pointer, || {
        let facts = machine.run("snapshot").json()["facts"].take();
        if facts.pointer(pointer) == Some(&value) { Ok(()) } else { Err(facts.to_string()) }
    });
    assert_eq!(summary(&machine.status()["health"]), [""; 0]);
}

fn reboot(machine: &Machine, daemon: Process, change: impl FnOnce()) -> Process {
    wait_for("the learned hardware", || {
        fs::metadata(machine.path("state/hardware.json")).map_err(|error| error.to_string())
    });
    machine.power_cycle(daemon);
    change();
    machine.daemon()
}

/// `nodes` has the GiB of each NUMA node. The first two have the CPUs.
fn set_memory(machine: &Machine, nodes: &[u64], reserved_gib: u64) {
    let page = sysconf(SysconfVar::PAGE_SIZE).unwrap().unwrap().cast_unsigned();
    let zones = nodes.iter().enumerate().map(|(node, gib)| {
        let pages = (gib << 30) / page;
        format!("Node {node}, zone   Normal\n  pages free     9\n        present  {pages}\n")
    });
    machine.write("proc/zoneinfo", zones.collect::<Vec<_>>().concat());
    set(machine, "sys/devices/system", &[("node/has_cpu", "0-1"), ("cpu/present", "0-223")]);
    let total = (nodes.iter().sum::<u64>() - reserved_gib) << 20;
    machine.write("proc/meminfo", format!("MemTotal:  {total} kB\nHardwareCorrupted:     0 kB\n"));
}

fn add_drive(machine: &Machine, name: &str, address: &str, vendor: &str, serial: &str) {
    machine.pci_device(address, vendor, "0x010802");
    let padded = format!("{serial:20}");
    let files =
        [("address", address), ("serial", &padded), ("state", "live"), ("transport", "pcie")];
    set(machine, &format!("sys/class/nvme/{name}"), &files);
}

#[test]
fn a_machine_with_none_of_the_files_has_no_finding_and_its_real_host_is_not_asked() {
    let machine = host();
    add_drive(&machine, "nvme0", DRIVE, SAMSUNG, "S1");
    assert_eq!(summary(&machine.check(0)), [""; 0]);
    let nothing =
        json!({"memory": null, "isClockSynchronised": null, "drives": [{"health": null}]});
    assert_has(&machine.run("snapshot").json()["facts"]["host"], nothing);
}

#[test]
fn an_uncorrected_memory_error_warns_if_it_is_old_and_is_fatal_when_the_count_rises() {
    let machine = host();
    set(&machine, MC0, &[("ce_count", "0"), ("ue_count", "1")]);
    let daemon = machine.daemon();
    await_findings(&machine, &["warning memory mc0"]);

    let dimm = [("dimm_label", "CPU1_DIMM_C1"), ("dimm_ce_count", "0"), ("dimm_ue_count", "1")];
    set(&machine, &format!("{MC0}/dimm2"), &dimm);
    set(&machine, MC0, &[("ue_count", "2")]);
    assert_mentions(&await_findings(&machine, &["fatal memory mc0"]), &["2, on CPU1_DIMM_C1"]);
    wait_for("the first count to be stored", || {
        let stored = machine.read("state/hardware.json");
        if stored.contains("mc0") { Ok(()) } else { Err(stored) }
    });
    drop(daemon);
    assert_eq!(summary(&machine.check(1)), ["fatal memory mc0"]);

    let daemon = machine.daemon();
    machine.run("accept mc0").exited(0);
    await_findings(&machine, &[]);
    set(&machine, MC0, &[("ue_count", "3")]);
    await_findings(&machine, &["fatal memory mc0"]);
    machine.run("accept").exited(0);
    let _daemon = reboot(&machine, daemon, || set(&machine, MC0, &[("ue_count", "1")]));
    await_findings(&machine, &["warning memory mc0"]);
    assert_eq!(machine.reboots(), 0);
}

#[test]
fn corrected_errors_warn_by_their_rate_and_corrupted_pages_until_accepted() {
    let machine = host();
    set(&machine, MC0, &[("ce_count", "90000"), ("ue_count", "0")]);
    let _daemon = machine.daemon();
    await_findings(&machine, &[]);
    set(&machine, MC0, &[("ce_count", "90100")]);
    assert_sound_once(&machine, "/trends/growth/mc0/corrected/lastHour", json!(100));
    set(&machine, MC0, &[("ce_count", "90101")]);
    machine.write("proc/meminfo", "MemTotal: 1000 kB\nHardwareCorrupted:     8 kB\n");
    await_findings(&machine, &["warning memory mc0", "warning memory"]);
    machine.run("accept").exited(0);
    await_findings(&machine, &[]);
}

#[test]
fn a_lost_dimm_is_fatal_and_reserved_or_gpu_memory_is_not_missed() {
    let machine = host();
    set_memory(&machine, &[1024, 1024, 96], 30);
    let daemon = machine.daemon();
    await_findings(&machine, &[]);
    // The GPU's driver is unloaded, a balloon grows, and firmware keeps a little more.
    set_memory(&machine, &[1024, 1022], 300);
    assert_sound_once(&machine, "/host/memory/size/mib", json!(2046 * 1024));

    let _daemon = reboot(&machine, daemon, || set_memory(&machine, &[1024, 960], 30));
    assert_mentions(&await_findings(&machine, &["fatal memory_size"]), &["1984 GiB", "2048 GiB"]);
    machine.run("accept").exited(0);
    await_findings(&machine, &[]);
}

#[test]
fn a_machine_that_may_have_been_resized_only_warns() {
    for (file, contents) in [
        ("proc/cpuinfo", "processor\t: 0\nflags\t\t: fpu hypervisor avx\n"),
        ("sys/devices/system/cpu/present", "0-111\n"),
    ] {
        let machine = host();
        set_memory(&machine, &[512, 512], 9);
        let _daemon = reboot(&machine, machine.daemon(), || {
            set_memory(&machine, &[256, 256], 5);
            machine.write(file, contents);
        });
        await_findings(&machine, &["warning memory_size"]);
    }
}

#[test]
fn a_dead_drive_is_fatal_only_if_something_has_no_other_copy() {
    let machine = host();
    add_drive(&machine, "nvme3", DRIVE, SAMSUNG, "S3");
    set(&machine, "sys/class/nvme/nvme3", &[("state", "dead"), ("nvme1c3n1/size", "0")]);
    let array = [("array_state", "clean"), ("level", "raid1"), ("dev-nvme1n1p2/slot", "0")];
    set(&machine, "sys/block/md0/md", &array);
    machine.write("proc/1/mounts", "/dev/nvme1n10 /a xfs rw 0 0\n/dev/nvme3n1 /b xfs rw 0 0\n");
    assert_eq!(summary(&machine.check(0)), [format!("warning nvme {DRIVE}")]);

    machine.write("proc/1/mounts", "/dev/nvme1n1p1 /scratch ext4 rw 0 0\n");
    set(&machine, "sys/block/md0/md", &[("level", "raid0")]);
    assert_mentions(&machine.check(1).to_string(), &["nvme3 is dead, under md0, /scratch"]);

    let _daemon = machine.daemon();
    machine.run("accept S3").exited(0);
    await_findings(&machine, &[]);
    set(&machine, "sys/class/nvme/nvme3", &[("state", "live")]);
    assert_sound_once(&machine, "/host/drives/0/state", json!("live"));
    set(&machine, "sys/class/nvme/nvme3", &[("state", "dead")]);
    await_findings(&machine, &[&format!("fatal nvme {DRIVE}")]);
}

#[test]
fn an_anonymised_snapshot_has_no_serial_number_and_the_same_verdict() {
    let machine = host();
    add_drive(&machine, "nvme0", DRIVE, SAMSUNG, "S6XYZ");
    set(&machine, "sys/class/nvme/nvme0", &[("state", "dead"), ("nvme0n1/size", "0")]);
    machine.write("proc/1/mounts", "/dev/nvme0n1 /scratch xfs rw 0 0\n");
    machine.check(1);
    machine.configure(json!({"health": {"ignore": {"devices": ["S6XYZ"]}}}));
    let snapshot = machine.run("snapshot --anonymous").exited(0).stdout;
    assert!(!snapshot.contains("S6XYZ"), "{snapshot}");
    machine.write("snapshot.json", snapshot);
    machine.run("check --from snapshot.json").exited(0);
}

#[test]
fn a_physical_drive_is_missed_and_one_that_moved_was_lent_or_was_a_volume_is_not() {
    let machine = host();
    add_drive(&machine, "nvme0", DRIVE, SAMSUNG, "GOES");
    add_drive(&machine, "nvme1", "0000:c2:00.0", SAMSUNG, "MOVES");
    add_drive(&machine, "nvme2", "0000:c3:00.0", SAMSUNG, "LENT");
    add_drive(&machine, "nvme3", "0000:00:1f.0", "0x1d0f", "vol0123");
    set(&machine, "sys/class/nvme/nvme4", &[("transport", "tcp"), ("state", "dead")]);
    let daemon = machine.daemon();
    await_findings(&machine, &[]);

    let daemon = reboot(&machine, daemon, || {
        machine.remove("sys/class/nvme");
        add_drive(&machine, "nvme0", "0001:c2:00.0", SAMSUNG, "MOVES");
        let lent = "sys/bus/pci/drivers/vfio-pci/0000:c3:00.0";
        machine.link(lent, "sys/bus/pci/devices/0000:c3:00.0");
    });
    await_findings(&machine, &[&format!("warning nvme {DRIVE}")]);
    let _daemon = reboot(&machine, daemon, || add_drive(&machine, "nvme1", DRIVE, SAMSUNG, "NEW"));
    await_findings(&machine, &[]);
}

#[test]
fn a_degraded_array_warns_and_a_failed_one_is_fatal() {
    for (level, state, degraded, metadata, expected) in [
        ("raid1", "read-auto", "0", "1.2", None),
        ("", "inactive", "0", "external:imsm", None),
        ("container", "inactive", "0", "1.2", None),
        ("", "clear", "0", "none", None),
        ("", "inactive", "0", "1.2", Some("warning")),
        ("raid1", "clean", "1", "1.2", Some("warning")),
        ("raid6", "active", "2", "1.2", Some("warning")),
        ("raid10", "clean", "2", "1.2", Some("warning")),
        ("raid5", "active", "2", "1.2", Some("fatal")),
        ("raid0", "broken", "0", "1.2", Some("fatal")),
    ] {
        let machine = host();
        let files = [("level", level), ("array_state", state), ("degraded", degraded)];
        set(&machine, "sys/block/md127/md", &files);
        set(&machine, "sys/block/md127/md", &[("metadata_version", metadata)]);
        let found = summary(&machine.check((expected == Some("fatal")).into()));
        let expected = expected.map(|severity| format!("{severity} raid md127"));
        assert_eq!(found, Vec::from_iter(expected), "{files:?}");
    }
}

#[test]
fn recorded_ext4_errors_warn_except_in_a_jobs_image() {
    let machine = host();
    let files =
        [("dm-0/errors_count", "3"), ("loop4/errors_count", "9"), ("sda1/errors_count", "0")];
    set(&machine, "sys/fs/ext4", &files);
    let _daemon = machine.daemon();
    await_findings(&machine, &["warning filesystem dm-0"]);
    machine.run("accept dm-0").exited(0);
    await_findings(&machine, &[]);
    set(&machine, "sys/fs/ext4", &[("dm-0/errors_count", "4")]);
    await_findings(&machine, &["warning filesystem dm-0"]);
}

#[test]
fn a_stuck_source_costs_one_thread_and_holds_up_no_other() {
    let machine = host();
    machine.configure(json!({"health": {"timeout": "2s"}}));
    set(&machine, MC0, &[("ce_count", "0")]);
    mkfifo(&machine.path(&format!("{MC0}/ue_count")), Mode::S_IRWXU).unwrap();
    set(&machine, "sys/block/md0/md", &[("array_state", "clean"), ("degraded", "0")]);
    assert_eq!(summary(&machine.check(0)), ["warning unreadable"]);
    let daemon = machine.daemon();
    await_findings(&machine, &["warning unreadable"]);

    set(&machine, "sys/block/md0/md", &[("degraded", "1")]);
    await_findings(&machine, &["warning raid md0", "warning unreadable"]);
    assert_stays("the daemon has few threads", Duration::from_secs(3), || {
        status_figure(daemon.pid(), "Threads") < 24
    });
    daemon.end_with(Signal::SIGTERM).exited(0);
}

/// The daemon runs as nobody, since root is exempt from the limit on processes.
#[test]
fn a_daemon_that_can_start_no_thread_still_finds_faults() {
    if !needs_root() {
        return;
    }
    let machine = host();
    set(&machine, "sys/block/md0/md", &[("array_state", "clean"), ("degraded", "0")]);
    let succeed = |command: &mut Command| Process::start(command).finish().exited(0);
    succeed(machine.program("chown").args(["-R", &NOBODY.to_string(), "."]));
    let daemon = machine.await_daemon(Process::start(&mut machine.agent_as_nobody("run")));
    await_findings(&machine, &[]);

    let limit = ["--nproc=0", &format!("--pid={}", daemon.pid())];
    succeed(machine.program("prlimit").args(limit).uid(NOBODY).gid(NOBODY));
    set(&machine, "sys/block/md0/md", &[("degraded", "1")]);
    await_findings(&machine, &["warning raid md0"]);
    daemon.end_with(Signal::SIGTERM).exited(0);
}

#[test]
fn a_reading_that_is_lost_is_unknown_and_hides_no_fault() {
    let machine = host();
    set(&machine, MC0, &[("ce_count", "0"), ("ue_count", "0")]);
    set(&machine, "sys/block/md0/md", &[("array_state", "clean"), ("degraded", "1")]);
    let _daemon = machine.daemon();
    await_findings(&machine, &["warning raid md0"]);

    machine.remove(MC0);
    await_findings(&machine, &["unknown unreadable mc0", "warning raid md0"]);
    machine.run("accept mc0").exited(0);
    set(&machine, "sys/block/md0/md", &[("degraded", "many")]);
    await_findings(&machine, &["unknown unreadable", "warning raid md0"]);
    machine.run("accept").exited(0);
    await_findings(&machine, &["warning unreadable"]);
}

#[test]
fn what_only_a_real_host_reads_is_judged_from_a_snapshot() {
    let drive = |log: Value| {
        let drive = json!({"device": DRIVE, "state": "live", "dependents": ["/"], "health": log});
        json!({"host": {"drives": [drive]}})
    };
    let write = |fault: Value| json!({"host": {"writeFault": fault}});
    let clock = |settling| json!({"settling": settling, "host": {"isClockSynchronised": false}});
    let mut media_errors = drive(json!({"mediaErrors": 7}));
    let growth = json!({DRIVE: {"mediaErrors": {"lastMinute": 0, "lastHour": 2}}});
    merge(&mut media_errors, json!({"trends": {"growth": growth}}));

    let machine = host();
    for (facts, expected) in [
        (drive(json!({"mediaErrors": 7, "percentUsed": 99})), ""),
        (media_errors, "warning nvme 0000:c1:00.0"),
        (drive(json!({"percentUsed": 100})), "warning nvme 0000:c1:00.0"),
        (drive(json!({"criticalWarning": 0b1_0111})), "warning nvme 0000:c1:00.0"),
        (drive(json!({"criticalWarning": 0b1000})), "fatal nvme 0000:c1:00.0"),
        (write(json!({"stalled": {"seconds": 299}})), "warning filesystem"),
        (write(json!({"stalled": {"seconds": 300}})), "fatal filesystem"),
        (write(json!({"failed": {"cause": "Input/output error"}})), "fatal filesystem"),
        (clock(true), ""),
        (clock(false), "warning clock"),
    ] {
        machine.write("snapshot.json", json!({"snapshotVersion": 1, "facts": facts}).to_string());
        let health = machine.run("check --from snapshot.json -o json").json();
        assert_eq!(summary(&health).concat(), expected, "{facts}");
    }
}
