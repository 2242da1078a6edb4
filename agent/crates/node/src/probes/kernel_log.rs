//! Follows the kernel log from a thread that sleeps until there is a record.

use std::convert::Infallible;
use std::sync::Arc;
use std::{io, thread};

use nodekeeper_core::health::kernel_log::error::Message;
use nodekeeper_core::health::kernel_log::facts::Batch;
use nodekeeper_core::health::kernel_log::parse::{self, Record};
use nodekeeper_core::health::settings::HealthSettings;
use tokio::sync::watch;
use tokio::time::timeout;

use super::kmsg::Kmsg;
use super::shared::SharedHealth;
use super::sysfs;
use crate::host::Host;

/// In a storm of records, health is still updated after this many.
const MAX_BATCH: usize = 4096;

#[derive(Default)]
pub struct LogFollower {
    /// True once the thread has reached the end of the log. The channel closes if the thread ends.
    caught_up: Option<watch::Receiver<bool>>,
}

impl LogFollower {
    /// Starts the thread unless it is running, and waits until it has caught up, or for the timeout.
    pub async fn catch_up(&mut self, health: &Arc<SharedHealth>, host: &Host) {
        let has_ended = |caught_up: &watch::Receiver<bool>| caught_up.has_changed().is_err();
        if self.caught_up.as_ref().is_some_and(has_ended) {
            self.caught_up = None;
        }
        let caught_up =
            self.caught_up.get_or_insert_with(|| start_thread(Arc::clone(health), host.clone()));
        drop(timeout(health.settings.timeout.get(), caught_up.wait_for(|is_done| *is_done)).await);
    }
}

/// The log counts as unreadable until the thread has reached its end, and again if the thread fails.
fn start_thread(health: Arc<SharedHealth>, host: Host) -> watch::Receiver<bool> {
    health.update(|facts| {
        let unreadable = &mut facts.kernel_log.unreadable;
        unreadable.get_or_insert_with(|| "the kernel log is still being read".to_owned());
    });
    let (caught_up, receiver) = watch::channel(false);
    let body = move || {
        let Err(error) = follow(&host, &health, &caught_up);
        let cause = format!("cannot read {}: {error}", host.kmsg.display());
        health.update(|facts| facts.kernel_log.unreadable = Some(cause));
    };
    // If no thread starts, the channel closes and the next pass tries again.
    drop(thread::Builder::new().name("kernel-log".into()).spawn(body));
    receiver
}

fn follow(
    host: &Host,
    health: &SharedHealth,
    caught_up: &watch::Sender<bool>,
) -> io::Result<Infallible> {
    let mut log = Kmsg::open(&host.kmsg)?;
    // The log is read from its start, and an earlier daemon or thread has counted this far.
    let mut skip_through = health.read(|facts| facts.kernel_log.errors.cursor);
    loop {
        let mut batch = Batch::default();
        while batch.records.len() < MAX_BATCH {
            let Some(line) = log.next_line()? else {
                batch.is_at_end = true;
                break;
            };
            let Some(record) = parse::record(&line) else { continue };
            if skip_through.is_some_and(|counted| record.sequence <= counted) {
                continue;
            }
            skip_through = None;
            batch.records.push((record.sequence, message(&record, &health.settings, host)));
        }
        let is_at_end = batch.is_at_end;
        health.add_log_records(batch);
        if is_at_end {
            caught_up.send_replace(true);
            log.wait()?;
        }
    }
}

fn message(record: &Record, settings: &HealthSettings, host: &Host) -> Option<Message> {
    if !record.is_from_kernel && !settings.accept_user_records {
        return None;
    }
    let mut message = parse::message(record.text)?;
    if let Message::Error(error) = &mut message {
        // A virtual function is looked up at once, since it may be removed when its job ends.
        error.downgrade_on_virtual_function(|device| {
            sysfs::is_virtual_function(&sysfs::pci_device(&host.sysfs, device))
        });
    }
    Some(message)
}
