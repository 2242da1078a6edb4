//! All that the planner knows. Any part of it may be out of date: every write is a compare-and-swap.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use super::marks::Marks;
use super::taints::{self, Taint};
use crate::cluster::Moment;
use crate::cluster::ledger::{Ledger, Slot};
use crate::cluster::node_state::{Spec, Status, Work};
use crate::health::Verdict;
use crate::package::{self, Effect, Labels, Name};

/// Enough for an agent to find its way back after an outage, or to a new controller.
const GRACE_AFTER_WAKING: Duration = Duration::from_mins(2);
pub const CLAIM_WITHIN: Duration = Duration::from_mins(2);

#[derive(Debug, Clone)]
pub struct Fleet {
    pub now: Moment,
    /// Since when we have been able to hear agents without a break.
    pub awake_since: Moment,
    pub claim_within: Duration,
    pub tainting: Tainting,
    /// The valid Rollouts, oldest first.
    pub rollouts: Vec<Policy>,
    /// The names of the rest.
    pub invalid: Vec<String>,
    pub nodes: BTreeMap<String, Node>,
    pub states: BTreeMap<String, State>,
    pub ledger: Ledger,
    /// By grant number. A drain that is not here has not listed its pods yet.
    pub drains: BTreeMap<u64, Drained>,
}

impl Default for Fleet {
    fn default() -> Self {
        Self {
            now: Moment::default(),
            awake_since: Moment::default(),
            claim_within: CLAIM_WITHIN,
            tainting: Tainting::default(),
            rollouts: Vec::new(),
            invalid: Vec::new(),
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
    pub unready_cap: Option<package::Budget>,
    /// A taint that new nodes come with, to be lifted once they are fit for work.
    pub startup_key: Option<String>,
}

/// A Rollout, ready for planning.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Policy {
    pub work: Work,
    /// With the tolerations that every Rollout has.
    pub spec: package::Spec,
}

impl Policy {
    pub fn new(name: &str, mut spec: package::Spec) -> Result<Self, String> {
        let rollout = package::Rollout {
            name: Name::try_from(name.to_owned())?,
            verify: spec.verify,
            packages: spec.packages.clone(),
        };
        rollout.validate().map_err(|flaw| flaw.to_string())?;
        if let Some((index, flaw)) =
            (0..).zip(&spec.tolerations).find_map(|(at, it)| Some((at, taints::flaw(it)?)))
        {
            return Err(format!("spec.tolerations[{index}]: {flaw}"));
        }
        add_default_tolerations(&mut spec);

        let document = serde_json::to_string(&rollout).map_err(|error| error.to_string())?;
        let digest = ring::digest::digest(&ring::digest::SHA256, document.as_bytes());
        let id = digest.as_ref().iter().take(12).fold(String::new(), |mut id, byte| {
            let _ = write!(id, "{byte:02x}");
            id
        });
        Ok(Self { work: Work { rollout: name.to_owned(), id, document, held: false }, spec })
    }

    /// Stands in for a Rollout that was deleted or broken while one of its jobs was under way.
    pub fn of_departed(name: &str, terms: Option<&str>) -> Self {
        let mut spec: package::Spec =
            terms.and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default();
        add_default_tolerations(&mut spec);
        Self { work: Work { rollout: name.to_owned(), ..Work::default() }, spec }
    }

    /// What a slot records, for [`Self::of_departed`].
    pub fn terms(&self) -> String {
        let package::Spec { tolerations, return_within, drain, .. } = &self.spec;
        let (tolerations, drain) = (tolerations.clone(), drain.clone());
        let terms = package::Spec {
            tolerations,
            return_within: *return_within,
            drain,
            ..package::Spec::default()
        };
        serde_json::to_string(&terms).unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        &self.work.rollout
    }

    pub fn selects(&self, labels: &Labels) -> bool {
        !self.work.id.is_empty() && self.spec.node_selector.matches(labels)
    }
}

fn add_default_tolerations(spec: &mut package::Spec) {
    taints::add_default(&mut spec.tolerations, taints::UNSCHEDULABLE, Effect::Any);
    taints::add_default(&mut spec.tolerations, "nvidia.com/gpu", Effect::NoSchedule);
}

/// The parts of a Node that planning depends on. The kubelet's heartbeats change none of them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Node {
    pub uid: String,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub marks: Marks,
    pub hardware: Option<Verdict>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct State {
    pub uid: String,
    pub spec: Spec,
    pub status: Option<Status>,
    /// When the status was last written, by the API server's clock.
    pub heard: Moment,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Drained {
    Yes,
    /// This pod is on its way out.
    Soon(String),
    Obstructed(String),
}

impl Fleet {
    pub fn policy(&self, name: &str) -> Option<&Policy> {
        self.rollouts.iter().find(|policy| policy.name() == name)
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
