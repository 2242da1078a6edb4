//! What `agent fleet promote` and `agent fleet rollback` may do, and what they tell the operator.

use super::counts::FleetCounts;
use super::fleet::Fleet;
use super::history::History;
use super::reason::CanaryWait;
use super::schedule::scheduler::Scheduler;
use super::validated::ValidRollout;
use crate::model::revision::Revision;
use crate::model::selection::Labels;
use crate::text::{first_few, join};

const PACKAGES_NAMED: usize = 5;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SteeringError {
    #[error("there is no Rollout `{0}`")]
    NoSuchRollout(String),
    #[error("the Rollout {rollout} does nothing until it is corrected: {cause}")]
    Invalid { rollout: String, cause: String },
    #[error("{0} has no spec.canary, so no node waits for a promotion")]
    NoCanary(String),
    #[error(
        "{rollout} is not promoted: {wait}. See `agent fleet watch {rollout}`, or pass --force"
    )]
    CanariesUnfinished { rollout: String, wait: CanaryWait },
    #[error(
        "no revision of {0} is on record. The controller needs this release's CRDs and roles to record them, and you need the right to list rolloutrevisions"
    )]
    NothingRecorded(String),
    #[error("{0} has no earlier revision to return to; see `agent fleet revisions {0}`")]
    NothingEarlier(String),
    #[error(
        "revision {number}, the one before, has the same versions and settings as {rollout} has now. Pick one from `agent fleet revisions {rollout}`, and pass --to"
    )]
    SameVersions { rollout: String, number: u64 },
    #[error(
        "{earlier} had halted {rollout} too, so it may be no better. Pick one from `agent fleet revisions {rollout}`, and pass --to"
    )]
    HaltedToo { rollout: String, earlier: String },
    #[error("{rollout} has no revision {number}; see `agent fleet revisions {rollout}`")]
    NoSuchRevision { rollout: String, number: u64 },
}

/// The Rollout, if its current revision may be promoted.
pub fn promotable<'a>(
    fleet: &'a Fleet,
    name: &str,
    is_forced: bool,
) -> Result<&'a ValidRollout, SteeringError> {
    let rollout = fleet.rollout(name).ok_or_else(|| match fleet.invalid.get(name) {
        Some(invalid) => {
            SteeringError::Invalid { rollout: name.to_owned(), cause: invalid.cause.clone() }
        }
        None => SteeringError::NoSuchRollout(name.to_owned()),
    })?;
    if rollout.spec.canary.is_none() {
        return Err(SteeringError::NoCanary(name.to_owned()));
    }
    match Scheduler::new(fleet, &FleetCounts::of(fleet)).canary_wait(rollout) {
        None | Some(CanaryWait::Promotion(_)) => Ok(rollout),
        Some(_) if is_forced => Ok(rollout),
        Some(wait) => {
            Err(SteeringError::CanariesUnfinished { rollout: name.to_owned(), wait: wait.clone() })
        }
    }
}

/// The revision's number and packages: `revision 2 (driver 580)`.
pub fn describe(revision: &Revision) -> String {
    let packages = first_few(revision.versions.iter(), PACKAGES_NAMED);
    format!("revision {} ({packages})", revision.number)
}

/// A return of a Rollout to recorded packages.
pub struct Rollback<'a> {
    pub target: &'a Revision,
    history: &'a History,
    /// `None` while the Rollout is not valid.
    current: Option<&'a Revision>,
}

impl<'a> Rollback<'a> {
    /// Without `to`, a Rollout that has been rolled back stays where it is, so that a command which is
    /// repeated does not go back twice.
    pub fn plan(
        rollout: &str,
        history: &'a History,
        current: Option<&'a Revision>,
        to: Option<u64>,
    ) -> Result<Self, SteeringError> {
        let rollout = rollout.to_owned();
        if history.recorded.is_empty() {
            return Err(SteeringError::NothingRecorded(rollout));
        }
        let target = match (to, current) {
            (Some(number), _) => {
                let found = history.recorded.iter().find(|revision| revision.number == number);
                found.ok_or(SteeringError::NoSuchRevision { rollout, number })?
            }
            (None, Some(current)) if current.rollback_to.is_some() => current,
            (None, _) => match history.fallback(current) {
                None => return Err(SteeringError::NothingEarlier(rollout)),
                // Only the operator knows whether the version is bad, or just the latest edit of its script.
                Some(earlier) if current.is_some_and(|now| now.versions == earlier.versions) => {
                    return Err(SteeringError::SameVersions { rollout, number: earlier.number });
                }
                Some(earlier) if history.ended_in_halt(earlier) => {
                    return Err(SteeringError::HaltedToo { rollout, earlier: describe(earlier) });
                }
                Some(earlier) => earlier,
            },
        };
        Ok(Self { target, history, current })
    }

    /// Whether `agent fleet rollback` with no `--to` would change the packages.
    pub fn is_on_offer(rollout: &ValidRollout) -> bool {
        Rollback::plan(rollout.name(), rollout.history(), Some(rollout.revision()), None)
            .is_ok_and(|rollback| rollback.changes_packages())
    }

    /// False if the Rollout has the target's packages already.
    pub fn changes_packages(&self) -> bool {
        self.current.is_none_or(|current| current.digest != self.target.digest)
    }

    /// What the operator is told once the Rollout has been edited.
    pub fn message(&self, was_paused: bool, manager: Option<Manager>) -> String {
        let (rollout, target) = (&self.target.rollout, describe(self.target));
        let resumed = if was_paused { ", and is resumed" } else { "" };
        if !self.changes_packages() {
            return format!(
                "{rollout} is at {target} already{resumed}. To go elsewhere, pass --to with another number from `agent fleet revisions {rollout}`"
            );
        }
        let mut sentences = vec![format!("{rollout} returns to {target}{resumed}")];
        if self.history.withdrawn_by(self.latest_like_target()).is_some() {
            sentences.push(
                "A rollback has withdrawn those packages, so they wait for canaries, soaks and windows".into(),
            );
        }
        let dropped = self.dropped_packages();
        if !dropped.is_empty() {
            let names = first_few(dropped.iter(), PACKAGES_NAMED);
            sentences.push(format!("Nothing is uninstalled, so nodes that have {names} keep it"));
        }
        sentences.push(match manager {
            Some(manager) => format!(
                "Warning: {manager} manages this Rollout and will undo the rollback, so revert the change in its source too"
            ),
            None => "Revert the change in your file too".into(),
        });
        join(sentences, ". ")
    }

    fn latest_like_target(&self) -> &Revision {
        let mut recorded = self.history.recorded.iter();
        recorded.rfind(|revision| revision.digest == self.target.digest).unwrap_or(self.target)
    }

    /// The packages that the Rollout installs now, and that the target does not mention.
    fn dropped_packages(&self) -> Vec<&str> {
        let installed = self.current.iter().flat_map(|current| &current.versions);
        let names = installed.filter(|package| !package.uninstall).map(|package| &*package.name);
        names.filter(|name| self.target.versions.iter().all(|kept| kept.name != *name)).collect()
    }
}

/// A tool that applies an object from its own source.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
pub enum Manager {
    #[strum(serialize = "Argo CD")]
    ArgoCd,
    Flux,
    Helm,
}

impl Manager {
    /// Tells from an object's labels, annotations and field managers. Flux comes before Helm, since it
    /// installs charts too.
    pub fn of(labels: &Labels, annotations: &Labels, field_managers: &[String]) -> Option<Self> {
        let signs = [
            (Self::ArgoCd, "argocd.argoproj.io/", "argocd-controller"),
            (Self::Flux, "kustomize.toolkit.fluxcd.io/", "kustomize-controller"),
            (Self::Flux, "helm.toolkit.fluxcd.io/", "helm-controller"),
            (Self::Helm, "meta.helm.sh/", "helm"),
        ];
        let (manager, ..) = signs.into_iter().find(|(_, prefix, field_manager)| {
            labels.keys().chain(annotations.keys()).any(|key| key.starts_with(prefix))
                || field_managers.iter().any(|name| name == field_manager)
        })?;
        Some(manager)
    }
}
