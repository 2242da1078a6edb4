//! A whole rollout over simulated nodes, with failures, lost nodes and a controller failover.
//!
//! As a test it is small and asserts no time. `tests/bench fleet` runs it large.

mod observer;
mod setup;
mod views;

use std::time::{Duration, Instant};

use rig::{Cluster, await_metric, set_timeout, setting, wait_for};
use serde_json::json;

use observer::{Observer, Peaks};
use setup::{Controller, roll_out, simulate};

const ROLLOUT: &str = "/apis/nodekeeper.dev/v1alpha1/rollouts/r";

#[test]
fn no_limit_is_exceeded_at_any_moment() {
    let Some(cluster) = Cluster::start_alone() else { return };
    let (nodes, slots) = (setting("SCALE_NODES", 150), setting("SCALE_SLOTS", 20));
    set_timeout(Duration::from_secs(120 + nodes as u64));

    let limits =
        Peaks { slots, unavailable: slots + 3, in_a_zone: slots.div_ceil(5) * 2, cliques: 3 };
    cluster.set_budget(json!({
        "maxSlots": {"count": limits.slots},
        "maxUnavailable": {"count": limits.unavailable},
        "domains": [
            {"label": "topology.kubernetes.io/zone", "maxSlots": limits.in_a_zone},
            {"label": "nvidia.com/gpu.clique", "maxDomains": limits.cliques},
        ],
    }));
    let at = |percent: usize| nodes * percent / 100;
    let failure_flags =
        [format!("--failing={},{}", at(10), at(60)), format!("--lost={},{}", at(5), at(30))];
    let _simulation = simulate(&cluster, nodes, &failure_flags);

    let leader = Controller::start(&cluster);
    await_metric(&leader.0, r#"controller_nodes{verdict="ready"}"#, nodes.try_into().unwrap());
    let (standby, observer) = (Controller::start(&cluster), Observer::start(&cluster.api));
    let cordoned_by_admin = format!("gpu-{:05}", at(90));
    cluster.patch_node(&cordoned_by_admin, json!({"spec": {"unschedulable": true}}));
    let (started, idle_cpu) = (Instant::now(), leader.cpu());
    roll_out(&cluster);
    let await_done = |count: usize| {
        wait_for(&format!("{count} nodes to be done"), || {
            let status = cluster.api.get(ROLLOUT)["status"].take();
            let done = status["counts"]["done"].as_u64();
            if done >= Some(count as u64) { Ok(()) } else { Err(status.to_string()) }
        });
    };

    await_done(at(45));
    let (leader_cpu, leader_peak) = (leader.cpu().saturating_sub(idle_cpu), leader.peak_kib());
    drop(leader);
    await_done(nodes - 2);
    cluster.fleet("retry r").exited(0);
    cluster.await_complete("r");
    let (elapsed, cpu, peak) =
        (started.elapsed(), leader_cpu + standby.cpu(), leader_peak.max(standby.peak_kib()));

    let mut found = wait_for("the observer", || {
        let found = observer.replay();
        if found.done.len() == nodes { Ok(found) } else { Err(String::new()) }
    });
    let Peaks { slots, unavailable, in_a_zone, cliques } = found.peaks;
    found.handovers.sort_unstable();
    println!(
        "nodes                          {nodes}, of {} bytes",
        cluster.node(&cordoned_by_admin).to_string().len()
    );
    println!("limits                         {limits:?}");
    println!("seen                           {:?}", found.peaks);
    println!("most copies of the Rollout     {}", found.most_copies);
    println!("whole rollout                  {elapsed:.0?}");
    println!("first node starts              {:.2?}", found.first_claim.unwrap() - started);
    println!("controller's peak memory       {} MiB", peak.div_ceil(1024));
    println!("controller's CPU for a node    {:.1?}", cpu / u32::try_from(nodes).unwrap());
    println!("verified to next grant, median {:.0?}", found.handovers[found.handovers.len() / 2]);

    assert!(
        slots <= limits.slots
            && unavailable <= limits.unavailable
            && in_a_zone <= limits.in_a_zone
            && cliques <= limits.cliques
    );
    assert_eq!((slots, in_a_zone), (limits.slots, limits.in_a_zone), "a limit never bound");
    assert!(unavailable > slots && (cliques == limits.cliques || limits.slots < 20));
    assert!(found.most_copies <= 5 * limits.slots + 40);
    assert!(found.set_aside.len() >= 4, "{:?}", found.set_aside);
    assert!(cluster.is_cordoned(&cordoned_by_admin) && cluster.holders().is_empty());
}
