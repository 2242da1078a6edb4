//! `agent.config`, whose schema is derived from the config's types.

use rig::{Cluster, assert_has, assert_mentions};
use serde_json::json;

use super::agent_config;

#[test]
fn every_section_that_suits_a_pod_reaches_the_agent() {
    let config = json!({
        "health": {
            "xid": {"79": {"class": "fatal", "action": "reboot"}},
            "severity": {"gpu.*": "warning"},
            "profiles": [{"name": "h100", "gpuModel": "*H100*", "expect": {"rdmaRateGbps": 2.5}}],
            "custom": [{"name": "disk", "command": ["true"], "interval": "5m"}],
        },
        "maintenance": {"enabled": false, "sources": {"maxSizeMiB": 1_000_000}},
        "rebootRequired": {},
        "slurm": {"binDir": "/opt/slurm/bin"},
    });
    let values = json!({"agent": {"config": config}, "sources": {"pullSecret": "login"}});
    let Some(cluster) = Cluster::with_chart(&values) else { return };
    assert_has(&agent_config(&cluster), config);
    assert!(agent_config(&cluster)["rebootRequired"].is_object());

    let flags = "--set=agent.config.repair.enabled=true,agent.config.repair.maxRepairs=3";
    cluster.helm(&format!("upgrade nodekeeper CHART {flags}"), &json!({})).exited(0);
    assert_has(&agent_config(&cluster), json!({"repair": {"enabled": true, "maxRepairs": 3}}));

    let flags = "--set=agent.config.rebootRequired=null,agent.config.slurm=null";
    cluster.helm(&format!("upgrade nodekeeper CHART --values=values {flags}"), &values).exited(0);
    let switched_off = agent_config(&cluster);
    assert!(switched_off["rebootRequired"].is_null() && switched_off["slurm"].is_null());

    // The agent reads these loose spellings, so the schema must let them through.
    let loose = json!({
        "health": {
            "linkDebounce": 0, "ignore": null, "nvmlLibrary": null,
            "expect": {"driverVersion": 580.65, "nics": null, "gpus": "8"},
            "custom": [{"name": 7, "command": [true, 5]}],
        },
        "maintenance": {"sources": null, "enabled": "true"},
    });
    cluster
        .helm("upgrade nodekeeper CHART --values=values", &json!({"agent": {"config": loose}}))
        .exited(0);
    assert_has(&agent_config(&cluster), json!({"health": {"expect": {"driverVersion": "580.65"}}}));

    for (config, cause) in [
        (json!({"health": {"expect": {"gpu": 8}}}), "gpu"),
        (json!({"health": {"expect": {"gpus": "eight"}}}), "gpus"),
        (json!({"health": {"interval": 30}}), "interval"),
        (json!({"health": {"xid": {"79": {"class": "bad"}}}}), "class"),
        (json!({"repair": {"maxRepairs": 0}}), "maxRepairs"),
        (json!({"repair": {"resetCommand": "nvidia-smi -r"}}), "resetCommand"),
        (json!({"nodeName": "a"}), "nodeName"),
        (json!({"kubernetes": {"kubeconfig": "/k"}}), "kubeconfig"),
        (json!({"fleetLock": {"url": "https://locks.example"}}), "fleetLock"),
    ] {
        let values = json!({"agent": {"config": config}});
        let refusal = cluster.helm("template CHART --values=values", &values).exited(1);
        assert_mentions(&refusal.stderr, &[cause]);
    }
}
