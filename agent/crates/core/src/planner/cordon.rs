//! A Node's cordon, and the labels and annotations that we set with it. They record enough to undo
//! only what we did.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::drain::arrivals::PodsFound;
use super::other_tools::DRIVER_UPGRADES;
use crate::model::ledger::MAX_GRANT;
use crate::model::quarantine::Decisions;
use crate::model::selection::Labels;

/// The cordon is ours. The value is the grant's number.
const CORDONED: &str = "nodekeeper.dev/cordoned";
/// The node holds a slot. The value is a [`SlotAnnotation`].
const SLOT: &str = "nodekeeper.dev/slot";
/// The node is quarantined, or has been and is still cordoned. The value is a [`QuarantineAnnotation`].
const QUARANTINED: &str = "nodekeeper.dev/quarantined";
/// The version of that value's format, which the API server does not know as it does a CRD's.
const QUARANTINE_VERSION: u32 = 1;
/// Set to `true`, these keep autoscalers from removing a node, or replacing it while it reboots.
const OPT_OUT_ANNOTATIONS: [&str; 3] = [
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    "karpenter.sh/do-not-disrupt",
    "karpenter.sh/do-not-repair",
];
/// Set to `true`, these keep off the GPU operator's driver upgrade, and medik8s's remediation.
///
/// The network operator has a label like the first. With its `safeLoad`, though, the NIC's driver
/// loads after a boot only once its upgrade has run, so that label would keep the node from verifying.
const OPT_OUT_LABELS: [&str; 2] =
    ["nvidia.com/gpu-driver-upgrade.skip", "remediation.medik8s.io/exclude-from-remediation"];

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Cordon {
    /// The Node is cordoned, by us or by anyone else.
    pub unschedulable: bool,
    /// Only the labels named above.
    labels: Labels,
    /// Only the annotations named above, and those by which a driver upgrade remembers a cordon.
    annotations: BTreeMap<String, String>,
}

/// The slot that a Node's annotation names.
#[derive(Default, Serialize, Deserialize)]
pub struct SlotAnnotation {
    pub grant: u64,
    /// With this, the Node alone is enough to rebuild the slot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollout: Option<String>,
    /// The earlier value of each label and annotation that we set, or null if it had none.
    restore: BTreeMap<String, Option<String>>,
    /// Absent until the drain has listed the node's pods under this cordon.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pods: Option<PodsFound>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct QuarantineAnnotation {
    #[serde(default)]
    version: u32,
    /// With these, the quarantine outlasts both the NodeState and the node's disk.
    #[serde(flatten)]
    pub decisions: Decisions,
    /// The cordon is ours, to be lifted after the release.
    #[serde(default)]
    cordoned: bool,
}

impl Cordon {
    pub fn new(
        unschedulable: bool,
        labels: &Labels,
        annotations: &BTreeMap<String, String>,
    ) -> Self {
        let keys = [CORDONED, SLOT, QUARANTINED].into_iter().chain(OPT_OUT_ANNOTATIONS);
        let of_upgrades = DRIVER_UPGRADES.map(|upgrade| upgrade.stay_cordoned);
        Self {
            unschedulable,
            labels: only(labels, OPT_OUT_LABELS),
            annotations: only(annotations, keys.chain(of_upgrades)),
        }
    }

    /// The labels and then the annotations, each with the keys in them that opt the node out.
    fn opt_outs(&mut self) -> [(&mut BTreeMap<String, String>, &'static [&'static str]); 2] {
        [(&mut self.labels, &OPT_OUT_LABELS), (&mut self.annotations, &OPT_OUT_ANNOTATIONS)]
    }

    pub fn slot(&self) -> Option<SlotAnnotation> {
        self.annotations.get(SLOT).map(|text| serde_json::from_str(text).unwrap_or_default())
    }

    /// The latest grant that our annotations name, if the Node has any. It is 0 for a number that no
    /// ledger has given out.
    pub fn grant(&self) -> Option<u64> {
        let cordoned = self.annotations.get(CORDONED).map(|number| number.parse().unwrap_or(0));
        let numbers = cordoned.into_iter().chain(self.slot().map(|slot| slot.grant));
        numbers.map(|number| if number <= MAX_GRANT { number } else { 0 }).max()
    }

    /// Whether the Node is cordoned, and by us for a grant.
    pub fn is_ours(&self) -> bool {
        self.unschedulable && self.annotations.contains_key(CORDONED)
    }

    pub fn quarantine(&self) -> Option<QuarantineAnnotation> {
        self.annotations.get(QUARANTINED).map(|text| serde_json::from_str(text).unwrap_or_default())
    }

    /// Whether the Node is cordoned, and by us for a quarantine.
    pub fn is_for_quarantine(&self) -> bool {
        self.unschedulable && self.quarantine().is_some_and(|noted| noted.cordoned)
    }

    /// Whether the Node is cordoned, and not by us.
    pub fn is_foreign(&self) -> bool {
        self.unschedulable && !self.is_ours() && !self.is_for_quarantine()
    }

    /// The value with the Node cordoned, and `decisions` noted. Another's cordon stays theirs.
    pub fn quarantined(&self, decisions: Decisions) -> Self {
        let cordoned = !self.is_foreign();
        let mut next = Self { unschedulable: true, ..self.clone() };
        let noted = QuarantineAnnotation { version: QUARANTINE_VERSION, decisions, cordoned };
        next.annotations.insert(QUARANTINED.into(), json!(noted).to_string());
        next
    }

    /// The value with the quarantine's changes undone. A cordon that a grant needs stays.
    pub fn without_quarantine(&self) -> Self {
        let mut next = self.clone();
        next.annotations.remove(QUARANTINED);
        if self.is_for_quarantine() && !self.is_ours() {
            next.unschedulable = false;
            next.forget_in_upgrades();
        }
        next
    }

    /// The value for the holder of `grant`, if its job needs no drain.
    pub fn holding(&self, grant: u64, rollout: &str) -> Self {
        let mut next = self.clone();
        let earlier = self.slot().unwrap_or_default();
        let mut slot = SlotAnnotation {
            grant,
            rollout: Some(rollout.to_owned()),
            restore: earlier.restore,
            // Any pod may have landed while the node was not cordoned, so the drain starts afresh.
            pods: earlier.pods.filter(|_| self.unschedulable && earlier.grant == grant),
        };
        for (values, keys) in next.opt_outs() {
            for &key in keys {
                let before = values.insert(key.into(), "true".into());
                if before.as_deref() != Some("true") {
                    slot.restore.insert(key.into(), before);
                }
            }
        }
        next.annotations.insert(SLOT.into(), json!(slot).to_string());
        // Our cordon from an earlier grant passes to this one.
        if self.is_ours() {
            next.annotations.insert(CORDONED.into(), grant.to_string());
        }
        next
    }

    /// The value with the Node cordoned for `grant`. A cordon that was there already is not recorded
    /// as ours.
    pub fn cordoned(&self, grant: u64) -> Self {
        let mut next = self.clone();
        if !self.unschedulable {
            next.unschedulable = true;
            next.annotations.insert(CORDONED.into(), grant.to_string());
        }
        next
    }

    /// The value with the pods that the holder's drain has found.
    pub fn with_pods(&self, found: &PodsFound) -> Self {
        let mut next = self.clone();
        if let Some(mut slot) = self.slot() {
            slot.pods.get_or_insert_default().add(found);
            next.annotations.insert(SLOT.into(), json!(slot).to_string());
        }
        next
    }

    /// The value for a node that has no slot and is not verified. Our cordon stays.
    pub fn set_aside(&self) -> Self {
        let mut next = self.clone();
        next.annotations.remove(SLOT);
        let mut restore = self.slot().unwrap_or_default().restore;
        for (values, keys) in next.opt_outs() {
            for (key, before) in keys.iter().filter_map(|key| restore.remove_entry(*key)) {
                // A value that someone has changed since is theirs, and stays.
                if values.get(&key).is_some_and(|value| value == "true") {
                    match before {
                        Some(value) => values.insert(key, value),
                        None => values.remove(&key),
                    };
                }
            }
        }
        // Once someone has lifted our cordon, the next one is not ours.
        if !next.unschedulable {
            next.forget_our_cordon();
        }
        next
    }

    /// The value with which a driver upgrade that was queued before our cordon will not lift it.
    /// `labels` are all of the Node's.
    pub fn kept_through_upgrades(mut self, labels: &Labels) -> Self {
        if self.annotations.contains_key(CORDONED) || self.is_for_quarantine() {
            for upgrade in DRIVER_UPGRADES.iter().filter(|upgrade| upgrade.is_queued(labels)) {
                self.annotations.insert(upgrade.stay_cordoned.into(), "true".into());
            }
        }
        self
    }

    /// Says whether the cordon was the grant's alone.
    fn forget_our_cordon(&mut self) -> bool {
        let was_ours = self.annotations.remove(CORDONED).is_some() && !self.is_for_quarantine();
        if was_ours {
            self.forget_in_upgrades();
        }
        was_ours
    }

    /// A driver upgrade that remembers our cordon would leave the node cordoned for good.
    fn forget_in_upgrades(&mut self) {
        for upgrade in DRIVER_UPGRADES {
            self.annotations.remove(upgrade.stay_cordoned);
        }
    }

    /// The value with all of a grant's changes undone. A quarantine keeps its cordon.
    pub fn released(&self) -> Self {
        let mut next = self.set_aside();
        if next.forget_our_cordon() {
            next.unschedulable = false;
        }
        next
    }

    /// A merge patch to `wanted`, which applies only to the version of the Node that was read.
    pub fn patch_to(&self, wanted: &Self, resource_version: Option<&str>) -> Value {
        json!({
            "metadata": {
                "resourceVersion": resource_version,
                "labels": merge_patch(&self.labels, &wanted.labels),
                "annotations": merge_patch(&self.annotations, &wanted.annotations),
            },
            "spec": {"unschedulable": wanted.unschedulable.then_some(true)},
        })
    }
}

fn only<'k>(
    all: &BTreeMap<String, String>,
    keys: impl IntoIterator<Item = &'k str>,
) -> BTreeMap<String, String> {
    keys.into_iter().filter_map(|key| Some((key.to_owned(), all.get(key)?.clone()))).collect()
}

fn merge_patch(from: &BTreeMap<String, String>, to: &BTreeMap<String, String>) -> Value {
    from.keys().chain(to.keys()).map(|key| (key, json!(to.get(key)))).collect()
}
