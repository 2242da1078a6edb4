//! The agent in a cluster: what it reports, and what it does while the API is unreachable.

use std::io::{BufRead, BufReader, Write};
use std::time::{Duration, Instant};

use rig::{
    Cluster, Process, assert_has, assert_mentions, assert_stays, built, gated, needs_mounts,
    package, wait_until,
};
use serde_json::json;

fn condition(status: &str, reason: &str) -> serde_json::Value {
    let ours = json!({"type": "nodekeeper.dev/HardwareReady", "status": status, "reason": reason});
    json!({"status": {"conditions": [ours, {"type": "Ready", "status": "True"}]}})
}

#[test]
fn an_agent_reports_without_a_controller_and_a_silent_one_turns_unknown() {
    let Some(cluster) = Cluster::start() else { return };
    let mut a = cluster.host("a");
    a.configure(json!({"health": {"interval": "200ms"}, "kubernetes": {"heartbeat": "2s"}}));
    a.start_agent();
    let error = "nodes \"a\" not found; a host with no kubelet needs the label \
                 nodekeeper.dev/bare-metal=true on its NodeState";
    a.await_status(json!({"cluster": {"connected": false, "error": error}}));
    cluster.add_node("a", json!({}));
    cluster.await_node("a", condition("True", "HardwareReady"));

    a.patch_gpu(0, json!({"ecc": 1}));
    cluster.await_node("a", condition("False", "HardwareFault"));
    cluster.await_state(
        "a",
        json!({"status": {"health": {"verdict": "not_ready", "findings": [{"check": "gpu.ecc"}]}}}),
    );
    wait_until("the Event", || {
        cluster.kubectl("describe node a", "").stdout.contains("Warning  HardwareFault")
    });

    let _controller = cluster.controller();
    a.agent = None;
    cluster.await_node("a", condition("Unknown", "AgentSilent"));
    cluster.create("r", &[package("p", &["apply"], json!({}))], json!({}));
    cluster.await_why("a", &["blocked", "silent"]);
    a.start_agent();
    cluster.await_node("a", condition("False", "HardwareFault"));
    cluster.await_complete("r");

    a.agent = None;
    cluster.delete("nodes", "a");
    cluster.api.await_object("/apis/nodekeeper.dev/v1alpha1/nodestates", json!({"items": []}));
}

#[test]
fn a_standalone_agent_does_not_resume_a_clusters_job_until_it_is_applied() {
    let Some(cluster) = Cluster::start() else { return };
    let mut a = cluster.add_host("a");
    let _controller = cluster.controller();
    let extra = json!({"interrupt": {"type": "reboot"}, "stages": {"apply": {"run": gated()}}});
    let packages = [package("p", &[], extra)];
    cluster.create("r", &packages, json!({}));
    a.await_trace(1);
    a.edit_json("config.yaml", |config| drop(config.as_object_mut().unwrap().remove("kubernetes")));
    a.start_agent();
    a.open_gate();
    let waiting = "an agent that belongs to the cluster, because this job came from there";
    a.await_status(json!({"maintenance": {"holdsSlot": true, "waitingFor": waiting}}));
    assert_eq!(a.trace(), ["p apply"]);

    a.submit(&packages);
    a.await_trace(2);
    assert_eq!(a.trace(), ["p apply", "reboot"]);
}

#[test]
fn an_idle_agent_writes_nothing_between_heartbeats() {
    let Some(cluster) = Cluster::start() else { return };
    let mut a = cluster.add_host("a");
    cluster.await_node("a", condition("True", "HardwareReady"));
    a.configure(json!({"health": {"interval": "10ms"}}));
    a.start_agent();
    let await_passes = |count| {
        let until = a.nvml_starts() + count;
        wait_until("probe passes", || a.nvml_starts() >= until);
    };
    a.await_status(json!({"cluster": {"connected": true}}));
    await_passes(20);
    let writes = cluster.writes().len();
    await_passes(150);
    // The passes may take less than the 3 s by which a routine write is delayed.
    assert_stays("it is quiet", Duration::from_secs(4), || cluster.writes().len() == writes);
    assert!(!a.agent.as_ref().unwrap().stderr().contains("CRDs are older"));
}

#[test]
fn a_warning_that_flaps_is_not_written_at_each_change_and_delays_no_fatal_fault() {
    let Some(cluster) = Cluster::start() else { return };
    let a = cluster.host("a");
    let command = ["sh", "-c", r#"! test -e "$MACHINE/broken""#];
    let check = json!({"name": "site", "command": command, "interval": "100ms"});
    a.configure(json!({"health": {"custom": [check], "severity": {"custom.site": "warning"}}}));
    let a = cluster.enrol(a);
    a.write("broken", "");
    let warned = json!({"status": {"health": {"findings": [{"check": "custom.site"}]}}});
    cluster.await_state("a", warned);

    let version = || cluster.await_state("a", json!({}))["metadata"]["resourceVersion"].take();
    let written = version();
    a.remove("broken");
    a.await_status(json!({"health": {"findings": []}}));
    // Any other change is written within 3 s.
    assert_stays("the NodeState is as it was", Duration::from_secs(5), || version() == written);

    let logged = Instant::now();
    a.log_xid(0, 79);
    cluster.await_state("a", json!({"status": {"health": {"verdict": "not_ready"}}}));
    assert!(logged.elapsed() < Duration::from_secs(30));
}

#[test]
fn an_agent_does_not_keep_writing_the_fields_that_an_older_crd_prunes() {
    const CRD: &str =
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/nodestates.nodekeeper.dev";
    const FIELDS: &str = "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties";
    let Some(cluster) = Cluster::start() else { return };
    let mut older = cluster.api.get(CRD);
    let fields = older.pointer_mut(FIELDS).unwrap().as_object_mut().unwrap();
    // A change of `hold` is written at once, so an agent that repeated it would do so many times a second.
    for field in ["hold", "gpus", "driverVersion", "faults", "quarantines"] {
        fields.remove(field);
    }
    cluster.api.send("PUT", CRD, older);
    let mut a = cluster.host("a");
    a.configure(json!({"health": {"interval": "10ms"}}));
    a = cluster.enrol(a);

    let before = cluster.writes().len();
    a.run("hold --until 1h --reason test").exited(0);
    wait_until("the hold to be written", || cluster.writes().len() > before);
    // The hold may go out in two writes: itself at once, and then the wait that it causes.
    let settled = before + 2;
    assert_stays("the agent is quiet", Duration::from_secs(4), || {
        cluster.writes().len() <= settled
    });
    let status = cluster.await_state("a", json!({}))["status"].take();
    assert!(status["hold"].is_null() && status["gpus"].is_null(), "{status}");
    assert_eq!(cluster.fleet("faults -o json").json()["withoutSummary"], json!(["a"]));
    let log = a.agent.as_ref().unwrap().stderr();
    assert_eq!(log.matches("its CRDs are older than this agent").count(), 1, "{log}");
}

#[test]
fn without_the_api_a_job_goes_as_far_as_its_interrupt_and_resumes_after() {
    let Some(cluster) = Cluster::start() else { return };
    let mut a = cluster.add_host("a");
    let _controller = cluster.controller();
    let extra = json!({"interrupt": {"type": "reboot"}, "stages": {"apply": {"run": gated()}}});
    cluster.create("r", &[package("p", &["config", "postInterrupt"], extra)], json!({}));
    a.await_trace(1);
    cluster.kill_api_server();
    a.open_gate();
    let waiting = json!({
        "cluster": {"connected": false},
        "health": {"verdict": "unknown", "findings": [{"check": "gpu.paused"}]},
        "maintenance": {"holdsSlot": true, "waitingFor": "the cluster to confirm this node's slot before the interrupt or the self-test"},
    });
    a.await_status(waiting.clone());
    assert_mentions(&a.run("status").stdout, &["Cut off from the cluster"]);
    a.start_agent();
    assert_has(
        &a.await_status(waiting),
        json!({"maintenance": {"packages": [{"stage": "interrupt", "state": "pending"}]}}),
    );
    assert_eq!(a.trace(), ["p apply", "p config"]);

    cluster.start_api_server();
    a.await_trace(3);
    a.reboot();
    cluster.await_complete("r");
    assert_eq!(a.trace(), ["p apply", "p config", "reboot", "p post-interrupt"]);
}

#[test]
fn a_refused_agent_backs_off_and_picks_up_a_renewed_credential() {
    let Some(cluster) = Cluster::start() else { return };
    // A server that answers every request with 401, and a body of two lines.
    let gateway = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (mut host, kubeconfig) = (cluster.host("a"), cluster.kubeconfig("agent"));
    let good = std::fs::read_to_string(kubeconfig).unwrap();
    let mut bad: serde_json::Value = serde_json::from_str(&good).unwrap();
    bad["clusters"][0]["cluster"] =
        json!({"server": format!("http://{}", gateway.local_addr().unwrap())});
    host.write("kubeconfig", bad.to_string());
    host.configure(json!({"kubernetes": {"kubeconfig": "kubeconfig"}}));
    cluster.add_node("a", json!({}));
    host.start_agent();

    let mut lists = Vec::new();
    for mut stream in gateway.incoming().flatten().take(100) {
        let head: Vec<_> = BufReader::new(&stream)
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        if head.first().is_some_and(|line| line.contains("fieldSelector")) {
            lists.push(Instant::now());
        }
        drop(stream.write_all(
            b"HTTP/1.1 401 No\r\nconnection: close\r\ncontent-length: 9\r\n\r\nno\nforged",
        ));
        if lists.len() == 7 {
            break;
        }
    }
    drop(gateway);
    // The agent has backed off. A slow machine can only make this pause longer.
    assert!((lists[6] - lists[5]).as_secs() >= 3);
    assert!(!host.agent.as_ref().unwrap().stderr().contains("\nforged"));

    host.write("kubeconfig", good);
    let _controller = cluster.controller();
    cluster.create("r", &[rig::package("p", &["apply"], json!({}))], json!({}));
    cluster.await_complete("r");
}

#[test]
fn a_host_with_capitals_in_its_name_joins_as_the_node_that_its_kubelet_registered() {
    let Some(cluster) = Cluster::start().filter(|_| needs_mounts()) else { return };
    let host = cluster.host("gpuhost01");
    host.configure(json!({"nodeName": null}));
    cluster.add_node("gpuhost01", json!({}));
    // The name is set in a UTS namespace of the agent's own.
    let mut command = host.program("unshare");
    command
        .args(["--uts", "sh", "-ec", r#"hostname GpuHost01; exec "$0" run"#])
        .arg(built("agent"));
    let _agent = host.await_daemon(Process::start(&mut command));
    let _controller = cluster.controller();
    cluster.create("r", &[package("p", &["apply"], json!({"drain": true}))], json!({}));
    cluster.await_rollout("r", json!({"phase": "complete", "counts": {"done": 1}}));
    // Slurm and FleetLock know the host by its own spelling, so that is kept.
    assert_eq!(host.status()["node"], "GpuHost01");
}
