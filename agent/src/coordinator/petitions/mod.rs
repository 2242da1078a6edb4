//! The source of the jobs that a node asks for itself. It gathers facts, and the [`rules`] decide.

mod rules;
mod sentinel;

use std::sync::Arc;

use jiff::Timestamp;
use tokio::sync::{Notify, watch};

use super::slurm::Workload;
use crate::config::{Config, RESET_COMMAND, Repair};
use crate::health::Monitor;
use crate::host::{BootId, Host, files};
use crate::maintenance::Coordinator;
use crate::maintenance::journal::{Books, Journal};
use crate::maintenance::transition::Transition;
use crate::package::Stage;
use sentinel::Reading;

pub struct Petitioner {
    repair: Repair,
    host: Host,
    monitor: Monitor,
    sentinel: watch::Receiver<Reading>,
    workload: Option<Workload>,
    can_reset: bool,
    veto: Option<&'static str>,
    /// In a cluster, the controller's grant starts the job.
    enqueues: bool,
}

impl Petitioner {
    pub fn spawn(
        config: &Config,
        monitor: &Monitor,
        workload: Option<Workload>,
        news: &Arc<Notify>,
    ) -> Self {
        let Config { host, repair, .. } = config;
        let sentinel = match &config.reboot_required {
            Some(it) => {
                sentinel::watch(it, host, it.interval.unwrap_or(config.health.interval).get(), news)
            }
            None => watch::channel(Reading::Absent).1,
        };
        // The journal is all that keeps a node from doing it again after each boot.
        let forgets = host.is_real() && files::is_volatile(&config.paths.state_dir);
        Self {
            repair: repair.clone(),
            host: host.clone(),
            monitor: monitor.clone(),
            sentinel,
            workload,
            // A made-up machine must never reset a real GPU.
            can_reset: host.is_real() || repair.reset_command.words() != RESET_COMMAND,
            veto: (!config.maintenance.enabled)
                .then_some("`maintenance.enabled` is false")
                .or(forgets.then_some("the state folder would not survive a reboot")),
            enqueues: config.kubernetes.is_none(),
        }
    }

    /// The kernel log does not always say that a GPU has been reset.
    fn report_reset(&self, journal: &Journal, boot: &BootId) -> Option<()> {
        let open = journal.petitions.open.as_ref().filter(|it| it.boot == *boot)?;
        let is_done = open.reset.is_some() && journal.own_job()?.current()?.stage == Stage::Verify;
        let gpus = open.faults.iter().filter_map(|it| it.device.as_deref());
        is_done.then(|| self.monitor.note_reset(open.number, &gpus.collect::<Vec<_>>()))
    }
}

impl Coordinator for Petitioner {
    fn instruct(&self, books: &Books) -> Option<Transition> {
        let (journal, sentinel) = (&books.journal, self.sentinel.borrow().clone());
        if journal.petitions.is_empty() && !self.repair.enabled && sentinel == Reading::Absent {
            return rules::follow(books, self.enqueues);
        }
        let boot = self.host.boot_id().ok()?;
        self.report_reset(journal, &boot);
        let pass = self.monitor.latest().filter(|it| it.inventory.is_some());
        let facts = rules::Facts {
            now: Timestamp::now(),
            boot: &boot,
            findings: pass.as_ref().map(|it| &*it.health.findings),
            is_settling: pass.as_ref().is_some_and(|it| it.is_settling),
            can_reset: self.can_reset,
            sentinel: &sentinel,
            workload: self.workload.as_ref().and_then(|it| it.has_left().err()),
            veto: self.veto,
        };
        let next = rules::next(journal, &self.repair, &facts);
        (next != journal.petitions)
            .then(|| Transition::Petitions(next.into()))
            .or_else(|| rules::follow(books, self.enqueues))
    }

    fn awaits(&self, books: &Books) -> Option<String> {
        let petitions = &books.journal.petitions;
        if let Some(open) = &petitions.open {
            return open.waits_for.clone();
        }
        let person = petitions.needs_person.as_ref().map(|why| format!("a person: {why}"));
        person.or_else(|| match &*self.sentinel.borrow() {
            Reading::Present(what) if petitions.sentinel_is_spent => {
                Some(format!("the sentinel to go, since a reboot did not clear it: {what}"))
            }
            Reading::Unreadable(cause) => Some(format!("a sentinel that can be read: {cause}")),
            _ => None,
        })
    }
}
