//! Every reason for which the planner keeps a node waiting, with its code and deadline.
//!
//! The rest of the planner only picks a [`Reason`]. Its text is in `wording`.

mod canary;
mod names;
mod power;
mod wording;

use std::time::Duration;

pub use self::canary::CanaryWait;
pub use self::names::Names;
pub use self::power::PowerWait;
use super::drain::report::Drained;
use super::taints::Taint;
use crate::model::hold::Hold;
use crate::model::ledger::NodeFault;
use crate::model::node_state::{Job, Status};
use crate::model::quarantine::Quarantine;
use crate::model::time::Moment;
use crate::model::wait::WaitCode;

/// A node with this label set to `true` is left alone.
pub const IGNORE_LABEL: &str = "nodekeeper.dev/ignore";

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reason {
    // The node is not eligible.
    Ignored {
        label: &'static str,
    },
    UntoleratedTaint(Taint),
    OtherTool(String),
    OnHold(Hold),
    Quarantined {
        node: String,
        quarantine: Box<Quarantine>,
    },
    Cordoned {
        node: String,
    },
    DrainedInSlurm,
    NoAgent,
    AgentSilent,
    MaintenanceDisabled,
    PackageOwned {
        package: String,
        owner: String,
    },
    NeedsOperator {
        node: String,
        cause: String,
    },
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
    Canaries {
        rollout: String,
        wait: CanaryWait,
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
    CordonKept {
        node: String,
        tool: String,
    },

    // The node has failed or is lost.
    JobFailed {
        node: String,
        failure: JobFailure,
    },
    HardwareLost {
        node: String,
        failure: JobFailure,
    },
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
    /// The node is silent, and has had a power cycle or been refused one.
    Power(Box<PowerWait>),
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
    /// A package's step has failed, so `cause` is a whole statement and there is output to read.
    pub is_of_step: bool,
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
    TooManyFailedSelfTests { failed: usize, limit: usize },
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
    RolledBack,
    UnfitCanary,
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
            Self::Ignored { .. } => WaitCode::Ignored,
            Self::UntoleratedTaint(_) => WaitCode::UntoleratedTaint,
            Self::OtherTool(_) | Self::CordonKept { .. } => WaitCode::OtherTool,
            Self::OnHold(_) => WaitCode::OnHold,
            Self::Quarantined { .. } => WaitCode::Quarantined,
            Self::Cordoned { .. } | Self::DrainedInSlurm => WaitCode::Cordoned,
            Self::NoAgent => WaitCode::NoAgent,
            Self::AgentSilent => WaitCode::AgentSilent,
            Self::MaintenanceDisabled => WaitCode::MaintenanceDisabled,
            Self::PackageOwned { .. } => WaitCode::PackageOwned,
            Self::NeedsOperator { .. } => WaitCode::NeedsOperator,
            Self::InvalidRollout { .. } => WaitCode::InvalidRollout,
            Self::Stopped { cause, .. } => cause.code(),
            Self::Queued | Self::BehindPreparingNode => WaitCode::Queued,
            Self::OtherJob { .. } | Self::OtherRolloutFirst { .. } => WaitCode::OtherRollout,
            Self::Displaced { .. } => WaitCode::Displaced,
            Self::Uninstall { .. } => WaitCode::Uninstall,
            Self::BatchNotEnded { .. } => WaitCode::Batch,
            Self::Soak { .. } => WaitCode::Soak,
            Self::Canaries { wait, .. } => wait.code(),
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
            Self::HardwareLost { .. } => WaitCode::HardwareLost,
            Self::RolloutDeleted { .. } => WaitCode::RolloutDeleted,
            Self::EditBlocked { cause, .. } | Self::SetAside(Some(cause)) => cause.code(),
            Self::SoakFault { .. } => WaitCode::SoakFault,
            Self::NodeDeleted { .. } => WaitCode::NodeDeleted,
            Self::SilentTooLong { .. } => WaitCode::Lost,
            Self::Power(wait) => wait.code(),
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
            Self::Power(wait) => wait.until(),
            Self::SetAside(detail) => detail.as_ref()?.until(),
            _ => None,
        }
    }
}

impl From<&Job> for JobFailure {
    fn from(job: &Job) -> Self {
        Self { stage: job.stage.clone(), cause: job.cause.clone(), is_of_step: job.step.is_some() }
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
            Self::TooManyFailedSelfTests { .. } => WaitCode::SelfTestsStopped,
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
