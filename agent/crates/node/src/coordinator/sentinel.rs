//! Asks the host, now and then, whether it needs a reboot.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use nodekeeper_core::model::argv::Argv;
use nodekeeper_core::slot::repair::Sentinel;
use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use super::settings::RebootRequired;
use crate::host::blocking::BlockingThread;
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
        None if host.root == Path::new("/") => (look_for(thread, file).await, exists),
        // From a pod the host must look, since /var/run is an absolute link.
        None => (run(&Argv::of(&["test", "-e", &file.to_string_lossy()]), host).await, exists),
    };
    match answer {
        Ok(true) => Sentinel::Present(description),
        Ok(false) => Sentinel::Absent,
        Err(cause) => Sentinel::Unreadable(cause),
    }
}

async fn look_for(thread: &mut BlockingThread, file: PathBuf) -> Result<bool, String> {
    let stuck = format!("the look for {} did not return", file.display());
    let answer = thread.run_within(DEADLINE, move || file.try_exists()).await;
    answer.ok_or(stuck)?.map_err(|error| error.to_string())
}

async fn run(command: &Argv, host: &Host) -> Result<bool, String> {
    let (code, _) = probe_command::run(host, command, DEADLINE).await?;
    code.map(|code| code == 0).ok_or_else(|| "the command was killed".into())
}
