//! Applies the rule for "done" to the journal.

use super::journal::LocalState;
use crate::model::done::{self, Comparison, Presence};
use crate::model::names::Name;
use crate::model::package::Package;
use crate::model::rollout::Rollout;

pub fn is_done(local: &LocalState, rollout: &Rollout) -> bool {
    let packages = rollout.packages.iter().map(|wanted| Comparison {
        wanted,
        wanted_settings: (&wanted.env, &wanted.config),
        present: presence(local, &wanted.name, |package| (&package.env, &package.config)),
    });
    let current_job = local.journal.job.as_ref().map(|job| &*job.rollout);
    done::is_done(&rollout.name, current_job, packages)
}

/// How the package stands on this node. `settings_of` picks what to compare its settings by.
pub fn presence<'a, S>(
    local: &'a LocalState,
    name: &Name,
    settings_of: impl FnOnce(&'a Package) -> S,
) -> Presence<'a, S> {
    let journal = &local.journal;
    let is_in_job = journal.job.as_ref().is_some_and(|job| job.target(name).is_some());
    if is_in_job || journal.unsettled.contains_key(name) {
        return Presence::Unsettled;
    }
    let Some(installed) = journal.installed.get(name) else { return Presence::Absent };
    match local.package(installed.revision, name) {
        Some(package) => Presence::Verified {
            rollout: &installed.rollout,
            version: &installed.version,
            settings: settings_of(package),
        },
        None => Presence::Unsettled,
    }
}
