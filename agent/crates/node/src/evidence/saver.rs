//! Gathers and writes one piece of evidence, within a time limit.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use nodekeeper_core::evidence::{Evidence, Label, Occasion, Subject};
use nodekeeper_core::health::kernel_log::excerpt::{Excerpt, Line};
use nodekeeper_core::health::settings::HealthSettings;
use nodekeeper_core::health::snapshot::Snapshot;
use nodekeeper_core::model::finding::Finding;
use nodekeeper_core::text::brief;

use super::folder::Folder;
use crate::host::blocking::BlockingThread;
use crate::host::{Host, clock};
use crate::probes::kernel_log;

/// A repair must not wait for ever on a disk that hangs.
pub(super) const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Saver {
    folder: Folder,
    host: Host,
    settings: HealthSettings,
    thread: BlockingThread,
}

impl Saver {
    pub fn new(state_dir: &Path, host: &Host, settings: &HealthSettings) -> Self {
        Self {
            folder: Folder::of(state_dir),
            host: host.clone(),
            settings: settings.clone(),
            thread: BlockingThread::default(),
        }
    }

    /// Saves evidence for a reset that an operator has asked for.
    pub async fn before_manual_reset(mut self, readings: Snapshot) -> anyhow::Result<()> {
        let evaluation = readings.evaluate();
        let mut subject = Subject::default();
        subject.add(&evaluation.health.findings, &evaluation.logged_faults);
        self.save(Occasion::BeforeReset, subject, None, Some(readings)).await
    }

    /// Without `kernel_lines`, the kernel log is read for them.
    pub(super) async fn save(
        &mut self,
        occasion: Occasion,
        subject: Subject,
        kernel_lines: Option<Vec<Line>>,
        readings: Option<Snapshot>,
    ) -> anyhow::Result<()> {
        let (folder, host, settings) =
            (self.folder.clone(), self.host.clone(), self.settings.clone());
        let save = move || {
            let label =
                Label { at: clock::now().wall, boot_id: host.boot_id()?, occasion, subject };
            // If the log cannot be read, the readings say so, and are still worth saving.
            let read_log = || kernel_log::read_once(&host, &settings, Excerpt::for_daemon()).ok();
            let kernel_lines = kernel_lines.or_else(read_log).unwrap_or_default();
            folder.add(Evidence { label, kernel_lines, readings })
        };
        let saved = self.thread.run_within(TIMEOUT, save).await;
        saved
            .with_context(|| format!("the disk did not answer within {}", brief(TIMEOUT)))
            .flatten()
            .with_context(|| format!("no evidence was saved {occasion}"))
    }

    /// The faults in the latest evidence, if that is from this boot.
    pub(super) async fn saved_faults(&mut self) -> Vec<Finding> {
        let (folder, host) = (self.folder.clone(), self.host.clone());
        let read = move || {
            let label = folder.latest_label()?;
            (label.boot_id == host.boot_id().ok()?).then_some(label.subject.faults)
        };
        self.thread.run_within(TIMEOUT, read).await.flatten().unwrap_or_default()
    }
}
