//! Who goes next. Only the nodes near the front are given the Rollout, so that they prepare while
//! the ones before them work, and a large document is never in every NodeState at once.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::fleet::{Node, State};
use super::limits::Limits;
use super::policy::{Part, ValidRollout};
use super::situation::Situation;
use super::windows::Opening;
use super::{eligibility, petitions};
use crate::model::ledger::Batch;
use crate::model::node_state::{JobState, Status};
use crate::model::time::Moment;

/// The room that is free now, and then this many more fillings of it.
const WAVES_AHEAD: usize = 2;
/// With a small budget, more waves are called up until there are this many nodes.
const FEWEST_CALLED: usize = 16;
/// Of one Rollout, in all NodeStates together.
const MOST_BYTES_OUT: usize = 64 << 20;
const TIME_TO_TAKE_UP: Duration = Duration::from_secs(30);
const TIME_TO_PREPARE: Duration = Duration::from_mins(5);

pub struct Queue {
    /// The nodes that are called up, in the order in which they are to be granted slots.
    pub turns: Vec<Turn>,
    /// By node: the place in `turns` of the Rollout that it is called up for.
    places: BTreeMap<String, usize>,
    /// The parts of Rollouts that have a node that could go.
    unfinished: BTreeSet<(String, Part)>,
}

pub struct Turn {
    pub node: String,
    pub rollout: String,
    pub may_drain: bool,
    /// Its place was chosen before its pods had been counted.
    pub is_provisional: bool,
}

/// A node that could be granted a slot, were there room.
pub struct Candidate<'a> {
    pub node: (&'a String, &'a Node),
    pub state: &'a State,
    pub status: &'a Status,
    pub policy: &'a ValidRollout,
}

impl<'a> Limits<'a> {
    /// Counts the candidate in, if both the limits and its batch have room.
    pub fn try_admit(&mut self, batches: &mut [Batch], candidate: &Candidate<'a>) -> bool {
        let &Candidate { node, status, policy, .. } = candidate;
        if self.is_exhausted(policy) {
            return false;
        }
        let part = policy.part_of(&node.1.labels);
        let batch = batches.iter_mut().find(|it| it.is_of(policy, part));
        let is_shut = batch.as_ref().is_some_and(|it| it.is_shut(self.ceiling(policy, part)));
        if is_shut || self.refusal(policy, node).is_some() {
            return false;
        }
        self.count_new(policy.name(), node);
        if let Some(batch) = batch {
            batch.admit(node, status);
        }
        true
    }
}

impl Candidate<'_> {
    /// It was called up long ago and has not asked for a slot, so another is called in its place.
    fn is_stalling(&self, now: Moment) -> bool {
        let id = &self.policy.work.id;
        let patience = match self.status.job.as_ref().filter(|job| job.id.as_ref() == Some(id)) {
            Some(job) if job.state == JobState::NeedsSlot => return false,
            Some(_) => TIME_TO_PREPARE,
            None => TIME_TO_TAKE_UP,
        };
        self.state.spec.work.iter().any(|it| it.id == *id && now.since(it.since) > patience)
    }
    fn has_work(&self) -> bool {
        self.state.spec.work.iter().any(|it| it.rollout == self.policy.name())
    }
}

impl Queue {
    pub fn form(situation: &Situation) -> Self {
        let fleet = situation.fleet;
        let (mut turns, mut candidates) = (Vec::new(), Vec::new());
        for (name, node) in &fleet.nodes {
            let Some((state, status)) = fleet.report(name, &node.uid) else { continue };
            if situation.holder(name, node).is_some() {
                continue;
            }
            if status.under_way {
                // It is out of service already, so it goes first, with the document that it has.
                let resuming = status.job_in(JobState::NeedsSlot).map(|job| job.rollout.clone());
                turns.extend(resuming.map(|rollout| Turn {
                    node: name.clone(),
                    rollout,
                    may_drain: false,
                    is_provisional: false,
                }));
            } else if let Some(policy) = next_rollout(situation, name, node, state) {
                candidates.push(Candidate { node: (name, node), state, status, policy });
            }
        }
        let (repairs, reboots) = petitions::turns(situation);
        turns.extend(repairs);
        sort(situation, &mut candidates);
        let parts: BTreeSet<_> = candidates
            .iter()
            .map(|it| (it.policy.name(), it.policy.part_of(&it.node.1.labels)))
            .collect();
        let called = call_up(situation, &candidates);
        turns.extend(candidates.iter().zip(called).filter(|(_, is_called)| *is_called).map(
            |(it, _)| {
                let may_drain = it.policy.may_drain();
                let is_uncounted =
                    fleet.pods.as_ref().is_some_and(|pods| !pods.contains_key(it.node.0));
                Turn {
                    node: it.node.0.clone(),
                    rollout: it.policy.name().to_owned(),
                    may_drain,
                    is_provisional: may_drain && is_uncounted,
                }
            },
        ));
        let places = turns.iter().map(|it| it.node.clone()).zip(0..).collect();
        turns.extend(reboots);
        Self {
            places,
            unfinished: parts.into_iter().map(|(name, part)| (name.to_owned(), part)).collect(),
            turns,
        }
    }

    pub fn calls(&self, node: &str, policy: &ValidRollout) -> bool {
        let turn = self.places.get(node).and_then(|at| self.turns.get(*at));
        turn.is_some_and(|it| it.rollout == policy.name())
    }

    pub fn has_more(&self, policy: &ValidRollout, part: Part) -> bool {
        self.unfinished.contains(&(policy.name().to_owned(), part))
    }
}

/// A node works on its Rollouts one at a time, and a failed `prepare` holds up the rest.
fn next_rollout<'a>(
    situation: &Situation<'a, '_>,
    name: &str,
    node: &Node,
    state: &State,
) -> Option<&'a ValidRollout> {
    let (fleet, status) = (situation.fleet, state.status.as_ref()?);
    let is_resting = state.spec.displaced.as_ref().is_some_and(|it| fleet.now < it.not_before);
    let is_next = |policy: &&&ValidRollout| {
        policy.selects(&node.labels)
            && !policy.is_done(status)
            && situation.stoppage(policy, false).is_none()
            && eligibility::before_claim(fleet, policy, name, node).is_none()
    };
    let policy = situation.by_precedence.iter().find(is_next)?;
    (!is_resting && status.job_in(JobState::Failed).is_none()).then_some(*policy)
}

/// The order that disturbs least. `candidates` come in by name, which settles every tie.
pub fn sort(situation: &Situation, candidates: &mut [Candidate]) {
    let fleet = situation.fleet;
    let domains = rank_domains(situation, candidates);
    candidates.sort_by_cached_key(|it| {
        let (name, node) = it.node;
        let pods = fleet.pods.as_ref().and_then(|pods| pods.get(name)).copied().unwrap_or_default();
        (
            situation.by_precedence.iter().position(|other| other.name() == it.policy.name()),
            // It would sit on its slot.
            pods.cannot_be_drained,
            it.state.spec.displaced.as_ref().map(|it| it.at),
            domain_of(situation, node)
                .and_then(|domain| domains.get(&(it.policy.name(), domain)))
                .copied(),
            fleet.own_node.as_ref() == Some(name),
            it.status.busy_gpus > 0,
            // Or each change of load would call up yet another node.
            !it.has_work(),
            it.status.busy_gpus,
            pods.disturbed,
        )
    });
}

/// The label and value by which the node is worked through together with others, if it is.
fn domain_of<'a>(situation: &Situation<'a, '_>, node: &'a Node) -> Option<(&'a str, &'a str)> {
    let rules = situation.fleet.budgets.iter().filter(|rule| rule.selects(&node.labels));
    let domain = rules.flat_map(|rule| &rule.spec.domains).find(|it| it.max_domains.is_some())?;
    Some((&domain.label, node.labels.get(&domain.label).map_or("", String::as_str)))
}

/// A domain that has been begun is finished first. Then come the idle ones, and the controller's last.
fn rank_domains<'a>(
    situation: &Situation<'a, '_>,
    candidates: &[Candidate<'a>],
) -> BTreeMap<(&'a str, (&'a str, &'a str)), usize> {
    #[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
    struct Rank {
        holds_no_slot: bool,
        is_untouched: bool,
        has_controller: bool,
        busy_gpus: u32,
    }
    let fleet = situation.fleet;
    let mut ranks = BTreeMap::new();
    for it in candidates {
        let Some(domain) = domain_of(situation, it.node.1) else { continue };
        let fresh = Rank { holds_no_slot: true, is_untouched: true, ..Rank::default() };
        let rank = ranks.entry((it.policy.name(), domain)).or_insert(fresh);
        rank.has_controller |= fleet.own_node.as_ref() == Some(it.node.0);
        rank.busy_gpus = rank.busy_gpus.saturating_add(it.status.busy_gpus);
    }
    for (name, node) in fleet.nodes.iter().take(if ranks.is_empty() { 0 } else { usize::MAX }) {
        let Some(domain) = domain_of(situation, node) else { continue };
        for policy in &fleet.rollouts {
            let Some(rank) = ranks.get_mut(&(policy.name(), domain)) else { continue };
            rank.holds_no_slot &= situation.holder(name, node).is_none();
            rank.is_untouched = rank.is_untouched
                && !fleet.report(name, &node.uid).is_some_and(|(_, it)| policy.is_done(it));
        }
    }
    let mut ranked: Vec<_> = ranks.into_iter().collect();
    ranked.sort_by(|(_, a), (_, b)| a.cmp(b));
    ranked.into_iter().map(|(key, _)| key).zip(0..).collect()
}

/// For each candidate, whether it is called up. Filling the limits, wave by wave, picks nodes that
/// really can go next, however many at the front are behind a full domain or a closed window.
fn call_up<'a>(situation: &Situation<'a, '_>, candidates: &[Candidate<'a>]) -> Vec<bool> {
    let fleet = situation.fleet;
    let mut called: Vec<_> = candidates.iter().map(Candidate::has_work).collect();
    let mut bytes_out = BTreeMap::<&str, usize>::new();
    let holding = situation.holders.iter().map(|it| it.rollout);
    for rollout in
        candidates.iter().filter(|it| it.has_work()).map(|it| it.policy.name()).chain(holding)
    {
        *bytes_out.entry(rollout).or_default() +=
            fleet.policy(rollout).map_or(0, |it| it.work.document.len());
    }

    let mut waiting: Vec<_> =
        candidates.iter().zip(&mut called).filter(|(it, _)| !it.is_stalling(fleet.now)).collect();
    let (all, mut batches) = (waiting.len(), situation.batches.clone());
    let mut later = Limits::empty(situation);
    for wave in 0.. {
        if wave == WAVES_AHEAD {
            // The nodes that can go soon have their places. The rest prepare for a later batch or window.
            batches.clear();
            later.set_openings(std::iter::repeat(Opening::Always));
        }
        let mut limits =
            if wave == 0 { Limits::of_ledger(situation, &fleet.ledger) } else { later.clone() };
        let before = waiting.len();
        waiting.retain_mut(|(it, is_called)| {
            if !limits.try_admit(&mut batches, it) {
                return true;
            }
            let bytes = bytes_out.entry(it.policy.name()).or_default();
            if !**is_called && *bytes < MOST_BYTES_OUT {
                (**is_called, *bytes) = (true, *bytes + it.policy.work.document.len());
            }
            false
        });
        let has_enough = all - waiting.len() >= FEWEST_CALLED;
        if wave >= WAVES_AHEAD && (has_enough || waiting.len() == before) {
            break;
        }
    }
    called
}
