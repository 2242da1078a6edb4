//! Plays a Rollout forward through the real queue, limits and batches, as if every job succeeded
//! in the usual time and no other Rollout took a slot.

use std::collections::BTreeSet;
use std::time::Duration;

use super::census::Census;
use super::fleet::{Fleet, Node};
use super::limits::Limits;
use super::policy::ValidRollout;
use super::queue::{self, Candidate};
use super::situation::Situation;
use super::windows::Opening;
use super::{eligibility, timings};
use crate::model::ledger::{Batch, Timing};
use crate::model::node_state::{JobState, Status};
use crate::model::time::Moment;

/// Waits in a row that let no node go. Windows that never overlap would otherwise go on for ever.
const MOST_WAITS: usize = 200;

pub struct Forecast<'a> {
    /// It is played as if this were not so.
    pub stoppage: Option<String>,
    /// The nodes that hold a slot for it now, and are working.
    pub under_way: Vec<&'a str>,
    pub batches: Vec<Vec<&'a str>>,
    /// Nodes that are eligible, but that some limit would never let go, and why.
    pub stranded: Vec<(&'a str, String)>,
    /// How long a job takes, and the record that says so.
    pub job: Option<(Duration, &'a Timing)>,
    /// From now until the last job ends. Unknown without a record.
    pub time: Option<Duration>,
}

/// Leaves out the nodes in `skipped`.
pub fn of<'a>(
    fleet: &'a Fleet,
    policy: &'a ValidRollout,
    skipped: &BTreeSet<&str>,
) -> Forecast<'a> {
    let census = Census::take(fleet);
    let situation = Situation::new(fleet, &census);
    let job =
        timings::closest(&fleet.ledger, policy).and_then(|it| Some((timings::typical(it)?, it)));
    let job_time = job.map(|(time, _)| time).unwrap_or_default();
    let working =
        || situation.holders.iter().filter(|it| it.rollout == policy.name() && !it.has_failed());
    let mut play = Play {
        fleet,
        policy,
        free: Limits::empty(&situation),
        batches: situation
            .batches
            .iter()
            .filter(|it| it.rollout == policy.name())
            .cloned()
            .collect(),
        waiting: candidates(&situation, policy),
        now: working().map(|it| it.slot.since.plus(job_time)).fold(fleet.now, Moment::max),
    };
    play.waiting.retain(|it| !skipped.contains(it.node.0.as_str()));
    for stuck in situation.holders.iter().filter(|it| it.has_failed()) {
        play.free.count_slot(fleet, stuck.slot, stuck.rollout, true);
    }

    let (mut batches, mut numbers) = (Vec::<Vec<_>>::new(), None);
    let (mut end, mut waits) = (play.now, 0);
    while !play.waiting.is_empty() && waits < MOST_WAITS {
        let batch = play.fill();
        if batch.is_empty() {
            let Some(later) = play.next_change() else { break };
            (play.now, waits) = (later, waits + 1);
        } else {
            play.now = play.now.plus(job_time);
            (end, waits) = (play.now, 0);
            // Domain limits can make one batch take several turns.
            let before = std::mem::replace(&mut numbers, play.numbers(&batch));
            match batches.last_mut().filter(|_| before.is_some() && before == numbers) {
                Some(same) => same.extend(batch),
                None => batches.push(batch),
            }
        }
    }
    Forecast {
        stoppage: situation.stoppage(policy, false).map(String::from),
        under_way: working()
            .filter(|it| it.status.is_some_and(|status| runs(policy, status)))
            .map(|it| it.slot.node.as_str())
            .collect(),
        stranded: play.waiting.iter().map(|it| (it.node.0.as_str(), play.refusal(it))).collect(),
        time: job.map(|_| end.since(fleet.now)),
        batches,
        job,
    }
}

fn runs(policy: &ValidRollout, status: &Status) -> bool {
    status.job.as_ref().is_some_and(|job| job.id.as_ref() == Some(&policy.work.id))
}

fn candidates<'a>(situation: &Situation<'a, '_>, policy: &'a ValidRollout) -> Vec<Candidate<'a>> {
    let fleet = situation.fleet;
    let candidate = |node @ (name, object): (&'a String, &'a Node)| {
        let (state, status) = fleet.report(name, &object.uid)?;
        // A job for an earlier edit, or for another Rollout, comes before this one.
        let is_its_job = runs(policy, status);
        let has_begun = is_its_job
            && (status.under_way
                || situation.holder(name, object).is_some()
                || status.job_in(JobState::Failed).is_some());
        let is_due = policy.selects(&object.labels) && !policy.is_done(status) && !has_begun;
        (is_due && eligibility::before_claim(fleet, policy, name, object).is_none())
            .then_some(Candidate { node, state, status, policy })
    };
    let mut candidates: Vec<_> = fleet.nodes.iter().filter_map(candidate).collect();
    queue::sort(situation, &mut candidates);
    candidates
}

struct Play<'a> {
    fleet: &'a Fleet,
    policy: &'a ValidRollout,
    /// With only the slots that will not be given up.
    free: Limits<'a>,
    batches: Vec<Batch>,
    waiting: Vec<Candidate<'a>>,
    now: Moment,
}

impl<'a> Play<'a> {
    /// Every job before has ended. Returns the nodes that go now.
    fn fill(&mut self) -> Vec<&'a str> {
        let policy = self.policy;
        for part in policy.parts() {
            let batch = self.batches.iter_mut().find(|it| it.is_of(policy, part));
            let Some((batch, strategy)) = batch.zip(policy.strategy(part)) else { continue };
            let ceiling = self.free.ceiling(policy, part);
            if batch.soak_ends.is_none() && batch.is_full(ceiling) {
                batch.end(strategy, self.now);
            }
            batch.follow_soak(strategy, ceiling, self.now);
        }
        self.free.set_openings(self.fleet.openings(self.now));
        let mut limits = self.free.clone();
        let goes = |it: &mut Candidate<'a>| limits.try_admit(&mut self.batches, it);
        self.waiting.extract_if(.., goes).map(|it| it.node.0.as_str()).collect()
    }

    /// The batches that the strategies are at, unless some of these nodes go by none.
    fn numbers(&self, nodes: &[&str]) -> Option<Vec<u32>> {
        let is_member = |node: &&str| self.batches.iter().any(|it| it.members.contains_key(*node));
        nodes.iter().all(is_member).then(|| self.batches.iter().map(|it| it.number).collect())
    }

    fn next_change(&self) -> Option<Moment> {
        let opens = self.fleet.openings(self.now).into_iter().filter_map(|it| match it {
            Opening::From(moment) => Some(moment),
            Opening::Always | Opening::Until(_) => None,
        });
        opens.chain(self.batches.iter().filter_map(|it| it.soak_ends)).min()
    }

    /// A closed window is blamed only if nothing else is in the way.
    fn refusal(&self, candidate: &Candidate<'a>) -> String {
        let mut open = self.free.clone();
        open.set_openings(std::iter::repeat(Opening::Always));
        let refusal = open.refusal(self.policy, candidate.node);
        refusal.map_or_else(
            || "a time at which all of its Budgets' windows are open".into(),
            |it| it.to_string(),
        )
    }
}
