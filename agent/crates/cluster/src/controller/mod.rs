//! The controller: watch, plan, write. It keeps no state that is not in the cluster.

pub mod drains;
pub mod leader;
pub mod metrics;
pub mod outbox;
pub mod statuses;
pub mod write;

use std::time::Duration;

use self::drains::Drains;
use self::metrics::Figures;
use self::outbox::Outbox;
use self::statuses::Statuses;
use self::write::Request;
use futures_util::StreamExt;
use kube::{Client, Config};
use nodekeeper_core::model::selection::Share;
use nodekeeper_core::planner::fleet::Tainting;
use nodekeeper_core::planner::{self, CachedPlan, Orders, Write};
use tokio::time::{Instant, sleep_until};

use crate::cache::{Changed, Kind, Objects};
use crate::watch::{self, Watches};
use crate::{client, clock};

/// Lets a burst of news gather, so that it costs one plan.
const BETWEEN_PLANS: Duration = Duration::from_millis(20);
/// For each node in the fleet, so that surveys take the same small share of a core at any size.
const BETWEEN_SURVEYS: Duration = Duration::from_micros(400);
/// How often timers are looked at when nothing else happens.
const TICK: Duration = Duration::from_secs(1);

/// Publishes `None` unless this controller leads.
pub type FiguresSender = tokio::sync::watch::Sender<Option<Figures>>;

pub struct Settings {
    /// For the Lease.
    pub namespace: Option<String>,
    pub lease: Duration,
    pub claim_within: Duration,
    pub tainting: Tainting,
    pub repair_limit: Option<Share>,
    /// Only keeps the conditions of silent nodes true, and forgets nodes that are gone.
    pub watch_only: bool,
    pub own_node: String,
}

/// Leads whenever it holds the Lease, until `stop` completes.
///
/// The Lease only saves work. The budget holds with two leaders, because of how the planner writes.
pub async fn run(
    config: Config,
    settings: &Settings,
    figures: &FiguresSender,
    stop: impl Future,
) -> anyhow::Result<()> {
    let host = sysinfo::System::host_name().unwrap_or_default();
    // In a pod the host name is the pod's, unless it shares the node's network.
    let pod = std::env::var("POD_NAME").unwrap_or(host);
    let own_pod = format!("{}/{pod}", config.default_namespace);
    let client = client::connect(config.clone())?;

    let lead = || Controller::new(&client, own_pod.clone(), settings, figures.clone()).run(&client);
    leader::run(config, &pod, settings, lead, stop).await
}

/// Dropping it ends every watch, write and drain.
struct Controller {
    watch_only: bool,
    objects: Objects,
    watches: Watches,
    outbox: Outbox,
    drains: Drains,
    statuses: Statuses,
    figures: FiguresSender,
    /// The last one, and when it was taken. `None` once a Rollout or a Budget has changed.
    survey: Option<(CachedPlan, Instant)>,
    planned: Instant,
    has_news_for_plan: bool,
    has_news_for_survey: bool,
}

impl Drop for Controller {
    fn drop(&mut self) {
        self.figures.send_replace(None);
    }
}

impl Controller {
    fn new(client: &Client, own_pod: String, settings: &Settings, figures: FiguresSender) -> Self {
        let mut objects = Objects::default();
        objects.fleet.claim_within = settings.claim_within;
        objects.fleet.tainting = settings.tainting.clone();
        objects.fleet.repair_limit.clone_from(&settings.repair_limit);
        objects.fleet.own_node = Some(settings.own_node.clone());
        objects.fleet.pods = Some(std::collections::BTreeMap::new());
        Self {
            watch_only: settings.watch_only,
            objects,
            watches: Watches::default(),
            outbox: Outbox::new(client.clone()),
            drains: Drains::new(client.clone(), own_pod),
            statuses: Statuses::default(),
            figures,
            survey: None,
            planned: Instant::now(),
            has_news_for_plan: false,
            has_news_for_survey: false,
        }
    }

    async fn run(mut self, client: &Client) {
        let mut events = watch::events(client);
        loop {
            let plan_at = self.next_plan();
            let changed = tokio::select! {
                Some((kind, event)) = events.next() => self.hear(kind, event),
                answer = self.outbox.next_answer() => {
                    // The object is free for the next write, whether or not it has changed.
                    self.note(answer.subject());
                    let event = answer.into_event(&self.objects);
                    event.map_or(Changed::Nothing, |(kind, event)| self.hear(kind, event))
                }
                news = self.drains.next_news() => self.drains.hear(news, &mut self.objects.fleet),
                () = sleep_until(plan_at) => {
                    self.reconcile();
                    Changed::Nothing
                }
            };
            self.note(changed);
        }
    }

    fn hear(&mut self, kind: Kind, event: watch::Event) -> Changed {
        self.watches.apply(&mut self.objects, kind, event)
    }

    fn note(&mut self, changed: Changed) {
        match (changed, &mut self.survey) {
            (Changed::Nothing, _) => return,
            (Changed::Rules, survey) => *survey = None,
            (Changed::Node(name), Some((survey, _))) => survey.mark_changed(&name),
            (Changed::Node(_) | Changed::Ledger, _) => {}
        }
        (self.has_news_for_plan, self.has_news_for_survey) = (true, true);
    }

    fn next_survey(&self) -> Instant {
        let Some((_, taken)) = self.survey else { return self.planned };
        let gap = BETWEEN_SURVEYS
            .saturating_mul(self.objects.fleet.nodes.len().try_into().unwrap_or(u32::MAX));
        taken + if self.has_news_for_survey { gap } else { TICK.max(gap * 3) }
    }

    fn next_plan(&self) -> Instant {
        let soonest = self.planned + BETWEEN_PLANS;
        if self.has_news_for_plan {
            soonest
        } else if self.survey.is_some() {
            self.next_survey().clamp(soonest, self.planned + TICK)
        } else {
            self.planned + TICK
        }
    }

    fn reconcile(&mut self) {
        let is_survey_due = self.next_survey() <= Instant::now();
        (self.planned, self.has_news_for_plan) = (Instant::now(), false);
        if let Some(cause) = &self.objects.ledger_error {
            tracing::error!("the ledger cannot be read, so nothing is done: {cause}");
        }
        if self.objects.ledger_error.is_some() || !self.watches.are_complete() {
            self.survey = None;
            return;
        }
        self.objects.fleet.now = clock::now();
        let (Orders { mut writes, mut drains }, statuses) = match &mut self.survey {
            Some((survey, _)) if !is_survey_due => {
                (planner::replan(&self.objects.fleet, survey), Vec::new())
            }
            _ => self.plan_in_full(),
        };
        if self.watch_only {
            writes.retain(|it| matches!(it, Write::Silent { .. } | Write::Forget { .. }));
            drains.clear();
        }
        self.drains.direct(drains, &mut self.objects.fleet);
        for status in statuses {
            self.outbox.send_status(status);
        }
        for node in self.outbox.send(writes, &self.objects) {
            // Its write found no room, and the next plan must come back to it.
            self.survey.iter_mut().for_each(|(survey, _)| survey.mark_changed(&node));
            self.has_news_for_survey = true;
        }
    }

    fn plan_in_full(&mut self) -> (Orders, Vec<Request>) {
        let plan = planner::plan(&self.objects.fleet);
        let before = self.figures.send_replace(Some(Figures::of(&self.objects.fleet, &plan)));
        match (&plan.repair_stop, before.is_some_and(|it| it.are_repairs_stopped)) {
            (Some(why), false) => tracing::warn!("{why}"),
            (None, true) => tracing::info!("repairs are granted again"),
            _ => {}
        }
        let statuses = self.statuses.due(&self.objects, &plan, self.watch_only);
        let planner::Plan { orders, cache: survey, .. } = plan;
        if !self.watch_only {
            self.drains
                .count_pods(survey.next_to_drain(&self.objects.fleet), &mut self.objects.fleet);
        }
        (self.survey, self.has_news_for_survey) = (Some((survey, Instant::now())), false);
        (orders, statuses)
    }
}
