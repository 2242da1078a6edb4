//! How often the agent calls slurmctld, as `sdiag` counts it.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::Duration;

use rig::{Release, Slurm, assert_stays, wait_until};
use serde_json::json;

use super::{node, reboots};

on_both_releases!(
    a_standing_fault_costs_no_job_table_and_no_node_table,
    a_drain_lists_the_jobs_once_while_the_node_stays_busy,
    the_end_of_the_last_job_on_a_mixed_node_is_noticed,
);

/// These are the calls for all the nodes and all the jobs of a cluster.
const TABLES: [&str; 2] = ["NODE_INFO", "JOB_INFO"];

/// With this a job takes one of two CPUs, and the node is `MIXED`.
const SHARED: &str =
    "SelectType=select/cons_tres\nSelectTypeParameters=CR_CPU\nNodeName=DEFAULT CPUs=2";

fn count(calls: &BTreeMap<String, u64>, kind: &str) -> u64 {
    calls.get(kind).copied().unwrap_or(0)
}

fn a_standing_fault_costs_no_job_table_and_no_node_table(release: Release) {
    let Some(slurm) = Slurm::start_release(release, "") else { return };
    let machine = node(&slurm);
    machine.log_xid(0, 79);
    slurm.reset_calls();
    let daemon = machine.daemon();
    wait_until("the drain", || daemon.stderr().contains("told Slurm"));
    // A read before the drain, one after it, one once the journal has it, and the first slow one.
    assert_stays("there have been four reads at most", Duration::from_secs(6), || {
        count(&slurm.calls(), "NODE_INFO_SINGLE") <= 4
    });
    let calls = slurm.calls();
    assert_eq!((TABLES.map(|kind| count(&calls, kind)), calls["UPDATE_NODE"]), ([0, 0], 1));
}

fn a_drain_lists_the_jobs_once_while_the_node_stays_busy(release: Release) {
    let Some(slurm) = Slurm::start_release(release, "") else { return };
    let machine = node(&slurm);
    let _daemon = machine.daemon();
    slurm.start_job();
    slurm.reset_calls();
    machine.submit(&reboots());
    wait_until("many reads of the node", || count(&slurm.calls(), "NODE_INFO_SINGLE") >= 8);
    // `squeue` loads both tables. The second listing is made once the journal has the drain.
    let calls = slurm.calls();
    assert_eq!(TABLES.map(|kind| count(&calls, kind)), [2, 2], "{calls:?}");
    slurm.end_job();
    machine.await_trace(2);
}

fn the_end_of_the_last_job_on_a_mixed_node_is_noticed(release: Release) {
    let Some(slurm) = Slurm::start_release(release, SHARED) else { return };
    let machine = node(&slurm);
    let _daemon = machine.daemon();
    slurm.start_job();
    assert_eq!(slurm.state(), "MIXED");
    machine.submit(&reboots());
    machine.await_waiting("jobs on the node: 1");
    slurm.end_job();
    machine.await_trace(2);
}

/// Prints the figures in docs/operate/bare-metal.md. The first ten minutes are counted apart, since the pauses
/// are still growing then.
#[test]
#[ignore = "takes 40 minutes"]
fn calls_for_each_node() {
    let mut nodes = Vec::new();
    for release in [Release::Native, Release::V24_11] {
        for case in ["idle", "faulty", "allocated", "mixed"] {
            let conf = if case == "mixed" { SHARED } else { "" };
            let Some(slurm) = Slurm::start_release(release, conf) else { return };
            let machine = node(&slurm);
            machine.configure(json!({"health": {"interval": "30s"}}));
            match case {
                "faulty" => machine.log_xid(0, 79),
                "allocated" | "mixed" => slurm.start_job(),
                _ => {}
            }
            slurm.reset_calls();
            let daemon = machine.daemon();
            if matches!(case, "allocated" | "mixed") {
                machine.submit(&reboots());
            }
            nodes.push((case, daemon, machine, slurm));
        }
    }
    for minutes in [10, 30] {
        sleep(Duration::from_mins(minutes));
        for (case, _, _, slurm) in &nodes {
            println!("{:?}, {case}, {minutes} minutes: {:?}", slurm.release(), slurm.calls());
            slurm.reset_calls();
        }
    }
    // The end of the last job on a mixed node is noticed once its listing has run out.
    let mixed = || nodes.iter().filter(|(case, ..)| *case == "mixed");
    mixed().for_each(|(.., slurm)| slurm.end_job());
    sleep(Duration::from_secs(90));
    for (_, _, machine, _) in mixed() {
        machine.await_trace(2);
    }
}
