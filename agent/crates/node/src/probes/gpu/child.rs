//! Runs the NVML process under a deadline, never two at once, and collects its reports.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use nodekeeper_core::health::gpu::facts::{NvmlDevice, NvmlFacts};
use nodekeeper_core::health::gpu::fault::NvmlFault;
use nodekeeper_core::health::gpu::known::KnownGpu;
use nodekeeper_core::health::gpu::readings::Readings;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::{self, Instant};

use super::lock::{self, Holder};
use super::nvml::{Identity, KNOWN_VARIABLE, Report};
use crate::host;

/// How long a killed process gets to close the driver. One that is stuck in the kernel never will.
const KILL_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_OUTPUT_BYTES: u64 = 4 << 20;
/// How many times `health.timeout` a process may live. Without persistence mode the driver starts and
/// stops every GPU for each process, which takes half a minute on a healthy node of eight.
const TIMEOUTS_PER_LIFETIME: u32 = 6;

pub struct NvmlRunner {
    /// The process holds this lock for as long as it lives, so other agents wait for it too.
    lock_file: PathBuf,
    /// The running process, or one that could not be killed.
    process: Option<Child>,
    /// When `process` counts as hung, whatever it is doing.
    deadline: Instant,
}

/// How one NVML process ended.
struct Exit {
    status: ExitStatus,
    /// The highest index of a GPU that it began to read.
    last_gpu: Option<u32>,
}

impl NvmlRunner {
    pub fn new(lock_file: PathBuf) -> Self {
        Self { lock_file, process: None, deadline: Instant::now() }
    }

    /// Reads every GPU with the first of `libraries` that works. The facts start out as "hung", and
    /// only the process's reports correct that, so they are true whenever the timeout strikes.
    /// The process relies on what is `known`, which is replaced by what it finds.
    ///
    /// A caller that drops this future must call [`Self::stop`].
    pub async fn read(
        &mut self,
        libraries: &[PathBuf],
        known: &mut Vec<KnownGpu>,
        timeout: Duration,
    ) -> NvmlFacts {
        let mut facts = NvmlFacts::failed(NvmlFault::Hung);
        let earlier = std::mem::take(known);
        if self.has_stuck_process().await {
            return facts;
        }
        match self.read_into(&mut facts, libraries, (&earlier, known), timeout).await {
            Ok(()) => {}
            Err(error) if error.kind() == io::ErrorKind::TimedOut => note_timeout(&mut facts),
            Err(error) => note_unread(&mut facts, &format!("the probe did not run: {error}")),
        }
        self.stop().await;
        facts
    }

    /// Kills the process, if there is one. If it does not exit it is kept, so that no other starts.
    pub async fn stop(&mut self) {
        if let Some(process) = &mut self.process
            && time::timeout(KILL_TIMEOUT, process.kill()).await.is_ok()
        {
            self.process = None;
        }
    }

    /// A process cannot be killed while the driver starts a GPU for it. So one that a cancelled pass
    /// has left behind is stuck only once its own deadline has passed.
    async fn has_stuck_process(&mut self) -> bool {
        let Some(process) = &mut self.process else { return false };
        drop(time::timeout_at(self.deadline, process.wait()).await);
        matches!(process.try_wait(), Ok(None))
    }

    /// A GPU that crashes the library is marked, and a new process reads the ones after it.
    async fn read_into(
        &mut self,
        facts: &mut NvmlFacts,
        libraries: &[PathBuf],
        (known, found): (&[KnownGpu], &mut Vec<KnownGpu>),
        timeout: Duration,
    ) -> io::Result<()> {
        let lifetime = timeout.saturating_mul(TIMEOUTS_PER_LIFETIME);
        let mut first = 0;
        loop {
            let lock = match lock::take(&self.lock_file, timeout, lifetime).await {
                Ok(lock) => lock,
                Err(Holder::Stuck) => return Err(io::ErrorKind::TimedOut.into()),
                Err(Holder::Other) => {
                    let lock = self.lock_file.display();
                    note_unread(facts, &format!("another process holds {lock}; `fuser` names it"));
                    return Ok(());
                }
            };
            let mut command = host::own_command();
            command.arg("probe-nvml");
            command.arg(format!("--timeout-ms={}", timeout.as_millis()));
            command.env(KNOWN_VARIABLE, serde_json::to_string(known)?);
            command.arg(format!("--first={first}")).args(libraries);
            // In its own group, the process misses a terminal's Ctrl-C, which would look like a crash.
            command.process_group(0).stdout(Stdio::piped()).stderr(Stdio::null());
            if let Some(lock) = lock {
                command.stdin(lock);
            }
            let started = Instant::now();
            self.deadline = started + lifetime;
            let exit = self.run(command.into(), facts, found, timeout).await?;
            if exit.status.success() {
                let took = started.elapsed();
                if took > timeout {
                    facts.slow_ms = took.as_millis().try_into().ok();
                }
                return Ok(());
            }
            let crash = Some(NvmlFault::Crashed(exit.status.to_string()));
            let crashed_on = facts.devices.iter_mut().find(|gpu| Some(gpu.index) == exit.last_gpu);
            let Some(gpu) = crashed_on else {
                facts.fault = crash;
                return Ok(());
            };
            gpu.fault = crash;
            first = gpu.index + 1;
        }
    }

    /// Runs one process to its end, and applies each of its reports to `facts` as it arrives. Only
    /// starting and stopping may be slow: a GPU that is open must answer within `timeout`.
    async fn run(
        &mut self,
        mut command: Command,
        facts: &mut NvmlFacts,
        found: &mut Vec<KnownGpu>,
        timeout: Duration,
    ) -> io::Result<Exit> {
        // The process asks to die with the thread that starts it, so that must be the runtime's own.
        // Starting it searches no path: the program is the one that is running.
        let process = self.process.insert(command.kill_on_drop(true).spawn()?);
        // The lock is now the process's alone, so an agent that is suspended holds up no other.
        drop(command);
        let stdout = process.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let mut lines = BufReader::new(stdout.take(MAX_OUTPUT_BYTES)).lines();
        let mut last_gpu = None;
        loop {
            let deadline = if awaits_only_open_gpus(facts) {
                self.deadline.min(Instant::now() + timeout)
            } else {
                self.deadline
            };
            let Some(line) = time::timeout_at(deadline, lines.next_line()).await?? else { break };
            // A crash can cut a line short.
            let Ok(report) = serde_json::from_str(&line) else { continue };
            if let Report::Reading(gpu) = &report {
                last_gpu = last_gpu.max(Some(gpu.index));
            }
            apply(report, facts, found);
        }
        Ok(Exit { status: time::timeout_at(self.deadline, process.wait()).await??, last_gpu })
    }
}

fn apply(report: Report, facts: &mut NvmlFacts, found: &mut Vec<KnownGpu>) {
    match report {
        Report::Failed(fault) => facts.fault = Some(fault),
        Report::Started { driver_version, count } => {
            facts.fault = None;
            facts.driver_version = driver_version;
            // After a crash, the devices are already listed.
            let listed = facts.devices.last().map_or(0, |last| last.index + 1);
            for index in listed..count {
                let fault = Some(NvmlFault::Hung);
                facts.devices.push(NvmlDevice { index, fault, ..NvmlDevice::default() });
            }
        }
        Report::Reading(identity) => replace_gpu(identity, Err(NvmlFault::Hung), facts),
        Report::Read(identity, readings) => replace_gpu(identity, readings, facts),
        Report::Known(gpu) => found.push(gpu),
    }
}

fn replace_gpu(identity: Identity, read: Result<Box<Readings>, NvmlFault>, facts: &mut NvmlFacts) {
    let Identity { index, pci, uuid, labels } = identity;
    let Some(listed) = facts.devices.iter_mut().find(|gpu| gpu.index == index) else { return };
    let fault = read.as_ref().err().cloned();
    let readings =
        Readings { vbios: labels.vbios, inforom: labels.inforom, ..*read.unwrap_or_default() };
    let (serial, name) = (labels.serial, labels.name);
    *listed = NvmlDevice { index, fault, pci, uuid, serial, name, readings };
}

/// A GPU's address is reported as soon as NVML has opened it.
fn awaits_only_open_gpus(facts: &NvmlFacts) -> bool {
    let awaited = || facts.devices.iter().filter(|gpu| gpu.fault == Some(NvmlFault::Hung));
    awaited().next().is_some() && awaited().all(|gpu| gpu.pci.is_some())
}

/// The GPUs that no process has read are not hung, since `cause` is on our side.
fn note_unread(facts: &mut NvmlFacts, cause: &str) {
    facts.devices.retain(|gpu| gpu.fault != Some(NvmlFault::Hung));
    facts.fault = Some(NvmlFault::Other(cause.to_owned()));
}

/// Blames a timeout on NVML as a whole, unless a GPU is already marked as hung.
fn note_timeout(facts: &mut NvmlFacts) {
    if facts.devices.iter().any(|gpu| gpu.fault == Some(NvmlFault::Hung)) {
        return;
    }
    facts.fault = Some(match facts.fault {
        // Every GPU answered. If the process also cannot be killed, the next pass will say so.
        None => NvmlFault::Other("the library did not shut down in time".into()),
        Some(_) => NvmlFault::Hung,
    });
}
