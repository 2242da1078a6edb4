//! A routine pass skips the NVML calls whose answers cannot have changed, and misses nothing for it.

use rig::{Machine, Process, assert_has, gpu_address, wait_until};
use serde_json::{Value, json};

/// What one NVML process asked of the fake library.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Asked {
    pub calls: u64,
    /// The values asked of `nvmlDeviceGetFieldValues`, which takes many in one call.
    pub fields: u64,
}

/// One entry for each pass that has ended, oldest first.
pub fn of_each_pass(machine: &Machine) -> Vec<Asked> {
    let asked = |line: &str| {
        let counts: Value = serde_json::from_str(line).ok()?;
        let calls = counts["calls"].as_object()?.values().filter_map(Value::as_u64).sum();
        Some(Asked { calls, fields: counts["fields"].as_u64()? })
    };
    machine.read("nvml.json.calls").lines().filter_map(asked).collect()
}

/// What the next `count` passes ask. The one that is under way is left out.
fn next_passes(machine: &Machine, count: usize) -> Vec<Asked> {
    let first = machine.nvml_starts();
    wait_until("more passes", || of_each_pass(machine).len() >= first + count);
    of_each_pass(machine)[first..][..count].to_vec()
}

fn daemon_in_routine(machine: &Machine) -> Process {
    machine.configure(json!({"health": {"interval": "50ms"}}));
    let daemon = machine.daemon();
    machine.await_status(json!({"health": {"verdict": "ready"}}));
    next_passes(machine, 2);
    daemon
}

/// An H100 on an HGX board under driver 580, which supports nearly every query.
fn h100() -> Value {
    json!({
        "nvlinks": vec![1; 18],
        "fields": {"82": 50, "161": 0, "162": 0, "163": 0, "193": -8, "194": -2, "230": 0},
        "values": {
            "architecture": 9, "temperature": 41, "margin": 46, "lanes": 16, "maxLanes": 16,
            "replays": 0, "clockReasons": 0, "persistence": 1, "processes": 0, "eccMode": 1,
            "pendingEccMode": 1, "mig": 0, "pendingMig": 0, "sram": 0, "repair": 0, "fabricState": 3,
        },
        "calls": {"limit": {"fail": 26}, "memoryLimit": {"fail": 26}},
    })
}

#[test]
fn a_routine_pass_makes_a_fixed_number_of_calls() {
    let of_h100s = Machine::with_gpus(8);
    (0..8).for_each(|index| of_h100s.patch_gpu(index, h100()));
    let asked = [Machine::full_size(), of_h100s].map(|machine| {
        let _daemon = daemon_in_routine(&machine);
        [of_each_pass(&machine)[0], next_passes(&machine, 1)[0]]
            .map(|pass| (pass.calls, pass.fields))
    });
    // Calls and field values, of the first pass and of a routine one.
    assert_eq!(asked, [[(517, 104), (277, 104)], [(517, 544), (317, 544)]]);
}

/// Each event gives the GPU a query that it did not support, and that finds a fault.
#[test]
fn the_first_pass_after_a_new_driver_or_gpu_or_mode_skips_nothing() {
    type Edit = fn(&mut Value);
    let events: [(&str, Edit); 4] = [
        ("another driver", |nvml| nvml["driver"] = "590.44.01".into()),
        ("another GPU", |nvml| nvml["gpus"][0]["uuid"] = "GPU-new".into()),
        ("a reset that switches ECC on", |nvml| nvml["gpus"][0]["values"]["eccMode"] = 1.into()),
        ("a reset that switches MIG off", |nvml| nvml["gpus"][0]["values"]["mig"] = 0.into()),
    ];
    for (event, happen) in events {
        let machine = Machine::with_gpus(1);
        let modes = json!({"eccMode": 0, "pendingEccMode": 1, "mig": 1, "pendingMig": 0});
        machine.patch_gpu(0, json!({"values": modes}));
        let _daemon = daemon_in_routine(&machine);
        machine.edit_json("nvml.json", |nvml| {
            happen(nvml);
            nvml["gpus"][0]["values"]["sram"] = 1.into();
        });
        // The second of these starts only after the first is published.
        next_passes(&machine, 2);
        let status = machine.status();
        assert_eq!(status["health"]["findings"][0]["check"], "gpu.sram", "{event}: {status:#}");
    }
}

#[test]
fn a_driver_that_is_reloaded_between_two_passes_is_asked_everything() {
    let machine = Machine::with_gpus(1);
    let _daemon = daemon_in_routine(&machine);
    machine.patch_gpu(0, json!({"vbios": "96.00.AA", "values": {"repair": 1}}));
    next_passes(&machine, 2);
    assert_has(&machine.status(), json!({"health": {"findings": []}}));

    machine.write("sys/module/nvidia/initstate", "live\n");
    // The first of these may have looked at the module just before.
    next_passes(&machine, 3);
    let findings = json!([{"check": "gpu.repair_pending"}]);
    let health = json!({"gpus": [{"vbios": "96.00.AA"}], "findings": findings});
    assert_has(&machine.status(), json!({"health": health}));
}

#[test]
fn a_gpu_that_is_replaced_has_its_own_name_at_once() {
    let machine = Machine::with_gpus(1);
    let _daemon = daemon_in_routine(&machine);
    machine.patch_gpu(0, json!({"uuid": "GPU-new", "name": "NVIDIA H200", "vbios": "96.00.AA"}));
    next_passes(&machine, 2);
    let gpu = json!({"uuid": "GPU-new", "name": "NVIDIA H200", "vbios": "96.00.AA"});
    assert_has(&machine.status(), json!({"health": {"gpus": [gpu]}}));
}

#[test]
fn a_routine_pass_sees_each_loss_and_its_end() {
    let with = |call: &str| json!({"calls": {call: {"fail": 15}}});
    let mut last_is_down = vec![1; 18];
    last_is_down[17] = 0;
    let machine = Machine::with_gpus(1);
    machine.patch_gpu(0, h100());
    let healthy = machine.read("nvml.json");
    let _daemon = daemon_in_routine(&machine);
    for (loss, check) in [
        (with("handle"), "gpu.lost"),
        (with("uuid"), "gpu.lost"),
        (with("fields"), "gpu.lost"),
        (json!({"nvlinks": last_is_down}), "gpu.nvlink"),
        (json!({"nvlinks": vec![1; 17]}), "gpu.nvlink"),
        (json!({"nvlinks": []}), "gpu.nvlink"),
    ] {
        machine.patch_gpu(0, loss);
        next_passes(&machine, 2);
        let finding = json!({"check": check, "device": gpu_address(0)});
        assert_has(&machine.status(), json!({"health": {"findings": [finding]}}));
        machine.write("nvml.json", &healthy);
        next_passes(&machine, 2);
        assert_has(&machine.status(), json!({"health": {"verdict": "ready"}}));
    }
}

#[test]
fn a_query_that_was_unsupported_for_a_time_is_still_asked() {
    let machine = Machine::with_gpus(1);
    machine.patch_gpu(0, h100());
    let _daemon = daemon_in_routine(&machine);
    let healthy = machine.read("nvml.json");
    machine.patch_gpu(0, json!({"calls": {"sram": {"fail": 3}}}));
    next_passes(&machine, 2);
    machine.edit_json("nvml.json", |nvml| {
        nvml["gpus"][0] = serde_json::from_str::<Value>(&healthy).unwrap()["gpus"][0].take();
        nvml["gpus"][0]["values"]["sram"] = 1.into();
    });
    next_passes(&machine, 2);
    assert_has(&machine.status(), json!({"health": {"findings": [{"check": "gpu.sram"}]}}));
}

#[test]
fn a_node_that_is_not_ready_skips_nothing() {
    let machine = Machine::with_gpus(1);
    let _daemon = daemon_in_routine(&machine);
    machine.patch_gpu(0, json!({"fields": {"230": 1}}));
    assert_eq!(next_passes(&machine, 2)[1], of_each_pass(&machine)[0]);
}

#[test]
fn a_field_that_the_driver_refuses_does_not_hide_the_others() {
    for quirk in ["refusesUnknownFields", "blanksBatches"] {
        let machine = Machine::with_gpus(1);
        machine.patch_gpu(0, json!({quirk: true, "fields": {"230": 1}}));
        assert_has(&machine.check(1), json!({"findings": [{"check": "gpu.recovery_action"}]}));
    }
}

#[test]
fn a_negative_temperature_limit_counts_whichever_type_the_driver_gives_it() {
    for is_mislabelled in [false, true] {
        let machine = Machine::with_gpus(1);
        machine.patch_gpu(0, h100());
        machine.patch_gpu(0, json!({"mislabelsLimits": is_mislabelled, "values": {"margin": -3}}));
        assert_has(&machine.check(0), json!({"findings": [{"check": "gpu.temperature"}]}));
    }
}
