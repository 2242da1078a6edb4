//! When a job needs its node drained in Slurm, and whether the node is empty yet.

use super::slurm::{self, DesiredState, SlurmNode};
use crate::health::summary::Health;
use crate::job::journal::{Job, Journal};
use crate::job::transition::Transition;
use crate::job::wait::WaitReason;
use crate::model::package::Stage;
use crate::model::time::Uptime;

/// What the background call to Slurm is to bring about.
#[derive(Clone, PartialEq)]
pub struct SlurmRequest {
    pub desired: DesiredState,
    /// Makes it a new request before the job begins and before each interrupt, where an answer
    /// from earlier is not good enough.
    not_before: Option<Uptime>,
}

#[derive(Clone, PartialEq)]
pub struct SlurmReply {
    pub node: SlurmNode,
    /// The ids of the jobs on the node. They are listed only during a drain.
    pub jobs: Vec<String>,
}

impl SlurmRequest {
    /// `job` is one that needs the node drained now. `None` if nothing is known either way.
    pub fn new(health: Option<&Health>, is_settling: bool, job: Option<&Job>) -> Option<Self> {
        let desired = slurm::desired_state(health, is_settling, job.map(|job| &*job.rollout))?;
        let needs_live_read = |job: &&Job| {
            !job.has_begun() || job.current().is_some_and(|task| task.stage == Stage::Interrupt)
        };
        Some(Self { desired, not_before: job.filter(needs_live_read).map(|job| job.moved.uptime) })
    }

    pub fn is_drain(&self) -> bool {
        !matches!(self.desired, DesiredState::InService { .. })
    }
}

/// Whether this move may be made only on an empty node.
pub fn needs_empty_node(journal: &Journal, transition: &Transition) -> bool {
    let Some(job) = journal.job.as_ref().filter(|job| job.drains) else { return false };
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

/// What a node with no job is still waiting for from Slurm.
pub fn idle_reason(
    request: &SlurmRequest,
    answer: &Result<SlurmReply, String>,
) -> Option<WaitReason> {
    match answer {
        Ok(reply) if reply.node.is_due_back(&request.desired) => {
            Some(WaitReason::SlurmRegistration)
        }
        Ok(reply) if reply.node.is_drained_for_job() => Some(WaitReason::SlurmResume),
        Ok(_) => None,
        Err(cause) => {
            Some(WaitReason::SlurmUnreachable { during_drain: false, cause: cause.clone() })
        }
    }
}
