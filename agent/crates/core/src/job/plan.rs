//! Plans the job that takes this node from what it has to what a Rollout asks.
//!
//! This file decides what happens to each package. `tasks` then puts the stages in order.

use super::ending;
use super::journal::{Change, Job, Journal, LocalState, Progress, Revision, Target, Task, Work};
use super::tasks::{self, PlannedPackage};
use crate::model::names::{Name, Version};
use crate::model::package::change_kind::ChangeKind;
use crate::model::package::{Package, Stage};
use crate::model::rollout::Rollout;
use crate::model::time::{BootId, Now};

/// The job for `rollout`. If the node has a job, the new one takes over from it: it inherits the
/// slot and the baseline, and repeats no stage that finished for a package that has not changed.
pub fn job(
    local: &LocalState,
    rollout: &Rollout,
    revision: Revision,
    boot: &BootId,
    now: Now,
) -> Job {
    let earlier = local.journal.job.as_ref();
    let mut journal = local.journal.clone();
    ending::abandon_job(&mut journal, now.wall);
    let planner = Planner { local, journal, earlier, rollout, revision };

    let packages: Vec<_> = rollout.packages.iter().map(|wanted| planner.package(wanted)).collect();
    let has_self_test = rollout.self_test || planner.inherits_self_test();
    let mut tasks = tasks::in_order(&packages, has_self_test);
    planner.carry_over(&mut tasks);
    if !earlier.is_some_and(Job::has_begun) {
        tasks::add_secret_checks(&mut tasks, &packages);
    }
    Job {
        rollout: rollout.name.clone(),
        revision,
        verify: rollout.verify,
        repaired_faults: rollout.repaired_faults.clone(),
        packages_drain: earlier.is_some_and(Job::needs_idle_driver)
            || has_self_test
            || packages.iter().any(PlannedPackage::needs_drain),
        targets: packages.into_iter().filter_map(|package| package.target).collect(),
        tasks,
        baseline: earlier.and_then(|job| job.baseline.clone()),
        running: None,
        boot: boot.clone(),
        moved: now,
        unexpected_boots: 0,
        halt: None,
        forbids_interrupt: false,
        owns_slurm_drain: earlier.is_some_and(|job| job.owns_slurm_drain),
        include_quarantined: rollout.include_quarantined,
    }
}

struct Planner<'a> {
    local: &'a LocalState,
    /// The journal as it will be once the earlier job has been abandoned.
    journal: Journal,
    earlier: Option<&'a Job>,
    rollout: &'a Rollout,
    revision: Revision,
}

impl<'a> Planner<'a> {
    fn package(&self, wanted: &'a Package) -> PlannedPackage<'a> {
        let mut target = self.target(wanted);
        if let Some(target) = &mut target
            && self.is_unchanged(&wanted.name)
            && let Some(earlier) = self.earlier.and_then(|job| job.target(&wanted.name))
        {
            target.interrupted = earlier.interrupted;
            target.needed = earlier.needed;
            target.content = earlier.content.or(target.content);
        }
        let effective = match &target {
            Some(target) => self.effective_package(wanted, target),
            None => wanted.clone(),
        };
        let is_unsettled = self.journal.unsettled.contains_key(&wanted.name);
        PlannedPackage { declared: wanted, effective, target, is_unsettled }
    }

    /// What the job must do to one package. `None` if the node already has it as wanted.
    fn target(&self, wanted: &Package) -> Option<Target> {
        let name = &wanted.name;
        let installed = self.journal.installed.get(name);
        let unsettled = self.journal.unsettled.get(name).map(|unsettled| &unsettled.target);
        // A half-done change is what the node really has, whatever was installed before it.
        let (version, present_revision) = match (unsettled, installed) {
            (Some(half_done), _) => (&half_done.version, half_done.revision),
            (None, Some(installed)) => (&installed.version, installed.revision),
            (None, None) if wanted.uninstall => return None,
            (None, None) => return Some(self.new_target(wanted, Change::Install, None)),
        };
        if wanted.uninstall {
            // Without a script of its own, a removal uses the one that came with the package.
            let has_script = wanted.stages.get(Stage::Uninstall).is_some();
            return Some(Target {
                version: version.clone(),
                revision: if has_script { self.revision } else { present_revision },
                ..self.new_target(wanted, Change::Uninstall, Some(version))
            });
        }
        let has_same_settings = self
            .local
            .package(present_revision, name)
            .is_some_and(|present| present.env == wanted.env && present.config == wanted.config);
        let awaits_verify =
            self.earlier.is_some_and(|job| job.has_begun() && job.target(name).is_some());
        let (change, previous) = match unsettled {
            Some(half_done) if installed.is_none() || half_done.change == Change::Uninstall => {
                (Change::Install, None)
            }
            _ if *version != wanted.version => (Change::Upgrade, Some(version)),
            Some(half_done) => (half_done.change, half_done.previous.as_ref()),
            None if !has_same_settings => (Change::Configure, Some(version)),
            None if awaits_verify => (Change::Verify, Some(version)),
            None => return None,
        };
        Some(self.new_target(wanted, change, previous))
    }

    fn new_target(&self, wanted: &Package, change: Change, previous: Option<&Version>) -> Target {
        let installed = self.journal.installed.get(&wanted.name);
        let content = if matches!(change, Change::Install | Change::Upgrade) {
            // A rollback reuses the installed files, since the failed node may not reach a registry.
            installed
                .filter(|installed| {
                    let package = self.local.package(installed.revision, &wanted.name);
                    installed.version == wanted.version
                        && package.is_some_and(|package| package.source == wanted.source)
                })
                .and_then(|installed| installed.content)
        } else if let Some(unsettled) = self.journal.unsettled.get(&wanted.name) {
            unsettled.target.content
        } else {
            installed.and_then(|installed| installed.content)
        };
        Target {
            name: wanted.name.clone(),
            version: wanted.version.clone(),
            revision: self.revision,
            change,
            previous: previous.cloned(),
            touched: false,
            interrupted: false,
            content,
            needed: false,
        }
    }

    /// The package with what was fetched for it, and with the stages and interrupt of this change.
    fn effective_package(&self, wanted: &Package, target: &Target) -> Package {
        let name = &wanted.name;
        let revisions = [
            self.journal.installed.get(name).map(|installed| installed.revision),
            self.journal.unsettled.get(name).map(|unsettled| unsettled.target.revision),
        ];
        let present: Vec<_> = revisions
            .into_iter()
            .filter_map(|revision| self.local.package(revision?, name))
            .collect();
        let kind = match target.change {
            Change::Install | Change::Upgrade | Change::Verify => {
                ChangeKind::Version(target.previous.as_ref())
            }
            Change::Configure => ChangeKind::Settings(&present),
            Change::Uninstall => ChangeKind::Removal(wanted.interrupt.as_ref()),
        };
        let package = self.local.package(target.revision, name).unwrap_or(wanted);
        package.for_change(self.local.content(target.content), &kind)
    }

    /// Whether the earlier job has changed the node and still owes a self-test. Only an edit of that
    /// job's own Rollout can waive it.
    fn inherits_self_test(&self) -> bool {
        self.earlier.is_some_and(|job| {
            let is_edited = job.rollout == self.rollout.name && job.revision != self.revision;
            job.has_begun() && job.has_unfinished_self_test() && !is_edited
        })
    }

    /// Whether the earlier job's Rollout declares this package exactly as the new one does.
    fn is_unchanged(&self, name: &Name) -> bool {
        self.earlier
            .is_some_and(|job| self.local.package(job.revision, name) == self.rollout.package(name))
    }

    /// Copies the progress of the earlier job's stages, for packages that have not changed. A stage
    /// that failed under `ifKilled: hold` stays failed: editing another package does not rerun it.
    fn carry_over(&self, tasks: &mut [Task]) {
        let Some(earlier) = self.earlier else { return };
        let is_script = |task: &Task| matches!(task.work, Work::Script { .. });
        for old in earlier.tasks.iter().filter(|old| is_script(old)) {
            let has_run = old.progress == Progress::Complete || old.recheck || old.is_held();
            if !has_run || !old.packages.iter().all(|name| self.is_unchanged(name)) {
                continue;
            }
            let same = tasks.iter_mut().find(|task| {
                is_script(task) && task.stage == old.stage && task.packages == old.packages
            });
            if let Some(task) = same {
                task.recheck = old.recheck;
                task.progress = if old.recheck { Progress::Pending } else { old.progress.clone() };
            }
        }
    }
}
