//! Cluster objects and state files that the first version of each format left in the middle of a
//! reboot.

use std::fs;

use rig::{Cluster, OURS, assert_has, has};
use serde_json::{Value, json};

use super::fixture;

const FOLDER: &str = "cluster-v1alpha1";

fn read(name: &str) -> String {
    fs::read_to_string(fixture::path(FOLDER).join(name)).unwrap()
}

#[test]
fn every_object_opens_whole_and_its_job_ends() {
    let Some(cluster) = Cluster::start() else { return };
    cluster.add_node("a", serde_json::from_str(&read("node.json")).unwrap());
    // The server picks each UID.
    let uid = |object: &Value| object["metadata"]["uid"].as_str().unwrap().to_owned();
    let (node_uid, mut state_uid) = (uid(&cluster.node("a")), String::new());
    for kind in ["budgets", "rollouts", "nodestates", "slotledgers"] {
        let text = read(&format!("{kind}.json")).replace("NODE_UID", &node_uid);
        let object: Value = serde_json::from_str(&text.replace("STATE_UID", &state_uid)).unwrap();
        let path = format!("{OURS}/{kind}/{}", object["metadata"]["name"].as_str().unwrap());
        let mut stored = cluster.api.send("POST", &format!("{OURS}/{kind}"), object.clone());
        if let Some(status) = object.get("status") {
            stored["status"] = status.clone();
            stored = cluster.api.send("PUT", &format!("{path}/status"), stored);
        }
        assert!(has(&stored, &object), "{stored:#}");
        state_uid = uid(&stored);
    }
    let slot = json!({"node": "a", "rollout": "driver", "grant": 2, "stage": "interrupt"});
    assert_has(&cluster.fleet("slots -o json").json(), json!({"slots": [slot]}));
    assert_has(
        &cluster.fleet("holds -o json").json(),
        json!({"holds": [{"origin": "node"}, {"origin": "fleet"}]}),
    );

    let mut host = cluster.host("a");
    fixture::load_state(&host, &fixture::path(FOLDER).join("state"));
    let view = json!({"holdsSlot": true, "hold": {"reason": "demo"}, "repairs": [{}]});
    assert_has(&host.status(), json!({"maintenance": view}));
    assert_has(&host.history(), json!([{"rollout": "self_repair"}]));

    let _controller = cluster.controller();
    host.start_agent();
    cluster.await_complete("driver");
    cluster.await_holders(&[]);
    assert_eq!(host.trace(), ["driver post-interrupt"]);
    assert!(!cluster.is_cordoned("a"));
    host.await_status(json!({"health": {"verdict": "ready"}}));
}
