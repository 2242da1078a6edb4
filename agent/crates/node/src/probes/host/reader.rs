//! Reads one source on another thread, and keeps its last value.

use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use crate::host::{Host, blocking};

/// A read that is stuck in the kernel cannot be cancelled. No other is started until it returns, and
/// only the first pass waits for it, so it costs one thread and one timeout.
#[derive(Default)]
pub struct Reader<T> {
    /// The result of the last read that worked.
    pub value: T,
    /// Why `value` is out of date.
    pub trouble: Option<Trouble>,
    started: Option<Instant>,
    running: Option<oneshot::Receiver<anyhow::Result<T>>>,
}

#[derive(Clone)]
pub enum Trouble {
    Failed(String),
    /// For this long so far.
    Stalled(Duration),
}

impl<T: Send + 'static> Reader<T> {
    /// Whether the last read began at least `period` ago, or did not work.
    pub fn is_due(&self, period: Duration) -> bool {
        self.trouble.is_some() || self.started.is_none_or(|started| started.elapsed() >= period)
    }

    /// Does nothing while an earlier read is still running. The result of one that has ended since
    /// the last pass is out of date, and is dropped.
    pub fn start(
        &mut self,
        host: &Host,
        read: impl FnOnce(&Host) -> anyhow::Result<T> + Send + 'static,
    ) {
        let is_reading = self.running.as_ref().is_some_and(oneshot::Receiver::is_empty);
        if !is_reading {
            let host = host.clone();
            self.started = Some(Instant::now());
            self.running = Some(blocking::spawn(move || read(&host)));
        }
    }

    /// Waits for the running read, until `timeout` after its start. Dropping the future is safe.
    pub async fn finish(&mut self, timeout: Duration) {
        let (Some(running), Some(started)) = (&mut self.running, self.started) else { return };
        let deadline = started.checked_add(timeout).unwrap_or(started);
        let Ok(result) = timeout_at(deadline, running).await else {
            self.trouble = Some(Trouble::Stalled(started.elapsed()));
            return;
        };
        self.running = None;
        match result.unwrap_or_else(|error| Err(error.into())) {
            Ok(value) => (self.value, self.trouble) = (value, None),
            Err(error) => self.trouble = Some(Trouble::Failed(format!("{error:#}"))),
        }
    }
}
