//! A slow or silent control plane stalls no daemon, and is not held against any node.

use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use nix::sys::signal::Signal;
use rig::{Cluster, Process, assert_stays, gated, signal};
use serde_json::json;

#[test]
fn a_slow_credential_plugin_holds_up_neither_status_nor_the_watchdog() {
    let Some(cluster) = Cluster::start() else { return };
    let host = cluster.host("a");
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", gated()], "interactiveMode": "Never"});
    let kubeconfig = cluster.add_user("slow", &json!({"exec": exec}));
    host.configure(json!({"kubernetes": {"kubeconfig": kubeconfig}}));
    let systemd = UnixDatagram::bind(host.path("notify")).unwrap();
    systemd.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
    let mut command = host.agent("run");
    command.env("NOTIFY_SOCKET", host.path("notify")).env("WATCHDOG_USEC", "1000000");
    let daemon = Process::start(&mut command);
    host.await_trace(1);

    for wanted in ["READY=1", "WATCHDOG=1", "WATCHDOG=1"] {
        let mut messages = std::iter::repeat_with(|| {
            let mut message = [0; 512];
            let length = systemd.recv(&mut message).unwrap();
            String::from_utf8_lossy(&message[..length]).into_owned()
        });
        assert!(messages.by_ref().take(100).any(|message| message.contains(wanted)));
    }
    let error = "the kubeconfig or its credential plugin has not answered yet";
    host.await_status(
        json!({"cluster": {"connected": false, "error": error}, "health": {"verdict": "ready"}}),
    );
    // Nobody reads the socket any more, so it fills, as it does while systemd is stuck.
    daemon.end_with(Signal::SIGTERM).exited(0);
    host.open_gate();
}

#[test]
fn a_time_in_which_the_api_server_hung_is_not_the_silence_of_an_agent() {
    let Some(cluster) = Cluster::start() else { return };
    let host = cluster.host("a");
    host.configure(json!({"kubernetes": {"heartbeat": "3s"}}));
    let a = cluster.enrol(host);
    let controller = cluster.controller_with("--lease-duration=5m");
    cluster.set_budget(json!({}));
    cluster.await_budget(json!({"selected": 1}));
    let blames_agent = || {
        let is_condition = |write: &serde_json::Value| {
            write["user"]["username"] == "controller"
                && write["requestURI"].as_str().unwrap().starts_with("/api/v1/nodes/a/status")
        };
        cluster.writes().iter().any(is_condition)
    };

    // The agent is suspended too, so that its heartbeat does not hide the controller's judgement.
    let agent = a.agent.as_ref().unwrap().pid();
    cluster.signal_api_server(Signal::SIGSTOP);
    signal(agent, Signal::SIGSTOP);
    assert_stays("no write gets through", Duration::from_secs(14), || !blames_agent());
    cluster.signal_api_server(Signal::SIGCONT);
    assert_stays("the agent is not blamed", Duration::from_secs(4), || !blames_agent());
    assert!(!controller.stderr().contains("lost the Lease"));

    // Its own silence still counts.
    let condition = json!({"type": "nodekeeper.dev/HardwareReady", "status": "Unknown"});
    cluster.await_node("a", json!({"status": {"conditions": [condition]}}));
}
