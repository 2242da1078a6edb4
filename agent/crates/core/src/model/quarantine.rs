//! A quarantine, which keeps a node out of service until it is released.
//!
//! A node can be quarantined or released on the node while the cluster is away, and in the cluster
//! while the node is dead. So the journal, the NodeState and the Node each keep a copy of the latest
//! decision, and whoever reads several copies takes the one with the highest number. A copy that is
//! lost or out of date then changes nothing.

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::author::Author;

/// A quarantine that is in force, as it is shown.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quarantine {
    pub reason: String,
    pub by: String,
    pub since: Timestamp,
    pub source: Source,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Source {
    Operator,
    /// The node has quarantined itself.
    Automatic,
}

/// A quarantine or a release.
// The order of the fields is the order of precedence, so a quarantine wins a tie with a release.
#[derive(
    Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub struct Decision {
    /// The decision with the highest number stands.
    pub number: u64,
    /// False for a release.
    pub quarantined: bool,
    /// Empty for a release that gave none.
    pub reason: String,
    pub by: String,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub at: Timestamp,
}

/// The latest decision on an operator's quarantine, and on the node's own.
// They are kept apart, so that `agent accept` can end the node's own and leave an operator's.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Decisions {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operator: Option<Decision>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub automatic: Option<Decision>,
}

impl Source {
    /// In order of precedence.
    pub const ALL: [Self; 2] = [Self::Operator, Self::Automatic];
}

impl Decision {
    pub fn new(number: u64, quarantined: bool, author: Author, at: Timestamp) -> Self {
        Self { number, quarantined, reason: author.note.unwrap_or_default(), by: author.by, at }
    }

    pub fn author(&self) -> Author {
        let note = (!self.reason.is_empty()).then(|| self.reason.clone());
        Author { by: self.by.clone(), note }
    }
}

impl Decisions {
    pub fn is_empty(&self) -> bool {
        self.operator.is_none() && self.automatic.is_none()
    }

    pub fn latest(&self, source: Source) -> Option<&Decision> {
        match source {
            Source::Operator => self.operator.as_ref(),
            Source::Automatic => self.automatic.as_ref(),
        }
    }

    #[must_use]
    pub fn with(mut self, source: Source, decision: Decision) -> Self {
        match source {
            Source::Operator => self.operator = Some(decision),
            Source::Automatic => self.automatic = Some(decision),
        }
        self
    }

    pub fn has(&self, source: Source) -> bool {
        self.latest(source).is_some_and(|decision| decision.quarantined)
    }

    pub fn has_any(&self) -> bool {
        Source::ALL.into_iter().any(|source| self.has(source))
    }

    /// The quarantine that stands. The node's own does not while the fleet's cap refuses it.
    pub fn in_force(&self, is_refused: bool) -> Option<Quarantine> {
        let source = Source::ALL.into_iter().find(|source| self.has(*source))?;
        if source == Source::Automatic && is_refused {
            return None;
        }
        let Decision { reason, by, at, .. } = self.latest(source)?.clone();
        Some(Quarantine { reason, by, since: at, source })
    }

    pub fn by_operator(&self) -> Option<Quarantine> {
        self.in_force(false).filter(|quarantine| quarantine.source == Source::Operator)
    }

    #[must_use]
    pub fn merged(self, other: &Self) -> Self {
        Self {
            operator: self.operator.max(other.operator.clone()),
            automatic: self.automatic.max(other.automatic.clone()),
        }
    }

    /// What passes to another machine of the same name. An operator quarantines a name, but a
    /// machine quarantines only itself.
    #[must_use]
    pub fn for_successor(&self) -> Self {
        let automatic = self.automatic.clone().filter(|decision| !decision.quarantined);
        Self { operator: self.operator.clone(), automatic }
    }

    #[must_use]
    pub fn quarantined(self, source: Source, author: Author, now: Timestamp) -> Self {
        let number = self.next_number(source).max(seconds(now));
        self.with(source, Decision::new(number, true, author, now))
    }

    /// Ends the quarantine from this source, if there is one.
    #[must_use]
    pub fn released_from(self, source: Source, author: Author, now: Timestamp) -> Self {
        if !self.has(source) {
            return self;
        }
        // A release does not go by the clock, so that it cannot end a later quarantine unseen.
        let number = self.next_number(source);
        self.with(source, Decision::new(number, false, author, now))
    }

    /// Ends every quarantine.
    #[must_use]
    pub fn released(self, author: &Author, now: Timestamp) -> Self {
        let release = |all: Self, source| all.released_from(source, author.clone(), now);
        Source::ALL.into_iter().fold(self, release)
    }

    fn next_number(&self, source: Source) -> u64 {
        self.latest(source).map_or(0, |decision| decision.number.saturating_add(1))
    }
}

/// A quarantine's number is at least the time, so that it outranks a release in a copy that its
/// author could not read.
fn seconds(time: Timestamp) -> u64 {
    time.as_second().try_into().unwrap_or(0)
}

impl fmt::Display for Quarantine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "since {:.0}, by {}: {}", self.since, self.by, self.reason)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn author(note: &str) -> Author {
        Author { by: "ops".into(), note: Some(note.into()) }
    }

    fn quarantined(source: Source, note: &str, second: i64) -> Decisions {
        Decisions::default().quarantined(source, author(note), at(second))
    }

    #[test]
    fn a_release_ends_the_quarantine_that_it_saw_whatever_its_clock_says() {
        let old = quarantined(Source::Operator, "fan", 1000);
        let released = old.clone().released(&author("fixed"), at(5));
        assert!(!old.clone().merged(&released).has_any());
        assert!(!released.merged(&old).has_any());
    }

    #[test]
    fn a_release_does_not_end_a_quarantine_that_it_did_not_see() {
        let seen = quarantined(Source::Operator, "fan", 1000);
        let unseen = seen.clone().quarantined(Source::Operator, author("cable"), at(1000));
        let released = seen.released(&author("fixed"), at(9000));
        assert_eq!(released.merged(&unseen).in_force(false).unwrap().reason, "cable");
    }

    #[test]
    fn a_quarantine_from_an_empty_journal_outranks_an_earlier_release() {
        let released = quarantined(Source::Operator, "fan", 1000).released(&author("ok"), at(2000));
        assert!(released.merged(&quarantined(Source::Operator, "cable", 1002)).has_any());
    }

    #[test]
    fn the_cap_refuses_only_the_nodes_own_quarantine() {
        let own = quarantined(Source::Automatic, "Xid 79", 1000);
        assert_eq!(own.in_force(true), None);
        let both = own.quarantined(Source::Operator, author("RMA"), at(1001));
        assert_eq!(both.in_force(true).unwrap().source, Source::Operator);
    }

    #[test]
    fn a_new_machine_inherits_only_an_operators_quarantine() {
        let both = quarantined(Source::Automatic, "Xid 79", 1000)
            .merged(&quarantined(Source::Operator, "RMA", 1001))
            .for_successor();
        assert!(both.has(Source::Operator) && !both.has(Source::Automatic));
    }
}
