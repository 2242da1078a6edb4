//! The checks of the host. No finding of theirs asks for a reboot, so none starts a repair.

use super::facts::{HostFacts, Source};
use super::learned::LearnedHost;
use super::{memory_rules, storage_rules};
use crate::health::facts::Facts;
use crate::model::check::Check;
use crate::model::finding::{Action, Finding};

pub fn findings(facts: &Facts) -> Vec<Finding> {
    let (host, learned) = (&facts.host, &facts.learned.host);
    let mut findings = Vec::from_iter(storage_rules::low_disk(&facts.machine));
    findings.extend(memory_rules::findings(host, learned, &facts.trends));
    findings.extend(storage_rules::findings(host, learned, &facts.trends));
    findings.extend(unreadable(host, learned));
    // A time daemon needs some minutes after boot.
    if host.is_clock_synchronised == Some(false) && !facts.settling {
        let message = "the clock is not synchronised; run chrony or systemd-timesyncd, and see \
                       that it reaches a time server";
        findings.push(Finding::warning(Check::HostClock, Action::None, message));
    }
    findings
}

/// Many hosts lack a source, so only the loss of one that was read in this boot is `unknown`.
fn unreadable(host: &HostFacts, learned: &LearnedHost) -> Vec<Finding> {
    let check = || Check::HostUnreadable;
    let lost = |what: &str| {
        Finding::unknown(check(), format!("{what}; if this was intended, run `agent accept`"))
    };
    let was_read = |source| learned.this_boot.sources.contains(&source);
    let is_unread = |source| host.unread.contains_key(&source);
    let mut findings = Vec::new();

    // Findings with no device would be the same fault, so each severity has one.
    let (mut losses, mut others) = (Vec::new(), Vec::new());
    for (source, cause) in &host.unread {
        if was_read(*source) { &mut losses } else { &mut others }.push(cause.as_str());
    }
    if host.memory.is_none() && was_read(Source::Memory) && !is_unread(Source::Memory) {
        losses.push("procfs no longer reports the size of the memory");
    }
    if !losses.is_empty() {
        findings.push(lost(&losses.join("; ")));
    }
    if !others.is_empty() {
        findings.push(Finding::warning(check(), Action::None, others.join("; ")));
    }

    for name in learned.this_boot.uncorrected_at_first.keys() {
        if !host.memory_controllers.contains_key(name) && !is_unread(Source::Edac) {
            findings.push(lost("EDAC no longer reports this memory controller's errors").on(name));
        }
    }
    findings
}
