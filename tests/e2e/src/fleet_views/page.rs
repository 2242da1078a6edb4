//! The page of `agent fleet ui`, in Chromium.

use std::time::Duration;

use nix::sys::signal::Signal;
use rig::{Browser, Cluster, assert_stays, free_port, gated, package, wait_for, wait_until};
use serde_json::json;

use super::setup::{NODE_STATES, Ui, add_reported, let_viewer_read, report, unfit};

const MARKUP: &str =
    r#"</p><img src=x onerror="document.title='run'"><script>alert(1)</script>&amp;"#;
const ENTER: char = '\u{e007}';
const RIGHT: char = '\u{e014}';
const DOWN: char = '\u{e015}';

/// The page is served with no right to write.
fn start() -> Option<(Cluster, Ui, Browser)> {
    let (cluster, browser) = (Cluster::start()?, Browser::start()?);
    let_viewer_read(&cluster);
    let ui = Ui::start_at(&cluster, "viewer", &format!("127.0.0.1:{}", free_port()));
    Some((cluster, ui, browser))
}

#[track_caller]
fn await_cells(browser: &Browser, titles: &[&str]) {
    wait_for(&format!("the cells {titles:?}"), || {
        let shown = browser.all(".cell", "title");
        if shown == titles { Ok(()) } else { Err(format!("{shown:?}")) }
    });
}

#[test]
fn cells_change_live_and_are_filtered_and_grouped_by_keyboard_and_by_link() {
    let Some((cluster, ui, browser)) = start() else { return };
    browser.open(&ui.url("/"));
    for (name, rack) in [("a", "r2"), ("b", "r2"), ("c", "r10")] {
        add_reported(&cluster, name, rack, json!({}));
    }
    await_cells(&browser, &["a: ready", "b: ready", "c: ready"]);
    assert_eq!(browser.all(".group h3", "innerText"), ["r2", "r10"]);

    let focused = || browser.eval("document.activeElement.title");
    browser.eval("document.querySelector('.cell').focus()");
    browser.press(&RIGHT.to_string());
    report(&cluster, "b", &unfit("too many errors"));
    await_cells(&browser, &["a: ready", "b: hardware", "c: ready"]);
    assert_eq!(browser.all(".cell", "firstChild.data"), ["✓", "!", "✓"]);
    assert_eq!(focused(), "b: hardware", "an update has moved the focus");
    browser.press(&DOWN.to_string());
    assert_eq!(focused(), "c: ready");

    browser.press("/rack=r2");
    cluster.delete("nodes", "c");
    await_cells(&browser, &["a: ready", "b: hardware"]);
    add_reported(&cluster, "d", "r10", unfit("too many errors"));
    await_cells(&browser, &["a: ready", "b: hardware", "d: hardware"]);
    browser.press(&ENTER.to_string());
    await_cells(&browser, &["a: ready", "b: hardware"]);
    browser.click("#causes a[href*='cause=hardware']");
    await_cells(&browser, &["b: hardware"]);
    assert_eq!(browser.eval("location.search"), "?q=rack%3Dr2&cause=hardware&group=rack");

    browser.open(&ui.url("/?cause=hardware&group=pool"));
    await_cells(&browser, &["b: hardware", "d: hardware"]);
    assert_eq!(browser.all(".group h3", "innerText"), ["gpu"]);
    let backgrounds = ["light", "dark"].map(|scheme| {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        browser.devtools("Emulation.setEmulatedMedia", &features);
        browser.eval("getComputedStyle(document.body).backgroundColor")
    });
    assert_ne!(backgrounds[0], backgrounds[1]);
    assert_eq!(browser.console(), json!([]));
}

#[test]
fn markup_from_a_node_stays_text() {
    let Some((cluster, ui, browser)) = start() else { return };
    let since = "2026-01-05T12:00:00Z";
    let fault = json!({"check": "gpu.xid", "code": 79, "severity": "fatal", "serial": MARKUP, "occurrences": 1, "firstSeen": since, "latest": [since]});
    let job = json!({"rollout": "r", "state": "failed", "stage": "apply", "drains": false, "cause": MARKUP});
    add_reported(&cluster, "a", "r1", unfit(MARKUP));
    let hold = json!({"until": "2999-01-01T00:00:00Z", "by": "me", "reason": MARKUP});
    report(&cluster, "a", &json!({"job": job, "hold": hold, "faults": {"entries": [fault]}}));
    // Kubernetes allows no markup in a label, so it can reach one only through a link.
    let labelled = json!({"metadata": {"labels": {"rack": MARKUP}}});
    assert_eq!(cluster.api.request("PATCH", "/api/v1/nodes/a", Some(&labelled)).unwrap().0, 422);
    let assert_inert = || {
        assert_eq!(browser.all("body img, body script", "outerHTML"), [""; 0]);
        assert_eq!(browser.console(), json!([]));
        let loaded =
            browser.eval("performance.getEntriesByType('resource').map(each => each.name)");
        let loaded: Vec<String> = serde_json::from_value(loaded).unwrap();
        assert!(loaded.len() > 1 && loaded.iter().all(|url| url.starts_with(&ui.url("/"))));
    };

    browser.open(&ui.url("/"));
    browser.await_text("#attention", &[MARKUP]);
    assert_inert();
    browser.click(".cell");
    for section in ["#attention", "#reason", "#findings", "#faults", "#history"] {
        browser.await_text(section, &[MARKUP]);
    }
    browser.await_text("#history", &[since, "Xid 79 began"]);
    assert_inert();

    browser.devtools(
        "Browser.grantPermissions",
        &json!({"permissions": ["clipboardReadWrite", "clipboardSanitizedWrite"]}),
    );
    browser.click("#history .copy");
    let kubeconfig = cluster.kubeconfig("viewer");
    let command =
        format!("agent fleet history a --kubeconfig {} --context east", kubeconfig.display());
    wait_until("the command to be copied", || {
        browser.eval("navigator.clipboard.readText()") == command
    });

    let escaped = browser.eval(&format!("encodeURIComponent({})", json!(MARKUP)));
    let escaped = escaped.as_str().unwrap();
    browser.open(&ui.url(&format!("/?group={escaped}")));
    browser.await_text("h2", &[MARKUP]);
    assert_inert();
    browser.open(&ui.url(&format!("/?q={escaped}")));
    assert_eq!(browser.all("input[name=q]", "value"), [MARKUP]);
    assert_inert();
}

#[test]
fn a_rollout_shows_its_progress_and_its_slots() {
    let Some((cluster, ui, browser)) = start() else { return };
    let (a, _controller) = (cluster.add_host("a"), cluster.controller());
    add_reported(&cluster, "b", "r1", json!({}));
    cluster.label("b", json!({"pool": "spare"}));
    let past = json!({"rollout": "r", "from": "2026-01-05T12:00:00Z", "to": "2026-01-05T12:20:00Z", "setAside": true});
    cluster.await_state("b", json!({"status": {}}));
    cluster.api.send("PATCH", &format!("{NODE_STATES}/b"), json!({"spec": {"pastSlots": [past]}}));
    let driver = package("driver", &[], json!({"stages": {"apply": {"run": gated()}}}));
    cluster.create("r", &[driver], json!({}));

    browser.open(&ui.url("/"));
    await_cells(&browser, &["b: ready", "a: maintenance"]);
    browser.await_text("#rollouts", &["driver 1", "1 in_progress"]);
    browser.click("#rollouts a");
    await_cells(&browser, &["a: in_progress"]);
    let slots = browser.all("#timeline a title", "textContent");
    assert_eq!(slots[0], "b: from 2026-01-05T12:00:00Z for 20m, set aside");
    assert!(slots[1].starts_with("a: ") && slots[1].ends_with("still held"), "{slots:?}");
    a.open_gate();
    browser.await_text("h1", &["complete"]);
    await_cells(&browser, &["a: done"]);
    browser.open(&ui.url("/nodes/b"));
    browser.await_text("#history", &["was set aside from its slot for r, after 20m"]);
    assert_eq!(browser.console(), json!([]));
}

#[test]
fn the_page_says_when_it_is_not_live_and_recovers() {
    let Some((cluster, ui, browser)) = start() else { return };
    let cordon = |is_cordoned: bool| {
        cluster.patch_node("a", json!({"spec": {"unschedulable": is_cordoned}}));
    };
    let await_live = |cell: &str| {
        await_cells(&browser, &[cell]);
        wait_until("the banners to go", || browser.all(".banner:not([hidden])", "id").is_empty());
    };
    add_reported(&cluster, "a", "r1", json!({}));
    browser.open(&ui.url("/"));
    await_live("a: ready");

    // The agent would be silent 6 s after this report, but nobody could have heard it.
    report(&cluster, "a", &json!({"heartbeatSeconds": 2, "gpus": 4}));
    browser.await_text("h1", &["4 GPUs"]);
    cluster.kill_api_server();
    browser.await_text("#outage", &["cannot reach the API server", "the fleet as of", "s ago"]);
    let cells = browser.all(".cell", "title");
    assert_stays("the last state shows", Duration::from_secs(12), || {
        browser.all(".cell", "title") == cells
    });
    cluster.start_api_server();
    await_live("a: silent");
    report(&cluster, "a", &json!({"heartbeatSeconds": 3600}));
    await_live("a: ready");

    cluster.signal_api_server(Signal::SIGSTOP);
    browser.await_text("#outage", &["the API server does not answer"]);
    cluster.signal_api_server(Signal::SIGCONT);
    cordon(true);
    await_live("a: cordoned");

    let address = ui.address.clone();
    drop(ui);
    browser.await_text("#unreachable", &["agent fleet ui has not answered since"]);
    cordon(false);
    let _ui = Ui::start_at(&cluster, "viewer", &address);
    await_live("a: ready");
}
