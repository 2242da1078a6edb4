//! AMD Instinct GPUs, from a made-up sysfs.

use nix::sys::stat::Mode;
use nix::unistd::mkfifo;
use rig::{Machine, NO_FINDING, assert_has, assert_mentions, gpu_address, package, wait_until};
use serde_json::json;

const GPUS: usize = 3;

fn add_gpu(machine: &Machine, index: usize) {
    let address = gpu_address(index);
    machine.pci_device(&address, "0x1002", "0x120000");
    machine.bind(&address, "amdgpu");
    for (file, value) in [
        ("device", "0x74a1"),
        ("unique_id", &format!("{:016x}", 0xabc0 + index)),
        ("product_name", "AMD Instinct MI300X OAM"),
        ("mem_info_vram_total", "206141652992"),
        ("ras/umc_err_count", "ue: 0\nce: 12\nde: 0"),
        ("ras/aca_gfx", "ue: 0\nce: 0\nde: 0"),
        ("ras/gpu_vram_bad_pages", "0x0001a2b3 : 0x00001000 : R"),
        ("xgmi_num_links", "00 01 01 "),
        ("hwmon/hwmon4/temp2_label", "junction"),
        ("hwmon/hwmon4/temp2_input", "48000"),
        ("hwmon/hwmon4/temp2_crit", "100000"),
    ] {
        machine.write_pci(&address, file, format!("{value}\n"));
    }
    // A read of this file clears it. As a pipe, it would hang the pass.
    let cleared_by_a_read = machine.path(&format!("sys/bus/pci/devices/{address}/xgmi_error"));
    mkfifo(&cleared_by_a_read, Mode::S_IRWXU).unwrap();
}

fn instinct() -> Machine {
    let machine = Machine::new();
    machine
        .configure(json!({"health": {"interval": "50ms"}, "maintenance": {"verifyTimeout": "1s"}}));
    (0..GPUS).for_each(|index| add_gpu(&machine, index));
    machine
}

/// A `gpu_metrics` table of revision 1.`revision`, with these link statuses.
fn metrics(revision: u8, links: [u16; 8]) -> Vec<u8> {
    let mut table = vec![0; 2208];
    table[2..4].copy_from_slice(&[1, revision]);
    table[264..280].copy_from_slice(&links.map(u16::to_le_bytes).concat());
    table
}

#[test]
fn instinct_gpus_are_listed_and_counted_and_other_amd_gpus_are_not() {
    let machine = instinct();
    for (address, class, id) in
        [("0000:c1:00.0", "0x030000", "0x164e"), ("0000:c2:00.0", "0x038000", "0x744c")]
    {
        machine.pci_device(address, "0x1002", class);
        machine.write_pci(address, "device", id);
        machine.write_pci(address, "ras/umc_err_count", "ue: 9\nce: 0\n");
        machine.bind(address, "amdgpu");
    }
    assert_mentions(&machine.run("check").exited(0).stdout, &["3 x AMD Instinct MI300X OAM"]);
    assert_eq!(machine.check(0)["findings"], json!([]));
    assert!(!machine.run("snapshot --anonymous").exited(0).stdout.contains("abc0"));

    machine.configure(json!({"health": {"expect": {"gpus": 4}}}));
    assert_eq!(machine.summary(), ["gpu.count fatal inspect"]);
    // An MI210 has the class of a display card.
    machine.write_pci("0000:c2:00.0", "device", "0x740f");
    assert_eq!(machine.summary(), ["gpu.ecc fatal reboot 0000:c2:00.0"]);
}

#[test]
fn each_reading_is_judged_on_its_own() {
    let page = |flag: &str| format!("0x0001a2b3 : 0x00001000 : {flag}\n").into_bytes();
    let text = |text: &str| text.as_bytes().to_vec();
    let unused = 0xffff;
    for (file, contents, expected) in [
        ("ras/umc_err_count", text("ue: 1\nce: 0\nde: 0\n"), "gpu.ecc fatal reboot"),
        ("ras/aca_gfx", text("ue: 2\nce: 0\nde: 0\n"), "gpu.ecc fatal reboot"),
        ("ras/umc_err_count", text("ue: 0\nce: 90000\nde: 0\n"), ""),
        ("ras/umc_err_count", text("ue: 0\nce: 0\nde: 1\n"), "gpu.ecc warning none"),
        (
            "ras/umc_err_count",
            text("Query currently inaccessible\n"),
            "gpu.unreadable unknown none",
        ),
        ("ras/gpu_vram_bad_pages", page("P"), "gpu.retired_pages warning reboot"),
        ("ras/gpu_vram_bad_pages", page("F"), "gpu.retired_pages fatal reboot"),
        ("ras/gpu_vram_bad_pages", page("R").repeat(2000), "gpu.retired_pages warning inspect"),
        ("hwmon/hwmon4/temp2_input", text("101000"), "gpu.temperature warning inspect"),
        ("xgmi_num_links", text("00 01 00 \n"), "gpu.xgmi fatal reboot"),
        (
            "gpu_metrics",
            metrics(8, [unused, 1, 0, unused, unused, unused, 2, 2]),
            "gpu.xgmi fatal reboot",
        ),
        ("gpu_metrics", metrics(7, [unused, 1, 1, unused, unused, unused, 2, 2]), ""),
        ("gpu_metrics", metrics(5, [0; 8]), ""),
        ("gpu_metrics", vec![1, 0, 1, 8, 0], ""),
        ("unique_id/any", Vec::new(), "gpu.unreadable unknown none"),
    ] {
        let machine = instinct();
        if let Some(unreadable) = file.strip_suffix("/any") {
            machine.remove(&format!("sys/bus/pci/devices/{}/{unreadable}", gpu_address(1)));
        }
        machine.write_pci(&gpu_address(1), file, contents);
        let on_gpu = format!(" {}", gpu_address(1));
        assert_eq!(machine.summary().join(", ").trim_end_matches(&on_gpu), expected, "{file}");
    }
}

#[test]
fn a_gpu_with_no_driver_fails_once_the_boot_is_over_unless_it_is_passed_through() {
    let machine = instinct();
    let unbind =
        |index| machine.remove(&format!("sys/bus/pci/devices/{}/driver", gpu_address(index)));
    let on_first = |finding: &str| format!("{finding} {}", gpu_address(0));
    unbind(0);
    assert_eq!(machine.summary(), [on_first("gpu.missing fatal reboot")]);
    machine.write("sys/module/amdgpu/initstate", "coming\n");
    machine.check(2);
    machine.write("sys/module/amdgpu/initstate", "live\n");
    machine.bind(&gpu_address(0), "vfio-pci");
    assert_eq!(machine.summary(), [on_first("gpu.passthrough info none")]);
    (0..GPUS).for_each(unbind);
    assert_eq!(machine.summary()[0], on_first("gpu.driver fatal inspect"));
    machine.write("proc/uptime", "45.00 1.00\n");
    machine.check(2);

    // On a Kubernetes node, a pod may yet bring the driver.
    machine.write("proc/uptime", "9000.00 1.00\n");
    machine.write("root/var/lib/kubelet/config.yaml", "");
    machine.configure(json!({"host": {"root": "root"}, "health": {"nvmlLibrary": null}}));
    assert_mentions(&machine.run("check").exited(2).stdout, &["waiting for the driver's pod"]);
}

#[test]
fn the_daemon_sees_a_storm_of_corrected_errors_lost_counts_and_a_lost_gpu() {
    let machine = instinct();
    let _daemon = machine.daemon();
    wait_until("the GPUs to be learned", || machine.read("state/hardware.json").contains("abc2"));
    machine.write_pci(&gpu_address(0), "ras/umc_err_count", "ue: 0\nce: 20000\nde: 0\n");
    machine.remove(&format!("sys/bus/pci/devices/{}/ras/umc_err_count", gpu_address(1)));
    machine.unplug(&gpu_address(2));
    let findings = json!([
        {"check": "gpu.missing", "device": gpu_address(2)},
        {"check": "gpu.ecc", "severity": "unknown", "device": gpu_address(1)},
        {"check": "gpu.ecc_rate", "device": gpu_address(0)},
    ]);
    machine.await_status(json!({"health": {"verdict": "not_ready", "findings": findings}}));
}

#[test]
fn an_uncorrectable_error_is_repaired_by_a_reboot() {
    let machine = instinct();
    machine.configure(json!({"repair": {"enabled": true}}));
    let daemon = machine.daemon();
    machine.await_status(json!({"health": {"verdict": "ready"}}));
    machine.write_pci(&gpu_address(1), "ras/umc_err_count", "ue: 1\nce: 0\nde: 0\n");
    machine.await_trace(1);
    assert_eq!(machine.trace(), ["reboot"]);
    machine.power_cycle(daemon);
    machine.write_pci(&gpu_address(1), "ras/umc_err_count", "ue: 0\nce: 0\nde: 0\n");
    let _daemon = machine.daemon();
    machine
        .await_status(json!({"maintenance": {"job": null, "holdsSlot": false, "repairs": [{}]}}));
    assert_eq!(machine.summary(), NO_FINDING);
}

#[test]
fn verify_misses_an_xgmi_link() {
    let machine = instinct();
    let files = machine.path("sys/bus/pci/devices").display().to_string();
    let step = format!("for gpu in {files}/*; do echo 00 01 00 >$gpu/xgmi_num_links; done");
    let job = [package("p", &[], json!({"drain": true, "stages": {"apply": {"run": step}}}))];
    machine.apply(&job).exited(1);
    assert_mentions(&machine.run("status").stdout, &["1 XGMI links up, and had 2"]);
    assert_has(&machine.status(), json!({"maintenance": {"holdsSlot": true}}));
}

#[test]
fn an_error_in_both_sysfs_and_the_log_is_one_fault_with_the_gpus_serial() {
    let machine = instinct();
    let address = gpu_address(1);
    machine.write_pci(&address, "serial_number", "692412000123\n");
    machine.write_pci(&address, "vbios_version", "113-M3000100-102\n");
    machine.write_pci(&address, "ras/umc_err_count", "ue: 1\nce: 0\n");
    let line = "1 uncorrectable hardware errors detected in umc block";
    machine.log(&format!("amdgpu {address}: amdgpu: {line}"));
    let _daemon = machine.daemon();
    machine.await_status(json!({"health": {"verdict": "not_ready"}}));
    let faults = machine.run("faults -o json").json()["faults"].take();
    assert_eq!(faults.as_array().unwrap().len(), 1, "{faults:#}");
    assert_has(
        &faults[0],
        json!({
            "check": "gpu.ecc", "count": 1, "serial": "692412000123", "firmware": "113-M3000100-102",
        }),
    );
    assert!(!machine.run("snapshot --anonymous").exited(0).stdout.contains("692412000123"));
}
