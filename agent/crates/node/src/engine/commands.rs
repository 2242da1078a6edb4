//! Carries out an operator's commands, on the engine's thread.

use std::fmt::Display;

use nodekeeper_core::job::commands::{self, CommandError};
use nodekeeper_core::job::journal::{Job, Journal, LocalState};
use nodekeeper_core::job::transition::Transition;
use nodekeeper_core::model::rollout::Rollout;
use nodekeeper_core::model::time::BootId;

use super::driver::Engine;
use super::handle::{Accepted, Command};
use crate::host::clock;
use crate::step::Step;

pub fn execute(engine: &mut Engine, command: Command) -> Result<Accepted, CommandError> {
    match command {
        Command::Apply { rollouts, may_interrupt, dry_run } => {
            apply(engine, rollouts, may_interrupt, dry_run)
        }
        Command::Retry => {
            let (job, _) = change_job(engine, commands::retry)?;
            engine.is_active = true;
            Ok(Accepted::Retried { rollout: job.rollout, revision: job.revision })
        }
        Command::Abort => {
            let (job, transition) = change_job(engine, commands::abort)?;
            if let Some(step) = job.running {
                Step::new(engine.store.dir(), step).stop();
            }
            Ok(Accepted::Aborted { rollout: job.rollout, dropped: transition == Transition::Drop })
        }
        Command::ResetJournal => reset_journal(engine),
        Command::AcceptLosses => {
            change_journal(engine, |journal, _| commands::accept_losses(journal))
        }
        Command::Hold(hold) => change_journal(engine, |journal, _| commands::hold(journal, hold)),
        Command::Reboot(reason) => {
            let settings = engine.context.settings.clone();
            change_journal(engine, |journal, boot| {
                commands::reboot(journal, reason, boot, &settings)
            })
        }
    }
}

fn apply(
    engine: &mut Engine,
    rollouts: Vec<Rollout>,
    may_interrupt: bool,
    dry_run: bool,
) -> Result<Accepted, CommandError> {
    rollouts.iter().try_for_each(commands::validate)?;
    let before = engine.local().map_err(unable)?;
    let boot = engine.context.host.boot_id().map_err(unable)?;
    let mut after = LocalState::clone(&before);
    let planned = commands::submit(&mut after, rollouts, may_interrupt, &boot, clock::now());
    if dry_run {
        return Ok(Accepted::Planned(planned));
    }
    commands::admit(&planned, may_interrupt, !engine.is_active, &engine.context.settings)?;
    if after != *before {
        engine.commit(&before, after).map_err(unable)?;
    }
    // Even with nothing new to do, an earlier command may have left a lock or a drain to give back.
    let has_work = planned.iter().any(|rollout| rollout.revision.is_some());
    engine.is_active |= has_work || engine.publisher.awaits_coordinator();
    Ok(Accepted::Planned(planned))
}

/// Records the transition that `decide` picks, and returns it with the job as it was before.
fn change_job(
    engine: &mut Engine,
    decide: fn(&Journal) -> Result<Transition, CommandError>,
) -> Result<(Job, Transition), CommandError> {
    let local = engine.local().map_err(unable)?;
    let transition = decide(&local.journal)?;
    let job = local.journal.job.clone().ok_or_else(|| unable("there is no job"))?;
    engine.record(&local, &transition, &job.boot).map_err(unable)?;
    Ok((job, transition))
}

fn change_journal(
    engine: &mut Engine,
    decide: impl FnOnce(&Journal, &BootId) -> Result<Transition, CommandError>,
) -> Result<Accepted, CommandError> {
    let local = engine.local().map_err(unable)?;
    let boot = engine.context.host.boot_id().map_err(unable)?;
    let transition = decide(&local.journal, &boot)?;
    engine.record(&local, &transition, &boot).map_err(unable)?;
    let is_unaffected =
        |job: &&Job| job.has_begun() && !matches!(transition, Transition::RebootInJob { .. });
    let begun = local.journal.job.as_ref().filter(is_unaffected);
    Ok(Accepted::Noted { under_way: begun.map(|job| job.rollout.clone()) })
}

fn reset_journal(engine: &mut Engine) -> Result<Accepted, CommandError> {
    if engine.local().is_ok() {
        return Err(unable("the journal is fine; to end a job, use `agent abort`"));
    }
    engine.store.set_aside(clock::now().wall).map(Accepted::SetAside).map_err(unable)
}

fn unable(error: impl Display) -> CommandError {
    CommandError::Unable(format!("{error:#}"))
}
