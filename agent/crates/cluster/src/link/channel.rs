//! What passes between the link's task and the rest of the agent.

use std::sync::{Arc, mpsc};

use nodekeeper_core::job::wait::WaitReason;
use nodekeeper_core::model::link::Contact;
use nodekeeper_core::slot::kubernetes::Assignment;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{oneshot, watch};

/// What the task last heard from the cluster.
#[derive(Default, Clone)]
pub(super) struct Heard {
    /// `None` until the NodeState has been read once.
    pub assignment: Option<Arc<Assignment>>,
    pub contact: Contact,
}

pub(super) enum LinkRequest {
    /// Check with a live read that the node still holds this grant, cordoned and drained.
    Confirm { grant: u64, answer: mpsc::Sender<Result<(), WaitReason>> },
    /// Write the status without the usual delay, and then drop the sender.
    ReportNow(oneshot::Sender<()>),
}

#[derive(Clone)]
pub(super) struct EngineEnd {
    pub heard: watch::Receiver<Heard>,
    pub requests: UnboundedSender<LinkRequest>,
}

pub(super) struct TaskEnd {
    pub heard: watch::Sender<Heard>,
    pub requests: UnboundedReceiver<LinkRequest>,
}

pub(super) fn open() -> (EngineEnd, TaskEnd) {
    let (heard_sender, heard) = watch::channel(Heard::default());
    let (requests, request_receiver) = unbounded_channel();
    (EngineEnd { heard, requests }, TaskEnd { heard: heard_sender, requests: request_receiver })
}
