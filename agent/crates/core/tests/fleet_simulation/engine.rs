//! The agent's loop: asks the coordinators and the lifecycle for a move, records it, and acts.

use std::sync::{Arc, LazyLock};

use fastrand::Rng;
use nodekeeper_core::health::inventory::Inventory;
use nodekeeper_core::health::summary::Health;
use nodekeeper_core::job::journal::{Grant, GrantState, Work};
use nodekeeper_core::job::lifecycle::{self, Move, Observed};
use nodekeeper_core::job::probing::{self, Probing};
use nodekeeper_core::job::settings::MaintenanceSettings;
use nodekeeper_core::job::slot_state::SlotState;
use nodekeeper_core::job::transition::Transition;
use nodekeeper_core::job::view::View;
use nodekeeper_core::job::wait::WaitReason;
use nodekeeper_core::job::{self, event};
use nodekeeper_core::model::check::Check;
use nodekeeper_core::model::finding::{Finding, Verdict};
use nodekeeper_core::model::job_kind::JobKind;
use nodekeeper_core::model::package::Stage;
use nodekeeper_core::model::period::Period;
use nodekeeper_core::model::quarantine::Source;
use nodekeeper_core::model::time::{Now, Uptime};
use nodekeeper_core::slot::coordinator::Coordinator;
use nodekeeper_core::slot::hold::Holds;
use nodekeeper_core::slot::kubernetes::{self, Admission, Assignment};
use nodekeeper_core::slot::requests::{self, Facts, Repair, SelfTestFacts, Sentinel};
use nodekeeper_core::slot::{quarantine, report, self_test};

use crate::api::Api;
use crate::event::{Event, Trace};
use crate::gpus::SelfTestConfig;
use crate::link::{self, Link};
use crate::machine::Machine;
use crate::time::Seconds;

pub static SETTINGS: LazyLock<MaintenanceSettings> = LazyLock::new(|| MaintenanceSettings {
    reboot_retry_after: Period::minutes(2),
    verify_timeout: Period::minutes(1),
    ..MaintenanceSettings::default()
});

/// A running daemon. All that it knows beyond the state folder is lost when it is killed.
pub struct Agent {
    repair: Repair,
    self_test: SelfTestConfig,
    link: Link,
    /// `None` before the first probe.
    health: Option<Health>,
    /// When the latest pass began, and what it found. `None` unless it read the GPUs.
    pass: Option<(Uptime, Inventory)>,
    /// The kernel log is read even while the GPUs are not.
    logged_faults: Vec<Finding>,
    waiting: Option<WaitReason>,
    /// The stored status may be out of date.
    has_news: bool,
}

impl Agent {
    pub fn start(repairs: bool, self_test: SelfTestConfig) -> Self {
        let repair = Repair { enabled: repairs, ..Repair::default() };
        let link = Link::default();
        Self {
            repair,
            self_test,
            link,
            health: None,
            pass: None,
            logged_faults: Vec::new(),
            waiting: None,
            has_news: true,
        }
    }

    /// Each part of the daemon may or may not get its turn, since they run side by side.
    pub fn turn(
        &mut self,
        now: Seconds,
        machine: &mut Machine,
        api: &mut Api,
        rng: &mut Rng,
        trace: &mut Trace,
    ) {
        if rng.u8(..8) > 0 {
            self.has_news |= self.link.read(now, machine, api);
        }
        if rng.u8(..4) > 0 {
            self.probe(now, machine);
        }
        for _ in 0..rng.u8(1..=6) {
            let waiting = match self.next_move(now, machine, api, trace) {
                Ok(Some(transition)) => {
                    self.record(&transition, now, machine, rng, trace);
                    continue;
                }
                Ok(None) => self.idle_reason(machine),
                Err(reason) => Some(reason),
            };
            self.has_news |= self.waiting != waiting;
            self.waiting = waiting;
            break;
        }
        if (self.has_news || self.link.is_heartbeat_due(now)) && rng.u8(..8) > 0 {
            let view = self.view(machine);
            let agent = report::Agent {
                local: Some(&machine.state_folder),
                view: &view,
                health: self.health.as_ref(),
                is_maintenance_enabled: true,
                drains_itself: false,
                tests_new_nodes: self.self_test.new_nodes,
            };
            self.has_news = self.link.write(now, &agent, machine, api, trace).is_none();
        }
    }

    /// What `agent status` says about maintenance.
    pub fn view(&self, machine: &Machine) -> View {
        let view = View::of(&machine.state_folder.journal);
        match &self.waiting {
            Some(reason) => view.waiting(reason, None),
            None => view,
        }
    }

    fn idle_reason(&self, machine: &Machine) -> Option<WaitReason> {
        let journal = &machine.state_folder.journal;
        requests::idle_reason(journal, &Sentinel::Absent)
            .or_else(|| self.link.assignment.as_ref().and_then(Assignment::idle_reason))
            .or_else(|| journal.requests.due().map(|_| WaitReason::Slot))
            .or_else(|| job::quarantine::wait_reason(journal))
    }

    /// What makes the verdict `not_ready`, if it is.
    pub fn fatal_finding(&self) -> Option<&Finding> {
        self.health.as_ref().filter(|health| health.verdict == Verdict::NotReady)?.worst()
    }

    pub fn probe(&mut self, now: Seconds, machine: &Machine) {
        self.logged_faults = machine.logged_faults();
        let (job, uptime) = (machine.state_folder.journal.job.as_ref(), machine.clocks(now).uptime);
        if probing::decide(job, self.waiting.as_ref(), uptime, uptime) == Probing::Paused {
            if self.pass.take().is_some() || self.health.is_none() {
                self.health = Some(Health::unknown(Check::GpuPaused, "GPUs are not read"));
                self.has_news = true;
            }
        } else if let (Some(health), Some((started, _))) = (&self.health, &mut self.pass)
            && health.findings == machine.findings()
        {
            *started = uptime;
        } else {
            let (health, inventory) = machine.probe();
            (self.health, self.pass) = (Some(health), Some((uptime, inventory)));
            self.has_news = true;
        }
    }

    /// The transition to record, `None` if there is no job, or else the reason to wait.
    fn next_move(
        &mut self,
        now: Seconds,
        machine: &mut Machine,
        api: &mut Api,
        trace: &mut Trace,
    ) -> Result<Option<Transition>, WaitReason> {
        let transition = match self.reconcile(now, machine, trace) {
            Some(transition) => transition,
            None => match self.decide(now, machine) {
                Move::Idle => return Ok(None),
                Move::Wait(reason) => return Err(reason),
                Move::Stop(_) => {
                    machine.kill_step(trace);
                    return Err(WaitReason::AbortedStep);
                }
                Move::Record(transition) => match self.admit(&transition, now, machine, api) {
                    Ok(()) => transition,
                    Err(reason) => {
                        self_test::instead_of_waiting(&machine.state_folder.journal, &reason)
                            .ok_or(reason)?
                    }
                },
            },
        };
        if now < machine.disk_full_until {
            return Err(WaitReason::HostError { cause: "the disk is full".into() });
        }
        Ok(Some(transition))
    }

    /// Asks the coordinators in the daemon's order.
    fn reconcile(&self, now: Seconds, machine: &Machine, trace: &mut Trace) -> Option<Transition> {
        let (local, clocks) = (&machine.state_folder, machine.clocks(now));
        if let Some(transition) = holds(machine).reconcile(local, clocks) {
            if transition == Transition::Hold(None) {
                trace.events.push(Event::HoldExpired { host: machine.name });
            }
            return Some(transition);
        }
        let facts = Facts {
            now: clocks,
            boot: &machine.boot,
            findings: self.pass.as_ref().and(self.health.as_ref()).map(|health| &*health.findings),
            repeats: &[],
            parts: None,
            is_settling: false,
            can_reset: true,
            reset_together: &[],
            sentinel: &Sentinel::Absent,
            workload: None,
            forbidden: None,
            self_test: SelfTestFacts {
                after_repair: self.self_test.after_repair,
                every: self.self_test.is_scheduled.then_some(Period::minutes(7)),
                health: self.pass.as_ref().and(self.health.as_ref()),
            },
        };
        requests::reconcile(local, &self.repair, &facts, true)
            .or_else(|| {
                let transition = self.reconcile_quarantine(clocks, machine)?;
                if now >= machine.disk_full_until {
                    trace.events.extend(own_decision(&transition, machine));
                }
                Some(transition)
            })
            .or_else(|| kubernetes::reconcile(local, self.link.assignment.as_ref()?))
    }

    fn reconcile_quarantine(&self, now: Now, machine: &Machine) -> Option<Transition> {
        let facts = quarantine::Facts {
            now: now.wall,
            boot: &machine.boot,
            verdict: self.pass.as_ref().and(self.health.as_ref()).map(|health| health.verdict),
            logged_faults: &self.logged_faults,
        };
        quarantine::reconcile(&machine.state_folder.journal, &facts)
    }

    fn decide(&self, now: Seconds, machine: &Machine) -> Move {
        let local = &machine.state_folder;
        let running = local.journal.job.as_ref().and_then(|job| job.running);
        let seen = Observed {
            now: machine.clocks(now),
            boot: &machine.boot,
            shutting_down: machine.goes_down_at.is_some(),
            step: running.map(|step| machine.observe(step)),
            hardware: self.pass.as_ref().map(|(started, inventory)| (*started, inventory)),
        };
        lifecycle::next(local, &SETTINGS, &seen)
    }

    fn admit(
        &self,
        transition: &Transition,
        now: Seconds,
        machine: &Machine,
        api: &mut Api,
    ) -> Result<(), WaitReason> {
        let (local, link) = (&machine.state_folder, &self.link);
        holds(machine).admit(local, transition)?;
        let logged_faults = self.health.as_ref().map(|_| &*self.logged_faults);
        quarantine::admit(&local.journal, transition, logged_faults)?;
        match kubernetes::admit(local, transition, link.assignment.as_ref(), &link.contact) {
            Admission::Allowed => Ok(()),
            Admission::Wait(reason) => Err(reason),
            Admission::IfConfirmed(grant) => link::confirm(now, grant, machine, api),
        }
    }

    /// Writes the transition to the journal, and then launches the step that it starts.
    pub fn record(
        &mut self,
        transition: &Transition,
        now: Seconds,
        machine: &mut Machine,
        rng: &mut Rng,
        trace: &mut Trace,
    ) {
        if transition.needs_flush(&machine.state_folder.journal) {
            machine.flush();
        }
        let clocks = machine.clocks(now);
        let (host, journal) = (machine.name, &machine.state_folder.journal);
        let was_quarantined = journal.quarantine.decisions.has(Source::Automatic);
        let job = journal
            .job
            .as_ref()
            .map(|job| Arc::clone(&machine.state_folder.documents[&job.revision]));
        if let Some(job) =
            job.as_ref().filter(|job| job.self_test && *transition == Transition::Finish)
        {
            trace.events.push(Event::EndedJobWithSelfTest { host, kind: JobKind::of(&job.name) });
        }
        let before = trace.is_on().then(|| machine.state_folder.clone());
        let local = &mut machine.state_folder;
        transition.apply(local, &machine.boot, clocks);
        let needed = local.journal.revisions();
        local.documents.retain(|revision, _| needed.contains(revision));
        if let Some(line) =
            before.and_then(|before| event::Event::of(transition, &before, local, clocks.wall))
        {
            trace.note(machine.name, format_args!("{line}"));
        }
        (self.waiting, self.has_news) = (None, true);

        match transition {
            Transition::SelfTested(run) | Transition::RecordSelfTest(run) => {
                let decision = local.journal.quarantine.decisions.automatic.clone();
                if let Some(decision) = decision.filter(|new| new.quarantined && !was_quarantined) {
                    trace.events.push(Event::Quarantined {
                        host,
                        source: Source::Automatic,
                        decision,
                    });
                }
                let job = job.filter(|_| matches!(transition, Transition::SelfTested(_)));
                trace.events.push(Event::SelfTested { host, result: run.report.result, job });
                machine.gpus.record.add(run);
                self.probe(now, machine);
            }
            Transition::Start => self.launch(now, machine, rng, trace),
            Transition::Finish => trace.events.push(Event::Verified { host: machine.name }),
            Transition::Grant(Grant { state: GrantState::Wanted, .. })
                if local
                    .journal
                    .job
                    .as_ref()
                    .is_some_and(|job| self.link.skips_quarantined(job)) =>
            {
                trace.events.push(Event::WantsSlotForSkippingRollout { host: machine.name });
            }
            _ => {}
        }
    }

    fn launch(&mut self, now: Seconds, machine: &mut Machine, rng: &mut Rng, trace: &mut Trace) {
        let local = &machine.state_folder;
        let job = local.journal.job.as_ref().unwrap();
        let Some(step) = job.running else { return };
        let task = job.current().unwrap().clone();
        let document = Arc::clone(&local.documents[&job.revision]);
        let grant = SlotState::of(&local.journal).claimed_grant();
        let is_quick = task.work == Work::Reboot || task.recheck || task.stage == Stage::Prepare;
        machine.launch(step, &task, &document, now + rng.u32(..if is_quick { 5 } else { 30 }));
        self.probe(now, machine);
        if task.stage != Stage::Prepare && !task.recheck {
            trace.events.push(Event::Changing { host: machine.name, grant, document, task });
        }
    }
}

fn holds(machine: &Machine) -> Holds {
    Holds { boot: Some(machine.boot.clone()) }
}

/// The quarantine or release that the node decides on by this transition.
fn own_decision(transition: &Transition, machine: &Machine) -> Option<Event> {
    let Transition::Quarantine(next) = transition else { return None };
    let (host, known) = (machine.name, &machine.state_folder.journal.quarantine.decisions);
    let decision = next.decisions.automatic.clone().filter(|_| next.decisions != *known)?;
    Some(if decision.quarantined {
        Event::Quarantined { host, source: Source::Automatic, decision }
    } else {
        Event::ReleasedItself { host }
    })
}
