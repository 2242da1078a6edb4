//! The cluster of a run, with hosts that reboot when they are asked to.

use std::fs::File;
use std::io::Write;
use std::time::{Duration, Instant};

use rig::{Cluster, Host, Machine, Process, package};
use serde_json::{Value, json};

pub const BUDGET: usize = 2;
/// The `apply` stage of this version fails.
pub const BROKEN_VERSION: u32 = 0;
pub const GPUS: usize = 2;
const NAMES: [&str; 8] = ["a", "b", "c", "d", "e", "f", "g", "h"];
const REBOOT_TAKES: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BootTrouble {
    Hangs,
    LosesStateFolder,
    LosesGpu,
}

pub struct Node {
    pub host: Host,
    pub next_boot: Option<BootTrouble>,
    pub has_others_taint: bool,
    pub has_others_cordon: bool,
    /// Set while the host is off.
    pub boots_at: Option<Instant>,
    reboots_performed: usize,
}

pub struct Fleet {
    pub nodes: Vec<Node>,
    pub controllers: [Process; 2],
    pub version: u32,
    pub timeout_minutes: u32,
    pub cluster: Cluster,
}

pub fn controller(cluster: &Cluster) -> Process {
    cluster.controller_with("--lease-duration=4s --claim-within=10s")
}

fn node(cluster: &Cluster, name: &'static str) -> Node {
    let host = cluster.host_on(name, Machine::with_gpus(GPUS));
    let log = cluster.workstation.path("log");
    let reboot = r#"echo "$0 reboot" >> "$1"; echo reboot >> "$MACHINE/trace""#;
    host.configure(json!({
        "kubernetes": {"heartbeat": "5s"},
        "maintenance": {"rebootCommand": ["sh", "-c", reboot, name, log], "verifyTimeout": "2s"},
        "repair": {"enabled": true},
    }));
    Node {
        host: cluster.enrol(host),
        next_boot: None,
        has_others_taint: false,
        has_others_cordon: false,
        boots_at: None,
        reboots_performed: 0,
    }
}

impl Fleet {
    pub fn start() -> Option<Self> {
        let cluster = Cluster::start()?;
        cluster.workstation.write("log", "");
        cluster.set_budget(json!({"maxSlots": {"count": BUDGET}, "drain": {"retryAfter": "2s"}}));
        let fleet = Self {
            nodes: NAMES.iter().map(|name| node(&cluster, name)).collect(),
            controllers: [controller(&cluster), controller(&cluster)],
            version: 1,
            timeout_minutes: 2,
            cluster,
        };
        fleet.create_rollout();
        Some(fleet)
    }

    /// The Rollout's own budget is the larger, so that the Budget's limit covers repairs too.
    pub fn create_rollout(&self) {
        let spec =
            json!({"budget": {"count": 3}, "returnWithin": "15s", "drain": {"retryAfter": "2s"}});
        self.cluster.create("r", &self.packages(), spec);
    }

    /// Applies `version` and `timeout_minutes`, if the Rollout is there.
    pub fn edit_packages(&self) {
        if self.has_rollout() {
            self.note("* answer");
            self.cluster.edit("r", json!({"packages": self.packages()}));
        }
    }

    pub fn has_rollout(&self) -> bool {
        !self.rollout().is_null()
    }

    pub fn rollout(&self) -> Value {
        self.cluster.api.get("/apis/nodekeeper.dev/v1alpha1/rollouts/r")
    }

    fn packages(&self) -> [Value; 1] {
        let log = |what| format!(r#"echo "$NODEKEEPER_NODE {what} $NODEKEEPER_VERSION" >> "$LOG""#);
        let flash = format!(
            r#"echo $$ > "$MACHINE/step.pid"; {}; sleep 1; {}; [ "$NODEKEEPER_VERSION" != {BROKEN_VERSION} ]"#,
            log("flash-begins"),
            log("flash-ends")
        );
        let extra = json!({
            "version": self.version.to_string(),
            "timeout": format!("{}m", self.timeout_minutes),
            "attempts": 1,
            "ifKilled": "hold",
            "env": {"LOG": self.cluster.workstation.path("log")},
            "interrupt": {"type": "reboot"},
            "stages": {"apply": {"run": flash}, "postInterrupt": {"run": log("finished")}},
        });
        [package("firmware", &[], extra)]
    }

    /// Adds a line to the log: a node or `*`, and then what happens.
    pub fn note(&self, line: &str) {
        let mut log =
            File::options().append(true).open(self.cluster.workstation.path("log")).unwrap();
        log.write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    pub fn log(&self) -> String {
        self.cluster.workstation.read("log")
    }

    /// Takes down each host that has asked to reboot, and boots each whose time has come.
    pub fn tend_hosts(&mut self) {
        for index in 0..self.nodes.len() {
            let node = &self.nodes[index];
            match node.boots_at {
                Some(at) if at <= Instant::now() => self.power_on(index),
                None if node.host.reboots() > node.reboots_performed => self.power_off(index),
                _ => {}
            }
        }
    }

    pub fn power_off(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        if node.boots_at.is_some() {
            return;
        }
        node.host.power_off();
        let hangs = node.next_boot.take_if(|trouble| *trouble == BootTrouble::Hangs).is_some();
        node.boots_at = Some(Instant::now() + REBOOT_TAKES * if hangs { 25 } else { 1 });
        self.note(&format!("{} down", NAMES[index]));
        self.write_taints(index);
    }

    fn power_on(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        match node.next_boot.take() {
            Some(BootTrouble::LosesStateFolder) => node.host.remove("state"),
            Some(BootTrouble::LosesGpu) => node.host.set_gpus(GPUS - 1),
            Some(BootTrouble::Hangs) | None => {}
        }
        node.host.write("kmsg", "");
        (node.boots_at, node.reboots_performed) = (None, node.host.reboots());
        self.note(&format!("{} boots", NAMES[index]));
        self.nodes[index].host.start_agent();
        self.note(&format!("{} ready", NAMES[index]));
        self.write_taints(index);
    }

    pub fn write_taints(&self, index: usize) {
        let node = &self.nodes[index];
        let unreachable = node.boots_at.map(|_| "node.kubernetes.io/unreachable:NoSchedule");
        let others = node.has_others_taint.then_some("example.com/broken:NoSchedule");
        let taints: Vec<_> = unreachable.into_iter().chain(others).collect();
        self.cluster.set_taints(node.host.name, &taints);
    }

    /// Runs `agent fleet COMMAND NODE`, after which the node may be out of service with no slot.
    pub fn exempt(&self, command: &str, index: usize) {
        let name = NAMES[index];
        self.note(&format!("{name} exempted by {command}"));
        if self.cluster.fleet(&format!("{command} {name}")).code != Some(0) {
            self.note(&format!("{name} exemption-refused"));
        }
    }

    pub fn retry(&self, index: usize) {
        self.note(&format!("{} answer", NAMES[index]));
        self.cluster.fleet(&format!("retry {}", NAMES[index]));
    }

    pub fn request_reboot(&self, index: usize) {
        self.note(&format!("{} needs-reboot", NAMES[index]));
        self.nodes[index].host.run("reboot --reason test");
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the log:\n{}", self.log());
            for name in NAMES {
                eprintln!("--- why {name}:\n{}", self.cluster.fleet(&format!("why {name}")).stdout);
            }
        }
    }
}
