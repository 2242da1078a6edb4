//! The signs that another tool is at work on a node. Pure.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use crate::nodewright;

pub const KURED: &str = "kured";
const KURED_ON_NODE: &str = "weave.works/kured-reboot-in-progress";
const KURED_LOCK: &str = "weave.works/kured-node-lock";

type Annotations = BTreeMap<String, String>;

pub fn on_node(annotations: &Annotations) -> Option<String> {
    (nodewright::work_under_way(annotations).map(|resource| format!("NodeWright ({resource})")))
        .or_else(|| annotations.contains_key(KURED_ON_NODE).then(|| KURED.into()))
}

/// From the annotations of kured's DaemonSet. It marks a Node only if it is told to.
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
        .and_then(|it| serde_json::from_str(it).ok())
        .unwrap_or_default();
    lock.locks.into_iter().flatten().filter_map(|it| it.node).chain(lock.node).collect()
}
