//! A machine with its kubelet and its agent.

use fastrand::Rng;
use nodekeeper_core::job::commands::CommandError;
use nodekeeper_core::job::journal::Journal;
use nodekeeper_core::job::transition::Transition;

use crate::api::Api;
use crate::bmc::Bmc;
use crate::driver_upgrade::GpuOperator;
use crate::engine::Agent;
use crate::event::{HostName, Trace};
use crate::gpus::SelfTestConfig;
use crate::kubelet::Kubelet;
use crate::machine::Machine;
use crate::time::Seconds;

pub struct Host {
    pub machine: Machine,
    pub bmc: Bmc,
    pub kubelet: Kubelet,
    gpu_operator: GpuOperator,
    pub agent: Option<Agent>,
    /// When systemd next starts the agent, if it is not running.
    agent_starts_at: Seconds,
    repairs: bool,
    pub self_test: SelfTestConfig,
}

impl Host {
    pub fn new(
        name: HostName,
        rack: &'static str,
        repairs: bool,
        self_test: SelfTestConfig,
    ) -> Self {
        let (machine, kubelet) = (Machine::new(name), Kubelet::new(rack, self_test.new_nodes));
        let gpu_operator = GpuOperator::default();
        Self {
            machine,
            bmc: Bmc::default(),
            kubelet,
            gpu_operator,
            agent: None,
            agent_starts_at: 0,
            repairs,
            self_test,
        }
    }

    pub fn name(&self) -> HostName {
        self.machine.name
    }

    pub fn journal(&self) -> &Journal {
        &self.machine.state_folder.journal
    }

    pub fn turn(&mut self, now: Seconds, api: &mut Api, rng: &mut Rng, trace: &mut Trace) {
        self.bmc.turn(now, &mut self.machine, trace);
        self.machine.turn(now, rng, trace);
        self.kubelet.turn(now, &mut self.machine, api, rng);
        self.gpu_operator.turn(now, self.machine.name, api, trace);
        if self.machine.uptime(now).is_none() {
            self.agent = None;
        } else if let Some(agent) = &mut self.agent {
            agent.turn(now, &mut self.machine, api, rng, trace);
        } else if now >= self.agent_starts_at {
            self.agent = Some(Agent::start(self.repairs, self.self_test));
        }
    }

    pub fn kill_agent(&mut self, until: Seconds) {
        (self.agent, self.agent_starts_at) = (None, until);
    }

    pub fn power_off(&mut self, now: Seconds, length: Seconds, trace: &mut Trace) {
        self.machine.power_off(now, length, trace);
        self.agent = None;
    }

    /// Runs an operator's command on the node, and says whether the daemon accepted it.
    pub fn command(
        &mut self,
        now: Seconds,
        trace: &mut Trace,
        decide: impl FnOnce(&Journal) -> Result<Transition, CommandError>,
    ) -> bool {
        let machine = &mut self.machine;
        if now >= machine.disk_full_until
            && let Some(agent) = &mut self.agent
            && let Ok(transition) = decide(&machine.state_folder.journal)
        {
            // No command starts a step, so nothing is drawn.
            agent.record(&transition, now, machine, &mut Rng::with_seed(0), trace);
            return true;
        }
        false
    }
}
