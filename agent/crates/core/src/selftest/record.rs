//! What a node remembers of its self-tests: the failures that still stand, and how fast each GPU has
//! been. `hardware.json` and snapshots store it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::bandwidth::LEAST_SHARE;
use super::measurement::Test;
use super::result::{Outcome, Run, TestResult};
use super::subject::TestedGpu;
use crate::model::check::Check;
use crate::model::finding::{Action, Finding};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SelfTestRecord {
    failures: Vec<TestResult>,
    /// By PCI address. A GPU that replaces one of the same model should be as fast as that one was.
    gpus: BTreeMap<String, GpuRecord>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct GpuRecord {
    model: String,
    /// By the name of the test.
    baselines: BTreeMap<String, Baseline>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    /// The best of all passes, so that a GPU cannot become slow a little at a time.
    pub bandwidth: f64,
    /// An operator has accepted that the GPU is slower than the others, as in a narrower slot.
    #[serde(rename = "accepted", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_accepted: bool,
}

impl SelfTestRecord {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn baseline(&self, gpu: &TestedGpu, test: Test) -> Option<Baseline> {
        let known = self.gpus.get(&gpu.pci.to_string())?;
        known
            .baselines
            .get(&test.to_string())
            .copied()
            .filter(|_| gpu.name.as_ref() == Some(&known.model))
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

    /// A failure ends when the same test of the same device passes, or a whole self-test does. The
    /// same run again changes nothing.
    pub fn add(&mut self, Run { report, models }: &Run) {
        for (device, model) in models {
            if self.gpus.get(device).is_none_or(|known| known.model != *model) {
                let new = GpuRecord { model: model.clone(), baselines: BTreeMap::new() };
                self.gpus.insert(device.clone(), new);
            }
        }
        if report.result == Outcome::Passed {
            self.failures.clear();
        }
        for test in report.tests.iter().filter(|test| test.result != Outcome::Unknown) {
            // A command that passes need not name the devices that it has tested.
            let covers_all = test.device.is_none() && test.result == Outcome::Passed;
            self.failures
                .retain(|old| old.name != test.name || !(covers_all || old.device == test.device));
            if test.result == Outcome::Failed {
                self.failures.push(test.clone());
                continue;
            }
            self.update_baseline(test, |old, bandwidth| match old {
                // An acceptance ends once the GPU is clearly faster than it was then.
                Some(old) if old.is_accepted && bandwidth * LEAST_SHARE < old.bandwidth => old,
                Some(old) => {
                    Baseline { bandwidth: bandwidth.max(old.bandwidth), is_accepted: false }
                }
                None => Baseline { bandwidth, is_accepted: false },
            });
        }
    }

    /// Ends the failures of the devices that `is_selected` picks, and takes the speed of a slow one as
    /// its own. The node as a whole is offered as the empty name.
    pub fn accept(&mut self, is_selected: impl Fn(&str) -> bool) {
        let is_accepted =
            |failure: &mut TestResult| is_selected(failure.device.as_deref().unwrap_or(""));
        for failure in self.failures.extract_if(.., is_accepted).collect::<Vec<_>>() {
            self.update_baseline(&failure, |_, bandwidth| Baseline {
                bandwidth,
                is_accepted: true,
            });
        }
    }

    /// Does nothing unless `test` has the speed of one of the built-in copies.
    fn update_baseline(
        &mut self,
        test: &TestResult,
        new: impl Fn(Option<Baseline>, f64) -> Baseline,
    ) {
        if test.name.parse().is_ok_and(|test| Test::COPIES.contains(&test))
            && let (Some(device), Some(bandwidth)) = (&test.device, test.value)
            && let Some(GpuRecord { baselines, .. }) = self.gpus.get_mut(device)
        {
            let baseline = new(baselines.get(&test.name).copied(), bandwidth);
            baselines.insert(test.name.clone(), baseline);
        }
    }
}
