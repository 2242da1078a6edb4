//! The task that keeps this node's objects and its agent in step.
//!
//! It watches one object, and writes on a change or a heartbeat.

use std::sync::Arc;
use std::time::Duration;

use super::agent::LocalAgent;
use futures_util::StreamExt;
use kube::runtime::watcher;
use nodekeeper_core::backoff::Backoff;
use nodekeeper_core::model::condition::HardwareReady;
use nodekeeper_core::model::node_state::{JobState, Status};
use nodekeeper_core::slot::kubernetes::{self, Assignment};
use nodekeeper_core::slot::report;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::api::Objects;
use super::{Contact, Errand, Known, Options};
use crate::client::{self, Error};
use crate::crd::NodeState;
use crate::{clock, condition};

/// Lets the engine finish a burst of moves, so that they go out as one write.
const SETTLE_URGENT: Duration = Duration::from_millis(50);
const SETTLE_ROUTINE: Duration = Duration::from_secs(3);

const FASTEST_HEARTBEAT: Duration = Duration::from_secs(1);

pub struct Parts {
    pub options: Options,
    pub publisher: watch::Sender<Known>,
    pub inbox: UnboundedReceiver<Errand>,
}

struct Link<A> {
    parts: Parts,
    objects: Objects,
    agent: A,
    /// `None` when the Node must be read.
    node: Option<OwnNode>,
    state: Option<NodeState>,
    /// The watch may have missed something.
    must_read_state: bool,
    /// When the status that differs from the stored one is to be written.
    write_at: Option<Instant>,
    heartbeat_at: Instant,
    /// Set after a failure. Nothing is tried before it.
    retry_at: Option<Instant>,
    backoff: Backoff,
}

struct OwnNode {
    uid: String,
    /// There is no Node, and the NodeState stands in for it.
    is_bare_metal: bool,
    condition: Option<HardwareReady>,
    /// The condition needs its heartbeat, even if it has not changed.
    is_due: bool,
    refresh_at: Instant,
}

pub async fn run(parts: Parts, agent: impl LocalAgent) {
    let objects = connect(&parts, &agent).await;
    let mut events = objects.watch_state();
    let mut link = Link {
        parts,
        objects,
        agent,
        node: None,
        state: None,
        must_read_state: true,
        write_at: None,
        heartbeat_at: Instant::now(),
        retry_at: None,
        backoff: Backoff::default(),
    };
    loop {
        let was_cut_off = link.is_cut_off();
        let next = link.turn().await;
        // The old watch may have old credentials, or be deep in its back-off.
        if was_cut_off && !link.is_cut_off() {
            events = link.objects.watch_state();
        }
        // Each of these can be cancelled without losing anything.
        tokio::select! {
            Some(event) = events.next() => link.hear(event),
            Some(errand) = link.parts.inbox.recv() => link.run_errand(errand).await,
            () = link.agent.changed() => {}
            () = sleep_until(next) => {}
        }
    }
}

/// The kubeconfig may be written after we start, and the node is probed meanwhile.
async fn connect(parts: &Parts, agent: &impl LocalAgent) -> Objects {
    let mut backoff = Backoff::default();
    loop {
        match parts.connect().await {
            Ok(objects) => return objects,
            Err(error) => parts.set_contact(Some(format!("{error:#}")), agent),
        }
        sleep(backoff.next_pause()).await;
    }
}

impl Parts {
    async fn connect(&self) -> anyhow::Result<Objects> {
        let config = client::daemon_config(self.options.settings.kubeconfig.as_deref()).await?;
        Ok(Objects { client: client::connect(config)?, name: self.options.node_name.clone() })
    }

    fn set_contact(&self, error: Option<String>, agent: &impl LocalAgent) {
        let contact = Contact { connected: error.is_none(), error };
        if self.publisher.borrow().contact != contact {
            if let Some(error) = &contact.error {
                tracing::warn!("cut off from the cluster: {error}");
            } else {
                tracing::info!("connected to the cluster");
            }
            self.publisher.send_modify(|known| known.contact = contact);
            agent.wake();
        }
    }
}

impl<A: LocalAgent> Link<A> {
    fn is_cut_off(&self) -> bool {
        self.parts.publisher.borrow().contact.error.is_some()
    }

    /// Does what is due, and returns when to come back.
    async fn turn(&mut self) -> Instant {
        if let Some(retry_at) = self.retry_at.filter(|it| *it > Instant::now()) {
            return retry_at;
        }
        // A client keeps the certificate that it was made with, and that may since have been renewed.
        if self.is_cut_off()
            && let Ok(objects) = self.parts.connect().await
        {
            self.objects = objects;
        }
        let Err(error) = self.synchronise(false).await else {
            (self.retry_at, self.backoff) = (None, Backoff::default());
            self.parts.set_contact(None, &self.agent);
            let refresh_at = self.node.as_ref().map(|node| node.refresh_at);
            return [self.write_at, refresh_at]
                .into_iter()
                .flatten()
                .fold(self.heartbeat_at, Instant::min);
        };
        (self.node, self.must_read_state) = (None, true);
        if !error.is_conflict() {
            self.parts.set_contact(Some(error.to_string()), &self.agent);
        }
        *self.retry_at.insert(Instant::now() + self.backoff.next_pause())
    }

    fn hear(&mut self, event: watcher::Result<watcher::Event<NodeState>>) {
        match event {
            Ok(watcher::Event::Apply(state) | watcher::Event::InitApply(state)) => {
                if self
                    .state
                    .as_ref()
                    .is_none_or(|known| !client::is_older(&state.metadata, &known.metadata))
                {
                    self.learn(state);
                }
            }
            Ok(watcher::Event::Delete(_)) | Err(_) => self.must_read_state = true,
            Ok(watcher::Event::Init | watcher::Event::InitDone) => {}
        }
    }

    fn learn(&mut self, state: NodeState) {
        // The controller sees a new Node of our name before we do.
        if self.state.as_ref().is_some_and(|known| known.spec.0.node_uid != state.spec.0.node_uid) {
            self.node.take_if(|node| node.uid != state.spec.0.node_uid);
        }
        // Steps read a bare host's labels, and a new NodeState makes it a new host.
        let identity = |it: &NodeState| (it.metadata.uid.clone(), it.metadata.labels.clone());
        if self.state.as_ref().is_some_and(|known| identity(known) != identity(&state)) {
            self.node.take_if(|node| node.is_bare_metal);
            self.retry_at = None;
        }
        self.state = Some(state);
        self.share_assignment();
    }

    fn share_assignment(&self) {
        let Some((state, node)) = self.state.as_ref().zip(self.node.as_ref()) else { return };
        let assignment = Arc::new(
            Assignment::new(&state.spec.0, state.status.as_ref(), &node.uid).at(clock::now()),
        );
        self.parts.publisher.send_modify(|known| known.assignment = Some(assignment));
        self.agent.wake();
    }

    async fn synchronise(&mut self, at_once: bool) -> Result<(), Error> {
        if self.must_read_state {
            let state = self.objects.state().await?;
            self.must_read_state = false;
            self.learn(state);
        }
        if self.node.as_ref().is_none_or(|node| node.refresh_at <= Instant::now()) {
            self.read_node().await?;
        }
        let assignment = self.parts.publisher.borrow().assignment.clone().unwrap_or_default();
        // A claim may have been held up since the assignment was read, and its window have closed.
        let assignment = Assignment::clone(&assignment).at(clock::now());
        let (status, condition) = self.compose(&assignment);
        self.write_condition(condition).await?;

        let now = Instant::now();
        let settle = if report::is_urgent(&assignment.reported, &status) {
            SETTLE_URGENT
        } else {
            SETTLE_ROUTINE
        };
        let write_at = self.write_at.map_or(now + settle, |planned| planned.min(now + settle));
        self.write_at = (status != assignment.reported).then_some(write_at);
        if self.write_at.is_some_and(|due| at_once || due <= now) || self.heartbeat_at <= now {
            self.write_status(&assignment, status).await?;
        }
        Ok(())
    }

    async fn read_node(&mut self) -> Result<(), Error> {
        let node = self.objects.node(self.state.as_ref()).await?;
        let metadata =
            node.as_ref().map(|it| &it.metadata).or(self.state.as_ref().map(|it| &it.metadata));
        let metadata = metadata.cloned().unwrap_or_default();
        let uid = metadata.uid.unwrap_or_default();
        self.agent
            .store_metadata(
                metadata.labels.unwrap_or_default(),
                metadata.annotations.unwrap_or_default(),
            )
            .await;
        let heartbeat = self.parts.options.settings.heartbeat.get().max(FASTEST_HEARTBEAT);
        let age = node
            .as_ref()
            .and_then(condition::last_written)
            .map_or(heartbeat, |it| clock::now().since(it));
        let fresh_for = heartbeat.checked_sub(age).filter(|left| *left > heartbeat / 10);
        self.node = Some(OwnNode {
            uid,
            is_bare_metal: node.is_none(),
            condition: node.as_ref().and_then(condition::read),
            is_due: fresh_for.is_none(),
            refresh_at: Instant::now() + fresh_for.unwrap_or(heartbeat),
        });
        self.share_assignment();
        Ok(())
    }

    fn compose(&self, assignment: &Assignment) -> (Status, Option<HardwareReady>) {
        let (options, published) = (&self.parts.options, self.agent.state());
        let settings = &options.settings;
        let mut status = report::maintenance(
            published.local.as_deref(),
            assignment,
            options.is_maintenance_enabled,
        );
        let in_maintenance = status.under_way && status.job.as_ref().is_some_and(|job| job.drains);

        let (health, condition) =
            report::health(published.health.as_ref(), status.health.as_ref(), in_maintenance)
                .unzip();
        status.health = health.or(status.health);
        if let Some(health) = &published.health {
            // A job pauses the GPU probes, and the driver is then not known to have changed.
            status.driver_version = health
                .driver_version
                .clone()
                .or(status.driver_version.filter(|_| status.under_way));
            status.kernel_version = health.host.as_ref().and_then(|it| it.kernel.clone());
        }
        status.drains_itself = options.drains_itself;
        // Why a node has no slot is for the controller to say.
        let is_draining = status.drains_itself && assignment.grant.is_some();
        let waiting_for = published
            .view
            .waiting_for
            .clone()
            .filter(|_| is_draining || status.job_in(JobState::NeedsSlot).is_none());
        status.waiting_for = waiting_for.or_else(|| assignment.unreadable.clone());
        status.node_uid = self.node.as_ref().map(|node| node.uid.clone()).unwrap_or_default();
        status.boot_id = published.boot.map(|id| id.0).unwrap_or_default();
        env!("CARGO_PKG_VERSION").clone_into(&mut status.agent_version);
        status.heartbeat_seconds =
            settings.heartbeat.get().as_secs().max(1).try_into().unwrap_or(u32::MAX);
        (status, condition)
    }

    async fn write_condition(&mut self, wanted: Option<HardwareReady>) -> Result<(), Error> {
        let Some((node, wanted)) = self.node.as_mut().zip(wanted) else { return Ok(()) };
        if !node.is_bare_metal && (node.is_due || node.condition.as_ref() != Some(&wanted)) {
            let turned = node.condition.as_ref().is_none_or(|it| it.verdict != wanted.verdict);
            condition::write(
                &wanted,
                &self.objects.client,
                (&self.objects.name, &node.uid),
                turned,
            )
            .await?;
            (node.condition, node.is_due) = (Some(wanted), false);
            node.refresh_at =
                Instant::now() + self.parts.options.settings.heartbeat.get().max(FASTEST_HEARTBEAT);
        }
        Ok(())
    }

    async fn write_status(&mut self, assignment: &Assignment, status: Status) -> Result<(), Error> {
        let Some(read) = &self.state else { return Ok(()) };
        let notices = report::notices(&assignment.reported, &status);
        let busy_gpus = self.agent.state().health.map_or(0, |health| health.busy_gpus());
        let written = self
            .objects
            .swap_status(read, Status { heartbeat: clock::now(), busy_gpus, ..status })
            .await?;
        self.learn(written);
        // A slot holder must be heard well within the time after which it would be lost.
        let urgency =
            assignment.grant.as_ref().map_or(Duration::MAX, |it| it.return_within.get() / 3);
        self.heartbeat_at = Instant::now()
            + self.parts.options.settings.heartbeat.get().min(urgency).max(FASTEST_HEARTBEAT);
        self.write_at = None;
        for notice in notices {
            if let Err(error) = self.objects.announce(notice).await {
                tracing::warn!("cannot post an Event: {error}");
            }
        }
        Ok(())
    }

    async fn run_errand(&mut self, errand: Errand) {
        match errand {
            Errand::Goodbye(_done) => drop(self.synchronise(true).await),
            Errand::Confirm { grant, answer } => {
                let verdict = self.confirm(grant).await.unwrap_or_else(|error| {
                    self.must_read_state = true;
                    Some(format!("the cluster to confirm this node's slot: {error}"))
                });
                drop(answer.send(verdict.map_or(Ok(()), Err)));
            }
        }
    }

    /// What stands in the way of an interrupt, as of now.
    async fn confirm(&self, grant: u64) -> Result<Option<String>, Error> {
        // The Node first: the controller takes `drained` back before it cordons again, so a renewed
        // cordon cannot be seen together with the old drain.
        let node = self.objects.node(self.state.as_ref()).await?;
        let state = self.objects.state().await?;
        let uid = node
            .as_ref()
            .map_or_else(|| state.metadata.uid.clone().unwrap_or_default(), condition::uid);
        let assignment = Assignment::new(&state.spec.0, None, &uid);
        let is_cordoned =
            node.is_none_or(|it| it.spec.and_then(|spec| spec.unschedulable) == Some(true));
        let objection = kubernetes::objection(assignment.grant.as_ref(), grant, true);
        Ok(objection
            .or_else(|| (!is_cordoned).then(|| "the controller to cordon this node again".into())))
    }
}
