//! The chart under the rules of GKE and OpenShift, and beside other projects.

use std::collections::BTreeSet;
use std::{fs, thread};

use rig::{Api, Cluster, Process, assert_mentions, package, wait_until};
use serde_json::{Value, json};

use super::agent_pod;

const PODS: &str = "/api/v1/namespaces/nk/pods";

/// Starts Kubernetes' own controllers that make pods and count them against quotas.
fn start_pod_controllers(cluster: &Cluster) -> Process {
    let mut command = cluster.workstation.program("kube-controller-manager");
    command.arg("--kubeconfig").arg(cluster.kubeconfig("admin"));
    command.args(["--secure-port=0", "--leader-elect=false", "--flex-volume-plugin-dir=flex"]);
    command.arg("--controllers=daemonset,deployment,replicaset,job,resourcequota");
    Process::start(&mut command).quiet()
}

fn pods(api: &Api, component: &str) -> Vec<Value> {
    let list = api.get(&format!("{PODS}?labelSelector=app.kubernetes.io/component={component}"));
    list["items"].as_array().cloned().unwrap_or_default()
}

fn add_linux_node(cluster: &Cluster, name: &str, taints: &[&str]) {
    cluster.add_node(name, json!({}));
    cluster.set_taints(name, taints);
    cluster.label(name, json!({"kubernetes.io/os": "linux"}));
}

/// Defines a kind that belongs to another project.
fn define(cluster: &Cluster, group: &str, kind: &str, plural: &str) {
    let schema = json!({"openAPIV3Schema": {"type": "object"}});
    let definition = json!({
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group, "scope": "Cluster", "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    });
    cluster.api.send("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition);
    cluster.api.await_object(&format!("/apis/{group}/v1/{plural}"), json!({"items": []}));
}

#[test]
fn pods_and_uninstall_hooks_start_where_the_system_priority_classes_need_a_quota() {
    let Some(cluster) = Cluster::with_chart(&json!({"priorityQuota": false})) else { return };
    let classes = ["system-node-critical", "system-cluster-critical"];
    let scope = json!({"scopeName": "PriorityClass", "operator": "In", "values": classes});
    let limit = json!({
        "apiVersion": "apiserver.config.k8s.io/v1", "kind": "ResourceQuotaConfiguration",
        "limitedResources": [{"resource": "pods", "matchScopes": [scope]}],
    });
    let admission = json!({
        "apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration",
        "plugins": [{"name": "ResourceQuota", "configuration": limit}],
    });
    fs::write(cluster.path("admission.json"), admission.to_string()).unwrap();
    cluster.restart_api_server_with("--admission-control-config-file=admission.json");
    add_linux_node(&cluster, "a", &[]);
    let _controllers = start_pod_controllers(&cluster);
    wait_until("a pod to be refused", || {
        cluster.api.get("/api/v1/namespaces/nk/events").to_string().contains("insufficient quota")
    });
    let counts = || ["agent", "controller"].map(|component| pods(&cluster.api, component).len());
    assert_eq!(counts(), [0, 0]);

    cluster.helm("upgrade nodekeeper CHART --reset-values", &json!({})).exited(0);
    wait_until("the pods", || counts() == [1, 2]);
    assert_eq!(pods(&cluster.api, "agent")[0]["spec"]["priorityClassName"], classes[0]);

    // The test stands in for the kubelet, and ends each hook's pod.
    let api = cluster.api.clone();
    let kubelet = thread::spawn(move || {
        let mut ended = BTreeSet::new();
        wait_until("both hooks' pods", || {
            for pod in pods(&api, "uninstall") {
                let name = pod["metadata"]["name"].as_str().unwrap();
                if ended.insert(name.to_owned()) {
                    let status = json!({"status": {"phase": "Succeeded"}});
                    api.send("PATCH", &format!("{PODS}/{name}/status"), status);
                }
            }
            ended.len() == 2
        });
    });
    cluster.helm("uninstall nodekeeper", &json!({})).exited(0);
    kubelet.join().unwrap();
    assert_eq!(cluster.kubectl("get resourcequotas --namespace=nk -o name", "").stdout, "");
}

#[test]
fn the_agent_runs_under_a_readiness_taint_that_waits_for_its_condition() {
    let Some(cluster) = Cluster::with_chart(&json!({})) else { return };
    cluster.add_node("fargate", json!({"metadata": {"labels": {"kubernetes.io/os": "linux", "eks.amazonaws.com/compute-type": "fargate"}}}));
    add_linux_node(&cluster, "a", &["readiness.k8s.io/gpu-not-ready:NoSchedule"]);
    add_linux_node(&cluster, "b", &["readiness.k8s.io/any-name:NoExecute"]);
    add_linux_node(&cluster, "c", &["nvidia.com/gpu:NoSchedule"]);
    let _controllers = start_pod_controllers(&cluster);
    let await_nodes = |generation: u32, count: u32| {
        let status = json!({"observedGeneration": generation, "desiredNumberScheduled": count, "currentNumberScheduled": count});
        let path = "/apis/apps/v1/namespaces/nk/daemonsets/nodekeeper-agent";
        cluster.api.await_object(path, json!({"status": status}));
    };
    await_nodes(1, 3);
    let values = json!({"agent": {"tolerateAllTaints": false}});
    cluster.helm("upgrade nodekeeper CHART --values=values", &values).exited(0);
    await_nodes(2, 1);
}

#[test]
fn the_controller_does_not_queue_with_the_agents() {
    let Some(cluster) = Cluster::with_chart(&json!({})) else { return };
    let _controller = cluster.controller_with("--namespace=nk");
    let _a = cluster.add_confined_host("a");
    cluster.create("r", &[package("p", &["apply"], json!({}))], json!({}));
    cluster.await_complete("r");
    let metrics = cluster.kubectl("get --raw=/metrics", "").exited(0).stdout;
    let served = |schema: &str, level: &str| {
        metrics.contains(&format!(
            "apiserver_flowcontrol_dispatched_requests_total{{flow_schema=\"{schema}\",priority_level=\"{level}\"}}"
        ))
    };
    assert!(served("nodekeeper-leader-election", "leader-election"));
    assert!(served("nodekeeper-controller", "workload-high"));
    assert!(!served("service-accounts", "workload-low"));
}

/// No OpenShift runs here. Its API group makes Helm take the cluster for one.
#[test]
fn on_openshift_the_ids_are_left_to_it_and_only_the_agent_may_be_privileged() {
    let Some(cluster) = Cluster::with_chart(&json!({})) else { return };
    let manifests = || cluster.helm("get all nodekeeper", &json!({})).exited(0).stdout;
    assert_mentions(&manifests(), &["runAsUser: 65532"]);
    assert!(!manifests().contains("securitycontextconstraints"));

    let group = "security.openshift.io";
    define(&cluster, group, "SecurityContextConstraints", "securitycontextconstraints");
    let values = json!({"controller": {"hostNetwork": true}});
    cluster.helm("upgrade nodekeeper CHART --values=values", &values).exited(0);
    assert!(!manifests().contains("65532"));
    assert_eq!(agent_pod(&cluster)["containers"][0]["securityContext"]["runAsUser"], 0);
    let hooks = cluster.helm("get hooks nodekeeper", &json!({})).exited(0).stdout;
    cluster.kubectl("create -f input", &hooks).exited(0);
    let may_use = |account: &str, constraint: &str| {
        let action = json!({"namespace": "nk", "verb": "use", "group": group, "resource": "securitycontextconstraints", "name": constraint});
        let user = format!("system:serviceaccount:nk:nodekeeper-{account}");
        let review = json!({"spec": {"user": user, "resourceAttributes": action}});
        let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
        cluster.api.send("POST", path, review)["status"]["allowed"] == true
    };
    wait_until("the agent's SCC", || may_use("agent", "privileged"));
    for account in ["controller", "prepare-uninstall", "uninstall"] {
        wait_until("the SCC for the host's network", || may_use(account, "hostnetwork-v2"));
        assert!(!may_use(account, "privileged"));
    }
    cluster.helm("upgrade nodekeeper CHART --set=openshift=false", &json!({})).exited(0);
    assert_mentions(&manifests(), &["runAsUser: 65532"]);
}

#[test]
fn our_kinds_have_names_that_argos_rollout_does_not_take() {
    let Some(cluster) = Cluster::start() else { return };
    define(&cluster, "argoproj.io", "Rollout", "rollouts");
    cluster.create("r", &[], json!({}));
    cluster.set_budget(json!({}));
    let get = |kinds: &str| cluster.kubectl(&format!("get {kinds} -o name"), "").exited(0).stdout;
    assert_eq!(get("rollouts"), "");
    for name in ["rollouts.nodekeeper.dev", "nkrollout", "nkrollouts"] {
        assert_eq!(get(name), "rollout.nodekeeper.dev/r\n");
    }
    assert_eq!(get("nkbudgets,nkstates,nkledgers"), "budget.nodekeeper.dev/fleet\n");
    assert_mentions(
        &get("nodekeeper"),
        &["rollout.nodekeeper.dev/r", "budget.nodekeeper.dev/fleet"],
    );
}
