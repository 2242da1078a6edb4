//! Whether a Rollout may work on a node. Pure.

use std::fmt;

use super::fleet::{Fleet, Node};
use super::policy::ValidRollout;
use super::rivals;
use super::taints::{self, SCHEDULING, Taint};
use crate::model::hold::Hold;

pub const IGNORE_LABEL: &str = "nodekeeper.dev/ignore";
/// A taint that waits for hardware must not block the work that would mend it.
pub const TOLERATED_PREFIXES: [&str; 2] = ["nodekeeper.dev/", "readiness.k8s.io/"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Obstacle {
    Ignored,
    Taint(Taint),
    /// Another tool.
    Rival(String),
    Held(Hold),
    NoAgent,
    Silent,
    WatchOnly,
    /// An older Rollout owns one of the packages on this node.
    Owned {
        package: String,
        owner: String,
    },
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ignored => write!(f, "the node has the label {IGNORE_LABEL}=true"),
            Self::Taint(taint) => write!(f, "the taint {taint} is not tolerated"),
            Self::Rival(tool) => write!(f, "{tool} has work under way on the node"),
            Self::Held(hold) => write!(f, "the node is on hold {hold}"),
            Self::NoAgent => f.write_str("no agent has reported from the node"),
            Self::Silent => f.write_str("its agent is silent"),
            Self::WatchOnly => f.write_str("its agent has maintenance.enabled set to false"),
            Self::Owned { package, owner } => {
                write!(f, "the older Rollout {owner} owns the package {package}")
            }
        }
    }
}

pub fn is_ignored(node: &Node) -> bool {
    node.labels.get(IGNORE_LABEL).is_some_and(|value| value == "true")
}

fn untolerated<'a>(
    policy: &ValidRollout,
    node: &'a Node,
    among: fn(&Taint) -> bool,
) -> Option<&'a Taint> {
    let counts = |it: &&Taint| {
        // A petition has no Rollout to carry tolerations, and must reach a pool of any kind.
        among(it)
            && (it.is_lifecycle() || !policy.is_petition())
            && !TOLERATED_PREFIXES.iter().any(|prefix| it.key.starts_with(prefix))
    };
    taints::first_untolerated(
        node.taints.iter().filter(counts),
        &policy.spec.tolerations,
        SCHEDULING,
    )
}

/// What the Node itself has against a start. A node that is already down is not excused.
pub fn on_node(fleet: &Fleet, policy: &ValidRollout, name: &str, node: &Node) -> Option<Obstacle> {
    let kured = || fleet.kured_holders.contains(name).then(|| rivals::KURED.to_owned());
    (is_ignored(node).then_some(Obstacle::Ignored))
        .or_else(|| fleet.hold_on(name, node).cloned().map(Obstacle::Held))
        .or_else(|| node.rival.clone().or_else(kured).map(Obstacle::Rival))
        .or_else(|| untolerated(policy, node, |_| true).cloned().map(Obstacle::Taint))
}

/// The same for a node that has claimed its slot. It is down because we took it down.
pub fn after_claim(policy: &ValidRollout, node: &Node) -> Option<Obstacle> {
    (is_ignored(node).then_some(Obstacle::Ignored)).or_else(|| {
        untolerated(policy, node, |it| !it.is_lifecycle()).cloned().map(Obstacle::Taint)
    })
}

/// The taint that shows that Kubernetes does not have the node back yet.
pub fn still_down<'a>(policy: &ValidRollout, node: &'a Node) -> Option<&'a Taint> {
    untolerated(policy, node, Taint::is_lifecycle)
}

pub fn ownership(
    fleet: &Fleet,
    policy: &ValidRollout,
    name: &str,
    node: &Node,
) -> Option<Obstacle> {
    // A slip in an edit must not hand what a Rollout has installed to its rival.
    let report = (!fleet.invalid.is_empty()).then(|| fleet.report(name, &node.uid)).flatten();
    let installed = report.into_iter().flat_map(|(_, status)| &status.packages);
    let mut kept = installed.filter(|it| fleet.invalid.contains(&it.rollout));
    if let Some(it) = kept.find(|it| policy.spec.packages.iter().any(|own| *own.name == it.name)) {
        return Some(Obstacle::Owned { package: it.name.clone(), owner: it.rollout.clone() });
    }
    let older = fleet.rollouts.iter().take_while(|it| it.name() != policy.name());
    older.filter(|it| it.selects(&node.labels)).find_map(|owner| {
        let is_shared = |name: &&_| owner.spec.packages.iter().any(|it| it.name == **name);
        let package = policy.spec.packages.iter().map(|it| &it.name).find(is_shared)?;
        Some(Obstacle::Owned { package: package.to_string(), owner: owner.name().to_owned() })
    })
}

/// Everything that stands against a grant, apart from budgets.
pub fn before_claim(
    fleet: &Fleet,
    policy: &ValidRollout,
    name: &str,
    node: &Node,
) -> Option<Obstacle> {
    let agent = || match fleet.report(name, &node.uid) {
        None => Some(Obstacle::NoAgent),
        Some((state, status)) if fleet.now.since(state.heard) > status.silent_after() => {
            Some(Obstacle::Silent)
        }
        Some((_, status)) => {
            (status.watch_only && !status.under_way).then_some(Obstacle::WatchOnly)
        }
    };
    on_node(fleet, policy, name, node)
        .or_else(|| ownership(fleet, policy, name, node))
        .or_else(agent)
}
