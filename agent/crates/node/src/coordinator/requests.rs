//! The coordinator for the repairs, reboots and self-tests that a node requests for itself. It gathers the
//! facts, and the rules in [`requests`] decide.

use std::sync::Arc;

use nodekeeper_core::health::gpu::facts::reset_together;
use nodekeeper_core::job::journal::LocalState;
use nodekeeper_core::job::transition::Transition;
use nodekeeper_core::job::wait::WaitReason;
use nodekeeper_core::model::period::Period;
use nodekeeper_core::model::time::Now;
use nodekeeper_core::selftest::settings::SelfTestSettings;
use nodekeeper_core::slot::coordinator::Coordinator;
use nodekeeper_core::slot::requests::{self, Facts, Forbidden, Repair, SelfTestFacts, Sentinel};
use tokio::sync::{Notify, watch};

use super::sentinel;
use super::settings::RebootRequired;
use super::slurm::Workload;
use crate::context::Context;
use crate::gpu_reset;
use crate::host::{Host, files};
use crate::probes::monitor::Monitor;

#[derive(Clone, Copy)]
pub struct RequestSettings<'a> {
    pub repair: &'a Repair,
    pub reboot_required: Option<&'a RebootRequired>,
    /// How often the sentinel is read, unless it has an interval of its own.
    pub probe_interval: Period,
    pub is_in_cluster: bool,
}

pub struct RequestCoordinator {
    repair: Repair,
    self_test: SelfTestSettings,
    host: Host,
    monitor: Monitor,
    sentinel: watch::Receiver<Sentinel>,
    workload: Option<Workload>,
    can_reset: bool,
    has_built_in_reset: bool,
    forbidden: Option<Forbidden>,
    is_in_cluster: bool,
}

impl RequestCoordinator {
    pub fn spawn(
        context: &Context,
        settings: RequestSettings,
        monitor: &Monitor,
        workload: Option<Workload>,
        wake: &Arc<Notify>,
    ) -> Self {
        let host = &context.host;
        let sentinel = match settings.reboot_required {
            Some(required) => {
                let interval = required.interval.unwrap_or(settings.probe_interval);
                sentinel::watch(required, host, interval.get(), wake)
            }
            None => watch::channel(Sentinel::Absent).1,
        };
        let forbidden = if !context.settings.enabled {
            Some(Forbidden::MaintenanceDisabled)
        } else if host.is_real() && files::is_volatile(&context.state_dir) {
            Some(Forbidden::VolatileState)
        } else {
            None
        };
        let mut repair = settings.repair.clone();
        let has_built_in_reset = repair.has_built_in_reset();
        if has_built_in_reset {
            repair.reset_command = gpu_reset::step_command(host);
        }
        Self {
            can_reset: !has_built_in_reset || (repair.enabled && gpu_reset::is_allowed(host)),
            has_built_in_reset,
            repair,
            self_test: context.self_test.settings.clone(),
            host: host.clone(),
            monitor: monitor.clone(),
            sentinel,
            workload,
            forbidden,
            is_in_cluster: settings.is_in_cluster,
        }
    }
}

impl Coordinator for RequestCoordinator {
    fn reconcile(&self, local: &LocalState, now: Now) -> Option<Transition> {
        let sentinel = self.sentinel.borrow().clone();
        let wants_self_test =
            self.self_test.every.is_some() || local.journal.self_tests.asked.is_some();
        let may_request = self.repair.enabled || sentinel != Sentinel::Absent || wants_self_test;
        if !may_request && local.journal.requests.is_empty() {
            return requests::reconcile_queue(local, self.is_in_cluster);
        }
        let latest = self.monitor.latest();
        let pass = latest.as_ref().filter(|pass| pass.inventory.is_some());
        let peers = match pass {
            Some(pass) if self.has_built_in_reset => reset_together(&pass.health.gpus),
            // A site's own command is given only the faulty GPUs.
            _ => Vec::new(),
        };
        let facts = Facts {
            now,
            boot: &self.host.boot_id().ok()?,
            findings: pass.map(|pass| &*pass.health.findings),
            repeats: pass.map_or(&[], |pass| &pass.repeats),
            parts: latest.as_ref().map(|pass| &pass.parts),
            is_settling: pass.is_some_and(|pass| pass.is_settling),
            can_reset: self.can_reset,
            reset_together: &peers,
            sentinel: &sentinel,
            workload: self.workload.as_ref().and_then(|workload| workload.check_empty().err()),
            forbidden: self.forbidden,
            self_test: SelfTestFacts {
                after_repair: self.self_test.after_repair,
                every: self.self_test.every,
                health: pass.map(|pass| &pass.health),
            },
        };
        requests::reconcile(local, &self.repair, &facts, self.is_in_cluster)
    }

    fn idle_reason(&self, local: &LocalState) -> Option<WaitReason> {
        requests::idle_reason(&local.journal, &self.sentinel.borrow())
    }

    /// Tells the probes of a finished reset, since the kernel log does not always show one.
    fn start_calls(&mut self, local: &LocalState) {
        if local.journal.requested_job().is_some()
            && let Ok(boot) = self.host.boot_id()
            && let Some(request) = requests::completed_reset(&local.journal, &boot)
        {
            let gpus: Vec<_> =
                request.faults.iter().filter_map(|fault| fault.device.as_deref()).collect();
            self.monitor.note_reset(request.number, &gpus);
        }
    }
}
