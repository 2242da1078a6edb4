//! Canaries: who they are, what the other nodes wait for, and the ways to promote.

use rig::{Cluster, Host, assert_has, assert_mentions, merge, rollout};
use serde_json::{Value, json};

use super::{TRACE_VERSION, await_code, await_reason, gated_package, versioned};

fn with_canaries(count: usize) -> Value {
    json!({"budget": {"percent": 100}, "canary": {"count": count}})
}

/// A package that also leaves a line in the trace when it is only prepared.
fn prepared(version: &str) -> [Value; 1] {
    let mut package = versioned("p", version);
    package["stages"]["prepare"] = json!({"run": TRACE_VERSION});
    [package]
}

fn traces<const N: usize>(hosts: &[Host; N]) -> [usize; N] {
    hosts.each_ref().map(|host| host.trace().len())
}

#[test]
fn healthy_canaries_go_first_and_each_edit_of_the_packages_needs_its_own_promotion() {
    let Some(cluster) = Cluster::start() else { return };
    let hosts = ["a", "b", "c", "d"].map(|name| cluster.add_host(name));
    hosts[0].log_xid(0, 79);
    cluster.await_state("a", json!({"status": {"health": {"verdict": "not_ready"}}}));
    let mut file = rollout("r", &prepared("1"));
    merge(&mut file["spec"], with_canaries(2));
    cluster.workstation.write("r.json", file.to_string());
    let plan = cluster.fleet("plan -f r.json -o json").json()["rollouts"][0].take();
    assert_eq!(plan["canaries"], json!(["b", "c"]));
    assert_eq!(plan["batches"], json!([["b", "c"], ["a", "d"]]));
    let text = cluster.fleet("plan -f r.json").stdout;
    assert_mentions(&text, &["The canaries go first: b, c", "agent fleet promote r"]);

    let controller = cluster.controller();
    cluster.create("r", &prepared("1"), with_canaries(2));
    await_reason(&cluster, &hosts[3], "promotion", &["(b, c)", "`agent fleet promote r`"]);
    drop(controller);
    let _controller = cluster.controller();
    // An edit of anything but the packages keeps the canaries.
    cluster.edit("r", json!({"priority": 1}));
    cluster.await_rollout("r", json!({"phase": "waiting", "counts": {"done": 2, "waiting": 2}}));
    assert_eq!(traces(&hosts), [0, 2, 2, 0]);

    assert_mentions(&cluster.fleet("promote r").exited(0).stdout, &["revision 1 (p 1)"]);
    assert_mentions(&cluster.fleet("promote r").exited(0).stdout, &["promoted already"]);
    hosts[0].run("accept").exited(0);
    cluster.await_complete("r");

    cluster.edit("r", json!({"packages": prepared("2"), "canary": {"count": 1}}));
    await_code(&cluster, &hosts[3], "promotion");
    assert_eq!(traces(&hosts).iter().sum::<usize>(), 4 * 2 + 2);
}

#[test]
fn a_node_that_still_holds_a_slot_for_earlier_packages_does_not_prepare_unpromoted_ones() {
    let Some(cluster) = Cluster::start() else { return };
    let (a, b) = (cluster.add_host("a"), cluster.add_host("b"));
    cluster.label("b", json!({"canary": "yes"}));
    let pod = cluster.add_pod("training", "a", json!({}));
    let _controller = cluster.controller();
    cluster.create("r", &prepared("1"), json!({"budget": {"count": 2}}));
    b.await_trace(2);
    cluster.await_holders(&["a"]);

    let canary = json!({"nodeSelector": {"matchLabels": {"canary": "yes"}}});
    cluster.edit("r", json!({"packages": prepared("2"), "canary": canary}));
    await_code(&cluster, &a, "promotion");
    cluster.remove_pod(&pod);
    assert_eq!(a.trace(), ["p 1"]);
}

#[test]
fn a_plan_warns_of_canaries_that_would_protect_nothing_and_of_a_promotion_that_names_nothing() {
    let Some(cluster) = Cluster::start() else { return };
    let hosts = ["a", "b"].map(|name| cluster.add_host(name));
    let plan = |canary: Value| {
        let mut file = rollout("r", &prepared("1"));
        file["spec"]["canary"] = canary;
        cluster.workstation.write("r.json", file.to_string());
        cluster.fleet("plan -f r.json").exited(0).stdout
    };
    assert_mentions(&plan(json!({"count": 9})), &["No node would wait for a promotion"]);
    let misspelt = plan(json!({"nodeSelector": {"matchLabels": {"poll": "gpu"}}}));
    assert_mentions(&misspelt, &["canary's nodeSelector selects no node", "some have pool"]);

    let _controller = cluster.controller();
    cluster.create("r", &prepared("1"), with_canaries(1));
    await_code(&cluster, &hosts[1], "promotion");
    cluster.kubectl("annotate nkrollout r nodekeeper.dev/promoted=1", "").exited(0);
    assert_mentions(&plan(json!({"count": 1})), &["is `1`, which is no revision's id"]);
}

#[test]
fn a_promotion_is_refused_until_the_canaries_have_finished_and_one_that_is_deleted_is_replaced() {
    let Some(cluster) = Cluster::start() else { return };
    let [mut a, b, c] = ["a", "b", "c"].map(|name| cluster.add_host(name));
    let _controller = cluster.controller();
    cluster.create("r", &gated_package("p"), with_canaries(1));
    a.await_trace(1);
    await_reason(&cluster, &c, "canary", &["have not finished (a)"]);
    let refusal = cluster.fleet("promote r").exited(1).stderr;
    assert_mentions(&refusal, &["r is not promoted", "have not finished (a)", "--force"]);
    a.open_gate();
    await_code(&cluster, &c, "promotion");

    a.agent = None;
    cluster.delete("nodes", "a");
    b.open_gate();
    await_reason(&cluster, &c, "promotion", &["(b)"]);

    b.log_xid(0, 79);
    cluster.await_rollout("r", json!({"phase": "halted", "counts": {"failed": 1}}));
    cluster.fleet("promote r").exited(1);
    assert!(c.trace().is_empty());
}

#[test]
fn a_canary_that_fails_is_the_canary_of_the_fix_and_one_that_is_quarantined_is_replaced() {
    let Some(cluster) = Cluster::start() else { return };
    let [a, b, c] = ["a", "b", "c"].map(|name| cluster.add_host(name));
    let _controller = cluster.controller();
    cluster.create("r", &[versioned("p", "bad")], with_canaries(1));
    cluster.await_rollout("r", json!({"phase": "halted"}));
    cluster.fleet("promote r").exited(1);

    cluster.edit("r", json!({"packages": [versioned("p", "2")]}));
    await_reason(&cluster, &c, "promotion", &["(a)"]);
    assert_eq!(a.trace(), ["p bad", "p 2"]);
    assert!(b.trace().is_empty());

    cluster.fleet("quarantine a --reason fan").exited(0);
    await_reason(&cluster, &c, "promotion", &["(b)"]);
    assert!(c.trace().is_empty());
}

#[test]
fn a_node_that_has_the_packages_already_is_no_canary_and_too_few_need_force() {
    let Some(cluster) = Cluster::start() else { return };
    let [a, b, c] = ["a", "b", "c"].map(|name| cluster.add_host(name));
    let _controller = cluster.controller();
    let mut package = versioned("p", "1");
    package["needed"] = r#"test ! -e "$MACHINE/gate""#.into();
    a.open_gate();
    cluster.label("a", json!({"rack": "1"}));
    let canary = json!({"canary": {"nodeSelector": {"matchLabels": {"rack": "1"}}}});
    cluster.create("r", &[package], canary);
    await_reason(&cluster, &b, "no_canary", &["needs 1 healthy node", "promote r --force"]);
    assert_mentions(&cluster.fleet("promote r").exited(1).stderr, &["has found 0"]);

    cluster.label("c", json!({"rack": "1"}));
    await_reason(&cluster, &b, "promotion", &["(c)"]);
    cluster.edit("r", json!({"canary": {"count": 2}}));
    await_reason(&cluster, &b, "no_canary", &["has found 1"]);
    cluster.fleet("promote r --force").exited(0);
    cluster.await_complete("r");
    assert_eq!(traces(&[a, b, c]), [0, 1, 1]);
}

#[test]
fn a_promotion_can_be_written_in_git_and_one_by_command_outlasts_a_self_heal() {
    let Some(cluster) = Cluster::start() else { return };
    let [_a, b] = ["a", "b"].map(|name| cluster.add_host(name));
    let _controller = cluster.controller();
    let sync = |version: &str, promoted: &Value| {
        let mut file = rollout("r", &[versioned("p", version)]);
        file["spec"]["canary"] = json!({"count": 1});
        file["metadata"]["annotations"] = json!({"nodekeeper.dev/promoted": promoted});
        let apply = "apply --server-side --force-conflicts --field-manager=argocd-controller";
        cluster.kubectl(&format!("{apply} -f input"), &file.to_string()).exited(0);
    };
    sync("1", &json!(""));
    await_code(&cluster, &b, "promotion");
    let id = cluster.fleet("revisions r -o json").json()["revisions"][0]["id"].take();
    sync("1", &id);
    cluster.await_complete("r");

    sync("2", &id);
    await_code(&cluster, &b, "promotion");
    cluster.fleet("pause r").exited(0);
    assert_mentions(&cluster.fleet("promote r").exited(0).stdout, &["still paused"]);
    sync("2", &id);
    cluster.fleet("resume r").exited(0);
    cluster.await_complete("r");
    assert_eq!(b.trace(), ["p 1", "p 2"]);
    assert_has(
        &cluster.fleet("revisions r -o json").json()["revisions"],
        json!([{"number": 1, "promotion": "given"}, {"number": 2, "promotion": "given"}]),
    );

    let warning = cluster.fleet("rollback r").exited(0).stdout;
    assert_mentions(&warning, &["Argo CD manages this Rollout and will undo the rollback"]);
}

#[test]
fn rollouts_and_canaries_go_on_with_crds_or_roles_that_have_no_revisions() {
    for takes_away in ["the CRD", "nodekeeper-watcher", "nodekeeper-controller"] {
        let Some(cluster) = Cluster::start() else { return };
        if takes_away == "the CRD" {
            cluster.kubectl("delete crd rolloutrevisions.nodekeeper.dev", "").exited(0);
        } else {
            let path = format!("/apis/rbac.authorization.k8s.io/v1/clusterroles/{takes_away}");
            let role = cluster.api.get(&path).to_string().replace("rolloutrevisions", "others");
            cluster.api.send("PUT", &path, serde_json::from_str(&role).unwrap());
        }
        let [_a, b] = ["a", "b"].map(|name| cluster.add_host(name));
        let _controller = cluster.controller();
        cluster.create("r", &[versioned("p", "1")], with_canaries(1));
        await_code(&cluster, &b, "promotion");
        cluster.fleet("promote r").exited(0);
        cluster.await_complete("r");
        for command in ["revisions r", "rollback r"] {
            assert_mentions(&cluster.fleet(command).exited(1).stderr, &["no revision of r"]);
        }
    }
}
