//! The view behind `agent fleet revisions`, and what a dry run says of a revision.

use serde::Serialize;

use crate::model::command::NODES_NAMED;
use crate::model::revision::{PROMOTED_ANNOTATION, PackageVersion, Promotion, Revision};
use crate::model::time::Moment;
use crate::planner::history::History;
use crate::planner::validated::ValidRollout;
use crate::text::first_few;

#[derive(Serialize)]
pub struct Report<'a> {
    pub rollout: &'a str,
    /// Oldest first.
    pub revisions: Vec<Row<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row<'a> {
    pub number: u64,
    /// What the annotation for a promotion must hold.
    pub id: String,
    pub created: Moment,
    pub packages: &'a [PackageVersion],
    pub current: bool,
    pub promotion: Promotion,
    /// It had halted the Rollout when the next edit replaced it.
    pub halted: bool,
    pub rollback_to: Option<u64>,
    pub withdrawn_by: Option<u64>,
}

/// `current` is `None` while the Rollout is not valid.
pub fn report<'a>(
    rollout: &'a str,
    history: &'a History,
    current: Option<&Revision>,
) -> Report<'a> {
    let row = |revision: &'a Revision| {
        let current = current.filter(|current| current.number == revision.number);
        Row {
            number: revision.number,
            id: revision.id(),
            created: revision.created,
            packages: &revision.versions,
            current: current.is_some(),
            promotion: current.unwrap_or(revision).promotion,
            halted: history.ended_in_halt(revision),
            rollback_to: revision.rollback_to,
            withdrawn_by: history.withdrawn_by(revision),
        }
    };
    Report { rollout, revisions: history.recorded.iter().map(row).collect() }
}

/// The dry run's warnings. `canaries` are the nodes that would go before the promotion, and
/// `any_goes` is whether any node would go at all.
pub(super) fn warnings(
    rollout: &ValidRollout,
    canaries: Option<&[&str]>,
    any_goes: bool,
) -> Vec<String> {
    let (name, revision) = (rollout.name(), rollout.revision());
    let mut warnings = Vec::new();
    if let Some(number) = revision.rollback_to {
        warnings.push(format!(
            "This is a rollback to revision {number}. Nodes with the withdrawn version go first, and wait for no canary, soak or window."
        ));
    } else if let Some(number) = revision.reapplied_after {
        warnings.push(format!("Revision {number} was a rollback that withdrew these packages."));
    }
    if let Some(canaries) = canaries {
        let first = if canaries.is_empty() {
            "No healthy node can be a canary".to_owned()
        } else {
            format!("The canaries go first: {}", first_few(canaries.iter(), NODES_NAMED))
        };
        warnings.push(format!(
            "{first}. The rest wait for `agent fleet promote {name}`, or the annotation {PROMOTED_ANNOTATION}={}. No estimate counts that wait.",
            revision.id()
        ));
    } else if rollout.awaits_promotion() && !rollout.is_rollback() && any_goes {
        warnings.push("No node would wait for a promotion, since spec.canary takes in every one that has work to do.".into());
    }
    warnings.extend(unknown_promotion(rollout));
    warnings
}

/// An annotation that names an earlier revision is left over, and gets no warning.
pub(super) fn unknown_promotion(rollout: &ValidRollout) -> Option<String> {
    let History { promoted, recorded, .. } = rollout.history();
    let promoted = promoted.as_ref().filter(|_| rollout.awaits_promotion())?;
    recorded.iter().all(|revision| revision.id() != *promoted).then(|| {
        format!(
            "The annotation {PROMOTED_ANNOTATION} is `{promoted}`, which is no revision's id. The current one's is {}.",
            rollout.revision().id()
        )
    })
}
