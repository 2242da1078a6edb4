//! Shows the engine's state to the rest of the daemon.

use std::sync::Arc;

use jiff::Timestamp;
use nodekeeper_core::job::event::Event;
use nodekeeper_core::job::journal::LocalState;
use nodekeeper_core::job::quarantine;
use nodekeeper_core::job::view::View;
use nodekeeper_core::job::wait::WaitReason;
use nodekeeper_core::model::finding::Finding;
use nodekeeper_core::text;
use tokio::sync::watch;

use super::handle::Published;

const EVENTS_KEPT: usize = 128;

pub struct Publisher {
    sender: watch::Sender<Published>,
    /// The current wait, and since when it has lasted.
    waiting: Option<(WaitReason, Timestamp)>,
}

impl Publisher {
    pub fn new() -> (Self, watch::Receiver<Published>) {
        let (sender, receiver) = watch::channel(Published::default());
        (Self { sender, waiting: None }, receiver)
    }

    pub fn waiting(&self) -> Option<&WaitReason> {
        self.waiting.as_ref().map(|(reason, _)| reason)
    }

    pub fn awaits_coordinator(&self) -> bool {
        self.sender.borrow().awaits_coordinator
    }

    /// Listeners are not woken: they hear of the event together with the state that it led to.
    pub fn add_event(&self, event: Event) {
        self.sender.send_if_modified(|published| {
            published.events.push_back(event);
            published.events.drain(..published.events.len().saturating_sub(EVENTS_KEPT));
            published.event_count += 1;
            false
        });
    }

    /// `idle_reason` is what a coordinator waits for, and is shown if the engine has no wait of its own.
    /// `has_slot` is a coordinator's word for a slot that the journal does not show.
    pub fn publish(
        &mut self,
        local: Option<&Arc<LocalState>>,
        waiting: Option<WaitReason>,
        idle_reason: Option<WaitReason>,
        has_slot: bool,
        drift: Vec<Finding>,
    ) {
        let awaits_coordinator = idle_reason.is_some();
        let idle = local.filter(|local| local.journal.is_idle());
        let waiting = waiting.or(idle_reason).or_else(|| quarantine::wait_reason(&idle?.journal));
        if self.waiting() != waiting.as_ref() {
            // The text of such a wait goes on changing, so only its start is logged.
            if let Some(reason) = waiting.as_ref().filter(|reason| reason.is_warning())
                && self.waiting().map(WaitReason::code) != Some(reason.code())
            {
                tracing::warn!("waiting for {}", text::printable(&reason.to_string()));
            }
            self.waiting = waiting.map(|reason| begin_wait(reason, local));
        }
        let mut view =
            local.map_or_else(View::of_unusable_journal, |local| View::of(&local.journal));
        view.holds_slot |= has_slot;
        if let Some((reason, since)) = &self.waiting {
            view = view.waiting(reason, Some(*since));
        }
        self.sender.send_if_modified(|published| {
            // With no wait, the journal may have changed in a way that the view does not show.
            let is_news = published.view != view || self.waiting.is_none();
            published.view = view;
            published.stuck = self.waiting().is_some_and(WaitReason::is_stuck);
            published.awaits_coordinator = awaits_coordinator;
            published.local = local.cloned();
            published.drift = drift;
            is_news
        });
    }
}

/// A job's wait dates from its last transition, so that a restart of the daemon does not reset it.
fn begin_wait(reason: WaitReason, local: Option<&Arc<LocalState>>) -> (WaitReason, Timestamp) {
    if reason.is_error() {
        tracing::error!("waiting for {reason}");
        return (reason, Timestamp::now());
    }
    let job = local.and_then(|local| local.journal.job.as_ref());
    let since = reason.since().or(job.map(|job| job.moved.wall));
    (reason, since.unwrap_or_else(Timestamp::now))
}
