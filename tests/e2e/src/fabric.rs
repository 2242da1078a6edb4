//! The NVLink fabric: the switches on the bus, the fabric manager, IMEX and peermem.

use rig::{Machine, NO_FINDING, Process, assert_has, built, gpu_address, needs_mounts, wait_until};
use serde_json::{Value, json};

const GPUS: usize = 3;
const MANAGER_CONFIG: &str = "proc/900/root/usr/share/nvidia/nvswitch/fabricmanager.cfg";

fn patch_all(machine: &Machine, with: &Value) {
    for index in 0..GPUS {
        machine.patch_gpu(index, with.clone());
    }
}

/// An HGX A100 in small, whose GPUs report no fabric state.
fn with_switches() -> Machine {
    let machine = Machine::with_gpus(GPUS);
    patch_all(&machine, &json!({"nvlinks": vec![1; 12]}));
    for switch in ["0000:80:00.0", "0000:81:00.0"] {
        machine.pci_device(switch, "0x10de", "0x068000");
    }
    machine.write("proc/900/comm", "nv-fabricmanage\n");
    machine.write(MANAGER_CONFIG, "# FABRIC_MODE=1\nFABRIC_MODE=0\nFABRIC_MODE_RESTART=1\n");
    machine
}

#[test]
fn behind_switches_a_gpu_with_no_link_up_fails_although_nothing_is_learned() {
    let machine = with_switches();
    assert_eq!(machine.summary(), NO_FINDING);
    machine.patch_gpu(1, json!({"nvlinks": vec![0; 12]}));
    assert_eq!(machine.summary(), [format!("gpu.nvlink fatal reboot {}", gpu_address(1))]);
    patch_all(&machine, &json!({"nvlinks": vec![0; 12]}));
    assert_eq!(machine.summary(), ["gpu.nvlink fatal inspect"]);
}

#[test]
fn pcie_cards_with_twelve_of_eighteen_links_or_with_mig_at_the_other_end_are_healthy() {
    let machine = Machine::with_gpus(GPUS);
    let bridged = [vec![1; 12], vec![0; 6]].concat();
    patch_all(&machine, &json!({"nvlinks": bridged}));
    let daemon = machine.daemon();
    wait_until("the links to be learned", || {
        machine.read("state/hardware.json").contains(r#""nvlinks": 12"#)
    });
    drop(daemon);
    assert_eq!(machine.summary(), NO_FINDING);

    patch_all(&machine, &json!({"nvlinks": vec![0; 18]}));
    machine.check(1);
    machine.patch_gpu(0, json!({"values": {"mig": 1, "pendingMig": 1}}));
    assert_eq!(machine.summary(), NO_FINDING);
}

#[test]
fn the_fabric_manager_must_run_where_the_host_has_switches() {
    let machine = with_switches();
    machine.remove("proc/900");
    assert_eq!(machine.summary(), ["gpu.fabric_manager fatal inspect"]);
    machine.write("proc/uptime", "45.00 1.00\n");
    assert_eq!(machine.summary(), ["gpu.fabric_manager unknown none"]);
    machine.write("proc/uptime", "900.00 1.00\n");
    patch_all(&machine, &json!({"values": {"fabricState": 3}}));
    assert_eq!(machine.summary(), ["gpu.fabric_manager warning inspect"]);

    // Another machine manages switches that are passed through.
    machine.bind("0000:80:00.0", "vfio-pci");
    machine.bind("0000:81:00.0", "vfio-pci");
    assert_eq!(machine.summary(), NO_FINDING);
    machine.rdma_port("mlx5_9", 0x90, 100);
    machine.write("sys/class/infiniband/mlx5_9/device/vpd", "SMDL=SW_MNG");
    assert_eq!(machine.summary(), ["gpu.fabric_manager warning inspect"]);
}

#[test]
fn under_a_manager_of_partitions_a_gpu_that_is_in_none_is_healthy() {
    let machine = with_switches();
    machine.patch_gpu(0, json!({"nvlinks": vec![0; 12], "values": {"fabricState": 2}}));
    machine.check(1);
    machine.write(MANAGER_CONFIG, "FABRIC_MODE=1\r\n");
    assert_eq!(machine.summary(), NO_FINDING);

    machine.write("proc/900/cmdline", "/usr/bin/nv-fabricmanager\0-c\0/etc/fm.cfg\0");
    machine.write("proc/900/root/etc/fm.cfg", "FABRIC_MODE=0\n");
    machine.check(1);
}

#[test]
fn an_unhealthy_route_fails_a_gpu_unless_the_drivers_summary_says_otherwise() {
    let machine = Machine::with_gpus(1);
    for (summary, code) in [(0, 1), (3, 0)] {
        let values = json!({"fabricState": 3, "fabricMask": 0x19a, "fabricSummary": summary});
        machine.patch_gpu(0, json!({"values": values}));
        let finding = json!({"message": "a route in the NVLink fabric is unhealthy"});
        assert_has(&machine.check(code), json!({"findings": [finding]}));
    }
}

#[test]
fn a_switch_or_peermem_that_was_there_is_missed_until_that_is_accepted() {
    let machine = with_switches();
    machine.rdma_port("mlx5_0", 0x5e, 400);
    assert_eq!(machine.summary(), NO_FINDING);
    machine.write("sys/module/nvidia_peermem/initstate", "live\n");
    let _daemon = machine.daemon();
    wait_until("the node to be learned", || machine.read("state/hardware.json").contains("mlx5_0"));
    machine.unplug("0000:81:00.0");
    machine.remove("sys/module/nvidia_peermem");
    assert_eq!(machine.summary(), ["gpu.nvswitch fatal inspect", "gpu.peermem warning none"]);
    machine.run("accept").exited(0);
    assert_eq!(machine.summary(), NO_FINDING);
}

#[test]
fn imex_is_checked_only_where_the_host_is_set_up_to_run_it() {
    let machine = Machine::with_gpus(1);
    machine.configure(json!({"host": {"root": machine.path("root")}}));
    machine.write("root/etc/nvidia-imex/nodes_config.cfg", "10.0.0.1\n10.0.0.2\n");
    assert_eq!(machine.summary(), NO_FINDING);
    machine.link("root/etc/systemd/system/multi-user.target.wants/nvidia-imex.service", "unit");
    assert_eq!(machine.summary(), ["gpu.imex warning inspect"]);
    machine.write("proc/901/comm", "nvidia-imex\n");
    assert_eq!(machine.summary(), NO_FINDING);

    // The query runs on the host, which needs a shell for the stand-in.
    if !needs_mounts() {
        return;
    }
    machine.configure(json!({"host": {"root": "host"}}));
    for (state, code) in [("READY", 1), ("WAITING_FOR_PEERS", 0)] {
        machine.write("query", format!("#!/bin/sh\necho {state}\n"));
        let script = r#"install -D query bin/nvidia-imex-ctl; mkdir -p host; mount --rbind / host
            mount --bind root/etc host/etc; "$0" check | grep "nvidia-imex is $1""#;
        let mut check = machine.program("unshare");
        check.args(["--mount", "sh", "-ec", script]).arg(built("agent")).arg(state);
        Process::start(&mut check).finish().exited(code);
    }
}

#[test]
fn the_fabric_of_a_driver_that_comes_late_has_time_to_start() {
    let machine = with_switches();
    machine.configure(json!({"health": {"interval": "50ms"}}));
    machine.remove("proc/900");
    machine.remove("sys/module/nvidia");
    let _daemon = machine.daemon();
    machine.await_status(json!({"health": {"findings": [{"check": "gpu.driver"}]}}));
    machine.write("sys/module/nvidia/initstate", "live\n");
    let starting = json!({"check": "gpu.fabric_manager", "severity": "unknown"});
    machine.await_status(json!({"health": {"verdict": "unknown", "findings": [starting]}}));
}
