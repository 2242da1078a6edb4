//! Memory, CPU and API writes while nothing happens but a scrape now and then.

use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;

use super::baseline::Baseline;
use super::table::{Table, Target, float};
use crate::rig::{
    Cluster, Host, assert_mentions, children, cpu_time, http, peak_kib, private_kib, wait_until,
};

/// The same as the agent's own interval, so that both read the ports equally often.
const SCRAPE_INTERVAL: Duration = Duration::from_secs(30);
/// The kernel keeps a peak of resident memory but none of private memory, so that is sampled.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(250);

pub fn measure(cluster: &Cluster, host: &Host, window: Duration, table: &mut Table) {
    let (agent, baseline) = (host.agent.as_ref().unwrap(), Baseline::start(host));
    cluster.await_node(host.name, json!({"status": {"conditions": [{"reason": "HardwareReady"}]}}));
    // What the agent writes as it starts is not part of being idle.
    sleep(window / 30);

    let pids = [agent.pid(), baseline.process.pid()];
    let writes =
        || cluster.writes().iter().filter(|write| write["user"]["username"] == "agent").count();
    let (cpu_before, writes_before, started) = (pids.map(cpu_time), writes(), Instant::now());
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
    let [cpu, their_cpu] = [0, 1].map(|at| {
        cpu_time(pids[at]).saturating_sub(cpu_before[at]).as_secs_f64() / seconds * 100.0
    });

    for (measure, kib) in
        [("Peak resident memory", pids.map(peak_kib)), ("Private memory", private)]
    {
        let [ours, theirs] = kib.map(|kib| float(kib) / 1024.0);
        table.add(measure, (ours, "MiB"), Target::Under(theirs), "the target is node exporter's");
    }
    let notes = format!("node exporter {their_cpu:.3} %");
    table.add("Idle CPU, with children", (cpu, "%"), Target::Under(0.1), &notes);
    let hourly = float(written) * 3600.0 / window.as_secs_f64();
    let notes = format!("{written} in {window:?}");
    table.add("API writes of an idle node", (hourly, "an hour"), Target::AtMost(24.0), &notes);
}
