//! The kinds, fields and annotations that `v1alpha1` has gained since its first release.
//!
//! The second revision of a Rollout has been promoted after its canary, `a`. The node `b` has had an
//! Xid, and is quarantined. The node `c` hangs in its reboot, and has been power-cycled.

use std::fs;
use std::path::Path;
use std::time::Duration;

use nix::sys::signal::Signal;
use rig::{Cluster, OURS, Process, assert_has, assert_stays, has, package, wait_until};
use serde_json::{Value, json};

use super::fixture;

const FOLDER: &str = "cluster-v1alpha1-2";
/// Each kind comes after those whose UIDs it holds.
const LASTING: [&str; 7] = [
    "nodes",
    "budgets",
    "rollouts",
    "rolloutrevisions",
    "nodestates",
    "slotledgers",
    "fleetcommands",
];
/// These are deleted once they have been read. Each has the command that makes one.
const ANSWERS: [(&str, &str); 2] = [("nodeanswers", "history a"), ("stepoutputs", "logs a")];

fn collection(kind: &str) -> String {
    format!("{}/{kind}", if kind == "nodes" { "/api/v1" } else { OURS })
}

fn power_controller(cluster: &Cluster) -> Process {
    let command = json!(["sh", "-c", r#"echo "$NODEKEEPER_NODE" >> "$MACHINE/trace""#]);
    cluster.power_controller(&json!({"nodes": {"*": {"command": command}}}))
}

fn driver(version: &str, mut extra: Value) -> [Value; 1] {
    extra["version"] = version.into();
    [package("driver", &["apply", "postInterrupt"], extra)]
}

/// Leaves out what only the API server may set, but for the UID, which other objects refer to.
fn save(folder: &Path, kind: &str, mut objects: Value) {
    for object in objects.as_array_mut().unwrap() {
        let metadata = object["metadata"].as_object_mut().unwrap();
        for key in ["creationTimestamp", "generation", "managedFields", "resourceVersion"] {
            metadata.remove(key);
        }
    }
    fs::write(folder.join(format!("{kind}.json")), format!("{objects:#}\n")).unwrap();
}

#[test]
#[ignore = "records a fixture under target/fixtures"]
fn record() {
    let Some(cluster) = Cluster::start() else { return };
    let folder = fixture::new_recording(FOLDER);
    let controller = power_controller(&cluster);
    let [mut a, b, mut c] = ["a", "b", "c"].map(|name| cluster.add_host(name));
    cluster.label("a", json!({"canary": "yes"}));
    cluster.set_budget(json!({"maxUnavailable": {"count": 2}, "repairs": "anytime"}));
    cluster.create("driver", &driver("575", json!({})), json!({"returnWithin": "5s"}));
    cluster.await_complete("driver");
    cluster.fleet("selftest b c").exited(0);
    cluster.await_holders(&[]);
    b.log_xid(0, 79);
    cluster.await_state("b", json!({"status": {"health": {"verdict": "not_ready"}, "faults": {}}}));
    cluster.fleet("quarantine b --reason rma").exited(0);

    let packages = driver("580", json!({"interrupt": {"type": "reboot"}, "onTimeout": "wait"}));
    let canary = json!({"nodeSelector": {"matchLabels": {"canary": "yes"}}});
    let edit =
        json!({"packages": packages, "canary": canary, "skipCordoned": true, "selfTest": true});
    cluster.edit("driver", edit);
    a.perform_reboot(1);
    cluster.await_holders(&[]);
    cluster.await_why("c", &["agent fleet promote"]);
    cluster.fleet("promote driver").exited(0);
    cluster.await_state("c", json!({"status": {"waitingCode": "reboot"}}));
    wait_until("the reboot command", || c.reboots() == 1 && c.supervisors().is_empty());
    c.agent.take().unwrap().end_with(Signal::SIGTERM);
    let cycles = json!({"recent": [{"node": "c", "outcome": {"state": "done"}}]});
    let ledger = format!("{OURS}/slotledgers/slots");
    cluster.api.await_object(&ledger, json!({"spec": {"powerCycles": cycles}}));
    cluster.await_why("c", &["power-cycled"]);

    for (kind, command) in ANSWERS {
        let mut versions = cluster.api.watch(&collection(kind));
        cluster.fleet(command).exited(0);
        let answer = versions.find(|answer| !answer["status"]["succeeded"].is_null());
        save(&folder, kind, json!([answer.unwrap()]));
    }
    controller.end_with(Signal::SIGTERM);
    for kind in LASTING {
        save(&folder, kind, cluster.api.get(&collection(kind))["items"].take());
    }
    fixture::save_state(&c, &folder.join("state"));
}

/// What the name of a revision has of its Rollout's UID.
fn short_digest(cluster: &Cluster, uid: &str) -> String {
    cluster.workstation.write("uid", uid);
    let sum = Process::start(cluster.workstation.program("sha256sum").arg("uid"));
    sum.finish().exited(0).stdout[..8].to_owned()
}

/// Creates the object with its status, and returns what the server has kept.
fn create(cluster: &Cluster, kind: &str, object: &Value) -> Value {
    let path = format!("{}/{}", collection(kind), object["metadata"]["name"].as_str().unwrap());
    let mut first = object.clone();
    // Only an edit gives the Rollout the generation that its second revision names.
    if kind == "rollouts" {
        first["spec"]["paused"] = true.into();
    }
    let mut stored = cluster.api.send("POST", &collection(kind), first.clone());
    if first != *object {
        stored["spec"] = object["spec"].clone();
        stored = cluster.api.send("PUT", &path, stored);
    }
    let Some(status) = object.get("status") else { return stored };
    stored["status"] = status.clone();
    cluster.api.send("PUT", &format!("{path}/status"), stored)
}

/// Creates each object, and asserts that today's schemas keep all of it.
fn restore(cluster: &Cluster) {
    // The server picks each UID.
    let mut replacements: Vec<[String; 2]> = Vec::new();
    for kind in LASTING.into_iter().chain(ANSWERS.map(|(kind, _)| kind)) {
        let text = fs::read_to_string(fixture::path(FOLDER).join(format!("{kind}.json"))).unwrap();
        let text = replacements.iter().fold(text, |text, [old, new]| text.replace(old, new));
        for mut object in serde_json::from_str::<Vec<Value>>(&text).unwrap() {
            let old_uid = object["metadata"].as_object_mut().unwrap().remove("uid").unwrap();
            let stored = create(cluster, kind, &object);
            assert!(has(&stored, &object), "expected {object:#} in {stored:#}");
            let uids = [&old_uid, &stored["metadata"]["uid"]].map(|uid| uid.as_str().unwrap());
            replacements.push(uids.map(String::from));
            if kind == "rollouts" {
                replacements.push(uids.map(|uid| short_digest(cluster, uid)));
            }
        }
    }
}

#[test]
fn every_object_opens_whole_and_the_power_cycle_is_not_repeated() {
    let Some(cluster) = Cluster::start() else { return };
    restore(&cluster);
    let view = |command: &str| cluster.fleet(&format!("{command} -o json")).exited(0).json();
    assert_has(&view("slots"), json!({"slots": [{"node": "c", "rollout": "driver"}]}));
    let revisions = json!([
        {"number": 1, "current": false, "packages": [{"version": "575"}]},
        {"number": 2, "current": true, "promotion": "given"},
    ]);
    assert_has(&view("revisions driver")["revisions"], revisions);
    let commands = json!([
        {"command": "quarantine", "subjects": ["b"], "reason": "rma", "result": "done"},
        {"command": "promote", "subjects": ["driver"], "result": "done"},
    ]);
    assert_has(&view("audit")["commands"], commands);

    let _controller = power_controller(&cluster);
    cluster.await_why("c", &["power-cycled"]);
    cluster.await_why("b", &["quarantined", "rma"]);
    assert_stays("no node is power-cycled", Duration::from_secs(8), || {
        cluster.workstation.trace().is_empty()
    });

    let mut c = cluster.host("c");
    fixture::load_state(&c, &fixture::path(FOLDER).join("state"));
    c.start_agent();
    cluster.await_complete("driver");
    cluster.await_holders(&[]);
    assert_eq!((c.trace(), c.cuda_starts()), (vec!["driver post-interrupt".to_owned()], 1));
    wait_until("the cordon of c to go", || !cluster.is_cordoned("c"));
    assert!(cluster.is_cordoned("b"));
}
