//! The checks of the host's memory: its errors and its size.

use std::cmp::Reverse;

use super::facts::{
    CORRECTED, CORRUPTED, HostFacts, MemoryController, MemoryErrors, MemorySize, UNCORRECTED,
};
use super::learned::LearnedHost;
use crate::health::WHOLE_NODE;
use crate::health::trends::Trends;
use crate::model::check::Check;
use crate::model::finding::{Action, Finding};
use crate::text;

/// There is no standard limit. A sound DIMM has a few corrected errors a year, and a stuck bit that
/// is in use soon passes this.
const CORRECTED_PER_HOUR: u64 = 100;

/// What firmware keeps for itself changes with its version, by less than any server DIMM holds.
const MIN_LOSS_MIB: u64 = 4096;
/// Some of what it keeps grows with the memory. One DIMM of 48 is still more than this share.
const MIN_LOSS_DIVISOR: u64 = 64;

pub(super) fn findings(host: &HostFacts, learned: &LearnedHost, trends: &Trends) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (name, controller) in &host.memory_controllers {
        let finding = uncorrected(name, controller, learned);
        let finding = finding.or_else(|| corrected(name, controller, trends));
        findings.extend(finding.map(|finding| finding.on(name)));
    }
    let Some(memory) = host.memory else { return findings };
    if learned.is_unaccepted(WHOLE_NODE, CORRUPTED, memory.corrupted_kib) {
        let kib = memory.corrupted_kib;
        let message = format!("the kernel has taken {kib} KiB of memory out of use after errors");
        findings.push(Finding::warning(Check::HostMemory, Action::Inspect, message));
    }
    findings.extend(learned.memory.and_then(|before| shrunk(memory.size, before)));
    findings
}

/// Errors that were there at the first look only warn: they may be months old, and the node has
/// worked since.
fn uncorrected(
    name: &str,
    controller: &MemoryController,
    learned: &LearnedHost,
) -> Option<Finding> {
    let count = controller.errors.uncorrected;
    if !learned.is_unaccepted(name, UNCORRECTED, count) {
        return None;
    }
    let dimms = worst_dimms(controller, |errors| errors.uncorrected);
    let message = format!("uncorrected memory errors since boot: {count}{dimms}");
    let at_first = learned.this_boot.uncorrected_at_first.get(name);
    let has_risen = at_first.is_some_and(|at_first| count > *at_first);
    let finding = if has_risen { Finding::fatal } else { Finding::warning };
    Some(finding(Check::HostMemory, Action::Inspect, message))
}

fn corrected(name: &str, controller: &MemoryController, trends: &Trends) -> Option<Finding> {
    let count = trends.growth(name, CORRECTED).last_hour;
    if count <= CORRECTED_PER_HOUR {
        return None;
    }
    let dimms = worst_dimms(controller, |errors| errors.corrected);
    let message = format!("corrected memory errors in the last hour: {count}{dimms}");
    Some(Finding::warning(Check::HostMemory, Action::Inspect, message))
}

/// The end of a message. It is empty if the driver could not tell which DIMM had the errors.
fn worst_dimms(controller: &MemoryController, count: fn(&MemoryErrors) -> u64) -> String {
    let mut dimms: Vec<_> = controller.dimms.iter().filter(|(_, dimm)| count(dimm) > 0).collect();
    if dimms.is_empty() {
        return String::new();
    }
    dimms.sort_by_key(|(_, dimm)| Reverse(count(dimm)));
    format!(", on {}", text::first_few(dimms.iter().map(|(label, _)| label), 3))
}

fn shrunk(now: MemorySize, before: MemorySize) -> Option<Finding> {
    let min_loss = MIN_LOSS_MIB.max(before.mib / MIN_LOSS_DIVISOR);
    if now.is_installed != before.is_installed || before.mib.saturating_sub(now.mib) < min_loss {
        return None;
    }
    let gib = |size: MemorySize| size.mib.saturating_add(512) / 1024;
    let message = format!(
        "the host has {} GiB of memory, and had {} GiB; if this was intended, run `agent accept`",
        gib(now),
        gib(before)
    );
    // An arm64 guest does not say that it is one, but a resize changes its CPUs too.
    let may_be_resized = now.is_virtual_machine || now.cpus != before.cpus;
    let finding =
        if now.is_installed && !may_be_resized { Finding::fatal } else { Finding::warning };
    Some(finding(Check::HostMemorySize, Action::Inspect, message))
}
