//! Asks the host, now and then, whether it needs a reboot.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use nodekeeper_core::model::argv::Argv;
use nodekeeper_core::slot::requests::Sentinel;
use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use super::settings::RebootRequired;
use crate::host::blocking::BlockingThread;
use crate::host::root::Root;
use crate::host::{Host, probe_command};

const DEFAULT_FILE: &str = "/var/run/reboot-required";
const DEADLINE: Duration = Duration::from_mins(1);

/// `wake` is notified when the reading changes.
pub fn watch(
    settings: &RebootRequired,
    host: &Host,
    interval: Duration,
    wake: &Arc<Notify>,
) -> watch::Receiver<Sentinel> {
    let (publisher, readings) = watch::channel(Sentinel::NotReadYet);
    let (settings, host, wake) = (settings.clone(), host.clone(), Arc::clone(wake));
    tokio::spawn(async move {
        let mut thread = BlockingThread::default();
        loop {
            let reading = read(&mut thread, &settings, &host).await;
            if publisher.send_replace(reading.clone()) != reading {
                wake.notify_one();
            }
            sleep(interval).await;
        }
    });
    readings
}

async fn read(thread: &mut BlockingThread, settings: &RebootRequired, host: &Host) -> Sentinel {
    let file = settings.sentinel.clone().unwrap_or_else(|| PathBuf::from(DEFAULT_FILE));
    let exists = format!("{} exists", file.display());
    let (answer, description) = match &settings.command {
        Some(command) => (run(command, host).await, "`rebootRequired.command` says so".to_owned()),
        None => (look_for(thread, file, host).await, exists),
    };
    match answer {
        Ok(true) => Sentinel::Present(description),
        Ok(false) => Sentinel::Absent,
        Err(cause) => Sentinel::Unreadable(cause),
    }
}

/// The agent checks for the file itself, since a pod's host may have no program that could.
async fn look_for(thread: &mut BlockingThread, file: PathBuf, host: &Host) -> Result<bool, String> {
    let stuck = format!("the check for {} did not return", file.display());
    let root = host.root.clone();
    let answer = thread.run_within(DEADLINE, move || Root(&root).has(&file)).await;
    answer.ok_or(stuck)?.map_err(|error| error.to_string())
}

/// Programs say no with many codes: `ls` with 2, and `systemctl is-active` with 3. But those from 124
/// up are what a shell, `env` or `timeout` gives for a program that did not run to its end.
async fn run(command: &Argv, host: &Host) -> Result<bool, String> {
    let (code, _) = probe_command::run(host, command, DEADLINE).await?;
    let code = code.ok_or("the command was killed")?;
    let meaning = match code {
        0 => return Ok(true),
        ..124 => return Ok(false),
        126 => "a program could not be run",
        127 => "a program was not found",
        _ => "it did not run to its end",
    };
    Err(format!("the command exited with {code}, which means that {meaning}"))
}
