//! What the agent costs a node of 8 GPUs and 8 ports in a cluster, and how fast it answers.
//!
//! As a test it is short and asserts no time. `tests/bench` runs it in full on the packaged build.

mod baseline;
mod cpu;
mod idle;
mod jobs;
mod latency;
mod table;

use std::time::Duration;

use rig::{Cluster, Machine, needs_programs, setting, wait_until};
use serde_json::json;

use table::Table;

#[test]
fn every_figure_of_a_node_can_be_measured() {
    if !needs_programs(&[baseline::PROGRAM]) {
        return;
    }
    let Some(cluster) = Cluster::start_alone() else { return };
    let window = Duration::from_secs(setting("BENCH_IDLE_SECONDS", 1) as u64);
    let samples = setting("BENCH_SAMPLES", 3);

    let controller = cluster.controller();
    wait_until("the controller to lead", || controller.stderr().contains("leading"));
    let machine = Machine::full_size();
    machine.configure(json!({"listen": "127.0.0.1:0"}));
    let mut host = cluster.enrol(cluster.host_on("a", machine));
    let health = host.status()["health"].take();
    assert_eq!(["gpus", "ports"].map(|kind| health[kind].as_array().unwrap().len()), [8, 8]);

    let mut table = Table::default();
    idle::measure(&cluster, &host, window, &mut table);
    latency::of_an_xid(&cluster, &host, samples, &mut table);
    latency::of_status(&host, samples, &mut table);
    jobs::stage_overhead(&cluster, &host, samples.min(40), &mut table);
    jobs::reboots(&cluster, &mut host, samples.div_ceil(20), &mut table);
    println!("\n{table}");
}
