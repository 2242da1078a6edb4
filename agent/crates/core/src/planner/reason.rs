//! Every reason for which the planner keeps a node waiting, with its code, deadline and text.
//!
//! The rest of the planner only picks a [`Reason`]. Its text is a whole statement that starts in
//! lower case, because statuses embed it, as in `gpu-07 is blocked: its agent is silent`.

use std::fmt;
use std::time::Duration;

use super::fleet::Drained;
use super::taints::Taint;
use crate::model::hold::Hold;
use crate::model::ledger::NodeFault;
use crate::model::node_state::{Job, Status};
use crate::model::time::Moment;
use crate::model::wait::WaitCode;
use crate::text::{brief, count, join};

/// A node with this label set to `true` is left alone.
pub const IGNORE_LABEL: &str = "nodekeeper.dev/ignore";

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reason {
    // The node is not eligible.
    Ignored,
    UntoleratedTaint(Taint),
    OtherTool(String),
    OnHold(Hold),
    NoAgent,
    AgentSilent,
    MaintenanceDisabled,
    PackageOwned {
        package: String,
        owner: String,
    },
    NeedsOperator(String),
    InvalidRollout {
        rollout: String,
        cause: String,
    },

    // It is not the node's turn.
    Stopped {
        rollout: String,
        cause: Stop,
    },
    Queued,
    BehindPreparingNode,
    HolderNotReported {
        node: String,
    },
    OtherJob {
        rollout: String,
    },
    OtherRolloutFirst {
        rollout: String,
    },
    Displaced {
        cause: String,
        until: Moment,
    },
    Uninstall {
        until: Moment,
    },
    BatchNotEnded {
        batch: u32,
        nodes: usize,
    },
    Soak {
        batch: u32,
        until: Moment,
    },

    // A limit is reached.
    Limit(Box<Limit>),

    // The job has begun.
    WorkNotTakenUp,
    Preparing,
    Drain {
        progress: Option<Drained>,
        until: Option<Moment>,
    },
    NotClaimed,
    NotReported,
    JobRunning,
    Agent(AgentWait),
    Returning {
        cause: NotBack,
        until: Option<Moment>,
    },
    Releasing,

    // The node has failed or is lost.
    JobFailed {
        node: String,
        failure: JobFailure,
    },
    HardwareLost(JobFailure),
    RolloutDeleted {
        node: String,
        failure: JobFailure,
    },
    /// The Rollout has been edited since its job failed, and this keeps the edit from the node.
    EditBlocked {
        failure: JobFailure,
        cause: Box<Self>,
    },
    SoakFault {
        node: String,
        fault: NodeFault,
    },
    NodeDeleted {
        node: String,
    },
    SilentTooLong {
        node: String,
        limit: Duration,
    },
    NotReturned {
        node: String,
        cause: NotBack,
    },
    BeingSetAside,
    SetAside(Option<Box<Self>>),
}

/// Where and why a job failed, as its agent reported it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JobFailure {
    stage: String,
    cause: Option<String>,
}

/// Why a verified node is not back in service. The text completes "waiting for ...".
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum NotBack {
    Taint(Taint),
    NotReady,
    EarlierBoot,
    FewerGpus {
        offered: u64,
        before: u64,
    },
    /// In the agent's words.
    Slurm(String),
}

/// Why a Rollout starts no job on any node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    Paused,
    Halted { failed: u32, limit: u32 },
    TooManyNodes { selected: usize, limit: usize },
    TooManyRepairs { wanted: usize, limit: usize },
}

/// The limit that leaves no room for one more slot.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Limit {
    LedgerFull { limit: usize },
    RolloutBudget { rollout: String, scope: Scope, limit: usize, holders: Holders },
    DeletedRollout { holder: String },
    RequestSlot { holder: String },
    InvalidBudget { budget: String, cause: String },
    WindowClosed { budget: String, opens: Moment },
    WindowsNeverOverlap,
    MaxSlots { budget: String, limit: usize, holders: Holders },
    MaxUnavailable { budget: String, limit: usize, nodes: Names },
    DomainSlots { budget: String, limit: usize, domain: BusyDomain },
    MaxDomains { budget: String, limit: usize, domains: Vec<BusyDomain> },
}

/// Which of a Rollout's nodes one of its budgets covers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Scope {
    AllNodes,
    Compartment(String),
    OutsideCompartments,
}

/// The first few of some nodes, so that a reason stays small in a fleet of any size.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Names {
    first: Vec<String>,
    total: usize,
}

/// The nodes that hold the slots under a limit.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Holders {
    pub names: Names,
    /// They have all failed or are lost, so only an operator can free their slots.
    pub are_stuck: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BusyDomain {
    /// As `label=value`.
    pub name: String,
    pub holders: Holders,
}

/// A wait that the node's agent reported, with the agent's own code and words.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AgentWait {
    waiting_for: String,
    code: WaitCode,
    until: Option<Moment>,
}

/// Why a slot is taken back from a node that has not claimed it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Displacement {
    /// The node could not be granted the slot any more.
    Refused(Reason),
    WindowClosed {
        budget: String,
    },
    BatchesRestarted,
    NoLongerNeeded,
    DrainTimedOut {
        limit: Duration,
        progress: Option<Drained>,
    },
    ClaimTimedOut {
        limit: Duration,
        progress: Option<Drained>,
    },
}

impl Reason {
    /// What the agent says that it is waiting for, if anything.
    pub fn from_agent(status: &Status) -> Option<Self> {
        Some(Self::Agent(AgentWait {
            waiting_for: status.waiting_for.clone()?,
            code: status.waiting_code.unwrap_or(WaitCode::Other),
            until: status.waiting_until,
        }))
    }

    /// A node that is set aside has the code of what it waits for, as its agent gives it too.
    pub fn code(&self) -> WaitCode {
        match self {
            Self::Ignored => WaitCode::Ignored,
            Self::UntoleratedTaint(_) => WaitCode::UntoleratedTaint,
            Self::OtherTool(_) => WaitCode::OtherTool,
            Self::OnHold(_) => WaitCode::OnHold,
            Self::NoAgent => WaitCode::NoAgent,
            Self::AgentSilent => WaitCode::AgentSilent,
            Self::MaintenanceDisabled => WaitCode::MaintenanceDisabled,
            Self::PackageOwned { .. } => WaitCode::PackageOwned,
            Self::NeedsOperator(_) => WaitCode::NeedsOperator,
            Self::InvalidRollout { .. } => WaitCode::InvalidRollout,
            Self::Stopped { cause, .. } => cause.code(),
            Self::Queued | Self::BehindPreparingNode => WaitCode::Queued,
            Self::OtherJob { .. } | Self::OtherRolloutFirst { .. } => WaitCode::OtherRollout,
            Self::Displaced { .. } => WaitCode::Displaced,
            Self::Uninstall { .. } => WaitCode::Uninstall,
            Self::BatchNotEnded { .. } => WaitCode::Batch,
            Self::Soak { .. } => WaitCode::Soak,
            Self::Limit(limit) => limit.code(),
            Self::WorkNotTakenUp
            | Self::NotClaimed
            | Self::NotReported
            | Self::HolderNotReported { .. } => WaitCode::AgentResponse,
            Self::Preparing | Self::JobRunning => WaitCode::JobRunning,
            Self::Drain { .. } => WaitCode::Drain,
            Self::Agent(wait) => wait.code,
            Self::Returning { cause: NotBack::Slurm(_), .. }
            | Self::NotReturned { cause: NotBack::Slurm(_), .. } => WaitCode::SlurmResume,
            Self::Returning { .. } => WaitCode::Returning,
            Self::Releasing => WaitCode::Releasing,
            Self::JobFailed { .. } => WaitCode::JobFailed,
            Self::HardwareLost(_) => WaitCode::HardwareLost,
            Self::RolloutDeleted { .. } => WaitCode::RolloutDeleted,
            Self::EditBlocked { cause, .. } | Self::SetAside(Some(cause)) => cause.code(),
            Self::SoakFault { .. } => WaitCode::SoakFault,
            Self::NodeDeleted { .. } => WaitCode::NodeDeleted,
            Self::SilentTooLong { .. } => WaitCode::Lost,
            Self::NotReturned { .. } => WaitCode::NotReturned,
            Self::BeingSetAside | Self::SetAside(None) => WaitCode::SetAside,
        }
    }

    /// When the wait ends or times out, if it has a deadline.
    pub fn until(&self) -> Option<Moment> {
        match self {
            Self::OnHold(hold) => Some(Moment(hold.until)),
            Self::Displaced { until, .. }
            | Self::Uninstall { until }
            | Self::Soak { until, .. } => Some(*until),
            Self::Drain { until, .. } | Self::Returning { until, .. } => *until,
            Self::Agent(wait) => wait.until,
            Self::Limit(limit) => limit.until(),
            Self::SetAside(detail) => detail.as_ref()?.until(),
            _ => None,
        }
    }
}

impl From<&Job> for JobFailure {
    fn from(job: &Job) -> Self {
        Self { stage: job.stage.clone(), cause: job.cause.clone() }
    }
}

impl From<Limit> for Reason {
    fn from(limit: Limit) -> Self {
        Self::Limit(Box::new(limit))
    }
}

impl Stop {
    pub fn reason(self, rollout: &str) -> Reason {
        Reason::Stopped { rollout: rollout.to_owned(), cause: self }
    }

    fn code(self) -> WaitCode {
        match self {
            Self::Paused => WaitCode::Paused,
            Self::Halted { .. } => WaitCode::Halted,
            Self::TooManyNodes { .. } => WaitCode::TooManyNodes,
            Self::TooManyRepairs { .. } => WaitCode::RepairsStopped,
        }
    }

    fn describe(self, rollout: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Paused => write!(f, "the rollout is paused; run `agent fleet resume {rollout}`"),
            Self::Halted { failed, limit } => {
                write!(
                    f,
                    "the rollout is halted: {failed} failed or lost, and failureLimit is {limit}"
                )
            }
            Self::TooManyNodes { selected, limit } => {
                write!(f, "the rollout selects {selected} nodes, and the limit is {limit}")
            }
            Self::TooManyRepairs { wanted, limit } => write!(
                f,
                "repairs are stopped: {wanted} nodes want one and the limit is {limit}, which points to a bad probe or the fabric"
            ),
        }
    }
}

impl Limit {
    fn code(&self) -> WaitCode {
        match self {
            Self::LedgerFull { .. } => WaitCode::LedgerFull,
            Self::RolloutBudget { .. } | Self::DeletedRollout { .. } => WaitCode::RolloutBudget,
            Self::RequestSlot { .. } => WaitCode::RequestSlot,
            Self::InvalidBudget { .. } => WaitCode::InvalidBudget,
            Self::WindowClosed { .. } | Self::WindowsNeverOverlap => WaitCode::WindowClosed,
            Self::MaxSlots { .. } => WaitCode::MaxSlots,
            Self::MaxUnavailable { .. } => WaitCode::MaxUnavailable,
            Self::DomainSlots { .. } | Self::MaxDomains { .. } => WaitCode::DomainLimit,
        }
    }

    fn until(&self) -> Option<Moment> {
        match self {
            Self::WindowClosed { opens, .. } => Some(*opens),
            _ => None,
        }
    }
}

impl Names {
    /// Keeps the first `most` names.
    pub fn first<'a>(most: usize, mut names: impl Iterator<Item = &'a str>) -> Self {
        let first: Vec<_> = names.by_ref().take(most).map(String::from).collect();
        Self { total: first.len() + names.count(), first }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ignored => write!(f, "the node has the label {IGNORE_LABEL}=true"),
            Self::UntoleratedTaint(taint) => write!(f, "the taint {taint} is not tolerated"),
            Self::OtherTool(tool) => write!(f, "{tool} has work under way on the node"),
            Self::OnHold(hold) => write!(f, "the node is on hold {hold}"),
            Self::NoAgent => f.write_str("no agent has reported from the node"),
            Self::AgentSilent => f.write_str("its agent is silent"),
            Self::MaintenanceDisabled => {
                f.write_str("its agent has maintenance.enabled set to false")
            }
            Self::PackageOwned { package, owner } => {
                write!(f, "the older Rollout {owner} owns the package {package}")
            }
            Self::NeedsOperator(cause) => write!(
                f,
                "the node needs an operator: {cause}; see to it, and run `agent accept` or `agent reboot` there"
            ),
            Self::InvalidRollout { rollout, cause } => {
                write!(f, "the Rollout {rollout} does nothing until it is corrected: {cause}")
            }

            Self::Stopped { rollout, cause } => cause.describe(rollout, f),
            Self::Queued => f.write_str("the node is in the queue, waiting for its turn"),
            Self::BehindPreparingNode => {
                f.write_str("the node is in the queue, behind a node that is still preparing")
            }
            Self::HolderNotReported { node } => write!(
                f,
                "waiting for {node} to report: its NodeState was deleted, and its job may have failed"
            ),
            Self::OtherJob { rollout } => {
                write!(f, "the node must first finish its job for the Rollout {rollout}")
            }
            Self::OtherRolloutFirst { rollout } => {
                write!(f, "the Rollout {rollout} goes first on this node")
            }
            Self::Displaced { cause, until } => {
                write!(f, "the node lost its slot, and its next turn is at {until}: {cause}")
            }
            Self::Uninstall { until } => {
                write!(f, "an uninstall is under way, so no slot is granted until {until}")
            }
            Self::BatchNotEnded { batch, nodes } => write!(
                f,
                "waiting for the next batch: batch {batch}, of {}, has not ended",
                count(*nodes, "node")
            ),
            Self::Soak { batch, until } => {
                write!(f, "waiting for the next batch: batch {batch} soaks until {until}")
            }
            Self::Limit(limit) => limit.fmt(f),

            Self::WorkNotTakenUp => f.write_str("waiting for its agent to take up the work"),
            Self::Preparing => f.write_str("waiting for its prepare stage to end"),
            Self::Drain { progress, .. } => {
                write!(f, "waiting for the drain{}", drain_detail(progress.as_ref(), "is"))
            }
            Self::NotClaimed => f.write_str("waiting for its agent to claim the slot"),
            Self::NotReported => f.write_str("waiting for its agent to report"),
            Self::JobRunning => f.write_str("waiting for its job to end"),
            Self::Agent(wait) => write!(f, "waiting for {}", wait.waiting_for),
            Self::Returning { cause, .. } => write!(f, "waiting for {cause}"),
            Self::Releasing => f.write_str("waiting for its slot to be released"),

            Self::JobFailed { node, failure } => {
                write!(f, "{failure}; fix the cause and run `agent fleet retry {node}`")
            }
            Self::HardwareLost(failure) => write!(
                f,
                "{failure}; it ends by itself once the hardware is back, so fix that or run `agent reboot` on the node"
            ),
            Self::RolloutDeleted { node, failure } => write!(
                f,
                "{failure}; its Rollout was deleted, so run `agent fleet abandon {node}` to verify the node as it is"
            ),
            Self::EditBlocked { failure, cause } => {
                write!(f, "{failure}; the edit does not reach the node, since {cause}")
            }
            Self::SoakFault { node, fault } => write!(
                f,
                "there is a new fault during the soak: {fault}; fix it, or label {node} {IGNORE_LABEL}=true"
            ),
            Self::NodeDeleted { node } => {
                write!(f, "its Node was deleted; run `agent fleet set-aside {node}` to forget it")
            }
            Self::SilentTooLong { node, limit } => write!(
                f,
                "its agent has been silent for over {}; bring it back, or run `agent fleet set-aside {node}`",
                brief(*limit)
            ),
            Self::NotReturned { cause: cause @ NotBack::Slurm(_), .. } => {
                write!(f, "the node is verified, but is still waiting for {cause}; ")?;
                f.write_str("fix that and restart slurmd, or run `agent reboot` on the node")
            }
            Self::NotReturned { node, cause } => write!(
                f,
                "the node is verified, but is still waiting for {cause}; if it is fine as it is, run `agent fleet return-to-service {node}`; if it needs a repair or a reboot, run `agent fleet set-aside {node}`"
            ),
            Self::BeingSetAside => f.write_str("the node is being set aside"),
            Self::SetAside(None) => f.write_str("the node is set aside"),
            Self::SetAside(Some(detail)) => write!(f, "the node is set aside; {detail}"),
        }
    }
}

impl fmt::Display for JobFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the job failed in {}", self.stage)?;
        self.cause.as_ref().map_or(Ok(()), |cause| write!(f, ": {cause}"))
    }
}

impl fmt::Display for NotBack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Taint(taint) => write!(f, "Kubernetes to lift the taint {taint}"),
            Self::NotReady => f.write_str("the Node to be Ready"),
            Self::EarlierBoot => f.write_str("the kubelet to report since the boot"),
            Self::FewerGpus { offered, before } => {
                write!(f, "the Node to offer its GPUs again: it has {offered}, and had {before}")
            }
            Self::Slurm(waiting_for) => f.write_str(waiting_for),
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::LedgerFull { limit } => write!(
                f,
                "the ledger is full: at most {limit} nodes may hold a slot or be set aside"
            ),
            Self::RolloutBudget { rollout, scope, limit, holders } => {
                write!(f, "the Rollout {rollout} allows {}", count(*limit, "slot"))?;
                match scope {
                    Scope::AllNodes => {}
                    Scope::Compartment(name) => write!(f, " in its compartment {name}")?,
                    Scope::OutsideCompartments => f.write_str(" outside its compartments")?,
                }
                write!(f, ", held by {holders}")
            }
            Self::DeletedRollout { holder } => {
                write!(f, "a Rollout that is deleted or not valid has one slot, held by {holder}")
            }
            Self::RequestSlot { holder } => write!(
                f,
                "the one slot for repairs and requested reboots outside a Budget is held by {holder}"
            ),
            Self::InvalidBudget { budget, cause } => {
                write!(f, "the Budget {budget} allows nothing until it is corrected: {cause}")
            }
            Self::WindowClosed { budget, opens } => {
                write!(f, "waiting for a window: the Budget {budget} opens at {opens}")
            }
            Self::WindowsNeverOverlap => {
                f.write_str("the windows of its Budgets are never all open at once")
            }
            Self::MaxSlots { budget, limit, holders } => {
                write!(f, "the Budget {budget} allows {}, held by {holders}", count(*limit, "slot"))
            }
            Self::MaxUnavailable { budget, limit, nodes } => write!(
                f,
                "the Budget {budget} is at maxUnavailable ({} of {limit}: {nodes})",
                nodes.total
            ),
            Self::DomainSlots { budget, limit, domain } => write!(
                f,
                "the Budget {budget} allows {} in a domain, and {domain}",
                count(*limit, "slot")
            ),
            Self::MaxDomains { budget, limit, domains } => write!(
                f,
                "the Budget {budget} allows {} at a time, and {}",
                count(*limit, "domain"),
                join(domains, "; ")
            ),
        }
    }
}

impl fmt::Display for Displacement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(reason) => reason.fmt(f),
            Self::WindowClosed { budget } => {
                write!(f, "the window of the Budget {budget} has closed")
            }
            Self::BatchesRestarted => f.write_str("the batches have started afresh"),
            Self::NoLongerNeeded => f.write_str("it no longer needs the slot"),
            Self::DrainTimedOut { limit, progress } => {
                let detail = drain_detail(progress.as_ref(), "was");
                write!(f, "the drain did not end within {}{detail}", brief(*limit))
            }
            Self::ClaimTimedOut { limit, progress } => {
                let detail = drain_detail(progress.as_ref(), "was");
                write!(f, "its agent did not claim the slot within {}{detail}", brief(*limit))
            }
        }
    }
}

/// What holds up a drain, after a colon. `verb` gives the tense.
fn drain_detail(progress: Option<&Drained>, verb: &str) -> String {
    match progress {
        Some(Drained::Soon(pod)) => format!(": pod {pod} {verb} still there"),
        Some(Drained::Obstructed(cause)) => format!(": {cause}"),
        Some(Drained::Yes) | None => String::new(),
    }
}

impl fmt::Display for Names {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.first.join(", "))?;
        match self.total - self.first.len() {
            0 => Ok(()),
            rest => write!(f, " and {rest} more"),
        }
    }
}

impl fmt::Display for Holders {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.names, if self.are_stuck { ", failed or lost" } else { "" })
    }
}

impl fmt::Display for BusyDomain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.holders.are_stuck { "pinned" } else { "held" };
        write!(f, "{} is {verb} by {}", self.name, self.holders)
    }
}
