//! The agent's half of the slot protocol. `planner::protocol` is the controller's half.
//!
//! A claim has three steps, so that a crash between any two loses nothing:
//!
//! 1. The journal records that the grant is wanted.
//! 2. The agent writes the grant's number to its NodeState, by compare-and-swap. The controller
//!    withdraws a grant by writing the same object, so only one of the two can win.
//! 3. Once the NodeState shows the claim, the journal records the grant as claimed.

use std::sync::Arc;

use super::self_test;
use crate::job::done;
use crate::job::journal::{Grant, GrantState, Job, LocalState, Task, Work};
use crate::job::quarantine;
use crate::job::quarantine_state::QuarantineState;
use crate::job::slot_state::{self, SlotState};
use crate::job::transition::Transition;
use crate::job::wait::WaitReason;
use crate::model::author::Author;
use crate::model::job_kind::JobKind;
use crate::model::ledger::UNKNOWN_ROLLOUT;
use crate::model::link::Contact;
use crate::model::names::Name;
use crate::model::node_state::{self, Requested, Spec, Status};
use crate::model::package::Stage;
use crate::model::quarantine::{Decisions, Source};
use crate::model::rollout::{Rollout, Verify};
use crate::model::self_test::SelfTestRequest;
use crate::model::time::Moment;

/// What this node's NodeState says, without whatever was meant for an earlier Node of this name.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Assignment {
    /// False until the controller has written the spec for this Node.
    is_addressed: bool,
    work: Vec<AssignedRollout>,
    /// A Rollout in the spec that this agent cannot parse.
    pub unreadable: Option<String>,
    pub grant: Option<node_state::Grant>,
    /// No grant up to this number may be claimed or kept.
    closed: u64,
    retry: Option<u64>,
    abandon: Option<u64>,
    requested: Option<Requested>,
    self_test: Option<Box<SelfTestRequest>>,
    /// From the spec and the status together.
    pub quarantine: Decisions,
    is_quarantine_refused: bool,
    pub fault_drain: Option<node_state::FaultDrain>,
    /// The status as it is stored, which an earlier agent may have written.
    pub reported: Status,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub(super) struct AssignedRollout {
    pub id: String,
    rollout: Arc<Rollout>,
    /// The controller does not let the node start on it now.
    held: bool,
    /// The node had this before its job failed, so it is no answer to the failure.
    predates_failure: bool,
    include_quarantined: bool,
    skip_cordoned: bool,
}

impl AssignedRollout {
    /// The controller holds such a Rollout too, but may not have heard of the quarantine yet.
    fn awaits_release(&self, local: &LocalState) -> bool {
        !self.include_quarantined
            && local.journal.quarantine.in_force().is_some()
            && !SlotState::of(&local.journal).has_begun()
    }
}

impl Assignment {
    pub fn new(spec: &Spec, status: Option<&Status>, node_uid: &str) -> Self {
        let reported =
            status.filter(|status| status.node_uid == node_uid).cloned().unwrap_or_default();
        let quarantine = node_state::quarantine_decisions(spec, status, node_uid);
        if spec.node_uid != node_uid {
            return Self { quarantine, reported, ..Self::default() };
        }
        let (mut work, mut unreadable) = (Vec::new(), None);
        for entry in &spec.work {
            match serde_json::from_str::<Rollout>(&entry.document) {
                Ok(rollout) if rollout.validate().is_ok() => work.push(AssignedRollout {
                    id: entry.id.clone(),
                    rollout: rollout.into(),
                    held: entry.held,
                    include_quarantined: entry.include_quarantined,
                    skip_cordoned: entry.skip_cordoned,
                    predates_failure: spec
                        .before_failure
                        .iter()
                        .flatten()
                        .any(|id| *id == entry.id),
                }),
                _ => unreadable = Some(entry.rollout.clone()),
            }
        }
        Self {
            is_addressed: true,
            work,
            unreadable,
            grant: spec.open_grant().cloned(),
            closed: spec.closed,
            retry: spec.retry,
            abandon: spec.abandon,
            requested: spec.requested.clone(),
            self_test: spec.self_test.clone(),
            quarantine,
            is_quarantine_refused: spec.quarantine_refused,
            fault_drain: spec.fault_drain,
            reported,
        }
    }

    /// Drops a grant whose window closed before it was claimed.
    pub fn at(mut self, now: Moment) -> Self {
        let claim = self.reported.claim;
        self.grant
            .take_if(|grant| claim < grant.number && grant.claim_by.is_some_and(|end| now >= end));
        self
    }

    /// The assigned Rollout whose document is exactly this job's.
    pub(super) fn work_of(&self, local: &LocalState, job: &Job) -> Option<&AssignedRollout> {
        let document = local.documents.get(&job.revision)?;
        self.work.iter().find(|assigned| assigned.rollout == *document)
    }

    /// The number of the grant, if the job needs one and could begin under it.
    pub fn claimable(&self, local: &LocalState) -> Option<u64> {
        let (grant, job) = (self.grant.as_ref()?, local.journal.job.as_ref()?);
        let fits = grant.rollout == *job.rollout && (grant.drained || !job.drains());
        let is_outdated = if job.has_begun() {
            self.edit_for_new_slot(local).is_some()
                || self.unreadable.as_deref() == Some(&*job.rollout)
        } else {
            self.edit_of_job(local).is_some()
        };
        let may_claim = fits && needs_grant(local) && !is_outdated;
        (may_claim && !self.must_stay_untouched(local, job)).then_some(grant.number)
    }

    /// Whether a quarantine, another's drain, or a fault that the job could wipe keeps the job from
    /// beginning. The controller takes such a grant back, but may not have heard of the cause yet.
    fn must_stay_untouched(&self, local: &LocalState, job: &Job) -> bool {
        if job.kind() != JobKind::Rollout || job.has_begun() {
            false
        } else if self.reported.drains_itself
            && local.journal.slurm_drained_by_other
            && self.work_of(local, job).is_some_and(|assigned| assigned.skip_cordoned)
        {
            true
        } else if local.journal.quarantine.in_force().is_some() {
            self.work_of(local, job).is_none_or(|assigned| assigned.awaits_release(local))
        } else {
            local.journal.requests.needs_person.is_some() && job.drains()
        }
    }

    /// The edit that must replace a job that was set aside, before the job claims a new slot.
    fn edit_for_new_slot(&self, local: &LocalState) -> Option<&Arc<Rollout>> {
        self.edit_of_job(local).filter(|_| slot_state::awaits_new_slot(&local.journal))
    }

    /// The document of the job's Rollout, if it is no longer the one that the job was planned from.
    fn edit_of_job(&self, local: &LocalState) -> Option<&Arc<Rollout>> {
        let job = local.journal.job.as_ref()?;
        let current = self.work.iter().find(|assigned| assigned.rollout.name == job.rollout)?;
        let is_edit = local.documents.get(&job.revision) != Some(&current.rollout);
        is_edit.then_some(&current.rollout)
    }

    /// Whether the controller counts a slot for this node that the job has yet to claim, or has
    /// finished with while Kubernetes does not have the node back.
    pub fn has_slot(&self, local: &LocalState) -> bool {
        self.grant
            .as_ref()
            .is_some_and(|grant| grant.returning.is_some() || !has_closed(local, grant.number))
    }

    /// What the journal should say of the quarantine, if it says something else.
    pub fn quarantine_news(&self, local: &LocalState) -> Option<QuarantineState> {
        let known = &local.journal.quarantine;
        let mut state = known.with(known.decisions.clone().merged(&self.quarantine));
        // A refusal is of the quarantine that the controller has seen, and of no later one.
        state.is_refused = self.is_quarantine_refused
            && state.decisions.has(Source::Automatic)
            && state.decisions.automatic == self.quarantine.automatic;
        (state != *known).then_some(state)
    }

    fn author_of(&self, request: u64) -> Option<Author> {
        let requested = self.requested.as_ref().filter(|requested| requested.number == request)?;
        Some(requested.author.clone())
    }

    /// What a node with no job waits for.
    pub fn idle_reason(&self) -> Option<WaitReason> {
        Some(WaitReason::Returning { awaits: self.grant.as_ref()?.awaits.clone()? })
    }

    /// The journal records a claim before it is sent, so a claim that only the cluster knows of
    /// means that the journal was lost.
    pub(super) fn shows_lost_journal(&self, local: &LocalState) -> bool {
        let latest_known = local.journal.grant.map_or(0, |grant| grant.number);
        self.reported.under_way && self.reported.claim > latest_known
    }
}

/// Whether the journal has closed this grant, or a later one.
fn has_closed(local: &LocalState, number: u64) -> bool {
    matches!(
        SlotState::of(&local.journal),
        SlotState::Released(last) | SlotState::SetAside(last) if last >= number
    )
}

/// Whether the controller may still take the node for hung in its reboot, and power-cycle it.
/// `assignment` is `None` until the NodeState has been read.
pub fn may_be_power_cycled(local: &LocalState, assignment: Option<&Assignment>) -> bool {
    local
        .journal
        .grant
        .is_some_and(|grant| grant.power_cycles && grant.state == GrantState::Claimed)
        && assignment.is_none_or(|read| read.reported.awaits_reboot())
}

pub(super) fn needs_grant(local: &LocalState) -> bool {
    SlotState::of(&local.journal).claimed_grant().is_none()
        && slot_state::has_work_for_slot(&local.journal)
}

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

#[derive(Debug, PartialEq, Eq)]
pub enum Admission {
    Allowed,
    /// Only if a live read shows that the node still holds this grant, cordoned and drained.
    IfConfirmed(u64),
    Wait(WaitReason),
}

/// Whether the lifecycle may make this move. `assignment` is `None` if the agent has not been able
/// to read its NodeState since it started. A job that holds its slot then goes on, up to an interrupt.
pub fn admit(
    local: &LocalState,
    transition: &Transition,
    assignment: Option<&Assignment>,
    contact: &Contact,
) -> Admission {
    // The slot may have been taken back while the agent was stopped, so it asks before it starts a
    // step. Only an outage lets it go on without an answer.
    if *transition == Transition::Start && assignment.is_none() && contact.error.is_none() {
        return Admission::Wait(WaitReason::ClusterAnswer);
    }
    let Some(job) = &local.journal.job else { return Admission::Allowed };
    let Some(task) = job.current() else { return Admission::Allowed };
    let starts_step = *transition == Transition::Start && task.work != Work::Verify;
    if !starts_step && !matches!(transition, Transition::TakeSlot(_)) {
        return Admission::Allowed;
    }
    let Some(number) = SlotState::of(&local.journal).claimed_grant() else {
        return admit_without_slot(local, job, task, assignment);
    };
    if !starts_step {
        return Admission::Allowed;
    }
    let needs_drain = job.drains() && task.needs_drain();
    if let Some(assignment) = assignment
        && let Err(reason) = check_grant(assignment, number, needs_drain)
    {
        return Admission::Wait(reason);
    }
    // An interrupt would kill a pod that had landed unseen, and a self-test would take its GPU's memory.
    if task.stage != Stage::Interrupt && task.work != Work::SelfTest {
        Admission::Allowed
    } else if contact.connected {
        Admission::IfConfirmed(number)
    } else {
        Admission::Wait(WaitReason::ClusterConfirmation { cause: None })
    }
}

/// Only `prepare`, and a check that is run again after a boot, may run without a slot.
fn admit_without_slot(
    local: &LocalState,
    job: &Job,
    task: &Task,
    assignment: Option<&Assignment>,
) -> Admission {
    let Some(assignment) = assignment else { return Admission::Wait(WaitReason::ClusterAnswer) };
    let assigned = assignment.work_of(local, job);
    if assigned.is_some_and(|assigned| assigned.awaits_release(local))
        && let Some(reason) = quarantine::wait_reason(&local.journal)
    {
        return Admission::Wait(reason);
    }
    let may_start = assigned.is_some_and(|assigned| !assigned.held);
    let changes_nothing = task.stage == Stage::Prepare || task.recheck;
    if changes_nothing && (may_start || job.has_begun()) {
        return Admission::Allowed;
    }
    Admission::Wait(match &assignment.grant {
        Some(grant) if job.drains() && !grant.drained => {
            WaitReason::Drain { obstacle: grant.obstacle.clone() }
        }
        _ if task.stage == Stage::Prepare => WaitReason::PermissionToPrepare,
        _ => WaitReason::Slot,
    })
}

/// Judges the live read before an interrupt or a self-test.
pub fn confirm(live: &Assignment, number: u64, is_cordoned: bool) -> Result<(), WaitReason> {
    check_grant(live, number, true)?;
    if is_cordoned { Ok(()) } else { Err(WaitReason::Cordon) }
}

/// Whether a step may start under the grant with this number.
fn check_grant(assignment: &Assignment, number: u64, needs_drain: bool) -> Result<(), WaitReason> {
    let Some(grant) = assignment.grant.as_ref().filter(|grant| grant.number == number) else {
        return Err(WaitReason::SlotConfirmation);
    };
    if let Some(cause) = &grant.blocked {
        return Err(WaitReason::Blocked { cause: cause.clone() });
    }
    if needs_drain && !grant.drained {
        return Err(WaitReason::Drain { obstacle: grant.obstacle.clone() });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::health::inventory::Inventory;
    use crate::job::journal::Revision;
    use crate::job::lifecycle::{self, Move, Observed};
    use crate::job::plan;
    use crate::job::settings::MaintenanceSettings;
    use crate::model::time::{BootId, Now};

    fn document(version: &str) -> String {
        let package = json!({"name": "p", "version": version, "stages": {"apply": {"run": "x"}}});
        json!({"name": "r", "verify": "hardware", "packages": [package]}).to_string()
    }

    fn boot() -> BootId {
        BootId("boot".into())
    }

    /// A node with a job for version 1, after these transitions.
    fn node_after(transitions: &[Transition]) -> LocalState {
        let planned: Rollout = serde_json::from_str(&document("1")).unwrap();
        let mut local = LocalState::default();
        let job = plan::job(&local, &planned, Revision(1), &boot(), Now::default());
        local.journal.last_revision = job.revision;
        local.documents.insert(job.revision, planned.into());
        local.journal.job = Some(job);
        for transition in transitions {
            transition.apply(&mut local, &boot(), Now::default());
        }
        local
    }

    /// Grant 2, with this version of the Rollout.
    fn assignment(version: &str) -> Assignment {
        let since = Moment::default();
        let (rollout, document) = ("r".to_owned(), document(version).into());
        let work =
            node_state::Work { rollout, id: version.into(), document, since, ..Default::default() };
        let grant = json!({
            "number": 2, "rollout": "r", "drained": true, "since": since, "returnWithin": "1h",
        });
        let spec = json!({"nodeUid": "a", "work": [work], "grant": grant});
        Assignment::new(&serde_json::from_value(spec).unwrap(), None, "a")
    }

    #[test]
    fn a_job_claims_no_grant_that_comes_with_an_edit_of_its_rollout() {
        let claimable = |version| assignment(version).claimable(&node_after(&[]));
        assert_eq!([claimable("1"), claimable("2")], [Some(2), None]);
    }

    #[test]
    fn a_job_that_is_abandoned_before_it_has_begun_gives_its_grant_back() {
        let grant = |state| Transition::Grant(Grant::new(2, state));
        let claimed = grant(GrantState::Claimed);
        let local = node_after(&[claimed, Transition::Abort, Transition::AbandonRequest(1, None)]);
        assert_eq!(reconcile(&local, &assignment("1")), Some(grant(GrantState::Closed)));
    }

    #[test]
    fn an_edit_takes_over_a_job_that_is_set_aside_and_its_requested_reboot() {
        let mut local = node_after(&[
            Transition::TakeSlot(Inventory::default()),
            Transition::Abort,
            Transition::Grant(Grant::new(1, GrantState::Closed)),
            Transition::RebootInJob { reason: String::new() },
            Transition::Retry,
        ]);
        let (edited, boot, now) = (assignment("2"), boot(), Now::default());
        reconcile(&local, &edited).unwrap().apply(&mut local, &boot, now);
        let settings = MaintenanceSettings { enabled: true, ..MaintenanceSettings::default() };
        let seen = Observed { now, boot: &boot, shutting_down: false, step: None, hardware: None };
        let Move::Record(takeover) = lifecycle::next(&local, &settings, &seen) else { panic!() };
        takeover.apply(&mut local, &boot, now);

        assert_eq!(edited.claimable(&local), Some(2));
        assert!(local.journal.job.unwrap().requested_reboot().is_some());
    }
}
