//! Links that a cloud detaches, that a pod borrows or that are switched off, beside those that die.

use std::fs;

use rig::{Machine, NO_FINDING, Process, assert_has, assert_mentions, package, wait_until};
use serde_json::json;

const CARD: &str = "0000:5e:00.0";

/// Starts a daemon, and waits until it has stored the link called `last`.
fn learn(machine: &Machine, last: &str) -> Process {
    let health = json!({"interval": "50ms", "linkDebounce": "0"});
    machine.configure(json!({"health": health, "maintenance": {"verifyTimeout": "1s"}}));
    let daemon = machine.daemon();
    wait_until("the links to be learned", || machine.read("state/hardware.json").contains(last));
    daemon
}

fn set_up(machine: &Machine, name: &str, bus: u8, is_up: bool) {
    machine.write(&format!("sys/class/net/{name}/flags"), if is_up { "0x1003" } else { "0x1002" });
    machine.nic(name, bus, if is_up { "up" } else { "down" });
}

fn with_two_ports() -> Machine {
    let machine = Machine::new();
    machine.configure(json!({"health": {"expect": {"rdmaPorts": 2}}}));
    machine.rdma_port("mlx5_0", 0x5e, 400);
    machine.rdma_port("mlx5_1", 0x5f, 400);
    machine.bind(CARD, "mlx5_core");
    machine
}

fn hide_first_port(machine: &Machine) {
    fs::rename(machine.path("sys/class/infiniband/mlx5_0"), machine.path("elsewhere")).unwrap();
}

#[test]
fn a_clouds_spare_interface_may_be_detached_even_in_a_job_but_may_not_fail() {
    let machine = Machine::new();
    machine.configure(json!({"health": {"expect": {"nics": ["ens5"]}}}));
    for bus in 5..=8 {
        machine.nic(&format!("ens{bus}"), bus, "up");
        machine.bind(&format!("0000:0{bus}:00.0"), "ena");
    }
    let _daemon = learn(&machine, "ens8");
    machine.remove("sys/class/net/ens8");
    machine.unplug("0000:08:00.0");
    assert_eq!(machine.summary(), NO_FINDING);

    let detach = format!(
        "cd {} && rm -r class/net/ens7 bus/pci/devices/0000:07:00.0",
        machine.path("sys").display()
    );
    machine
        .apply(&[package("p", &[], json!({"drain": true, "stages": {"apply": {"run": detach}}}))])
        .exited(0);

    machine.nic("ens6", 6, "down");
    assert_eq!(machine.summary(), ["nic.state fatal inspect 0000:06:00.0"]);
    machine.nic("ens6", 6, "up");
    machine.remove("sys/class/net/ens5");
    machine.unplug("0000:05:00.0");
    assert_eq!(machine.summary(), ["nic.state fatal inspect ens5"]);
}

#[test]
fn a_nic_that_is_lent_and_returns_switched_off_is_no_fault_and_no_flap() {
    let machine = Machine::new();
    machine.configure(json!({"health": {"expect": {"rdmaPorts": 1}}}));
    set_up(&machine, "eth1", 0x5e, true);
    machine.write("sys/class/net/eth1/carrier_changes", "2");
    machine.rdma_port("mlx5_0", 0x5e, 400);
    machine.write("sys/class/infiniband/mlx5_0/ports/1/link_layer", "Ethernet\n");
    machine.bind(CARD, "mlx5_core");
    let daemon = learn(&machine, "eth1");
    let await_ready = |findings| {
        machine.await_status(json!({"health": {"verdict": "ready", "findings": findings}}))
    };
    for lending in 1..=3 {
        fs::rename(machine.path("sys/class/net/eth1"), machine.path("pod")).unwrap();
        await_ready(json!([{"check": "nic.state", "severity": "info"}]));
        machine.write("pod/carrier_changes", format!("{}", 2 + 4 * lending));
        machine.write("pod/flags", "0x1002");
        machine.write("pod/operstate", "down");
        fs::rename(machine.path("pod"), machine.path("sys/class/net/eth1")).unwrap();
        machine.rdma_port("mlx5_0", 0x5e, 0);
        await_ready(json!([{"message": "mlx5_0 port 1 is administratively down"}]));
        machine.rdma_port("mlx5_0", 0x5e, 400);
        machine.await_status(json!({"health": {"ports": [{"up": true}]}}));
        machine.nic("eth1", 0x5e, "up");
        let status = machine.await_status(json!({"health": {"nics": [{"up": true}]}}));
        assert_eq!(status["health"]["findings"].as_array().unwrap().len(), 1, "{status:#}");
    }

    machine.power_cycle(daemon);
    set_up(&machine, "eth1", 0x5e, false);
    assert_eq!(machine.summary(), ["nic.state warning none 0000:5e:00.0"]);
    let daemon = machine.daemon();
    wait_until("the interface to be noted", || {
        machine.read("state/hardware.json").matches(r#""presentThisBoot": true"#).count() == 2
    });
    fs::rename(machine.path("sys/class/net/eth1"), machine.path("pod")).unwrap();
    assert_eq!(machine.summary(), ["nic.state info none 0000:5e:00.0"]);
    drop(daemon);
    fs::rename(machine.path("pod"), machine.path("sys/class/net/eth1")).unwrap();
    machine.configure(json!({"health": {"expect": {"nics": ["eth1"]}}}));
    assert_eq!(machine.summary(), ["nic.state fatal inspect 0000:5e:00.0"]);
}

#[test]
fn a_lent_rdma_device_counts_unless_there_is_evidence_that_it_has_died() {
    type Evidence<'a> = &'a dyn Fn(&Machine);
    let recovery_failed = |bridge: &str| format!("pcieport {bridge}: AER: device recovery failed");
    let cases: [(Evidence, i32); 9] = [
        (&|_| (), 0),
        (&|machine| machine.remove(&format!("sys/bus/pci/devices/{CARD}/infiniband")), 1),
        (
            &|machine| {
                machine.remove("sys/module/ib_core");
                machine.write("sys/module/mlx5_core/initstate", "live\n");
            },
            1,
        ),
        (&|machine| machine.log(&recovery_failed("0000:00:00.0")), 1),
        (
            &|machine| {
                machine.put_below(CARD, &["0000:5d:00.0"]);
                machine.log(&recovery_failed("0000:5d:00.0"));
            },
            1,
        ),
        (
            &|machine| {
                machine.put_below(CARD, &["0000:5d:00.0"]);
                machine.log(&recovery_failed("0000:00:00.0"));
            },
            0,
        ),
        (&|machine| machine.write_pci(CARD, "config", [0xff; 64]), 1),
        (&|machine| machine.write("sys/module/ib_core/parameters/netns_mode", "Y\n"), 1),
        (&|machine| machine.remove(&format!("sys/bus/pci/devices/{CARD}/driver")), 1),
    ];
    for (index, (evidence, code)) in cases.into_iter().enumerate() {
        let machine = with_two_ports();
        drop(learn(&machine, "mlx5_1"));
        hide_first_port(&machine);
        machine.write("sys/module/ib_core/parameters/netns_mode", "N\n");
        fs::create_dir(machine.path(&format!("sys/bus/pci/devices/{CARD}/infiniband"))).unwrap();
        evidence(&machine);
        assert_eq!(machine.run("check").code, Some(code), "case {index}: {:?}", machine.summary());
    }
}

#[test]
fn a_device_that_was_lent_before_the_agent_came_counts_too() {
    let machine = with_two_ports();
    hide_first_port(&machine);
    machine.write("sys/module/ib_core/parameters/netns_mode", "N\n");
    machine.check(1);
    fs::create_dir(machine.path(&format!("sys/bus/pci/devices/{CARD}/infiniband"))).unwrap();
    assert_eq!(machine.summary(), NO_FINDING);
}

#[test]
fn a_link_may_be_lent_during_a_job_unless_the_node_is_drained() {
    for (drain, code) in [(false, 0), (true, 1)] {
        let machine = with_two_ports();
        let _daemon = learn(&machine, "mlx5_1");
        let hide = format!("rm -r {}", machine.path("sys/class/infiniband/mlx5_0").display());
        let job = [package("p", &[], json!({"drain": drain, "stages": {"apply": {"run": hide}}}))];
        machine.apply(&job).exited(code);
        assert_has(&machine.status(), json!({"health": {"verdict": "ready"}}));
        if drain {
            assert_mentions(&machine.run("status").stdout, &["mlx5_0 port 1 is down or missing"]);
        }
    }
}

#[test]
fn a_clouds_interface_that_is_still_attached_must_be_up_after_a_drained_job() {
    let machine = Machine::new();
    set_up(&machine, "ens6", 6, true);
    machine.bind("0000:06:00.0", "ena");
    let _daemon = learn(&machine, "ens6");
    let off = r#"cd "$MACHINE/sys/class/net/ens6"; echo 0x1002 >flags; echo down >operstate"#;
    let job = [package("p", &[], json!({"drain": true, "stages": {"apply": {"run": off}}}))];
    machine.apply(&job).exited(1);
    assert_mentions(&machine.run("status").stdout, &["ens6 is down or missing"]);
}

#[test]
fn an_upgrade_does_not_miss_what_an_expectation_hid_from_the_release() {
    let machine = Machine::with_gpus(1);
    machine.nic("ens5", 5, "up");
    let link = json!({"kind": "net", "name": "ens6", "label": "ens6", "device": "0000:06:00.0", "seenThisBoot": true});
    let learned = json!({"gpus": {"0000:1a:00.0": {}, "0000:c1:00.0": {}}, "links": {"net/0000:06:00.0/0": link}});
    let file = json!({"version": 1, "boot": null, "learned": learned, "kernelLog": {}});
    machine.write("state/hardware.json", file.to_string());
    assert_eq!(machine.summary().len(), 2);
    machine.configure(json!({"health": {"expect": {"gpus": 1, "nics": ["ens5"]}}}));
    assert_eq!(machine.summary(), NO_FINDING);
}
