//! The deadline of a wait and the place in the queue, as `agent fleet why` gives them.

use rig::{Cluster, assert_has, package};
use serde_json::{Value, json};

#[test]
fn each_wait_shows_its_deadline_and_nodes_go_in_the_order_of_their_places() {
    let Some(cluster) = Cluster::start() else { return };
    let [mut a, _b, _c] = ["a", "b", "c"].map(|name| cluster.add_host(name));
    let pods = ["a", "b", "c"].map(|name| cluster.add_pod(name, name, json!({})));
    let _controller = cluster.controller();
    let reboots = package("p", &["apply"], json!({"interrupt": {"type": "reboot"}}));
    cluster.create("r", &[reboots], json!({"drain": {"timeout": "1h"}, "returnWithin": "3h"}));
    let why = |node: &str| cluster.fleet(&format!("why {node} -o json")).exited(0).json();

    cluster.await_holders(&["a"]);
    cluster.await_why("a", &["deadline: ", "UTC (in 5", "It loses the slot unless it starts by"]);
    let holder = why("a");
    assert!(holder["claimBy"].is_string() && holder["claimBy"] == holder["rollouts"][0]["until"]);
    assert_eq!(holder["rollouts"][0]["queue"], Value::Null);
    for (place, node) in [(1, "b"), (2, "c")] {
        cluster.await_why(node, &["held by a", &format!("place in the queue: {place} of 2")]);
        assert_has(&why(node), json!({"rollouts": [{"queue": {"place": place, "length": 2}}]}));
    }

    cluster.remove_pod(&pods[0]);
    cluster.await_why("a", &["It counts as lost unless it reports by", "(in 2h 5"]);
    assert!(why("a")["returnBy"].is_string());
    a.perform_reboot(1);
    cluster.await_holders(&["b"]);
    cluster.await_why("c", &["place in the queue: 1 of 1"]);
}

#[test]
fn a_requested_reboot_has_a_place_among_the_others() {
    let Some(cluster) = Cluster::start() else { return };
    let hosts = ["a", "b"].map(|name| cluster.add_host(name));
    for host in &hosts {
        host.run("reboot --reason test").exited(0);
    }
    cluster.await_why("a", &["requested_reboot", "place in the queue: 1 of 2"]);
    cluster.await_why("b", &["requested_reboot", "place in the queue: 2 of 2"]);
}
