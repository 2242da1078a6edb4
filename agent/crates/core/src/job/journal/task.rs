//! One task of a job: what it is to do, and how far it has got.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::failure::{Failure, FailureReason};
use crate::model::names::{Name, ServiceName};
use crate::model::package::{IfKilled, Stage};
use crate::model::period::Period;
use crate::text;

/// One stage of one package, or a stage that several share.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    pub stage: Stage,
    pub packages: Vec<Name>,
    pub work: Work,
    pub attempts: u32,
    pub progress: Progress,
    /// Starts that count against `attempts`.
    pub tries: u32,
    pub kills: u32,
    /// The stage completed before a boot that may have lost its files, so only its check runs.
    pub recheck: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum Work {
    /// Fetches the package's source. The job is then planned again.
    Fetch,
    /// Runs the package's `needed` check. The job is then planned again.
    Needed,
    /// Finds out, before the node is drained, that the package's `secretEnv` can be read.
    Secrets,
    Script {
        has_check: bool,
        if_killed: IfKilled,
    },
    Restart {
        services: BTreeSet<ServiceName>,
        timeout: Period,
    },
    Reboot,
    /// Runs between two `Verify` tasks: the GPUs must be ready for it, and still be sound after it.
    SelfTest,
    Verify,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum Progress {
    Pending,
    InProgress,
    Erroring {
        #[serde(rename = "fault")]
        failure: Failure,
        /// No attempt is left, so the job has failed.
        failed: bool,
    },
    Complete,
}

impl Task {
    pub fn new(stage: Stage, packages: Vec<Name>, work: Work, attempts: u32) -> Self {
        let progress = Progress::Pending;
        Self { stage, packages, work, attempts, progress, tries: 0, kills: 0, recheck: false }
    }

    pub fn failure(&self) -> Option<&Failure> {
        match &self.progress {
            Progress::Erroring { failure, failed: true } => Some(failure),
            _ => None,
        }
    }

    /// Whether a job that drains may start this task only on an empty node.
    pub fn needs_drain(&self) -> bool {
        self.work == Work::SelfTest
            || !matches!(self.stage, Stage::Prepare | Stage::PostInterrupt | Stage::Verify)
    }

    /// Whether `agent reboot` has added this task to a job. Every other reboot is for a package.
    pub fn is_requested_reboot(&self) -> bool {
        self.work == Work::Reboot && self.packages.is_empty()
    }

    pub fn holds_if_killed(&self) -> bool {
        matches!(self.work, Work::Script { if_killed: IfKilled::Hold, .. })
    }

    /// Whether the task was cut short under `ifKilled: hold`, so that only an operator may rerun it.
    pub fn is_held(&self) -> bool {
        self.holds_if_killed()
            && self.failure().is_some_and(|failure| failure.reason != FailureReason::Exit)
    }

    /// Whether the reboot command has been started. How it ended does not matter, because a reboot
    /// kills the processes that would report on it.
    pub fn asked_for_reboot(&self) -> bool {
        self.work == Work::Reboot
            && matches!(self.progress, Progress::InProgress | Progress::Erroring { .. })
    }
}

impl Work {
    /// Whether the work is a process under a supervisor. The engine does the rest by itself.
    pub fn is_step(&self) -> bool {
        !matches!(self, Self::Secrets | Self::Verify)
    }

    /// `reboot` or `restart a, b`, for an interrupt.
    pub fn interruption(&self) -> Option<String> {
        match self {
            Self::Reboot => Some("reboot".to_owned()),
            Self::Restart { services, .. } => {
                Some(format!("restart {}", text::join(services, ", ")))
            }
            Self::Fetch
            | Self::Needed
            | Self::Secrets
            | Self::Script { .. }
            | Self::SelfTest
            | Self::Verify => None,
        }
    }
}
