//! What each GPU reading means for the verdict.

use rig::{Machine, assert_has, assert_mentions, gpu_address, package, wait_until};
use serde_json::{Value, json};

/// `check severity action` of each finding, when the second of two GPUs is `odd`.
fn findings_for(both: &Value, odd: Value) -> String {
    let machine = Machine::with_gpus(2);
    for index in 0..2 {
        machine.patch_gpu(index, both.clone());
    }
    machine.patch_gpu(1, odd);
    let (findings, on_odd) = (machine.summary(), format!(" {}", gpu_address(1)));
    let words: Option<Vec<_>> = findings.iter().map(|line| line.strip_suffix(&on_odd)).collect();
    words.unwrap_or_else(|| panic!("not all are about the odd GPU: {findings:?}")).join(", ")
}

#[test]
fn each_reading_is_judged_on_its_own() {
    let healthy = json!({
        "nvlinks": [1, 1, 1, 1],
        "fields": {"230": 0, "82": 50},
        "values": {
            "clockReasons": 0x117, "temperature": 41, "limit": 87, "memoryLimit": 95, "lanes": 16, "maxLanes": 16,
            "generation": 1, "maxGeneration": 5, "replays": 900, "persistence": 1, "eccMode": 1, "pendingEccMode": 1,
            "mig": 0, "pendingMig": 0, "sram": 0, "repair": 0, "fabricState": 3, "fabricMask": 0x1aa, "fabricSummary": 1,
        },
    });
    let value = |name: &str, value: u64| json!({"values": {name: value}});
    let field = |id: &str, value: u64| json!({"fields": {id: value}});
    let cases = [
        (json!({}), ""),
        (field("230", 1), "gpu.recovery_action fatal reset_gpu"),
        (field("230", 2), "gpu.recovery_action fatal reboot"),
        (field("230", 3), "gpu.recovery_action fatal none"),
        (field("230", 5), "gpu.recovery_action warning inspect"),
        (field("230", 6), "gpu.recovery_action warning inspect"),
        (field("230", 99), "gpu.recovery_action warning inspect"),
        (json!({"fields": {"142": 600, "143": 9}}), ""),
        (field("31", 1), "gpu.retired_pages fatal reset_gpu"),
        (json!({"fields": {"29": 30, "30": 29, "31": 0}}), ""),
        (json!({"fields": {"29": 30, "30": 30}}), "gpu.retired_pages fatal inspect"),
        (value("sram", 1), "gpu.sram fatal inspect"),
        (value("repair", 1), "gpu.repair_pending warning reset_gpu"),
        (value("clockReasons", 0x48), "gpu.slowdown warning inspect"),
        (value("temperature", 88), "gpu.temperature warning inspect"),
        (field("82", 96), "gpu.temperature warning inspect"),
        (json!({"values": {"temperature": 88, "limit": 0}}), ""),
        (json!({"calls": {"temperature": {"fail": 999}}}), "gpu.temperature warning none"),
        (json!({"calls": {"sram": {"fail": 999}}}), "gpu.unreadable unknown none"),
        (value("lanes", 8), "gpu.pcie_width warning inspect"),
        (json!({"values": {"lanes": 1}, "fields": {"170": 10}}), ""),
        (json!({"nvlinks": [1, 1, 0, 1]}), "gpu.nvlink fatal reboot"),
        (json!({"nvlinks": [0, 0, 0, 0]}), "gpu.nvlink fatal reboot"),
        (json!({"nvlinks": [2, 2, 2, 1]}), ""),
        (json!({"nvlinks": [0, 0, 0, 0], "values": {"mig": 1, "pendingMig": 1}}), ""),
        (value("fabricState", 2), "gpu.fabric fatal inspect"),
        (value("fabricStatus", 27), "gpu.fabric fatal reboot"),
        (
            json!({"values": {"fabricStatus": 27}, "calls": {"fabricV": {"fail": 25}}}),
            "gpu.fabric fatal reboot",
        ),
        (json!({"values": {"fabricState": 0, "fabricStatus": 3}}), ""),
        (value("fabricSummary", 0), ""),
        (value("fabricSummary", 2), "gpu.fabric fatal inspect"),
        (value("fabricMask", 0x1a9), "gpu.fabric warning inspect"),
        (value("pendingEccMode", 0), "gpu.ecc_mode warning reboot"),
        (value("pendingMig", 1), "gpu.mig warning reset_gpu"),
        (value("persistence", 0), "gpu.persistence warning none"),
        (json!({"vbios": "96.00.30.00.01"}), "gpu.vbios warning none"),
    ];
    for (odd, expected) in cases {
        assert_eq!(findings_for(&healthy, odd.clone()), expected, "{odd}");
    }
}

#[test]
fn a_card_with_no_bridge_and_a_superchip_with_no_fabric_are_ready() {
    assert_eq!(findings_for(&json!({"nvlinks": [1, 1]}), json!({"nvlinks": [0, 0]})), "");
    assert_eq!(
        findings_for(
            &json!({"name": "NVIDIA GH200 480GB", "nvlinks": [0, 0], "values": {"fabricState": 0}}),
            json!({})
        ),
        ""
    );
}

#[test]
fn every_one_of_36_nvlinks_is_read() {
    let mut last_is_down = vec![1; 36];
    last_is_down[35] = 0;
    let found = findings_for(&json!({"nvlinks": vec![1; 36]}), json!({"nvlinks": last_is_down}));
    assert_eq!(found, "gpu.nvlink fatal reboot");
}

#[test]
fn a_driver_without_the_old_temperature_limits_is_judged_by_its_margin() {
    let h100 = json!({
        "fields": {"193": -8, "194": -2, "195": 0, "196": 0},
        "values": {"temperature": 87, "margin": 0},
        "calls": {"limit": {"fail": 26}},
    });
    let hot = "gpu.temperature warning inspect";
    for (odd, expected) in [
        (json!({}), ""),
        (json!({"values": {"margin": -1}}), hot),
        (json!({"values": {"margin": -1}, "fields": {"195": -4, "196": -4}}), ""),
        (json!({"values": {"margin": -3}, "fields": {"195": -4, "196": -4}}), hot),
    ] {
        assert_eq!(findings_for(&h100, odd.clone()), expected, "{odd}");
    }
}

#[test]
fn the_recovery_of_an_imex_domain_is_named() {
    let machine = Machine::with_gpus(1);
    machine.patch_gpu(0, json!({"fields": {"230": 5}}));
    assert_mentions(&machine.run("check").exited(0).stdout, &["IMEX domain", "nvidia-imex"]);
}

#[test]
fn corrected_ecc_errors_count_only_when_they_grow_fast() {
    let machine = Machine::with_gpus(2);
    machine.configure(json!({"health": {"interval": "100ms"}}));
    machine.patch_gpu(0, json!({"correctedEcc": 5_000_000}));
    let _daemon = machine.daemon();
    machine.await_status(json!({"health": {"verdict": "ready"}}));

    machine.patch_gpu(0, json!({"correctedEcc": 5_000_010}));
    machine.patch_gpu(1, json!({"correctedEcc": 20_000}));
    let storm = json!({"check": "gpu.ecc_rate", "device": gpu_address(1), "severity": "warning"});
    let status = machine.await_status(json!({"health": {"findings": [storm]}}));
    assert_eq!(status["health"]["findings"].as_array().unwrap().len(), 1);
}

#[test]
fn an_unknown_error_on_a_handle_is_a_lost_gpu_once_it_lasts() {
    let machine = Machine::with_gpus(2);
    machine.configure(json!({"health": {"interval": "100ms"}}));
    machine.patch_gpu(1, json!({"calls": {"handle": {"fail": 999}}}));
    let unreadable = json!({"check": "gpu.unreadable", "device": gpu_address(1)});
    assert_has(&machine.check(2), json!({"findings": [unreadable]}));

    let _daemon = machine.daemon();
    let lost = json!({"check": "gpu.lost", "device": gpu_address(1), "action": "reboot"});
    machine.await_status(json!({"health": {"verdict": "not_ready", "findings": [lost]}}));
    machine.set_gpus(2);
    machine.await_status(json!({"health": {"verdict": "ready"}}));
}

#[test]
fn a_fabric_that_is_still_starting_after_boot_is_unknown() {
    let machine = Machine::with_gpus(1);
    machine.patch_gpu(0, json!({"values": {"fabricState": 2}}));
    machine.write("proc/uptime", "30.00 1.00\n");
    assert_has(&machine.check(2), json!({"findings": [{"check": "gpu.fabric", "action": "none"}]}));
}

#[test]
fn counters_and_slowdowns_are_judged_over_time() {
    let machine = Machine::with_gpus(1);
    machine.configure(json!({"health": {"interval": "100ms", "slowdownFatalAfter": "1s"}}));
    machine.patch_gpu(
        0,
        json!({"nvlinks": [1, 1], "fields": {"163": 500}, "values": {"replays": 500}}),
    );
    let _daemon = machine.daemon();
    machine.await_status(json!({"health": {"verdict": "ready", "findings": []}}));

    machine.patch_gpu(
        0,
        json!({"fields": {"163": 503}, "values": {"replays": 509, "clockReasons": 0x80}}),
    );
    let findings = json!([
        {"check": "gpu.slowdown", "severity": "fatal"},
        {"message": "9 PCIe replays in the last minute"},
        {"message": "6 NVLink errors in the last hour"},
    ]);
    machine.await_status(json!({"health": {"findings": findings}}));
    machine.patch_gpu(0, json!({"values": {"clockReasons": 0}}));
    machine.await_status(json!({"health": {"verdict": "ready"}}));
}

#[test]
fn an_ecc_error_that_the_driver_forgets_is_remembered_until_the_next_boot() {
    let machine = Machine::with_gpus(1);
    machine.patch_gpu(0, json!({"ecc": 1, "values": {"persistence": 0}}));
    let daemon = machine.daemon();
    wait_until("hardware.json to be written", || {
        machine.read("state/hardware.json").contains("\"0000:1a:00.0\": 1")
    });
    drop(daemon);
    machine.patch_gpu(0, json!({"ecc": 0}));
    let daemon = machine.daemon();
    machine.await_status(
        json!({"health": {"verdict": "not_ready", "findings": [{"check": "gpu.ecc"}]}}),
    );
    machine.power_cycle(daemon);
    machine.check(0);
}

#[test]
fn the_holders_of_the_driver_are_named_when_it_needs_to_be_free() {
    let machine = Machine::with_gpus(1);
    for (pid, name, file) in [(40, "dcgm-exporter", "/dev/nvidiactl"), (41, "sshd", "/dev/null")] {
        machine.write(&format!("proc/{pid}/comm"), format!("{name}\n"));
        machine.link(&format!("proc/{pid}/fd/3"), file);
    }
    let named =
        json!({"findings": [{"message": "the GPU driver is held open by dcgm-exporter (40)"}]});
    assert_has(&machine.check(0), json!({"findings": []}));

    let blocked = json!({"drain": true, "attempts": 1, "stages": {"apply": {"run": "false"}}});
    let _daemon = machine.daemon();
    machine.apply(&[package("a", &[], blocked)]).exited(1);
    machine.await_status(json!({"health": named}));

    machine.patch_gpu(0, json!({"ecc": 1}));
    assert_has(&machine.check(1), named);
}

#[test]
fn hardware_that_was_there_before_a_reboot_must_be_there_after_until_it_is_accepted() {
    let machine = Machine::with_gpus(2);
    machine.patch_gpu(0, json!({"nvlinks": [1, 1]}));
    machine.rdma_port("mlx5_0", 0x5e, 400);
    machine.rdma_port("mlx5_1", 0x5f, 400);
    let daemon = machine.daemon();
    wait_until("hardware.json to be written", || {
        machine.read("state/hardware.json").contains("mlx5_1")
    });
    machine.power_cycle(daemon);
    machine.set_gpus(1);
    machine.patch_gpu(0, json!({"nvlinks": [1, 0]}));
    machine.remove("sys/class/infiniband");
    machine.rdma_port("ibp94s0", 0x5e, 400);

    let findings = |machine: &Machine| {
        let health = machine.run("check -o json").json();
        let all = health["findings"].as_array().unwrap().iter();
        all.map(|finding| format!("{} {}", finding["check"], finding["device"]).replace('"', ""))
            .collect::<Vec<_>>()
    };
    let gpus = ["gpu.missing 0000:1b:00.0", "gpu.nvlink 0000:1a:00.0"];
    assert_eq!(findings(&machine), [&gpus[..], &["rdma.state 0000:5f:00.0"]].concat());
    machine.run("accept mlx5_1").exited(0);
    assert_eq!(findings(&machine), gpus);
    let _daemon = machine.daemon();
    assert_mentions(&machine.run("accept").exited(0).stdout, &["gpu-07: ready"]);
    machine.check(0);
}

#[test]
fn a_corrupt_learned_hardware_file_is_unknown_and_left_alone_until_accept() {
    let machine = Machine::with_gpus(1);
    machine.write("state/hardware.json", "{");
    let _daemon = machine.daemon();
    machine.await_status(
        json!({"health": {"verdict": "unknown", "findings": [{"check": "agent.memory"}]}}),
    );
    assert_eq!(machine.read("state/hardware.json"), "{");
    machine.run("accept").exited(0);
    machine.check(0);
}
