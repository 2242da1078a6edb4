//! The signs that another tool is at work on a node. Pure.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use crate::model::package::nodewright::PREFIXES;

pub const KURED: &str = "kured";
const KURED_ON_NODE: &str = "weave.works/kured-reboot-in-progress";
const KURED_LOCK: &str = "weave.works/kured-node-lock";

type Annotations = BTreeMap<String, String>;

pub fn on_node(annotations: &Annotations) -> Option<String> {
    (nodewright_resource(annotations).map(|resource| format!("NodeWright ({resource})")))
        .or_else(|| annotations.contains_key(KURED_ON_NODE).then(|| KURED.into()))
}

/// The resource that a Node's annotations show to be in the middle of its work there.
fn nodewright_resource(annotations: &Annotations) -> Option<&str> {
    annotations.iter().find_map(|(key, value)| {
        match (
            PREFIXES.iter().find_map(|it| key.strip_prefix(it))?.split_once('_')?,
            value.as_str(),
        ) {
            (("status", resource), "in_progress" | "erroring") | (("cordon", resource), "true") => {
                Some(resource)
            }
            _ => None,
        }
    })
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
