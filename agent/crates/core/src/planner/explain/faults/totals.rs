//! Adds up the faults of a node, a GPU or a group.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use crate::health::faults::fault;
use crate::model::fault_summary::Entry;
use crate::model::finding::Severity;
use crate::model::time::Moment;

/// An entry of a node's summary, with how many of its occurrences fall in the period.
#[derive(Clone, Copy)]
pub(super) struct Counted<'a> {
    pub node: &'a str,
    pub entry: &'a Entry,
    occurrences: u64,
}

impl<'a> Counted<'a> {
    /// `None` if the fault was over before `start`.
    pub fn since(start: Moment, node: &'a str, entry: &'a Entry) -> Option<Self> {
        let occurrences = entry.occurrences_since(start);
        (occurrences > 0).then_some(Self { node, entry, occurrences })
    }

    pub fn name(&self) -> String {
        fault::name(&self.entry.check, self.entry.code)
    }
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Totals {
    pub fatal: u64,
    pub warnings: u64,
    /// One of the faults has not ended.
    pub active: bool,
    /// When the latest of them began.
    pub last_began: Option<Moment>,
    /// Fatal faults first, and then the most frequent.
    pub faults: Vec<FaultCount>,
}

#[derive(Debug, Serialize)]
pub struct FaultCount {
    /// Such as `Xid 79` or `gpu.ecc`.
    pub name: String,
    pub severity: Severity,
    pub occurrences: u64,
}

impl Totals {
    pub(super) fn of(counted: &[Counted]) -> Self {
        let mut totals = Self::default();
        let mut by_name = BTreeMap::<_, u64>::new();
        for fault in counted {
            let sum = if fault.entry.is_fatal() { &mut totals.fatal } else { &mut totals.warnings };
            *sum += fault.occurrences;
            totals.active |= fault.entry.ended_at.is_none();
            totals.last_began = totals.last_began.max(Some(fault.entry.last_began()));
            *by_name.entry((fault.name(), fault.entry.severity)).or_default() += fault.occurrences;
        }
        let row = |((name, severity), occurrences)| FaultCount { name, severity, occurrences };
        totals.faults = by_name.into_iter().map(row).collect();
        totals.faults.sort_by_key(|fault| (fault.severity, Reverse(fault.occurrences)));
        totals
    }

    /// A key that sorts the worst first. No number of warnings outweighs a fatal fault.
    pub(super) fn rank(&self) -> impl Ord + use<> {
        Reverse((self.fatal, self.warnings, self.last_began))
    }
}
