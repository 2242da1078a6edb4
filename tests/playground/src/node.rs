//! One made-up GPU node: its hardware, its power, and the real agent on it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rig::{ControlPlane, Machine, Process};
use serde_json::{Value, json};

use crate::folder::file;

const GPUS: usize = 8;
/// The GPU and the port that mishaps happen to.
pub const UNLUCKY: u8 = 3;
const FIRST_DRIVER: &str = "575.57.08";
/// How long the agent runs on after the reboot command, as in an orderly shutdown.
const SHUTDOWN: Duration = Duration::from_secs(3);
/// Long enough to see, and for Kubernetes to taint the node.
const BOOT: Duration = Duration::from_secs(4);
pub const RACKS: usize = 3;
const NODES_IN_A_RACK: usize = 4;
pub const FIRST_NODES: usize = RACKS * NODES_IN_A_RACK;
const CANARIES: [usize; 2] = [1, 5];

pub struct Node {
    pub name: String,
    /// Counts from 1.
    number: usize,
    power: Power,
    /// The node does not come back from a reboot.
    pub hangs: bool,
    /// The calls of the reboot command that have been carried out.
    reboots: usize,
    gpus_replaced: usize,
    machine: Machine,
}

enum Power {
    On { agent: Process, shutdown_began: Option<Instant> },
    Off { since: Instant },
}

impl Node {
    /// A node that has just booted. `config` is added to its agent's.
    pub fn new(number: usize, plane: &ControlPlane, config: &Value) -> Self {
        let (name, machine) = (format!("gpu-{number:02}"), Machine::full_size());
        machine.configure(json!({
            "nodeName": name,
            "kubernetes": {"kubeconfig": plane.add_node_user(&name, &name)},
            "health": {"interval": "10s", "linkDebounce": "1s"},
            "repair": {"resetCommand": ["true"]},
        }));
        machine.configure(config.clone());
        machine.link("bin/pretend", &file("pretend").to_string_lossy());
        machine.write("installed-driver", FIRST_DRIVER);
        let power = Power::Off { since: Instant::now() };
        let mut node =
            Self { name, number, power, hangs: false, reboots: 0, gpus_replaced: 0, machine };
        (0..GPUS).for_each(|gpu| node.label_gpu(gpu));
        node.boot();
        node
    }

    pub fn labels(&self) -> Value {
        let rack = (self.number - 1) / NODES_IN_A_RACK % RACKS + 1;
        let mut labels = json!({
            "kubernetes.io/hostname": self.name,
            "kubernetes.io/os": "linux",
            "pool": "h100",
            "rack": format!("r{rack}"),
        });
        if CANARIES.contains(&self.number) {
            labels["canary"] = "true".into();
        }
        labels
    }

    pub fn is_on(&self) -> bool {
        matches!(self.power, Power::On { .. })
    }

    pub fn boot_id(&self) -> String {
        self.machine.read("proc/sys/kernel/random/boot_id").trim().to_owned()
    }

    /// What a device plugin would offer.
    pub fn usable_gpus(&self) -> usize {
        if self.machine.path("sys/module/nvidia").exists() { GPUS } else { 0 }
    }

    /// The variables under which an `agent` command finds this node.
    pub fn environment(&self) -> BTreeMap<String, String> {
        let command = self.machine.program("agent");
        let variables = command.get_envs().filter_map(|(name, value)| {
            Some((name.to_str()?.to_owned(), value?.to_str()?.to_owned()))
        });
        variables.collect()
    }

    /// Shuts down if the agent has run the reboot command, and boots when that is due. Returns
    /// whether it did either.
    pub fn follow_reboots(&mut self) -> bool {
        if let Power::On { shutdown_began, .. } = &mut self.power
            && self.machine.reboots() > self.reboots
        {
            shutdown_began.get_or_insert_with(Instant::now);
        }
        match self.power {
            Power::On { shutdown_began: Some(began), .. } if began.elapsed() >= SHUTDOWN => {
                self.switch_off();
            }
            Power::Off { since } if since.elapsed() >= BOOT && !self.hangs => self.boot(),
            Power::On { .. } | Power::Off { .. } => return false,
        }
        true
    }

    /// The node boots again by itself, unless it hangs.
    pub fn switch_off(&mut self) {
        let off = Power::Off { since: Instant::now() };
        if let Power::On { agent, .. } = std::mem::replace(&mut self.power, off) {
            self.machine.power_cycle(agent);
        }
        self.reboots = self.machine.reboots();
    }

    fn boot(&mut self) {
        self.machine.write("kmsg", "");
        let version = self.machine.read("installed-driver");
        self.machine
            .load_driver(Some(version.trim()).filter(|version| !version.contains("broken")));
        self.start_agent();
    }

    fn start_agent(&mut self) {
        // The old agent must have ended before the new one takes the state folder's lock.
        self.power = Power::Off { since: Instant::now() };
        self.power = Power::On { agent: self.machine.start("run").quiet(), shutdown_began: None };
    }

    pub fn reconfigure(&mut self, config: &Value) {
        self.machine.configure(config.clone());
        if self.is_on() {
            self.start_agent();
        }
    }

    pub fn log_xid(&self, code: u32) {
        self.machine.log_xid(UNLUCKY.into(), code);
    }

    pub fn set_port(&self, is_up: bool) {
        self.machine.set_full_size_port(UNLUCKY, is_up);
    }

    pub fn replace_gpu(&mut self) {
        self.switch_off();
        self.gpus_replaced += 1;
        self.label_gpu(UNLUCKY.into());
    }

    /// Gives the GPU a serial number and a UUID that no other in the fleet has had.
    fn label_gpu(&self, gpu: usize) {
        let id = format!("{:02}{:03}{gpu}", self.gpus_replaced, self.number);
        let uuid = format!("GPU-5d3c1e0a-7b42-4f6e-9a18-c0ffee{id}");
        self.machine.patch_gpu(gpu, json!({"serial": format!("1650923{id}"), "uuid": uuid}));
    }
}
