//! When an edit of a Rollout reaches a job that has begun.

use std::time::Duration;

use nix::sys::signal::Signal;
use rig::{Cluster, assert_stays, gated, package, signal, wait_until};
use serde_json::json;

use super::{await_code, versioned};

#[test]
fn only_an_edit_made_after_a_kill_runs_a_held_step_again() {
    let Some(cluster) = Cluster::start() else { return };
    let a = cluster.add_host("a");
    let _controller = cluster.controller();
    let flash = |timeout: &str| {
        let stages = json!({"apply": {"run": gated()}});
        [package("flash", &[], json!({"ifKilled": "hold", "timeout": timeout, "stages": stages}))]
    };
    cluster.create("r", &flash("2m"), json!({}));
    a.await_trace(1);
    cluster.edit("r", json!({"packages": flash("3m")}));
    cluster.await_state("a", json!({"spec": {"work": [{"held": true}]}}));

    signal(a.pid("step.pid"), Signal::SIGKILL);
    await_code(&cluster, &a, "job_failed");
    cluster.await_state("a", json!({"spec": {"work": [{"held": false}]}}));
    assert_stays("the flash has run once", Duration::from_secs(2), || a.trace().len() == 1);

    a.open_gate();
    cluster.edit("r", json!({"packages": flash("4m")}));
    cluster.await_complete("r");
    assert_eq!(a.trace().len(), 2);
}

#[test]
fn a_node_that_was_set_aside_runs_the_current_document_under_its_new_slot() {
    let Some(cluster) = Cluster::start() else { return };
    let mut a = cluster.add_host("a");
    let _controller = cluster.controller();
    let packages = |driver: &str| {
        let (mut kernel, mut driver) = (versioned("kernel", "6"), versioned("driver", driver));
        kernel["interrupt"] = json!({"type": "reboot"});
        driver["dependsOn"] = json!(["kernel"]);
        [kernel, driver]
    };
    cluster.create("r", &packages("580"), json!({}));
    a.await_trace(2);
    a.power_off();
    cluster.fleet("set-aside a").exited(0);
    cluster.await_holders(&[]);
    cluster.edit("r", json!({"packages": packages("570")}));
    cluster.await_rollout("r", json!({}));

    a.start_agent();
    cluster.await_complete("r");
    wait_until("the cordon to go", || !cluster.is_cordoned("a"));
    assert_eq!(a.trace(), ["kernel 6", "reboot", "driver 570"]);
}
