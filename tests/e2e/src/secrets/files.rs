//! Secrets from files, on a node with no cluster.

use rig::{Machine, assert_has, assert_mentions, gated, package, wait_until};
use serde_json::{Value, json};

use super::{TOKEN, USE_TOKEN, arguments_above, assert_node_lacks, using};

fn file(machine: &Machine) -> Value {
    json!({"file": machine.path("token")})
}

fn stored_version(machine: &Machine, name: &str) -> Value {
    serde_json::from_str::<Value>(&machine.read(name)).unwrap()["version"].take()
}

#[test]
fn each_step_gets_the_value_of_its_start_and_a_new_value_runs_nothing() {
    let machine = Machine::new();
    machine.write("token", format!("{TOKEN}\n"));
    let daemon = machine.daemon();
    let stages = json!({
        "apply": {"run": format!("set -x; {USE_TOKEN}; env; set +x\n{}", gated())},
        "config": {"run": USE_TOKEN},
    });
    let packages = using(file(&machine), json!({"needed": USE_TOKEN, "stages": stages}));
    machine.submit(&packages);
    machine.await_trace(3);
    let arguments = arguments_above(machine.pid("step.pid"));
    assert!(arguments.contains("supervise") && !arguments.contains(TOKEN), "{arguments}");
    assert_node_lacks(&machine, TOKEN);

    machine.write("token", "tok-rotated");
    machine.open_gate();
    machine.await_done();
    assert_eq!(machine.trace(), [TOKEN, TOKEN, "p apply", "tok-rotated"]);
    let logs = machine.run("logs").stdout;
    assert_mentions(&logs, &["+ echo ***", "using ***.", "\nTOKEN=***\n"]);
    assert!(!logs.contains("NODEKEEPER_SECRET_") && !daemon.stderr().contains("tok-"), "{logs}");
    assert_node_lacks(&machine, "tok-");

    machine.write("token", "tok-third");
    assert_mentions(&machine.apply(&packages).exited(0).stdout, &["nothing to do"]);
    let moved = using(json!({"file": "/elsewhere"}), json!({}));
    assert_mentions(&machine.apply(&moved).exited(0).stdout, &["nothing to do"]);
    assert_eq!(machine.trace().len(), 4);
}

#[test]
fn a_key_is_masked_when_it_is_split_across_reads_or_its_lines_are_rearranged() {
    let machine = Machine::new();
    machine.write(
        "token",
        "-----BEGIN KEY-----\nMIIEvQIBADANBgkq\nhkiG9w0BAQEFAASC\n-----END KEY-----\n",
    );
    // Once `first` is stored, the supervisor has read the half of the key that came with it.
    let run = r#"printf 'first %.28s' "$TOKEN"
        for _ in $(seq 3000); do grep -qs first "$NODEKEEPER_STEP_DIR/output.0" && break; sleep 0.02; done
        printf '%s\n' "$TOKEN" | tail -c +29
        echo "$TOKEN" | sed 's/^/> /' >&2
        printf 'last -----BE'; exit 3"#;
    let extra = json!({"attempts": 1, "stages": {"apply": {"run": run}}});
    let applied = machine.apply(&using(file(&machine), extra)).exited(1);
    let output = "first ***\n> ***\n> ***\n> ***\n> ***\nlast -----BE";
    assert_has(&machine.run("logs -o json").json(), json!({"steps": [{"output": output}]}));
    assert_mentions(&applied.stdout, &["| first ***"]);
    for line in ["MIIE", "hkiG"] {
        assert_node_lacks(&machine, line);
    }
}

#[test]
fn a_missing_file_is_waited_for_before_the_slot_and_costs_no_attempt() {
    let machine = Machine::new();
    let daemon = machine.daemon();
    let first = package("first", &["apply"], json!({}));
    let [second] = using(file(&machine), json!({"attempts": 1}));
    machine.submit(&[first, second]);
    let reason = format!(
        "the secret TOKEN of p: the file {} is not on the node; put it there",
        machine.path("token").display()
    );
    let view = machine.await_waiting(&reason);
    assert_has(&view, json!({"waitingCode": "secret", "holdsSlot": false}));
    assert!(view["waitingUntil"].is_string() && machine.trace().is_empty());
    assert_mentions(&daemon.stderr(), &["WARN", &reason]);
    assert_eq!(stored_version(&machine, "state/journal.json"), 2);

    machine.write("token", "a\0b");
    machine.await_waiting("does not fit in a variable");
    machine.write("token", TOKEN);
    machine.await_done();
    assert_eq!(machine.trace(), ["first apply", TOKEN]);
}

#[test]
fn a_secret_that_stays_missing_fails_the_job_at_its_timeout_and_a_retry_reads_it_again() {
    let machine = Machine::new();
    let extra = json!({"timeout": "3s", "ifKilled": "hold"});
    machine.write("token/folder", "");
    machine.apply(&using(file(&machine), extra)).exited(1);
    let view = machine.await_package(json!({"stage": "prepare", "failed": true}));
    assert_has(&view, json!({"holdsSlot": false}));
    let detail = view["packages"][0]["detail"].to_string();
    assert_mentions(&detail, &["p 1 cannot run without its secret TOKEN", "not a regular file"]);

    machine.remove("token");
    machine.write("token", TOKEN);
    machine.run("retry").exited(0);
    assert_eq!(machine.trace(), [TOKEN]);
}

#[test]
fn a_check_for_drift_gets_the_secret_and_warns_without_it() {
    let machine = Machine::new();
    machine.configure(json!({"maintenance": {"driftInterval": "300ms"}}));
    machine.write("token", TOKEN);
    let daemon = machine.daemon();
    let needed = format!("{USE_TOKEN}; exit 1");
    machine.apply(&using(file(&machine), json!({"needed": needed}))).exited(0);
    machine.write("token", "tok-rotated");
    wait_until("a check with the new value", || machine.read("trace").contains("tok-rotated"));

    machine.remove("token");
    let status =
        machine.await_status(json!({"health": {"findings": [{"check": "package.drift"}]}}));
    assert_mentions(&status["health"].to_string(), &["is not on the node"]);
    assert_node_lacks(&machine, "tok-");
    assert!(!daemon.stderr().contains("tok-"));
}

#[test]
fn an_uninstall_reads_the_secret_from_where_its_own_rollout_says() {
    let machine = Machine::new();
    machine.write("token", TOKEN);
    let stages = json!({"stages": {"uninstall": {"run": USE_TOKEN}}});
    machine.apply(&using(file(&machine), stages)).exited(0);
    machine.remove("token");
    machine.write("moved", "tok-moved");
    let moved = json!({"file": machine.path("moved")});
    machine.apply(&using(moved, json!({"uninstall": true}))).exited(0);
    assert_eq!(machine.trace(), [TOKEN, "tok-moved"]);
}

#[test]
fn a_bad_reference_is_refused_and_a_secret_needs_a_cluster() {
    let machine = Machine::new();
    let secret = |name: &str, key: &str| json!({"secret": {"name": name, "key": key}});
    for (source, extra, cause) in [
        (json!({"file": "token"}), json!({}), "`file` must be an absolute path"),
        (secret("../pods", "k"), json!({}), "`../pods` is not the name of a Secret"),
        (secret("repo", "a b"), json!({}), "`a b` is not a key of a Secret"),
        (json!({"secret": {"name": "repo"}}), json!({}), "`key` is missing"),
        (json!({"fiel": "/t"}), json!({}), "did you mean `file`"),
        (json!({"file": "/t", "secret": {"name": "a", "key": "b"}}), json!({}), "give either"),
        (json!({}), json!({}), "give either"),
        (json!(TOKEN), json!({}), "expected keys with values"),
        (json!({"file": "/t"}), json!({"env": {"TOKEN": "x"}}), "in both `env` and `secretEnv`"),
    ] {
        let refused = machine.apply(&using(source, extra)).exited(64).stderr;
        assert_mentions(&refused, &["rollout.yaml: line 1", cause]);
        assert!(!refused.contains(TOKEN), "{refused}");
    }
    let failed = machine.apply(&using(secret("repo", "token"), json!({}))).exited(1).stdout;
    assert_mentions(&failed, &["the Secret repo is in a cluster, and this node is in none"]);
}

#[test]
fn only_a_document_with_a_new_field_is_too_new_for_a_released_agent() {
    let machine = Machine::new();
    machine.write("token", TOKEN);
    for (revision, (extra, version)) in (1..).zip([
        (json!({}), 1),
        (json!({"onTimeout": "wait"}), 2),
        (json!({"secretEnv": {"TOKEN": file(&machine)}}), 2),
    ]) {
        machine.apply(&[package(&format!("p{revision}"), &["apply"], extra)]).exited(0);
        assert_eq!(stored_version(&machine, &format!("state/rollouts/{revision}.json")), version);
        assert_eq!(stored_version(&machine, "state/journal.json"), 1);
    }
}
