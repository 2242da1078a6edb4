//! Asks each installed package's `needed` check, now and then, whether the node is still as it wants.

use std::collections::BTreeMap;
use std::time::Duration;

use nodekeeper_core::job::journal::LocalState;
use nodekeeper_core::job::observation::{Discovery, Observation};
use nodekeeper_core::model::check::Check;
use nodekeeper_core::model::finding::{Action, Finding};
use nodekeeper_core::model::names::Name;
use nodekeeper_core::model::time::Uptime;

use crate::host::clock;
use crate::step::Step;
use crate::step::launch::Prepared;
use crate::step::orders::Context;

/// Findings do not outlast the daemon, and a boot is when most drift happens.
const FIRST_ROUND_WITHIN: Duration = Duration::from_mins(1);

pub struct Drift {
    due: Uptime,
    /// What is left of this round. The last is running, if `is_asking`.
    round: Vec<Name>,
    is_asking: bool,
    findings: BTreeMap<Name, Finding>,
}

impl Drift {
    pub fn new(context: &Context) -> Self {
        let due = clock::uptime() + context.settings.drift_interval.get().min(FIRST_ROUND_WITHIN);
        Self { due, round: Vec::new(), is_asking: false, findings: BTreeMap::new() }
    }

    pub fn findings(&self) -> Vec<Finding> {
        self.findings.values().cloned().collect()
    }

    /// A job comes first, and makes old answers about its packages void.
    pub fn give_way(&mut self, context: &Context, local: &LocalState) {
        Step::of_drift(&context.state_dir).stop();
        self.is_asking = false;
        self.round.clear();
        let targets = local.journal.job.iter().flat_map(|job| &job.targets);
        targets.for_each(|it| drop(self.findings.remove(&it.name)));
    }

    /// Returns how long there is nothing to do, unless `ended` is called first.
    pub fn turn(
        &mut self,
        context: &Context,
        local: &LocalState,
        ended: impl FnOnce() + Send + 'static,
    ) -> Duration {
        const WHILE_RUNNING: Duration = Duration::from_secs(5);
        let asks =
            |name: &&Name| local.installed_package(name).is_some_and(|it| it.needed.is_some());
        self.findings.retain(|name, _| asks(&name));
        if !context.settings.enabled {
            return Duration::MAX;
        }
        if self.round.is_empty() && self.due <= clock::uptime() {
            self.round = local.journal.installed.keys().filter(asks).cloned().collect();
            self.due = clock::uptime() + context.settings.drift_interval.get();
        }
        if self.round.is_empty() {
            return self.due.since(clock::uptime());
        }
        let seen = Step::of_drift(&context.state_dir).observe();
        if matches!(seen, Ok(Observation::Running)) {
            return WHILE_RUNNING;
        }
        if std::mem::take(&mut self.is_asking) {
            self.conclude(match seen {
                Ok(Observation::Found(Discovery::Needed(false))) => None,
                Ok(Observation::Found(_)) => {
                    Some("the node is no longer as this package wants it".into())
                }
                Ok(Observation::Failed(fault)) => Some(fault.detail),
                _ => Some("its `needed` check left no answer".into()),
            });
            return Duration::ZERO;
        }
        let start =
            |name| Ok(Prepared::for_drift(context, local, name)?.launch(&context.host, ended)?);
        match self.round.last().map_or(anyhow::Ok(()), start) {
            Ok(()) => self.is_asking = true,
            Err(error) => self.conclude(Some(format!("its `needed` check cannot run: {error:#}"))),
        }
        WHILE_RUNNING
    }

    fn conclude(&mut self, trouble: Option<String>) {
        let Some(name) = self.round.pop() else { return };
        self.findings.remove(&name);
        self.findings.extend(trouble.map(|it| {
            (name.clone(), Finding::warning(Check::PackageDrift, Action::None, it).on(name))
        }));
    }
}
