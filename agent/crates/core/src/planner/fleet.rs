//! The planner's input: the cluster's objects as they were last read, and the controller's settings.
//!
//! Any part of it may be out of date. That is safe, because every write is a compare-and-swap.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::cordon::Cordon;
use super::drain::report::DrainReport;
use super::gpus::Gpus;
use super::other_tools::KURED;
use super::power::settings::Settings as PowerSettings;
use super::power::tasks::Tasks as PowerTasks;
use super::taints::Taint;
use super::validated::{InvalidRollout, ValidBudget, ValidRollout};
use super::windows::Opening;
use crate::model::finding::Verdict;
use crate::model::hold::Hold;
use crate::model::job_kind::JobKind;
use crate::model::ledger::{self, AlertAfter, Ledger, MAX_GRANT, Slot};
use crate::model::node_state::{Displaced, JobState, Spec, Status};
use crate::model::selection::{Labels, Share};
use crate::model::time::Moment;

/// How long agents have to reconnect after an outage, or after a new controller has taken over.
const RECONNECT_GRACE: Duration = Duration::from_mins(2);
/// The default time that a drained node has to claim its slot.
pub const CLAIM_WITHIN: Duration = Duration::from_mins(2);

#[derive(Debug, Clone)]
pub struct Fleet {
    pub now: Moment,
    /// Since when the controller has been able to hear agents without a break.
    pub awake_since: Moment,
    pub claim_within: Duration,
    pub tainting: Tainting,
    /// The most nodes that may want a repair at once before none is granted.
    pub repair_limit: Option<Share>,
    /// The most hosts that may drain themselves in Slurm for a fault. `None` is half of them.
    pub slurm_drain_limit: Option<Share>,
    /// The controller's flags, on their way to the ledger. Alerts go by the ledger's copy.
    pub alert_after: AlertAfter,
    /// `None` unless the controller may power-cycle nodes.
    pub power: Option<Arc<PowerSettings>>,
    pub power_tasks: PowerTasks,
    /// The valid Rollouts, oldest first.
    pub rollouts: Vec<ValidRollout>,
    /// The Rollouts that are not valid, by name.
    pub invalid: BTreeMap<String, InvalidRollout>,
    pub recording: Recording,
    /// Sorted by name.
    pub budgets: Vec<ValidBudget>,
    /// The nodes that hold kured's lock.
    pub kured_holders: BTreeSet<String>,
    /// The node of each NodeMaintenance that has begun, by that object's `namespace/name`.
    pub maintenances: BTreeMap<String, String>,
    /// The node that the controller runs on.
    pub own_node: Option<String>,
    pub nodes: BTreeMap<String, Node>,
    pub states: BTreeMap<String, State>,
    pub ledger: Ledger,
    /// The progress of each drain, by grant number. One that is absent has not listed its pods yet.
    pub drains: BTreeMap<u64, DrainReport>,
    /// The pods of the nodes that are next to be drained. `None` if nobody is counting them.
    pub pods: Option<BTreeMap<String, PodCount>>,
}

impl Default for Fleet {
    fn default() -> Self {
        Self {
            now: Moment::default(),
            awake_since: Moment::default(),
            claim_within: CLAIM_WITHIN,
            tainting: Tainting::default(),
            repair_limit: None,
            slurm_drain_limit: None,
            alert_after: AlertAfter::default(),
            power: None,
            power_tasks: PowerTasks::default(),
            rollouts: Vec::new(),
            invalid: BTreeMap::new(),
            recording: Recording::default(),
            budgets: Vec::new(),
            own_node: None,
            kured_holders: BTreeSet::new(),
            maintenances: BTreeMap::new(),
            pods: None,
            nodes: BTreeMap::new(),
            states: BTreeMap::new(),
            ledger: Ledger::default(),
            drains: BTreeMap::new(),
        }
    }
}

/// Whether the revisions of Rollouts are written down.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Recording {
    /// The cluster has older CRDs or roles, or the reader is no controller.
    #[default]
    Off,
    /// A write has just failed. It is tried again, and no node waits for it.
    Failing,
    /// No node is given packages before they are on record.
    Required,
}

#[derive(Debug, Clone, Default)]
pub struct Tainting {
    /// The most nodes that may be tainted for their hardware. `None` taints none.
    pub unready_cap: Option<Share>,
    /// A taint that new nodes come with, to be lifted once they are fit for work.
    pub startup_key: Option<String>,
}

/// The parts of a Node that planning depends on. The kubelet's heartbeats change none of them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Node {
    pub uid: String,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub cordon: Cordon,
    /// The verdict in our condition on the Node.
    pub hardware: Option<Verdict>,
    /// The Node has a `Ready` condition, and it is not `True`.
    pub is_not_ready: bool,
    /// The boot in which the kubelet last reported, if it ever has.
    pub boot_id: Option<String>,
    pub gpus: Gpus,
    /// Another tool that the Node itself shows to be at work on it.
    pub other_tool: Option<String>,
    /// The host has no Node. This value is made from its NodeState, and there is nothing to cordon.
    pub is_bare_metal: bool,
}

impl Node {
    pub fn is_down(&self) -> bool {
        self.is_not_ready || self.taints.iter().any(Taint::is_lifecycle)
    }
}

/// A NodeState.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct State {
    pub uid: String,
    pub spec: Spec,
    pub status: Option<Status>,
    /// When the status was last written, by the API server's clock.
    pub heard: Moment,
}

impl State {
    /// Whether the node has no work, grant, job or request.
    pub fn is_idle(&self) -> bool {
        let is_idle =
            |status: &Status| status.job.is_none() && status.request.is_none() && !status.under_way;
        self.spec.work.is_empty()
            && self.spec.grant.is_none()
            && self.status.as_ref().is_none_or(is_idle)
    }

    /// The highest grant number that was delivered, claimed or closed here.
    pub fn highest_number(&self) -> u64 {
        let claim = self.status.as_ref().map_or(0, |status| status.claim);
        let delivered = self.spec.open_grant().map_or(self.spec.closed, |grant| grant.number);
        [claim, delivered].into_iter().filter(|number| *number <= MAX_GRANT).max().unwrap_or(0)
    }

    /// The number of a new request to retry or abandon a failed job.
    pub fn next_request(&self, now: Moment) -> u64 {
        request_number_after(self.spec.last_request(), now)
    }

    /// The number of a new request for a self-test.
    pub fn next_self_test(&self, now: Moment) -> u64 {
        let asked = self.spec.self_test.as_ref().map(|request| request.number);
        let answered =
            self.status.as_ref().and_then(|status| Some(status.self_test.as_ref()?.answered));
        request_number_after(asked.max(answered), now)
    }

    /// When the node lost a slot, unless it has finished a job since.
    pub fn displaced_at(&self) -> Option<Moment> {
        Some(self.spec.displaced.as_ref()?.at)
    }

    /// How the node lost its slot, if it may not have another yet.
    pub fn backoff(&self, now: Moment) -> Option<&Displaced> {
        self.spec.displaced.as_ref().filter(|displaced| now < displaced.not_before)
    }
}

/// A request's number is the time, so that it still rises after a NodeState has been made again.
fn request_number_after(last: Option<u64>, now: Moment) -> u64 {
    now.0.as_second().unsigned_abs().max(last.map_or(0, |last| last.saturating_add(1)))
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct PodCount {
    /// How many pods a drain would remove.
    pub disturbed: usize,
    /// One of the pods may not be evicted, or is to be waited for.
    pub cannot_be_drained: bool,
}

impl Fleet {
    /// For a client, which has no flags of the controller's: takes those that the ledger records.
    pub fn adopt_recorded_settings(&mut self) {
        self.repair_limit.clone_from(&self.ledger.repair_limit);
        self.tainting.startup_key.clone_from(&self.ledger.startup_taint);
        self.tainting.unready_cap.clone_from(&self.ledger.taint_limit);
    }

    pub fn rollout(&self, name: &str) -> Option<&ValidRollout> {
        self.rollouts.iter().find(|rollout| rollout.name() == name)
    }

    /// Whether a job of this name came from a Rollout that is no longer there.
    pub fn is_deleted(&self, rollout: &str) -> bool {
        JobKind::of(rollout) == JobKind::Rollout
            && self.rollout(rollout).is_none()
            && !self.invalid.contains_key(rollout)
    }

    /// For a job that may have no valid Rollout. See [`ValidRollout::stand_in`].
    pub fn rollout_or_stand_in(&self, name: &str) -> Cow<'_, ValidRollout> {
        if let Some(rollout) = self.rollout(name) {
            return Cow::Borrowed(rollout);
        }
        Cow::Owned(ValidRollout::stand_in(name, self.ledger.terms.get(name).map(String::as_str)))
    }

    /// The hold that applies to the node: its own, or the ledger's on it or on the whole fleet.
    pub fn hold_on(&self, name: &str, node: &Node) -> Option<&Hold> {
        // A node ends its own hold by its own clock, so that deadline is not checked here.
        let own = self.report(name, &node.uid).and_then(|(_, status)| status.hold.as_ref());
        let keys = [name, ledger::EVERY_NODE];
        let mut in_ledger = keys.into_iter().filter_map(|key| self.ledger.holds.get(key));
        own.or_else(|| in_ledger.find(|hold| self.now.0 < hold.until))
    }

    /// Another tool that is at work on the node.
    pub fn other_tool_on(&self, name: &str, node: &Node) -> Option<String> {
        if let Some((maintenance, _)) = self.maintenances.iter().find(|(_, of)| *of == name) {
            Some(format!("the NodeMaintenance {maintenance}"))
        } else if self.kured_holders.contains(name) {
            Some(KURED.to_owned())
        } else {
            node.other_tool.clone()
        }
    }

    /// The repair limit as a number of nodes. The default is 5% of the nodes, and at least two.
    pub fn most_repairs(&self) -> usize {
        let nodes = self.nodes.len();
        self.repair_limit.as_ref().map_or((nodes / 20).max(2), |limit| limit.of(nodes))
    }

    /// Every label that a selector or a domain reads.
    pub fn label_keys(&self) -> BTreeSet<&str> {
        let of_budgets = self.budgets.iter().flat_map(ValidBudget::label_keys);
        self.rollouts.iter().flat_map(ValidRollout::label_keys).chain(of_budgets).collect()
    }

    /// Whether each Budget's window is open at that moment, in the order of `budgets`.
    pub fn openings(&self, moment: Moment) -> Vec<Opening> {
        let opening = |budget: &ValidBudget| match &budget.windows {
            Ok(windows) => windows.at(moment),
            Err(_) => Opening::Always,
        };
        self.budgets.iter().map(opening).collect()
    }

    /// The Node that the slot was granted to, not a later one of the same name.
    pub fn node_of(&self, slot: &Slot) -> Option<&Node> {
        self.nodes.get(&slot.node).filter(|node| node.uid == slot.node_uid)
    }

    /// The Node that has replaced the slot's own, if its agent shows that it is the same machine. Only
    /// that machine's journal knows of a grant from before the replacement.
    pub fn registered_again(&self, slot: &Slot) -> Option<&Node> {
        let node = self.nodes.get(&slot.node).filter(|node| node.uid != slot.node_uid)?;
        let (_, status) = self.report(&slot.node, &node.uid)?;
        (1..=slot.number).contains(&status.claim).then_some(node)
    }

    /// Whether the slot's Node is gone, and its Rollout has `forgetDeletedNodes`. A new Node of that
    /// name may be the same machine, until its agent shows otherwise.
    ///
    /// Many deletions have a common cause, such as a package that stops machines from booting. So beyond
    /// the repair limit a deleted Node counts as lost, and halts the Rollout.
    pub fn is_forgotten(&self, slot: &Slot) -> bool {
        // A host with no Node goes by the UID of its NodeState, and is still there if that is deleted.
        let had_node = slot.node_uid != slot.state_uid;
        let is_gone = self.nodes.get(&slot.node).is_none_or(|node| {
            node.uid != slot.node_uid
                && self.report(&slot.node, &node.uid).is_some()
                && self.registered_again(slot).is_none()
        });
        is_gone
            && had_node
            && self.rollout(&slot.rollout).is_some_and(|rollout| rollout.spec.forget_deleted_nodes)
            && self
                .ledger
                .forgotten
                .get(&slot.rollout)
                .is_none_or(|count| *count < self.most_repairs())
    }

    /// The NodeState and its status, if its agent has reported as the Node with this UID.
    pub fn report(&self, node: &str, node_uid: &str) -> Option<(&State, &Status)> {
        let state = self.states.get(node)?;
        Some((state, state.status.as_ref().filter(|status| status.node_uid == node_uid)?))
    }

    /// The status in the [report](Self::report) of the Node that now has this name.
    pub fn status_of(&self, name: &str) -> Option<&Status> {
        let (_, status) = self.report(name, &self.nodes.get(name)?.uid)?;
        Some(status)
    }

    /// The Rollout that a slot which is set aside counts against. Another Rollout may have taken its
    /// job over, and failed too.
    pub fn failed_rollout<'a>(&'a self, slot: &'a Slot) -> &'a str {
        let report = self.report(&slot.node, &slot.node_uid);
        let job = report.and_then(|(_, status)| status.job_under_way());
        job.filter(|job| job.state == JobState::Failed).map_or(&slot.rollout, |job| &job.rollout)
    }

    /// Whether the report is too old to start anything on, whoever is to blame.
    pub fn has_missed_heartbeats(&self, state: &State, status: &Status) -> bool {
        self.now.since(state.heard) > status.silent_after()
    }

    /// Whether a node can be blamed for its silence. An outage of the controller is not its fault.
    pub fn has_been_silent(&self, heard: Moment, limit: Duration) -> bool {
        self.now.since(heard) > limit
            && self.now.since(self.awake_since) > limit.min(RECONNECT_GRACE)
    }
}
