//! An alert for each fleet-wide cap that is reached.

use super::alert::{Alert, AlertKind};
use crate::model::command::NODES_NAMED;
use crate::model::node_state::Status;
use crate::model::power_cycle::Blocked;
use crate::planner::fleet::{Fleet, State};
use crate::planner::schedule::requests;
use crate::planner::{Plan, power, quarantine, refused_taints};
use crate::text::first_few;

const ADVICE: &str = "look for a common cause with `agent fleet faults`, and make room with \
                      `agent fleet quarantine NODE --reason TEXT`";

pub fn reached(fleet: &Fleet, plan: &Plan) -> impl Iterator<Item = Alert> {
    let refused = |kind, nodes, what: &str| alert(kind, nodes, what, ADVICE);
    let reporting = |test: fn(&Status) -> bool| {
        nodes_where(fleet, |state| state.status.as_ref().is_some_and(test))
    };
    let repairs = plan.repair_stop.as_ref().and_then(|stop| {
        refused(AlertKind::RepairsStopped, reporting(requests::has_repair), &stop.to_string())
    });
    let self_tests = plan.self_test_stop.as_ref().and_then(|stop| {
        let failed = reporting(Status::has_failed_self_test);
        refused(AlertKind::SelfTestsStopped, failed, &stop.to_string())
    });
    let taints = refused(
        AlertKind::TaintLimit,
        refused_taints::all(fleet),
        "the cap on taints is reached, so nodes whose hardware is not ready still take pods",
    );
    let quarantines = refused(
        AlertKind::QuarantineLimit,
        nodes_where(fleet, |state| state.spec.quarantine_refused),
        "the cap on quarantines is reached, so nodes that have quarantined themselves stay in service",
    );
    let slurm_drains = refused(
        AlertKind::SlurmDrainLimit,
        nodes_where(fleet, |state| state.spec.refused_drain_until() > Some(fleet.now)),
        "--slurm-drain-limit is reached, so faulty hosts may not drain themselves in Slurm",
    );
    [repairs, self_tests, taints, quarantines, slurm_drains, power_cycles(fleet)]
        .into_iter()
        .flatten()
}

/// Names the nodes that wait for a power cycle, or else those that have used the limit up.
fn power_cycles(fleet: &Fleet) -> Option<Alert> {
    let cycles = &fleet.ledger.power_cycles;
    let waiting = cycles.blocked.iter().filter(|(_, cause)| **cause == Blocked::Limit);
    let mut nodes: Vec<_> = waiting.map(|(name, _)| name.as_str()).collect();
    let mut what = "maxPerHour is reached, so silent nodes wait for their power cycles";
    if nodes.is_empty() && power::is_at_limit(fleet) {
        nodes.extend(cycles.recent.iter().map(|cycle| cycle.node.as_str()));
        what = "maxPerHour is reached by the recent power cycles";
    }
    let advice = "look in `agent fleet slots` for a Rollout that keeps nodes from booting";
    let since = cycles.recent.iter().map(|cycle| cycle.at).max();
    Some(Alert { since, ..alert(AlertKind::PowerCycleLimit, nodes, what, advice)? })
}

/// An operator who has quarantined a node knows of its trouble, so it is left out.
fn nodes_where(fleet: &Fleet, test: impl Fn(&State) -> bool) -> Vec<&str> {
    let matching = fleet.states.iter().filter(|(_, state)| test(state));
    let names = matching.map(|(name, _)| name.as_str());
    names.filter(|name| !quarantine::is_by_operator(fleet, name)).collect()
}

fn alert(kind: AlertKind, mut nodes: Vec<&str>, what: &str, advice: &str) -> Option<Alert> {
    if nodes.is_empty() {
        return None;
    }
    nodes.sort_unstable();
    nodes.dedup();
    let message = format!("{what} ({}); {advice}", first_few(nodes.iter(), NODES_NAMED));
    let nodes = nodes.into_iter().map(String::from).collect();
    Some(Alert { kind, rollout: None, nodes, since: None, message })
}
