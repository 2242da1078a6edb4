//! Follows each host from its first change until it is back in service, and judges its job's steps.

use std::collections::{BTreeMap, BTreeSet};

use nodekeeper_core::job::journal::{Task, Work};
use nodekeeper_core::model::job_kind::JobKind;
use nodekeeper_core::model::ledger::Ledger;
use nodekeeper_core::model::node_state::JobState;
use nodekeeper_core::model::package::Stage;
use nodekeeper_core::model::quarantine::Source;
use nodekeeper_core::model::rollout::Rollout;
use nodekeeper_core::planner::fleet::Fleet;

use crate::budgets::OutOfService;
use crate::cache::Kind;
use crate::driver_upgrade;
use crate::event::{Event, HostName};
use crate::host::Host;
use crate::kubelet::{NO_NETWORK, has_taint};
use crate::machine::Pod;
use crate::manifests::RACK_LABEL;
use crate::time::Seconds;
use crate::violation::Violation;
use crate::world::World;

/// A time in which a host is out of service for us: from its first change until it is back.
struct Outage {
    grant: u64,
    rollout: String,
    is_verified: bool,
    /// Kubernetes could have used the Node at some time in this boot.
    has_been_usable: bool,
    is_set_aside: bool,
}

#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
struct HostRecord {
    outage: Option<Outage>,
    /// The grants of which every record has been destroyed. No controller could count those.
    forgotten: BTreeSet<u64>,
    /// The packages that have been applied since their last reboot.
    awaits_reboot: BTreeSet<String>,
    /// The packages that the host has been asked to reboot for, in this boot.
    rebooting_for: Vec<String>,
    hold_until: Option<Seconds>,
    has_others_cordon: bool,
    /// Someone else has lifted a cordon, so a pod may have landed behind the drain's back.
    was_uncordoned: bool,
    has_lacked_rack_label: bool,
    /// A slot that is granted while the label is gone counts in no rack.
    may_count_in_no_rack: bool,
    has_lost_objects: bool,
    has_unanswered_flash: bool,
    has_unanswered_lost_journal: bool,
    may_be_set_aside: bool,
}

#[derive(Default)]
pub struct Jobs {
    hosts: BTreeMap<HostName, HostRecord>,
}

impl Jobs {
    pub fn note_rollouts(&mut self, world: &World) {
        if world.api.rollouts.objects().any(|stored| stored.manifest.failure_limit > 0) {
            self.hosts.values_mut().for_each(|record| record.may_be_set_aside = true);
        }
    }

    /// Judges the world as the last step left it.
    pub fn follow(&mut self, world: &World) -> Result<(), Violation> {
        let mut hosts = world.hosts.iter().map(Host::name);
        hosts.try_for_each(|host| self.hosts.entry(host).or_default().follow(host, world))
    }

    pub fn out_of_service(&self, world: &World) -> Vec<OutOfService<'_>> {
        let counted = self.hosts.iter().filter_map(|(host, record)| {
            let rollout = &record.counted_outage()?.rollout;
            let rack = (!record.may_count_in_no_rack).then(|| world.host(host).kubelet.rack);
            Some(OutOfService { host, rollout, rack })
        });
        counted.collect()
    }

    fn record(&mut self, world: &World, host: &str) -> &mut HostRecord {
        self.hosts.entry(world.host(host).name()).or_default()
    }

    pub fn judge(&mut self, event: Event, world: &World) -> Result<(), Violation> {
        match event {
            Event::PlannedNewJob { rollout, .. } => check_halt(rollout, world)?,
            Event::Granted { host, .. } => {
                let record = self.record(world, &host);
                record.may_count_in_no_rack |= record.has_lacked_rack_label;
            }
            Event::Uncordoned { host } => {
                let host = world.host(&host).name();
                check_no_upgrade(host, world)?;
                self.record(world, host).judge_uncordon(host)?;
            }
            Event::ClaimedForRollout { host } => {
                if world.host(host).journal().requests.needs_person.is_some() {
                    return Err(Violation::FaultWiped(host));
                }
            }
            Event::Changing { host, grant, document, task } => {
                let grant = grant.ok_or(Violation::NoSlot(host))?;
                // A step cannot be kept from a slot that the cluster has forgotten, or has just closed.
                let record = self.record(world, host);
                if !record.has_lost_objects && !record.may_be_set_aside {
                    check_no_upgrade(host, world)?;
                }
                record.judge_step(host, grant, &document, &task, world)?;
            }
            Event::FlashKilled { host } => {
                self.record(world, host).has_unanswered_flash = !is_answer_under_way(host, world);
            }
            Event::Verified { host } => {
                let record = self.record(world, host);
                record.outage.iter_mut().for_each(|outage| outage.is_verified = true);
            }
            Event::Booted { host } => self.record(world, host).note_boot(),
            Event::HoldSet { host, until } => self.record(world, host).hold_until = Some(until),
            Event::HoldExpired { host } => {
                if self.record(world, host).hold_until.is_some_and(|until| world.now < until) {
                    return Err(Violation::HoldEndedEarly(host));
                }
            }
            Event::Answered => self.hosts.values_mut().for_each(|record| {
                (record.has_unanswered_flash, record.has_unanswered_lost_journal) = (false, false);
            }),
            Event::SetAsideByOperator { host } => {
                self.record(world, host).may_be_set_aside = true;
                self.note_losses(world);
            }
            Event::ReturnedByOperator { host } => self.record(world, host).outage = None,
            Event::CordonedByOther { host } => self.record(world, host).has_others_cordon = true,
            Event::UncordonedByOther { host } => {
                let record = self.record(world, host);
                (record.has_others_cordon, record.was_uncordoned) = (false, true);
            }
            Event::StateFolderLost { host } => {
                let record = self.record(world, host);
                record.has_unanswered_lost_journal = !is_answer_under_way(host, world)
                    && record.outage.as_ref().is_some_and(|outage| !outage.is_verified);
                self.note_losses(world);
            }
            Event::ObjectsLost | Event::Forgotten { .. } => {
                self.hosts.values_mut().for_each(|record| record.has_lost_objects = true);
                self.note_losses(world);
            }
            Event::Restored => {
                for (host, record) in &mut self.hosts {
                    record.note_restore(host, world);
                }
            }
            Event::Quarantined { host, source, .. } => {
                self.record(world, host).may_be_set_aside |= source == Source::Operator;
            }
            Event::PlannedToTakeOut { .. }
            | Event::Recorded { .. }
            | Event::Delivered { .. }
            | Event::Promoted { .. }
            | Event::PowerCycled { .. }
            | Event::SelfTested { .. }
            | Event::EndedJobWithSelfTest { .. }
            | Event::Evicted { .. }
            | Event::AcceptedOrAborted { .. }
            | Event::CordonedForQuarantine { .. }
            | Event::WantsSlotForSkippingRollout { .. }
            | Event::ReleasedItself { .. }
            | Event::ReleasedByOperator { .. }
            | Event::RebootAsked { .. } => {}
        }
        Ok(())
    }

    fn note_losses(&mut self, world: &World) {
        for (host, record) in &mut self.hosts {
            record.note_losses(host, world);
        }
    }
}

impl HostRecord {
    /// The outage, if the limits must count it.
    fn counted_outage(&self) -> Option<&Outage> {
        let outage = self.outage.as_ref()?;
        (!outage.is_set_aside && !self.forgotten.contains(&outage.grant)).then_some(outage)
    }

    /// Notes how far the host is from being back in service.
    fn follow(&mut self, host: HostName, world: &World) -> Result<(), Violation> {
        let node = world.api.nodes.get(host);
        self.has_lacked_rack_label |=
            node.is_some_and(|node| !node.labels.contains_key(RACK_LABEL));
        // A slot that is rebuilt while the label is gone counts in no rack either.
        self.may_count_in_no_rack |= self.has_lacked_rack_label && self.has_lost_objects;
        self.has_others_cordon &= node.is_some();
        let Some(outage) = &mut self.outage else { return Ok(()) };
        let boot = &world.host(host).machine.boot.0;
        // A repair may be granted to a Node that has any taint, and then need not wait for it to go.
        let is_request = JobKind::of(&outage.rollout).is_requested_by_node();
        outage.has_been_usable |= node.is_some_and(|node| {
            node.boot_id.as_ref() == Some(boot)
                && !node.is_not_ready
                && (is_request || !has_taint(node, NO_NETWORK))
        });
        if outage.is_verified && outage.has_been_usable {
            self.outage = None;
            return Ok(());
        }
        let is_closed =
            world.api.states.get(host).is_some_and(|state| state.spec.closed >= outage.grant);
        let mut set_aside = world.api.ledger().into_iter().flat_map(|ledger| &ledger.set_aside);
        if is_closed || set_aside.any(|slot| slot.node == host && slot.number >= outage.grant) {
            if !self.may_be_set_aside && !self.has_lost_objects {
                return Err(Violation::SlotTaken(host));
            }
            outage.is_set_aside = true;
        }
        Ok(())
    }

    fn judge_step(
        &mut self,
        host: HostName,
        grant: u64,
        document: &Rollout,
        task: &Task,
        world: &World,
    ) -> Result<(), Violation> {
        if self.outage.as_ref().is_none_or(|outage| outage.grant != grant) {
            self.outage = Some(Outage {
                grant,
                rollout: document.name.to_string(),
                is_verified: false,
                has_been_usable: true,
                is_set_aside: false,
            });
        }
        let is_asked_for =
            task.is_requested_reboot() || JobKind::of(&document.name) == JobKind::Reboot;
        if self.has_unanswered_lost_journal && !is_asked_for {
            return Err(Violation::StartedOver(host));
        }
        if self.has_unanswered_flash && task.holds_if_killed() {
            return Err(Violation::FlashRepeated(host));
        }
        let packages: Vec<_> = task.packages.iter().map(ToString::to_string).collect();
        if matches!(task.work, Work::Reboot | Work::SelfTest) {
            let is_cordoned = world.api.nodes.get(host).unwrap().cordon.unschedulable;
            let is_empty = world.host(host).machine.pod == Pod::None;
            if !is_cordoned || !(is_empty || self.was_uncordoned) {
                return Err(Violation::NotDrained(host));
            }
        }
        if task.stage == Stage::Apply {
            self.awaits_reboot.extend(packages);
        } else if task.work == Work::Reboot {
            let is_needless = |name: &String| {
                JobKind::of(name) == JobKind::Rollout && !self.awaits_reboot.contains(name)
            };
            if packages.iter().any(is_needless) {
                return Err(Violation::RebootRepeated(host));
            }
            self.rebooting_for = packages;
        }
        Ok(())
    }

    fn judge_uncordon(&self, host: HostName) -> Result<(), Violation> {
        if self.has_others_cordon {
            return Err(Violation::OthersCordonLifted(host));
        }
        match &self.outage {
            Some(outage) if !outage.is_verified && !self.forgotten.contains(&outage.grant) => {
                Err(Violation::UncordonedUnverified(host))
            }
            _ => Ok(()),
        }
    }

    fn note_boot(&mut self) {
        for package in self.rebooting_for.drain(..) {
            self.awaits_reboot.remove(&package);
        }
        self.outage.iter_mut().for_each(|outage| outage.has_been_usable = false);
        // Only the wall clock can tell how long the host was down, and it may be wrong.
        self.hold_until = None;
    }

    /// A restore can undo a claim. The grant then looks like one that may be taken back.
    fn note_restore(&mut self, host: HostName, world: &World) {
        let claim = world.api.status(host).map_or(0, |status| status.claim);
        let in_journal = world.host(host).journal().grant.map(|grant| grant.number);
        self.forgotten.extend(in_journal.filter(|grant| *grant != claim));
        (self.has_others_cordon, self.was_uncordoned) = (false, true);
    }

    /// A slot can be counted only while the cluster has some record of it, and a job can be known to
    /// have begun only while the journal or the status has its claim.
    fn note_losses(&mut self, host: HostName, world: &World) {
        let (api, in_journal) = (&world.api, world.host(host).journal().grant);
        let in_journal = in_journal.map(|grant| grant.number);
        let claim = api.status(host).map(|status| status.claim);
        for grant in [in_journal, claim, self.outage.as_ref().map(|outage| outage.grant)] {
            let Some(grant) = grant else { continue };
            let mut slots = api.ledger().into_iter().flat_map(Ledger::all);
            let is_in_cluster = slots.any(|slot| slot.node == host && slot.number == grant)
                || api.nodes.get(host).is_some_and(|node| node.cordon.grant() == Some(grant))
                || claim == Some(grant);
            if !is_in_cluster || (in_journal != Some(grant) && claim != Some(grant)) {
                self.forgotten.insert(grant);
                (self.has_unanswered_flash, self.has_unanswered_lost_journal) = (false, false);
            }
        }
    }
}

/// Whether an answer to an earlier failure may still be on its way to the host. An edit that a
/// controller has yet to see also looks like one that came after the next failure.
fn is_answer_under_way(host: HostName, world: &World) -> bool {
    let mut caches = world.controllers.iter().filter_map(|controller| controller.cache.as_ref());
    let is_unrecorded = |fleet: &Fleet| {
        let mut rollouts = fleet.rollouts.iter().filter(|_| world.api.has_revisions);
        rollouts.any(|rollout| rollout.history().record_of(rollout.revision()).is_none())
    };
    caches.any(|cache| !cache.is_current(&world.api, Kind::Rollout) || is_unrecorded(&cache.fleet))
        || world.api.status(host).is_some_and(|status| status.job_in(JobState::Failed).is_some())
}

fn check_no_upgrade(host: HostName, world: &World) -> Result<(), Violation> {
    if world.api.nodes.get(host).is_some_and(driver_upgrade::is_running) {
        return Err(Violation::UpgradeDisturbed(host));
    }
    Ok(())
}

/// A failure counts against its Rollout whether or not the ledger knows of it, until an operator
/// quarantines the node. The node's own quarantine changes nothing. A rollback counts only its own.
fn check_halt(rollout: String, world: &World) -> Result<(), Violation> {
    let Some(stored) = world.api.rollouts.get(&rollout) else { return Ok(()) };
    let hosts = world.hosts.iter().map(Host::name);
    let hosts = hosts.filter(|host| !world.api.decisions(host).has(Source::Operator));
    let jobs = hosts.filter_map(|host| world.api.status(host)?.job_under_way());
    let failed = jobs.filter(|job| job.rollout == rollout && job.state == JobState::Failed);
    let latest = stored.history(world.api.revisions.objects()).recorded.pop();
    let rollback = stored
        .validated
        .as_ref()
        .ok()
        .filter(|_| latest.is_some_and(|latest| latest.rollback_to.is_some()));
    let failed = failed.filter(|job| rollback.is_none_or(|rollback| rollback.is_current(job)));
    if failed.count() > stored.manifest.failure_limit.into() {
        return Err(Violation::HaltIgnored(rollout));
    }
    Ok(())
}
