//! The chart as Argo CD and Flux use it: rendered again and again, and compared with the cluster.
//! Neither runs here, so kubectl applies and compares in their place.

use rig::{Cluster, needs_programs};
use serde_json::{Value, json};

/// The objects that `helm template` prints. It has no cluster to look anything up in.
fn render(cluster: &Cluster) -> Vec<Value> {
    let template = || cluster.helm("template nodekeeper CHART", &json!({})).exited(0).stdout;
    let text = template();
    assert_eq!(text, template(), "the chart renders differently each time");
    let printed =
        cluster.kubectl("create --dry-run=client -o json -f input", &text).exited(0).stdout;
    serde_json::Deserializer::from_str(&printed).into_iter().map(Result::unwrap).collect()
}

fn hook(object: &Value) -> Option<&str> {
    object["metadata"]["annotations"]["helm.sh/hook"].as_str()
}

fn list<'a>(objects: impl Iterator<Item = &'a Value>) -> String {
    json!({"apiVersion": "v1", "kind": "List", "items": objects.collect::<Vec<_>>()}).to_string()
}

#[test]
fn the_rendered_chart_does_not_drift_and_each_hook_brings_its_own_rights() {
    let Some(cluster) = Cluster::without_crds().filter(|_| needs_programs(&["helm", "diff"]))
    else {
        return;
    };
    cluster.kubectl("create namespace nk", "").exited(0);
    let objects = render(&cluster);
    let synced = list(objects.iter().filter(|object| hook(object).is_none()));
    for mode in ["", "--server-side"] {
        cluster.kubectl(&format!("apply {mode} -f input"), &synced).exited(0);
        cluster.kubectl("wait --for=condition=Established crd --all", "").exited(0);
        cluster.kubectl(&format!("diff {mode} -f input"), &synced).exited(0);
    }

    // Some versions of Argo CD compare the whole annotation with the name of one hook.
    for name in ["pre-delete", "post-delete"] {
        let of_hook = || objects.iter().filter(|object| hook(object) == Some(name));
        cluster.kubectl("create -f input", &list(of_hook())).exited(0);
        let pod =
            &of_hook().find(|object| object["kind"] == "Job").unwrap()["spec"]["template"]["spec"];
        let account = pod["serviceAccountName"].as_str().unwrap();
        cluster.add_service_account("hook", account.strip_prefix("nodekeeper-").unwrap(), "");
        let arguments = pod["containers"][0]["args"].as_array().unwrap();
        let arguments: Vec<_> = arguments.iter().filter_map(Value::as_str).collect();
        let kubeconfig = cluster.kubeconfig("hook");
        let line = format!("{} --kubeconfig={}", arguments.join(" "), kubeconfig.display());
        cluster.workstation.run(&line).exited(0);
        cluster.kubectl("delete --cascade=background -f input", &list(of_hook())).exited(0);
    }
}
