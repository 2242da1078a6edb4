//! `agent import`, which converts NodeWright's resources to Rollouts.

use std::fs::File;

use rig::{Machine, Process, assert_has, assert_mentions, merge};
use serde_json::{Map, Value, json};

use super::nodewright::real_packages::write_scripts;

const RESOURCE: &str = "
apiVersion: skyhook.nvidia.com/v1alpha1
kind: Skyhook
metadata: {name: tune, annotations: {skyhook.nvidia.com/pause: 'true'}}
spec:
  nodeSelectors: {matchLabels: {pool: h100}}
  additionalTolerations: [{key: dedicated, operator: Exists}]
  deploymentPolicy: careful
  podNonInterruptLabels: {matchLabels: {job: training}}
  priority: 50
  runtimeRequired: true
  drainConfig: {force: false, timeout: 1h, gracePeriod: 30s}
  packages:
    base:
      version: 1.2.0
      image: images.example/base
      interrupt: {type: noop}
      stageTimeout: 0s
    tuning:
      version: 2.0.0
      image: images.example/tuning
      containerSHA: sha256:1111111111111111111111111111111111111111111111111111111111111111
      dependsOn: {base: 1.2.0}
      configMap: {grub.conf: \"hugepages=1\\n\"}
      interrupt: {type: reboot}
      configInterrupts: {'sysctl*': {type: restartAllServices}}
      env: [{name: LEVEL, value: '3'}, {name: TOKEN, valueFrom: {secretKeyRef: {name: s, key: k}}}]
      resources: {cpuLimit: 1}
";

const POLICY: &str = "---
kind: DeploymentPolicy
metadata: {name: careful}
spec:
  default: {budget: {percent: 10}}
  compartments:
  - {name: bulk, selector: {matchLabels: {a: b}}, budget: {count: 9}, strategy: {exponential: {growthFactor: 3, safetyLimit: 50}}}
  - {name: prod, selector: {matchLabels: {c: d}}, budget: {count: 0}, strategy: {fixed: {initialBatch: 1}}}
";

#[test]
fn a_resource_becomes_a_rollout_and_what_is_lost_is_listed() {
    let machine = Machine::new();
    machine.write("old.yaml", RESOURCE);
    assert_mentions(
        &machine.run("import -f old.yaml").exited(64).stderr,
        &["old.yaml", "DeploymentPolicy careful"],
    );
    machine.write("old.yaml", format!("{RESOURCE}{POLICY}"));
    let imported = machine.run("import -f old.yaml").exited(0);
    insta::assert_snapshot!(format!("{}\n{}", imported.stdout, imported.stderr));
    machine.write("new.yaml", imported.stdout);
    assert_mentions(
        &machine.run("apply --dry-run -f new.yaml").exited(0).stdout,
        &["install base 1.2.0, install tuning 2.0.0", "reboot"],
    );

    let plain =
        RESOURCE.replace("  deploymentPolicy: careful\n", "").replace("{job: training}", "{}");
    machine.write("old.yaml", plain);
    assert!(!machine.run("import -f old.yaml").exited(0).stdout.contains("waitFor"));
    assert_eq!(
        machine.run("import -f old.yaml -o json").exited(0).json()["rollouts"][0]["spec"]["budget"]
            ["percent"],
        100
    );
}

/// A Skyhook with the one package `p`, as a cluster returns it.
fn skyhook(name: &str, extra: Value) -> Value {
    let mut resource = json!({
        "apiVersion": "skyhook.nvidia.com/v1alpha1",
        "kind": "Skyhook",
        "metadata": {"name": name, "uid": "f5a1d42e-74e5", "generation": 7},
        "spec": {
            "priority": 200, "sequencing": "node", "serial": false, "runtimeRequired": false,
            "autoTaintNewNodes": false, "interruptionBudget": {}, "podNonInterruptLabels": {},
            "packages": {"p": {"name": "p", "version": "1.0.0", "image": "images.example/p"}},
        },
    });
    merge(&mut resource, extra);
    resource
}

/// Returns the Rollouts, and the notes that are particular to these resources.
#[track_caller]
fn import(resources: &[Value]) -> (Value, String) {
    let machine = Machine::new();
    machine.write("old.json", json!({"kind": "List", "items": resources}).to_string());
    let mut imported = machine.run("import -f old.json -o json").exited(0).json();
    let notes = imported["notes"].as_array().unwrap().iter().map(|note| note.as_str().unwrap());
    let is_general = |note: &&str| note.starts_with("every") || note.contains("failureLimit");
    let notes = notes.filter(|note| !is_general(note)).collect::<Vec<_>>().join("\n");
    (imported["rollouts"].take(), notes)
}

/// Whether `actual` has each value of `pattern`, in which null stands for an absent key.
fn agrees(actual: &Value, pattern: &Value) -> bool {
    match pattern {
        Value::Object(parts) => parts.iter().all(|(key, part)| agrees(&actual[key], part)),
        Value::Array(parts) => parts.iter().enumerate().all(|(n, part)| agrees(&actual[n], part)),
        _ => actual == pattern,
    }
}

#[test]
fn a_field_keeps_its_effect_or_gets_a_note() {
    let check = |spec: Value, expected: Value, note: &str| {
        let (rollouts, notes) = import(&[skyhook("a", json!({"spec": spec}))]);
        assert!(agrees(&rollouts[0]["spec"], &expected), "{spec}: {rollouts:#}");
        assert!(notes.contains(note) && notes.is_empty() == note.is_empty(), "{spec}: {notes}");
    };
    let taint = json!({"key": "skyhook.nvidia.com", "value": "runtime-required"});
    check(json!({}), json!({"paused": null}), "");
    check(json!({"runtimeRequired": true}), json!({"tolerations": [taint]}), "--startup-taint");
    check(json!({"sequencing": "all"}), json!({}), "spec.sequencing is not carried over");
    check(json!({"drainConfig": {"ignoreDaemonSets": false}}), json!({}), "ignoreDaemonSets");
    check(json!({"drainConfig": {"timeout": "0s"}}), json!({"drain": {"timeout": null}}), "");

    let image = |image: &str| json!({"source": {"image": image}});
    let digest = format!("@sha256:{}", "1".repeat(64));
    let uninstall = |enabled, apply| json!({"uninstall": {"enabled": enabled, "apply": apply}});
    let env = |name: &str, value: &str| json!({"name": name, "value": value});
    let from_secret =
        json!({"name": "A", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}});
    for (package, expected, note) in [
        (json!({"image": "r.example/p:latest"}), image("r.example/p"), "the tag latest is dropped"),
        (json!({"image": "r.example:5000/p:1.0.0"}), image("r.example:5000/p"), ""),
        (json!({"image": "r.example:5000/p"}), image("r.example:5000/p"), ""),
        (json!({"image": format!("p:1.0.0{digest}")}), image(&format!("p{digest}")), "its digest"),
        (uninstall(true, true), json!({"uninstall": true}), "only what it has installed"),
        (uninstall(false, true), json!({"uninstall": null}), "does nothing without `enabled`"),
        (uninstall(true, false), json!({"uninstall": null}), "uninstalls nothing"),
        (uninstall(false, false), json!({"uninstall": null}), ""),
        (
            json!({"env": [env("A", "1"), env("B", "$(A)/$$(A)")]}),
            json!({"env": {"B": "1/$(A)"}}),
            "",
        ),
        (
            json!({"env": [env("A", "1"), from_secret, env("B", "$(A)")]}),
            json!({"env": {"A": null, "B": "$(A)"}}),
            "so A is not set\na: spec.packages.p.env[2]: $(A) stays in B as text",
        ),
        (
            json!({"env": [env("SKYHOOK_ROOT_DIR", "/x")]}),
            json!({"env": {"SKYHOOK_ROOT_DIR": null}}),
            "NodeWright overrides it",
        ),
        (json!({"configMap": {"a.sh": "echo $SKYHOOK_NODE_ORDER"}}), json!({}), "not set here"),
        (json!({"configInterrupts": {"a?*": {"type": "reboot"}}}), json!({}), "only `*`"),
        (
            json!({"interrupt": {"type": "service", "services": ["nvidia-*"]}}),
            json!({"interrupt": {"services": ["nvidia-*"]}}),
            "",
        ),
    ] {
        check(json!({"packages": {"p": package}}), json!({"packages": [expected]}), note);
    }
}

#[test]
fn resources_that_share_a_package_name_both_run_it_under_the_ids_that_they_had() {
    let after = json!({"version": "1.0.0", "image": "q", "dependsOn": {"p": "1.0.0"}});
    let with_dependent = json!({"spec": {"packages": {"q": after}}});
    let (mut rollouts, notes) = import(&[skyhook("a", json!({})), skyhook("b", with_dependent)]);
    assert_mentions(&notes, &["a: spec.packages.p is renamed to a-p", "renamed to b-p"]);

    let machine = Machine::new();
    write_scripts(&machine, &[("config", "echo $SKYHOOK_RESOURCE_ID")]);
    rollouts[1]["spec"]["packages"][1]["version"] = json!("1.1.0");
    for rollout in rollouts.as_array_mut().unwrap() {
        for package in rollout["spec"]["packages"].as_array_mut().unwrap() {
            package["source"] = json!({"path": "p"});
        }
    }
    machine.write("new.yaml", format!("{}\n---\n{}", rollouts[0], rollouts[1]));
    machine.run("apply -f new.yaml").exited(0);
    assert_eq!(
        machine.trace(),
        ["a-f5a1d42e-74e5-7_p_1.0.0", "b-f5a1d42e-74e5-8_p_1.0.0", "b-f5a1d42e-74e5-8_q_1.1.0"]
    );
}

#[test]
fn what_nodewright_would_not_start_is_imported_paused() {
    let resource = |name, priority: u32, pool: &str, metadata: Value| {
        let spec = json!({"priority": priority, "nodeSelectors": {"matchLabels": {"pool": pool}}});
        skyhook(name, json!({"metadata": metadata, "spec": spec}))
    };
    let annotated = |key: &str| json!({"annotations": {key: "true"}});
    let (rollouts, notes) = import(&[
        resource("disabled", 1, "x", annotated("skyhook.nvidia.com/disable")),
        resource("earlier", 2, "x", json!({})),
        resource("paused", 3, "x", annotated("nodewright.nvidia.com/pause")),
        resource("same-priority", 3, "x", json!({})),
        resource("later", 4, "x", json!({})),
        resource("elsewhere", 4, "y", json!({})),
        resource("deleted", 4, "z", json!({"deletionTimestamp": "2026-01-01T00:00:00Z"})),
    ]);
    let paused = rollouts.as_array().unwrap().iter().filter(|it| it["spec"]["paused"] == true);
    let names: Vec<_> = paused.map(|rollout| &rollout["metadata"]["name"]).collect();
    assert_eq!(names, ["disabled", "paused", "same-priority", "later", "deleted"]);
    assert_mentions(
        &notes,
        &[
            "later: it is paused, because NodeWright holds it behind the paused paused",
            "later: NodeWright starts it only after earlier, paused, same-priority;",
        ],
    );
}

#[test]
fn a_skyhook_gives_way_to_the_nodewright_of_the_same_name() {
    let newer = json!({"kind": "NodeWright", "spec": {"packages": {"p": {"version": "2.0.0"}}}});
    let (rollouts, notes) = import(&[skyhook("a", json!({})), skyhook("a", newer)]);
    assert_eq!(rollouts.as_array().unwrap().len(), 1);
    assert_has(&rollouts[0]["spec"], json!({"packages": [{"name": "p", "version": "2.0.0"}]}));
    assert_mentions(&notes, &["a: the Skyhook is left out"]);
}

#[test]
fn a_piped_listing_with_the_status_of_1500_nodes_is_read() {
    let entry = json!({
        "name": "tuning", "version": "1.0.0", "image": "images.example/skyhook-packages/tuning",
        "stage": "post-interrupt", "state": "complete", "restarts": 0,
    });
    let on_node: Map<_, _> = (0..4).map(|n| (format!("p{n}|1.0.0"), entry.clone())).collect();
    let nodes: Map<_, _> = (0..1500).map(|n| (format!("gpu-{n}"), json!(on_node))).collect();
    let items = ["a", "b", "c"].map(|name| skyhook(name, json!({"status": {"nodeState": nodes}})));
    let machine = Machine::new();
    machine.write("list", format!("{:#}", json!({"kind": "List", "items": items})));
    let listing = File::open(machine.path("list")).unwrap();
    assert!(listing.metadata().unwrap().len() > 4 << 20);
    let imported = Process::start_reading(&mut machine.agent("import -f - -o json"), listing);
    assert_eq!(imported.finish().exited(0).json()["rollouts"].as_array().unwrap().len(), 3);
}
