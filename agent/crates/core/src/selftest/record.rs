//! What a node remembers of its self-tests: the failures that still stand, and how fast each GPU has
//! been. `hardware.json` and snapshots store it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::bandwidth::MIN_SHARE;
use super::measurement::Case;
use super::result::{Outcome, Run, Speed, TestResult};
use super::subject::TestedGpu;
use crate::health::WHOLE_NODE;
use crate::health::pci::PciAddress;
use crate::model::check::Check;
use crate::model::finding::{Action, Finding};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SelfTestRecord {
    failures: Vec<TestResult>,
    /// A GPU that replaces one of the same model should be as fast as that one was.
    models: BTreeMap<PciAddress, String>,
    baselines: Vec<Baseline>,
}

/// The speed that one copy is held to.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    #[serde(flatten)]
    case: Case,
    /// The best of all passes, so that a GPU cannot become slow a little at a time. After a failure
    /// it is at least what the copy fell short of, so that it cannot pass for want of like GPUs.
    pub bandwidth: f64,
    /// The speed in the latest self-test, if that was too slow.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    slow: Option<f64>,
    /// An operator has accepted that the copy is slower than others, as in a narrower slot.
    #[serde(rename = "accepted", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_accepted: bool,
}

impl Baseline {
    fn add(&mut self, speed: Speed) {
        self.slow = speed.short_of.map(|_| speed.bandwidth);
        // An acceptance ends once the copy is clearly faster than it was then.
        self.is_accepted &= speed.bandwidth * MIN_SHARE < self.bandwidth;
        if !self.is_accepted {
            self.bandwidth = self.bandwidth.max(speed.short_of.unwrap_or(speed.bandwidth));
        }
    }
}

impl SelfTestRecord {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// `None` once either end of the copy is another model among `gpus`.
    pub fn baseline(&self, case: Case, gpus: &[TestedGpu]) -> Option<&Baseline> {
        let mut ends = gpus.iter().filter(|gpu| case.involves(gpu.pci));
        let is_unchanged = ends.all(|gpu| gpu.name.as_ref() == self.models.get(&gpu.pci));
        self.baselines.iter().find(|baseline| baseline.case == case && is_unchanged)
    }

    pub fn findings(&self) -> impl Iterator<Item = Finding> {
        self.failures.iter().map(|failure| Finding {
            device: failure.device.clone(),
            ..Finding::fatal(
                Check::SelfTest(failure.name.clone()),
                Action::Inspect,
                &failure.message,
            )
        })
    }

    pub(crate) fn failures_mut(&mut self) -> &mut [TestResult] {
        &mut self.failures
    }

    /// The devices that have failed.
    pub fn devices(&self) -> impl Iterator<Item = &str> {
        self.failures.iter().filter_map(|failure| failure.device.as_deref())
    }

    /// The same run again changes nothing.
    pub fn add(&mut self, run: &Run) {
        self.add_failures(run);
        for (&gpu, model) in &run.models {
            if self.models.insert(gpu, model.clone()).as_ref() != Some(model) {
                self.baselines.retain(|baseline| !baseline.case.involves(gpu));
            }
        }
        for &speed in &run.speeds {
            let case = speed.case;
            if let Some(known) = self.baselines.iter_mut().find(|known| known.case == case) {
                known.add(speed);
            } else {
                let mut new = Baseline { case, bandwidth: 0.0, slow: None, is_accepted: false };
                new.add(speed);
                self.baselines.push(new);
            }
        }
    }

    /// A failure ends when the same test of the same device passes, or a whole self-test does. That
    /// says nothing of a GPU that was missing from it.
    fn add_failures(&mut self, Run { report, models, .. }: &Run) {
        let was_missing = |old: &TestResult| {
            let gpu = old.device.as_ref().and_then(|device| device.parse().ok());
            gpu.is_some_and(|gpu| self.models.contains_key(&gpu) && !models.contains_key(&gpu))
        };
        if report.result == Outcome::Passed {
            self.failures.retain(was_missing);
        }
        for test in report.tests.iter().filter(|test| test.result != Outcome::Unknown) {
            // A command that passes need not name the devices that it has tested.
            let covers_all = test.device.is_none() && test.result == Outcome::Passed;
            let is_covered =
                |old: &TestResult| old.device == test.device || (covers_all && !was_missing(old));
            self.failures.retain(|old| old.name != test.name || !is_covered(old));
            if test.result == Outcome::Failed {
                self.failures.push(test.clone());
            }
        }
    }

    /// Ends the failures of the devices that `is_selected` picks, and takes the speed of their slow
    /// copies as right. The node as a whole is offered as [`WHOLE_NODE`].
    pub fn accept(&mut self, is_selected: impl Fn(&str) -> bool) {
        let is_accepted =
            |failure: &mut TestResult| is_selected(failure.device.as_deref().unwrap_or(WHOLE_NODE));
        for failure in self.failures.extract_if(.., is_accepted) {
            let is_of_failure = |baseline: &&mut Baseline| {
                failure.name.parse() == Ok(baseline.case.test)
                    && baseline.case.gpus().any(|gpu| failure.device == Some(gpu.into()))
            };
            for baseline in self.baselines.iter_mut().filter(is_of_failure) {
                if let Some(slow) = baseline.slow.take() {
                    (baseline.bandwidth, baseline.is_accepted) = (slow, true);
                }
            }
        }
    }
}
