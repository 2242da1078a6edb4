//! Carries out what people ask of the engine.

use nodekeeper_core::job::intake::{self, CommandError};
use nodekeeper_core::job::journal::{Job, Journal, LocalState};
use nodekeeper_core::job::requests;
use nodekeeper_core::job::transition::Transition;
use nodekeeper_core::model::rollout::Rollout;
use nodekeeper_core::model::time::BootId;

use super::Engine;
use super::handle::{Accepted, Command};
use crate::host::clock;
use crate::step::Step;

fn unable(error: impl std::fmt::Display) -> CommandError {
    CommandError::Unable(format!("{error:#}"))
}

impl Engine {
    pub fn obey(&mut self, command: Command) -> Result<Accepted, CommandError> {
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
            Command::AcceptLosses => self.note(|journal, _| intake::accept_losses(journal)),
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
    ) -> Result<Accepted, CommandError> {
        for rollout in &rollouts {
            let mut names = rollout.packages.iter().map(|it| &it.name).chain([&rollout.name]);
            if let Some(name) = names.find(|it| requests::is_own(it)) {
                return Err(CommandError::Usage(format!(
                    "the name `{name}` is kept for the node's own jobs"
                )));
            }
            rollout
                .validate()
                .map_err(|flaw| CommandError::Usage(format!("{}: {flaw}", rollout.name)))?;
        }
        let before = self.local().map_err(unable)?;
        let boot = self.context.host.boot_id().map_err(unable)?;
        let mut after = LocalState::clone(&before);
        let previews = intake::submit(&mut after, rollouts, may_interrupt, &boot, clock::now());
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
        decide: fn(Option<&Job>) -> Result<Transition, CommandError>,
    ) -> Result<(Job, Transition), CommandError> {
        let local = self.local().map_err(unable)?;
        let transition = decide(local.journal.job.as_ref())?;
        let job = local.journal.job.clone().ok_or_else(|| unable("there is no job"))?;
        self.record(&local, &transition, &job.boot).map_err(unable)?;
        Ok((job, transition))
    }

    fn note(
        &mut self,
        decide: impl FnOnce(&Journal, &BootId) -> Result<Transition, CommandError>,
    ) -> Result<Accepted, CommandError> {
        let local = self.local().map_err(unable)?;
        let boot = self.context.host.boot_id().map_err(unable)?;
        self.record(&local, &decide(&local.journal, &boot)?, &boot).map_err(unable)?;
        let begun = local.journal.job.as_ref().filter(|job| job.slot.is_some());
        Ok(Accepted::Noted { under_way: begun.map(|job| job.rollout.clone()) })
    }

    fn reset_journal(&mut self) -> Result<Accepted, CommandError> {
        if self.local().is_ok() {
            return Err(unable("the journal is fine; to end a job, use `agent abort`"));
        }
        self.store.set_aside(clock::now().wall).map(Accepted::SetAside).map_err(unable)
    }
}
