//! Decides when the node quarantines itself, and when that ends without `agent release`.

use jiff::Timestamp;

use crate::job::journal::{Job, Journal, Work};
use crate::job::quarantine;
use crate::job::quarantine_state::QuarantineState;
use crate::job::requests::Trigger;
use crate::job::slot_state::SlotState;
use crate::job::transition::Transition;
use crate::job::wait::WaitReason;
use crate::model::author::Author;
use crate::model::finding::{Action, Finding, Verdict};
use crate::model::quarantine::Source;
use crate::model::time::BootId;
use crate::selftest::result::Outcome;

pub struct Facts<'a> {
    pub now: Timestamp,
    pub boot: &'a BootId,
    /// `None` before the first probe, and while links settle after a boot.
    pub verdict: Option<Verdict>,
    /// The fatal findings from the kernel log, which a reboot would wipe.
    pub logged_faults: &'a [Finding],
}

pub fn reconcile(journal: &Journal, facts: &Facts) -> Option<Transition> {
    let state = next_state(journal, facts);
    if state != journal.quarantine {
        return Some(Transition::Quarantine(state.into()));
    }
    let has_no_slot = matches!(SlotState::of(journal), SlotState::Free | SlotState::Released(_));
    let is_waiting = |job: &Job| job.running.is_none() && job.failure().is_none();
    let must_wait = quarantine::blocks_job(journal) && has_no_slot;
    (must_wait && journal.job.as_ref().is_some_and(is_waiting)).then_some(Transition::Requeue)
}

/// A job that has its slot goes on, but reboots only once a fault that the reboot would wipe is on
/// record. `logged_faults` is `None` before the first probe.
pub fn admit(
    journal: &Journal,
    transition: &Transition,
    logged_faults: Option<&[Finding]>,
) -> Result<(), WaitReason> {
    let could_wipe_fault = *transition == Transition::Start
        && is_about_to_reboot(journal)
        && !journal.quarantine.decisions.has(Source::Automatic);
    if could_wipe_fault && logged_faults.is_none_or(|faults| needing_inspection(faults).is_some()) {
        return Err(WaitReason::Probe);
    }
    let is_blocked = transition.starts_work()
        && quarantine::blocks_job(journal)
        && !SlotState::of(journal).is_held();
    quarantine::wait_reason(journal).filter(|_| is_blocked).map_or(Ok(()), Err)
}

fn next_state(journal: &Journal, facts: &Facts) -> QuarantineState {
    let mut state = journal.quarantine.clone();
    let is_quarantined = state.decisions.has(Source::Automatic);
    if is_quarantined {
        state.is_due = false;
        // A self-test would pass once a reboot had wiped such a fault from the log.
        state.is_for_self_test &= needing_inspection(facts.logged_faults).is_none();
        if let Some(cause) = cause_to_end(journal, facts) {
            let author = Author::agent(cause);
            state.decisions = state.decisions.released_from(Source::Automatic, author, facts.now);
        }
    } else if let Some(cause) = cause_to_begin(journal, facts) {
        state.is_due = false;
        state.begun_in = Some(facts.boot.clone());
        let author = Author::agent(cause);
        state.decisions = state.decisions.quarantined(Source::Automatic, author, facts.now);
    }
    state.is_for_self_test &= is_quarantined;
    state.reboot_asked_in.take_if(|asked_in| is_reboot_over(journal, asked_in, facts));
    state
}

fn cause_to_begin(journal: &Journal, facts: &Facts) -> Option<String> {
    if let Some(fault) = needing_inspection(facts.logged_faults)
        && is_about_to_reboot(journal)
        && journal.job.as_ref().is_some_and(|job| job.boot == *facts.boot)
    {
        return Some(format!(
            "{} needs an inspection, and a reboot would hide it",
            fault.subject()
        ));
    }
    // Links go down during a job and after a boot. What the kernel has logged is no such accident.
    let is_certain =
        !facts.logged_faults.is_empty() || (facts.verdict.is_some() && !is_job_running(journal));
    journal.requests.needs_person.clone().filter(|_| journal.quarantine.is_due && is_certain)
}

/// A fault that no reboot repairs.
fn needing_inspection(faults: &[Finding]) -> Option<&Finding> {
    faults.iter().find(|fault| fault.action == Action::Inspect)
}

/// Whether the job is at a reboot that no operator has asked for, even if the reboot command has run.
fn is_about_to_reboot(journal: &Journal) -> bool {
    let task = journal.job.as_ref().and_then(Job::current);
    is_job_running(journal)
        && task.is_some_and(|task| task.work == Work::Reboot)
        && !is_operators_reboot(journal)
}

fn is_operators_reboot(journal: &Journal) -> bool {
    let is_requested =
        |_| journal.requests.open.as_ref().is_some_and(|open| open.trigger == Trigger::Operator);
    journal.requested_job().is_some_and(is_requested)
        || journal.job.as_ref().and_then(Job::requested_reboot).is_some()
}

fn cause_to_end(journal: &Journal, facts: &Facts) -> Option<&'static str> {
    let state = &journal.quarantine;
    if facts.verdict != Some(Verdict::Ready) || is_job_running(journal) {
        None
    } else if state.reboot_asked_in.as_ref().is_some_and(|asked_in| asked_in != facts.boot) {
        Some("the node is ready after the reboot that an operator asked for")
    } else if state.is_for_self_test && journal.self_tests.last_result() == Some(Outcome::Passed) {
        Some("the node has passed a self-test")
    } else if state.is_refused && state.begun_in.as_ref() == Some(facts.boot) {
        // A refused quarantine ends with its fault, so that one bad probe does not leave the whole
        // fleet waiting for room under the cap. That holds only within a boot, which may hide a fault.
        Some("the fault has cleared while the fleet's cap had no room")
    } else {
        None
    }
}

/// Whether the operator's reboot was cancelled, or has shown what it does for the node.
fn is_reboot_over(journal: &Journal, asked_in: &BootId, facts: &Facts) -> bool {
    if asked_in == facts.boot {
        return journal.requests.reboot.is_none() && !is_operators_reboot(journal);
    }
    facts.verdict.is_some_and(|verdict| verdict != Verdict::Unknown) && !is_job_running(journal)
}

fn is_job_running(journal: &Journal) -> bool {
    journal.job.as_ref().is_some_and(|job| job.has_begun() && job.failure().is_none())
}

/// These cases are beyond the whole-system simulation, which has no links and flushes at once.
#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::job::journal::LocalState;
    use crate::job::lifecycle::{self, Move, Observed};
    use crate::job::settings::MaintenanceSettings;
    use crate::model::check::Check;
    use crate::model::rollout::Rollout;
    use crate::model::time::{Now, Uptime};

    const NOW: Now = Now { wall: Timestamp::UNIX_EPOCH, uptime: Uptime(0) };

    fn boot() -> BootId {
        BootId("first".into())
    }

    fn about_to_reboot() -> LocalState {
        let package = json!({"name": "kernel", "version": "1", "interrupt": {"type": "reboot"}});
        let rollout = json!({"name": "r", "packages": [package], "verify": "hardware"});
        let rollout: Rollout = serde_json::from_value(rollout).unwrap();
        let inventory =
            serde_json::from_value(json!({"gpus": {}, "links": {}, "faults": []})).unwrap();
        let (mut local, boot) = (LocalState::default(), boot());
        let hardware = Some((Uptime(1), &inventory));
        let seen = Observed { now: NOW, boot: &boot, shutting_down: false, step: None, hardware };
        Transition::Enqueue(rollout.into()).apply(&mut local, &boot, NOW);
        while !is_about_to_reboot(&local.journal) {
            match lifecycle::next(&local, &MaintenanceSettings::default(), &seen) {
                Move::Record(transition) => transition.apply(&mut local, &boot, NOW),
                other => panic!("the job stops at {other:?}"),
            }
        }
        local
    }

    fn needing_an_operator(mut local: LocalState) -> Journal {
        let mut requests = local.journal.requests.clone();
        requests.needs_person = Some("a link is down".into());
        Transition::Requests(requests.into()).apply(&mut local, &boot(), NOW);
        local.journal
    }

    fn next(
        journal: &Journal,
        verdict: Option<Verdict>,
        logged_faults: &[Finding],
    ) -> QuarantineState {
        next_state(journal, &Facts { now: NOW.wall, boot: &boot(), verdict, logged_faults })
    }

    fn logged(action: Action) -> [Finding; 1] {
        [Finding::fatal(Check::GpuXid, action, "an Xid")]
    }

    #[test]
    fn while_links_settle_only_a_logged_fault_brings_a_quarantine() {
        let journal = needing_an_operator(LocalState::default());
        assert_eq!(next(&journal, None, &[]), journal.quarantine);
        assert!(next(&journal, None, &logged(Action::Reboot)).decisions.has_any());
        assert!(next(&journal, Some(Verdict::NotReady), &[]).decisions.has_any());
    }

    #[test]
    fn while_a_job_runs_only_a_logged_fault_brings_a_quarantine() {
        let (journal, verdict) = (needing_an_operator(about_to_reboot()), Some(Verdict::NotReady));
        assert_eq!(next(&journal, verdict, &[]), journal.quarantine);
        assert!(next(&journal, verdict, &logged(Action::Reboot)).decisions.has_any());
    }

    #[test]
    fn a_fault_that_is_logged_while_the_host_is_slow_to_go_down_brings_a_quarantine() {
        let (mut local, fault) = (about_to_reboot(), logged(Action::Inspect));
        Transition::Start.apply(&mut local, &boot(), NOW);
        assert!(next(&local.journal, None, &fault).decisions.has_any());

        let boot = &BootId("second".into());
        let after_reboot = Facts { now: NOW.wall, boot, verdict: None, logged_faults: &fault };
        assert!(!next_state(&local.journal, &after_reboot).decisions.has_any());
    }

    #[test]
    fn a_reboot_waits_for_the_first_probe() {
        let journal = about_to_reboot().journal;
        assert_eq!(admit(&journal, &Transition::Start, None), Err(WaitReason::Probe));
        assert_eq!(admit(&journal, &Transition::Start, Some(&[])), Ok(()));
    }

    #[test]
    fn a_fault_that_is_logged_during_the_flush_holds_the_reboot_until_it_is_on_record() {
        let (mut journal, fault) = (about_to_reboot().journal, logged(Action::Inspect));
        let start = |journal: &Journal, faults| admit(journal, &Transition::Start, Some(faults));
        let repairable = logged(Action::Reboot);
        assert_eq!(start(&journal, &repairable), Ok(()));
        assert_eq!(start(&journal, &fault), Err(WaitReason::Probe));

        journal.quarantine = next(&journal, Some(Verdict::NotReady), &fault);
        assert_eq!(start(&journal, &fault), Ok(()));
    }
}
