//! Finds the node's GPU for each of DCGM's ids. DCGM's report has no PCI address or UUID.

use std::collections::{BTreeMap, BTreeSet};

use super::report::Report;
use crate::selftest::subject::TestedGpu;

/// Leaves out an id that cannot be matched, since naming the wrong GPU gets the wrong one replaced.
pub fn match_gpus<'a>(report: &Report, gpus: &'a [TestedGpu]) -> BTreeMap<u32, &'a TestedGpu> {
    let tested = report.entries.iter().filter_map(|entry| entry.gpu);
    let ids: BTreeSet<u32> = tested.chain(report.serials.keys().copied()).collect();
    let by_serial = |id: u32| {
        let serial = report.serials.get(&id)?;
        let mut matching = gpus.iter().filter(|gpu| gpu.serial.as_ref() == Some(serial));
        matching.next().filter(|_| matching.next().is_none())
    };
    let by_index = |id: u32| {
        let gpu = gpus.iter().find(|gpu| gpu.index == id)?;
        match (report.serials.get(&id), &gpu.serial) {
            (Some(reported), Some(known)) if reported != known => None,
            _ => Some(gpu),
        }
    };
    // The host engine numbers GPUs in NVML's order when it starts, but keeps its numbers when
    // one goes. So an index stands in for an absent or shared serial only if every id fits one.
    let ids_are_indexes = ids.iter().all(|&id| by_index(id).is_some());
    let find = |id| if ids_are_indexes { by_index(id) } else { by_serial(id) };
    ids.iter().filter_map(|&id| Some((id, find(id)?))).collect()
}
