//! Wires the parts together. The long-lived ones are:
//!
//! | Part | Owns | Hears from | Tells |
//! |---|---|---|---|
//! | health [`Monitor`] task | the NVML child | the engine | a watch of passes |
//! | maintenance [`Engine`] thread | the state folder, steps | commands, passes | a watch of its state |
//! | [`kubernetes`] task | this node's objects | both watches, the API | the engine, the API |
//! | other [`coordinator`] tasks | calls to Slurm and a lock server, the sentinel | the engine | the engine |
//! | [`socket`] task | the local socket | clients | the engine |
//! | [`web`] task | the read-only port | both watches | clients |
//! | [`notify`] task | the line to systemd | both watches | systemd |

pub mod coordinators;
pub mod linked_agent;
pub mod metrics;
pub mod notify;
pub mod protocol;
pub mod socket;
pub mod status;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use self::coordinators::Assembly;
use self::linked_agent::LinkedAgent;
use self::protocol::{Outcome, Progress, Request, Response};
use self::socket::Socket;
use self::status::{Daemon, Status};
use anyhow::Context as _;
use nodekeeper_cluster::link;
use nodekeeper_core::health::summary::Health;
use nodekeeper_core::job::commands::CommandError;
use nodekeeper_core::job::journal::{LocalState, Revision};
use nodekeeper_core::model::check::Check;
use nodekeeper_core::model::finding::Verdict;
use nodekeeper_core::text;
use nodekeeper_node::engine;
use nodekeeper_node::engine::handle::{Command, Handle, Published};
use nodekeeper_node::host::{files, trust};
use nodekeeper_node::probes::monitor::Monitor;
use nodekeeper_node::probes::prober::Prober;
use nodekeeper_node::step::orders;
use nodekeeper_node::store::Store;
use signal_hook::consts::{SIGINT, SIGTERM};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::timeout;

use crate::config::Config;
use crate::web::{self, metrics::Metrics};

/// The longest that an answer is held back in the hope of news.
const LONG_POLL: Duration = Duration::from_secs(1);
const TIME_TO_GIVE_BACK: Duration = Duration::from_secs(30);

/// `agent run`. Steps are left running when it returns.
pub async fn run(config: Config) -> anyhow::Result<()> {
    let mut signals = Signals::new()?;
    let store = Node::lock(&config)?;
    let socket = Socket::bind(&config.paths.socket)?;
    let node = Node::start(config, store, Role::Daemon)?;
    tracing::info!("nodekeeper {} on {}", env!("CARGO_PKG_VERSION"), node.config.node_name);

    if let Some(address) = node.config.listen {
        web::spawn(address, node.clone())?;
    }
    tokio::spawn(notify::keep_informed(node.clone()));

    tokio::select! {
        () = socket.serve(node.clone()) => {}
        _ = signals.received() => {}
    }
    notify::stopping();
    tracing::info!("stopping");
    if let Some(cluster) = &node.cluster {
        cluster.report_before_exit().await;
    }
    Ok(())
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Daemon,
    /// One command does the daemon's work for as long as it runs.
    Foreground,
}

/// A running agent, as its listeners see it.
#[derive(Clone)]
pub struct Node {
    config: Arc<Config>,
    role: Role,
    monitor: Monitor,
    engine: Handle,
    cluster: Option<link::Link>,
}

impl Node {
    pub fn lock(config: &Config) -> anyhow::Result<Store> {
        for path in config.file.iter().chain([&config.paths.state_dir]) {
            trust::require_ours(path)?;
        }
        Store::lock(&config.paths.state_dir, &config.host)
    }

    /// Must be called inside the runtime.
    pub fn start(config: Config, store: Store, role: Role) -> anyhow::Result<Self> {
        let state_dir = config.paths.state_dir.clone();
        // On a full disk the node is still probed, only without this lock.
        drop(files::open_lock(&Prober::lock_file(&state_dir)));
        let monitor = Monitor::spawn(Prober::new(&config.health, &config.host, &state_dir));
        // A flag, because the engine's thread must see a signal before the event loop has run.
        let stopping = Arc::new(AtomicBool::new(false));
        for signal in [SIGTERM, SIGINT] {
            signal_hook::flag::register(signal, Arc::clone(&stopping))?;
        }
        let context = orders::Context {
            node_name: config.node_name.clone(),
            state_dir,
            host: config.host.clone(),
            settings: config.maintenance.clone(),
        };
        let Assembly { coordinator, cluster, news } =
            coordinators::assemble(&config, &context, &monitor, role == Role::Daemon);
        let engine = engine::spawn(
            context,
            store,
            monitor.clone(),
            coordinator,
            stopping,
            role == Role::Daemon,
        )
        .context("cannot start the maintenance thread")?;
        let cluster = cluster
            .filter(|_| role == Role::Daemon)
            .map(|it| it.start(LinkedAgent::new(&config, &engine, &monitor)));
        let node = Self { config: Arc::new(config), role, monitor, engine, cluster };
        tokio::spawn(node.clone().relay_passes());
        let engine = node.engine.clone();
        tokio::spawn(async move {
            loop {
                news.notified().await;
                engine.wake();
            }
        });
        Ok(node)
    }

    /// Wakes the engine at each pass, and logs each change of verdict.
    async fn relay_passes(mut self) {
        let mut last = None;
        while self.monitor.passes.changed().await.is_ok() {
            self.engine.wake();
            let health = self.health();
            let current =
                (health.verdict, health.worst().map(|it| (it.check.clone(), it.device.clone())));
            if last.as_ref() != Some(&current) {
                tracing::info!("{}", status::headline(&health));
                last = Some(current);
            }
        }
    }

    fn health(&self) -> Health {
        match self.monitor.latest() {
            Some(pass) => pass.health.clone().with_warnings(&self.engine.published.borrow().drift),
            None => Health::unknown(Check::AgentStarting, "the first probe has not finished"),
        }
    }

    pub fn status(&self) -> Status {
        let maintenance = self.engine.published.borrow().view.clone();
        let status =
            Status::new(&self.config.node_name, Daemon::Running, self.health(), maintenance);
        Status { cluster: self.cluster.as_ref().map(link::Link::contact), ..status }
    }

    /// The status once the hardware has been read, however long that takes. A lock or a drain that is
    /// being given back gets a little time too, since the command is about to end.
    pub async fn probed_status(&self) -> Status {
        self.monitor.resume_nvml();
        drop(self.monitor.passes.clone().wait_for(Option::is_some).await);
        drop(
            timeout(
                TIME_TO_GIVE_BACK,
                self.engine.published.clone().wait_for(|it| !it.awaits_coordinator),
            )
            .await,
        );
        self.status()
    }

    /// Completes when the status may have changed.
    async fn changed(&mut self) {
        tokio::select! {
            Ok(()) = self.monitor.passes.changed() => {}
            Ok(()) = self.engine.published.changed() => {}
            else => std::future::pending().await,
        }
    }

    pub async fn answer(&self, request: Request) -> Response {
        match request {
            Request::Status => Response::Status(Box::new(self.status())),
            Request::Progress { revision, seen } => {
                Response::Progress(self.progress(revision, seen).await)
            }
            Request::Snapshot => Response::Snapshot(self.monitor.snapshot().map(Box::new)),
            Request::Accept { device } => match self.monitor.accept(device.as_deref()).await {
                Ok(()) => {
                    let has_failed = self
                        .engine
                        .published
                        .borrow()
                        .view
                        .job
                        .as_ref()
                        .is_some_and(|it| it.failed);
                    if has_failed && self.health().verdict == Verdict::Ready {
                        // It is refused unless there is such a job.
                        drop(self.engine.command(Command::AcceptLosses).await);
                    }
                    Response::Status(Box::new(self.status()))
                }
                Err(error) => Response::Refused(CommandError::Unable(format!(
                    "cannot accept the hardware: {error}"
                ))),
            },
            Request::Command(Command::Apply { .. }) if self.config.kubernetes.is_some() => {
                Response::Refused(CommandError::Usage(protocol::WORK_COMES_FROM_THE_CLUSTER.into()))
            }
            Request::Command(Command::Retry)
                if self.config.kubernetes.is_some() && self.cluster.is_none() =>
            {
                Response::Refused(CommandError::Unable(
                    "in a cluster, only the daemon can retry".into(),
                ))
            }
            Request::Command(Command::Reboot(Some(_))) if self.role == Role::Foreground => {
                Response::Refused(CommandError::Unable(
                    "the daemon is not running, and only it reboots on request".into(),
                ))
            }
            Request::Command(command) => {
                let seen = self.engine.published.borrow().event_count;
                match self.engine.command(command).await {
                    Ok(accepted) => Response::Accepted { accepted, seen },
                    Err(refusal) => Response::Refused(refusal),
                }
            }
        }
    }

    async fn progress(&self, revision: Revision, seen: usize) -> Progress {
        let mut published = self.engine.published.clone();
        let has_news = |it: &Published| it.event_count != seen || outcome(it, revision).is_some();
        drop(timeout(LONG_POLL, published.wait_for(has_news)).await);
        let published = published.borrow();
        Progress {
            events: published.events_after(seen),
            seen: published.event_count,
            waiting_for: published.view.waiting_for.clone(),
            outcome: outcome(&published, revision),
        }
    }
}

impl web::Site for Node {
    fn readiness(&self) -> (bool, String) {
        let health = self.health();
        let findings =
            health.findings.iter().map(|it| format!("{} {} {it}", it.severity, it.check));
        let lines = [status::headline(&health)].into_iter().chain(findings);
        (
            health.verdict == Verdict::Ready,
            lines.map(|line| text::printable(&line) + "\n").collect(),
        )
    }

    fn metrics(&self) -> Metrics {
        metrics::collect(self)
    }
}

fn outcome(published: &Published, revision: Revision) -> Option<Outcome> {
    let Some(LocalState { journal, .. }) = published.local.as_deref() else {
        return Some(Outcome::Stuck);
    };
    let is_open = journal.job.iter().any(|job| job.revision == revision)
        || journal.queue.iter().any(|it| it.revision == revision);
    match journal.ended.iter().find(|(ended, _)| *ended == revision) {
        Some((_, ending)) => Some(Outcome::Ended(*ending)),
        None if published.stuck => Some(Outcome::Stuck),
        None => (!is_open).then_some(Outcome::Forgotten),
    }
}

/// SIGTERM and SIGINT.
pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    pub fn new() -> std::io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    /// The number of the next one.
    pub async fn received(&mut self) -> i32 {
        tokio::select! {
            _ = self.terminate.recv() => SIGTERM,
            _ = self.interrupt.recv() => SIGINT,
        }
    }
}
