//! Makes one full pass over the hardware. Every read has a timeout.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use nodekeeper_core::health::amd::facts::AmdFacts;
use nodekeeper_core::health::evaluate::evaluate;
use nodekeeper_core::health::facts::Facts;
use nodekeeper_core::health::gpu::bus::BusFacts;
use nodekeeper_core::health::gpu::fabric_facts::FabricFacts;
use nodekeeper_core::health::gpu::fault::NvmlFault;
use nodekeeper_core::health::nic::facts::{LinkClass, LinkFacts};
use nodekeeper_core::health::pcie::facts::PcieFacts;
use nodekeeper_core::health::settings::HealthSettings;
use nodekeeper_core::health::snapshot::Snapshot;
use nodekeeper_core::health::unreadable::Unreadable;
use nodekeeper_core::model::finding::{Action, Verdict};
use nodekeeper_core::model::time::Uptime;

use super::custom::CustomProbe;
use super::fabric::FabricProbe;
use super::gpu::probe::NvmlProbe;
use super::gpu::{bus, holders};
use super::host::HostProbe;
use super::kernel_log::LogFollower;
use super::shared::SharedHealth;
use super::{amd, hardware_file, machine, nic, pcie};
use crate::fault_file;
use crate::host::blocking::BlockingThread;
use crate::host::{Host, clock};

/// The optional parts of a pass.
#[derive(Clone, Copy)]
pub(super) struct Scope {
    pub nvml: bool,
    /// Run the custom checks, which in the daemon also have timers of their own.
    pub custom_checks: bool,
    /// List the processes that hold the GPU driver open, even if no GPU needs a reset.
    pub driver_holders: bool,
}

pub struct Prober {
    pub(super) health: Arc<SharedHealth>,
    pub(super) host: Host,
    pub(super) state_dir: PathBuf,
    pub(super) custom: Vec<Arc<CustomProbe>>,
    nvml: NvmlProbe,
    kernel_log: LogFollower,
    readers: Readers,
    /// When NVML last found no driver.
    driver_absent_at: Option<Uptime>,
}

/// One reader for each source, so that a stuck one does not hold up the others.
#[derive(Default)]
struct Readers {
    host: HostProbe,
    bus: BlockingThread,
    amd: BlockingThread,
    pcie: BlockingThread,
    fabric: FabricProbe,
    links: BlockingThread,
    machine: BlockingThread,
    holders: BlockingThread,
}

impl Prober {
    /// A prober that only reads the state folder.
    pub fn new(settings: &HealthSettings, host: &Host, state_dir: &Path) -> Self {
        Self::open(settings, host, state_dir, false)
    }

    /// A prober for the process that holds the state folder's lock.
    pub fn for_owner(settings: &HealthSettings, host: &Host, state_dir: &Path) -> Self {
        Self::open(settings, host, state_dir, true)
    }

    fn open(settings: &HealthSettings, host: &Host, state_dir: &Path, is_owner: bool) -> Self {
        let boot = host.boot_id().ok();
        let stored = hardware_file::load(state_dir, boot.as_ref());
        let faults = fault_file::load(state_dir, boot.as_ref(), is_owner);
        if is_owner && let Some(problem) = &faults.problem {
            tracing::warn!("{problem}");
        }
        Self {
            health: Arc::new(SharedHealth::new(settings.clone(), boot, stored, faults)),
            host: host.clone(),
            state_dir: state_dir.to_owned(),
            custom: settings.custom.iter().cloned().map(CustomProbe::new).map(Arc::new).collect(),
            nvml: NvmlProbe::new(Self::lock_file(state_dir)),
            kernel_log: LogFollower::default(),
            readers: Readers::default(),
            driver_absent_at: None,
        }
    }

    /// The lock by which the daemon and `agent check` take turns at NVML.
    pub fn lock_file(state_dir: &Path) -> PathBuf {
        state_dir.join("nvml.lock")
    }

    /// Makes a single pass, and leaves nothing on disk.
    pub async fn snapshot(mut self, use_nvml: bool) -> Snapshot {
        let scope = Scope { nvml: use_nvml, custom_checks: use_nvml, driver_holders: !use_nvml };
        self.pass(scope).await;
        self.health.snapshot()
    }

    /// Reads everything in `scope`, and publishes the GPUs, links and machine together.
    ///
    /// A caller that drops this future must call [`Self::release_driver`].
    pub(super) async fn pass(&mut self, scope: Scope) {
        let started = clock::uptime();
        let Self { health, host, state_dir, custom, nvml, kernel_log, readers, driver_absent_at } =
            self;
        let settings = &health.settings;
        let timeout = settings.timeout.get();

        // The log comes first, since NVML's answer can only overrule the records from before it.
        let logged_before_nvml = kernel_log.catch_up(health, host).await;
        let read_nvml =
            async { if scope.nvml { Some(nvml.read(settings, host).await) } else { None } };
        let run_custom_checks = async {
            if scope.custom_checks {
                join_all(custom.iter().map(|probe| probe.run(health, host))).await;
            }
        };
        let (nvml, ()) = tokio::join!(read_nvml, run_custom_checks);

        // Sysfs is read after NVML, which can be slow. Read earlier, it could overwrite a newer
        // link state that the monitor has polled in the meantime.
        let read_bus = {
            let sysfs = host.sysfs.clone();
            move || bus::read(&sysfs)
        };
        let read_machine = {
            let sysfs = host.sysfs.clone();
            let state_dir = state_dir.clone();
            move || machine::read(&sysfs, &state_dir)
        };
        let (bus, links, machine, host_facts) = tokio::join!(
            readers.bus.run_within(timeout, read_bus),
            read_links(&mut readers.links, health, host),
            readers.machine.run_within(timeout, read_machine),
            readers.host.read(settings, host, state_dir),
        );

        // The GPUs are evaluated on a copy first, to see whether the driver's holders matter.
        let mut draft = health.read(Facts::clone);
        draft.settling = host.since_boot().is_some_and(|up| up < settings.settle_after_boot);
        draft.gpu.bus =
            bus.unwrap_or_else(|| BusFacts { unreadable: timed_out(host), ..BusFacts::default() });
        let (amd, pcie, fabric) = readers.read_found(&draft, &links, host, timeout).await;
        let fault = nvml.as_ref().and_then(|nvml| nvml.fault.as_ref());
        if matches!(fault, Some(NvmlFault::DriverNotLoaded | NvmlFault::NoLibrary(_))) {
            *driver_absent_at = Some(started);
        }
        let is_starting = fault.is_none()
            && driver_absent_at.is_some_and(|at| started.since(at) < settings.settle_after_boot);
        draft.fabric = FabricFacts { is_starting, ..fabric };
        draft.gpu.nvml = nvml.or(draft.gpu.nvml);
        draft.gpu.paused = !scope.nvml;
        draft.gpu.holders.clear();
        if scope.driver_holders || needs_gpu_reset(&draft, settings) {
            let procfs = host.procfs.clone();
            let found = readers.holders.run_within(timeout, move || holders::find(&procfs)).await;
            draft.gpu.holders = found.unwrap_or_default();
        }

        health.complete_pass(started, |facts| {
            facts.settling = draft.settling;
            facts.gpu = draft.gpu;
            (facts.amd, facts.pcie, facts.fabric) = (amd, pcie, draft.fabric);
            if scope.nvml {
                facts.kernel_log.errors.end_withdrawn_requests(&facts.gpu, logged_before_nvml);
            }
            facts.links = links;
            facts.host = host_facts;
            facts.machine = machine.unwrap_or(draft.machine);
        });
        // A GPU that is sick or still starting may call a query unsupported, and answer it later.
        if draft.settling || is_starting || health.verdict() != Some(Verdict::Ready) {
            self.nvml.forget_known();
        }
    }

    /// Kills the NVML process of a pass that was cancelled, as maintenance and `agent accept` do.
    pub(super) async fn release_driver(&mut self) {
        self.nvml.stop().await;
        self.nvml.forget_known();
    }
}

impl Readers {
    /// Reads more about the devices that the bus in `facts` and `links` have shown.
    async fn read_found(
        &mut self,
        facts: &Facts,
        links: &LinkFacts,
        host: &Host,
        timeout: Duration,
    ) -> (AmdFacts, PcieFacts, FabricFacts) {
        let bus = &facts.gpu.bus;
        let read_amd = {
            let (sysfs, bus) = (host.sysfs.clone(), bus.clone());
            move || amd::read(&sysfs, &bus)
        };
        let read_pcie = {
            let gpus = bus.all_gpus().filter(|gpu| !gpu.is_passed_through());
            let gpus = gpus.map(|gpu| gpu.pci).collect();
            // The path of a card whose link has vanished tells which logged failures concern it.
            let learned = facts.learned.links.values().filter_map(|link| link.device.parse().ok());
            let (sysfs, nics) = (host.sysfs.clone(), links.data_cards().chain(learned).collect());
            move || pcie::read(&sysfs, &gpus, &nics)
        };
        let has_nvswitches = bus.has_own_nvswitches() || links.manages_nvswitches();
        let (amd, pcie, fabric) = tokio::join!(
            self.amd.run_within(timeout, read_amd),
            self.pcie.run_within(timeout, read_pcie),
            self.fabric.read(host, has_nvswitches, timeout),
        );
        let pcie = pcie.unwrap_or_else(|| PcieFacts { is_stuck: true, ..facts.pcie.clone() });
        (amd.unwrap_or_else(|| amd::timed_out(bus)), pcie, fabric)
    }
}

fn needs_gpu_reset(facts: &Facts, settings: &HealthSettings) -> bool {
    let findings = evaluate(facts, settings).health.findings;
    findings.iter().any(|finding| finding.action == Action::ResetGpu)
}

/// If the read times out, every link is unreadable.
pub(super) async fn read_links(
    reader: &mut BlockingThread,
    health: &SharedHealth,
    host: &Host,
) -> LinkFacts {
    let read = {
        let host = host.clone();
        let named = health.settings.named_nics();
        let (previous, learned) = health.read(|facts| (facts.links.clone(), facts.learned.clone()));
        move || nic::read(&host, &named, &previous, &learned)
    };
    reader.run_within(health.settings.timeout.get(), read).await.unwrap_or_else(|| {
        let class = LinkClass { links: Vec::new(), unreadable: timed_out(host) };
        LinkFacts { rdma: class.clone(), net: class, ..LinkFacts::default() }
    })
}

fn timed_out(host: &Host) -> Vec<Unreadable> {
    vec![Unreadable::new(&host.sysfs, "a read did not return")]
}
