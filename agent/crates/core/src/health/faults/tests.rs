//! The record as it follows a node's health, from pass to pass and from boot to boot.

use std::time::Duration;

use serde_json::{Value, json};

use super::bounds::{MAX_FATAL, MAX_FATAL_PER_BOOT, MAX_WARNINGS};
use super::fault::{EndedBy, Fault};
use super::pace::Urgency;
use super::record::FaultRecord;
use super::recorder::Recorder;
use crate::health::custom::Outcome;
use crate::health::hardware_file::HardwareFile;
use crate::health::kernel_log::parse;
use crate::health::settings::HealthSettings;
use crate::health::state::HealthState;
use crate::model::check::Check;
use crate::model::finding::{Action, Finding};
use crate::model::time::{BootId, Now};

const GPU: &str = "0000:1a:00.0";
const OTHER_SLOT: &str = "0000:1b:00.0";

struct Node {
    state: HealthState,
    settings: HealthSettings,
    boot: u32,
    now: Now,
    /// This boot's kernel log.
    log: Vec<String>,
    findings: Vec<Finding>,
}

fn healthy(uuid: &str) -> Value {
    json!({"pci": GPU, "uuid": uuid, "serial": format!("serial of {uuid}")})
}

impl Node {
    fn new(settings: Value) -> Self {
        let settings = serde_json::from_value(settings).unwrap();
        let state = HealthState::new(&settings, Ok(HardwareFile::default()));
        let (log, findings) = Default::default();
        let mut node = Self { state, settings, boot: 0, now: Now::default(), log, findings };
        node.reboot();
        node.read_gpu(&healthy("A"));
        node
    }

    fn boot_id(&self) -> BootId {
        BootId(self.boot.to_string())
    }

    /// Starts a new daemon from the files that `written_in` left, and has it read the log.
    fn start_daemon(&mut self, written_in: BootId) {
        let boot = self.boot_id();
        let hardware = serde_json::to_vec(&self.state.to_file(Some(written_in))).unwrap();
        let faults = serde_json::to_vec(self.state.faults.record()).unwrap();
        let mut record = FaultRecord::parse(&faults).unwrap();
        record.end_earlier_boots(&boot, self.now);
        let hardware = HardwareFile::parse(&hardware, Some(&boot)).unwrap();
        let gpu = self.state.facts.gpu.clone();
        self.state = HealthState::new(&self.settings, Ok(hardware));
        self.state.faults = Recorder::new(record, Some(boot));
        self.state.facts.gpu = gpu;
        self.read_log();
    }

    fn reboot(&mut self) {
        let earlier = self.boot_id();
        self.boot += 1;
        self.log.clear();
        self.start_daemon(earlier);
    }

    fn read_log(&mut self) {
        let errors = &mut self.state.facts.kernel_log.errors;
        let counted = errors.cursor;
        for (sequence, line) in (1..).zip(&self.log).filter(|(number, _)| Some(*number) > counted) {
            errors.record(sequence, parse::message(line), &self.settings);
        }
    }

    fn pass(&mut self) {
        self.now = self.now + Duration::from_secs(30);
        self.state.complete_pass(self.now.uptime);
        self.findings = self.state.refresh(&self.settings, self.now).unwrap().pass.health.findings;
    }

    fn read_gpu(&mut self, device: &Value) {
        let address = device.get("pci").cloned().unwrap_or(GPU.into());
        let nvml = json!({"driverVersion": "580.1", "devices": [device]});
        let facts = json!({"bus": {"gpus": [{"pci": address}]}, "nvml": nvml});
        self.state.facts.gpu = serde_json::from_value(facts).unwrap();
        self.pass();
    }

    fn read_ecc_errors(&mut self, count: u64) {
        let mut gpu = healthy("A");
        gpu["readings"] = json!({"uncorrectableEccErrors": count});
        self.read_gpu(&gpu);
    }

    fn log(&mut self, line: String) {
        self.log.push(line);
        self.read_log();
        self.pass();
    }

    fn xid(&mut self, code: u32) {
        self.log(format!("NVRM: Xid (PCI:0000:1a:00): {code}, pid=7"));
    }

    fn xid_in_each_of(&mut self, boots: usize, code: u32) {
        for _ in 0..boots {
            self.reboot();
            self.xid(code);
        }
    }

    fn faults(&self) -> &[Fault] {
        self.state.faults.record().faults()
    }

    /// Each fatal entry as `NAME xCOUNT ENDED_BY`.
    fn fatal(&self) -> Vec<String> {
        let describe = |fault: &Fault| {
            let ending = fault.ended_by.map_or_else(|| "open".into(), |by| by.to_string());
            format!("{} x{} {ending}", fault.name(), fault.count)
        };
        self.faults().iter().filter(|fault| fault.is_fatal()).map(describe).collect()
    }

    fn occurrences(&self) -> Vec<u32> {
        let fatal = self.faults().iter().filter(|fault| fault.is_fatal());
        fatal.map(|fault| fault.occurrences).collect()
    }

    /// The device and the code of each `fault.repeated` finding of the latest pass.
    fn repeats(&self) -> Vec<(&str, Option<u32>)> {
        let repeats = self.findings.iter().filter(|finding| finding.check == Check::FaultRepeated);
        repeats.map(|finding| (finding.device.as_deref().unwrap_or(""), finding.code)).collect()
    }
}

#[test]
fn the_third_boot_with_a_fault_is_a_repeat_in_that_same_pass_until_the_period_is_over() {
    let mut node = Node::new(json!({}));
    node.xid_in_each_of(2, 79);
    node.xid(79);
    assert_eq!(node.repeats(), []);
    node.xid_in_each_of(1, 79);
    assert_eq!(node.repeats(), [(GPU, Some(79))]);
    assert_eq!(node.fatal(), ["Xid 79 x1 reboot", "Xid 79 x2 reboot", "Xid 79 x1 open"]);

    node.reboot();
    node.now = node.now + Duration::from_hours(29 * 24);
    node.pass();
    assert_eq!(node.repeats(), [(GPU, Some(79))]);
    node.now = node.now + Duration::from_hours(24);
    node.pass();
    assert_eq!(node.repeats(), []);
}

#[test]
fn different_faults_warnings_and_a_jobs_own_xids_are_no_repeats() {
    let mut node = Node::new(json!({"xid": {"31": {"class": "fatal"}}}));
    for code in [48, 95, 79] {
        node.xid_in_each_of(1, code);
    }
    node.xid_in_each_of(3, 63);
    node.xid_in_each_of(3, 31);
    assert_eq!((node.fatal().len(), node.repeats()), (6, vec![]));

    let mut node = Node::new(json!({"severity": {"gpu.xid": "fatal"}}));
    node.xid_in_each_of(3, 13);
    assert_eq!((node.fatal().len(), node.repeats()), (3, vec![]));
}

#[test]
fn a_restart_counts_no_line_twice_even_if_the_log_is_read_again_from_its_start() {
    let mut node = Node::new(json!({}));
    node.xid(48);
    node.state.note_reset(1, &[GPU]);
    node.xid(48);
    node.xid(48);
    let expected = ["Xid 48 x1 reset", "Xid 48 x2 open"];
    for written_in in [node.boot_id(), BootId("so its errors are dropped".into())] {
        node.start_daemon(written_in);
        node.pass();
        assert_eq!(node.fatal(), expected);
        assert_eq!(node.state.faults.unsaved(), Some(Urgency::AtStop));
    }
    node.xid(48);
    assert_eq!(node.fatal(), ["Xid 48 x1 reset", "Xid 48 x3 open"]);
}

#[test]
fn a_lost_gpu_and_its_xid_are_one_fault_of_the_last_known_part_in_either_order() {
    let mut node = Node::new(json!({}));
    let lost = json!({"fault": "lost"});
    node.read_gpu(&lost);
    node.xid(79);
    node.reboot();
    node.xid(79);
    node.reboot();
    node.pass();
    assert_eq!(node.fatal(), ["Xid 79 x1 reboot", "Xid 79 x1 reboot", "gpu.lost x1 open"]);
    assert_eq!(node.occurrences(), [1, 1, 0]);
    assert!(node.faults().iter().all(|fault| fault.part.id() == Some("serial of A")));
}

#[test]
fn a_reset_ends_only_a_fault_that_it_cures_and_the_next_one_is_a_new_occurrence() {
    let mut node = Node::new(json!({}));
    node.read_ecc_errors(1);
    node.state.note_reset(1, &[GPU]);
    node.read_ecc_errors(1);
    assert_eq!(node.fatal(), ["gpu.ecc x1 open"]);
    node.read_ecc_errors(0);
    node.read_ecc_errors(1);
    assert_eq!(node.fatal(), ["gpu.ecc x1 reset", "gpu.ecc x1 open"]);
}

#[test]
fn a_reset_gets_no_credit_for_a_warning_that_it_cannot_cure() {
    let mut node = Node::new(json!({}));
    node.read_gpu(&json!({"pci": GPU, "readings": {"persistenceMode": false}}));
    node.state.note_reset(1, &[GPU]);
    node.read_gpu(&healthy("A"));
    assert_eq!(node.faults().last().unwrap().ended_by, Some(EndedBy::Recovery));
}

#[test]
fn a_reset_that_only_the_driver_reports_ends_an_xid() {
    let mut node = Node::new(json!({}));
    for _ in 0..3 {
        node.xid(48);
        let change = "GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)";
        node.log(format!("NVRM: Xid (PCI:0000:1a:00): 154, {change}"));
    }
    assert_eq!(node.fatal(), ["Xid 48 x1 reset"; 3]);
    assert_eq!(node.repeats(), [(GPU, Some(48))]);
}

#[test]
fn a_fault_that_comes_and_goes_is_one_occurrence_and_no_failed_reading_ends_it() {
    let mut node = Node::new(json!({}));
    for count in [1, 0, 1, 0, 1] {
        node.read_ecc_errors(count);
    }
    node.read_gpu(&json!({"fault": "no_access"}));
    assert_eq!((node.fatal(), node.repeats()), (vec!["gpu.ecc x3 open".to_owned()], vec![]));
    node.read_ecc_errors(0);
    assert_eq!(node.fatal(), ["gpu.ecc x3 recovery"]);
}

#[test]
fn accept_restarts_the_count_and_forgets_nothing() {
    let mut node = Node::new(json!({"repeats": {"count": 2}}));
    node.xid_in_each_of(2, 79);
    node.state.accept(Some(GPU)).unwrap();
    node.pass();
    assert_eq!(node.faults().last().unwrap().ended_by, Some(EndedBy::Accept));
    node.xid(79);
    assert_eq!(node.fatal(), ["Xid 79 x1 reboot", "Xid 79 x1 accept", "Xid 79 x1 open"]);
    assert_eq!(node.repeats(), []);
    node.xid_in_each_of(1, 79);
    assert_eq!(node.repeats(), [(GPU, Some(79))]);
}

#[test]
fn accepting_each_fault_hides_no_repeat() {
    let mut node = Node::new(json!({}));
    for _ in 0..2 {
        node.xid(48);
        node.state.accept(None).unwrap();
        node.pass();
    }
    node.xid(48);
    assert_eq!(node.repeats(), [(GPU, Some(48))]);
}

#[test]
fn a_fault_that_outlasts_reboots_is_one_occurrence_until_it_has_been_seen_absent() {
    let mut node = Node::new(json!({}));
    for _ in 0..3 {
        node.read_ecc_errors(1);
        node.reboot();
    }
    assert_eq!((node.occurrences(), node.repeats()), (vec![1, 0, 0], vec![]));
    node.read_gpu(&json!({"fault": "no_access"}));
    node.read_ecc_errors(1);
    node.reboot();
    node.read_ecc_errors(0);
    node.reboot();
    node.read_ecc_errors(1);
    assert_eq!(node.occurrences(), [1, 0, 0, 0, 1]);

    node.reboot();
    for errors in [1, 0, 1] {
        node.read_ecc_errors(errors);
    }
    assert_eq!(node.occurrences(), [1, 0, 0, 0, 1, 1]);
    assert_eq!(node.repeats(), [(GPU, None)]);
}

#[test]
fn a_reading_that_is_bad_only_while_the_boot_settles_is_no_occurrence() {
    let mut node = Node::new(json!({}));
    for errors_once_settled in [0, 0, 0, 1] {
        node.reboot();
        node.state.facts.settling = true;
        node.read_ecc_errors(1);
        node.read_ecc_errors(errors_once_settled);
        node.state.facts.settling = false;
        node.pass();
    }
    assert_eq!((node.occurrences(), node.repeats()), (vec![0, 0, 0, 1], vec![]));
}

#[test]
fn a_gpu_that_boots_well_and_fails_under_its_first_job_counts_each_time() {
    let mut node = Node::new(json!({}));
    for _ in 0..3 {
        node.reboot();
        node.state.facts.settling = true;
        node.read_ecc_errors(0);
        node.read_ecc_errors(1);
        node.state.facts.settling = false;
        node.pass();
    }
    assert_eq!((node.occurrences(), node.repeats()), (vec![1, 1, 1], vec![(GPU, None)]));
}

#[test]
fn only_the_first_of_each_fatal_fault_in_a_boot_is_written_whatever_the_pace() {
    let mut node = Node::new(json!({}));
    let mut urgency_of = |code, reset| {
        node.state.note_reset(reset, &[GPU]);
        node.state.faults.take_unsaved();
        node.xid(code);
        node.state.faults.unsaved().unwrap()
    };
    let urgencies = [urgency_of(48, 1), urgency_of(48, 2), urgency_of(79, 3)];
    assert_eq!(urgencies, [Urgency::Immediate, Urgency::Urgent, Urgency::Immediate]);
}

#[test]
fn faults_follow_their_part_and_a_new_one_starts_clean() {
    let mut node = Node::new(json!({}));
    node.xid_in_each_of(3, 79);
    node.reboot();
    node.read_gpu(&json!({"pci": OTHER_SLOT, "uuid": "A"}));
    assert_eq!(node.repeats(), [(OTHER_SLOT, Some(79))]);

    node.reboot();
    node.read_gpu(&healthy("B"));
    assert!(node.faults().iter().all(|fault| fault.replaced));
    node.xid(79);
    assert_eq!(node.repeats(), []);
    assert_eq!(node.faults().last().unwrap().part.id(), Some("serial of B"));
}

#[test]
fn a_dead_gpu_that_was_accepted_leaves_no_faults_to_its_replacement() {
    let mut node = Node::new(json!({}));
    node.read_gpu(&json!({"fault": "lost"}));
    node.state.accept(None).unwrap();
    node.xid_in_each_of(3, 79);
    assert_eq!(node.repeats(), [(GPU, Some(79))]);
    node.reboot();
    node.read_gpu(&healthy("B"));
    assert_eq!(node.repeats(), []);
}

#[test]
fn no_storm_pushes_a_fatal_fault_out() {
    let mut node = Node::new(json!({}));
    node.xid(79);
    for _ in 0..6 {
        node.reboot();
        node.pass();
        for index in 0..200 {
            let outcome = Outcome::Failed { message: "x".repeat(1000), action: Action::None };
            node.state.facts.custom.insert(format!("check{index}"), outcome);
            node.log.push(format!("NVRM: Xid (PCI:0000:1a:00): {}, pid=7", 1000 + index));
        }
        node.read_log();
        node.pass();
        // What has found no room must not cause a write at every pass.
        node.state.faults.take_unsaved();
        node.pass();
        assert_eq!(node.state.faults.unsaved(), Some(Urgency::AtStop));
    }
    assert_eq!(node.fatal().first().unwrap(), "Xid 79 x1 reboot");
    assert_eq!(node.faults().len(), MAX_FATAL + MAX_WARNINGS);
    let fatal = node.faults().iter().filter(|fault| fault.is_fatal());
    let occurrences: usize = fatal.map(|fault| fault.occurrences as usize).sum();
    assert_eq!(occurrences, 1 + 6 * MAX_FATAL_PER_BOOT);
    assert!(serde_json::to_vec(node.state.faults.record()).unwrap().len() < 512 << 10);
}
