//! Devices are known by what lasts, and not by their address.

use rig::{Machine, assert_has, gpu_address, package, wait_until};
use serde_json::{Value, json};

/// Gives the machine these GPUs and no others, each as its PCI domain and bus, and its UUID.
fn set_gpus(machine: &Machine, gpus: &[(&str, &str)]) {
    for entry in std::fs::read_dir(machine.path("sys/bus/pci/devices")).unwrap() {
        let address = entry.unwrap().file_name().into_string().unwrap();
        if machine.read(&format!("sys/bus/pci/devices/{address}/vendor")).contains("10de") {
            machine.unplug(&address);
        }
    }
    let add = |(bus, uuid): &(&str, &str)| {
        machine.pci_device(&format!("{bus}:00.0"), "0x10de", "0x030200");
        json!({"pci": format!("0000{bus}:00.0"), "uuid": uuid, "nvlinks": [1, 1]})
    };
    machine
        .write("nvml.json", json!({"gpus": gpus.iter().map(add).collect::<Value>()}).to_string());
}

fn set_port(machine: &Machine, name: &str, bus: u8, gbps: u32) {
    machine.rdma_port(name, bus, gbps);
    machine.write(&format!("sys/class/infiniband/{name}/node_guid"), "0002:c903:0000:0001\n");
}

fn learned_machine() -> Machine {
    let machine = Machine::with_gpus(1);
    machine
        .configure(json!({"health": {"interval": "50ms"}, "maintenance": {"verifyTimeout": "1s"}}));
    set_gpus(&machine, &[("0001:00", "GPU-a"), ("0002:00", "GPU-b"), ("0003:00", "GPU-c")]);
    set_port(&machine, "mlx5_0", 0x5e, 400);
    let daemon = machine.daemon();
    wait_until("the GPUs to be learned", || machine.read("state/hardware.json").contains("GPU-c"));
    machine.power_cycle(daemon);
    machine
}

fn move_port(machine: &Machine, gbps: u32) {
    machine.remove("sys/class/infiniband/mlx5_0");
    machine.unplug("0000:5e:00.0");
    set_port(machine, "ibp113s0", 0x71, gbps);
}

#[test]
fn a_job_verifies_although_its_reboot_moves_every_device() {
    let machine = learned_machine();
    let daemon = machine.daemon();
    machine.submit(&[package("p", &["apply"], json!({"interrupt": {"type": "reboot"}}))]);
    machine.await_trace(2);
    machine.power_cycle(daemon);
    set_gpus(&machine, &[("000a:00", "GPU-c"), ("000b:00", "GPU-a"), ("000c:00", "GPU-b")]);
    move_port(&machine, 400);
    let _daemon = machine.daemon();
    machine.await_done();
    machine.await_status(json!({"health": {"verdict": "ready", "findings": []}}));
}

#[test]
fn a_loss_still_shows_when_the_rest_have_moved() {
    let machine = learned_machine();
    // The bus is numbered anew without the first GPU, so that one's address is in use.
    set_gpus(&machine, &[("0001:00", "GPU-b"), ("0002:00", "GPU-c")]);
    move_port(&machine, 0);
    let lost = ["gpu.missing fatal inspect 0003:00:00.0", "rdma.state fatal inspect 0000:71:00.0"];
    assert_eq!(machine.summary(), lost);

    let _daemon = machine.daemon();
    machine.run("accept GPU-a").exited(0);
    assert_eq!(machine.summary(), lost[1..]);
}

#[test]
fn gpus_that_have_moved_are_not_missed_before_their_driver_has_loaded() {
    let machine = learned_machine();
    set_gpus(&machine, &[("000a:00", "GPU-x"), ("000b:00", "GPU-y"), ("000c:00", "GPU-z")]);
    machine.set_nvml_calls(json!({"init": {"fail": 9}}));
    let daemon = machine.daemon();
    machine.await_status(json!({"health": {"findings": [{"check": "gpu.driver"}]}}));
    assert_eq!(machine.status()["health"]["findings"].as_array().unwrap().len(), 1);
    machine.set_nvml_calls(json!({}));
    machine.await_status(json!({"health": {"verdict": "ready"}}));
    drop(daemon);
}

#[test]
fn a_card_under_nouveau_is_no_cause_for_a_reboot() {
    const CARD: &str = "0000:c1:00.0";
    let machine = Machine::with_gpus(2);
    machine.pci_device(CARD, "0x10de", "0x030000");
    machine.bind(CARD, "nouveau");
    assert_eq!(machine.summary(), [format!("gpu.unmanaged warning none {CARD}")]);
    machine.configure(json!({"health": {"expect": {"gpus": 3}}}));
    assert_has(&machine.check(1), json!({"findings": [{"message": "found 2 GPUs, expected 3"}]}));

    // A compute card is there for jobs.
    let machine = Machine::with_gpus(2);
    machine.edit_json("nvml.json", |scenario| drop(scenario["gpus"].as_array_mut().unwrap().pop()));
    machine.bind(&gpu_address(1), "nouveau");
    assert_eq!(machine.summary(), [format!("gpu.driver fatal inspect {}", gpu_address(1))]);
}

#[test]
fn a_card_that_is_gone_is_not_replaced_by_one_of_another_kind() {
    let machine = learned_machine();
    machine.remove("sys/class/infiniband/mlx5_0");
    machine.unplug("0000:5e:00.0");
    machine.rdma_port("mlx5_1", 0x71, 400);
    assert_eq!(machine.summary(), [""; 0]);
    machine.write("sys/class/infiniband/mlx5_1/board_id", "another");
    assert_eq!(machine.summary(), ["rdma.state fatal inspect 0000:5e:00.0"]);
}
