//! Runs the NVML process under a deadline, and never two at once.

use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use nodekeeper_core::health::gpu::fault::Fault;
use nodekeeper_core::health::gpu::{Device, NvmlFacts};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

use super::nvml::Report;
use crate::host;

/// How long a killed process gets to close the driver. One stuck in the kernel never will.
const TIME_TO_DIE: Duration = Duration::from_secs(1);
const LOCK_POLL: Duration = Duration::from_millis(50);
const MAX_OUTPUT: u64 = 4 << 20;

pub struct Runner {
    /// The process holds this lock for as long as it lives, which tells other agents of it.
    lock: PathBuf,
    process: Option<Child>,
}

impl Runner {
    pub fn new(lock: PathBuf) -> Self {
        Self { lock, process: None }
    }

    /// If the caller drops this future, it must call [`Self::stop`].
    pub async fn read(&mut self, libraries: &[PathBuf], deadline: Duration) -> NvmlFacts {
        let mut facts = NvmlFacts { fault: Some(Fault::Hung), ..NvmlFacts::default() };
        if self.process.as_mut().is_some_and(|stuck| matches!(stuck.try_wait(), Ok(None))) {
            return facts;
        }
        let Ok(lock) = timeout(deadline, self.take_lock()).await else { return facts };
        let reading = self.read_into(&mut facts, libraries, deadline, lock.as_ref());
        match timeout(deadline, reading).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => facts.fault = Some(Fault::Other(format!("no probe ran: {error}"))),
            Err(_) if facts.devices.iter().any(|gpu| gpu.fault == Some(Fault::Hung)) => {}
            // Every GPU answered. If the process also cannot be killed, the next pass will say so.
            Err(_) if facts.fault.is_none() => {
                facts.fault = Some(Fault::Other("it did not close in time".into()));
            }
            Err(_) => facts.fault = Some(Fault::Hung),
        }
        self.stop().await;
        facts
    }

    /// Kills the process, if there is one. One that will not die is remembered, not waited for.
    pub async fn stop(&mut self) {
        if let Some(process) = &mut self.process
            && timeout(TIME_TO_DIE, process.kill()).await.is_ok()
        {
            self.process = None;
        }
    }

    /// `None` when there is no lock that we may open, as for a user's `agent check`.
    async fn take_lock(&self) -> Option<File> {
        let file = File::open(&self.lock).ok()?;
        while matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock)) {
            sleep(LOCK_POLL).await;
        }
        Some(file)
    }

    /// A GPU that crashes the library is marked, and a new process reads the ones after it.
    async fn read_into(
        &mut self,
        facts: &mut NvmlFacts,
        libraries: &[PathBuf],
        deadline: Duration,
        lock: Option<&File>,
    ) -> io::Result<()> {
        let mut first = 0;
        loop {
            let mut command = host::command(host::OWN_PROGRAM);
            command.arg0("agent").arg("probe-nvml");
            command.arg(format!("--timeout-ms={}", deadline.as_millis()));
            command.arg(format!("--first={first}")).args(libraries);
            // Its own group keeps a terminal's Ctrl-C from reading as a crash.
            command.process_group(0).stdout(Stdio::piped()).stderr(Stdio::null());
            if let Some(lock) = lock {
                command.stdin(lock.try_clone()?);
            }
            let (status, reached) = self.listen(command.into(), facts).await?;
            if status.success() {
                return Ok(());
            }
            let crash = Some(Fault::Crashed(status.to_string()));
            let culprit = facts.devices.iter_mut().find(|gpu| Some(gpu.index) == reached);
            let Some(culprit) = culprit else {
                facts.fault = crash;
                return Ok(());
            };
            culprit.fault = crash;
            first = culprit.index + 1;
        }
    }

    /// Returns how the process ended, and the last GPU that it began to read.
    async fn listen(
        &mut self,
        mut command: Command,
        facts: &mut NvmlFacts,
    ) -> io::Result<(ExitStatus, Option<u32>)> {
        let process = self.process.insert(command.kill_on_drop(true).spawn()?);
        let stdout = process.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let mut lines = BufReader::new(stdout.take(MAX_OUTPUT)).lines();
        let mut reached = None;
        while let Some(line) = lines.next_line().await? {
            match serde_json::from_str(&line) {
                Ok(Report::Failed(fault)) => facts.fault = Some(fault),
                Ok(Report::Started { driver_version, count }) => {
                    (facts.fault, facts.driver_version) = (None, driver_version);
                    let unread =
                        |index| Device { index, fault: Some(Fault::Hung), ..Device::default() };
                    let known = facts.devices.last().map_or(0, |last| last.index + 1);
                    facts.devices.extend((known..count).map(unread));
                }
                Ok(Report::Device(device)) => {
                    reached = reached.max(Some(device.index));
                    if let Some(known) =
                        facts.devices.iter_mut().find(|it| it.index == device.index)
                    {
                        *known = *device;
                    }
                }
                // A line that a crash cut short.
                Err(_) => {}
            }
        }
        Ok((process.wait().await?, reached))
    }
}
