//! What a node has, in a form that can be stored before maintenance and compared after it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::facts::Facts;
use super::judge;
use super::nic::rate::Rate;
use super::pci::PciAddress;
use super::settings::Rules;
use super::summary::Health;
use crate::model::finding::Finding;

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Inventory {
    gpus: BTreeMap<PciAddress, GpuEntry>,
    /// Only links that are up.
    links: BTreeMap<String, LinkEntry>,
    /// Only `fatal` and `unknown` findings.
    faults: Vec<Finding>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct GpuEntry {
    /// NVML can name it, as opposed to the bus alone.
    readable: bool,
    lanes: Option<u64>,
    #[serde(default)]
    nvlinks: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct LinkEntry {
    name: String,
    rate_gbps: Option<Rate>,
}

impl Inventory {
    pub fn of(
        facts: &Facts,
        health: &Health,
        is_ignored: impl Fn(&String) -> bool,
        rules: &Rules,
    ) -> Self {
        let mut gpus = BTreeMap::<_, GpuEntry>::new();
        for gpu in &facts.gpu.bus.gpus {
            gpus.entry(gpu.pci).or_default();
        }
        for (pci, lanes, nvlinks) in facts.gpu.widths() {
            let lanes = lanes.filter(|_| !rules.ignores_check("gpu.pcie_width"));
            let nvlinks = nvlinks.filter(|_| !rules.ignores_check("gpu.nvlink"));
            gpus.insert(pci, GpuEntry { readable: true, lanes, nvlinks });
        }
        gpus.retain(|pci, _| !is_ignored(&pci.to_string()));
        let links = (facts.links.working().filter(|link| !is_ignored(&link.device())))
            .map(|link| (link.key(), LinkEntry { name: link.label(), rate_gbps: link.rate_gbps }));
        let faults = health.findings.iter().filter(|it| it.severity.withholds_ready());
        Self { gpus, links: links.collect(), faults: faults.cloned().collect() }
    }

    /// Links are still coming up, so this is not yet what the node has.
    pub fn is_settling(&self) -> bool {
        self.faults.iter().any(|fault| fault.message.ends_with(judge::SETTLING))
    }

    /// Every way in which this is worse than `baseline`. No fault is old enough to be let off on a
    /// device that was to be mended.
    pub fn losses_since(&self, baseline: &Self, mended: &[Finding]) -> Vec<String> {
        let gpus = baseline.gpus.iter().filter_map(|(pci, was)| {
            let Some(is) = self.gpus.get(pci) else { return Some(format!("GPU {pci} is missing")) };
            if was.readable && !is.readable {
                return Some(format!("GPU {pci} is missing from NVML"));
            }
            if let Some((before, now)) = fell(was.nvlinks, is.nvlinks) {
                return Some(format!("GPU {pci} has {now} NVLinks up, and had {before}"));
            }
            let (before, now) = fell(was.lanes, is.lanes)?;
            Some(format!("GPU {pci} has {now} PCIe lanes, and had {before}"))
        });
        let links = baseline.links.iter().filter_map(|(key, was)| {
            let Some(is) = self.links.get(key) else {
                return Some(format!("{} is down or missing", was.name));
            };
            let (before, now) = fell(was.rate_gbps, is.rate_gbps)?;
            Some(format!("{} runs at {now}, and ran at {before}", is.name))
        });
        // An old fatal fault may read `unknown` while links settle, but not the other way round.
        let is_new = |fault: &&Finding| {
            mended.iter().any(|it| {
                it.is_same_fault(fault) || (it.device.is_some() && it.device == fault.device)
            }) || !baseline
                .faults
                .iter()
                .any(|old| old.is_same_fault(fault) && old.severity <= fault.severity)
        };
        // A GPU that is gone has no fault of its own, and the baseline may have lacked it too.
        let on_gpus =
            mended.iter().filter(|it| it.check.starts_with("gpu.") && it.check != "gpu.sxid");
        let mended_gpus: BTreeSet<PciAddress> =
            on_gpus.filter_map(|it| it.device.as_ref()?.parse().ok()).collect();
        let gone = mended_gpus
            .iter()
            .filter(|pci| !self.gpus.contains_key(pci) && !baseline.gpus.contains_key(pci));
        let gone = gone.map(|pci| format!("GPU {pci} is missing"));
        gpus.chain(gone)
            .chain(links)
            .chain(self.faults.iter().filter(is_new).map(Finding::to_string))
            .collect()
    }
}

fn fell<T: Ord>(before: Option<T>, now: Option<T>) -> Option<(T, T)> {
    before.zip(now).filter(|(before, now)| now < before)
}
