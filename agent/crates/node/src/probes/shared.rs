//! The health state that all probes share. Each change to it is evaluated and published at once.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nodekeeper_core::health::facts::Facts;
use nodekeeper_core::health::faults::pace::Urgency;
use nodekeeper_core::health::faults::record::FaultRecord;
use nodekeeper_core::health::faults::recorder::Recorder;
use nodekeeper_core::health::hardware_file::HardwareFile;
use nodekeeper_core::health::kernel_log::batch::Batch;
use nodekeeper_core::health::kernel_log::excerpt::Excerpt;
use nodekeeper_core::health::settings::HealthSettings;
use nodekeeper_core::health::snapshot::Snapshot;
use nodekeeper_core::health::state::{HealthState, Pass, UnknownDevice};
use nodekeeper_core::model::finding::Verdict;
use nodekeeper_core::model::time::{BootId, Uptime};
use tokio::sync::{Notify, watch};

use crate::fault_file::Loaded;
use crate::host::clock;

pub struct SharedHealth {
    pub settings: HealthSettings,
    boot: Option<BootId>,
    state: Mutex<HealthState>,
    excerpt: Mutex<Excerpt>,
    publisher: watch::Sender<Option<Arc<Pass>>>,
    /// Notified when `hardware.json` is out of date.
    pub needs_saving: Notify,
    /// The same, where only the kernel log's errors have changed.
    pub errors_need_saving: Notify,
    /// Notified when the fault record has a change that is worth a write.
    pub faults_need_saving: Notify,
    /// See [`Loaded::is_read_only`].
    is_fault_file_read_only: bool,
    /// Notified when the kernel has logged a new kind of GPU error.
    pub needs_gpu_probe: Notify,
}

impl SharedHealth {
    /// `stored` is `hardware.json`, or why it could not be read.
    pub(super) fn new(
        settings: HealthSettings,
        boot: Option<BootId>,
        stored: Result<HardwareFile, String>,
        faults: Loaded,
    ) -> Self {
        let mut state = HealthState::new(&settings, stored);
        state.faults = Recorder::new(faults.record, boot.clone());
        state.facts.fault_record_problem = faults.problem;
        Self {
            state: Mutex::new(state),
            settings,
            boot,
            excerpt: Mutex::new(Excerpt::for_daemon()),
            publisher: watch::Sender::new(None),
            needs_saving: Notify::new(),
            errors_need_saving: Notify::new(),
            faults_need_saving: Notify::new(),
            is_fault_file_read_only: faults.is_read_only,
            needs_gpu_probe: Notify::new(),
        }
    }

    pub fn passes(&self) -> watch::Receiver<Option<Arc<Pass>>> {
        self.publisher.subscribe()
    }

    /// `None` until the first full pass has ended.
    pub fn verdict(&self) -> Option<Verdict> {
        self.publisher.borrow().as_ref().map(|pass| pass.health.verdict)
    }

    pub fn read<T>(&self, read: impl FnOnce(&Facts) -> T) -> T {
        read(&self.lock().facts)
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot::new(self.read(Facts::clone), self.settings.clone())
    }

    /// The kernel's lines for evidence. They are kept as they are read, since a storm may overwrite
    /// them in the kernel's own buffer.
    pub fn excerpt(&self) -> MutexGuard<'_, Excerpt> {
        self.excerpt.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// See [`HealthState::to_file`].
    pub fn to_file(&self) -> Option<HardwareFile> {
        self.lock().to_file(self.boot.clone())
    }

    pub fn read_faults<T>(&self, read: impl FnOnce(&FaultRecord) -> T) -> T {
        read(self.lock().faults.record())
    }

    /// See [`Recorder::unsaved`]. `None` too if the file must not be replaced.
    pub fn unsaved_faults(&self) -> Option<Urgency> {
        if self.is_fault_file_read_only { None } else { self.lock().faults.unsaved() }
    }

    /// The record, if it is to be written. See [`Recorder::take_unsaved`].
    pub fn take_unsaved_faults(&self) -> Option<(FaultRecord, Urgency)> {
        self.unsaved_faults()?;
        let faults = &mut self.lock().faults;
        faults.take_unsaved().map(|urgency| (faults.record().clone(), urgency))
    }

    pub fn note_unsaved_faults(&self, urgency: Urgency) {
        self.lock().faults.note_unsaved(urgency);
        self.faults_need_saving.notify_one();
    }

    /// Evaluates the same facts again, for findings that depend on how much time has passed.
    pub fn refresh(&self) {
        self.publish(&mut self.lock());
    }

    pub fn update(&self, change: impl FnOnce(&mut Facts)) {
        let mut state = self.lock();
        change(&mut state.facts);
        self.publish(&mut state);
    }

    /// Stores the readings of a full pass that began at `started`.
    pub fn complete_pass(&self, started: Uptime, store: impl FnOnce(&mut Facts)) {
        let mut state = self.lock();
        store(&mut state.facts);
        state.complete_pass(started);
        self.publish(&mut state);
    }

    pub fn add_log_records(&self, batch: Batch) {
        let mut state = self.lock();
        let effects = state.facts.kernel_log.add(batch, &self.settings);
        if effects.needs_refresh {
            self.publish(&mut state);
        }
        if effects.needs_saving {
            self.errors_need_saving.notify_one();
        }
        if effects.needs_gpu_probe {
            self.needs_gpu_probe.notify_one();
        }
    }

    /// See [`HealthState::accept`]. The caller saves the result.
    pub fn accept(&self, name: Option<&str>) -> Result<(), UnknownDevice> {
        let mut state = self.lock();
        state.accept(name)?;
        // A record that was moved aside is past news, unlike one that is still in the way.
        if name.is_none() && !self.is_fault_file_read_only {
            state.facts.fault_record_problem = None;
        }
        self.publish(&mut state);
        Ok(())
    }

    /// See [`HealthState::note_reset`].
    pub fn note_reset(&self, number: u64, gpus: &[&str]) {
        let mut state = self.lock();
        if state.note_reset(number, gpus) {
            self.needs_saving.notify_one();
            self.publish(&mut state);
        }
    }

    fn lock(&self) -> MutexGuard<'_, HealthState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs under the lock, so that passes are published in the order of their changes.
    fn publish(&self, state: &mut HealthState) {
        let Some(refreshed) = state.refresh(&self.settings, clock::now()) else { return };
        if state.faults.unsaved() > Some(Urgency::AtStop) {
            self.faults_need_saving.notify_one();
        }
        if refreshed.needs_saving {
            self.needs_saving.notify_one();
        }
        self.publisher.send_replace(Some(Arc::new(refreshed.pass)));
    }
}
