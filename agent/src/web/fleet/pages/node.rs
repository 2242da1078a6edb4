//! One node: what `agent fleet why` says, its findings, its faults and its history.

use maud::{Markup, html};
use nodekeeper_core::health::faults::fault;
use nodekeeper_core::model::fault_summary::FaultSummary;
use nodekeeper_core::model::job_kind::JobKind;
use nodekeeper_core::model::node_state::Status;
use nodekeeper_core::model::time::Moment;
use nodekeeper_core::planner::explain::node_history;
use nodekeeper_core::planner::explain::why::{self, Report};
use nodekeeper_core::planner::fleet::{Node, State};
use nodekeeper_core::planner::reason::Reason;
use nodekeeper_core::text::join;

use super::frame::Page;
use super::marks::{self, Mark};
use super::parts::{self, message, relative, table, text};
use crate::web::fleet::filter::{Filter, rollout_path};
use crate::web::fleet::live::Live;

pub fn page(live: &Live, name: &str) -> Result<Page, String> {
    let (fleet, overview) = (live.fleet(), live.overview());
    let why = why::report(fleet, name).ok_or_else(|| format!("There is no node {name}."))?;
    let (node, summary) = (fleet.nodes.get(name), overview.nodes.get(name));
    let report = node.and_then(|node| fleet.report(name, &node.uid));
    let faults = report.and(live.mirror.faults.get(name));
    let items = overview.attention.iter().filter(|item| item.node.as_deref() == Some(name));
    let items: Vec<_> = items.collect();
    let body = html! {
        div .heading {
            h1 {
                span .note { "Node " } (text(name)) " "
                @match summary {
                    Some(summary) => (Mark::from(summary.cause).badge()),
                    None => span .note { "deleted" },
                }
            }
        }
        div .columns .reversed {
            div {
                section #attention hidden[items.is_empty()] {
                    h2 { "Needs an operator" }
                    (parts::attention(&items, items.len()))
                }
                section #reason {
                    h2 { "Reason" }
                    (reason(&why, fleet.now))
                    (parts::command(&live.commands.fleet(&["why", name])))
                }
                section #findings { h2 { "Findings" } (findings(report.map(|(_, status)| status))) }
                section #faults { h2 { "Faults" } (fault_record(faults, fleet.now)) }
                section #history {
                    h2 { "History " span .note { "as the cluster has it; the node keeps more" } }
                    (history(&node_history::of(fleet, name, faults), fleet.now))
                    (parts::command(&live.commands.fleet(&["history", name])))
                }
            }
            div .side {
                @if let Some((node, summary)) = node.zip(summary) {
                    section { h2 { "Facts" } (facts(node, summary.gpus, report, fleet.now)) }
                    section #labels { h2 { "Labels" } (labels(node)) }
                }
            }
        }
    };
    Ok(Page { title: name.to_owned(), body })
}

fn reason(why: &Report, now: Moment) -> Markup {
    let rows = html! {
        @for row in &why.rollouts {
            tr {
                td {
                    @if JobKind::of(row.name) == JobKind::Rollout {
                        a .name href=(rollout_path(row.name)) { (text(row.name)) }
                    } @else {
                        (row.name)
                    }
                }
                td { (Mark::from(row.state).badge()) }
                td .rest {
                    (message(row.explanation.text()))
                    @if let Some(until) = row.explanation.0.as_ref().and_then(Reason::until) {
                        span .note { " (due " (relative(until, now)) ")" }
                    }
                }
            }
        }
    };
    html! {
        @if why.rollouts.is_empty() {
            p .note { "No Rollout selects the node." }
        } @else {
            (table(&["Rollout", "State", "Reason"], &rows))
        }
        @if let Some(since) = why.holds_slot_since { p { "It was granted its slot " (relative(since, now)) "." } }
        @if let Some(hold) = why.hold { p { "It is on hold " (text(hold)) } }
        @if let Some(quarantine) = &why.quarantine { p { "It is quarantined " (text(quarantine)) } }
        @if why.quarantine_refused { p { "It has quarantined itself, and the fleet's cap keeps it in service." } }
        @if let Some(cause) = why.needs_operator { p { "It needs an operator: " (message(cause)) } }
        @if let Some(wait) = &why.agent { p { "Its agent is " (message(wait.text())) } }
    }
}

fn findings(status: Option<&Status>) -> Markup {
    let Some(health) = status.and_then(|status| status.health.as_ref()) else {
        return html! { p .note { "No agent has reported on the node's health." } };
    };
    if health.findings.is_empty() {
        return html! { p .note { "There are none, and the verdict is " (health.verdict) "." } };
    }
    let rows = html! {
        @for finding in &health.findings {
            tr {
                td { (marks::severity(finding.severity)) }
                td { (text(&finding.check)) }
                td { (text(finding.device.as_deref().unwrap_or_default())) }
                td .rest { (text(&finding.message)) }
            }
        }
    };
    table(&["Severity", "Check", "Device", "Message"], &rows)
}

fn fault_record(summary: Option<&FaultSummary>, now: Moment) -> Markup {
    let Some(summary) = summary.filter(|summary| !summary.entries.is_empty()) else {
        return html! { p .note { "None is on record." } };
    };
    let rows = html! {
        @for entry in &summary.entries {
            tr {
                td { (marks::severity(entry.severity)) }
                td { (text(fault::name(&entry.check, entry.code))) }
                td .rest {
                    (text(join(entry.device.iter().chain(&entry.serial), ", ")))
                    @if entry.replaced { " (replaced)" }
                }
                td { (entry.occurrences) }
                td { (relative(entry.last_began(), now)) }
                td { @match entry.ended_at { Some(at) => (relative(at, now)), None => b { "active" } } }
            }
        }
    };
    html! {
        (table(&["Severity", "Fault", "Part", "Times", "Last began", "Ended"], &rows))
        @if let Some(omitted) = summary.omitted { p .note { "The node has " (omitted.entries) " more on record." } }
    }
}

fn history(entries: &[node_history::Entry], now: Moment) -> Markup {
    if entries.is_empty() {
        return html! { p .note { "Nothing is on record." } };
    }
    let rows = html! {
        @for entry in entries {
            tr {
                td { (entry.at) }
                td .note { (relative(entry.at, now)) }
                td { (entry.kind) }
                td .rest { (text(&entry.message)) }
            }
        }
    };
    table(&["Time", "Age", "Kind", "Event"], &rows)
}

fn facts(node: &Node, gpus: u64, report: Option<(&State, &Status)>, now: Moment) -> Markup {
    html! {
        dl {
            dt { "Kind" } dd { @if node.is_bare_metal { "bare metal" } @else { "Kubernetes" } }
            dt { "GPUs" } dd { (gpus) }
            @if node.cordon.unschedulable { dt { "Cordoned" } dd { "yes" } }
            @if !node.taints.is_empty() { dt { "Taints" } dd { (text(join(&node.taints, ", "))) } }
            @if let Some((state, status)) = report {
                dt { "Last report" } dd { (relative(state.heard, now)) }
                dt { "Agent" } dd { (text(&status.agent_version)) }
                @if let Some(version) = &status.driver_version { dt { "Driver" } dd { (text(version)) } }
                @if let Some(version) = &status.kernel_version { dt { "Kernel" } dd { (text(version)) } }
                @for package in &status.packages {
                    dt { "Package" }
                    dd {
                        (text(format!("{} {}", package.name, package.version)))
                        @if package.settings.is_none() { span .note { " " (text(&package.state)) } }
                    }
                }
            }
        }
    }
}

fn labels(node: &Node) -> Markup {
    html! {
        ul .labels {
            @for (key, value) in &node.labels {
                li { a href=(Filter::default().with_label(key, value).link("/")) { (text(key)) "=" (text(value)) } }
            }
        }
    }
}
