//! What is said about a failed step, and who gets to see its output.

use rig::{Cluster, Machine, Process, assert_has, assert_mentions, http, needs_root, package};
use serde_json::{Value, json};

const STATEMENT: &str = "driver 580.65.06 failed in apply (exit 100)";
const LAST_LINE: &str = "dkms: bad return status";

/// The script does not have the text that it prints, so only its output can hold that.
fn three_packages() -> [Value; 3] {
    let run =
        "seq -f 'line %g' 40; echo 'DKMS: BAD RETURN STATUS' | tr A-Z a-z >&2; echo; exit 100";
    let driver = json!({"version": "580.65.06", "attempts": 1, "stages": {"apply": {"run": run}}});
    [
        package("kernel", &["apply"], json!({})),
        package("driver", &[], driver),
        package("toolkit", &["apply"], json!({})),
    ]
}

#[test]
fn a_failure_names_its_package_version_stage_and_exit_status_with_its_last_lines() {
    let machine = Machine::new();
    let last_lines = ["`agent logs --step 2` has more):\n  | line 27\n", "| line 40\n  | dkms"];
    // The second time, the job has failed already.
    for _ in 0..2 {
        let applied = machine.apply(&three_packages()).exited(1);
        assert_mentions(&applied.stderr, &[&format!("{STATEMENT}: {LAST_LINE}")]);
        assert_mentions(&applied.stdout, &last_lines);
    }
    for _daemon in [false, true].into_iter().map(|runs| runs.then(|| machine.daemon())) {
        let status = machine.run("status").stdout;
        assert_mentions(&status, &[STATEMENT]);
        assert_mentions(&status, &last_lines);
        machine.await_package(json!({"name": "driver", "detail": STATEMENT, "step": 2}));
    }
    assert_has(&machine.history(), json!([{"failed": true, "message": STATEMENT, "step": 2}]));
    assert_mentions(&machine.run("logs --step 2").stdout, &["line 1\n", LAST_LINE]);
}

#[test]
fn a_check_a_signal_and_a_restart_are_named_too() {
    let stage = |scripts| json!({"attempts": 1, "ifKilled": "hold", "stages": {"config": scripts}});
    let restart = json!({"attempts": 1, "interrupt": {"type": "service", "services": ["s"]}});
    for (extra, statement) in [
        (stage(json!({"check": "exit 4"})), "p 1 failed in config: `check` exited with 4"),
        (stage(json!({"run": "kill -KILL $$"})), "p 1 failed in config: `run` died of SIGKILL"),
        (restart, "p 1 failed in interrupt: the service command exited with 5"),
    ] {
        let machine = Machine::new();
        machine.configure(json!({"maintenance": {"serviceCommand": ["sh", "-c", "exit 5"]}}));
        assert_mentions(&machine.apply(&[package("p", &[], extra)]).exited(1).stderr, &[statement]);
    }
}

#[test]
fn other_users_see_the_failure_and_none_of_its_output() {
    if !needs_root() {
        return;
    }
    let machine = Machine::new();
    machine.configure(json!({"listen": "127.0.0.1:0"}));
    let daemon = machine.daemon();
    machine.apply(&three_packages()).exited(1);
    let as_nobody = |command| {
        let printed = Process::start(&mut machine.agent_as_nobody(command)).finish();
        printed.stdout + &printed.stderr
    };
    let hint = "Root can read the failed step's output with `agent logs --step 2`";
    assert_mentions(&as_nobody("status"), &[STATEMENT, hint]);
    let mut open_to_all = ["status", "status -o json", "logs", "history"].map(as_nobody).concat();
    open_to_all += &(http(&daemon, "GET /metrics") + &http(&daemon, "GET /readyz"));
    open_to_all += &(machine.read("state/journal.json") + &daemon.stderr());
    drop(daemon);
    open_to_all += &as_nobody("status");
    assert!(!open_to_all.contains("dkms") && !open_to_all.contains("line 40"), "{open_to_all}");
}

#[test]
fn a_cluster_gets_the_failure_and_the_way_to_its_output_but_not_the_output() {
    let Some(cluster) = Cluster::start() else { return };
    let _a = cluster.add_host("a");
    let _controller = cluster.controller();
    cluster.create("r", &three_packages(), json!({}));
    cluster.await_state("a", json!({"status": {"job": {"cause": STATEMENT, "step": 2}}}));
    cluster.await_why("a", &[&format!("{STATEMENT}; read `agent fleet logs a`")]);
    let message = format!("Rollout r: {STATEMENT}; `agent fleet logs a` has its output");
    cluster.api.await_object("/api/v1/events", json!({"items": [{"message": message}]}));
    cluster.await_rollout("r", json!({"phase": "halted"}));
    let records = cluster.records() + &cluster.node("a").to_string();
    assert!(!records.contains("dkms") && !records.contains("line 40"), "{records}");
}
