//! Runs the CUDA process under a deadline, and collects its measurements.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use nodekeeper_core::selftest::cuda_error::Meaning;
use nodekeeper_core::selftest::measurement::{self, Measurements, Stop};
use nodekeeper_core::selftest::subject::TestedGpu;
use nodekeeper_core::text::join;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep, timeout};

use super::process::Message;
use super::progress::Progress;
use crate::host;

const MAX_OUTPUT_BYTES: u64 = 16 << 20;
/// How long the process gets to give its memory back. One that is stuck in the driver never will.
const EXIT_TIMEOUT: Duration = Duration::from_secs(30);
const RESTART_DELAY: Duration = Duration::from_secs(1);
const STARTS_AFTER_UNEXPLAINED_ERROR: u32 = 3;

pub struct BuiltIn<'a> {
    pub library: &'a Path,
    pub sysfs: &'a Path,
    pub gpus: &'a [TestedGpu],
    /// For the start, and then for each case.
    pub timeout: Duration,
    pub before_case: &'a dyn Fn(&Measurements, Progress<'_>),
}

impl BuiltIn<'_> {
    /// Runs the test until it ends, or until `interruption` does. Only a start that has failed is
    /// tried again, never a test.
    pub async fn run(&self, interruption: impl Future<Output = Stop>) -> Measurements {
        let mut interruption = std::pin::pin!(interruption);
        let deadline = Instant::now() + self.timeout;
        let mut starts = 0;
        loop {
            let mut measured = Measurements::default();
            let stop = match self.spawn() {
                Ok(mut process) => {
                    let stop = tokio::select! {
                        stop = self.follow(&mut process, &mut measured) => stop.err(),
                        stop = &mut interruption => Some(stop),
                    };
                    drop(timeout(EXIT_TIMEOUT, process.kill()).await);
                    stop
                }
                Err(error) => Some(Stop::Other(format!("the test did not start: {error}"))),
            };
            starts += 1;
            let may_restart = match &stop {
                Some(Stop::Cuda(error)) if !measured.is_initialised => match error.meaning() {
                    Meaning::FabricNotReady => Instant::now() < deadline,
                    Meaning::Unexplained => starts < STARTS_AFTER_UNEXPLAINED_ERROR,
                    Meaning::Fault | Meaning::Setup(_) => false,
                },
                _ => false,
            };
            if !may_restart {
                return Measurements { stop, ..measured };
            }
            sleep(RESTART_DELAY).await;
        }
    }

    /// The process asks to die with the thread that starts it, so that must be the runtime's own.
    fn spawn(&self) -> io::Result<Child> {
        let mut command = host::own_command();
        command.arg("run-cuda").arg("--library").arg(self.library);
        command
            .arg("--sysfs")
            .arg(self.sysfs)
            .args(self.gpus.iter().map(|gpu| gpu.pci.to_string()));
        // The driver would keep the compiled kernels under the home folder.
        command.env("CUDA_CACHE_DISABLE", "1");
        // CUDA must not see a GPU with MIG, or a broken one that the config ignores.
        let uuids: Option<Vec<_>> = self.gpus.iter().map(|gpu| gpu.uuid.as_ref()).collect();
        match uuids {
            Some(uuids) => command.env("CUDA_VISIBLE_DEVICES", join(uuids, ",")),
            None => command.env_remove("CUDA_VISIBLE_DEVICES"),
        };
        // In its own group, the process misses a terminal's Ctrl-C, which would look like a crash.
        command.process_group(0).stdout(Stdio::piped()).stderr(Stdio::null());
        Command::from(command).kill_on_drop(true).spawn()
    }

    async fn follow(&self, process: &mut Child, measured: &mut Measurements) -> Result<(), Stop> {
        let broken =
            |error: io::Error| Stop::Other(format!("the test cannot be followed: {error}"));
        let stdout =
            process.stdout.take().ok_or_else(|| broken(io::ErrorKind::BrokenPipe.into()))?;
        let mut lines = BufReader::new(stdout.take(MAX_OUTPUT_BYTES)).lines();
        let plan = measurement::plan(&self.gpus.iter().map(|gpu| gpu.pci).collect::<Vec<_>>());
        while let Some(&case) = plan.get(measured.readings.len()) {
            if measured.is_initialised {
                let (done, total) = (measured.readings.len(), plan.len());
                (self.before_case)(measured, Progress::Case { case, done, total });
            }
            let line = timeout(self.timeout, lines.next_line()).await;
            let line = line.map_err(|_| Stop::Hung(self.timeout))?.map_err(broken)?;
            match line.and_then(|line| serde_json::from_str(&line).ok()) {
                Some(Message::Initialised) => measured.is_initialised = true,
                Some(Message::Read(reading)) => measured.readings.push(reading),
                Some(Message::Stopped(stop)) => return Err(stop),
                None => {
                    let exit = timeout(EXIT_TIMEOUT, process.wait()).await;
                    let status = exit.map_err(|elapsed| broken(elapsed.into()))?.map_err(broken)?;
                    return Err(Stop::Other(format!("the test's process ended early ({status})")));
                }
            }
        }
        Ok(())
    }
}
