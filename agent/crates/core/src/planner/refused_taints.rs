//! The nodes whose hardware is not ready, and that the [cap](super::cap) has no room to taint.

use super::cap::{self, Cap};
use super::fleet::Fleet;
use super::{quarantine, readiness};
use crate::model::finding::Verdict;
use crate::model::selection::Share;

/// Fills the cap as a full plan does, and returns the nodes that are left over.
pub fn all(fleet: &Fleet) -> Vec<&str> {
    let untainted = fleet.nodes.iter().filter(|(name, node)| {
        node.hardware == Some(Verdict::NotReady)
            && !cap::is_tainted(node)
            && readiness::may_taint(fleet, name, node)
            && !quarantine::is_by_operator(fleet, name)
    });
    let mut refused: Vec<_> = untainted.map(|(name, _)| name.as_str()).collect();
    if !refused.is_empty() {
        let mut cap = Cap::of(fleet);
        cap::admit_quarantines(fleet, &mut cap);
        refused.retain(|name| !cap.try_count(name));
    }
    refused
}

/// `--taint-unready`, while it leaves a node untainted.
pub fn reached_limit(fleet: &Fleet) -> Option<Share> {
    let limit = fleet.tainting.unready_cap.as_ref()?;
    (!all(fleet).is_empty()).then(|| limit.clone())
}
