//! The nodes and the controller, kept in step with the Helm release and with the user's requests.

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use rig::{ControlPlane, Machine, Process};

use crate::kubelet;
use crate::node::{FIRST_NODES, Node, UNLUCKY};
use crate::release::{NAMESPACE, Release};
use crate::request::{Answer, Request};

pub struct Fleet<'a> {
    plane: &'a ControlPlane,
    release: Release,
    nodes: Vec<Node>,
    /// Removed nodes are counted too, so that no name is used twice.
    nodes_made: usize,
    controller: Option<Process>,
    /// Where the controller runs.
    workstation: &'a Machine,
}

impl<'a> Fleet<'a> {
    pub fn start(plane: &'a ControlPlane, workstation: &'a Machine) -> Result<Self> {
        let release = Release::read(&plane.api).context("the chart is not installed")?;
        let mut fleet = Self {
            plane,
            release,
            nodes: Vec::new(),
            nodes_made: 0,
            controller: None,
            workstation,
        };
        fleet.restart_controller();
        for _ in 0..FIRST_NODES {
            fleet.add_node(None)?;
        }
        Ok(fleet)
    }

    fn restart_controller(&mut self) {
        // SIGTERM lets it give up its Lease, so that the next one need not wait.
        if let Some(mut old) = self.controller.take()
            && !old.has_ended()
        {
            old.end_with(Signal::SIGTERM);
        }
        let mut command = self.workstation.agent(&format!("controller --namespace={NAMESPACE}"));
        command.arg("--kubeconfig").arg(self.plane.kubeconfig("controller"));
        self.controller = Some(Process::start(command.args(&self.release.controller_flags)));
    }

    fn add_node(&mut self, taint: Option<&str>) -> Result<String> {
        let node = Node::new(self.nodes_made + 1, self.plane, &self.release.agent_config);
        kubelet::register(&self.plane.api, &node, taint)?;
        let message = format!("{} has joined the cluster.", node.name);
        self.nodes_made += 1;
        self.nodes.push(node);
        Ok(message)
    }

    /// Carries out reboots, and starts and ends pods.
    pub fn step(&mut self) {
        for node in &mut self.nodes {
            if node.follow_reboots() {
                kubelet::report(&self.plane.api, node);
            }
        }
        kubelet::sync_pods(&self.plane.api, &self.nodes);
    }

    pub fn send_heartbeats(&self) {
        for node in self.nodes.iter().filter(|node| node.is_on()) {
            kubelet::report(&self.plane.api, node);
        }
    }

    pub fn follow_release(&mut self) {
        let Some(release) = Release::read(&self.plane.api) else { return };
        let old = std::mem::replace(&mut self.release, release);
        if old.agent_config != self.release.agent_config {
            self.nodes.iter_mut().for_each(|node| node.reconfigure(&self.release.agent_config));
        }
        if old != self.release {
            self.restart_controller();
        }
    }

    pub fn handle(&mut self, request: Request) -> Result<Answer> {
        // A request that follows a `helm upgrade` must meet the upgraded fleet.
        self.follow_release();
        let api = &self.plane.api;
        let message = match request {
            Request::Xid { node, code } => {
                self.running(&node)?.log_xid(code);
                format!("{node} has logged Xid {code} for GPU {UNLUCKY}.")
            }
            Request::DeadPort { node } => {
                self.node(&node)?.set_port(false);
                format!("The port of mlx5_{UNLUCKY} on {node} is down.")
            }
            Request::NoReturn { node } => {
                self.node(&node)?.hangs = true;
                format!("{node} will hang in its next reboot.")
            }
            Request::Fix { node: name } => {
                let node = self.node(&name)?;
                node.hangs = false;
                node.set_port(true);
                format!("The ports of {name} are up, and it can boot.")
            }
            Request::ReplaceGpu { node: name } => {
                let node = self.node(&name)?;
                node.replace_gpu();
                kubelet::report(api, node);
                format!("{name} has a new GPU {UNLUCKY}, and is booting.")
            }
            Request::AddNode { taint } => self.add_node(taint.as_deref())?,
            Request::RemoveNode { node: name } => {
                let node = self.node(&name)?;
                node.switch_off();
                kubelet::deregister(api, node);
                self.nodes.retain(|node| node.name != name);
                format!("{name} is gone.")
            }
            Request::On { node, arguments } => {
                let environment = self.running(&node)?.environment();
                return Ok(Answer::RunAgent { arguments, environment });
            }
        };
        Ok(Answer::Done(message))
    }

    fn node(&mut self, name: &str) -> Result<&mut Node> {
        let node = self.nodes.iter_mut().find(|node| node.name == name);
        node.with_context(|| format!("there is no node {name:?}: `kubectl get nodes` lists them"))
    }

    fn running(&mut self, name: &str) -> Result<&mut Node> {
        let node = self.node(name)?;
        ensure!(node.is_on(), "{name} is off: wait for it to boot, or run `playground fix {name}`");
        Ok(node)
    }
}
