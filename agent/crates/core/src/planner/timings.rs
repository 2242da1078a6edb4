//! How long jobs have held their slots, from the grant to the release.

use std::time::Duration;

use super::policy::ValidRollout;
use crate::model::ledger::{Ledger, Timing};

const ROLLOUTS_KEPT: usize = 16;
const JOBS_KEPT: usize = 15;

pub fn record(ledger: &mut Ledger, policy: &ValidRollout, held: Duration) {
    let timings = &mut ledger.timings;
    let mut timing =
        timings.extract_if(.., |it| it.rollout == policy.name()).next().unwrap_or_default();
    let packages: Vec<_> = policy.spec.packages.iter().map(|it| it.name.to_string()).collect();
    if !packages.is_empty() {
        timing.packages = packages;
    }
    timing.seconds.push(held.as_secs().try_into().unwrap_or(u32::MAX));
    timing.seconds.drain(..timing.seconds.len().saturating_sub(JOBS_KEPT));
    timings.push(Timing { rollout: policy.name().to_owned(), ..timing });
    timings.drain(..timings.len().saturating_sub(ROLLOUTS_KEPT));
}

/// The Rollout's own record, or else the latest of one that had a package of the same name.
pub fn closest<'a>(ledger: &'a Ledger, policy: &ValidRollout) -> Option<&'a Timing> {
    let is_shared = |name: &String| policy.spec.packages.iter().any(|it| *it.name == **name);
    (ledger.timings.iter().find(|it| it.rollout == policy.name()))
        .or_else(|| ledger.timings.iter().rfind(|it| it.packages.iter().any(is_shared)))
}

/// A median, since one job that waited a day for a person says nothing about the next.
pub fn typical(timing: &Timing) -> Option<Duration> {
    let mut seconds = timing.seconds.clone();
    seconds.sort_unstable();
    seconds.get(seconds.len() / 2).map(|it| Duration::from_secs((*it).max(1).into()))
}
