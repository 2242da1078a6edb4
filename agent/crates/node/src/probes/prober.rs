//! One full pass over the hardware. Every read has a deadline.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use nodekeeper_core::health::facts::Facts;
use nodekeeper_core::health::judge::judge;
use nodekeeper_core::health::settings::HealthSettings;
use nodekeeper_core::health::snapshot::Snapshot;
use nodekeeper_core::health::unreadable::Unreadable;
use nodekeeper_core::health::{custom, nic};
use nodekeeper_core::model::finding::Action;
use tokio::sync::{Mutex, oneshot};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::timeout;

use super::board::Board;
use super::gpu::child::Runner;
use super::gpu::{bus, holders, library};
use super::{kernel_log, learned, machine};
use crate::host::{Host, clock};

/// Runs reads that can stick in the kernel. While one is stuck, no second thread joins it there.
#[derive(Default)]
pub struct Patient(Option<JoinHandle<()>>);

impl Patient {
    pub async fn read<T: Send + 'static>(
        &mut self,
        deadline: Duration,
        read: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let attempt = async {
            if let Some(earlier) = &mut self.0 {
                drop(earlier.await);
            }
            let (sender, answer) = oneshot::channel();
            self.0 = Some(spawn_blocking(move || drop(sender.send(read()))));
            answer.await.ok()
        };
        timeout(deadline, attempt).await.ok().flatten()
    }
}

/// What a pass includes.
#[derive(Clone, Copy)]
pub struct Scope {
    pub nvml: bool,
    /// Besides running on their own timers.
    pub custom_checks: bool,
    pub driver_holders: bool,
}

pub struct Prober {
    pub board: Arc<Board>,
    pub host: Host,
    pub state_dir: PathBuf,
    /// Each is locked while it runs.
    pub custom: Vec<Arc<Mutex<custom::Check>>>,
    nvml: Runner,
    log_reader: kernel_log::Reader,
    readers: [Patient; 4],
}

impl Prober {
    pub fn new(settings: &HealthSettings, host: &Host, state_dir: &Path) -> Self {
        let boot = host.boot_id().ok();
        let memory = learned::load(state_dir, boot.as_ref());
        Self {
            board: Arc::new(Board::new(settings.clone(), boot, memory)),
            host: host.clone(),
            state_dir: state_dir.to_owned(),
            custom: settings
                .custom
                .iter()
                .map(|check| Arc::new(Mutex::new(check.clone())))
                .collect(),
            nvml: Runner::new(Self::lock_file(state_dir)),
            log_reader: kernel_log::Reader::default(),
            readers: Default::default(),
        }
    }

    /// Every agent that can open this file takes turns at NVML.
    pub fn lock_file(state_dir: &Path) -> PathBuf {
        state_dir.join("nvml.lock")
    }

    /// Looks once, and stores nothing.
    pub async fn snapshot(mut self, use_nvml: bool) -> Snapshot {
        self.pass(Scope { nvml: use_nvml, custom_checks: use_nvml, driver_holders: !use_nvml })
            .await;
        Snapshot::new(self.board.read(Facts::clone), self.board.settings.clone())
    }

    /// If the caller drops this future, it must call [`Self::release_driver`].
    pub async fn pass(&mut self, scope: Scope) {
        let started = clock::uptime();
        let Self {
            board,
            host,
            state_dir,
            custom,
            nvml,
            log_reader,
            readers: [bus, links, machine, holders],
        } = self;
        let (settings, deadline) = (&board.settings, board.settings.timeout.get());
        let read_nvml = async {
            let libraries = library::candidates(settings.nvml_library.as_deref(), &host.root);
            if scope.nvml { Some(nvml.read(&libraries, deadline).await) } else { None }
        };
        let checks = custom
            .iter()
            .filter(|_| scope.custom_checks)
            .map(|check| run_custom(check, board, host));
        let (nvml, (), _) =
            tokio::join!(read_nvml, log_reader.catch_up(board, host), join_all(checks));

        // These come last, so that a slow NVML cannot make them older than what was polled meanwhile.
        let (for_bus, for_machine, state_dir) =
            (host.sysfs.clone(), host.sysfs.clone(), state_dir.clone());
        let (bus, links, machine) = tokio::join!(
            bus.read(deadline, move || bus::read(&for_bus)),
            read_links(links, board, host),
            machine.read(deadline, move || machine::read(&for_machine, &state_dir)),
        );
        let mut facts = board.read(Facts::clone);
        facts.settling = host.since_boot().is_some_and(|up| up < settings.settle_after_boot);
        facts.gpu.bus = bus.unwrap_or_else(|| nodekeeper_core::health::gpu::bus::Facts {
            gpus: Vec::new(),
            unreadable: stuck(host),
        });
        facts.gpu.nvml = nvml.or(facts.gpu.nvml);
        facts.gpu.paused = !scope.nvml;
        facts.gpu.holders.clear();
        let needs_reset =
            || judge(&facts, settings).0.findings.iter().any(|it| it.action == Action::ResetGpu);
        if scope.driver_holders || needs_reset() {
            let procfs = host.procfs.clone();
            facts.gpu.holders =
                holders.read(deadline, move || holders::find(&procfs)).await.unwrap_or_default();
        }
        board.complete_pass(started, |all| {
            (all.settling, all.gpu, all.links) = (facts.settling, facts.gpu, links);
            all.machine = machine.unwrap_or(facts.machine);
        });
    }

    pub async fn release_driver(&mut self) {
        self.nvml.stop().await;
    }
}

pub async fn run_custom(check: &Mutex<custom::Check>, board: &Board, host: &Host) {
    let check = check.lock().await;
    let outcome = super::custom::run(&check, host).await;
    board.update(|facts| facts.custom.insert(check.name.to_string(), outcome));
}

pub async fn read_links(reader: &mut Patient, board: &Board, host: &Host) -> nic::Facts {
    let (owned, named, before) = (
        host.clone(),
        board.settings.named_nics(),
        board.read(|it| (it.links.clone(), it.learned.clone())),
    );
    let links = reader
        .read(board.settings.timeout.get(), move || {
            super::nic::read(&owned, &named, &before.0, &before.1)
        })
        .await;
    links.unwrap_or_else(|| {
        let links = nic::Links { unreadable: stuck(host), links: Vec::new() };
        nic::Facts { rdma: links.clone(), net: links, ..nic::Facts::default() }
    })
}

fn stuck(host: &Host) -> Vec<Unreadable> {
    vec![Unreadable::new(&host.sysfs, "a read did not return")]
}
