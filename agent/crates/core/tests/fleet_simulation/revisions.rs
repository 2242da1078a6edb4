//! Judges the promises on canaries and rollbacks, with an account of its own of each Rollout's edits.

use std::collections::{BTreeMap, BTreeSet};

use nodekeeper_core::model::finding::Verdict;
use nodekeeper_core::model::package::Package;
use nodekeeper_core::model::quarantine::Source;
use nodekeeper_core::model::rollout::Rollout;
use nodekeeper_core::planner::eligibility;
use nodekeeper_core::planner::history::MAX_REVISIONS;

use crate::api::{StoredRollout, Version};
use crate::cache::Kind;
use crate::event::{Event, HostName};
use crate::manifests::Manifest;
use crate::time::moment;
use crate::world::World;

#[derive(Debug, thiserror::Error)]
pub enum RevisionViolation {
    #[error("{0:?} have changed before a promotion, which is more than the canaries")]
    BeyondCanaries(BTreeSet<HostName>),
    #[error("{0} is made a canary though it is not healthy")]
    UnfitCanary(HostName),
    #[error("{0} is granted a slot outside the window, and has nothing to roll back")]
    WindowIgnored(HostName),
    #[error("{0} is granted a slot for a rollback, and never had the withdrawn version")]
    NeedlessSlot(HostName),
    #[error("{0} is given packages that are not on record")]
    NotOnRecord(String),
}

type Packages = Vec<Package>;

/// The edits of one Rollout, as far as a controller has recorded them.
#[derive(Default)]
struct Edits {
    count: usize,
    /// An edit pushes its packages. A rollback pops all that is above them.
    not_withdrawn: Vec<Packages>,
    withdrawn: Vec<Packages>,
    promoted: Vec<Packages>,
    is_rollback: bool,
    /// The grants for new jobs since the latest edit, to hosts that could go only as canaries.
    canary_grants: BTreeSet<u64>,
    /// The hosts that have changed under those grants.
    canaries: BTreeSet<HostName>,
}

#[derive(Default)]
pub struct Revisions {
    /// By the version at which the Rollout was created.
    edits: BTreeMap<Version, Edits>,
    ever_recorded: Vec<Packages>,
    has_lost_objects: bool,
    /// The record has gone back in time, and this account has not.
    was_restored: bool,
    pub grants_outside_windows: usize,
}

impl Edits {
    fn record(&mut self, packages: &Packages) {
        self.count += 1;
        let earlier = self.not_withdrawn.iter().position(|earlier| earlier == packages);
        self.is_rollback = earlier.is_some();
        match earlier {
            Some(index) => {
                let popped = self.not_withdrawn.split_off(index + 1);
                self.promoted.retain(|promoted| !popped.contains(promoted));
                self.withdrawn.extend(popped);
            }
            None => self.not_withdrawn.push(packages.clone()),
        }
        self.forget_canaries();
    }

    fn forget_canaries(&mut self) {
        self.canary_grants.clear();
        self.canaries.clear();
    }

    fn awaits_promotion(&self) -> bool {
        self.not_withdrawn.last().is_some_and(|latest| !self.promoted.contains(latest))
    }

    fn promote(&mut self, stored: &StoredRollout) {
        if let Ok(valid) = &stored.validated
            && !self.promoted.contains(&valid.spec.packages)
        {
            self.promoted.push(valid.spec.packages.clone());
        }
    }

    /// Whether the latest edit is a rollback, and the host has reported a withdrawn version.
    fn rolls_back(&self, world: &World, host: &str) -> bool {
        let reported = world.api.status(host).into_iter().flat_map(|status| &status.packages);
        let mut installed = reported.filter_map(|one| Some((&one.name, one.installed.as_ref()?)));
        self.is_rollback
            && installed.any(|(name, version)| {
                let is_it =
                    |package: &Package| *package.name == **name && *package.version == **version;
                self.withdrawn.iter().flatten().any(is_it)
            })
    }
}

impl Revisions {
    pub fn judge(&mut self, event: &Event, world: &World) -> Result<(), RevisionViolation> {
        if !world.api.has_revisions {
            return Ok(());
        }
        match event {
            Event::Recorded { owner, packages } => {
                self.ever_recorded.push(packages.clone());
                self.edits.entry(*owner).or_default().record(packages);
            }
            Event::Delivered { host, document } => {
                let document: Rollout = serde_json::from_str(document).unwrap();
                if !self.ever_recorded.contains(&document.packages) {
                    return Err(RevisionViolation::NotOnRecord(host.clone()));
                }
            }
            Event::Promoted { rollout } => {
                let stored = world.api.rollouts.get((*rollout).into()).unwrap();
                self.edits.entry(stored.created).or_default().promote(stored);
            }
            Event::PlannedNewJob { rollout, host, is_window_closed } => {
                self.judge_plan(rollout, world.host(host).name(), *is_window_closed, world)?;
            }
            Event::Granted { host, grant } => {
                let openings = world.fleet().openings(moment(world.now));
                let is_closed = openings.iter().any(|opening| opening.opens().is_some());
                self.grants_outside_windows += usize::from(is_closed);
                let mut slots = world.api.ledger().into_iter().flat_map(|ledger| &ledger.slots);
                if let Some(slot) = slots.find(|slot| slot.number == *grant)
                    && let Some((edits, _)) = self.of(&slot.rollout, world)
                    && world.api.status(host).is_some_and(|status| !status.under_way)
                    && !edits.rolls_back(world, host)
                {
                    edits.canary_grants.insert(*grant);
                }
            }
            Event::Changing { host, grant: Some(grant), document, .. } => {
                if let Some((edits, manifest)) = self.of(&document.name, world)
                    && edits.awaits_promotion()
                    && edits.canary_grants.contains(grant)
                    && edits.canaries.insert(host)
                    && manifest.canaries.is_some_and(|most| edits.canaries.len() > most.into())
                {
                    return Err(RevisionViolation::BeyondCanaries(edits.canaries.clone()));
                }
            }
            // The ledger may have lost its list of the canaries.
            Event::ObjectsLost => {
                self.has_lost_objects = true;
                self.edits.values_mut().for_each(Edits::forget_canaries);
            }
            Event::Restored => self.was_restored = true,
            _ => {}
        }
        Ok(())
    }

    /// Judges a grant by a controller that has seen every object.
    fn judge_plan(
        &mut self,
        rollout: &str,
        host: HostName,
        is_window_closed: bool,
        world: &World,
    ) -> Result<(), RevisionViolation> {
        let has_lost_objects = self.has_lost_objects;
        let Some((edits, manifest)) = self.of(rollout, world) else { return Ok(()) };
        if edits.is_rollback && !has_lost_objects && has_all_of(manifest, host, world) {
            return Err(RevisionViolation::NeedlessSlot(host));
        }
        if edits.rolls_back(world, host) {
            return Ok(());
        }
        let health = world.api.status(host).and_then(|status| status.health.as_ref());
        let is_healthy = health.is_some_and(|health| health.verdict == Verdict::Ready)
            && !world.api.decisions(host).has(Source::Operator);
        if is_window_closed {
            Err(RevisionViolation::WindowIgnored(host))
        } else if edits.awaits_promotion() && !is_healthy {
            Err(RevisionViolation::UnfitCanary(host))
        } else {
            Ok(())
        }
    }

    /// Notes what lets a Rollout go on to other nodes.
    pub fn follow(&mut self, world: &World) {
        if !world.api.has_revisions {
            return;
        }
        // A controller that has missed an edit starts the canaries afresh once it sees it.
        let mut caches = world.controllers.iter().filter_map(|one| one.cache.as_ref());
        let is_behind = caches.any(|cache| {
            [Kind::Rollout, Kind::Revision].iter().any(|kind| !cache.is_current(&world.api, *kind))
        });
        let is_replaced = |host: &str| {
            let node = world.api.nodes.get(host);
            node.is_none_or(|node| !Manifest::selects(node) || eligibility::is_ignored(node))
                || world.api.decisions(host).has(Source::Operator)
        };
        for stored in world.api.rollouts.objects() {
            let edits = self.edits.entry(stored.created).or_default();
            if stored.manifest.canaries.is_none() {
                edits.promote(stored);
            }
            if is_behind {
                edits.forget_canaries();
            }
            edits.canaries.retain(|host| !is_replaced(host));
        }
    }

    /// `None` if there is no such Rollout, or the cluster's record no longer has all of its edits.
    fn of(&mut self, rollout: &str, world: &World) -> Option<(&mut Edits, Manifest)> {
        let stored = world.api.rollouts.get(rollout)?;
        let edits = self.edits.get_mut(&stored.created)?;
        (!self.was_restored && edits.count <= MAX_REVISIONS).then_some((edits, stored.manifest))
    }
}

/// Whether the host has every package as the Rollout asks, and has touched none of them since.
fn has_all_of(manifest: Manifest, host: HostName, world: &World) -> bool {
    let (journal, rollout): (_, &str) = (world.host(host).journal(), manifest.name.into());
    let has = |(package, version): (&str, u8)| {
        journal.installed.iter().any(|(name, installed)| {
            **name == *package
                && *installed.rollout == *rollout
                && *installed.version == *version.to_string()
        })
    };
    journal.unsettled.is_empty() && manifest.versions().into_iter().all(has)
}
