//! From facts to a verdict. Pure.

use std::collections::BTreeSet;

use super::facts::Facts;
use super::gpu::rules;
use super::inventory::Inventory;
use super::settings::HealthSettings;
use super::summary::Health;
use super::{custom, kernel_log};
use crate::model::finding::{Action, Finding, Severity, Verdict};

/// Ends the message of a finding that would be fatal later after boot.
pub const SETTLING: &str = "; links are still settling after boot";

/// Also returns what the node has, for `verify`.
pub fn judge(facts: &Facts, settings: &HealthSettings) -> (Health, Inventory) {
    let identified = facts.gpu.identified();
    // A node whose driver is down keeps the profile of the GPUs that it had.
    let models = identified
        .iter()
        .map(|gpu| &gpu.name)
        .chain(facts.learned.gpus.values().map(|gpu| &gpu.name));
    let models: Vec<_> = models.filter_map(|name| name.as_deref()).collect();
    let rules = settings.rules(&models, facts.machine.product.as_deref());
    let expect = rules.expect();
    let ignored = facts.device_names().into_iter().filter(|(name, _)| rules.ignores_device(name));
    let ignored: BTreeSet<_> = ignored.map(|(_, device)| device).collect();

    let mut findings = rules::findings(facts, &expect, &ignored);
    findings.extend(super::nic::rules::findings(facts, &expect, &ignored));
    findings.extend(kernel_log::findings(facts, settings, &expect));
    findings.extend(custom::findings(&facts.custom));
    findings.extend(facts.machine.finding());
    findings.extend(facts.memory_error.iter().map(|cause| Finding::unknown("agent.memory", cause)));

    let is_ignored = |device: &String| ignored.contains(device) || rules.ignores_device(device);
    findings.retain(|it| {
        !rules.ignores_check(&it.check) && !it.device.as_ref().is_some_and(is_ignored)
    });
    // What could not be read stays unknown, whatever a fault there would count as.
    for finding in findings.iter_mut().filter(|it| it.severity != Severity::Unknown) {
        finding.severity = rules.severity(&finding.check).unwrap_or(finding.severity);
    }
    findings.sort_by_key(|finding| finding.severity);

    let health = Health {
        verdict: Verdict::of(&findings),
        driver_version: facts.gpu.driver_version(),
        gpus: identified,
        ports: facts.links.ports(),
        nics: facts.links.nics(),
        findings,
        profile: rules.profile(),
        host: Some(facts.machine.clone()),
    };
    let inventory = Inventory::of(facts, &health, is_ignored, &rules);
    (health, inventory)
}

/// Just after boot, a link or fabric that is down may only be slow.
pub fn while_settling(mut finding: Finding, settling: bool) -> Finding {
    if settling && finding.severity == Severity::Fatal {
        (finding.severity, finding.action) = (Severity::Unknown, Action::None);
        finding.message.push_str(SETTLING);
    }
    finding
}
