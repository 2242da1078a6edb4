//! The interrupts that NodeWright's operator asks for, with its marker files.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use nodekeeper_core::job::settings::MaintenanceSettings;
use nodekeeper_core::model::argv::Argv;
use nodekeeper_core::model::names::ServiceName;
use serde::Deserialize;

use super::mode::{Run, say};
use super::records;
use crate::host::{self, files};

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Interrupt {
    NodeRestart,
    ServiceRestart {
        services: Vec<ServiceName>,
    },
    RestartAllServices,
    NoOp,
    #[serde(rename = "script_interrupt")]
    Script,
}

struct Markers {
    folder: PathBuf,
    logs: PathBuf,
}

pub fn make(run: &mut Run, data: &str, settings: &MaintenanceSettings) -> anyhow::Result<()> {
    let json = BASE64_STANDARD.decode(data).context("the interrupt is not in base64")?;
    let interrupt = serde_json::from_slice(&json).context("the interrupt cannot be read")?;
    let id = env::var("SKYHOOK_RESOURCE_ID").context("SKYHOOK_RESOURCE_ID is not set")?;
    // It ends with the package's name and version.
    let logs = id.split('_').skip(1).chain(["interrupts"]).collect();
    let markers = Markers { folder: run.records.root.join("interrupts/flags").join(&id), logs };
    let (kind, commands) = match interrupt {
        Interrupt::NodeRestart => return reboot(run, &markers, settings),
        Interrupt::NoOp => return Ok(records::write(&markers.folder.join("no_op.complete"), "")?),
        Interrupt::Script => return Ok(()),
        Interrupt::RestartAllServices => {
            ("restart_all_services", vec![Argv::of(&["service", "procps", "force-reload"])])
        }
        Interrupt::ServiceRestart { services } => {
            let restarts = services.iter().map(|it| settings.service_command.with(it));
            (
                "service_restart",
                [Argv::of(&["systemctl", "daemon-reload"])].into_iter().chain(restarts).collect(),
            )
        }
    };
    for (index, argv) in commands.iter().enumerate() {
        let marker = markers.folder.join(format!("{kind}_{index}.complete"));
        if !marker.exists() {
            command(run, argv, &markers.logs.join(kind))?;
            records::write(&marker, &jiff::Timestamp::now().as_second().to_string())?;
        }
    }
    Ok(())
}

fn command(run: &mut Run, argv: &Argv, log: &Path) -> anyhow::Result<()> {
    let Some((program, arguments)) = argv.words().split_first() else { return Ok(()) };
    let title = argv.words().join(" ");
    if !run.host.is_real() && ["systemctl", "service"].contains(&program.as_str()) {
        ensure!(
            arguments == ["daemon-reload"],
            "refusing to run {title}: `host.procfs` is not a real procfs"
        );
        return Ok(());
    }
    let mut command = host::command(program);
    command.args(arguments);
    run.program(command, &title, log, &[0])
}

/// It succeeds only in a later boot than the one that asked. Until then the operator sees the stage
/// in progress or erroring, and so keeps the node in its batch.
fn reboot(run: &mut Run, markers: &Markers, settings: &MaintenanceSettings) -> anyhow::Result<()> {
    let [pending, complete] =
        ["pending", "complete"].map(|it| markers.folder.join(format!("node_restart_0.{it}")));
    if complete.exists() {
        return Ok(());
    }
    let this_boot = format!("boot-id:{}\n", run.host.boot_id()?.0);
    let asked_in = files::if_present(fs::read_to_string(&pending))?;
    if asked_in.is_some_and(|it| it.starts_with("boot-id:") && it.trim() != this_boot.trim()) {
        say("the host has rebooted");
        fs::rename(&pending, &complete)?;
        return Ok(files::sync_parent(&complete)?);
    }
    run.host.flush("/".as_ref())?;
    records::write(&pending, &this_boot)?;
    if !run.host.is_shutting_down() {
        command(run, &settings.reboot_command, &markers.logs.join("node_restart"))?;
    }
    say("waiting for the host to go down");
    let deadline = Instant::now() + settings.reboot_retry_after.get();
    while Instant::now() < deadline && !run.runner.is_stopping() {
        thread::sleep(Duration::from_millis(100));
    }
    bail!("the host has not rebooted yet")
}
