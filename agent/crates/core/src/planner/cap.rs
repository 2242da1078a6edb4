//! The one cap on Nodes that are tainted for their hardware or have quarantined themselves. It keeps
//! one bad probe, or one bad config, from emptying a cluster.
//!
//! A node that has quarantined itself is first listed in the ledger, and only then cordoned. So nodes
//! that fail at the same moment cannot exceed the cap, however far one controller's view lags. A second
//! controller with a stale view, or the loss of the ledger, can unlist a node that is being cordoned.
//! That node stays cordoned, and no other is listed until the fleet is below the cap again.

use std::collections::BTreeSet;

use super::fleet::{Fleet, Node};
use super::quarantine::{self, decisions_in, is_admitted, is_automatic};
use super::taints::NOT_READY_TAINT;
use crate::model::ledger::SelfQuarantined;

pub struct Cap<'a> {
    fleet: &'a Fleet,
    limit: usize,
    counted: BTreeSet<&'a str>,
}

impl<'a> Cap<'a> {
    /// The cap with the tainted nodes counted.
    pub fn of(fleet: &'a Fleet) -> Self {
        let limit = match &fleet.tainting.unready_cap {
            Some(cap) => cap.of(fleet.nodes.len()),
            None => fleet.most_repairs(),
        };
        let mut cap = Self { fleet, limit, counted: BTreeSet::new() };
        for (name, _) in fleet.nodes.iter().filter(|(_, node)| is_tainted(node)) {
            cap.count(name);
        }
        cap
    }

    /// A node that an operator has quarantined is out on that word, and takes no room.
    pub fn count(&mut self, name: &'a str) {
        if !quarantine::is_by_operator(self.fleet, name) {
            self.counted.insert(name);
        }
    }

    /// Counts the node if there is room for it, and says whether there was.
    pub fn try_count(&mut self, name: &'a str) -> bool {
        let has_room = self.counted.len() < self.limit || self.counted.contains(name);
        if has_room {
            self.count(name);
        }
        has_room
    }
}

/// The Nodes that the next ledger lets be cordoned for their own quarantine. This looks at every
/// node. Hosts with no Node fall under the cap in `fault_drains` instead.
pub fn admit_quarantines<'a>(fleet: &'a Fleet, cap: &mut Cap<'a>) -> SelfQuarantined {
    let asking = fleet.nodes.iter().filter(|(name, node)| {
        !node.is_bare_metal && is_automatic(&decisions_in(Some(node), fleet.states.get(*name)))
    });
    let (admitted, waiting): (Vec<_>, Vec<_>) =
        asking.partition(|(name, node)| is_admitted(fleet, name, node));
    let mut next = SelfQuarantined::default();
    for (name, _) in admitted {
        cap.count(name);
        next.nodes.insert(name.clone());
    }
    for (name, _) in waiting {
        // Taints are not recorded in the ledger, so a stale view can taint more nodes than the cap
        // allows. The ledger's own count keeps those nodes from being cordoned too.
        if next.nodes.len() < cap.limit && cap.try_count(name) {
            next.nodes.insert(name.clone());
        } else {
            next.is_full = true;
        }
    }
    next
}

pub fn is_tainted(node: &Node) -> bool {
    node.taints.iter().any(|taint| taint.key == NOT_READY_TAINT)
}
