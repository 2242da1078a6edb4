//! One node: the agent's loop, with a machine that is only a few fields.

use std::time::Duration;

use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use nodekeeper_core::job::slot_state::SlotState;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use nodekeeper_cluster::client::{self, Error, call};
use nodekeeper_cluster::crd::{NodeState, NodeStateSpec};
use nodekeeper_cluster::kind::Kind;
use nodekeeper_cluster::{clock, condition};
use nodekeeper_core::health::inventory::Inventory;
use nodekeeper_core::health::summary::Health;
use nodekeeper_core::job::journal::{Failure, FailureReason, Job, LocalState, Task, Work};
use nodekeeper_core::job::lifecycle::{self, Move, Observed};
use nodekeeper_core::job::observation::Observation;
use nodekeeper_core::job::settings::MaintenanceSettings;
use nodekeeper_core::job::transition::Transition;
use nodekeeper_core::job::view::View;
use nodekeeper_core::model::check::Check;
use nodekeeper_core::model::condition::HardwareReady;
use nodekeeper_core::model::finding::Verdict;
use nodekeeper_core::model::link::Contact;
use nodekeeper_core::model::node_state::Status;
use nodekeeper_core::model::time::{BootId, Now, Uptime};
use nodekeeper_core::slot::kubernetes::{self, Admission, Assignment};
use nodekeeper_core::slot::report;

const HEARTBEAT: Duration = Duration::from_mins(5);
const REBOOT: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Succeeds,
    FailsOnce,
    StaysDown(Duration),
}

pub struct Node {
    pub name: String,
    uid: String,
    client: Client,
    fate: Fate,
    state: NodeState,
    inbox: watch::Receiver<NodeState>,
    condition: Option<HardwareReady>,
    local: LocalState,
    boots: u32,
    step: Option<Observation>,
}

impl Node {
    pub async fn join(
        client: Client,
        number: usize,
        fate: Fate,
    ) -> anyhow::Result<(Self, watch::Sender<NodeState>)> {
        let (name, params) = (format!("gpu-{number:05}"), PostParams::default());
        let object = serde_json::to_vec(&super::node_object::new(&name, number))?;
        let request = kube::core::Request::new("/api/v1/nodes").create(&params, object)?;
        let uid =
            client.request::<nodekeeper_cluster::object::Object>(request).await?.uid().unwrap();
        let state = Api::all(client.clone())
            .create(&params, &NodeState::new(&name, NodeStateSpec::default()))
            .await?;
        let (sender, inbox) = watch::channel(state.clone());
        let (local, step) = Default::default();
        let mut node =
            Self { name, uid, client, fate, state, inbox, condition: None, local, boots: 0, step };
        node.condition = Some(node.compose().1);
        node.report(true).await?;
        Ok((node, sender))
    }

    pub async fn run(mut self) {
        let mut heartbeat = Instant::now() + HEARTBEAT.mul_f64(fastrand::f64());
        loop {
            let is_due = heartbeat <= Instant::now();
            match self.turn(is_due).await {
                Ok(()) if is_due => heartbeat = Instant::now() + HEARTBEAT,
                Ok(()) => drop(timeout_at(heartbeat, self.inbox.changed()).await),
                // Most often a conflict, whose news the watch is about to bring.
                Err(_) => drop(timeout(Duration::from_secs(1), self.inbox.changed()).await),
            }
        }
    }

    async fn turn(&mut self, is_heartbeat: bool) -> Result<(), Error> {
        let seen = self.inbox.borrow_and_update().clone();
        if !client::is_older(&seen.metadata, &self.state.metadata) {
            self.state = seen;
        }
        loop {
            self.work().await?;
            let has_written = self.report(false).await?;
            if self.task().is_some_and(Task::asked_for_reboot) {
                self.reboot().await?;
            } else if !has_written {
                break;
            }
        }
        if is_heartbeat {
            self.condition = None;
            self.report(true).await?;
        }
        Ok(())
    }

    fn task(&self) -> Option<&Task> {
        self.local.journal.job.as_ref().and_then(Job::current)
    }

    fn assignment(&self, state: &NodeState) -> Assignment {
        Assignment::new(&state.spec.0, state.status.as_ref(), &self.uid).at(clock::now())
    }

    /// Makes every move that needs no waiting.
    async fn work(&mut self) -> Result<(), Error> {
        let (assignment, boot) = (self.assignment(&self.state), BootId(self.boots.to_string()));
        while let Some(transition) = self.next_move(&assignment, &boot).await? {
            transition.apply(&mut self.local, &boot, now());
            let is_step = self.task().is_some_and(|task| task.work != Work::Verify);
            if transition == Transition::Start && is_step {
                let fails =
                    self.fate == Fate::FailsOnce && SlotState::of(&self.local.journal).has_begun();
                self.fate = if fails { Fate::Succeeds } else { self.fate };
                self.step = Some(if fails {
                    Observation::Failed(Failure::new(FailureReason::Exit, "`run` exited with 1"))
                } else {
                    Observation::Succeeded
                });
            }
        }
        Ok(())
    }

    async fn next_move(
        &self,
        assignment: &Assignment,
        boot: &BootId,
    ) -> Result<Option<Transition>, Error> {
        if let Some(transition) = kubernetes::reconcile(&self.local, assignment) {
            return Ok(Some(transition));
        }
        let (now, hardware) = (now(), Inventory::default());
        let seen = Observed {
            now,
            boot,
            shutting_down: false,
            step: self.step.clone(),
            hardware: Some((now.uptime, &hardware)),
        };
        let Move::Record(transition) =
            lifecycle::next(&self.local, &MaintenanceSettings::default(), &seen)
        else {
            return Ok(None);
        };
        let contact = Contact { connected: true, error: None };
        let admission = kubernetes::admit(&self.local, &transition, Some(assignment), &contact);
        let is_allowed = match admission {
            Admission::Allowed => true,
            Admission::Wait(_) => false,
            Admission::IfConfirmed(grant) => {
                let node = call(Kind::Node.api(&self.client).get(&self.name)).await?;
                let state = call(Api::all(self.client.clone()).get(&self.name)).await?;
                let spec = node.spec::<serde_json::Value>().unwrap();
                let is_cordoned = spec.get("unschedulable").is_some();
                kubernetes::confirm(&self.assignment(&state), grant, is_cordoned).is_ok()
            }
        };
        Ok(is_allowed.then_some(transition))
    }

    fn compose(&self) -> (Status, HardwareReady) {
        let healthy = Health {
            verdict: Verdict::Ready,
            findings: Vec::new(),
            ..Health::unknown(Check::AgentStarting, "")
        };
        let agent = report::Agent {
            local: Some(&self.local),
            view: &View::default(),
            health: Some(&healthy),
            is_maintenance_enabled: true,
            drains_itself: false,
            tests_new_nodes: false,
        };
        let (status, condition) = report::compose(&agent, &self.assignment(&self.state));
        let status = Status {
            node_uid: self.uid.clone(),
            boot_id: self.boots.to_string(),
            heartbeat_seconds: HEARTBEAT.as_secs().try_into().unwrap(),
            ..status
        };
        (status, condition.unwrap())
    }

    /// Returns whether it wrote its status.
    async fn report(&mut self, at_once: bool) -> Result<bool, Error> {
        let (status, condition) = self.compose();
        if self.condition.as_ref() != Some(&condition) {
            let node = condition::NodeRef { name: &self.name, uid: &self.uid };
            condition::write(&condition, &self.client, node, true).await?;
            self.condition = Some(condition);
        }
        if !at_once && !report::is_urgent(&self.assignment(&self.state).reported, &status) {
            return Ok(false);
        }
        let status = Some(Status { heartbeat: clock::now(), ..status });
        let state = NodeState {
            metadata: self.state.metadata.clone(),
            spec: NodeStateSpec::default(),
            status,
        };
        self.state = call(Api::all(self.client.clone()).replace_status(
            &self.name,
            &PostParams::default(),
            &state,
        ))
        .await?;
        Ok(true)
    }

    async fn reboot(&mut self) -> Result<(), Error> {
        let taint = |effect| json!({"key": "node.kubernetes.io/unreachable", "effect": effect});
        let pause = if let Fate::StaysDown(pause) = self.fate { pause } else { REBOOT };
        for (taints, pause) in [
            (json!([taint("NoSchedule"), taint("NoExecute")]), pause),
            (json!(null), Duration::ZERO),
        ] {
            let patch = Patch::Merge(json!({"spec": {"taints": taints}}));
            call(Kind::Node.api(&self.client).patch(&self.name, &PatchParams::default(), &patch))
                .await?;
            sleep(pause).await;
        }
        self.boots += 1;
        // An agent that has just started reads its NodeState before it does anything.
        self.state = call(Api::all(self.client.clone()).get(&self.name)).await?;
        Ok(())
    }
}

/// Simulated nodes share one boot clock, which counts from 1970.
fn now() -> Now {
    let wall = jiff::Timestamp::now();
    Now { wall, uptime: Uptime(wall.as_microsecond().unsigned_abs()) }
}
