//! Which moves of a job Slurm's answer allows, and what the journal is to note from it.

use jiff::Timestamp;

use super::slurm::{self, DesiredState, Purpose};
use super::slurm_node::{PowerFlag, SlurmNode};
use super::slurm_request::{SlurmReply, SlurmRequest};
use crate::health::summary::Health;
use crate::job::journal::{DrainOwnership, Job, Journal};
use crate::job::transition::Transition;
use crate::job::wait::WaitReason;

/// Slurm's reply, or why there is none.
pub type Answer = Result<SlurmReply, String>;

/// Whether this move may be made only on an empty node.
pub fn needs_empty_node(journal: &Journal, transition: &Transition) -> bool {
    let Some(job) = journal.job.as_ref().filter(|job| job.drains()) else { return false };
    job.current().is_some_and(|task| match transition {
        Transition::TakeSlot(_) => true,
        Transition::Start => task.needs_drain(),
        _ => false,
    })
}

/// Whether Slurm's answer to a drain, if there is one yet, shows the node drained and empty, and
/// about to be neither rebooted nor switched off.
pub fn check_empty(answer: Option<&Answer>) -> Result<(), WaitReason> {
    match answer {
        None => Err(WaitReason::SlurmDrain { jobs: Vec::new() }),
        Some(Err(cause)) => {
            Err(WaitReason::SlurmUnreachable { during_drain: true, cause: cause.clone() })
        }
        Some(Ok(SlurmReply { jobs, .. })) if !jobs.is_empty() => {
            Err(WaitReason::SlurmDrain { jobs: jobs.clone() })
        }
        Some(Ok(SlurmReply { node, .. })) => {
            check_power(node)?;
            let is_empty = node.is_out() && !node.is_busy();
            if is_empty { Ok(()) } else { Err(WaitReason::SlurmDrain { jobs: Vec::new() }) }
        }
    }
}

/// Whether a step that needs no empty node may start. An outage of slurmctld does not hold it up.
pub fn check_step(answer: Option<&Answer>) -> Result<(), WaitReason> {
    match answer {
        None => Err(WaitReason::SlurmPower { flag: None }),
        // A node powers up until slurmd registers, and its boot script may run a job before that.
        Some(Ok(reply)) if reply.node.power_flag() == Some(PowerFlag::PoweringUp) => Ok(()),
        Some(Ok(reply)) => check_power(&reply.node),
        Some(Err(_)) => Ok(()),
    }
}

fn check_power(node: &SlurmNode) -> Result<(), WaitReason> {
    match node.power_flag() {
        Some(flag) => Err(WaitReason::SlurmPower { flag: Some(flag.name()) }),
        None => Ok(()),
    }
}

/// Takes the quarantine back from Slurm, if the journal has lost it.
pub fn recover_quarantine(
    journal: &Journal,
    node: &SlurmNode,
    now: Timestamp,
) -> Option<Transition> {
    let owned = journal.drain_ownership();
    if owned.knows_quarantine || slurm::our_drain(node, owned) != Some(Purpose::Quarantine) {
        return None;
    }
    let decisions = slurm::quarantine_in_reason(node, now)?;
    Some(Transition::Quarantine(journal.quarantine.with(decisions).into()))
}

/// Records whose drain it is, if the node shows that to have changed. `is_job_draining` says that the
/// node is to be drained for the journal's job.
pub fn reconcile_owner(
    journal: &Journal,
    is_job_draining: bool,
    node: &SlurmNode,
) -> Option<Transition> {
    let recorded = journal.drain_ownership();
    let owned = match slurm::our_drain(node, recorded) {
        Some(purpose) => DrainOwnership {
            by_job: recorded.by_job || is_job_draining,
            for_fault: purpose != Purpose::Job,
            ..recorded
        },
        None if node.is_out() => DrainOwnership { by_job: false, for_fault: false, ..recorded },
        // A job answers for the node until it ends, since Slurm may yet refuse to take it back.
        None => DrainOwnership {
            by_job: recorded.by_job && journal.job.as_ref().is_some_and(Job::has_begun),
            for_fault: false,
            ..recorded
        },
    };
    (owned != recorded).then_some(Transition::OwnSlurmDrain(owned))
}

/// Records whether someone else has the node out of service, if that has changed.
pub fn note_others_drain(journal: &Journal, node: &SlurmNode) -> Option<Transition> {
    let is_others = node.is_out() && slurm::our_drain(node, journal.drain_ownership()).is_none();
    (is_others != journal.slurm_drained_by_other).then_some(Transition::NoteOthersDrain(is_others))
}

/// Whether a verified job may end: Slurm can use the node again, or it stays out for a fault or for
/// someone else.
pub fn check_back(exchange: Option<(&SlurmRequest, &Answer)>) -> Result<(), WaitReason> {
    let (request, node) = match exchange {
        None => return Err(WaitReason::SlurmResume { cause: None }),
        Some((_, Err(cause))) => {
            return Err(WaitReason::SlurmResume { cause: Some(cause.clone()) });
        }
        Some((request, Ok(reply))) => (request, &reply.node),
    };
    if node.has_invalid_registration() {
        return Err(refused_registration(node));
    }
    if let Some(reason) = resume_wait(request, node) {
        return Err(reason);
    }
    // Slurm asks a node that it has switched off for no registration.
    let is_off = node.power_flag().is_some_and(PowerFlag::is_off_or_booting);
    if node.is_out() || is_off || node.has_registered_since_resume() {
        return Ok(());
    }
    let cause = "the node is resumed, and slurmd has yet to register again";
    Err(WaitReason::SlurmResume { cause: Some(cause.to_owned()) })
}

/// Why a node that is due back has not been resumed.
fn resume_wait(request: &SlurmRequest, node: &SlurmNode) -> Option<WaitReason> {
    if !slurm::is_due_back(&request.desired, node, request.owned) {
        None
    } else if node.has_invalid_registration() {
        Some(refused_registration(node))
    } else {
        Some(check_power(node).err().unwrap_or(WaitReason::SlurmRegistration))
    }
}

fn refused_registration(node: &SlurmNode) -> WaitReason {
    let why = slurm::registration_error(node).unwrap_or("slurmctld's log says why");
    WaitReason::SlurmResume { cause: Some(format!("it has refused slurmd's registration: {why}")) }
}

/// What a node with no job is still waiting for from Slurm.
pub fn idle_reason(request: &SlurmRequest, answer: &Answer) -> Option<WaitReason> {
    match answer {
        Ok(SlurmReply { node, .. }) => resume_wait(request, node).or_else(|| {
            let is_drained_for_job = slurm::our_drain(node, request.owned) == Some(Purpose::Job);
            is_drained_for_job.then_some(WaitReason::SlurmResume { cause: None })
        }),
        Err(cause) => {
            Some(WaitReason::SlurmUnreachable { during_drain: false, cause: cause.clone() })
        }
    }
}

/// The Rollout of a job that has begun, and still needs the node empty.
pub(super) fn job_under_way(journal: &Journal) -> Option<&str> {
    let job = journal.job.as_ref().filter(|job| job.needs_idle_driver() && !job.is_verified())?;
    Some(&job.rollout)
}

/// What `agent slurm-check` is to bring about, or `None` to leave the node as it is. `journal` is
/// `None` if it cannot be read.
///
/// The node is never resumed while maintenance may need it drained. If `daemon_drains`, resuming is
/// left to the daemon: only it knows when it is draining the node for a job that has not begun.
pub fn for_health_check(
    health: &Health,
    journal: Option<&Journal>,
    daemon_drains: bool,
) -> Option<DesiredState> {
    let job = journal.and_then(|journal| journal.job.as_ref());
    let begun = journal.and_then(job_under_way);
    let may_resume = journal.is_some() && job.is_none() && !daemon_drains;
    let quarantine = journal.and_then(|journal| journal.quarantine.in_force());
    match slurm::desired_state(quarantine, Some(health), true, begun) {
        DesiredState::Unchanged => None,
        DesiredState::InService { .. } if !may_resume => None,
        desired => Some(desired),
    }
}
