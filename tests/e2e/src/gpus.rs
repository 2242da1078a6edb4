//! GPU probes, through the real wrapper and the fake library.

use std::fs;

use nix::sys::signal::Signal;
use rig::{Machine, assert_has, assert_mentions, built, gpu_address, is_alive, wait_until};
use serde_json::{Value, json};

fn gpus(health: &Value) -> usize {
    health["gpus"].as_array().unwrap().len()
}

/// Asserts that there is exactly one finding, and returns it.
#[track_caller]
fn only_finding(health: &Value) -> &Value {
    let findings = health["findings"].as_array().unwrap();
    assert_eq!(findings.len(), 1, "{health:#}");
    &findings[0]
}

#[test]
fn healthy_gpus_are_named_and_nothing_is_written() {
    let machine = Machine::with_gpus(8);
    machine.pci_device("0000:c4:00.0", "0x10de", "0x068000");
    machine.write("proc/900/comm", "nv-fabricmanage\n");
    machine.pci_device("0000:1a:00.1", "0x10de", "0x040300");
    let health = machine.check(0);
    let uuid = "GPU-00000000-0000-0000-0000-000000000001";
    let first = json!({"pci": "0000:1a:00.0", "uuid": uuid, "name": "NVIDIA H100 80GB HBM3"});
    assert_has(&health, json!({"verdict": "ready", "findings": [], "gpus": [first]}));
    assert_eq!(gpus(&health), 8);
    assert!(!machine.path("state").exists());
}

#[test]
fn a_machine_with_no_gpu_is_ready_and_says_so() {
    assert_has(
        only_finding(&Machine::new().check(0)),
        json!({"check": "gpu.none", "severity": "info"}),
    );
}

#[test]
fn an_empty_mount_point_for_sysfs_is_unknown() {
    let machine = Machine::new();
    machine.remove("sys/devices");
    assert_has(
        &machine.check(2),
        json!({"findings": [{"check": "gpu.pci", "severity": "unknown"}]}),
    );
}

#[test]
fn each_fault_names_its_gpu_and_hides_no_other() {
    let cases = [
        (json!({"calls": {"handle": {"fail": 15}}}), "gpu.lost", "reboot", 7),
        (json!({"calls": {"ecc": {"fail": 15}, "fields": {"fail": 15}}}), "gpu.lost", "reboot", 8),
        (json!({"calls": {"uuid": {"fail": 16}}}), "gpu.reset_required", "reset_gpu", 8),
        (json!({"calls": {"handle": {"fail": 8}}}), "gpu.fault", "inspect", 7),
        (json!({"ecc": 2}), "gpu.ecc", "reset_gpu", 8),
        (json!({"fields": {"144": 1}}), "gpu.row_remap", "reset_gpu", 8),
        (json!({"fields": {"144": 1, "145": 1}}), "gpu.row_remap", "inspect", 8),
    ];
    for (fault, check, action, named) in cases {
        let machine = Machine::with_gpus(8);
        machine.patch_gpu(2, fault);
        let health = machine.check(1);
        let expected = json!({"check": check, "device": gpu_address(2), "severity": "fatal", "action": action});
        assert_has(only_finding(&health), expected);
        assert_eq!(gpus(&health), named);
    }
}

#[test]
fn a_gpu_that_hangs_or_crashes_the_library_hides_no_other() {
    for (how, check) in [("hang", "gpu.hung"), ("crash", "gpu.unreadable")] {
        let machine = Machine::with_gpus(4);
        machine.configure(json!({"health": {"timeout": "4s"}}));
        machine.patch_gpu(1, json!({"calls": {"ecc": how}}));
        machine.patch_gpu(3, json!({"ecc": 1}));
        let health = machine.check(1);
        let faulty_gpu = json!({"check": check, "device": gpu_address(1)});
        assert_has(
            &health,
            json!({"findings": [faulty_gpu, {"check": "gpu.ecc", "device": gpu_address(3)}]}),
        );
        assert_eq!((gpus(&health), health["findings"].as_array().unwrap().len()), (4, 2));
    }
}

#[test]
fn gpus_are_counted_against_the_bus_and_the_config() {
    let machine = Machine::with_gpus(7);
    machine.configure(json!({"health": {"expect": {"gpus": 8}}}));
    assert_has(only_finding(&machine.check(1)), json!({"message": "found 7 GPUs, expected 8"}));

    machine.pci_device(&gpu_address(7), "0x10de", "0x030200");
    assert_has(
        only_finding(&machine.check(1)),
        json!({"check": "gpu.missing", "device": gpu_address(7)}),
    );

    machine.bind(&gpu_address(7), "vfio-pci");
    assert_has(only_finding(&machine.check(0)), json!({"check": "gpu.passthrough"}));
}

#[test]
fn a_driver_that_is_absent_or_mismatched_is_one_fault() {
    let machine = Machine::with_gpus(2);
    for (code, action) in [(9, "inspect"), (18, "reboot")] {
        machine.set_nvml_calls(json!({"init": {"fail": code}}));
        assert_has(
            only_finding(&machine.check(1)),
            json!({"check": "gpu.driver", "action": action}),
        );
    }
    machine.remove("libnvidia-ml.so.1");
    let message = only_finding(&machine.check(1))["message"].to_string();
    assert_mentions(&message, &["library is missing", "libnvidia-ml.so.1"]);
}

#[test]
fn what_could_not_be_read_is_unknown() {
    for calls in
        [json!({"init": {"fail": 4}}), json!({"init": "crash"}), json!({"count": {"fail": 999}})]
    {
        let machine = Machine::with_gpus(2);
        machine.set_nvml_calls(calls);
        assert_has(only_finding(&machine.check(2)), json!({"check": "gpu.unreadable"}));
    }
    let machine = Machine::with_gpus(2);
    machine.patch_gpu(1, json!({"calls": {"ecc": {"fail": 999}}}));
    assert_has(only_finding(&machine.check(2)), json!({"device": gpu_address(1)}));
}

#[test]
fn an_unsupported_call_skips_its_check() {
    let machine = Machine::with_gpus(1);
    machine
        .patch_gpu(0, json!({"calls": {"ecc": {"fail": 3}}, "fields": {"144": null, "145": null}}));
    assert_has(&machine.check(0), json!({"findings": []}));
}

#[test]
fn a_missing_symbol_skips_a_check_but_cannot_pass_for_a_reading() {
    for (symbol, code) in [("nvmlDeviceGetTotalEccErrors", 0), ("nvmlDeviceGetPciInfo_v3", 2)] {
        let machine = Machine::with_gpus(1);
        machine.patch_gpu(0, json!({"ecc": 5}));
        let mut library = fs::read(built("libfake_nvml.so")).unwrap();
        while let Some(at) =
            library.windows(symbol.len()).position(|bytes| bytes == symbol.as_bytes())
        {
            library[at] = b'x';
        }
        machine.write("libnvidia-ml.so.1", library);
        machine.check(code);
    }
}

#[test]
fn the_library_is_found_inside_a_driver_container() {
    let machine = Machine::with_gpus(1);
    machine.configure(json!({"host": {"root": "host"}, "health": {"nvmlLibrary": null}}));
    let folder = "host/run/nvidia/driver/usr/lib64";
    machine.write(
        &format!("{folder}/libnvidia-ml.so.580"),
        fs::read(built("libfake_nvml.so")).unwrap(),
    );
    let link = machine.path(&format!("{folder}/libnvidia-ml.so.1"));
    std::os::unix::fs::symlink("/usr/lib64/libnvidia-ml.so.580", link).unwrap();
    assert_eq!(gpus(&machine.check(0)), 1);
    assert_eq!(machine.nvml_starts(), 1);
}

#[test]
fn the_library_is_found_wherever_the_hosts_loader_is_told_to_look() {
    let machine = Machine::with_gpus(1);
    machine.configure(json!({"host": {"root": "host"}, "health": {"nvmlLibrary": null}}));
    let link = |name, target| std::os::unix::fs::symlink(target, machine.path(name)).unwrap();
    machine
        .write("host/opt/580/lib/libnvidia-ml.so.1", fs::read(built("libfake_nvml.so")).unwrap());
    link("host/opt/current", "/opt/../opt/580");
    link("host/opt/loop", "/opt/loop");
    machine.check(1);
    machine
        .write("host/etc/ld.so.conf.d/gpu.conf", "# drivers\n/opt/loop\n /opt/current/lib # now\n");
    assert_eq!(gpus(&machine.check(0)), 1);
}

#[test]
fn a_call_that_cannot_be_killed_gets_no_successor_and_delays_no_job() {
    let machine = Machine::with_gpus(1);
    machine.configure(json!({"health": {"interval": "50ms", "timeout": "2s"}}));
    machine.set_nvml_calls(json!({"init": "stick"}));
    let hung = json!({"health": {"verdict": "not_ready", "findings": [{"check": "gpu.hung"}]}});
    let daemon = machine.daemon();
    machine.await_status(hung.clone());
    machine.apply(&[rig::package("a", &["apply"], json!({"drain": true}))]).exited(0);

    daemon.end_with(Signal::SIGKILL);
    let _daemon = machine.daemon();
    machine.await_status(hung);
    assert_eq!(machine.nvml_starts(), 1);

    machine.set_gpus(1);
    machine.remove("nvml.json.stuck");
    machine.await_status(json!({"health": {"verdict": "ready"}}));
}

#[test]
fn the_nvml_process_dies_with_the_daemon() {
    let machine = Machine::with_gpus(1);
    machine.configure(json!({"health": {"timeout": "10m"}}));
    machine.set_nvml_calls(json!({"init": "hang"}));
    let daemon = machine.daemon();
    wait_until("NVML to start", || machine.nvml_starts() == 1);
    daemon.end_with(Signal::SIGKILL);
    wait_until("NVML to end", || !is_alive(machine.pid("nvml.json.starts")));
}

#[test]
fn a_snapshot_gives_the_same_verdict_elsewhere() {
    let machine = Machine::with_gpus(2);
    machine.configure(json!({"health": {"expect": {"rdmaPorts": 1}}}));
    machine.patch_gpu(1, json!({"ecc": 3}));
    machine.rdma_port("mlx5_0", 0x5e, 0);
    let elsewhere = Machine::new();
    elsewhere.write("snapshot.json", machine.run("snapshot").exited(0).stdout);
    let replayed = elsewhere.run("check --from snapshot.json -o json").exited(1).json();
    let mut live = machine.check(1);
    assert!(live["host"]["memoryMiB"].as_u64() > Some(0) && live["host"]["stateFreeMiB"].is_u64());
    live["host"]["stateFreeMiB"] = replayed["host"]["stateFreeMiB"].clone();
    assert_eq!(replayed, live);
    let anonymous = machine.run("snapshot --anonymous").exited(0).stdout;
    for identifier in ["GPU-", "1650923000001"] {
        assert!(elsewhere.read("snapshot.json").contains(identifier));
        assert!(!anonymous.contains(identifier));
    }
}

/// The snapshot is from a real H100 in a virtual machine. The values are what nvidia-smi showed.
#[test]
fn a_real_h100_reads_as_nvidia_smi_showed_it() {
    let snapshot = rig::repository().join("tests/fixtures/hardware/h100-sxm-vm.json");
    let machine = Machine::new();
    machine.write("snapshot.json", fs::read(snapshot).unwrap());
    let health = machine.run("check --from snapshot.json -o json").exited(0).json();
    let gpu = json!({"pci": "0000:00:06.0", "uuid": null, "name": "NVIDIA H100 80GB HBM3"});
    assert_has(&health, json!({"driverVersion": "580.178.04", "gpus": [gpu], "findings": []}));

    // At 42 C nvidia-smi showed a margin of 45 C, so the limit is 87 C.
    for (temperature, findings) in [(86, json!([])), (88, json!([{"check": "gpu.temperature"}]))] {
        machine.edit_json("snapshot.json", |snapshot| {
            snapshot["facts"]["gpu"]["nvml"]["devices"][0]["readings"]["temperature"] =
                temperature.into();
        });
        assert_has(&machine.run("check --from snapshot.json -o json").json()["findings"], findings);
    }
}
