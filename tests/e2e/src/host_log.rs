//! The kernel's lines about the host, the PCIe bus and AMD GPUs.

use rig::{Machine, assert_has, wait_until};
use serde_json::{Value, json};

use crate::kernel_log::{append, findings_for, log};

const READ_ONLY: &str = "EXT4-fs (nvme3n1p1): Remounting filesystem read-only";
const DRIVE: &str = "0000:c3:00.0";
const AMD_GPU: &str = "0000:05:00.0";

#[track_caller]
fn assert_findings(machine: &Machine, cases: &[(&str, &str)]) {
    for (lines, expected) in cases {
        assert_eq!(findings_for(machine, lines), *expected, "{lines}");
    }
}

fn with_nvme_drive() -> Machine {
    let machine = Machine::with_gpus(1);
    let function = format!("sys/devices/pci0000:00/{DRIVE}");
    let partition = format!("{function}/nvme/nvme3/nvme3n1/nvme3n1p1");
    machine.write(&format!("{partition}/dev"), "259:4\n");
    machine.link("sys/class/block/nvme3n1p1", &partition);
    machine.write("sys/class/nvme/nvme3/state", "live\n");
    machine.write("sys/class/nvme/nvme3/transport", "pcie\n");
    machine.link("sys/class/nvme/nvme3/device", &function);
    machine
}

fn with_amd_gpu() -> Machine {
    let machine = Machine::new();
    machine.pci_device(AMD_GPU, "0x1002", "0x120000");
    machine.bind(AMD_GPU, "amdgpu");
    machine
}

#[test]
fn lines_about_memory_processors_and_the_kernel_only_warn() {
    let (lockup, machine_check) =
        ("host.lockup warning none", "host.machine_check warning inspect");
    assert_findings(
        &Machine::with_gpus(1),
        &[
            (
                "EDAC MC1: 1 UE memory read error on DIMM_A1 (channel:0 slot:0 page:0x1 offset:0x0 grain:32)",
                "host.memory warning inspect",
            ),
            (
                "EDAC MC1: 3 CE on mc#1csrow#0channel#2 (csrow:0 channel:2 page:0x1 offset:0x0 grain:64 syndrome:0x1)",
                "host.memory info none",
            ),
            (
                "EDAC MC0: Giving out device to module skx_edac controller Skylake Socket#0 IMC#0",
                "",
            ),
            (
                "Memory failure: 0x1a2b3c: recovery action for dirty LRU page: Recovered",
                "host.memory warning inspect",
            ),
            ("mce: [Hardware Error]: Machine check events logged", "host.machine_check info none"),
            (
                "mce: [Hardware Error]: CPU 7: Machine Check: 0 Bank 5: bea0000000000108",
                machine_check,
            ),
            ("mce: [Hardware Error]: CPU 7: Machine Check: 0 Bank 5: 8c00004000010090", ""),
            (
                "[Hardware Error]: CPU:3 (19:1:1) MC17_STATUS[-|UE|MiscV|AddrV|-|-|SyndV|UECC|-|Poison|-]: 0xbc002800000c0135",
                machine_check,
            ),
            ("mce: CPU4 BANK13 CMCI storm detected", machine_check),
            ("watchdog: BUG: soft lockup - CPU#18 stuck for 27s! [python3:2254]", lockup),
            ("NMI watchdog: BUG: soft lockup - CPU#0 stuck for 22s! [a:1]", lockup),
            ("NMI watchdog: Watchdog detected hard LOCKUP on cpu 3", "host.lockup warning inspect"),
            ("rcu: INFO: rcu_preempt detected stalls on CPUs/tasks:", lockup),
            ("INFO: task kworker/u16:2:811 blocked for more than 122 seconds.", lockup),
            (
                "BUG: kernel NULL pointer dereference, address: 0000000000000008",
                "host.lockup warning inspect",
            ),
            (
                "clocksource: timekeeping watchdog on CPU2: Marking clocksource 'tsc' as unstable because the skew is too large:",
                "host.clock warning none",
            ),
            (
                "Memory cgroup out of memory: Killed process 77 (python3) total-vm:9kB, anon-rss:8kB, file-rss:0kB",
                "",
            ),
            ("traps: job[7] general protection fault ip:1 sp:2 error:0 in libc.so.6[1+2]", ""),
            (
                "INFO: task a[7]: segfault at 0 ip 1 in x:1 blocked for more than 1 seconds.[1+2]",
                "",
            ),
        ],
    );
}

#[test]
fn a_disk_or_an_array_warns_and_a_filesystem_that_has_stopped_fails_the_node() {
    let (stopped, io) = ("host.filesystem fatal inspect", "host.io warning inspect");
    assert_findings(
        &Machine::with_gpus(1),
        &[
            (READ_ONLY, stopped),
            (
                "EXT4-fs error (device sda1): ext4_lookup:1: inode #2: comm job: deleted inode",
                "host.filesystem warning inspect",
            ),
            (
                "EXT4-fs error (device sda1): x\nEXT4-fs (sda1): Remounting filesystem read-only",
                stopped,
            ),
            (
                "XFS (dm-0): Metadata I/O Error (0x1) detected at f+0x1/0x2 [xfs] (fs/xfs/a.c:1).  Shutting down filesystem.",
                stopped,
            ),
            ("XFS (md127): Log I/O Error Detected.  Shutting down filesystem", stopped),
            ("XFS (sdb): Filesystem has been shut down due to log error (0x2).", stopped),
            (
                "XFS (sdb): Filesystem has been shut down due to log error (0x2).\nXFS (sdb): Unmounting Filesystem",
                "",
            ),
            (
                "XFS (sdb): Filesystem has been shut down due to log error (0x2).\nXFS (sdc): Unmounting Filesystem",
                stopped,
            ),
            ("BTRFS info (device sda2: state EA): forced readonly", stopped),
            ("BTRFS info (device sda2 state EA): forced readonly", stopped),
            ("EXT4-fs (sda1): re-mounted. Opts: errors=remount-ro", ""),
            ("EXT4-fs (loop3): Remounting filesystem read-only", ""),
            ("XFS (sda): a[7]: segfault at 0 ip 1 in Shutting down filesystem[1+2]", ""),
            ("nvme nvme3: Disabling device after reset failure: -19", "host.nvme warning inspect"),
            ("nvme nvme3: Removing after probe failure status: -19", "host.nvme warning inspect"),
            (
                "nvme nvme0: I/O tag 22 (2016) opcode 0x2 (Read) QID 3 timeout, reset controller",
                "host.nvme warning inspect",
            ),
            ("nvme nvme0: I/O 22 (Read) QID 3 timeout, aborting", "host.nvme warning none"),
            ("nvme nvme0: I/O 22 QID 3 timeout, completion polled", ""),
            (
                "critical medium error, dev sda, sector 8 op 0x0:(READ) flags 0x0 phys_seg 1 prio class 2",
                io,
            ),
            ("blk_update_request: I/O error, dev dm-0, sector 8", io),
            ("critical target error, dev sda, sector 8 op 0x3:(DISCARD) flags 0x0", ""),
            (
                "I/O error, dev nbd0, sector 0 op 0x0:(READ)\nBuffer I/O error on dev sr0, logical block 0",
                "",
            ),
            ("md/raid1:md0: Disk failure on sdb1, disabling device.", "host.raid warning inspect"),
            ("md/raid1:md0: Disk failure on sdb1, disabling device.\nmd: md0: recovery done.", ""),
            (
                "md/raid0md0: Disk failure on nvme0n1p1 detected, failing array.",
                "host.raid warning inspect",
            ),
            (
                "md/raid:md0: Disk failure on sdb, disabling device.\nmd/raid:md0: Cannot continue operation (2/4 failed).",
                "host.raid warning inspect",
            ),
        ],
    );
}

#[test]
fn an_nvme_drive_is_named_by_its_address_until_it_is_accepted() {
    let machine = with_nvme_drive();
    log(&machine, 1, "nvme nvme3: Disabling device after reset failure: -19");
    log(&machine, 2, READ_ONLY);
    let message = "nvme3n1p1: the filesystem has stopped taking writes";
    let findings = json!([
        {"check": "host.filesystem", "device": DRIVE, "message": message},
        {"check": "host.nvme", "device": DRIVE},
    ]);
    assert_has(&machine.check(1), json!({"findings": findings}));
    machine.run(&format!("accept {DRIVE}")).exited(0);
    machine.check(0);

    log(&machine, 3, READ_ONLY);
    machine.check(1);
    log(&machine, 4, "EXT4-fs (nvme3n1p1): mounted filesystem with ordered data mode.");
    machine.check(0);
}

#[test]
fn a_pods_own_volume_or_an_unmounted_one_only_warns() {
    let machine = with_nvme_drive();
    let mount = |path: &str| format!("90 25 259:4 / {path} rw - ext4 /dev/disk/by-id/x rw\n");
    let of_pod = mount("/var/lib/kubelet/pods/1/volumes/kubernetes.io~csi/data/mount");
    log(&machine, 1, READ_ONLY);
    let severity = |word| json!({"findings": [{"check": "host.filesystem", "severity": word}]});
    machine.write("proc/1/mountinfo", &of_pod);
    assert_has(&machine.check(0), severity("warning"));
    machine.write("proc/1/mountinfo", "25 1 8:1 / / rw - ext4 /dev/sda1 rw\n");
    assert_has(&machine.check(0), severity("warning"));
    machine.write("proc/1/mountinfo", of_pod + &mount("/scratch"));
    assert_has(&machine.check(1), severity("fatal"));
}

#[test]
fn a_report_by_the_firmware_is_one_finding_and_one_of_the_last_boot_only_warns() {
    let machine = Machine::with_gpus(1);
    assert_findings(
        &machine,
        &[
            ("{2}[Hardware Error]: event severity: fatal", "host.firmware fatal inspect"),
            ("{2}[Hardware Error]: event severity: recoverable", "host.firmware warning inspect"),
            (
                "BERT: Error records from previous boot:\n[Hardware Error]: event severity: fatal",
                "host.firmware warning inspect",
            ),
        ],
    );

    machine.write("kmsg", "");
    let _daemon = machine.daemon();
    machine.await_status(json!({"health": {"verdict": "ready"}}));
    let start = "Hardware error from APEI Generic Hardware Error Source: 512";
    let pcie = [
        start,
        "event severity: corrected",
        " Error 0, type: corrected",
        "  section_type: PCIe error",
        "  device_id: 0000:20:03.1",
    ];
    let memory =
        [start, "event severity: fatal", " Error 0, type: fatal", "  section_type: memory error"];
    let reports = (1..).zip([&pcie[..], &pcie, &memory]);
    let lines = reports.flat_map(|(number, report)| report.iter().map(move |line| (number, line)));
    let records = (1..).zip(lines).map(|(sequence, (number, line))| {
        format!("4,{sequence},1,-;{{{number}}}[Hardware Error]: {line}\n")
    });
    append(&machine, &records.collect::<Vec<_>>().concat());
    let findings = json!([
        {"severity": "fatal", "device": null, "message": "memory: the firmware reports a fatal hardware error"},
        {"severity": "info", "device": "0000:20:03.1", "message": "PCIe: the firmware reports a corrected hardware error (2 times)"},
    ]);
    let status = machine.await_status(json!({"health": {"findings": findings}}));
    assert_eq!(status["health"]["findings"].as_array().unwrap().len(), 2);
}

#[test]
fn a_pcie_error_only_warns_and_ends_with_its_recovery() {
    let warning = "pcie.errors warning inspect";
    assert_findings(
        &Machine::with_gpus(1),
        &[
            ("pcieport 0000:00:01.0: AER: device recovery failed", warning),
            (
                "nvidia 0000:1a:00.0: PCIe Bus Error: severity=Uncorrectable (Fatal), type=Transaction Layer, (Receiver ID)",
                warning,
            ),
            (
                "nvme 0000:c3:00.0: AER: PCIe Bus Error: severity=Uncorrected (Non-Fatal), type=Transaction Layer",
                warning,
            ),
            (
                "mlx5_core 0000:5e:00.0: PCIe Bus Error: severity=Corrected, type=Physical Layer, (Receiver ID)",
                "pcie.errors info none",
            ),
            (
                "dpc 0000:00:01.0:pcie010: DPC containment event, status:0x1f01 source:0x0000",
                warning,
            ),
            (
                "pcieport 0000:00:01.0: DPC: containment event, status:0x1f01: unmasked uncorrectable error detected",
                warning,
            ),
            (
                "pcieport 0000:00:01.0: DPC: containment event, status:0x1\npcieport 0000:00:01.0: AER: device recovery successful",
                "",
            ),
            ("pcieport 0000:00:01.0: DPC: error containment capabilities: Int Msg #0, RPExt+", ""),
            ("pcieport 0000:00:01.0: pciehp: Slot(4-1): Link Down", "pcie.errors info none"),
            ("pcieport 0000:00:01.0: pciehp: Slot(4): Link Down/Up ignored (recovered by DPC)", ""),
        ],
    );
}

#[test]
fn an_amd_gpus_error_asks_for_a_reboot_until_the_driver_has_reset_it() {
    let (ecc, kernel) = ("gpu.ecc fatal reboot", "gpu.kernel fatal reboot");
    let cases = [
        (
            "GPU {3}socket: 0, die: 1, 2 new uncorrectable hardware errors detected in umc block",
            ecc,
        ),
        (
            "GPU amdgpu: socket: 0, die: 1 2 uncorrectable hardware errors detected in gfx block",
            ecc,
        ),
        (
            "GPU amdgpu: 1 uncorrectable hardware errors detected in xgmi_wafl block",
            "gpu.xgmi fatal reboot",
        ),
        (
            "GPU socket: 0, die: 1, 2 uncorrectable hardware errors detected in total in umc block",
            "",
        ),
        (
            "GPU amdgpu: 4 correctable hardware errors detected in umc block, no user action is needed.",
            "gpu.ecc info none",
        ),
        (
            "GPU {1}Poison is created\nGPU {1}GPU reset for umc RAS poison consumption is issued!",
            "gpu.ecc fatal none",
        ),
        (
            "GPU The cp might be in an unrecoverable state\nGPU GPU reset begin!",
            "gpu.kernel fatal none",
        ),
        ("GPU The cp might be in an unrecoverable state\nGPU GPU reset(1) failed", kernel),
        ("GPU The cp might be in an unrecoverable state\nGPU GPU recovery disabled.", kernel),
        (
            "GPU {1}uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT) detected!\nGPU amdgpu: GPU reset succeeded, trying to resume",
            ecc,
        ),
        (
            "GPU {1}uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT) detected!\nGPU amdgpu: GPU reset begin!\nGPU amdgpu: GPU reset(1) succeeded!",
            "gpu.kernel warning none",
        ),
        (
            "GPU amdgpu: GPU reset begin!\nGPU amdgpu: GPU reset(1) failed\nGPU amdgpu: GPU reset end with ret = -62",
            kernel,
        ),
        ("GPU amdgpu: Fatal error during GPU init", kernel),
        (
            "GPU amdgpu: Fatal error during GPU init\n[drm] Initialized amdgpu 3.61.0 for 0000:05:00.0 on minor 1",
            "",
        ),
        (
            "GPU amdgpu: Saved bad pages 900 reaches threshold value 900\nGPU amdgpu: GPU reset(1) succeeded!",
            "gpu.retired_pages fatal inspect",
        ),
        (
            "GPU amdgpu: RAS records:850 exceeds 90% of threshold:900",
            "gpu.retired_pages warning inspect",
        ),
        ("GPU amdgpu: WARN: GPU is throttled, expect performance decrease. PPT.", ""),
        (
            "GPU amdgpu: WARN: GPU is throttled, expect performance decrease. PPT and HBM.",
            "gpu.temperature warning inspect",
        ),
        (
            "GPU amdgpu: [gfxhub0] no-retry page fault (src_id:0 ring:24 vmid:3 pasid:32771)",
            "gpu.kernel info restart_app",
        ),
        ("GPU amdgpu:  in process GPU reset begin pid 7 thread device lost fro pid 7", ""),
        // No Instinct GPU has this address.
        ("amdgpu 0000:c4:00.0: amdgpu: GPU reset(1) failed", ""),
    ];
    let machine = with_amd_gpu();
    for (lines, expected) in cases {
        let prefix = format!("\namdgpu {AMD_GPU}: ");
        let lines = format!("\n{lines}").replace("\nGPU ", &prefix);
        assert_eq!(findings_for(&machine, lines.trim_start()), expected, "{lines}");
    }
}

#[test]
fn an_unreadable_log_is_unknown_with_amd_gpus_too() {
    let machine = with_amd_gpu();
    machine.remove("kmsg");
    assert_has(&machine.check(2), json!({"findings": [{"check": "kernel_log.unreadable"}]}));
}

#[test]
fn newer_kinds_of_error_are_stored_where_an_older_agent_does_not_look() {
    let machine = Machine::with_gpus(1);
    log(&machine, 1, "mlx5_core 0000:5e:00.0 eth1: TX timeout detected");
    log(&machine, 2, READ_ONLY);
    let daemon = machine.daemon();
    wait_until("hardware.json to be written", || {
        machine.read("state/hardware.json").contains("filesystem_stopped")
    });
    drop(daemon);
    let file: Value = serde_json::from_str(&machine.read("state/hardware.json")).unwrap();
    let entries = file["kernelLog"]["entries"].as_array().unwrap();
    let kinds: Vec<_> = entries.iter().map(|entry| &entry["error"]["kind"]).collect();
    assert_eq!(kinds, ["nic_transmit_timeout"]);

    machine.edit_json("state/hardware.json", |file| {
        let log = &mut file["kernelLog"];
        let unknown = json!({"error": {"kind": "from_a_newer_agent"}, "count": 1});
        log["laterEntries"].as_array_mut().unwrap().push(unknown);
        // These are as version 0.1.0 wrote them.
        log["entries"] = json!([
            {"error": {"device": "0000:1a:00.0", "kind": {"xid": 48}, "stated": null}, "count": 1},
            {"error": {"device": "0000:5e:00.0", "kind": "nic_health", "stated": null}, "count": 1},
        ]);
    });
    machine.write("kmsg", "");
    let checks = ["host.filesystem", "nic.kernel", "gpu.xid"].map(|check| json!({"check": check}));
    let health = machine.check(1);
    assert_has(&health, json!({"findings": checks}));
    assert_eq!(health["findings"].as_array().unwrap().len(), 3);
}
