//! The built-in GPU reset, which a repair and `agent reset-gpu` share.
//!
//! NVML has no call for a reset, so [`process`] runs the driver's own `nvidia-smi`, which [`smi`]
//! finds. This module has the two ways to start that process.

mod persistence;
pub mod process;
pub mod smi;

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use nodekeeper_core::job::programs::SHELL;
use nodekeeper_core::model::argv::Argv;

use self::smi::NvidiaSmi;
use crate::host::{self, Host};
use crate::probes::gpu::lock;
use crate::probes::prober::Prober;

const SUBCOMMAND: &str = "run-gpu-reset";
/// A reset that keeps NVML's lock for longer than this is stuck in the driver.
const LONGEST_RESET: Duration = Duration::from_mins(10);

/// A made-up machine must never reset a real GPU. It may run only an `nvidia-smi` of its own, in the
/// folder that holds its procfs.
pub fn is_allowed(host: &Host) -> bool {
    let is_its_own = || {
        let machine = host.procfs.parent().filter(|folder| folder.parent().is_some())?;
        let program = NvidiaSmi::find(&host.root).ok()??.file(&host.root)?;
        Some(program.starts_with(machine))
    };
    host.is_real() || is_its_own() == Some(true)
}

/// The command for a repair's step, which starts on the host and may have no config. The GPUs'
/// addresses are to be appended.
pub fn step_command(host: &Host) -> Argv {
    let run_agent = r#"exec "$NODEKEEPER_AGENT" "$@""#;
    Argv::of(&[SHELL, "-c", run_agent, "agent", SUBCOMMAND, &procfs_argument(host)])
}

/// The command for a reset that an operator asks for. It holds NVML's lock, so that no probe opens a
/// GPU meanwhile. `timeout` is `health.timeout`. The GPUs' addresses are to be appended.
pub async fn manual_command(
    host: &Host,
    state_dir: &Path,
    timeout: Duration,
) -> anyhow::Result<Command> {
    ensure!(is_allowed(host), "refusing to reset a GPU: `host.procfs` is not a real procfs");
    let lock_file = Prober::lock_file(state_dir);
    let lock = lock::take(&lock_file, timeout, LONGEST_RESET).await.map_err(|_| {
        anyhow!(
            "a process holds {}, and may have a GPU open; `fuser` names it",
            lock_file.display()
        )
    })?;
    let mut command = host::own_command();
    command.arg(SUBCOMMAND).arg(procfs_argument(host));
    command.arg("--root").arg(&host.root).arg("--folder").arg(state_dir);
    if let Some(lock) = lock {
        command.stdin(lock);
    }
    Ok(command)
}

/// The reset runs on the host, where a pod's path to the real procfs means nothing.
fn procfs_argument(host: &Host) -> String {
    let procfs = if host.is_real() { Path::new("/proc") } else { &host.procfs };
    format!("--procfs={}", procfs.display())
}
