//! `agent fleet status` and `agent fleet ui` over simulated nodes, at rest and in a rollout.
//!
//! As a test it is small and asserts no time. `tests/bench views` runs it large.

use std::time::{Duration, Instant};

use rig::{
    Browser, Cluster, assert_has, peak_kib, set_timeout, setting, wait_until, wait_until_precisely,
};
use serde_json::json;

use super::setup::{Controller, roll_out, simulate};
use crate::fleet_views::Ui;

const SAMPLES: usize = 5;

/// The median and the longest of the times that `measure` takes.
fn timed(mut measure: impl FnMut(usize)) -> String {
    let mut times: Vec<_> = (0..SAMPLES)
        .map(|sample| {
            let started = Instant::now();
            measure(sample);
            started.elapsed()
        })
        .collect();
    times.sort_unstable();
    format!("median {:.2?}, longest {:.2?}", times[SAMPLES / 2], times[SAMPLES - 1])
}

#[test]
fn the_status_and_the_page_cover_every_node() {
    let Some(cluster) = Cluster::start_alone() else { return };
    let Some(browser) = Browser::start() else { return };
    let nodes = setting("SCALE_NODES", 150);
    set_timeout(Duration::from_secs(120 + nodes as u64));
    let _simulation = simulate(&cluster, nodes, &[]);
    cluster.set_budget(json!({"maxSlots": {"count": setting("SCALE_SLOTS", 20)}}));
    // The Rollout leaves these alone, so that only the test changes their cells.
    let spare = |number: usize| format!("gpu-{:05}", nodes - 1 - number);
    for number in 0..2 * SAMPLES {
        cluster.label(&spare(number), json!({"pool": "spare"}));
    }
    let _controller = Controller::start(&cluster);

    let status = |_| {
        // The rig's own wait for a process would round the time up.
        let mut command = cluster.workstation.agent("fleet status --kubeconfig");
        let output = command.arg(cluster.kubeconfig("admin")).output().unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        assert!(text.starts_with(&format!("{nodes} nodes")) && text.lines().count() < 24, "{text}");
    };
    let show_change = |number| {
        let name = spare(number);
        cluster.patch_node(&name, json!({"spec": {"unschedulable": true}}));
        let cell = format!(".cell[title='{name}: cordoned']");
        // Waits in the browser, since a stream of WebDriver calls would slow it down.
        let shown = format!(
            "new Promise(done => setTimeout(() => done(!!document.querySelector({})), 20))",
            json!(cell)
        );
        wait_until_precisely("the page to show the cordon", || browser.eval(&shown) == true);
    };

    let status_at_rest = timed(status);
    let ui = Ui::start(&cluster, "admin");
    browser.open(&ui.url("/"));
    assert_eq!(browser.all(".cell", "title").len(), nodes);
    let page_at_rest = timed(show_change);

    roll_out(&cluster);
    wait_until("the rollout to begin", || !cluster.holders().is_empty());
    let page_in_rollout = timed(|sample| show_change(SAMPLES + sample));
    browser.open("about:blank");
    let status_in_rollout = timed(status);

    println!("nodes                          {nodes}");
    println!("fleet status, at rest          {status_at_rest}");
    println!("fleet status, in a rollout     {status_in_rollout}");
    println!("page shows a change, at rest   {page_at_rest}");
    println!("the same, in a rollout         {page_in_rollout}");
    println!("fleet ui's peak memory         {} MiB", peak_kib(ui.process.pid()).div_ceil(1024));

    let rollout = json!({"name": "r", "counts": {"selected": nodes - 2 * SAMPLES}});
    assert_has(
        &cluster.fleet("status -o json").exited(0).json(),
        json!({"totals": {"nodes": nodes, "gpus": 8 * nodes}, "rollouts": [rollout]}),
    );
}
