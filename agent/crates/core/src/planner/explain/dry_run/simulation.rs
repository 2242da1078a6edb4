//! Plays a Rollout forward through the real order, limits and batches, as if every job succeeded in
//! the usual time and no other Rollout took a slot.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::model::ledger::{Batch, Ledger, Timing};
use crate::model::node_state::{Job, JobState, Status};
use crate::model::time::Moment;
use crate::planner::counts::FleetCounts;
use crate::planner::fleet::Fleet;
use crate::planner::protocol::limits::Limits;
use crate::planner::reason::{Limit, Reason, Stop};
use crate::planner::schedule::admission::{self, NoRoom};
use crate::planner::schedule::order::{self, Candidate};
use crate::planner::schedule::scheduler::Scheduler;
use crate::planner::schedule::stops::Start;
use crate::planner::schedule::{batches, delivery};
use crate::planner::validated::ValidRollout;
use crate::planner::windows::Opening;
use crate::planner::{canaries, eligibility};

/// The most waits in a row that let no node go. Windows that never overlap would go on for ever.
const MAX_WAITS: usize = 200;

pub struct Outcome<'a> {
    /// What stops the Rollout now. The rest assumes that this has been dealt with.
    pub stop: Option<Stop>,
    /// The nodes that hold a slot for the Rollout now, and are working.
    pub under_way: Vec<&'a str>,
    pub batches: Vec<Vec<&'a str>>,
    /// The canaries, if any other node would wait for their promotion.
    pub canaries: Option<Vec<&'a str>>,
    /// The nodes that are eligible, but that some limit would never let go.
    pub stranded: Vec<(&'a str, Reason)>,
    /// The record of earlier jobs that the times are based on.
    pub timing: Option<&'a Timing>,
    /// From now until the last job ends. Unknown without a record.
    pub time_left: Option<Duration>,
}

/// Leaves out the nodes in `skipped`.
pub fn run<'a>(
    fleet: &'a Fleet,
    rollout: &'a ValidRollout,
    skipped: &BTreeSet<&str>,
) -> Outcome<'a> {
    let counts = FleetCounts::of(fleet);
    let scheduler = Scheduler::new(fleet, &counts);
    let context = &scheduler.context;
    let timing = closest_timing(&fleet.ledger, rollout);
    let known_job_time = timing.and_then(Timing::median);
    let job_time = known_job_time.unwrap_or_default();
    let working: Vec<_> = context
        .holders()
        .filter(|holder| holder.rollout_name == rollout.name() && !holder.has_failed())
        .collect();

    let mut simulation = Simulation {
        fleet,
        rollout,
        limits: Limits::empty(context),
        batches: scheduler.batches.clone(),
        canaries: None,
        waiting: candidates(&scheduler, rollout),
        now: working
            .iter()
            .map(|holder| holder.slot.since.plus(job_time))
            .fold(fleet.now, Ord::max),
    };
    simulation.batches.retain(|batch| batch.rollout == rollout.name());
    simulation.waiting.retain(|candidate| !skipped.contains(candidate.name));
    for stuck in context.holders().filter(|holder| holder.has_failed()) {
        simulation.limits.count_holder(stuck);
    }
    let (batches, end) = simulation.run_to_end(job_time);

    let under_way = working
        .iter()
        .filter(|holder| holder.status.and_then(|status| rollout.current_job(status)).is_some());
    Outcome {
        stop: scheduler.stops.of(rollout, Start::NewJob),
        under_way: under_way.map(|holder| holder.slot.node.as_str()).collect(),
        batches,
        canaries: simulation.canaries.take(),
        stranded: simulation.into_stranded(),
        timing,
        time_left: known_job_time.map(|_| end.since(fleet.now)),
    }
}

/// The Rollout's own record, or else the latest of a Rollout that had a package of the same name.
fn closest_timing<'a>(ledger: &'a Ledger, rollout: &ValidRollout) -> Option<&'a Timing> {
    let shares_package =
        |timing: &&Timing| timing.packages.iter().any(|package| rollout.has_package(package));
    let own = ledger.timings.iter().find(|timing| timing.rollout == rollout.name());
    own.or_else(|| ledger.timings.iter().rfind(shares_package))
}

/// The eligible nodes that have yet to begin the Rollout as it is now, in their order. That includes
/// a node that is busy with an earlier edit or with another Rollout, unless it has failed there.
fn candidates<'a>(scheduler: &Scheduler<'a, '_>, rollout: &'a ValidRollout) -> Vec<Candidate<'a>> {
    let fleet = scheduler.context.fleet;
    let mut candidates = Vec::new();
    for (name, node) in &fleet.nodes {
        let Some((state, status)) = fleet.report(name, &node.uid) else { continue };
        let has_begun = rollout.current_job(status).is_some_and(|job| {
            status.under_way
                || job.state == JobState::Failed
                || scheduler.context.holder(name, node).is_some()
        });
        if !has_begun
            && rollout.has_work_on(&node.labels, status)
            && failed_job_in_the_way(rollout, status).is_none()
            && eligibility::before_claim(fleet, rollout, name, node).is_none()
        {
            candidates.push(Candidate { rollout, name, node, state, status });
        }
    }
    order::sort(scheduler, &mut candidates);
    candidates
}

/// A failed job that this Rollout would not take over, and that only an operator can end.
pub fn failed_job_in_the_way<'a>(rollout: &ValidRollout, status: &'a Status) -> Option<&'a Job> {
    let job = status.job_in(JobState::Failed)?;
    (job.rollout != rollout.name() && !delivery::can_take_over(rollout, status)).then_some(job)
}

struct Simulation<'a> {
    fleet: &'a Fleet,
    rollout: &'a ValidRollout,
    /// The limits between two waves, with only the slots that will not be given up.
    limits: Limits<'a>,
    batches: Vec<Batch>,
    /// Set once the canaries have been promoted.
    canaries: Option<Vec<&'a str>>,
    waiting: Vec<Candidate<'a>>,
    now: Moment,
}

impl<'a> Simulation<'a> {
    /// Returns the nodes of each batch, and when the last job ends.
    fn run_to_end(&mut self, job_time: Duration) -> (Vec<Vec<&'a str>>, Moment) {
        let mut batches = Vec::<Vec<_>>::new();
        let mut last_numbers = None;
        let mut end = self.now;
        let mut waits = 0;
        while !self.waiting.is_empty() && waits < MAX_WAITS {
            let wave = self.next_wave();
            if wave.is_empty() {
                if self.promote() {
                    last_numbers = None;
                    continue;
                }
                let Some(later) = self.next_change() else { break };
                self.now = later;
                waits += 1;
                continue;
            }
            self.now = self.now.plus(job_time);
            end = self.now;
            waits = 0;
            // Domain limits can make one batch take several waves.
            let numbers = self.batch_numbers(&wave);
            match batches.last_mut() {
                Some(batch) if numbers.is_some() && numbers == last_numbers => batch.extend(wave),
                _ => batches.push(wave),
            }
            last_numbers = numbers;
        }
        (batches, end)
    }

    /// Ends the canaries' batch if no node that is left could go before that, and says whether it did.
    fn promote(&mut self) -> bool {
        let fleet = self.fleet;
        let Some(batch) = canaries::batch(&self.batches, self.rollout) else { return false };
        let can_go = |&Candidate { rollout, name, node, .. }: &Candidate<'a>| {
            batches::of_canaries(fleet, &self.batches, rollout, name, node)
                .is_none_or(|batch| canaries::admits(fleet, rollout, batch, name, node))
        };
        if self.waiting.iter().any(can_go) && self.next_change().is_some() {
            return false;
        }
        let members = batch.members.keys().filter_map(|name| fleet.nodes.get_key_value(name));
        self.canaries = Some(members.map(|(name, _)| name.as_str()).collect());
        self.batches.retain(|batch| !canaries::is_batch_of(self.rollout, batch));
        true
    }

    /// The nodes that go now, when every job before them has ended.
    fn next_wave(&mut self) -> Vec<&'a str> {
        let rollout = self.rollout;
        for compartment in rollout.compartments() {
            let batch =
                self.batches.iter_mut().find(|batch| rollout.owns_batch(compartment, batch));
            let (Some(batch), Some(strategy)) = (batch, rollout.strategy(compartment)) else {
                continue;
            };
            let max_size = self.limits.max_batch(rollout, compartment);
            if batch.soak_ends.is_none() && batch.is_full(max_size) {
                batch.start_soak(strategy, self.now);
            }
            if self.waiting.iter().any(|candidate| rollout.rolls_back(candidate.status)) {
                batches::cut_soak_short(batch, self.now);
            }
            batch.start_next_if_soaked(strategy, max_size, self.now);
        }
        self.limits.set_openings(self.fleet.openings(self.now));
        let mut limits = self.limits.clone();
        let admitted = self.waiting.extract_if(.., |candidate| {
            admission::try_admit(&mut limits, &mut self.batches, candidate)
        });
        admitted.map(|candidate| candidate.name).collect()
    }

    /// The number of each compartment's batch, unless some node of the wave goes by no strategy.
    fn batch_numbers(&self, wave: &[&str]) -> Option<Vec<u32>> {
        let is_member =
            |node: &&str| self.batches.iter().any(|batch| batch.members.contains_key(*node));
        wave.iter().all(is_member).then(|| self.batches.iter().map(|batch| batch.number).collect())
    }

    /// When a window next opens or a soak ends.
    fn next_change(&self) -> Option<Moment> {
        let windows = self.fleet.openings(self.now).into_iter().filter_map(Opening::opens);
        windows.chain(self.batches.iter().filter_map(|batch| batch.soak_ends)).min()
    }

    /// The nodes that never went. The windows are blamed only if no other limit is in the way.
    fn into_stranded(mut self) -> Vec<(&'a str, Reason)> {
        self.limits.set_openings(std::iter::repeat(Opening::Always));
        let with_reason = |&Candidate { rollout, name, node, .. }: &Candidate<'a>| {
            let no_room = admission::check(&self.limits, &[], rollout, name, node).err();
            (name, no_room.map_or_else(|| Limit::WindowsNeverOverlap.into(), NoRoom::reason))
        };
        self.waiting.iter().map(with_reason).collect()
    }
}
