//! Decides whether the host's reboot sentinel gets its reboot.

use super::draft::{new_request, set_wait};
use super::facts::{Facts, Sentinel};
use crate::job::requests::{NodeRequest, NodeRequests, Trigger};
use crate::job::wait::WaitReason;

/// Without a limit, something that makes the sentinel again after each boot would cause a reboot loop.
const SENTINEL_REBOOTS_A_DAY: usize = 3;

pub(super) fn consider_sentinel(requests: &NodeRequests, facts: &Facts) -> Option<NodeRequest> {
    let mut request = match facts.sentinel {
        Sentinel::Present(description) if !requests.sentinel_is_spent => {
            new_request(requests, Trigger::Sentinel, description, facts)
        }
        Sentinel::NotReadYet => {
            requests.open.clone().filter(|open| open.trigger == Trigger::Sentinel)?
        }
        _ => return None,
    };
    let reboots = requests.begun_by(Trigger::Sentinel).count();
    let reason = if let Some(forbidden) = facts.forbidden {
        Some(WaitReason::NeedsOperator { cause: forbidden.to_string() })
    } else if let Some(cause) = requests.needs_person.clone() {
        // The reboot would wipe a fault that an operator has yet to see.
        Some(WaitReason::NeedsOperator { cause })
    } else if reboots >= SENTINEL_REBOOTS_A_DAY {
        Some(WaitReason::SentinelLimit { reboots })
    } else {
        None
    };
    set_wait(&mut request, reason.as_ref());
    Some(request)
}
