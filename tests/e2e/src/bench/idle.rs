//! Memory, CPU, NVML calls and API writes while nothing happens but a scrape now and then.

use std::thread::sleep;
use std::time::{Duration, Instant};

use rig::{Cluster, Host, assert_mentions, children, http, peak_kib, private_kib, wait_until};
use serde_json::json;

use super::baseline::Baseline;
use super::cpu;
use super::table::{Table, Target, float};
use crate::nvml_calls;

/// The same as the agent's own interval, so that both read the ports equally often.
const SCRAPE_INTERVAL: Duration = Duration::from_secs(30);
/// The kernel keeps a peak of resident memory but none of private memory, so that is sampled.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(250);
/// Half of the 573 calls that it takes to ask for each value by itself, at every pass.
const MAX_NVML_CALLS: f64 = 286.0;

pub fn measure(cluster: &Cluster, host: &Host, window: Duration, table: &mut Table) {
    let (agent, baseline) = (host.agent.as_ref().unwrap(), Baseline::start(host));
    cluster.await_node(host.name, json!({"status": {"conditions": [{"reason": "HardwareReady"}]}}));
    // What the agent writes as it starts is not part of being idle.
    sleep(window / 30);

    let pids = [agent.pid(), baseline.process.pid()];
    let writes =
        || cluster.writes().iter().filter(|write| write["user"]["username"] == "agent").count();
    let cpu_times = || [cpu::own(pids[0]), cpu::of_children(pids[0]), cpu::own(pids[1])];
    let (cpu_before, writes_before, started) = (cpu_times(), writes(), Instant::now());
    let mut private = pids.map(private_kib);
    while let Some(left) = window.checked_sub(started.elapsed()) {
        assert_mentions(&http(agent, "GET /metrics"), &["200 OK"]);
        baseline.scrape();
        let next_scrape = Instant::now() + left.min(SCRAPE_INTERVAL);
        while Instant::now() < next_scrape {
            for (most, pid) in private.iter_mut().zip(pids) {
                *most = private_kib(pid).max(*most);
            }
            sleep(SAMPLE_INTERVAL);
        }
        // This passes only if the daemon is our one resident process.
        wait_until("the end of a probe pass", || children(agent.pid()).is_empty());
    }
    let (written, seconds) = (writes() - writes_before, started.elapsed().as_secs_f64());
    let cpu_after = cpu_times();
    let [daemon, nvml, exporter] = [0, 1, 2]
        .map(|at| cpu_after[at].saturating_sub(cpu_before[at]).as_secs_f64() / seconds * 100.0);

    let mib = |kib: [u64; 2]| kib.map(|kib| float(kib) / 1024.0);
    let [ours, theirs] = mib(pids.map(peak_kib));
    let notes = "the target is node exporter's";
    table.add("Peak resident memory", (ours, "MiB"), Target::Under(theirs), notes);
    let [ours, theirs] = mib(private);
    let notes = "the target is half of node exporter's";
    table.add("Private memory", (ours, "MiB"), Target::Under(theirs / 2.0), notes);
    let notes = format!(
        "{:.1} times node exporter's {exporter:.3} %; the daemon {daemon:.3} %, its children {nvml:.3} %",
        (daemon + nvml) / exporter
    );
    let target = Target::AtMost(2.0 * exporter);
    table.add("Idle CPU, with children", (daemon + nvml, "%"), target, &notes);
    add_nvml_calls(host, table);
    let hourly = float(written) * 3600.0 / window.as_secs_f64();
    let notes = format!("{written} in {window:?}");
    table.add("API writes of an idle node", (hourly, "an hour"), Target::AtMost(24.0), &notes);
}

/// A window that is shorter than the agent's interval has only the first pass, which skips nothing.
fn add_nvml_calls(host: &Host, table: &mut Table) {
    let mut passes = nvml_calls::of_each_pass(host);
    let first = passes[0];
    passes.sort_unstable();
    let median = passes[(passes.len() - 1) / 2];
    let notes = format!(
        "with {} field values; median of {} passes, of which the first made {}",
        median.fields,
        passes.len(),
        first.calls
    );
    let calls = (float(median.calls), "calls");
    table.add("NVML calls in a routine pass", calls, Target::AtMost(MAX_NVML_CALLS), &notes);
}
