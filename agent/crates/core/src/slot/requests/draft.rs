//! Makes a request, whatever its trigger.

use super::facts::Facts;
use crate::job::requests::{NodeRequest, NodeRequests, Trigger};
use crate::job::wait::WaitReason;

pub(super) fn new_request(
    requests: &NodeRequests,
    trigger: Trigger,
    reason: &str,
    facts: &Facts,
) -> NodeRequest {
    NodeRequest {
        number: requests.last_begun.saturating_add(1),
        trigger,
        reason: reason.to_owned(),
        boot: facts.boot.clone(),
        faults: Vec::new(),
        reset: None,
        waits_for: None,
        wait_code: None,
        wait_until: None,
        self_test: false,
    }
}

pub(super) fn set_wait(request: &mut NodeRequest, reason: Option<&WaitReason>) {
    request.waits_for = reason.map(WaitReason::to_string);
    request.wait_code = reason.map(WaitReason::code);
    request.wait_until = reason.and_then(WaitReason::until);
}
