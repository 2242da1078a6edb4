//! Which silent slot holders may be power-cycled.

use super::settings::{Control, Settings};
use crate::model::package::IfKilled;
use crate::model::power_cycle::Blocked;
use crate::planner::eligibility;
use crate::planner::fleet::Fleet;
use crate::planner::protocol::holders::Holder;

/// How the holder is power-cycled, or the first thing that forbids it.
pub fn control(fleet: &Fleet, holder: &Holder) -> Result<Control, Blocked> {
    let name = &holder.slot.node;
    let settings = fleet.power.as_ref().ok_or(Blocked::NotConfigured)?;
    let (pattern, control) = settings.nodes.find(name).ok_or(Blocked::NotConfigured)?;

    let status = holder.status.filter(|status| status.claim == holder.slot.number);
    let (status, node) = status.zip(holder.node).ok_or(Blocked::NoRebootAsked)?;
    let job = status.job_under_way().ok_or(Blocked::NoRebootAsked)?;
    let holds_if_killed = job.holds_if_killed.ok_or(Blocked::AgentTooOld)?;
    if !status.awaits_reboot() {
        return Err(Blocked::NoRebootAsked);
    }
    if node.boot_id.as_ref().is_some_and(|boot| *boot != status.boot_id) {
        return Err(Blocked::OtherBoot);
    }
    if job.resumes_alone {
        return Err(Blocked::MayHaveResumed);
    }
    // A node that is only cut off may have gone on to an edit of its Rollout.
    let mut packages = holder.rollout.spec.packages.iter();
    if packages.any(|package| package.if_killed == IfKilled::Hold) || holds_if_killed {
        return Err(Blocked::HoldPackage);
    }
    // Each of these may mean that someone has their hands in the machine.
    if holder.slot.leaving
        || holder.is_quarantined
        || fleet.hold_on(name, node).is_some()
        || eligibility::is_ignored(node)
    {
        return Err(Blocked::LeftToOperator);
    }
    if fleet.other_tool_on(name, node).is_some() {
        return Err(Blocked::OtherTool);
    }
    if *control == (Control::Redfish { has_fixed_url: true })
        && matches_several(fleet, settings, pattern)
    {
        return Err(Blocked::SharedBmc);
    }
    Ok(*control)
}

fn matches_several(fleet: &Fleet, settings: &Settings, pattern: &str) -> bool {
    let is_under_pattern =
        |name: &&String| settings.nodes.find(name).is_some_and(|(found, _)| found == pattern);
    pattern.contains('*') && fleet.nodes.keys().filter(is_under_pattern).nth(1).is_some()
}
