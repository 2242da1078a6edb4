//! Tells systemd that we are up, what the node's state is, and that we are still alive.

use std::io;
use std::time::Duration;

use nodekeeper_core::text;
use sd_notify::{NotifyState, notify};
use tokio::task::spawn_blocking;
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::running_agent::RunningAgent;

const STOPPING_TIMEOUT: Duration = Duration::from_secs(1);

/// Sends from another thread, since the socket blocks while systemd is not reading it.
async fn send(notify: impl FnOnce() -> io::Result<()> + Send + 'static) {
    if let Ok(Err(error)) = spawn_blocking(notify).await {
        tracing::warn!("cannot notify systemd: {error}");
    }
}

/// Reports readiness, and then each change of status, and pings the watchdog if the unit has one.
pub async fn run(mut agent: RunningAgent) {
    if std::env::var_os("NOTIFY_SOCKET").is_none() {
        return;
    }
    // Ready means that the socket answers. A faulty GPU must not fail the unit or delay the boot.
    send(|| notify(&[NotifyState::Ready])).await;
    let watchdog = sd_notify::watchdog_enabled();
    let mut pings = interval((watchdog.unwrap_or_default() / 3).max(Duration::from_millis(1)));
    pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut shown = String::new();
    loop {
        let summary = text::printable(&agent.status().summary());
        if summary != shown {
            shown.clone_from(&summary);
            send(move || notify(&[NotifyState::Status(&summary)])).await;
        }
        tokio::select! {
            () = agent.changed() => {}
            _ = pings.tick(), if watchdog.is_some() => send(|| notify(&[NotifyState::Watchdog])).await,
        }
    }
}

pub async fn stopping() {
    drop(timeout(STOPPING_TIMEOUT, send(|| notify(&[NotifyState::Stopping]))).await);
}
