//! Tells systemd that we are up, what the node's state is, and that we are still alive.

use std::time::Duration;

use nodekeeper_core::text;
use sd_notify::NotifyState;
use tokio::time::{MissedTickBehavior, interval};

use super::running_agent::RunningAgent;

fn send(state: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(state) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}

/// Reports readiness, and then each change of status, and pings the watchdog if the unit has one.
pub async fn run(mut agent: RunningAgent) {
    // Ready means that the socket answers. A faulty GPU must not fail the unit or delay the boot.
    send(&[NotifyState::Ready]);
    let watchdog = sd_notify::watchdog_enabled();
    let mut pings = interval((watchdog.unwrap_or_default() / 3).max(Duration::from_millis(1)));
    pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut shown = String::new();
    loop {
        let summary = text::printable(&agent.status().summary());
        if summary != shown {
            send(&[NotifyState::Status(&summary)]);
            shown = summary;
        }
        tokio::select! {
            () = agent.changed() => {}
            _ = pings.tick(), if watchdog.is_some() => send(&[NotifyState::Watchdog]),
        }
    }
}

pub fn stopping() {
    send(&[NotifyState::Stopping]);
}
