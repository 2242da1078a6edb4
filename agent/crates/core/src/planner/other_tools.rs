//! The signs that another maintenance tool, kured or NodeWright, is at work on a node.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use crate::model::package::nodewright::PREFIXES;

pub const KURED: &str = "kured";
const KURED_ON_NODE: &str = "weave.works/kured-reboot-in-progress";
const KURED_LOCK: &str = "weave.works/kured-node-lock";

type Annotations = BTreeMap<String, String>;

/// The tool that a Node's annotations show to be at work on it.
pub fn on_node(annotations: &Annotations) -> Option<String> {
    if let Some(resource) = nodewright_resource(annotations) {
        return Some(format!("NodeWright ({resource})"));
    }
    annotations.contains_key(KURED_ON_NODE).then(|| KURED.into())
}

/// The NodeWright resource that a Node's annotations show to be in the middle of its work there.
fn nodewright_resource(annotations: &Annotations) -> Option<&str> {
    annotations.iter().find_map(|(key, value)| {
        let unprefixed = PREFIXES.iter().find_map(|prefix| key.strip_prefix(prefix))?;
        let (field, resource) = unprefixed.split_once('_')?;
        match (field, value.as_str()) {
            ("status", "in_progress" | "erroring") | ("cordon", "true") => Some(resource),
            _ => None,
        }
    })
}

/// The nodes that hold kured's lock, from the annotations of its DaemonSet. The Nodes themselves do
/// not tell, because kured annotates them only if it is configured to.
pub fn kured_holders(annotations: &Annotations) -> BTreeSet<String> {
    /// One holder, or with a concurrency above one a list of them.
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Lock {
        #[serde(rename = "nodeID")]
        node: Option<String>,
        locks: Option<Vec<Self>>,
    }
    let lock: Lock = annotations
        .get(KURED_LOCK)
        .and_then(|text| serde_json::from_str(text).ok())
        .unwrap_or_default();
    lock.locks.into_iter().flatten().filter_map(|inner| inner.node).chain(lock.node).collect()
}
