//! A node's health, maintenance and self-test as text, for the commands that print them. Pure.

use std::collections::BTreeMap;

use anstyle::Style;
use jiff::Timestamp;
use nodekeeper_core::health::advice::advice;
use nodekeeper_core::health::summary::Health;
use nodekeeper_core::job::event::Event;
use nodekeeper_core::job::journal::FailureReason;
use nodekeeper_core::job::view::{PackageView, State, View};
use nodekeeper_core::job::wait;
use nodekeeper_core::model::finding::{Severity, Verdict};
use nodekeeper_core::model::wait::WaitCode;
use nodekeeper_core::selftest::result::{Outcome, Report};
use nodekeeper_core::text::{brief, count, join};

use super::terminal::{BAD, BOLD, BUSY, Cell, DIM, GOOD, PLAIN, WARY, cell, header, plain, table};
use crate::daemon::status::{Daemon, Status};

pub fn status(status: &Status, now: Timestamp) -> String {
    let maintenance = &status.maintenance;
    let remark = match &maintenance.job {
        Some(job) if job.failed => Some(cell("maintenance has failed", BAD)),
        _ if maintenance.holds_slot => Some(cell("in maintenance", BUSY)),
        _ => None,
    };
    let quarantined = maintenance.quarantine.as_ref().map(|_| cell("quarantined", BAD));
    let remarks = quarantined.into_iter().chain(remark).collect();
    let mut sections = vec![verdict(&status.node, &status.health, remarks), faults(&status.health)];
    if let Some(cause) = status.cluster.as_ref().and_then(|contact| contact.error.as_ref()) {
        sections.push(table("  ", [vec![cell("Cut off from the cluster", WARY), plain(cause)]]));
    }
    sections.extend(self::maintenance(maintenance, now));
    if status.daemon == Daemon::Running {
        sections.push(hardware(&status.health));
    }
    paragraphs(sections)
}

pub fn health(node: &str, health: &Health) -> String {
    paragraphs(vec![verdict(node, health, Vec::new()), faults(health), hardware(health)])
}

fn paragraphs(mut sections: Vec<String>) -> String {
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

fn verdict(node: &str, health: &Health, remarks: Vec<Cell>) -> String {
    let verdict = match health.verdict {
        Verdict::Ready => cell("ready", GOOD.bold()),
        Verdict::NotReady => cell("not ready", BAD),
        Verdict::Unknown => cell("unknown", WARY.bold()),
    };
    format!("{}: {}\n", cell(node, BOLD), join([verdict].into_iter().chain(remarks), ", "))
}

fn faults(health: &Health) -> String {
    let mut rows = Vec::new();
    for finding in &health.findings {
        let style = match finding.severity {
            Severity::Fatal => BAD,
            Severity::Info => continue,
            Severity::Unknown | Severity::Warning => WARY,
        };
        rows.push(vec![cell(finding.severity, style), plain(&finding.check), plain(finding)]);
        if let Some(advice) = advice(finding) {
            rows.push(vec![plain(""), plain(""), cell(format!("-> {advice}"), BOLD)]);
        }
    }
    table("  ", rows)
}

/// One row each for the GPUs, RDMA ports and NICs, and then the informational findings.
fn hardware(health: &Health) -> String {
    let row = |title, text: &str| {
        vec![cell(title, DIM), plain(if text.is_empty() { "none" } else { text })]
    };
    let mut rows =
        vec![row("GPUs", &gpus(health)), row("RDMA", &ports(health)), row("NICs", &nics(health))];
    if let Some(profile) = &health.profile {
        rows.push(row("Profile", profile));
    }
    for note in health.findings.iter().filter(|finding| finding.severity == Severity::Info) {
        rows.push(row("Note", &note.to_string()));
    }
    table("  ", rows)
}

/// `8 x NVIDIA H100, driver 580.65.06`
fn gpus(health: &Health) -> String {
    let mut models = BTreeMap::<_, usize>::new();
    for gpu in &health.gpus {
        *models.entry(gpu.name.as_deref().unwrap_or("unnamed")).or_default() += 1;
    }
    let mut parts: Vec<_> =
        models.iter().map(|(model, number)| format!("{number} x {model}")).collect();
    if let Some(version) = &health.driver_version {
        parts.push(format!("driver {version}"));
    }
    parts.join(", ")
}

/// Counts the ports that are up by their rate, fastest first, and names each that is down.
fn ports(health: &Health) -> String {
    let mut rates = BTreeMap::<_, usize>::new();
    for port in health.ports.iter().filter(|port| port.up) {
        *rates.entry(port.rate_gbps).or_default() += 1;
    }
    let up = rates.iter().rev().map(|(rate, number)| {
        let rate = rate.map(|rate| format!(" at {rate}")).unwrap_or_default();
        format!("{} up{rate}", count(*number, "port"))
    });
    let down = health.ports.iter().filter(|port| !port.up);
    join(up.chain(down.map(|port| format!("{} port {} down", port.device, port.port))), ", ")
}

fn nics(health: &Health) -> String {
    let up_or_down = |is_up| if is_up { "up" } else { "down" };
    join(health.nics.iter().map(|nic| format!("{} {}", nic.name, up_or_down(nic.up))), ", ")
}

/// Two tables: the job and what it is waiting for, and the packages.
fn maintenance(view: &View, now: Timestamp) -> [String; 2] {
    let mut facts = Vec::new();
    let mut fact = |title, text: Cell| facts.push(vec![cell(title, DIM), text]);
    if let Some(job) = &view.job {
        let slot = if view.holds_slot { "holds the slot" } else { "has no slot" };
        fact("Job", plain(format!("{}, {slot}", job.rollout)));
    }
    if let Some(request) = &view.request {
        fact("Requested", plain(format!("{}: {}", request.rollout, request.reason)));
    }
    if let Some(hold) = &view.hold {
        fact("On hold", cell(hold, WARY));
    }
    if let Some(quarantine) = &view.quarantine {
        fact("Quarantined", cell(quarantine, WARY));
    }
    if let Some(reason) = &view.waiting_for {
        let text = match (view.waiting_until, view.waiting_code) {
            // The row above has the rest.
            (_, Some(WaitCode::Quarantined)) => {
                wait::way_back(view.quarantined_for_self_test).to_owned()
            }
            // These texts already say when the wait ends.
            (None, _) | (_, Some(WaitCode::OnHold | WaitCode::SelfTest)) => reason.clone(),
            (Some(until), _) => format!("{reason} (due by {})", clock(until)),
        };
        fact("Waiting for", cell(text, BOLD));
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
    if let Some(last) = &view.self_test {
        // A failure is among the findings, which have its numbers.
        let result = match last.report.result {
            Outcome::Failed => Outcome::Failed.to_string(),
            Outcome::Unknown | Outcome::Passed => last.report.to_string(),
        };
        fact("Self-test", plain(format!("{} ago, {result}", age(last.at.0, now))));
    }
    [table("  ", facts), packages(&view.packages, now)]
}

fn packages(packages: &[PackageView], now: Timestamp) -> String {
    if packages.is_empty() {
        return String::new();
    }
    let mut rows = vec![header(&["PACKAGE", "VERSION", "ROLLOUT", "STAGE", "STATE", "FOR", ""])];
    for package in packages {
        rows.push(vec![
            plain(&package.name),
            plain(&package.version),
            plain(&package.rollout),
            plain(package.stage),
            state(package.state, package.reason, package.failed),
            plain(package.since.map(|since| age(since, now)).unwrap_or_default()),
            plain(package.detail.as_deref().unwrap_or_default()),
        ]);
    }
    table("  ", rows)
}

fn state(state: State, reason: Option<FailureReason>, failed: bool) -> Cell {
    let style: Style = match state {
        _ if failed => BAD,
        State::Pending => PLAIN,
        State::InProgress => BUSY,
        State::Erroring => WARY,
        State::Complete => GOOD,
    };
    cell(state.in_words(reason, failed), style)
}

/// `subject` is what the report is of, such as the node's name.
pub fn self_test(subject: &str, report: &Report) -> String {
    let outcome = |outcome| match outcome {
        Outcome::Passed => cell(outcome, GOOD),
        Outcome::Unknown => cell(outcome, WARY),
        Outcome::Failed => cell(outcome, BAD),
    };
    let mut rows = vec![header(&["TEST", "DEVICE", "RESULT", "MEASURED", ""])];
    for test in &report.tests {
        let measured = test.value.zip(test.unit.as_ref());
        rows.push(vec![
            plain(&test.name),
            plain(test.device.as_deref().unwrap_or_default()),
            outcome(test.result),
            plain(measured.map(|(value, unit)| format!("{value} {unit}")).unwrap_or_default()),
            plain(&test.message),
        ]);
    }
    format!("{}\n{}: the self-test {}\n", table("  ", rows), cell(subject, BOLD), plain(report))
}

/// The cells that say what happened: packages, stage, state and message.
pub fn event(event: &Event) -> [Cell; 4] {
    [
        plain(join(&event.packages, ", ")),
        plain(event.stage.map(|stage| stage.to_string()).unwrap_or_default()),
        event.state.map_or_else(|| plain(""), |current| state(current, event.reason, event.failed)),
        plain(event.in_words()),
    ]
}

/// `2027-01-04 08:00:00 UTC`
pub fn clock(moment: Timestamp) -> String {
    moment.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
}

/// The time from `since` to `now`, such as `3m 20s`.
pub fn age(since: Timestamp, now: Timestamp) -> String {
    let seconds = now.duration_since(since).as_secs().try_into().unwrap_or(0);
    brief(std::time::Duration::from_secs(seconds))
}
