//! Membership of a Kubernetes cluster.
//!
//! [`member`] and [`report`] decide. The [`link`] task does all the talking, and the engine's thread
//! consults it through the [`Gate`].

pub mod agent;
pub mod api;
pub mod settings;
pub mod task;

use std::sync::{Arc, mpsc};
use std::time::Duration;

use self::agent::LocalAgent;
use self::settings::Kubernetes;
use nodekeeper_core::job::journal::LocalState;
use nodekeeper_core::job::transition::Transition;
use nodekeeper_core::slot::coordinator::{Coordinator, Slots};
use nodekeeper_core::slot::kubernetes::{self, Assignment, Leave};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

use crate::client::DEADLINE;

/// A host that is shutting down will not wait, and nothing depends on the last word.
const GOODBYE_PATIENCE: Duration = Duration::from_secs(2);

/// Neither connected nor with an error, the agent is still making its first attempt.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contact {
    pub connected: bool,
    pub error: Option<String>,
}

#[derive(Default, Clone, PartialEq)]
pub struct Known {
    assignment: Option<Arc<Assignment>>,
    contact: Contact,
}

pub enum Errand {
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
    link: task::Parts,
}

pub struct Options {
    pub settings: Kubernetes,
    pub node_name: String,
    pub is_maintenance_enabled: bool,
    /// The agent drains the node in Slurm before it claims a grant.
    pub drains_itself: bool,
}

pub fn join(options: Options) -> (Gate, Joining) {
    let (publisher, known) = watch::channel(Known::default());
    let (errands, inbox) = unbounded_channel();
    let gate = Gate { known, errands };
    let link = task::Parts { options, publisher, inbox };
    (gate.clone(), Joining { gate, link })
}

impl Joining {
    pub fn start(self, agent: impl LocalAgent) -> Membership {
        tokio::spawn(task::run(self.link, agent));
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
    fn awaits(&self, local: &LocalState) -> Option<String> {
        local.journal.petitions.due().map(|_| kubernetes::A_SLOT.into())
    }

    fn instruct(&self, local: &LocalState) -> Option<Transition> {
        let assignment = self.known.borrow().assignment.clone()?;
        kubernetes::instruct(local, &assignment)
    }

    fn permit(&self, local: &LocalState, transition: &Transition) -> Result<(), String> {
        const UNCONFIRMED: &str = "the cluster to confirm this node's slot before the interrupt";
        let Known { assignment, contact } = self.known.borrow().clone();
        // The slot may have gone while we were away. Only an outage excuses not finding out.
        if *transition == Transition::Start && assignment.is_none() && contact.error.is_none() {
            return Err("the cluster to answer".into());
        }
        match kubernetes::permit(local, transition, assignment.as_deref()) {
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
    fn offers_slot(&self, local: &LocalState) -> bool {
        let assignment = self.known.borrow().assignment.clone();
        local.journal.is_claimed() || assignment.is_some_and(|it| it.claimable(local).is_some())
    }
}
