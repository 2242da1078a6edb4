//! NodeWright's packages under our own daemon.

pub(super) mod real_packages;

use std::time::Duration;

use rig::{
    Cluster, Machine, Registry, assert_has, assert_mentions, assert_stays, gated, package,
    wait_until,
};
use serde_json::{Value, json};

use super::{failure, sourced, step, stored_packages, take_trace, write_nodewright};

#[test]
fn an_image_is_pulled_installed_rebooted_through_upgraded_and_uninstalled() {
    let Some(mut registry) = Registry::start() else { return };
    let machine = registry.machine();
    let upgrade =
        json!({"modes": {"upgrade": [step("note.sh", &[], json!({"upgrade_step": true}))]}});
    for version in ["1.9.0", "1.10.0"] {
        write_nodewright(&machine, "image/skyhook-package", version, upgrade.clone());
        machine.write("image/bin/sh", "");
        registry.push(version, &[&machine.path("image")]);
    }
    let mut daemon = Some(machine.daemon());
    let source = registry.source("");
    let mut roll = |version, mut extra: Value, before_boot: &mut dyn FnMut()| {
        extra["interrupt"] = json!({"type": "reboot"});
        machine.submit(&sourced(version, source.clone(), extra));
        wait_until("the reboot", || machine.trace().contains(&"reboot".into()));
        before_boot();
        machine.power_cycle(daemon.take().unwrap());
        daemon = Some(machine.daemon());
        machine.await_status(json!({"maintenance": {"holdsSlot": false, "job": null}}));
        take_trace(&machine).replace(&format!("{version} "), "")
    };
    let rest = "config, config-check, reboot, post-interrupt, post-interrupt-check";
    assert_eq!(roll("1.9.0", json!({}), &mut || ()), format!("apply, apply-check, {rest}"));
    assert_eq!(
        roll("1.10.0", json!({}), &mut || ()),
        format!("1.9.0 1.10.0, upgrade-check, {rest}")
    );
    // A downgrade runs `apply`, not `upgrade`. The registry is stopped just before its reboot.
    assert_eq!(
        roll("1.9.0", json!({}), &mut || registry.stop()),
        format!("apply, apply-check, {rest}")
    );
    assert_eq!(
        roll("1.9.0", json!({"uninstall": true}), &mut || ()),
        "uninstall, uninstall-check, reboot"
    );
    assert_has(&machine.status(), json!({"maintenance": {"packages": []}}));
    assert_eq!(stored_packages(&machine), 0);
}

#[test]
fn steps_get_their_arguments_variables_files_and_return_codes() {
    let machine = Machine::new();
    let script = r#"#!/bin/sh
        [ "$PWD" = "$SKYHOOK_DIR" ] && [ "$STEP_ROOT" = "$PWD/skyhook_dir" ] || exit 9
        grep -q '"image"' node-metadata/packages.json && grep -q '{}' node-metadata/labels.json || exit 8
        echo "$1 $OWN" $(cat configmaps/*) >> "$MACHINE/trace"; exit 2"#;
    let show =
        step("show.sh", &["env:GIVEN"], json!({"returncodes": [0, 2], "env": {"OWN": "own"}}));
    let modes = json!({"apply": [], "apply-check": [], "config": [show], "post-interrupt": [show]});
    write_nodewright(
        &machine,
        "p",
        "1.0.0",
        json!({"expected_config_files": ["b"], "modes": modes}),
    );
    machine.write("p/skyhook_dir/show.sh", script);
    machine.write("p/configmaps/a", "baked\n");
    machine.write(&format!("p/root_dir{}", machine.path("laid").display()), "over the root");
    let apply = |config: Value| {
        let extra = json!({"env": {"GIVEN": "a b"}, "config": config, "configInterrupts": {"c*": {"type": "service", "services": ["s"]}}});
        machine.apply(&sourced("1.0.0", json!({"path": "p"}), extra))
    };
    apply(json!({"a": "given\n", "b": "b\n"})).exited(0);
    assert_eq!(take_trace(&machine), "a b own given b, 1.0.0 config-check");
    assert_eq!(machine.read("laid"), "over the root");
    apply(json!({"b": "b\n", "c": "c\n"})).exited(0);
    assert_eq!(
        take_trace(&machine),
        "a b own baked b c, 1.0.0 config-check, restart s, a b own baked b c, 1.0.0 post-interrupt-check"
    );
    apply(json!({"c": "c\n"})).exited(1);
    machine.await_package(
        json!({"stage": "config", "detail": "p 1.0.0 failed in config: the package expects the config file b"}),
    );
}

#[test]
fn a_retry_skips_the_steps_that_have_run_unless_they_guard_themselves_or_their_check_failed() {
    let note = |word, extra| step("note.sh", &[word], extra);
    let (once, fails) = (note("once", json!({})), note("fails", json!({"returncodes": [1]})));
    let always = note("always", json!({"idempotence": true}));
    for (modes, expected) in [
        (json!({"apply": [once, always, fails]}), "once, always, fails, always, fails"),
        (
            json!({"apply": [once], "apply-check": [fails, always]}),
            "once, fails, always, once, fails, always",
        ),
    ] {
        let machine = Machine::new();
        write_nodewright(&machine, "p", "1.0.0", json!({"modes": modes}));
        machine.apply(&sourced("1.0.0", json!({"path": "p"}), json!({"attempts": 2}))).exited(1);
        assert_eq!(take_trace(&machine).replace("1.0.0 ", ""), expected);
        machine.await_package(
            json!({"detail": "p 1.0.0 failed in apply: note.sh exited with 0, which is not among its returncodes"}),
        );
    }
}

#[test]
fn a_config_json_that_nodewright_would_refuse_is_refused() {
    let one = |path, extra| json!({"modes": {"apply": [step(path, &[], extra)]}});
    for (extra, cause) in [
        (json!({"schema_version": "v2"}), "expected `v1`"),
        (json!({"modes": {"aply": []}}), "unknown variant `aply`"),
        (
            json!({"modes": {"config-check": []}}),
            "modes.config has steps, and modes.config-check has none",
        ),
        (one("gone.sh", json!({})), "modes.apply[0]: skyhook_dir/gone.sh is missing"),
        (one("../config.json", json!({})), "leads out of skyhook_dir"),
        (one("note.sh", json!({"upgrade_step": true})), "belongs in upgrade"),
    ] {
        let machine = Machine::new();
        write_nodewright(&machine, "p", "1.0.0", extra);
        machine.apply(&sourced("1.0.0", json!({"path": "p"}), json!({}))).exited(1);
        assert_mentions(&failure(&machine), &["config.json", cause]);
    }
}

#[test]
fn in_a_cluster_a_job_waits_for_nodewright_and_kured_and_sees_its_nodes_labels() {
    let Some(cluster) = Cluster::start() else { return };
    let a = cluster.add_host("a");
    let show = json!({"modes": {"apply": [step("labels.sh", &[], json!({}))]}});
    write_nodewright(&a, "p", "1.0.0", show);
    a.write(
        "p/skyhook_dir/labels.sh",
        "#!/bin/sh\ncat node-metadata/labels.json > \"$MACHINE/labels\"",
    );
    let annotate = |annotations: Value| {
        cluster.patch_node("a", json!({"metadata": {"annotations": annotations}}));
    };
    annotate(
        json!({"nodewright.nvidia.com/status_tune": "erroring", "weave.works/kured-reboot-in-progress": "now"}),
    );
    let _controller = cluster.controller();
    cluster.create(
        "r",
        &sourced("1.0.0", json!({"path": a.path("p")}), json!({"drain": true})),
        json!({}),
    );
    cluster.await_why("a", &["blocked", "NodeWright (tune) has work under way on the node"]);
    annotate(json!({"nodewright.nvidia.com/status_tune": "complete"}));
    cluster.await_why("a", &["blocked", "kured has work under way"]);

    let (sets, labels) =
        ("/apis/apps/v1/namespaces/kube-system/daemonsets", json!({"app": "kured"}));
    let pods = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "c", "image": "none"}]}});
    let lock = |holder: Value| json!({"name": "kured", "annotations": {"weave.works/kured-node-lock": holder.to_string()}});
    cluster.api.send("POST", sets, json!({"metadata": lock(json!({"nodeID": "a"})), "spec": {"selector": {"matchLabels": labels}, "template": pods}}));
    annotate(json!({"weave.works/kured-reboot-in-progress": null}));
    cluster.await_why("a", &["blocked", "kured has work under way"]);
    cluster.await_rollout("r", json!({"phase": "blocked", "conditions": [{"message": "0 of 1 nodes are done; a is blocked: kured has work under way on the node"}]}));
    // The Rollout had this status before the annotation went, so only time shows that the lock holds.
    assert_stays("no slot is granted", Duration::from_secs(2), || {
        a.trace().is_empty() && cluster.holders().is_empty()
    });
    cluster.api.send(
        "PATCH",
        &format!("{sets}/kured"),
        json!({"metadata": lock(json!({"locks": [{"nodeID": "b"}]}))}),
    );
    cluster.await_complete("r");
    assert_eq!(a.read("labels"), r#"{"pool":"gpu"}"#);
}

#[test]
fn a_node_with_nodewrights_ignore_label_is_left_alone_and_keeps_a_slot_that_it_has() {
    let Some(cluster) = Cluster::start() else { return };
    let [a, b, c] = ["a", "b", "c"].map(|name| cluster.add_host(name));
    let [old, new] = ["skyhook.nvidia.com/ignore", "nodewright.nvidia.com/ignore"];
    cluster.label("a", json!({old: "true"}));
    cluster.label("b", json!({new: "true"}));
    cluster.label("c", json!({old: "false"}));
    let _controller = cluster.controller();
    let gated_apply = json!({"stages": {"apply": {"run": gated()}}, "drain": true});
    cluster.create("r", &[package("p", &["config"], gated_apply)], json!({}));
    c.await_trace(1);
    cluster.await_why("a", &["ignored", "skyhook.nvidia.com/ignore=true"]);
    cluster.await_why("b", &["ignored", "nodewright.nvidia.com/ignore=true"]);

    cluster.label("c", json!({old: "true"}));
    cluster.label("a", json!({old: null}));
    cluster.await_why("a", &["allows 1 slot, held by c"]);
    assert_eq!(cluster.holders(), ["c"]);
    assert!(a.trace().is_empty());

    cluster.label("c", json!({old: null}));
    for host in [&a, &c] {
        host.open_gate();
    }
    cluster.await_complete("r");
    assert_eq!((a.trace().len(), b.trace().len(), c.trace().len()), (2, 0, 2));
}
