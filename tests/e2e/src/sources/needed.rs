//! `needed` and `configInterrupts`: no slot, drain or reboot that is not called for.

use rig::{Cluster, Machine, assert_mentions, package};
use serde_json::{Value, json};

use super::{failure, take_trace};

fn unless_there(name: &str, mut extra: Value) -> Value {
    extra["needed"] = format!(r#"[ ! -e "$MACHINE/{name}" ]"#).into();
    package(name, &["prepare", "apply"], extra)
}

#[test]
fn a_package_that_is_not_needed_is_done_with_no_slot_and_drift_is_a_warning() {
    let machine = Machine::new();
    machine.configure(json!({"maintenance": {"driftInterval": "100ms"}}));
    machine.write("p", "");
    let _daemon = machine.daemon();
    machine.apply(&[unless_there("p", json!({"interrupt": {"type": "reboot"}}))]).exited(0);
    machine.await_done();
    assert!(!machine.history().to_string().contains("slot"));

    machine.remove("p");
    let drift = json!({"check": "package.drift", "device": "p", "severity": "warning"});
    machine.await_status(json!({"health": {"verdict": "ready", "findings": [drift]}}));
    machine.write("p", "");
    rig::wait_until("the warning to go", || !machine.status().to_string().contains("drift"));
    assert_eq!(take_trace(&machine), "");

    // `needed` cannot vouch for a config that the node has never had, so the config stage runs.
    let configured = json!({"config": {"c": "1"}, "stages": {"config": {"run": rig::TRACE}}});
    machine.apply(&[unless_there("p", configured)]).exited(0);
    assert_eq!(take_trace(&machine), "p config");
}

#[test]
fn needed_is_skipped_after_a_dependency_changes_and_its_error_fails_the_job() {
    let machine = Machine::new();
    for name in ["there", "follower"] {
        machine.write(name, "");
    }
    let packages = [
        unless_there("there", json!({})),
        unless_there("new", json!({"dependsOn": ["there"]})),
        unless_there("follower", json!({"dependsOn": ["new"]})),
    ];
    machine.apply(&packages).exited(0);
    assert_eq!(take_trace(&machine), "new prepare, follower prepare, new apply, follower apply");

    let machine = Machine::new();
    machine
        .apply(&[package("p", &["apply"], json!({"attempts": 1, "needed": "no-such-program"}))])
        .exited(1);
    assert_mentions(&failure(&machine), &["`needed` exited with 127"]);
}

#[test]
fn in_a_cluster_a_node_that_needs_nothing_is_never_granted_a_slot() {
    let Some(cluster) = Cluster::start() else { return };
    let a = cluster.add_host("a");
    a.write("p", "");
    let _controller = cluster.controller();
    cluster.create("r", &[unless_there("p", json!({"interrupt": {"type": "reboot"}}))], json!({}));
    cluster.await_complete("r");
    assert!(
        cluster.api.get("/apis/nodekeeper.dev/v1alpha1/slotledgers/slots").is_null()
            && a.trace().is_empty()
    );
}

#[test]
fn the_config_keys_that_changed_choose_the_interrupt() {
    let machine = Machine::new();
    let restart = |service| json!({"type": "service", "services": [service]});
    let apply = |config: Value, env: &str| {
        let by_key = json!({"*.toml": restart("containerd"), "k*": restart("kubelet"), "grub": {"type": "reboot"}});
        let extra = json!({"config": config, "env": {"E": env}, "interrupt": restart("own"), "configInterrupts": by_key});
        machine.write_rollout(&[package("p", &["config"], extra)]);
    };
    for (config, env, expected) in [
        (json!({"a.toml": "1", "kube": "1"}), "1", "p config, restart own"),
        (json!({"a.toml": "2", "kube": "1"}), "1", "p config, restart containerd"),
        (json!({"a.toml": "2", "kube": "1", "motd": "1"}), "1", "p config"),
        (json!({"motd": "1"}), "1", "p config, restart containerd kubelet"),
        (json!({"motd": "1"}), "2", "p config, restart own"),
    ] {
        apply(config, env);
        machine.run("apply -f rollout.yaml --allow-interrupt").exited(0);
        assert_eq!(take_trace(&machine), expected);
    }
    apply(json!({"grub": "1", "kube": "1"}), "2");
    let plan = machine.run("apply -f rollout.yaml --dry-run").exited(0).stdout;
    assert!(plan.contains("reboot") && !plan.contains("restart"), "{plan}");
}
