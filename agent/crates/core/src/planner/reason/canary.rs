//! Why a node waits for its Rollout's canaries.

use std::fmt;

use super::names::Names;
use crate::model::wait::WaitCode;
use crate::text::count;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum CanaryWait {
    /// A canary is still to be granted a slot.
    NotStarted,
    /// These canaries are at work, have failed, or have a new fault.
    Unfinished(Names),
    /// No other node is fit to be a canary.
    TooFew { found: usize, needed: usize },
    /// These are all of the canaries, and they are done.
    Promotion(Names),
}

impl CanaryWait {
    pub(super) fn code(&self) -> WaitCode {
        match self {
            Self::NotStarted | Self::Unfinished(_) => WaitCode::Canary,
            Self::TooFew { .. } => WaitCode::NoCanary,
            Self::Promotion(_) => WaitCode::Promotion,
        }
    }

    pub(super) fn describe(&self, rollout: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let promote = format!("agent fleet promote {rollout}");
        match self {
            Self::NotStarted | Self::Unfinished(_) => {
                write!(f, "{self}; once they are done, run `{promote}`")
            }
            Self::TooFew { .. } => {
                write!(f, "{self}; fix a node or edit spec.canary, or run `{promote} --force`")
            }
            Self::Promotion(_) => write!(f, "{self}; if they are well, run `{promote}`"),
        }
    }
}

impl fmt::Display for CanaryWait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotStarted => f.write_str("the canaries go first, and have not all started"),
            Self::Unfinished(names) => {
                write!(f, "the canaries go first, and have not finished ({names})")
            }
            Self::TooFew { found, needed } => write!(
                f,
                "spec.canary needs {} with work to do, and has found {found}",
                count(*needed, "healthy node")
            ),
            Self::Promotion(names) => {
                write!(f, "the canaries are done ({names}), and the rest wait for a promotion")
            }
        }
    }
}
