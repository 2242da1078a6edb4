//! Which nodes of the queue are granted a slot now.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::queue::{Queue, QueueEntry};
use super::scheduler::Scheduler;
use super::stops::Start;
use super::{admission, batches};
use crate::model::ledger::Batch;
use crate::model::node_state::{JobState, Status};
use crate::planner::fleet::{Fleet, Node};
use crate::planner::protocol::ledger::Draft;
use crate::planner::protocol::limits::Limits;
use crate::planner::reason::Reason;
use crate::planner::validated::ValidRollout;

/// How long a node keeps its place in the queue while it prepares. Without this, the quickest agent
/// would go first, and not the idlest node.
const PLACE_KEPT_FOR: Duration = Duration::from_secs(10);

/// Why each node of the queue was not granted a slot.
pub type WaitReasons<'a> = BTreeMap<&'a str, Reason>;

/// Adds slots to `draft`, in the queue's order, and fills in `wait_reasons` if it is given.
///
/// A node that is admitted gets a slot if its agent has asked for one. If it is still preparing, room
/// is reserved for it instead, so that a node behind it does not take its place.
pub fn grant<'a>(
    scheduler: &Scheduler<'a, '_>,
    queue: &Queue,
    draft: &mut Draft<'a>,
    mut wait_reasons: Option<&mut WaitReasons<'a>>,
) {
    let context = &scheduler.context;
    let fleet = context.fleet;
    // These also count the nodes that only have room reserved, which the ledger's batches do not.
    let mut reserved_batches = draft.ledger().batches.clone();
    let mut admitted = BTreeSet::new();
    let mut has_reserved = false;
    for entry in &queue.entries {
        let Some((name, node)) = fleet.nodes.get_key_value(&entry.node) else { continue };
        let rollout = fleet.rollout_or_stand_in(&entry.rollout);
        let limits = draft.limits();
        // When nobody asks for the reasons, most of the queue ends here, at little cost.
        if wait_reasons.is_none()
            && (limits.is_exhausted(&rollout) || limits.reached(&rollout, name, node).is_some())
        {
            continue;
        }
        let Some((_, status)) = fleet.report(name, &node.uid) else { continue };
        let is_request = !status.under_way && status.requested() == Some(rollout.name());
        // A cached queue may be older than a grant, or than the end of a job. A node with a request
        // may also have a second entry, for a Rollout.
        let is_due = status.under_way || is_request || rollout.has_work_on(&node.labels, status);
        if !is_due || context.holder(name, node).is_some() || admitted.contains(name) {
            continue;
        }

        let start = Start::of(status);
        if let Some(reason) =
            wait_reason(scheduler, limits, &reserved_batches, &rollout, name, node, start)
        {
            if !is_request && let Some(wait_reasons) = &mut wait_reasons {
                let reason = if has_reserved { Reason::BehindPreparingNode } else { reason };
                wait_reasons.insert(name, reason);
            }
            continue;
        }
        if !entry.is_provisional
            && let Some(asked_for) = slot_asked_for(&rollout, status)
        {
            if !draft.grant(asked_for, name, node) {
                continue;
            }
            if start == Start::NewJob {
                batches::add_member(fleet, draft.batches_mut(), &rollout, name, node, status);
            }
        } else if keeps_place(fleet, queue, entry)
            && let Some(rollout) = fleet.rollout(&entry.rollout)
        {
            draft.reserve(rollout.name(), name, node);
            has_reserved = true;
        } else {
            continue;
        }
        admitted.insert(name);
        if start == Start::NewJob {
            batches::add_member(fleet, &mut reserved_batches, &rollout, name, node, status);
        }
    }
}

/// Why the node is not granted a slot: it is blocked, or there is no room.
pub fn wait_reason<'a>(
    scheduler: &Scheduler<'a, '_>,
    limits: &Limits<'a>,
    batches: &[Batch],
    rollout: &ValidRollout,
    name: &str,
    node: &'a Node,
    start: Start,
) -> Option<Reason> {
    if let Some(reason) = scheduler.blocked_reason(rollout, name, node, start) {
        return Some(reason);
    }
    let batches = match start {
        Start::NewJob => batches,
        Start::Recovery => &[],
    };
    if let Err(no_room) = admission::check(limits, batches, rollout, name, node) {
        return Some(no_room.reason());
    }
    scheduler.stops.awaited_report(rollout).filter(|_| start == Start::NewJob)
}

/// The name of `rollout`, if the agent asks for a slot to run it.
fn slot_asked_for<'a>(rollout: &ValidRollout, status: &'a Status) -> Option<&'a str> {
    // For a job that has begun, the agent sees to it that a new slot runs the current document.
    if let Some(job) = status.job_in(JobState::NeedsSlot)
        && job.rollout == rollout.name()
        && (status.under_way || rollout.is_current(job))
    {
        return Some(&job.rollout);
    }
    status.requested().filter(|requested| !status.under_way && *requested == rollout.name())
}

/// Whether the nodes behind `entry` must still wait for it. If its work never reaches it, they wait
/// only until some other node has had its own work for that long.
fn keeps_place(fleet: &Fleet, queue: &Queue, entry: &QueueEntry) -> bool {
    // A count of pods always ends, if only by its deadline.
    if entry.is_provisional {
        return true;
    }
    if let Some(elapsed) = time_since_delivery(fleet, entry) {
        return elapsed < PLACE_KEPT_FOR;
    }
    let mut others = queue.entries.iter().filter_map(|other| time_since_delivery(fleet, other));
    others.all(|elapsed| elapsed < PLACE_KEPT_FOR)
}

fn time_since_delivery(fleet: &Fleet, entry: &QueueEntry) -> Option<Duration> {
    let work = fleet.rollout(&entry.rollout)?.delivered_to(&fleet.states.get(&entry.node)?.spec)?;
    (!work.held).then(|| fleet.now.since(work.since))
}
