//! The record of who ran which fleet command: how it reads, and how long it is kept.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use crate::model::command::{Phase, Spec, Status};
use crate::model::names::Name;
use crate::model::time::Moment;

const KEPT_FOR: Duration = Duration::from_hours(90 * 24);
/// Counted for each user, and apart for the commands that only read, so that a script which runs often
/// pushes out nothing that matters.
const MOST_KEPT: usize = 500;

/// What decides how long a command is kept.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record {
    pub at: Moment,
    pub by: String,
    pub only_reads: bool,
}

/// The names of the records to delete.
pub fn expired(records: &BTreeMap<String, Record>, now: Moment) -> Vec<String> {
    let mut newest_first: Vec<_> = records.iter().collect();
    newest_first.sort_by_key(|(name, record)| std::cmp::Reverse((record.at, *name)));
    let mut seen = BTreeMap::<_, usize>::new();
    newest_first.retain(|(_, record)| {
        let count = seen.entry((&record.by, record.only_reads)).or_default();
        *count += 1;
        *count > MOST_KEPT || now.since(record.at) > KEPT_FOR
    });
    newest_first.into_iter().map(|(name, _)| name.clone()).collect()
}

/// A row of `agent fleet audit`. Its keys are a contract.
#[derive(Serialize)]
pub struct Row {
    pub at: Moment,
    pub by: String,
    pub command: String,
    /// The nodes or the Rollout.
    pub subjects: Vec<Name>,
    pub reason: Option<String>,
    pub result: Outcome,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    /// No controller has taken the command yet.
    Pending,
    /// It is under way, or whoever carried it out died before it could say what came of it.
    Started,
    Done,
    Failed,
}

impl Row {
    pub fn new(at: Moment, spec: Spec, status: Option<Status>) -> Self {
        let result = match status.as_ref().map(|status| status.phase) {
            None if !spec.by_client => Outcome::Pending,
            None | Some(Phase::Started) => Outcome::Started,
            Some(Phase::Done) => Outcome::Done,
            Some(Phase::Failed) => Outcome::Failed,
        };
        Self {
            at,
            by: spec.by,
            command: spec.action.words(),
            subjects: spec.action.subjects().to_vec(),
            reason: spec.reason,
            result,
            message: status.map(|status| status.message).unwrap_or_default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_commands_pushes_out_only_its_own_kind_of_its_own_user() {
        let now = Moment::default().plus(KEPT_FOR * 2);
        let record = |age: Duration, by: &str, only_reads| Record {
            at: now.minus(age),
            by: by.into(),
            only_reads,
        };
        let mut records = BTreeMap::from([
            ("ancient".to_owned(), record(KEPT_FOR + Duration::from_secs(1), "operator", false)),
            ("of-another".to_owned(), record(KEPT_FOR, "operator", true)),
            ("a-change".to_owned(), record(KEPT_FOR, "script", false)),
        ]);
        for age in 0..=MOST_KEPT as u64 {
            records.insert(format!("read-{age}"), record(Duration::from_secs(age), "script", true));
        }
        assert_eq!(expired(&records, now), ["read-500", "ancient"]);
    }
}
