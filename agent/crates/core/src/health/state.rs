//! What the daemon knows about the node's health between two probes, and every change to it other
//! than a new reading: trends, learning, the fault record, `agent accept` and GPU resets.

use super::custom::Outcome;
use super::evaluate::{Evaluation, evaluate, node_settings};
use super::facts::Facts;
use super::faults::occurrences::Occurrences;
use super::faults::parts::Parts;
use super::faults::recorder::{Context, Recorder};
use super::faults::repeats::count_occurrences;
use super::gauge::{Gauge, amd_gauges, fault_gauges, gpu_gauges, link_gauges};
use super::hardware_file::HardwareFile;
use super::inventory::Inventory;
use super::settings::HealthSettings;
use super::summary::Health;
use super::trend_tracker::TrendTracker;
use crate::model::finding::Finding;
use crate::model::time::{BootId, Moment, Now, Uptime};

pub struct HealthState {
    /// The probes write their readings here.
    pub facts: Facts,
    pub faults: Recorder,
    trends: TrendTracker,
    /// Those of the latest refresh.
    repeats: Vec<Occurrences>,
    /// Each fatal fault that this daemon has had from the kernel log, once.
    ever_logged: Vec<Finding>,
    /// When the last full pass began. There is no verdict before the first one has ended.
    pass_started: Option<Uptime>,
    /// The error counters in `facts` have been read since the last refresh.
    has_new_counters: bool,
}

/// The node's health as the rest of the daemon sees it.
#[derive(Debug)]
pub struct Pass {
    /// When the last full pass began. Some of the facts may be newer.
    pub started: Uptime,
    pub health: Health,
    /// `None` while NVML is paused: such a pass proves nothing about the GPUs.
    pub inventory: Option<Inventory>,
    /// See [`Evaluation::logged_faults`].
    pub logged_faults: Vec<Finding>,
    /// See [`Evaluation::repeats`].
    pub repeats: Vec<Occurrences>,
    pub parts: Parts,
    /// The boot is so recent that links may still be coming up.
    pub is_settling: bool,
    pub gauges: Vec<Gauge>,
}

pub struct Refreshed {
    pub pass: Pass,
    /// `hardware.json` must be written now: the learned hardware has changed, or the kernel has
    /// logged a new fatal fault, which a storm could overwrite before another daemon reads it.
    pub needs_saving: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("no device is known as `{0}`")]
pub struct UnknownDevice(String);

impl HealthState {
    /// `stored` is `hardware.json`, or why it could not be read.
    pub fn new(settings: &HealthSettings, stored: Result<HardwareFile, String>) -> Self {
        let mut facts = Facts::default();
        for check in &settings.custom {
            let outcome = Outcome::Unknown("the check has not run yet".to_owned());
            facts.custom.insert(check.name.to_string(), outcome);
        }
        match stored {
            Ok(file) => {
                facts.learned = file.learned;
                facts.kernel_log.errors = file.logged_errors;
                facts.self_tests = file.self_tests;
            }
            Err(cause) => facts.hardware_file_error = Some(cause),
        }
        Self {
            facts,
            faults: Recorder::default(),
            trends: TrendTracker::default(),
            repeats: Vec::new(),
            ever_logged: Vec::new(),
            pass_started: None,
            has_new_counters: false,
        }
    }

    /// Records that `facts` holds all the readings of a full pass that began at `started`.
    pub fn complete_pass(&mut self, started: Uptime) {
        self.pass_started = Some(started);
        self.has_new_counters = true;
    }

    /// Updates the trends and the learned hardware from the facts, then evaluates them. `None`
    /// until the first full pass is complete.
    pub fn refresh(&mut self, settings: &HealthSettings, now: Now) -> Option<Refreshed> {
        let started = self.pass_started?;
        let facts = &mut self.facts;

        if self.has_new_counters {
            self.trends.observe_counters(facts, now.uptime);
            self.has_new_counters = false;
        }
        self.trends.observe_states(facts, now.uptime);
        facts.trends = self.trends.trends(settings, now.uptime);

        let learned_before = facts.learned.clone();
        let expect = node_settings(facts, settings).expect();
        facts.learned.prune(&expect, &facts.gpu);
        facts.learned.learn_gpus(&facts.gpu, &facts.amd);
        facts.learned.peermem |= facts.fabric.has_peermem;
        facts.learned.learn_links(&facts.links);
        facts.learned.host.learn(&facts.host);

        let parts = Parts::of(facts);
        let Evaluation { health, inventory, logged_faults, repeats } =
            self.evaluate_and_record(settings, &parts, Moment::rounded_down(now.wall));
        self.repeats.clone_from(&repeats);
        let has_new_fault = self.note_logged(&logged_faults);
        let facts = &self.facts;
        let pass = Pass {
            started,
            health,
            inventory: if facts.gpu.paused { None } else { Some(inventory) },
            logged_faults,
            repeats,
            parts,
            is_settling: facts.settling,
            gauges: [
                gpu_gauges(&facts.gpu),
                amd_gauges(&facts.amd),
                link_gauges(&facts.links),
                fault_gauges(self.faults.record(), &facts.recent_faults, settings.repeats),
            ]
            .concat(),
        };
        Some(Refreshed { pass, needs_saving: has_new_fault || facts.learned != learned_before })
    }

    /// Returns whether one of `faults` has not been logged before.
    fn note_logged(&mut self, faults: &[Finding]) -> bool {
        let known = self.ever_logged.len();
        for fault in faults {
            if !fault.is_among(&self.ever_logged) {
                self.ever_logged.push(fault.clone());
            }
        }
        self.ever_logged.len() > known
    }

    fn evaluate_and_record(
        &mut self,
        settings: &HealthSettings,
        parts: &Parts,
        now: Moment,
    ) -> Evaluation {
        let count = |faults: &Recorder| {
            count_occurrences(faults.record(), parts, settings.repeats.within, now)
        };
        let mut evaluate_with = |recent_faults, faults: &mut Recorder| {
            self.facts.recent_faults = recent_faults;
            let evaluation = evaluate(&self.facts, settings);
            let context = Context { facts: &self.facts, settings, parts, now };
            faults.observe(&evaluation.health.findings, &context);
            evaluation
        };
        let before = count(&self.faults);
        let evaluation = evaluate_with(before.clone(), &mut self.faults);
        let after = count(&self.faults);
        // A repair must never see a fault without the finding that says that it is a repeat.
        if after == before { evaluation } else { evaluate_with(after, &mut self.faults) }
    }

    /// `agent accept`: forgets what was learned, logged and counted about the device called `name`,
    /// or about every device. The next refresh learns the hardware as it then is.
    pub fn accept(&mut self, name: Option<&str>) -> Result<(), UnknownDevice> {
        if let Some(name) = name {
            let accepted =
                self.facts.device_named(name).ok_or_else(|| UnknownDevice(name.to_owned()))?;
            self.forget(|device| device == accepted);
        } else {
            self.forget(|_| true);
            self.facts.hardware_file_error = None;
        }
        Ok(())
    }

    fn forget(&mut self, is_selected: impl Fn(&str) -> bool) {
        self.faults.accept(&Parts::of(&self.facts), &self.repeats, &is_selected);
        self.facts.learned.forget(&is_selected);
        self.facts.learned.host.accept(&self.facts.host, &is_selected);
        self.facts.kernel_log.errors.forget(&is_selected);
        self.facts.self_tests.accept(&is_selected);
        self.trends.forget(&is_selected);
    }

    /// Forgets the errors of `gpus`, which the repair request `number` has reset. Returns false,
    /// and changes nothing, if that reset was already noted: errors logged since then are new.
    pub fn note_reset(&mut self, number: u64, gpus: &[&str]) -> bool {
        let errors = &mut self.facts.kernel_log.errors;
        if errors.last_reset == Some(number) {
            return false;
        }
        errors.last_reset = Some(number);
        let was_reset = |device: &str| gpus.contains(&device);
        errors.forget(was_reset);
        self.faults.note_reset(was_reset);
        self.facts.learned.forget_ecc_errors(was_reset);
        true
    }

    /// What to write to `hardware.json`. `None` while the existing file is unreadable, since only
    /// an operator may decide to lose what it holds.
    pub fn to_file(&self, boot: Option<BootId>) -> Option<HardwareFile> {
        let Facts { learned, kernel_log, self_tests, hardware_file_error: None, .. } = &self.facts
        else {
            return None;
        };
        Some(HardwareFile::new(
            boot,
            learned.clone(),
            kernel_log.errors.clone(),
            self_tests.clone(),
        ))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::health::kernel_log::parse;
    use crate::model::check::Check;

    const GPU: &str = "0000:1a:00.0";

    fn after_first_pass(stored: Result<HardwareFile, String>) -> HealthState {
        let mut state = HealthState::new(&HealthSettings::default(), stored);
        let gpu = json!({"nvml": {"devices": [{"pci": GPU, "uuid": "GPU-1"}]}});
        state.facts.gpu = serde_json::from_value(gpu).unwrap();
        state.complete_pass(Uptime(0));
        state
    }

    fn failing_checks(state: &mut HealthState) -> Vec<Check> {
        let pass = state.refresh(&HealthSettings::default(), Now::default()).unwrap().pass;
        let faults = pass.health.findings.into_iter();
        faults.filter(|fault| fault.severity.withholds_ready()).map(|fault| fault.check).collect()
    }

    fn log_xid(state: &mut HealthState, sequence: u64) {
        let message = parse::message("NVRM: Xid (PCI:0000:1a:00): 48, pid=7");
        state.facts.kernel_log.errors.record(sequence, message, &HealthSettings::default());
    }

    #[test]
    fn a_learned_gpu_is_missed_until_its_loss_is_accepted() {
        let mut state = after_first_pass(Ok(HardwareFile::default()));
        assert_eq!(failing_checks(&mut state), []);
        state.facts.gpu.nvml.as_mut().unwrap().devices.clear();
        state.accept(Some("GPU-2")).unwrap_err();
        assert_eq!(failing_checks(&mut state), [Check::GpuMissing]);
        state.accept(Some("GPU-1")).unwrap();
        assert_eq!(failing_checks(&mut state), []);
    }

    #[test]
    fn a_reset_clears_errors_only_once() {
        let mut state = after_first_pass(Ok(HardwareFile::default()));
        log_xid(&mut state, 1);
        assert!(state.note_reset(7, &[GPU]));
        assert_eq!(failing_checks(&mut state), []);
        log_xid(&mut state, 2);
        assert!(!state.note_reset(7, &[GPU]));
        assert_eq!(failing_checks(&mut state), [Check::GpuXid]);
    }

    #[test]
    fn an_unreadable_file_is_replaced_only_once_every_device_is_accepted() {
        let mut state = after_first_pass(Err("corrupt".to_owned()));
        assert_eq!(failing_checks(&mut state), [Check::AgentMemory]);
        state.accept(Some(GPU)).unwrap();
        assert!(state.to_file(None).is_none());
        state.accept(None).unwrap();
        assert!(state.to_file(None).is_some());
    }
}
