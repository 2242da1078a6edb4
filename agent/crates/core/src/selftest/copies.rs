//! Judges all the copies of one test, and decides which GPU a bad one is held against.

use std::collections::BTreeSet;

use super::bandwidth::{self, Path, Reference, Slowness};
use super::measurement::{Case, Test, Transfer};
use super::record::SelfTestRecord;
use super::result::Outcome::{Failed, Passed};
use super::result::{Speed, TestResult};
use super::subject::TestedGpu;
use crate::health::pci::PciAddress;
use crate::text::{count, first_few};

const PEERS_NAMED: usize = 3;

pub struct Copies<'a> {
    test: Test,
    copies: Vec<JudgedCopy<'a>>,
}

struct JudgedCopy<'a> {
    path: Path<'a>,
    wrong_words: u64,
    has_reference: bool,
    /// The reference that the copy falls short of.
    missed: Option<Reference>,
}

impl<'a> Copies<'a> {
    /// `transfers` may hold those of other tests too.
    pub fn new(
        test: Test,
        transfers: &[(Case, Transfer)],
        gpus: &'a [TestedGpu],
        record: &SelfTestRecord,
    ) -> Self {
        let model = |pci| gpus.iter().find(|gpu| gpu.pci == pci)?.name.as_deref();
        let transfers = transfers.iter().filter(|(case, _)| case.test == test);
        let path = |&(case, Transfer { bandwidth, route, .. }): &(Case, Transfer)| {
            let models = model(case.gpu).zip(model(case.peer.unwrap_or(case.gpu)));
            Path { case, bandwidth, route, models: models.map(Into::into) }
        };
        let paths: Vec<_> = transfers.clone().map(path).collect();
        let judge = |(&path, (_, transfer)): (&Path<'a>, &(Case, Transfer))| {
            let baseline = record.baseline(path.case, gpus);
            let is_accepted = baseline.is_some_and(|baseline| baseline.is_accepted);
            let earlier = baseline.map(|baseline| baseline.bandwidth);
            let references = path.references(&paths, earlier, is_accepted);
            JudgedCopy {
                path,
                wrong_words: transfer.wrong_words,
                has_reference: !references.is_empty(),
                missed: references.into_iter().find(|&reference| path.falls_short_of(reference)),
            }
        };
        Self { test, copies: paths.iter().zip(transfers).map(judge).collect() }
    }

    /// What later self-tests are held to.
    pub fn speeds(&self) -> impl Iterator<Item = Speed> {
        self.copies.iter().map(|copy| Speed {
            case: copy.path.case,
            bandwidth: copy.path.bandwidth,
            short_of: copy.missed.map(Reference::bandwidth),
        })
    }

    /// The failure of a GPU whose copies arrive with wrong data.
    pub fn corruption(&self, gpu: PciAddress) -> Option<TestResult> {
        let blamed = self.blamed(gpu, |copy| copy.wrong_words > 0);
        let words = blamed.iter().map(|copy| copy.wrong_words).reduce(u64::saturating_add)?;
        let ends = blamed.iter().flat_map(|copy| copy.path.case.gpus());
        let peers: BTreeSet<_> = ends.filter(|&end| end != gpu).collect();
        let message = if peers.is_empty() {
            format!("copies arrive with {}", wrong(words))
        } else {
            let peers = first_few(peers.iter(), PEERS_NAMED);
            format!("copies to or from {peers} arrive with {}", wrong(words))
        };
        Some(TestResult::new(self.test, Failed, message).on(gpu))
    }

    /// The result for a GPU whose data is intact. `None` if none of its copies ran.
    pub fn speed(&self, gpu: PciAddress) -> Option<TestResult> {
        let slow = self.blamed(gpu, |copy| copy.missed.is_some()).into_iter();
        let slowest = slow
            .filter_map(|copy| Some(Slowness { gpu, path: copy.path, reference: copy.missed? }))
            .min_by(|one, other| one.path.bandwidth.total_cmp(&other.path.bandwidth));
        let usual = bandwidth::median(self.of_gpu(gpu).map(|copy| copy.path.bandwidth).collect())?;
        let (outcome, message, bandwidth) = match slowest {
            Some(slowness) => (Failed, slowness.to_string(), slowness.path.bandwidth),
            None if self.of_gpu(gpu).any(|copy| copy.has_reference) => {
                (Passed, "the data is intact".into(), usual)
            }
            None => {
                let message = "the data is intact; no like GPU or earlier pass judges the speed";
                (Passed, message.into(), usual)
            }
        };
        Some(TestResult::new(self.test, outcome, message).on(gpu).measuring(bandwidth, "GB/s"))
    }

    fn of_gpu(&self, gpu: PciAddress) -> impl Iterator<Item = &JudgedCopy<'a>> {
        self.copies.iter().filter(move |copy| copy.path.case.involves(gpu))
    }

    /// A bad copy between two GPUs is held against the one that has more such copies, or else both.
    fn blamed(&self, gpu: PciAddress, is_bad: fn(&JudgedCopy) -> bool) -> Vec<&JudgedCopy<'a>> {
        let bad = |gpu| self.of_gpu(gpu).filter(|copy| is_bad(copy));
        let own = bad(gpu).count();
        bad(gpu).filter(|copy| copy.path.case.gpus().all(|end| bad(end).count() <= own)).collect()
    }
}

pub fn wrong(words: u64) -> String {
    count(words.try_into().unwrap_or(usize::MAX), "wrong word")
}
