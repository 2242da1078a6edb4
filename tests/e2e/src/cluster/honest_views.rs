//! The views of a fleet that is not in order: a misspelt selector, a halt, a cordon, a host with no
//! Node, and a new node that is not fit for work.

use rig::{
    Cluster, Machine, assert_has, assert_mentions, has, merge, rollout, wait_for, wait_until,
};
use serde_json::{Value, json};

use super::{gated_package, start_with, versioned};

fn write_plan(cluster: &Cluster, name: &str, packages: &[Value], spec: Value) {
    let mut object = rollout(name, packages);
    merge(&mut object["spec"], spec);
    cluster.workstation.write("plan.yaml", object.to_string());
}

/// The plan of `plan.yaml`, in which each selected node must be in exactly one row.
#[track_caller]
fn plan(cluster: &Cluster, selected: &[&str]) -> Value {
    let plan = cluster.fleet("plan -f plan.yaml -o json").exited(0).json()["rollouts"][0].take();
    let groups = ["changes", "blocked"].into_iter().flat_map(|key| plan[key].as_array().unwrap());
    let lists = groups.map(|group| &group["nodes"]).chain([&plan["done"], &plan["ignored"]]);
    let mut listed: Vec<_> = lists
        .flat_map(|list| list.as_array().unwrap())
        .map(|name| name.as_str().unwrap())
        .collect();
    listed.sort_unstable();
    assert_eq!((&*listed, &plan["selected"]), (selected, &selected.len().into()), "{plan:#}");
    plan
}

#[test]
fn plan_and_watch_warn_of_a_selector_that_misses_and_name_what_was_meant() {
    let Some(cluster) = Cluster::start() else { return };
    for (name, gpu) in [("a", "h100"), ("b", "a100")] {
        cluster.add_node(name, json!({"metadata": {"labels": {"gpu": gpu, "rack": name}}}));
    }
    let packages = [versioned("p", "1")];
    let warnings = |spec: Value| {
        write_plan(&cluster, "r", &packages, spec);
        cluster.fleet("plan -f plan.yaml -o json").exited(0).json()["rollouts"][0]["warnings"]
            .take()
    };
    let labelled = |labels: Value| json!({"nodeSelector": {"matchLabels": labels}});
    for (labels, cause) in [
        (json!({"gpu": "H100"}), "no node has gpu=H100, but some have gpu=h100"),
        (json!({"gpu": "mi300x"}), "no node has gpu=mi300x, only a100, h100"),
        (json!({"rakc": "a"}), "no node has the label rakc, but some have rack"),
        (json!({"zone": "a"}), "no node has the label zone"),
        (json!({"gpu": "h100", "rack": "b"}), "none meets all of its terms"),
    ] {
        let expected = format!("The nodeSelector selects no node: {cause}.");
        assert_eq!(warnings(labelled(labels)), json!([expected]));
    }
    let one_of = |values: Value| json!({"nodeSelector": {"matchExpressions": [{"key": "gpu", "operator": "In", "values": values}]}});
    assert_eq!(warnings(one_of(json!(["a100", "b200"]))), json!([]));
    assert_mentions(&warnings(one_of(json!(["a100", "H100"]))).to_string(), &["gpu=h100"]);
    let compartment = json!({"name": "new", "nodeSelector": {"matchLabels": {"GPU": "h100"}}});
    let in_compartment = warnings(json!({"compartments": [compartment]})).to_string();
    assert_mentions(&in_compartment, &["the compartment new", "some have gpu"]);

    cluster.create("r", &packages, labelled(json!({"gpu": "H100"})));
    let watched = cluster.fleet("watch r").exited(0).stdout;
    assert_mentions(&watched, &["r: complete, 0 of 0 done", "selects no node", "gpu=h100"]);
    assert_mentions(
        &cluster.fleet("watch r -o json").json()["warnings"].to_string(),
        &["gpu=h100"],
    );

    cluster.set_budget(labelled(json!({"gpu": "A100"})));
    assert_mentions(&warnings(json!({})).to_string(), &["the Budget fleet", "gpu=a100"]);
    assert_mentions(&cluster.fleet("plan -f plan.yaml").stdout, &["the Budget fleet"]);
}

#[test]
fn after_a_halt_versions_shows_what_is_installed() {
    let Some(cluster) = Cluster::start() else { return };
    let [a, b] = ["a", "b"].map(|name| cluster.add_host(name));
    let _controller = cluster.controller();
    cluster.create("r", &[versioned("p", "1"), versioned("q", "1")], json!({}));
    cluster.await_complete("r");
    cluster.delete("rollouts", "r");

    // The first node fails only once the second has prepared the same job.
    let [mut failing] = gated_package("p");
    let run = format!("({}); false", failing["stages"]["apply"]["run"].as_str().unwrap());
    merge(&mut failing, json!({"version": "2", "attempts": 1, "stages": {"apply": {"run": run}}}));
    let mut later = versioned("q", "2");
    later["dependsOn"] = json!(["p"]);
    start_with(&cluster, &a, &[&b], &[failing, later, versioned("s", "1")], json!({}));
    cluster.await_state("b", json!({"status": {"job": {"state": "needs_slot"}}}));
    a.open_gate();
    cluster.await_rollout("r", json!({"phase": "halted"}));

    let report = cluster.fleet("versions -o json").exited(0).json();
    let groups = report["versions"].as_array().unwrap().iter();
    let of_packages = groups.filter(|group| group["name"] == "p" || group["name"] == "q");
    let rows: Vec<_> = of_packages
        .map(|group| json!([group["name"], group["version"], group["state"], group["nodes"]]))
        .collect();
    let expected = [
        json!(["p", "1", "installed", ["b"]]),
        json!(["p", "2", "failed", ["a"]]),
        json!(["q", "1", "installed", ["a", "b"]]),
    ];
    assert_eq!(rows, expected);
    assert!(!has(&report, &json!({"versions": [{"name": "s", "nodes": ["b"]}]})), "{report}");
}

#[test]
fn the_rows_of_a_plan_add_up_beside_a_failed_rollout_and_it_names_anothers_cordon() {
    let Some(cluster) = Cluster::start() else { return };
    let [a, b, c] = ["a", "b", "c"].map(|name| cluster.add_host(name));
    let all = ["a", "b", "c"];
    let _controller = cluster.controller();
    let [mut failing] = gated_package("p");
    let run = format!("({}); false", failing["stages"]["apply"]["run"].as_str().unwrap());
    merge(&mut failing, json!({"attempts": 1, "stages": {"apply": {"run": run}}}));
    start_with(&cluster, &a, &[&b, &c], &[failing.clone()], json!({}));
    cluster.await_state("b", json!({"status": {"job": {"state": "needs_slot"}}}));
    write_plan(&cluster, "r", &[failing], json!({}));
    assert_eq!(plan(&cluster, &all)["underWay"], json!(["a"]));
    a.open_gate();
    cluster.await_rollout("r", json!({"phase": "halted"}));
    cluster.patch_node("c", json!({"spec": {"unschedulable": true}}));

    write_plan(&cluster, "other", &[versioned("q", "1")], json!({}));
    let failed =
        json!({"nodes": ["a"], "cause": "its job for r has failed; see `agent fleet why`"});
    let behind_it = json!({"nodes": ["b", "c"]});
    assert_has(&plan(&cluster, &all), json!({"blocked": [failed, behind_it], "changes": []}));
    cluster.fleet("set-aside a").exited(0);
    cluster.await_holders(&[]);
    let report = plan(&cluster, &all);
    assert_has(&report, json!({"blocked": [failed], "changes": [{"nodes": ["b", "c"]}]}));
    assert_eq!(report["cordoned"], json!(["c"]));
    assert_mentions(
        &cluster.fleet("plan -f plan.yaml").stdout,
        &["Someone else has cordoned 1 node (c). The Rollout would change c all the same"],
    );

    write_plan(&cluster, "same-package", &[versioned("p", "2")], json!({}));
    let owned = plan(&cluster, &all)["blocked"].take();
    assert_eq!((owned[0]["nodes"].clone(), owned[1].is_null()), (json!(all), true));
    write_plan(&cluster, "r", &[versioned("p", "2")], json!({}));
    plan(&cluster, &all);

    // A node that is left out is not also blocked by its pods.
    cluster.label("b", json!({"nodekeeper.dev/ignore": "true"}));
    cluster.add_pod("loose", "b", json!({"metadata": {"ownerReferences": null}}));
    write_plan(&cluster, "other", &[versioned("q", "1")], json!({}));
    assert_eq!(plan(&cluster, &all)["ignored"], json!(["b"]));
}

#[test]
fn a_host_with_no_node_is_counted_in_every_view() {
    let Some(cluster) = Cluster::start() else { return };
    let a = cluster.add_bare_host(cluster.host_on("a", Machine::with_gpus(4)));
    let _b = cluster.add_host("b");
    // The label makes no second row for a host that has a Node.
    cluster.kubectl("label nodestate b nodekeeper.dev/bare-metal=true", "").exited(0);
    let await_reasons = |reasons: Value| {
        wait_for("the reasons of a", || {
            let report = cluster.fleet("nodes -o json").exited(0).json();
            if report["nodes"][0]["reasons"] == reasons {
                Ok(report)
            } else {
                Err(report.to_string())
            }
        })
    };
    let report = await_reasons(json!([]));
    assert_has(&report["nodes"][0], json!({"name": "a", "bareMetal": true, "physicalGpus": 4}));
    assert!(report["nodes"][1]["bareMetal"].is_null() && report["nodes"][2].is_null());
    assert_has(&report["totals"], json!({"physicalGpus": 5, "usablePhysicalGpus": 5, "gpus": 0}));
    assert_mentions(&cluster.fleet("nodes").stdout, &["no Node", "5 GPUs, 5 usable"]);

    write_plan(&cluster, "r", &gated_package("p"), json!({}));
    plan(&cluster, &["a", "b"]);
    let _controller = cluster.controller();
    cluster.set_budget(json!({"maxSlots": {"count": 1}}));
    cluster.create("r", &gated_package("p"), json!({"nodeSelector": {"matchExpressions": [{"key": "nodekeeper.dev/bare-metal", "operator": "Exists"}]}}));
    await_reasons(json!(["maintenance"]));
    cluster.await_budget(json!({"selected": 2, "slots": 1}));
    assert_has(&cluster.fleet("slots -o json").json(), json!({"slots": [{"node": "a"}]}));
    a.open_gate();
    assert_mentions(&cluster.fleet("watch r").exited(0).stdout, &["complete, 1 of 1 done"]);
    let installed = json!({"name": "p", "state": "installed", "nodes": ["a"]});
    assert_has(&cluster.fleet("versions -o json").json(), json!({"versions": [installed]}));

    a.log_xid(0, 79);
    let report = await_reasons(json!(["hardware"]));
    assert_has(&report["totals"], json!({"physicalGpus": 5, "usablePhysicalGpus": 1}));
}

#[test]
fn why_says_what_keeps_the_start_up_taint_on_a_node() {
    const TAINT: &str = "nodekeeper.dev/new";
    let Some(cluster) = Cluster::start() else { return };
    let _controller = cluster.controller_with(&format!("--startup-taint={TAINT}"));
    let await_wait = |code: &str, part: &str| {
        wait_for(part, || {
            let wait = cluster.fleet("why a -o json").exited(0).json()["startupTaint"].take();
            let is_it = has(&wait, &json!({"key": TAINT, "code": code}))
                && wait["reason"].to_string().contains(part);
            if is_it { Ok(()) } else { Err(wait.to_string()) }
        });
    };
    cluster.add_node("a", json!({"spec": {"taints": [{"key": TAINT, "effect": "NoSchedule"}]}}));
    await_wait("no_agent", "no agent has reported");

    let mut a = cluster.host("a");
    a.patch_gpu(0, json!({"ecc": 1}));
    a.start_agent();
    await_wait("startup_taint", "the node is not_ready (");
    cluster.await_why(
        "a",
        &["keeps the start-up taint nodekeeper.dev/new", "ECC errors", "agent status"],
    );

    cluster.create("r", &gated_package("p"), json!({"paused": true}));
    a.set_gpus(1);
    a.start_agent();
    await_wait("startup_taint", "must first finish its job for r");
    cluster.fleet("quarantine a --reason test").exited(0);
    await_wait("quarantined", "agent fleet release a");
    cluster.delete("rollouts", "r");
    cluster.fleet("release a").exited(0);
    wait_until("the taint to go", || cluster.node("a")["spec"]["taints"].is_null());
    assert!(cluster.fleet("why a -o json").json()["startupTaint"].is_null());
}
