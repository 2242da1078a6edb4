//! Every node as a cell, in groups, and the form that filters and groups them.

use std::collections::BTreeMap;

use maud::{Markup, html};
use nodekeeper_core::text::count;

use super::marks::Mark;
use super::parts::text;
use crate::web::fleet::filter::{Filter, node_path};
use crate::web::fleet::live::Live;

/// Up to this many cells are large enough to carry their names.
const MAX_NAMED: usize = 120;

/// `path` is the page's own.
pub fn form(live: &Live, filter: &Filter, path: &str) -> Markup {
    let group_by = filter.group_by(live);
    html! {
        form #filter action=(path) role="search" {
            input type="search" name="q" value=(filter.q) aria-label="Filter nodes"
                placeholder="Filter by name or label=value  ( / )";
            @if let Some(cause) = filter.cause { input type="hidden" name="cause" value=(cause); }
            label {
                "Group by "
                select name="group" {
                    option value="" { "nothing" }
                    @for key in live.label_keys() {
                        option value=(key) selected[group_by == Some(key)] { (text(key)) }
                    }
                }
            }
            button { "Apply" }
            @if filter.is_narrowed() { a href=(filter.cleared().link(path)) { "Clear" } }
        }
    }
}

/// The cells of those `nodes` that the filter picks.
pub fn cells<'a>(
    live: &Live,
    filter: &Filter,
    path: &str,
    nodes: impl Iterator<Item = (&'a String, Mark)>,
) -> Markup {
    let group_by = filter.group_by(live);
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (name, mark) in nodes {
        let Some(node) = live.fleet().nodes.get(name) else { continue };
        if filter.picks(live, name, node) {
            let value = group_by.and_then(|key| node.labels.get(key)).map_or("", String::as_str);
            // Shorter first, so that `r2` is before `r10`. The nodes with no value come last.
            groups.entry((value.is_empty(), value.len(), value)).or_default().push((name, mark));
        }
    }
    let total: usize = groups.values().map(Vec::len).sum();
    let are_named = total <= MAX_NAMED;
    html! {
        h2 {
            "Nodes " span .note { (total) @if let Some(key) = group_by { ", by " (text(key)) } }
        }
        @if total == 0 { p .note { "No node matches." } }
        div #grid .named[are_named] {
            @for ((_, _, value), nodes) in &groups {
                div .group .wide[nodes.len() > MAX_NAMED] {
                    @if let Some(key) = group_by {
                        h3 title=(count(nodes.len(), "node")) {
                            a href=(filter.with_label(key, value).link(path)) {
                                @if value.is_empty() { "(no label)" } @else { (text(value)) }
                            }
                        }
                    }
                    div .cells { @for (name, mark) in nodes { (cell(name, *mark, are_named)) } }
                }
            }
        }
    }
}

fn cell(name: &str, mark: Mark, is_named: bool) -> Markup {
    let label = format!("{}: {}", text(name), mark.word);
    html! {
        a class={ "cell " (mark.tone) } href=(node_path(name)) title=(label) aria-label=(label) {
            (mark.symbol) @if is_named { span { (text(name)) } }
        }
    }
}
