//! The task that keeps this node's Node and NodeState in step with its agent.
//!
//! It watches only the NodeState, and writes on a change or at a heartbeat.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use kube::runtime::watcher;
use nodekeeper_core::health::summary::Health;
use nodekeeper_core::job::wait::WaitReason;
use nodekeeper_core::model::condition::HardwareReady;
use nodekeeper_core::model::link::Contact;
use nodekeeper_core::model::node_state::Status;
use nodekeeper_core::slot::kubernetes::{self, Assignment};
use nodekeeper_core::slot::pruned::PrunedWrite;
use nodekeeper_core::slot::{events, fault_report, report};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::agent::{AgentState, LocalAgent};
use super::answers::Answerer;
use super::api::{self, NodeApi};
use super::channel::{LinkRequest, TaskEnd};
use super::settings::LinkOptions;
use crate::backoff::Backoff;
use crate::client::{self, Error};
use crate::condition::NodeRef;
use crate::crd::{HOW_TO_UPGRADE_CRDS, NodeState};
use crate::object::Object;
use crate::{clock, condition, event};

/// Lets the engine finish a burst of moves, so that they go out as one write.
const URGENT_WRITE_DELAY: Duration = Duration::from_millis(50);
const ROUTINE_WRITE_DELAY: Duration = Duration::from_secs(3);
/// The least time between two writes that only change warnings, since a warning may flap for days.
const WARNING_WRITE_INTERVAL: Duration = Duration::from_mins(1);
/// Setting up a client calls no server. If it takes this long, a credential plugin is slow.
const SLOW_CONNECT: Duration = Duration::from_secs(3);
const FASTEST_HEARTBEAT: Duration = Duration::from_secs(1);

struct Task<A> {
    options: LinkOptions,
    channel: TaskEnd,
    api: NodeApi,
    agent: A,
    answerer: Answerer,
    /// `None` when the Node must be read.
    node: Option<OwnNode>,
    state: Option<NodeState>,
    /// The watch may have missed a change to the NodeState.
    must_read_state: bool,
    pruned: Option<PrunedWrite>,
    /// When to write a status that differs from the stored one.
    write_at: Option<Instant>,
    /// A change of warnings alone is not written before this.
    next_warning_write: Instant,
    heartbeat_at: Instant,
    /// Set after a failure. Nothing is tried before this.
    retry_at: Option<Instant>,
    backoff: Backoff,
}

struct OwnNode {
    uid: String,
    /// There is no Node, and the NodeState stands in for it.
    is_bare_metal: bool,
    condition: Option<HardwareReady>,
    /// The condition must be written even if it has not changed.
    needs_heartbeat: bool,
    refresh_at: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum WriteTiming {
    AfterDelay,
    Now,
}

pub async fn run(options: LinkOptions, channel: TaskEnd, agent: impl LocalAgent) {
    // The kubeconfig may be written after we start. The node is probed meanwhile.
    let mut backoff = Backoff::default();
    let api = loop {
        let mut connecting = pin!(NodeApi::connect(&options));
        let connected = if let Ok(connected) = timeout(SLOW_CONNECT, &mut connecting).await {
            connected
        } else {
            let cause = "the kubeconfig or its credential plugin has not answered yet";
            set_contact(&channel, &agent, Some(cause.to_owned()));
            connecting.await
        };
        match connected {
            Ok(api) => break api,
            Err(error) => set_contact(&channel, &agent, Some(format!("{error:#}"))),
        }
        sleep(backoff.next_pause()).await;
    };
    let mut events = api.watch_state();
    let mut task = Task {
        options,
        channel,
        api,
        agent,
        answerer: Answerer::default(),
        node: None,
        state: None,
        must_read_state: true,
        pruned: None,
        write_at: None,
        next_warning_write: Instant::now(),
        heartbeat_at: Instant::now(),
        retry_at: None,
        backoff: Backoff::default(),
    };
    loop {
        let was_cut_off = task.is_cut_off();
        let wake_at = task.reconcile().await;
        // The old watch may have expired credentials, or be deep in its back-off.
        if was_cut_off && !task.is_cut_off() {
            events = task.api.watch_state();
        }
        // Each of these can be cancelled without losing anything.
        tokio::select! {
            Some(event) = events.next() => task.handle_event(event),
            Some(request) = task.channel.requests.recv() => task.handle_request(request).await,
            () = task.agent.changed() => {}
            () = sleep_until(wake_at) => {}
        }
    }
}

fn set_contact(channel: &TaskEnd, agent: &impl LocalAgent, error: Option<String>) {
    let contact = Contact { connected: error.is_none(), error };
    if channel.heard.borrow().contact == contact {
        return;
    }
    if let Some(error) = &contact.error {
        tracing::warn!("cut off from the cluster: {error}");
    } else {
        tracing::info!("connected to the cluster");
    }
    channel.heard.send_modify(|heard| heard.contact = contact);
    agent.wake();
}

impl<A: LocalAgent> Task<A> {
    fn is_cut_off(&self) -> bool {
        self.channel.heard.borrow().contact.error.is_some()
    }

    fn heartbeat(&self) -> Duration {
        self.options.settings.heartbeat.get().max(FASTEST_HEARTBEAT)
    }

    /// Does what is due, and returns when to come back.
    async fn reconcile(&mut self) -> Instant {
        if let Some(retry_at) = self.retry_at
            && retry_at > Instant::now()
        {
            return retry_at;
        }
        // A client keeps the certificate that it was made with, which may since have been renewed.
        if self.is_cut_off()
            && self.retry_at.is_some()
            && let Ok(api) = NodeApi::connect(&self.options).await
        {
            self.api = api;
        }
        if let Err(error) = self.synchronise(WriteTiming::AfterDelay).await {
            self.node = None;
            self.must_read_state = true;
            if !error.is_conflict() {
                set_contact(&self.channel, &self.agent, Some(error.to_string()));
            }
            return *self.retry_at.insert(Instant::now() + self.backoff.next_pause());
        }
        self.retry_at = None;
        self.backoff = Backoff::default();
        set_contact(&self.channel, &self.agent, None);
        let refresh_at = self.node.as_ref().map(|node| node.refresh_at);
        [self.write_at, refresh_at].into_iter().flatten().fold(self.heartbeat_at, Instant::min)
    }

    fn handle_event(&mut self, event: watcher::Result<watcher::Event<Object>>) {
        match event {
            Ok(watcher::Event::Apply(object) | watcher::Event::InitApply(object)) => {
                let known = self.state.as_ref();
                if known.is_some_and(|known| client::is_older(&object.metadata, &known.metadata)) {
                    return;
                }
                match api::read_state(object) {
                    Ok(state) => self.set_state(state),
                    // The read fails in the same way, and that shows in the status.
                    Err(_) => self.must_read_state = true,
                }
            }
            Ok(watcher::Event::Delete(_)) | Err(_) => self.must_read_state = true,
            Ok(watcher::Event::Init | watcher::Event::InitDone) => {}
        }
    }

    async fn handle_request(&mut self, request: LinkRequest) {
        match request {
            LinkRequest::ReportNow(_done) => drop(self.synchronise(WriteTiming::Now).await),
            LinkRequest::Confirm { grant, answer } => {
                let result = self.confirm(grant).await.unwrap_or_else(|error| {
                    self.must_read_state = true;
                    Err(WaitReason::ClusterConfirmation { cause: Some(error.to_string()) })
                });
                drop(answer.send(result));
            }
        }
    }

    fn set_state(&mut self, state: NodeState) {
        if let Some(known) = &self.state {
            // The controller sees a new Node of our name before we do.
            if known.spec.0.node_uid != state.spec.0.node_uid {
                self.node.take_if(|node| node.uid != state.spec.0.node_uid);
            }
            // For a host with no Node, the NodeState gives both its identity and its labels.
            if known.metadata.uid != state.metadata.uid
                || known.metadata.labels != state.metadata.labels
            {
                self.node.take_if(|node| node.is_bare_metal);
                self.retry_at = None;
            }
        }
        self.answerer.notice(&state.spec.0.calls, &self.api.client, &self.agent);
        self.state = Some(state);
        self.publish_assignment();
    }

    fn publish_assignment(&self) {
        let (Some(state), Some(node)) = (&self.state, &self.node) else { return };
        let assignment =
            Assignment::new(&state.spec.0, state.status.as_ref(), &node.uid).at(clock::now());
        self.channel.heard.send_modify(|heard| heard.assignment = Some(Arc::new(assignment)));
        self.agent.wake();
    }

    /// Reads whatever is out of date, and then writes whatever is due.
    async fn synchronise(&mut self, timing: WriteTiming) -> Result<(), Error> {
        if self.must_read_state {
            let state = self.api.state().await?;
            self.must_read_state = false;
            self.set_state(state);
        }
        if self.node.as_ref().is_none_or(|node| node.refresh_at <= Instant::now()) {
            self.read_node().await?;
        }
        let assignment = self.channel.heard.borrow().assignment.clone().unwrap_or_default();
        // The grant's window may have closed since the assignment was read.
        let mut assignment = Assignment::clone(&assignment).at(clock::now());
        // Only this copy is restored: the engine must go by what the controller can read.
        if let Some(pruned) = &self.pruned {
            pruned.restore(&mut assignment.reported);
        }
        let (status, condition) = self.compose(&assignment);
        if let Some(condition) = condition {
            self.write_condition(condition).await?;
        }

        let now = Instant::now();
        let only_warnings = report::only_warnings_differ(&assignment.reported, &status);
        self.write_at = if status == assignment.reported {
            None
        } else {
            let is_urgent = report::is_urgent(&assignment.reported, &status);
            let due = now + if is_urgent { URGENT_WRITE_DELAY } else { ROUTINE_WRITE_DELAY };
            let due = self.write_at.map_or(due, |planned| planned.min(due));
            Some(if only_warnings { due.max(self.next_warning_write) } else { due })
        };
        let is_due = self.write_at.is_some_and(|due| timing == WriteTiming::Now || due <= now);
        if is_due || self.heartbeat_at <= now {
            self.write_status(&assignment, status).await?;
            if only_warnings {
                self.next_warning_write = now + WARNING_WRITE_INTERVAL;
            }
        }
        Ok(())
    }

    async fn read_node(&mut self) -> Result<(), Error> {
        let node = self.api.node(self.state.as_ref()).await?;
        let metadata = match &node {
            Some(node) => node.metadata.clone(),
            None => self.state.as_ref().map(|state| state.metadata.clone()).unwrap_or_default(),
        };
        let (labels, annotations) =
            (metadata.labels.unwrap_or_default(), metadata.annotations.unwrap_or_default());
        self.agent.store_metadata(labels, annotations).await;

        // A restart must not cost a write while the stored condition is still fresh.
        let heartbeat = self.heartbeat();
        let written = node.as_ref().and_then(condition::last_written);
        let age = written.map_or(heartbeat, |written| clock::now().since(written));
        let fresh_for = heartbeat.checked_sub(age).filter(|left| *left > heartbeat / 10);
        self.node = Some(OwnNode {
            uid: metadata.uid.unwrap_or_default(),
            is_bare_metal: node.is_none(),
            condition: node.as_ref().and_then(condition::read),
            needs_heartbeat: fresh_for.is_none(),
            refresh_at: Instant::now() + fresh_for.unwrap_or(heartbeat),
        });
        self.publish_assignment();
        Ok(())
    }

    /// The status and the condition as they should be now.
    fn compose(&self, assignment: &Assignment) -> (Status, Option<HardwareReady>) {
        let AgentState { local, view, health, boot } = self.agent.state();
        let agent = report::Agent {
            local: local.as_deref(),
            view: &view,
            health: health.as_ref(),
            is_maintenance_enabled: self.options.is_maintenance_enabled,
            drains_itself: self.options.drains_itself,
            tests_new_nodes: self.options.tests_new_nodes,
        };
        let (mut status, condition) = report::compose(&agent, assignment);
        status.node_uid = self.node.as_ref().map(|node| node.uid.clone()).unwrap_or_default();
        status.boot_id = boot.map(|boot| boot.0).unwrap_or_default();
        env!("CARGO_PKG_VERSION").clone_into(&mut status.agent_version);
        status.heartbeat_seconds = self.heartbeat().as_secs().try_into().unwrap_or(u32::MAX);
        (status, condition)
    }

    async fn write_condition(&mut self, wanted: HardwareReady) -> Result<(), Error> {
        let heartbeat = self.heartbeat();
        let Some(node) = &mut self.node else { return Ok(()) };
        if node.is_bare_metal || (!node.needs_heartbeat && node.condition.as_ref() == Some(&wanted))
        {
            return Ok(());
        }
        let is_new_verdict =
            node.condition.as_ref().is_none_or(|stored| stored.verdict != wanted.verdict);
        let target = NodeRef { name: &self.api.name, uid: &node.uid };
        condition::write(&wanted, &self.api.client, target, is_new_verdict).await?;
        node.condition = Some(wanted);
        node.needs_heartbeat = false;
        node.refresh_at = Instant::now() + heartbeat;
        Ok(())
    }

    async fn write_status(&mut self, assignment: &Assignment, status: Status) -> Result<(), Error> {
        let Some(read) = &self.state else { return Ok(()) };
        let events = events::between(&self.api.name, &assignment.reported, &status);
        // Before the first probe the last count stands, or a restart would make a busy node look idle.
        let health = self.agent.state().health;
        let busy_gpus = health.as_ref().map_or(status.busy_gpus, Health::busy_gpus);
        // A job may unload the driver, and the node has its GPUs all the same.
        let seen = health.and_then(|health| health.gpus.len().try_into().ok());
        let gpus = seen.filter(|gpus| *gpus > 0).or(status.gpus);
        let mut status = Status { heartbeat: clock::now(), gpus, busy_gpus, ..status };
        let summarise = |record: &_| fault_report::summarise(record, &assignment.reported, &status);
        status.faults = Some(self.agent.read_faults(summarise).into());
        let written = self.api.swap_status(read, status.clone()).await?;
        self.note_pruning(status, &written);
        self.set_state(written);

        // A slot holder must be heard well within the time after which it would count as lost.
        let holder_interval =
            assignment.grant.as_ref().map_or(Duration::MAX, |grant| grant.return_within.get() / 3);
        self.heartbeat_at =
            Instant::now() + self.heartbeat().min(holder_interval).max(FASTEST_HEARTBEAT);
        self.write_at = None;
        for event in events {
            event::post(&self.api.client, &self.api.name, event).await;
        }
        Ok(())
    }

    fn note_pruning(&mut self, sent: Status, written: &NodeState) {
        let pruned = written.status.as_ref().and_then(|stored| PrunedWrite::of(sent, stored));
        if pruned.is_some() && self.pruned.is_none() {
            tracing::warn!(
                "the API server drops a part of this node's status, so its CRDs are older than this \
                 agent; {HOW_TO_UPGRADE_CRDS}"
            );
        }
        self.pruned = pruned;
    }

    /// The live read before an interrupt.
    async fn confirm(&self, grant: u64) -> Result<Result<(), WaitReason>, Error> {
        // The Node is read first. The controller clears `drained` before it cordons again, so a new
        // cordon cannot be seen together with the old drain.
        let node = self.api.node(self.state.as_ref()).await?;
        let state = self.api.state().await?;
        let (metadata, is_cordoned) = match node {
            Some(node) => {
                (node.metadata, node.spec.and_then(|spec| spec.unschedulable) == Some(true))
            }
            // A host with no Node has nothing to cordon.
            None => (state.metadata, true),
        };
        let live = Assignment::new(&state.spec.0, None, &metadata.uid.unwrap_or_default());
        Ok(kubernetes::confirm(&live, grant, is_cordoned))
    }
}
