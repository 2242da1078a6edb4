//! Choosing nodes by host lists and selectors.

use rig::{Cluster, assert_mentions};
use serde_json::json;

#[test]
fn host_lists_and_selectors_pick_nodes_and_hosts_alike() {
    let Some(cluster) = Cluster::start() else { return };
    let _hosts = [cluster.add_bare_host(cluster.host("hpc-009")), cluster.add_host("hpc-010")];
    cluster.add_node("hpc-011", json!({"metadata": {"labels": {"pool": "cpu"}}}));
    // The labels of a NodeState count only where there is no Node.
    cluster
        .kubectl("label nodestate hpc-010 nodekeeper.dev/bare-metal=true pool=cpu", "")
        .exited(0);

    for (picks, nodes) in [
        ("hpc-[009-011]", "hpc-009, hpc-010, hpc-011"),
        ("hpc-011 hpc-[010-011],hpc-009", "hpc-011, hpc-010, hpc-009"),
        ("-l pool=gpu", "hpc-009, hpc-010"),
        ("-l pool!=gpu", "hpc-011"),
        ("hpc-[010-011] -l pool=gpu", "hpc-010"),
    ] {
        let held =
            cluster.fleet(&format!("hold {picks} --until=1h --reason=test")).exited(0).stdout;
        assert!(held.starts_with(&format!("{nodes}: on hold")), "{picks}: {held}");
    }
    let listed = cluster.fleet("holds -l pool=cpu -o json").exited(0).json();
    assert_eq!(listed["holds"].as_array().unwrap().len(), 1);
    for (view, shown, left_out) in [
        ("nodes -l pool=gpu", "hpc-009", "hpc-011"),
        ("nodes hpc-[010-011]", "hpc-011", "hpc-009"),
        ("versions hpc-009", "hpc-009", "hpc-010"),
        ("faults -l pool=cpu", "hpc-011", "hpc-009"),
        ("why -l pool=gpu", "hpc-010", "hpc-011"),
    ] {
        let text = cluster.fleet(view).exited(0).stdout;
        assert!(text.contains(shown) && !text.contains(left_out), "{view}: {text}");
    }
    let mistyped = cluster.fleet("status hpc-[9-10] hpc-011").stderr;
    assert_mentions(&mistyped, &["no node named hpc-9, hpc-10\n"]);
    let histories = cluster.fleet("history -l pool=gpu -o json").exited(0).json();
    assert_eq!(
        histories["nodes"].as_object().unwrap().keys().collect::<Vec<_>>(),
        ["hpc-009", "hpc-010"]
    );

    for (picks, code, error) in [
        ("", 64, "NODE"),
        ("--selector=", 64, "cannot be empty"),
        ("-l a=b=c", 64, "is not a selector"),
        ("hpc-[3-1]", 64, "rising range"),
        ("-l pool=GPU", 1, "no node matches `pool=GPU`"),
        ("hpc-[009-012]", 1, "there is no node `hpc-012`"),
    ] {
        let refused = cluster.fleet(&format!("quarantine {picks} --reason=test")).exited(code);
        assert_mentions(&refused.stderr, &[error]);
    }
    assert!(cluster.await_state("hpc-009", json!({}))["spec"]["quarantine"].is_null());
}
