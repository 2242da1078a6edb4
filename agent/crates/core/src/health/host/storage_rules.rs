//! The checks of the host's drives, arrays and filesystems.

use std::time::Duration;

use super::facts::{
    EXT4_ERRORS, FAILED, HostFacts, INACTIVE, MEDIA_ERRORS, MISSING_MEMBERS, Source, WriteFault,
};
use super::learned::LearnedHost;
use super::nvme::Drive;
use super::raid::{Array, ArrayState};
use crate::health::machine::Machine;
use crate::health::trends::Trends;
use crate::model::check::Check;
use crate::model::finding::{Action, Finding};
use crate::text;

/// A sync can wait a long time behind a job's checkpoint, or a freeze for a snapshot. Not this long.
const WRITE_HUNG_AFTER: Duration = Duration::from_mins(5);
/// Room for a job's journal and logs, many times over.
const MIN_FREE_MIB: u64 = 100;

pub(super) fn findings(host: &HostFacts, learned: &LearnedHost, trends: &Trends) -> Vec<Finding> {
    let mut findings = Vec::new();
    findings.extend(host.drives.iter().filter_map(|drive| check_drive(drive, learned, trends)));
    if !host.unread.contains_key(&Source::Nvme) {
        let message = "an NVMe drive is gone; if this was intended, run `agent accept`";
        let gone = Finding::warning(Check::HostNvme, Action::Inspect, message);
        findings.extend(learned.missing_drives(host).map(|drive| gone.clone().on(&drive.device)));
    }
    findings.extend(host.arrays.iter().filter_map(|array| check_array(array, learned)));
    findings.extend(host.write_fault.as_ref().map(takes_no_writes));
    // The count stays on disk until a check of the filesystem, so its errors may be years old.
    for (device, &count) in &host.ext4_errors {
        if learned.is_unaccepted(device, EXT4_ERRORS, count) {
            let message = format!("ext4 errors since the last fsck: {count}");
            let finding = Finding::warning(Check::HostFilesystem, Action::Inspect, message);
            findings.push(finding.on(device));
        }
    }
    findings
}

pub(super) fn low_disk(machine: &Machine) -> Option<Finding> {
    let free = machine.state_free_mib.filter(|free| *free < MIN_FREE_MIB)?;
    let message = format!("{free} MiB is free under the state folder");
    Some(Finding::warning(Check::HostDisk, Action::Inspect, message))
}

/// A failed drive fails the node only if something is known to depend on it. It may be unused, half
/// of a mirror, or one pod's cloud volume.
fn check_drive(drive: &Drive, learned: &LearnedHost, trends: &Trends) -> Option<Finding> {
    let faults = drive.faults();
    let faults: Vec<_> =
        faults.filter(|fault| learned.is_unaccepted(&drive.device, fault.into(), 1)).collect();
    let mut parts: Vec<_> = faults.iter().map(|fault| fault.description().to_owned()).collect();
    let media_errors = trends.growth(&drive.device, MEDIA_ERRORS).last_hour;
    if media_errors > 0 {
        parts.push(format!("has had media errors in the last hour: {media_errors}"));
    }
    if parts.is_empty() {
        return None;
    }
    let message = format!("{} {}", drive.name, parts.join(", and "));
    let has_failed = faults.iter().any(|fault| fault.stops_writes());
    let finding = if has_failed && !drive.is_virtual && !drive.dependents.is_empty() {
        let dependents = text::first_few(drive.dependents.iter(), 3);
        Finding::fatal(Check::HostNvme, Action::Inspect, format!("{message}, under {dependents}"))
    } else {
        Finding::warning(Check::HostNvme, Action::Inspect, message)
    };
    Some(finding.on(&drive.device))
}

fn check_array(array: &Array, learned: &LearnedHost) -> Option<Finding> {
    let is_unaccepted = |name, level| learned.is_unaccepted(&array.name, name, level);
    let warning = |message: &str| Finding::warning(Check::HostRaid, Action::Inspect, message);
    let finding = if is_unaccepted(FAILED, array.has_failed().into()) {
        Finding::fatal(Check::HostRaid, Action::Inspect, "the RAID array has failed")
    } else if is_unaccepted(INACTIVE, (array.state == ArrayState::Inactive).into()) {
        // It may only be what an earlier installation left on a drive.
        warning("the RAID array has not started, and may lack a member")
    } else if is_unaccepted(MISSING_MEMBERS, array.missing) {
        let rebuilding = if array.is_rebuilding { ", and is rebuilding" } else { "" };
        warning(&format!("the RAID array lacks {} of its members{rebuilding}", array.missing))
    } else {
        return None;
    };
    Some(finding.on(&array.name))
}

fn takes_no_writes(fault: &WriteFault) -> Finding {
    let check = Check::HostFilesystem;
    match fault {
        WriteFault::Failed { cause } => {
            let message = format!("the state folder's filesystem takes no writes: {cause}");
            Finding::fatal(check, Action::Inspect, message)
        }
        WriteFault::Stalled { seconds } => {
            let waited = Duration::from_secs(*seconds);
            let finding =
                if waited >= WRITE_HUNG_AFTER { Finding::fatal } else { Finding::warning };
            let waited = text::brief(waited);
            let message =
                format!("a write to the state folder's filesystem has waited for {waited}");
            finding(check, Action::Inspect, message)
        }
    }
}
