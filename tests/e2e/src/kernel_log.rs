//! The kernel log, from a plain file or a FIFO of made-up records.

use std::fmt::Write as _;
use std::fs::File;
use std::io::Write;

use rig::{Machine, assert_has, peak_kib, wait_until};
use serde_json::{Value, json};

const XID: &str = "NVRM: Xid (PCI:0000:1a:00)";
const DRAIN_P2P: &str = "154, GPU recovery action changed from 0x0 (None) to 0x3 (Drain P2P)";

pub fn append(machine: &Machine, records: &str) {
    let mut file = File::options().append(true).open(machine.path("kmsg")).unwrap();
    file.write_all(records.as_bytes()).unwrap();
}

pub fn log(machine: &Machine, sequence: u64, text: &str) {
    append(machine, &format!("4,{sequence},1000,-;{text}\n SUBSYSTEM=pci\n"));
}

fn finding(check: &str, severity: &str) -> Value {
    json!({"health": {"findings": [{"check": check, "severity": severity}]}})
}

/// `check severity action` of each finding, once `lines` have been logged.
pub fn findings_for(machine: &Machine, lines: &str) -> String {
    machine.write("kmsg", "");
    for (sequence, line) in (1..).zip(lines.lines()) {
        log(machine, sequence, &line.replace("XID", XID));
    }
    let health = machine.run("check -o json").json();
    let words = |finding: &Value| {
        ["check", "severity", "action"]
            .map(|key| finding[key].as_str().unwrap().to_owned())
            .join(" ")
    };
    health["findings"].as_array().unwrap().iter().map(words).collect::<Vec<_>>().join(", ")
}

#[test]
fn each_kind_of_line_gets_its_class() {
    let (reset, reboot, warning) =
        ("gpu.xid fatal reset_gpu", "gpu.xid fatal reboot", "gpu.xid warning none");
    let app = "gpu.xid info restart_app";
    let switch = "nvidia-nvswitch1: SXid (PCI:0000:c1:00.0)";
    let cases = [
        ("NVRM: GPU at PCI:0000:1a:00: GPU-0".to_owned(), ""),
        ("XID: 79, pid='<unknown>', name=<unknown>, gone".into(), reboot),
        ("XID: 79, gone\nNVRM: GPU 0000:1a:00.0: GPU has fallen off the bus.".into(), reboot),
        (r"NVRM: The NVIDIA GPU 0000:1a:00.0\x0aNVRM: has\x0aNVRM: fallen off the bus and".into(), "gpu.kernel fatal reboot"),
        ("NVRM: GPU 0000:1a:00.0: RmInitAdapter failed! (0x1:0x2:3)".into(), ""),
        ("NVRM: GPU 0000:7a:00.0: RmInitAdapter failed! (0x1:0x2:3)".into(), "gpu.kernel fatal reboot"),
        ("NVRM: Xid (0000:1a:00): 13, Channel 2".into(), app),
        ("NVRM: Xid (PCI:0000:1a:00 GPU-I:02 GPU-CI:01): 43, pid=7, name=job".into(), app),
        ("NVRM: Xid (PCI:0000:1a:00 GPU-I:02): 95, pid=7, Uncontained".into(), reset),
        ("XID: 45, pid=7, name=job, Ch 3 caused by previous Xid 79".into(), "gpu.xid info none"),
        ("XID: 999, new".into(), warning),
        ("XID: 74, NVLink: fatal error on link 2(0x0, 0x0, 0x400, 0x0, 0x0, 0x0, 0x0)".into(), reset),
        ("XID: 74, NVLink: fatal error on link 2(0x1, 0x0, 0x0, 0x0, 0x100000, 0x0, 0x0)".into(), warning),
        ("XID: 145, RLW_REMAP Nonfatal XC1 i0 Link 03 (0x1 0x0)".into(), warning),
        ("XID: 149, NETIR_LINK_EVT  Fatal   XC0 i0 Link -1 (0x1 0x0)".into(), reset),
        ("XID: 149, NETIR_LINK_EVT  Fatal   XC0 i0 Link 04 (0x02800011 0x00000000 0x00000000)".into(), warning),
        ("XID: 149, NETIR_LINK_EVT  Fatal   XC0 i0 Link 04 (0x026001c6 0x00000000 0x00000000)".into(), warning),
        ("XID: 149, NETIR_LINK_EVT  Fatal   XC0 i0 Link 04 (0x02500011 0x00000000 0x00000000)".into(), reset),
        ("XID: 145, RLW Nonfatal XC1 i0 Link 03 (0x1)\nXID: 145, RLW Fatal XC0 i0 Link 03 (0x1)".into(), reset),
        ("NVRM: knvlinkDiscoverPostRxDetLinks_GH100: Getting peer0's postRxDetLinkMask failed!".into(), "gpu.kernel warning none"),
        ("NVRM: GPU3 knvlinkUpdatePostRxDetectLinkMask_IMPL: Failed to update Rx Detect Link mask!".into(), "gpu.kernel warning none"),
        (format!("{switch}: 10006, TSENSE OVERT Threshold reached. Shutting Down"), "gpu.sxid fatal inspect"),
        (format!("{switch}: 10004, PMGR OVERT Threshold reached. Shutting Down"), "gpu.sxid fatal inspect"),
        (format!("{switch}: 10004, Thermal Slowdown Engaged | PMGR WARN Threshold reached"), "gpu.sxid warning none"),
        ("efa 0000:70:00.0 rdmap112s0: The device didn't send any completion for admin cmd CREATE_QP(1) status 0".into(), "nic.kernel fatal reboot"),
        ("nvidia-peermem nv_get_p2p_free_callback:1 ERROR detected invalid context, skipping".into(), "gpu.peermem warning none"),
        ("efa 0000:70:00.0: Wait for completion (polling) timeout".into(), "nic.kernel fatal reboot"),
        ("mlx5_core 0000:5e:00.0: Fatal error 1 detected\nmlx5_core 0000:5e:00.0: health recovery succeeded".into(), ""),
        ("XID: 154, GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)".into(), reboot),
        ("XID: 48, DBE\nXID: 154, GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)".into(), ""),
        (format!("{switch}: 20034, Fatal, Link 4 down\n{switch}: 20034, Data {{0x1}}"), "gpu.sxid fatal reboot"),
        (format!("{switch}: 12028, Non-fatal, Link 4 noise"), "gpu.sxid warning none"),
        (format!("{switch}: 23002, Non-fatal, Link 4"), "gpu.sxid fatal reboot"),
        ("mlx5_core 0000:5e:00.0: poll_health:1:(pid 0): device's health compromised".into(), "nic.kernel fatal reboot"),
        ("mlx5_core 0000:5e:00.2: wait_func:1:(pid 7): X timeout. Will cause a leak".into(), "nic.kernel warning none"),
        ("mlx5_core 0000:5e:00.0 eth1: TX timeout detected".into(), "nic.kernel warning none"),
        ("mlx5_core 0000:5e:00.0: ACCESS_REG(0x805) op_mod(0x1) failed".into(), ""),
        ("infiniband rdmap0s6: Admin queue is closed".into(), "nic.kernel fatal reboot"),
        ("ena 0000:00:05.0: Admin queue is closed".into(), ""),
        // A process chooses its own name, so no name may make a line read as a fault.
        ("efa Admin queue[7]: segfault at 0 ip 1 in efa Admin queue is closed[1+2]".into(), ""),
        ("efa x: [7]: segfault at 0 ip 1 in Wait for completion (polling) timeout[1+2]".into(), ""),
        ("NVRM: knvlink[7]: segfault at 0 in Failed to update Rx Detect Link mask[1+2]".into(), ""),
        ("XID: 31, pid=7, name=): 79, x, Ch 8".into(), app),
        ("XID: 145, pid=7, name= Fatal XC0 , RLW_REMAP Nonfatal XC1 i0 Link 03 (0x1)".into(), warning),
        ("XID: 79, gone\nXID: 43, pid=7, name=a to 0x0 (".into(), "gpu.xid fatal reboot, gpu.xid info restart_app"),
        (format!("traps: {XID}: 79, x[7] general protection"), ""),
    ];
    let machine = Machine::with_gpus(1);
    machine.pci_device("0000:5e:00.2", "0x15b3", "0x020000");
    machine.link("sys/bus/pci/devices/0000:5e:00.2/physfn", "sys/devices");
    for (lines, expected) in cases {
        assert_eq!(findings_for(&machine, &lines), expected, "{lines}");
    }
}

#[test]
fn a_request_to_drain_ends_when_nvml_no_longer_makes_it() {
    let machine = Machine::with_gpus(1);
    let drain = format!("XID: {DRAIN_P2P}");
    assert_eq!(findings_for(&machine, &drain), "gpu.xid fatal none");
    machine.patch_gpu(0, json!({"fields": {"230": 3}}));
    assert!(findings_for(&machine, &drain).contains("gpu.xid fatal none"));
    machine.patch_gpu(0, json!({"fields": {"230": 0}}));
    assert_eq!(findings_for(&machine, &drain), "");
    let reboot = "XID: 154, GPU recovery action changed from 0x0 (None) to 0x2 (Reboot)";
    assert_eq!(findings_for(&machine, reboot), "gpu.xid fatal reboot");
}

#[test]
fn a_reading_from_before_a_request_to_drain_does_not_end_it() {
    let machine = Machine::with_gpus(1);
    machine.configure(json!({"health": {"interval": "1h"}}));
    machine.patch_gpu(0, json!({"fields": {"230": 0}}));
    let _daemon = machine.daemon();
    machine.await_status(json!({"health": {"verdict": "ready"}}));
    // From here on NVML gives no recovery action, so the only reading of 0 is the old one.
    machine.edit_json("nvml.json", |scenario| {
        scenario["gpus"][0]["fields"] = json!({});
        scenario["gpus"][0]["ecc"] = json!(1);
    });
    log(&machine, 1, &format!("{XID}: {DRAIN_P2P}"));
    machine.await_status(
        json!({"health": {"findings": [{"check": "gpu.ecc"}, {"check": "gpu.xid", "code": 154}]}}),
    );
}

#[test]
fn an_rdma_device_is_named_by_its_address() {
    let machine = Machine::with_gpus(1);
    machine.rdma_port("rdmap112s0", 0x70, 100);
    log(&machine, 1, "infiniband rdmap112s0: Admin queue is closed");
    assert_has(&machine.check(1), json!({"findings": [{"device": "0000:70:00.0"}]}));
}

#[test]
fn the_config_overrides_a_code() {
    let machine = Machine::with_gpus(1);
    machine.configure(json!({"health": {"xid": {"13": {"class": "fatal", "action": "reset_gpu"}, "79": {"class": "warning"}}}}));
    assert_eq!(
        findings_for(&machine, "XID: 13, a\nXID: 79, b"),
        "gpu.xid fatal reset_gpu, gpu.xid warning none"
    );
    assert_eq!(
        findings_for(&machine, "XID: 13, a\nXID: 154, changed from 0x1 (Reset) to 0x0 (None)"),
        ""
    );
}

#[test]
fn only_the_kernels_own_records_count() {
    let machine = Machine::with_gpus(1);
    machine.write("kmsg", format!("12,1,1000,-;{XID}: 79, gone\n"));
    machine.check(0);
    machine.configure(json!({"health": {"acceptUserRecords": true}}));
    assert_has(&machine.check(1), json!({"findings": [{"device": "0000:1a:00.0"}]}));
}

#[test]
fn an_unreadable_log_is_unknown_only_where_there_are_gpus() {
    for (machine, code, severity) in
        [(Machine::with_gpus(1), 2, "unknown"), (Machine::new(), 0, "warning")]
    {
        machine.remove("kmsg");
        assert_has(
            &machine.check(code),
            json!({"findings": [{"check": "kernel_log.unreadable", "severity": severity}]}),
        );
    }
}

#[test]
fn an_xid_shows_at_once_starts_a_pass_and_a_gap_is_counted() {
    for is_fifo in [false, true] {
        let machine = Machine::with_gpus(1);
        machine.configure(json!({"health": {"interval": "1h"}}));
        if is_fifo {
            machine.remove("kmsg");
            nix::unistd::mkfifo(&machine.path("kmsg"), nix::sys::stat::Mode::S_IRWXU).unwrap();
        }
        let _daemon = machine.daemon();
        machine.await_status(json!({"health": {"verdict": "ready"}}));
        machine.patch_gpu(0, json!({"ecc": 1}));
        log(&machine, 1, "something else");
        log(&machine, 12, &format!("{XID}: 48, DBE"));
        let gap = json!({"check": "kernel_log.gap", "message": "10 records were overwritten before they could be read"});
        machine.await_status(
            json!({"health": {"findings": [{"check": "gpu.xid"}, {"check": "gpu.ecc"}, gap]}}),
        );
    }
}

#[test]
fn a_fatal_xid_outlasts_the_ring_and_the_daemon_but_not_a_boot_or_an_accept() {
    let machine = Machine::with_gpus(1);
    log(&machine, 1, &format!("{XID}: 79, gone"));
    let daemon = machine.daemon();
    machine.await_status(finding("gpu.xid", "fatal"));
    wait_until("hardware.json to be written", || {
        machine.read("state/hardware.json").contains("xid")
    });
    drop(daemon);
    assert_has(
        &machine.check(1),
        json!({"findings": [{"message": "Xid 79: the GPU has fallen off the bus"}]}),
    );
    machine.write("kmsg", "");
    let daemon = machine.daemon();
    machine.await_status(finding("gpu.xid", "fatal"));
    machine.power_cycle(daemon);
    machine.check(0);

    log(&machine, 1, &format!("{XID}: 48, DBE"));
    machine.check(1);
    machine.run("accept 0000:1A:00.0").exited(0);
    machine.check(0);
    log(&machine, 2, &format!("{XID}: 48, DBE"));
    machine.check(1);
}

#[test]
fn a_storm_of_a_million_lines_is_one_finding_in_bounded_memory() {
    let machine = Machine::with_gpus(1);
    let daemon = machine.daemon();
    machine.await_status(json!({"health": {"verdict": "ready"}}));
    let before = peak_kib(daemon.pid());
    let mut storm = String::new();
    for sequence in 1..=1_000_000 {
        writeln!(storm, "4,{sequence},1,-;{XID}: 95, pid={sequence}").unwrap();
    }
    append(&machine, &storm);
    let one = json!({"message": "Xid 95: a memory error that was not contained (1000000 times)"});
    let status = machine.await_status(json!({"health": {"findings": [one]}}));
    assert_eq!(status["health"]["findings"].as_array().unwrap().len(), 1);
    let (peak, passes) = (peak_kib(daemon.pid()), machine.nvml_starts());
    assert!(peak < before + 8 * 1024, "the peak rose from {before} to {peak} KiB");
    assert!(passes <= 3, "{passes} passes");
}
