//! Picks the one request that is open, and keeps the queue in line with it.

use std::time::Duration;

use super::draft::{new_request, set_wait};
use super::facts::{Facts, Sentinel};
use super::repair::{
    consider_repair, faulty_parts, needing_inspection, repairable, suppress_faults,
};
use super::sentinel::consider_sentinel;
use super::settings::Repair;
use crate::job::commands;
use crate::job::journal::{FailureReason, Job, Journal, LocalState};
use crate::job::requests::{BegunRequest, NodeRequest, NodeRequests, Trigger};
use crate::job::slot_state::SlotState;
use crate::job::transition::Transition;
use crate::job::wait::WaitReason;
use crate::model::finding::Finding;
use crate::model::job_kind::JobKind;
use crate::model::quarantine::Source;
use crate::model::time::{Moment, Timer};
use crate::model::wait::WaitCode;
use crate::slot::self_test::{self, Wanted};

const DAY: Duration = Duration::from_hours(24);

/// The next change to the journal's requests, or else to their jobs.
pub fn reconcile(
    local: &LocalState,
    repair: &Repair,
    facts: &Facts,
    is_in_cluster: bool,
) -> Option<Transition> {
    if let Some(health) = facts.self_test.health
        && let Some(call_off) = self_test::yield_to_gpu_work(&local.journal, health, facts.now.wall)
    {
        return Some(call_off);
    }
    let requests = next_requests(&local.journal, repair, facts);
    if requests != local.journal.requests {
        return Some(Transition::Requests(requests.into()));
    }
    reboot_for_hardware(&local.journal).or_else(|| reconcile_queue(local, is_in_cluster))
}

/// Hands a waiting reboot to a job that has since failed at `verify`. After any other failure the node
/// may be half changed, so only a request that is made after that failure reboots it.
fn reboot_for_hardware(journal: &Journal) -> Option<Transition> {
    let command = journal.requests.reboot.as_ref()?;
    let job = journal.failed_job().filter(|job| !job.needs_retry())?;
    commands::reboot_in(job, &command.reason).ok()
}

/// What the journal's requests should be now. The order is an operator's reboot, a repair, a self-test
/// that was asked for, the sentinel, and a scheduled self-test.
fn next_requests(journal: &Journal, repair: &Repair, facts: &Facts) -> NodeRequests {
    let mut requests = journal.requests.clone();
    expire(&mut requests, repair, facts);
    if let Some(job) = journal.requested_job().filter(|job| job.has_begun()) {
        follow_job(&mut requests, job, facts);
        suppress_faults(&mut requests, true, repair, facts);
        return requests;
    }
    let last_begun = requests.last_begun;
    requests.open.take_if(|open| open.number <= last_begun || open.boot != *facts.boot);
    let is_disturbed = facts.is_settling || SlotState::of(journal).has_begun();
    suppress_faults(&mut requests, is_disturbed, repair, facts);

    let repair_request = consider_repair(&requests, repair, facts);
    requests.needs_person = repair_request.as_ref().err().cloned();
    let to_request = |wanted| self_test_request(&requests, wanted, facts);
    let asked = self_test::asked(journal, facts.now.wall).map(to_request);
    requests.open = match (&requests.reboot, repair_request) {
        (Some(command), _) => {
            Some(new_request(&requests, Trigger::Operator, &command.reason, facts))
        }
        // Someone may be working on a quarantined node, or want to see its fault.
        (None, _) if journal.quarantine.decisions.has(Source::Operator) => asked,
        (None, Ok(_)) if journal.quarantine.in_force().is_some() => asked,
        (None, Ok(Some(request))) => Some(request),
        // After an `Err` the sentinel's request only waits, which shows why the node does not reboot.
        (None, Ok(None) | Err(_)) => asked
            .or_else(|| consider_sentinel(&requests, facts))
            .or_else(|| consider_schedule(journal, facts).map(to_request)),
    };
    if let (Some(open), Some(hold)) = (&mut requests.open, &journal.hold) {
        set_wait(open, Some(&WaitReason::OnHold(hold.clone())));
    }
    requests
}

/// Forgets what a boot, a cleared sentinel or the passing of time has settled.
fn expire(requests: &mut NodeRequests, repair: &Repair, facts: &Facts) {
    requests.reboot.take_if(|command| command.boot != *facts.boot);
    if *facts.sentinel == Sentinel::Absent {
        requests.sentinel_is_spent = false;
    }
    // Time alone must not make a node try again on a fault that it has given up on.
    let has_given_up = requests.needs_person.is_some();
    requests.begun.retain_mut(|begun| {
        let counts_for = if begun.trigger == Trigger::Fault { repair.within.get() } else { DAY };
        let until = Moment(begun.at).plus(counts_for).0;
        let timer = Timer::keep(begun.timer.as_ref(), until, facts.boot, facts.now);
        has_given_up || !begun.timer.insert(timer).has_run_out(until, facts.now)
    });
}

fn self_test_request(requests: &NodeRequests, wanted: Wanted, facts: &Facts) -> NodeRequest {
    let Wanted { trigger, reason, wait } = wanted;
    let mut request = new_request(requests, trigger, &reason, facts);
    set_wait(&mut request, wait.as_ref());
    request
}

fn consider_schedule(journal: &Journal, facts: &Facts) -> Option<Wanted> {
    let may_test = facts.forbidden.is_none() && !facts.is_settling;
    let every = facts.self_test.every.filter(|_| may_test)?;
    self_test::scheduled(journal, every, facts.self_test.health, facts.now.wall)
}

/// Counts a request whose job has begun, and turns a failed reset into a reboot. The count is on
/// disk before the job's first step, because the engine reconciles before each move.
fn follow_job(requests: &mut NodeRequests, job: &Job, facts: &Facts) {
    let Some(open) = &mut requests.open else { return };
    // Self-tests have no limit to count towards.
    if open.kind().is_self_test() {
        requests.last_begun = requests.last_begun.max(open.number);
        return;
    }
    if open.number > requests.last_begun {
        requests.last_begun = open.number;
        requests.sentinel_is_spent |= open.trigger == Trigger::Sentinel;
        let (trigger, reason) = (open.trigger, open.reason.clone());
        let parts = faulty_parts(&open.faults, facts.parts).unwrap_or_default();
        let at = facts.now.wall;
        requests.begun.push(BegunRequest { trigger, at, reason, timer: None, parts });
    }
    let (Some(failure), Some(findings)) = (job.failure(), facts.findings) else { return };
    if job.awaits_decision() || job.has_failed_self_test() || needing_inspection(findings).is_some()
    {
        return;
    }
    // A reboot wipes the kernel log. So after a failed `verify` it follows the reset only if a GPU
    // that was reset still has a fault.
    let is_unrepaired = |fault: &&Finding| open.faults.iter().any(|old| old.device == fault.device);
    if failure.reason != FailureReason::Hardware || repairable(findings).iter().any(is_unrepaired) {
        open.reset = None;
    }
}

/// Withdraws or drops the job of a request that has ended, and queues the job of one that is due. In
/// a cluster nothing is queued here, because the controller's grant starts the job.
pub fn reconcile_queue(local: &LocalState, is_in_cluster: bool) -> Option<Transition> {
    let journal = &local.journal;
    let wanted = journal.requests.due().and_then(NodeRequest::rollout);
    let is_wanted = |revision| local.documents.get(&revision).map(AsRef::as_ref) == wanted.as_ref();
    let queued =
        journal.queue.iter().find(|entry| JobKind::of(&entry.rollout).is_requested_by_node());
    match (queued, journal.requested_job()) {
        (Some(entry), _) if is_wanted(entry.revision) => None,
        (Some(entry), _) => Some(Transition::Withdraw(entry.revision)),
        (None, Some(job)) if is_wanted(job.revision) => None,
        (None, Some(job)) if !job.has_begun() => Some(Transition::Drop),
        (None, _) if is_in_cluster => None,
        (None, _) => wanted.map(|rollout| Transition::EnqueueRequested(rollout.into())),
    }
}

/// What a node with no job is waiting for before it can repair or reboot itself.
pub fn idle_reason(journal: &Journal, sentinel: &Sentinel) -> Option<WaitReason> {
    let requests = &journal.requests;
    if let Some(open) = &requests.open {
        let text = open.waits_for.clone()?;
        return Some(match &journal.hold {
            Some(hold) => WaitReason::OnHold(hold.clone()),
            None => WaitReason::Recorded {
                code: open.wait_code.unwrap_or(WaitCode::Other),
                text,
                until: open.wait_until,
            },
        });
    }
    if journal.quarantine.decisions.has(Source::Operator) {
        return None;
    }
    if let Some(cause) = requests.needs_person.clone() {
        return Some(WaitReason::NeedsOperator { cause });
    }
    match sentinel {
        Sentinel::Present(description) if requests.sentinel_is_spent => {
            Some(WaitReason::SentinelStuck { sentinel: description.clone() })
        }
        Sentinel::Unreadable(cause) => {
            Some(WaitReason::SentinelUnreadable { cause: cause.clone() })
        }
        _ => None,
    }
}
