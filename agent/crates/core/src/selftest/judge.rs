//! Turns the built-in test's measurements into one result for each test and GPU.

use std::collections::{BTreeMap, BTreeSet};

use super::copies::{Copies, wrong};
use super::cuda_error::Meaning;
use super::measurement::{self, Case, Measurements, Reading, Stop, Test};
use super::record::SelfTestRecord;
use super::result::Outcome::{Failed, Passed, Unknown};
use super::result::{SETUP, Speed, TestResult};
use super::subject::TestedGpu;
use crate::health::pci::PciAddress;
use crate::text::{brief, first_few};

const MULTIPROCESSORS_NAMED: usize = 8;
const MIB: u64 = 1 << 20;

/// `measured` is what has come so far of the [`measurement::plan`] for `gpus`.
pub fn results(
    gpus: &[TestedGpu],
    measured: &Measurements,
    record: &SelfTestRecord,
) -> (Vec<TestResult>, Vec<Speed>) {
    let plan = measurement::plan(&gpus.iter().map(|gpu| gpu.pci).collect::<Vec<_>>());
    let (mut results, mut transfers) = (Vec::new(), Vec::new());
    for (&case, reading) in plan.iter().zip(&measured.readings) {
        let result = match reading {
            Reading::Started => TestResult::new(Test::Cuda, Passed, "CUDA starts"),
            &Reading::Memory { tested_bytes, total_bytes, wrong_words } => {
                memory(tested_bytes, total_bytes, wrong_words)
            }
            Reading::Arithmetic { multiprocessors, results } => {
                arithmetic(*multiprocessors, results)
            }
            Reading::Copy(transfer) => {
                transfers.push((case, *transfer));
                continue;
            }
        };
        results.push(result.on(case.gpu));
    }
    let unfinished = plan.get(measured.readings.len());
    let mut speeds = Vec::new();
    for test in Test::COPIES {
        let is_timed = match (&measured.stop, unfinished) {
            // Other work slows a copy, and only a test that has ended is known to have had none.
            (Some(Stop::Busy(_)), _) | (None, Some(_)) => false,
            // Which end of a slow copy is to blame shows only once all have run.
            (Some(_), Some(_)) => test != Test::GpuToGpu,
            (_, None) => true,
        };
        let copies = Copies::new(test, &transfers, gpus, record);
        if is_timed {
            let result = |gpu| copies.corruption(gpu).or_else(|| copies.speed(gpu));
            results.extend(gpus.iter().filter_map(|gpu| result(gpu.pci)));
            speeds.extend(copies.speeds());
        } else {
            results.extend(gpus.iter().filter_map(|gpu| copies.corruption(gpu.pci)));
        }
    }
    match (&measured.stop, unfinished) {
        (Some(stop), case) if measured.is_initialised => results.extend(stopped(stop, case)),
        (Some(stop), _) => results.extend(stopped(stop, None)),
        (None, Some(case)) => {
            results.push(TestResult::new(SETUP, Unknown, format!("the test ended before {case}")));
        }
        (None, None) => {}
    }
    (results, speeds)
}

fn memory(tested_bytes: u64, total_bytes: u64, wrong_words: u64) -> TestResult {
    let (tested, total) = (tested_bytes / MIB, total_bytes / MIB);
    let (outcome, found) = match wrong_words {
        0 => (Passed, "a pattern reads back intact".to_owned()),
        _ => (Failed, format!("a pattern reads back with {}", wrong(wrong_words))),
    };
    let message = format!("{found}, over {tested} of {total} MiB");
    let tested = u32::try_from(tested).unwrap_or(u32::MAX);
    TestResult::new(Test::Memory, outcome, message).measuring(tested.into(), "MiB")
}

/// The result that the most multiprocessors gave counts as the right one.
fn arithmetic(multiprocessors: u32, results: &BTreeMap<u64, BTreeSet<u32>>) -> TestResult {
    let usual = results.iter().max_by_key(|(_, ids)| ids.len()).map(|(result, _)| result);
    let others = results.iter().filter(|(result, _)| Some(*result) != usual);
    let differing: BTreeSet<_> = others.flat_map(|(_, ids)| ids).collect();
    let ran = results.values().flatten().collect::<BTreeSet<_>>().len();
    let (outcome, message) = if !differing.is_empty() {
        let ids = first_few(differing.iter(), MULTIPROCESSORS_NAMED);
        let verb = if differing.len() == 1 { "gives" } else { "give" };
        (Failed, format!("SM {ids} of {multiprocessors} {verb} another result than the rest"))
    } else if ran < multiprocessors as usize {
        (Unknown, format!("only {ran} of {multiprocessors} SMs ran the test; is MPS limiting it?"))
    } else {
        (Passed, format!("all {multiprocessors} SMs give the same result"))
    };
    TestResult::new(Test::Arithmetic, outcome, message).measuring(multiprocessors.into(), "SMs")
}

/// `case` is the one that was running, if the driver had been initialised. Until CUDA has started on a
/// GPU, a hang may be the driver's. Either end of a copy may be its cause.
fn stopped(stop: &Stop, case: Option<&Case>) -> Vec<TestResult> {
    let test = case.map_or(Test::Cuda, |case| case.test);
    let (is_fault, cause) = match stop {
        Stop::Cuda(error) => (error.meaning() == Meaning::Fault, error.to_string()),
        Stop::Hung(limit) => {
            (test != Test::Cuda, format!("CUDA did not answer within {}", brief(*limit)))
        }
        Stop::Busy(gpu) => return vec![busy(*gpu)],
        Stop::Other(cause) => (false, cause.clone()),
    };
    let copy =
        case.and_then(|case| Some(format!("in a copy from {} to {}, ", case.gpu, case.peer?)));
    let message = format!("{}{cause}. No later test ran", copy.unwrap_or_default());
    let result = TestResult::new(test, if is_fault { Failed } else { Unknown }, message);
    match case {
        Some(case) => case.gpus().map(|gpu| result.clone().on(gpu)).collect(),
        None => vec![result],
    }
}

/// The result for a GPU that another process is using.
pub fn busy(gpu: PciAddress) -> TestResult {
    let message = "another process is using the GPU; run the self-test when the node is idle";
    TestResult::new(SETUP, Unknown, message).on(gpu)
}
