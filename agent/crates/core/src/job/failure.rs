//! Words a step's failure as a whole statement, which every view of the job then repeats.

use super::journal::{Failure, Job, Task, Work};
use crate::model::job_kind::JobKind;
use crate::text;

const PACKAGES_NAMED: usize = 3;

/// Such as `driver 580.65.06 failed in apply (exit 100)`, for the failure of the job's running step.
///
/// A self-test, a repair and a requested reboot are no package's work, and keep their own words.
pub fn of_step(job: &Job, task: &Task, failure: Failure) -> Failure {
    if job.kind() != JobKind::Rollout || task.work == Work::SelfTest || task.packages.is_empty() {
        return failure;
    }
    let with_version = |name| match job.target(name) {
        Some(target) => format!("{name} {}", target.version),
        None => name.to_string(),
    };
    let packages = text::first_few(task.packages.iter().map(with_version), PACKAGES_NAMED);
    let how = match failure.exit_code {
        Some(code) => format!(" (exit {code})"),
        None => format!(": {}", failure.detail),
    };
    let detail = format!("{packages} failed in {}{how}", task.stage);
    Failure { detail, step: job.running, ..failure }
}
