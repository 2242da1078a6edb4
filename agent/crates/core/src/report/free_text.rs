//! Removes text that people or a site's own programs wrote. It could name anyone and anything, so
//! no pseudonym can make it anonymous.

use crate::evidence::Evidence;
use crate::health::custom::Outcome;
use crate::health::faults::record::FaultRecord;
use crate::health::kernel_log::excerpt::Line;
use crate::health::snapshot::Snapshot;
use crate::job::event::Event;
use crate::model::check::Check;
use crate::model::finding::Finding;
use crate::selftest::measurement::Test;

const LEFT_OUT: &str = "(left out)";
/// In the message of an event, a name or a reason comes after one of these.
const BEFORE_FREE_TEXT: [&str; 2] = [", by ", ": "];

pub fn remove_from_evidence(evidence: &mut Evidence) {
    remove_from_findings(&mut evidence.label.subject.faults);
    remove_from_kernel_lines(&mut evidence.kernel_lines);
    evidence.readings.iter_mut().for_each(remove_from_readings);
}

/// The rest of the log tells of the site: its file servers, its users and its firewall's traffic.
pub fn remove_from_kernel_lines(lines: &mut Vec<Line>) {
    lines.retain(Line::is_about_hardware);
}

pub fn remove_from_findings(findings: &mut [Finding]) {
    for finding in findings {
        remove_custom_output(&finding.check, &mut finding.message);
    }
}

pub fn remove_from_faults(record: &mut FaultRecord) {
    let mut faults = record.faults().to_vec();
    for fault in &mut faults {
        remove_custom_output(&fault.check, &mut fault.message);
    }
    *record = faults.into_iter().collect();
}

fn remove_custom_output(check: &Check, message: &mut String) {
    let quotes_command = match check {
        Check::Custom(_) => true,
        Check::SelfTest(name) => name.parse::<Test>().is_err(),
        _ => false,
    };
    if quotes_command {
        *message = LEFT_OUT.into();
    }
}

pub fn remove_from_readings(readings: &mut Snapshot) {
    for failure in readings.facts_mut().self_tests.failures_mut() {
        remove_custom_output(&Check::SelfTest(failure.name.clone()), &mut failure.message);
    }
    for outcome in readings.facts_mut().custom.values_mut() {
        match outcome {
            Outcome::Failed { message, .. } | Outcome::Unknown(message) => {
                *message = LEFT_OUT.into();
            }
            Outcome::Passed => {}
        }
    }
}

pub fn remove_from_event(event: &mut Event) {
    // Every field is named, so that a new one cannot get into an anonymous report unnoticed.
    let Event {
        version: _,
        at: _,
        rollout: _,
        packages: _,
        stage: _,
        state: _,
        failed: _,
        step: _,
        changes: _,
        reason,
        message,
        author,
    } = event;
    *author = None;
    if reason.is_some() {
        // The detail of a failure may name a registry or a path.
        *message = LEFT_OUT.into();
    }
    // A stored message is plain text, so it is cut where the agent's own words may end.
    for separator in BEFORE_FREE_TEXT {
        if let Some(end) = message.find(separator) {
            message.truncate(end);
        }
    }
}
