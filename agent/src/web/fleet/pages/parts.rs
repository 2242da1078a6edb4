//! The small pieces of HTML that several pages have.

use std::fmt::Display;

use maud::{Markup, html};
use nodekeeper_core::model::rollout_status::Counts;
use nodekeeper_core::model::time::Moment;
use nodekeeper_core::planner::explain::overview::attention::{self, Item};
use nodekeeper_core::planner::explain::progress::ProgressState;
use nodekeeper_core::text::{brief, join, printable};

use super::marks::Mark;
use crate::web::fleet::filter::node_path;

/// Text from outside. The template escapes its markup, and this its control characters, some of
/// which would reorder the text around it.
pub fn text(value: impl Display) -> String {
    printable(&value.to_string())
}

/// A message, with what it has between backticks as code.
pub fn message(value: impl Display) -> Markup {
    let value = text(value);
    html! {
        @for (index, part) in value.split('`').enumerate() {
            @if index % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

pub fn node_link(name: &str) -> Markup {
    html! { a .name href=(node_path(name)) { (text(name)) } }
}

pub fn command(line: &str) -> Markup {
    html! {
        div .command {
            code { (line) }
            button .copy type="button" title={ "Copy " (line) } { "Copy" }
        }
    }
}

/// Such as `3h 5m ago`, with the exact time for a pointer.
pub fn relative(moment: Moment, now: Moment) -> Markup {
    let distance = brief(moment.abs_diff(now));
    html! {
        time datetime=(moment) title=(moment) {
            @if moment > now { "in " (distance) } @else { (distance) " ago" }
        }
    }
}

pub fn table(titles: &[&str], rows: &Markup) -> Markup {
    html! {
        table {
            thead { tr { @for title in titles { th scope="col" { (title) } } } }
            tbody { (rows) }
        }
    }
}

/// The first `limit` items that need an operator, and a count of the rest.
pub fn attention(items: &[&Item], limit: usize) -> Markup {
    let (shown, left_out) = attention::shortlist(items, limit);
    html! {
        ul .attention {
            @for item in shown {
                li {
                    p {
                        span .kind { (item.kind) } " "
                        @if let Some(node) = &item.node { (node_link(node)) " " }
                        (message(&item.message))
                    }
                    (command(&item.command))
                }
            }
        }
        @if !left_out.is_empty() {
            p .note {
                "And " (join(left_out.iter().map(|(kind, items)| format!("{items} {kind}")), ", "))
                ". Filter the nodes to see them."
            }
        }
    }
}

/// A bar of a Rollout's nodes by their state, and the same in words.
pub fn progress(counts: &Counts) -> Markup {
    let states = [
        (ProgressState::Done, counts.done),
        (ProgressState::InProgress, counts.in_progress),
        (ProgressState::Failed, counts.failed),
        (ProgressState::Lost, counts.lost),
        (ProgressState::Blocked, counts.blocked),
        (ProgressState::Waiting, counts.waiting),
        (ProgressState::Ignored, counts.ignored),
    ];
    let parts =
        states.into_iter().filter(|(_, nodes)| *nodes > 0).scan(0, |end, (state, nodes)| {
            *end += nodes;
            Some((Mark::from(state), *end - nodes, nodes))
        });
    let parts: Vec<_> = parts.collect();
    // The policy forbids inline styles, so the widths are those of shapes.
    html! {
        svg .bar viewBox={ "0 0 " (counts.selected.max(1)) " 1" } preserveAspectRatio="none" aria-hidden="true" {
            @for (mark, start, nodes) in &parts {
                rect class=(mark.tone) x=(start) width=(nodes) height="1" {}
            }
        }
        p .legend {
            @for (mark, _, nodes) in &parts {
                span .badge { (mark.swatch()) span { b { (nodes) } " " (mark.word) } }
            }
            @if parts.is_empty() { "It selects no node." }
        }
    }
}
