//! Decides whether a fault gets a GPU reset or a reboot, or needs an operator.

use std::collections::{BTreeMap, BTreeSet};

use super::draft::{new_request, set_wait};
use super::facts::Facts;
use super::settings::Repair;
use crate::health::faults::occurrences::Occurrences;
use crate::health::faults::parts::Parts;
use crate::health::pci::PciAddress;
use crate::job::journal::Journal;
use crate::job::requests::{NodeRequest, NodeRequests, Trigger};
use crate::model::finding::{Action, Finding, Severity};
use crate::model::package::Stage;
use crate::model::time::BootId;
use crate::text::{self, brief, count};

/// The repair to request, if there is a fault. The error says why an operator is needed instead.
pub(super) fn consider_repair(
    requests: &NodeRequests,
    repair: &Repair,
    facts: &Facts,
) -> Result<Option<NodeRequest>, String> {
    if !repair.enabled {
        return Ok(None);
    }
    let open = requests.open.clone().filter(|open| open.trigger == Trigger::Fault);
    // With no fresh look at the GPUs, the last decision stands.
    let Some(findings) = facts.findings else {
        return requests.needs_person.clone().map_or(Ok(open), Err);
    };
    if let Some(fault) = needing_inspection(findings) {
        return Err(format!("{} needs an inspection", fault.subject()));
    }
    let faults = repairable(findings);
    let Some(first) = faults.first() else { return Ok(None) };
    let Some(fault) = faults.iter().find(|fault| !fault.is_among(&requests.suppressed)) else {
        return Err(format!(
            "{} appeared during boot or maintenance, so it is not repaired",
            first.subject()
        ));
    };
    let repairs = requests.begun_by(Trigger::Fault).count();
    let limit = repair.max_repairs.get() as usize;
    // The discount is limited, or a part that gives a new UUID at each boot would cause a loop.
    let discount = repairs_of_replaced_parts(requests, facts).min(limit);
    if repairs - discount >= limit {
        return Err(format!(
            "{} is back after {} within {}, so it is not repaired again; see `agent faults`",
            fault.subject(),
            count(repairs, "repair"),
            brief(repair.within.get()),
        ));
    }
    let is_here = |repeat: &&Occurrences| faults.iter().any(|fault| fault.key() == repeat.key());
    if let Some(repeat) = facts.repeats.iter().find(is_here) {
        let place = repeat.device.as_deref().unwrap_or("this node");
        return Err(format!(
            "{repeat} on {place}, so it is not repaired again; see `agent faults`"
        ));
    }
    if let Some(forbidden) = facts.forbidden {
        return Err(format!("{} is not repaired, since {forbidden}", fault.subject()));
    }
    // The numbers in a message change, and that must not make a new job.
    let is_unchanged = |open: &NodeRequest| {
        open.faults.len() == faults.len() && faults.iter().all(|fault| fault.is_among(&open.faults))
    };
    let mut request = open.filter(is_unchanged).unwrap_or_else(|| NodeRequest {
        faults: faults.iter().copied().cloned().collect(),
        ..new_request(requests, Trigger::Fault, &fault.to_string(), facts)
    });
    request.reset =
        if facts.can_reset { reset_command(&faults, facts.reset_together, repair) } else { None };
    request.self_test = facts.self_test.after_repair;
    set_wait(&mut request, facts.workload.as_ref());
    Ok(Some(request))
}

fn repairs_of_replaced_parts(requests: &NodeRequests, facts: &Facts) -> usize {
    let Some(parts) = facts.parts else { return 0 };
    let is_replaced = |(device, uuid): (&String, &String)| parts.has_replaced(device, uuid);
    let repairs = requests.begun_by(Trigger::Fault);
    repairs.filter(|begun| !begun.parts.is_empty() && begun.parts.iter().all(is_replaced)).count()
}

/// `None` unless a reset of named GPUs would clear every fault.
fn reset_command(
    faults: &[&Finding],
    peers: &[PciAddress],
    repair: &Repair,
) -> Option<Vec<String>> {
    let mut gpus: BTreeSet<_> = peers.iter().map(PciAddress::to_string).collect();
    for fault in faults {
        if fault.action != Action::ResetGpu {
            return None;
        }
        gpus.insert(fault.device.clone()?);
    }
    Some(repair.reset_command.with(&text::join(gpus, ",")).words().to_vec())
}

/// While `is_disturbed` by a boot or by maintenance, new faults are noted as not to be repaired. Each
/// stays noted until it clears, even if it was only `unknown` while links settled.
pub(super) fn suppress_faults(
    requests: &mut NodeRequests,
    is_disturbed: bool,
    repair: &Repair,
    facts: &Facts,
) {
    if !repair.enabled {
        return requests.suppressed.clear();
    }
    let Some(findings) = facts.findings else { return };
    let faults = || findings.iter().filter(|finding| finding.severity.withholds_ready());
    requests.suppressed.retain(|old| faults().any(|fault| fault.is_same_fault(old)));
    if !is_disturbed {
        return;
    }
    let being_repaired = match &requests.open {
        Some(open) if open.boot == *facts.boot => open.faults.as_slice(),
        _ => &[],
    };
    for fault in faults() {
        if !fault.is_among(&requests.suppressed) && !fault.is_among(being_repaired) {
            requests.suppressed.push(fault.clone());
        }
    }
}

/// The UUID at each fault's device, if all of them have one.
pub(super) fn faulty_parts(
    faults: &[Finding],
    parts: Option<&Parts>,
) -> Option<BTreeMap<String, String>> {
    let part_of = |fault: &Finding| {
        let device = fault.device.clone()?;
        let uuid = parts?.uuid_at(&device)?.to_owned();
        Some((device, uuid))
    };
    faults.iter().map(part_of).collect()
}

fn fatal(findings: &[Finding]) -> impl Iterator<Item = &Finding> {
    findings.iter().filter(|finding| finding.severity == Severity::Fatal)
}

pub(super) fn repairable(findings: &[Finding]) -> Vec<&Finding> {
    fatal(findings)
        .filter(|fault| matches!(fault.action, Action::ResetGpu | Action::Reboot))
        .collect()
}

/// A fault that no reset or reboot would clear. A dead GPU or adapter also shows as a missing device
/// or a dead link, and those symptoms do not stand in the way of its repair.
pub(super) fn needing_inspection(findings: &[Finding]) -> Option<&Finding> {
    let has_cause = !repairable(findings).is_empty();
    let is_symptom = |fault: &Finding| has_cause && fault.check.is_symptom_of_dead_device();
    fatal(findings).find(|fault| fault.action == Action::Inspect && !is_symptom(fault))
}

/// The repair whose GPU reset has run in this boot, and is waiting to be verified.
pub fn completed_reset<'a>(journal: &'a Journal, boot: &BootId) -> Option<&'a NodeRequest> {
    let request = journal.requests.open.as_ref()?;
    let is_at_verify = journal.requested_job()?.current()?.stage == Stage::Verify;
    (is_at_verify && request.reset.is_some() && request.boot == *boot).then_some(request)
}
