//! How soon a fault is reported, and how long `agent status` takes.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use rig::{Cluster, Host, has, wait_until_precisely};
use serde_json::{Value, json};

use super::table::{Table, Target, percentile};

const FAULT: &str = "48, pid=7, name=job, An uncorrectable double bit error";
const RECOVERY: &str =
    "154, GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)";

/// Reads the verdict from the daemon's socket, without the cost of starting `agent status`.
fn verdict(host: &Host) -> Value {
    let mut stream = UnixStream::connect(host.path("agent.sock")).unwrap();
    stream.write_all(b"\"status\"\n").unwrap();
    let mut answer: Value = serde_json::from_str(&io::read_to_string(stream).unwrap()).unwrap();
    answer["status"]["health"]["verdict"].take()
}

pub fn of_an_xid(cluster: &Cluster, host: &Host, samples: usize, table: &mut Table) {
    let (nodes, (sender, faults)) = (cluster.api.watch("/api/v1/nodes"), mpsc::channel());
    let faulty = json!({"status": {"conditions": [{"reason": "HardwareFault"}]}});
    thread::spawn(move || {
        nodes.filter(|node| has(node, &faulty)).try_for_each(|_| sender.send(Instant::now()))
    });
    let mut kmsg = File::options().append(true).open(host.path("kmsg")).unwrap();
    let mut log = |sequence: usize, xid: &str| {
        let record = format!("4,{sequence},1000,-;NVRM: Xid (PCI:0000:1a:00): {xid}\n");
        kmsg.write_all(record.as_bytes()).unwrap();
    };
    let await_report = |verdict: &str| {
        cluster.await_state(host.name, json!({"status": {"health": {"verdict": verdict}}}));
    };

    let (mut to_status, mut to_condition) = (Vec::new(), Vec::new());
    for sample in 0..samples {
        // Lets the agent and the API server go idle, as they would be before a real fault.
        thread::sleep(Duration::from_millis(100));
        assert!(verdict(host) == "ready");
        faults.try_iter().for_each(drop);
        let logged = Instant::now();
        log(2 * sample, FAULT);
        wait_until_precisely("the verdict", || verdict(host) == "not_ready");
        to_status.push(logged.elapsed());
        to_condition.push(faults.recv_timeout(Duration::from_secs(90)).unwrap() - logged);
        await_report("not_ready");
        log(2 * sample + 1, RECOVERY);
        await_report("ready");
    }
    for (measure, times, limit) in [
        ("Fatal Xid to status, 99th percentile", to_status, 8.0),
        ("Fatal Xid to Node condition, 99th percentile", to_condition, 100.0),
    ] {
        let notes = format!("median {:.1} ms of {samples}", percentile(&times, 50));
        table.add(measure, (percentile(&times, 99), "ms"), Target::Under(limit), &notes);
    }
}

pub fn of_status(host: &Host, samples: usize, table: &mut Table) {
    let mut status = host.agent("status");
    status.stdout(Stdio::null());
    let time = |_| {
        let started = Instant::now();
        assert!(status.status().unwrap().success());
        started.elapsed()
    };
    let times: Vec<_> = (0..samples).map(time).collect();
    let notes = format!("99th percentile {:.1} ms of {samples}", percentile(&times, 99));
    table.add("agent status, median", (percentile(&times, 50), "ms"), Target::Under(10.0), &notes);
}
