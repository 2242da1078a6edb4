//! Which of the lifecycle's moves the assignment allows.

use super::assignment::Assignment;
use crate::job::journal::{Job, LocalState, Task, Work};
use crate::job::quarantine;
use crate::job::slot_state::SlotState;
use crate::job::transition::Transition;
use crate::job::wait::WaitReason;
use crate::model::link::Contact;
use crate::model::package::Stage;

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
    let starts_step = transition.starts_step(job);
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
