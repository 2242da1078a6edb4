//! What the planner knows of `--power-config`. Addresses and credentials stay in the cluster crate.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::time::Duration;

use crate::text::matches_glob;

#[derive(Debug, Clone)]
pub struct Settings {
    pub max_per_hour: NonZeroUsize,
    /// How long a node must have been silent, whatever its `returnWithin`.
    pub min_silence: Duration,
    pub nodes: ByName<Control>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Control {
    /// A URL that does not have the node's name in it can be right for one node only.
    Redfish {
        has_fixed_url: bool,
    },
    Command {
        timeout: Duration,
    },
}

/// Values by the name of a node, or by a pattern in which `*` stands for any text.
#[derive(Debug, Clone)]
pub struct ByName<T>(pub BTreeMap<String, T>);

impl<T> ByName<T> {
    /// The node's own entry, or else the matching pattern with the most characters besides `*`. Of two
    /// such patterns it is the first in alphabetical order.
    pub fn find(&self, node: &str) -> Option<(&str, &T)> {
        let by_pattern = || {
            let matching = self.0.iter().filter(|(pattern, _)| matches_glob(pattern, node));
            matching.min_by_key(|(pattern, _)| Reverse(pattern.matches(|c| c != '*').count()))
        };
        let (key, value) = self.0.get_key_value(node).or_else(by_pattern)?;
        Some((key, value))
    }
}

#[test]
fn a_name_goes_before_a_pattern_and_a_longer_pattern_before_a_shorter() {
    let keys = ["*", "*-07", "gpu-*", "gpu-0*", "gpu-07", "*gpu-07*"];
    let entries = ByName(keys.map(|key| (key.to_owned(), ())).into());
    let found =
        ["gpu-07", "gpu-08", "gpu-17", "hpc-07", "x"].map(|node| entries.find(node).unwrap().0);
    assert_eq!(found, ["gpu-07", "gpu-0*", "gpu-*", "*-07", "*"]);
}
