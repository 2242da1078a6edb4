//! When a job needs its node drained in Slurm, and whether the node is empty yet.

use super::slurm::{self, Cause, DesiredState, SlurmNode};
use crate::health::summary::Health;
use crate::job::journal::{Job, Journal};
use crate::job::transition::Transition;
use crate::job::wait::WaitReason;
use crate::model::package::Stage;
use crate::model::time::Uptime;

/// What the background call to Slurm is to bring about.
#[derive(Clone)]
pub struct SlurmRequest {
    pub desired: DesiredState,
    pub owns_drain: bool,
    /// Makes it a new request before the job begins, before each interrupt and once the node is
    /// verified, where an answer from earlier is not good enough.
    not_before: Option<Uptime>,
}

#[derive(Clone, PartialEq)]
pub struct SlurmReply {
    pub node: SlurmNode,
    /// The ids of the jobs on the node. They are listed only during a drain.
    pub jobs: Vec<String>,
}

/// A fault's message changes with each repeat of an Xid, and that must not make a new request.
impl PartialEq for SlurmRequest {
    fn eq(&self, other: &Self) -> bool {
        let has_same_aim = match (&self.desired, &other.desired) {
            (
                DesiredState::DrainedForFault { fault, .. },
                DesiredState::DrainedForFault { fault: other, .. },
            ) => fault == other,
            (desired, other) => desired == other,
        };
        has_same_aim && (self.owns_drain, self.not_before) == (other.owns_drain, other.not_before)
    }
}

impl SlurmRequest {
    /// `job` is one that the node is to be drained for, until it is verified. `None` if nothing is
    /// known either way.
    pub fn new(health: Option<&Health>, is_settling: bool, job: Option<&Job>) -> Option<Self> {
        let unverified = job.filter(|job| !job.is_verified()).map(|job| &*job.rollout);
        let desired = slurm::desired_state(health, is_settling, unverified)?;
        let needs_live_read = |job: &&Job| {
            !job.has_begun() || job.current().is_none_or(|task| task.stage == Stage::Interrupt)
        };
        Some(Self {
            desired,
            owns_drain: job.is_some_and(|job| job.owns_slurm_drain),
            not_before: job.filter(needs_live_read).map(|job| job.moved.uptime),
        })
    }

    pub fn is_drain(&self) -> bool {
        !matches!(self.desired, DesiredState::InService { .. })
    }
}

/// Whether this move may be made only on an empty node.
pub fn needs_empty_node(journal: &Journal, transition: &Transition) -> bool {
    let Some(job) = journal.job.as_ref().filter(|job| job.drains()) else { return false };
    job.current().is_some_and(|task| match transition {
        Transition::TakeSlot(_) => true,
        Transition::Start => task.stage.needs_drain(),
        _ => false,
    })
}

/// Whether Slurm's answer to a drain, if there is one yet, shows the node drained and empty.
pub fn check_empty(answer: Option<&Result<SlurmReply, String>>) -> Result<(), WaitReason> {
    match answer {
        Some(Ok(SlurmReply { node, jobs }))
            if jobs.is_empty() && node.is_out() && !node.is_busy() =>
        {
            Ok(())
        }
        Some(Ok(SlurmReply { jobs, .. })) => Err(WaitReason::SlurmDrain { jobs: jobs.clone() }),
        Some(Err(cause)) => {
            Err(WaitReason::SlurmUnreachable { during_drain: true, cause: cause.clone() })
        }
        None => Err(WaitReason::SlurmDrain { jobs: Vec::new() }),
    }
}

/// Records whose drain it is, whenever the node's `Reason` shows that.
pub fn reconcile_owner(job: &Job, node: &SlurmNode) -> Option<Transition> {
    let is_ours = match node.cause()? {
        Cause::Us => true,
        Cause::Other => false,
        Cause::Registration => return None,
    };
    (is_ours != job.owns_slurm_drain).then_some(Transition::OwnSlurmDrain(is_ours))
}

/// Whether a verified job may end: our drain is lifted, or stays only for a fault under our reason.
pub fn check_back(
    exchange: Option<(&SlurmRequest, &Result<SlurmReply, String>)>,
) -> Result<(), WaitReason> {
    let resume = |cause: Option<String>| Err(WaitReason::SlurmResume { cause });
    match exchange {
        None => resume(None),
        Some((_, Err(cause))) => resume(Some(cause.clone())),
        Some((_, Ok(SlurmReply { node, .. }))) if node.has_invalid_registration() => {
            resume(Some(format!("it has refused slurmd's registration: {}", node.reason)))
        }
        Some((request, Ok(SlurmReply { node, .. })))
            if node.is_due_back(&request.desired, true) || node.has_lost_our_reason(true) =>
        {
            Err(WaitReason::SlurmRegistration)
        }
        Some((_, Ok(_))) => Ok(()),
    }
}

/// What a node with no job is still waiting for from Slurm.
pub fn idle_reason(
    request: &SlurmRequest,
    answer: &Result<SlurmReply, String>,
) -> Option<WaitReason> {
    match answer {
        Ok(reply) if reply.node.is_due_back(&request.desired, request.owns_drain) => {
            Some(WaitReason::SlurmRegistration)
        }
        Ok(reply) if reply.node.is_drained_for_job() => {
            Some(WaitReason::SlurmResume { cause: None })
        }
        Ok(_) => None,
        Err(cause) => {
            Some(WaitReason::SlurmUnreachable { during_drain: false, cause: cause.clone() })
        }
    }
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
    let begun = job.filter(|job| job.needs_idle_driver() && !job.is_verified());
    let begun = begun.map(|job| &*job.rollout);
    let may_resume = journal.is_some() && job.is_none() && !daemon_drains;
    match slurm::desired_state(Some(health), true, begun)? {
        DesiredState::InService { .. } if !may_resume => None,
        desired => Some(desired),
    }
}
