//! Agents and controllers of different releases, as they meet during an upgrade of the chart.
//!
//! `tests/skew` runs the two builds against each other. What they exchanged is kept in
//! `tests/fixtures/skew-v1alpha1`, and the other tests here play the released side of it back.

use std::fs;
use std::path::PathBuf;
use std::sync::mpsc;
use std::thread;

use rig::{Cluster, Host, Process, built, package, repository, wait_for, wait_until};
use serde_json::{Value, json};

const STATE: &str = "/apis/nodekeeper.dev/v1alpha1/nodestates/a";
const WHOLE_JOB: [&str; 3] = ["p apply", "reboot", "p post-interrupt"];

fn create_rollout(cluster: &Cluster) {
    let extra = json!({"interrupt": {"type": "reboot"}});
    cluster.create("r", &[package("p", &["apply", "postInterrupt"], extra)], json!({}));
}

/// Each version of the NodeState in one job, with `NODE_UID` in place of the Node's UID.
fn exchange(name: &str, cluster: &Cluster) -> Vec<Value> {
    let uid = cluster.node("a")["metadata"]["uid"].take();
    let path = repository().join("tests/fixtures/skew-v1alpha1").join(name);
    let text = fs::read_to_string(path).unwrap().replace("NODE_UID", uid.as_str().unwrap());
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The released side, whose writes are played back.
#[derive(Clone, Copy)]
enum Side {
    Agent,
    Controller,
}

/// Writes that side's part of each version in which it changed, once the other has come as far.
fn play_back(
    cluster: &Cluster,
    versions: &[Value],
    side: Side,
    mut before_write: impl FnMut(&Value),
) {
    let (part, path) = match side {
        Side::Agent => ("status", format!("{STATE}/status")),
        Side::Controller => ("spec", STATE.to_owned()),
    };
    let other_side = match side {
        Side::Agent => ["/spec/closed", "/spec/grant/drained", "/spec/work/0/id"],
        Side::Controller => ["/status/claim", "/status/underWay", "/status/job/state"],
    };
    let progress = |state: &Value| -> Vec<Value> {
        let values = other_side.iter().map(|pointer| state.pointer(pointer).cloned());
        values.map(|value| value.filter(|value| *value != 0).unwrap_or_default()).collect()
    };
    let mut written = &Value::Null;
    for version in versions {
        if std::mem::replace(&mut written, &version[part]) == &version[part] {
            continue;
        }
        before_write(version);
        wait_for(&format!("the other side to reach {:?}", progress(version)), || {
            let mut state = cluster.api.get(STATE);
            // The real side may be a step ahead of where it was in the recording.
            let later = versions.iter().skip_while(|earlier| *earlier != version);
            if !later
                .take_while(|later| later[part] == version[part])
                .any(|later| progress(later) == progress(&state))
            {
                return Err(state.to_string());
            }
            state[part] = version[part].clone();
            let (code, answer) = cluster.api.request("PUT", &path, Some(&state)).unwrap();
            if code == 200 { Ok(()) } else { Err(answer.to_string()) }
        });
    }
}

#[test]
fn the_controller_carries_a_released_agent_through_a_reboot() {
    let Some(cluster) = Cluster::start() else { return };
    cluster.add_node("a", json!({}));
    let state = json!({"apiVersion": "nodekeeper.dev/v1alpha1", "kind": "NodeState", "metadata": {"name": "a"}, "spec": {}});
    cluster.api.send("POST", "/apis/nodekeeper.dev/v1alpha1/nodestates", state);
    let _controller = cluster.controller();
    create_rollout(&cluster);
    play_back(&cluster, &exchange("released-agent.jsonl", &cluster), Side::Agent, |_| ());
    cluster.await_rollout("r", json!({"phase": "complete", "counts": {"done": 1}}));
    assert_eq!((cluster.most_cordoned(), cluster.is_cordoned("a")), (1, false));
}

#[test]
fn a_released_controller_carries_the_agent_through_a_reboot() {
    let Some(cluster) = Cluster::start() else { return };
    let mut a = cluster.add_host("a");
    cluster.patch_node("a", json!({"spec": {"unschedulable": true}}));
    let versions = exchange("released-controller.jsonl", &cluster);
    play_back(&cluster, &versions, Side::Controller, |version| {
        let has_ended = version["status"]["claim"] == 1 && version["status"]["underWay"] == false;
        if has_ended && a.trace().len() < WHOLE_JOB.len() {
            a.perform_reboot(1);
        }
    });
    a.await_done();
    assert_eq!(a.trace(), WHOLE_JOB);
}

/// A cluster with the nodes `a` and `b`, in which each part may be the released one.
struct Mixed {
    hosts: [Host; 2],
    controller: Process,
    cluster: Cluster,
}

fn build(is_released: bool) -> PathBuf {
    let released = || std::env::var_os("RELEASED_AGENT").expect("use tests/skew").into();
    if is_released { released() } else { built("agent") }
}

fn install_crds(cluster: &Cluster, is_released: bool) {
    cluster.workstation.install_agent(&build(is_released));
    let crds = cluster.workstation.run("crds").exited(0).stdout;
    cluster.kubectl("replace -f input", &crds).exited(0);
}

impl Mixed {
    fn start(released_agents: bool, released_controller: bool, released_crds: bool) -> Self {
        let cluster = Cluster::start().unwrap();
        install_crds(&cluster, released_crds);
        let hosts = ["a", "b"].map(|name| {
            let host = cluster.host(name);
            host.install_agent(&build(released_agents));
            cluster.enrol(host)
        });
        cluster.workstation.install_agent(&build(released_controller));
        Self { hosts, controller: cluster.controller(), cluster }
    }

    /// Starts the Rollout, and returns once `a` has asked for its reboot.
    fn begin(&self) {
        self.cluster.label("b", json!({"nodekeeper.dev/ignore": "true"}));
        create_rollout(&self.cluster);
        self.hosts[0].await_trace(2);
        self.cluster.await_why("a", &["the host to reboot"]);
        self.cluster.label("b", json!({"nodekeeper.dev/ignore": null}));
    }

    fn finish(&mut self) {
        self.hosts.iter_mut().for_each(|host| host.perform_reboot(1));
        self.cluster.await_rollout("r", json!({"phase": "complete", "counts": {"done": 2}}));
        self.cluster.await_holders(&[]);
        assert_eq!(self.hosts.each_ref().map(|host| host.trace()), [WHOLE_JOB; 2]);
        assert_eq!(self.cluster.most_cordoned(), 1);
        wait_until("the cordons to go", || !self.cluster.is_cordoned("b"));
    }

    /// Runs the Rollout, and leaves each version of the NodeState of `a` in target/.
    fn record(mut self, name: &str) {
        let mut versions = vec![self.cluster.api.get(STATE)];
        let watch = self.cluster.api.watch("/apis/nodekeeper.dev/v1alpha1/nodestates");
        let (sender, changes) = mpsc::channel();
        thread::spawn(move || watch.map(|state| sender.send(state)).all(|sent| sent.is_ok()));
        self.begin();
        self.finish();
        versions.extend(changes.try_iter().filter(|state| state["metadata"]["name"] == "a"));
        let line = |state: &Value| {
            format!("{}\n", json!({"spec": state["spec"], "status": state["status"]}))
        };
        let uid = self.cluster.node("a")["metadata"]["uid"].take();
        let text = versions
            .iter()
            .map(line)
            .collect::<String>()
            .replace(uid.as_str().unwrap(), "NODE_UID");
        fs::write(repository().join("target").join(name), text).unwrap();
    }
}

#[test]
#[ignore = "needs a released build; use tests/skew"]
fn with_a_released_build_as_the_agents() {
    Mixed::start(true, false, false).record("released-agent.jsonl");
}

#[test]
#[ignore = "needs a released build; use tests/skew"]
fn with_a_released_build_as_the_controller() {
    Mixed::start(false, true, false).record("released-controller.jsonl");
}

#[test]
#[ignore = "needs a released build; use tests/skew"]
fn with_a_released_build_as_the_source_of_the_crds() {
    let mut mixed = Mixed::start(false, false, true);
    mixed.begin();
    mixed.finish();
}

#[test]
#[ignore = "needs a released build; use tests/skew"]
fn with_a_released_build_replaced_or_brought_back_during_a_reboot() {
    for was_released in [true, false] {
        let mut mixed = Mixed::start(was_released, was_released, was_released);
        mixed.begin();
        install_crds(&mixed.cluster, !was_released);
        mixed.controller = mixed.cluster.controller();
        for host in &mixed.hosts {
            host.install_agent(&build(!was_released));
        }
        mixed.hosts[1].start_agent();
        mixed.finish();
    }
}
