//! Judges the promises that a fault is never forgotten, and that one mistake cannot empty a fleet.
//!
//! A quarantine stands from its command until a later release. That goes by the true order of the
//! two, and not by the numbers with which the product orders them.

use std::collections::BTreeMap;

use nodekeeper_core::job::journal::Work;
use nodekeeper_core::model::job_kind::JobKind;
use nodekeeper_core::model::quarantine::{Decision, Decisions, Source};
use nodekeeper_core::planner::taints::NOT_READY_TAINT;
use nodekeeper_core::selftest::result::Outcome;

use crate::controller::Controller;
use crate::event::{Event, HostName};
use crate::host::Host;
use crate::kubelet::has_taint;
use crate::link;
use crate::machine::Xid;
use crate::time::{MINUTE, Seconds};
use crate::violation::Violation;
use crate::world::World;

/// The controller's default cap, for a fleet of this size.
const CAP: usize = 2;
/// While nothing is broken, a quarantine takes effect or is refused within this time.
const TAKES_EFFECT_WITHIN: Seconds = 3 * MINUTE;
/// A fault that is logged in the last moments before a reboot may not have been read.
const LOG_IS_READ_WITHIN: Seconds = MINUTE;

/// A quarantine that has not been released.
struct InForce {
    source: Source,
    decision: Decision,
    /// Whoever lifts the Node's cordon must know of it: the Node has shown it, or it came before the
    /// end of a job.
    binds_controller: bool,
    /// The cap has had no room at some time while it stood.
    may_be_refused: bool,
    /// Since when nothing has kept it from taking effect, though it has not.
    ignored_since: Option<Seconds>,
}

#[derive(Default)]
struct HostRecord {
    in_force: Vec<InForce>,
    /// The highest decisions that any copy has ever held.
    highest: Decisions,
    has_had_wrong_clock: bool,
    /// Since when the kernel log has had a fault that needs an inspection.
    logged_since: Option<Seconds>,
    /// The boot in which an operator last asked for a reboot of the node while it had a fault.
    reboot_asked_in: Option<String>,
    has_been_refused: bool,
    /// The result of its latest self-test, once one has failed.
    self_test: Option<Outcome>,
}

#[derive(Default)]
pub struct Quarantines {
    hosts: BTreeMap<HostName, HostRecord>,
    /// There have been two controllers, or objects have been lost. The ledger may then have lacked a
    /// node that was being cordoned.
    may_exceed_cap: bool,
}

impl Quarantines {
    pub fn judge(&mut self, event: &Event, world: &World) -> Result<(), Violation> {
        match event {
            Event::Quarantined { host, source, decision } => {
                self.record(world, host).note_quarantine(*source, decision);
            }
            Event::ReleasedByOperator { host, sources } => self.record(world, host).end(sources),
            Event::ReleasedItself { host } => {
                self.record(world, host).judge_own_release(world.host(host))?;
            }
            Event::SelfTested { host, result, .. } => {
                let latest = &mut self.record(world, host).self_test;
                *latest =
                    Some(*result).filter(|result| *result == Outcome::Failed || latest.is_some());
            }
            Event::RebootAsked { host } => self.record(world, host).note_reboot(world.host(host)),
            Event::Verified { host } => self.record(world, host).note_end_of_job(world.host(host)),
            Event::Uncordoned { host } => {
                let binds = |one: &InForce| one.binds_controller && !one.may_be_refused;
                if self.record(world, host).in_force.iter().any(binds) {
                    return Err(Violation::UncordonedInQuarantine(world.host(host).name()));
                }
            }
            Event::WantsSlotForSkippingRollout { host }
                if world.host(host).journal().quarantine.in_force().is_some() =>
            {
                return Err(Violation::NotSkipped(host));
            }
            Event::Changing { host, document, task, .. }
                if task.work == Work::Reboot
                    && !task.is_requested_reboot()
                    && JobKind::of(&document.name) != JobKind::Reboot =>
            {
                self.record(world, host).judge_reboot(world.host(host), world.now)?;
            }
            Event::PlannedToTakeOut { hosts } => check_plan(hosts, world)?,
            Event::CordonedForQuarantine { host } if !self.may_exceed_cap => {
                self.check_cordon(host, world)?;
            }
            Event::Forgotten { host } => {
                self.record(world, host).note_losses(world.host(host), &[Source::Automatic], world);
            }
            Event::StateFolderLost { .. } | Event::ObjectsLost => {
                self.may_exceed_cap |= matches!(event, Event::ObjectsLost);
                for host in &world.hosts {
                    self.record(world, host.name()).note_losses(host, &Source::ALL, world);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Judges the world as the last step left it.
    pub fn follow(&mut self, world: &World) -> Result<(), Violation> {
        self.may_exceed_cap |= world.controllers.len() > 1;
        world.hosts.iter().try_for_each(|host| self.record(world, host.name()).follow(host, world))
    }

    fn record(&mut self, world: &World, host: &str) -> &mut HostRecord {
        self.hosts.entry(world.host(host).name()).or_default()
    }

    /// One controller keeps its cordons within the cap, however far its watches lag.
    fn check_cordon(&self, cordoned: &str, world: &World) -> Result<(), Violation> {
        let is_out = |host: &HostName| {
            let noted = world.api.decisions_on_node(host);
            let is_in_force = |one: &InForce| noted.automatic.as_ref() == Some(&one.decision);
            self.hosts[host].highest.operator.is_none()
                && self.hosts[host].in_force.iter().any(is_in_force)
        };
        let out: Vec<_> = world.hosts.iter().map(Host::name).filter(is_out).collect();
        if out.len() > CAP && out.contains(&cordoned) {
            return Err(Violation::CapBroken(out));
        }
        Ok(())
    }
}

impl HostRecord {
    fn note_quarantine(&mut self, source: Source, decision: &Decision) {
        // Only the clock puts a quarantine after a release that its author could not read.
        let is_outranked = self.highest.latest(source).is_some_and(|highest| {
            highest > decision && (self.has_had_wrong_clock || highest.at == decision.at)
        });
        if !is_outranked {
            self.in_force.push(InForce {
                source,
                decision: decision.clone(),
                binds_controller: false,
                may_be_refused: false,
                ignored_since: None,
            });
        }
    }

    fn end(&mut self, sources: &[Source]) {
        self.in_force.retain(|one| !sources.contains(&one.source));
    }

    fn note_reboot(&mut self, host: &Host) {
        let journal = host.journal();
        if journal.requests.needs_person.is_some()
            || journal.quarantine.decisions.has(Source::Automatic)
        {
            self.reboot_asked_in = Some(host.machine.boot.0.clone());
        }
    }

    fn note_end_of_job(&mut self, host: &Host) {
        let known = &host.journal().quarantine.decisions;
        for one in &mut self.in_force {
            one.binds_controller |= one.is_in(known);
        }
    }

    fn judge_own_release(&mut self, host: &Host) -> Result<(), Violation> {
        let has_rebooted =
            self.reboot_asked_in.take().is_some_and(|boot| boot != host.machine.boot.0);
        let has_passed = self.self_test.take() == Some(Outcome::Passed);
        if !has_rebooted && !has_passed && !self.has_been_refused {
            return Err(Violation::QuarantineEnded(host.name()));
        }
        self.end(&[Source::Automatic]);
        Ok(())
    }

    fn judge_reboot(&self, host: &Host, now: Seconds) -> Result<(), Violation> {
        let wipes_fault = self.logged_since.is_some_and(|since| now > since + LOG_IS_READ_WITHIN);
        if wipes_fault && !host.journal().quarantine.decisions.has(Source::Automatic) {
            return Err(Violation::FaultForgotten(host.name()));
        }
        Ok(())
    }

    /// Forgets each quarantine from these sources of which no copy is left.
    fn note_losses(&mut self, host: &Host, sources: &[Source], world: &World) {
        let (in_journal, in_cluster) =
            (&host.journal().quarantine.decisions, world.api.decisions(host.name()));
        self.in_force.retain(|one| {
            !sources.contains(&one.source) || one.is_in(in_journal) || one.is_in(&in_cluster)
        });
        for one in &mut self.in_force {
            one.binds_controller &= one.is_in(&world.api.decisions_on_node(host.name()));
        }
    }

    fn follow(&mut self, host: &Host, world: &World) -> Result<(), Violation> {
        let (name, api, now) = (host.name(), &world.api, world.now);
        self.has_had_wrong_clock |= host.machine.clock_skew != 0;
        let is_logged = host.machine.xids.contains(&Xid::NoAuxiliaryPower);
        self.logged_since = is_logged.then(|| self.logged_since.unwrap_or(now));
        let is_full = api.ledger().is_some_and(|ledger| ledger.self_quarantined.is_full);
        self.has_been_refused |= is_full;
        if self.in_force.is_empty() && self.highest.is_empty() {
            return Ok(());
        }
        let latest = api.decisions(name).merged(&host.journal().quarantine.decisions);
        self.highest = latest.clone().merged(&self.highest);
        let is_refused = api.states.get(name).is_some_and(|state| state.spec.quarantine_refused);
        let is_in_service = api.nodes.get(name).is_some_and(|node| !node.cordon.unschedulable);
        for one in &mut self.in_force {
            if !latest.has(one.source) {
                return Err(Violation::QuarantineEnded(name));
            }
            let is_automatic = one.source == Source::Automatic;
            let is_on_node = one.is_in(&world.api.decisions_on_node(name));
            one.binds_controller |= is_on_node;
            one.may_be_refused = is_automatic && !is_on_node && (one.may_be_refused || is_full);
            let is_held_back_by_cap = is_automatic
                && is_refused
                && is_full
                && taken_out_automatically(world).count() >= CAP;
            let is_ignored = is_in_service && !is_held_back_by_cap && all_works_for(host, world);
            one.ignored_since = is_ignored.then(|| one.ignored_since.unwrap_or(now));
            if one.ignored_since.is_some_and(|since| now > since + TAKES_EFFECT_WITHIN) {
                return Err(Violation::QuarantineIgnored(name));
            }
        }
        Ok(())
    }
}

impl InForce {
    fn is_in(&self, decisions: &Decisions) -> bool {
        decisions.latest(self.source) == Some(&self.decision)
    }
}

/// The Nodes that are tainted, or cordoned for their own quarantine, and that no operator has
/// quarantined.
fn taken_out_automatically<'w>(world: &'w World) -> impl Iterator<Item = HostName> + 'w {
    world.hosts.iter().map(Host::name).filter(|host| {
        let latest = world.api.decisions(host);
        let is_tainted =
            world.api.nodes.get(host).is_some_and(|node| has_taint(node, NOT_READY_TAINT));
        let is_cordoned =
            world.api.decisions_on_node(host).has_any() && latest.has(Source::Automatic);
        (is_tainted || is_cordoned) && !latest.has(Source::Operator)
    })
}

/// A controller whose view is current takes no node out beyond the cap, whatever came before.
fn check_plan(planned: &[String], world: &World) -> Result<(), Violation> {
    let mut out: Vec<_> = taken_out_automatically(world).collect();
    let already = out.len();
    for host in planned.iter().map(|host| world.host(host).name()) {
        if !out.contains(&host) && !world.api.decisions(host).has(Source::Operator) {
            out.push(host);
        }
    }
    if out.len() > CAP.max(already) {
        return Err(Violation::CapBroken(out));
    }
    Ok(())
}

/// Whether the host's agent and every controller are running, and can see each other's writes.
fn all_works_for(host: &Host, world: &World) -> bool {
    let now = world.now;
    let is_working = |controller: &Controller| {
        now >= controller.stopped_until.max(controller.replans_until)
            && controller.lags_until.iter().all(|until| now >= *until)
    };
    host.agent.is_some()
        && link::can_reach(now, &host.machine, &world.api)
        && world.controllers.iter().all(is_working)
}
