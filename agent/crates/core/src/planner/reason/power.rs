//! What a power cycle adds to the reason of a node that is lost.

use std::fmt;

use crate::model::power_cycle::{Blocked, CycleState, PowerCycle};
use crate::model::time::Moment;
use crate::model::wait::WaitCode;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum PowerWait {
    /// `due_back` is set while the node still has time to boot.
    Cycle {
        cycle: PowerCycle,
        due_back: Option<Moment>,
    },
    Limit {
        node: String,
        until: Option<Moment>,
    },
    /// `lost` is the reason that the node would have with no power config.
    Blocked {
        lost: String,
        cause: Blocked,
    },
}

impl PowerWait {
    pub(super) fn code(&self) -> WaitCode {
        match self {
            Self::Cycle { due_back: Some(_), .. } => WaitCode::PowerCycle,
            Self::Cycle { cycle, .. } => match cycle.state() {
                CycleState::Started => WaitCode::PowerCycle,
                CycleState::MayBeOff | CycleState::Unreachable | CycleState::Failed => {
                    WaitCode::PowerCycleFailed
                }
                CycleState::Unconfirmed | CycleState::Cancelled | CycleState::Done => {
                    WaitCode::Lost
                }
            },
            Self::Limit { .. } => WaitCode::PowerCycleLimit,
            Self::Blocked { .. } => WaitCode::Lost,
        }
    }

    pub(super) fn until(&self) -> Option<Moment> {
        match self {
            Self::Cycle { cycle, .. } if cycle.state() == CycleState::Started => Some(cycle.until),
            Self::Cycle { due_back: until, .. } | Self::Limit { until, .. } => *until,
            Self::Blocked { .. } => None,
        }
    }
}

impl fmt::Display for PowerWait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Unlike `set-aside`, this command also works on a node that is set aside already.
        let advise = |f: &mut fmt::Formatter<'_>, node: &str| {
            write!(f, "; bring it back, or run `agent fleet quarantine {node} --reason TEXT`")
        };
        match self {
            Self::Cycle { cycle, due_back: Some(due) } => {
                write!(f, "waiting for its agent to report by {due}: {cycle}")
            }
            Self::Cycle { cycle, .. } if cycle.state() == CycleState::Started => cycle.fmt(f),
            Self::Cycle { cycle, .. } => {
                write!(f, "its agent is silent, and {cycle}")?;
                advise(f, &cycle.node)
            }
            Self::Limit { node, .. } => {
                write!(f, "its agent is silent, and {}", Blocked::Limit)?;
                advise(f, node)
            }
            Self::Blocked { lost, cause } => write!(f, "{lost}; {cause}"),
        }
    }
}

impl fmt::Display for PowerCycle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (at, cause) = (self.at, &self.outcome.cause);
        match self.state() {
            CycleState::Started => {
                write!(
                    f,
                    "the node has not returned from its reboot, so a power cycle began at {at}"
                )
            }
            CycleState::MayBeOff => write!(
                f,
                "the node may be off since its power cycle at {at}, so the controller keeps trying to turn it on: {cause}"
            ),
            CycleState::Unconfirmed => {
                write!(
                    f,
                    "the node may have been power-cycled at {at}, which is not repeated: {cause}"
                )
            }
            CycleState::Cancelled => {
                write!(
                    f,
                    "the node's power cycle at {at} was cancelled before it touched the power"
                )
            }
            CycleState::Unreachable | CycleState::Failed => {
                write!(f, "the node's power cycle at {at} failed, and is not repeated: {cause}")
            }
            CycleState::Done => write!(f, "the node was power-cycled at {at}"),
        }
    }
}

impl fmt::Display for Blocked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = match self {
            Self::NotConfigured => "--power-config does not list it",
            Self::SharedBmc => "--power-config gives other nodes the same Redfish URL",
            Self::NoRebootAsked => "its agent did not report that it had asked for a reboot",
            Self::OtherBoot => "its kubelet has reported from another boot",
            Self::MayHaveResumed => {
                "--power-config did not list it when it took its slot, so it may be back at work in Slurm"
            }
            Self::HoldPackage => "its job has a package with `ifKilled: hold`",
            Self::AgentTooOld => "its agent or the CRDs are too old to tell whether that is safe",
            Self::LeftToOperator => "it is on hold, ignored, quarantined or being set aside",
            Self::OtherTool => "another tool has work under way on it",
            Self::TooSoon => "it has not been silent for minSilence",
            Self::EarlierCycle => "its last one has not ended",
            Self::Limit => "the fleet has reached maxPerHour",
            Self::Other => "of a rule that this version does not know",
        };
        let is_put_off = matches!(self, Self::TooSoon | Self::EarlierCycle | Self::Limit);
        let verb = if is_put_off { "waits for its" } else { "gets no" };
        write!(f, "the node {verb} power cycle, because {cause}")
    }
}
