//! `agent fleet plan`, `watch` and `versions`, and the kubectl plugin.

use std::fs::File;
use std::io;

use rig::{
    Cluster, Machine, Process, assert_has, assert_mentions, built, package, rollout, wait_for,
    wait_until,
};
use serde_json::{Value, json};

use super::{LEDGER, gated_package};

fn plan(cluster: &Cluster, documents: &[Value], flags: &str) -> rig::Finished {
    let texts: Vec<_> = documents.iter().map(|document| format!("---\n{document:#}\n")).collect();
    cluster.workstation.write("plan.yaml", texts.concat());
    cluster.fleet(&format!("plan -f plan.yaml{flags}"))
}

#[test]
fn a_plan_changes_nothing_and_says_what_would_happen() {
    let Some(cluster) = Cluster::start() else { return };
    let _hosts = ["a", "b", "c", "d", "guarded", "tainted", "unmanaged"]
        .map(|name| cluster.enrol(cluster.host_on(name, Machine::with_gpus(8))));
    cluster.add_node("bare", json!({}));
    for name in ["a", "b", "c", "d"] {
        cluster.set_node_status(name, json!({"capacity": {"nvidia.com/gpu": "8"}}));
    }
    let rebooting = |name, version, extra: Value| {
        let mut package =
            package(name, &["apply"], json!({"version": version, "interrupt": {"type": "reboot"}}));
        rig::merge(&mut package, extra);
        package
    };
    let mut next = rollout(
        "r",
        &[rebooting("p", "2", json!({})), rebooting("q", "1", json!({"dependsOn": ["p"]}))],
    );
    next["spec"]["budget"] = json!({"count": 3});
    next["spec"]["strategy"] = json!({"type": "exponential", "soak": "1h"});
    assert_mentions(&plan(&cluster, &[next.clone()], "").exited(0).stdout, &["no estimate"]);

    let controller = cluster.controller();
    cluster.label("a", json!({"canary": "yes"}));
    cluster.create(
        "r",
        &[package("p", &["apply"], json!({}))],
        json!({"nodeSelector": {"matchLabels": {"canary": "yes"}}}),
    );
    cluster.await_complete("r");
    drop(controller);
    let mut timings = cluster.api.get(LEDGER)["spec"]["timings"].take();
    assert_eq!(timings[0]["seconds"].as_array().unwrap().len(), 1);
    timings[0]["seconds"] = json!([890, 900, 86_400]);
    cluster.api.send("PATCH", LEDGER, json!({"spec": {"timings": timings}}));

    cluster.set_taints("tainted", &["repair:NoSchedule"]);
    cluster.add_pod("loose", "unmanaged", json!({"metadata": {"ownerReferences": null}}));
    cluster.add_pod("db", "guarded", json!({}));
    let guard = json!({"metadata": {"name": "db"}, "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}}});
    cluster.api.send("POST", "/apis/policy/v1/namespaces/default/poddisruptionbudgets", guard);
    let stored = || {
        cluster.kubectl("get nodes,nodestates,rollouts,budgets,slotledgers -o jsonpath={..generation}{..spec}", "").exited(0).stdout
    };
    let before = stored();

    let report = plan(&cluster, &[next.clone()], " -o json").exited(0).json()["rollouts"][0].take();
    assert_eq!(report["batches"], json!([["a"], ["b", "c"], ["d"]]));
    assert_has(
        &report,
        json!({
            "selected": 8,
            "reboots": 8,
            "changes": [
                {"packages": ["change p from 1 to 2", "install q 1"], "nodes": ["a"], "rebootsPerNode": 2, "drains": true},
                {"packages": ["install p 2", "install q 1"], "nodes": ["b", "c", "d"]},
            ],
            "blocked": [
                {"nodes": ["bare"], "cause": "no agent has reported from the node"},
                {"nodes": ["tainted"], "cause": "the taint repair:NoSchedule is not tolerated"},
                {"nodes": ["guarded"], "cause": "the disruption budget default/db allows no eviction"},
                {"nodes": ["unmanaged"], "cause": "a pod has no controller, and drain.evictUnmanaged is not set"},
            ],
            "estimate": {"secondsPerNode": 900, "seconds": 3 * 900 + 2 * 3600, "gpuHours": 8.0},
        }),
    );
    insta::assert_snapshot!(plan(&cluster, &[next.clone()], "").exited(0).stdout);

    let budget = json!({"apiVersion": "nodekeeper.dev/v1alpha1", "kind": "Budget", "metadata": {"name": "b"}, "spec": {"maxSlots": {"count": 1}}});
    let limited = plan(&cluster, &[budget.clone(), next.clone()], " -o json").exited(0).json();
    assert_eq!(limited["rollouts"][0]["batches"], json!([["a"], ["b"], ["c"], ["d"]]));
    let same = plan(&cluster, &[rollout("r", &[package("p", &["apply"], json!({}))])], " -o json")
        .exited(0)
        .json();
    assert_has(
        &same["rollouts"][0],
        json!({"done": ["a"], "reboots": 0, "changes": [{"nodes": ["guarded"], "drains": false}]}),
    );
    next["spec"]["strategy"]["soek"] = "1h".into();
    assert_mentions(
        &plan(&cluster, &[budget, next], "").exited(64).stderr,
        &["plan.yaml: line", "did you mean `soak`"],
    );
    assert_eq!(stored(), before);
}

#[test]
fn watch_prints_plain_lines_or_draws_a_bar_and_ends_with_the_rollout() {
    let Some(cluster) = Cluster::start() else { return };
    let [a, b] = ["a", "b"].map(|name| cluster.add_host(name));
    let _controller = cluster.controller();
    assert_mentions(&cluster.fleet("watch r").exited(1).stderr, &["not found"]);
    cluster.create("r", &gated_package("p"), json!({}));
    let arguments = format!("fleet watch r --kubeconfig={}", cluster.kubeconfig("admin").display());
    let piped = cluster.workstation.start(&arguments);
    let terminal = nix::pty::openpty(None, None).unwrap();
    let mut drawing = cluster.workstation.agent(&arguments).stdout(terminal.slave).spawn().unwrap();
    let mut screen = File::create(cluster.workstation.path("screen")).unwrap();
    // Not joined: a process that another test starts may inherit the terminal, and keep it open.
    std::thread::spawn(move || io::copy(&mut File::from(terminal.master), &mut screen));
    let await_drawn = |parts: &[&str]| {
        wait_for(&format!("{parts:?} on the terminal"), || {
            let drawn = cluster.workstation.read("screen");
            if parts.iter().all(|part| drawn.contains(part)) { Ok(()) } else { Err(drawn) }
        });
    };

    wait_until("a line", || piped.stdout().contains("r: in_progress, 0 of 2 done; a (apply)"));
    a.open_gate();
    wait_until("a line", || piped.stdout().contains("1 of 2 done; b (apply); about"));
    let half = format!("{}] 1 of 2 done; about", "-".repeat(20));
    await_drawn(&["\x1b[2J", &half, "REASON", "apply"]);
    b.open_gate();
    let lines = piped.finish().exited(0).stdout;
    assert!(lines.ends_with("r: complete, 2 of 2 done\n") && !lines.contains('\x1b'), "{lines}");
    assert!(drawing.wait().unwrap().success());
    await_drawn(&[&"#".repeat(40)]);

    cluster.create(
        "bad",
        &[package("q", &[], json!({"attempts": 1, "stages": {"apply": {"run": "false"}}}))],
        json!({}),
    );
    assert_mentions(
        &cluster.fleet("watch bad").exited(1).stdout,
        &["bad: halted, 0 of 2 done, 1 failed"],
    );
}

#[test]
fn versions_lists_packages_and_drivers_and_works_as_a_kubectl_plugin() {
    let Some(cluster) = Cluster::start() else { return };
    let [a, b] = ["a", "b"].map(|name| cluster.add_host(name));
    cluster.add_node("bare", json!({}));
    let _controller = cluster.controller();
    a.open_gate();
    cluster.create("r", &gated_package("p"), json!({}));
    b.await_trace(1);
    let driver = a.check(0)["driverVersion"].take();
    let expected = json!({"unreported": ["bare"], "versions": [
        {"kind": "driver", "version": driver, "nodes": ["a", "b"]},
        {"kind": "agent", "version": env!("CARGO_PKG_VERSION"), "nodes": ["a", "b"]},
        {"kind": "package", "name": "p", "version": "1", "state": "installed", "nodes": ["a"]},
        {"kind": "package", "name": "p", "version": "1", "state": "in_progress", "nodes": ["b"]},
    ]});
    assert_has(&cluster.fleet("versions -o json").exited(0).json(), expected);

    cluster.workstation.write("bin/.keep", "");
    std::os::unix::fs::symlink(built("agent"), cluster.workstation.path("bin/kubectl-nodekeeper"))
        .unwrap();
    let mut kubectl = cluster.workstation.program("kubectl");
    let listed = Process::start(
        kubectl.args(["nodekeeper", "versions"]).env("KUBECONFIG", cluster.kubeconfig("admin")),
    )
    .finish();
    assert_eq!(listed.exited(0).stdout, cluster.fleet("versions").stdout);
}

#[test]
fn a_plan_says_that_a_pod_under_two_budgets_cannot_be_evicted_and_the_api_server_agrees() {
    let Some(cluster) = Cluster::with_lifecycle() else { return };
    let _a = cluster.add_host("a");
    let pod = cluster.add_pod("web", "a", json!({}));
    let mut draining = rollout("r", &gated_package("p"));
    draining["spec"]["nodeSelector"] = json!({"matchLabels": {"pool": "gpu"}});
    let add_budget = |name: &str, selector: Value| {
        let path = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";
        let spec = json!({"minAvailable": 0, "selector": selector});
        cluster.api.send("POST", path, json!({"metadata": {"name": name}, "spec": spec}));
        let allows = json!({"status": {"disruptionsAllowed": 1}});
        cluster.api.await_object(&format!("{path}/{name}"), allows);
    };
    let blocked = |rollout: &Value| {
        let report = plan(&cluster, std::slice::from_ref(rollout), " -o json").exited(0);
        report.json()["rollouts"][0]["blocked"].take()
    };
    let try_eviction = || {
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "web"}});
        cluster
            .api
            .request("POST", &format!("{pod}/eviction?dryRun=All"), Some(&eviction))
            .unwrap()
            .0
    };
    add_budget("of-web", json!({"matchLabels": {"app": "web"}}));
    assert_eq!((blocked(&draining), try_eviction()), (json!([]), 201));

    add_budget("of-all", json!({}));
    let cause = "a pod cannot be evicted, since more than one disruption budget selects it: \
                 default/of-all, default/of-web";
    assert_eq!(
        (blocked(&draining), try_eviction()),
        (json!([{"cause": cause, "nodes": ["a"]}]), 500)
    );
    draining["spec"]["drain"] = json!({"skip": {"matchLabels": {"app": "web"}}});
    assert_eq!(blocked(&draining), json!([]));
}
