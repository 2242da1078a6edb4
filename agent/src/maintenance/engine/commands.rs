//! Carries out what people ask of the engine.

use super::{Accepted, Command, Engine};
use crate::host::{BootId, Now};
use crate::maintenance::intake::{self, Refusal};
use crate::maintenance::journal::{Books, Job, Journal};
use crate::maintenance::petition;
use crate::maintenance::step::Step;
use crate::maintenance::transition::Transition;
use crate::package::Rollout;

fn unable(error: impl std::fmt::Display) -> Refusal {
    Refusal::Unable(format!("{error:#}"))
}

impl Engine {
    pub(super) fn obey(&mut self, command: Command) -> Result<Accepted, Refusal> {
        match command {
            Command::Apply { rollouts, may_interrupt, dry_run } => {
                self.apply(rollouts, may_interrupt, dry_run)
            }
            Command::Retry => {
                let (job, _) = self.steer(intake::retry)?;
                self.driving = true;
                Ok(Accepted::Retried { rollout: job.rollout, revision: job.revision })
            }
            Command::Abort => {
                let (job, transition) = self.steer(intake::abort)?;
                if let Some(step) = job.running {
                    Step::new(self.store.dir(), step).stop();
                }
                Ok(Accepted::Aborted {
                    rollout: job.rollout,
                    dropped: transition == Transition::Drop,
                })
            }
            Command::ResetJournal => self.reset_journal(),
            Command::Hold(hold) => self.note(|journal, _| intake::hold(journal, hold)),
            Command::Reboot(reason) => {
                let settings = self.context.settings.clone();
                self.note(|journal, boot| intake::reboot(journal, reason, boot, &settings))
            }
        }
    }

    fn apply(
        &mut self,
        rollouts: Vec<Rollout>,
        may_interrupt: bool,
        dry_run: bool,
    ) -> Result<Accepted, Refusal> {
        for rollout in &rollouts {
            let mut names = rollout.packages.iter().map(|it| &it.name).chain([&rollout.name]);
            if let Some(name) = names.find(|it| petition::is_own(it)) {
                return Err(Refusal::Usage(format!(
                    "the name `{name}` is kept for the node's own jobs"
                )));
            }
            rollout
                .validate()
                .map_err(|flaw| Refusal::Usage(format!("{}: {flaw}", rollout.name)))?;
        }
        let before = self.books().map_err(unable)?;
        let boot = self.context.host.boot_id().map_err(unable)?;
        let mut after = Books::clone(&before);
        let previews = intake::submit(&mut after, rollouts, may_interrupt, &boot, Now::read());
        if dry_run {
            return Ok(Accepted::Planned(previews));
        }
        intake::admit(&previews, may_interrupt, !self.driving, &self.context.settings)?;
        if after != *before {
            self.commit(&before, after).map_err(unable)?;
        }
        self.driving |= previews.iter().any(|preview| preview.revision.is_some())
            || self.publisher.borrow().lingers;
        Ok(Accepted::Planned(previews))
    }

    /// Records the transition that `decide` picks, and returns the job as it was before.
    fn steer(
        &mut self,
        decide: fn(Option<&Job>) -> Result<Transition, Refusal>,
    ) -> Result<(Job, Transition), Refusal> {
        let books = self.books().map_err(unable)?;
        let transition = decide(books.journal.job.as_ref())?;
        let job = books.journal.job.clone().ok_or_else(|| unable("there is no job"))?;
        self.record(&books, &transition, &job.boot).map_err(unable)?;
        Ok((job, transition))
    }

    fn note(
        &mut self,
        decide: impl FnOnce(&Journal, &BootId) -> Result<Transition, Refusal>,
    ) -> Result<Accepted, Refusal> {
        let books = self.books().map_err(unable)?;
        let boot = self.context.host.boot_id().map_err(unable)?;
        self.record(&books, &decide(&books.journal, &boot)?, &boot).map_err(unable)?;
        let begun = books.journal.job.as_ref().filter(|job| job.slot.is_some());
        Ok(Accepted::Noted { under_way: begun.map(|job| job.rollout.clone()) })
    }

    fn reset_journal(&mut self) -> Result<Accepted, Refusal> {
        if self.books().is_ok() {
            return Err(unable("the journal is fine; to end a job, use `agent abort`"));
        }
        self.store.set_aside(Now::read().wall).map(Accepted::SetAside).map_err(unable)
    }
}
