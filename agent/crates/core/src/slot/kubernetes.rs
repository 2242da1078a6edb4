//! The agent's half of the slot protocol. Pure.
//!
//! A grant is first written to the journal as wanted, then claimed on the NodeState by
//! compare-and-swap, and only once that is seen to have won is it written as claimed.

use std::sync::Arc;

use crate::job::journal::{Grant, GrantState, Job, LocalState};
use crate::job::plan;
use crate::job::transition::Transition;
use crate::model::names::Name;
use crate::model::node_state::{self, Spec, Status};
use crate::model::package::Stage;
use crate::model::rollout::{Rollout, Verify};
use crate::model::time::Moment;

pub const A_SLOT: &str = "a slot from the controller; ask `agent fleet why`";

/// What this node's NodeState says, leaving out whatever was meant for another Node.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Assignment {
    /// False until the controller has written the spec.
    is_addressed: bool,
    pub work: Vec<Item>,
    /// Why some of the work cannot be read.
    pub unreadable: Option<String>,
    pub grant: Option<node_state::Grant>,
    closed: u64,
    retry: Option<u64>,
    /// The agent's last report, which may be an earlier agent's.
    pub reported: Status,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Item {
    pub id: String,
    pub rollout: Arc<Rollout>,
    held: bool,
}

impl Assignment {
    pub fn new(spec: &Spec, status: Option<&Status>, node_uid: &str) -> Self {
        let reported = status.filter(|it| it.node_uid == node_uid).cloned().unwrap_or_default();
        let mut assignment = Self { reported, ..Self::default() };
        if spec.node_uid != node_uid {
            return assignment;
        }
        for work in &spec.work {
            match serde_json::from_str::<Rollout>(&work.document)
                .ok()
                .filter(|it| it.validate().is_ok())
            {
                Some(rollout) => assignment.work.push(Item {
                    id: work.id.clone(),
                    rollout: rollout.into(),
                    held: work.held,
                }),
                None => {
                    assignment.unreadable =
                        Some(format!("an agent new enough to read the Rollout {}", work.rollout));
                }
            }
        }
        Self {
            is_addressed: true,
            grant: spec.open_grant().cloned(),
            closed: spec.closed,
            retry: spec.retry,
            ..assignment
        }
    }

    /// A grant whose window has closed is void, unless it was claimed in time.
    pub fn at(mut self, now: Moment) -> Self {
        let claim = self.reported.claim;
        self.grant.take_if(|it| claim < it.number && it.claim_by.is_some_and(|end| now >= end));
        self
    }

    /// The work that is exactly this job's document.
    pub fn item_of(&self, local: &LocalState, job: &Job) -> Option<&Item> {
        let document = local.documents.get(&job.revision)?;
        self.work.iter().find(|item| item.rollout == *document)
    }

    /// The grant, if the job needs it and could start under it.
    pub fn claimable(&self, local: &LocalState) -> Option<u64> {
        let (grant, job) = (self.grant.as_ref()?, local.journal.job.as_ref()?);
        let fits = grant.rollout == *job.rollout && (grant.drained || !job.drains);
        (fits && needs_slot(local)).then_some(grant.number)
    }

    /// The cluster knows of a claim that the journal does not.
    pub fn outlived_journal(&self, local: &LocalState) -> bool {
        self.reported.under_way
            && self.reported.claim > local.journal.grant.map_or(0, |it| it.number)
    }
}

pub fn needs_slot(local: &LocalState) -> bool {
    !local.journal.is_claimed() && local.journal.has_use_for_slot()
}

pub fn instruct(local: &LocalState, assignment: &Assignment) -> Option<Transition> {
    if !assignment.is_addressed {
        return None;
    }
    if assignment.outlived_journal(local) {
        return orphaned(assignment);
    }
    let retry = assignment.retry.filter(|order| Some(*order) > local.journal.retry_order);
    (follow_grant(local, assignment).map(Transition::Grant))
        .or(retry.map(Transition::RetryOrder))
        .or_else(|| follow_work(local, assignment))
}

fn orphaned(assignment: &Assignment) -> Option<Transition> {
    let reported = assignment.reported.job.as_ref().map(|job| &job.rollout);
    let name = reported.or(assignment.grant.as_ref().map(|grant| &grant.rollout));
    let name = Name::try_from(name.map_or("unknown", String::as_str).to_owned()).ok()?;
    let rollout = match assignment.work.iter().find(|item| item.rollout.name == name) {
        Some(item) => Arc::clone(&item.rollout),
        None => Arc::new(Rollout {
            name,
            verify: Verify::Hardware,
            packages: Vec::new(),
            repaired_faults: Vec::new(),
        }),
    };
    Some(Transition::Orphaned {
        rollout,
        grant: assignment.reported.claim,
        retry_order: assignment.retry,
    })
}

fn follow_grant(local: &LocalState, assignment: &Assignment) -> Option<Grant> {
    let journal = &local.journal;
    let Some(Grant { number, state }) = journal.grant.filter(|it| it.state != GrantState::Closed)
    else {
        let number = assignment
            .claimable(local)
            .filter(|it| Some(*it) > journal.grant.map(|it| it.number))?;
        return Some(Grant { number, state: GrantState::Wanted });
    };
    let is_superseded = assignment.grant.as_ref().is_some_and(|grant| grant.number > number);
    let has_nothing_to_do = journal.job.is_none() && journal.queue.is_empty();
    let state = match state {
        _ if assignment.closed >= number || is_superseded => GrantState::Closed,
        GrantState::Wanted if assignment.reported.claim == number => GrantState::Claimed,
        GrantState::Claimed if has_nothing_to_do => GrantState::Closed,
        _ => return None,
    };
    Some(Grant { number, state })
}

/// Once the controller has chosen it, a petition takes the place of all other work. Before that it
/// is no job, so one that is never granted cannot keep a Rollout from mending the node.
fn granted_petition(local: &LocalState, assignment: &Assignment) -> Option<Item> {
    let journal = &local.journal;
    let petition = journal.petitions.due()?;
    let is_granted = assignment.grant.as_ref().is_some_and(|grant| {
        let is_spent = journal
            .grant
            .is_some_and(|it| it.number >= grant.number && it.state == GrantState::Closed);
        grant.rollout == petition.name() && !is_spent
    });
    let rollout = petition
        .rollout()
        .filter(|_| is_granted || (journal.has_begun() && journal.own_job().is_some()))?;
    Some(Item { id: String::new(), rollout: rollout.into(), held: false })
}

/// Keeps the queue to the one document that should come next.
fn follow_work(local: &LocalState, assignment: &Assignment) -> Option<Transition> {
    let journal = &local.journal;
    let petition = granted_petition(local, assignment);
    let work = if petition.is_some() { petition.as_slice() } else { &assignment.work };
    let pending = || work.iter().filter(|it| !it.held && !plan::is_done(local, &it.rollout));
    let wanted = match &journal.job {
        None => pending().next(),
        Some(job) => {
            let own =
                work.iter().find(|it| local.documents.get(&job.revision) == Some(&it.rollout));
            let successor =
                pending().find(|item| Some(*item) != own && job.concerns(&item.rollout));
            let is_edited = successor.is_some_and(|item| item.rollout.name == job.rollout);
            // A failure stays on show for as long as its Rollout asks for the same thing.
            let stays = own.is_some_and(|it| {
                !it.held || job.failure().is_some() || pending().next().is_none()
            });
            if !(stays
                || is_edited
                || journal.has_begun()
                || journal.is_claimed()
                || job.running.is_some())
            {
                return Some(Transition::Drop);
            }
            successor
        }
    };
    let is_wanted = |revision| local.documents.get(revision) == wanted.map(|item| &item.rollout);
    match journal.queue.first() {
        Some(queued) => {
            (!is_wanted(&queued.revision)).then_some(Transition::Withdraw(queued.revision))
        }
        None => wanted.map(|item| Transition::Enqueue(Arc::clone(&item.rollout))),
    }
}

/// What a move needs besides the lifecycle's own say.
#[derive(Debug, PartialEq, Eq)]
pub enum Leave {
    Given,
    /// Only if a live read shows that the node still holds its grant, cordoned and drained.
    IfConfirmed(u64),
    Refused(String),
}

/// With no `assignment`, the agent has not been able to read its NodeState since it started.
pub fn permit(
    local: &LocalState,
    transition: &Transition,
    assignment: Option<&Assignment>,
) -> Leave {
    let journal = &local.journal;
    let Some((job, task)) = journal.job.as_ref().and_then(|job| Some((job, job.current()?))) else {
        return Leave::Given;
    };
    let starts_a_step = *transition == Transition::Start && task.stage != Stage::Verify;
    if !starts_a_step && !matches!(transition, Transition::Claim(_)) {
        return Leave::Given;
    }
    let Some(number) = journal.grant.filter(|_| journal.is_claimed()).map(|grant| grant.number)
    else {
        return without_slot(local, job, task.stage, assignment);
    };
    let needs_drain = job.drains && task.stage.needs_drain();
    match assignment.and_then(|it| objection(it.grant.as_ref(), number, needs_drain)) {
        Some(reason) if starts_a_step => Leave::Refused(reason),
        _ if starts_a_step && task.stage == Stage::Interrupt => Leave::IfConfirmed(number),
        _ => Leave::Given,
    }
}

fn without_slot(
    local: &LocalState,
    job: &Job,
    stage: Stage,
    assignment: Option<&Assignment>,
) -> Leave {
    let Some(assignment) = assignment else {
        return Leave::Refused("the cluster to answer".into());
    };
    let is_held = assignment.item_of(local, job).is_none_or(|item| item.held);
    Leave::Refused(match &assignment.grant {
        _ if stage == Stage::Prepare && (!is_held || job.slot.is_some()) => return Leave::Given,
        Some(grant) if job.drains && !grant.drained => drain(grant),
        _ if stage == Stage::Prepare => {
            "the controller to let this node start; ask `agent fleet why`".into()
        }
        _ => A_SLOT.into(),
    })
}

/// Why a step may not start under grant `number`.
pub fn objection(
    grant: Option<&node_state::Grant>,
    number: u64,
    needs_drain: bool,
) -> Option<String> {
    match grant.filter(|grant| grant.number == number) {
        None => Some("the controller to confirm this node's slot".into()),
        Some(node_state::Grant { blocked: Some(cause), .. }) => {
            Some(format!("this to change: {cause}"))
        }
        Some(grant) => (needs_drain && !grant.drained).then(|| drain(grant)),
    }
}

fn drain(grant: &node_state::Grant) -> String {
    grant
        .obstacle
        .as_ref()
        .map_or_else(|| "the drain of this node".into(), |it| format!("the drain: {it}"))
}
