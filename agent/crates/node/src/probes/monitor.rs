//! Keeps the daemon's health up to date, and keeps NVML off the driver during maintenance.
//!
//! | Task | Does |
//! |---|---|
//! | `run` | makes a full pass at each interval, at a new GPU error, and on a [`Command`] |
//! | `watch_links` | reads the links again when its thread sees one change between full passes |
//! | `repeat_custom_check` | runs one custom check on its own timer |
//! | `keep_saved` | writes `hardware.json` when it is out of date |
//! | `keep_faults_saved` | writes `faults.json` |

use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use nodekeeper_core::health::faults::pace::{Pace, Urgency};
use nodekeeper_core::health::faults::record::FaultRecord;
use nodekeeper_core::health::kernel_log::excerpt::Line;
use nodekeeper_core::health::snapshot::Snapshot;
use nodekeeper_core::health::state::Pass;
use nodekeeper_core::model::time::Uptime;
use nodekeeper_core::selftest::result::Run;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{Mutex, Notify, watch};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};

use super::custom::CustomProbe;
use super::fault_writer::{FLUSH_TIMEOUT, FaultWriter};
use super::hardware_file;
use super::nic::watch::{LinkWatch, POLL_INTERVAL};
use super::prober::{self, Prober, Scope};
use super::shared::SharedHealth;
use crate::host::blocking::BlockingThread;
use crate::host::{Host, clock};

/// Longer than the prober waits for a killed NVML process to exit.
const PAUSE_TIMEOUT: Duration = Duration::from_secs(3);

enum Command {
    /// Make a full pass that starts no earlier than this.
    Probe(Uptime),
    /// Stop using NVML, then drop the sender to say so.
    Pause(mpsc::Sender<()>),
    Resume,
}

/// A handle on the probing tasks, which end when the last handle is dropped.
#[derive(Clone)]
pub struct Monitor {
    commands: UnboundedSender<Command>,
    context: Arc<Context>,
    /// `None` until the first full pass has ended.
    pub passes: watch::Receiver<Option<Arc<Pass>>>,
}

/// What the handles and the tasks share.
struct Context {
    health: Arc<SharedHealth>,
    host: Host,
    /// Locked while `hardware.json` is written, so that an older state cannot replace a newer one.
    state_dir: Mutex<PathBuf>,
    fault_writer: FaultWriter,
    is_paused: AtomicBool,
    wants_driver_free: AtomicBool,
}

impl Monitor {
    /// Nothing is probed until the first command, since a step that the last daemon started may
    /// still need the driver to be free.
    pub fn spawn(prober: Prober) -> Self {
        let (commands, inbox) = unbounded_channel();
        let context = Arc::new(Context {
            health: Arc::clone(&prober.health),
            host: prober.host.clone(),
            state_dir: Mutex::new(prober.state_dir.clone()),
            fault_writer: FaultWriter::new(Arc::clone(&prober.health), prober.state_dir.clone()),
            is_paused: AtomicBool::new(false),
            wants_driver_free: AtomicBool::new(false),
        });
        tokio::spawn(run(prober, inbox, Arc::clone(&context)));
        Self { commands, passes: context.health.passes(), context }
    }

    pub fn latest(&self) -> Option<Arc<Pass>> {
        self.passes.borrow().clone()
    }

    /// Starts a full pass, unless the latest one began at `moment` or later.
    pub fn probe_after(&self, moment: Uptime) {
        self.send(Command::Probe(moment));
    }

    /// Blocks until our NVML process has exited, or has turned out to be unkillable.
    pub fn pause_nvml(&self) {
        let (done, wait_for_done) = mpsc::channel();
        self.send(Command::Pause(done));
        let _ = wait_for_done.recv_timeout(PAUSE_TIMEOUT);
    }

    pub fn resume_nvml(&self) {
        self.send(Command::Resume);
    }

    /// While this is set, each pass lists the processes that hold the GPU driver open.
    pub fn want_driver_free(&self, wanted: bool) {
        self.context.wants_driver_free.store(wanted, Ordering::Relaxed);
    }

    /// Forgets the errors of `gpus`, which the repair request `number` has reset. A second call
    /// with the same `number` does nothing.
    pub fn note_reset(&self, number: u64, gpus: &[&str]) {
        self.context.health.note_reset(number, gpus);
    }

    /// Forgets what was learned and logged about `device`, or about every device. It probes first,
    /// so that hardware which has just been removed is not learned again from an old pass.
    pub async fn accept(&self, device: Option<&str>) -> io::Result<()> {
        let now = clock::uptime();
        self.probe_after(now);
        let is_fresh =
            |pass: &Option<Arc<Pass>>| pass.as_ref().is_some_and(|pass| pass.started >= now);
        drop(self.passes.clone().wait_for(is_fresh).await);
        self.context.health.accept(device).map_err(io::Error::other)?;
        self.flush_faults().await;
        self.context.save().await
    }

    /// Makes the failures of a self-test findings, and blocks until they are on disk.
    pub fn record_self_test(&self, run: &Run) -> io::Result<()> {
        let Context { health, state_dir, .. } = &*self.context;
        health.update(|facts| facts.self_tests.add(run));
        let state_dir = state_dir.blocking_lock();
        health.to_file().map_or(Ok(()), |file| hardware_file::save(&file, &state_dir))
    }

    /// Includes the trends, which only a daemon has. `None` before the first pass.
    pub fn snapshot(&self) -> Option<Snapshot> {
        self.latest()?;
        Some(self.context.health.snapshot())
    }

    /// An excerpt of the kernel log, as far as it has been read. `None` before the first pass.
    pub fn kernel_lines(&self) -> Option<Vec<Line>> {
        self.latest()?;
        Some(self.context.health.excerpt().lines())
    }

    /// The record is at least as new as the latest pass. `read` holds up the probes.
    pub fn read_faults<T>(&self, read: impl FnOnce(&FaultRecord) -> T) -> T {
        self.context.health.read_faults(read)
    }

    /// Writes what the fault record has not yet written. A failure is logged.
    pub async fn flush_faults(&self) {
        self.context.fault_writer.flush().await;
    }

    /// Writes the fault record, and the kernel log's errors that are not in `hardware.json` yet.
    pub async fn flush(&self) {
        self.flush_faults().await;
        let errors_changed = self.context.health.errors_need_saving.notified();
        if timeout(Duration::ZERO, errors_changed).await.is_err() {
            return;
        }
        let saved = timeout(FLUSH_TIMEOUT, self.context.save()).await;
        if let Err(error) = saved.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            tracing::warn!("cannot store the kernel log's latest errors: {error}");
        }
    }

    fn send(&self, command: Command) {
        // The receiver is gone only when the daemon is shutting down.
        drop(self.commands.send(command));
    }
}

impl Context {
    async fn save(&self) -> io::Result<()> {
        let locked = self.state_dir.lock().await;
        let Some(file) = self.health.to_file() else { return Ok(()) };
        let state_dir = locked.clone();
        spawn_blocking(move || hardware_file::save(&file, &state_dir)).await?
    }

    async fn keep_saved(self: Arc<Self>) {
        let mut pace = Pace::default();
        loop {
            // A storm in the log must not wear the disk. A new fatal fault does not wait here.
            let wait = pace.wait(Urgency::Urgent, clock::uptime()).unwrap_or_default();
            let errors_changed = async {
                sleep(wait).await;
                self.health.errors_need_saving.notified().await;
            };
            tokio::select! {
                () = self.health.needs_saving.notified() => {}
                () = errors_changed => pace.note_write(Urgency::Urgent, clock::uptime()),
            }
            if let Err(error) = self.save().await {
                tracing::warn!("cannot store the learned hardware: {error}");
                sleep(self.health.settings.interval.get()).await;
                self.health.needs_saving.notify_one();
            }
        }
    }

    async fn keep_faults_saved(self: Arc<Self>) {
        self.fault_writer.keep_saved().await;
    }

    /// Reads the links in full when one has changed, and judges them again while a drop is debounced.
    async fn watch_links(self: Arc<Self>) {
        let changed = Arc::new(Notify::new());
        while let Err(error) = self.spawn_link_watch(&changed) {
            tracing::warn!("cannot watch the links between passes: {error}");
            sleep(POLL_INTERVAL).await;
        }
        let mut reader = BlockingThread::default();
        let mut passes = self.health.passes();
        loop {
            let is_debouncing = self.health.read(|facts| !facts.trends.just_dropped.is_empty());
            tokio::select! {
                () = changed.notified() => {
                    let links = prober::read_links(&mut reader, &self.health, &self.host).await;
                    self.health.update(|facts| facts.links = links);
                }
                () = sleep(POLL_INTERVAL), if is_debouncing => self.health.refresh(),
                // A full pass may be the first to see a drop.
                Ok(()) = passes.changed(), if !is_debouncing => {}
            }
        }
    }

    /// The watch has a thread of its own, so that a poll which finds nothing wakes no other. The
    /// thread ends after `changed` is dropped.
    fn spawn_link_watch(&self, changed: &Arc<Notify>) -> io::Result<()> {
        let (health, sysfs) = (Arc::clone(&self.health), self.host.sysfs.clone());
        let changed = Arc::downgrade(changed);
        let watch_links = move || {
            let mut watch = LinkWatch::new(&sysfs);
            loop {
                watch.wait();
                let has_changed = watch.has_changed(health.read(|facts| facts.links.state_files()));
                let Some(changed) = changed.upgrade() else { return };
                if has_changed {
                    changed.notify_one();
                }
            }
        };
        thread::Builder::new().name("links".into()).spawn(watch_links).map(drop)
    }

    async fn repeat_custom_check(self: Arc<Self>, probe: Arc<CustomProbe>) {
        loop {
            sleep(probe.check.interval.get()).await;
            // A custom check may open the GPU driver, so it pauses with NVML.
            if !self.is_paused.load(Ordering::Relaxed) {
                probe.run(&self.health, &self.host).await;
            }
        }
    }

    async fn next_pass_due(&self) {
        tokio::select! {
            () = sleep(self.health.settings.interval.get()) => {}
            () = self.health.needs_gpu_probe.notified() => {}
        }
    }
}

/// Makes full passes until the last [`Monitor`] is dropped. A round is one pass and the wait after
/// it. A command that the round does not satisfy cancels it, and starts the next one at once.
async fn run(mut prober: Prober, mut inbox: UnboundedReceiver<Command>, context: Arc<Context>) {
    let mut use_nvml = match inbox.recv().await {
        Some(Command::Probe(_) | Command::Resume) => true,
        Some(Command::Pause(_done)) => false,
        None => return,
    };
    // Dropping the set, when this function returns, ends these tasks.
    let mut tasks = JoinSet::new();
    tasks.spawn(Arc::clone(&context).keep_saved());
    tasks.spawn(Arc::clone(&context).keep_faults_saved());
    tasks.spawn(Arc::clone(&context).watch_links());
    for probe in &prober.custom {
        tasks.spawn(Arc::clone(&context).repeat_custom_check(Arc::clone(probe)));
    }

    let mut is_requested = true;
    loop {
        context.is_paused.store(!use_nvml, Ordering::Relaxed);
        let scope = Scope {
            nvml: use_nvml,
            // Maintenance takes a pass that it requested as evidence, so no result may be old.
            custom_checks: use_nvml && is_requested,
            driver_holders: !use_nvml || context.wants_driver_free.load(Ordering::Relaxed),
        };
        let started = clock::uptime();
        let round = async {
            prober.pass(scope).await;
            context.next_pass_due().await;
        };
        // Cancelling a round is safe: it publishes all or nothing, and its process is killed below.
        let command = tokio::select! {
            () = round => {
                is_requested = false;
                continue;
            }
            command = next_unsatisfied(&mut inbox, started, scope) => command,
        };
        prober.release_driver().await;
        is_requested = true;
        match command {
            Some(Command::Probe(_)) => {}
            Some(Command::Pause(_done)) => use_nvml = false,
            Some(Command::Resume) => use_nvml = true,
            None => return,
        }
    }
}

/// The next command that the round which began at `started` does not already satisfy. `None` once
/// every [`Monitor`] has been dropped.
async fn next_unsatisfied(
    inbox: &mut UnboundedReceiver<Command>,
    started: Uptime,
    scope: Scope,
) -> Option<Command> {
    loop {
        match inbox.recv().await? {
            Command::Probe(moment) if moment <= started => {}
            Command::Pause(_) if !scope.nvml => {}
            Command::Resume if scope.nvml => {}
            command => return Some(command),
        }
    }
}
