//! A file means the same to us as it does to kubectl.

use rig::{Cluster, Machine, assert_mentions, package, rollout};
use serde_json::json;

use super::versioned;

#[test]
fn a_label_with_no_value_is_refused_with_the_cause() {
    let Some(cluster) = Cluster::start() else { return };
    let mut manifest = rollout("r", &[versioned("p", "1")]);
    manifest["spec"]["nodeSelector"] = json!({"matchLabels": {"pool": "POOL"}});
    let file = serde_json::to_string_pretty(&manifest).unwrap();
    for unset in ["null", "~"] {
        cluster.workstation.write("r.yaml", file.replace(r#""POOL""#, unset));
        for refusal in [cluster.fleet("plan -f r.yaml"), cluster.workstation.run("apply -f r.yaml")]
        {
            assert_ne!(refusal.code, Some(0));
            assert_mentions(&refusal.stderr, &["r.yaml", "pool", "has no value"]);
        }
    }
}

#[test]
fn a_null_in_env_leaves_the_variable_unset_on_a_node_and_in_a_cluster() {
    let Some(cluster) = Cluster::start() else { return };
    let run = r#"echo "${A-unset} $B" >> "$MACHINE/trace""#;
    let packages = [package(
        "p",
        &[],
        json!({"env": {"A": null, "B": "null"}, "stages": {"apply": {"run": run}}}),
    )];
    let alone = Machine::new();
    alone.apply(&packages).exited(0);

    let a = cluster.add_host("a");
    let _controller = cluster.controller();
    cluster.kubectl("apply -f input", &alone.read("rollout.yaml")).exited(0);
    cluster.await_complete("r");
    assert_eq!([alone.trace(), a.trace()], [["unset null"]; 2]);
}

#[test]
fn apply_and_plan_read_the_list_that_kubectl_prints() {
    let Some(cluster) = Cluster::start() else { return };
    let _a = cluster.add_host("a");
    cluster.create("r", &[versioned("p", "1")], json!({}));
    cluster.create("s", &[versioned("q", "2")], json!({}));
    for format in ["yaml", "json"] {
        let list = cluster.kubectl(&format!("get rollouts -o {format}"), "").exited(0).stdout;
        let alone = Machine::new();
        alone.write("list", &list);
        alone.run("apply -f list").exited(0);
        assert_eq!(alone.trace(), ["p 1", "q 2"]);

        cluster.workstation.write("list", &list);
        assert_mentions(
            &cluster.fleet("plan -f list").exited(0).stdout,
            &["install p 1", "install q 2"],
        );
    }
}
