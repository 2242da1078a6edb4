//! The source of the jobs that a node asks for itself. It gathers facts, and the [`rules`] decide.

use std::sync::Arc;

use jiff::Timestamp;
use nodekeeper_core::job::journal::{Journal, LocalState};
use nodekeeper_core::job::transition::Transition;
use nodekeeper_core::model::package::Stage;
use nodekeeper_core::model::period::Period;
use nodekeeper_core::model::time::BootId;
use nodekeeper_core::slot::coordinator::Coordinator;
use nodekeeper_core::slot::repair::{self, RESET_COMMAND, Reading, Repair};
use tokio::sync::{Notify, watch};

use super::sentinel;
use super::settings::RebootRequired;
use super::slurm::Workload;
use crate::host::{Host, files};
use crate::probes::monitor::Monitor;
use crate::step::orders::Context;

#[derive(Clone, Copy)]
pub struct Settings<'a> {
    pub repair: &'a Repair,
    pub reboot_required: Option<&'a RebootRequired>,
    /// How often the sentinel is read, unless it has an interval of its own.
    pub probe_interval: Period,
    pub is_in_cluster: bool,
}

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
        context: &Context,
        settings: Settings,
        monitor: &Monitor,
        workload: Option<Workload>,
        news: &Arc<Notify>,
    ) -> Self {
        let (host, repair) = (&context.host, settings.repair);
        let sentinel = match settings.reboot_required {
            Some(it) => sentinel::watch(
                it,
                host,
                it.interval.unwrap_or(settings.probe_interval).get(),
                news,
            ),
            None => watch::channel(Reading::Absent).1,
        };
        // The journal is all that keeps a node from doing it again after each boot.
        let forgets = host.is_real() && files::is_volatile(&context.state_dir);
        Self {
            repair: repair.clone(),
            host: host.clone(),
            monitor: monitor.clone(),
            sentinel,
            workload,
            // A made-up machine must never reset a real GPU.
            can_reset: host.is_real() || repair.reset_command.words() != RESET_COMMAND,
            veto: (!context.settings.enabled)
                .then_some("`maintenance.enabled` is false")
                .or(forgets.then_some("the state folder would not survive a reboot")),
            enqueues: !settings.is_in_cluster,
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
    fn instruct(&self, local: &LocalState) -> Option<Transition> {
        let (journal, sentinel) = (&local.journal, self.sentinel.borrow().clone());
        if journal.petitions.is_empty() && !self.repair.enabled && sentinel == Reading::Absent {
            return repair::follow(local, self.enqueues);
        }
        let boot = self.host.boot_id().ok()?;
        self.report_reset(journal, &boot);
        let pass = self.monitor.latest().filter(|it| it.inventory.is_some());
        let facts = repair::Facts {
            now: Timestamp::now(),
            boot: &boot,
            findings: pass.as_ref().map(|it| &*it.health.findings),
            is_settling: pass.as_ref().is_some_and(|it| it.is_settling),
            can_reset: self.can_reset,
            sentinel: &sentinel,
            workload: self.workload.as_ref().and_then(|it| it.has_left().err()),
            veto: self.veto,
        };
        let next = repair::next(journal, &self.repair, &facts);
        (next != journal.petitions)
            .then(|| Transition::NodeRequests(next.into()))
            .or_else(|| repair::follow(local, self.enqueues))
    }

    fn awaits(&self, local: &LocalState) -> Option<String> {
        let petitions = &local.journal.petitions;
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
