//! Turns what was read of the links into findings. Pure.
//!
//! A link that is down is a fault only if it is expected: by the config, or else because it has
//! been up.

use super::{Facts, Kind, Link, Links, SeenUp};
use crate::health::{Action, Expect, Finding, Severity};
use crate::text::{count, join};

pub fn findings(facts: &Facts, expect: &Expect, seen: &SeenUp, settling: bool) -> Vec<Finding> {
    let mut findings = Vec::new();
    findings.extend(facts.rdma.unreadable.iter().map(|it| it.finding("rdma.unreadable")));
    findings.extend(facts.net.unreadable.iter().map(|it| it.finding("nic.unreadable")));
    match expect.rdma_ports {
        Some(expected) => findings.extend(too_few_ports(&facts.rdma, expected)),
        None => findings.extend(dropped(&facts.rdma, seen, Kind::Rdma, "rdma.state")),
    }
    findings.extend(slow_ports(&facts.rdma, expect));
    if expect.nics.is_empty() {
        findings.extend(dropped(&facts.net, seen, Kind::Net, "nic.state"));
    }
    findings.extend(expect.nics.iter().filter_map(|name| expected_nic(&facts.net, name)));

    for finding in findings.iter_mut().filter(|it| settling && it.severity == Severity::Fatal) {
        (finding.severity, finding.action) = (Severity::Unknown, Action::None);
        finding.message.push_str("; links are still settling after boot");
    }
    findings
}

fn fault(check: &str, message: String) -> Finding {
    Finding::fatal(check, Action::Inspect, message)
}

fn down(check: &str, link: &Link) -> Finding {
    fault(check, format!("{} is down ({})", link.label(), link.state)).on(link.device())
}

fn too_few_ports(rdma: &Links, expected: usize) -> Option<Finding> {
    let (up, down): (Vec<_>, Vec<_>) = rdma.links.iter().partition(|port| port.up);
    // An unreadable device has its own finding, and may be fine.
    if up.len() + rdma.unreadable.len() >= expected || hides(rdma, None) {
        return None;
    }
    let summary = format!("{} up, expected {expected}", count(up.len(), "RDMA port"));
    let details = down.iter().map(|port| format!("{} is {}", port.label(), port.state));
    Some(fault("rdma.count", join([summary].into_iter().chain(details), "; ")))
}

fn slow_ports(rdma: &Links, expect: &Expect) -> Vec<Finding> {
    let Some(least) = expect.rdma_rate_gbps else { return Vec::new() };
    let up = rdma.links.iter().filter(|port| port.up);
    let (fast, slow): (Vec<_>, Vec<_>) = up.partition(|port| port.rate_gbps >= Some(least));
    // With enough fast ports, a slow one is a bystander such as a management port.
    if expect.rdma_ports.is_some_and(|needed| fast.len() >= needed) {
        return Vec::new();
    }
    let finding = |port: &Link| match port.rate_gbps {
        Some(rate) => {
            fault("rdma.rate", format!("{} runs at {rate}, expected {least}", port.label()))
        }
        None => Finding::unknown("rdma.rate", format!("cannot read the rate of {}", port.label())),
    };
    slow.into_iter().map(|port| finding(port).on(port.device())).collect()
}

fn expected_nic(net: &Links, name: &str) -> Option<Finding> {
    match net.links.iter().find(|link| link.name == name) {
        Some(link) => (!link.up).then(|| down("nic.state", link)),
        None if net.unreadable.iter().any(|it| it.cause.contains(&format!("/{name}/"))) => None,
        None if hides(net, None) => None,
        None => Some(fault("nic.state", format!("{name} is missing")).on(name)),
    }
}

fn dropped(now: &Links, seen: &SeenUp, kind: Kind, check: &str) -> Vec<Finding> {
    let judge = |(key, before): (&String, &Link)| {
        let same = || now.links.iter().filter(|link| link.key() == *key);
        match same().max_by_key(|link| link.up) {
            Some(link) => (!link.up).then(|| down(check, link)),
            None if hides(now, Some(&before.device())) => None,
            None => Some(fault(check, format!("{} is gone", before.label())).on(before.device())),
        }
    };
    seen.0.iter().filter(|(_, link)| link.kind == kind).filter_map(judge).collect()
}

/// Whether the whole class, or `device`, could not be read.
fn hides(links: &Links, device: Option<&str>) -> bool {
    links.unreadable.iter().any(|it| it.device.is_none() || it.device.as_deref() == device)
}
