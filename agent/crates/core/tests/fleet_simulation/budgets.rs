//! Judges the promise that the budget holds, by the hosts that are really out of service.

use std::collections::BTreeMap;

use nodekeeper_core::model::job_kind::JobKind;

use crate::event::HostName;
use crate::violation::Violation;
use crate::world::World;

/// A host that the limits must count.
pub struct OutOfService<'a> {
    pub host: HostName,
    pub rollout: &'a str,
    /// `None` if its slot may count in no rack.
    pub rack: Option<&'static str>,
}

#[derive(Default)]
pub struct Budgets {
    /// The highest `budget` that each Rollout has had.
    highest: BTreeMap<&'static str, u8>,
}

impl Budgets {
    pub fn note_rollouts(&mut self, world: &World) {
        for stored in world.api.rollouts.objects() {
            let highest = self.highest.entry(stored.manifest.name.into()).or_default();
            *highest = stored.manifest.budget.max(*highest);
        }
    }

    pub fn check(&self, out: &[OutOfService], world: &World) -> Result<(), Violation> {
        // Every limit allows one host.
        if out.len() < 2 {
            return Ok(());
        }
        let check = |limit: &'static str, most: u8, counts: &dyn Fn(&OutOfService) -> bool| {
            let hosts: Vec<_> = out.iter().filter(|one| counts(one)).map(|one| one.host).collect();
            if hosts.len() > most.into() {
                return Err(Violation::BudgetBroken { hosts, limit, most });
            }
            Ok(())
        };
        for (rollout, budget) in &self.highest {
            check(rollout, *budget, &|one| one.rollout == *rollout)?;
        }
        let Some(limits) = world.limits else {
            let is_request = |one: &OutOfService| JobKind::of(one.rollout).is_requested_by_node();
            return check("the one slot for requests", 1, &is_request);
        };
        check("the Budget", limits.max_slots, &|_| true)?;
        if limits.has_one_slot_per_rack {
            for rack in world.hosts.iter().map(|host| host.kubelet.rack) {
                check(rack, 1, &|one| one.rack == Some(rack))?;
            }
        }
        Ok(())
    }
}
