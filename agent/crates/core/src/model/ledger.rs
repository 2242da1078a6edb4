//! The ledger: the one object that lists every slot. Each change to it is a compare-and-swap.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::finding::Finding;
use super::hold::Hold;
use super::period::Period;
use super::power_cycle::PowerCycles;
use super::selection::{Labels, Share};
use super::strategy::Strategy;
use super::time::Moment;

pub const NAME: &str = "slots";
/// The key in `holds` of a hold on the whole fleet.
pub const EVERY_NODE: &str = "*";
/// A higher number on a Node or a NodeState is ignored. The ledger skips past every number that it
/// sees, and one faulty object must not make it run out of numbers.
pub const MAX_GRANT: u64 = 1 << 40;
/// Stands for the Rollout of a slot or a job whose record is lost.
pub const UNKNOWN_ROLLOUT: &str = "unknown";
const ROLLOUTS_TIMED: usize = 16;
const JOBS_TIMED: usize = 15;

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Ledger {
    /// The number of the latest grant. No number is used twice.
    pub last_grant: u64,
    pub slots: Vec<Slot>,
    /// Nodes that gave up a slot in the middle of a job. They stay cordoned, and count as failed.
    pub set_aside: Vec<Slot>,
    /// The labels that slots record: those that some selector or domain reads.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub label_keys: BTreeSet<String>,
    /// The tolerations and timeouts of each Rollout that has a slot, as JSON. They outlast its deletion.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub terms: BTreeMap<String, String>,
    /// Batches are kept here so that a grant and its place in a batch are one write.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub batches: Vec<Batch>,
    /// How long recent jobs took, with the latest Rollout last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub timings: Vec<Timing>,
    /// The holds from `agent fleet hold`, by node, or under `*` for every node.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub holds: BTreeMap<String, Hold>,
    /// The controller's `--repair-limit`, kept here so that `agent fleet why` judges as the controller does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repair_limit: Option<Share>,
    /// The controller's `--startup-taint`, kept here for the same reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub startup_taint: Option<String>,
    /// An uninstall is under way, and nothing is granted before this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub frozen_until: Option<Moment>,
    #[serde(skip_serializing_if = "FaultDrains::is_empty")]
    pub fault_drains: FaultDrains,
    #[serde(skip_serializing_if = "SelfQuarantined::is_empty")]
    pub self_quarantined: SelfQuarantined,
    #[serde(skip_serializing_if = "PowerCycles::is_empty")]
    pub power_cycles: PowerCycles,
    /// The controller's `--taint-unready` while it leaves a node untainted, so that a client can tell which.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub taint_limit: Option<Share>,
    #[serde(skip_serializing_if = "AlertAfter::is_empty")]
    pub alert_after: AlertAfter,
    #[serde(skip_serializing_if = "GpuTime::is_empty")]
    pub gpu_time: GpuTime,
    /// By Rollout: how many deleted Nodes it has forgotten. Each job that is done takes one off.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub forgotten: BTreeMap<String, usize>,
}

/// The controller's `--drain-alert-after` and `--slot-alert-after`, kept here so that a client judges as it does.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AlertAfter {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drain: Option<Period>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slot: Option<Period>,
}

impl AlertAfter {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// What the slots that have ended have cost.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct GpuTime {
    /// GPU-seconds, by Rollout.
    pub seconds: BTreeMap<String, u64>,
    /// The slots that are still set aside, and were added to `seconds` when an operator quarantined their nodes.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(with = "Vec<u64>")]
    pub stopped: BTreeSet<u64>,
}

impl GpuTime {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// The Nodes that have quarantined themselves within the fleet's cap, and may be cordoned for it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SelfQuarantined {
    #[schemars(with = "Vec<String>")]
    pub nodes: BTreeSet<String>,
    /// Another node has quarantined itself, and there is no room for it.
    #[serde(rename = "full")]
    pub is_full: bool,
}

impl SelfQuarantined {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// The hosts that count against the controller's `--slurm-drain-limit`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct FaultDrains {
    /// Each may drain itself in Slurm for a fault, or has done so.
    #[schemars(with = "Vec<String>")]
    pub hosts: BTreeSet<String>,
    /// There is no room for another.
    #[serde(rename = "full")]
    pub is_full: bool,
}

impl FaultDrains {
    fn is_empty(&self) -> bool {
        self.hosts.is_empty()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Slot {
    pub number: u64,
    pub rollout: String,
    pub node: String,
    pub node_uid: String,
    /// The NodeState that the grant may be delivered to.
    pub state_uid: String,
    /// The node's labels at the grant, so that a label that vanishes during the job frees nothing.
    pub labels: Labels,
    pub since: Moment,
    /// The job needs the node drained.
    pub drains: bool,
    /// The node is to be set aside, once its grant is closed.
    pub leaving: bool,
    /// What the node must be like again to count as back in service. A rebuilt slot has no record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<NodeBefore>,
}

/// What the scheduler saw of a Node when it was granted its slot.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NodeBefore {
    /// The Node was Ready.
    pub up: bool,
    /// Its `NoSchedule` and `NoExecute` taints, each as `key:Effect`.
    pub taints: Vec<String>,
    /// Its allocatable GPUs, shares of GPUs and MIG devices, and its GPUs under DRA.
    pub gpus: u64,
}

/// The current batch of one compartment of a Rollout that has a strategy.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Batch {
    pub rollout: String,
    /// Empty for the nodes that are in no compartment.
    compartment: String,
    /// A digest of the packages and the strategy. When it changes, the batches start afresh.
    pub edition: String,
    pub number: u32,
    pub size: u32,
    /// The nodes that were granted a slot, each with the fatal findings that it already had.
    #[schemars(with = "BTreeMap<String, Vec<String>>")]
    pub members: BTreeMap<String, Vec<NodeFault>>,
    pub had_failure: bool,
    /// Set once the last member has given up its slot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub soak_ends: Option<Moment>,
    /// By node: a fatal finding that was new in this soak or an earlier one, and has not cleared.
    #[schemars(with = "BTreeMap<String, String>")]
    pub faults: BTreeMap<String, NodeFault>,
}

/// A fault that a soak watches for. Its text is stored and compared, so the wording must not change.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct NodeFault(String);

/// How long a Rollout's latest jobs held their slots.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Timing {
    pub rollout: String,
    pub packages: Vec<String>,
    pub seconds: Vec<u32>,
}

impl Ledger {
    /// The slots, and the nodes that are set aside.
    pub fn all(&self) -> impl Iterator<Item = &Slot> {
        self.slots.iter().chain(&self.set_aside)
    }

    /// Adds a job to its Rollout's record, and drops the oldest jobs and records.
    pub fn record_timing(&mut self, rollout: &str, packages: Vec<String>, held: Duration) {
        let earlier = self.timings.extract_if(.., |timing| timing.rollout == rollout).next();
        let mut timing = Timing { rollout: rollout.to_owned(), ..earlier.unwrap_or_default() };
        // The packages of a deleted Rollout are not known, so its record keeps the ones it has.
        if !packages.is_empty() {
            timing.packages = packages;
        }
        timing.seconds.push(held.as_secs().try_into().unwrap_or(u32::MAX));
        timing.seconds.drain(..timing.seconds.len().saturating_sub(JOBS_TIMED));
        self.timings.push(timing);
        self.timings.drain(..self.timings.len().saturating_sub(ROLLOUTS_TIMED));
    }
}

impl Slot {
    pub fn is_for(&self, node: &str, node_uid: &str) -> bool {
        self.node == node && self.node_uid == node_uid
    }
}

/// `max_size` is the most that the budgets allow, which may be less than the batch's own size.
impl Batch {
    pub fn first(
        rollout: &str,
        compartment: Option<&str>,
        edition: String,
        strategy: &Strategy,
    ) -> Self {
        Self {
            rollout: rollout.to_owned(),
            compartment: compartment.unwrap_or_default().to_owned(),
            edition,
            number: 1,
            size: strategy.initial_batch.get(),
            ..Self::default()
        }
    }

    /// `None` for the nodes that are in no compartment.
    pub fn compartment(&self) -> Option<&str> {
        if self.compartment.is_empty() { None } else { Some(&self.compartment) }
    }

    pub fn is_full(&self, max_size: usize) -> bool {
        self.members.len() >= (self.size as usize).min(max_size)
    }

    pub fn has_room(&self, max_size: usize) -> bool {
        self.soak_ends.is_none() && !self.is_full(max_size)
    }

    /// Ends the batch, unless no node has joined it. With no `soak`, the soak is over at once.
    pub fn start_soak(&mut self, strategy: &Strategy, now: Moment) {
        if !self.members.is_empty() {
            self.soak_ends = Some(strategy.soak.map_or(now, |soak| now.plus(soak.get())));
        }
    }

    /// Turns into the next batch once the soak is over. A batch that ran out of nodes has not shown
    /// that its size is safe, so the next is no larger.
    pub fn start_next_if_soaked(&mut self, strategy: &Strategy, max_size: usize, now: Moment) {
        if self.soak_ends.is_none_or(|end| now < end) {
            return;
        }
        if self.is_full(max_size) || self.had_failure {
            let last = self.members.len().try_into().unwrap_or(u32::MAX);
            self.size = strategy.next_size(last, self.had_failure);
        }
        self.number = self.number.saturating_add(1);
        self.soak_ends = None;
        self.had_failure = false;
        self.members.clear();
    }
}

impl NodeFault {
    const DOWN: &str = "the node is down";

    pub fn of_finding(finding: &Finding) -> Self {
        Self(finding.subject())
    }

    pub fn down() -> Self {
        Self(Self::DOWN.to_owned())
    }

    pub fn is_down(&self) -> bool {
        self.0 == Self::DOWN
    }
}

impl fmt::Display for NodeFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Timing {
    /// The typical job. A mean would be thrown by one job that waited a day for an operator.
    pub fn median(&self) -> Option<Duration> {
        let mut seconds = self.seconds.clone();
        seconds.sort_unstable();
        let median = *seconds.get(seconds.len() / 2)?;
        Some(Duration::from_secs(median.max(1).into()))
    }
}
