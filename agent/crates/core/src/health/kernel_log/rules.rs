//! Turns the errors in the kernel log into findings.

use super::class::Class;
use super::codes::XID_OFF_THE_BUS;
use super::error::{ErrorCount, ErrorKind, LoggedError};
use super::facts::KernelLogFacts;
use super::table;
use crate::health::facts::Facts;
use crate::health::faults::fault::LogPosition;
use crate::health::settings::{Expect, HealthSettings};
use crate::model::check::Check;
use crate::model::finding::{Action, FaultKey, Finding, Severity};

pub fn findings(facts: &Facts, settings: &HealthSettings, expect: &Expect) -> Vec<Finding> {
    let KernelLogFacts { unreadable, denied, errors } = &facts.kernel_log;
    let mut findings = Vec::new();
    if let Some(cause) = unreadable {
        // Some faults of a GPU show only in the log, so without it nobody can call one healthy.
        let has_gpus = facts.gpu_count() > 0 || expect.gpus > Some(0);
        let severity = if has_gpus { Severity::Unknown } else { Severity::Warning };
        let finding = Finding::new(Check::KernelLogUnreadable, severity, Action::None, cause);
        findings.push(Finding { denied: *denied, ..finding });
    }
    if errors.missed > 0 {
        let message =
            format!("{} records were overwritten before they could be read", errors.missed);
        findings.push(Finding::warning(Check::KernelLogGap, Action::None, message));
    }

    // Errors that share a check, a device and a code are one fault, and the worst speaks for it.
    let mut entries: Vec<_> =
        errors.entries.iter().filter(|entry| is_reported(&entry.error, facts)).collect();
    entries.sort_by_cached_key(|entry| entry.error.impact(settings).rank());
    for entry in entries {
        let finding = finding(entry, settings);
        if !findings.iter().any(|worse| worse.is_same_fault(&finding)) {
            findings.push(finding);
        }
    }
    findings
}

/// What the log has about one fault: the lines of the worst severity among those with its key.
#[derive(Clone, Copy)]
pub struct Logged {
    pub position: LogPosition,
    /// Before `health.severity` is applied.
    pub severity: Severity,
    pub is_caused_by_job: bool,
}

pub fn logged(fault: FaultKey, facts: &Facts, settings: &HealthSettings) -> Option<Logged> {
    let severity_of = |entry: &ErrorCount| entry.error.impact(settings).class.severity();
    let entries = facts.kernel_log.errors.entries.iter().filter(|ErrorCount { error, .. }| {
        (error.device.as_deref(), error.kind.code()) == (fault.device, fault.code)
            && error.kind.check() == *fault.check
            && is_reported(error, facts)
    });
    let severity = entries.clone().map(severity_of).min()?;
    let mut logged = Logged { position: LogPosition::default(), severity, is_caused_by_job: true };
    for entry in entries.filter(|entry| severity_of(entry) == severity) {
        let LogPosition { lines, last_sequence } = &mut logged.position;
        *lines = lines.saturating_add(entry.count);
        *last_sequence = entry.last_sequence.max(*last_sequence);
        let impacts = [entry.error.default_impact(), entry.error.impact(settings)];
        logged.is_caused_by_job &= impacts.iter().any(|impact| impact.class == Class::App);
    }
    Some(logged)
}

/// False for an error that other evidence supersedes, or whose device is not judged.
fn is_reported(error: &LoggedError, facts: &Facts) -> bool {
    let Some(rule) = error.kind.rule() else { return true };
    match rule.name {
        // The driver logs this beside the Xid, and one finding is enough.
        table::OFF_THE_BUS => !facts.kernel_log.errors.entries.iter().any(|other| {
            other.error.kind == ErrorKind::Xid(XID_OFF_THE_BUS)
                && other.error.device == error.device
        }),
        // If NVML lists the GPU, the driver has started it since.
        table::INIT_FAILED => {
            !facts.gpu.readings().any(|(pci, _)| error.device == Some(pci.to_string()))
        }
        // The same driver runs display and integrated GPUs.
        _ if table::is_from_amdgpu(rule) => {
            error.device.as_deref().is_some_and(|device| facts.is_amd_gpu(device))
        }
        _ => true,
    }
}

pub(super) fn finding(entry: &ErrorCount, settings: &HealthSettings) -> Finding {
    let ErrorCount { error, count, .. } = entry;
    // Keep these prefixes: a finding that was stored without its `code` gets it back from them.
    let prefix = match (error.kind, &error.subject) {
        (ErrorKind::Xid(code), _) => format!("Xid {code}: "),
        (ErrorKind::Sxid(code), _) => format!("SXid {code}: "),
        (ErrorKind::Line(_), Some(subject)) => format!("{subject}: "),
        (ErrorKind::Line(_), None) => String::new(),
    };
    let (_, meaning) = error.kind.describe();
    let repeats = if *count > 1 { format!(" ({count} times)") } else { String::new() };
    let impact = error.impact(settings);
    Finding {
        denied: false,
        check: error.kind.check(),
        device: error.device.clone(),
        code: error.kind.code(),
        severity: impact.class.severity(),
        action: impact.action,
        message: format!("{prefix}{meaning}{repeats}"),
    }
}

#[test]
fn a_finding_whose_code_is_pruned_reads_back_the_same() {
    for kind in [ErrorKind::Xid(79), ErrorKind::Sxid(12020)] {
        let error = LoggedError { device: None, subject: None, kind, stated: None };
        let entry = ErrorCount { error, count: 2, last_sequence: 1 };
        let finding = finding(&entry, &HealthSettings::default());
        let mut stored = serde_json::json!(finding);
        assert!(stored.as_object_mut().unwrap().remove("code").is_some());
        assert_eq!(serde_json::from_value::<Finding>(stored).unwrap(), finding);
    }
}
