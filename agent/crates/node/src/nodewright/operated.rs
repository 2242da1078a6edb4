//! This program as the agent that NodeWright's own operator runs in a pod.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::Context;
use nodekeeper_core::job::settings::MaintenanceSettings;
use nodekeeper_core::model::package::nodewright::Mode;

use super::mode::{Run, say};
use super::records::Records;
use super::{copy, interrupt};
use crate::host::{Host, enter};
use crate::step::runner::{OnStop, Runner};

pub enum Task {
    Mode(Mode),
    /// The operator's description of it.
    Interrupt(String),
}

fn folder(variable: &str, default: &str) -> PathBuf {
    env::var_os(variable).filter(|it| !it.is_empty()).map_or_else(|| default.into(), PathBuf::from)
}

/// `root` is where the host is mounted, and `dir` is a path on the host.
pub fn run(
    task: &Task,
    root: &Path,
    dir: &Path,
    host: &Host,
    settings: &MaintenanceSettings,
) -> anyhow::Result<()> {
    say(format_args!("nodekeeper {}, as NodeWright's agent", env!("CARGO_PKG_VERSION")));
    let copy = root.join(dir.strip_prefix("/").unwrap_or(dir));
    if matches!(task, Task::Mode(_)) && !copy.exists() {
        // Renamed at the end, so that half a copy is never taken for a whole one.
        let staged = copy.with_added_extension("new");
        copy::merge(&folder("SKYHOOK_DATA_DIR", "/skyhook-package"), &staged)?;
        std::fs::rename(staged, &copy)?;
    }
    enter::move_into(root)
        .with_context(|| format!("cannot enter the host at {}", root.display()))?;

    let keeps_logs =
        !env::var("SKYHOOK_AGENT_WRITE_LOGS").is_ok_and(|it| it.eq_ignore_ascii_case("false"));
    let mut run = Run {
        dir: Path::new("/").join(dir),
        records: Records {
            root: folder("SKYHOOK_ROOT_DIR", "/etc/skyhook"),
            logs: keeps_logs.then(|| folder("SKYHOOK_LOG_DIR", "/var/log/skyhook")),
        },
        previous_version: None,
        host: Host { root: "/".into(), ..host.clone() },
        runner: Runner::new(OnStop::LetFinish)?,
    };
    match task {
        Task::Mode(mode) => run.mode(*mode),
        Task::Interrupt(data) => interrupt::make(&mut run, data, settings),
    }
}
