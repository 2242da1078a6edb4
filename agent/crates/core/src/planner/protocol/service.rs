//! Whether a verified node is back in service: whether its scheduler could use it as before.

use crate::model::ledger::{NodeBefore, Slot};
use crate::model::node_state::Status;
use crate::model::rollout::Verify;
use crate::planner::eligibility;
use crate::planner::fleet::{Fleet, Node};
use crate::planner::reason::NotBack;
use crate::planner::taints::{OUR_PREFIX, SCHEDULING, Taint, UNSCHEDULABLE};
use crate::planner::validated::ValidRollout;

/// The node as it is now, for [`why_not_back`] to compare with later.
pub fn record(node: &Node) -> NodeBefore {
    NodeBefore {
        up: !node.is_down(),
        taints: blocking_taints(node).map(identity).collect(),
        gpus: node.gpus.offered(),
    }
}

/// The first thing that keeps Kubernetes from using the slot's node as it did at the grant.
pub fn why_not_back(
    fleet: &Fleet,
    rollout: &ValidRollout,
    slot: &Slot,
    node: &Node,
    status: &Status,
) -> Option<NotBack> {
    let was_up = slot.before.as_ref().is_none_or(|before| before.up);
    // The start-up taint is lifted only once the job has ended, so the job cannot wait for it.
    let mut taints = blocking_taints(node).filter(|taint| {
        Some(&taint.key) != fleet.tainting.startup_key.as_ref() && (was_up || !taint.is_lifecycle())
    });
    let new_taint = match &slot.before {
        Some(before) => taints.find(|taint| !before.taints.contains(&identity(taint))),
        // With no record, this much is known: the Rollout tolerated every taint at the grant.
        None => eligibility::untolerated(rollout, taints),
    };
    if let Some(taint) = new_taint {
        return Some(NotBack::Taint(taint.clone()));
    }
    if was_up && node.is_not_ready {
        return Some(NotBack::NotReady);
    }
    // After a quick reboot the Node still reads Ready, as the kubelet left it in the last boot.
    if was_up && node.boot_id.as_ref().is_some_and(|boot| *boot != status.boot_id) {
        return Some(NotBack::EarlierBoot);
    }
    let (offered, before) = (node.gpus.offered(), slot.before.as_ref()?.gpus);
    (rollout.spec.verify == Verify::Hardware && offered < before)
        .then_some(NotBack::FewerGpus { offered, before })
}

/// Another tool that is at work on a node that we have cordoned. It has set no cordon of its own, so
/// ours stays until its work ends, and the node stays in the ledger for as long.
pub fn tool_under_our_cordon(fleet: &Fleet, name: &str, node: &Node) -> Option<String> {
    if node.cordon.is_ours() { fleet.other_tool_on(name, node) } else { None }
}

/// The taints that keep pods off the node, apart from ours and the one that follows a cordon.
fn blocking_taints(node: &Node) -> impl Iterator<Item = &Taint> {
    node.taints.iter().filter(|taint| {
        SCHEDULING.contains(&taint.effect)
            && taint.key != UNSCHEDULABLE
            && !taint.key.starts_with(OUR_PREFIX)
    })
}

/// Kubernetes tells taints apart by key and effect.
fn identity(taint: &Taint) -> String {
    format!("{}:{}", taint.key, taint.effect)
}
