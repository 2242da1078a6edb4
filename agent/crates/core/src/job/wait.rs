//! Every reason for which a node's maintenance can wait, with its code, its deadline and its text.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::journal::{Task, Work};
use crate::model::hold::Hold;
use crate::model::names::{EnvName, Name};
use crate::model::package::Stage;
use crate::model::period::Period;
use crate::model::quarantine::Quarantine;
use crate::model::time::Now;
use crate::model::wait::WaitCode;
use crate::text;

const SLURM_JOBS_NAMED: usize = 3;

/// Why the engine has no move to make. The text completes "Waiting for ...".
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum WaitReason {
    // The job itself.
    Step {
        work: Work,
        stage: Stage,
        packages: Vec<Name>,
    },
    /// A script is past its timeout, and is not killed. `minutes` is how far past, rounded down.
    StepOverdue {
        stage: Stage,
        packages: Vec<Name>,
        deadline: Deadline,
        minutes: u64,
    },
    ReadingSecrets {
        package: Name,
    },
    /// At `until` the job fails.
    Secret {
        package: Name,
        variable: EnvName,
        cause: String,
        until: Option<Timestamp>,
    },
    /// A fetch is waiting out a transient failure. At `until` it times out.
    Registry {
        cause: String,
        until: Timestamp,
    },
    AbortedStep,
    Flush,
    Backoff {
        attempt: u32,
        attempts: u32,
        until: Now,
    },
    /// At `until` the agent asks again, or fails the job. A status that is read from the state
    /// folder has no deadline.
    Reboot {
        until: Option<Timestamp>,
    },
    Shutdown,
    Probe,
    LinksSettling,
    /// At `until` the job fails.
    Hardware {
        losses: String,
        until: Timestamp,
    },
    /// The job has failed, but still completes by itself if the hardware returns.
    HardwareLost {
        losses: String,
    },
    JobFailed,

    // The agent and its host.
    OnHold(Hold),
    /// `needs_operator` says that the node has quarantined itself for a fault that it still has.
    Quarantined {
        quarantine: Quarantine,
        needs_operator: bool,
        is_for_self_test: bool,
    },
    MaintenanceDisabled,
    DaemonStopped,
    /// Something under the engine is broken, such as the disk. The engine keeps trying.
    HostError {
        cause: String,
    },
    JournalUnusable {
        cause: String,
    },

    // Kubernetes.
    /// The job came from a cluster, and this agent is not configured for one.
    ClusterAgent,
    ClusterAnswer,
    /// The live read before an interrupt has not succeeded.
    ClusterConfirmation {
        cause: Option<String>,
    },
    PermissionToPrepare,
    Slot,
    SlotConfirmation,
    Cordon,
    Drain {
        obstacle: Option<String>,
    },
    /// The controller has stopped the job before its next stage.
    Blocked {
        cause: String,
    },
    AgentTooOld {
        rollout: String,
    },
    /// The job has ended, and the node keeps its slot until Kubernetes has it back.
    Returning {
        awaits: String,
    },

    // FleetLock.
    LockServer {
        call: LockCall,
        cause: Option<String>,
    },

    // Slurm.
    SlurmDrain {
        jobs: Vec<String>,
    },
    /// The node is faulty, and the controller does not let it be drained.
    SlurmDrainLimit,
    /// Slurm has this reboot or power flag on the node. `None` until Slurm has answered.
    SlurmPower {
        flag: Option<&'static str>,
    },
    SlurmRegistration,
    SlurmResume {
        cause: Option<String>,
    },
    SlurmUnreachable {
        during_drain: bool,
        cause: String,
    },

    // The node's own requests.
    /// `agent selftest` has the GPUs.
    ForegroundSelfTest,
    /// A new node's self-test could not tell. `last` completes "The self-test ...".
    SelfTestAgain {
        last: String,
        until: Timestamp,
    },
    NeedsOperator {
        cause: String,
    },
    SentinelStuck {
        sentinel: String,
    },
    SentinelUnreadable {
        cause: String,
    },
    SentinelLimit {
        reboots: usize,
    },
    /// One of the reasons above, as it was written to the journal with a request.
    Recorded {
        code: WaitCode,
        text: String,
        until: Option<Timestamp>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LockCall {
    Lock,
    Confirm,
    Unlock,
}

/// When a script under `onTimeout: wait` becomes overdue. It is stored in the step's folder.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deadline {
    pub at: Now,
    pub timeout: Period,
}

impl WaitReason {
    pub fn step(task: &Task) -> Self {
        Self::Step { work: task.work.clone(), stage: task.stage, packages: task.packages.clone() }
    }

    /// `None` until the deadline has passed. The text counts whole minutes, since each change of it is
    /// a write to the cluster.
    pub fn overdue(stage: Stage, packages: &[Name], deadline: Deadline, now: Now) -> Option<Self> {
        let minutes = now.uptime.since(deadline.at.uptime).as_secs() / 60;
        (now.uptime >= deadline.at.uptime).then(|| Self::StepOverdue {
            stage,
            packages: packages.to_vec(),
            deadline,
            minutes,
        })
    }

    pub fn code(&self) -> WaitCode {
        match self {
            Self::Step { .. } | Self::ReadingSecrets { .. } | Self::AbortedStep => WaitCode::Step,
            Self::StepOverdue { .. } => WaitCode::StepOverdue,
            Self::Secret { .. } => WaitCode::Secret,
            Self::Registry { .. } => WaitCode::Registry,
            Self::Flush => WaitCode::Flush,
            Self::Backoff { .. } => WaitCode::Backoff,
            Self::Reboot { .. } => WaitCode::Reboot,
            Self::Shutdown => WaitCode::Shutdown,
            Self::Probe => WaitCode::Probe,
            Self::LinksSettling => WaitCode::LinksSettling,
            Self::Hardware { .. } => WaitCode::Hardware,
            Self::HardwareLost { .. } => WaitCode::HardwareLost,
            Self::JobFailed => WaitCode::JobFailed,
            Self::OnHold(_) => WaitCode::OnHold,
            Self::MaintenanceDisabled => WaitCode::MaintenanceDisabled,
            Self::DaemonStopped => WaitCode::DaemonStopped,
            Self::HostError { .. } => WaitCode::HostError,
            Self::JournalUnusable { .. } => WaitCode::JournalUnusable,
            Self::ClusterAgent => WaitCode::ClusterNotConfigured,
            Self::ClusterAnswer | Self::ClusterConfirmation { .. } => WaitCode::ClusterUnreachable,
            Self::PermissionToPrepare | Self::Slot => WaitCode::NoSlot,
            Self::SlotConfirmation | Self::Cordon => WaitCode::SlotUnconfirmed,
            Self::Drain { .. } => WaitCode::Drain,
            Self::Blocked { .. } => WaitCode::StoppedByController,
            Self::AgentTooOld { .. } => WaitCode::AgentTooOld,
            Self::Returning { .. } => WaitCode::Returning,
            Self::LockServer { .. } => WaitCode::LockServer,
            Self::SlurmDrain { .. } => WaitCode::SlurmDrain,
            Self::SlurmDrainLimit => WaitCode::SlurmDrainLimit,
            Self::SlurmPower { .. } => WaitCode::SlurmPower,
            Self::SlurmRegistration | Self::SlurmResume { .. } => WaitCode::SlurmResume,
            Self::SlurmUnreachable { .. } => WaitCode::SlurmUnreachable,
            Self::NeedsOperator { .. } | Self::Quarantined { needs_operator: true, .. } => {
                WaitCode::NeedsOperator
            }
            Self::Quarantined { .. } => WaitCode::Quarantined,
            Self::ForegroundSelfTest | Self::SelfTestAgain { .. } => WaitCode::SelfTest,
            Self::SentinelStuck { .. } => WaitCode::SentinelStuck,
            Self::SentinelUnreadable { .. } => WaitCode::SentinelUnreadable,
            Self::SentinelLimit { .. } => WaitCode::SentinelLimit,
            Self::Recorded { code, .. } => *code,
        }
    }

    /// When the wait began, if the reason itself tells.
    pub fn since(&self) -> Option<Timestamp> {
        match self {
            Self::Quarantined { quarantine, .. } => Some(quarantine.since),
            Self::StepOverdue { deadline, .. } => Some(deadline.at.wall),
            _ => None,
        }
    }

    /// When the wait ends at the latest, by the wall clock. It is only shown: timers use the uptime.
    pub fn until(&self) -> Option<Timestamp> {
        match self {
            Self::Backoff { until, .. } => Some(until.wall),
            Self::Reboot { until } | Self::Secret { until, .. } | Self::Recorded { until, .. } => {
                *until
            }
            Self::Hardware { until, .. }
            | Self::Registry { until, .. }
            | Self::SelfTestAgain { until, .. } => Some(*until),
            Self::OnHold(hold) => Some(hold.until),
            _ => None,
        }
    }

    /// Whether the job cannot be expected to go on by itself, so that `agent apply` stops waiting.
    pub fn is_stuck(&self) -> bool {
        matches!(
            self,
            Self::JobFailed
                | Self::MaintenanceDisabled
                | Self::JournalUnusable { .. }
                | Self::HardwareLost { .. }
                | Self::Quarantined { .. }
        )
    }

    /// Whether the job has not failed but may need an operator, which is logged as a warning.
    pub fn is_warning(&self) -> bool {
        matches!(self, Self::StepOverdue { .. } | Self::Secret { .. })
    }

    /// Whether the engine itself cannot work, which is logged as an error.
    pub fn is_error(&self) -> bool {
        matches!(self, Self::HostError { .. } | Self::JournalUnusable { .. })
    }
}

impl fmt::Display for WaitReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Step { work, stage, packages } => describe_step(work, *stage, packages, f),
            Self::StepOverdue { stage, packages, deadline, minutes } => {
                describe_overdue(*stage, packages, deadline.timeout, *minutes, f)
            }
            Self::ReadingSecrets { package } => write!(f, "the secrets of {package} to be read"),
            Self::Secret { package, variable, cause, .. } => {
                write!(f, "the secret {variable} of {package}: {cause}")
            }
            Self::Registry { cause, .. } => write!(f, "the registry to recover: {cause}"),
            Self::AbortedStep => f.write_str("the aborted step to end"),
            Self::Flush => f.write_str("the flush of the filesystem to end"),
            Self::Backoff { attempt, attempts, .. } => {
                write!(f, "the back-off before attempt {attempt} of {attempts} to end")
            }
            Self::Reboot { .. } => f.write_str("the host to reboot"),
            Self::Shutdown => f.write_str("the host to finish shutting down"),
            Self::Probe => f.write_str("a probe of the hardware"),
            Self::LinksSettling => f.write_str("links to settle after boot"),
            Self::Hardware { losses, .. } | Self::HardwareLost { losses } => {
                write!(f, "the hardware to return: {losses}")
            }
            Self::JobFailed => {
                f.write_str("an operator to run `agent retry`, or to apply a corrected Rollout")
            }
            Self::OnHold(hold) => write!(f, "the end of a hold, {hold}"),
            Self::Quarantined { quarantine, is_for_self_test, .. } => {
                write!(f, "{}: the node is quarantined {quarantine}", way_back(*is_for_self_test))
            }
            Self::MaintenanceDisabled => f.write_str("`maintenance.enabled` to be true"),
            Self::DaemonStopped => {
                f.write_str("the daemon to start, or the same `agent apply` again")
            }
            Self::HostError { cause } => write!(f, "an error on the host to clear: {cause}"),
            Self::JournalUnusable { cause } => write!(f, "a usable journal: {cause}"),
            Self::ClusterAgent => f.write_str(
                "an agent that belongs to the cluster, because this job came from there",
            ),
            Self::ClusterAnswer => f.write_str("the cluster to answer"),
            Self::ClusterConfirmation { cause: None } => f.write_str(
                "the cluster to confirm this node's slot before the interrupt or the self-test",
            ),
            Self::ClusterConfirmation { cause: Some(cause) } => {
                write!(f, "the cluster to confirm this node's slot: {cause}")
            }
            Self::PermissionToPrepare => {
                f.write_str("the controller to let this node start; ask `agent fleet why`")
            }
            Self::Slot => f.write_str("a slot from the controller; ask `agent fleet why`"),
            Self::SlotConfirmation => f.write_str("the controller to confirm this node's slot"),
            Self::Cordon => f.write_str("the controller to cordon this node again"),
            Self::Drain { obstacle: None } => f.write_str("the drain of this node"),
            Self::Drain { obstacle: Some(obstacle) } => write!(f, "the drain: {obstacle}"),
            Self::Blocked { cause } => write!(f, "the controller to let the job go on: {cause}"),
            Self::AgentTooOld { rollout } => {
                write!(f, "an agent new enough to read the Rollout {rollout}")
            }
            Self::LockServer { call, cause } => describe_lock_call(*call, cause.as_deref(), f),
            Self::SlurmDrain { jobs } if jobs.is_empty() => f.write_str("the drain in Slurm"),
            Self::SlurmDrain { jobs } => {
                let jobs = text::first_few(jobs.iter(), SLURM_JOBS_NAMED);
                write!(f, "the drain in Slurm: jobs on the node: {jobs}")
            }
            Self::SlurmDrainLimit => f.write_str(
                "room under the controller's `--slurm-drain-limit`: so many hosts are drained for \
                 a fault that the agent may neither drain nor repair this one",
            ),
            Self::SlurmPower { flag: None } => {
                f.write_str("Slurm to show that no reboot or power change is pending")
            }
            Self::SlurmPower { flag: Some(flag) } => {
                write!(f, "Slurm's own reboot or power change to end: the node is {flag}")
            }
            Self::SlurmRegistration => {
                f.write_str("slurmd to register since the boot, so that the node can be resumed")
            }
            Self::SlurmResume { cause } => {
                f.write_str("Slurm to take the node back")?;
                cause.as_ref().map_or(Ok(()), |cause| write!(f, ": {cause}"))
            }
            Self::SlurmUnreachable { during_drain: true, cause } => {
                write!(f, "the drain in Slurm: {cause}")
            }
            Self::SlurmUnreachable { cause, .. } => write!(f, "Slurm to answer: {cause}"),
            Self::NeedsOperator { cause } => write!(f, "an operator: {cause}"),
            Self::ForegroundSelfTest => f.write_str("a running `agent selftest` to end"),
            Self::SelfTestAgain { last, until } => {
                write!(f, "another self-test at {until:.0}, since the last one {last}")
            }
            Self::SentinelStuck { sentinel } => {
                write!(f, "the sentinel to go, since a reboot did not clear it: {sentinel}")
            }
            Self::SentinelUnreadable { cause } => write!(f, "a sentinel that can be read: {cause}"),
            Self::SentinelLimit { reboots } => {
                write!(f, "a day to pass: the sentinel has caused {reboots} reboots in 24 hours")
            }
            Self::Returning { awaits: text } | Self::Recorded { text, .. } => f.write_str(text),
        }
    }
}

/// What ends a quarantine. A release is refused while a self-test's failure stands.
pub fn way_back(is_for_self_test: bool) -> &'static str {
    if is_for_self_test { "`agent selftest` to pass, or `agent accept`" } else { "`agent release`" }
}

fn describe_lock_call(
    call: LockCall,
    cause: Option<&str>,
    f: &mut fmt::Formatter<'_>,
) -> fmt::Result {
    f.write_str(match call {
        LockCall::Lock => "a slot from the lock server",
        LockCall::Confirm => "the lock server to confirm this node's slot",
        LockCall::Unlock => "the lock server to take the slot back",
    })?;
    cause.map_or(Ok(()), |cause| write!(f, ": {cause}"))
}

fn describe_overdue(
    stage: Stage,
    packages: &[Name],
    timeout: Period,
    minutes: u64,
    f: &mut fmt::Formatter<'_>,
) -> fmt::Result {
    let by = match minutes {
        0 => "less than 1m".to_owned(),
        _ => text::brief(Duration::from_mins(minutes)),
    };
    write!(
        f,
        "the {stage} stage of {} to end: it is {by} past its timeout of {}, and `onTimeout: wait` \
         lets it run. If it hangs, `agent abort` kills it",
        text::join(packages, ", "),
        text::brief(timeout.get()),
    )
}

fn describe_step(
    work: &Work,
    stage: Stage,
    packages: &[Name],
    f: &mut fmt::Formatter<'_>,
) -> fmt::Result {
    let packages = text::join(packages, ", ");
    match work {
        Work::Fetch => write!(f, "the fetch of {packages} to end"),
        Work::Needed => write!(f, "the `needed` check of {packages} to end"),
        Work::SelfTest => f.write_str("the self-test to end"),
        _ => write!(f, "the {stage} stage of {packages} to end"),
    }
}

#[test]
fn an_overdue_step_says_by_how_many_whole_minutes() {
    let timeout = Period::minutes(60);
    let deadline = Deadline { at: Now::default() + timeout.get(), timeout };
    let after = |seconds| {
        let now = Now::default() + Duration::from_secs(seconds);
        WaitReason::overdue(Stage::Apply, &[], deadline, now).map(|reason| reason.to_string())
    };
    assert_eq!(after(3599), None);
    assert!(after(3659).unwrap().contains("less than 1m past its timeout of 1h"));
    assert!(after(7559).unwrap().contains("is 1h 5m past its timeout of 1h"));
}
