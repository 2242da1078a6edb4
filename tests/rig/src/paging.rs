//! What an operator is told: a real Prometheus with the shipped rules, and the controller's Events.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{
    Cluster, Machine, Process, address, free_port, http, needs_programs, repository, wait_for,
};

/// A Prometheus that scrapes one controller, which must have been started with `--listen`.
pub struct Prometheus {
    address: String,
    _server: Process,
    _machine: Machine,
}

impl Prometheus {
    pub fn scraping(controller: &Process) -> Option<Self> {
        if !needs_programs(&["prometheus"]) {
            return None;
        }
        // The chart's PodMonitor labels every series with the node that its pod runs on.
        let target = json!({"targets": [address(controller)], "labels": {"node": "control-plane"}});
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [repository().join("packaging/chart/files/alerts.yaml")],
            "scrape_configs": [{"job_name": "nodekeeper", "static_configs": [target]}],
        });
        let (machine, address) = (Machine::new(), format!("127.0.0.1:{}", free_port()));
        machine.write("prometheus.yaml", config.to_string());
        let server = Process::start(machine.program("prometheus").args([
            "--config.file=prometheus.yaml",
            "--storage.tsdb.path=data",
            &format!("--web.listen-address={address}"),
        ]));
        let prometheus = Self { address, _server: server.quiet(), _machine: machine };
        // An empty list of alerts means something only once the leader has been scraped.
        wait_for("the first scrape", || prometheus.value("nodekeeper_controller_slots"));
        Some(prometheus)
    }

    fn get(&self, path: &str) -> Result<Value, String> {
        use std::io::{Read, Write};
        let mut stream = std::net::TcpStream::connect(&self.address).map_err(|e| e.to_string())?;
        // HTTP/1.0 keeps the answer from being chunked.
        write!(stream, "GET /api/v1/{path} HTTP/1.0\r\n\r\n").unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        let body = response.split_once("\r\n\r\n").unwrap_or_default().1;
        serde_json::from_str::<Value>(body)
            .map(|mut all| all["data"].take())
            .or(Err(response.clone()))
    }

    /// The value of the first series of `query`, which must need no escaping in a URL.
    pub fn value(&self, query: &str) -> Result<f64, String> {
        let answer = self.get(&format!("query?query={query}"))?;
        let value = answer["result"][0]["value"][1].as_str();
        value.and_then(|value| value.parse().ok()).ok_or_else(|| answer.to_string())
    }

    /// The alerts of this rule that are firing, each with its `labels` and `annotations`.
    pub fn firing(&self, rule: &str) -> Vec<Value> {
        let alerts = self.get("alerts").unwrap();
        let is_wanted =
            |alert: &&Value| alert["labels"]["alertname"] == rule && alert["state"] == "firing";
        alerts["alerts"].as_array().unwrap().iter().filter(is_wanted).cloned().collect()
    }

    /// Waits until the rule fires and names the node, and returns that alert.
    #[track_caller]
    pub fn await_firing(&self, rule: &str, node: &str) -> Value {
        let names_node = |alert: &&Value| {
            let nodes = alert["annotations"]["nodes"].as_str().unwrap_or_default();
            alert["labels"]["node"] == node || nodes.split(", ").any(|name| name == node)
        };
        wait_for(&format!("{rule} to name {node}"), || {
            let firing = self.firing(rule);
            firing.iter().find(names_node).cloned().ok_or_else(|| json!(firing).to_string())
        })
    }

    #[track_caller]
    pub fn await_quiet(&self, rule: &str) {
        wait_for(&format!("{rule} to end"), || {
            self.firing(rule).first().map_or(Ok(()), |alert| Err(alert.to_string()))
        });
    }
}

impl Cluster {
    /// Makes the first entry in the ledger's `list` look as if it had been granted that long ago.
    pub fn backdate(&self, list: &str, hours: i64) {
        let since = format!("{:.0}", Timestamp::now() - SignedDuration::from_hours(hours));
        let patch =
            json!([{"op": "replace", "path": format!("/spec/{list}/0/since"), "value": since}]);
        let command = "patch slotledger slots --type=json --patch-file=input";
        self.kubectl(command, &patch.to_string()).exited(0);
    }
}

pub fn events_with_reason(cluster: &Cluster, reason: &str) -> Vec<Value> {
    let mut list = cluster.api.get(&format!("/api/v1/events?fieldSelector=reason%3D{reason}"));
    serde_json::from_value(list["items"].take()).unwrap()
}

/// Waits until an Event, the controller's log and its metrics each name the node in this kind of
/// alert. Returns the Event.
#[track_caller]
pub fn await_paged(cluster: &Cluster, controller: &Process, kind: &str, node: &str) -> Value {
    let runbook = format!("docs/runbook.md#nodekeeper{}", kind.to_lowercase());
    // A node's name starts the message, or is in a list in brackets.
    let places = [format!("{kind}: {node} "), format!("({node}"), format!(", {node}")];
    let tells = |text: &str| text.ends_with(&runbook) && places.iter().any(|at| text.contains(at));
    wait_for(&format!("the log to name {node} in {kind}"), || {
        let log = controller.stderr();
        if log.lines().any(tells) { Ok(()) } else { Err(log) }
    });
    wait_for(&format!("the metrics to name {node} in {kind}"), || {
        let metrics = http(controller, "GET /metrics");
        let labels = [format!("alert=\"{kind}\""), format!("subject=\"{node}\"")];
        let is_named = metrics.lines().any(|line| labels.iter().all(|label| line.contains(label)));
        if is_named { Ok(()) } else { Err(metrics) }
    });
    wait_for(&format!("an Event to name {node} in {kind}"), || {
        let events = events_with_reason(cluster, kind);
        let is_about = |event: &&Value| {
            let on = &event["involvedObject"];
            let message = format!("{kind}: {}", event["message"].as_str().unwrap());
            tells(&message) && (on["name"] == node || on["kind"] == "Rollout")
        };
        events.iter().find(is_about).cloned().ok_or_else(|| json!(events).to_string())
    })
}
