//! What would block a drain that has not begun, for `agent fleet plan`.

use super::treatment::{self, BlockedReason, Treatment};
use crate::model::pod::{Phase, Pod};
use crate::model::selection::{Drain, Selector};
use crate::model::time::Moment;
use crate::text::join;

/// A `PodDisruptionBudget`, as the API server would apply it now.
pub struct DisruptionBudget {
    pub namespace: String,
    pub name: String,
    pub selector: Selector,
    pub allows_disruption: bool,
    /// A pod that is not Ready may go without using the budget.
    pub allows_unready: bool,
}

/// Why `pod` would block a drain of its node until an operator acts. A pod that is only waited for
/// does not count, because it ends by itself.
pub fn would_block(
    pod: &Pod,
    settings: &Drain,
    budgets: &[DisruptionBudget],
    now: Moment,
) -> Option<String> {
    if treatment::is_exempt(pod, settings) {
        return None;
    }
    match Treatment::of(pod, settings, now) {
        Treatment::Evict => eviction_blocker(pod, budgets),
        Treatment::Block(BlockedReason::WaitFor) | Treatment::AwaitEnd | Treatment::Leave(_) => None,
        Treatment::Block(reason) => Some(format!("a pod {reason}")),
        Treatment::AwaitOverdue(overdue) => overdue.skipped_at.is_none().then(|| {
            "a pod is still terminating after its grace period, and drain.skipWaitForDelete is not set"
                .to_owned()
        }),
    }
}

/// Why the API server would refuse to evict `pod`.
fn eviction_blocker(pod: &Pod, budgets: &[DisruptionBudget]) -> Option<String> {
    // A pending pod is evicted whatever its budgets say.
    if pod.phase == Phase::Pending {
        return None;
    }
    let title = |budget: &&DisruptionBudget| format!("{}/{}", budget.namespace, budget.name);
    let selecting: Vec<_> = (budgets.iter())
        .filter(|budget| budget.namespace == pod.namespace && budget.selector.matches(&pod.labels))
        .collect();
    match &selecting[..] {
        [] => None,
        [only] if only.allows_disruption || (only.allows_unready && !pod.is_ready) => None,
        [only] => Some(format!("the disruption budget {} allows no eviction", title(only))),
        several => Some(format!(
            "a pod cannot be evicted, since more than one disruption budget selects it: {}",
            join(several.iter().map(title), ", ")
        )),
    }
}
