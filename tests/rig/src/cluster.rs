//! A control plane with our CRDs and roles, real agents, and a stand-in for the kubelets.

use std::any::Any;
use std::collections::BTreeSet;
use std::ops::Deref;
use std::sync::{Arc, Mutex, PoisonError, RwLock, Weak};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use super::{
    Api, ControlPlane, Finished, Machine, Process, Tuning, merge, needs_programs, repository,
    rollout, wait_for, wait_until,
};

/// The path of our API group.
pub const OURS: &str = "/apis/nodekeeper.dev/v1alpha1";

const ROLES: [(&str, &str); 6] = [
    ("agent", "agent"),
    ("agent", "events"),
    ("controller", "events"),
    ("controller", "watcher"),
    ("controller", "controller"),
    ("controller", "leader"),
];

/// Each cluster holds a read lock. A test that needs the cores to itself takes the write lock.
static CORES: RwLock<()> = RwLock::new(());

/// While the result is held, no test that needs the cores to itself runs.
pub fn share_cores() -> Box<dyn Any> {
    Box::new(CORES.read().unwrap_or_else(PoisonError::into_inner))
}

pub struct Cluster {
    /// Where the controller and the `fleet` commands run.
    pub workstation: Machine,
    /// The nodes whose kubelet is running.
    up: Arc<Mutex<BTreeSet<String>>>,
    /// The cordons seen so far, or `None` if this cluster does not watch them.
    cordons: Option<Arc<Mutex<Cordons>>>,
    has_lifecycle: bool,
    plane: ControlPlane,
    _cores: Box<dyn Any>,
}

#[derive(Default)]
struct Cordons {
    now: BTreeSet<String>,
    most: usize,
}

/// A node's machine, and its agent if that is running.
pub struct Host {
    pub name: &'static str,
    pub agent: Option<Process>,
    machine: Machine,
}

impl Deref for Host {
    type Target = Machine;

    fn deref(&self) -> &Machine {
        &self.machine
    }
}

impl Host {
    pub fn start_agent(&mut self) {
        self.agent = None;
        self.agent = Some(self.machine.daemon());
    }

    /// Starts the agent on the clock that [`Machine::set_clock`] sets.
    pub fn start_agent_on_own_clock(&mut self) {
        self.agent = None;
        self.agent = Some(self.machine.await_daemon(self.machine.start_on_own_clock("run")));
    }

    pub fn power_off(&mut self) {
        self.machine.power_cycle(self.agent.take().unwrap());
    }

    #[track_caller]
    pub fn perform_reboot(&mut self, nth: usize) {
        self.agent = Some(self.machine.perform_reboot(nth, self.agent.take().unwrap()));
    }

    pub fn reboot(&mut self) {
        self.power_off();
        self.start_agent();
    }
}

impl Deref for Cluster {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        &self.plane
    }
}

impl Cluster {
    /// A cluster with our CRDs and roles and no lifecycle controller, so only the test taints
    /// nodes.
    pub fn start() -> Option<Self> {
        Self::without_crds().map(Self::install).map(Self::watch_cordons)
    }

    /// Waits until no other cluster runs, for a test whose counts or times would rise under load.
    /// Kubernetes and etcd keep their defaults, so that tuning does not flatter the figures.
    pub fn start_alone() -> Option<Self> {
        let cores = Box::new(CORES.write().unwrap_or_else(PoisonError::into_inner));
        Self::bare(cores, false, Tuning::Defaults).map(Self::install)
    }

    fn watch_cordons(mut self) -> Self {
        let (nodes, seen) =
            (self.api.watch("/api/v1/nodes"), Arc::clone(self.cordons.insert(Arc::default())));
        thread::spawn(move || {
            for node in nodes {
                let (mut seen, name) = (seen.lock().unwrap(), node["metadata"]["name"].to_string());
                seen.now.remove(&name);
                if node["spec"]["unschedulable"] == true {
                    seen.now.insert(name);
                }
                seen.most = seen.most.max(seen.now.len());
            }
        });
        self
    }

    fn install(cluster: Self) -> Self {
        let roles = repository().join("packaging/chart/files/roles.yaml");
        let roles = std::fs::read_to_string(roles).unwrap();
        let crds = cluster.workstation.run("crds").exited(0).stdout;
        cluster.kubectl("create -f input", &format!("{crds}\n---\n{roles}")).exited(0);
        for (user, role) in ROLES {
            cluster.bind(user, &format!("nodekeeper-{role}"));
        }
        cluster.await_crds()
    }

    fn await_crds(self) -> Self {
        let fleet = ["rollouts", "rolloutrevisions", "budgets", "nodestates", "slotledgers"];
        for kind in fleet.iter().chain(&["fleetcommands", "nodeanswers", "stepoutputs"]) {
            self.api.await_object(&format!("{OURS}/{kind}"), json!({"items": []}));
        }
        self
    }

    /// A cluster with the chart installed, though no pod runs. The user `controller` is the chart's
    /// controller account.
    pub fn with_chart(values: &Value) -> Option<Self> {
        if !needs_programs(&["helm"]) {
            return None;
        }
        Some(Self::without_crds()?.install_chart(values))
    }

    /// A cluster with all of Kubernetes' own controllers, and nodekeeper not yet installed.
    pub fn for_a_real_kubelet() -> Self {
        let mut cluster = Self::bare(Box::new(()), true, Tuning::QuickStart).unwrap();
        cluster.plane.start_every_controller();
        cluster.watch_cordons().simulate_kubelets()
    }

    pub fn install_chart(self, values: &Value) -> Self {
        self.helm("install nodekeeper CHART --create-namespace --values=values", values).exited(0);
        self.add_service_account("controller", "controller", "");
        self.await_crds()
    }

    /// A machine whose agent has the rights that the chart gives to a node outside a pod.
    pub fn add_confined_host(&self, name: &'static str) -> Host {
        let host = self.host(name);
        host.configure(json!({"kubernetes": {"kubeconfig": self.add_node_user(name, name)}}));
        self.enrol(host)
    }

    pub fn without_crds() -> Option<Self> {
        Self::bare(share_cores(), false, Tuning::QuickStart)
    }

    fn bare(cores: Box<dyn Any>, runs_pods: bool, tuning: Tuning) -> Option<Self> {
        let plane = ControlPlane::start(runs_pods, tuning)?;
        Some(Self {
            workstation: Machine::new(),
            up: Arc::default(),
            cordons: None,
            has_lifecycle: false,
            plane,
            _cores: cores,
        })
    }

    /// A cluster with Kubernetes' own node lifecycle controller.
    pub fn with_lifecycle() -> Option<Self> {
        let mut cluster = Self::start()?;
        cluster.plane.start_controller_manager();
        Some(cluster.simulate_kubelets())
    }

    /// A cluster with the scheduler and all of Kubernetes' own controllers, though no pod runs. The
    /// garbage collector deletes a pod from [`Self::add_pod`], since its owner does not exist.
    pub fn with_scheduler() -> Option<Self> {
        if !needs_programs(&["kube-scheduler"]) {
            return None;
        }
        let mut cluster = Self::start()?;
        cluster.plane.start_every_controller();
        Some(cluster.simulate_kubelets())
    }

    fn simulate_kubelets(mut self) -> Self {
        self.has_lifecycle = true;
        let (api, up) = (self.api.clone(), Arc::downgrade(&self.up));
        thread::spawn(move || renew_leases(&api, &up));
        // With every node down, Kubernetes would hold back some of the taints.
        self.add_node("spare", json!({"metadata": {"labels": {"pool": "spare"}}}));
        self
    }

    pub fn bind(&self, user: &str, role: &str) {
        let binding = json!({
            "metadata": {"name": format!("{role}-{user}")},
            "roleRef": {"kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "User", "name": user}],
        });
        self.api.send("POST", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", binding);
    }

    /// The most nodes that have been cordoned at once, as a watch of our own saw it.
    pub fn most_cordoned(&self) -> usize {
        self.cordons.as_ref().unwrap().lock().unwrap().most
    }

    /// Adds a Ready node with the label `pool=gpu`, unless `extra` says otherwise.
    pub fn add_node(&self, name: &str, extra: Value) {
        let ready = json!({"type": "Ready", "status": "True"});
        let mut node = json!({"metadata": {"name": name, "labels": {"pool": "gpu"}}, "spec": {"taints": []}, "status": {"conditions": [ready]}});
        merge(&mut node, extra);
        self.api.send("POST", "/api/v1/nodes", node);
        self.set_kubelet(name, true);
    }

    /// Adds a node and starts its agent. Returns once the agent has reported.
    pub fn add_host(&self, name: &'static str) -> Host {
        self.enrol(self.host(name))
    }

    pub fn enrol(&self, mut host: Host) -> Host {
        self.add_node(host.name, json!({}));
        host.start_agent();
        self.await_state(host.name, json!({"status": {"health": {"verdict": "ready"}}}));
        host
    }

    /// Enrols a machine that has no Node, as an administrator would, with the label `pool=gpu`.
    pub fn add_bare_host(&self, mut host: Host) -> Host {
        host.start_agent();
        self.await_state(host.name, json!({}));
        self.kubectl(
            &format!("label nodestate {} nodekeeper.dev/bare-metal=true pool=gpu", host.name),
            "",
        )
        .exited(0);
        self.await_state(host.name, json!({"status": {"health": {"verdict": "ready"}}}));
        host
    }

    /// A machine that is set up to be the node `name`.
    pub fn host(&self, name: &'static str) -> Host {
        self.host_on(name, Machine::with_gpus(1))
    }

    pub fn host_on(&self, name: &'static str, machine: Machine) -> Host {
        machine.configure(
            json!({"nodeName": name, "kubernetes": {"kubeconfig": self.kubeconfig("agent")}}),
        );
        Host { name, agent: None, machine }
    }

    pub fn set_kubelet(&self, name: &str, running: bool) {
        let mut up = self.up.lock().unwrap();
        up.remove(name);
        if running && self.has_lifecycle {
            up.insert(name.to_owned());
        }
    }

    pub fn controller(&self) -> Process {
        self.controller_with("--lease-duration=4s")
    }

    /// A controller whose own clock is wrong. It takes over from a dead one within seconds.
    pub fn controller_on_clock(&self, hours_ahead: i64) -> Process {
        self.workstation.set_clock(hours_ahead);
        self.workstation.start_on_own_clock(&format!(
            "controller --kubeconfig={} --lease-duration=4s",
            self.kubeconfig("controller").display()
        ))
    }

    pub fn controller_with(&self, flags: &str) -> Process {
        self.workstation.start(&format!(
            "controller --kubeconfig={} {flags}",
            self.kubeconfig("controller").display()
        ))
    }

    /// A controller with `config` as its power config, which is left in `power.yaml`.
    pub fn power_controller(&self, config: &Value) -> Process {
        self.workstation.write("power.yaml", config.to_string());
        self.controller_with("--lease-duration=4s --power-config=power.yaml")
    }

    /// The text of every Event, Rollout and NodeState, and of the ledger.
    pub fn records(&self) -> String {
        let ours = ["rollouts", "nodestates", "slotledgers"].map(|kind| format!("{OURS}/{kind}"));
        let paths = ours.iter().map(String::as_str).chain(["/api/v1/events"]);
        paths.map(|path| self.api.get(path).to_string()).collect()
    }

    #[track_caller]
    pub fn fleet(&self, arguments: &str) -> Finished {
        self.workstation
            .run(&format!("fleet {arguments} --kubeconfig={}", self.kubeconfig("admin").display()))
    }

    /// Waits until `agent fleet why` says all of `parts`.
    #[track_caller]
    pub fn await_why(&self, node: &str, parts: &[&str]) {
        wait_for(&format!("{parts:?} for {node}"), || {
            let why = self.fleet(&format!("why {node}")).stdout;
            if parts.iter().all(|part| why.contains(part)) { Ok(()) } else { Err(why) }
        });
    }

    /// Creates a Rollout for the nodes with the label `pool=gpu`.
    pub fn create(&self, name: &str, packages: &[Value], spec: Value) {
        let mut rollout = rollout(name, packages);
        rollout["spec"]["nodeSelector"] = json!({"matchLabels": {"pool": "gpu"}});
        merge(&mut rollout["spec"], spec);
        self.api.send("POST", &format!("{OURS}/rollouts"), rollout);
    }

    #[expect(clippy::needless_pass_by_value, reason = "callers write `json!` in place")]
    pub fn edit(&self, name: &str, spec: Value) {
        self.api.send("PATCH", &format!("{OURS}/rollouts/{name}"), json!({"spec": spec}));
    }

    /// Creates the Budget `fleet`, or edits it.
    #[expect(clippy::needless_pass_by_value, reason = "callers write `json!` in place")]
    pub fn set_budget(&self, spec: Value) {
        let budget = json!({"apiVersion": "nodekeeper.dev/v1alpha1", "kind": "Budget", "metadata": {"name": "fleet"}, "spec": spec});
        match self.api.get(&format!("{OURS}/budgets/fleet")) {
            Value::Null => self.api.send("POST", &format!("{OURS}/budgets"), budget),
            _ => self.api.send("PATCH", &format!("{OURS}/budgets/fleet"), budget),
        };
    }

    #[track_caller]
    #[expect(clippy::needless_pass_by_value, reason = "callers write `json!` in place")]
    pub fn await_budget(&self, status: Value) {
        self.api.await_object(&format!("{OURS}/budgets/fleet"), json!({"status": status}));
    }

    #[expect(clippy::needless_pass_by_value, reason = "callers write `json!` in place")]
    pub fn label(&self, name: &str, labels: Value) {
        self.patch_node(name, json!({"metadata": {"labels": labels}}));
    }

    pub fn delete(&self, kind: &str, name: &str) {
        let base = if kind == "nodes" { "/api/v1" } else { OURS };
        self.api.send("DELETE", &format!("{base}/{kind}/{name}"), json!({}));
    }

    /// Waits until the Rollout's status matches `status` for its current generation.
    #[track_caller]
    pub fn await_rollout(&self, name: &str, mut status: Value) -> Value {
        let path = format!("{OURS}/rollouts/{name}");
        status["observedGeneration"] = self.api.get(&path)["metadata"]["generation"].take();
        self.api.await_object(&path, json!({"status": status}))["status"].take()
    }

    #[track_caller]
    pub fn await_complete(&self, name: &str) {
        self.await_rollout(name, json!({"phase": "complete"}));
    }

    #[track_caller]
    pub fn await_state(&self, name: &str, pattern: Value) -> Value {
        self.api.await_object(&format!("{OURS}/nodestates/{name}"), pattern)
    }

    #[track_caller]
    pub fn await_node(&self, name: &str, pattern: Value) -> Value {
        self.api.await_object(&format!("/api/v1/nodes/{name}"), pattern)
    }

    pub fn node(&self, name: &str) -> Value {
        self.api.get(&format!("/api/v1/nodes/{name}"))
    }

    pub fn is_cordoned(&self, name: &str) -> bool {
        self.node(name)["spec"]["unschedulable"] == true
    }

    pub fn patch_node(&self, name: &str, patch: Value) {
        self.api.send("PATCH", &format!("/api/v1/nodes/{name}"), patch);
    }

    /// Writes to the Node's status, as its kubelet would.
    #[expect(clippy::needless_pass_by_value, reason = "callers write `json!` in place")]
    pub fn set_node_status(&self, name: &str, status: Value) {
        self.api.send("PATCH", &format!("/api/v1/nodes/{name}/status"), json!({"status": status}));
    }

    /// Replaces the node's taints. Each is written `key:Effect`.
    pub fn set_taints(&self, name: &str, taints: &[&str]) {
        let taint = |text: &&str| {
            text.split_once(':').map(|(key, effect)| json!({"key": key, "effect": effect}))
        };
        self.patch_node(
            name,
            json!({"spec": {"taints": taints.iter().map(taint).collect::<Vec<_>>()}}),
        );
    }

    /// The nodes in the ledger's slots.
    pub fn holders(&self) -> Vec<String> {
        let ledger = self.api.get(&format!("{OURS}/slotledgers/slots"));
        let slots = ledger["spec"]["slots"].as_array().into_iter().flatten();
        slots.map(|slot| slot["node"].as_str().unwrap().to_owned()).collect()
    }

    #[track_caller]
    pub fn await_holders(&self, nodes: &[&str]) {
        wait_until(&format!("the slots to be held by {nodes:?}"), || self.holders() == nodes);
    }

    /// Adds a running pod of a `ReplicaSet`, unless `extra` says otherwise. Returns its API path.
    pub fn add_pod(&self, name: &str, node: &str, extra: Value) -> String {
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "r", "uid": "u", "controller": true});
        let mut pod = json!({
            "metadata": {"name": name, "labels": {"app": name}, "ownerReferences": [owner]},
            "spec": {"nodeName": node, "containers": [{"name": "main", "image": "none"}]},
            "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
        });
        merge(&mut pod, extra);
        let (path, status) =
            (format!("/api/v1/namespaces/default/pods/{name}"), pod["status"].take());
        self.api.send("POST", "/api/v1/namespaces/default/pods", pod);
        self.api.send("PATCH", &format!("{path}/status"), json!({"status": status}));
        path
    }

    pub fn is_evicted(&self, pod: &str) -> bool {
        let pod = self.api.get(pod);
        pod.is_null() || pod["metadata"]["deletionTimestamp"].is_string()
    }

    /// Removes the pod, as the kubelet does once its containers have exited.
    pub fn remove_pod(&self, pod: &str) {
        self.api.send("DELETE", pod, json!({"gracePeriodSeconds": 0}));
    }
}

/// Renews each running node's Lease and Ready condition, as a kubelet does, until the cluster is
/// dropped.
fn renew_leases(api: &Api, up: &Weak<Mutex<BTreeSet<String>>>) {
    while let Some(names) = up.upgrade().map(|up| up.lock().unwrap().clone()) {
        for name in names {
            api.renew_node_lease(&name);
            let (node, ready) = (
                format!("/api/v1/nodes/{name}"),
                json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}),
            );
            if !super::has(&api.get(&node), &ready) {
                drop(api.request("PATCH", &format!("{node}/status"), Some(&ready)));
            }
        }
        thread::sleep(Duration::from_secs(1));
    }
}
