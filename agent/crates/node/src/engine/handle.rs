//! How the rest of the daemon talks to the engine's thread.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};

use nodekeeper_core::job::commands::CommandError;
use nodekeeper_core::job::dry_run::DryRun;
use nodekeeper_core::job::event::Event;
use nodekeeper_core::job::journal::{LocalState, Revision};
use nodekeeper_core::job::view::View;
use nodekeeper_core::model::author::Author;
use nodekeeper_core::model::finding::Finding;
use nodekeeper_core::model::hold::Hold;
use nodekeeper_core::model::names::Name;
use nodekeeper_core::model::rollout::Rollout;
use nodekeeper_core::selftest::result::Run;
use serde::{Deserialize, Serialize};
use tokio::sync::{oneshot, watch};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum Command {
    Apply {
        rollouts: Vec<Rollout>,
        may_interrupt: bool,
        dry_run: bool,
    },
    Retry,
    Abort,
    ResetJournal,
    /// An operator has accepted the hardware as it is, and the node is ready.
    AcceptLosses,
    /// An operator has accepted the hardware, or this one device, whatever came of it.
    Accept {
        device: Option<String>,
    },
    Quarantine,
    Release {
        force: bool,
    },
    /// `None` ends the hold.
    Hold(Option<Hold>),
    /// Requests a reboot for this reason. `None` cancels the request.
    Reboot(Option<String>),
    /// Requests a self-test under a slot and a drain.
    SelfTest,
    /// Records what `agent selftest` has found.
    SelfTested(Arc<Run>),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Accepted {
    Planned(Vec<DryRun>),
    Retried {
        rollout: Name,
        revision: Revision,
    },
    Aborted {
        rollout: Name,
        dropped: bool,
    },
    SetAside(PathBuf),
    /// `under_way` is a job that has begun, which the command does not affect.
    Noted {
        under_way: Option<Name>,
    },
}

/// The engine's state as of its last decision.
#[derive(Debug, Default)]
pub struct Published {
    pub view: View,
    /// Nothing more will happen unless an operator acts.
    pub stuck: bool,
    /// There is no job, but a coordinator is still waiting, such as to give a lock back.
    pub awaits_coordinator: bool,
    /// Packages that the node no longer matches.
    pub drift: Vec<Finding>,
    /// `None` while the journal is unusable.
    pub local: Option<Arc<LocalState>>,
    /// The latest events, and how many there have been since the daemon started.
    pub events: VecDeque<Event>,
    pub event_count: usize,
}

impl Published {
    /// The events after the first `seen`, as far as they are still here.
    pub fn events_after(&self, seen: usize) -> Vec<Event> {
        let unseen = self.event_count.saturating_sub(seen);
        self.events.iter().skip(self.events.len().saturating_sub(unseen)).cloned().collect()
    }
}

pub(super) enum Message {
    /// Something that the engine observes may have changed.
    Wake,
    Command(Command, Author, oneshot::Sender<Result<Accepted, CommandError>>),
}

#[derive(Clone)]
pub struct Handle {
    pub(super) inbox: mpsc::Sender<Message>,
    pub published: watch::Receiver<Published>,
}

impl Handle {
    pub fn wake(&self) {
        drop(self.inbox.send(Message::Wake));
    }

    pub async fn command(
        &self,
        command: Command,
        author: Author,
    ) -> Result<Accepted, CommandError> {
        let (reply, answer) = oneshot::channel();
        drop(self.inbox.send(Message::Command(command, author, reply)));
        answer.await.unwrap_or_else(|_| Err(CommandError::Unable("the agent is stopping".into())))
    }
}
