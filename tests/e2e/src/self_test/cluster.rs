//! Self-tests under a controller, with a real API server.

use rig::{
    Cluster, Host, Machine, assert_has, assert_mentions, assert_stays, await_metric, gpu_address,
    package, wait_until,
};
use serde_json::{Value, json};

use super::{A_WHILE, await_result, break_cuda, driver, is_quarantined, slow};

const STARTUP_TAINT: &str = "example.dev/new";

fn host(cluster: &Cluster, name: &'static str, settings: Value) -> Host {
    let host = cluster.host_on(name, Machine::with_gpus(4));
    host.configure(json!({"health": {"interval": "300ms"}}));
    host.configure(settings);
    host
}

#[track_caller]
fn await_in_service(cluster: &Cluster, name: &str) {
    cluster.await_holders(&[]);
    wait_until("the node to be uncordoned", || !cluster.is_cordoned(name));
}

#[test]
fn a_repaired_node_with_a_slow_gpu_is_quarantined_until_a_later_self_test_passes() {
    let Some(cluster) = Cluster::start() else { return };
    let _controller = cluster.controller();
    let settings = json!({"repair": {"enabled": true}, "selfTest": {"afterRepair": true}});
    let mut a = cluster.enrol(host(&cluster, "a", settings));
    a.set_cuda_gpu(2, slow());
    a.log_xid(2, 79);
    a.perform_reboot(1);

    // The quarantine takes over from the slot, with no moment in which a pod could land.
    wait_until("the repair to give up its slot", || {
        assert!(cluster.is_cordoned("a"));
        cluster.holders().is_empty()
    });
    let numbers = "32.0 GB/s, 50% of the 64.0 GB/s";
    cluster.await_why("a", &["quarantined", numbers]);
    // The API server stores a whole number without its decimal point.
    let mut failure = json!({"name": "host_to_gpu", "device": gpu_address(2), "value": 32});
    cluster.await_state("a", json!({"status": {"selfTest": {"last": {"tests": [failure]}}}}));
    failure["value"] = 32.0.into();
    assert_mentions(&a.run("faults").stdout, &["selftest.host_to_gpu", numbers]);
    assert_mentions(&a.run("history").stdout, &["self_repair", numbers]);

    a.reboot();
    let again = cluster.fleet("selftest a -o json").exited(1).json();
    assert_has(&again, json!({"result": "failed", "nodes": [{"node": "a", "tests": [failure]}]}));
    cluster.await_holders(&[]);
    assert_stays("it is cordoned", A_WHILE, || cluster.is_cordoned("a"));

    a.set_cuda(json!({}));
    assert_mentions(&cluster.fleet("selftest a --reason reseated").exited(0).stdout, &["passed"]);
    await_in_service(&cluster, "a");
    wait_until("the taint to go", || cluster.node("a")["spec"] == json!({}));
    assert_eq!((a.reboots(), a.cuda_starts(), is_quarantined(&a)), (1, 3, false));
    assert_mentions(&a.run("history").stdout, &["by admin: reseated", "has passed a self-test"]);
}

#[test]
fn a_rollout_halts_at_its_first_node_when_the_new_driver_cannot_start_cuda() {
    let Some(cluster) = Cluster::start() else { return };
    let _controller = cluster.controller();
    let hosts = ["a", "b", "c"].map(|name| cluster.add_host(name));
    let installs = |version: &str, scenario: Value| {
        let run = format!(
            r#"echo '{scenario}' > "$MACHINE/cuda.json"; echo {version} >> "$MACHINE/trace""#
        );
        [package("driver", &[], json!({"version": version, "stages": {"apply": {"run": run}}}))]
    };
    let broken = installs("2", json!({"calls": {"cuInit": {"fail": 803}}}));
    cluster.create("r", &broken, json!({"selfTest": true}));
    cluster.await_rollout("r", json!({"phase": "halted"}));
    let changed = || hosts.iter().filter(|host| !host.trace().is_empty()).collect::<Vec<_>>();
    assert_stays("one node has the driver", A_WHILE, || changed().len() == 1);
    let first = changed()[0];
    cluster.await_why(first.name, &["could not tell", "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"]);
    assert_eq!(cluster.holders(), [first.name]);
    // The driver is to blame, and not the hardware.
    assert!(cluster.is_cordoned(first.name) && !is_quarantined(first));
    let refused = cluster.fleet(&format!("selftest {}", first.name)).exited(2);
    assert_mentions(&refused.stderr, &["agent fleet retry"]);

    cluster.edit("r", json!({"packages": installs("3", json!({}))}));
    cluster.await_complete("r");
    for host in &hosts {
        await_result(host, "passed");
    }
}

#[test]
fn the_quarantine_after_a_rollouts_failed_self_test_lifts_no_halt() {
    let Some(cluster) = Cluster::start() else { return };
    let _controller = cluster.controller();
    let hosts = ["a", "b"].map(|name| cluster.enrol(host(&cluster, name, json!({}))));
    for host in &hosts {
        host.set_cuda_gpu(0, slow());
    }
    cluster.create("r", &driver("1"), json!({"selfTest": true}));
    cluster.await_rollout("r", json!({"phase": "halted"}));
    assert_eq!(hosts.iter().filter(|host| is_quarantined(host)).count(), 1);
    let tests = || hosts.iter().map(|host| host.cuda_starts()).sum::<usize>();
    assert_stays("one node has been tested", A_WHILE, || tests() == 1);
}

#[test]
fn requested_self_tests_wait_for_a_hold_a_slot_and_a_drain() {
    let Some(cluster) = Cluster::start() else { return };
    let _controller = cluster.controller();
    let hosts = ["a", "b"].map(|name| cluster.add_host(name));
    let tests = || hosts.iter().map(|host| host.cuda_starts()).sum::<usize>();
    assert_mentions(&cluster.fleet("selftest a nobody").exited(2).stderr, &["no node `nobody`"]);
    cluster.fleet("hold --all --until 1h --reason demo").exited(0);
    cluster.fleet("selftest a b --no-wait").exited(0);
    cluster.await_why("a", &["self_test", "demo"]);
    cluster.fleet("selftest b --cancel").exited(0);
    hosts[1].await_idle();

    let pod = cluster.add_pod("trainer", "a", json!({}));
    cluster.fleet("hold --all --release").exited(0);
    wait_until("the eviction", || cluster.is_evicted(&pod));
    cluster.fleet("selftest b --no-wait").exited(0);
    cluster.await_state("b", json!({"status": {"request": {"rollout": "self_test"}}}));
    assert_stays("neither is tested", A_WHILE, || tests() == 0);
    cluster.remove_pod(&pod);
    for host in &hosts {
        await_result(host, "passed");
    }
    await_in_service(&cluster, "b");
    assert_eq!((tests(), cluster.most_cordoned()), (2, 1));
}

#[test]
fn a_node_that_loses_its_journal_is_not_drained_again_for_an_old_request() {
    let Some(cluster) = Cluster::start() else { return };
    let _controller = cluster.controller();
    let mut a = cluster.add_host("a");
    cluster.fleet("selftest a").exited(0);
    await_in_service(&cluster, "a");
    a.power_off();
    a.remove("state");
    a.start_agent();
    a.await_status(json!({"cluster": {"connected": true}, "health": {"verdict": "ready"}}));
    assert_stays("it has been tested once", A_WHILE, || {
        a.cuda_starts() == 1 && !cluster.is_cordoned("a")
    });
}

#[test]
fn a_scheduled_self_test_evicts_nothing() {
    let Some(cluster) = Cluster::start() else { return };
    let mut a = cluster.enrol(host(&cluster, "a", json!({"selfTest": {"every": "7d"}})));
    let pod = cluster.add_pod("notebook", "a", json!({}));
    let _controller = cluster.controller();
    wait_until("it to be called off", || a.run("history").stdout.contains("node is in use"));
    await_in_service(&cluster, "a");
    assert_stays("it stays in service", A_WHILE, || !cluster.is_cordoned("a"));
    assert!(!cluster.is_evicted(&pod) && a.cuda_starts() == 0);

    cluster.remove_pod(&pod);
    a.set_clock(2);
    a.start_agent_on_own_clock();
    await_result(&a, "passed");
    await_in_service(&cluster, "a");
}

#[test]
fn a_wrong_scheduled_test_cannot_fail_a_whole_fleet() {
    let Some(cluster) = Cluster::start() else { return };
    let wrong = json!({"every": "7d", "builtIn": false, "commands": [{"name": "wrong", "command": ["false"]}]});
    let names = ["a", "b", "c", "d"];
    let hosts = names.map(|name| cluster.enrol(host(&cluster, name, json!({"selfTest": wrong}))));
    let controller = cluster.controller_with("--repair-limit=1 --listen=127.0.0.1:0");
    await_metric(&controller, "controller_self_tests_stopped", 1);
    cluster.await_holders(&[]);
    let untested = || hosts.iter().filter(|host| host.status()["health"]["verdict"] == "ready");
    assert_stays("two are untested", A_WHILE, || untested().count() == 2);
    cluster.await_why(untested().next().unwrap().name, &["scheduled self-tests are stopped"]);
    let failed = hosts.iter().find(|host| host.status()["health"]["verdict"] != "ready");
    rig::await_paged(&cluster, &controller, "SelfTestsStopped", failed.unwrap().name);
    wait_until("only one to be out", || {
        names.iter().filter(|name| cluster.is_cordoned(name)).count() == 1
    });
}

fn add_new_host(cluster: &Cluster, name: &'static str, prepare: impl Fn(&Host)) -> Host {
    let mut host = host(cluster, name, json!({"selfTest": {"newNodes": true}}));
    prepare(&host);
    cluster.add_node(
        name,
        json!({"spec": {"taints": [{"key": STARTUP_TAINT, "effect": "NoSchedule"}]}}),
    );
    host.start_agent_on_own_clock();
    host
}

fn is_new(cluster: &Cluster, name: &str) -> bool {
    cluster.node(name)["spec"]["taints"].to_string().contains(STARTUP_TAINT)
}

#[test]
fn a_new_node_keeps_its_start_up_taint_until_it_has_passed() {
    let Some(cluster) = Cluster::start() else { return };
    let _controller = cluster.controller_with(&format!("--startup-taint={STARTUP_TAINT}"));
    let old = cluster.enrol(host(&cluster, "old", json!({"selfTest": {"newNodes": true}})));
    let good = add_new_host(&cluster, "good", |_| ());
    let bad = add_new_host(&cluster, "bad", |host| host.set_cuda_gpu(1, slow()));
    let unready = add_new_host(&cluster, "unready", |host| break_cuda(host));
    wait_until("the good node's taint to go", || !is_new(&cluster, "good"));
    assert_eq!(good.cuda_starts(), 1);
    await_result(&bad, "failed");
    cluster.await_why("unready", &["another self-test at", "DRIVER_MISMATCH"]);
    assert_stays("both are tainted", A_WHILE, || {
        is_new(&cluster, "bad") && is_new(&cluster, "unready")
    });

    unready.set_cuda(json!({}));
    unready.set_clock(1);
    bad.run("accept").exited(0);
    wait_until("their taints to go", || !is_new(&cluster, "bad") && !is_new(&cluster, "unready"));
    assert_eq!([&old, &bad, &unready].map(|host| host.cuda_starts()), [0, 1, 2]);
}

#[test]
fn a_node_whose_start_up_taint_is_lifted_by_hand_is_not_drained_for_another_try() {
    let Some(cluster) = Cluster::start() else { return };
    let _controller = cluster.controller_with(&format!("--startup-taint={STARTUP_TAINT}"));
    let a = add_new_host(&cluster, "a", |host| break_cuda(host));
    assert!(a.await_waiting("another self-test")["waitingUntil"].is_string());
    let shown = a.run("status").stdout;
    assert!(shown.contains("another self-test at") && !shown.contains("due by"), "{shown}");
    cluster.set_taints("a", &[]);
    a.await_idle();
    a.set_clock(2);
    assert_stays("it has been tested once", A_WHILE, || a.cuda_starts() == 1);
    assert!(!cluster.is_cordoned("a"));
}
