//! The taints that follow a node's readiness: our not-ready taint, and the start-up taint.
//!
//! Both are off unless the controller's flags ask for them, except that a node that has given up
//! repairing itself is tainted in any case.

use super::cap::{Cap, is_tainted};
use super::explain::progress::{FleetProgress, Progress};
use super::fleet::{Fleet, Node};
use super::new_nodes::{self, SelfTestState};
use super::quarantine;
use super::reason::Reason;
use super::taints::{NOT_READY_TAINT, Taint};
use super::writes::Write;
use crate::model::finding::Verdict;
use crate::model::job_kind::JobKind;
use crate::model::selection::Effect;

/// An object that `planned` already changes is left for the next plan, since only one compare-and-swap
/// on it could succeed.
pub fn writes<'a>(
    fleet: &'a Fleet,
    mut cap: Cap<'a>,
    progress: &FleetProgress,
    planned: &[Write],
) -> Vec<Write> {
    let mut writes = Vec::new();
    for (name, node) in &fleet.nodes {
        if node.taints.is_empty() && node.hardware != Some(Verdict::NotReady) {
            continue;
        }
        let mut taints = node.taints.clone();
        let is_ready = node.hardware == Some(Verdict::Ready);
        // The verdict `unknown` neither adds the taint nor removes it.
        if is_ready || !may_taint(fleet, name, node) {
            taints.retain(|taint| taint.key != NOT_READY_TAINT);
        } else if node.hardware == Some(Verdict::NotReady)
            && !is_tainted(node)
            && cap.try_count(name)
        {
            let key = NOT_READY_TAINT.into();
            taints.push(Taint { key, effect: Effect::NoSchedule, ..Taint::default() });
        }
        if new_nodes::has_startup_taint(fleet, node) && unfit(fleet, progress, name, node).is_none()
        {
            match new_nodes::self_test_state(fleet, name, node) {
                SelfTestState::Satisfied => {
                    taints.retain(|taint| Some(&taint.key) != fleet.tainting.startup_key.as_ref());
                }
                SelfTestState::Unasked(ask)
                    if !planned.iter().any(|write| changes_state(write, name)) =>
                {
                    writes.push(ask);
                }
                SelfTestState::Unasked(_) | SelfTestState::Awaited => {}
            }
        }
        if taints != node.taints && !planned.iter().any(|write| changes_node(write, name)) {
            writes.push(Write::Taints { node: name.clone(), taints });
        }
    }
    writes
}

pub fn may_taint(fleet: &Fleet, name: &str, node: &Node) -> bool {
    fleet.tainting.unready_cap.is_some()
        || fleet.report(name, &node.uid).is_some_and(|(_, status)| status.needs_person.is_some())
}

/// Why a new node is not fit for work yet, apart from its self-test.
pub enum Unfit<'a> {
    /// Its verdict is not `ready`.
    Hardware,
    /// It has skipped its Rollouts, and must catch up before it takes work.
    Quarantined,
    /// It has not done this Rollout.
    Work(&'a str),
}

pub fn unfit<'a>(
    fleet: &Fleet,
    progress: &FleetProgress<'a>,
    name: &str,
    node: &Node,
) -> Option<Unfit<'a>> {
    if node.hardware != Some(Verdict::Ready) {
        Some(Unfit::Hardware)
    } else if quarantine::in_force(fleet, name, node).is_some() {
        Some(Unfit::Quarantined)
    } else {
        work_left(progress, name).map(Unfit::Work)
    }
}

/// A scheduled self-test is no work that the node must do first. A Rollout that has skipped it for a
/// cordon is, or pods would land on it as soon as that was lifted.
fn work_left<'a>(progress: &FleetProgress<'a>, name: &str) -> Option<&'a str> {
    let is_left = |progress: &Progress| match progress {
        Progress::Ignored(reason) => matches!(reason, Reason::Cordoned { .. }),
        other => *other != Progress::Done,
    };
    let mut work =
        progress.iter().filter(|(name, _)| JobKind::of(name) != JobKind::ScheduledSelfTest);
    work.find(|(_, nodes)| nodes.get(name).is_some_and(is_left)).map(|(rollout, _)| *rollout)
}

fn changes_node(write: &Write, name: &str) -> bool {
    matches!(write, Write::Cordon { node, .. } | Write::Silent { node } if node == name)
}

fn changes_state(write: &Write, name: &str) -> bool {
    matches!(write, Write::Spec { node, .. } if node == name)
}
