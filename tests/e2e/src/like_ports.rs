//! RDMA ports are compared with those that are like them, and only those make up a count.

use rig::{Machine, NO_FINDING, assert_has, wait_until};
use serde_json::json;

fn add_port(machine: &Machine, name: &str, bus: u8, gbps: u32, layer: &str, board: &str) {
    machine.rdma_port(name, bus, gbps);
    machine.write(&format!("sys/class/infiniband/{name}/ports/1/link_layer"), layer);
    machine.write(&format!("sys/class/infiniband/{name}/board_id"), board);
}

/// Eight InfiniBand ports, of which the first has this rate.
fn with_first_at(gbps: u32) -> Machine {
    let machine = Machine::new();
    for index in 0..8 {
        let rate = if index == 0 { gbps } else { 400 };
        add_port(&machine, &format!("mlx5_{index}"), 0x5e + index, rate, "InfiniBand", "compute");
    }
    machine
}

fn expect_ports(machine: &Machine, count: u32) {
    machine.configure(json!({"health": {"expect": {"rdmaPorts": count}}}));
}

#[test]
fn an_ethernet_port_does_not_make_up_for_an_infiniband_one_unless_the_count_means_both() {
    let machine = with_first_at(0);
    add_port(&machine, "mlx5_8", 0x70, 400, "Ethernet", "compute");
    expect_ports(&machine, 8);
    assert_eq!(machine.summary(), ["rdma.count fatal inspect"]);
    machine.rdma_port("mlx5_0", 0x5e, 400);
    add_port(&machine, "uncabled", 0x71, 0, "InfiniBand", "storage");
    expect_ports(&machine, 9);
    assert_eq!(machine.summary(), NO_FINDING);
}

#[test]
fn the_management_planes_of_a_port_neither_count_nor_hide_it() {
    for (name, has_verbs) in [("smi0", false), ("a_plane", true)] {
        let machine = with_first_at(0);
        add_port(&machine, name, 0x5e, 200, "InfiniBand", "compute");
        for port in 2..=4 {
            machine.write(&format!("sys/class/infiniband/{name}/ports/{port}/state"), "4: ACTIVE");
        }
        if has_verbs {
            machine.write_pci("0000:5e:00.0", "infiniband_verbs/uverbs0/ibdev", "mlx5_0\n");
        }
        assert_eq!(machine.summary(), ["rdma.state warning inspect 0000:5e:00.0"]);
        expect_ports(&machine, 8);
        assert_eq!(machine.summary(), ["rdma.count fatal inspect"]);
    }
}

#[test]
fn a_port_that_is_down_or_slow_beside_like_ports_warns() {
    for (gbps, message) in [
        (0, "mlx5_0 port 1 is down (DOWN, Polling), and 7 like ports are up"),
        (200, "mlx5_0 port 1 runs at 200 Gb/s, and like ports at 400 Gb/s"),
        (100, "mlx5_0 port 1 runs at 100 Gb/s, and like ports at 400 Gb/s"),
    ] {
        let finding = json!({"severity": "warning", "message": message});
        assert_has(&with_first_at(gbps).check(0), json!({"findings": [finding]}));
    }
}

#[test]
fn other_kinds_of_card_and_uncabled_second_ports_are_not_compared() {
    let machine = with_first_at(400);
    add_port(&machine, "storage_0", 0x70, 200, "InfiniBand", "storage");
    add_port(&machine, "storage_1", 0x71, 0, "InfiniBand", "storage");
    add_port(&machine, "roce_0", 0x72, 100, "Ethernet", "compute");
    for index in 0..8 {
        let second = format!("sys/class/infiniband/mlx5_{index}/ports/2");
        machine.write(&format!("{second}/state"), "1: DOWN");
        machine.write(&format!("{second}/link_layer"), "InfiniBand");
    }
    assert_eq!(machine.summary(), NO_FINDING);
}

#[test]
fn an_expectation_never_hides_the_loss_of_a_learned_device() {
    let machine = Machine::with_gpus(2);
    machine.rdma_port("mlx5_0", 0x5e, 400);
    machine.rdma_port("mlx5_1", 0x5f, 400);
    machine.nic("eth0", 3, "up");
    machine.nic("eth1", 4, "up");
    machine.configure(json!({"health": {"expect": {"gpus": 1, "rdmaPorts": 1, "nics": ["eth0"]}}}));
    let daemon = machine.daemon();
    wait_until("the links to be learned", || machine.read("state/hardware.json").contains("eth1"));
    drop(daemon);

    machine.set_gpus(1);
    machine.rdma_port("mlx5_1", 0x5f, 0);
    machine.nic("eth1", 4, "down");
    let lost = [
        "gpu.missing fatal inspect 0000:1b:00.0",
        "rdma.state fatal inspect 0000:5f:00.0",
        "nic.state fatal inspect 0000:04:00.0",
    ];
    assert_eq!(machine.summary(), lost);
}

#[test]
fn an_ethernet_port_that_is_switched_off_does_not_make_up_for_an_infiniband_one_either() {
    let machine = with_first_at(0);
    add_port(&machine, "roce", 0x70, 400, "Ethernet", "compute");
    expect_ports(&machine, 8);
    let daemon = machine.daemon();
    wait_until("the ports to be learned", || machine.read("state/hardware.json").contains("roce"));
    drop(daemon);
    machine.rdma_port("roce", 0x70, 0);
    machine.nic("eth1", 0x70, "down");
    machine.write("sys/class/net/eth1/flags", "0x1002");
    assert_eq!(
        machine.summary(),
        ["rdma.count fatal inspect", "rdma.state info none 0000:70:00.0"]
    );
}
