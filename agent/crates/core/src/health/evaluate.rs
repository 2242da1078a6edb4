//! Turns facts into findings and a verdict: runs every rule, then applies the site's settings.

use std::collections::BTreeSet;

use super::facts::Facts;
use super::faults::occurrences::Occurrences;
use super::faults::repeats;
use super::hardware::compare::compare;
use super::hardware::expected::Expected;
use super::hardware::seen::Seen;
use super::inventory::Inventory;
use super::settings::{HealthSettings, NodeSettings};
use super::summary::Health;
use super::{amd, custom, gpu, host, kernel_log, nic, pcie};
use crate::model::check::{Check, Component};
use crate::model::finding::{Action, Finding, Severity, Verdict};

pub struct Evaluation {
    pub health: Health,
    pub inventory: Inventory,
    /// The fatal findings that come from the kernel log. A reboot wipes them, cured or not.
    pub logged_faults: Vec<Finding>,
    /// The fatal faults that have come too often.
    pub repeats: Vec<Occurrences>,
}

pub fn evaluate(facts: &Facts, settings: &HealthSettings) -> Evaluation {
    let node = node_settings(facts, settings);
    let expect = node.expect();
    let ignored = ignored_devices(facts, &node);
    let is_ignored = |device: &str| ignored.contains(device) || node.ignores_device(device);

    let seen = Seen::from_facts(facts, &ignored);
    let differences = compare(&Expected::for_checks(&expect, facts), &seen);

    let mut findings = gpu::rules::findings(facts, &differences.gpus, &expect, &ignored);
    findings.extend(amd::rules::findings(facts));
    findings.extend(gpu::fabric_rules::findings(facts));
    findings.extend(nic::rules::findings(facts, &differences.links));
    findings.extend(pcie::rules::findings(facts, is_ignored));
    let logged = kernel_log::rules::findings(facts, settings, &expect);
    findings.extend(logged.iter().cloned());
    findings.extend(custom::findings(&facts.custom, facts.gpu.paused));
    findings.extend(facts.self_tests.findings());
    findings.extend(host::rules::findings(facts));
    if let Some(cause) = &facts.hardware_file_error {
        findings.push(Finding::unknown(Check::AgentMemory, cause));
    }
    let repeats = repeats::reaching(&facts.recent_faults, settings.repeats, &node);
    findings.extend(repeats::findings(&repeats));
    if let Some(problem) = &facts.fault_record_problem {
        findings.push(Finding::warning(Check::AgentMemory, Action::None, problem));
    }

    findings.retain(|finding| {
        !node.ignores_check(&finding.check) && !finding.device.as_deref().is_some_and(is_ignored)
    });
    let is_settling = downgrade_link_faults(&mut findings, facts);
    override_severities(&mut findings, &node);
    findings.sort_by_key(|finding| finding.severity);

    let mut inventory = Inventory::new(&seen, facts, &findings, &node, is_ignored);
    if is_settling {
        inventory.mark_settling();
    }
    let is_logged_fault = |finding: &&Finding| {
        finding.severity == Severity::Fatal && logged.iter().any(|line| line.is_same_fault(finding))
    };
    let logged_faults = findings.iter().filter(is_logged_fault).cloned().collect();
    let health = Health {
        verdict: Verdict::of(&findings),
        driver_version: facts.gpu.driver_version(),
        gpus: facts.gpu.identified().into_iter().chain(facts.amd.identified()).collect(),
        ports: facts.links.ports(),
        nics: facts.links.nics(),
        findings,
        profile: node.profile_name(),
        host: Some(facts.machine.clone()),
    };
    Evaluation { health, inventory, logged_faults, repeats }
}

pub(super) fn node_settings<'a>(facts: &Facts, settings: &'a HealthSettings) -> NodeSettings<'a> {
    settings.for_node(&gpu_models(facts), facts.machine.product.as_deref())
}

/// Learned GPUs count too, so that a node keeps its profile while its driver is down.
fn gpu_models(facts: &Facts) -> Vec<&str> {
    let identified = facts.gpu.devices().filter(|device| device.pci.is_some());
    let present = identified.map(|device| &device.name);
    let learned = facts.learned.gpus.values().map(|gpu| &gpu.name);
    present.chain(learned).filter_map(Option::as_deref).collect()
}

/// The known devices that the config ignores under any of their names, by what findings call them.
fn ignored_devices(facts: &Facts, settings: &NodeSettings) -> BTreeSet<String> {
    let names = facts.device_names().into_iter();
    names.filter(|known| settings.ignores_device(&known.name)).map(|known| known.device).collect()
}

/// Makes fatal link and fabric findings `unknown`, since just after boot a link that is down may
/// only be slow. Returns whether there was any.
fn downgrade_link_faults(findings: &mut [Finding], facts: &Facts) -> bool {
    let mut found_any = false;
    for finding in findings {
        let is_settling = facts.settling
            || (facts.fabric.is_starting && finding.check.component() == Some(Component::Gpu));
        if is_settling && finding.severity == Severity::Fatal && finding.check.needs_settled_links()
        {
            finding.severity = Severity::Unknown;
            finding.action = Action::None;
            finding.message.push_str("; links are still settling after boot");
            found_any = true;
        }
    }
    found_any
}

fn override_severities(findings: &mut [Finding], settings: &NodeSettings) {
    for finding in findings {
        // What could not be read stays unknown, whatever a fault there would count as.
        if finding.severity != Severity::Unknown
            && let Some(severity) = settings.severity(&finding.check)
        {
            finding.severity = severity;
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn is_settling_after_boot(settings: Value, port: &Value) -> bool {
        let facts = json!({"settling": true, "links": {"rdma": {"links": [port]}}});
        let facts = serde_json::from_value(facts).unwrap();
        evaluate(&facts, &serde_json::from_value(settings).unwrap()).inventory.is_settling()
    }

    #[test]
    fn an_inventory_is_settling_only_while_a_link_fault_is_downgraded() {
        let port = |up| json!({"kind": "rdma", "name": "mlx5_0", "port": 1, "up": up});
        let expect = json!({"rdmaPorts": 1, "rdmaRateGbps": 400});
        assert!(is_settling_after_boot(json!({"expect": expect}), &port(false)));
        // The unreadable rate is `unknown` too, but waiting would not change that.
        assert!(!is_settling_after_boot(json!({"expect": expect}), &port(true)));
        let ignoring = json!({"expect": expect, "ignore": {"checks": ["rdma.count"]}});
        assert!(!is_settling_after_boot(ignoring, &port(false)));
    }
}
