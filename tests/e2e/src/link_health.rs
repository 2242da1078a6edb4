//! Links over time: drops, flaps, error counters, bonds, and ports that carry no workload traffic.

use rig::{Machine, assert_has, assert_mentions, wait_until};
use serde_json::json;

const PORT: &str = "sys/class/infiniband/mlx5_0/ports/1";

fn with_a_port(interval: &str) -> Machine {
    let machine = Machine::new();
    machine.configure(json!({"health": {"interval": interval}}));
    machine.rdma_port("mlx5_0", 0x5e, 400);
    machine
}

fn set_counter(machine: &Machine, name: &str, value: impl std::fmt::Display) {
    machine.write(&format!("{PORT}/{name}"), format!("{value}\n"));
}

#[test]
fn a_drop_is_seen_between_passes_and_is_fatal_only_once_it_lasts() {
    for (debounce, severity) in [("1h", "warning"), ("1s", "fatal")] {
        let machine = with_a_port("1h");
        machine.configure(json!({"health": {"linkDebounce": debounce}}));
        let _daemon = machine.daemon();
        machine.await_status(json!({"health": {"verdict": "ready"}}));
        machine.rdma_port("mlx5_0", 0x5e, 0);
        machine.await_status(
            json!({"health": {"findings": [{"check": "rdma.state", "severity": severity}]}}),
        );
    }
}

#[test]
fn the_third_drop_in_an_hour_fails_a_link_that_is_up_again() {
    let machine = with_a_port("50ms");
    let _daemon = machine.daemon();
    machine.await_status(json!({"health": {"verdict": "ready"}}));
    for severity in ["warning", "warning", "fatal"] {
        for rate in [0, 400] {
            machine.rdma_port("mlx5_0", 0x5e, rate);
            machine.await_status(json!({"health": {"ports": [{"up": rate > 0}]}}));
        }
        assert_has(
            &machine.status(),
            json!({"health": {"findings": [{"check": "rdma.flapping", "severity": severity}]}}),
        );
    }
    machine.write("snapshot.json", machine.run("snapshot").stdout);
    machine.run("check --from snapshot.json").exited(1);
    machine.apply(&[rig::package("a", &["apply"], json!({"drain": true}))]).exited(0);
    assert_mentions(&machine.run("accept mlx5_9").exited(1).stderr, &["no device"]);
    machine.run("status").exited(1);
    assert_mentions(&machine.run("accept mlx5_0").stdout, &["gpu-07: ready"]);
}

#[test]
fn counters_are_judged_by_their_growth_and_a_reset_is_none() {
    let machine = with_a_port("50ms");
    set_counter(&machine, "counters/symbol_error", 5000);
    set_counter(&machine, "counters/link_downed", 7);
    set_counter(&machine, "counters/port_rcv_errors", "N/A (no PMA)");
    std::fs::create_dir(machine.path(&format!("{PORT}/counters/link_error_recovery"))).unwrap();
    machine.write("sys/bus/pci/devices/0000:5e:00.0/aer_dev_fatal", "DLP 0\nTOTAL_ERR_FATAL 0\n");
    let _daemon = machine.daemon();
    let no_fault = json!({"health": {"verdict": "ready", "findings": [{"check": "gpu.none"}]}});
    assert_eq!(machine.await_status(no_fault)["health"]["findings"].as_array().unwrap().len(), 1);

    set_counter(&machine, "counters/symbol_error", 0);
    machine.write("sys/bus/pci/devices/0000:5e:00.0/aer_dev_fatal", "DLP 1\nTOTAL_ERR_FATAL 1\n");
    let errors = |severity, message| json!({"health": {"findings": [{"check": "rdma.errors", "severity": severity, "message": format!("mlx5_0 port 1: {message}")}]}});
    let pcie = "aer_dev_fatal rose by 1 in the last hour";
    machine.await_status(errors("warning", pcie.to_owned()));
    // Once this change is reported, the agent has also read the reset of `symbol_error` above.
    set_counter(&machine, "counters/link_downed", 8);
    machine.await_status(
        json!({"health": {"findings": [{"check": "rdma.flapping", "severity": "warning"}]}}),
    );
    set_counter(&machine, "counters/symbol_error", 121);
    machine.await_status(errors(
        "fatal",
        format!("symbol_error rose by 121 in the last hour, {pcie}"),
    ));
}

#[test]
fn counters_at_their_largest_value_are_saturated() {
    let machine = with_a_port("30s");
    for (name, value) in [
        ("local_link_integrity_errors", 15),
        ("link_downed", 255),
        ("symbol_error", 65_535),
        ("port_rcv_errors", 255),
    ] {
        set_counter(&machine, &format!("counters/{name}"), value);
    }
    let finding = machine.check(0)["findings"][0].take();
    assert_has(&finding, json!({"check": "rdma.saturated"}));
    assert_mentions(
        &finding.to_string(),
        &[": link_downed, symbol_error, local_link_integrity_errors;"],
    );
}

#[test]
fn faults_on_management_and_switch_ports_are_ignored() {
    let machine = with_a_port("50ms");
    machine.nic("eth0", 0x5e, "up");
    machine.write("proc/net/route", "Iface Destination Gateway Flags RefCnt Use Metric Mask\neth0 00000000 0100000A 0003 0 0 0 00000000 0\n");
    machine.rdma_port("mlx5_1", 0x5f, 100);
    machine.write("sys/class/infiniband/mlx5_1/device/vpd", "SMDL=SW_MNG");
    machine.nic("eth1", 0x60, "up");
    let set_errors = |count: &str| {
        for file in [
            format!("{PORT}/counters/symbol_error"),
            "sys/class/net/eth0/statistics/rx_crc_errors".into(),
            "sys/class/net/eth1/statistics/rx_crc_errors".into(),
        ] {
            machine.write(&file, count);
        }
    };
    set_errors("0");
    let _daemon = machine.daemon();
    machine.await_status(json!({"health": {"verdict": "ready"}}));
    set_errors("9000");
    machine.rdma_port("mlx5_1", 0x5f, 0);
    let data_nic = json!({"check": "nic.errors", "device": "0000:60:00.0"});
    let status = machine.await_status(
        json!({"health": {"findings": [data_nic], "ports": [{"device": "mlx5_1", "up": false}]}}),
    );
    assert_eq!(status["health"]["findings"].as_array().unwrap().len(), 2, "{status:#}");
}

#[test]
fn a_bond_that_has_lost_a_member_warns_and_one_that_is_down_fails() {
    let machine = Machine::new();
    machine.configure(json!({"health": {"interval": "50ms", "linkDebounce": "0"}}));
    machine.virtual_nic("bond0", "up");
    machine.write("sys/class/net/bond0/bonding/slaves", "eth0 eth1\n");
    machine.nic("eth0", 3, "up");
    machine.nic("eth1", 4, "up");
    machine.rdma_port("mlx5_1", 4, 400);
    let _daemon = machine.daemon();
    wait_until("the bond to be learned", || machine.read("state/hardware.json").contains("bond0"));
    machine.rdma_port("mlx5_1", 4, 0);
    machine.nic("eth1", 4, "down");
    machine.await_status(json!({"health": {"verdict": "ready", "findings": [{"message": "bond0 runs without eth1"}]}}));
    machine.virtual_nic("bond0", "down");
    machine.await_status(
        json!({"health": {"verdict": "not_ready", "findings": [{"device": "bond0"}]}}),
    );
}

#[test]
fn a_narrow_card_is_flagged_unless_its_slot_is_as_narrow() {
    let machine = with_a_port("30s");
    machine.write("sys/devices/pci0000:00/0000:5e:00.0/current_link_width", "8");
    machine.write("sys/devices/pci0000:00/0000:5e:00.0/max_link_width", "16");
    assert_has(&machine.check(0)["findings"][0], json!({"message": "mlx5_0 has PCIe x8 of x16"}));
    machine.write("sys/devices/pci0000:00/max_link_width", "8");
    assert_has(&machine.check(0)["findings"][0], json!({"check": "gpu.none"}));
}

#[test]
fn an_efa_device_is_counted_and_its_fixed_rate_is_not_held_against_it() {
    let machine = Machine::new();
    machine.configure(json!({"health": {"expect": {"rdmaPorts": 1, "rdmaRateGbps": 400}}}));
    machine.rdma_port("rdmap0s6", 6, 100);
    machine.check(1);
    machine.bind("0000:06:00.0", "efa");
    machine.check(0);
}

#[test]
fn interfaces_that_share_a_function_or_come_and_go_raise_no_alarm() {
    let machine = Machine::with_gpus(1);
    machine.configure(json!({"health": {"interval": "20ms", "linkDebounce": "0"}}));
    for (name, state, changes) in [("eth0", "down", "2"), ("eth1", "up", "40"), ("eth2", "up", "2")]
    {
        machine.nic(name, 3, state);
        machine.write(&format!("sys/class/net/{name}/carrier_changes"), changes);
    }
    machine.write("sys/class/net/bmc/operstate", "up");
    machine.write("sys/devices/usb1/1-1/uevent", "");
    machine.link("sys/class/net/bmc/device", "sys/devices/usb1/1-1");
    machine.rdma_port("mlx5_0", 0x5e, 400);
    machine.bind("0000:5e:00.0", "mlx5_core");
    let daemon = machine.daemon();
    wait_until("many passes", || machine.nvml_starts() > 10);
    machine.await_status(json!({"health": {"findings": []}}));

    machine.write("sys/class/net/bmc/operstate", "down");
    std::fs::rename(machine.path("sys/class/infiniband"), machine.path("in-a-pod")).unwrap();
    let lent = json!({"check": "rdma.state", "severity": "info"});
    machine.await_status(json!({"health": {"verdict": "ready", "findings": [lent], "nics": [{"name": "bmc", "up": false}]}}));
    machine.power_cycle(daemon);
    machine.check(1);
}

#[test]
fn a_management_port_does_not_stand_in_for_a_dead_one() {
    let machine = with_a_port("30s");
    machine.configure(json!({"health": {"expect": {"rdmaPorts": 1}}}));
    machine.nic("eth0", 0x5e, "up");
    let zeros = "0".repeat(32);
    machine.write(
        "proc/net/ipv6_route",
        format!("{zeros} 00 {zeros} 00 {zeros} 00000400 00000001 00000000 00000003 eth0\n"),
    );
    machine.check(0);
    machine.rdma_port("mlx5_1", 0x5f, 0);
    machine.check(1);
}
