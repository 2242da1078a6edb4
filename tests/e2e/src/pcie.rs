//! The PCIe path from each GPU and NIC up to the root.

use rig::{Machine, NO_FINDING, assert_has, assert_mentions, gpu_address};
use serde_json::json;

const NIC: &str = "0000:5e:00.0";
const ROOT_PORT: &str = "0000:00:01.0";
const SWITCH: &str = "0000:01:00.0";
const PORT_OF_GPU: &str = "0000:02:00.0";
const PORT_OF_NIC: &str = "0000:02:01.0";

fn set_speed(machine: &Machine, device: &str, kind: &str, speed: &str) {
    machine.write_pci(device, &format!("{kind}_link_speed"), format!("{speed} GT/s PCIe\n"));
}

/// A GPU and a NIC below one switch, with every link at x16 and 32 GT/s.
fn with_a_switch() -> Machine {
    let machine = Machine::with_gpus(1);
    machine.rdma_port("mlx5_0", 0x5e, 400);
    machine.put_below(&gpu_address(0), &[ROOT_PORT, SWITCH, PORT_OF_GPU]);
    machine.put_below(NIC, &[ROOT_PORT, SWITCH, PORT_OF_NIC]);
    for device in [ROOT_PORT, SWITCH, PORT_OF_GPU, PORT_OF_NIC, NIC, &gpu_address(0)] {
        for kind in ["current", "max"] {
            set_speed(&machine, device, kind, "32.0");
            machine.write_pci(device, &format!("{kind}_link_width"), "16\n");
        }
    }
    machine
}

#[test]
fn a_link_warns_only_below_what_both_of_its_ends_can_do() {
    let machine = with_a_switch();
    assert_eq!(machine.summary(), NO_FINDING);
    set_speed(&machine, NIC, "current", "16.0");
    let slow = json!({"device": NIC, "severity": "warning", "message": "the card's PCIe link runs at 16 of 32 GT/s"});
    assert_has(&machine.check(0), json!({"findings": [slow]}));
    set_speed(&machine, PORT_OF_NIC, "max", "16.0");
    assert_eq!(machine.summary(), NO_FINDING);

    set_speed(&machine, SWITCH, "current", "16.0");
    machine.write_pci(SWITCH, "current_link_width", "8\n");
    assert_eq!(machine.summary(), [format!("pcie.link warning inspect {SWITCH}")]);
    assert_mentions(
        &machine.run("check").stdout,
        &[&gpu_address(0), NIC, "runs at x8 of x16 and 16 of 32 GT/s"],
    );
    machine.write_pci(SWITCH, "current_link_speed", "Unknown\n");
    machine.write_pci(ROOT_PORT, "max_link_width", "255\n");
    assert_eq!(machine.summary(), NO_FINDING);
}

#[test]
fn an_idle_gpu_may_slow_its_own_link() {
    let (machine, gpu) = (with_a_switch(), gpu_address(0));
    set_speed(&machine, &gpu, "current", "2.5");
    assert_eq!(machine.summary(), NO_FINDING);
    set_speed(&machine, &gpu, "current", "16.0");
    assert_eq!(machine.summary(), [format!("pcie.link warning inspect {gpu}")]);
    // A superchip's GPU reaches the CPU by C2C.
    machine.patch_gpu(0, json!({"fields": {"170": 10}}));
    assert_eq!(machine.summary(), NO_FINDING);
}

#[test]
fn errors_that_rise_on_a_gpu_or_a_bridge_warn_and_old_ones_do_not() {
    let (machine, gpu) = (with_a_switch(), gpu_address(0));
    machine.configure(json!({"health": {"interval": "50ms"}}));
    let set_counts = |fatal: u32, corrected: u32| {
        machine.write_pci(&gpu, "aer_dev_fatal", format!("DLP 0\nTOTAL_ERR_FATAL {fatal}\n"));
        machine.write_pci(SWITCH, "aer_dev_correctable", format!("TOTAL_ERR_COR {corrected}\n"));
    };
    set_counts(3, 5000);
    let _daemon = machine.daemon();
    machine.await_status(json!({"health": {"verdict": "ready", "findings": []}}));
    set_counts(4, 9000);
    let findings = json!([
        {"check": "pcie.errors", "device": SWITCH},
        {"device": gpu, "message": "PCIe errors: aer_dev_fatal rose by 1 in the last hour"},
    ]);
    machine.await_status(json!({"health": {"verdict": "ready", "findings": findings}}));
}

/// A config space whose second extended capability is ACS, with this control word.
fn with_acs(control: u8) -> Vec<u8> {
    let mut config = vec![0; 4096];
    config[0x100..0x104].copy_from_slice(&(0x140 << 20 | 0x0001_0001_u32).to_le_bytes());
    config[0x140..0x148].copy_from_slice(&[0x0d, 0, 1, 0, 0x5f, 0, control, 0]);
    config
}

#[test]
fn acs_warns_only_between_a_gpu_and_its_nic() {
    let machine = with_a_switch();
    machine.write_pci(ROOT_PORT, "config", with_acs(0x1d));
    machine.write_pci(PORT_OF_GPU, "config", with_acs(0x01));
    // This list of capabilities is a loop.
    machine.write_pci(PORT_OF_NIC, "config", (0x100_u32 << 20 | 1).to_le_bytes().repeat(1024));
    assert_eq!(machine.summary(), NO_FINDING);
    machine.write_pci(PORT_OF_NIC, "config", with_acs(0x1d));
    assert_eq!(machine.summary(), ["pcie.acs warning none"]);
    assert_mentions(&machine.run("check").stdout, &[&format!("ACS on {PORT_OF_NIC} sends")]);
    machine.remove("sys/class/infiniband/mlx5_0");
    assert_eq!(machine.summary(), NO_FINDING);
}
