//! Each alert as an Event, a log line, a metric and a rule in a real Prometheus.

use std::fs;
use std::time::Duration;

use rig::{
    Cluster, Prometheus, assert_has, assert_mentions, assert_stays, assert_valid_metrics,
    await_metric_where, await_paged, events_with_reason, http, package, repository, wait_until,
};
use serde_json::{Value, json};

use super::{controller, driver};

fn is_zero(value: f64) -> bool {
    value == 0.0
}

#[test]
fn a_halt_pages_once_through_a_new_leader_and_a_quarantine_ends_it() {
    let Some(cluster) = Cluster::start() else { return };
    let a = cluster.add_host("a");
    let first = controller(&cluster, "");
    let Some(prometheus) = Prometheus::scraping(&first) else { return };
    cluster.create("r", &driver("bad"), json!({}));
    a.await_trace(1);
    assert!(prometheus.firing("NodekeeperRolloutHalted").is_empty());
    a.open_gate();

    let event = await_paged(&cluster, &first, "RolloutHalted", "a");
    assert_mentions(event["message"].as_str().unwrap(), &["`agent fleet retry a`"]);
    let described = cluster.kubectl("describe rollouts.nodekeeper.dev r", "").exited(0).stdout;
    assert_mentions(&described, &["Warning  RolloutHalted"]);
    assert_has(
        &prometheus.await_firing("NodekeeperRolloutHalted", "a"),
        json!({"labels": {"rollout": "r", "severity": "critical"}, "annotations": {"nodes": "a"}}),
    );
    assert_valid_metrics(&http(&first, "GET /metrics"));
    assert_eq!(first.stderr().matches("RolloutHalted: ").count(), 1);

    drop((prometheus, first));
    let second = controller(&cluster, "");
    await_paged(&cluster, &second, "RolloutHalted", "a");
    let events = || events_with_reason(&cluster, "RolloutHalted").len();
    assert_stays("there is one Event", Duration::from_secs(2), || events() == 1);

    // The same failure after a retry is news.
    a.remove("gate");
    cluster.fleet("retry a").exited(0);
    wait_until("the end", || second.stderr().contains("RolloutHalted has ended for a"));
    a.open_gate();
    wait_until("a second Event", || events() == 2);

    let Some(prometheus) = Prometheus::scraping(&second) else { return };
    prometheus.await_firing("NodekeeperRolloutHalted", "a");
    cluster.fleet("quarantine a --reason RMA").exited(0);
    prometheus.await_quiet("NodekeeperRolloutHalted");
}

#[test]
fn a_stuck_drain_names_its_pod_and_ends_with_it() {
    let Some(cluster) = Cluster::start() else { return };
    let a = cluster.add_host("a");
    let pod = cluster.add_pod("training", "a", json!({}));
    let controller = controller(&cluster, "--drain-alert-after=3s --slot-alert-after=1s");
    let Some(prometheus) = Prometheus::scraping(&controller) else { return };
    cluster.create("r", &driver("1"), json!({}));
    let event = await_paged(&cluster, &controller, "DrainStuck", "a");
    assert_mentions(event["message"].as_str().unwrap(), &["over 3s", "default/training"]);
    prometheus.await_firing("NodekeeperDrainStuck", "a");
    assert_eq!(events_with_reason(&cluster, "SlotOverdue"), [Value::Null; 0]);

    cluster.remove_pod(&pod);
    prometheus.await_quiet("NodekeeperDrainStuck");
    // A step that is within its timeout makes no slot overdue.
    cluster.await_state("a", json!({"status": {"waitingCode": "step"}}));
    let overdue = || {
        await_metric_where(&controller, "controller_alert_nodes{alert=\"SlotOverdue\"}", |_| true)
    };
    wait_until("the step to be seen", || is_zero(overdue()));
    assert_stays("the slot is not overdue", Duration::from_secs(3), || is_zero(overdue()));
    a.open_gate();
    cluster.await_complete("r");
}

#[test]
fn a_drain_that_keeps_timing_out_is_stuck_too() {
    let Some(cluster) = Cluster::start() else { return };
    let a = cluster.add_host("a");
    a.open_gate();
    let pod = cluster.add_pod("training", "a", json!({}));
    let controller = controller(&cluster, "");
    cluster.create("r", &driver("1"), json!({"drain": {"timeout": "4s", "retryAfter": "1s"}}));
    let event = await_paged(&cluster, &controller, "DrainStuck", "a");
    assert_mentions(event["message"].as_str().unwrap(), &["did not end within 4s"]);
    wait_until("another round", || controller.stderr().matches("a is displaced").count() > 1);
    assert_eq!(events_with_reason(&cluster, "DrainStuck").len(), 1);
    cluster.remove_pod(&pod);
    cluster.await_complete("r");
    await_metric_where(&controller, "controller_alert_nodes{alert=\"DrainStuck\"}", is_zero);
}

#[test]
fn a_slot_is_overdue_when_it_is_held_too_long_or_its_node_is_lost() {
    let Some(cluster) = Cluster::start() else { return };
    let mut a = cluster.add_host("a");
    let first = controller(&cluster, "--slot-alert-after=3s");
    let reboots = package("p", &["apply"], json!({"interrupt": {"type": "reboot"}}));
    cluster.create("r", &[reboots], json!({"failureLimit": 1}));
    cluster.await_state("a", json!({"status": {"waitingCode": "reboot"}}));
    a.power_off();
    let event = await_paged(&cluster, &first, "SlotOverdue", "a");
    assert_mentions(event["message"].as_str().unwrap(), &["has held a slot for r for over 3s"]);

    // Being lost and set aside does not end the alert, even for a moment.
    cluster.edit("r", json!({"returnWithin": "2s"}));
    cluster.await_holders(&[]);
    assert!(!first.stderr().contains("has ended"), "{}", first.stderr());
    drop(first);
    let second = controller(&cluster, "");
    let Some(prometheus) = Prometheus::scraping(&second) else { return };
    prometheus.await_firing("NodekeeperSlotOverdue", "a");
    assert_mentions(&second.stderr(), &["a is not back from its slot for r"]);
    cluster.fleet("quarantine a --reason dead").exited(0);
    prometheus.await_quiet("NodekeeperSlotOverdue");
}

#[test]
fn a_step_that_its_agent_reports_as_overdue_pages() {
    let Some(cluster) = Cluster::start() else { return };
    let mut a = cluster.add_host("a");
    let controller = controller(&cluster, "");
    let Some(prometheus) = Prometheus::scraping(&controller) else { return };
    cluster.create("r", &driver("1"), json!({}));
    cluster.await_state("a", json!({"status": {"waitingCode": "step"}}));
    a.agent = None;
    let report = json!({"status": {"waitingCode": "step_overdue", "waitingFor": "\u{1b}[2J"}});
    let patch = "patch nodestate a --subresource=status --type=merge --patch-file=input";
    cluster.kubectl(patch, &report.to_string()).exited(0);

    let event = await_paged(&cluster, &controller, "StepOverdue", "a");
    assert_mentions(event["message"].as_str().unwrap(), &[r"\u{1b}[2J"]);
    prometheus.await_firing("NodekeeperStepOverdue", "a");
    a.open_gate();
    a.start_agent();
    prometheus.await_quiet("NodekeeperStepOverdue");
}

#[test]
fn a_cap_on_taints_pages_and_many_nodes_bring_few_events_and_series() {
    let Some(cluster) = Cluster::start() else { return };
    let unfit = json!({"status": {"conditions": [{"type": "nodekeeper.dev/HardwareReady", "status": "False"}]}});
    for number in 0..31 {
        cluster.add_node(&format!("n{number:02}"), unfit.clone());
    }
    let controller = controller(&cluster, "--taint-unready=1");
    await_paged(&cluster, &controller, "TaintLimit", "n01");
    let Some(prometheus) = Prometheus::scraping(&controller) else { return };
    let alert = prometheus.await_firing("NodekeeperTaintLimit", "n20");
    assert_mentions(alert["annotations"]["summary"].as_str().unwrap(), &["30 nodes"]);
    assert_eq!(prometheus.value("count(nodekeeper_controller_alert)"), Ok(20.0));
    let events = || events_with_reason(&cluster, "TaintLimit").len();
    wait_until("the Events", || events() == 20);
    assert_stays("there are no more", Duration::from_secs(2), || events() == 20);
    // A client learns of the controller's flag from the ledger.
    let ledger = "/apis/nodekeeper.dev/v1alpha1/slotledgers/slots";
    assert_eq!(cluster.api.get(ledger)["spec"]["taintLimit"], json!({"count": 1}));
}

#[test]
fn the_chart_lets_the_controller_post_events_and_a_missing_right_stops_nothing() {
    let Some(cluster) = Cluster::with_chart(&json!({})) else { return };
    let a = cluster.add_confined_host("a");
    a.open_gate();
    let controller = controller(&cluster, "--namespace=nk");
    cluster.create("r", &driver("bad"), json!({}));
    await_paged(&cluster, &controller, "RolloutHalted", "a");

    cluster.kubectl("delete rolebinding nodekeeper-events --namespace=default", "").exited(0);
    cluster.edit("r", json!({"packages": driver("1")}));
    cluster.await_complete("r");
    cluster.edit("r", json!({"packages": driver("bad")}));
    wait_until("the warning", || controller.stderr().contains("bind the role nodekeeper-events"));
    cluster.await_rollout("r", json!({"phase": "halted"}));
}

#[test]
fn every_rule_links_to_its_own_heading_of_the_runbook() {
    let Some(cluster) = Cluster::without_crds() else { return };
    let values = json!({"monitoring": {"alerts": true, "runbookUrl": "https://wiki.example/nk"}});
    let command = "template CHART --values=values --show-only=templates/monitoring.yaml";
    let rules = cluster.helm(command, &values).exited(0).stdout;
    let page = |name| fs::read_to_string(repository().join("docs").join(name)).unwrap();
    let (runbook, monitoring) = (page("runbook.md"), page("operate/monitoring.md"));
    let rules: Vec<_> = rules.split("- alert: ").skip(1).collect();
    assert_eq!(rules.len(), runbook.matches("### Nodekeeper").count());
    for rule in rules {
        let name = rule.lines().next().unwrap();
        let link = format!("runbook_url: https://wiki.example/nk#{}\n", name.to_lowercase());
        assert_mentions(rule, &[&link]);
        assert_mentions(&runbook, &[&format!("### {name}\n")]);
        assert_mentions(&monitoring, &[&format!("{}` |", name.trim_start_matches("Nodekeeper"))]);
    }
}
