//! Draws a Rollout's slots: time runs to the right, and each lane is one slot of the budget.

use std::collections::BTreeMap;
use std::time::Duration;

use maud::{Markup, html};
use nodekeeper_core::model::time::Moment;
use nodekeeper_core::planner::explain::progress::{Progress, ProgressState};
use nodekeeper_core::planner::explain::timeline::{End, Span, Timeline};
use nodekeeper_core::text::brief;

use super::marks::Mark;
use super::parts::text;
use crate::web::fleet::filter::node_path;

/// In pixels. Many lanes share `HEIGHT`, down to `MIN_LANE` each.
const HEIGHT: usize = 260;
const MIN_LANE: usize = 3;
const MAX_LANE: usize = 26;
/// A span carries its node's name if it has this percentage of the width, in a lane of full height.
const NAMED_FROM: f64 = 7.0;
const AXIS_PARTS: u32 = 4;
const LEGEND: [(&str, &str); 3] =
    [("fine", "given back"), ("busy", "still held"), ("bad", "failed, lost or set aside")];

fn mark(end: End) -> Mark {
    let (state, word) = match end {
        End::Released => (ProgressState::Done, "given back"),
        End::StillHeld => (ProgressState::InProgress, "still held"),
        End::SetAside => (ProgressState::Failed, "set aside"),
    };
    Mark { word, ..state.into() }
}

/// A slot that is held by a node which has failed or is lost will not end by itself, so it stands out.
fn mark_of(span: &Span, nodes: &BTreeMap<String, Progress>) -> Mark {
    match nodes.get(span.node) {
        Some(stuck @ (Progress::Failed(_) | Progress::Lost(_))) if span.end == End::StillHeld => {
            stuck.state().into()
        }
        _ => mark(span.end),
    }
}

pub fn chart(timeline: &Timeline, nodes: &BTreeMap<String, Progress>) -> Markup {
    let length = timeline.to.since(timeline.from).max(Duration::from_secs(1));
    let percent = |from: Moment, to: Moment| 100.0 * to.since(from).div_duration_f64(length);
    let lane_height = (HEIGHT / timeline.lanes.len().max(1)).clamp(MIN_LANE, MAX_LANE);
    let draw = |lane: usize, span: &Span| {
        let Mark { word, symbol, tone } = mark_of(span, nodes);
        // A slot that has only just been granted still shows.
        let width = percent(span.from, span.to).max(0.2);
        let x = format!("{:.2}%", percent(timeline.from, span.from).min(100.0 - width));
        let (y, held) = (lane * lane_height, brief(span.to.since(span.from)));
        html! {
            // There may be thousands, and the cells below lead to the same pages by keyboard.
            a class=(tone) href=(node_path(span.node)) tabindex="-1" {
                title { (text(span.node)) ": from " (span.from) " for " (held) ", " (word) }
                rect x=(x) y=(y) width={ (format!("{width:.2}")) "%" } height=(lane_height - 1) {}
                @if lane_height == MAX_LANE && width >= NAMED_FROM {
                    svg x=(x) y=(y) width={ (format!("{width:.2}")) "%" } height=(lane_height) {
                        text x="6" y="17" { (symbol) " " (text(span.node)) }
                    }
                }
            }
        }
    };
    html! {
        svg .timeline height=(lane_height * timeline.lanes.len()) role="img" aria-label="When each slot was held" {
            (patterns())
            @for (lane, spans) in timeline.lanes.iter().enumerate() {
                @for span in spans { (draw(lane, span)) }
            }
        }
        p .axis {
            @for part in 0..=AXIS_PARTS {
                @let moment = timeline.from.plus(length * part / AXIS_PARTS);
                time datetime=(moment) { (moment.0.strftime("%b %-d %H:%M:%S")) }
            }
        }
        p .legend {
            @for (tone, meaning) in LEGEND {
                span .badge {
                    svg .timeline .key aria-hidden="true" { g class=(tone) { rect width="100%" height="100%" {} } }
                    (meaning)
                }
            }
            span .note { "Times are in UTC. A node keeps only its latest few slots." }
        }
    }
}

/// A narrow span has no room for a symbol, so stripes and dots stand in for it.
fn patterns() -> Markup {
    html! {
        defs {
            pattern #held .busy width="6" height="6" patternUnits="userSpaceOnUse" patternTransform="rotate(45)" {
                rect width="6" height="6" {}
                path d="M0 0h2v6H0z" {}
            }
            pattern #aside .bad width="5" height="5" patternUnits="userSpaceOnUse" {
                rect width="5" height="5" {}
                circle cx="2.5" cy="2.5" r="1.3" {}
            }
        }
    }
}
