//! Health and maintenance as text for a person in a hurry. Pure.

use std::collections::BTreeMap;

use anstyle::Style;
use jiff::Timestamp;
use nodekeeper_core::health::advice::advice;
use nodekeeper_core::health::summary::Health;
use nodekeeper_core::job::event::Event;
use nodekeeper_core::job::journal::Reason;
use nodekeeper_core::job::view::{PackageView, State, View};
use nodekeeper_core::model::finding::{Severity, Verdict};
use nodekeeper_core::text::{brief, count, join};

use super::terminal::{BAD, BOLD, BUSY, Cell, DIM, GOOD, PLAIN, WARY, cell, header, plain, table};
use crate::daemon::status::{Daemon, Status};

pub fn status(status: &Status, now: Timestamp) -> String {
    let maintenance = &status.maintenance;
    let aside = match &maintenance.job {
        Some(job) if job.failed => Some(cell("maintenance has failed", BAD)),
        _ if maintenance.holds_slot => Some(cell("in maintenance", BUSY)),
        _ => None,
    };
    let mut sections = vec![verdict(&status.node, &status.health, aside), faults(&status.health)];
    if let Some(cause) = status.cluster.as_ref().and_then(|it| it.error.as_ref()) {
        sections.push(table("  ", [vec![cell("Cut off from the cluster", WARY), plain(cause)]]));
    }
    sections.extend(self::maintenance(maintenance, now));
    if status.daemon == Daemon::Running {
        sections.push(hardware(&status.health));
    }
    paragraphs(sections)
}

pub fn health(node: &str, health: &Health) -> String {
    paragraphs(vec![verdict(node, health, None), faults(health), hardware(health)])
}

fn paragraphs(mut sections: Vec<String>) -> String {
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

fn verdict(node: &str, health: &Health, aside: Option<Cell>) -> String {
    let verdict = match health.verdict {
        Verdict::Ready => cell("ready", GOOD.bold()),
        Verdict::NotReady => cell("not ready", BAD),
        Verdict::Unknown => cell("unknown", WARY.bold()),
    };
    format!("{}: {}\n", cell(node, BOLD), join([verdict].into_iter().chain(aside), ", "))
}

fn faults(health: &Health) -> String {
    let rows =
        health.findings.iter().filter(|it| it.severity != Severity::Info).flat_map(|finding| {
            let style = if finding.severity == Severity::Fatal { BAD } else { WARY };
            let what = vec![cell(finding.severity, style), plain(&finding.check), plain(finding)];
            let remedy = advice(finding)
                .map(|it| vec![plain(""), plain(""), cell(format!("-> {it}"), BOLD)]);
            [what].into_iter().chain(remedy)
        });
    table("  ", rows)
}

fn hardware(health: &Health) -> String {
    let mut models = BTreeMap::<_, usize>::new();
    for gpu in &health.gpus {
        *models.entry(gpu.name.as_deref().unwrap_or("unnamed")).or_default() += 1;
    }
    let gpus = (models.iter().map(|(model, number)| format!("{number} x {model}")))
        .chain(health.driver_version.iter().map(|version| format!("driver {version}")));

    let mut rates = BTreeMap::<_, usize>::new();
    for port in health.ports.iter().filter(|port| port.up) {
        *rates.entry(port.rate_gbps).or_default() += 1;
    }
    let up = rates.iter().rev().map(|(rate, number)| {
        let rate = rate.map(|rate| format!(" at {rate}")).unwrap_or_default();
        format!("{} up{rate}", count(*number, "port"))
    });
    let down = health.ports.iter().filter(|port| !port.up);
    let ports = up.chain(down.map(|port| format!("{} port {} down", port.device, port.port)));
    let nics = health
        .nics
        .iter()
        .map(|nic| format!("{} {}", nic.name, if nic.up { "up" } else { "down" }));

    let row = |title, list: String| {
        vec![cell(title, DIM), plain(if list.is_empty() { "none" } else { &list })]
    };
    let notes = health.findings.iter().filter(|it| it.severity == Severity::Info);
    let rows = [
        row("GPUs", join(gpus, ", ")),
        row("RDMA", join(ports, ", ")),
        row("NICs", join(nics, ", ")),
    ];
    table(
        "  ",
        rows.into_iter()
            .chain(health.profile.iter().map(|it| row("Profile", it.clone())))
            .chain(notes.map(|note| row("Note", note.to_string()))),
    )
}

fn maintenance(view: &View, now: Timestamp) -> [String; 2] {
    let mut facts = Vec::new();
    let mut fact = |title, text: Cell| facts.push(vec![cell(title, DIM), text]);
    if let Some(job) = &view.job {
        let slot = if view.holds_slot { "holds the slot" } else { "has no slot" };
        fact("Job", plain(format!("{}, {slot}", job.rollout)));
    }
    if let Some(request) = &view.request {
        fact("Asked for", plain(format!("{}: {}", request.rollout, request.reason)));
    }
    if let Some(hold) = &view.hold {
        fact("On hold", cell(hold, WARY));
    }
    if let Some(reason) = &view.waiting_for {
        fact("Waiting for", cell(reason, BOLD));
    }
    if let Some(since) = view.waiting_since {
        fact("Since", plain(format!("{} ({} ago)", clock(since), age(since, now))));
    }
    if !view.queued.is_empty() {
        fact("Queued", plain(join(&view.queued, ", ")));
    }
    for repair in &view.repairs {
        fact("Repair", plain(format!("{} ago, for {}", age(repair.at, now), repair.reason)));
    }
    let row = |it: &PackageView| {
        vec![
            plain(&it.name),
            plain(&it.version),
            plain(&it.rollout),
            plain(it.stage),
            state(it.state, it.reason, it.failed),
            plain(it.since.map(|since| age(since, now)).unwrap_or_default()),
            plain(it.detail.as_deref().unwrap_or_default()),
        ]
    };
    let titles = ["PACKAGE", "VERSION", "ROLLOUT", "STAGE", "STATE", "FOR", ""];
    let titles = (!view.packages.is_empty()).then(|| header(&titles));
    [table("  ", facts), table("  ", titles.into_iter().chain(view.packages.iter().map(row)))]
}

pub fn state(state: State, reason: Option<Reason>, failed: bool) -> Cell {
    let style: Style = match state {
        _ if failed => BAD,
        State::Pending => PLAIN,
        State::InProgress => BUSY,
        State::Erroring => WARY,
        State::Complete => GOOD,
    };
    cell(state.in_words(reason, failed), style)
}

/// The cells that say what happened: packages, stage, state and message.
pub fn event(event: &Event) -> [Cell; 4] {
    [
        plain(join(&event.packages, ", ")),
        plain(event.stage.map(|stage| stage.to_string()).unwrap_or_default()),
        event.state.map_or_else(|| plain(""), |it| state(it, event.reason, event.failed)),
        plain(&event.message),
    ]
}

pub fn clock(moment: Timestamp) -> String {
    moment.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
}

pub fn age(since: Timestamp, now: Timestamp) -> String {
    let seconds = now.duration_since(since).as_secs().try_into().unwrap_or(0);
    brief(std::time::Duration::from_secs(seconds))
}
