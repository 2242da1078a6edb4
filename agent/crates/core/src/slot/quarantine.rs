//! Decides when the node quarantines itself, and when that ends without `agent release`.

use jiff::Timestamp;

use crate::job::journal::{Job, Journal, Progress, Work};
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

/// A job that has its slot goes on.
pub fn admit(journal: &Journal, transition: &Transition) -> Result<(), WaitReason> {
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
    state.reboot_asked_in.take_if(|asked_in| is_reboot_over(journal, asked_in, facts));
    state
}

fn cause_to_begin(journal: &Journal, facts: &Facts) -> Option<String> {
    if let Some(fault) = fault_about_to_be_wiped(journal, facts) {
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

/// A fault that no reboot repairs, if the job is about to reboot the node for some other reason.
fn fault_about_to_be_wiped<'a>(journal: &Journal, facts: &Facts<'a>) -> Option<&'a Finding> {
    let task = journal.job.as_ref().filter(|job| job.has_begun())?.current()?;
    let is_next = task.work == Work::Reboot && task.progress == Progress::Pending;
    if !is_next || is_operators_reboot(journal) {
        return None;
    }
    facts.logged_faults.iter().find(|fault| fault.action == Action::Inspect)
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
    } else if state.is_refused && state.begun_in.as_ref() == Some(facts.boot) {
        // Or one bad probe would leave the whole fleet in line for a quarantine. After a boot, though,
        // the fault may only be hidden.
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
