//! RDMA ports and network interfaces, from a made-up sysfs.

use rig::{Machine, assert_has, assert_mentions};
use serde_json::json;

fn watched() -> Machine {
    let machine = Machine::new();
    machine.configure(json!({"health": {"interval": "50ms"}}));
    machine
}

#[test]
fn a_port_that_was_never_up_is_no_fault() {
    let machine = Machine::new();
    machine.rdma_port("mlx5_0", 0x5e, 400);
    machine.rdma_port("mlx5_1", 0x5f, 0);
    machine.nic("eth0", 3, "up");
    machine.nic("eth1", 4, "down");
    machine.virtual_nic("veth1", "down");
    machine.write("sys/class/net/bonding_masters", "\n");
    let health = machine.check(0);
    let ports = json!([
        {"device": "mlx5_0", "port": 1, "up": true, "rateGbps": 400},
        {"device": "mlx5_1", "port": 1, "up": false, "rateGbps": null},
    ]);
    assert_eq!(health["ports"], ports);
    assert_eq!(
        health["nics"],
        json!([{"name": "eth0", "up": true}, {"name": "eth1", "up": false}])
    );
}

#[test]
fn expected_ports_must_be_up_and_fast_but_a_spare_one_may_be_slow() {
    let machine = Machine::new();
    machine.configure(json!({"health": {"expect": {"rdmaPorts": 2, "rdmaRateGbps": 400}}}));
    machine.rdma_port("mlx5_0", 0x5e, 400);
    machine.rdma_port("mlx5_1", 0x5f, 0);
    let message = machine.check(1)["findings"][0]["message"].to_string();
    assert_mentions(&message, &["1 RDMA port up, expected 2", "mlx5_1 port 1 is DOWN, Polling"]);

    machine.rdma_port("mlx5_1", 0x5f, 200);
    assert_has(
        &machine.check(1),
        json!({"findings": [{"check": "rdma.rate", "device": "0000:5f:00.0"}]}),
    );

    machine.remove("sys/class/infiniband/mlx5_1/ports/1/rate");
    machine.check(2);

    machine.rdma_port("mlx5_1", 0x5f, 400);
    machine.rdma_port("mlx5_2", 0x60, 25);
    machine.check(0);
}

#[test]
fn expected_interfaces_must_be_there_and_up() {
    let machine = Machine::new();
    machine.configure(json!({"health": {"expect": {"nics": ["bond0"]}}}));
    assert_has(&machine.check(1), json!({"findings": [{"message": "bond0 is missing"}]}));
    machine.virtual_nic("bond0", "down");
    assert_has(&machine.check(1), json!({"findings": [{"message": "bond0 is down (down)"}]}));
    machine.virtual_nic("bond0", "up");
    machine.check(0);
}

#[test]
fn one_unreadable_device_is_unknown_and_the_rest_are_checked() {
    let machine = Machine::new();
    machine.configure(json!({"health": {"expect": {"rdmaPorts": 2}}}));
    machine.rdma_port("mlx5_0", 0x5e, 400);
    machine.rdma_port("mlx5_1", 0x5f, 400);
    machine.remove("sys/class/infiniband/mlx5_0/ports");
    let finding = json!({"check": "rdma.unreadable", "device": "0000:5e:00.0"});
    assert_has(&machine.check(2), json!({"findings": [finding], "ports": [{"device": "mlx5_1"}]}));
}

#[test]
fn a_read_that_blocks_is_unknown() {
    let machine = Machine::new();
    machine.configure(json!({"health": {"timeout": "2s"}}));
    machine.rdma_port("mlx5_0", 0x5e, 400);
    let state = "sys/class/infiniband/mlx5_0/ports/1/state";
    machine.remove(state);
    nix::unistd::mkfifo(&machine.path(state), nix::sys::stat::Mode::S_IRWXU).unwrap();
    assert_mentions(&machine.check(2)["findings"].to_string(), &["did not return"]);
}

#[test]
fn links_that_are_down_just_after_boot_are_unknown_until_the_deadline() {
    let machine = Machine::new();
    machine.configure(json!({"health": {"expect": {"rdmaPorts": 1}}}));
    machine.rdma_port("mlx5_0", 0x5e, 0);
    machine.write("proc/uptime", "299.00 1.00\n");
    assert_has(&machine.check(2), json!({"findings": [{"check": "rdma.count", "action": "none"}]}));
    machine.write("proc/uptime", "301.00 1.00\n");
    machine.check(1);
}

#[test]
fn a_link_that_the_daemon_saw_up_must_stay_up() {
    let machine = watched();
    machine.rdma_port("mlx5_0", 0x5e, 400);
    machine.nic("eth0", 3, "up");
    let _daemon = machine.daemon();
    machine.await_status(json!({"health": {"verdict": "ready"}}));

    machine.rdma_port("mlx5_0", 0x5e, 0);
    machine.remove("sys/class/net/eth0");
    let findings =
        json!([{"check": "rdma.state", "severity": "fatal"}, {"message": "eth0 is gone"}]);
    machine.await_status(json!({"health": {"verdict": "not_ready", "findings": findings}}));

    machine.rdma_port("mlx5_0", 0x5e, 400);
    machine.nic("ens3", 3, "up");
    machine.await_status(json!({"health": {"verdict": "ready"}}));
}

#[test]
fn virtual_functions_come_and_go_freely() {
    let machine = watched();
    machine.nic("eth0v1", 4, "up");
    machine.link("sys/devices/pci0000:00/0000:04:00.0/physfn", "sys/devices");
    let _daemon = machine.daemon();
    machine.await_status(json!({"health": {"nics": [{"up": true}]}}));
    machine.nic("eth0v1", 4, "down");
    let status = machine.await_status(json!({"health": {"nics": [{"up": false}]}}));
    assert_eq!(status["health"]["verdict"], "ready");
}
