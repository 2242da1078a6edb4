//! Turns the alerts of each plan into news: a log line and Events when an alert gains a node, and
//! a log line when a node leaves one.
//!
//! An Event's name follows from what it is about. A new leader posts what is firing, and the API
//! server refuses each Event that an earlier leader has posted.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::alert::{Alert, AlertKind};
use crate::model::command::NODES_NAMED;
use crate::model::time::Moment;
use crate::text::{digest, first_few};

/// One bad check can put every node in an alert, so each kind has only this many Events in a window.
pub const MAX_EVENTS: usize = 20;
const WINDOW: Duration = Duration::from_mins(10);
/// Longer than Kubernetes keeps an Event, which is an hour by default.
const ENDS_KEPT_FOR: Duration = Duration::from_hours(24);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Subject {
    Node(String),
    Rollout(String),
}

#[derive(Debug)]
pub struct AlertEvent {
    pub name: String,
    pub subject: Subject,
    pub kind: AlertKind,
    pub message: String,
}

#[derive(Debug, Default)]
pub struct News {
    /// A line for each alert that has begun or has gained a node.
    pub raised: Vec<String>,
    /// A line for each kind of alert that nodes have left.
    pub ended: Vec<String>,
    pub events: Vec<AlertEvent>,
}

/// One node in one alert.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    kind: AlertKind,
    rollout: Option<String>,
    node: String,
}

#[derive(Default)]
pub struct Announcer {
    firing: BTreeSet<Entry>,
    /// When each entry last ended. If it comes back, its Event needs a name of its own.
    ended: BTreeMap<Entry, Moment>,
    /// When each kind's window began, and how many Events it has had.
    windows: BTreeMap<AlertKind, (Moment, usize)>,
}

impl Announcer {
    pub fn update(&mut self, alerts: &[Alert], now: Moment) -> News {
        self.ended.retain(|_, at| now.since(*at) < ENDS_KEPT_FOR);
        self.windows.retain(|_, (began, _)| now.abs_diff(*began) < WINDOW);
        let mut before = std::mem::take(&mut self.firing);
        let mut news = News::default();
        for alert in alerts {
            let mut added = Vec::new();
            for node in &alert.nodes {
                let entry =
                    Entry { kind: alert.kind, rollout: alert.rollout.clone(), node: node.clone() };
                if !before.remove(&entry) {
                    added.push(entry.clone());
                }
                self.firing.insert(entry);
            }
            if !added.is_empty() {
                news.raised.push(format!("{}: {alert}", alert.kind));
                news.events.extend(self.events(alert, &added, now));
            }
        }
        for kind in AlertKind::ALL {
            let left = before.iter().filter(|entry| entry.kind == *kind);
            let nodes: Vec<_> = left.map(|entry| &entry.node).collect();
            if !nodes.is_empty() {
                let nodes = first_few(nodes.into_iter(), NODES_NAMED);
                news.ended.push(format!("{kind} has ended for {nodes}"));
            }
        }
        self.ended.extend(before.into_iter().map(|entry| (entry, now)));
        news
    }

    /// A halt has one Event, on its Rollout. Any other alert has one on each node that it has gained.
    fn events(&mut self, alert: &Alert, added: &[Entry], now: Moment) -> Vec<AlertEvent> {
        let event = |subject, nodes: &[String], ended: Option<&Moment>| {
            let about = serde_json::json!([alert.kind, alert.rollout, nodes, alert.since, ended]);
            let name = format!("nodekeeper-{}", digest(&about.to_string()));
            AlertEvent { name, subject, kind: alert.kind, message: alert.to_string() }
        };
        let (_, posted) = self.windows.entry(alert.kind).or_insert((now, 0));
        let room = MAX_EVENTS.saturating_sub(*posted);
        let events: Vec<_> =
            if let (AlertKind::RolloutHalted, Some(rollout)) = (alert.kind, &alert.rollout) {
                let ended = added.iter().filter_map(|entry| self.ended.get(entry)).max();
                let on_rollout = event(Subject::Rollout(rollout.clone()), &alert.nodes, ended);
                std::iter::once(on_rollout).take(room).collect()
            } else {
                let on_node = |entry: &Entry| {
                    let nodes = std::slice::from_ref(&entry.node);
                    event(Subject::Node(entry.node.clone()), nodes, self.ended.get(entry))
                };
                added.iter().take(room).map(on_node).collect()
            };
        *posted += events.len();
        events
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(minutes: u64) -> Moment {
        Moment::default().plus(Duration::from_mins(minutes))
    }

    fn cap(nodes: std::ops::Range<usize>) -> [Alert; 1] {
        let nodes = nodes.map(|number| format!("n{number:04}")).collect();
        let kind = AlertKind::TaintLimit;
        [Alert { kind, rollout: None, nodes, since: None, message: "full".into() }]
    }

    fn names(news: News) -> Vec<String> {
        news.events.into_iter().map(|event| event.name).collect()
    }

    #[test]
    fn only_a_node_that_is_new_to_an_alert_is_news() {
        let mut announcer = Announcer::default();
        assert_eq!(announcer.update(&cap(0..2), at(0)).events.len(), 2);
        let same = announcer.update(&cap(0..2), at(60));
        assert!(same.raised.is_empty() && same.ended.is_empty() && same.events.is_empty());
        let moved = announcer.update(&cap(1..3), at(61));
        assert_eq!(moved.ended, ["TaintLimit has ended for n0000"]);
        let subjects: Vec<_> = moved.events.into_iter().map(|event| event.subject).collect();
        assert_eq!(subjects, [Subject::Node("n0002".into())]);
    }

    #[test]
    fn a_new_leader_repeats_a_name_and_an_alert_that_comes_back_does_not() {
        let mut announcer = Announcer::default();
        let first = names(announcer.update(&cap(0..1), at(0)));
        assert_eq!(names(Announcer::default().update(&cap(0..1), at(5))), first);
        announcer.update(&[], at(6));
        let again = names(announcer.update(&cap(0..1), at(7)));
        assert!(again.len() == 1 && again != first);
    }

    #[test]
    fn a_whole_fleet_that_flaps_gets_few_events() {
        let mut announcer = Announcer::default();
        let mut flap = |minute| {
            announcer.update(&[], at(minute));
            let news = announcer.update(&cap(0..5000), at(minute));
            assert_eq!(news.raised.len(), 1);
            news.events.len()
        };
        assert_eq!([flap(0), flap(1), flap(9), flap(10)], [MAX_EVENTS, 0, 0, MAX_EVENTS]);
    }
}
