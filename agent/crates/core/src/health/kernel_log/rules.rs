//! Turns the errors in the kernel log into findings.

use super::codes::XID_OFF_THE_BUS;
use super::counts::ErrorCount;
use super::error::{ErrorKind, LoggedError};
use super::facts::KernelLogFacts;
use crate::health::facts::Facts;
use crate::health::settings::{Expect, HealthSettings};
use crate::model::check::Check;
use crate::model::finding::{Action, Finding, Severity};

pub fn findings(facts: &Facts, settings: &HealthSettings, expect: &Expect) -> Vec<Finding> {
    let KernelLogFacts { unreadable, errors } = &facts.kernel_log;
    let mut findings = Vec::new();
    if let Some(cause) = unreadable {
        // Xids show only in the log, so without it nobody can say that a GPU is healthy.
        let has_gpus = facts.gpu.count() > 0 || expect.gpus > Some(0);
        let severity = if has_gpus { Severity::Unknown } else { Severity::Warning };
        findings.push(Finding::new(Check::KernelLogUnreadable, severity, Action::None, cause));
    }
    if errors.missed > 0 {
        let message =
            format!("{} records were overwritten before they could be read", errors.missed);
        findings.push(Finding::warning(Check::KernelLogGap, Action::None, message));
    }
    for entry in &errors.entries {
        if !is_superseded(&entry.error, facts) {
            findings.push(finding(entry, settings));
        }
    }
    findings
}

fn is_superseded(error: &LoggedError, facts: &Facts) -> bool {
    match error.kind {
        // The driver logs this beside the Xid, and one finding is enough.
        ErrorKind::OffTheBus => facts.kernel_log.errors.entries.iter().any(|other| {
            other.error.kind == ErrorKind::Xid(XID_OFF_THE_BUS)
                && other.error.device == error.device
        }),
        // If NVML lists the GPU, the driver has started it since.
        ErrorKind::InitFailed => {
            facts.gpu.readings().any(|(pci, _)| error.device == Some(pci.to_string()))
        }
        _ => false,
    }
}

pub(super) fn finding(entry: &ErrorCount, settings: &HealthSettings) -> Finding {
    let ErrorCount { error, count } = entry;
    // Keep these prefixes: a finding that was stored without its `code` gets it back from them.
    let (code, prefix) = match error.kind {
        ErrorKind::Xid(code) => (Some(code), format!("Xid {code}: ")),
        ErrorKind::Sxid(code) => (Some(code), format!("SXid {code}: ")),
        _ => (None, String::new()),
    };
    let (_, meaning) = error.kind.describe();
    let repeats = if *count > 1 { format!(" ({count} times)") } else { String::new() };
    let impact = error.impact(settings);
    Finding {
        check: error.kind.check(),
        device: error.device.clone(),
        code,
        severity: impact.class.severity(),
        action: impact.action,
        message: format!("{prefix}{meaning}{repeats}"),
    }
}

#[test]
fn a_finding_whose_code_is_pruned_reads_back_the_same() {
    for kind in [ErrorKind::Xid(79), ErrorKind::Sxid(12020)] {
        let error = LoggedError { device: None, kind, stated: None };
        let finding = finding(&ErrorCount { error, count: 2 }, &HealthSettings::default());
        let mut stored = serde_json::json!(finding);
        assert!(stored.as_object_mut().unwrap().remove("code").is_some());
        assert_eq!(serde_json::from_value::<Finding>(stored).unwrap(), finding);
    }
}
