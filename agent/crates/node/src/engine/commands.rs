//! Carries out an operator's commands, on the engine's thread.

use std::fmt::Display;

use nodekeeper_core::job::commands::{self, CommandError};
use nodekeeper_core::job::event::{Event, Topic};
use nodekeeper_core::job::journal::{Job, Journal, LocalState};
use nodekeeper_core::job::transition::Transition;
use nodekeeper_core::model::author::Author;
use nodekeeper_core::model::finding::{Finding, Verdict};
use nodekeeper_core::model::rollout::Rollout;
use nodekeeper_core::text;

use super::driver::Engine;
use super::handle::{Accepted, Command};
use crate::host::clock;
use crate::step::Step;

pub fn execute(
    engine: &mut Engine,
    command: Command,
    author: Author,
) -> Result<Accepted, CommandError> {
    let now = clock::now().wall;
    match command {
        Command::Apply { rollouts, may_interrupt, dry_run } => {
            apply(engine, rollouts, may_interrupt, dry_run, author)
        }
        Command::Retry => {
            let (job, _) = change_job(engine, author, commands::retry)?;
            engine.is_active = true;
            Ok(Accepted::Retried { rollout: job.rollout, revision: job.revision })
        }
        Command::Abort => abort(engine, author),
        Command::ResetJournal => reset_journal(engine, author),
        Command::AcceptLosses => change_journal(engine, author, commands::accept_losses),
        Command::Accept { device } => accept(engine, device.as_deref(), author),
        Command::Quarantine => change_journal(engine, author.clone(), |journal| {
            Ok(commands::quarantine(journal, author, now))
        }),
        Command::Release { force } => {
            let fault = if force { None } else { fatal_finding(engine) };
            change_journal(engine, author.clone(), |journal| {
                commands::release(journal, fault.as_ref(), &author, now)
            })
        }
        Command::Hold(hold) => {
            change_journal(engine, author, |journal| commands::hold(journal, hold))
        }
        Command::Reboot(reason) => {
            let settings = engine.context.settings.clone();
            change_journal(engine, author, |journal| commands::reboot(journal, reason, &settings))
        }
        Command::SelfTest => {
            let settings = engine.context.settings.clone();
            change_journal(engine, author.clone(), |journal| {
                commands::self_test(journal, author, &settings)
            })
        }
        Command::SelfTested(run) => {
            change_journal(engine, author, |_| Ok(Transition::RecordSelfTest(run)))
        }
    }
}

fn apply(
    engine: &mut Engine,
    rollouts: Vec<Rollout>,
    may_interrupt: bool,
    dry_run: bool,
    author: Author,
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
        let names = text::join(planned.iter().map(|plan| &plan.rollout), ", ");
        note(engine, Topic::Apply, format!("applied {names}"), author);
    }
    // Even with nothing new to do, an earlier command may have left a lock or a drain to give back.
    let has_work = planned.iter().any(|rollout| rollout.revision.is_some());
    engine.is_active |= has_work || engine.publisher.awaits_coordinator();
    Ok(Accepted::Planned(planned))
}

fn abort(engine: &mut Engine, author: Author) -> Result<Accepted, CommandError> {
    let local = engine.local().map_err(unable)?;
    if let Some(queued) = commands::awaiting_release(&local.journal) {
        change_journal(engine, author.clone(), |_| Ok(Transition::Withdraw(queued.revision)))?;
        note(engine, Topic::Apply, format!("withdrew {}", queued.rollout), author);
        return Ok(Accepted::Aborted { rollout: queued.rollout.clone(), dropped: true });
    }
    if let Some((rollout, call_off)) = commands::call_off_self_test(&local.journal) {
        change_journal(engine, author, |_| Ok(call_off))?;
        return Ok(Accepted::Aborted { rollout, dropped: true });
    }
    let (job, transition) = change_job(engine, author, commands::abort)?;
    if let Some(step) = job.running {
        Step::new(engine.store.dir(), step).stop();
    }
    Ok(Accepted::Aborted { rollout: job.rollout, dropped: transition == Transition::Drop })
}

/// Records the transition that `decide` picks, and returns it with the job as it was before.
fn change_job(
    engine: &mut Engine,
    author: Author,
    decide: fn(&Journal) -> Result<Transition, CommandError>,
) -> Result<(Job, Transition), CommandError> {
    let local = engine.local().map_err(unable)?;
    let transition = decide(&local.journal)?;
    let job = local.journal.job.clone().ok_or_else(|| unable("there is no job"))?;
    engine.record(&local, &transition, &job.boot, Some(author)).map_err(unable)?;
    Ok((job, transition))
}

fn change_journal(
    engine: &mut Engine,
    author: Author,
    decide: impl FnOnce(&Journal) -> Result<Transition, CommandError>,
) -> Result<Accepted, CommandError> {
    let local = engine.local().map_err(unable)?;
    let boot = engine.context.host.boot_id().map_err(unable)?;
    let transition = decide(&local.journal)?;
    engine.record(&local, &transition, &boot, Some(author)).map_err(unable)?;
    let is_unaffected =
        |job: &&Job| job.has_begun() && !matches!(transition, Transition::RebootInJob { .. });
    let begun = local.journal.job.as_ref().filter(is_unaffected);
    Ok(Accepted::Noted { under_way: begun.map(|job| job.rollout.clone()) })
}

/// The hardware has been accepted already, so a journal that cannot be read is no error here.
fn accept(
    engine: &mut Engine,
    device: Option<&str>,
    author: Author,
) -> Result<Accepted, CommandError> {
    let message = format!("accepted {} as it is", device.unwrap_or("the hardware"));
    note(engine, Topic::Accept, message, author.clone());
    let local = engine.local().ok().filter(|_| fatal_finding(engine).is_none());
    match local
        .and_then(|local| commands::accept(&local.journal, author.clone(), clock::now().wall))
    {
        Some(release) => change_journal(engine, author, |_| Ok(release)),
        None => Ok(Accepted::Noted { under_way: None }),
    }
}

/// What makes the verdict `not_ready`, if it is.
fn fatal_finding(engine: &Engine) -> Option<Finding> {
    let pass = engine.monitor.latest().filter(|pass| pass.health.verdict == Verdict::NotReady)?;
    pass.health.worst().cloned()
}

/// Adds a command that made no transition to the history.
fn note(engine: &Engine, topic: Topic, message: String, author: Author) {
    if let Some(event) = Event::about(topic, message, clock::now().wall) {
        engine.add_to_history(event.by(Some(author)));
    }
}

fn reset_journal(engine: &mut Engine, author: Author) -> Result<Accepted, CommandError> {
    if engine.local().is_ok() {
        return Err(unable("the journal is fine; to end a job, use `agent abort`"));
    }
    let folder = engine.store.set_aside(clock::now().wall).map_err(unable)?;
    note(engine, Topic::Journal, "set aside, and started empty".into(), author);
    Ok(Accepted::SetAside(folder))
}

fn unable(error: impl Display) -> CommandError {
    CommandError::Unable(format!("{error:#}"))
}
