//! Follows the kernel log from a thread that sleeps until there is a record.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use nodekeeper_core::health::kernel_log::batch::Batch;
use nodekeeper_core::health::kernel_log::error::Message;
use nodekeeper_core::health::kernel_log::excerpt::{Excerpt, Line};
use nodekeeper_core::health::kernel_log::parse::{self, Record};
use nodekeeper_core::health::settings::HealthSettings;
use tokio::sync::watch;
use tokio::time::timeout;

use super::kmsg::Kmsg;
use super::logged_devices::LoggedDevices;
use super::shared::SharedHealth;
use crate::host::Host;

/// The kernel prints all the records of a report by the firmware well within this time.
const REPORT_TIME: Duration = Duration::from_millis(100);
/// Several times what the largest log holds. It ends a reading that a storm would keep going.
const MAX_RECORDS_AT_ONCE: usize = 2_000_000;
const BEHIND: &str = "the kernel log is still being read";

#[derive(Default)]
pub struct LogFollower {
    /// True while the thread waits at the end of the log. The channel closes if the thread ends.
    caught_up: Option<watch::Receiver<bool>>,
}

impl LogFollower {
    /// Starts the thread unless it is running, and waits until it has caught up. If that takes too
    /// long, the log counts as unreadable until it has. Returns the log's cursor.
    pub async fn catch_up(&mut self, health: &Arc<SharedHealth>, host: &Host) -> Option<u64> {
        let has_ended = |caught_up: &watch::Receiver<bool>| caught_up.has_changed().is_err();
        if self.caught_up.as_ref().is_some_and(has_ended) {
            self.caught_up = None;
        }
        let caught_up =
            self.caught_up.get_or_insert_with(|| start_thread(Arc::clone(health), host.clone()));
        let deadline = health.settings.timeout.get();
        let is_late = timeout(deadline, caught_up.wait_for(|is_done| *is_done)).await.is_err();
        if is_late {
            health.update(|facts| {
                if !*caught_up.borrow() {
                    facts.kernel_log.unreadable.get_or_insert_with(|| BEHIND.to_owned());
                }
            });
        }
        health.read(|facts| facts.kernel_log.errors.cursor)
    }
}

/// The log counts as unreadable until the thread has reached its end, and again if the thread fails.
fn start_thread(health: Arc<SharedHealth>, host: Host) -> watch::Receiver<bool> {
    health.update(|facts| {
        facts.kernel_log.unreadable.get_or_insert_with(|| BEHIND.to_owned());
    });
    let (caught_up, receiver) = watch::channel(false);
    let body = move || {
        let Err(error) = follow(&host, &health, &caught_up);
        let cause = format!("cannot read {}: {error}", host.kmsg.display());
        health.update(|facts| {
            facts.kernel_log.unreadable = Some(cause);
            facts.kernel_log.denied = error.kind() == io::ErrorKind::PermissionDenied;
        });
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
    *health.excerpt() = Excerpt::for_daemon();
    // The log is read from its start, and an earlier daemon or thread has counted this far.
    let mut skip_through = health.read(|facts| facts.kernel_log.errors.cursor);
    loop {
        let mut batch = Batch::default();
        let mut has_awaited_report = false;
        while !batch.is_full() && !batch.is_at_end {
            match log.next_line()? {
                Some(line) => {
                    let Some(record) = parse::record(&line) else { continue };
                    let mut message = take_in(&record, &mut health.excerpt(), &health.settings);
                    if skip_through.is_none_or(|counted| record.sequence > counted) {
                        skip_through = None;
                        if let Some(Message::Error(error)) = &mut message {
                            error.look_up_device(&LoggedDevices(host));
                        }
                        batch.push(record.sequence, message);
                    }
                }
                None if batch.has_open_report() && !has_awaited_report => {
                    has_awaited_report = true;
                    thread::sleep(REPORT_TIME);
                }
                None => batch.is_at_end = true,
            }
        }
        let is_at_end = batch.is_at_end;
        health.add_log_records(batch);
        if is_at_end {
            caught_up.send_replace(true);
            // A pass may have found the thread late between those two calls.
            health.add_log_records(Batch::at_end());
            log.wait()?;
            caught_up.send_replace(false);
        }
    }
}

/// Reads the log as far as it goes now, for a process that does not follow it.
pub fn read_once(
    host: &Host,
    settings: &HealthSettings,
    mut excerpt: Excerpt,
) -> io::Result<Vec<Line>> {
    let mut log = Kmsg::open(&host.kmsg)?;
    for _ in 0..MAX_RECORDS_AT_ONCE {
        let Some(line) = log.next_line()? else { break };
        if let Some(record) = parse::record(&line) {
            take_in(&record, &mut excerpt, settings);
        }
    }
    Ok(excerpt.lines())
}

/// Offers the record to `excerpt`, and returns what it says about the node.
fn take_in(record: &Record, excerpt: &mut Excerpt, settings: &HealthSettings) -> Option<Message> {
    if !record.is_from_kernel && !settings.accept_user_records {
        return None;
    }
    let message = parse::message(record.text);
    excerpt.push(record, message.as_ref(), settings);
    message
}
