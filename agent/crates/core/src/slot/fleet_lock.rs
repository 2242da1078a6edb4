use crate::job::journal::{Grant, GrantState, Journal};
use crate::job::transition::Transition;
use crate::model::package::Stage;
use crate::model::time::Uptime;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Question {
    Take,
    /// Takes it again before an interrupt, in case someone has reset the server. The time tells
    /// one interrupt from the next.
    Confirm(Uptime),
    GiveBack,
}

pub fn question(journal: &Journal) -> Option<Question> {
    match journal.grant?.state {
        GrantState::Wanted => Some(Question::Take),
        GrantState::Closed => Some(Question::GiveBack),
        GrantState::Claimed => {
            let job = journal.job.as_ref().filter(|job| job.running.is_none())?;
            (job.current()?.stage == Stage::Interrupt)
                .then_some(Question::Confirm(job.moved.uptime))
        }
    }
}

/// `has_succeeded` is about [`question`].
pub fn next(journal: &Journal, could_begin: bool, has_succeeded: bool) -> Option<Transition> {
    // The protocol numbers nothing.
    let enter = |state| Some(Transition::Grant(Grant { number: 0, state }));
    match journal.grant.map(|grant| grant.state) {
        None if could_begin => enter(GrantState::Wanted),
        Some(GrantState::Closed) => has_succeeded.then_some(Transition::GaveBack),
        Some(_) if !could_begin && !journal.has_begun() => enter(GrantState::Closed),
        Some(GrantState::Wanted) if has_succeeded => enter(GrantState::Claimed),
        _ => None,
    }
}
