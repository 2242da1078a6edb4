//! `summary.txt`: the page that a person reads first, and can paste into a ticket.

use std::fmt::Display;

use jiff::Timestamp;

use super::contents::{Overview, Report};
use crate::evidence::Evidence;
use crate::health::faults::fault::Fault;
use crate::health::faults::part::Part;
use crate::model::finding::Finding;
use crate::text;

pub fn of(report: &Report) -> String {
    let Report { overview, faults, evidence, .. } = report;
    let parts = overview.parts.iter().map(|(device, part)| format!("{device}: {}", ids(part)));
    let packages = overview.packages.iter().map(|(name, version)| format!("{name} {version}"));
    let evidence = evidence.iter().map(|(&number, evidence)| evidence_line(number, evidence));
    let sections = [
        section("Machine", machine(overview)),
        section("Findings now", overview.findings.iter().map(Finding::to_string)),
        section("Faults on record, oldest first", faults.faults().iter().map(fault_line)),
        section("Evidence, oldest first", evidence),
        section("Parts", parts),
        section("Installed packages", packages),
        section("Missing from this report", overview.missing.iter().cloned()),
    ];
    let Overview { node, created_at, agent_version, .. } = overview;
    let made = time(*created_at);
    let title = format!("Report on {node}, made at {made} by nodekeeper {agent_version}\n");
    title + &sections.concat()
}

/// Where the report has this evidence. It ends with a slash.
pub fn evidence_folder(number: u64, evidence: &Evidence) -> String {
    format!("evidence/{number:04}-{}/", <&str>::from(evidence.label.occasion))
}

fn section(title: &str, lines: impl IntoIterator<Item = String>) -> String {
    let lines = lines.into_iter().map(|line| format!("  {}\n", text::printable(&line)));
    match text::join(lines, "") {
        lines if lines.is_empty() => format!("\n{title}: none\n"),
        lines => format!("\n{title}:\n{lines}"),
    }
}

fn machine(overview: &Overview) -> impl Iterator<Item = String> {
    let system = &overview.system;
    let facts = [
        labelled("Vendor:", system.vendor.as_ref()),
        labelled("Product:", system.product.as_ref()),
        labelled("Serial:", system.serial.as_ref()),
        labelled("BIOS:", system.firmware.as_ref()),
        labelled("OS:", system.os.as_ref()),
        labelled("Kernel:", system.kernel.as_ref()),
        labelled("GPU driver:", overview.driver_version.as_ref()),
        labelled("Boot:", overview.boot_id.as_ref().map(|boot| &boot.0)),
        labelled("Verdict:", Some(overview.verdict)),
    ];
    facts.into_iter().flatten()
}

fn ids(part: &Part) -> String {
    list([
        part.model.clone(),
        labelled("serial", part.serial.as_ref()),
        labelled("id", part.uuid.as_ref()),
        labelled("firmware", part.firmware.as_ref()),
        labelled("InfoROM", part.inforom.as_ref()),
    ])
}

fn fault_line(fault: &Fault) -> String {
    let details = list([
        Some(fault.severity.to_string()),
        labelled("on", fault.device.as_ref()),
        labelled("part", fault.part.id()),
        labelled("count", Some(fault.count)),
        labelled("driver", fault.driver_version.as_ref()),
        labelled("in boot", fault.boot_id.as_ref().map(|boot| &boot.0)),
        labelled("ended by", fault.ended_by),
    ]);
    format!("{} {} ({details})", time(fault.first_seen.0), fault.message)
}

fn evidence_line(number: u64, evidence: &Evidence) -> String {
    let label = &evidence.label;
    let details = list([
        Some(format!("saved {} at {}", label.occasion, time(label.at))),
        labelled("in boot", Some(&label.boot_id.0)),
        labelled("for", label.subject.faults.first()),
    ]);
    format!("{} {details}", evidence_folder(number, evidence))
}

fn labelled(label: &str, value: Option<impl Display>) -> Option<String> {
    Some(format!("{label} {}", value?))
}

fn list(items: impl IntoIterator<Item = Option<String>>) -> String {
    text::join(items.into_iter().flatten(), ", ")
}

fn time(at: Timestamp) -> String {
    format!("{at:.0}")
}
