//! What travels on the local socket: one line of JSON each way, for each connection.

use nodekeeper_core::health::snapshot::Snapshot;
use nodekeeper_core::job::commands::CommandError;
use nodekeeper_core::job::event::Event;
use nodekeeper_core::job::journal::{Ending, Revision};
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
    /// Answered with the status that results.
    Accept {
        device: Option<String>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Response {
    Status(Box<Status>),
    Progress(Progress),
    Snapshot(Option<Box<Snapshot>>),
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
    pub seen: usize,
    pub waiting_for: Option<String>,
    pub outcome: Option<Outcome>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Ended(Ending),
    /// It, or the job ahead of it, needs a person.
    Stuck,
    /// The journal does not know it.
    Forgotten,
}
