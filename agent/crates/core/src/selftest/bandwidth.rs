//! Whether a GPU's copies are slow, by those of the node's like GPUs and by its own earlier passes.

use std::fmt;

use super::measurement::Route;
use super::record::Baseline;
use crate::health::pci::PciAddress;

/// Like GPUs agree to a few percent, and a link that has lost half its lanes or one generation runs
/// at half its speed. This lies between the two.
pub const LEAST_SHARE: f64 = 0.7;

/// One timed copy, as one of its GPUs sees it.
#[derive(Clone, Copy)]
pub struct Path {
    pub bandwidth: f64,
    /// The other GPU, if there is one.
    pub peer: Option<Peer>,
}

#[derive(Clone, Copy)]
pub struct Peer {
    pub gpu: PciAddress,
    pub is_source: bool,
    pub route: Option<Route>,
}

/// The paths of one GPU in one test.
pub struct Profile<'a> {
    model: Option<&'a str>,
    /// Sorted by kind, and then slowest first. So the same place in two like profiles holds paths that
    /// should be equally fast, even where a node has several kinds.
    paths: Vec<Path>,
}

pub enum Slowness {
    BehindLikeGpus { path: Path, theirs: f64 },
    BehindEarlierPasses { bandwidth: f64, earlier: f64 },
}

impl Path {
    fn kind(&self) -> Option<(bool, Option<Route>)> {
        self.peer.map(|peer| (peer.is_source, peer.route))
    }
}

impl<'a> Profile<'a> {
    pub fn new(model: Option<&'a str>, mut paths: Vec<Path>) -> Self {
        paths.sort_by(|a, b| a.kind().cmp(&b.kind()).then(a.bandwidth.total_cmp(&b.bandwidth)));
        Self { model, paths }
    }

    /// The median, which one slow peer does not lower.
    pub fn bandwidth(&self) -> Option<f64> {
        median(self.paths.iter().map(|path| path.bandwidth).collect())
    }

    pub fn is_like(&self, other: &Self) -> bool {
        self.model.is_some()
            && self.model == other.model
            && self.paths.iter().map(Path::kind).eq(other.paths.iter().map(Path::kind))
    }

    /// A slow GPU gives each of its peers one slow path. Those paths are all in the same place, so
    /// the peers agree with each other, and only the slow GPU stands out.
    pub fn slowness(&self, like: &[&Self], baseline: Option<Baseline>) -> Option<Slowness> {
        let behind_like_gpus = |(place, &path): (usize, &Path)| {
            let theirs = like.iter().filter_map(|other| other.paths.get(place));
            let theirs = median(theirs.map(|path| path.bandwidth).collect())?;
            (path.bandwidth < theirs * LEAST_SHARE)
                .then_some(Slowness::BehindLikeGpus { path, theirs })
        };
        let is_accepted = baseline.is_some_and(|baseline| baseline.is_accepted);
        if !is_accepted && let Some(slow) = self.paths.iter().enumerate().find_map(behind_like_gpus)
        {
            return Some(slow);
        }
        let (bandwidth, earlier) = (self.bandwidth()?, baseline?.bandwidth);
        (bandwidth < earlier * LEAST_SHARE)
            .then_some(Slowness::BehindEarlierPasses { bandwidth, earlier })
    }
}

/// The higher one of an even number, so that half of a node cannot hide by being slow together.
fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

impl fmt::Display for Slowness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (peer, bandwidth, reference, whose) = match *self {
            Self::BehindLikeGpus { path, theirs } => {
                (path.peer, path.bandwidth, theirs, "the node's like GPUs")
            }
            Self::BehindEarlierPasses { bandwidth, earlier } => {
                (None, bandwidth, earlier, "its earlier passes")
            }
        };
        f.write_str("copies")?;
        if let Some(Peer { gpu, is_source, .. }) = peer {
            write!(f, " {} {gpu}", if is_source { "from" } else { "to" })?;
        }
        let percent = 100.0 * bandwidth / reference;
        write!(
            f,
            " run at {bandwidth:.1} GB/s, {percent:.0}% of the {reference:.1} GB/s of {whose}"
        )
    }
}
