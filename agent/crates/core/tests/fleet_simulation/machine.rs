//! The truth about one host, which its agent sees only in part.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use nodekeeper_core::health::inventory::Inventory;
use nodekeeper_core::health::summary::Health;
use nodekeeper_core::job::journal::{Failure, FailureReason, LocalState, StepId, Task, Work};
use nodekeeper_core::job::observation::Observation;
use nodekeeper_core::model::check::Check;
use nodekeeper_core::model::finding::{Action, Finding, Verdict};
use nodekeeper_core::model::job_kind::JobKind;
use nodekeeper_core::model::package::Stage;
use nodekeeper_core::model::rollout::Rollout;
use nodekeeper_core::model::time::{BootId, Now, Uptime};
use nodekeeper_core::selftest::result::Run;
use serde_json::json;

use crate::event::{Event, HostName, Trace};
use crate::gpus::Gpus;
use crate::manifests::BROKEN_VERSION;
use crate::time::{MINUTE, Seconds, on_clock};

const FIRST_GPU: &str = "0000:1a:00.0";
const SECOND_GPU: &str = "0000:1b:00.0";

/// An error in the kernel log. A boot wipes them all.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::VariantArray)]
pub enum Xid {
    DoubleBitError = 48,
    NoAuxiliaryPower = 54,
    FallenOffTheBus = 79,
}

/// What goes wrong the next time that the host goes down.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::VariantArray)]
pub enum BootTrouble {
    IgnoresTheCommand,
    Hangs,
    LosesStateFolder,
    LosesGpu,
    LogsXid,
    HasNoNetwork,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Power {
    On { since: Seconds },
    Off { since: Seconds, until: Seconds },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pod {
    None,
    Evictable,
    /// A drain waits for it until an operator deletes it.
    Stuck,
}

struct Step {
    id: StepId,
    state: Observation,
    ends_at: Seconds,
    task: Task,
    /// The package that the step is for, with its version.
    package: Option<(String, String)>,
}

pub struct Machine {
    pub name: HostName,
    pub state_folder: LocalState,
    pub power: Power,
    pub boot: BootId,
    pub goes_down_at: Option<Seconds>,
    pub clock_skew: i32,
    pub xids: BTreeSet<Xid>,
    pub has_both_gpus: bool,
    pub gpus: Gpus,
    pub pod: Pod,
    /// No pod is scheduled to the host.
    pub has_no_work: bool,
    /// The number of a pod that tolerates the cordon, and is replaced as soon as it is evicted.
    pub tolerant_pod: Option<u32>,
    /// The version of each package whose `apply` has succeeded.
    pub installed: BTreeMap<String, String>,
    /// What a power cut would leave of `installed`.
    flushed: BTreeMap<String, String>,
    step: Option<Step>,
    boots: u32,

    pub failing_steps: u8,
    pub troubles: BTreeSet<BootTrouble>,
    pub disk_full_until: Seconds,
    pub cut_off_until: Seconds,
    pub has_no_network_until: Seconds,
}

impl Machine {
    pub fn new(name: HostName) -> Self {
        Self {
            name,
            state_folder: LocalState::default(),
            power: Power::On { since: 0 },
            boot: BootId("0".into()),
            goes_down_at: None,
            clock_skew: 0,
            xids: BTreeSet::new(),
            has_both_gpus: true,
            gpus: Gpus::default(),
            pod: Pod::Evictable,
            has_no_work: false,
            tolerant_pod: None,
            installed: BTreeMap::new(),
            flushed: BTreeMap::new(),
            step: None,
            boots: 0,
            failing_steps: 0,
            troubles: BTreeSet::new(),
            disk_full_until: 0,
            cut_off_until: 0,
            has_no_network_until: 0,
        }
    }

    /// `None` while the host is off.
    pub fn uptime(&self, now: Seconds) -> Option<Seconds> {
        let Power::On { since } = self.power else { return None };
        Some(now - since)
    }

    pub fn clocks(&self, now: Seconds) -> Now {
        let uptime = Uptime(u64::from(self.uptime(now).unwrap()) * 1_000_000);
        Now { wall: on_clock(now, self.clock_skew).0, uptime }
    }

    /// Lets a step end, and the host go down or come up.
    pub fn turn(&mut self, now: Seconds, rng: &mut Rng, trace: &mut Trace) {
        if let Power::Off { until, .. } = self.power {
            if now >= until {
                self.power_on(now, trace);
            }
            return;
        }
        if now >= self.disk_full_until {
            self.end_step_if_due(now);
        }
        if self.goes_down_at.is_some_and(|at| now >= at) {
            self.flush();
            self.power_off(now, rng.u32(10..=70), trace);
        }
    }

    pub fn power_off(&mut self, now: Seconds, length: Seconds, trace: &mut Trace) {
        if self.uptime(now).is_none() {
            return;
        }
        trace.note(self.name, format_args!("goes down"));
        self.kill_step(trace);
        if self.installed != self.flushed {
            self.installed = self.flushed.clone();
            // A step's result is no safer than the files that the step wrote.
            self.step.take_if(|step| step.state == Observation::Succeeded);
        }
        let hang = if self.troubles.remove(&BootTrouble::Hangs) { 12 * MINUTE } else { 0 };
        self.power = Power::Off { since: now, until: now + length + hang };
        self.goes_down_at = None;
    }

    fn power_on(&mut self, now: Seconds, trace: &mut Trace) {
        trace.note(self.name, format_args!("boots"));
        trace.events.push(Event::Booted { host: self.name });
        self.power = Power::On { since: now };
        self.boots += 1;
        self.boot = BootId(self.boots.to_string());
        self.xids.clear();
        for trouble in std::mem::take(&mut self.troubles) {
            match trouble {
                BootTrouble::LosesStateFolder => {
                    (self.state_folder, self.gpus.record, self.step) = Default::default();
                    trace.events.push(Event::StateFolderLost { host: self.name });
                }
                BootTrouble::LosesGpu => self.has_both_gpus = false,
                BootTrouble::LogsXid => drop(self.xids.insert(Xid::FallenOffTheBus)),
                BootTrouble::HasNoNetwork => self.has_no_network_until = now + 8 * MINUTE,
                BootTrouble::IgnoresTheCommand | BootTrouble::Hangs => {}
            }
        }
    }

    pub fn flush(&mut self) {
        self.flushed.clone_from(&self.installed);
    }

    pub fn launch(&mut self, id: StepId, task: &Task, document: &Rollout, ends_at: Seconds) {
        let package = task.packages.first().and_then(|name| document.package(name));
        let package =
            package.map(|package| (package.name.to_string(), package.version.to_string()));
        let state = Observation::Running;
        self.step = Some(Step { id, state, ends_at, task: task.clone(), package });
    }

    pub fn observe(&self, id: StepId) -> Observation {
        let step = self.step.as_ref().filter(|step| step.id == id);
        step.map_or(Observation::NeverStarted, |step| step.state.clone())
    }

    pub fn kill_step(&mut self, trace: &mut Trace) {
        let Some(step) = self.running_step() else { return };
        step.state = Observation::Vanished;
        if step.task.holds_if_killed() {
            trace.events.push(Event::FlashKilled { host: self.name });
        }
    }

    fn running_step(&mut self) -> Option<&mut Step> {
        self.step.as_mut().filter(|step| step.state == Observation::Running)
    }

    fn end_step_if_due(&mut self, now: Seconds) {
        let is_due = |step: &mut Step| step.state == Observation::Running && now >= step.ends_at;
        let Some(mut step) = self.step.take_if(is_due) else { return };
        step.state = if step.task.work == Work::SelfTest {
            Observation::SelfTested(self.self_test(now).into())
        } else if self.perform(&step, now) {
            Observation::Succeeded
        } else {
            Observation::Failed(Failure::new(FailureReason::Exit, "`run` exited with 1"))
        };
        self.step = Some(step);
    }

    /// Has the step's effect on the host, and says whether it succeeded.
    fn perform(&mut self, step: &Step, now: Seconds) -> bool {
        if step.task.work == Work::Reboot {
            if !self.troubles.remove(&BootTrouble::IgnoresTheCommand) {
                self.goes_down_at.get_or_insert(now + 10);
            }
            return true;
        }
        let (package, version) = step.package.clone().unwrap();
        if step.task.recheck {
            return self.installed.get(&package) == Some(&version);
        }
        if let Some(left) = self.failing_steps.checked_sub(1) {
            self.failing_steps = left;
            return false;
        }
        if JobKind::of(&package) == JobKind::Repair {
            self.xids.remove(&Xid::DoubleBitError);
        } else if step.task.stage == Stage::Apply {
            if version == BROKEN_VERSION.to_string() {
                self.installed.remove(&package);
                return false;
            }
            self.installed.insert(package, version);
        }
        true
    }

    pub fn self_test(&self, now: Seconds) -> Run {
        self.gpus.self_test(now, self.pod != Pod::None)
    }

    pub fn logged_faults(&self) -> Vec<Finding> {
        let of_xid = |xid: &Xid| {
            let action = match xid {
                Xid::DoubleBitError => Action::ResetGpu,
                Xid::NoAuxiliaryPower => Action::Inspect,
                Xid::FallenOffTheBus => Action::Reboot,
            };
            let finding = Finding::fatal(Check::GpuXid, action, "an Xid").on(FIRST_GPU);
            Finding { code: Some(*xid as u32), ..finding }
        };
        self.xids.iter().map(of_xid).collect()
    }

    pub fn findings(&self) -> Vec<Finding> {
        let mut findings = self.logged_faults();
        findings.extend(self.gpus.record.findings());
        if !self.has_both_gpus {
            let missing = Finding::fatal(Check::GpuMissing, Action::Inspect, "it is gone");
            findings.push(missing.on(SECOND_GPU));
        }
        findings
    }

    pub fn probe(&self) -> (Health, Inventory) {
        let findings = self.findings();
        let gpu = json!({"readable": true, "lanes": 16});
        let gpus = if self.has_both_gpus {
            json!({FIRST_GPU: gpu, SECOND_GPU: gpu})
        } else {
            json!({FIRST_GPU: gpu})
        };
        let inventory = json!({"gpus": gpus, "links": {}, "faults": findings});
        let unprobed = Health::unknown(Check::AgentStarting, "");
        let health = Health { verdict: Verdict::of(&findings), findings, ..unprobed };
        (health, serde_json::from_value(inventory).unwrap())
    }
}
