//! What has come of a self-test that `agent fleet selftest` has asked a node for.

use crate::model::node_state::{JobState, Spec, Status};
use crate::model::self_test::LastSelfTest;
use crate::model::time::Moment;
use crate::planner::fleet::Fleet;
use crate::selftest::result::Report;

pub struct Pending {
    /// The least number that the request can have. The controller may be the one to choose it.
    number: u64,
    /// The node's latest result from before the request.
    earlier: Option<LastSelfTest>,
}

impl Pending {
    /// `fleet` is from before the request.
    pub fn new(fleet: &Fleet, node: &str) -> Self {
        let state = fleet.states.get(node);
        let number = state.map_or(0, |state| state.next_self_test(Moment::default())).max(1);
        let status = state.and_then(|state| state.status.as_ref());
        Self { number, earlier: status.and_then(|status| status.self_test.as_ref()?.last.clone()) }
    }

    /// The result, or else what the node is waiting for.
    pub fn answer(&self, spec: &Spec, status: Status) -> Result<Report, String> {
        let tests = status.self_test.clone().unwrap_or_default();
        // A new node does not count a self-test that could not tell as its answer, and tries again.
        if let Some(last) = tests.last.filter(|last| Some(last) != self.earlier.as_ref())
            && (tests.answered >= self.number
                || spec.self_test.as_ref().is_some_and(|request| request.new_node))
        {
            return Ok(last.report);
        }
        if tests.answered >= self.number || spec.self_test.is_none() {
            return Ok(Report::not_run(
                "the request was called off, or the controller is too old for it",
            ));
        }
        if let Some(job) = status.job_in(JobState::Failed) {
            let cause = format!("the job of {} has failed; see `agent fleet why`", job.rollout);
            return Ok(Report::not_run(cause));
        }
        Err(status.waiting_for.unwrap_or_else(|| "its turn; `agent fleet why` says more".into()))
    }
}
