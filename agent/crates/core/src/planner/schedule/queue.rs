//! The front of the queue: the nodes that are next to be granted a slot.
//!
//! Only these nodes are given their Rollout. They prepare while the nodes before them work, and a
//! large document is never in every NodeState at once.

use std::collections::BTreeMap;
use std::time::Duration;

use super::batches::Backlog;
use super::order::{self, Candidate};
use super::scheduler::Scheduler;
use super::{admission, requests};
use crate::model::job_kind::JobKind;
use crate::model::node_state::{JobState, Status};
use crate::model::time::Moment;
use crate::planner::canaries;
use crate::planner::fleet::{Fleet, Node, State};
use crate::planner::protocol::limits::Limits;
use crate::planner::validated::{CompartmentIndex, ValidRollout};
use crate::planner::windows::Opening;

/// The queue holds the nodes that fit now, and then this many more fillings of the limits.
const WAVES_AHEAD: usize = 2;
/// With a small budget, more waves are added until the queue has this many nodes.
const MIN_LENGTH: usize = 16;
/// The most bytes of one Rollout's document, in all NodeStates together.
const MAX_BYTES_DELIVERED: usize = 64 << 20;
const TAKE_UP_TIMEOUT: Duration = Duration::from_secs(30);
const PREPARE_TIMEOUT: Duration = Duration::from_mins(5);

pub struct Queue {
    /// In the order in which they are to be granted slots.
    pub entries: Vec<QueueEntry>,
    /// The index in `entries` of the Rollout that each node is to prepare.
    index_by_node: BTreeMap<String, usize>,
    /// The compartments that have a node that could go, each with the name of its Rollout.
    backlogs: BTreeMap<(String, CompartmentIndex), Backlog>,
}

pub struct QueueEntry {
    pub node: String,
    pub rollout: String,
    pub may_drain: bool,
    /// The node's place was chosen before its pods had been counted, and may still change.
    pub is_provisional: bool,
}

impl QueueEntry {
    /// An entry whose place does not depend on the node's pods.
    fn fixed(node: &str, rollout: &str) -> Self {
        let (node, rollout) = (node.to_owned(), rollout.to_owned());
        Self { node, rollout, may_drain: false, is_provisional: false }
    }

    fn of_candidate(fleet: &Fleet, candidate: &Candidate) -> Self {
        let may_drain = candidate.rollout.may_drain();
        let is_uncounted =
            fleet.pods.as_ref().is_some_and(|pods| !pods.contains_key(candidate.name));
        Self {
            may_drain,
            is_provisional: may_drain && is_uncounted,
            ..Self::fixed(candidate.name, candidate.rollout.name())
        }
    }
}

impl Queue {
    /// Nodes that are recovering come first, since they are out of service already. Repairs follow,
    /// and then Rollouts. Requested reboots and self-tests are last, because a Rollout may bring them.
    pub fn new(scheduler: &Scheduler) -> Self {
        let context = &scheduler.context;
        let fleet = context.fleet;
        let mut entries = Vec::new();
        let mut candidates = Vec::new();
        for (name, node) in &fleet.nodes {
            let Some((state, status)) = fleet.report(name, &node.uid) else { continue };
            if context.holder(name, node).is_some() {
                continue;
            }
            if status.under_way {
                if let Some(job) = status.job_in(JobState::NeedsSlot) {
                    entries.push(QueueEntry::fixed(name, &job.rollout));
                }
            } else if let Some(rollout) = next_rollout(scheduler, name, node, state, status) {
                candidates.push(Candidate { rollout, name, node, state, status });
            }
        }
        order::sort(scheduler, &mut candidates);

        let requests = requests::waiting(context);
        let requested = |kind: JobKind| {
            let of_kind = requests.iter().filter(move |request| request.kind() == kind);
            of_kind.map(|request| QueueEntry::fixed(request.name, request.rollout))
        };
        entries.extend(requested(JobKind::Repair));
        let front = front(scheduler, &candidates);
        entries.extend(front.into_iter().map(|next| QueueEntry::of_candidate(fleet, next)));
        // These are not indexed, so that they do not hide their node's entry for a Rollout.
        let index_by_node = entries.iter().map(|entry| entry.node.clone()).zip(0..).collect();
        for kind in [JobKind::Reboot, JobKind::SelfTest, JobKind::ScheduledSelfTest] {
            entries.extend(requested(kind));
        }
        Self { entries, index_by_node, backlogs: backlogs(&candidates) }
    }

    /// Whether the node is to prepare this Rollout.
    pub fn contains(&self, node: &str, rollout: &ValidRollout) -> bool {
        let entry = self.index_by_node.get(node).and_then(|index| self.entries.get(*index));
        entry.is_some_and(|entry| entry.rollout == rollout.name())
    }

    pub fn backlog(&self, rollout: &ValidRollout, compartment: CompartmentIndex) -> Backlog {
        let key = (rollout.name().to_owned(), compartment);
        self.backlogs.get(&key).copied().unwrap_or(Backlog::Empty)
    }
}

/// A node works on its Rollouts one at a time, so a failed `prepare` holds up all of them.
fn next_rollout<'a>(
    scheduler: &Scheduler<'a, '_>,
    name: &str,
    node: &Node,
    state: &State,
    status: &Status,
) -> Option<&'a ValidRollout> {
    let now = scheduler.context.fleet.now;
    if state.backoff(now).is_some() || status.job_in(JobState::Failed).is_some() {
        return None;
    }
    let mut rollouts = scheduler.by_priority.iter().copied();
    rollouts.find(|rollout| scheduler.is_runnable(rollout, name, node, status))
}

fn backlogs(candidates: &[Candidate]) -> BTreeMap<(String, CompartmentIndex), Backlog> {
    // Duplicates go before the names are copied, since every node of the fleet may be a candidate.
    let mut distinct = BTreeMap::new();
    for Candidate { rollout, node, status, .. } in candidates {
        let own = if rollout.rolls_back(status) { Backlog::Rollback } else { Backlog::Ordinary };
        let key = (rollout.name(), rollout.compartment_of(&node.labels));
        let backlog = distinct.entry(key).or_insert(own);
        *backlog = own.max(*backlog);
    }
    let owned = |((rollout, compartment), backlog): ((&str, _), _)| {
        ((rollout.to_owned(), compartment), backlog)
    };
    distinct.into_iter().map(owned).collect()
}

/// The candidates that are to prepare, in their order. A node that has its Rollout keeps it.
///
/// The first few candidates may all be behind a full domain or a closed window. So this fills the
/// limits wave by wave, as the grants will, and picks the nodes that really can go next.
fn front<'a, 'c>(
    scheduler: &Scheduler<'a, '_>,
    candidates: &'c [Candidate<'a>],
) -> Vec<&'c Candidate<'a>> {
    let context = &scheduler.context;
    // To have prepared for earlier packages does not make a node a canary.
    let was_picked = |candidate: &Candidate| {
        let &Candidate { rollout, name, node, state, .. } = candidate;
        if scheduler.must_be_canary(rollout, name, node) {
            rollout.delivered_to(&state.spec).is_some()
        } else {
            candidate.has_work()
        }
    };
    let mut is_picked: Vec<_> = candidates.iter().map(was_picked).collect();
    let mut delivered = bytes_delivered(scheduler, candidates);
    let mut waiting: Vec<_> = candidates.iter().zip(&mut is_picked).collect();
    waiting.retain(|(candidate, _)| !is_stalled(candidate, context.fleet.now));
    let total = waiting.len();

    let mut batches = scheduler.batches.clone();
    let mut later_limits = Limits::empty(context);
    for wave in 0.. {
        if wave == WAVES_AHEAD {
            // The nodes that can go soon are picked. The rest prepare for a later batch or window.
            batches.retain(|batch| batch.compartment() == Some(canaries::COMPARTMENT));
            later_limits.set_openings(std::iter::repeat(Opening::Always));
        }
        let mut limits = if wave == 0 { Limits::current(context) } else { later_limits.clone() };
        let before = waiting.len();
        waiting.retain_mut(|(candidate, is_picked)| {
            if !admission::try_admit(&mut limits, &mut batches, candidate) {
                return true;
            }
            let bytes = delivered.entry(candidate.rollout.name()).or_default();
            if !**is_picked && *bytes < MAX_BYTES_DELIVERED {
                **is_picked = true;
                *bytes += candidate.rollout.document_bytes();
            }
            false
        });
        let has_enough = total - waiting.len() >= MIN_LENGTH;
        if wave >= WAVES_AHEAD && (has_enough || waiting.len() == before) {
            break;
        }
    }
    let picked = candidates.iter().zip(is_picked).filter(|(_, is_picked)| *is_picked);
    picked.map(|(candidate, _)| candidate).collect()
}

/// How many bytes of each Rollout's document are in NodeStates now.
fn bytes_delivered<'a>(
    scheduler: &Scheduler<'a, '_>,
    candidates: &[Candidate<'a>],
) -> BTreeMap<&'a str, usize> {
    let context = &scheduler.context;
    let preparing = candidates.iter().filter(|candidate| candidate.has_work());
    let holding = context.holders().filter_map(|holder| context.fleet.rollout(holder.rollout_name));
    let mut bytes = BTreeMap::new();
    for rollout in preparing.map(|candidate| candidate.rollout).chain(holding) {
        *bytes.entry(rollout.name()).or_default() += rollout.document_bytes();
    }
    bytes
}

/// Whether the node was given its Rollout long ago and has not asked for a slot. Another node is
/// then picked as well.
fn is_stalled(candidate: &Candidate, now: Moment) -> bool {
    let &Candidate { rollout, state, status, .. } = candidate;
    let timeout = match rollout.current_job(status) {
        Some(job) if job.state == JobState::NeedsSlot => return false,
        Some(_) => PREPARE_TIMEOUT,
        None => TAKE_UP_TIMEOUT,
    };
    rollout.delivered_to(&state.spec).is_some_and(|work| now.since(work.since) > timeout)
}
