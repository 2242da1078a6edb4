//! Runs each installed package's `needed` check now and then, to find out whether the node has
//! drifted from what the package wants.

use std::collections::BTreeMap;
use std::time::Duration;

use nodekeeper_core::job::journal::LocalState;
use nodekeeper_core::job::observation::{Discovery, Observation};
use nodekeeper_core::job::secrets::{ReadError, Unreadable};
use nodekeeper_core::model::check::Check;
use nodekeeper_core::model::finding::{Action, Finding};
use nodekeeper_core::model::names::Name;
use nodekeeper_core::model::time::Uptime;

use super::secret_reader::{Reading, SecretReader};
use crate::context::Context;
use crate::host::clock;
use crate::step::Step;
use crate::step::launch::Prepared;

/// The first round comes early, because findings are not stored and most drift happens at a boot.
const FIRST_ROUND_WITHIN: Duration = Duration::from_mins(1);
const POLL_WHILE_RUNNING: Duration = Duration::from_secs(5);

pub struct Drift {
    next_round: Uptime,
    /// The packages that this round has still to check, from last to first.
    remaining: Vec<Name>,
    /// The check of the last package in `remaining` has been launched.
    is_checking: bool,
    findings: BTreeMap<Name, Finding>,
}

impl Drift {
    pub fn new(context: &Context) -> Self {
        let next_round =
            clock::uptime() + context.settings.drift_interval.get().min(FIRST_ROUND_WITHIN);
        Self { next_round, remaining: Vec::new(), is_checking: false, findings: BTreeMap::new() }
    }

    pub fn findings(&self) -> Vec<Finding> {
        self.findings.values().cloned().collect()
    }

    /// Ends the round, and forgets the findings about packages that the job is changing.
    pub fn yield_to_job(&mut self, context: &Context, local: &LocalState) {
        Step::of_drift(&context.state_dir).stop();
        self.is_checking = false;
        self.remaining.clear();
        if let Some(job) = &local.journal.job {
            self.findings.retain(|name, _| job.target(name).is_none());
        }
    }

    /// Does what is due, and returns how long there is nothing to do. `ended` is called when a check
    /// that this launches has ended.
    pub fn turn(
        &mut self,
        context: &Context,
        local: &LocalState,
        secrets: &mut SecretReader,
        ended: impl FnOnce() + Send + 'static,
    ) -> Duration {
        let has_check = |name: &Name| {
            local.installed_package(name).is_some_and(|package| package.needed.is_some())
        };
        self.findings.retain(|name, _| has_check(name));
        if !context.settings.enabled {
            return Duration::MAX;
        }
        if self.remaining.is_empty() && self.next_round <= clock::uptime() {
            self.remaining =
                local.journal.installed.keys().filter(|name| has_check(name)).cloned().collect();
            self.next_round = clock::uptime() + context.settings.drift_interval.get();
        }
        let Some(name) = self.remaining.last() else {
            return self.next_round.since(clock::uptime());
        };
        let observation = Step::of_drift(&context.state_dir).observe();
        if matches!(observation, Ok(Observation::Running)) {
            return POLL_WHILE_RUNNING;
        }
        if std::mem::take(&mut self.is_checking) {
            self.finish_check(match observation {
                Ok(Observation::Found(Discovery::Needed(false))) => None,
                Ok(Observation::Found(_)) => {
                    Some("the node is no longer as this package wants it".into())
                }
                Ok(Observation::Failed(failure)) => Some(failure.detail),
                _ => Some("its `needed` check left no answer".into()),
            });
            return Duration::ZERO;
        }
        let variables = local.installed_package(name).map(|package| package.secret_env);
        let launched = match secrets.read(&variables.unwrap_or_default()) {
            Reading::Pending => return POLL_WHILE_RUNNING,
            Reading::Read(values) => Prepared::for_drift(context, local, name)
                .and_then(|step| Ok(step.launch(&context.host, &values, ended)?)),
            // An outage says nothing about the package, so its finding stays as it is.
            Reading::Failed {
                unreadable: Unreadable { error: ReadError::Outage(_), .. }, ..
            } => {
                self.remaining.pop();
                secrets.forget();
                return Duration::ZERO;
            }
            Reading::Failed { unreadable, .. } => Err(unreadable.error.into()),
        };
        secrets.forget();
        match launched {
            Ok(()) => self.is_checking = true,
            Err(error) => {
                self.finish_check(Some(format!("its `needed` check cannot run: {error:#}")));
            }
        }
        POLL_WHILE_RUNNING
    }

    fn finish_check(&mut self, warning: Option<String>) {
        let Some(name) = self.remaining.pop() else { return };
        self.findings.remove(&name);
        if let Some(message) = warning {
            let finding = Finding::warning(Check::PackageDrift, Action::None, message).on(&name);
            self.findings.insert(name, finding);
        }
    }
}
