//! The writes that keep each Rollout's revisions on record.

use super::fleet::{Fleet, Recording};
use super::validated::ValidRollout;
use super::writes::{RevisionChange, Write};
use crate::model::revision::{Record, Revision};

/// At most one write for each Rollout.
pub fn writes(fleet: &Fleet) -> impl Iterator<Item = Write> {
    let rollouts = fleet.rollouts.iter().filter(|_| fleet.recording != Recording::Off);
    rollouts.filter_map(|rollout| {
        let (number, change) = next_change(fleet, rollout)?;
        Some(Write::Revision { rollout: rollout.name().to_owned(), number, change })
    })
}

fn next_change(fleet: &Fleet, rollout: &ValidRollout) -> Option<(u64, RevisionChange)> {
    let (history, current) = (rollout.history(), rollout.revision());
    if history.is_ahead_of_rollout() {
        return None;
    }
    let Some(recorded) = history.record_of(current) else {
        let revision = Revision { created: fleet.now, ..current.clone() };
        let record = Record::new(revision, &rollout.spec.packages);
        return Some((current.number, RevisionChange::Create(record.into())));
    };
    // A promotion by annotation is copied here, so that it outlasts the annotation.
    if recorded.promotion != current.promotion {
        return Some((current.number, RevisionChange::SetPromotion(current.promotion)));
    }
    Some((history.surplus()?.number, RevisionChange::Delete))
}

/// Whether the Rollout's packages must reach no node yet, because they are not on record.
pub fn is_awaited(fleet: &Fleet, rollout: &ValidRollout) -> bool {
    fleet.recording == Recording::Required
        && !rollout.is_stand_in()
        && rollout.history().record_of(rollout.revision()).is_none()
}
