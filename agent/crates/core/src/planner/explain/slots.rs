//! The view behind `agent fleet slots`: who holds a slot, and who is set aside.

use serde::Serialize;

use super::progress::{self, Explanation, Progress, ProgressState};
use crate::model::ledger::Slot;
use crate::model::time::Moment;
use crate::planner;
use crate::planner::fleet::Fleet;
use crate::planner::protocol::holders::Holder;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report<'a> {
    pub slots: Vec<Row<'a>>,
    pub set_aside: Vec<Row<'a>>,
}

#[derive(Serialize)]
pub struct Row<'a> {
    pub node: &'a str,
    pub rollout: &'a str,
    pub grant: u64,
    pub since: Moment,
    pub state: ProgressState,
    pub stage: Option<&'a str>,
    #[serde(flatten)]
    pub explanation: Explanation,
}

impl<'a> Row<'a> {
    pub(super) fn of_holder(fleet: &'a Fleet, holder: &Holder<'a>) -> Self {
        Self::new(fleet, holder.slot, &progress::of_holder(fleet, holder))
    }

    fn new(fleet: &'a Fleet, slot: &'a Slot, progress: &Progress) -> Self {
        let report = fleet.report(&slot.node, &slot.node_uid);
        let job = report.and_then(|(_, status)| status.job.as_ref());
        Self {
            node: &slot.node,
            rollout: &slot.rollout,
            grant: slot.number,
            since: slot.since,
            state: progress.state(),
            stage: job.map(|job| job.stage.as_str()),
            explanation: Explanation(progress.reason().cloned()),
        }
    }
}

pub fn report(fleet: &Fleet) -> Report<'_> {
    let plan = planner::plan(fleet);
    let set_aside = fleet.ledger.set_aside.iter().filter_map(|slot| {
        let progress = plan.progress.get(&*slot.rollout)?.get(&*slot.node)?;
        Some(Row::new(fleet, slot, progress))
    });
    Report {
        slots: plan.holders.iter().map(|holder| Row::of_holder(fleet, holder)).collect(),
        set_aside: set_aside.collect(),
    }
}
