//! A guest that hangs in its reboot, and the power cycle that brings it back.

use rig::{Cluster, Guest, Ipmi, assert_mentions, packaged};
use serde_json::json;

use super::package;

/// A unit that never stops, so that the next shutdown never ends. It is gone after a boot.
const HANG: &str = "systemd-run --unit=hang --remain-after-exit --property=TimeoutStopSec=infinity \
    --property='ExecStop=/bin/sh -c \"echo the shutdown hangs > /dev/ttyS0; exec sleep infinity\"' true";

#[test]
#[ignore = "needs tests/run --all"]
fn a_hung_reboot_gets_one_power_cycle_though_the_controller_is_killed() {
    let cluster = Cluster::start().unwrap();
    let bmc = Ipmi::start();
    let mut guest = Guest::start(Some(cluster.api_port));
    join(&cluster, &guest);
    guest.run(HANG);

    let config = json!({"nodes": {"guest": bmc.entry()}});
    let first = cluster.power_controller(&config);
    let reboots =
        package("p", &["apply", "postInterrupt"], json!({"interrupt": {"type": "reboot"}}));
    cluster.create("r", &[reboots], json!({"returnWithin": "30s"}));
    guest.await_console("the shutdown hangs");

    bmc.await_requests(1);
    let first_log = first.stderr();
    drop(first);
    let second = cluster.power_controller(&config);
    guest.cut_power();
    bmc.report_power(false);
    bmc.await_requests(2);
    bmc.report_power(true);
    bmc.await_fence_agents_success();
    assert!(cluster.holders() == ["guest"] && cluster.is_cordoned("guest"));
    guest.power_on();

    cluster.await_complete("r");
    cluster.await_holders(&[]);
    guest.await_done();
    assert!(!cluster.is_cordoned("guest"));
    assert_eq!(guest.trace(), ["p apply", "p post-interrupt"]);
    assert_eq!((bmc.requests(), guest.reboots()), (vec!["0".into(), "1".into()], 0));
    let shown = first_log + &second.stderr() + &cluster.records();
    assert_mentions(&shown, &["PowerCycleStarted"]);
    assert!(!shown.contains(Ipmi::PASSWORD));
}

fn join(cluster: &Cluster, guest: &Guest) {
    guest.install(&packaged(".deb"));
    guest.feed(&cluster.path("ca.crt"), "cat > /etc/nodekeeper/ca.crt");
    let kubeconfig = (std::fs::read_to_string(cluster.kubeconfig("agent")).unwrap())
        .replace("127.0.0.1", Guest::API_HOST)
        .replace(cluster.path("ca.crt").to_str().unwrap(), "ca.crt");
    guest.feed_text(&kubeconfig, "cat > /etc/nodekeeper/kubeconfig");
    cluster.add_node("guest", json!({}));
    guest.configure(&json!({
        "nodeName": "guest",
        "kubernetes": {"kubeconfig": "kubeconfig"},
        "health": {"settleAfterBoot": "1s"},
    }));
    cluster.await_state("guest", json!({"status": {"health": {"verdict": "ready"}}}));
}
