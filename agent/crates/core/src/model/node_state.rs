//! A node's own object. The controller writes its spec, and the agent its status.

use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::author::Author;
use super::check::Check;
use super::done::Presence;
use super::fault_summary::FaultSummary;
use super::finding::{Finding, Verdict};
use super::hold::Hold;
use super::job_kind::JobKind;
use super::node_call::Calls;
use super::period::Period;
use super::power_cycle::PowerCycle;
use super::quarantine::Decisions;
use super::self_test::{SelfTestRequest, SelfTestStatus};
use super::time::Moment;
use super::wait::WaitCode;

/// On a NodeState, `true` makes it stand for a host with no Node. Its other labels are the host's.
pub const BARE_METAL_LABEL: &str = "nodekeeper.dev/bare-metal";
pub const HOW_TO_ENROL: &str =
    "a host with no kubelet needs the label nodekeeper.dev/bare-metal=true on its NodeState";

/// The number of heartbeats that an agent may miss before it counts as silent.
const MISSED_HEARTBEATS: u32 = 3;

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    /// The UID of the Node that this spec is for. A later Node of the same name ignores the spec.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub node_uid: String,
    /// The Rollouts that the node is to prepare and run next, in order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub work: Vec<Work>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grant: Option<Grant>,
    /// No grant up to this number may be delivered or claimed.
    pub closed: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub displaced: Option<Displaced>,
    /// Raised to have the agent retry a failed job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry: Option<u64>,
    /// Raised above `retry` to have the agent give up a failed job, and only verify the node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub abandon: Option<u64>,
    /// Who last raised `retry` or `abandon`, for the node's history.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requested: Option<Requested>,
    /// While the job has failed: the `id` of each entry in `work` that is not known to be a later edit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before_failure: Option<Vec<String>>,
    /// Whether a host with Slurm may drain itself for a fault. Absent if no controller caps that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault_drain: Option<FaultDrain>,
    /// A quarantine or a release that the status does not show yet.
    #[serde(skip_serializing_if = "Decisions::is_empty")]
    pub quarantine: Decisions,
    /// The node has quarantined itself, and the fleet's cap has no room for it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub quarantine_refused: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub self_test: Option<Box<SelfTestRequest>>,
    /// The node's latest power cycle. The ledger has the other copy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub power_cycle: Option<Box<PowerCycle>>,
    /// The node's latest few slots, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub past_slots: Vec<PastSlot>,
    /// What `agent fleet` asks of the agent now, by the name of the object that is to hold the answer.
    #[serde(skip_serializing_if = "Calls::is_empty")]
    pub calls: Calls,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PastSlot {
    pub rollout: String,
    pub from: Moment,
    pub to: Moment,
    /// The node gave the slot up in the middle of its job.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub set_aside: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Requested {
    /// The value that was set. An older client raises `retry` or `abandon` and leaves this behind.
    pub number: u64,
    #[serde(flatten)]
    pub author: Author,
}

/// With neither field set, a host that finds a fault waits a little for an answer.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct FaultDrain {
    pub allowed: bool,
    /// The cap is reached. The controller renews this for as long as it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refused_until: Option<Moment>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Work {
    pub rollout: String,
    /// A digest of the document.
    pub id: String,
    /// The Rollout's packages, as JSON.
    #[schemars(with = "String")]
    pub document: Arc<str>,
    /// When the node was given this Rollout.
    pub since: Moment,
    /// The node may not start on this Rollout now.
    pub held: bool,
    /// The Rollout runs on a quarantined node too. This is not in the document, so that setting it is no edit of the packages.
    #[serde(rename = "includeQuarantined", skip_serializing_if = "std::ops::Not::not")]
    pub include_quarantined: bool,
    /// The node claims no slot for the Rollout while someone else has it drained in Slurm.
    #[serde(rename = "skipCordoned", skip_serializing_if = "std::ops::Not::not")]
    pub skip_cordoned: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    pub number: u64,
    pub rollout: String,
    /// The node is cordoned, and no pod is left that a drain would remove.
    pub drained: bool,
    /// When the grant was delivered, or `drained` last changed.
    pub since: Moment,
    pub return_within: Period,
    /// When the Budget's window closes. The agent does not claim later, even if no controller is running.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim_by: Option<Moment>,
    /// What holds up the drain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<String>,
    /// Why the node must stop before its next stage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blocked: Option<String>,
    /// Since when the node has been verified, and not back in service.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub returning: Option<Moment>,
    /// What a verified node is waiting for before it is back in service.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub awaits: Option<String>,
    /// The controller's `--power-config` lists the node.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub power_cycles: bool,
}

/// The node lost a grant before it had claimed it.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Displaced {
    pub reason: String,
    pub at: Moment,
    pub not_before: Moment,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "each is a field of the API")]
pub struct Status {
    pub node_uid: String,
    pub boot_id: String,
    pub agent_version: String,
    pub heartbeat: Moment,
    pub heartbeat_seconds: u32,
    /// The number of the latest grant that the agent has claimed.
    pub claim: u64,
    /// True from the claim until the job is verified, whatever state its stages are in.
    pub under_way: bool,
    /// The agent's config has `maintenance.enabled: false`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub watch_only: bool,
    /// The agent drains the node in Slurm between the grant and its claim, which may take days.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub drains_itself: bool,
    /// The agent has drained the node in Slurm for a fault. Absent from one that would not ask first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drained_for_fault: Option<bool>,
    /// When the agent last asked Slurm, someone else had the node drained or down.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub drained_by_other: bool,
    /// A repair, a reboot or a self-test that the node wants a slot for. It becomes the job once it is granted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<Request>,
    /// Why the node will not repair the fault that it has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub needs_person: Option<String>,
    /// A hold that was set with `agent hold` on the node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold: Option<Hold>,
    /// The latest quarantine or release that the agent knows of.
    #[serde(skip_serializing_if = "Decisions::is_empty")]
    pub quarantine: Decisions,
    /// The physical GPUs, as of the last write at which there were any. A change in this causes no write.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpus: Option<u32>,
    /// GPUs with a compute process, as of the last write. A change in this causes no write.
    pub busy_gpus: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub driver_version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel_version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<Job>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting_for: Option<String>,
    /// The stable code of `waitingFor`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub waiting_code: Option<WaitCode>,
    /// The deadline of that wait, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting_until: Option<Moment>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health: Option<Health>,
    /// A summary of the node's fault record, as of the last write. A change in this causes no write.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub faults: Option<Box<FaultSummary>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub self_test: Option<Box<SelfTestStatus>>,
    pub packages: Vec<Package>,
    /// The controller's mark on the report of an agent that has gone silent. The next report drops it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub silence: Option<Silence>,
}

/// It has the key of [`Health`]'s verdict, so that one column of `kubectl get` can show either.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[schemars(description = "")]
pub struct Silence {
    /// Always `silent`.
    pub verdict: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Request {
    /// `self_repair`, `requested_reboot`, `self_test` or `scheduled_self_test`.
    pub rollout: String,
    pub reason: String,
    /// The node wants no slot yet, such as while its jobs in Slurm end.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub waits: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Job {
    pub rollout: String,
    /// The `id` of the entry in `spec.work` that this job runs, unless the Rollout has changed since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    pub state: JobState,
    pub stage: String,
    pub drains: bool,
    /// Why the job failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// The number of the step that failed. `cause` then names its package and its stage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<u64>,
    /// The job has failed, and is making a reboot that an operator has asked for since.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reboots: bool,
    /// Whether a package has `ifKilled: hold`, which forbids a power cycle. An older agent does not say.
    #[serde(default, rename = "holdsIfKilled", skip_serializing_if = "Option::is_none")]
    pub holds_if_killed: Option<bool>,
    /// While the job waits for its reboot: the id of the boot in which it asked for it.
    #[serde(default, rename = "rebootAskedIn", skip_serializing_if = "Option::is_none")]
    pub reboot_asked_in: Option<String>,
    /// The host resumes itself in Slurm even if it is cut off, since it expects no power cycle.
    #[serde(default, rename = "resumesAlone", skip_serializing_if = "std::ops::Not::not")]
    pub resumes_alone: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    Preparing,
    NeedsSlot,
    Running,
    Failed,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Health {
    pub verdict: Verdict,
    /// The most severe findings, up to ten.
    pub findings: Vec<Finding>,
}

/// A package as `agent status` shows it. Its fields are plain text, so that a controller can read a newer agent's report.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Package {
    pub rollout: String,
    pub name: String,
    pub version: String,
    pub stage: String,
    pub state: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub failed: bool,
    /// The version that was last verified, which a job may be changing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub installed: Option<String>,
    /// A digest of the package's `env` and `config`. Only a package that is installed and verified has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settings: Option<String>,
}

/// The decisions on a NodeState that apply to the Node with this UID.
pub fn quarantine_decisions(spec: &Spec, status: Option<&Status>, node_uid: &str) -> Decisions {
    let applying = |decisions: &Decisions, meant_for: &str| {
        if meant_for == node_uid { decisions.clone() } else { decisions.for_successor() }
    };
    let reported = status.map(|status| applying(&status.quarantine, &status.node_uid));
    applying(&spec.quarantine, &spec.node_uid).merged(&reported.unwrap_or_default())
}

impl Spec {
    /// The grant, unless its number has been closed.
    pub fn open_grant(&self) -> Option<&Grant> {
        self.grant.as_ref().filter(|grant| grant.number > self.closed)
    }

    /// Until when the host may not drain itself for its fault.
    pub fn refused_drain_until(&self) -> Option<Moment> {
        self.fault_drain?.refused_until
    }

    /// The number of the latest request to retry or abandon a job.
    pub fn last_request(&self) -> Option<u64> {
        self.retry.max(self.abandon)
    }
}

impl Status {
    pub fn silent_after(&self) -> Duration {
        Duration::from_secs(self.heartbeat_seconds.into()) * MISSED_HEARTBEATS
    }

    /// The name of the job that the node itself wants a slot for now. Any other name is
    /// ignored, so that an agent cannot get a slot in a Rollout's name.
    pub fn requested(&self) -> Option<&str> {
        let request = self.request.as_ref()?;
        let is_due = !request.waits && JobKind::of(&request.rollout).is_requested_by_node();
        is_due.then_some(request.rollout.as_str())
    }

    /// How the package stands on the node, with the digest of its settings.
    pub fn presence(&self, name: &str) -> Presence<'_, &str> {
        match self.packages.iter().find(|package| package.name == name) {
            None => Presence::Absent,
            Some(Package { settings: None, .. }) => Presence::Unsettled,
            Some(Package { rollout, version, settings: Some(digest), .. }) => {
                Presence::Verified { rollout, version, settings: digest }
            }
        }
    }

    pub fn has_failed_self_test(&self) -> bool {
        let mut findings = self.health.iter().flat_map(|health| &health.findings);
        findings.any(|finding| matches!(finding.check, Check::SelfTest(_)))
    }

    /// The job, from its claim until it is verified.
    pub fn job_under_way(&self) -> Option<&Job> {
        self.job.as_ref().filter(|_| self.under_way)
    }

    /// Whether the job has asked for a reboot, and this report is from before it. `waiting_code` cannot
    /// tell, since the shutdown stops the daemon and its last report says so.
    pub fn awaits_reboot(&self) -> bool {
        self.job_under_way().is_some_and(|job| job.reboot_asked_in.as_ref() == Some(&self.boot_id))
    }

    pub fn job_in(&self, state: JobState) -> Option<&Job> {
        self.job.as_ref().filter(|job| job.state == state)
    }
}
