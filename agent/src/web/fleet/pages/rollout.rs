//! One Rollout: its progress, the timeline of its slots, and its nodes.

use maud::{Markup, html};
use nodekeeper_core::model::rollout_status::Batch;
use nodekeeper_core::planner::explain::overview::RolloutRow;
use nodekeeper_core::planner::explain::progress::{Progress, ProgressState};
use nodekeeper_core::planner::explain::timeline;
use nodekeeper_core::planner::reason::Reason;
use nodekeeper_core::text::{count, join};

use super::frame::Page;
use super::marks::{self, Mark};
use super::parts::{self, message, node_link, text};
use super::{grid, timeline::chart};
use crate::web::fleet::filter::{Filter, rollout_path};
use crate::web::fleet::live::Live;

const REASONS_SHOWN: usize = 100;
/// The states whose nodes are listed with their reasons, in that order.
const LISTED: [ProgressState; 4] =
    [ProgressState::Failed, ProgressState::Lost, ProgressState::InProgress, ProgressState::Blocked];

pub fn page(live: &Live, name: &str, filter: &Filter) -> Result<Page, String> {
    let (fleet, overview, path) = (live.fleet(), live.overview(), rollout_path(name));
    let Some(rollout) = overview.rollouts.iter().find(|rollout| rollout.name == name) else {
        return Err(match fleet.invalid.get(name) {
            Some(invalid) => format!("The Rollout {name} is not valid: {}.", invalid.cause),
            None => format!("There is no Rollout {name}."),
        });
    };
    let report = overview.report(fleet, |name, node| filter.picks(live, name, node));
    let row = report.rollouts.iter().find(|row| row.rollout.name == name);
    let counts = row.map(|RolloutRow { counts, .. }| counts.clone()).unwrap_or_default();
    let picks = |name: &str| match fleet.nodes.get(name) {
        Some(node) => filter.picks(live, name, node),
        None => !filter.is_narrowed(),
    };
    let nodes = rollout.nodes.iter().map(|(name, progress)| (name, progress.state().into()));
    let body = html! {
        div .heading {
            h1 { span .note { "Rollout " } (text(name)) " " (marks::phase(rollout.phase)) }
            (grid::form(live, filter, &path))
        }
        section {
            h2 { "Progress " span .note { (text(join(&rollout.packages, ", "))) } }
            (parts::progress(&counts))
            @if let (Some(started), Some(cost)) = (rollout.run.started_at, rollout.cost()) {
                p .note {
                    "Started " (started)
                    @if let Some(finished) = rollout.run.finished_at { ", finished " (finished) }
                    "; " (cost)
                }
            }
            @for batch in &rollout.batches { p .note { (text(describe(batch))) } }
            @if let Some(reason) = &rollout.waiting_for { p { (message(reason)) } }
            (parts::command(&live.commands.fleet(&["watch", name])))
        }
        section #timeline {
            h2 { "Slots" }
            @match timeline::of(fleet, name, picks) {
                Some(timeline) => (chart(&timeline, &rollout.nodes)),
                None => p .note { "No slot of these nodes is on record." },
            }
        }
        (reasons(rollout.nodes.iter().filter(|(name, _)| picks(name))))
        section { (grid::cells(live, filter, &path, nodes)) }
    };
    Ok(Page { title: name.to_owned(), body })
}

fn describe(batch: &Batch) -> String {
    let soak = batch.soak_ends.map(|end| format!(", and its soak ends at {end}"));
    let name = format!("{} batch {}", batch.compartment, batch.number);
    format!("{} has {}{}", name.trim(), count(batch.nodes, "node"), soak.unwrap_or_default())
}

fn reasons<'a>(nodes: impl Iterator<Item = (&'a String, &'a Progress)>) -> Markup {
    let place = |progress: &Progress| LISTED.iter().position(|state| *state == progress.state());
    let mut listed: Vec<_> = nodes.filter(|(_, progress)| place(progress).is_some()).collect();
    listed.sort_by_key(|(_, progress)| place(progress));
    let (shown, left_out) = listed.split_at(listed.len().min(REASONS_SHOWN));
    let rows = html! {
        @for (name, progress) in shown {
            tr {
                td { (node_link(name)) }
                td { (Mark::from(progress.state()).badge()) }
                td .rest { (message(progress.reason().map(Reason::to_string).unwrap_or_default())) }
            }
        }
    };
    html! {
        section hidden[shown.is_empty()] {
            h2 { "Under way, or held up " span .note { (listed.len()) } }
            div .scrolls { (parts::table(&["Node", "State", "Reason"], &rows)) }
            @if !left_out.is_empty() {
                p .note { "And " (left_out.len()) " more. Filter the nodes to see them." }
            }
        }
    }
}
