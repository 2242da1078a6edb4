//! A step's folder, and what the daemon can tell about the step from it.
//!
//! | File | Holds |
//! |---|---|
//! | `label.json` | the job and the stage that the step belongs to |
//! | `orders.json` | what to run; removed once read |
//! | `lock` | the supervisor's process id; locked from before the supervisor starts until it ends |
//! | `output.N` | what the step printed, with its secrets masked |
//! | `request.json` | what a fetch is to get; removed once read, since it may hold a password |
//! | `waiting.json` | why a fetch is waiting for its registry, while it is |
//! | `deadline.json` | when the running script is overdue, under `onTimeout: wait` |
//! | `found.json` | what a fetch or a `needed` check found out |
//! | `selftest.json` | the settings of a self-test; removed once read |
//! | `tested.json` | what a self-test found |
//! | `cause` | why one of the agent's own subcommands failed |
//! | `result.json` | how the step ended |

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::{io, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use nodekeeper_core::job::journal::{Failure, Revision, StepId};
use nodekeeper_core::job::observation::{Discovery, Observation};
use nodekeeper_core::model::names::Name;
use nodekeeper_core::model::package::Stage;
use nodekeeper_core::selftest::result::Run;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{orphans, output};
use crate::fetch;
use crate::host::{clock, files};
use crate::selftest::SelfTest;

/// The folder, in the state folder, that holds a numbered folder for each step.
pub const FOLDER: &str = "steps";
/// The version of the files' formats. A daemon may adopt a step that an older agent started.
pub(super) const FORMAT_VERSION: u32 = 1;

pub(super) const LABEL: &str = "label.json";
pub(super) const ORDERS: &str = "orders.json";
pub(super) const FETCH_REQUEST: &str = "request.json";
pub(super) const DISCOVERY: &str = "found.json";
pub(super) const SELF_TEST: &str = "selftest.json";
const SELF_TEST_RUN: &str = "tested.json";
pub(super) const CAUSE: &str = "cause";
const RESULT: &str = "result.json";

const STEPS_KEPT: u64 = 200;
const MAX_CAUSE_CHARS: usize = 600;

/// Says which job and stage a step belongs to, for `agent logs`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Label {
    pub version: u32,
    pub step: StepId,
    pub rollout: Name,
    pub revision: Revision,
    pub packages: Vec<Name>,
    pub stage: Stage,
}

#[derive(Serialize, Deserialize)]
struct Outcome {
    version: u32,
    succeeded: bool,
    #[serde(rename = "fault")]
    failure: Option<Failure>,
}

/// A step, known by its folder. The folder need not exist.
#[derive(Debug, Clone)]
pub struct Step {
    pub(super) dir: PathBuf,
}

impl Step {
    pub fn new(state_dir: &Path, id: StepId) -> Self {
        Self { dir: state_dir.join(FOLDER).join(id.0.to_string()) }
    }

    pub fn at(dir: PathBuf) -> Self {
        Self { dir }
    }

    /// The step that checks for drift. Every such check reuses one folder.
    pub fn of_drift(state_dir: &Path) -> Self {
        Self::at(state_dir.join("drift"))
    }

    /// The labels of the steps that are kept, oldest first.
    pub fn labels(state_dir: &Path) -> Vec<Label> {
        let ids = files::numbered_entries(&state_dir.join(FOLDER));
        ids.into_iter().filter_map(|id| Self::new(state_dir, StepId(id)).read(LABEL)).collect()
    }

    /// Removes the folders of all but the newest steps.
    pub fn prune(state_dir: &Path, latest: StepId) {
        let ids = files::numbered_entries(&state_dir.join(FOLDER));
        for id in ids.into_iter().filter(|id| id.saturating_add(STEPS_KEPT) <= latest.0) {
            drop(fs::remove_dir_all(Self::new(state_dir, StepId(id)).dir));
        }
    }

    /// Does the work of a fetch step. This runs in `agent fetch`, under the step's supervisor.
    pub async fn fetch(&self) -> anyhow::Result<()> {
        let request: Option<fetch::Request> = self.read(FETCH_REQUEST);
        self.remove(FETCH_REQUEST)?;
        let request = request.ok_or(io::Error::from(io::ErrorKind::InvalidData))?;
        let until = (clock::now() + request.timeout().get()).wall;
        let content = request.run(&|cause| self.note_registry_wait(cause, until)).await?;
        Ok(self.write(DISCOVERY, &Discovery::Content(content.into()))?)
    }

    /// The settings of a self-test step. This runs in `agent run-self-test`, under the step's supervisor.
    pub fn take_self_test(&self) -> io::Result<SelfTest> {
        let settings = self.read(SELF_TEST).ok_or(io::ErrorKind::InvalidData)?;
        self.remove(SELF_TEST).map(|()| settings)
    }

    pub fn write_self_test(&self, run: &Run) -> io::Result<()> {
        self.write(SELF_TEST_RUN, run)
    }

    /// Records why the step is about to fail, which the journal then shows in place of an exit code.
    pub fn explain(&self, cause: &str) {
        drop(self.write(CAUSE, &cause.chars().take(MAX_CAUSE_CHARS).collect::<String>()));
    }

    pub fn output(&self) -> output::Reader {
        output::Reader::new(&self.dir)
    }

    /// Whether the supervisor is alive, which it is for exactly as long as the lock is held.
    pub fn is_running(&self) -> io::Result<bool> {
        let Some(lock) = files::if_present(File::open(self.lock_file()))? else { return Ok(false) };
        match lock.try_lock_shared() {
            Ok(()) => Ok(false),
            Err(TryLockError::WouldBlock) => Ok(true),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Finds out how the step stands. If its supervisor died without a result, this also kills what
    /// is left of the step, and reports it as running until all of that is gone.
    pub fn observe(&self) -> io::Result<Observation> {
        if self.is_running()? {
            return Ok(Observation::Running);
        }
        // A result counts however the step then ended, or a failure could be retried until it passed.
        if let Some(run) = self.read(SELF_TEST_RUN) {
            return Ok(Observation::SelfTested(run));
        }
        Ok(match self.read(RESULT) {
            Some(Outcome { succeeded: true, .. }) => {
                self.read(DISCOVERY).map_or(Observation::Succeeded, Observation::Found)
            }
            Some(Outcome { failure: Some(failure), .. }) => Observation::Failed(failure),
            // A supervisor writes its process id there before it runs anything.
            _ if fs::metadata(self.lock_file()).is_ok_and(|lock| lock.len() == 0) => {
                Observation::NeverStarted
            }
            // Only the supervisor was killed. A rerun must not overlap what it left behind.
            _ if self.kill_orphans() => Observation::Running,
            _ => Observation::Vanished,
        })
    }

    /// Watches a step that an earlier daemon started, if it is still running. `ended` is called, on
    /// another thread, once the supervisor is gone.
    pub fn adopt(&self, ended: impl FnOnce() + Send + 'static) -> io::Result<()> {
        if self.observe()? != Observation::Running {
            return Ok(());
        }
        let lock = File::open(self.lock_file())?;
        let wait = move || {
            drop(lock.lock_shared());
            ended();
        };
        thread::Builder::new().name("step".into()).spawn(wait).map(drop)
    }

    /// Asks the supervisor to end the step.
    pub fn stop(&self) {
        // While the lock is held, the process id cannot have been reused.
        if let Some(supervisor) = self.supervisor()
            && self.is_running().unwrap_or(false)
        {
            let _ = kill(supervisor, Signal::SIGTERM);
        }
    }

    /// Kills the step's remaining processes, and returns whether there may still be any.
    pub(super) fn kill_orphans(&self) -> bool {
        self.supervisor().is_some_and(|session| orphans::kill(session, &self.dir))
    }

    /// The process id of the supervisor, if it ever started. That is also the id of its session.
    pub(super) fn supervisor(&self) -> Option<Pid> {
        let pid = fs::read_to_string(self.lock_file()).ok()?.trim().parse().ok()?;
        (pid > 1).then(|| Pid::from_raw(pid))
    }

    pub(super) fn lock_file(&self) -> PathBuf {
        self.dir.join("lock")
    }

    pub(super) fn read<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_slice(&fs::read(self.dir.join(name)).ok()?).ok()
    }

    pub(super) fn write(&self, name: &str, content: &impl Serialize) -> io::Result<()> {
        files::write_private(&self.dir.join(name), &serde_json::to_vec(content)?)
    }

    pub(super) fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.dir.join(name))
    }

    /// The result is not synced. If it survived a power cut and the step's own writes did not, it
    /// would report work that is no longer there.
    pub(super) fn write_result(&self, result: Result<(), Failure>) -> io::Result<()> {
        let outcome =
            Outcome { version: FORMAT_VERSION, succeeded: result.is_ok(), failure: result.err() };
        self.write(RESULT, &outcome)
    }
}
