//! Asks the host, now and then, whether it needs a reboot.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use nodekeeper_core::model::argv::Argv;
use nodekeeper_core::slot::repair::Reading;
use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use super::settings::RebootRequired;
use crate::host::{Host, probe_command};

const DEFAULT_FILE: &str = "/var/run/reboot-required";
const DEADLINE: Duration = Duration::from_mins(1);

pub fn watch(
    settings: &RebootRequired,
    host: &Host,
    interval: Duration,
    news: &Arc<Notify>,
) -> watch::Receiver<Reading> {
    let (publisher, readings) = watch::channel(Reading::NotYet);
    let (settings, host, news) = (settings.clone(), host.clone(), Arc::clone(news));
    tokio::spawn(async move {
        loop {
            let reading = read(&settings, &host).await;
            if publisher.send_replace(reading.clone()) != reading {
                news.notify_one();
            }
            sleep(interval).await;
        }
    });
    readings
}

async fn read(settings: &RebootRequired, host: &Host) -> Reading {
    let file = settings.sentinel.clone().unwrap_or_else(|| PathBuf::from(DEFAULT_FILE));
    let exists = format!("{} exists", file.display());
    let (answer, what) = match &settings.command {
        Some(command) => (run(command, host).await, "`rebootRequired.command` says so".to_owned()),
        None if host.root == Path::new("/") => {
            (file.try_exists().map_err(|it| it.to_string()), exists)
        }
        // /var/run is an absolute link, which only the host can follow.
        None => (run(&Argv::of(&["test", "-e", &file.to_string_lossy()]), host).await, exists),
    };
    match answer {
        Ok(true) => Reading::Present(what),
        Ok(false) => Reading::Absent,
        Err(cause) => Reading::Unreadable(cause),
    }
}

async fn run(command: &Argv, host: &Host) -> Result<bool, String> {
    let (code, _) = probe_command::run(host, command, DEADLINE).await?;
    code.map(|code| code == 0).ok_or_else(|| "the command was killed".into())
}
