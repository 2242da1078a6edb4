//! The hosts, the API server and the controllers, and the commands that an operator can give them.

use jiff::Timestamp;
use nodekeeper_core::job::commands::{self, CommandError};
use nodekeeper_core::job::journal::{Job, Journal};
use nodekeeper_core::job::transition::Transition;
use nodekeeper_core::model::author::Author;
use nodekeeper_core::model::ledger::{self, Ledger};
use nodekeeper_core::model::package::Package;
use nodekeeper_core::model::quarantine::{Decisions, Source};
use nodekeeper_core::model::revision::Promotion;
use nodekeeper_core::model::self_test::SelfTestRequest;
use nodekeeper_core::planner::fleet::Fleet;
use nodekeeper_core::planner::protocol::edits::{self, EditError};
use nodekeeper_core::planner::steering::{self, Rollback};
use nodekeeper_core::planner::validated::ValidRollout;

use crate::api::Api;
use crate::cache::Cache;
use crate::controller::Controller;
use crate::engine::{Agent, SETTINGS};
use crate::event::{Event, HostName, Trace};
use crate::host::Host;
use crate::link;
use crate::manifests::{FleetLimits, Manifest, RolloutName};
use crate::power_tasks::PowerConfig;
use crate::scenario::Place;
use crate::time::{Seconds, moment, on_clock};

pub struct World<'t> {
    pub now: Seconds,
    pub api: Api,
    pub backup: Api,
    pub hosts: Vec<Host>,
    pub controllers: Vec<Controller>,
    /// `None` if the fleet has no Budget.
    pub limits: Option<FleetLimits>,
    pub power: Option<PowerConfig>,
    /// What a Rollout was before the latest `agent fleet rollback`, as git still has it.
    pub withdrawn: Option<Manifest>,
    pub trace: &'t mut Trace,
}

impl World<'_> {
    pub fn host(&self, name: &str) -> &Host {
        self.hosts.iter().find(|host| host.name() == name).unwrap()
    }

    pub fn host_mut(&mut self, name: &str) -> &mut Host {
        self.hosts.iter_mut().find(|host| host.name() == name).unwrap()
    }

    /// The cluster as an `agent fleet` command lists it.
    pub fn fleet(&self) -> Fleet {
        Fleet { now: moment(self.now), ..Cache::listed(&self.api).fleet }
    }

    pub fn apply(&mut self, manifest: Manifest) {
        self.api.apply(manifest);
        self.trace.events.push(Event::Answered);
    }

    pub fn edit(&mut self, name: RolloutName, edit: impl FnOnce(&mut Manifest)) {
        if let Some(mut manifest) = self.api.manifest(name) {
            edit(&mut manifest);
            self.apply(manifest);
        }
    }

    /// Says whether the command was accepted.
    pub fn edit_ledger(&mut self, edit: impl FnOnce(&Fleet) -> Result<Ledger, EditError>) -> bool {
        edit(&self.fleet()).map(|ledger| self.api.ledgers.put(ledger::NAME, ledger)).is_ok()
    }

    /// `agent fleet promote`
    pub fn promote(&mut self, name: RolloutName, is_forced: bool) {
        let fleet = self.fleet();
        let Ok(rollout) = steering::promotable(&fleet, name.into(), is_forced) else { return };
        let Some(recorded) = rollout.history().record_of(rollout.revision()) else {
            return self.promote_in_git(name);
        };
        let record = self.api.rollouts.get(name.into()).unwrap().revision_name(recorded.number);
        self.api
            .revisions
            .edit(&record, |stored| stored.record.revision.promotion = Promotion::Given);
        self.trace.events.push(Event::Promoted { rollout: name });
    }

    /// Sets the annotation to the id of the Rollout's revision.
    pub fn promote_in_git(&mut self, name: RolloutName) {
        let Some(id) = self.fleet().rollout(name.into()).map(|rollout| rollout.revision().id())
        else {
            return;
        };
        self.api.rollouts.edit(name.into(), |stored| stored.promoted = Some(id));
        self.trace.events.push(Event::Promoted { rollout: name });
    }

    /// `agent fleet rollback`. Says whether it changed the packages.
    pub fn roll_back(&mut self, name: RolloutName) -> bool {
        let Some(stored) = self.api.rollouts.get(name.into()) else { return false };
        let (fleet, history) = (self.fleet(), stored.history(self.api.revisions.objects()));
        let current = fleet.rollout(name.into()).map(ValidRollout::revision);
        let Ok(rollback) = Rollback::plan(name.into(), &history, current, None) else {
            return false;
        };
        let mut manifest = Manifest { is_paused: false, ..stored.manifest };
        if rollback.changes_packages() {
            let target = self.api.revisions.get(&stored.revision_name(rollback.target.number));
            let packages: Vec<Package> =
                serde_json::from_str(&target.unwrap().record.packages).unwrap();
            let package = packages.last().unwrap();
            manifest.version = package.version.parse().unwrap();
            manifest.timeout_minutes = (package.timeout().get().as_secs() / 60).try_into().unwrap();
            self.withdrawn = Some(stored.manifest);
        }
        self.apply(manifest);
        rollback.changes_packages()
    }

    /// `agent fleet retry`
    pub fn retry(&mut self, host: HostName) {
        for retry in edits::retries(&self.fleet(), host) {
            self.api.states.edit(retry.node, |state| state.spec.retry = Some(retry.number));
            self.trace.events.push(Event::Answered);
        }
    }

    /// `agent fleet abandon`
    pub fn abandon(&mut self, host: HostName) {
        if let Ok(number) = edits::abandon(&self.fleet(), host) {
            self.api.states.edit(host, |state| state.spec.abandon = Some(number));
            self.trace.events.push(Event::Answered);
        }
    }

    /// `agent fleet set-aside`
    pub fn set_aside(&mut self, host: HostName) {
        if self.edit_ledger(|fleet| Ok(edits::set_aside(fleet, host)?.0)) {
            self.trace.events.push(Event::SetAsideByOperator { host });
        }
    }

    /// `agent fleet return-to-service`
    pub fn return_to_service(&mut self, host: HostName) {
        if self.edit_ledger(|fleet| edits::return_to_service(fleet, host)) {
            self.trace.events.push(Event::ReturnedByOperator { host });
        }
    }

    /// The host, with the trace beside it.
    pub fn log_in(&mut self, name: HostName) -> (&mut Host, &mut Trace) {
        (self.hosts.iter_mut().find(|host| host.name() == name).unwrap(), self.trace)
    }

    /// `agent reboot`
    pub fn reboot(&mut self, name: HostName) {
        let now = self.now;
        let (host, trace) = self.log_in(name);
        let reason = Some("an operator asked".into());
        if host.command(now, trace, |journal| commands::reboot(journal, reason, &SETTINGS)) {
            trace.events.push(Event::RebootAsked { host: name });
        }
    }

    /// `agent accept`, on a node that has both of its GPUs.
    pub fn accept(&mut self, name: HostName) {
        let now = self.now;
        let (host, trace) = self.log_in(name);
        let Some(agent) = host.agent.as_mut().filter(|_| host.machine.has_both_gpus) else {
            return;
        };
        host.machine.xids.clear();
        host.machine.gpus.record.accept(|_| true);
        trace.events.push(Event::AcceptedOrAborted { host: name });
        agent.probe(now, &host.machine);
        let time = host.machine.clocks(now).wall;
        if let Some(release) = commands::accept(host.journal(), operator(), time)
            && host.command(now, trace, |_| Ok(release))
        {
            trace
                .events
                .push(Event::ReleasedByOperator { host: name, sources: &[Source::Automatic] });
        }
        host.command(now, trace, commands::accept_losses);
    }

    /// `agent selftest --drain` or `agent fleet selftest`
    pub fn ask_for_self_test(&mut self, name: HostName, place: Place) {
        match place {
            Place::Node => {
                self.decide_on_node(name, |journal, _| {
                    commands::self_test(journal, operator(), &SETTINGS)
                });
            }
            Place::Cluster => {
                let Ok(request) = edits::self_test(&self.fleet(), name, operator()) else { return };
                self.api.states.edit(name, |state| {
                    let new_node = state.spec.self_test.as_ref().is_some_and(|old| old.new_node);
                    state.spec.self_test =
                        Some(SelfTestRequest { new_node, ..request.clone() }.into());
                });
            }
        }
    }

    /// `agent selftest`, which takes no time here.
    pub fn run_self_test(&mut self, name: HostName) {
        let host = self.host(name);
        if host.journal().job.as_ref().is_none_or(Job::is_at_rest) {
            let run = host.machine.self_test(self.now).into();
            self.decide_on_node(name, |_, _| Ok(Transition::RecordSelfTest(run)));
        }
    }

    /// `agent quarantine` or `agent fleet quarantine`
    pub fn quarantine(&mut self, name: HostName, place: Place) {
        let decisions = match place {
            Place::Node => self.decide_on_node(name, |journal, time| {
                Ok(commands::quarantine(journal, operator(), time))
            }),
            Place::Cluster => {
                self.decide_in_cluster(name, |fleet| edits::quarantine(fleet, name, operator()))
            }
        };
        if let Some(decision) = decisions.and_then(|decisions| decisions.operator) {
            let source = Source::Operator;
            self.trace.events.push(Event::Quarantined { host: name, source, decision });
        }
    }

    /// `agent release` or `agent fleet release`
    pub fn release(&mut self, name: HostName, place: Place, is_forced: bool) {
        let decisions = match place {
            Place::Node => {
                let agent = self.host(name).agent.as_ref().filter(|_| !is_forced);
                let fault = agent.and_then(Agent::fatal_finding).cloned();
                self.decide_on_node(name, |journal, time| {
                    commands::release(journal, fault.as_ref(), &operator(), time)
                })
            }
            Place::Cluster => self.decide_in_cluster(name, |fleet| {
                edits::release(fleet, name, &operator(), is_forced)
            }),
        };
        if decisions.is_some() {
            self.trace.events.push(Event::ReleasedByOperator { host: name, sources: &Source::ALL });
        }
    }

    /// `None` if the command was not accepted.
    fn decide_on_node(
        &mut self,
        name: HostName,
        decide: impl FnOnce(&Journal, Timestamp) -> Result<Transition, CommandError>,
    ) -> Option<Decisions> {
        let now = self.now;
        let (host, trace) = self.log_in(name);
        let time = on_clock(now, host.machine.clock_skew).0;
        let is_accepted = host.command(now, trace, |journal| decide(journal, time));
        is_accepted.then(|| host.journal().quarantine.decisions.clone())
    }

    /// `None` if the command was not accepted.
    fn decide_in_cluster(
        &mut self,
        name: HostName,
        decide: impl FnOnce(&Fleet) -> Result<Decisions, EditError>,
    ) -> Option<Decisions> {
        let decisions = decide(&self.fleet()).ok()?;
        link::live_state(self.now, name, &mut self.api);
        self.api.states.edit(name, |state| state.spec.quarantine = decisions.clone());
        Some(decisions)
    }
}

fn operator() -> Author {
    Author { by: "an operator".into(), note: Some("a test".into()) }
}
