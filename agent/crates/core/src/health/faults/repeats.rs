//! Counts how often each fatal fault has come on the parts that the node has now.

use super::fault::Fault;
use super::occurrences::Occurrences;
use super::parts::{Parts, Place};
use super::record::FaultRecord;
use super::symptoms::{explains, is_same_kind};
use crate::health::settings::{NodeSettings, RepeatLimit};
use crate::model::check::Check;
use crate::model::finding::{Action, Finding};
use crate::model::period::Period;
use crate::model::time::Moment;

/// The fault that has come most often is first.
pub(crate) fn count_occurrences(
    record: &FaultRecord,
    parts: &Parts,
    within: Period,
    now: Moment,
) -> Vec<Occurrences> {
    let is_recent = |moment| now.since(moment) <= within.get();
    let counted: Vec<_> = (record.faults().iter())
        .filter(|fault| can_repeat(fault) && is_recent(fault.last_seen))
        .filter_map(|fault| match parts.locate(fault) {
            Place::Here(device) => Some((fault, device)),
            Place::Replaced => None,
        })
        .collect();

    let mut all = Vec::new();
    for &(cause, device) in &counted {
        let is_occurrence = |fault: &Fault| {
            is_same_kind(cause.key(), fault.key()) || explains(cause.key(), fault.key())
        };
        let same = counted.iter().filter(|(fault, at)| *at == device && is_occurrence(fault));
        // Of merged occurrences, only the times of the first and the last are known.
        let recent_occurrences = |fault: &Fault| {
            if is_recent(fault.first_seen) { fault.occurrences } else { fault.occurrences.min(1) }
        };
        let count =
            same.clone().map(|(fault, _)| recent_occurrences(fault)).fold(0, u32::saturating_add);
        all.extend(same.map(|(latest, _)| latest).next_back().map(|latest| Occurrences {
            check: latest.check.clone(),
            code: latest.code,
            device: device.map(String::from),
            count,
            within,
        }));
    }
    all.sort_by_key(|occurrences| std::cmp::Reverse(occurrences.count));
    let mut distinct = Vec::<Occurrences>::new();
    for next in all {
        if next.count > 0 && !distinct.iter().any(|known| known.key() == next.key()) {
            distinct.push(next);
        }
    }
    distinct
}

/// A driver that is absent or mismatched says nothing against the hardware, and comes with upgrades.
fn can_repeat(fault: &Fault) -> bool {
    fault.is_fatal()
        && !fault.repeat_accepted
        && !fault.caused_by_job
        && !matches!(fault.check, Check::GpuDriver | Check::FaultRepeated)
}

/// Those of `counted` that have reached the limit, unless the node's settings ignore repeats.
pub(in crate::health) fn reaching(
    counted: &[Occurrences],
    limit: RepeatLimit,
    node: &NodeSettings,
) -> Vec<Occurrences> {
    if node.ignores_check(&Check::FaultRepeated) {
        return Vec::new();
    }
    counted.iter().filter(|fault| fault.count >= limit.count.get()).cloned().collect()
}

/// One for each device and code, which are those of the fault that it is about.
pub(crate) fn findings(repeats: &[Occurrences]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for repeat in repeats {
        let message =
            format!("{repeat}; see `agent faults`, then replace the part or run `agent accept`");
        let finding = Finding {
            device: repeat.device.clone(),
            code: repeat.code,
            ..Finding::warning(Check::FaultRepeated, Action::Inspect, message)
        };
        if !finding.is_among(&findings) {
            findings.push(finding);
        }
    }
    findings
}
