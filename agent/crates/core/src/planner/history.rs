//! A Rollout's revisions: which edits are rollbacks, which revisions are withdrawn, and which are kept.
//!
//! The record only grows at its end. An edit back to earlier packages is a new revision that names
//! the one it returns to, and thereby withdraws those in between.

use crate::model::revision::{PackageVersion, Promotion, Revision};

/// How many revisions of one Rollout are kept.
pub const MAX_REVISIONS: usize = 10;

/// What the cluster has on a Rollout's revisions, beside its spec.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct History {
    /// Oldest first.
    pub recorded: Vec<Revision>,
    /// The generation of the Rollout that was read.
    pub generation: i64,
    /// The value of the Rollout's annotation for a promotion.
    pub promoted: Option<String>,
    /// By the status that the Rollout had when it was read, its failures had stopped it.
    pub is_halted: bool,
}

impl History {
    /// The revision that the Rollout is at, whether or not it is on record yet. `packages` is what
    /// [`Revision::first`] makes of its packages.
    pub fn current(&self, packages: &Revision, has_canary: bool) -> Revision {
        let mut revision = match self.recorded.last() {
            Some(latest) if latest.digest == packages.digest => latest.clone(),
            _ => Revision { began_without_canary: !has_canary, ..self.next(packages) },
        };
        revision.promotion = match revision.promotion {
            Promotion::Given => Promotion::Given,
            _ if self.promoted == Some(revision.id()) => Promotion::Given,
            _ if has_canary => Promotion::Awaited,
            _ => Promotion::NotNeeded,
        };
        revision
    }

    /// The revision that an edit to these packages makes.
    fn next(&self, packages: &Revision) -> Revision {
        let new = Revision {
            generation: self.generation,
            number: self.recorded.last().map_or(1, |latest| latest.number.saturating_add(1)),
            promotion: Promotion::Awaited,
            follows_halt: self.is_halted,
            rollback_to: None,
            reapplied_after: None,
            ..packages.clone()
        };
        let Some(earlier) = self.recorded.iter().rfind(|earlier| earlier.digest == new.digest)
        else {
            return new;
        };
        // A tool that puts withdrawn packages back must not rush them out as a rollback would.
        if let Some(rollback) = self.withdrawn_by(earlier) {
            return Revision { reapplied_after: Some(rollback), ..new };
        }
        Revision {
            rollback_to: Some(earlier.number),
            reapplied_after: earlier.reapplied_after,
            promotion: if was_released(earlier) { Promotion::Given } else { Promotion::Awaited },
            ..new
        }
    }

    /// The record of this revision, if it has one.
    pub fn record_of(&self, revision: &Revision) -> Option<&Revision> {
        self.recorded.last().filter(|latest| latest.number == revision.number)
    }

    /// Whether another controller has recorded a later edit than the Rollout that was read. To record
    /// that Rollout now would make it look like a rollback.
    pub fn is_ahead_of_rollout(&self) -> bool {
        self.recorded.last().is_some_and(|latest| latest.generation > self.generation)
    }

    /// The number of the latest rollback that went back past this revision.
    pub fn withdrawn_by(&self, revision: &Revision) -> Option<u64> {
        let rollback = self.recorded.iter().rfind(|later| withdraws(later, revision))?;
        Some(rollback.number)
    }

    /// Whether the Rollout was halted when the next edit replaced this revision.
    pub fn ended_in_halt(&self, revision: &Revision) -> bool {
        let next = self.recorded.iter().find(|next| next.number > revision.number);
        next.is_some_and(|next| next.follows_halt)
    }

    /// The packages that `current` takes off the nodes. Empty unless it is a rollback.
    pub fn withdrawn_versions(&self, current: &Revision) -> Vec<PackageVersion> {
        if current.rollback_to.is_none() {
            return Vec::new();
        }
        // An earlier rollback may not have reached every node.
        let withdrawn = self.recorded.iter().filter(|revision| {
            withdraws(current, revision) || self.withdrawn_by(revision).is_some()
        });
        let is_replaced = |old: &&PackageVersion| {
            current.versions.iter().any(|new| new.name == old.name && new != *old)
        };
        withdrawn.flat_map(|revision| &revision.versions).filter(is_replaced).cloned().collect()
    }

    /// Where a rollback from `current` goes by default: the latest revision that has not been
    /// withdrawn, and if possible one that got past its canaries.
    pub fn fallback(&self, current: Option<&Revision>) -> Option<&Revision> {
        let is_latest_of_its_packages = |revision: &&Revision| {
            let latest = self.recorded.iter().rfind(|other| other.digest == revision.digest);
            latest.is_some_and(|latest| latest.number == revision.number)
        };
        let candidates =
            self.recorded.iter().filter(is_latest_of_its_packages).filter(|revision| {
                current.is_none_or(|current| current.digest != revision.digest)
                    && self.withdrawn_by(revision).is_none()
            });
        candidates.max_by_key(|revision| (was_released(revision), revision.number))
    }

    /// The oldest revision, if there are too many. A run of failed edits does not push out the one
    /// that a rollback would return to.
    pub fn surplus(&self) -> Option<&Revision> {
        if self.recorded.len() <= MAX_REVISIONS {
            return None;
        }
        let fallback = self.fallback(self.recorded.last());
        self.recorded.iter().find(|revision| Some(*revision) != fallback)
    }
}

/// Whether every node was free to have the revision.
fn was_released(revision: &Revision) -> bool {
    revision.began_without_canary || revision.promotion != Promotion::Awaited
}

fn withdraws(later: &Revision, revision: &Revision) -> bool {
    later.rollback_to.is_some_and(|to| to < revision.number && revision.number < later.number)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn packages(version: char) -> Revision {
        let package =
            PackageVersion { name: "p".into(), version: version.into(), ..Default::default() };
        Revision { digest: version.into(), versions: vec![package], ..Revision::default() }
    }

    /// Each letter is an edit to that version, of a Rollout with a canary. A capital is promoted.
    fn after(edits: &str) -> History {
        let mut history = History::default();
        for edit in edits.chars() {
            let mut revision = history.current(&packages(edit.to_ascii_lowercase()), true);
            if edit.is_ascii_uppercase() {
                revision.promotion = Promotion::Given;
            }
            history.recorded.push(revision);
            if let Some(surplus) = history.surplus().cloned() {
                history.recorded.retain(|revision| *revision != surplus);
            }
        }
        history
    }

    fn latest(edits: &str) -> Revision {
        after(edits).recorded.pop().unwrap()
    }

    #[test]
    fn an_edit_back_is_a_rollback_unless_a_rollback_has_withdrawn_it() {
        let edits = ["Ab", "Aba", "Abab", "Ababa", "ABCab", "ABCba", "Abacb"];
        let expected = [None, Some(1), None, Some(3), None, Some(1), None];
        assert_eq!(edits.map(|edits| latest(edits).rollback_to), expected);
    }

    #[test]
    fn a_rollback_has_the_promotion_of_the_revision_that_it_returns_to() {
        assert_eq!(latest("Aba").promotion, Promotion::Given);
        assert_eq!(latest("AbCb").promotion, Promotion::Awaited);
    }

    #[test]
    fn packages_that_come_back_after_a_rollback_need_a_new_promotion() {
        let promotion = |id: &str| {
            let history = History { promoted: Some(id.into()), ..after("ABa") };
            history.current(&packages('b'), true).promotion
        };
        assert_eq!(["b", "b-3"].map(promotion), [Promotion::Awaited, Promotion::Given]);
    }

    #[test]
    fn a_rollback_passes_over_revisions_that_were_withdrawn_or_never_promoted() {
        let fallback = |edits| {
            let history = after(edits);
            history.fallback(history.recorded.last()).map(|revision| revision.digest.clone())
        };
        let expected = [None, Some("a"), Some("b"), Some("a"), Some("a"), Some("b")];
        let found = ["A", "Abc", "ABc", "ABac", "ABabc", "abc"].map(fallback);
        assert_eq!(found.each_ref().map(Option::as_deref), expected);
    }

    #[test]
    fn a_canary_that_is_added_later_does_not_make_a_rollback_pass_over_the_revision() {
        let mut history = after("A");
        history.recorded.push(history.current(&packages('b'), false));
        history.recorded[1] = history.current(&packages('b'), true);
        assert_eq!(history.recorded[1].promotion, Promotion::Awaited);
        let current = history.current(&packages('c'), true);
        assert_eq!(history.fallback(Some(&current)).unwrap().digest, "b");
    }

    #[test]
    fn a_rollback_also_takes_off_what_an_earlier_one_has_not_reached() {
        let withdrawn = |edits| {
            let versions = after(edits).withdrawn_versions(&latest(edits));
            versions.into_iter().map(|package| package.version).collect::<String>()
        };
        assert_eq!(["ABca", "Abaca", "Abab", "Abac"].map(withdrawn), ["bc", "bc", "", ""]);
    }

    #[test]
    fn ten_are_kept_and_one_of_them_is_the_last_that_was_promoted() {
        let kept: String =
            after("ABcdefghijklmn").recorded.into_iter().map(|kept| kept.digest).collect();
        assert_eq!(kept, "bfghijklmn");
    }
}
