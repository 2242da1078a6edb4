//! An alert for each node whose drain, slot or step takes too long.

use std::time::Duration;

use super::alert::{Alert, AlertKind};
use crate::model::ledger::Slot;
use crate::model::period::Period;
use crate::model::time::Moment;
use crate::model::wait::WaitCode;
use crate::planner::explain::progress::{Progress, ProgressState};
use crate::planner::fleet::{Fleet, State};
use crate::planner::protocol::holders::{Holder, Phase};
use crate::planner::reason::Reason;
use crate::planner::{Plan, quarantine};
use crate::text::brief;

const DRAIN_STUCK_AFTER: Duration = Duration::from_hours(1);
/// Slurm evicts nothing, so its drain lasts as long as the longest job on the host.
const SLURM_DRAIN_STUCK_AFTER: Duration = Duration::from_hours(24);
const SLOT_OVERDUE_AFTER: Duration = Duration::from_hours(2);
/// A NodeState keeps a timeout until its next job ends, which may be for a much later Rollout.
const TIMEOUT_COUNTS_FOR: Duration = Duration::from_hours(24);

pub fn all(fleet: &Fleet, plan: &Plan) -> Vec<Alert> {
    let progress = |rollout: &str, slot: &Slot| plan.progress.get(rollout)?.get(&*slot.node);
    let of_holders = plan.holders.iter().filter_map(|holder| {
        let progress = progress(holder.rollout_name, holder.slot)?;
        lost(fleet, holder.rollout_name, holder.slot, progress)
            .or_else(|| slow_holder(fleet, holder, progress))
    });
    let of_set_aside = (fleet.ledger.set_aside.iter())
        .filter_map(|slot| lost(fleet, &slot.rollout, slot, progress(&slot.rollout, slot)?));
    let of_states = fleet.states.iter().filter_map(|(name, state)| {
        overdue_step(fleet, name, state).or_else(|| timed_out_drain(fleet, plan, name, state))
    });
    let mut alerts: Vec<_> = of_holders.chain(of_set_aside).chain(of_states).collect();
    alerts.retain(|alert| !alert.nodes.iter().any(|name| quarantine::is_by_operator(fleet, name)));
    // A node whose drain has timed out once may be stuck in its next one.
    alerts.sort_by(|left, right| (left.kind, &left.nodes).cmp(&(right.kind, &right.nodes)));
    alerts.dedup_by(|later, first| (later.kind, &later.nodes) == (first.kind, &first.nodes));
    alerts
}

fn alert(kind: AlertKind, rollout: &str, node: &str, since: Option<Moment>, what: &str) -> Alert {
    Alert {
        kind,
        rollout: Some(rollout.to_owned()),
        nodes: vec![node.to_owned()],
        since,
        message: format!("{node} {what}; `agent fleet why {node}` has the latest"),
    }
}

fn lost(fleet: &Fleet, rollout: &str, slot: &Slot, progress: &Progress) -> Option<Alert> {
    // A lost node reads as failed while it is being set aside, and until it has missed its heartbeats.
    let is_away = || {
        fleet.report(&slot.node, &slot.node_uid).is_some_and(|(state, status)| {
            status.awaits_reboot() || fleet.has_missed_heartbeats(state, status)
        })
    };
    let reason = match progress {
        Progress::Lost(reason) => reason,
        Progress::Failed(reason @ (Reason::BeingSetAside | Reason::SetAside(_))) if is_away() => {
            reason
        }
        _ => return None,
    };
    let what = format!("is not back from its slot for {rollout}: {reason}");
    Some(alert(AlertKind::SlotOverdue, rollout, &slot.node, Some(slot.since), &what))
}

fn slow_holder(fleet: &Fleet, holder: &Holder, progress: &Progress) -> Option<Alert> {
    let (reason, limits) = (progress.reason()?, &fleet.ledger.alert_after);
    let drains_itself = holder.status.is_some_and(|status| status.drains_itself);
    let is_draining = match holder.phase {
        Phase::Granted if drains_itself => true,
        Phase::Granted | Phase::Working => holder.drains() && !holder.was_drained(),
        _ => false,
    };
    let (kind, limit, verb) = if is_draining {
        let usual = if drains_itself { SLURM_DRAIN_STUCK_AFTER } else { DRAIN_STUCK_AFTER };
        (AlertKind::DrainStuck, limits.drain.map_or(usual, Period::get), "been draining")
    } else if has_own_limit(progress, drains_itself) {
        return None;
    } else {
        (AlertKind::SlotOverdue, limits.slot.map_or(SLOT_OVERDUE_AFTER, Period::get), "held a slot")
    };
    // The grant's time is that of the drain's start, and once it has ended, of its end.
    let since = holder.open_grant().map_or(holder.slot.since, |grant| grant.since);
    let is_released = holder.is_ending() && progress.state() == ProgressState::InProgress;
    if is_released || fleet.now.since(since) <= limit {
        return None;
    }
    let rollout = holder.rollout_name;
    let what = format!("has {verb} for {rollout} for over {}: {reason}", brief(limit));
    Some(alert(kind, rollout, &holder.slot.node, Some(since), &what))
}

/// A step has its own `timeout`. So has each wait of a job in Slurm, where nothing records when the
/// drain ended, and the age of the slot therefore says nothing about the job.
fn has_own_limit(progress: &Progress, drains_itself: bool) -> bool {
    let Progress::InProgress(reason) = progress else { return false };
    drains_itself || matches!(reason.code(), WaitCode::Step | WaitCode::StepOverdue)
}

fn overdue_step(fleet: &Fleet, name: &str, state: &State) -> Option<Alert> {
    let status = state.status.as_ref()?;
    if status.waiting_code != Some(WaitCode::StepOverdue) {
        return None;
    }
    let rollout = &status.job.as_ref()?.rollout;
    let what = format!(
        "has a step of {rollout} that is past its timeout: {}, as does `agent fleet abort {name}`",
        Reason::from_agent(status)?
    );
    let since = status.waiting_until.filter(|timeout| *timeout <= fleet.now);
    Some(alert(AlertKind::StepOverdue, rollout, name, since, &what))
}

/// With `drain.timeout`, no one drain lasts long, but the node may go round for ever.
fn timed_out_drain(fleet: &Fleet, plan: &Plan, name: &str, state: &State) -> Option<Alert> {
    // Only a slot that has timed out is followed by a pause.
    let displaced = state.spec.displaced.as_ref().filter(|slot| slot.not_before > slot.at)?;
    if state.status.as_ref()?.under_way || fleet.now.since(displaced.at) > TIMEOUT_COUNTS_FOR {
        return None;
    }
    let wants_slot = |progress: &Progress| match progress {
        Progress::Waiting(Reason::Stopped { .. }) => false,
        _ => matches!(progress.state(), ProgressState::Waiting | ProgressState::InProgress),
    };
    let mut rollouts = plan.progress.iter();
    let (rollout, _) = rollouts.find(|(_, nodes)| nodes.get(name).is_some_and(wants_slot))?;
    let what = format!("has lost a slot, and still needs one for {rollout}: {}", displaced.reason);
    Some(alert(AlertKind::DrainStuck, rollout, name, Some(displaced.at), &what))
}
