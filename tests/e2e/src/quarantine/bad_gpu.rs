//! One bad GPU, from its first Xid to its replacement, as `docs/start/bad-gpu.md` tells it.

use rig::{
    Cluster, Host, Release, Slurm, assert_has, assert_mentions, assert_stays, gpu_address,
    wait_until,
};
use serde_json::json;

use super::{A_WHILE, await_quarantine, enable_repair, reboots};

const OLD_SERIAL: &str = "1650923000001";
const NEW_SERIAL: &str = "1650923000099";
const NEW_UUID: &str = "GPU-00000000-0000-0000-0000-000000000099";

on_both_releases!(in_slurm);

#[test]
fn in_kubernetes() {
    let Some(cluster) = Cluster::start() else { return };
    let bad = cluster.enrol(repairing_host(&cluster));
    follow_bad_gpu(&cluster, bad, || cluster.is_cordoned("bad"));
}

fn in_slurm(release: Release) {
    let Some(cluster) = Cluster::start() else { return };
    let Some(slurm) = Slurm::start_release(release, "") else { return };
    let host = repairing_host(&cluster);
    slurm.attach(&host);
    follow_bad_gpu(&cluster, cluster.add_bare_host(host), || slurm.state().contains("DRAIN"));
}

/// The limit on repairs is out of reach, so that only the count of repeats can stop them.
fn repairing_host(cluster: &Cluster) -> Host {
    let host = cluster.host("bad");
    enable_repair(&host, 10);
    host
}

fn fall_off_the_bus(host: &Host, boot: usize) {
    host.log(&format!("NVRM: the driver's own line in boot {boot}"));
    host.log_xid(0, 79);
}

fn follow_bad_gpu(cluster: &Cluster, mut bad: Host, is_out_of_service: impl Fn() -> bool) {
    let _controller = cluster.controller();
    let mut good = cluster.host("good");
    good.replace_gpu(0, "1650923000002", "GPU-00000000-0000-0000-0000-000000000002");
    good = cluster.enrol(good);

    for boot in 1..=2 {
        fall_off_the_bus(&bad, boot);
        bad.perform_reboot(boot);
        bad.await_idle();
        cluster.await_holders(&[]);
        wait_until("the repaired node to return", || !is_out_of_service());
    }
    fall_off_the_bus(&bad, 3);
    await_quarantine(&bad, "automatic");
    wait_until("the node to be taken out", &is_out_of_service);
    assert_mentions(&bad.run("status").stdout, &["quarantined", "3 times"]);

    // A power cut wipes the fault from the kernel log, and the node stays out.
    bad.power_off();
    bad.write("kmsg", "");
    bad.start_agent();
    cluster.await_state("bad", json!({"status": {"health": {"verdict": "ready"}}}));
    cluster.create("r", &reboots(), json!({}));
    good.perform_reboot(1);
    cluster.await_rollout("r", json!({"phase": "complete", "counts": {"done": 1, "ignored": 1}}));
    assert_stays("it is out of service", A_WHILE, &is_out_of_service);
    assert_eq!(bad.trace(), ["reboot", "reboot"]);

    good.log_xid(0, 79);
    cluster.await_state("good", json!({"status": {"health": {"verdict": "not_ready"}}}));
    good.run("accept").exited(0);
    let ranking = || cluster.fleet("faults -o json").exited(0).json();
    wait_until("both nodes to be ranked", || ranking()["nodes"][1].is_object());
    assert_has(&ranking()["nodes"][0], json!({"name": "bad", "fatal": 3}));
    assert_has(&ranking()["gpus"][0], json!({"serial": OLD_SERIAL, "fatal": 3}));

    let report = bad.report();
    let logs = report.evidence("fault_began");
    assert_eq!(logs.len(), 3);
    for (boot, (_, lines)) in (1..).zip(logs) {
        assert_mentions(lines, &[&format!("own line in boot {boot}"), "NVRM: Xid", "79"]);
    }
    assert_mentions(report.text("faults.json"), &[OLD_SERIAL]);

    bad.power_off();
    bad.replace_gpu(0, NEW_SERIAL, NEW_UUID);
    bad.start_agent();
    bad.await_status(json!({"health": {"verdict": "ready", "gpus": [{"uuid": NEW_UUID}]}}));
    assert!(is_out_of_service());
    cluster.fleet("release bad --reason replaced").exited(0);
    bad.perform_reboot(3);
    cluster.await_rollout("r", json!({"phase": "complete", "counts": {"done": 2}}));
    wait_until("the node to return", || !is_out_of_service());

    let faults = bad.run("faults -o json").json()["faults"].take();
    assert_has(&faults, json!([{"code": 79}]));
    for fault in faults.as_array().unwrap() {
        assert_has(
            fault,
            json!({"device": gpu_address(0), "serial": OLD_SERIAL, "replaced": true}),
        );
    }
    assert!(!bad.status().to_string().contains("fault.repeated"));
    assert_has(&bad.history(), json!([{"message": "released", "by": "admin", "note": "replaced"}]));
}
