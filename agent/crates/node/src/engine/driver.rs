//! Makes the job's moves, one at a time. Each is written to the journal before it is acted on.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::Context as _;
use nodekeeper_core::job::event::Event;
use nodekeeper_core::job::journal::{Job, LocalState, Work};
use nodekeeper_core::job::lifecycle::{self, Move, Observed};
use nodekeeper_core::job::probing::{self, Probing};
use nodekeeper_core::job::transition::Transition;
use nodekeeper_core::job::wait::WaitReason;
use nodekeeper_core::job::{programs, secrets};
use nodekeeper_core::model::author::Author;
use nodekeeper_core::model::time::BootId;
use nodekeeper_core::slot::coordinator::Coordinator;
use nodekeeper_core::slot::self_test;

use super::drift::Drift;
use super::handle::Message;
use super::publisher::Publisher;
use super::secret_reader::{Reading, SecretReader};
use crate::context::Context;
use crate::history;
use crate::host::{clock, files};
use crate::probes::monitor::Monitor;
use crate::step::Step;
use crate::step::launch::Prepared;
use crate::step::remove_package_folder;
use crate::step::secrets::Secrets;
use crate::store::{self, Store, Unusable};

/// How often a waiting job looks at what sends no signal: timers, the boot id, the disk.
const TICK: Duration = Duration::from_millis(500);
/// How often it looks when whatever could end the wait would also wake the engine.
const SLOW_TICK: Duration = Duration::from_secs(2);

pub struct Engine {
    pub context: Context,
    pub store: Store,
    pub publisher: Publisher,
    /// False in a command with no daemon, which must not resume a job unless it is asked to.
    pub is_active: bool,
    pub monitor: Monitor,
    coordinator: Box<dyn Coordinator>,
    /// Set by SIGTERM.
    stopping: Arc<AtomicBool>,
    /// The same as what is on disk. `None` while the journal is unusable.
    local: Option<Arc<LocalState>>,
    drift: Drift,
    secrets: SecretReader,
    inbox: mpsc::Sender<Message>,
}

impl Engine {
    /// Reads the journal and publishes it, so that nobody sees an empty state meanwhile.
    pub fn new(
        context: Context,
        store: Store,
        monitor: Monitor,
        coordinator: Box<dyn Coordinator>,
        stopping: Arc<AtomicBool>,
        inbox: mpsc::Sender<Message>,
        publisher: Publisher,
    ) -> Self {
        let drift = Drift::new(&context);
        let secrets = SecretReader::spawn(&context, inbox.clone());
        let mut engine = Self {
            context,
            store,
            publisher,
            is_active: false,
            monitor,
            coordinator,
            stopping,
            local: None,
            drift,
            secrets,
            inbox,
        };
        let waiting = engine.local().err().map(|error| unusable(&error));
        engine.publish(waiting);
        engine
    }

    /// Makes one move, and returns how long to wait for a wake-up before the next.
    pub fn turn(&mut self) -> Duration {
        let timeout = self.make_move();
        self.secrets.end_turn();
        timeout
    }

    fn make_move(&mut self) -> Duration {
        let waiting = match self.local() {
            Err(error) => unusable(&error),
            Ok(local) if !self.is_active || self.is_stopping() => {
                self.publish(local.journal.job.is_some().then_some(WaitReason::DaemonStopped));
                return Duration::MAX;
            }
            Ok(local) => match self.advance(&local) {
                Ok(Move::Record(_)) => return Duration::ZERO,
                Ok(Move::Idle) => return self.idle(&local),
                Ok(Move::Stop(_)) => WaitReason::AbortedStep,
                Ok(Move::Wait(reason)) => reason,
                Err(error) => {
                    // A full disk must not keep a faulty node from being drained in Slurm.
                    self.coordinator.start_calls(&local);
                    WaitReason::HostError { cause: format!("{error:#}") }
                }
            },
        };
        let timeout = poll_interval(&waiting);
        self.direct_probes(Some(&waiting));
        self.publish(Some(waiting));
        timeout
    }

    fn idle(&mut self, local: &LocalState) -> Duration {
        let ended = self.waker();
        let timeout = self.drift.turn(&self.context, local, &mut self.secrets, ended);
        self.direct_probes(None);
        self.publish(None);
        // A hold ends by the wall clock, which may jump.
        if local.journal.hold.is_some() { timeout.min(SLOW_TICK) } else { timeout }
    }

    /// Picks a move and carries it out. The coordinators' changes go before the lifecycle's.
    fn advance(&mut self, local: &LocalState) -> anyhow::Result<Move> {
        let reconciled = self.coordinator.reconcile(local, clock::now());
        if reconciled.is_none() {
            self.coordinator.start_calls(local);
            if local.journal.is_idle() {
                return Ok(Move::Idle);
            }
        }
        self.drift.yield_to_job(&self.context, local);
        let boot = self.context.host.boot_id()?;
        let next_move = match reconciled {
            Some(transition) => Move::Record(transition),
            None => self.decide(local, &boot)?,
        };
        match &next_move {
            Move::Record(transition) => {
                if transition.needs_flush(&local.journal) {
                    self.flush()?;
                    // A flush can take minutes, in which a SIGTERM may come or the slot may go.
                    if self.is_stopping() {
                        return Ok(Move::Wait(WaitReason::DaemonStopped));
                    }
                    if let Err(reason) = self.ask_coordinators(local, transition) {
                        return Ok(Move::Wait(reason));
                    }
                }
                self.record(local, transition, &boot, None)?;
            }
            Move::Stop(step) => Step::new(self.store.dir(), *step).stop(),
            Move::Wait(_) | Move::Idle => {}
        }
        Ok(next_move)
    }

    /// Observes the node, asks the lifecycle for its move, and asks the coordinators to allow it.
    fn decide(&mut self, local: &LocalState, boot: &BootId) -> anyhow::Result<Move> {
        let running = local.journal.job.as_ref().and_then(|job| job.running);
        let running = running.map(|step| Step::new(self.store.dir(), step));
        let step = running.as_ref().map(Step::observe);
        let pass = self.monitor.latest();
        let seen = Observed {
            step: step.transpose().context("cannot look at the step")?,
            hardware: pass.as_ref().and_then(|pass| Some((pass.started, pass.inventory.as_ref()?))),
            now: clock::now(),
            boot,
            shutting_down: false,
        };
        let next_move = lifecycle::next(local, &self.context.settings, &seen);
        // A supervisor that cannot write its step's result keeps trying, and so looks busy.
        if matches!(next_move, Move::Wait(WaitReason::Step { .. })) {
            files::check_writable(self.store.dir()).with_context(|| {
                let folder = self.store.dir().display();
                format!("the disk of {folder} cannot take the result of the step")
            })?;
        }
        if let (Move::Wait(WaitReason::Step { work, stage, packages }), Some(step)) =
            (&next_move, &running)
        {
            let noted = match work {
                Work::Fetch => step.registry_wait(),
                _ => (step.deadline())
                    .and_then(|deadline| WaitReason::overdue(*stage, packages, deadline, seen.now)),
            };
            return Ok(noted.map_or(next_move, Move::Wait));
        }
        let Move::Record(transition) = &next_move else { return Ok(next_move) };
        if let Err(reason) = self.ask_coordinators(local, transition) {
            let instead = self_test::instead_of_waiting(&local.journal, &reason);
            return Ok(instead.map_or(Move::Wait(reason), Move::Record));
        }
        if let Err(instead) = self.read_secrets(local, transition) {
            return Ok(*instead);
        }
        // Asking systemd costs a process, so it is asked only when a shutdown would change the move.
        let depends_on_shutdown = matches!(
            transition,
            Transition::Start | Transition::Error { .. } | Transition::RecheckFailed { .. }
        );
        if depends_on_shutdown && self.context.host.is_shutting_down() {
            let seen = Observed { shutting_down: true, ..seen };
            return Ok(lifecycle::next(local, &self.context.settings, &seen));
        }
        Ok(next_move)
    }

    fn ask_coordinators(
        &mut self,
        local: &LocalState,
        transition: &Transition,
    ) -> Result<(), WaitReason> {
        self.coordinator.admit(local, transition)?;
        self.coordinator.confirm(local, transition)
    }

    /// The secrets that `transition` needs, or the move to make for as long as they are not here.
    fn read_secrets(
        &mut self,
        local: &LocalState,
        transition: &Transition,
    ) -> Result<Secrets, Box<Move>> {
        let Some(package) = secrets::needed_for(local, transition) else {
            return Ok(Secrets::default());
        };
        let instead = match self.secrets.read(&package.secret_env) {
            Reading::Read(secrets) => return Ok(secrets),
            Reading::Pending => Move::Wait(WaitReason::ReadingSecrets { package: package.name }),
            Reading::Failed { unreadable, since } => {
                secrets::instead(&package, &unreadable, since, clock::now())
            }
        };
        Err(instead.into())
    }

    fn flush(&mut self) -> anyhow::Result<()> {
        // If this move is being retried after an error, the error stays on show.
        if !matches!(self.publisher.waiting(), Some(WaitReason::HostError { .. })) {
            self.publish(Some(WaitReason::Flush));
        }
        self.context.host.flush(self.store.dir())
    }

    /// Writes the transition to the journal, and only then launches the step that it starts.
    /// `author` is the operator whose command it is.
    pub fn record(
        &mut self,
        before: &LocalState,
        transition: &Transition,
        boot: &BootId,
        author: Option<Author>,
    ) -> anyhow::Result<()> {
        let secrets = self.read_secrets(before, transition).ok().context("a secret is unread")?;
        let prepared = self.prepare_step(before, transition)?;
        // A self-test's failures are stored before the journal. After a crash between the two writes,
        // the same result is recorded again.
        if let Some(run) = transition.self_test() {
            self.monitor.record_self_test(run).context("cannot store the self-test's result")?;
        }
        let now = clock::now();
        let mut after = before.clone();
        transition.apply(&mut after, boot, now);
        let event = Event::of(transition, before, &after, now.wall);
        let mut events = Vec::from_iter(event.map(|event| event.by(author)));
        // A job that cannot run fails in the same write, or it would ask for a slot in between.
        let is_missing = |program: &str| self.context.host.lacks_program(program);
        if let Some(halt) = programs::check(&after, &self.context.settings, is_missing) {
            let planned = after.clone();
            halt.apply(&mut after, boot, now);
            events.extend(Event::of(&halt, &planned, &after, now.wall));
        }
        self.store.commit(before, &mut after)?;

        let launched =
            prepared.map_or(Ok(()), |step| step.launch(&self.context.host, &secrets, self.waker()));
        self.secrets.forget();
        for event in events {
            self.add_to_history(event);
        }
        self.clean_up(before, &after);
        self.set_local(after);
        launched.context("cannot start the step")
    }

    pub fn add_to_history(&self, event: Event) {
        tracing::info!("{event}");
        if let Err(error) = history::append(self.store.dir(), &event) {
            tracing::warn!("cannot write the history: {error}");
        }
        self.publisher.add_event(event);
    }

    /// Writes the step's files before its start is recorded, so that a full disk costs no attempt.
    fn prepare_step(
        &self,
        local: &LocalState,
        transition: &Transition,
    ) -> anyhow::Result<Option<Prepared>> {
        let (Transition::Start, Some(job)) = (transition, &local.journal.job) else {
            return Ok(None);
        };
        if job.current().is_none_or(|task| !task.work.is_step()) {
            return Ok(None);
        }
        let prepared = Prepared::new(&self.context, local)?;
        if job.needs_idle_driver() {
            self.monitor.pause_nvml();
        }
        Ok(Some(prepared))
    }

    /// Stores a change that starts no step.
    pub fn commit(&mut self, before: &LocalState, mut after: LocalState) -> anyhow::Result<()> {
        self.store.commit(before, &mut after)?;
        self.set_local(after);
        Ok(())
    }

    fn set_local(&mut self, local: LocalState) {
        self.local = Some(Arc::new(local));
        self.publish(None);
    }

    /// Reads the state folder on first use, and again for as long as it is unusable.
    pub fn local(&mut self) -> Result<Arc<LocalState>, Unusable> {
        if let Some(local) = &self.local {
            return Ok(Arc::clone(local));
        }
        let local = Arc::new(store::read_local_state(self.store.dir())?);
        if let Some(step) = local.journal.job.as_ref().and_then(|job| job.running) {
            // If the step cannot be watched, polling still notices its end.
            drop(Step::new(self.store.dir(), step).adopt(self.waker()));
        }
        Ok(Arc::clone(self.local.insert(local)))
    }

    fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::SeqCst)
    }

    fn waker(&self) -> impl FnOnce() + Send + use<> {
        let inbox = self.inbox.clone();
        move || drop(inbox.send(Message::Wake))
    }

    fn direct_probes(&self, waiting: Option<&WaitReason>) {
        let job = self.local.as_ref().and_then(|local| local.journal.job.as_ref());
        let last_pass = self.monitor.latest().map(|pass| pass.started).unwrap_or_default();
        self.monitor.want_driver_free(job.is_some_and(Job::needs_idle_driver));
        match probing::decide(job, waiting, last_pass, clock::uptime()) {
            Probing::Paused => self.monitor.pause_nvml(),
            Probing::AsUsual => self.monitor.resume_nvml(),
            Probing::PassAfter(moment) => {
                self.monitor.resume_nvml();
                self.monitor.probe_after(moment);
            }
        }
    }

    /// When a job has ended, removes old steps and the folders of packages that are gone.
    fn clean_up(&self, before: &LocalState, after: &LocalState) {
        let (Some(ended), None) = (&before.journal.job, &after.journal.job) else { return };
        let journal = &after.journal;
        Step::prune(self.store.dir(), journal.last_step);
        for name in ended.targets.iter().map(|target| &target.name) {
            if !journal.installed.contains_key(name) && !journal.unsettled.contains_key(name) {
                remove_package_folder(self.store.dir(), name);
            }
        }
    }

    fn publish(&mut self, waiting: Option<WaitReason>) {
        let idle = self.local.as_ref().filter(|local| local.journal.is_idle());
        let idle_reason = idle.and_then(|local| self.coordinator.idle_reason(local));
        let has_slot = self.local.as_ref().is_some_and(|local| self.coordinator.has_slot(local));
        let drift = self.drift.findings();
        self.publisher.publish(self.local.as_ref(), waiting, idle_reason, has_slot, drift);
    }
}

fn unusable(error: &Unusable) -> WaitReason {
    WaitReason::JournalUnusable { cause: error.to_string() }
}

/// Operators and coordinators wake the engine, so a wait for one of them is polled slowly.
fn poll_interval(waiting: &WaitReason) -> Duration {
    match waiting {
        WaitReason::Backoff { until, .. } => until.uptime.since(clock::uptime()).min(TICK),
        WaitReason::Step { .. }
        | WaitReason::Registry { .. }
        | WaitReason::AbortedStep
        | WaitReason::Reboot { .. }
        | WaitReason::Shutdown
        | WaitReason::Probe
        | WaitReason::LinksSettling
        | WaitReason::ForegroundSelfTest
        | WaitReason::Hardware { .. } => TICK,
        _ => SLOW_TICK,
    }
}
