//! Pods that a cordon does not keep out, under the real scheduler and the real Deployment controller.

use rig::{Cluster, Host, assert_has, merge, wait_for, wait_until};
use serde_json::{Value, json};

use super::{await_reason, gated_package};

const PODS: &str = "/api/v1/namespaces/default/pods";

/// The node `a`, which the scheduler may give pods to.
fn add_schedulable_host(cluster: &Cluster) -> Host {
    let host = cluster.add_host("a");
    let room = json!({"pods": "20", "nvidia.com/gpu": "8"});
    cluster.set_node_status("a", json!({"capacity": room, "allocatable": room}));
    host
}

fn tolerates_everything() -> Value {
    json!({"tolerations": [{"operator": "Exists"}]})
}

/// Adds a Deployment of one pod, and waits until that is on `a`.
fn deploy(cluster: &Cluster, name: &str, extra: Value) {
    let mut pod = json!({"containers": [{"name": "main", "image": "none"}]});
    merge(&mut pod, extra);
    let labels = json!({"app": name});
    let template = json!({"metadata": {"labels": labels}, "spec": pod});
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    let deployment = json!({"metadata": {"name": name}, "spec": spec});
    cluster.api.send("POST", "/apis/apps/v1/namespaces/default/deployments", deployment);
    wait_until("the pod to be scheduled", || running_on_a(cluster, name).len() == 1);
}

/// The names of the Deployment's pods on `a`. Also removes those that are terminating, as the kubelet
/// would.
fn running_on_a(cluster: &Cluster, app: &str) -> Vec<String> {
    let path = format!("{PODS}?fieldSelector=spec.nodeName%3Da&labelSelector=app%3D{app}");
    let mut running = Vec::new();
    for pod in cluster.api.get(&path)["items"].as_array().unwrap() {
        let name = pod["metadata"]["name"].as_str().unwrap();
        if pod["metadata"]["deletionTimestamp"].is_null() {
            running.push(name.to_owned());
        } else {
            cluster.remove_pod(&format!("{PODS}/{name}"));
        }
    }
    running
}

/// Waits until the Deployment's only pod on `a` is another than `first`, and returns its name.
fn await_replacement(cluster: &Cluster, app: &str, first: &str) -> String {
    wait_for("a replacement", || match &running_on_a(cluster, app)[..] {
        [only] if only != first => Ok(only.clone()),
        pods => Err(format!("{pods:?}")),
    })
}

/// The pods that the controller has tried to evict, sorted, by the API server's audit log.
fn evicted(cluster: &Cluster) -> Vec<String> {
    let targets = cluster.writes().into_iter().map(|mut write| write["objectRef"].take());
    let mut pods: Vec<_> = (targets.filter(|target| target["subresource"] == "eviction"))
        .map(|target| target["name"].as_str().unwrap().to_owned())
        .collect();
    pods.sort();
    pods.dedup();
    pods
}

#[test]
fn a_pod_that_comes_back_is_evicted_once_whatever_becomes_of_the_controller() {
    let Some(cluster) = Cluster::with_scheduler() else { return };
    let a = add_schedulable_host(&cluster);
    deploy(&cluster, "named", json!({"nodeName": "a"}));
    deploy(&cluster, "plain", json!({}));
    deploy(&cluster, "tolerant", tolerates_everything());
    let first = ["named", "plain", "tolerant"].map(|app| running_on_a(&cluster, app).remove(0));
    let controller = cluster.controller_on_clock(5);
    cluster.create("r", &gated_package("p"), json!({}));

    let named = await_replacement(&cluster, "named", &first[0]);
    let tolerant = await_replacement(&cluster, "tolerant", &first[2]);
    wait_until("the step", || {
        for app in ["named", "plain", "tolerant"] {
            running_on_a(&cluster, app);
        }
        !a.trace().is_empty()
    });
    cluster
        .await_why("a", &[&format!("leaves pod default/{tolerant}: it landed after the cordon")]);
    assert_has(
        &cluster.fleet("why a -o json").json()["podsLeft"],
        json!([
            {"pod": format!("default/{named}"), "cause": "names_node"},
            {"pod": format!("default/{tolerant}"), "cause": "tolerates_cordon"},
        ]),
    );

    drop(controller);
    cluster.kubectl("scale deployment tolerant --replicas=2", "").exited(0);
    wait_until("a second pod", || running_on_a(&cluster, "tolerant").len() == 2);
    let controller = cluster.controller_on_clock(9);
    wait_until("the log", || controller.stderr().matches("the drain of a leaves pod").count() == 3);
    a.open_gate();
    cluster.await_complete("r");
    assert_eq!(evicted(&cluster), first);
}

#[test]
fn a_pod_that_comes_back_for_gpus_is_waited_for_and_named() {
    let Some(cluster) = Cluster::with_scheduler() else { return };
    let a = add_schedulable_host(&cluster);
    let resources = json!({"limits": {"nvidia.com/gpu": "1"}});
    let mut pod = tolerates_everything();
    pod["containers"] = json!([{"name": "main", "image": "none", "resources": resources}]);
    deploy(&cluster, "greedy", pod);
    let first = running_on_a(&cluster, "greedy");
    let _controller = cluster.controller();
    cluster.create("r", &gated_package("p"), json!({}));

    // The first pod is removed only once its replacement is there, or the node would be empty.
    await_reason(&cluster, &a, "drain", &["asks for GPUs"]);
    let replacement = await_replacement(&cluster, "greedy", &first[0]);
    await_reason(&cluster, &a, "drain", &[&replacement, "which it tolerates", "drain.skip"]);
    wait_until("the agent's reason", || a.run("status").stdout.contains(&replacement));
    assert!(a.trace().is_empty());

    cluster.edit("r", json!({"drain": {"skip": {"matchLabels": {"app": "greedy"}}}}));
    a.await_trace(1);
    assert_eq!(evicted(&cluster), first);
}
