//! What the viewer and the on-call role can do, and the record of who did it.

use rig::{Cluster, assert_has, assert_mentions, package, rollout, wait_for, wait_until};
use serde_json::{Value, json};

use super::{
    ON_CALL, VIEWER, add_person, cluster_with_roles, command, controller, fleet_as, running,
};

const COMMANDS: &str = "/apis/nodekeeper.dev/v1alpha1/fleetcommands";

/// Each `verb resource` that the user may do and a user with no role may not, other than reading.
fn writes_allowed(cluster: &Cluster, user: &str) -> Vec<String> {
    let allowed = |user| {
        let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectRulesReview", "spec": {"namespace": "nk"}});
        let reviewed =
            cluster.kubectl_as(user, "create --validate=false -o json -f input", &review);
        let reviewed: Value = serde_json::from_str(&reviewed.exited(0).stdout).unwrap();
        let words = |list: &Value| -> Vec<String> { serde_json::from_value(list.clone()).unwrap() };
        let mut rights = Vec::new();
        for rule in reviewed["status"]["resourceRules"].as_array().unwrap() {
            for verb in words(&rule["verbs"]) {
                rights
                    .extend(words(&rule["resources"]).iter().map(|kind| format!("{verb} {kind}")));
            }
        }
        rights
    };
    add_person(cluster, "nobody");
    let (mut rights, everyones) = (allowed(user), allowed("nobody"));
    // With `get` on a subresource such as pods/exec or nodes/proxy, a read runs code too.
    let is_harmless = |right: &str| {
        ["get ", "list ", "watch "].iter().any(|verb| right.starts_with(verb))
            && !right.contains(['/', '*'])
            && !right.ends_with("secrets")
    };
    rights.retain(|right| !is_harmless(right) && !everyones.contains(right));
    rights
}

#[test]
fn neither_role_can_run_code_on_a_node() {
    let Some(cluster) = cluster_with_roles() else { return };
    let _controller = controller(&cluster);
    let a = cluster.add_confined_host("a");
    assert_eq!(writes_allowed(&cluster, VIEWER), [""; 0]);
    assert_eq!(writes_allowed(&cluster, ON_CALL), ["create fleetcommands"]);

    let mine = rollout("mine", &[package("p", &["apply"], json!({}))]);
    for user in [VIEWER, ON_CALL] {
        assert_mentions(
            &cluster.kubectl_as(user, "create -f input", &mine).exited(1).stderr,
            &["forbidden"],
        );
    }
    assert_mentions(
        &fleet_as(&cluster, VIEWER, "pause r").exited(1).stderr,
        &["nodekeeper-on-call"],
    );

    // A command has no field for a script or a path.
    for action in [
        json!({"pause": {"rollout": "../nodestates/a"}}),
        json!({"pause": {"rollout": "r", "packages": mine["spec"]["packages"]}}),
        json!({"call": {"nodes": ["a"], "action": {"apply": {}}}}),
        json!({"call": {"nodes": ["a"], "action": {"logs": {"package": "--config=x", "json": false}}}}),
    ] {
        cluster.kubectl_as(ON_CALL, "create -f input", &command(ON_CALL, action)).exited(1);
    }
    // Its free text is never a flag, and never meets a shell.
    let marker = a.path("ran");
    for device in ["--help".to_owned(), format!("$(touch {})", marker.display())] {
        let accept = json!({"call": {"nodes": ["a"], "action": {"accept": {"device": device}}}});
        let name = cluster.kubectl_as(
            ON_CALL,
            "create -o jsonpath={.metadata.name} -f input",
            &command(ON_CALL, accept),
        );
        let path = format!("{COMMANDS}/{}", name.exited(0).stdout);
        let done = cluster.api.await_object(&path, json!({"status": {"phase": "failed"}}));
        assert_mentions(done["status"]["message"].as_str().unwrap(), &[&device]);
    }
    assert!(!marker.exists() && a.trace().is_empty());
}

#[test]
fn the_controller_bounds_the_answers_of_a_command_that_no_client_has_checked() {
    let Some(cluster) = cluster_with_roles() else { return };
    let _controller = controller(&cluster);
    let nodes: Vec<_> = (0..33).map(|number| format!("n{number}")).collect();
    let logs = json!({"call": {"nodes": nodes, "action": {"logs": {"json": false}}}});
    cluster.kubectl_as(ON_CALL, "create -f input", &command(ON_CALL, logs)).exited(0);
    let refused = json!({"phase": "failed", "message": "that is 33 nodes; ask at most 32 at once"});
    cluster.api.await_object(COMMANDS, json!({"items": [{"status": refused}]}));
}

#[test]
fn a_viewer_is_told_when_no_controller_leads() {
    let Some(cluster) = cluster_with_roles() else { return };
    let _a = cluster.add_confined_host("a");
    let attention = || fleet_as(&cluster, VIEWER, "status -o json").json()["attention"].take();
    assert_has(&attention(), json!([{"kind": "no_controller"}]));
    assert_mentions(&fleet_as(&cluster, VIEWER, "why a").stderr, &["no controller leads"]);

    let _controller = controller(&cluster);
    wait_until("the item to go", || attention() == json!([]));
    assert_eq!(fleet_as(&cluster, VIEWER, "why a").stderr, "");
}

#[test]
fn a_viewer_has_every_view() {
    let Some(cluster) = cluster_with_roles() else { return };
    let _a = cluster.add_confined_host("a");
    cluster.workstation.write("r.yaml", rollout("r", &running("true")).to_string());
    for view in [
        "status",
        "nodes",
        "slots",
        "why a",
        "versions",
        "faults",
        "holds",
        "audit",
        "plan -f r.yaml",
    ] {
        fleet_as(&cluster, VIEWER, view).exited(0);
    }
}

#[test]
fn who_ran_a_command_is_what_the_api_server_says() {
    let Some(cluster) = cluster_with_roles() else { return };
    let _controller = controller(&cluster);
    let a = cluster.add_confined_host("a");
    let mut claiming = cluster.workstation.agent(&format!(
        "fleet --kubeconfig={} quarantine a --reason=smoke",
        cluster.kubeconfig(ON_CALL).display()
    ));
    assert!(claiming.env("SUDO_USER", "another").output().unwrap().status.success());
    cluster.await_state("a", json!({"status": {"quarantine": {}}}));
    assert_mentions(&a.run("history").stdout, &["by pager: smoke"]);
    fleet_as(&cluster, ON_CALL, "set-aside a --reason=why-not").exited(1);
    cluster.fleet("release a --reason=aired").exited(0);

    let audit = fleet_as(&cluster, VIEWER, "audit -o json").exited(0).json();
    let rows = audit["commands"].as_array().unwrap();
    assert_eq!(rows.len(), 3);
    assert_has(
        &rows[0],
        json!({"by": ON_CALL, "command": "quarantine", "subjects": ["a"], "reason": "smoke", "result": "done"}),
    );
    assert_has(
        &rows[1],
        json!({"command": "set-aside", "result": "failed", "message": "a holds no slot"}),
    );
    assert_has(
        &rows[2],
        json!({"by": "admin", "command": "release", "reason": "aired", "result": "done"}),
    );

    // The record cannot be changed, removed, or left to the garbage collector.
    let name = cluster.api.get(COMMANDS)["items"][0]["metadata"]["name"].take();
    let edit =
        format!("patch fleetcommand {} --type=merge --patch-file=input", name.as_str().unwrap());
    let renamed = json!({"spec": {"by": "another"}});
    assert_mentions(
        &cluster.kubectl_as("admin", &edit, &renamed).exited(1).stderr,
        &["cannot be edited"],
    );
    cluster.kubectl_as(ON_CALL, "delete fleetcommands --all", &Value::Null).exited(1);
    let mut owned = command(ON_CALL, json!({"pause": {"rollout": "r"}}));
    owned["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "v1", "kind": "Node", "name": "x", "uid": "x"}]);
    assert_mentions(
        &cluster.kubectl_as(ON_CALL, "create -f input", &owned).exited(1).stderr,
        &["no owner"],
    );
}

#[test]
fn a_command_that_no_controller_takes_lapses_and_never_runs_later() {
    let Some(cluster) = cluster_with_roles() else { return };
    cluster.create("r", &running("true"), json!({}));
    let lapsed = fleet_as(&cluster, ON_CALL, "pause r --timeout=1s").exited(1);
    assert_mentions(&lapsed.stderr, &["no controller has taken the command within 1s"]);

    let _controller = controller(&cluster);
    wait_for("the controller to refuse it", || {
        let audit = cluster.fleet("audit").stdout;
        if audit.contains("failed") { Ok(()) } else { Err(audit) }
    });
    let stored = cluster.api.get("/apis/nodekeeper.dev/v1alpha1/rollouts/r");
    assert_eq!(stored["spec"]["paused"], false);
}

#[test]
fn a_released_role_steers_as_it_did_and_is_told_that_its_reason_is_lost() {
    let Some(cluster) = Cluster::start() else { return };
    cluster.create("r", &running("true"), json!({}));
    add_person(&cluster, "owner");
    let role =
        "create clusterrole own --verb=patch --resource=rollouts.nodekeeper.dev --resource-name=r";
    cluster.kubectl(role, "").exited(0);
    cluster.bind("owner", "own");
    let paused = wait_for("the role", || {
        let paused = fleet_as(&cluster, "owner", "pause r");
        if paused.stdout.contains("r is paused") { Ok(paused) } else { Err(paused.stderr) }
    });
    assert_eq!(paused.stderr, "");
    let resumed = fleet_as(&cluster, "owner", "resume r --reason=done").exited(0);
    assert_mentions(&resumed.stderr, &["`agent fleet audit` will not show this"]);
}

#[test]
fn resuming_a_halted_rollout_says_why_it_is_halted_and_what_lifts_that() {
    let Some(cluster) = cluster_with_roles() else { return };
    let _controller = controller(&cluster);
    let a = cluster.add_confined_host("a");
    cluster.create("r", &running(r#"test -e "$MACHINE/gate""#), json!({}));
    cluster.await_rollout("r", json!({"phase": "halted"}));
    fleet_as(&cluster, ON_CALL, "set-aside a").exited(0);
    cluster.await_holders(&[]);

    let resumed = fleet_as(&cluster, ON_CALL, "resume r").exited(0).stdout;
    assert_mentions(
        &resumed,
        &["still halted: 1 failed or lost (a)", "failureLimit is 0", "`agent fleet retry r`"],
    );
    assert!(!resumed.contains("rollback"), "there is no earlier revision: {resumed}");
    a.open_gate();
    fleet_as(&cluster, ON_CALL, "retry r").exited(0);
    cluster.await_complete("r");
    assert_eq!(fleet_as(&cluster, ON_CALL, "resume r").exited(0).stdout, "r is resumed\n");
}
