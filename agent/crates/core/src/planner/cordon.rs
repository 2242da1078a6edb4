//! A Node's cordon and our annotations on it, which record enough to undo only what we did.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::model::ledger::MAX_GRANT;

/// The cordon is ours. The value is the grant's number.
const CORDONED: &str = "nodekeeper.dev/cordoned";
/// The node holds a slot. The value is a [`SlotAnnotation`].
const SLOT: &str = "nodekeeper.dev/slot";
/// Set to `true`, these keep autoscalers from removing a node.
const AUTOSCALER_KEYS: [&str; 2] =
    ["cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"];

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Cordon {
    /// The Node is cordoned, by us or by anyone else.
    pub unschedulable: bool,
    /// Only the annotations named above.
    annotations: BTreeMap<String, String>,
}

/// The slot that a Node's annotation names.
#[derive(Default, Serialize, Deserialize)]
pub struct SlotAnnotation {
    pub grant: u64,
    /// With this, the Node alone is enough to rebuild the slot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollout: Option<String>,
    /// The earlier value of each annotation that we set, or null if it had none.
    restore: BTreeMap<String, Option<String>>,
}

impl Cordon {
    pub fn new(unschedulable: bool, mut annotations: BTreeMap<String, String>) -> Self {
        annotations.retain(|key, _| {
            [CORDONED, SLOT].contains(&key.as_str()) || AUTOSCALER_KEYS.contains(&key.as_str())
        });
        Self { unschedulable, annotations }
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

    /// The value for the holder of `grant`, if its job needs no drain.
    pub fn holding(&self, grant: u64, rollout: &str) -> Self {
        let mut next = self.clone();
        let rollout = Some(rollout.to_owned());
        let mut slot = SlotAnnotation { grant, rollout, ..self.slot().unwrap_or_default() };
        for key in AUTOSCALER_KEYS {
            let before = next.annotations.insert(key.into(), "true".into());
            if before.as_deref() != Some("true") {
                slot.restore.insert(key.into(), before);
            }
        }
        next.annotations.insert(SLOT.into(), json!(slot).to_string());
        // Our cordon from an earlier grant passes to this one.
        if self.unschedulable && self.annotations.contains_key(CORDONED) {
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

    /// The value for a node that has no slot and is not verified. Our cordon stays.
    pub fn set_aside(&self) -> Self {
        let mut next = self.clone();
        next.annotations.remove(SLOT);
        for (key, before) in self.slot().unwrap_or_default().restore {
            // A value that someone has changed since is theirs, and stays.
            if AUTOSCALER_KEYS.contains(&key.as_str())
                && next.annotations.get(&key).is_some_and(|value| value == "true")
            {
                match before {
                    Some(value) => next.annotations.insert(key, value),
                    None => next.annotations.remove(&key),
                };
            }
        }
        // Once someone has lifted our cordon, the next one is not ours.
        if !next.unschedulable {
            next.annotations.remove(CORDONED);
        }
        next
    }

    /// The value with all of our changes undone.
    pub fn released(&self) -> Self {
        let mut next = self.set_aside();
        if next.annotations.remove(CORDONED).is_some() {
            next.unschedulable = false;
        }
        next
    }

    /// A merge patch to `wanted`, which applies only to the version of the Node that was read.
    pub fn patch_to(&self, wanted: &Self, resource_version: Option<&str>) -> Value {
        let keys = self.annotations.keys().chain(wanted.annotations.keys());
        let annotations: BTreeMap<_, _> =
            keys.map(|key| (key, wanted.annotations.get(key))).collect();
        json!({
            "metadata": {"resourceVersion": resource_version, "annotations": annotations},
            "spec": {"unschedulable": wanted.unschedulable.then_some(true)},
        })
    }
}
