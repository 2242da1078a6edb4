//! The format version of the journal, of each document and of what was fetched.
//!
//! A file gets the lowest version that can hold it. An older agent then refuses, as too new, only a
//! state folder that it would misread.

use nodekeeper_core::job::journal::{Journal, Work};
use nodekeeper_core::model::package::content::Content;
use nodekeeper_core::model::rollout::Rollout;

const FIRST: u32 = 1;
/// Adds `secretEnv`, with its task, and `onTimeout`.
const SECOND: u32 = 2;
pub const LATEST: u32 = SECOND;

pub trait Format {
    fn version(&self) -> u32;
}

impl Format for Journal {
    fn version(&self) -> u32 {
        let mut tasks = self.job.iter().flat_map(|job| &job.tasks);
        if tasks.any(|task| task.work == Work::Secrets) { SECOND } else { FIRST }
    }
}

impl Format for Rollout {
    fn version(&self) -> u32 {
        let is_first = (self.packages.iter())
            .all(|package| package.secret_env.is_empty() && package.on_timeout.is_none());
        if is_first { FIRST } else { SECOND }
    }
}

impl Format for Content {
    fn version(&self) -> u32 {
        let manifest = &self.manifest;
        if manifest.secret_env.is_empty() && manifest.on_timeout.is_none() { FIRST } else { SECOND }
    }
}
