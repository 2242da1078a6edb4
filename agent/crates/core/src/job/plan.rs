//! Works out the job that takes this node from where it is to what a Rollout asks. Pure.

use std::collections::BTreeSet;

use super::journal::{
    Change, Installed, Job, Journal, LocalState, Progress, Revision, Target, Task, Work,
};
use crate::model::names::Name;
use crate::model::package::change_kind::ChangeKind;
use crate::model::package::{Interrupt, InterruptKind, Package, Stage};
use crate::model::rollout::Rollout;
use crate::model::time::{BootId, Now};

/// The job for `rollout`. If there is a job now, the new one takes over from it: it inherits the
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
    journal.abandon_job(now.wall);

    let mut items: Vec<Item> = Vec::new();
    for package in &rollout.packages {
        let awaits_verify = earlier.is_some_and(|job| {
            job.slot.is_some() && job.targets.iter().any(|target| target.name == package.name)
        });
        let mut target = target(&journal, local, package, revision, awaits_verify);
        let same = earlier
            .filter(|job| is_unchanged(local, job, rollout, &package.name))
            .and_then(|job| job.targets.iter().find(|it| it.name == package.name));
        if let Some((target, same)) = target.as_mut().zip(same) {
            (target.interrupted, target.needed) = (same.interrupted, same.needed);
            target.content = same.content.or(target.content);
        }
        let source = target
            .as_ref()
            .map_or_else(|| package.clone(), |it| resolve(&journal, local, package, it));
        let is_unsettled = journal.unsettled.contains_key(&package.name);
        items.push(Item { declared: package, source, target, is_unsettled });
    }

    let mut tasks: Vec<_> = enquiries(&items).chain(schedule(&items)).collect();
    if let Some(earlier) = earlier {
        carry_over(&mut tasks, earlier, local, rollout);
    }
    let changing = || items.iter().filter(|item| item.change().is_some());
    Job {
        rollout: rollout.name.clone(),
        revision,
        verify: rollout.verify,
        repaired_faults: rollout.repaired_faults.clone(),
        drains: earlier.is_some_and(Job::needs_idle_driver)
            || changing()
                .any(|item| item.declared.drain || item.source.drain || item.interrupt().is_some()),
        targets: items.iter().filter_map(|item| item.target.clone()).collect(),
        tasks,
        slot: earlier.and_then(|job| job.slot.clone()),
        running: None,
        boot: boot.clone(),
        moved: now,
        unasked_boots: 0,
        halt: None,
        forbids_interrupt: false,
    }
}

/// The package as this change runs it.
fn resolve(journal: &Journal, local: &LocalState, wanted: &Package, target: &Target) -> Package {
    let name = &wanted.name;
    let revisions = [
        journal.installed.get(name).map(|it| it.revision),
        journal.unsettled.get(name).map(|it| it.target.revision),
    ];
    let had: Vec<_> = revisions.into_iter().filter_map(|it| local.package(it?, name)).collect();
    let occasion = match target.change {
        Change::Install | Change::Upgrade | Change::Verify => {
            ChangeKind::Version(target.previous.as_ref())
        }
        Change::Configure => ChangeKind::Settings(&had),
        Change::Uninstall => ChangeKind::Removal(wanted.interrupt.as_ref()),
    };
    local
        .package(target.revision, name)
        .unwrap_or(wanted)
        .for_change(local.content(target.content), &occasion)
}

/// What must be found out before anything else is done.
fn enquiries<'a>(items: &'a [Item]) -> impl Iterator<Item = Task> + 'a {
    let lacks_content = |it: &&Item| {
        it.source.source.is_some() && it.target.as_ref().is_some_and(|it| it.content.is_none())
    };
    // An answer means nothing on a node that is half done, or that another package is about to change.
    let may_be_needless = |it: &&Item| {
        it.source.needed.is_some()
            && it.target.as_ref().is_some_and(|it| {
                !it.needed && matches!(it.change, Change::Install | Change::Upgrade)
            })
            && !it.is_unsettled
            && !follows_a_change(it, items)
    };
    let changing = || items.iter().filter(|it| it.change().is_some());
    let fetches =
        changing().filter(lacks_content).map(|it| task(Stage::Prepare, &[it], Work::Fetch));
    fetches.chain(
        changing().filter(may_be_needless).map(|it| task(Stage::Prepare, &[it], Work::Needed)),
    )
}

fn follows_a_change(item: &Item, items: &[Item]) -> bool {
    let (mut rest, mut frontier): (Vec<_>, _) = (items.iter().collect(), vec![item]);
    while let Some(later) = frontier.pop() {
        frontier.extend(rest.extract_if(.., |it| later.waits_for(it)));
        if frontier.iter().any(|it| it.change().is_some()) {
            return true;
        }
    }
    false
}

/// Whether the node is as `rollout` asks, under that Rollout's name, with no job on any of it.
pub fn is_done(local: &LocalState, rollout: &Rollout) -> bool {
    let journal = &local.journal;
    let is_settled = |package: &Package| {
        target(journal, local, package, Revision::default(), false).is_none()
            && journal.installed.get(&package.name).is_none_or(|it| it.rollout == rollout.name)
    };
    rollout.packages.iter().all(is_settled)
        && !journal.job.as_ref().is_some_and(|job| job.concerns(rollout))
}

fn target(
    journal: &Journal,
    local: &LocalState,
    wanted: &Package,
    revision: Revision,
    awaits_verify: bool,
) -> Option<Target> {
    let name = &wanted.name;
    let installed = journal.installed.get(name);
    let unsettled = journal.unsettled.get(name).map(|it| &it.target);
    let present = (unsettled.map(|it| (&it.version, it.revision)))
        .or(installed.map(|it| (&it.version, it.revision)));
    let content = unsettled.map_or(installed.and_then(|it| it.content), |it| it.content);
    // A rollback must not depend on a registry that the failed node may no longer reach.
    let is_wanted = |it: &&Installed| {
        it.version == wanted.version
            && local.package(it.revision, name).is_some_and(|had| had.source == wanted.source)
    };
    let last_good = installed.filter(is_wanted).and_then(|it| it.content);
    let target = |change, previous: Option<&_>| Target {
        content: if matches!(change, Change::Install | Change::Upgrade) {
            last_good
        } else {
            content
        },
        needed: false,
        name: name.clone(),
        version: wanted.version.clone(),
        revision,
        change,
        previous: previous.cloned(),
        touched: false,
        interrupted: false,
    };

    let Some((version, source)) = present else {
        return (!wanted.uninstall).then(|| target(Change::Install, None));
    };
    if wanted.uninstall {
        // Without a script of its own, a removal uses the one that came with the package.
        let revision = wanted.stages.get(Stage::Uninstall).map_or(source, |_| revision);
        let removal = target(Change::Uninstall, Some(version));
        return Some(Target { version: version.clone(), revision, ..removal });
    }
    let same_settings = |had: &Package| had.env == wanted.env && had.config == wanted.config;
    Some(match unsettled {
        Some(half) if installed.is_none() || half.change == Change::Uninstall => {
            target(Change::Install, None)
        }
        _ if *version != wanted.version => target(Change::Upgrade, Some(version)),
        Some(half) => target(half.change, half.previous.as_ref()),
        None if !local.package(source, name).is_some_and(same_settings) => {
            target(Change::Configure, Some(version))
        }
        None if awaits_verify => target(Change::Verify, Some(version)),
        None => return None,
    })
}

/// A package of the Rollout. One with no target still orders the packages around it.
struct Item<'a> {
    declared: &'a Package,
    /// As this change runs it.
    source: Package,
    target: Option<Target>,
    is_unsettled: bool,
}

impl Item<'_> {
    fn name(&self) -> &Name {
        &self.declared.name
    }

    fn change(&self) -> Option<Change> {
        self.target.as_ref().map(|it| it.change).filter(|change| *change != Change::Verify)
    }

    fn interrupt(&self) -> Option<&Interrupt> {
        let is_due =
            self.change().is_some() && self.target.as_ref().is_some_and(|it| !it.interrupted);
        self.source.interrupt.as_ref().filter(|_| is_due)
    }

    fn reboots(&self) -> bool {
        self.interrupt().is_some_and(|it| it.kind == InterruptKind::Reboot)
    }

    /// Removal goes the other way: what depends on a package is taken off first.
    fn waits_for(&self, other: &Self) -> bool {
        match (self.declared.uninstall, other.declared.uninstall) {
            (false, false) => self.declared.depends_on.contains(other.name()),
            (true, true) => other.declared.depends_on.contains(self.name()),
            _ => false,
        }
    }

    fn stages(&self) -> &'static [Stage] {
        use Stage::{Apply, Config, PostInterrupt, Prepare, Uninstall, Upgrade};
        match self.change() {
            Some(Change::Upgrade) if self.source.stages.get(Upgrade).is_some() => {
                &[Prepare, Upgrade, Config, PostInterrupt]
            }
            Some(Change::Install | Change::Upgrade) => &[Prepare, Apply, Config, PostInterrupt],
            Some(Change::Configure) => &[Config, PostInterrupt],
            Some(Change::Uninstall) => &[Uninstall],
            Some(Change::Verify) | None => &[],
        }
    }

    fn scripts(&self, when: fn(Stage) -> bool) -> impl Iterator<Item = Task> {
        self.stages().iter().filter(move |stage| when(**stage)).filter_map(|&stage| {
            let has_check = self.source.stages.get(stage)?.check.is_some();
            Some(task(stage, &[self], Work::Script { has_check, if_killed: self.source.if_killed }))
        })
    }
}

fn task(stage: Stage, items: &[&Item], work: Work) -> Task {
    Task {
        stage,
        packages: items.iter().map(|item| item.name().clone()).collect(),
        work,
        attempts: items.iter().map(|item| item.source.attempts()).max().unwrap_or(1),
        progress: Progress::Pending,
        tries: 0,
        kills: 0,
        recheck: false,
    }
}

/// Runs all that can run, and interrupts only when nothing else can, so that interrupts are shared.
fn schedule(items: &[Item]) -> Vec<Task> {
    let before_interrupt = |stage| !matches!(stage, Stage::Prepare | Stage::PostInterrupt);
    let after_interrupt = |stage| stage == Stage::PostInterrupt;
    let (mut prepares, mut tasks) = (Vec::new(), Vec::new());
    let mut waiting: Vec<&Item> = items.iter().collect();
    // What goes may be in the way of what comes.
    waiting.sort_by_key(|item| !item.declared.uninstall);
    let mut at_interrupt: Vec<&Item> = Vec::new();
    loop {
        let is_free =
            |item: &&Item| !waiting.iter().chain(&at_interrupt).any(|it| item.waits_for(it));
        if let Some(index) = waiting.iter().position(is_free) {
            let item = waiting.remove(index);
            prepares.extend(item.scripts(|stage| stage == Stage::Prepare));
            tasks.extend(item.scripts(before_interrupt));
            match item.interrupt() {
                Some(_) => at_interrupt.push(item),
                None => tasks.extend(item.scripts(after_interrupt)),
            }
        } else if at_interrupt.is_empty() {
            break;
        } else {
            let group = next_to_interrupt(&mut at_interrupt, &waiting);
            tasks.push(task(Stage::Interrupt, &group, interrupt_work(&group)));
            tasks.extend(group.iter().flat_map(|item| item.scripts(after_interrupt)));
        }
    }
    let targeted: Vec<_> = items.iter().filter(|item| item.target.is_some()).collect();
    prepares
        .into_iter()
        .chain(tasks)
        .chain([task(Stage::Verify, &targeted, Work::Verify)])
        .collect()
}

/// All of them, unless restarting some services first lets a later reboot join the one that is due.
fn next_to_interrupt<'a>(due: &mut Vec<&'a Item<'a>>, waiting: &[&Item]) -> Vec<&'a Item<'a>> {
    if due.iter().any(|item| item.reboots()) {
        let early = |item: &mut &Item| !item.reboots() && holds_up_a_reboot(item, waiting);
        let restarts: Vec<_> = due.extract_if(.., early).collect();
        if !restarts.is_empty() {
            return restarts;
        }
    }
    std::mem::take(due)
}

fn holds_up_a_reboot(item: &Item, waiting: &[&Item]) -> bool {
    let (mut rest, mut frontier) = (waiting.to_vec(), vec![item]);
    while let Some(needed) = frontier.pop() {
        frontier.extend(rest.extract_if(.., |it| it.waits_for(needed)));
        if frontier.iter().any(|it| it.reboots()) {
            return true;
        }
    }
    false
}

fn interrupt_work(group: &[&Item]) -> Work {
    let restarts = group.iter().filter_map(|item| item.interrupt());
    let services: BTreeSet<_> = restarts.flat_map(|it| it.services.iter().cloned()).collect();
    match group.iter().map(|item| item.source.timeout()).max() {
        Some(timeout) if !group.iter().any(|item| item.reboots()) => {
            Work::Restart { services, timeout }
        }
        _ => Work::Reboot,
    }
}

fn is_unchanged(local: &LocalState, earlier: &Job, rollout: &Rollout, name: &Name) -> bool {
    local.package(earlier.revision, name) == rollout.package(name)
}

/// A held stage stays held: an edit to some other package does not ask for it to be repeated.
fn carry_over(tasks: &mut [Task], earlier: &Job, local: &LocalState, rollout: &Rollout) {
    let scripts = earlier.tasks.iter().filter(|it| matches!(it.work, Work::Script { .. }));
    for old in scripts.filter(|it| it.progress == Progress::Complete || it.recheck || it.is_held())
    {
        let same = |task: &&mut Task| {
            task.stage == old.stage
                && task.packages == old.packages
                && matches!(task.work, Work::Script { .. })
        };
        if let Some(task) = tasks.iter_mut().find(same)
            && task.packages.iter().all(|name| is_unchanged(local, earlier, rollout, name))
        {
            // One that awaits its recheck has run, and must not be taken for one that has not.
            task.recheck = old.recheck;
            task.progress = if old.recheck { Progress::Pending } else { old.progress.clone() };
        }
    }
}
