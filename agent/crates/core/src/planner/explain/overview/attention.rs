//! What needs an operator, each with a command that ends it or shows more.
//!
//! To add to the list, add a [`Kind`], and chain a function that finds its items in [`all`].

use std::collections::BTreeSet;

use serde::Serialize;

use super::cause::Cause;
use super::commands::Commands;
use crate::model::node_state::JobState;
use crate::model::quarantine::Source;
use crate::model::wait::WaitCode;
use crate::planner::Plan;
use crate::planner::explain::alerts::{self, Alert, AlertKind};
use crate::planner::explain::failure;
use crate::planner::explain::progress::{FleetProgress, Progress};
use crate::planner::fleet::{Fleet, Node};
use crate::planner::quarantine;
use crate::planner::reason::{Limit, Reason};

/// The most urgent first. Programs branch on the words.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    NoController,
    /// A Rollout or a Budget cannot be used.
    Invalid,
    /// A fleet-wide cap is reached.
    Limit,
    Failed,
    Lost,
    /// A drain, a slot or a step has lasted too long.
    Overdue,
    /// A Rollout's canaries are done.
    Promotion,
    /// The node has given up repairing itself, or has failed a self-test.
    Unrepaired,
    Hardware,
    Down,
    Silent,
    Unknown,
    NoAgent,
    Blocked,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Item {
    pub kind: Kind,
    pub node: Option<String>,
    pub rollout: Option<String>,
    /// The code of the wait, if the item is one.
    pub code: Option<WaitCode>,
    pub message: String,
    pub command: String,
}

impl Item {
    pub fn new(kind: Kind, message: String, command: String) -> Self {
        Self { kind, node: None, rollout: None, code: None, message, command }
    }

    fn of_reason(kind: Kind, reason: &Reason, command: String) -> Self {
        Self { code: Some(reason.code()), ..Self::new(kind, reason.to_string(), command) }
    }

    fn on(self, node: &str) -> Self {
        Self { node: Some(node.to_owned()), ..self }
    }

    fn in_rollout(self, rollout: &str) -> Self {
        Self { rollout: Some(rollout.to_owned()), ..self }
    }
}

pub fn no_controller(commands: &Commands) -> Item {
    let message = "no controller leads, so no node is given work or a slot".to_owned();
    Item::new(Kind::NoController, message, commands.cluster_doctor())
}

/// The most urgent first. A node has at most one item, so that one fault is not told many times.
pub(super) fn all<'a>(
    fleet: &'a Fleet,
    plan: &Plan,
    causes: impl Iterator<Item = (&'a str, &'a Node, Cause)>,
    commands: &Commands,
) -> Vec<Item> {
    let of_nodes = causes.filter_map(|(name, node, cause)| {
        Some(of_node(fleet, name, node, cause, commands)?.on(name))
    });
    let mut items: Vec<_> = invalid(fleet, commands)
        .chain(of_alerts(fleet, plan, commands))
        .chain(in_rollouts(&plan.progress, commands))
        .chain(promotions(&plan.progress, commands))
        .chain(of_nodes)
        .collect();
    items.sort_by_key(|item| item.kind);
    let mut told = BTreeSet::new();
    items.retain(|item| item.node.clone().is_none_or(|node| told.insert(node)));
    items
}

/// At most `limit` items, in their order, and how many of each kind are left out. Every kind gets
/// its first before any gets a second, so that a thousand silent agents hide no dead GPU.
pub fn shortlist<'a>(items: &[&'a Item], limit: usize) -> (Vec<&'a Item>, Vec<(Kind, usize)>) {
    let kinds: Vec<_> = items.chunk_by(|one, next| one.kind == next.kind).collect();
    let mut places: Vec<_> = (kinds.iter().enumerate())
        .flat_map(|(kind, items)| (0..items.len().min(limit)).map(move |place| (place, kind)))
        .collect();
    places.sort_unstable();
    places.truncate(limit);
    let (mut shown, mut left_out) = (Vec::new(), Vec::new());
    for (index, items) in kinds.iter().enumerate() {
        let (first, rest) =
            items.split_at(places.iter().filter(|(_, kind)| *kind == index).count());
        shown.extend(first);
        left_out.extend(rest.first().map(|item| (item.kind, rest.len())));
    }
    (shown, left_out)
}

fn invalid(fleet: &Fleet, commands: &Commands) -> impl Iterator<Item = Item> {
    let rollouts = fleet.invalid.iter().map(|(name, invalid)| {
        let reason = Reason::InvalidRollout { rollout: name.clone(), cause: invalid.cause.clone() };
        let command = commands.kubectl(&["edit", "rollouts.nodekeeper.dev", name]);
        Item::of_reason(Kind::Invalid, &reason, command).in_rollout(name)
    });
    let budgets = fleet.budgets.iter().filter_map(|budget| {
        let cause = budget.windows.as_ref().err()?.clone();
        let reason = Limit::InvalidBudget { budget: budget.name.clone(), cause }.into();
        let command = commands.kubectl(&["edit", "budgets.nodekeeper.dev", &budget.name]);
        Some(Item::of_reason(Kind::Invalid, &reason, command))
    });
    rollouts.chain(budgets)
}

fn of_alerts(fleet: &Fleet, plan: &Plan, commands: &Commands) -> impl Iterator<Item = Item> {
    alerts::firing(fleet, plan).into_iter().filter_map(
        |Alert { kind, rollout, nodes, message, .. }| {
            let first = nodes.first()?;
            let item =
                |kind, message, verb| Item::new(kind, message, commands.fleet(&[verb, first]));
            // Such a message starts with its node, which an item has apart.
            let overdue =
                |verb| item(Kind::Overdue, message.replacen(first, "it", 1), verb).on(first);
            let item = match kind {
                // The Rollout's own row shows a halt, and each node that caused it has an item.
                AlertKind::RolloutHalted => return None,
                AlertKind::StepOverdue => overdue("logs"),
                AlertKind::SlotOverdue | AlertKind::DrainStuck => overdue("why"),
                AlertKind::RepairsStopped
                | AlertKind::SelfTestsStopped
                | AlertKind::TaintLimit
                | AlertKind::QuarantineLimit
                | AlertKind::SlurmDrainLimit
                | AlertKind::PowerCycleLimit => item(Kind::Limit, message, "why"),
            };
            Some(Item { rollout, ..item })
        },
    )
}

fn in_rollouts(progress: &FleetProgress, commands: &Commands) -> impl Iterator<Item = Item> {
    progress.iter().flat_map(move |(rollout, nodes)| {
        nodes.iter().filter_map(move |(node, progress)| {
            let (kind, reason) = match progress {
                Progress::Failed(reason) => (Kind::Failed, reason),
                Progress::Lost(reason) => (Kind::Lost, reason),
                // These end by themselves.
                Progress::Blocked(Reason::OnHold(_) | Reason::OtherTool(_)) => return None,
                Progress::Blocked(reason) => (Kind::Blocked, reason),
                _ => return None,
            };
            let item = Item::of_reason(kind, reason, remedy(reason, node, commands));
            Some(item.on(node).in_rollout(rollout))
        })
    })
}

/// One item for each Rollout, however many of its nodes wait.
fn promotions(progress: &FleetProgress, commands: &Commands) -> impl Iterator<Item = Item> {
    progress.iter().filter_map(|(rollout, nodes)| {
        nodes.values().find_map(|progress| {
            let Progress::Waiting(reason) = progress else { return None };
            let (kind, command) = match reason.code() {
                WaitCode::Promotion => (Kind::Promotion, commands.fleet(&["promote", rollout])),
                WaitCode::NoCanary => (Kind::Blocked, commands.fleet(&["watch", rollout])),
                _ => return None,
            };
            Some(Item::of_reason(kind, reason, command).in_rollout(rollout))
        })
    })
}

/// The command that the reason's text names, if it names one and leaves no choice.
fn remedy(reason: &Reason, node: &str, commands: &Commands) -> String {
    let verb = match reason {
        Reason::SetAside(Some(detail)) => return remedy(detail, node, commands),
        // A retry is of no use before the cause is known.
        Reason::JobFailed { failure, .. } if failure.is_of_step => "logs",
        Reason::JobFailed { .. } => "retry",
        Reason::RolloutDeleted { .. } => "abandon",
        Reason::NodeDeleted { .. } | Reason::SilentTooLong { .. } => "set-aside",
        _ => "why",
    };
    commands.fleet(&[verb, node])
}

/// What the node needs whether or not a Rollout selects it.
fn of_node(
    fleet: &Fleet,
    name: &str,
    node: &Node,
    cause: Cause,
    commands: &Commands,
) -> Option<Item> {
    // An operator who has quarantined a node knows of its trouble.
    if quarantine::is_by_operator(fleet, name) {
        return None;
    }
    let report = fleet.report(name, &node.uid);
    let status = report.map(|(_, status)| status);
    let history = || commands.fleet(&["history", name]);
    if let Some(status) = status
        && let Some(job) = status.job_in(JobState::Failed)
    {
        let reason = failure::reason(fleet, name, node, status, job);
        let item = Item::of_reason(Kind::Failed, &reason, remedy(&reason, name, commands));
        return Some(item.in_rollout(&job.rollout));
    }
    if let Some(cause) = status.and_then(|status| status.needs_person.clone()) {
        let reason = Reason::NeedsOperator { node: name.to_owned(), cause };
        return Some(Item::of_reason(Kind::Unrepaired, &reason, history()));
    }
    if let Some(status) = status.filter(|status| status.waiting_code == Some(WaitCode::Secret))
        && cause != Cause::Silent
        && let Some(reason) = Reason::from_agent(status)
    {
        return Some(Item::of_reason(Kind::Blocked, &reason, commands.fleet(&["why", name])));
    }
    let worst_finding = || {
        let finding = status.and_then(|status| status.health.as_ref()?.findings.first());
        finding.map_or_else(|| format!("the node {}", cause.meaning()), ToString::to_string)
    };
    Some(match cause {
        Cause::Quarantined => {
            let quarantine = quarantine::in_force(fleet, name, node)
                .filter(|quarantine| quarantine.source == Source::Automatic)?;
            let reason =
                Reason::Quarantined { node: name.to_owned(), quarantine: quarantine.into() };
            Item::of_reason(Kind::Unrepaired, &reason, history())
        }
        // A node that has asked for its repair needs nobody yet.
        Cause::Hardware if status.is_none_or(|status| status.request.is_none()) => {
            Item::new(Kind::Hardware, worst_finding(), history())
        }
        Cause::Unknown => Item::new(Kind::Unknown, worst_finding(), history()),
        Cause::Down => {
            let message = format!("the node {}", cause.meaning());
            Item::new(Kind::Down, message, commands.kubectl(&["describe", "node", name]))
        }
        Cause::Silent => {
            let command = find_agent(name, node, commands);
            let mut item = Item::of_reason(Kind::Silent, &Reason::AgentSilent, command);
            item.message = format!("{}, and last reported at {}", item.message, report?.0.heard);
            item
        }
        // A cluster's nodes with no GPUs are not expected to run an agent.
        Cause::NoAgent
            if node.is_bare_metal || node.gpus.physical(&node.labels, None) != Some(0) =>
        {
            Item::of_reason(Kind::NoAgent, &Reason::NoAgent, find_agent(name, node, commands))
        }
        _ => return None,
    })
}

/// A command that shows whether the node's agent runs.
fn find_agent(name: &str, node: &Node, commands: &Commands) -> String {
    if node.is_bare_metal {
        return Commands::status_over_ssh(name);
    }
    commands.kubectl(&["get", "pods", "-A", "--field-selector", &format!("spec.nodeName={name}")])
}
