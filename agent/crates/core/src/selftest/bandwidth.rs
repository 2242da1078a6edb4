//! Whether a copy is slow, compared with the node's other GPUs of that model and with earlier
//! self-tests.

use std::fmt;

use super::measurement::{Case, Route};
use crate::health::pci::PciAddress;

/// The share of its reference that a copy must reach. GPUs of one model agree to a few percent, and a
/// link that has lost half its lanes or one generation runs at half its speed.
pub const MIN_SHARE: f64 = 0.7;
/// The copies among three GPUs. Two can be joined by a bridge while a third has none.
const MIN_COPIES_IN_A_MESH: usize = 6;

/// One timed copy.
#[derive(Clone, Copy)]
pub struct Path<'a> {
    pub case: Case,
    pub bandwidth: f64,
    pub route: Option<Route>,
    /// The models of the source and the target, if NVML names both.
    pub models: Option<[&'a str; 2]>,
}

/// The speed that a copy is held to.
#[derive(Clone, Copy)]
pub enum Reference {
    LikeGpus(f64),
    EarlierTests(f64),
}

impl Reference {
    pub fn bandwidth(self) -> f64 {
        let (Self::LikeGpus(bandwidth) | Self::EarlierTests(bandwidth)) = self;
        bandwidth
    }
}

impl Path<'_> {
    /// `all` holds every copy of this one's test. An accepted copy is held only to its `earlier` speed.
    pub fn references(
        &self,
        all: &[Self],
        earlier: Option<f64>,
        is_accepted: bool,
    ) -> Vec<Reference> {
        let earlier = earlier.map(Reference::EarlierTests);
        if is_accepted {
            return Vec::from_iter(earlier);
        }
        // A slow GPU slows all of its copies, so each end is left out in turn.
        let ends = self.case.gpus();
        let like = ends.filter_map(|gpu| self.of_like_copies(all, gpu)).map(Reference::LikeGpus);
        like.chain(earlier).collect()
    }

    pub fn falls_short_of(&self, reference: Reference) -> bool {
        self.bandwidth < reference.bandwidth() * MIN_SHARE
    }

    /// The usual speed of copies like this one among the GPUs other than `gpu`.
    fn of_like_copies(&self, all: &[Self], gpu: PciAddress) -> Option<f64> {
        let models = self.models?;
        let is_of_like_gpus =
            |other: &&Self| other.models == Some(models) && !other.case.involves(gpu);
        let others: Vec<_> = all.iter().filter(is_of_like_gpus).collect();
        // Where NVLink joins all the others, a GPU without it has lost it.
        let has_lost_nvlink = !self.is_over_nvlink()
            && others.len() >= MIN_COPIES_IN_A_MESH
            && others.iter().all(|other| other.is_over_nvlink());
        let like = others.iter().filter(|other| has_lost_nvlink || other.route == self.route);
        median(like.map(|other| other.bandwidth).collect())
    }

    fn is_over_nvlink(&self) -> bool {
        matches!(self.route, Some(Route::Nvlink { .. }))
    }
}

/// The higher one of an even number, so that half of a node cannot hide by being slow together.
pub fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

/// A copy that falls short of its reference, as one of its GPUs sees it.
pub struct Slowness<'a> {
    pub gpu: PciAddress,
    pub path: Path<'a>,
    pub reference: Reference,
}

impl fmt::Display for Slowness<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Path { case, bandwidth, .. } = self.path;
        match case.peer {
            None => f.write_str("copies")?,
            Some(target) if case.gpu == self.gpu => write!(f, "copies to {target}")?,
            Some(_) => write!(f, "copies from {}", case.gpu)?,
        }
        let (expected, whose) = match self.reference {
            Reference::LikeGpus(expected) => (expected, "the node's like GPUs"),
            Reference::EarlierTests(expected) => (expected, "earlier self-tests"),
        };
        let percent = 100.0 * bandwidth / expected;
        write!(f, " run at {bandwidth:.1} GB/s, {percent:.0}% of the {expected:.1} GB/s of {whose}")
    }
}
