//! The chart and the image, under a real kubelet and containerd. It is one test, since booting is
//! slow.

use rig::{Cluster, Guest, assert_has, assert_mentions, built, has, packaged, wait_for};
use serde_json::{Value, json};

use super::{gated, package};

const PODS: &str = "/api/v1/namespaces/nk/pods";
const CONDITION: &str = "nodekeeper.dev/HardwareReady";

#[test]
#[ignore = "needs tests/run --all"]
fn a_daemon_set_pod_carries_its_node_through_a_real_reboot() {
    let cluster = Cluster::for_a_real_kubelet();
    let port = cluster.api_port;
    let guest = Guest::start(Some(port));
    join(&cluster, &guest);
    guest.install(&packaged(".deb"));
    let cluster = cluster.install_chart(&json!({
        "apiServer": {"host": Guest::API_HOST, "port": port},
        "image": {"pullPolicy": "Never"},
        "agent": {
            "config": {"health": {"interval": "10s", "settleAfterBoot": "1s", "expect": {"gpus": 1}}},
            "env": [{"name": "FAKE_NVML", "value": "/var/lib/nodekeeper/nvml.json"}, {"name": "FAKE_CUDA", "value": "/var/lib/nodekeeper/cuda.json"}],
        },
        "controller": {"replicas": 1, "hostNetwork": true},
    }));

    a_pod_and_a_unit_name_each_other(&cluster, &guest);
    a_driver_that_arrives_late_is_found(&cluster, &guest);
    a_self_test_finds_cuda_in_the_drivers_container(&cluster, &guest);
    a_step_outlives_its_pod_and_containerd(&cluster, &guest);
    the_second_node_waits_for_the_reboot(&cluster, &guest);

    cluster.helm("uninstall nodekeeper", &json!({})).exited(0);
    let node = cluster.node("guest");
    assert!(!node["status"]["conditions"].to_string().contains(CONDITION), "{node}");
    assert!(!node["metadata"]["annotations"].to_string().contains("nodekeeper"), "{node}");
    assert_mentions(&cluster.kubectl("get rollouts", "").exited(0).stdout, &["reboots"]);
}

fn join(cluster: &Cluster, guest: &Guest) {
    let import = "ctr --namespace k8s.io images import -";
    guest.feed(
        &packaged("64.oci.tar"),
        &format!("systemctl start containerd; {import}; import-pause-image"),
    );
    guest.feed(&cluster.path("ca.crt"), "cat > /etc/kubernetes/ca.crt");
    let kubeconfig = (std::fs::read_to_string(cluster.kubeconfig("kubelet")).unwrap())
        .replace("127.0.0.1", Guest::API_HOST)
        .replace(cluster.path("ca.crt").to_str().unwrap(), "ca.crt");
    guest.feed_text(&kubeconfig, "cat > /etc/kubernetes/kubeconfig; systemctl start kubelet");
    cluster.await_node(
        "guest",
        json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}),
    );
    cluster.patch_node("guest", json!({"metadata": {"labels": {"pool": "gpu"}}}));
}

/// The agent's pod, once `is_good` holds for its container.
#[track_caller]
fn await_pod(cluster: &Cluster, is_good: impl Fn(&Value) -> bool) -> Value {
    wait_for("the agent's pod", || {
        let mut pods =
            cluster.api.get(&format!("{PODS}?labelSelector=app.kubernetes.io/component%3Dagent"));
        let pod = pods["items"][0].take();
        let is_current = pod["metadata"]["deletionTimestamp"].is_null();
        if is_current && is_good(&pod["status"]["containerStatuses"][0]) {
            Ok(pod)
        } else {
            Err(pod["status"].to_string())
        }
    })
}

/// Deletes the agent's pod, and returns its replacement once that is ready.
fn replace_pod(cluster: &Cluster) -> Value {
    let name = await_pod(cluster, |_| true)["metadata"]["name"].take();
    cluster.api.send("DELETE", &format!("{PODS}/{}", name.as_str().unwrap()), json!({}));
    let pod = await_pod(cluster, |container| container["ready"] == true);
    assert_ne!(pod["metadata"]["name"], name);
    pod
}

fn a_pod_and_a_unit_name_each_other(cluster: &Cluster, guest: &Guest) {
    await_pod(cluster, |container| {
        container.to_string().contains("in the unit nodekeeper.service) holds the lock")
    });
    guest.run("systemctl disable --now nodekeeper");
    let pod = replace_pod(cluster);
    guest.try_run("systemctl start nodekeeper; systemctl stop nodekeeper");
    guest.run("systemctl stop nodekeeper");
    let holder = format!("the pod with UID {}", pod["metadata"]["uid"].as_str().unwrap());
    guest.await_output("journalctl --unit=nodekeeper", |log| log.contains(&holder));
    // Stopping the unit must not have removed the pod's socket.
    guest.await_status(json!({"daemon": "running", "cluster": {"connected": true}}));
}

fn a_driver_that_arrives_late_is_found(cluster: &Cluster, guest: &Guest) {
    let condition =
        |status| json!({"status": {"conditions": [{"type": CONDITION, "status": status}]}});
    cluster.await_node("guest", condition("False"));
    let pod = await_pod(cluster, |container| container["ready"] == true);

    let scenario = json!({"gpus": [{"pci": "00000000:1A:00.0"}]});
    guest.feed_text(&scenario.to_string(), "cat > /var/lib/nodekeeper/nvml.json");
    // Adds the driver as the GPU operator does: in a mount that appears after the pod has started.
    guest.feed(
        &built("libfake_nvml.so"),
        "install -D /dev/stdin /srv/driver/usr/lib64/libnvidia-ml.so.1
         echo /srv/driver /run/nvidia/driver none bind,X-mount.mkdir 0 0 >> /etc/fstab
         mount /run/nvidia/driver",
    );
    cluster.await_node("guest", condition("True"));
    let container = &pod["status"]["containerStatuses"][0]["containerID"];
    assert_eq!(
        &await_pod(cluster, |_| true)["status"]["containerStatuses"][0]["containerID"],
        container
    );
    assert_mentions(&guest.run("agent status -o json"), &["Debian"]);
}

fn a_self_test_finds_cuda_in_the_drivers_container(cluster: &Cluster, guest: &Guest) {
    guest.feed_text("{}", "cat > /var/lib/nodekeeper/cuda.json");
    guest.feed(&built("libfake_cuda.so"), "cat > /srv/driver/usr/lib64/libcuda.so.1");
    assert_mentions(&cluster.fleet("selftest guest").exited(0).stdout, &["host_to_gpu", "64 GB/s"]);
    cluster.await_holders(&[]);
}

fn a_step_outlives_its_pod_and_containerd(cluster: &Cluster, guest: &Guest) {
    let on_the_host = "[ $(readlink /proc/self/ns/mnt) = $(readlink /proc/1/ns/mnt) ]";
    let extra = json!({
        "interrupt": {"type": "service", "services": ["containerd"]},
        "stages": {"apply": {"run": gated("gate"), "check": on_the_host}},
    });
    cluster.create("restarts", &[package("s", &["postInterrupt"], extra)], json!({}));
    guest.await_console("at gate");
    replace_pod(cluster);
    guest.run("systemctl restart containerd");

    let refused = cluster.helm("uninstall nodekeeper", &json!({})).exited(1);
    assert_mentions(&refused.stderr, &["nodekeeper-pre-delete"]);
    assert_mentions(&cluster.api.get(PODS).to_string(), &["a job is under way on guest"]);
    assert!(cluster.is_cordoned("guest"));
    cluster.helm("rollback nodekeeper 1", &json!({})).exited(0);

    let starts = || guest.run("journalctl --unit=containerd _PID=1").matches("Started").count();
    let before = starts();
    guest.run("touch gate");
    cluster.await_complete("restarts");
    assert_eq!(guest.trace(), ["s apply", "s post-interrupt"]);
    assert_eq!(starts(), before + 1);
    assert!(!guest.history().to_string().contains("erroring"));
}

fn the_second_node_waits_for_the_reboot(cluster: &Cluster, guest: &Guest) {
    cluster.delete("rollouts", "restarts");
    // The chart's controller goes down with the guest. This one, with the same rights, takes over.
    let standby = cluster.controller_with("--namespace=nk");
    let mut b = cluster.add_confined_host("b");
    let ignore_b = |value: Value| {
        cluster.label("b", json!({"nodekeeper.dev/ignore": value}));
    };
    ignore_b("true".into());
    let on_either = |script: &str, on_b: &str| json!({"run": format!("if [ $NODEKEEPER_NODE = guest ]; then {script}; else {on_b}; fi")});
    let stages = json!({
        "apply": on_either(super::TRACE, rig::TRACE),
        "postInterrupt": on_either(&gated("back"), rig::TRACE),
    });
    cluster.create(
        "reboots",
        &[package("r", &[], json!({"interrupt": {"type": "reboot"}, "stages": stages}))],
        json!({}),
    );
    cluster.await_holders(&["guest"]);
    ignore_b(Value::Null);
    let b_waits = || {
        cluster.await_why("b", &["waiting", "held by guest"]);
        assert!(
            cluster.holders() == ["guest"] && !cluster.is_cordoned("b") && b.trace().is_empty()
        );
    };

    guest.await_reboots(1);
    let unreachable = |effect| json!({"key": "node.kubernetes.io/unreachable", "effect": effect});
    cluster.await_node(
        "guest",
        json!({"spec": {"taints": [unreachable("NoSchedule"), unreachable("NoExecute")]}}),
    );
    rig::wait_until("the standby to lead", || standby.stderr().contains("leading"));
    b_waits();

    // The kubelet was held back until now, so that the taints came however fast the boot was.
    guest.await_output("systemctl start kubelet; echo started", |output| output == "started\n");
    guest.await_console("at back");
    b_waits();
    guest.run("touch back");
    b.await_trace(2);
    let verified = json!({"name": "r", "stage": "verify", "state": "complete"});
    assert_has(
        &cluster.await_state("guest", json!({})),
        json!({"status": {"underWay": false, "packages": [verified]}}),
    );
    b.reboot();
    cluster.await_complete("reboots");
    assert!(has(
        &cluster.node("guest"),
        &json!({"status": {"conditions": [{"type": CONDITION, "status": "True"}]}})
    ));
    assert_eq!(guest.trace()[2..], ["r apply", "r post-interrupt"]);
    assert_eq!((guest.reboots(), cluster.most_cordoned()), (1, 1));
}
