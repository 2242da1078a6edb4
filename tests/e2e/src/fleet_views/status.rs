//! `agent fleet status`

use std::fs;
use std::os::unix::fs::symlink;

use rig::{Cluster, Process, assert_has, assert_mentions, built, gated, has, package, wait_for};
use serde_json::{Value, json};

use super::setup::{add_reported, let_viewer_read, unfit};

#[expect(clippy::needless_pass_by_value, reason = "callers write `json!` in place")]
fn await_status(cluster: &Cluster, pattern: Value) -> Value {
    wait_for(&pattern.to_string(), || {
        let status = cluster.fleet("status -o json").exited(0).json();
        if has(&status, &pattern) { Ok(status) } else { Err(status.to_string()) }
    })
}

#[test]
fn nodes_and_hosts_add_up_and_each_command_works_as_it_is_printed() {
    let Some(cluster) = Cluster::start() else { return };
    let (a, bare) = (cluster.add_host("a"), cluster.add_bare_host(cluster.host("bare")));
    let spare = json!({"pool": "spare"});
    cluster.add_node("cpu", json!({"metadata": {"labels": spare}}));
    add_reported(&cluster, "quiet", "r1", json!({"heartbeatSeconds": 1}));
    cluster.label("quiet", spare);
    let _controller = cluster.controller();
    bare.write("fit", "");
    bare.open_gate();
    let apply = json!({"run": format!("[ -e \"$MACHINE/fit\" ] || exit 100\n{}", gated())});
    let driver = package("driver", &[], json!({"attempts": 1, "stages": {"apply": apply}}));
    cluster.create("r", &[driver], json!({"budget": {"count": 2}, "failureLimit": 1}));

    let one = |cause, gpus| json!({"cause": cause, "nodes": 1, "gpus": gpus});
    let status = await_status(
        &cluster,
        json!({
            "totals": {"nodes": 4, "gpus": 10},
            "bareMetalNodes": 1,
            "causes": [one("ready", 1), one("failed", 1), one("silent", 8), one("no_agent", 0)],
            "rollouts": [{"name": "r", "packages": ["driver 1"], "counts": {"done": 1, "failed": 1}}],
        }),
    );
    let items = status["attention"].as_array().unwrap();
    assert_eq!(items.len(), 2, "{items:?}");
    assert_has(
        &items[0],
        json!({"kind": "failed", "node": "a", "rollout": "r", "code": "job_failed"}),
    );
    assert_has(&items[1], json!({"kind": "silent", "node": "quiet"}));
    let text = cluster.fleet("status").exited(0).stdout;
    assert_mentions(
        &text,
        &["4 nodes, 10 GPUs (3 in Kubernetes, 1 bare metal)", "]  1/2  ", "  1 failed"],
    );

    a.write("fit", "");
    fs::create_dir(cluster.workstation.path("bin")).unwrap();
    symlink(built("agent"), cluster.workstation.path("bin/agent")).unwrap();
    for item in items {
        let command = item["command"].as_str().unwrap();
        assert_mentions(&text, &[command]);
        Process::start(cluster.workstation.program("sh").args(["-c", command])).finish().exited(0);
    }
    cluster.fleet("retry a").exited(0);
    await_status(&cluster, json!({"causes": [one("maintenance", 1)]}));
    a.open_gate();
    let ready = json!({"cause": "ready", "nodes": 2});
    await_status(&cluster, json!({"causes": [ready], "rollouts": [{"phase": "complete"}]}));
}

#[test]
fn a_fleet_with_every_trouble_fits_one_screen() {
    let Some(cluster) = Cluster::start() else { return };
    let long = format!("\u{1b}[2J{}", "更新 ".repeat(60));
    let failed = json!({"rollout": "gone", "state": "failed", "stage": "apply", "drains": false, "cause": long});
    let troubles = [
        json!({}),
        json!({"underWay": true}),
        json!({"job": failed}),
        unfit(&long),
        json!({"heartbeatSeconds": 0}),
        json!({"health": {"verdict": "unknown"}}),
        json!({"nodeUid": "earlier"}),
        json!({"needsPerson": long}),
    ];
    // So many that the server compresses the list.
    for (number, trouble) in troubles.iter().cycle().take(200).enumerate() {
        add_reported(&cluster, &format!("gpu-{number:03}"), "r1", trouble.clone());
    }
    cluster.patch_node("gpu-000", json!({"spec": {"unschedulable": true}}));
    cluster
        .set_node_status("gpu-008", json!({"conditions": [{"type": "Ready", "status": "False"}]}));
    cluster.fleet("quarantine gpu-016 --reason fan").exited(0);
    for number in 0..6 {
        let name = format!("{}-{number}", "long".repeat(12));
        cluster.create(&name, &[package(&format!("p{number}"), &["apply"], json!({}))], json!({}));
    }
    let causes = [("silent", 25), ("quarantined", 1)]
        .map(|(cause, nodes)| json!({"cause": cause, "nodes": nodes}));
    let status = await_status(&cluster, json!({"totals": {"nodes": 200}, "causes": causes}));
    let causes = status["causes"].as_array().unwrap();
    assert_eq!(causes.iter().map(|row| row["nodes"].as_u64().unwrap()).sum::<u64>(), 200);

    let text = cluster.fleet("status").exited(0).stdout;
    assert!(text.lines().count() < 24 && !text.contains('\u{1b}'), "{text}");
    for line in text.lines().filter(|line| !line.contains("--kubeconfig")) {
        let wide = line.matches(['更', '新']).count();
        assert!(line.chars().count() + wide <= 100, "{line}");
    }
    assert_mentions(&text, &["no_agent", "2 more not shown", "abandon gpu-002", "25 silent"]);
}

#[test]
fn the_right_to_read_is_enough_and_its_lack_is_named() {
    let Some(cluster) = Cluster::start() else { return };
    let kubeconfig = cluster.kubeconfig("viewer");
    let run = |command| {
        cluster.workstation.run(&format!("fleet {command} --kubeconfig={}", kubeconfig.display()))
    };
    for command in ["status", "ui --listen=127.0.0.1:0"] {
        let refused = run(command);
        assert_ne!(refused.code, Some(0));
        assert_mentions(&refused.stderr, &["cannot read the cluster", "is forbidden"]);
    }
    let_viewer_read(&cluster);
    assert_eq!(
        run("status").exited(0).stdout,
        "0 nodes, 0 GPUs\n\nThere is no Rollout.\n\nNothing needs an operator.\n"
    );
}
