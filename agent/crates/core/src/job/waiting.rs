//! Every reason for which maintenance can stand still. Each completes "waiting for ...".

use std::fmt;

use super::journal::{Task, Work};
use crate::model::time::Uptime;
use crate::text;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Waiting {
    Step(String),
    Backoff {
        what: String,
        until: Uptime,
    },
    Reboot,
    Shutdown,
    Probe,
    Settling,
    Hardware {
        losses: String,
        failed: bool,
    },
    Person,
    Enabled,
    Daemon,
    /// In the words of the coordinator.
    Coordinator(String),
    /// Something under the engine is broken, such as the disk. It tries again by itself.
    Repair(String),
    /// The journal cannot be used.
    Journal(String),
}

impl Waiting {
    pub fn step(task: &Task) -> Self {
        let what = match task.work {
            Work::Fetch => "the fetch".to_owned(),
            Work::Needed => "the `needed` check".to_owned(),
            _ => format!("the {} stage", task.stage),
        };
        Self::Step(format!("{what} of {}", text::join(&task.packages, ", ")))
    }

    pub fn backoff(task: &Task, until: Uptime) -> Self {
        let attempt = task.tries.saturating_add(1);
        Self::Backoff { what: format!("attempt {attempt} of {}", task.attempts), until }
    }

    /// Whether there is no use in waiting unless somebody does something.
    pub fn needs_a_person(&self) -> bool {
        matches!(
            self,
            Self::Person | Self::Enabled | Self::Journal(_) | Self::Hardware { failed: true, .. }
        )
    }
}

impl fmt::Display for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Step(what) => write!(f, "{what} to end"),
            Self::Backoff { what, .. } => write!(f, "a pause before {what}"),
            Self::Reboot => f.write_str("the host to reboot"),
            Self::Shutdown => f.write_str("the host to finish shutting down"),
            Self::Probe => f.write_str("a probe of the hardware"),
            Self::Settling => f.write_str("links to settle after boot"),
            Self::Hardware { losses, .. } => write!(f, "the hardware to return: {losses}"),
            Self::Person => f.write_str("a person: `agent retry`, or apply a corrected Rollout"),
            Self::Enabled => f.write_str("`maintenance.enabled` to be true"),
            Self::Daemon => f.write_str("the daemon to start, or the same `agent apply` again"),
            Self::Coordinator(what) => f.write_str(what),
            Self::Repair(cause) => write!(f, "this to clear: {cause}"),
            Self::Journal(cause) => write!(f, "a usable journal: {cause}"),
        }
    }
}
