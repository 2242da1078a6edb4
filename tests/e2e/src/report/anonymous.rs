//! `agent report --anonymous`.

use rig::{Machine, assert_has, assert_mentions};
use serde_json::{Value, json};

use super::await_evidence;

const BOOT: &str = "7d3f1c52-08ab-4e96-b1d7-5a2c9e604f18";
const GUID: &str = "b83f:d203:00a1:b2c4";
const MAC: &str = "0c:42:a1:b2:c3:d4";
const IGNORED_GPU: &str = "GPU-5e1f0a7c-91d2-4b6e-8f3a-0c7d2e9b4a61";

/// A part of each thing that identifies [`node_with_a_past`], or its people.
const IDENTIFYING: [&str; 22] = [
    "gpu-07",
    "lab.example",
    "7d3f1c52",
    "165092300",
    "1650923999",
    "5e1f0a7c",
    "GPU-00000000",
    "SYS-88123",
    GUID,
    "b83fd20300a1b2c4",
    MAC,
    "0c42a1b2c3d4",
    "10.20.30.40",
    "fd00:7::9",
    "filer3",
    "licences",
    "lovelace",
    "ticket",
    "hopper's",
    "turing's",
    "rma-9027",
    r#""by":"#,
];

/// It has had a fault, a reboot and a new GPU. Now it is on hold and quarantined, and a check of the
/// site's own fails.
fn node_with_a_past() -> Machine {
    let machine = Machine::with_gpus(3);
    machine.patch_gpu(2, json!({"uuid": IGNORED_GPU, "fields": {"144": 1}}));
    machine.rdma_port("mlx5_0", 0x5e, 400);
    machine.nic("enx0c42a1b2c3d4", 0x5f, "up");
    for (file, value) in [
        ("proc/sys/kernel/random/boot_id", BOOT),
        ("sys/class/dmi/id/product_serial", "SYS-88123"),
        ("sys/class/infiniband/mlx5_0/node_guid", GUID),
        ("sys/class/net/enx0c42a1b2c3d4/address", MAC),
    ] {
        machine.write(file, value);
    }
    let check = r#"test ! -e "$MACHINE/broken" || { echo licences is down; exit 1; }"#;
    machine.configure(json!({"nodeName": "gpu-07.lab.example", "health": {
        "interval": "300ms",
        "ignore": {"devices": [IGNORED_GPU]},
        "custom": [{"name": "site", "command": ["sh", "-c", check], "interval": "300ms"}],
    }}));
    let daemon = machine.daemon();
    for line in [
        "NVRM: loading NVIDIA UNIX Open Kernel Module Release Build (lovelace@gpu-07)",
        "nfs: server filer3 not responding, still trying",
        "mlx5_core 0000:5e:00.0: port b83fd20300a1b2c4 of GPU-07 has fd00:7::9",
        "nvme nvme1: new ctrl: addr 10.20.30.40:4420",
        "NVRM: GPU at PCI:0000:1b:00: GPU-00000000-0000-0000-0000-000000000002",
        "NVRM: GPU Board Serial Number: 1650923000002",
        "NVRM: GPU 0000:1d:00.0: GPU serial number is 1650923999999.",
    ] {
        machine.log(line);
    }
    machine.log_xid(1, 79);
    await_evidence(&machine, "79, pid=7");
    machine.run("reboot --reason ticket-4411").exited(0);
    machine.await_trace(1);
    machine.replace_gpu(1, "1650923000042", "GPU-00000000-0000-0000-0000-000000000042");
    let _daemon = machine.perform_reboot(1, daemon);
    machine.await_idle();
    machine.run("hold --until 2h --reason hopper's-demo").exited(0);
    machine.run("accept --reason turing's-swap").exited(0);
    machine.run("quarantine --reason rma-9027").exited(0);
    machine.write("broken", "");
    await_evidence(&machine, "licences is down");
    machine
}

#[test]
fn nothing_identifies_the_machine_and_its_parts_and_boots_can_still_be_told_apart() {
    let machine = node_with_a_past();
    let findings = |file: &str| {
        let health = machine.run(&format!("check -o json --from nodekeeper-report/{file}")).json();
        let key =
            |finding: &Value| json!([finding["check"], finding["device"], finding["severity"]]);
        health["findings"].as_array().unwrap().iter().map(key).collect::<Vec<_>>()
    };
    let readings = ["readings.json", "evidence/0001-fault_began/readings.json"];
    let (full, of_full) = (machine.report(), readings.map(findings));
    let report = machine.anonymous_report();
    for part in IDENTIFYING {
        assert_ne!(full.files_with(part), [""; 0], "{part} is not even in the full report");
        assert_eq!(report.files_with(part), [""; 0], "{part}");
    }
    assert_eq!(readings.map(findings), of_full);

    let overview = report.json("report.json");
    assert_has(&overview, json!({"anonymous": true, "node": "host-1", "bootId": "boot-1"}));
    let (label, log) = &report.evidence("before_reboot")[0];
    assert_eq!(label["bootId"], "boot-2");
    let record = report.json("faults.json");
    let fault =
        record["faults"].as_array().unwrap().iter().find(|fault| fault["code"] == 79).unwrap();
    for (key, line) in [("serial", "Serial Number: "), ("uuid", "GPU at PCI:0000:1b:00: ")] {
        assert_mentions(log, &[&format!("{line}{}\n", fault[key].as_str().unwrap())]);
        let successor = overview["parts"]["0000:1b:00.0"][key].as_str().unwrap();
        assert_ne!(fault[key], successor);
    }
    assert_mentions(log, &["NVRM: Xid (PCI:0000:1b:00): 79, pid=7", "-- 1 line left out --"]);
    assert_mentions(report.text("readings.json"), &["96.00.99.00.0D"]);
    assert_mentions(report.text("history.jsonl"), &["the host rebooted", "quarantined"]);
}
