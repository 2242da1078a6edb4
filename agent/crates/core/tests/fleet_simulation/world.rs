//! The hosts, the API server and the controllers, and the commands that an operator can give them.

use nodekeeper_core::job::commands;
use nodekeeper_core::model::ledger::{self, Ledger};
use nodekeeper_core::planner::fleet::Fleet;
use nodekeeper_core::planner::protocol::edits::{self, EditError};

use crate::api::Api;
use crate::cache::Cache;
use crate::controller::Controller;
use crate::engine::SETTINGS;
use crate::event::{Event, HostName, Trace};
use crate::host::Host;
use crate::manifests::{FleetLimits, Manifest, RolloutName};
use crate::time::{Seconds, moment};

pub struct World<'t> {
    pub now: Seconds,
    pub api: Api,
    pub backup: Api,
    pub hosts: Vec<Host>,
    pub controllers: Vec<Controller>,
    /// `None` if the fleet has no Budget.
    pub limits: Option<FleetLimits>,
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
        host.command(now, trace, |journal, boot| {
            commands::reboot(journal, Some("an operator asked".into()), boot, &SETTINGS)
        });
    }

    /// `agent accept`, on a node that has both of its GPUs.
    pub fn accept(&mut self, name: HostName) {
        let now = self.now;
        let (host, trace) = self.log_in(name);
        if host.agent.is_some() && host.machine.has_both_gpus {
            host.machine.xids.clear();
            host.command(now, trace, |journal, _| commands::accept_losses(journal));
        }
    }
}
