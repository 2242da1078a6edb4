//! How the rest of the daemon talks to the engine's thread.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};

use serde::{Deserialize, Serialize};
use tokio::sync::{oneshot, watch};

use crate::maintenance::history::Event;
use crate::maintenance::hold::Hold;
use crate::maintenance::intake::{Preview, Refusal};
use crate::maintenance::journal::{Books, Revision};
use crate::maintenance::view::View;
use crate::package::{Name, Rollout};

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
    /// `None` ends the hold.
    Hold(Option<Hold>),
    /// With its reason. `None` takes the order back.
    Reboot(Option<String>),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Accepted {
    Planned(Vec<Preview>),
    Retried {
        rollout: Name,
        revision: Revision,
    },
    Aborted {
        rollout: Name,
        dropped: bool,
    },
    SetAside(PathBuf),
    /// `under_way` is a job that has begun, which the order does not touch.
    Noted {
        under_way: Option<Name>,
    },
}

/// The engine's state as of its last decision.
#[derive(Debug, Default)]
pub struct Published {
    pub view: View,
    /// Nothing more will happen unless a person acts.
    pub stuck: bool,
    /// There is no job, but a coordinator has not had its last answer.
    pub lingers: bool,
    /// Packages that the node no longer matches.
    pub drift: Vec<crate::health::Finding>,
    /// `None` while the journal is unusable.
    pub books: Option<Arc<Books>>,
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
    Command(Command, oneshot::Sender<Result<Accepted, Refusal>>),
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

    pub async fn command(&self, command: Command) -> Result<Accepted, Refusal> {
        let (reply, answer) = oneshot::channel();
        drop(self.inbox.send(Message::Command(command, reply)));
        answer.await.unwrap_or_else(|_| Err(Refusal::Unable("the agent is stopping".into())))
    }
}
