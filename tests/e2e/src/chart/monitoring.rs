//! The alert rules and the dashboard.

use rig::{
    Cluster, Machine, Process, gated, http, needs_programs, package, repository, wait_until,
};
use serde_json::{Value, json};

use super::file;

fn panel_queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(&file("files/dashboard.json")).unwrap();
    let query =
        |panel: &Value| panel["targets"][0]["expr"].as_str().unwrap().replace("$__range", "6h");
    dashboard["panels"].as_array().unwrap().iter().map(query).collect()
}

#[test]
fn prometheus_accepts_every_query_and_each_alert_fires_when_it_should() {
    if !needs_programs(&["promtool"]) {
        return;
    }
    let machine = Machine::new();
    let rules: Vec<_> = (0..)
        .zip(panel_queries())
        .map(|(at, query)| json!({"record": format!("p{at}"), "expr": query}))
        .collect();
    machine
        .write("panels.yaml", json!({"groups": [{"name": "panels", "rules": rules}]}).to_string());
    machine.write("alerts.yaml", file("files/alerts.yaml"));
    let promtool = || machine.program("promtool");
    Process::start(promtool().args(["check", "rules", "panels.yaml", "alerts.yaml"]))
        .finish()
        .exited(0);
    Process::start(promtool().args(["test", "rules"]).arg(repository().join("tests/alerts.yaml")))
        .finish()
        .exited(0);
}

#[test]
fn every_metric_in_the_alerts_and_the_dashboard_is_served() {
    let Some(cluster) = Cluster::start() else { return };
    let mut a = cluster.add_host("a");
    a.configure(json!({"listen": "127.0.0.1:0"}));
    a.patch_gpu(0, json!({"ecc": 1, "values": {"temperature": 41}}));
    a.rdma_port("mlx5_0", 0x40, 400);
    a.write("sys/class/infiniband/mlx5_0/ports/1/counters/symbol_error", "3\n");
    a.start_agent();
    let controller = cluster.controller_with("--listen=127.0.0.1:0");
    cluster.create(
        "r",
        &[package("p", &[], json!({"stages": {"apply": {"run": gated()}}}))],
        json!({}),
    );

    // A series that names a node is there only during an alert, so another Rollout halts.
    cluster.add_node("b", json!({"metadata": {"labels": {"pool": "other"}}}));
    let mut b = cluster.host("b");
    b.start_agent();
    let fails = package("q", &[], json!({"attempts": 1, "stages": {"apply": {"run": "false"}}}));
    cluster.create("q", &[fails], json!({"nodeSelector": {"matchLabels": {"pool": "other"}}}));

    let queries = panel_queries().join("\n") + &file("files/alerts.yaml");
    let words = queries.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let names: Vec<_> = words.filter(|word| word.starts_with("nodekeeper_")).collect();
    assert!(names.len() > 10);
    for name in names {
        wait_until(name, || {
            let served =
                [a.agent.as_ref().unwrap(), &controller].map(|server| http(server, "GET /metrics"));
            served.concat().contains(&format!("# TYPE {} ", name.trim_end_matches("_total")))
        });
    }
}
