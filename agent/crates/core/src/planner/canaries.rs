//! Canaries: which nodes may be one, and how far they have come.
//!
//! They are a batch in the ledger, so a grant and its place among the canaries are one write. That
//! batch is there for as long as the revision awaits its promotion. A node joins it only with a slot,
//! so one that already has the packages, and would test nothing, is never a canary.

use super::fleet::{Fleet, Node};
use super::reason::{CanaryWait, Names};
use super::validated::ValidRollout;
use super::{eligibility, quarantine, urgency};
use crate::model::finding::Verdict;
use crate::model::ledger::Batch;
use crate::model::node_state::{JobState, Status};
use crate::model::strategy::Canary;

/// The compartment of the canaries' batch. No compartment of a Rollout can have this name.
pub const COMPARTMENT: &str = "(canaries)";
const NAMED: usize = 3;

pub fn is_batch_of(rollout: &ValidRollout, batch: &Batch) -> bool {
    batch.rollout == rollout.name() && batch.compartment() == Some(COMPARTMENT)
}

/// `None` unless the Rollout awaits a promotion.
pub fn batch<'b>(batches: &'b [Batch], rollout: &ValidRollout) -> Option<&'b Batch> {
    batches.iter().find(|batch| is_batch_of(rollout, batch))
}

/// Whether the node is a canary, or could become one.
pub fn admits(
    fleet: &Fleet,
    rollout: &ValidRollout,
    batch: &Batch,
    name: &str,
    node: &Node,
) -> bool {
    (batch.members.contains_key(name) || batch.has_room(usize::MAX))
        && is_fit(fleet, rollout, name, node)
}

/// A node that is already in trouble could not show what the packages do to a sound one.
fn is_fit(fleet: &Fleet, rollout: &ValidRollout, name: &str, node: &Node) -> bool {
    let health = fleet.report(name, &node.uid).and_then(|(_, status)| status.health.as_ref());
    rollout.spec.canary.as_ref().is_some_and(|canary| canary.node_selector.matches(&node.labels))
        && health.is_some_and(|health| health.verdict == Verdict::Ready)
        && !node.is_down()
        && quarantine::in_force(fleet, name, node).is_none()
}

/// Whether some node that has yet to begin could be a canary. This looks at the whole fleet.
pub fn has_candidate(fleet: &Fleet, rollout: &ValidRollout) -> bool {
    fleet.nodes.iter().any(|(name, node)| {
        let has_work = |status: &Status| {
            rollout.has_work_on(&node.labels, status)
                && !rollout.has_begun_on(status)
                && rollout.current_job(status).is_none_or(|job| job.state != JobState::Failed)
        };
        fleet.report(name, &node.uid).is_some_and(|(_, status)| has_work(status))
            && is_fit(fleet, rollout, name, node)
            && urgency::of(fleet, rollout, name, node).is_none()
            && eligibility::before_claim(fleet, rollout, name, node).is_none()
    })
}

/// What the nodes that are no canaries wait for.
pub fn wait(
    fleet: &Fleet,
    rollout: &ValidRollout,
    batch: &Batch,
    has_candidate: bool,
) -> CanaryWait {
    let has_finished = |name: &str| {
        fleet.status_of(name).is_some_and(|status| rollout.is_done(status))
            && !batch.faults.contains_key(name)
            && !fleet.ledger.all().any(|slot| slot.node == name && slot.rollout == rollout.name())
    };
    let members = || batch.members.keys().map(String::as_str);
    let mut unfinished = members().filter(|name| !has_finished(name)).peekable();
    let found = batch.members.len();
    let needed = rollout.spec.canary.as_ref().map_or(1, Canary::needed);
    if unfinished.peek().is_some() {
        CanaryWait::Unfinished(Names::first(NAMED, unfinished))
    } else if has_candidate && batch.has_room(usize::MAX) {
        CanaryWait::NotStarted
    } else if found < needed {
        CanaryWait::TooFew { found, needed }
    } else {
        CanaryWait::Promotion(Names::first(NAMED, members()))
    }
}
