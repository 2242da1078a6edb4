//! Whether a Rollout may work on a node. Each function gives the reason if it may not.

use super::fleet::{Fleet, Node};
use super::quarantine;
pub use super::reason::IGNORE_LABEL;
use super::reason::Reason;
use super::taints::{self, SCHEDULING, Taint};
use super::validated::ValidRollout;
use crate::model::job_kind::JobKind;
use crate::model::quarantine::Source;

/// A taint that waits for healthy hardware must not block the work that would fix the hardware.
pub const TOLERATED_PREFIXES: [&str; 2] = [taints::OUR_PREFIX, "readiness.k8s.io/"];

/// NodeWright's labels count as ours does, so that a node which an operator has kept from that tool
/// is not rebooted by its replacement.
const IGNORE_LABELS: [&str; 3] =
    [IGNORE_LABEL, "skyhook.nvidia.com/ignore", "nodewright.nvidia.com/ignore"];

/// The label that asks for the node to be left alone, if it has one.
fn ignore_label(node: &Node) -> Option<&'static str> {
    IGNORE_LABELS.into_iter().find(|key| node.labels.get(*key).is_some_and(|value| value == "true"))
}

pub fn is_ignored(node: &Node) -> bool {
    ignore_label(node).is_some()
}

/// What keeps a node that has not claimed a slot from starting a job, apart from the limits.
pub fn before_claim(
    fleet: &Fleet,
    rollout: &ValidRollout,
    name: &str,
    node: &Node,
) -> Option<Reason> {
    node_blocker(fleet, rollout, name, node)
        .or_else(|| package_conflict(fleet, rollout, name, node))
        .or_else(|| agent_blocker(fleet, name, node))
}

/// What stops a node that has claimed its slot. Being down does not, because we took it down.
pub fn after_claim(rollout: &ValidRollout, node: &Node) -> Option<Reason> {
    if let Some(label) = ignore_label(node) {
        return Some(Reason::Ignored { label });
    }
    let taints = node.taints.iter().filter(|taint| !taint.is_lifecycle());
    untolerated(rollout, taints).cloned().map(Reason::UntoleratedTaint)
}

/// What on the node itself keeps a job from starting. Being down already is such a reason.
pub fn node_blocker(
    fleet: &Fleet,
    rollout: &ValidRollout,
    name: &str,
    node: &Node,
) -> Option<Reason> {
    let is_under_way = || fleet.report(name, &node.uid).is_some_and(|(_, status)| status.under_way);
    if let Some(label) = ignore_label(node) {
        Some(Reason::Ignored { label })
    } else if let Some(reason) = quarantine_reason(fleet, rollout, name, node)
        && !is_under_way()
    {
        Some(reason)
    } else if let Some(reason) = others_cordon(fleet, rollout, name, node)
        && !is_under_way()
    {
        Some(reason)
    } else if let Some(hold) = fleet.hold_on(name, node) {
        Some(Reason::OnHold(hold.clone()))
    } else if let Some(tool) = fleet.other_tool_on(name, node) {
        Some(Reason::OtherTool(tool))
    } else if let Some(cause) = unseen_fault(fleet, rollout, name, node) {
        Some(Reason::NeedsOperator { node: name.to_owned(), cause: cause.to_owned() })
    } else {
        untolerated(rollout, node.taints.iter()).cloned().map(Reason::UntoleratedTaint)
    }
}

/// The quarantine for which the Rollout skips the node. A reboot or a self-test that an operator
/// asks for does not.
pub fn quarantine_reason(
    fleet: &Fleet,
    rollout: &ValidRollout,
    name: &str,
    node: &Node,
) -> Option<Reason> {
    let quarantine = quarantine::in_force(fleet, name, node)?;
    if rollout.spec.include_quarantined
        || matches!(rollout.kind(), JobKind::Reboot | JobKind::SelfTest)
    {
        return None;
    }
    Some(match fleet.report(name, &node.uid).and_then(|(_, status)| status.needs_person.clone()) {
        Some(cause) if quarantine.source == Source::Automatic => {
            Reason::NeedsOperator { node: name.to_owned(), cause }
        }
        _ => Reason::Quarantined { node: name.to_owned(), quarantine: quarantine.into() },
    })
}

/// Someone else's cordon or drain, if the Rollout has `skipCordoned`.
fn others_cordon(fleet: &Fleet, rollout: &ValidRollout, name: &str, node: &Node) -> Option<Reason> {
    if !rollout.spec.skip_cordoned {
        return None;
    }
    if node.cordon.is_foreign() {
        return Some(Reason::Cordoned { node: name.to_owned() });
    }
    let (_, status) = fleet.report(name, &node.uid)?;
    status.drained_by_other.then_some(Reason::DrainedInSlurm)
}

/// The fault that the node has left for an operator, if the Rollout could wipe it. A reboot empties
/// the kernel log, and the node would return to service as if it were well.
fn unseen_fault<'a>(
    fleet: &'a Fleet,
    rollout: &ValidRollout,
    name: &str,
    node: &Node,
) -> Option<&'a str> {
    let (_, status) = fleet.report(name, &node.uid)?;
    let cause = status.needs_person.as_deref()?;
    let could_wipe = rollout.kind() == JobKind::Rollout && rollout.may_drain();
    let stays_out =
        || rollout.spec.include_quarantined && quarantine::in_force(fleet, name, node).is_some();
    (!status.under_way && could_wipe && !stays_out()).then_some(cause)
}

/// A package of the Rollout that another Rollout owns on this node. A job that has begun ends first,
/// or each Rollout would wait for the other.
pub fn package_conflict(
    fleet: &Fleet,
    rollout: &ValidRollout,
    name: &str,
    node: &Node,
) -> Option<Reason> {
    let owned = |package: &str, owner: &str| Reason::PackageOwned {
        package: package.to_owned(),
        owner: owner.to_owned(),
    };
    let status = fleet.report(name, &node.uid).map(|(_, status)| status);
    if status.is_some_and(|status| rollout.has_begun_on(status)) {
        return None;
    }
    // An invalid Rollout keeps what it has installed, so that a typo hands nothing to another.
    if !fleet.invalid.is_empty()
        && let Some(status) = status
        && let Some(package) = status.packages.iter().find(|package| {
            fleet.invalid.contains_key(&package.rollout) && rollout.has_package(&package.name)
        })
    {
        return Some(owned(&package.name, &package.rollout));
    }
    let older = fleet.rollouts.iter().take_while(|other| other.name() != rollout.name());
    older.filter(|other| other.selects(&node.labels)).find_map(|owner| {
        let mut packages = rollout.spec.packages.iter();
        let shared = packages.find(|package| owner.has_package(&package.name))?;
        Some(owned(&shared.name, owner.name()))
    })
}

fn agent_blocker(fleet: &Fleet, name: &str, node: &Node) -> Option<Reason> {
    let Some((state, status)) = fleet.report(name, &node.uid) else {
        return Some(Reason::NoAgent);
    };
    if fleet.has_missed_heartbeats(state, status) {
        Some(Reason::AgentSilent)
    } else if status.watch_only && !status.under_way {
        Some(Reason::MaintenanceDisabled)
    } else {
        None
    }
}

pub(super) fn untolerated<'a>(
    rollout: &ValidRollout,
    taints: impl Iterator<Item = &'a Taint>,
) -> Option<&'a Taint> {
    // A job of the node's own has no Rollout to carry tolerations, and must reach any pool.
    let tolerates_pools = rollout.kind().is_requested_by_node();
    let relevant = taints.filter(|taint| {
        (taint.is_lifecycle() || !tolerates_pools)
            && !TOLERATED_PREFIXES.iter().any(|prefix| taint.key.starts_with(prefix))
    });
    taints::first_untolerated(relevant, &rollout.spec.tolerations, SCHEDULING)
}
