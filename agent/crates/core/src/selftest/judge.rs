//! Turns the built-in test's measurements into one result for each test and GPU.

use std::collections::{BTreeMap, BTreeSet};

use super::bandwidth::{Path, Peer, Profile};
use super::cuda_error::Meaning;
use super::measurement::{self, Case, Measurements, Reading, Stop, Test, Transfer};
use super::record::SelfTestRecord;
use super::result::Outcome::{Failed, Passed, Unknown};
use super::result::{SETUP, TestResult};
use super::subject::TestedGpu;
use crate::health::pci::PciAddress;
use crate::text::{brief, count, first_few};

const MULTIPROCESSORS_NAMED: usize = 8;
const PEERS_NAMED: usize = 3;
const MIB: u64 = 1 << 20;

/// `measured` is what came of the [`measurement::plan`] for `gpus`.
pub fn results(
    gpus: &[TestedGpu],
    measured: &Measurements,
    record: &SelfTestRecord,
) -> Vec<TestResult> {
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
    for test in Test::COPIES {
        let copies = Copies {
            test,
            transfers: transfers.iter().filter(|(case, _)| case.test == test).copied().collect(),
            // Speeds mean nothing beside other work, nor for a GPU whose peers were not all reached.
            is_timed: !matches!(measured.stop, Some(Stop::Busy(_)))
                && (test != Test::GpuToGpu || unfinished.is_none()),
        };
        results.extend(copies.results(gpus, record));
    }
    match (&measured.stop, unfinished) {
        (Some(stop), case) => results.push(stopped(stop, case.filter(|_| measured.is_initialised))),
        (None, Some(case)) => {
            results.push(TestResult::new(SETUP, Unknown, format!("the test ended before {case}")));
        }
        (None, None) => {}
    }
    results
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

fn wrong(words: u64) -> String {
    count(words.try_into().unwrap_or(usize::MAX), "wrong word")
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
/// GPU, a hang may be the driver's.
fn stopped(stop: &Stop, case: Option<&Case>) -> TestResult {
    let test = case.map_or(Test::Cuda, |case| case.test);
    let (is_fault, cause) = match stop {
        Stop::Cuda(error) => (error.meaning() == Meaning::Fault, error.to_string()),
        Stop::Hung(limit) => {
            (test != Test::Cuda, format!("CUDA did not answer within {}", brief(*limit)))
        }
        Stop::Busy(gpu) => return busy(*gpu),
        Stop::Other(cause) => (false, cause.clone()),
    };
    let peer = case.and_then(|case| case.peer).map(|peer| format!("in a copy to {peer}, "));
    let message = format!("{}{cause}. No later test ran", peer.unwrap_or_default());
    let result = TestResult::new(test, if is_fault { Failed } else { Unknown }, message);
    TestResult { device: case.map(|case| case.gpu.into()), ..result }
}

/// The result for a GPU that another process is using.
pub fn busy(gpu: PciAddress) -> TestResult {
    let message = "another process is using the GPU; run the self-test when the node is idle";
    TestResult::new(SETUP, Unknown, message).on(gpu)
}

/// All the copies of one test.
struct Copies {
    test: Test,
    transfers: Vec<(Case, Transfer)>,
    is_timed: bool,
}

impl Copies {
    fn results(&self, gpus: &[TestedGpu], record: &SelfTestRecord) -> Vec<TestResult> {
        let profiles: Vec<_> = gpus.iter().map(|gpu| (gpu, self.profile(gpu))).collect();
        let judge = |(gpu, profile): &(&TestedGpu, Profile)| {
            if let Some(message) = self.corruption(gpu.pci) {
                return Some(TestResult::new(self.test, Failed, message).on(gpu.pci));
            }
            let bandwidth = profile.bandwidth().filter(|_| self.is_timed)?;
            let others = profiles.iter().filter(|(other, _)| other.pci != gpu.pci);
            let like: Vec<_> =
                others.map(|(_, other)| other).filter(|other| profile.is_like(other)).collect();
            let baseline = record.baseline(gpu, self.test);
            let (outcome, message) = match profile.slowness(&like, baseline) {
                Some(slowness) => (Failed, slowness.to_string()),
                None if like.is_empty() && baseline.is_none() => (
                    Passed,
                    "the data is intact; no like GPU or earlier pass judges the speed".into(),
                ),
                None => (Passed, "the data is intact".to_owned()),
            };
            let result = TestResult::new(self.test, outcome, message);
            Some(result.on(gpu.pci).measuring(bandwidth, "GB/s"))
        };
        profiles.iter().filter_map(judge).collect()
    }

    /// The copies that `gpu` took part in.
    fn of_gpu(&self, gpu: PciAddress) -> impl Iterator<Item = (Option<Peer>, Transfer)> {
        self.transfers.iter().filter_map(move |&(case, transfer)| {
            let peer = |gpu, is_source| Peer { gpu, is_source, route: transfer.route };
            if case.gpu == gpu {
                Some((case.peer.map(|target| peer(target, false)), transfer))
            } else {
                (case.peer == Some(gpu)).then(|| (Some(peer(case.gpu, true)), transfer))
            }
        })
    }

    fn profile<'a>(&self, gpu: &'a TestedGpu) -> Profile<'a> {
        let path = |(peer, transfer): (_, Transfer)| Path { bandwidth: transfer.bandwidth, peer };
        Profile::new(gpu.name.as_deref(), self.of_gpu(gpu.pci).map(path).collect())
    }

    /// Wrong data between two GPUs is blamed on the one that has more such copies, or else on both.
    fn corruption(&self, gpu: PciAddress) -> Option<String> {
        let corrupted = |gpu| self.of_gpu(gpu).filter(|(_, transfer)| transfer.wrong_words > 0);
        let is_to_blame = |peer: Peer| corrupted(gpu).count() >= corrupted(peer.gpu).count();
        let blamed: Vec<_> =
            corrupted(gpu).filter(|(peer, _)| peer.is_none_or(is_to_blame)).collect();
        let words = blamed.iter().map(|(_, copy)| copy.wrong_words).reduce(u64::saturating_add)?;
        let peers: BTreeSet<_> =
            blamed.iter().filter_map(|(peer, _)| Some(peer.as_ref()?.gpu)).collect();
        Some(if peers.is_empty() {
            format!("copies arrive with {}", wrong(words))
        } else {
            let peers = first_few(peers.iter(), PEERS_NAMED);
            format!("copies to or from {peers} arrive with {}", wrong(words))
        })
    }
}
