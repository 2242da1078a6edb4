//! Puts the stages of a job's packages in order, with as few interrupts as their dependencies allow.

use std::collections::BTreeSet;

use super::journal::{Change, Progress, Target, Task, Work};
use crate::model::package::{Interrupt, InterruptKind, Package, Stage};

/// One package of the Rollout. A package with no target still orders the packages around it.
pub struct PlannedPackage<'a> {
    pub declared: &'a Package,
    /// With what was fetched for it, and with the stages and interrupt of this change.
    pub effective: Package,
    pub target: Option<Target>,
    pub is_unsettled: bool,
}

/// All the tasks of a job: fetches, `needed` checks, every `prepare`, the changes, and `verify`.
pub fn in_order(packages: &[PlannedPackage], has_self_test: bool) -> Vec<Task> {
    let mut tasks = Vec::new();
    for package in packages.iter().filter(|package| package.needs_fetch()) {
        tasks.push(task(Stage::Prepare, &[package], Work::Fetch));
    }
    for package in packages.iter().filter(|package| may_ask_if_needed(package, packages)) {
        tasks.push(task(Stage::Prepare, &[package], Work::Needed));
    }
    tasks.extend(stages_in_order(packages));
    let targeted: Vec<_> = packages.iter().filter(|package| package.target.is_some()).collect();
    let verify = task(Stage::Verify, &targeted, Work::Verify);
    if has_self_test {
        // One attempt, or a GPU that fails now and then would be tested until it passed.
        let self_test = Task { work: Work::SelfTest, attempts: 1, ..verify.clone() };
        tasks.extend([verify.clone(), self_test]);
    }
    tasks.push(verify);
    tasks
}

/// Ends `prepare` by reading the secrets that later stages need, so that no node is drained for a job
/// that would then wait for one.
pub fn add_secret_checks(tasks: &mut Vec<Task>, packages: &[PlannedPackage]) {
    let has_script_left = |package: &PlannedPackage| {
        tasks.iter().any(|task| {
            matches!(task.work, Work::Script { .. })
                && task.stage != Stage::Prepare
                && task.progress != Progress::Complete
                && task.packages.contains(&package.declared.name)
        })
    };
    let checks: Vec<_> = (packages.iter())
        .filter(|package| package.has_secrets() && has_script_left(package))
        .map(|package| task(Stage::Prepare, &[package], Work::Secrets))
        .collect();
    let prepares = tasks.iter().take_while(|task| task.stage == Stage::Prepare).count();
    tasks.splice(prepares..prepares, checks);
}

impl PlannedPackage<'_> {
    pub fn needs_drain(&self) -> bool {
        self.change().is_some()
            && (self.declared.drain || self.effective.drain || self.interrupt().is_some())
    }

    /// `None` if no stage of the package is to run.
    fn change(&self) -> Option<Change> {
        self.target.as_ref().map(|target| target.change).filter(|change| *change != Change::Verify)
    }

    fn has_secrets(&self) -> bool {
        !self.declared.secret_env.is_empty() || !self.effective.secret_env.is_empty()
    }

    fn needs_fetch(&self) -> bool {
        self.change().is_some()
            && self.effective.source.is_some()
            && self.target.as_ref().is_some_and(|target| target.content.is_none())
    }

    /// The interrupt that is still to be made for this package.
    fn interrupt(&self) -> Option<&Interrupt> {
        if self.change().is_none() || self.target.as_ref()?.interrupted {
            return None;
        }
        self.effective.interrupt.as_ref()
    }

    fn reboots(&self) -> bool {
        self.interrupt().is_some_and(|interrupt| interrupt.kind == InterruptKind::Reboot)
    }

    /// Removal reverses the order: what depends on a package is removed first.
    fn waits_for(&self, other: &Self) -> bool {
        match (self.declared.uninstall, other.declared.uninstall) {
            (false, false) => self.declared.depends_on.contains(&other.declared.name),
            (true, true) => other.declared.depends_on.contains(&self.declared.name),
            _ => false,
        }
    }

    fn stages(&self) -> &'static [Stage] {
        use Stage::{Apply, Config, PostInterrupt, Prepare, Uninstall, Upgrade};
        match self.change() {
            Some(Change::Upgrade) if self.effective.stages.get(Upgrade).is_some() => {
                &[Prepare, Upgrade, Config, PostInterrupt]
            }
            Some(Change::Install | Change::Upgrade) => &[Prepare, Apply, Config, PostInterrupt],
            Some(Change::Configure) => &[Config, PostInterrupt],
            Some(Change::Uninstall) => &[Uninstall],
            Some(Change::Verify) | None => &[],
        }
    }

    /// A task for each of its stages that has a script and that `is_wanted` picks.
    fn scripts(&self, is_wanted: fn(Stage) -> bool) -> impl Iterator<Item = Task> {
        self.stages().iter().filter(move |stage| is_wanted(**stage)).filter_map(|&stage| {
            let has_check = self.effective.stages.get(stage)?.check.is_some();
            let work = Work::Script { has_check, if_killed: self.effective.if_killed };
            Some(task(stage, &[self], work))
        })
    }
}

fn task(stage: Stage, packages: &[&PlannedPackage], work: Work) -> Task {
    let names = packages.iter().map(|package| package.declared.name.clone()).collect();
    let attempts = packages.iter().map(|package| package.effective.attempts()).max();
    Task::new(stage, names, work, attempts.unwrap_or(1))
}

/// The answer of a `needed` check means nothing on a node where the package is half done, or where
/// a package that it depends on is about to change.
fn may_ask_if_needed(package: &PlannedPackage, all: &[PlannedPackage]) -> bool {
    let is_unasked_install = package.target.as_ref().is_some_and(|target| {
        !target.needed && matches!(target.change, Change::Install | Change::Upgrade)
    });
    package.effective.needed.is_some()
        && is_unasked_install
        && !package.is_unsettled
        && !reachable(package, all.iter().collect(), PlannedPackage::waits_for)
            .iter()
            .any(|dependency| dependency.change().is_some())
}

/// Those of `candidates` that `start` leads to, in one step or several.
fn reachable<'a, 'p>(
    start: &'a PlannedPackage<'p>,
    mut candidates: Vec<&'a PlannedPackage<'p>>,
    leads_to: impl Fn(&PlannedPackage<'p>, &PlannedPackage<'p>) -> bool,
) -> Vec<&'a PlannedPackage<'p>> {
    let (mut found, mut frontier) = (Vec::new(), vec![start]);
    while let Some(from) = frontier.pop() {
        for next in candidates.extract_if(.., |to| leads_to(from, to)) {
            found.push(next);
            frontier.push(next);
        }
    }
    found
}

/// Runs every package as far as it can go, and interrupts only when nothing else can run, so that
/// packages share an interrupt. Every `prepare` goes first, since it needs no slot.
fn stages_in_order(packages: &[PlannedPackage]) -> Vec<Task> {
    let before_interrupt = |stage| !matches!(stage, Stage::Prepare | Stage::PostInterrupt);
    let after_interrupt = |stage| stage == Stage::PostInterrupt;
    let (mut prepares, mut changes) = (Vec::new(), Vec::new());
    let mut waiting: Vec<_> = packages.iter().collect();
    // Removals go first, because an old package may be in the way of a new one.
    waiting.sort_by_key(|package| !package.declared.uninstall);
    let mut at_interrupt: Vec<&PlannedPackage> = Vec::new();
    loop {
        let can_start = |package: &&PlannedPackage| {
            !waiting.iter().chain(&at_interrupt).any(|other| package.waits_for(other))
        };
        if let Some(index) = waiting.iter().position(can_start) {
            let package = waiting.remove(index);
            prepares.extend(package.scripts(|stage| stage == Stage::Prepare));
            changes.extend(package.scripts(before_interrupt));
            match package.interrupt() {
                Some(_) => at_interrupt.push(package),
                None => changes.extend(package.scripts(after_interrupt)),
            }
        } else if at_interrupt.is_empty() {
            prepares.append(&mut changes);
            return prepares;
        } else {
            let group = next_to_interrupt(&mut at_interrupt, &waiting);
            changes.push(task(Stage::Interrupt, &group, interrupt_work(&group)));
            changes.extend(group.iter().flat_map(|package| package.scripts(after_interrupt)));
        }
    }
}

/// Takes from `due` the packages that share the next interrupt. That is all of them, unless
/// restarting some services first would let a later package join a reboot that is due anyway.
fn next_to_interrupt<'a, 'p>(
    due: &mut Vec<&'a PlannedPackage<'p>>,
    waiting: &[&'a PlannedPackage<'p>],
) -> Vec<&'a PlannedPackage<'p>> {
    if due.iter().any(|package| package.reboots()) {
        let holds_up_a_reboot = |package: &mut &'a PlannedPackage<'p>| {
            let dependents = reachable(package, waiting.to_vec(), |from, to| to.waits_for(from));
            !package.reboots() && dependents.iter().any(|dependent| dependent.reboots())
        };
        let restarts: Vec<_> = due.extract_if(.., holds_up_a_reboot).collect();
        if !restarts.is_empty() {
            return restarts;
        }
    }
    std::mem::take(due)
}

/// One reboot if any package of the group needs it, and otherwise one restart of all their services.
fn interrupt_work(group: &[&PlannedPackage]) -> Work {
    let interrupts = group.iter().filter_map(|package| package.interrupt());
    let services: BTreeSet<_> =
        interrupts.flat_map(|interrupt| interrupt.services.clone()).collect();
    match group.iter().map(|package| package.effective.timeout()).max() {
        Some(timeout) if !group.iter().any(|package| package.reboots()) => {
            Work::Restart { services, timeout }
        }
        _ => Work::Reboot,
    }
}
