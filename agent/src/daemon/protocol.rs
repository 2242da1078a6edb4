//! What travels on the local socket: one line of JSON each way, for each connection.

use serde::{Deserialize, Serialize};

use super::status::Status;
use crate::health::Snapshot;
use crate::maintenance::engine::{Accepted, Command};
use crate::maintenance::history::Event;
use crate::maintenance::intake::Refusal;
use crate::maintenance::journal::{Ending, Revision};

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
    Refused(Refusal),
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
