//! A step is one run of one task, under a supervisor that outlives the daemon.
//!
//! The two share nothing but the step's folder, so any later daemon can adopt it:
//!
//! | File | Holds |
//! |---|---|
//! | `label.json` | whose step it is |
//! | `orders.json` | what to run; removed once read |
//! | `lock` | locked from before the supervisor starts until it ends; then its process id |
//! | `output.N` | what the step printed |
//! | `request.json` | what a fetch is to get; removed once read |
//! | `found.json` | what a fetch or a `needed` check found out |
//! | `cause` | why one of our own helpers failed |
//! | `result.json` | how it ended |

pub mod launch;
pub mod orders;
pub mod orphans;
pub mod output;
pub mod runner;
pub mod supervisor;

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use nodekeeper_core::job::journal::{Fault, Revision, StepId};
use nodekeeper_core::job::observation::{Discovery, Observation};
use nodekeeper_core::model::names::Name;
use nodekeeper_core::model::package::Stage;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::fetch;
use crate::host::files;

pub const FOLDER: &str = "steps";
/// Of the files in a step's folder. A daemon may adopt the step of an older agent.
const VERSION: u32 = 1;
const STEPS_KEPT: u64 = 200;
const MAX_CAUSE: usize = 600;
/// Set for every process of a step, to its folder.
pub const MARKER: &str = "NODEKEEPER_STEP_DIR";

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
    fault: Option<Fault>,
}

#[derive(Debug, Clone)]
pub struct Step {
    dir: PathBuf,
}

impl Step {
    pub fn new(state_dir: &Path, id: StepId) -> Self {
        Self { dir: state_dir.join(FOLDER).join(id.0.to_string()) }
    }

    pub fn at(dir: PathBuf) -> Self {
        Self { dir }
    }

    /// The one folder that every check for drift uses.
    pub fn of_drift(state_dir: &Path) -> Self {
        Self::at(state_dir.join("drift"))
    }

    /// The work of a step that fetches.
    pub async fn fetch(&self) -> anyhow::Result<()> {
        let request: Option<fetch::Request> = self.read("request.json");
        // It holds a password.
        fs::remove_file(self.dir.join("request.json"))?;
        let content =
            request.ok_or(io::Error::from(io::ErrorKind::InvalidData))?.carry_out().await?;
        Ok(self.write("found.json", &Discovery::Content(content.into()))?)
    }

    pub fn explain(&self, cause: &str) {
        drop(self.write("cause", &cause.chars().take(MAX_CAUSE).collect::<String>()));
    }

    /// The labels of the steps that are kept, oldest first.
    pub fn labels(state_dir: &Path) -> Vec<Label> {
        let ids = files::numbered_entries(&state_dir.join(FOLDER));
        ids.into_iter()
            .filter_map(|id| Self::new(state_dir, StepId(id)).read("label.json"))
            .collect()
    }

    /// Removes the folders of steps long before `latest`.
    pub fn prune(state_dir: &Path, latest: StepId) {
        let ids = files::numbered_entries(&state_dir.join(FOLDER));
        for id in ids.into_iter().filter(|id| id.saturating_add(STEPS_KEPT) <= latest.0) {
            drop(fs::remove_dir_all(Self::new(state_dir, StepId(id)).dir));
        }
    }

    pub fn output(&self) -> output::Reader {
        output::Reader::new(&self.dir)
    }

    pub fn is_running(&self) -> io::Result<bool> {
        let Some(lock) = files::if_present(File::open(self.lock_file()))? else { return Ok(false) };
        match lock.try_lock_shared() {
            Ok(()) => Ok(false),
            Err(TryLockError::WouldBlock) => Ok(true),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    pub fn observe(&self) -> io::Result<Observation> {
        if self.is_running()? {
            return Ok(Observation::Running);
        }
        Ok(match self.read("result.json") {
            Some(Outcome { succeeded: true, .. }) => {
                self.read("found.json").map_or(Observation::Succeeded, Observation::Found)
            }
            Some(Outcome { fault: Some(fault), .. }) => Observation::Failed(fault),
            _ if fs::metadata(self.lock_file()).is_ok_and(|it| it.len() == 0) => {
                Observation::NeverStarted
            }
            // The supervisor was killed alone. A rerun must not overlap what it left behind.
            _ if self.kill_orphans() => Observation::Running,
            _ => Observation::Vanished,
        })
    }

    /// Asks the supervisor to end the step.
    pub fn stop(&self) {
        // While the lock is held, the process id cannot have passed to a stranger.
        if let Some(supervisor) = self.supervisor().filter(|_| self.is_running().unwrap_or(false)) {
            let _ = kill(supervisor, Signal::SIGTERM);
        }
    }

    /// Returns whether there may still be any.
    fn kill_orphans(&self) -> bool {
        self.supervisor().is_some_and(|session| orphans::kill(session, &self.dir))
    }

    fn supervisor(&self) -> Option<Pid> {
        let pid = fs::read_to_string(self.lock_file()).ok()?.trim().parse().ok()?;
        (pid > 1).then(|| Pid::from_raw(pid))
    }

    fn lock_file(&self) -> PathBuf {
        self.dir.join("lock")
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_slice(&fs::read(self.dir.join(name)).ok()?).ok()
    }

    fn write(&self, name: &str, content: &impl Serialize) -> io::Result<()> {
        files::write_private(&self.dir.join(name), &serde_json::to_vec(content)?)
    }

    /// Not synced: a result that outlived a power cut could vouch for files that did not.
    fn write_result(&self, result: Result<(), Fault>) -> io::Result<()> {
        let outcome = Outcome { version: VERSION, succeeded: result.is_ok(), fault: result.err() };
        self.write("result.json", &outcome)
    }
}
