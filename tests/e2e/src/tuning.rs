//! Fitting the checks to a site: ignores, severities, profiles and custom checks.

use rig::{Machine, assert_has, assert_mentions, is_alive, package, wait_until};
use serde_json::json;

#[test]
fn a_device_is_ignored_by_any_of_its_names_and_a_check_by_pattern() {
    let ignores = [
        (json!({"devices": ["0000:1A:00.0", "mlx5_0"]}), 0),
        (json!({"devices": ["GPU-00000000-0000-0000-0000-000000000001", "0000:5e:00.0"]}), 0),
        (json!({"checks": ["gpu.ecc", "rdma.*"]}), 0),
        (json!({"devices": ["mlx5_0"], "checks": ["gpu.xid"]}), 1),
    ];
    for (ignore, code) in ignores {
        let machine = Machine::with_gpus(1);
        machine.patch_gpu(0, json!({"ecc": 1}));
        machine.rdma_port("mlx5_0", 0x5e, 100);
        machine.configure(json!({"health": {"expect": {"rdmaRateGbps": 400}, "ignore": ignore}}));
        machine.check(code);
        let snapshot = machine.run("snapshot --anonymous").stdout;
        assert!(!snapshot.contains("GPU-"));
        machine.write("snapshot.json", snapshot);
        machine.run("check --from snapshot.json").exited(code);
    }
}

#[test]
fn verify_does_not_miss_an_ignored_device() {
    let machine = Machine::new();
    machine.rdma_port("mlx5_0", 0x5e, 400);
    machine.configure(json!({"health": {"ignore": {"devices": ["mlx5_0"]}}}));
    let unplug = json!({"stages": {"apply": {"run": "rm -r \"$MACHINE/sys/class/infiniband\""}}});
    machine.apply(&[package("a", &[], unplug)]).exited(0);
}

#[test]
fn the_first_matching_profile_overrides_the_rest_of_the_config() {
    let profiles = json!([
        {"name": "h200", "gpuModel": "NVIDIA H200*", "expect": {"gpus": 8}},
        {"name": "strict", "product": "*XE9680", "severity": {"gpu.pcie_width": "fatal"}},
    ]);
    let cases = [
        ("NVIDIA H200 NVL", "PowerEdge XE9680", json!("h200"), 1),
        ("NVIDIA GH200 480GB", "PowerEdge XE9680", json!("strict"), 1),
        ("NVIDIA GH200 480GB", "Other", json!(null), 0),
    ];
    for (model, product, profile, code) in cases {
        let machine = Machine::with_gpus(1);
        machine.configure(json!({"health": {"expect": {"gpus": 1}, "severity": {"gpu.*": "info"}, "profiles": profiles}}));
        machine.configure(json!({"health": {"severity": {"gpu.count": "fatal"}}}));
        machine
            .patch_gpu(0, json!({"name": model, "ecc": 1, "values": {"lanes": 8, "maxLanes": 16}}));
        machine.write("sys/class/dmi/id/product_name", format!("{product}\n"));
        assert_has(&machine.check(code), json!({"profile": profile, "host": {"product": product}}));
    }
}

#[test]
fn a_custom_checks_exit_code_sets_the_verdict() {
    let cases = [
        ("echo fine", 0, json!({"check": "gpu.none"})),
        (
            "echo; echo 'no /scratch'; seq 100000; exit 1",
            1,
            json!({"check": "custom.site", "message": "no /scratch"}),
        ),
        ("exit 2", 2, json!({"message": "the command exited with 2"})),
        (
            "sleep 120 & echo $! > \"$MACHINE/child.pid\"; wait",
            2,
            json!({"message": "the command timed out after 2s"}),
        ),
    ];
    let machine = Machine::new();
    for (script, code, finding) in cases {
        machine.configure(json!({"health": {"custom": [{"name": "site", "command": ["sh", "-c", script], "timeout": "2s"}]}}));
        assert_has(&machine.check(code)["findings"][0], finding);
    }
    wait_until("its child to die", || !is_alive(machine.pid("child.pid")));
}

#[test]
fn a_custom_check_runs_on_its_own_timer_and_afresh_for_verify() {
    for interval in ["100ms", "1h"] {
        let machine = Machine::new();
        let check = json!({"name": "site", "command": ["sh", "-c", "! test -e \"$MACHINE/broken\""], "interval": interval});
        machine.configure(json!({"health": {"interval": "1h", "custom": [check]}, "maintenance": {"verifyTimeout": "100ms"}}));
        let _daemon = machine.daemon();
        machine.await_status(json!({"health": {"verdict": "ready"}}));
        if interval == "1h" {
            machine
                .apply(&[package(
                    "a",
                    &[],
                    json!({"stages": {"apply": {"run": "touch \"$MACHINE/broken\""}}}),
                )])
                .exited(1);
        } else {
            machine.write("broken", "");
        }
        machine.await_status(json!({"health": {"verdict": "not_ready"}}));
    }
}

#[test]
fn config_show_prints_a_config_that_means_the_same() {
    let machine = Machine::new();
    let health = json!({"xid": {"13": {"class": "fatal"}}, "settleAfterBoot": "0", "expect": {"driverVersion": "580.10"}, "profiles": [{"name": "p"}]});
    machine.configure(json!({"health": health, "kubernetes": {}}));
    assert_mentions(&machine.run("config validate").exited(0).stdout, &["config.yaml is valid"]);
    let shown = machine.run("config show -o json").exited(0).json();
    assert_has(
        &shown,
        json!({"nodeName": "gpu-07", "health": {"interval": "30s"}, "kubernetes": {"heartbeat": "5m"}}),
    );
    machine.write("config.yaml", machine.run("config show").exited(0).stdout);
    assert_eq!(machine.run("config show -o json").exited(0).json(), shown);

    let twice = "custom: [{name: a, command: [x]}, {name: a, command: [y]}]";
    for (line, cause) in [
        ("ignore: {checks: [gpu.eec]}", "did you mean `gpu.ecc`?"),
        ("xid: {x: {}}", "not a code"),
        (twice, "two custom checks"),
    ] {
        machine.write("config.yaml", format!("health:\n  {line}"));
        assert_mentions(&machine.run("config validate").exited(64).stderr, &["line 2", cause]);
    }
}

#[test]
fn an_ignored_gpu_needs_no_driver_and_stays_ignored_when_lost() {
    let machine = Machine::with_gpus(1);
    machine.run("accept").exited(0);
    machine.configure(
        json!({"health": {"ignore": {"devices": ["GPU-00000000-0000-0000-0000-000000000001"]}}}),
    );
    machine.patch_gpu(0, json!({"calls": {"handle": {"fail": 15}}}));
    machine.check(0);
    machine.remove("libnvidia-ml.so.1");
    machine.check(0);
}

#[test]
fn a_custom_check_that_maintenance_keeps_from_running_is_unknown() {
    let machine = Machine::new();
    machine.configure(json!({"health": {"custom": [{"name": "site", "command": ["true"]}]}}));
    let _daemon = machine.daemon();
    machine.await_status(json!({"health": {"verdict": "ready"}}));
    machine.submit(&[package(
        "a",
        &[],
        json!({"drain": true, "stages": {"apply": {"run": rig::gated()}}}),
    )]);
    machine.await_trace(1);
    let health = json!({"verdict": "unknown", "findings": [{"check": "custom.site"}]});
    assert_has(&machine.check(2), health.clone());
    machine.await_status(json!({"health": health}));
}
