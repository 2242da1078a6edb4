//! Decides when the node requests a self-test, and when one is called off.

use jiff::Timestamp;

use crate::health::summary::Health;
use crate::job::journal::{Job, Journal};
use crate::job::requests::Trigger;
use crate::job::self_tests::Asked;
use crate::job::transition::Transition;
use crate::job::wait::WaitReason;
use crate::model::finding::Verdict;
use crate::model::job_kind::JobKind;
use crate::model::period::Period;
use crate::model::self_test::{SelfTestRequest, SelfTestStatus};
use crate::model::time::Moment;
use crate::text::brief;

/// A self-test to request.
pub struct Wanted {
    pub trigger: Trigger,
    pub reason: String,
    pub wait: Option<WaitReason>,
}

/// The self-test that an operator or the controller has asked for.
pub fn asked(journal: &Journal, now: Timestamp) -> Option<Wanted> {
    let tests = &journal.self_tests;
    let asked = tests.asked.as_ref()?;
    let wait = tests.put_off_until(now).zip(tests.last.as_ref());
    Some(Wanted {
        trigger: Trigger::SelfTest,
        reason: asked.author.to_string(),
        wait: wait.map(|(until, last)| WaitReason::SelfTestAgain {
            last: last.report.to_string(),
            until,
        }),
    })
}

/// The self-test of `selfTest.every`, if it is due and the node has nothing else to do. `health` is
/// `None` unless the latest probe read the GPUs, and the last decision then stands.
pub fn scheduled(
    journal: &Journal,
    every: Period,
    health: Option<&Health>,
    now: Timestamp,
) -> Option<Wanted> {
    let tests = &journal.self_tests;
    // A result from the future means that the clock was set back, which must not end the schedule.
    let is_due =
        tests.last.as_ref().is_none_or(|last| Moment(now).abs_diff(last.at) >= every.get())
            && tests.put_off_until(now).is_none();
    let is_idle = match health {
        Some(health) => health.verdict == Verdict::Ready && health.busy_gpus() == 0,
        None => is_scheduled(journal),
    };
    let has_other_work = journal.hold.is_some()
        || journal.quarantine.decisions.has_any()
        || journal.job.as_ref().is_some_and(|job| job.kind() != JobKind::ScheduledSelfTest);
    (is_due && is_idle && !has_other_work).then(|| Wanted {
        trigger: Trigger::Schedule,
        reason: format!("`selfTest.every` is {}", brief(every.get())),
        wait: None,
    })
}

fn is_scheduled(journal: &Journal) -> bool {
    journal.requests.open.as_ref().is_some_and(|open| open.trigger == Trigger::Schedule)
}

/// Puts off a scheduled self-test whose GPUs have come into use. Asking again at the end of each
/// short job would cost two writes to the cluster for every job.
pub fn yield_to_gpu_work(journal: &Journal, health: &Health, now: Timestamp) -> Option<Transition> {
    let must_yield = is_scheduled(journal)
        && health.busy_gpus() > 0
        && !journal.job.as_ref().is_some_and(Job::has_begun)
        && journal.self_tests.put_off_until(now).is_none();
    must_yield.then(|| Transition::CallOffSelfTest { cause: "a GPU is in use".into() })
}

/// Takes up the cluster's request, or calls off one that the cluster has withdrawn. `answered` is what
/// the NodeState has from any earlier journal, so that a node which loses its own is not drained again.
pub fn follow_cluster(
    journal: &Journal,
    request: Option<&SelfTestRequest>,
    answered: u64,
) -> Option<Transition> {
    let tests = &journal.self_tests;
    let Some(SelfTestRequest { number, author, new_node }) = request.cloned() else {
        let is_withdrawn =
            tests.asked.as_ref().is_some_and(|asked| asked.cluster_request.is_some())
                && !journal.requested_job().is_some_and(Job::has_begun);
        let cause = "the cluster has withdrawn its request";
        return is_withdrawn.then(|| Transition::CallOffSelfTest { cause: cause.into() });
    };
    let asked = Asked { author, cluster_request: Some(number), is_for_new_node: new_node };
    (number > tests.cluster_request.max(answered))
        .then(|| Transition::RequestSelfTest(asked.into()))
}

/// What to report, given what was reported `before`. A node with nothing to say reports `None`.
pub fn status(journal: &Journal, before: Option<&SelfTestStatus>) -> Option<Box<SelfTestStatus>> {
    let tests = &journal.self_tests;
    let mut status = before.cloned().unwrap_or_default();
    if tests.asked.is_none() {
        status.answered = status.answered.max(tests.cluster_request);
    }
    status.last = tests.last.clone().or(status.last);
    (status != SelfTestStatus::default()).then(|| status.into())
}

/// A scheduled self-test waits for no pod or job to end, since the node takes no work meanwhile.
/// `reason` is why a coordinator has refused the job's next move.
pub fn instead_of_waiting(journal: &Journal, reason: &WaitReason) -> Option<Transition> {
    let job = journal.job.as_ref().filter(|job| job.kind() == JobKind::ScheduledSelfTest)?;
    let is_in_use = match reason {
        WaitReason::Drain { .. } => true,
        WaitReason::SlurmDrain { jobs } => !jobs.is_empty(),
        _ => false,
    };
    (is_in_use && job.awaits_self_test())
        .then(|| Transition::CallOffSelfTest { cause: "the node is in use".into() })
}
