//! Which moves need a package's secrets, and what the job does while one cannot be read.
//!
//! The engine reads the values for each step. None reaches these rules or the journal.

use std::pin::Pin;

use super::journal::{Failure, FailureReason, LocalState, Work};
use super::lifecycle::Move;
use super::transition::Transition;
use super::wait::WaitReason;
use crate::model::names::EnvName;
use crate::model::package::{Package, SecretKey};
use crate::model::time::Now;

/// The Secrets of the node's cluster.
pub trait SecretStore: Send + Sync {
    /// Must end within a deadline.
    fn read<'a>(&'a self, key: &'a SecretKey) -> SecretRead<'a>;
}

pub type SecretRead<'a> = Pin<Box<dyn Future<Output = Result<Vec<u8>, ReadError>> + Send + 'a>>;

/// Why a secret cannot be read. Each text names its source and says what to do.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    /// The API server does not answer, which is not the package's fault.
    #[error("{0}")]
    Outage(String),
    /// An operator must provide the value, or the right to read it.
    #[error("{0}")]
    Missing(String),
    #[error(
        "the Secret {secret} is in a cluster, and this node is in none; use `file` in its place"
    )]
    NoCluster { secret: String },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Unreadable {
    pub variable: EnvName,
    pub error: ReadError,
}

/// The package whose `secretEnv` must have been read before `transition` is recorded.
pub fn needed_for(local: &LocalState, transition: &Transition) -> Option<Package> {
    let job = local.journal.job.as_ref()?;
    let task = job.current()?;
    let is_needed = matches!(
        (transition, &task.work),
        (Transition::Start, Work::Needed | Work::Script { .. })
            | (Transition::Complete, Work::Secrets)
    );
    if !is_needed {
        return None;
    }
    let package = local.package_in_job(job, job.target(task.packages.first()?)?)?;
    (!package.secret_env.is_empty()).then_some(package)
}

/// The move in place of one that needs the secret. `since` is when the engine first asked for it.
///
/// Waiting costs no attempt, since nothing has run. The job fails after the package's `timeout`, so
/// that one node cannot stall a Rollout unseen. An outage never fails it.
pub fn instead(package: &Package, unreadable: &Unreadable, since: Now, now: Now) -> Move {
    let Unreadable { variable, error } = unreadable;
    let deadline = match error {
        ReadError::Outage(_) => None,
        ReadError::Missing(_) => Some(since + package.timeout().get()),
        ReadError::NoCluster { .. } => Some(since),
    };
    let Package { name, version, .. } = package;
    if deadline.is_some_and(|deadline| now.uptime >= deadline.uptime) {
        let detail = format!("{name} {version} cannot run without its secret {variable}: {error}");
        let failure = Failure::new(FailureReason::Exit, detail);
        return Move::Record(Transition::Error { failure, failed: true });
    }
    Move::Wait(WaitReason::Secret {
        package: name.clone(),
        variable: variable.clone(),
        cause: error.to_string(),
        until: deadline.map(|deadline| deadline.wall),
    })
}
