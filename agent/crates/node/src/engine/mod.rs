//! The maintenance loop: observe, decide, persist, act, publish.
//!
//! It has a thread of its own, because it waits for the disk, and `agent status` must not.

pub mod commands;
pub mod drift;
pub mod handle;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, thread};

use self::drift::Drift;
use self::handle::{Handle, Message, Published};
use anyhow::Context as _;
use jiff::Timestamp;
use nodekeeper_core::job::event::Event;
use nodekeeper_core::job::journal::{Job, LocalState, Work};
use nodekeeper_core::job::lifecycle::{self, Move, Observed};
use nodekeeper_core::job::transition::Transition;
use nodekeeper_core::job::view::View;
use nodekeeper_core::job::waiting::Waiting;
use nodekeeper_core::model::time::BootId;
use nodekeeper_core::slot::coordinator::Coordinator;
use tokio::sync::watch;

use crate::history;
use crate::host::clock;
use crate::probes::monitor::Monitor;
use crate::step::Step;
use crate::step::launch::Prepared;
use crate::step::orders::{self, Context};
use crate::store::{self, Store, Unusable};

/// How often a waiting job looks at what sends no signal: timers, the boot id, the disk.
const TICK: Duration = Duration::from_millis(500);
/// The same, when whatever could help would also wake the engine.
const SLOW_TICK: Duration = Duration::from_secs(2);
/// The least time from one probe to the next while `verify` waits.
const VERIFY_INTERVAL: Duration = Duration::from_secs(1);
const EVENTS_KEPT: usize = 128;

pub struct Engine {
    context: Context,
    store: Store,
    monitor: Monitor,
    coordinator: Box<dyn Coordinator>,
    /// Set by SIGTERM. From then on the engine starts nothing.
    stopping: Arc<AtomicBool>,
    /// False in a command that must not resume a job unless it is asked to.
    driving: bool,
    /// `None` until they have been read.
    local: Option<Arc<LocalState>>,
    waiting: Option<(Waiting, Timestamp)>,
    drift: Drift,
    inbox: mpsc::Sender<Message>,
    publisher: watch::Sender<Published>,
}

impl Engine {
    pub fn spawn(
        context: Context,
        store: Store,
        monitor: Monitor,
        coordinator: Box<dyn Coordinator>,
        stopping: Arc<AtomicBool>,
        driving: bool,
    ) -> io::Result<Handle> {
        let (inbox, messages) = mpsc::channel();
        let (publisher, published) = watch::channel(Published::default());
        let handle = Handle { inbox: inbox.clone(), published };
        let mut engine = Self {
            drift: Drift::new(&context),
            context,
            store,
            monitor,
            coordinator,
            stopping,
            driving,
            local: None,
            waiting: None,
            inbox,
            publisher,
        };
        // Nobody may see an empty state before the journal has been read.
        let unusable = engine.local().err().map(|cause| Waiting::Journal(cause.to_string()));
        engine.publish(unusable);
        thread::Builder::new().name("maintenance".into()).spawn(move || engine.run(&messages))?;
        Ok(handle)
    }

    fn run(mut self, messages: &mpsc::Receiver<Message>) {
        loop {
            let patience = self.turn();
            if let Ok(Message::Command(command, reply)) = messages.recv_timeout(patience) {
                drop(reply.send(self.obey(command)));
            }
        }
    }

    /// Makes one move, and returns how long to wait before the next.
    fn turn(&mut self) -> Duration {
        let (waiting, patience) = match self.local() {
            Err(cause) => (Some(Waiting::Journal(cause.to_string())), SLOW_TICK),
            Ok(local) if !self.driving || self.stopping.load(Ordering::SeqCst) => {
                self.publish(local.journal.job.as_ref().map(|_| Waiting::Daemon));
                return Duration::MAX;
            }
            Ok(local) => match self.advance(&local) {
                Ok(Move::Record(_)) => return Duration::ZERO,
                Ok(Move::Idle) => {
                    let waker = self.waker();
                    // A hold ends by the wall clock, which may jump.
                    let longest = local.journal.hold.as_ref().map_or(Duration::MAX, |_| SLOW_TICK);
                    (None, self.drift.turn(&self.context, &local, waker).min(longest))
                }
                Ok(Move::Stop(_)) => (Some(Waiting::Step("the aborted step".into())), TICK),
                Ok(Move::Wait(waiting)) => {
                    let patience = patience(&waiting);
                    (Some(waiting), patience)
                }
                Err(error) => (Some(Waiting::Repair(format!("{error:#}"))), SLOW_TICK),
            },
        };
        self.direct_probes(waiting.as_ref());
        self.publish(waiting);
        patience
    }

    fn advance(&mut self, local: &LocalState) -> anyhow::Result<Move> {
        let instruction = self.coordinator.instruct(local);
        if instruction.is_none() && local.journal.job.is_none() && local.journal.queue.is_empty() {
            return Ok(Move::Idle);
        }
        self.drift.give_way(&self.context, local);
        let boot = self.context.host.boot_id()?;
        let decision = match instruction {
            Some(transition) => Move::Record(transition),
            None => self.decide(local, &boot)?,
        };
        match &decision {
            Move::Record(transition) => {
                if let Some(waiting) = self.clear_the_way(local, transition)? {
                    return Ok(Move::Wait(waiting));
                }
                self.record(local, transition, &boot)?;
            }
            Move::Stop(id) => Step::new(self.store.dir(), *id).stop(),
            Move::Wait(_) | Move::Idle => {}
        }
        Ok(decision)
    }

    fn decide(&self, local: &LocalState, boot: &BootId) -> anyhow::Result<Move> {
        let Context { host, settings, state_dir, .. } = &self.context;
        let running = local.journal.job.as_ref().and_then(|job| job.running);
        let step = running.map(|id| Step::new(state_dir, id).observe());
        let pass = self.monitor.latest();
        let seen = Observed {
            step: step.transpose().context("cannot look at the step")?,
            hardware: pass.as_ref().and_then(|it| Some((it.started, it.inventory.as_ref()?))),
            now: clock::now(),
            boot,
            shutting_down: false,
        };
        let decision = lifecycle::next(local, settings, &seen);
        let Move::Record(transition) = &decision else { return Ok(decision) };
        if let Err(reason) = self.coordinator.permit(local, transition) {
            return Ok(Move::Wait(Waiting::Coordinator(reason)));
        }
        // Asking systemd costs a process, so it is asked only where its answer matters.
        let matters = matches!(
            transition,
            Transition::Start | Transition::Error { .. } | Transition::Redo { .. }
        );
        if matters && host.is_shutting_down() {
            return Ok(lifecycle::next(local, settings, &Observed { shutting_down: true, ..seen }));
        }
        Ok(decision)
    }

    /// Flushes, if the transition needs it. That can take minutes, so leave is asked again after it.
    fn clear_the_way(
        &mut self,
        local: &LocalState,
        transition: &Transition,
    ) -> anyhow::Result<Option<Waiting>> {
        if !transition.needs_flush(&local.journal) {
            return Ok(None);
        }
        // Trouble that this move is being retried for stays on show.
        if !matches!(self.waiting, Some((Waiting::Repair(_), _))) {
            self.publish(Some(Waiting::Step("the flush of the filesystem".into())));
        }
        self.context.host.flush(self.store.dir())?;
        if self.stopping.load(Ordering::SeqCst) {
            return Ok(Some(Waiting::Daemon));
        }
        Ok(self.coordinator.permit(local, transition).err().map(Waiting::Coordinator))
    }

    /// Writes the transition down, and only then does what it says.
    fn record(
        &mut self,
        before: &LocalState,
        transition: &Transition,
        boot: &BootId,
    ) -> anyhow::Result<()> {
        let job = before.journal.job.as_ref();
        let has_step = job.and_then(Job::current).is_some_and(|task| task.work != Work::Verify);
        let prepared = (*transition == Transition::Start && has_step)
            .then(|| Prepared::new(&self.context, before))
            .transpose()?;
        if prepared.is_some() && job.is_some_and(Job::needs_idle_driver) {
            self.monitor.pause_nvml();
        }

        let now = clock::now();
        let mut after = before.clone();
        transition.apply(&mut after, boot, now);
        let event = Event::of(transition, before, &after, now.wall);
        self.store.commit(before, &mut after)?;
        let launched = prepared.map(|step| step.launch(&self.context.host, self.waker()));
        if let Some(event) = event {
            self.announce(event);
        }
        self.tidy(before, &after);
        self.set_local_state(after);
        launched.transpose().map(drop).context("cannot start the step")
    }

    fn commit(&mut self, before: &LocalState, mut after: LocalState) -> anyhow::Result<()> {
        self.store.commit(before, &mut after)?;
        self.set_local_state(after);
        Ok(())
    }

    fn set_local_state(&mut self, local: LocalState) {
        self.local = Some(Arc::new(local));
        self.publish(None);
    }

    /// Reads the local state on first use, and again for as long as they are unusable.
    fn local(&mut self) -> Result<Arc<LocalState>, Unusable> {
        if let Some(local) = &self.local {
            return Ok(Arc::clone(local));
        }
        let local = Arc::new(store::read_local_state(self.store.dir())?);
        if let Some(step) = local.journal.job.as_ref().and_then(|job| job.running) {
            // If this fails, the tick still notices the end of the step.
            drop(Step::new(self.store.dir(), step).adopt(self.waker()));
        }
        Ok(Arc::clone(self.local.insert(local)))
    }

    fn waker(&self) -> impl FnOnce() + Send + 'static {
        let inbox = self.inbox.clone();
        move || drop(inbox.send(Message::Wake))
    }

    fn direct_probes(&self, waiting: Option<&Waiting>) {
        let job = self.local.as_ref().and_then(|local| local.journal.job.as_ref());
        self.monitor.want_driver_free(job.is_some_and(Job::needs_idle_driver));
        let between_steps = matches!(waiting, Some(Waiting::Backoff { .. }));
        if job
            .is_some_and(|job| job.needs_idle_driver() && (job.running.is_some() || between_steps))
        {
            return self.monitor.pause_nvml();
        }
        self.monitor.resume_nvml();
        let last = self.monitor.latest().map(|pass| pass.started).unwrap_or_default();
        match (waiting, job) {
            (Some(Waiting::Probe), Some(job)) => self.monitor.probe_after(job.moved.uptime),
            (Some(Waiting::Hardware { failed: false, .. }), _)
                if clock::uptime().since(last) > VERIFY_INTERVAL =>
            {
                self.monitor.probe_after(last + VERIFY_INTERVAL);
            }
            _ => {}
        }
    }

    fn tidy(&self, before: &LocalState, after: &LocalState) {
        let Some(job) = before.journal.job.as_ref().filter(|_| after.journal.job.is_none()) else {
            return;
        };
        Step::prune(self.store.dir(), after.journal.last_step);
        let is_gone = |name| {
            !after.journal.installed.contains_key(name)
                && !after.journal.unsettled.contains_key(name)
        };
        for target in job.targets.iter().filter(|target| is_gone(&target.name)) {
            orders::remove_package_folder(self.store.dir(), &target.name);
        }
    }

    fn announce(&self, event: Event) {
        tracing::info!("{event}");
        if let Err(error) = history::append(self.store.dir(), &event) {
            tracing::warn!("cannot write the history: {error}");
        }
        self.publisher.send_if_modified(|published| {
            published.events.push_back(event);
            published.events.drain(..published.events.len().saturating_sub(EVENTS_KEPT));
            published.event_count += 1;
            // Listeners hear of it together with the state that it led to.
            false
        });
    }

    fn publish(&mut self, waiting: Option<Waiting>) {
        let journal = self.local.as_ref().map(|local| &local.journal);
        let job = journal.and_then(|journal| journal.job.as_ref());
        let idle = self.local.as_ref().filter(|it| job.is_none() && it.journal.queue.is_empty());
        let awaited = idle.and_then(|local| self.coordinator.awaits(local));
        let lingers = awaited.is_some();
        let waiting = waiting.or(awaited.map(Waiting::Coordinator));
        if self.waiting.as_ref().map(|(reason, _)| reason) != waiting.as_ref() {
            let is_trouble = matches!(waiting, Some(Waiting::Repair(_) | Waiting::Journal(_)));
            if let Some(trouble) = waiting.as_ref().filter(|_| is_trouble) {
                tracing::error!("waiting for {trouble}");
            }
            let since =
                job.filter(|_| !is_trouble).map_or_else(Timestamp::now, |job| job.moved.wall);
            self.waiting = waiting.map(|reason| (reason, since));
        }
        let mut view = journal.map_or_else(View::of_unusable_journal, View::of);
        if let Some((reason, since)) = &self.waiting {
            view = view.waiting(reason, Some(*since));
        }
        self.publisher.send_if_modified(|published| {
            published.stuck =
                self.waiting.as_ref().is_some_and(|(reason, _)| reason.needs_a_person());
            published.lingers = lingers;
            published.local.clone_from(&self.local);
            published.drift = self.drift.findings();
            std::mem::replace(&mut published.view, view) != published.view || self.waiting.is_none()
        });
    }
}

fn patience(waiting: &Waiting) -> Duration {
    match waiting {
        Waiting::Backoff { until, .. } => until.since(clock::uptime()).min(TICK),
        Waiting::Coordinator(_) => SLOW_TICK,
        _ if waiting.needs_a_person() => SLOW_TICK,
        _ => TICK,
    }
}
