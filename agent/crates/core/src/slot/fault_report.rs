//! Makes the NodeState's summary from the node's fault record.
//!
//! The summary is made only when the status is written for another reason, so no storm of faults can
//! add a write. Most faults change the findings as they begin and end, which is such a reason.

use std::cmp::Reverse;

use crate::health::faults::fault::Fault;
use crate::health::faults::record::FaultRecord;
use crate::model::check::Check;
use crate::model::fault_summary::{Entry, FaultSummary, FormerDriver, Omitted};
use crate::model::node_state::Status;
use crate::model::time::Moment;

/// Enough for two faults on each of eight GPUs.
const MAX_ENTRIES: usize = 16;
const MAX_TIMES: usize = 6;
const MAX_FORMER_DRIVERS: usize = 4;
/// Text that comes from a device is cut to this many bytes. A GPU's UUID has 40.
const MAX_TEXT: usize = 64;

/// The summary for `status`, which is about to be written in place of `before`.
pub fn summarise(record: &FaultRecord, before: &Status, status: &Status) -> FaultSummary {
    let mut entries = entries(record);
    entries.sort_by_key(|entry| {
        (entry.severity, entry.ended_at.is_some(), Reverse(entry.last_began()))
    });
    let omitted = omitted(&entries.split_off(entries.len().min(MAX_ENTRIES)));
    FaultSummary { entries, omitted, former_drivers: former_drivers(before, status) }
}

fn entries(record: &FaultRecord) -> Vec<Entry> {
    // A job's own Xid says nothing about the node, and a repeat would count its faults twice.
    let counts = |fault: &&Fault| {
        fault.has_counted() && !fault.caused_by_job && fault.check != Check::FaultRepeated
    };
    let mut by_entry: Vec<(&Fault, Entry)> = Vec::new();
    for fault in record.faults().iter().filter(counts) {
        match by_entry.iter_mut().find(|(first, _)| share_an_entry(first, fault)) {
            Some((_, entry)) => add(entry, fault),
            None => by_entry.push((fault, new_entry(fault))),
        }
    }
    by_entry.into_iter().map(|(_, entry)| entry).collect()
}

fn share_an_entry(a: &Fault, b: &Fault) -> bool {
    a.key() == b.key()
        && a.severity == b.severity
        && (&a.part.serial, &a.part.uuid, a.replaced) == (&b.part.serial, &b.part.uuid, b.replaced)
        && a.driver_version == b.driver_version
}

fn new_entry(fault: &Fault) -> Entry {
    let mut entry = Entry {
        check: fault.check.clone(),
        code: fault.code,
        severity: fault.severity,
        device: fault.device.as_deref().map(clipped),
        serial: fault.part.serial.as_deref().map(clipped),
        uuid: fault.part.uuid.as_deref().map(clipped),
        replaced: fault.replaced,
        driver_version: fault.driver_version.as_deref().map(clipped),
        occurrences: 0,
        first_seen: fault.first_seen,
        latest: Vec::new(),
        ended_at: None,
    };
    add(&mut entry, fault);
    entry
}

/// Adds a fault that is later on record than those that the entry has.
fn add(entry: &mut Entry, fault: &Fault) {
    entry.occurrences = entry.occurrences.saturating_add(fault.occurrences);
    entry.first_seen = entry.first_seen.min(fault.first_seen);
    entry.ended_at = (!fault.is_open()).then(|| fault.ended_at.unwrap_or(fault.last_seen));
    match fault.occurrences {
        0 => {}
        1 => entry.latest.push(fault.first_seen),
        // The record has merged these, and `latest` must have no gap.
        _ => entry.latest = vec![fault.last_seen],
    }
    if entry.latest.len() > MAX_TIMES {
        entry.latest.remove(0);
    }
}

fn clipped(text: &str) -> String {
    text.split_at(text.floor_char_boundary(MAX_TEXT)).0.to_owned()
}

fn omitted(entries: &[Entry]) -> Option<Omitted> {
    let ends: Option<Vec<Moment>> = entries.iter().map(|entry| entry.ended_at).collect();
    (!entries.is_empty()).then(|| Omitted {
        entries: entries.len().try_into().unwrap_or(u32::MAX),
        ended_at: ends.and_then(|ends| ends.into_iter().max()),
    })
}

/// The record knows only the drivers under which a fault came. Without the others, a driver that the
/// fleet has left would seem to have failed on every node that ran it.
fn former_drivers(before: &Status, status: &Status) -> Vec<FormerDriver> {
    let just_left = (before.driver_version.as_deref())
        .map(|version| FormerDriver { version: clipped(version), until: status.heartbeat });
    let earlier = before.faults.iter().flat_map(|summary| summary.former_drivers.clone());
    let present = status.driver_version.as_deref().map(clipped);
    let is_former = |driver: &FormerDriver| Some(&driver.version) != present.as_ref();
    just_left.into_iter().chain(earlier).filter(is_former).take(MAX_FORMER_DRIVERS).collect()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;
    use crate::model::finding::Severity;

    fn day(number: u64) -> Moment {
        Moment::default().plus(Duration::from_hours(number * 24))
    }

    /// An Xid that came on this day, and lasted until the next.
    fn xid(code: u32, began: u64) -> Fault {
        let fault = json!({
            "check": "gpu.xid", "device": "0000:1a:00.0", "code": code, "severity": "fatal",
            "message": "", "serial": "1650923000001", "driverVersion": "580.65.06",
            "uuid": "GPU-00000000-0000-0000-0000-000000000001", "count": 5000,
            "firstSeen": day(began), "lastSeen": day(began),
            "endedAt": day(began + 1), "endedBy": "reboot",
        });
        serde_json::from_value(fault).unwrap()
    }

    fn summary(faults: impl IntoIterator<Item = Fault>) -> FaultSummary {
        summarise(&faults.into_iter().collect(), &Status::default(), &Status::default())
    }

    #[test]
    fn the_occurrences_of_a_fault_are_one_entry_with_the_latest_times() {
        let open = Fault { ended_at: None, ended_by: None, ..xid(79, 9) };
        let entries = summary((1..9).map(|day| xid(79, day)).chain([open])).entries;
        let [entry] = &entries[..] else { panic!("{entries:?}") };
        assert_eq!((entry.occurrences, entry.first_seen, entry.ended_at), (9, day(1), None));
        assert_eq!(entry.latest, [4, 5, 6, 7, 8, 9].map(day));
    }

    #[test]
    fn a_fault_that_outlasts_its_boot_is_one_occurrence_and_a_slow_start_is_none() {
        let continued = Fault { occurrences: 0, continued: true, ended_by: None, ..xid(79, 2) };
        let slow_start = Fault { occurrences: 0, ..xid(48, 3) };
        let entries = summary([xid(79, 1), continued, slow_start]).entries;
        let [entry] = &entries[..] else { panic!("{entries:?}") };
        assert_eq!(
            (entry.occurrences, &entry.latest[..], entry.ended_at),
            (1, &[day(1)][..], None)
        );
    }

    #[test]
    fn another_part_or_driver_has_an_entry_of_its_own() {
        let mut other_part = xid(79, 2);
        other_part.part.uuid = Some("GPU-2".into());
        let other_driver = Fault { driver_version: Some("590".into()), ..xid(79, 3) };
        assert_eq!(summary([xid(79, 1), other_part, other_driver]).entries.len(), 3);
    }

    #[test]
    fn a_jobs_own_xid_and_the_warning_about_repeats_are_left_out() {
        let of_job = Fault { caused_by_job: true, ..xid(13, 1) };
        let repeat = Fault { check: Check::FaultRepeated, ..xid(79, 1) };
        assert_eq!(summary([of_job, repeat]), FaultSummary::default());
    }

    #[test]
    fn faults_that_the_record_has_merged_count_in_full_or_are_said_to_be_cut_short() {
        let merged = Fault { occurrences: 20, last_seen: day(30), ..xid(79, 10) };
        let summary = summary([merged, xid(79, 40)]);
        let since = |start| {
            (summary.entries[0].occurrences_since(day(start)), summary.is_cut_short(day(start)))
        };
        assert_eq!([5, 20, 35].map(since), [(21, false), (2, true), (1, false)]);
    }

    #[test]
    fn warnings_do_not_push_out_a_fatal_fault() {
        let warning = |code| Fault { severity: Severity::Warning, ..xid(code, code.into()) };
        let summary = summary([xid(79, 1)].into_iter().chain((100..120).map(warning)));
        assert_eq!((summary.entries[0].code, summary.entries[1].code), (Some(79), Some(119)));
        assert_eq!(summary.omitted, Some(Omitted { entries: 5, ended_at: Some(day(105)) }));
    }

    #[test]
    fn the_summary_of_a_full_record_is_small_whatever_a_device_calls_itself() {
        let size = |serial: &str| {
            let fault = |index: u32| {
                let mut fault = xid(index % 40, index.into());
                fault.part.serial = Some(serial.into());
                fault
            };
            serde_json::to_vec(&summary((0..512).map(fault))).unwrap().len()
        };
        assert!(size("1650923000001") < 7 * 1024);
        assert!(size(&"é".repeat(4096)) < 8 * 1024);
    }

    #[test]
    fn each_former_driver_is_kept_once_with_when_it_was_left() {
        let mut status = Status::default();
        let mut run = |version: Option<&str>, today| {
            let driver_version = version.map(str::to_owned);
            let next = Status { driver_version, heartbeat: day(today), ..Status::default() };
            let summary = summarise(&FaultRecord::default(), &status, &next);
            status = Status { faults: Some(summary.clone().into()), ..next };
            json!(summary.former_drivers)
        };
        let left = |version, until| json!({"version": version, "until": day(until)});
        assert_eq!(run(Some("575"), 1), json!([]));
        assert_eq!(run(None, 2), json!([left("575", 2)]));
        assert_eq!(run(Some("575"), 3), json!([]));
        assert_eq!(run(Some("580"), 4), json!([left("575", 4)]));
        assert_eq!(run(Some("580"), 5), json!([left("575", 4)]));
        for version in ["581", "582", "583"] {
            run(Some(version), 6);
        }
        let last = json!([left("583", 7), left("582", 6), left("581", 6), left("580", 6)]);
        assert_eq!(run(Some("584"), 7), last);
    }
}
