//! The view behind `agent fleet why`: what one node waits for, in each Rollout.

use serde::Serialize;

use super::progress::{self, Explanation, ProgressState};
use super::queue_place::{QueuePlace, Queues};
use super::silence;
use super::startup_taint::{self, StartupTaint};
use crate::model::hold::Hold;
use crate::model::node_state::Status;
use crate::model::quarantine::Quarantine;
use crate::model::time::Moment;
use crate::model::wait::WaitCode;
use crate::planner;
use crate::planner::drain::report::LeftPod;
use crate::planner::fleet::Fleet;
use crate::planner::protocol::holders::{Holder, Phase};
use crate::planner::quarantine;
use crate::planner::reason::Reason;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report<'a> {
    pub node: &'a str,
    pub holds_slot_since: Option<Moment>,
    /// When the slot is taken back, unless the node has drained and claimed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claim_by: Option<Moment>,
    /// When a node that is rebooting counts as lost, unless it has reported.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub return_by: Option<Moment>,
    pub rollouts: Vec<Row<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold: Option<&'a Hold>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quarantine: Option<Quarantine>,
    /// The node has quarantined itself, and the fleet's cap has no room for it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub quarantine_refused: bool,
    /// Why the node will not repair the fault that it has.
    #[serde(rename = "needsPerson", skip_serializing_if = "Option::is_none")]
    pub needs_operator: Option<&'a str>,
    /// What the agent waits for while it has no job, such as Slurm.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<Explanation>,
    /// The pods that the node's drain goes on without.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub pods_left: &'a [LeftPod],
    /// When the agent last reported, if it has missed its heartbeats since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub silent_since: Option<Moment>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub startup_taint: Option<StartupTaint<'a>>,
}

#[derive(Serialize)]
pub struct Row<'a> {
    /// The name of the Rollout.
    pub name: &'a str,
    pub state: ProgressState,
    #[serde(flatten)]
    pub explanation: Explanation,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<QueuePlace>,
}

/// `None` if there is no such node, and the ledger has no record of one.
pub fn report<'a>(fleet: &'a Fleet, name: &'a str) -> Option<Report<'a>> {
    reporter(fleet)(name)
}

/// Like [`report`], for many nodes. It plans once.
pub fn reporter<'a>(fleet: &'a Fleet) -> impl FnMut(&'a str) -> Option<Report<'a>> {
    let (plan, mut queues) = (planner::plan(fleet), Queues::default());
    move |name| of(fleet, &plan, &mut queues, name)
}

fn of<'a>(
    fleet: &'a Fleet,
    plan: &planner::Plan<'a>,
    queues: &mut Queues,
    name: &'a str,
) -> Option<Report<'a>> {
    let mut rollouts = Vec::new();
    let holder = plan.holders.iter().find(|holder| holder.slot.node == name);
    for (&rollout, nodes) in &plan.progress {
        let Some(progress) = nodes.get(name) else { continue };
        let explanation = Explanation(progress::exact_reason(fleet, rollout, name, progress));
        let state = progress.state();
        let is_waiting = state == ProgressState::Waiting;
        let queue = is_waiting.then(|| queues.place(fleet, rollout, name)).flatten();
        rollouts.push(Row { name: rollout, state, explanation, queue });
    }
    let node = fleet.nodes.get(name);
    for (rollout, invalid) in &fleet.invalid {
        let is_selected = node.is_some_and(|node| invalid.selector.matches(&node.labels));
        if is_selected && !rollouts.iter().any(|row| row.name == rollout) {
            let reason =
                Reason::InvalidRollout { rollout: rollout.clone(), cause: invalid.cause.clone() };
            let explanation = Explanation(Some(reason));
            rollouts.push(Row {
                name: rollout,
                state: ProgressState::Blocked,
                explanation,
                queue: None,
            });
        }
    }
    let is_refused = fleet.states.get(name).is_some_and(|state| state.spec.quarantine_refused);
    let quarantine = quarantine::decisions(fleet, name).in_force(is_refused);
    if node.is_none() && rollouts.is_empty() && quarantine.is_none() {
        return None;
    }
    let slot = holder.map(|holder| holder.slot);
    let status = fleet.states.get(name).and_then(|state| state.status.as_ref());
    let drain = slot.and_then(|slot| fleet.drains.get(&slot.number));
    // A hold, a quarantine and a fault that needs an operator have fields of their own.
    let is_told = |reason: &Reason| {
        matches!(reason.code(), WaitCode::OnHold | WaitCode::Quarantined | WaitCode::NeedsOperator)
    };
    let silent_since = node.and_then(|node| silence::since(fleet, name, node));
    let is_idle_and_heard = |status: &&Status| status.job.is_none() && silent_since.is_none();
    let idle_wait = status.filter(is_idle_and_heard).and_then(Reason::from_agent);
    Some(Report {
        node: name,
        holds_slot_since: slot.map(|slot| slot.since),
        claim_by: holder.and_then(progress::drain_deadline),
        return_by: holder.and_then(return_by),
        rollouts,
        hold: node.and_then(|node| fleet.hold_on(name, node)),
        quarantine,
        quarantine_refused: is_refused,
        needs_operator: status.and_then(|status| status.needs_person.as_deref()),
        agent: idle_wait.filter(|reason| !is_told(reason)).map(|reason| Explanation(Some(reason))),
        pods_left: drain.map_or(&[], |drain| &drain.left),
        silent_since,
        startup_taint: node.and_then(|node| startup_taint::of(fleet, &plan.progress, name, node)),
    })
}

fn return_by(holder: &Holder) -> Option<Moment> {
    let is_rebooting = holder.phase == Phase::Working && holder.status?.awaits_reboot();
    let heard = holder.state?.heard.max(holder.slot.since);
    is_rebooting.then(|| heard.plus(holder.rollout.spec.return_within.get()))
}
