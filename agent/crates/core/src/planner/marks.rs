//! What we put on a Node, kept so that we undo only what we did. Pure.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// We cordoned the node. The value is the grant's number.
const CORDONED: &str = "nodekeeper.dev/cordoned";
/// The node holds a slot. The value is a [`Hold`].
const SLOT: &str = "nodekeeper.dev/slot";
/// Set to `true`, these keep autoscalers from removing a node.
const AUTOSCALER_KEYS: [&str; 2] =
    ["cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"];

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Marks {
    pub unschedulable: bool,
    /// Only the annotations named above.
    annotations: BTreeMap<String, String>,
}

#[derive(Default, Serialize, Deserialize)]
struct Hold {
    grant: u64,
    /// What we replaced. Null if there was nothing.
    restore: BTreeMap<String, Option<String>>,
}

impl Marks {
    pub fn new(unschedulable: bool, mut annotations: BTreeMap<String, String>) -> Self {
        annotations
            .retain(|key, _| [CORDONED, SLOT].iter().chain(&AUTOSCALER_KEYS).any(|it| it == key));
        Self { unschedulable, annotations }
    }

    fn hold(&self) -> Option<Hold> {
        self.annotations.get(SLOT).map(|text| serde_json::from_str(text).unwrap_or_default())
    }

    /// The latest grant that marked the node, if any of our marks is on it.
    pub fn grant(&self) -> Option<u64> {
        let cordoned = self.annotations.get(CORDONED).map(|number| number.parse().unwrap_or(0));
        cordoned.max(self.hold().map(|hold| hold.grant))
    }

    /// As they should be on the holder of `grant`. A node found cordoned is not noted as ours.
    pub fn holding(&self, grant: u64, cordon: bool) -> Self {
        let mut marks = self.clone();
        let mut hold = Hold { grant, ..self.hold().unwrap_or_default() };
        for key in AUTOSCALER_KEYS {
            let before = marks.annotations.insert(key.into(), "true".into());
            if before.as_deref() != Some("true") {
                hold.restore.insert(key.into(), before);
            }
        }
        marks.annotations.insert(SLOT.into(), json!(hold).to_string());
        if (cordon && !self.unschedulable)
            || (self.unschedulable && self.annotations.contains_key(CORDONED))
        {
            marks.unschedulable = true;
            marks.annotations.insert(CORDONED.into(), grant.to_string());
        }
        marks
    }

    /// As they should be on a node that has no slot and is not verified: our cordon stays.
    pub fn set_aside(&self) -> Self {
        let mut marks = self.clone();
        marks.annotations.remove(SLOT);
        for (key, before) in self.hold().unwrap_or_default().restore {
            // A value that someone has changed since is theirs.
            if AUTOSCALER_KEYS.contains(&key.as_str())
                && marks.annotations.get(&key).is_some_and(|it| it == "true")
            {
                marks.annotations.remove(&key);
                marks.annotations.extend(before.map(|value| (key, value)));
            }
        }
        // Once someone has lifted our cordon, the next one is not ours.
        if !marks.unschedulable {
            marks.annotations.remove(CORDONED);
        }
        marks
    }

    /// As they were before we came.
    pub fn released(&self) -> Self {
        let mut marks = self.set_aside();
        if marks.annotations.remove(CORDONED).is_some() {
            marks.unschedulable = false;
        }
        marks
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
