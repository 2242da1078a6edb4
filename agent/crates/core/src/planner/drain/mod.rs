//! Which pods a drain evicts, which it waits for, and which it leaves.

pub mod arrivals;
pub mod dry_run;
pub mod report;
#[cfg(test)]
mod tests;
mod treatment;

use self::arrivals::PodsFound;
use self::report::{DrainReport, Drained, LeftPod};
use self::treatment::Treatment;
use super::fleet::PodCount;
use super::writes::DrainOrder;
use crate::model::pod::Pod;
use crate::model::selection::Drain;
use crate::model::time::Moment;

/// The next step of one node's drain.
pub struct DrainStep<'a> {
    pub report: DrainReport,
    pub evict: Vec<&'a Pod>,
}

/// Decides how far a drain has come, and what to evict now, from all the pods on the node.
/// `own_pod` is the controller's `namespace/name`, if it runs in a pod. `now` is by the API server's
/// clock, which also sets the end of a grace period.
///
/// While any pod blocks the drain, none is evicted, so that the node can be given back untouched.
pub fn next_step<'a>(
    pods: impl IntoIterator<Item = &'a Pod>,
    order: &DrainOrder,
    own_pod: Option<&str>,
    now: Moment,
) -> DrainStep<'a> {
    let DrainOrder { settings, recorded, .. } = order;
    let is_own = |pod: &Pod| own_pod.is_some_and(|own| own == pod.to_string());
    let mut pods: Vec<_> = pods.into_iter().collect();
    pods.retain(|pod| !treatment::always_stays(pod) && !is_own(pod));
    // Sorted, so that the reason names the same pod each time.
    pods.sort_by_cached_key(ToString::to_string);
    // A skipped pod is recorded too, since an edit of the settings may stop skipping it.
    let found = PodsFound::next(recorded.as_ref(), &pods);
    pods.retain(|pod| !treatment::is_exempt(pod, settings));

    let (mut blocking, mut overdue, mut leaving) = (None, None, None);
    let (mut evict, mut left) = (Vec::new(), Vec::new());
    for pod in pods {
        let treat = if found.may_evict(pod) { Treatment::of } else { Treatment::of_late };
        match treat(pod, settings, now) {
            Treatment::Evict => {
                leaving = leaving.or(Some(pod));
                evict.push(pod);
            }
            Treatment::AwaitEnd => leaving = leaving.or(Some(pod)),
            Treatment::AwaitOverdue(wait) => overdue = overdue.or(Some((pod, wait))),
            Treatment::Block(reason) => blocking = blocking.or(Some((pod, reason))),
            Treatment::Leave(cause) => left.push(LeftPod { pod: pod.to_string(), cause }),
        }
    }
    let (drained, until) = match (blocking, overdue, leaving) {
        (Some((pod, reason)), ..) => (Drained::Blocked(format!("pod {pod} {reason}")), None),
        (_, Some((pod, wait)), _) => {
            (Drained::Blocked(format!("pod {pod} {wait}")), wait.skipped_at)
        }
        (.., Some(pod)) => (Drained::Soon(pod.to_string()), None),
        (None, None, None) => (Drained::Yes, None),
    };
    // Until the Node records a pod, another controller would take its replacement for it.
    let nothing = PodsFound::default();
    evict.retain(|pod| blocking.is_none() && recorded.as_ref().unwrap_or(&nothing).may_evict(pod));
    let to_record = (recorded.as_ref() != Some(&found)).then_some(found);
    DrainStep { report: DrainReport { drained, until, left, to_record }, evict }
}

/// What a drain of the node with these pods would meet. Nodes with less to lose go first.
pub fn count(pods: &[Pod], settings: &Drain, now: Moment) -> PodCount {
    let mut pods = pods.iter().filter(|pod| !treatment::is_exempt(pod, settings));
    PodCount {
        disturbed: pods.clone().filter(|pod| pod.grace_ends.is_none()).count(),
        cannot_be_drained: pods.any(|pod| Treatment::of(pod, settings, now).has_no_end()),
    }
}
