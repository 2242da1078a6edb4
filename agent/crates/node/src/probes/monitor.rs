//! Keeps the board up to date: full passes, links, custom checks and the stored memory. It also
//! keeps NVML away from maintenance.

use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use nodekeeper_core::health::custom;
use nodekeeper_core::health::facts::Facts;
use nodekeeper_core::health::snapshot::Snapshot;
use nodekeeper_core::model::time::Uptime;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{Mutex, watch};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::sleep;

use super::board::{Board, Pass};
use super::prober::{self, Patient, Prober, Scope};
use super::{learned, nic};
use crate::host::{Host, clock};

/// Longer than the prober waits for a killed NVML process.
const PAUSE_PATIENCE: Duration = Duration::from_secs(3);
const LINK_INTERVAL: Duration = Duration::from_secs(2);

enum Order {
    /// Make a full pass that starts no earlier than this.
    Probe(Uptime),
    /// Stop using NVML, then drop the sender.
    Pause(mpsc::Sender<()>),
    Resume,
}

/// A handle on the probing tasks, which end when the last handle is dropped.
#[derive(Clone)]
pub struct Monitor {
    orders: UnboundedSender<Order>,
    shared: Arc<Shared>,
    pub passes: watch::Receiver<Option<Arc<Pass>>>,
}

struct Shared {
    board: Arc<Board>,
    host: Host,
    /// Locked while the memory is being written.
    state_dir: Mutex<PathBuf>,
    is_paused: AtomicBool,
    is_driver_wanted: AtomicBool,
}

impl Monitor {
    /// Nothing is probed until the first order, as a step of the last daemon may still be running.
    pub fn spawn(prober: Prober) -> Self {
        let (orders, inbox) = unbounded_channel();
        let shared = Arc::new(Shared {
            board: Arc::clone(&prober.board),
            host: prober.host.clone(),
            state_dir: Mutex::new(prober.state_dir.clone()),
            is_paused: AtomicBool::new(false),
            is_driver_wanted: AtomicBool::new(false),
        });
        tokio::spawn(run(prober, inbox, Arc::clone(&shared)));
        Self { orders, passes: shared.board.passes(), shared }
    }

    pub fn latest(&self) -> Option<Arc<Pass>> {
        self.passes.borrow().clone()
    }

    pub fn probe_after(&self, moment: Uptime) {
        drop(self.orders.send(Order::Probe(moment)));
    }

    /// Blocks until no NVML process of ours is left that can be killed.
    pub fn pause_nvml(&self) {
        let (done, waiting) = mpsc::channel();
        drop(self.orders.send(Order::Pause(done)));
        let _ = waiting.recv_timeout(PAUSE_PATIENCE);
    }

    pub fn resume_nvml(&self) {
        drop(self.orders.send(Order::Resume));
    }

    /// While this is set, each pass names the processes that hold the GPU driver open.
    pub fn want_driver_free(&self, wanted: bool) {
        self.shared.is_driver_wanted.store(wanted, Ordering::Relaxed);
    }

    /// It may be called again with the same `number`, and then forgets nothing more.
    pub fn note_reset(&self, number: u64, gpus: &[&str]) {
        self.shared.board.note_reset(number, gpus);
    }

    /// Looks again, then forgets what was learned and logged of `device`, or of every device.
    pub async fn accept(&self, device: Option<&str>) -> io::Result<()> {
        let now = clock::uptime();
        self.probe_after(now);
        drop(
            self.passes
                .clone()
                .wait_for(|pass| pass.as_ref().is_some_and(|it| it.started >= now))
                .await,
        );
        if !self.shared.board.accept(device) {
            return Err(io::Error::other(format!(
                "no device is known as `{}`",
                device.unwrap_or_default()
            )));
        }
        self.shared.save().await
    }

    /// With the trends that only a daemon has. `None` before the first pass.
    pub fn snapshot(&self) -> Option<Snapshot> {
        let board = &self.shared.board;
        self.latest().map(|_| Snapshot::new(board.read(Facts::clone), board.settings.clone()))
    }
}

impl Shared {
    async fn save(&self) -> io::Result<()> {
        let state_dir = self.state_dir.lock().await;
        let (Some(memory), folder) = (self.board.memory(), state_dir.clone()) else {
            return Ok(());
        };
        spawn_blocking(move || learned::save(&memory, &folder)).await?
    }

    async fn keep_saved(self: Arc<Self>) {
        loop {
            self.board.unsaved.notified().await;
            if let Err(error) = self.save().await {
                tracing::warn!("cannot store the learned hardware: {error}");
                sleep(self.board.settings.interval.get()).await;
                self.board.unsaved.notify_one();
            }
        }
    }

    /// Reads one file for each link, and everything else only when one of those has changed.
    async fn watch_links(self: Arc<Self>) {
        let (mut reader, deadline) = (Patient::default(), self.board.settings.timeout.get());
        loop {
            sleep(LINK_INTERVAL).await;
            let (states, is_debouncing) =
                self.board.read(|it| (it.links.states(), !it.trends.just_dropped.is_empty()));
            if reader.read(deadline, move || nic::have_changed(&states)).await == Some(true) {
                let links = prober::read_links(&mut reader, &self.board, &self.host).await;
                self.board.update(|facts| facts.links = links);
            } else if is_debouncing {
                self.board.update(|_| ());
            }
        }
    }

    async fn repeat(self: Arc<Self>, check: Arc<Mutex<custom::Check>>) {
        let interval = check.lock().await.interval.get();
        loop {
            sleep(interval).await;
            // It may well open the GPU driver.
            if !self.is_paused.load(Ordering::Relaxed) {
                prober::run_custom(&check, &self.board, &self.host).await;
            }
        }
    }
}

async fn run(mut prober: Prober, mut inbox: UnboundedReceiver<Order>, shared: Arc<Shared>) {
    let Some(first) = inbox.recv().await else { return };
    let mut use_nvml = !matches!(first, Order::Pause(_));
    drop(first);
    let mut helpers = JoinSet::new();
    helpers.spawn(Arc::clone(&shared).keep_saved());
    helpers.spawn(Arc::clone(&shared).watch_links());
    for check in &prober.custom {
        helpers.spawn(Arc::clone(&shared).repeat(Arc::clone(check)));
    }
    // A pass that maintenance asked for is evidence, and must not rest on old custom results.
    let mut was_ordered = true;
    loop {
        shared.is_paused.store(!use_nvml, Ordering::Relaxed);
        let driver_holders = !use_nvml || shared.is_driver_wanted.load(Ordering::Relaxed);
        let scope =
            Scope { nvml: use_nvml, custom_checks: use_nvml && was_ordered, driver_holders };
        let started = clock::uptime();
        let round = async {
            prober.pass(scope).await;
            tokio::select! {
                () = sleep(shared.board.settings.interval.get()) => {}
                () = shared.board.alarm.notified() => {}
            }
        };
        // Cancelling a round is safe: it publishes all or nothing, and its process is killed below.
        let order = tokio::select! {
            () = round => {
                was_ordered = false;
                continue;
            }
            order = overriding(&mut inbox, started, use_nvml) => order,
        };
        prober.release_driver().await;
        was_ordered = true;
        match order {
            Some(Order::Probe(_)) => {}
            Some(Order::Pause(_done)) => use_nvml = false,
            Some(Order::Resume) => use_nvml = true,
            None => return,
        }
    }
}

/// The next order that the round under way does not already satisfy.
async fn overriding(
    inbox: &mut UnboundedReceiver<Order>,
    started: Uptime,
    use_nvml: bool,
) -> Option<Order> {
    loop {
        match inbox.recv().await? {
            Order::Probe(moment) if moment <= started => {}
            Order::Pause(_) if !use_nvml => {}
            Order::Resume if use_nvml => {}
            order => return Some(order),
        }
    }
}
