//! What the journal keeps of the node's self-tests. These types are stored.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::author::Author;
use crate::model::self_test::LastSelfTest;
use crate::model::time::Moment;
use crate::selftest::result::{Outcome, Report};

/// Why `agent abort` calls a self-test off.
pub const ABORTED: &str = "an operator aborted it";
/// How long a scheduled self-test leaves a node alone that it has found in use.
const PUT_OFF_FOR: Duration = Duration::from_hours(1);
/// How long a new node waits to try again after a self-test that could not tell.
const TRY_AGAIN_AFTER: Duration = Duration::from_mins(10);

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SelfTests {
    /// The self-test that an operator or the controller is waiting for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub asked: Option<Asked>,
    /// The number of the cluster's latest request that has been taken up.
    pub cluster_request: u64,
    /// No self-test that the node repeats by itself starts before this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_before: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last: Option<LastSelfTest>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Asked {
    pub author: Author,
    /// `None` if it was asked for on the node.
    pub cluster_request: Option<u64>,
    /// The node keeps its start-up taint meanwhile, so it tries until a self-test can tell.
    pub is_for_new_node: bool,
}

impl SelfTests {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn last_result(&self) -> Option<Outcome> {
        Some(self.last.as_ref()?.report.result)
    }

    pub(super) fn ask(&mut self, asked: &Asked) {
        self.cluster_request = self.cluster_request.max(asked.cluster_request.unwrap_or(0));
        // The cluster's request keeps its terms, and its self-test answers both.
        if self.asked.is_none() || asked.cluster_request.is_some() {
            self.asked = Some(asked.clone());
        }
        self.not_before = None;
    }

    pub(super) fn call_off(&mut self, now: Timestamp) {
        self.asked = None;
        self.not_before = Some(Moment(now).plus(PUT_OFF_FOR).0);
    }

    /// `is_of_job` is false for `agent selftest`, which may have found the node in use. Such a
    /// result is no answer to a request for a self-test under a drain, and puts off no scheduled one.
    pub(super) fn record(&mut self, report: &Report, is_of_job: bool, now: Timestamp) {
        if !is_of_job && report.has_tested_nothing() {
            return;
        }
        self.last = Some(LastSelfTest { at: Moment::rounded_down(now), report: report.abridged() });
        match &self.asked {
            Some(asked) if report.result == Outcome::Unknown && asked.is_for_new_node => {
                self.not_before = Some(Moment(now).plus(TRY_AGAIN_AFTER).0);
            }
            Some(_) if report.result == Outcome::Unknown && !is_of_job => {}
            _ => self.asked = None,
        }
    }

    /// `not_before`, while it lies ahead. One that is too far ahead is from before a change of the clock.
    pub fn put_off_until(&self, now: Timestamp) -> Option<Timestamp> {
        self.not_before
            .filter(|until| now < *until && Moment(*until).since(Moment(now)) <= PUT_OFF_FOR)
    }
}
