//! Tells systemd that we are up, what the node's state is, and that we are still alive.

use std::time::Duration;

use nodekeeper_core::text;
use sd_notify::NotifyState;
use tokio::time::{MissedTickBehavior, interval};

use super::Node;

fn send(state: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(state) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}

pub async fn keep_informed(mut node: Node) {
    // Ready means that the socket answers. A sick GPU must not fail the unit or hold up the boot.
    send(&[NotifyState::Ready]);
    let watchdog = sd_notify::watchdog_enabled();
    let mut pings = interval((watchdog.unwrap_or_default() / 3).max(Duration::from_millis(1)));
    pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut shown = String::new();
    loop {
        let summary = text::printable(&node.status().summary());
        if summary != shown {
            send(&[NotifyState::Status(&summary)]);
            shown = summary;
        }
        tokio::select! {
            () = node.changed() => {}
            _ = pings.tick(), if watchdog.is_some() => send(&[NotifyState::Watchdog]),
        }
    }
}

pub fn stopping() {
    send(&[NotifyState::Stopping]);
}
