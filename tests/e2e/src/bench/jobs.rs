//! What the agent adds to a job: time between stages, time after a boot, and API writes.

use std::fs::{self, File};
use std::io::Write;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use rig::{Cluster, Host, has, package, wait_until, wait_until_precisely};
use serde_json::{Value, json};

use super::table::{Table, Target, float, percentile};

pub fn stage_overhead(cluster: &Cluster, host: &Host, stages: usize, table: &mut Table) {
    let extra = json!({"stages": {"apply": {"run": "true", "check": "true"}}});
    let packages = (0..=stages).map(|number| package(&format!("p{number}"), &[], extra.clone()));
    cluster.create("stages", &packages.collect::<Vec<_>>(), json!({}));
    // Polls a file, since polling the API would take a core from the job that is being timed.
    wait_until("the job", || host.read("state/history.jsonl").contains("slot back"));
    cluster.await_complete("stages");

    let (history, start) = (host.history(), json!({"stage": "apply", "state": "in_progress"}));
    let starts = history.as_array().unwrap().iter().filter(|event| has(event, &start));
    let starts: Vec<Timestamp> =
        starts.map(|event| event["at"].as_str().unwrap().parse().unwrap()).collect();
    let times: Vec<_> =
        starts.windows(2).map(|pair| pair[1].duration_since(pair[0]).unsigned_abs()).collect();
    assert_eq!(times.len(), stages);
    let minimums: Vec<_> = (0..stages).map(|_| minimum_stage_time(host)).collect();
    let notes =
        format!("two spawns and two synced writes alone {:.1} ms", percentile(&minimums, 50));
    let median = (percentile(&times, 50), "ms");
    table.add("Overhead of a stage, median", median, Target::AtMost(9.0), &notes);
}

/// The least that a stage could cost: its two scripts, and a journal write before and after them.
fn minimum_stage_time(host: &Host) -> Duration {
    let journal = host.read("state/journal.json");
    let started = Instant::now();
    for _ in 0..2 {
        let mut file = File::create(host.path("floor.new")).unwrap();
        file.write_all(journal.as_bytes()).unwrap();
        file.sync_all().unwrap();
        fs::rename(host.path("floor.new"), host.path("floor")).unwrap();
        File::open(host.path("")).unwrap().sync_all().unwrap();
        assert!(host.program("/bin/sh").args(["-ec", "true"]).status().unwrap().success());
    }
    started.elapsed()
}

pub fn reboots(cluster: &Cluster, host: &mut Host, samples: usize, table: &mut Table) {
    let is_lease = |write: &Value| write["objectRef"]["resource"] == "leases";
    let writes = || cluster.writes().iter().filter(|write| !is_lease(write)).count();
    let (mut times, mut counts) = (Vec::new(), Vec::new());
    for sample in 0..samples {
        let (name, before) = (format!("reboot-{sample}"), writes());
        host.write("trace", "");
        let extra = json!({"interrupt": {"type": "reboot"}});
        cluster.create(&name, &[package(&name, &["apply", "postInterrupt"], extra)], json!({}));
        host.await_trace(2);
        cluster.await_why(host.name, &["the host to reboot"]);
        host.power_off();

        let started = Instant::now();
        host.agent = Some(host.start("run"));
        wait_until_precisely("the step after the reboot", || host.trace().len() == 3);
        times.push(started.elapsed());
        cluster.await_complete(&name);
        cluster.await_node(
            host.name,
            json!({"status": {"conditions": [{"reason": "HardwareReady"}]}}),
        );
        counts.push(writes() - before);
    }
    let notes = format!("slowest {:.1} ms of {samples}", percentile(&times, 100));
    let median = (percentile(&times, 50), "ms");
    table.add("Daemon start to resumed job, median", median, Target::Under(40.0), &notes);
    let most = (float(*counts.iter().max().unwrap()), "writes");
    let notes = format!("the most of {counts:?}");
    table.add("API writes for a package with a reboot", most, Target::AtMost(17.0), &notes);
}
