//! Ranks the nodes and the GPUs by their faults.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::reporting::ReportingNode;
use super::totals::{Counted, Totals};
use crate::model::check::Component;

#[derive(Debug, Serialize)]
pub struct NodeRow<'a> {
    pub name: &'a str,
    #[serde(flatten)]
    pub totals: Totals,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GpuRow<'a> {
    pub serial: Option<&'a str>,
    pub uuid: Option<&'a str>,
    /// With `device`, where it had its latest fault.
    pub node: &'a str,
    pub device: Option<&'a str>,
    /// Another GPU has taken that place.
    pub replaced: bool,
    /// The other nodes in which it had a fault.
    pub other_nodes: BTreeSet<&'a str>,
    #[serde(flatten)]
    pub totals: Totals,
}

/// What tells one GPU from another. Only a GPU that was never identified goes by its place.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum GpuKey<'a> {
    Uuid(&'a str),
    Serial(&'a str),
    Place { node: &'a str, device: &'a str },
}

impl<'a> GpuKey<'a> {
    /// `None` for a fault that is not one GPU's own.
    fn of(&Counted { node, entry, .. }: &Counted<'a>) -> Option<Self> {
        if entry.check.component() != Some(Component::Gpu) {
            return None;
        }
        // The UUID comes first, since the GPUs of one board may share a serial number.
        (entry.uuid.as_deref().map(Self::Uuid))
            .or(entry.serial.as_deref().map(Self::Serial))
            .or(entry.device.as_deref().map(|device| Self::Place { node, device }))
    }
}

/// The faults of a part that has been replaced are no longer held against its node.
pub(super) fn nodes<'a>(nodes: &[ReportingNode<'a>]) -> Vec<NodeRow<'a>> {
    let row = |node: &ReportingNode<'a>| {
        let own: Vec<_> =
            node.faults.iter().filter(|fault| !fault.entry.replaced).copied().collect();
        (!own.is_empty()).then(|| NodeRow { name: node.name, totals: Totals::of(&own) })
    };
    let mut rows: Vec<_> = nodes.iter().filter_map(row).collect();
    rows.sort_by_key(|row| row.totals.rank());
    rows
}

pub(super) fn gpus<'a>(nodes: &[ReportingNode<'a>]) -> Vec<GpuRow<'a>> {
    let mut by_gpu = BTreeMap::<_, Vec<_>>::new();
    for fault in nodes.iter().flat_map(|node| &node.faults) {
        if let Some(gpu) = GpuKey::of(fault) {
            by_gpu.entry(gpu).or_default().push(*fault);
        }
    }
    let mut rows: Vec<_> = by_gpu.values().filter_map(|faults| gpu_row(faults)).collect();
    rows.sort_by_key(|row| row.totals.rank());
    rows
}

fn gpu_row<'a>(faults: &[Counted<'a>]) -> Option<GpuRow<'a>> {
    let latest = faults.iter().max_by_key(|fault| fault.entry.last_began())?;
    let nodes = faults.iter().map(|fault| fault.node);
    Some(GpuRow {
        serial: faults.iter().find_map(|fault| fault.entry.serial.as_deref()),
        uuid: latest.entry.uuid.as_deref(),
        node: latest.node,
        device: latest.entry.device.as_deref(),
        replaced: latest.entry.replaced,
        other_nodes: nodes.filter(|node| *node != latest.node).collect(),
        totals: Totals::of(faults),
    })
}
