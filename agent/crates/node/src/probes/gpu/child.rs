//! Runs the NVML process under a timeout, never two at once, and collects its reports.

use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use nodekeeper_core::health::gpu::facts::{NvmlDevice, NvmlFacts};
use nodekeeper_core::health::gpu::fault::NvmlFault;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time;

use super::lock;
use super::nvml::Report;
use crate::host;

/// How long a killed process gets to close the driver. One that is stuck in the kernel never will.
const KILL_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_OUTPUT_BYTES: u64 = 4 << 20;

pub struct NvmlRunner {
    /// The process holds this lock for as long as it lives, so other agents wait for it too.
    lock_file: PathBuf,
    /// The running process, or one that could not be killed.
    process: Option<Child>,
}

/// How one NVML process ended.
struct Exit {
    status: ExitStatus,
    /// The highest index of a GPU that it began to read.
    last_gpu: Option<u32>,
}

impl NvmlRunner {
    pub fn new(lock_file: PathBuf) -> Self {
        Self { lock_file, process: None }
    }

    /// Reads every GPU with the first of `libraries` that works. The facts start out as "hung", and
    /// only the process's reports correct that, so they are true whenever the timeout strikes.
    ///
    /// A caller that drops this future must call [`Self::stop`].
    pub async fn read(&mut self, libraries: &[PathBuf], timeout: Duration) -> NvmlFacts {
        let mut facts = NvmlFacts { fault: Some(NvmlFault::Hung), ..NvmlFacts::default() };
        if self.has_stuck_process() {
            return facts;
        }
        let Ok(lock) = time::timeout(timeout, lock::take(&self.lock_file)).await else {
            if lock::is_held_for_nvml(&self.lock_file) {
                return facts;
            }
            let lock = self.lock_file.display();
            return NvmlFacts::unread(&format!("another process holds {lock}; `fuser` names it"));
        };
        let reading = self.read_into(&mut facts, libraries, timeout, lock);
        match time::timeout(timeout, reading).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => {
                facts.fault = Some(NvmlFault::Other(format!("the probe did not run: {error}")));
            }
            Err(_elapsed) => note_timeout(&mut facts),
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

    fn has_stuck_process(&mut self) -> bool {
        self.process.as_mut().is_some_and(|process| matches!(process.try_wait(), Ok(None)))
    }

    /// A GPU that crashes the library is marked, and a new process reads the ones after it.
    async fn read_into(
        &mut self,
        facts: &mut NvmlFacts,
        libraries: &[PathBuf],
        timeout: Duration,
        mut lock: Option<File>,
    ) -> io::Result<()> {
        let mut first = 0;
        loop {
            let mut command = host::command(host::OWN_PROGRAM);
            command.arg0("agent").arg("probe-nvml");
            command.arg(format!("--timeout-ms={}", timeout.as_millis()));
            command.arg(format!("--first={first}")).args(libraries);
            // In its own group, the process misses a terminal's Ctrl-C, which would look like a crash.
            command.process_group(0).stdout(Stdio::piped()).stderr(Stdio::null());
            if let Some(lock) = lock {
                command.stdin(lock);
            }
            let exit = self.run(command.into(), facts).await?;
            if exit.status.success() {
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
            lock = lock::take(&self.lock_file).await;
        }
    }

    /// Runs one process to its end, and applies each of its reports to `facts` as it arrives.
    async fn run(&mut self, mut command: Command, facts: &mut NvmlFacts) -> io::Result<Exit> {
        // The process asks to die with the thread that starts it, so that must be the runtime's own.
        // Starting it searches no path: the program is the one that is running.
        let process = self.process.insert(command.kill_on_drop(true).spawn()?);
        // The lock is now the process's alone, so an agent that is suspended holds up no other.
        drop(command);
        let stdout = process.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let mut lines = BufReader::new(stdout.take(MAX_OUTPUT_BYTES)).lines();
        let mut last_gpu = None;
        while let Some(line) = lines.next_line().await? {
            // A crash can cut a line short.
            let Ok(report) = serde_json::from_str(&line) else { continue };
            if let Report::Device(device) = &report {
                last_gpu = last_gpu.max(Some(device.index));
            }
            apply(report, facts);
        }
        Ok(Exit { status: process.wait().await?, last_gpu })
    }
}

fn apply(report: Report, facts: &mut NvmlFacts) {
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
        Report::Device(device) => {
            if let Some(listed) = facts.devices.iter_mut().find(|gpu| gpu.index == device.index) {
                *listed = *device;
            }
        }
    }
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
