//! Hands each event to every judge. They go by what really happened on the hosts, and not by what the
//! ledger says of them.

use crate::api::Version;
use crate::budgets::Budgets;
use crate::documents::Documents;
use crate::jobs::Jobs;
use crate::power_cycles::PowerCycles;
use crate::quarantines::Quarantines;
use crate::revisions::Revisions;
use crate::self_tests::SelfTests;
use crate::violation::Violation;
use crate::world::World;

#[derive(Default)]
pub struct Promises {
    rollouts_seen: Version,
    budgets: Budgets,
    documents: Documents,
    jobs: Jobs,
    quarantines: Quarantines,
    pub power_cycles: PowerCycles,
    pub self_tests: SelfTests,
    pub revisions: Revisions,
}

impl Promises {
    /// Judges the events of the last step, and the world as they left it.
    pub fn check(&mut self, world: &mut World) -> Result<(), Violation> {
        if self.rollouts_seen != world.api.rollouts.revision() {
            self.rollouts_seen = world.api.rollouts.revision();
            self.budgets.note_rollouts(world);
            self.documents.note_rollouts(world);
            self.jobs.note_rollouts(world);
        }
        self.revisions.follow(world);
        for event in std::mem::take(&mut world.trace.events) {
            self.quarantines.judge(&event, world)?;
            self.power_cycles.judge(&event, world)?;
            self.self_tests.judge(&event, world)?;
            self.revisions.judge(&event, world)?;
            self.documents.judge(&event, world)?;
            self.jobs.judge(event, world)?;
        }
        self.quarantines.follow(world)?;
        self.power_cycles.follow(world)?;
        self.self_tests.follow(world)?;
        self.jobs.follow(world)?;
        self.budgets.check(&self.jobs.out_of_service(world), world)
    }
}
