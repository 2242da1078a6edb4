//! Judges a run by what really happened on the hosts, and not by what the ledger says of them.

use std::collections::{BTreeMap, BTreeSet};

use nodekeeper_core::job::journal::{Task, Work};
use nodekeeper_core::model::job_kind::JobKind;
use nodekeeper_core::model::ledger::Ledger;
use nodekeeper_core::model::node_state::JobState;
use nodekeeper_core::model::package::Stage;
use nodekeeper_core::model::quarantine::Source;
use nodekeeper_core::model::rollout::Rollout;
use nodekeeper_core::planner::fleet::Fleet;

use crate::api::Version;
use crate::cache::Kind;
use crate::driver_upgrade;
use crate::event::{Event, HostName};
use crate::host::Host;
use crate::kubelet::{NO_NETWORK, has_taint};
use crate::machine::Pod;
use crate::manifests::RACK_LABEL;
use crate::power_cycles::{PowerCycles, PowerViolation};
use crate::quarantines::Quarantines;
use crate::revisions::{RevisionViolation, Revisions};
use crate::self_tests::{SelfTestViolation, SelfTests};
use crate::time::Seconds;
use crate::world::World;

#[derive(Debug, thiserror::Error)]
pub enum Violation {
    #[error("{hosts:?} are out of service at once, and {limit} allows {most}")]
    BudgetBroken { hosts: Vec<HostName>, limit: String, most: usize },
    #[error("{0} is being changed without a slot")]
    NoSlot(HostName),
    #[error("{0} has lost its slot in the middle of its job, and nothing allowed that")]
    SlotTaken(HostName),
    #[error("{0} reboots or is tested though it is not cordoned and empty")]
    NotDrained(HostName),
    #[error("{0} repeats a reboot that had worked")]
    RebootRepeated(HostName),
    #[error("{0} has lost its journal in the middle of a job, and starts over unasked")]
    StartedOver(HostName),
    #[error("{0} flashes again after a kill, and no operator has asked for that")]
    FlashRepeated(HostName),
    #[error("{0} runs an outdated document under a new slot")]
    OutdatedDocument(HostName),
    #[error("{0} is uncordoned before it is verified")]
    UncordonedUnverified(HostName),
    #[error("the cordon that someone else put on {0} is lifted")]
    OthersCordonLifted(HostName),
    #[error("{0} is changed or uncordoned while the GPU operator upgrades its driver")]
    UpgradeDisturbed(HostName),
    #[error("{0} takes a slot for a Rollout that would wipe a fault which needs an operator")]
    FaultWiped(HostName),
    #[error("the hold on {0} ends early")]
    HoldEndedEarly(HostName),
    #[error("{0} starts on another node though too many have failed")]
    HaltIgnored(String),
    #[error("{0} is uncordoned though it is quarantined")]
    UncordonedInQuarantine(HostName),
    #[error("the quarantine of {0} has ended, and nothing allowed that")]
    QuarantineEnded(HostName),
    #[error("{0} is quarantined, and stays in service though no full cap is shown as the reason")]
    QuarantineIgnored(HostName),
    #[error("{0} takes a slot for a Rollout that should skip it")]
    NotSkipped(HostName),
    #[error("{0} reboots over a fault that needs an inspection, and is not quarantined for it")]
    FaultForgotten(HostName),
    #[error("{0:?} are taken out of service on their own word, which is more than the cap")]
    CapBroken(Vec<HostName>),
    #[error(transparent)]
    Power(#[from] PowerViolation),
    #[error(transparent)]
    SelfTest(#[from] SelfTestViolation),
    #[error(transparent)]
    Revision(#[from] RevisionViolation),
    #[error("the fleet does not come to rest: {0}")]
    NeverSettles(String),
}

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
    /// For each grant, the oldest version of each Rollout that a controller could still deliver.
    known_at_grant: BTreeMap<u64, BTreeMap<String, Version>>,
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
pub struct Promises {
    hosts: BTreeMap<HostName, HostRecord>,
    /// The highest `budget` that each Rollout has had.
    budgets: BTreeMap<String, u8>,
    /// Each document that a Rollout has had, with the last version of the object that had it.
    documents: BTreeMap<String, Version>,
    rollouts_seen: Version,
    quarantines: Quarantines,
    pub power_cycles: PowerCycles,
    pub self_tests: SelfTests,
    pub revisions: Revisions,
}

impl Promises {
    /// Judges the events of the last step, and the world as they left it.
    pub fn check(&mut self, world: &mut World) -> Result<(), Violation> {
        self.note_rollouts(world);
        self.revisions.follow(world);
        for event in std::mem::take(&mut world.trace.events) {
            self.quarantines.judge(&event, world)?;
            self.power_cycles.judge(&event, world)?;
            self.self_tests.judge(&event, world)?;
            self.revisions.judge(&event, world)?;
            self.judge(event, world)?;
        }
        self.quarantines.follow(world)?;
        self.power_cycles.follow(world)?;
        self.self_tests.follow(world)?;
        for host in &world.hosts {
            let name = host.name();
            self.hosts.entry(name).or_default().follow(name, world)?;
        }
        self.check_budgets(world)
    }

    fn note_rollouts(&mut self, world: &World) {
        let table = &world.api.rollouts;
        if std::mem::replace(&mut self.rollouts_seen, table.revision()) == table.revision() {
            return;
        }
        for stored in table.objects() {
            let name: &str = stored.manifest.name.into();
            let budget = self.budgets.entry(name.to_owned()).or_default();
            *budget = stored.manifest.budget.max(*budget);
            if let Some(work) = stored.validated.as_ref().ok().and_then(|valid| valid.work()) {
                self.documents.insert(work.document.to_string(), table.revision());
            }
            for record in self.hosts.values_mut() {
                record.may_be_set_aside |= stored.manifest.failure_limit > 0;
            }
        }
    }

    fn record(&mut self, world: &World, host: &str) -> &mut HostRecord {
        self.hosts.entry(world.host(host).name()).or_default()
    }

    fn judge(&mut self, event: Event, world: &World) -> Result<(), Violation> {
        match event {
            Event::PlannedNewJob { rollout, .. } => check_halt(rollout, world)?,
            Event::Granted { host, grant } => {
                let record = self.record(world, &host);
                record.known_at_grant.insert(grant, oldest_known(world));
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
                if !task.is_requested_reboot() {
                    self.check_document(host, grant, &document)?;
                }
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
            | Event::LetOff { .. }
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

    /// A new slot runs the document that was current at the grant, or a later one.
    fn check_document(&self, host: HostName, grant: u64, job: &Rollout) -> Result<(), Violation> {
        let known = self.hosts[host].known_at_grant.get(&grant);
        let current = known.and_then(|versions| versions.get(&*job.name));
        let last_current = self.documents.get(&serde_json::to_string(job).unwrap());
        match current.zip(last_current) {
            Some((current, last)) if last < current => Err(Violation::OutdatedDocument(host)),
            _ => Ok(()),
        }
    }

    fn check_budgets(&self, world: &World) -> Result<(), Violation> {
        let out: Vec<_> = (self.hosts.iter())
            .filter_map(|(host, record)| Some((*host, record, record.counted_outage()?)))
            .collect();
        if out.len() < 2 {
            return Ok(());
        }
        let check = |limit: &str,
                     most: u8,
                     counts: &dyn Fn(HostName, &HostRecord, &Outage) -> bool| {
            let counted = out.iter().filter(|(host, record, outage)| counts(host, record, outage));
            let (hosts, most): (Vec<_>, _) =
                (counted.map(|(host, ..)| *host).collect(), most.into());
            if hosts.len() <= most {
                return Ok(());
            }
            Err(Violation::BudgetBroken { hosts, limit: limit.to_owned(), most })
        };
        for (rollout, budget) in &self.budgets {
            check(rollout, *budget, &|_, _, outage| outage.rollout == *rollout)?;
        }
        let Some(limits) = world.limits else {
            let is_request = |outage: &Outage| JobKind::of(&outage.rollout).is_requested_by_node();
            return check("the one slot for requests", 1, &|_, _, outage| is_request(outage));
        };
        check("the Budget", limits.max_slots, &|_, _, _| true)?;
        let racks = world.hosts.iter().map(|host| host.kubelet.rack);
        for rack in racks.filter(|_| limits.has_one_slot_per_rack) {
            check(rack, 1, &|host, record, _| {
                world.host(host).kubelet.rack == rack && !record.may_count_in_no_rack
            })?;
        }
        Ok(())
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
        self.known_at_grant.clear();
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

/// The version of each valid Rollout, in whichever controller's copy is the oldest.
fn oldest_known(world: &World) -> BTreeMap<String, Version> {
    let caches: Vec<_> = world.controllers.iter().filter_map(|one| one.cache.as_ref()).collect();
    let oldest = |name: &String| {
        let versions = caches.iter().map(|cache| {
            cache.fleet.rollout(name)?;
            cache.version(Kind::Rollout, name)
        });
        Some((name.clone(), versions.min()??))
    };
    world.api.rollouts.names().filter_map(oldest).collect()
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
