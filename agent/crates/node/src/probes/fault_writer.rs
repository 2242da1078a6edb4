//! Writes the fault record: as it changes, at the [`Pace`] that spares the disk, and on demand.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use nodekeeper_core::health::faults::pace::Pace;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::shared::SharedHealth;
use crate::fault_file;
use crate::host::blocking::BlockingThread;
use crate::host::clock;

/// A dead disk must not hold up a reboot or a stop.
pub(super) const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct FaultWriter {
    health: Arc<SharedHealth>,
    state_dir: PathBuf,
    /// Locked for a whole write, so that an older record cannot replace a newer one.
    thread: Mutex<BlockingThread>,
}

impl FaultWriter {
    pub fn new(health: Arc<SharedHealth>, state_dir: PathBuf) -> Self {
        Self { health, state_dir, thread: Mutex::default() }
    }

    pub async fn keep_saved(&self) {
        let mut pace = Pace::default();
        loop {
            let unsaved = self.health.unsaved_faults();
            let wait = unsaved.and_then(|urgency| pace.wait(urgency, clock::uptime()));
            let changed = self.health.faults_need_saving.notified();
            match (unsaved, wait) {
                (Some(urgency), Some(Duration::ZERO)) => {
                    pace.note_write(urgency, clock::uptime());
                    if !self.save_or_warn().await {
                        sleep(self.health.settings.interval.get()).await;
                    }
                }
                // A more urgent change may come meanwhile.
                (_, Some(wait)) => drop(timeout(wait, changed).await),
                (_, None) => changed.await,
            }
        }
    }

    pub async fn flush(&self) {
        if timeout(FLUSH_TIMEOUT, self.save_or_warn()).await.is_err() {
            tracing::warn!("cannot store the fault record: the disk does not answer");
        }
    }

    /// Returns whether the file is up to date.
    async fn save_or_warn(&self) -> bool {
        let warn = |error: &io::Error| {
            let folder = self.state_dir.display();
            tracing::warn!("cannot store the fault record in {folder}: {error}");
        };
        self.save().await.inspect_err(warn).is_ok()
    }

    async fn save(&self) -> io::Result<()> {
        let mut thread = self.thread.lock().await;
        let Some((record, urgency)) = self.health.take_unsaved_faults() else { return Ok(()) };
        let (health, state_dir) = (Arc::clone(&self.health), self.state_dir.clone());
        let save = move || {
            fault_file::save(&record, &state_dir)
                .inspect_err(|_| health.note_unsaved_faults(urgency))
        };
        thread.run(save).await
    }
}
