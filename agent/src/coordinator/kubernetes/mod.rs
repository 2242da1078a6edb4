//! Membership of a Kubernetes cluster.
//!
//! [`member`] and [`report`] decide. The [`link`] task does all the talking, and the engine's thread
//! consults it through the [`Gate`].

mod link;
pub mod member;
mod objects;
pub mod report;

use std::sync::{Arc, mpsc};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

use super::Slots;
use crate::cluster::client::DEADLINE;
use crate::config::{Config, Kubernetes};
use crate::health::Monitor;
use crate::maintenance::Coordinator;
use crate::maintenance::engine::Handle;
use crate::maintenance::journal::Books;
use crate::maintenance::transition::Transition;
use member::{Assignment, Leave};

/// A host that is shutting down will not wait, and nothing depends on the last word.
const GOODBYE_PATIENCE: Duration = Duration::from_secs(2);

/// Neither connected nor with an error, the agent is still making its first attempt.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contact {
    pub connected: bool,
    pub error: Option<String>,
}

#[derive(Default, Clone, PartialEq)]
struct Known {
    assignment: Option<Arc<Assignment>>,
    contact: Contact,
}

enum Errand {
    Confirm { grant: u64, answer: mpsc::Sender<Result<(), String>> },
    Goodbye(oneshot::Sender<()>),
}

#[derive(Clone)]
pub struct Gate {
    known: watch::Receiver<Known>,
    errands: UnboundedSender<Errand>,
}

/// The link, before the engine that it reports on exists.
pub struct Joining {
    gate: Gate,
    link: link::Parts,
}

pub fn join(settings: &Kubernetes, config: &Config) -> (Gate, Joining) {
    let (publisher, known) = watch::channel(Known::default());
    let (errands, inbox) = unbounded_channel();
    let gate = Gate { known, errands };
    let link = link::Parts { settings: settings.clone(), config: config.clone(), publisher, inbox };
    (gate.clone(), Joining { gate, link })
}

impl Joining {
    pub fn start(self, engine: Handle, monitor: Monitor) -> Membership {
        tokio::spawn(link::run(self.link, engine, monitor));
        Membership(self.gate)
    }
}

#[derive(Clone)]
pub struct Membership(Gate);

impl Membership {
    pub fn contact(&self) -> Contact {
        self.0.known.borrow().contact.clone()
    }

    /// One short attempt to publish the state that the agent is stopping in.
    pub async fn say_goodbye(&self) {
        let (done, waiting) = oneshot::channel();
        drop(self.0.errands.send(Errand::Goodbye(done)));
        drop(timeout(GOODBYE_PATIENCE, waiting).await);
    }
}

impl Coordinator for Gate {
    fn awaits(&self, books: &Books) -> Option<String> {
        books.journal.petitions.due().map(|_| member::A_SLOT.into())
    }

    fn instruct(&self, books: &Books) -> Option<Transition> {
        let assignment = self.known.borrow().assignment.clone()?;
        member::instruct(books, &assignment)
    }

    fn permit(&self, books: &Books, transition: &Transition) -> Result<(), String> {
        const UNCONFIRMED: &str = "the cluster to confirm this node's slot before the interrupt";
        let Known { assignment, contact } = self.known.borrow().clone();
        // The slot may have gone while we were away. Only an outage excuses not finding out.
        if *transition == Transition::Start && assignment.is_none() && contact.error.is_none() {
            return Err("the cluster to answer".into());
        }
        match member::permit(books, transition, assignment.as_deref()) {
            Leave::Given => Ok(()),
            Leave::Refused(reason) => Err(reason),
            Leave::IfConfirmed(_) if !contact.connected => Err(UNCONFIRMED.into()),
            Leave::IfConfirmed(grant) => {
                let (answer, answered) = mpsc::channel();
                drop(self.errands.send(Errand::Confirm { grant, answer }));
                answered.recv_timeout(DEADLINE).unwrap_or_else(|_| Err(UNCONFIRMED.into()))
            }
        }
    }
}

impl Slots for Gate {
    fn offers_slot(&self, books: &Books) -> bool {
        let assignment = self.known.borrow().assignment.clone();
        books.journal.is_claimed() || assignment.is_some_and(|it| it.claimable(books).is_some())
    }
}
