//! Which pods a drain evicts, which it waits for, and which it leaves.

use std::fmt;

use super::fleet::{Drained, PodCount};
use crate::model::pod::{Owner, Phase, Pod};
use crate::model::selection::{Drain, Selector};

/// The label on the agent's pods and the controller's, and its value.
const OUR_LABEL: &str = "app.kubernetes.io/name";
const OUR_NAME: &str = "nodekeeper";

/// The next step of one node's drain.
pub struct DrainStep<'a> {
    pub drained: Drained,
    pub evict: Vec<&'a Pod>,
}

/// A `PodDisruptionBudget` that allows no eviction now.
pub struct ExhaustedBudget {
    pub namespace: String,
    pub name: String,
    pub selector: Selector,
}

/// Why the drain's settings forbid evicting a pod.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum BlockedReason {
    WaitFor,
    EmptyDir,
    Unmanaged,
}

/// Completes a sentence whose subject is the pod.
impl fmt::Display for BlockedReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::WaitFor => "matches drain.waitFor, and has not ended",
            Self::EmptyDir => "has an emptyDir volume, and drain.evictEmptyDir is not set",
            Self::Unmanaged => "has no controller, and drain.evictUnmanaged is not set",
        })
    }
}

/// Decides how far a drain has come, and what to evict now, from all the pods on the node.
/// `own_pod` is the controller's `namespace/name`, if it runs in a pod.
///
/// While any pod blocks the drain, none is evicted, so that the node can be given back untouched.
pub fn next_step<'a>(
    pods: impl IntoIterator<Item = &'a Pod>,
    settings: &Drain,
    own_pod: Option<&str>,
) -> DrainStep<'a> {
    let is_own = |pod: &Pod| own_pod.is_some_and(|own| own == pod.to_string());
    let mut leaving: Vec<_> = pods.into_iter().filter(|pod| !stays(pod) && !is_own(pod)).collect();
    // Sorted, so that the reason names the same pod each time.
    leaving.sort_by_cached_key(ToString::to_string);
    for pod in &leaving {
        if let Some(reason) = blocked_reason(pod, settings) {
            let drained = Drained::Obstructed(format!("pod {pod} {reason}"));
            return DrainStep { drained, evict: Vec::new() };
        }
    }
    let drained = leaving.first().map_or(Drained::Yes, |pod| Drained::Soon(pod.to_string()));
    leaving.retain(|pod| !pod.is_terminating);
    DrainStep { drained, evict: leaving }
}

/// What a drain of the node with these pods would meet. Nodes with less to lose go first.
pub fn count(pods: &[Pod], settings: &Drain) -> PodCount {
    PodCount {
        disturbed: pods.iter().filter(|pod| is_disturbed(pod)).count(),
        cannot_be_drained: pods.iter().any(|pod| blocked_reason(pod, settings).is_some()),
    }
}

/// For the dry run: why `pod` would block a drain of its node until an operator acts. A pod that is
/// only waited for does not count, because it ends by itself.
pub fn would_block(pod: &Pod, settings: &Drain, budgets: &[ExhaustedBudget]) -> Option<String> {
    match blocked_reason(pod, settings) {
        Some(BlockedReason::WaitFor) => return None,
        Some(reason) => return Some(format!("a pod {reason}")),
        None => {}
    }
    // The API server evicts a pending pod whatever its budget says.
    if !is_disturbed(pod) || pod.phase == Phase::Pending {
        return None;
    }
    let ExhaustedBudget { namespace, name, .. } = budgets
        .iter()
        .find(|budget| budget.namespace == pod.namespace && budget.selector.matches(&pod.labels))?;
    Some(format!("the disruption budget {namespace}/{name} allows no eviction"))
}

/// A drain leaves our own pods, and those that would only come back to the same node.
fn stays(pod: &Pod) -> bool {
    pod.owner == Owner::Node || pod.labels.get(OUR_LABEL).is_some_and(|name| name == OUR_NAME)
}

/// Whether a drain would end work that is going on in `pod`.
fn is_disturbed(pod: &Pod) -> bool {
    !stays(pod) && pod.phase != Phase::Finished && !pod.is_terminating
}

fn blocked_reason(pod: &Pod, settings: &Drain) -> Option<BlockedReason> {
    if !is_disturbed(pod) {
        None
    } else if settings.wait_for.as_ref().is_some_and(|selector| selector.matches(&pod.labels)) {
        Some(BlockedReason::WaitFor)
    } else if pod.has_empty_dir && !settings.evict_empty_dir {
        Some(BlockedReason::EmptyDir)
    } else if pod.owner == Owner::Unmanaged && !settings.evict_unmanaged {
        Some(BlockedReason::Unmanaged)
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::selection::Labels;

    fn pod(name: &str) -> Pod {
        Pod {
            namespace: "ml".into(),
            name: name.into(),
            uid: name.into(),
            labels: Labels::new(),
            owner: Owner::Controller,
            phase: Phase::Running,
            is_terminating: false,
            has_empty_dir: false,
        }
    }

    #[test]
    fn one_blocking_pod_stops_every_eviction() {
        let pods = [pod("a"), Pod { has_empty_dir: true, ..pod("b") }];
        let step = next_step(&pods, &Drain::default(), None);
        assert!(matches!(step.drained, Drained::Obstructed(why) if why.starts_with("pod ml/b ")));
        assert!(step.evict.is_empty());
        let allowed = Drain { evict_empty_dir: true, ..Drain::default() };
        assert_eq!(next_step(&pods, &allowed, None).evict.len(), 2);
    }

    #[test]
    fn the_pods_of_the_node_and_our_own_are_left() {
        let labels = Labels::from([(OUR_LABEL.into(), OUR_NAME.into())]);
        let pods = [Pod { owner: Owner::Node, ..pod("a") }, Pod { labels, ..pod("b") }, pod("c")];
        assert_eq!(next_step(&pods, &Drain::default(), Some("ml/c")).drained, Drained::Yes);
    }

    #[test]
    fn a_terminating_pod_is_waited_for_and_a_finished_one_blocks_nothing() {
        let pods = [
            Pod { is_terminating: true, ..pod("a") },
            Pod { phase: Phase::Finished, owner: Owner::Unmanaged, ..pod("b") },
        ];
        let step = next_step(&pods, &Drain::default(), None);
        assert_eq!(step.drained, Drained::Soon("ml/a".into()));
        assert_eq!(step.evict, [&pods[1]]);
    }

    #[test]
    fn an_exhausted_budget_blocks_only_a_running_pod_that_is_not_waited_for() {
        let all = Selector::default;
        let budgets =
            [ExhaustedBudget { namespace: "ml".into(), name: "b".into(), selector: all() }];
        let blocks = |pod, settings| would_block(&pod, &settings, &budgets).is_some();
        assert!(blocks(pod("a"), Drain::default()));
        assert!(!blocks(Pod { phase: Phase::Pending, ..pod("a") }, Drain::default()));
        assert!(!blocks(Pod { namespace: "web".into(), ..pod("a") }, Drain::default()));
        assert!(!blocks(pod("a"), Drain { wait_for: Some(all()), ..Drain::default() }));
    }
}
