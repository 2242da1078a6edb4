//! The controller's loop: watches that lag, plans, drains, and writes that land late or not at all.

use std::collections::BTreeMap;

use fastrand::Rng;
use nodekeeper_core::model::finding::Verdict;
use nodekeeper_core::model::ledger::{self, Ledger, Slot};
use nodekeeper_core::model::node_state::{Spec, Work};
use nodekeeper_core::planner::fleet::{Fleet, Recording};
use nodekeeper_core::planner::power::tasks::{Action, SlotId, Tasks};
use nodekeeper_core::planner::taints::NOT_READY_TAINT;
use nodekeeper_core::planner::{self, DrainOrder, Orders, RevisionChange, Write};
use strum::VariantArray;

use crate::api::{Api, StoredRevision, Version};
use crate::cache::{self, Cache, Kind};
use crate::event::{Event, Trace};
use crate::host::Host;
use crate::pods;
use crate::power_tasks::{PowerConfig, PowerTask};
use crate::time::{Seconds, on_clock};

/// A write that has been sent, with the version that it was planned from.
struct InFlight {
    write: Write,
    target: (Kind, String),
    /// For a revision: the version at which its Rollout was created.
    owner: Version,
    read: Option<Version>,
}

#[derive(Default)]
pub struct Controller {
    /// `None` until the controller has started and listed the cluster.
    pub cache: Option<Cache>,
    in_flight: Vec<InFlight>,
    drains: BTreeMap<u64, DrainOrder>,
    /// Until then it does nothing. With a cache it is stalled, and will go on from where it was.
    pub stopped_until: Seconds,
    /// For each kind: until when its watch brings nothing.
    pub lags_until: [Seconds; Kind::VARIANTS.len()],
    /// Until then it makes no full plan that it can do without, as in a large fleet.
    pub replans_until: Seconds,
    /// The API server's clock corrects any error of more than 15 seconds.
    pub clock_skew: i32,
    index: usize,
    power: Option<PowerConfig>,
    power_tasks: Vec<PowerTask>,
    /// What will stop it in its next power cycle.
    pub mishap: Option<Mishap>,
}

/// A power cycle takes a few turns, so a disturbance at a fixed time would seldom meet one.
#[derive(Debug, Clone, Copy)]
pub struct Mishap {
    /// Counts the turns in which the plan has something for a BMC.
    pub after_turns: u8,
    /// Otherwise it is stalled.
    pub kills: bool,
    pub length: Seconds,
}

fn target(write: &Write, cache: &Cache) -> (Kind, String) {
    let (kind, name) = match write {
        Write::Revision { rollout, number, .. } => {
            return (Kind::Revision, cache.rollout(rollout).revision_name(*number));
        }
        Write::Ledger(_) => (Kind::Ledger, ledger::NAME),
        Write::Spec { node, .. } | Write::Forget { node } => (Kind::NodeState, node.as_str()),
        Write::Cordon { node, .. }
        | Write::Taints { node, .. }
        | Write::Silent { node }
        | Write::NoCondition { node } => (Kind::Node, node.as_str()),
    };
    (kind, name.to_owned())
}

impl Controller {
    pub fn new(index: usize, power: Option<PowerConfig>) -> Self {
        Self { index, power, ..Self::default() }
    }

    pub fn kill(&mut self, until: Seconds) {
        *self =
            Self { stopped_until: until, mishap: self.mishap, ..Self::new(self.index, self.power) };
    }

    pub fn turn(
        &mut self,
        now: Seconds,
        api: &mut Api,
        hosts: &mut [Host],
        rng: &mut Rng,
        trace: &mut Trace,
    ) {
        if now < self.stopped_until {
            return;
        }
        let time = on_clock(now, self.clock_skew);
        self.power_tasks.retain(|task| {
            task.turn(
                now,
                time,
                hosts,
                self.cache.as_mut().map(|cache| &mut cache.fleet.power_tasks),
            )
        });
        // After a broken connection, every watch lists again.
        if !api.is_up(now) {
            (self.cache, self.in_flight, self.drains) = Default::default();
            self.power_tasks.iter_mut().for_each(|task| task.is_orphan = true);
            return;
        }
        let mut cache = self.cache.take().unwrap_or_else(|| {
            let mut cache = Cache::listed(api);
            cache.fleet.awake_since = time;
            if api.has_revisions {
                cache.fleet.recording = Recording::Required;
            }
            cache.fleet.power = self.power.map(|config| config.settings().into());
            cache.fleet.power_tasks = Tasks::new(format!("{}-{now}", self.index));
            cache
        });
        cache.fleet.now = time;

        let arrived: Vec<_> = self.in_flight.extract_if(.., |_| rng.u8(..4) > 0).collect();
        for InFlight { write, target: (kind, name), owner, read } in arrived {
            let is_lost = rng.u8(..32) == 0;
            if !is_lost && cache::version(api, kind, &name) == read {
                land(write, &name, owner, api, trace);
                cache.read(api, kind, &name);
            }
            if matches!(kind, Kind::Node | Kind::NodeState) {
                cache.mark_changed(&name);
            }
        }
        for (kind, lags_until) in Kind::VARIANTS.iter().zip(self.lags_until) {
            let is_served = *kind != Kind::Revision || api.has_revisions;
            if is_served && now >= lags_until && rng.u8(..6) > 0 {
                cache.catch_up(api, *kind);
            }
        }
        self.drain(&mut cache, hosts, rng, trace);
        let actions = self.reconcile(now, &mut cache, api, rng, trace);
        let is_in_power_cycle = !actions.is_empty();
        for started in cache.fleet.power_tasks.start(actions) {
            self.power_tasks.push(PowerTask::start(started, now, &cache.fleet, hosts, trace));
        }
        self.cache = Some(cache);
        if is_in_power_cycle {
            self.approach_mishap(now, trace);
        }
    }

    fn approach_mishap(&mut self, now: Seconds, trace: &mut Trace) {
        let Some(mishap) = self.mishap.take() else { return };
        if let Some(after_turns) = mishap.after_turns.checked_sub(1) {
            self.mishap = Some(Mishap { after_turns, ..mishap });
            return;
        }
        trace.note("controller", format_args!("has its {mishap:?}"));
        if mishap.kills {
            self.kill(now + mishap.length);
        } else {
            self.stopped_until = now + mishap.length;
        }
    }

    fn drain(&self, cache: &mut Cache, hosts: &mut [Host], rng: &mut Rng, trace: &mut Trace) {
        for (grant, order) in &self.drains {
            let host = hosts.iter_mut().find(|host| host.name() == order.node).unwrap();
            let had_pod = host.machine.pod;
            let report = pods::drain(&mut host.machine, order, cache.fleet.now, rng);
            let slot = cache.fleet.ledger.slots.iter().find(|slot| slot.number == *grant);
            if let Some(slot) = slot.filter(|_| host.machine.pod != had_pod) {
                trace
                    .events
                    .push(Event::Evicted { host: host.name(), rollout: slot.rollout.clone() });
            }
            if cache.fleet.drains.insert(*grant, report.clone()) != Some(report) {
                cache.mark_changed(&order.node);
            }
        }
    }

    fn reconcile(
        &mut self,
        now: Seconds,
        cache: &mut Cache,
        api: &Api,
        rng: &mut Rng,
        trace: &mut Trace,
    ) -> BTreeMap<SlotId, Action> {
        let Orders { writes, drains, power } = match &mut cache.plan {
            Some(plan) if rng.u8(..3) > 0 || now < self.replans_until => {
                planner::replan(&cache.fleet, plan)
            }
            _ => {
                let planner::Plan { orders, cache: plan, .. } = planner::plan(&cache.fleet);
                cache.plan = Some(plan);
                orders
            }
        };
        cache.fleet.drains.retain(|grant, _| {
            let orders = drains.get(grant).zip(self.drains.get(grant));
            orders.is_some_and(|(next, last)| next.continues(last))
        });
        self.drains = drains;

        let is_current = Kind::VARIANTS.iter().all(|kind| cache.is_current(api, *kind));
        let hosts: Vec<_> =
            writes.iter().flat_map(|write| taken_out(&cache.fleet, write)).collect();
        if is_current && !hosts.is_empty() {
            trace.events.push(Event::PlannedToTakeOut { hosts });
        }
        for write in writes {
            let target = target(&write, cache);
            if self.in_flight.iter().any(|sent| sent.target == target) {
                continue;
            }
            if let Write::Ledger(next) = &write
                && is_current
            {
                note_new_jobs(&cache.fleet, next, trace);
            }
            let owner = match &write {
                Write::Revision { rollout, .. } => cache.rollout(rollout).created,
                _ => 0,
            };
            let read = cache.version(target.0, &target.1);
            self.in_flight.push(InFlight { write, target, owner, read });
        }
        power
    }
}

/// A slot that is rebuilt is not new, and has no record of its Node.
fn new_slots<'a>(before: &'a Ledger, after: &'a Ledger) -> impl Iterator<Item = &'a Slot> {
    after.slots.iter().filter(|slot| slot.number > before.last_grant && slot.before.is_some())
}

fn note_new_jobs(fleet: &Fleet, next: &Ledger, trace: &mut Trace) {
    for slot in new_slots(&fleet.ledger, next) {
        if fleet.report(&slot.node, &slot.node_uid).is_some_and(|(_, status)| !status.under_way) {
            let (rollout, host) = (slot.rollout.clone(), slot.node.clone());
            let is_window_closed =
                fleet.openings(fleet.now).iter().any(|opening| opening.opens().is_some());
            trace.events.push(Event::PlannedNewJob { rollout, host, is_window_closed });
        }
    }
}

/// The nodes that the write newly taints, or lets be cordoned for their own quarantine.
fn taken_out(fleet: &Fleet, write: &Write) -> Vec<String> {
    match write {
        Write::Ledger(next) => {
            let listed = &fleet.ledger.self_quarantined.nodes;
            next.self_quarantined.nodes.difference(listed).cloned().collect()
        }
        Write::Taints { node, taints }
            if taints.iter().any(|taint| taint.key == NOT_READY_TAINT) =>
        {
            vec![node.clone()]
        }
        _ => Vec::new(),
    }
}

fn land_revision(
    name: &str,
    owner: Version,
    change: RevisionChange,
    api: &mut Api,
    trace: &mut Trace,
) {
    match change {
        RevisionChange::Create(record) => {
            trace.note("controller", format_args!("records {:?}", record.revision));
            let packages = serde_json::from_str(&record.packages).unwrap();
            trace.events.push(Event::Recorded { owner, packages });
            api.revisions.put(name, StoredRevision { owner, record: *record });
        }
        RevisionChange::SetPromotion(promotion) => {
            api.revisions.edit(name, |stored| stored.record.revision.promotion = promotion);
        }
        RevisionChange::Delete => api.revisions.delete(name),
    }
}

/// `name` and `owner` are as in [`InFlight`], and only a revision needs them.
fn land(write: Write, name: &str, owner: Version, api: &mut Api, trace: &mut Trace) {
    const WHO: &str = "controller";
    match write {
        Write::Ledger(ledger) => {
            let before = api.ledger().cloned().unwrap_or_default();
            for slot in new_slots(&before, &ledger) {
                trace.events.push(Event::Granted { host: slot.node.clone(), grant: slot.number });
            }
            let (held, aside) = (numbers(&ledger.slots), numbers(&ledger.set_aside));
            if held != numbers(&before.slots) || aside != numbers(&before.set_aside) {
                trace.note(WHO, format_args!("the slots are {held:?}, and set aside {aside:?}"));
            }
            if ledger.self_quarantined != before.self_quarantined {
                trace.note(WHO, format_args!("lists {:?}", ledger.self_quarantined));
            }
            if ledger.power_cycles != before.power_cycles {
                trace.note(WHO, format_args!("records {:?}", ledger.power_cycles));
            }
            api.ledgers.put(ledger::NAME, *ledger);
        }
        Write::Spec { node, spec } => api.states.edit(&node, |state| {
            if spec.closed != state.spec.closed {
                trace.note(WHO, format_args!("closes grant {} on {node}", spec.closed));
            }
            if trace.is_on() && work(&spec) != work(&state.spec) {
                trace.note(WHO, format_args!("gives {node} the work {:?}", work(&spec)));
            }
            for work in spec.work.iter().filter(|work| !state.spec.work.contains(work)) {
                trace
                    .events
                    .push(Event::Delivered { host: node.clone(), document: work.document.clone() });
            }
            state.spec = *spec;
        }),
        Write::Cordon { node: host, cordon } => api.nodes.edit(&host.clone(), |node| {
            if node.cordon.quarantine().is_none() && cordon.quarantine().is_some() {
                trace.note(WHO, format_args!("notes the quarantine on {host}"));
                trace.events.push(Event::CordonedForQuarantine { host: host.clone() });
            }
            match (node.cordon.unschedulable, cordon.unschedulable) {
                (false, true) => trace.note(WHO, format_args!("cordons {host}")),
                (true, false) => {
                    trace.note(WHO, format_args!("uncordons {host}"));
                    trace.events.push(Event::Uncordoned { host });
                }
                _ => {}
            }
            node.cordon = cordon;
        }),
        Write::Taints { node, taints } => api.nodes.edit(&node, |node| node.taints = taints),
        Write::Silent { node } => {
            api.nodes.edit(&node, |node| node.hardware = Some(Verdict::Unknown));
        }
        Write::NoCondition { node } => api.nodes.edit(&node, |node| node.hardware = None),
        Write::Revision { change, .. } => land_revision(name, owner, change, api, trace),
        Write::Forget { node } => {
            trace.note(WHO, format_args!("deletes the NodeState {node}"));
            api.states.delete(&node);
            trace.events.push(Event::Forgotten { host: node });
        }
    }
}

fn work(spec: &Spec) -> Vec<String> {
    let describe = |work: &Work| {
        format!("{} {:.4}{}", work.rollout, work.id, if work.held { ", held" } else { "" })
    };
    spec.work.iter().map(describe).collect()
}

fn numbers(slots: &[Slot]) -> Vec<(&str, u64, &str)> {
    slots.iter().map(|slot| (&*slot.node, slot.number, &*slot.rollout)).collect()
}
