//! Brings the journal's grant, requests and queue in line with the assignment, one change at a time.

use std::sync::Arc;

use super::assignment::{Assignment, has_closed};
use crate::job::done;
use crate::job::journal::{Grant, GrantState, Job, LocalState};
use crate::job::slot_state::SlotState;
use crate::job::transition::Transition;
use crate::model::ledger::UNKNOWN_ROLLOUT;
use crate::model::names::Name;
use crate::model::rollout::{Rollout, Verify};
use crate::slot::self_test;

/// The next change that brings the journal in line with the NodeState.
pub fn reconcile(local: &LocalState, assignment: &Assignment) -> Option<Transition> {
    if let Some(state) = assignment.quarantine_news(local) {
        return Some(Transition::Quarantine(state.into()));
    }
    if !assignment.is_addressed {
        return None;
    }
    if assignment.shows_lost_journal(local) {
        return journal_lost(assignment);
    }
    if let Some(grant) = reconcile_grant(local, assignment) {
        return Some(Transition::Grant(grant));
    }
    let handled = local.journal.retry_request;
    if let Some(number) =
        assignment.abandon.filter(|number| Some(*number) > assignment.retry.max(handled))
    {
        return Some(Transition::AbandonRequest(number, assignment.author_of(number)));
    }
    if let Some(number) = assignment.retry.filter(|number| Some(*number) > handled) {
        return Some(Transition::RetryRequest(number, assignment.author_of(number)));
    }
    let answered = assignment.reported.self_test.as_ref().map_or(0, |status| status.answered);
    self_test::follow_cluster(&local.journal, assignment.self_test.as_deref(), answered)
        .or_else(|| reconcile_queue(local, assignment))
}

fn journal_lost(assignment: &Assignment) -> Option<Transition> {
    let name = match (&assignment.reported.job, &assignment.grant) {
        (Some(job), _) => &job.rollout,
        (None, Some(grant)) => &grant.rollout,
        (None, None) => UNKNOWN_ROLLOUT,
    };
    let name = Name::try_from(name.to_owned()).ok()?;
    let rollout = match assignment.work.iter().find(|assigned| assigned.rollout.name == name) {
        Some(assigned) => Arc::clone(&assigned.rollout),
        None => Arc::new(Rollout::empty(name, Verify::Hardware)),
    };
    Some(Transition::JournalLost {
        rollout,
        grant: assignment.reported.claim,
        retry_request: assignment.retry.max(assignment.abandon),
    })
}

fn reconcile_grant(local: &LocalState, assignment: &Assignment) -> Option<Grant> {
    let power_cycles = assignment.grant.as_ref().is_some_and(|grant| grant.power_cycles);
    let grant = |number, state| Some(Grant { number, state, power_cycles });
    let is_taken_back = |number| {
        assignment.closed >= number
            || assignment.grant.as_ref().is_some_and(|new| new.number > number)
    };
    match SlotState::of(&local.journal) {
        SlotState::Free | SlotState::HeldAlone => {
            grant(assignment.claimable(local)?, GrantState::Wanted)
        }
        SlotState::Released(last) | SlotState::SetAside(last) => {
            let offered = assignment.claimable(local).filter(|offered| *offered > last)?;
            grant(offered, GrantState::Wanted)
        }
        SlotState::Claiming(number)
        | SlotState::Reclaiming(number)
        | SlotState::Claimed(number)
        | SlotState::Held(number)
            if is_taken_back(number) =>
        {
            grant(number, GrantState::Closed)
        }
        SlotState::Claiming(number) | SlotState::Reclaiming(number)
            if assignment.reported.claim == number =>
        {
            grant(number, GrantState::Claimed)
        }
        SlotState::Claimed(number) if local.journal.is_idle() => grant(number, GrantState::Closed),
        SlotState::Claiming(_)
        | SlotState::Reclaiming(_)
        | SlotState::Claimed(_)
        | SlotState::Held(_) => None,
    }
}

/// The Rollout of the node's own request, once the controller has granted it a slot. Before that it
/// is not a job, so a request that is never granted cannot keep a Rollout from fixing the node.
fn granted_request(local: &LocalState, assignment: &Assignment) -> Option<Arc<Rollout>> {
    let journal = &local.journal;
    let request = journal.requests.due()?;
    let is_granted = (assignment.grant.as_ref())
        .is_some_and(|grant| grant.rollout == request.name() && !has_closed(local, grant.number));
    if !is_granted && !journal.requested_job().is_some_and(Job::has_begun) {
        return None;
    }
    request.rollout().map(Arc::new)
}

/// Keeps the queue to the one document that should run next, and drops a job that has not begun and
/// is no longer wanted.
fn reconcile_queue(local: &LocalState, assignment: &Assignment) -> Option<Transition> {
    struct Candidate<'a> {
        rollout: &'a Arc<Rollout>,
        held: bool,
    }
    let journal = &local.journal;
    let request = granted_request(local, assignment);
    let awaits_decision = journal.job.as_ref().is_some_and(Job::awaits_decision);
    // A granted request takes the place of all other work. It is no operator's answer, so a node that
    // loses its journal at each boot cannot repair itself in a loop.
    let candidates: Vec<_> = match &request {
        Some(rollout) => vec![Candidate { rollout, held: awaits_decision }],
        None => assignment
            .work
            .iter()
            .map(|assigned| Candidate {
                rollout: &assigned.rollout,
                held: assigned.held
                    || assigned.awaits_release(local)
                    || (assigned.predates_failure && awaits_decision),
            })
            .collect(),
    };
    let startable = || {
        candidates
            .iter()
            .filter(|candidate| !candidate.held && !done::is_done(local, candidate.rollout))
            .map(|candidate| candidate.rollout)
    };
    let wanted = match &journal.job {
        None => startable().next(),
        Some(job) => {
            let document = local.documents.get(&job.revision);
            let successor = assignment.edit_for_new_slot(local).or_else(|| {
                startable().find(|rollout| Some(*rollout) != document && job.overlaps(rollout))
            });
            let is_edited = successor.is_some_and(|rollout| rollout.name == job.rollout);
            // A held job gives way to other work, unless it has failed: a failure stays visible for
            // as long as its Rollout asks for the same thing.
            let is_still_wanted = candidates
                .iter()
                .find(|candidate| Some(candidate.rollout) == document)
                .is_some_and(|own| {
                    !own.held || job.failure().is_some() || startable().next().is_none()
                });
            let slot = SlotState::of(journal);
            let is_committed = slot.has_begun() || slot.is_held() || job.running.is_some();
            if !is_still_wanted && !is_edited && !is_committed {
                return Some(Transition::Drop);
            }
            successor
        }
    };
    match journal.queue.first() {
        Some(queued) if local.documents.get(&queued.revision) == wanted => None,
        Some(queued) => Some(Transition::Withdraw(queued.revision)),
        None => wanted.map(|rollout| Transition::Enqueue(Arc::clone(rollout))),
    }
}
