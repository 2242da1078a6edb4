//! Turns what was read of the links into findings. Pure.
//!
//! A link that is down is a fault only if it is expected: by the config, or else because it has
//! been up.

use std::collections::BTreeSet;

use super::counters::{self, CARRIER_CHANGES, LINK_DOWNED};
use super::{Kind, Link, Links, Role};
use crate::health::facts::Facts;
use crate::health::judge::while_settling;
use crate::health::learned::LearnedLink;
use crate::health::settings::Expect;
use crate::health::trend::{DROPS, Trends};
use crate::model::finding::{Action, Finding, Severity};
use crate::text::{count, join};

const DROPS_AN_HOUR_TO_FAIL: u64 = 3;

pub fn findings(facts: &Facts, expect: &Expect, ignored: &BTreeSet<String>) -> Vec<Finding> {
    let (rdma, net, trends) = (&facts.links.rdma, &facts.links.net, &facts.trends);
    let with_role = |roles: &'static [Role]| -> Vec<_> {
        rdma.links
            .iter()
            .filter(|it| roles.contains(&it.role) && !ignored.contains(&it.device()))
            .collect()
    };
    // A management port must not stand in for a dead one, but it may be all that a small node has.
    let ports = Some(with_role(&[Role::Data, Role::BondMember])).filter(|it| !it.is_empty());
    let ports = ports.unwrap_or_else(|| with_role(&[Role::Management]));

    let mut findings = Vec::new();
    findings.extend(rdma.unreadable.iter().map(|it| it.finding("rdma.unreadable")));
    findings.extend(net.unreadable.iter().map(|it| it.finding("nic.unreadable")));
    match expect.rdma_ports {
        Some(expected) => findings.extend(too_few_ports(rdma, &ports, expected, trends)),
        None => findings.extend(dropped(rdma, facts, Kind::Rdma)),
    }
    findings.extend(slow_ports(&ports, expect));
    if expect.nics.is_empty() {
        findings.extend(dropped(net, facts, Kind::Net));
    }
    findings.extend(expect.nics.iter().filter_map(|name| expected_nic(net, name, trends)));
    findings.extend(net.links.iter().filter_map(|bond| weak_bond(bond, net)));

    for link in facts.links.distinct().filter(|it| matches!(it.role, Role::Data | Role::BondMember))
    {
        // One PCI device can be both a port and an interface.
        let is_second = link.kind == Kind::Net
            && link.pci.is_some()
            && rdma.links.iter().any(|it| it.pci == link.pci && it.up);
        let own = flapping(link, trends).into_iter().chain(errors(link, trends, !is_second));
        findings
            .extend(own.chain(narrow(link).filter(|_| !is_second)).map(|it| it.on(link.device())));
    }
    findings.into_iter().map(|finding| while_settling(finding, facts.settling)).collect()
}

impl Kind {
    fn check(self, name: &str) -> String {
        format!("{}.{name}", if self == Self::Rdma { "rdma" } else { "nic" })
    }
}

fn fault(check: &str, message: String) -> Finding {
    Finding::fatal(check, Action::Inspect, message)
}

fn warning(check: &str, message: String) -> Finding {
    Finding::warning(check, Action::Inspect, message)
}

fn down(link: &Link, trends: &Trends) -> Finding {
    let level = if trends.just_dropped.contains(&link.key()) { warning } else { fault };
    level(&link.kind.check("state"), format!("{} is down ({})", link.label(), link.state))
        .on(link.device())
}

fn too_few_ports(
    rdma: &Links,
    ports: &[&Link],
    expected: usize,
    trends: &Trends,
) -> Option<Finding> {
    let (up, down): (Vec<&Link>, Vec<_>) = ports.iter().partition(|port| port.up);
    // An unreadable device has its own finding, and may be fine.
    if up.len() + rdma.unreadable.len() >= expected || hides(rdma, None) {
        return None;
    }
    let bouncing = down.iter().filter(|port| trends.just_dropped.contains(&port.key())).count();
    let level =
        if up.len() + rdma.unreadable.len() + bouncing >= expected { warning } else { fault };
    let summary = format!("{} up, expected {expected}", count(up.len(), "RDMA port"));
    let details = down.iter().map(|port| format!("{} is {}", port.label(), port.state));
    Some(level("rdma.count", join([summary].into_iter().chain(details), "; ")))
}

fn slow_ports(ports: &[&Link], expect: &Expect) -> Vec<Finding> {
    let Some(least) = expect.rdma_rate_gbps else { return Vec::new() };
    // Older EFA drivers show one fixed rate.
    let is_fast =
        |port: &&Link| port.rate_gbps >= Some(least) || port.driver.as_deref() == Some("efa");
    let (fast, slow): (Vec<&Link>, Vec<_>) =
        ports.iter().copied().filter(|port| port.up).partition(is_fast);
    // With enough fast ports, a slow one is a bystander.
    let is_short = expect.rdma_ports.map(|needed| fast.len() < needed);
    let finding = |port: &Link| match port.rate_gbps {
        Some(rate) => {
            fault("rdma.rate", format!("{} runs at {rate}, expected {least}", port.label()))
        }
        None => Finding::unknown("rdma.rate", format!("cannot read the rate of {}", port.label())),
    };
    let matters = |port: &&Link| is_short.unwrap_or(port.role == Role::Data);
    slow.into_iter().filter(matters).map(|port| finding(port).on(port.device())).collect()
}

fn expected_nic(net: &Links, name: &str, trends: &Trends) -> Option<Finding> {
    match net.links.iter().find(|link| link.name == name) {
        Some(link) => (!link.up).then(|| down(link, trends)),
        None if hides(net, None)
            || net.unreadable.iter().any(|it| it.cause.contains(&format!("/{name}/"))) =>
        {
            None
        }
        None => Some(fault("nic.state", format!("{name} is missing")).on(name)),
    }
}

fn dropped(now: &Links, facts: &Facts, kind: Kind) -> Vec<Finding> {
    let judge = |(key, before): (&String, &LearnedLink)| match facts
        .links
        .distinct()
        .find(|link| link.key() == *key)
    {
        Some(link) => (!link.up).then(|| down(link, &facts.trends)),
        None if hides(now, Some(&before.device)) => None,
        None if before.seen_this_boot && facts.links.bound.contains(&before.device) => {
            let message =
                format!("{} has left the host's view, as when it is given to a pod", before.label);
            Some(warning(&kind.check("state"), message).on(&before.device))
        }
        None => Some(
            fault(&kind.check("state"), format!("{} is gone", before.label)).on(&before.device),
        ),
    };
    facts.learned.links.iter().filter(|(_, link)| link.kind == kind).filter_map(judge).collect()
}

/// Whether the whole class, or `device`, could not be read.
fn hides(links: &Links, device: Option<&str>) -> bool {
    links.unreadable.iter().any(|it| it.device.is_none() || it.device.as_deref() == device)
}

fn weak_bond(bond: &Link, net: &Links) -> Option<Finding> {
    let down: Vec<_> = net
        .links
        .iter()
        .filter(|it| !it.up && bond.members.contains(&it.name))
        .map(|it| &it.name)
        .collect();
    let message = || format!("{} runs without {}", bond.name, join(&down, ", "));
    (bond.up && !down.is_empty()).then(|| warning("nic.bond", message()).on(bond.device()))
}

/// The device's own counters also catch the drops that fall between two of our looks.
fn flapping(link: &Link, trends: &Trends) -> Option<Finding> {
    let grown = |counter| trends.growth(&link.key(), counter).last_hour;
    let drops = grown(DROPS).max(grown(LINK_DOWNED)).max(grown(CARRIER_CHANGES) / 2);
    let level =
        if drops >= DROPS_AN_HOUR_TO_FAIL && link.role == Role::Data { fault } else { warning };
    let times = count(drops.try_into().unwrap_or(usize::MAX), "time");
    let message = format!("{} went down {times} in the last hour", link.label());
    (drops > u64::from(!link.up)).then(|| level(&link.kind.check("flapping"), message))
}

fn errors(link: &Link, trends: &Trends, with_pci: bool) -> Vec<Finding> {
    let of_device = counters::OF_PCI_DEVICES.iter().filter(|_| with_pci);
    let (mut severity, mut growing, mut saturated) = (Severity::Warning, Vec::new(), Vec::new());
    for counter in counters::OF_PORTS.iter().chain(counters::OF_INTERFACES).chain(of_device) {
        let name = counter.file.rsplit('/').next().unwrap_or(counter.file);
        let growth = trends.growth(&link.key(), counter.file);
        if growth.last_hour > counter.fatal_over_an_hour {
            severity = Severity::Fatal;
        }
        if growth.last_hour > counter.warn_over_an_hour {
            growing.push(format!("{name} rose by {} in the last hour", growth.last_hour));
        } else if growth.last_minute > counter.warn_over_a_minute {
            growing.push(format!("{name} rose by {} in the last minute", growth.last_minute));
        }
        saturated.extend(
            counter
                .sticks_at
                .filter(|most| link.counters.get(counter.file) == Some(most))
                .map(|_| name),
        );
    }
    let label = link.label();
    let growing = (!growing.is_empty()).then(|| {
        Finding::new(
            &link.kind.check("errors"),
            severity,
            Action::Inspect,
            format!("{label}: {}", join(growing, ", ")),
        )
    });
    let saturated = (!saturated.is_empty()).then(|| {
        let message = format!(
            "{label}: saturated, so new errors cannot show: {}; `perfquery -R` resets them",
            join(saturated, ", ")
        );
        Finding::warning("rdma.saturated", Action::None, message)
    });
    growing.into_iter().chain(saturated).collect()
}

fn narrow(link: &Link) -> Option<Finding> {
    let (lanes, most) = link.lanes.filter(|(lanes, most)| link.up && lanes < most)?;
    Some(warning("nic.pcie_width", format!("{} has PCIe x{lanes} of x{most}", link.name)))
}
