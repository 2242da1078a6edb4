//! The status that a Rollout or a Budget has now, and the conditions that follow from it.

use crate::model::rollout_status::Condition;
use crate::model::time::Moment;

#[derive(Default)]
pub struct StoredStatus<S> {
    /// The generation of the object's spec.
    pub generation: i64,
    pub status: S,
}

/// A condition, before it is compared with the one that is stored.
pub(super) struct NewCondition<'a> {
    pub kind: &'a str,
    pub is_true: bool,
    pub reason: &'a str,
    pub message: String,
}

impl NewCondition<'_> {
    /// The transition time moves only if the condition's status has changed.
    pub fn replacing(self, stored: &[Condition], generation: i64, now: Moment) -> Condition {
        let status = if self.is_true { "True" } else { "False" };
        let unchanged = stored.iter().find(|old| old.kind == self.kind && old.status == status);
        Condition {
            kind: self.kind.to_owned(),
            status: status.to_owned(),
            reason: self.reason.to_owned(),
            message: self.message,
            observed_generation: generation,
            last_transition_time: unchanged.map_or(now, |old| old.last_transition_time),
        }
    }
}
