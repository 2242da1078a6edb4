//! The fault summary in a NodeState, and `agent fleet faults`.

use std::time::Duration;

use rig::{Cluster, Host, assert_has, assert_mentions, assert_stays, wait_for, wait_until};
use serde_json::{Value, json};

const NODE_STATES: &str = "/apis/nodekeeper.dev/v1alpha1/nodestates";

/// A machine whose one GPU has the serial number `SN-` and its name.
fn host(cluster: &Cluster, name: &'static str) -> Host {
    let host = cluster.host(name);
    host.replace_gpu(0, &format!("SN-{name}"), &format!("GPU-{name}"));
    host.configure(json!({"health": {"interval": "100ms"}}));
    host
}

fn await_verdict(cluster: &Cluster, host: &Host, verdict: &str) -> Value {
    let boot = host.read("proc/sys/kernel/random/boot_id");
    let status = json!({"bootId": boot.trim(), "health": {"verdict": verdict}});
    cluster.await_state(host.name, json!({"status": status}))["status"].take()
}

fn power_off(host: &mut Host) {
    host.power_off();
    host.write("kmsg", "");
}

/// Has the GPU fall off the bus, and brings it back with a reboot.
fn fail_and_reboot(cluster: &Cluster, host: &mut Host) {
    host.log_xid(0, 79);
    await_verdict(cluster, host, "not_ready");
    wait_until("the fault to be on disk", || {
        let record: Value =
            serde_json::from_str(&host.read("state/faults.json")).unwrap_or_default();
        let mut faults = record["faults"].as_array().into_iter().flatten();
        faults.any(|fault| fault["code"] == 79 && fault["endedBy"].is_null())
    });
    power_off(host);
    host.start_agent();
    await_verdict(cluster, host, "ready");
}

/// The values of `keys` in each of the rows.
fn columns(rows: &Value, keys: &[&str]) -> Value {
    let values = |row: &Value| keys.iter().map(|key| row[key].clone()).collect::<Value>();
    rows.as_array().unwrap().iter().map(values).collect()
}

fn status_writes(cluster: &Cluster) -> usize {
    cluster.writes().iter().filter(|write| write["objectRef"]["resource"] == "nodestates").count()
}

#[test]
fn a_bad_gpu_is_ranked_first_and_takes_its_faults_with_it_when_it_is_replaced() {
    let Some(cluster) = Cluster::start() else { return };
    let mut a = cluster.enrol(host(&cluster, "a"));
    let mut bare = cluster.add_bare_host(host(&cluster, "bare"));
    let _healthy = cluster.enrol(host(&cluster, "healthy"));
    let text = cluster.fleet("faults").exited(0).stdout;
    assert_eq!(text, "In the last 30d, 0 of 3 nodes had a fatal fault, and 0 a warning\n");

    fail_and_reboot(&cluster, &mut a);
    fail_and_reboot(&cluster, &mut bare);
    bare.log_xid(0, 79);
    await_verdict(&cluster, &bare, "not_ready");
    let report = cluster.fleet("faults --by pool,driver -o json").exited(0).json();
    let nodes = columns(&report["nodes"], &["name", "fatal", "active"]);
    assert_eq!(nodes, json!([["bare", 2, true], ["a", 1, false]]));
    let gpus = columns(&report["gpus"], &["serial", "uuid", "node", "fatal"]);
    assert_eq!(gpus, json!([["SN-bare", "GPU-bare", "bare", 2], ["SN-a", "GPU-a", "a", 1]]));
    let groups =
        |index: usize| columns(&report["groupings"][index]["groups"], &["value", "size", "fatal"]);
    assert_eq!(groups(0), json!([["gpu", 3, 3]]));
    assert_eq!(groups(1), json!([[a.status()["health"]["driverVersion"], 3, 3]]));

    power_off(&mut bare);
    bare.replace_gpu(0, "SN-new", "GPU-new");
    bare.start_agent();
    let replaced = json!({"entries": [{"serial": "SN-bare", "replaced": true}]});
    cluster.await_state("bare", json!({"status": {"faults": replaced}}));
    let report = cluster.fleet("faults -o json").json();
    assert_eq!(columns(&report["nodes"], &["name"]), json!([["a"]]));
    let gpus = columns(&report["gpus"], &["serial", "replaced", "fatal"]);
    assert_eq!(gpus, json!([["SN-bare", true, 2], ["SN-a", false, 1]]));
    assert_mentions(&cluster.fleet("faults").stdout, &["0000:1a:00.0 (replaced)", "Xid 79 (2)"]);
}

#[test]
fn the_summary_is_in_every_write_across_a_restart_and_a_reboot() {
    let Some(cluster) = Cluster::start() else { return };
    let mut a = cluster.enrol(host(&cluster, "a"));
    fail_and_reboot(&cluster, &mut a);
    let versions = cluster.api.watch(NODE_STATES);

    let before = status_writes(&cluster);
    a.start_agent();
    wait_until("the new daemon to write", || status_writes(&cluster) > before);
    a.reboot();
    await_verdict(&cluster, &a, "ready");
    a.run("hold --until 1h --reason test").exited(0);
    cluster.await_state("a", json!({"status": {"hold": {}}}));

    // The server makes no new version for a write that changes nothing, as the restart's may.
    let until_hold = versions.take_while(|state| state["status"]["hold"].is_null());
    let summaries: Vec<_> = until_hold.map(|mut state| state["status"]["faults"].take()).collect();
    assert!(!summaries.is_empty());
    for summary in &summaries {
        assert_has(summary, json!({"entries": [{"code": 79, "serial": "SN-a", "occurrences": 1}]}));
    }
    cluster.delete("nodestates", "a");
    cluster.await_state("a", json!({"status": {"faults": {"entries": [{"code": 79}]}}}));
}

#[test]
fn a_storm_of_faults_adds_no_write_and_the_summary_says_that_it_is_cut_short() {
    let Some(cluster) = Cluster::start() else { return };
    let a = cluster.enrol(host(&cluster, "a"));
    let log_warnings = |codes: std::ops::Range<u32>| codes.for_each(|code| a.log_xid(0, code));
    // With this many, the findings in the NodeState are at their limit and change no more.
    log_warnings(900..910);
    a.log_xid(0, 79);
    wait_for("ten findings", || {
        let status = await_verdict(&cluster, &a, "not_ready");
        let is_full = status["health"]["findings"].as_array().unwrap().len() == 10;
        if is_full { Ok(()) } else { Err(status.to_string()) }
    });

    let (before, mut next) = (status_writes(&cluster), 910);
    assert_stays("the agent writes nothing", Duration::from_secs(5), || {
        a.log_xid(0, 79);
        log_warnings(next.min(925)..next.min(925) + 1);
        next += 1;
        status_writes(&cluster) == before
    });

    a.run("hold --until 1h --reason test").exited(0);
    let state = cluster.await_state("a", json!({"status": {"hold": {}}}));
    let entries = &state["status"]["faults"]["entries"];
    assert_eq!(entries.as_array().unwrap().len(), 16);
    assert_has(&entries[0], json!({"code": 79, "occurrences": 1}));
    assert_mentions(&cluster.fleet("faults").stdout, &["cut short on 1 node (a)"]);
}

/// Adds a node in `rack`, with the status that its agent would write. `None` is an older agent's.
fn add_reporter(cluster: &Cluster, name: &str, rack: &str, faults: Option<&Value>) {
    cluster.add_node(name, json!({"metadata": {"labels": {"example.com/rack": rack}}}));
    let mut state = json!({
        "apiVersion": "nodekeeper.dev/v1alpha1", "kind": "NodeState",
        "metadata": {"name": name}, "spec": {},
    });
    state = cluster.api.send("POST", NODE_STATES, state);
    state["status"] = json!({
        "nodeUid": cluster.node(name)["metadata"]["uid"], "heartbeatSeconds": 300,
        "driverVersion": "580.65.06", "faults": faults,
    });
    cluster.api.send("PUT", &format!("{NODE_STATES}/{name}/status"), state);
}

/// A summary with one Xid that came on each of these days, counted back from now.
fn summary(serial: &str, code: u32, driver: &str, days_ago: &[i64]) -> Value {
    let time = |days: &i64| {
        let then = jiff::Timestamp::now() - jiff::SignedDuration::from_mins(days * 24 * 60 + 10);
        format!("{then:.0}")
    };
    let times: Vec<_> = days_ago.iter().map(time).collect();
    json!({"entries": [{
        "check": "gpu.xid", "code": code, "severity": "fatal", "device": "0000:1a:00.0",
        "serial": serial, "driverVersion": driver, "occurrences": times.len(),
        "firstSeen": times.first(), "latest": times, "endedAt": times.last(),
    }]})
}

#[test]
fn a_bad_rack_stands_out_from_a_bad_node_and_what_is_left_out_is_named() {
    let Some(cluster) = Cluster::start() else { return };
    let lemon = summary("16509\u{1b}[2J", 79, "580.65.06", &[40, 20, 12, 9, 5, 3]);
    add_reporter(&cluster, "gpu-01", "r1", Some(&lemon));
    for name in ["gpu-02", "gpu-03", "gpu-04", "gpu-08"] {
        add_reporter(&cluster, name, if name == "gpu-08" { "r2" } else { "r1" }, Some(&json!({})));
    }
    for (name, day) in [("gpu-05", 8), ("gpu-06", 9), ("gpu-07", 10)] {
        let faults = summary(&format!("16509{day:02}"), 119, "580.65.06", &[day]);
        add_reporter(&cluster, name, "r2", Some(&faults));
    }
    add_reporter(&cluster, "old", "r2", None);
    cluster.add_node("cpu", json!({}));

    let run = |arguments: &str| {
        let text = cluster.fleet(arguments).exited(0).stdout;
        format!("$ agent fleet {arguments}\n{text}")
    };
    let commands = [
        "faults --top 3",
        "faults --by example.com/rack --by fault",
        "faults --since 7d --by driver",
    ];
    insta::assert_snapshot!(commands.map(run).join("\n"));

    let refused = |arguments, code| cluster.fleet(arguments).exited(code).stderr;
    assert_mentions(&refused("faults --by rack", 1), &["no node has the label `rack`"]);
    assert_mentions(&refused("faults --since 30", 64), &["--since", "`30` is not a duration"]);
}
