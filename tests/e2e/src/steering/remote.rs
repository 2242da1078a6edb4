//! Commands that reach a node through the API server.

use std::process::Command;

use base64::Engine;
use nix::sys::signal::Signal;
use rig::{
    Cluster, Host, OURS, assert_has, assert_mentions, gated, merge, package, signal, wait_for,
};
use serde_json::{Value, json};

use super::{ON_CALL, VIEWER, cluster_with_roles, controller, fleet_as, running};

/// A host with no Node, whose agent has only the rights that the chart gives it.
fn bare_host(cluster: &Cluster, name: &'static str, mut link: Value) -> Host {
    let host = cluster.host(name);
    merge(&mut link, json!({"kubeconfig": cluster.add_node_user(name, name)}));
    host.configure(json!({"kubernetes": link}));
    cluster.add_bare_host(host)
}

fn answers(cluster: &Cluster, kind: &str) -> Vec<Value> {
    cluster.api.get(&format!("{OURS}/{kind}"))["items"].as_array().unwrap().clone()
}

#[test]
fn a_host_with_no_node_shows_its_logs_history_and_report_as_it_does_itself() {
    let Some(cluster) = cluster_with_roles() else { return };
    let _controller = controller(&cluster);
    let a = bare_host(&cluster, "hpc-1.example", json!({}));
    cluster.create("r", &running(r"printf 'dkms: \033[2Jbad\n'; exit 100"), json!({}));
    cluster.await_rollout("r", json!({"phase": "halted"}));

    let ask = |command: &str, flags: &str| {
        fleet_as(&cluster, ON_CALL, &format!("{command} hpc-1.example {flags}")).exited(0)
    };
    let logs = ask("logs", "--package=p --stage=apply").stdout;
    assert_mentions(&logs, &[r"dkms: \u{1b}[2Jbad"]);
    assert_eq!(logs, a.run("logs").stdout);
    assert_eq!(ask("logs", "-o json").json(), a.run("logs -o json").json());
    assert_eq!(ask("history", "-n 2").stdout, a.run("history -n 2").stdout);
    let missing = fleet_as(&cluster, ON_CALL, "logs hpc-1.example --package=q").exited(1);
    assert_mentions(&missing.stderr, &["hpc-1.example: no such step of the package `q`"]);

    ask("report", "r.tar.gz");
    let listing =
        Command::new("tar").arg("tzf").arg(cluster.workstation.path("r.tar.gz")).output().unwrap();
    assert_mentions(&String::from_utf8_lossy(&listing.stdout), &["nodekeeper-report/"]);
}

#[test]
fn step_output_takes_a_right_of_its_own_and_can_be_kept_on_the_node() {
    let Some(cluster) = cluster_with_roles() else { return };
    let _controller = controller(&cluster);
    let _hosts = [
        bare_host(&cluster, "a", json!({})),
        bare_host(&cluster, "b", json!({"shareStepOutput": false})),
    ];
    cluster.create("r", &running("echo $((6 * 7))-private"), json!({}));
    cluster.await_complete("r");

    // What has answered is printed, and the rest is the error.
    let both = fleet_as(&cluster, ON_CALL, "logs a,b").exited(1);
    assert_mentions(&both.stdout, &["--- a", "42-private"]);
    assert_mentions(&both.stderr, &["b: its config keeps step output on the node"]);
    fleet_as(&cluster, ON_CALL, "history b").exited(0);
    assert_mentions(
        &fleet_as(&cluster, VIEWER, "logs a").exited(1).stderr,
        &["may not read step output"],
    );
    let readable =
        cluster.records() + &cluster.api.get(&format!("{OURS}/fleetcommands")).to_string();
    assert!(!readable.contains("42-private"));

    // Neither a viewer nor another node can read the answer that is left, not even by an empty write.
    let left = answers(&cluster, "stepoutputs");
    let name = left[0]["metadata"]["name"].as_str().unwrap();
    for user in [VIEWER, "b"] {
        let read = cluster.kubectl_as(user, &format!("get stepoutput {name}"), &Value::Null);
        assert_mentions(&read.exited(1).stderr, &["forbidden"]);
    }
    cluster
        .kubectl("create clusterrole look --verb=get --resource=stepoutputs/status", "")
        .exited(0);
    cluster.bind("nodekeeper:agent:b", "look");
    wait_for("the policy to refuse it", || {
        let write =
            format!("patch stepoutput {name} --subresource=status --type=merge --patch={{}}");
        let refused = cluster.kubectl_as("b", &write, &Value::Null).exited(1).stderr;
        if refused.contains("only about its own node") { Ok(()) } else { Err(refused) }
    });
}

#[test]
fn a_large_answer_is_cut_or_refused_and_nothing_is_left_behind() {
    let Some(cluster) = Cluster::start() else { return };
    let _controller = cluster.controller();
    let _a = cluster.add_host("a");
    let loud = |name| {
        let run = format!("seq 100000; echo end-of-{name}");
        package(name, &[], json!({"stages": {"apply": {"run": run}}}))
    };
    cluster.create("r", &["p", "q", "s", "t"].map(loud), json!({}));
    cluster.await_complete("r");

    let text = cluster.fleet("logs a").exited(0);
    assert!(text.stdout.len() <= 768 * 1024 && text.stdout.ends_with("end-of-t\n"));
    assert_mentions(&text.stderr, &["only the last 768 KiB from a"]);
    assert_mentions(&cluster.fleet("logs a -o json").exited(1).stderr, &["768 KiB", "--step"]);
    assert_eq!(answers(&cluster, "stepoutputs"), [Value::Null; 0]);
    let calls = cluster.await_state("a", json!({}))["spec"]["calls"].take();
    assert!(calls.as_object().is_none_or(serde_json::Map::is_empty), "{calls}");
}

#[test]
fn a_silent_node_gives_an_error_at_the_deadline_and_does_nothing_when_it_wakes() {
    let Some(cluster) = Cluster::start() else { return };
    let a = cluster.add_host("a");
    let agent = a.agent.as_ref().unwrap().pid();
    signal(agent, Signal::SIGSTOP);
    let silent = cluster.fleet("reboot a --reason=late --timeout=2s");
    signal(agent, Signal::SIGCONT);
    assert_mentions(
        &silent.exited(1).stderr,
        &["a: no answer within 2s", "will not run", "last reported"],
    );

    // Calls are answered in turn, so the first has been dealt with by now.
    assert!(!cluster.fleet("history a").exited(0).stdout.contains("late"));
    assert!(a.run("status -o json").json()["maintenance"]["waitingFor"].is_null());
    assert_mentions(
        &cluster.fleet("history nowhere").exited(1).stderr,
        &["nowhere: there is no such node"],
    );
}

#[test]
fn a_reboot_takes_a_slot_and_a_call_that_outlives_it_does_not_run_again() {
    let Some(cluster) = Cluster::start() else { return };
    let _controller = cluster.controller();
    let mut a = cluster.add_host("a");
    // This is what a caller leaves that dies as soon as it has called.
    let answer = json!({"apiVersion": "nodekeeper.dev/v1alpha1", "kind": "NodeAnswer", "metadata": {"name": "c.a"}, "spec": {}});
    let answer = cluster.api.send("POST", &format!("{OURS}/nodeanswers"), answer);
    let call = json!({
        "action": r#"{"reboot": {"cancel": false}}"#,
        "by": "pager",
        "note": "stuck",
        "unclaimed": answer["metadata"]["resourceVersion"],
        "expires": "2999-01-01T00:00:00Z",
    });
    cluster.api.send(
        "PATCH",
        &format!("{OURS}/nodestates/a"),
        json!({"spec": {"calls": {"c.a": call}}}),
    );
    a.await_trace(1);
    assert!(cluster.is_cordoned("a"));
    a.perform_reboot(1);
    cluster.await_holders(&[]);

    let history = cluster.fleet("history a").exited(0).stdout;
    assert_eq!(history.matches("by pager").count(), 1, "{history}");
    assert_eq!(a.reboots(), 1);
}

#[test]
fn on_call_aborts_accepts_and_reboots_under_their_own_name() {
    let Some(cluster) = cluster_with_roles() else { return };
    let _controller = controller(&cluster);
    let (mut a, b) = (cluster.add_confined_host("a"), cluster.add_confined_host("b"));
    b.log_xid(0, 79);
    cluster.await_state("b", json!({"status": {"health": {"verdict": "not_ready"}}}));
    fleet_as(&cluster, ON_CALL, "accept b --reason=replaced").exited(0);
    cluster.await_state("b", json!({"status": {"health": {"verdict": "ready"}}}));
    assert_mentions(&b.run("history").stdout, &["by pager: replaced"]);

    fleet_as(&cluster, ON_CALL, "reboot a --reason=stuck").exited(0);
    a.perform_reboot(1);
    cluster.await_holders(&[]);

    cluster.label("a", json!({"pool": "other"}));
    cluster.create("r", &running(&gated()), json!({}));
    b.await_trace(1);
    let aborted = fleet_as(&cluster, ON_CALL, "abort a b --reason=wrong").exited(1);
    assert_mentions(&aborted.stderr, &["a: ", "did work on the rest. b: the job is aborted"]);
    cluster.await_rollout("r", json!({"phase": "halted"}));
    assert_has(
        &cluster.fleet("audit b -o json").json(),
        json!({"commands": [{"command": "accept"}, {"command": "abort", "result": "failed"}]}),
    );
    assert_eq!(answers(&cluster, "nodeanswers"), [Value::Null; 0]);
}

#[test]
fn what_a_node_answers_cannot_control_the_terminal() {
    let Some(cluster) = Cluster::start() else { return };
    let mut a = cluster.add_host("a");
    a.agent = None;
    let kubeconfig = cluster.kubeconfig("admin");
    let asking = cluster
        .workstation
        .start(&format!("fleet history a --kubeconfig={}", kubeconfig.display()));
    let name = wait_for("the call", || {
        let answer = answers(&cluster, "nodeanswers").pop().ok_or("")?;
        Ok(answer["metadata"]["name"].as_str().unwrap().to_owned())
    });
    let output = base64::engine::general_purpose::STANDARD.encode("\x1b]0;title\x07");
    let status = json!({"succeeded": true, "output": output, "message": "\x1b[2J"});
    let answer =
        format!("patch nodeanswer {name} --subresource=status --type=merge --patch-file=input");
    cluster.kubectl(&answer, &json!({"status": status}).to_string()).exited(0);
    let shown = asking.finish().exited(0);
    assert_eq!((&*shown.stdout, &*shown.stderr), (r"\u{1b}]0;title\u{7}", "a: \\u{1b}[2J\n"));
}
