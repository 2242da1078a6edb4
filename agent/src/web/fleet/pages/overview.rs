//! The first page: what `agent fleet status` prints, and every node.

use maud::{Markup, html};
use nodekeeper_core::planner::explain::overview::{CauseRow, Report, RolloutRow};
use nodekeeper_core::text::{count, first_few};

use super::frame::Page;
use super::grid;
use super::marks::{self, Mark};
use super::parts::{self, message, text};
use crate::web::fleet::filter::{Filter, rollout_path};
use crate::web::fleet::live::Live;

const PATH: &str = "/";
/// How many items that need an operator are shown: of the whole fleet, and under a filter.
const ITEMS_SHOWN: usize = 6;
const ITEMS_SHOWN_IF_NARROWED: usize = 50;
const PACKAGES_NAMED: usize = 3;

pub fn page(live: &Live, filter: &Filter) -> Page {
    let (fleet, overview) = (live.fleet(), live.overview());
    // The totals choose a cause, so they are not narrowed by one.
    let matching = overview.report(fleet, |name, node| filter.matches(name, node));
    let of_cause =
        filter.cause.map(|_| overview.report(fleet, |name, node| filter.picks(live, name, node)));
    let picked = of_cause.as_ref().unwrap_or(&matching);
    let limit = if filter.is_narrowed() { ITEMS_SHOWN_IF_NARROWED } else { ITEMS_SHOWN };
    let nodes = overview.nodes.iter().map(|(name, node)| (name, node.cause.into()));
    let body = html! {
        div .heading { (heading(&matching)) (grid::form(live, filter, PATH)) }
        nav #causes aria-label="Nodes by cause" {
            @for row in &matching.causes {
                @if row.totals.nodes > 0 || filter.cause == Some(row.cause) { (tile(row, filter)) }
            }
        }
        div .columns {
            div .side {
                section #rollouts {
                    h2 { "Rollouts" }
                    @for row in &picked.rollouts { (rollout(row, filter)) }
                    @if picked.rollouts.is_empty() { p .note { "No Rollout selects these nodes." } }
                }
                section #attention {
                    h2 { "Needs an operator " span .note { (picked.attention.len()) } }
                    (parts::attention(&picked.attention, limit))
                    @if picked.attention.is_empty() { p .note { "Nothing needs an operator." } }
                }
            }
            section { (grid::cells(live, filter, PATH, nodes)) }
        }
    };
    Page { title: "Fleet".to_owned(), body }
}

fn heading(report: &Report) -> Markup {
    html! {
        h1 {
            (count(report.totals.nodes, "node")) ", " (gpus(report.totals.gpus))
            @if report.bare_metal_nodes > 0 {
                " " span .note {
                    (report.totals.nodes - report.bare_metal_nodes) " in Kubernetes, "
                    (report.bare_metal_nodes) " bare metal"
                }
            }
        }
    }
}

fn gpus(number: u64) -> String {
    count(number.try_into().unwrap_or(usize::MAX), "GPU")
}

/// A cause's totals. It is also the legend of the cells, and a link that turns its filter on or off.
fn tile(CauseRow { cause, totals }: &CauseRow, filter: &Filter) -> Markup {
    let is_chosen = filter.cause == Some(*cause);
    let link = filter.with_cause((!is_chosen).then_some(*cause)).link(PATH);
    html! {
        a href=(link) title={ "The node " (cause.meaning()) } aria-current=[is_chosen.then_some("true")] {
            (Mark::from(*cause).badge())
            b { (totals.nodes) } " "
            span .note { (gpus(totals.gpus)) }
        }
    }
}

fn rollout(RolloutRow { rollout, counts }: &RolloutRow, filter: &Filter) -> Markup {
    html! {
        article {
            h3 {
                a .name href=(filter.link(&rollout_path(&rollout.name))) { (text(&rollout.name)) }
                span .note { (text(first_few(rollout.packages.iter(), PACKAGES_NAMED))) }
                (marks::phase(rollout.phase))
            }
            (parts::progress(counts))
            @if counts.failed + counts.lost == 0 {
                @if let Some(reason) = &rollout.waiting_for { p .note { (message(reason)) } }
            }
        }
    }
}
