//! All that the planner knows. Any part of it may be out of date: every write is a compare-and-swap.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::marks::Marks;
use super::policy::{ValidBudget, ValidRollout};
use super::taints::Taint;
use super::windows::Opening;
use crate::model::finding::Verdict;
use crate::model::hold::Hold;
use crate::model::ledger::{self, Ledger, Slot};
use crate::model::node_state::{Spec, Status};
use crate::model::selection::{self, Labels};
use crate::model::time::Moment;

/// Enough for an agent to find its way back after an outage, or to a new controller.
const GRACE_AFTER_WAKING: Duration = Duration::from_mins(2);
/// The ledger skips past any claim that it sees, and one agent must not make it run out of numbers.
const HIGHEST_CLAIM_BELIEVED: u64 = 1 << 40;
pub const CLAIM_WITHIN: Duration = Duration::from_mins(2);

#[derive(Debug, Clone)]
pub struct Fleet {
    pub now: Moment,
    /// Since when we have been able to hear agents without a break.
    pub awake_since: Moment,
    pub claim_within: Duration,
    pub tainting: Tainting,
    /// The most nodes that may want a repair at once before none is granted.
    pub repair_limit: Option<selection::Share>,
    /// The valid Rollouts, oldest first.
    pub rollouts: Vec<ValidRollout>,
    /// The names of the rest.
    pub invalid: Vec<String>,
    /// By name.
    pub budgets: Vec<ValidBudget>,
    /// The nodes that hold kured's lock.
    pub kured_holders: BTreeSet<String>,
    /// Where the controller runs.
    pub own_node: Option<String>,
    pub nodes: BTreeMap<String, Node>,
    pub states: BTreeMap<String, State>,
    pub ledger: Ledger,
    /// By grant number. A drain that is not here has not listed its pods yet.
    pub drains: BTreeMap<u64, Drained>,
    /// For nodes that are next to be drained: what that would meet. `None` if nobody is counting.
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
            rollouts: Vec::new(),
            invalid: Vec::new(),
            budgets: Vec::new(),
            own_node: None,
            kured_holders: BTreeSet::new(),
            pods: None,
            nodes: BTreeMap::new(),
            states: BTreeMap::new(),
            ledger: Ledger::default(),
            drains: BTreeMap::new(),
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Tainting {
    /// The most nodes that may be tainted for their hardware. `None` taints none.
    pub unready_cap: Option<selection::Share>,
    /// A taint that new nodes come with, to be lifted once they are fit for work.
    pub startup_key: Option<String>,
}

/// The parts of a Node that planning depends on. The kubelet's heartbeats change none of them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Node {
    pub uid: String,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub marks: Marks,
    pub hardware: Option<Verdict>,
    /// Its `Ready` condition is there, and is not `True`.
    pub is_not_ready: bool,
    pub gpus: u64,
    /// Another tool that its annotations show to be at work on it.
    pub rival: Option<String>,
    /// It has no Node. This is made from its NodeState, and there is nothing to cordon or evict.
    pub is_bare_metal: bool,
}

impl Node {
    pub fn is_down(&self) -> bool {
        self.is_not_ready || self.taints.iter().any(Taint::is_lifecycle)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct State {
    pub uid: String,
    pub spec: Spec,
    pub status: Option<Status>,
    /// When the status was last written, by the API server's clock.
    pub heard: Moment,
}

impl State {
    pub fn is_at_rest(&self) -> bool {
        self.spec.work.is_empty()
            && self.spec.grant.is_none()
            && self
                .status
                .as_ref()
                .is_none_or(|it| it.job.is_none() && it.request.is_none() && !it.under_way)
    }

    /// Of any grant that it has heard of.
    pub fn highest_number(&self) -> u64 {
        let claim = self
            .status
            .as_ref()
            .map(|it| it.claim)
            .filter(|it| *it <= HIGHEST_CLAIM_BELIEVED)
            .unwrap_or(0);
        self.spec.open_grant().map_or(self.spec.closed, |grant| grant.number).max(claim)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct PodCount {
    pub disturbed: usize,
    /// One of them may not be evicted, or is to be waited for.
    pub cannot_be_drained: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Drained {
    Yes,
    /// This pod is on its way out.
    Soon(String),
    Obstructed(String),
}

impl Fleet {
    pub fn policy(&self, name: &str) -> Option<&ValidRollout> {
        self.rollouts.iter().find(|policy| policy.name() == name)
    }

    pub fn policy_or_departed(&self, name: &str) -> Cow<'_, ValidRollout> {
        let departed = || {
            Cow::Owned(ValidRollout::of_departed(
                name,
                self.ledger.terms.get(name).map(String::as_str),
            ))
        };
        self.policy(name).map_or_else(departed, Cow::Borrowed)
    }

    /// Out of service, for whatever reason. For a host with no Node, only its agent can tell.
    pub fn is_unavailable(&self, name: &str, node: &Node) -> bool {
        let is_out = |(state, status): (&State, &Status)| {
            status.under_way
                || self.now.since(state.heard) > status.silent_after()
                || status.health.as_ref().is_some_and(|it| it.verdict == Verdict::NotReady)
        };
        node.is_down()
            || node.marks.unschedulable
            || (node.is_bare_metal && self.report(name, &node.uid).is_none_or(is_out))
    }

    /// Whether it was put on the node itself, on this node from afar, or on the whole fleet.
    pub fn hold_on(&self, name: &str, node: &Node) -> Option<&Hold> {
        let own = self.report(name, &node.uid).and_then(|(_, it)| it.hold.as_ref());
        let afar = [name, ledger::EVERY_NODE].map(|it| self.ledger.holds.get(it));
        // A node ends its own hold, by its own clock.
        own.or_else(|| afar.into_iter().flatten().find(|it| self.now.0 < it.until))
    }

    /// Unless it is given: 5% of the nodes, and at least two.
    pub fn most_repairs(&self) -> usize {
        let nodes = self.nodes.len();
        self.repair_limit.as_ref().map_or((nodes / 20).max(2), |it| it.of(nodes))
    }

    /// Every label that a selector or a domain reads.
    pub fn label_keys(&self) -> BTreeSet<&str> {
        let of_budgets = self.budgets.iter().flat_map(ValidBudget::label_keys);
        self.rollouts.iter().flat_map(ValidRollout::label_keys).chain(of_budgets).collect()
    }

    /// Of each Budget, in order.
    pub fn openings(&self, at: Moment) -> Vec<Opening> {
        let opening =
            |rule: &ValidBudget| rule.schedule.as_ref().map_or(Opening::Always, |it| it.at(at));
        self.budgets.iter().map(opening).collect()
    }

    /// The Node that the slot was granted to, not a later one of the same name.
    pub fn node_of(&self, slot: &Slot) -> Option<&Node> {
        self.nodes.get(&slot.node).filter(|node| node.uid == slot.node_uid)
    }

    /// The NodeState, if its agent has reported as the Node with this UID.
    pub fn report(&self, node: &str, node_uid: &str) -> Option<(&State, &Status)> {
        let state = self.states.get(node)?;
        Some((state, state.status.as_ref().filter(|status| status.node_uid == node_uid)?))
    }

    /// Silence during an outage of our own is not held against a node.
    pub fn has_been_silent(&self, heard: Moment, limit: Duration) -> bool {
        self.now.since(heard) > limit
            && self.now.since(self.awake_since) > limit.min(GRACE_AFTER_WAKING)
    }
}
