//! The messages on the local socket. Each connection carries one line of JSON each way.

use nodekeeper_core::health::faults::record::FaultRecord;
use nodekeeper_core::health::snapshot::Snapshot;
use nodekeeper_core::job::commands::CommandError;
use nodekeeper_core::job::event::Event;
use nodekeeper_core::job::journal::{Ending, Revision};
use nodekeeper_core::model::author::Author;
use nodekeeper_node::engine::handle::{Accepted, Command};
use serde::{Deserialize, Serialize};

use super::status::Status;

pub const WORK_COMES_FROM_THE_CLUSTER: &str =
    "this node takes its work from the cluster (`kubernetes` is configured); use `kubectl apply`";

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Status,
    /// Waits a little for events after the first `seen`, or for the revision to end.
    Progress {
        revision: Revision,
        seen: usize,
    },
    Command(Command),
    Snapshot,
    Faults,
    /// `agent accept`. The response is the status afterwards.
    Accept {
        device: Option<String>,
    },
    /// A request that changes something, with who makes it and why. Older clients send it bare.
    Signed {
        author: Author,
        request: Box<Self>,
    },
}

impl Request {
    pub fn signed(self, author: Author) -> Self {
        Self::Signed { author, request: self.into() }
    }

    /// The request itself, without its author.
    pub fn bare(&self) -> &Self {
        match self {
            Self::Signed { request, .. } => request.bare(),
            request => request,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Response {
    Status(Box<Status>),
    Progress(Progress),
    Snapshot(Option<Box<Snapshot>>),
    Faults(FaultRecord),
    /// `seen` counts the events from before the command.
    Accepted {
        accepted: Accepted,
        seen: usize,
    },
    Refused(CommandError),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    pub events: Vec<Event>,
    /// The `seen` to send with the next request.
    pub seen: usize,
    pub waiting_for: Option<String>,
    /// `None` while the job is running or queued.
    pub outcome: Option<Outcome>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Ended(Ending),
    /// The job, or the one ahead of it, needs an operator.
    Stuck,
    /// The journal has no record of the job.
    Forgotten,
}
