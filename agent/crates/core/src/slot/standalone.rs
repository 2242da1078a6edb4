//! A node on its own, whose one slot is always free for it to take.

use super::coordinator::{Coordinator, SlotSource};
use crate::job::journal::{Journal, LocalState};
use crate::job::slot_state;
use crate::job::transition::Transition;
use crate::job::wait::WaitReason;

pub struct Standalone;

impl Coordinator for Standalone {
    fn admit(&self, local: &LocalState, transition: &Transition) -> Result<(), WaitReason> {
        if transition.starts_work() && is_job_from_cluster(&local.journal) {
            return Err(WaitReason::ClusterAgent);
        }
        Ok(())
    }
}

impl SlotSource for Standalone {
    fn offers_slot(&self, local: &LocalState) -> bool {
        slot_state::has_work_for_slot(&local.journal) && !is_job_from_cluster(&local.journal)
    }
}

/// A systemd unit with the default config can take over the state folder from a cluster's pod in the
/// middle of a job. It must not run that job outside the cluster's budget.
fn is_job_from_cluster(journal: &Journal) -> bool {
    journal.job.as_ref().is_some_and(|job| journal.coordinated.contains(&job.revision))
}
