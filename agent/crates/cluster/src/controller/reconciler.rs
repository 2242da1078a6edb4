//! The leader's loop: applies what the watches, writes and drains report, and decides when to plan.
//!
//! A full plan looks at every node, so it is rate-limited by the size of the fleet. In between, a
//! cheap replan starts from the cached one, and looks only at the nodes where something happens.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::StreamExt;
use kube::Client;
use nodekeeper_core::planner::fleet::Recording;
use nodekeeper_core::planner::power::tasks::Tasks;
use nodekeeper_core::planner::{self, CachedPlan, Orders, Plan, Write};
use tokio::time::{Instant, sleep_until};

use super::drains::Drains;
use super::outbox::Outbox;
use super::paging::Paging;
use super::power_cycles::PowerCycles;
use super::settings::Settings;
use super::silence::SilenceMarks;
use super::stats::StatsSender;
use super::statuses::Statuses;
use super::write::Request;
use crate::cache::{Changed, Objects};
use crate::clock;
use crate::heartbeat::{Answer, Heartbeat};
use crate::kind::Kind;
use crate::watch::{self, Watches};

/// Lets a burst of events gather, so that it costs one plan.
const MIN_PLAN_INTERVAL: Duration = Duration::from_millis(20);
/// Multiplied by the number of nodes, so that full plans take the same small share of a core in a
/// fleet of any size.
const FULL_PLAN_INTERVAL_PER_NODE: Duration = Duration::from_micros(400);
/// How often to plan when nothing changes, so that timeouts and windows are noticed.
const IDLE_PLAN_INTERVAL: Duration = Duration::from_secs(1);

/// Dropping it ends every watch, write and drain, but no power cycle.
pub struct Reconciler {
    watch_only: bool,
    objects: Objects,
    watches: Watches,
    heartbeat: Heartbeat,
    outbox: Outbox,
    drains: Drains,
    power_cycles: PowerCycles,
    statuses: Statuses,
    silence_marks: SilenceMarks,
    paging: Paging,
    /// `None` once a change has made the last full plan useless.
    full_plan: Option<FullPlan>,
    planned_at: Instant,
    changed_since_plan: bool,
    changed_since_full_plan: bool,
}

struct FullPlan {
    cache: CachedPlan,
    made_at: Instant,
}

impl Reconciler {
    pub fn new(client: &Client, own_pod: String, settings: &Settings, stats: StatsSender) -> Self {
        let mut objects = Objects::default();
        objects.fleet.claim_within = settings.claim_within;
        objects.fleet.tainting = settings.tainting.clone();
        objects.fleet.repair_limit.clone_from(&settings.repair_limit);
        objects.fleet.slurm_drain_limit.clone_from(&settings.slurm_drain_limit);
        objects.fleet.alert_after = settings.alert_after;
        objects.fleet.own_node = Some(settings.own_node.clone());
        objects.fleet.pods = Some(BTreeMap::new());
        objects.fleet.power = settings.power.as_ref().map(|config| config.for_planner().into());
        objects.fleet.power_tasks = Tasks::new(format!("{own_pod}-{:016x}", fastrand::u64(..)));
        Self {
            watch_only: settings.watch_only,
            objects,
            watches: Watches::default(),
            heartbeat: Heartbeat::new(client),
            outbox: Outbox::new(client.clone()),
            drains: Drains::new(client.clone(), own_pod),
            power_cycles: PowerCycles::new(settings.power.clone()),
            statuses: Statuses::default(),
            silence_marks: SilenceMarks::new(client.clone()),
            paging: Paging::new(client.clone(), stats, settings.watch_only),
            full_plan: None,
            planned_at: Instant::now(),
            changed_since_plan: false,
            changed_since_full_plan: false,
        }
    }

    /// Runs until it is dropped. Each arm of the select can be cancelled without losing anything.
    pub async fn run(mut self, client: &Client) {
        let mut events = watch::events(client);
        loop {
            let plan_at = self.next_plan();
            tokio::select! {
                Some((kind, event)) = events.next() => {
                    let changed = self.watches.apply(&mut self.objects, kind, event);
                    self.record(changed);
                }
                answer = self.heartbeat.next() => {
                    if answer != Answer::AsUsual {
                        self.objects.fleet.awake_since = clock::now();
                    }
                    if answer == Answer::Restored {
                        tracing::warn!("the API server has gone back in time; listing again");
                        self.watches = Watches::default();
                        events = watch::events(client);
                    }
                }
                response = self.outbox.next_response() => {
                    // The object is free for the next write, whether or not this one changed it.
                    self.record(response.subject());
                    if let Some((kind, event)) = response.into_event(&self.objects) {
                        let changed = self.watches.apply(&mut self.objects, kind, Ok(event));
                        self.record(changed);
                    }
                }
                update = self.drains.next_update() => {
                    let changed = self.drains.apply(update, &mut self.objects.fleet);
                    self.record(changed);
                }
                update = self.power_cycles.next_update() => {
                    let changed = self.power_cycles.apply(update, &mut self.objects.fleet.power_tasks);
                    self.record(changed);
                }
                () = sleep_until(plan_at) => self.reconcile(),
            }
        }
    }

    /// Notes what the next plan has to look at.
    fn record(&mut self, changed: Changed) {
        match changed {
            Changed::Nothing => return,
            Changed::Node(name) => self.replan_node(&name),
            Changed::Ledger => {}
            Changed::Everything => self.full_plan = None,
        }
        self.changed_since_plan = true;
        self.changed_since_full_plan = true;
    }

    fn replan_node(&mut self, name: &str) {
        if let Some(full_plan) = &mut self.full_plan {
            full_plan.cache.mark_changed(name);
        }
    }

    fn next_full_plan(&self) -> Instant {
        let Some(FullPlan { made_at, .. }) = self.full_plan else { return self.planned_at };
        let nodes = self.objects.fleet.nodes.len().try_into().unwrap_or(u32::MAX);
        let interval = FULL_PLAN_INTERVAL_PER_NODE.saturating_mul(nodes);
        if self.changed_since_full_plan {
            made_at + interval
        } else {
            made_at + IDLE_PLAN_INTERVAL.max(interval * 3)
        }
    }

    fn next_plan(&self) -> Instant {
        let earliest = self.planned_at + MIN_PLAN_INTERVAL;
        let latest = self.planned_at + IDLE_PLAN_INTERVAL;
        if self.changed_since_plan {
            earliest
        } else if self.full_plan.is_some() {
            self.next_full_plan().clamp(earliest, latest)
        } else {
            latest
        }
    }

    /// Plans once, and starts the drains, power cycles and writes that the plan orders.
    fn reconcile(&mut self) {
        let is_full_plan_due = self.next_full_plan() <= Instant::now();
        self.planned_at = Instant::now();
        self.changed_since_plan = false;
        if let Some(cause) = &self.objects.ledger_error {
            tracing::error!("the ledger cannot be read, so nothing is done: {cause}");
        }
        if self.objects.ledger_error.is_some() || !self.watches.are_complete() {
            self.full_plan = None;
            return;
        }
        self.objects.fleet.now = clock::now();
        self.objects.fleet.recording = self.recording();
        // Our own outage is not the agents' silence.
        if self.heartbeat.is_silent() {
            self.objects.fleet.awake_since = self.objects.fleet.now;
        }
        let (Orders { mut writes, mut drains, mut power }, statuses) = match &mut self.full_plan {
            Some(FullPlan { cache, .. }) if !is_full_plan_due => {
                (planner::replan(&self.objects.fleet, cache), Vec::new())
            }
            _ => self.plan_in_full(),
        };
        if self.watch_only {
            writes.retain(|write| matches!(write, Write::Silent { .. } | Write::Forget { .. }));
            drains.clear();
            power.clear();
        }
        self.drains.reconcile(drains, &mut self.objects.fleet);
        self.power_cycles.reconcile(power, &mut self.objects.fleet.power_tasks);
        for status in statuses {
            self.outbox.send_status(status);
        }
        for deferred in self.outbox.send(writes, &self.objects) {
            // The outbox was full, so the next plan must come back to this node.
            self.replan_node(&deferred);
            self.changed_since_full_plan = true;
        }
    }

    /// Rollouts must go on under CRDs or roles that have no place for their revisions.
    fn recording(&self) -> Recording {
        if self.watch_only || !self.watches.can_read(Kind::Revision) {
            Recording::Off
        } else if self.outbox.is_failing(Kind::Revision) {
            Recording::Failing
        } else {
            Recording::Required
        }
    }

    /// Plans for every node, and caches the plan. Also returns the status writes that are due.
    fn plan_in_full(&mut self) -> (Orders, Vec<Request>) {
        let plan = planner::plan(&self.objects.fleet);
        self.paging.publish(&self.objects, &plan);
        let statuses = self.statuses.due(&self.objects, &plan, self.watch_only);
        self.silence_marks.reconcile(&self.objects);
        let Plan { orders, cache, .. } = plan;
        if !self.watch_only {
            let next = cache.next_to_drain(&self.objects.fleet);
            self.drains.count_pods(next, &mut self.objects.fleet);
        }
        self.full_plan = Some(FullPlan { cache, made_at: Instant::now() });
        self.changed_since_full_plan = false;
        (orders, statuses)
    }
}
