//! What to ask Slurm, and how soon to ask again. One slurmctld answers every node, so it is asked
//! often only while something waits for the answer.

use std::time::Duration;

use super::slurm::{self, DesiredState};
use super::slurm_node::SlurmNode;
use crate::job::journal::{DrainOwnership, Job, Journal, Task};
use crate::job::requests::Trigger;
use crate::model::time::Uptime;

/// Someone may resume a node that must stay out.
const DRAINED_READ_INTERVAL: Duration = Duration::from_mins(1);
/// `agent slurm-check` may have drained the node for a fault that ended meanwhile.
const IDLE_READ_INTERVAL: Duration = Duration::from_mins(10);
const LISTING_LIFETIME: Duration = Duration::from_mins(5);
/// The end of the last job may not show on a mixed node, so this is how late it can be noticed.
/// Earlier in a drain a listing lasts no longer than the drain had, so that a short one ends soon.
const MIXED_LISTING_LIFETIME: Duration = Duration::from_mins(1);

/// What the background call to Slurm is to bring about.
#[derive(Clone)]
pub struct SlurmRequest {
    pub desired: DesiredState,
    pub owned: DrainOwnership,
    /// Something waits for the node to be empty.
    pub lists_jobs: bool,
    /// Set while a move of the job waits for Slurm, to the time of the move before it. Each move
    /// thus makes a new request, and none relies on an answer from earlier.
    not_before: Option<Uptime>,
}

#[derive(Clone, PartialEq)]
pub struct SlurmReply {
    pub node: SlurmNode,
    /// The ids of the jobs on the node, if the request asked for them.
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
        has_same_aim
            && (self.owned, self.lists_jobs, self.not_before)
                == (other.owned, other.lists_jobs, other.not_before)
    }
}

impl SlurmRequest {
    /// `draining_job` is the job, if the node is to be drained for it. `is_step_due` says that only
    /// Slurm's word is missing for the job's next step. `None` if there is nothing to ask.
    pub fn new(
        desired: DesiredState,
        journal: &Journal,
        draining_job: Option<&Job>,
        is_step_due: bool,
    ) -> Option<Self> {
        let job_needs_empty_node = draining_job.is_some_and(needs_empty_node_next);
        let job_waits =
            is_step_due || job_needs_empty_node || draining_job.is_some_and(Job::is_verified);
        if desired == DesiredState::Unchanged && !is_step_due {
            return None;
        }
        Some(Self {
            lists_jobs: desired.is_drain() && (job_needs_empty_node || is_repair_waiting(journal)),
            desired,
            owned: journal.drain_ownership(),
            not_before: journal.job.as_ref().filter(|_| job_waits).map(|job| job.moved.uptime),
        })
    }

    /// How long the pauses between reads may grow, or `None` while something waits for a change.
    pub fn read_interval(&self, reply: &SlurmReply) -> Option<Duration> {
        let is_emptying = self.lists_jobs && !reply.jobs.is_empty();
        if self.not_before.is_some()
            || is_emptying
            || slurm::is_due_back(&self.desired, &reply.node, self.owned)
        {
            None
        } else if self.desired.is_drain() {
            Some(DRAINED_READ_INTERVAL)
        } else {
            Some(IDLE_READ_INTERVAL)
        }
    }
}

fn needs_empty_node_next(job: &Job) -> bool {
    let may_go_on = !job.needs_retry() || job.requested_reboot().is_some();
    let needs_empty_node = |task: &Task| !job.has_begun() || task.needs_drain();
    job.running.is_none() && may_go_on && job.current().is_some_and(needs_empty_node)
}

fn is_repair_waiting(journal: &Journal) -> bool {
    journal.requests.open.as_ref().is_some_and(|open| open.trigger == Trigger::Fault)
        && !journal.requested_job().is_some_and(Job::has_begun)
}

/// The last output of `squeue`, which has slurmctld send every job of the cluster.
pub struct Listing {
    pub request: SlurmRequest,
    pub reply: SlurmReply,
    pub at: Uptime,
    /// When the jobs were first listed for this request.
    pub first_at: Uptime,
}

impl Listing {
    /// Whether a new listing could only change the ids that a message names. While the node stays as
    /// it was, a busy one still has jobs, and a drained one gets none. The end of a suspended job
    /// does not show on the node.
    pub fn still_holds(&self, request: &SlurmRequest, node: &SlurmNode, now: Uptime) -> bool {
        let has_jobs = !self.reply.jobs.is_empty();
        let lifetime = if node.is_mixed() {
            self.at.since(self.first_at).min(MIXED_LISTING_LIFETIME)
        } else {
            LISTING_LIFETIME
        };
        (request, node) == (&self.request, &self.reply.node)
            && node.is_out()
            && node.is_busy() == has_jobs
            && (!has_jobs || now.since(self.at) < lifetime)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mixed_nodes_listing_lasts_longer_as_the_drain_does_up_to_a_minute() {
        let desired = DesiredState::DrainedForJob("r".into());
        let request = SlurmRequest::new(desired, &Journal::default(), None, false).unwrap();
        let node = SlurmNode::from_sinfo("a|mixed+drain|", "a").unwrap();
        let reply = SlurmReply { node: node.clone(), jobs: vec!["1".into()] };
        let at = |seconds| Uptime(0) + Duration::from_secs(seconds);
        for (listed, now, holds) in
            [(0, 1, false), (9, 17, true), (600, 659, true), (600, 660, false)]
        {
            let (request, reply) = (request.clone(), reply.clone());
            let listing = Listing { request, reply, at: at(listed), first_at: at(0) };
            assert_eq!(listing.still_holds(&listing.request, &node, at(now)), holds, "{now}");
        }
    }
}
