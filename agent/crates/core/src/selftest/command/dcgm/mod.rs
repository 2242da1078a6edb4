//! The format `dcgm`: the JSON of `dcgmi diag -j`.

mod faults;
mod identity;
mod report;

use std::collections::{BTreeMap, BTreeSet};

use self::report::{Entry, Report, Status};
use super::arguments;
use super::finished::Finished;
use crate::model::argv::Argv;
use crate::selftest::result::{Outcome, TestResult};
use crate::selftest::subject::TestedGpu;
use crate::text;

/// The exit codes of `dcgmi` for a GPU that needs a reset, and for one that is lost.
const GPU_FAULT_CODES: [i32; 2] = [237, 238];
/// The options of `dcgmi diag` that limit it to some GPUs.
const SELECTING_OPTIONS: [&str; 5] = ["-i", "--entity-id", "--gpuList", "-g", "--group"];

pub fn judge(
    name: &str,
    command: &Argv,
    code: i32,
    run: &Finished<'_>,
    gpus: &[TestedGpu],
) -> Vec<TestResult> {
    let report = Report::read(run.stdout).unwrap_or_default();
    let judge = Judge { name, report: &report, matched: identity::match_gpus(&report, gpus) };
    let mut results: Vec<_> = report.entries.iter().filter_map(|e| judge.problem(e)).collect();
    for error in &report.runtime_errors {
        let outcome =
            if GPU_FAULT_CODES.contains(&code) { Outcome::Failed } else { Outcome::Unknown };
        results.push(TestResult::new(name, outcome, format!("DCGM could not run: {error}")));
    }

    let tested: BTreeSet<_> = report.entries.iter().filter_map(|entry| entry.gpu).collect();
    let has_passes = |id| report.entries.iter().any(|e| e.gpu == Some(id) && has_passed(e));
    // 3.x gives no result for each GPU at level 1, unless there is an error.
    if tested.iter().copied().any(has_passes) {
        if arguments::values(command, &SELECTING_OPTIONS).is_empty() {
            results.extend(judge.untested(&tested, gpus));
        }
    } else if results.is_empty() && !report.entries.is_empty() {
        results.push(judge.summary(None));
    }
    results.extend(tested.iter().map(|&id| judge.summary(Some(id))));
    if results.is_empty() {
        let message = run.lacks("the whole JSON report of `dcgmi diag -j`");
        results.push(TestResult::new(name, Outcome::Unknown, message));
    }
    results
}

fn has_passed(entry: &Entry) -> bool {
    matches!(entry.status, Status::Pass | Status::Warn)
}

struct Judge<'a> {
    name: &'a str,
    report: &'a Report,
    matched: BTreeMap<u32, &'a TestedGpu>,
}

impl Judge<'_> {
    /// The result for a test that neither passed nor was skipped.
    fn problem(&self, entry: &Entry) -> Option<TestResult> {
        let (outcome, what) = match entry.status {
            _ if faults::is_fault(entry) => (Outcome::Failed, "failed"),
            Status::Fail => (Outcome::Unknown, "could not be done"),
            Status::Unrecognized => (Outcome::Unknown, "has an unknown status"),
            Status::Pass | Status::Warn | Status::Skip => return None,
        };
        let (test, subject, errors) = (&entry.test, self.subject(entry.gpu), errors([entry]));
        Some(self.result(
            entry.gpu,
            outcome,
            format!("DCGM's {test} test {what} on {subject}{errors}"),
        ))
    }

    /// What passed on a GPU, or on the node. If the run has tests that use load, one of those must
    /// have passed: the others say little about the hardware.
    fn summary(&self, gpu: Option<u32>) -> TestResult {
        let entries = || self.report.entries.iter().filter(move |entry| entry.gpu == gpu);
        let passed = || entries().filter(|entry| has_passed(entry));
        let uses_load = self.report.entries.iter().any(|entry| !entry.is_deployment);
        let subject = self.subject(gpu);
        if !passed().any(|entry| !(uses_load && entry.is_deployment)) {
            let message = format!("DCGM skipped its hardware tests on {subject}");
            return self.result(gpu, Outcome::Unknown, message + &errors(entries()));
        }
        let tests: BTreeSet<_> = passed().map(|entry| &entry.test).collect();
        let tests = text::first_few(tests.iter(), 12);
        let message = format!("{subject} passed DCGM's tests ({tests}){}", errors(passed()));
        self.result(gpu, Outcome::Passed, message)
    }

    /// The results for the node's GPUs that the report says nothing about.
    fn untested(&self, tested: &BTreeSet<u32>, gpus: &[TestedGpu]) -> Vec<TestResult> {
        let is_tested = |gpu| tested.iter().any(|id| self.matched.get(id) == Some(&gpu));
        let result = |gpu: &TestedGpu| {
            let message = format!(
                "DCGM's report has no result that matches GPU {}; see `dcgmi discovery -l`",
                gpu.index
            );
            TestResult::new(self.name, Outcome::Unknown, message).on(gpu.pci)
        };
        gpus.iter().filter(|gpu| !is_tested(gpu)).map(result).collect()
    }

    fn subject(&self, gpu: Option<u32>) -> String {
        let Some(id) = gpu else { return "the node".to_owned() };
        match (self.matched.get(&id), self.report.serials.get(&id)) {
            (Some(gpu), _) => format!("GPU {}", gpu.index),
            (None, Some(serial)) => format!("DCGM's GPU {id} (serial {serial})"),
            (None, None) => format!("DCGM's GPU {id}"),
        }
    }

    fn result(&self, gpu: Option<u32>, outcome: Outcome, message: String) -> TestResult {
        let result = TestResult::new(self.name, outcome, message);
        match gpu.and_then(|id| self.matched.get(&id)) {
            Some(gpu) => result.on(gpu.pci),
            None => result,
        }
    }
}

/// The end of a message: a colon and DCGM's own words, if it gave any.
fn errors<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> String {
    let errors = entries.into_iter().flat_map(|entry| &entry.errors);
    let described: Vec<_> = errors
        .map(|error| match error.id {
            Some(id) => format!("error {id}: {}", error.message),
            None => error.message.clone(),
        })
        .collect();
    if described.is_empty() { String::new() } else { format!(": {}", described.join(" / ")) }
}
