//! The query of a link. All that a page shows follows from its address, so a link can be shared.

use nodekeeper_core::planner::explain::overview::cause::Cause;
use nodekeeper_core::planner::fleet::Node;
use nodekeeper_core::text::{join, matches_glob};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use super::live::Live;

/// The labels to group by, in order of preference, if none is named `rack`.
const USUAL_GROUPS: [&str; 2] = ["nvidia.com/gpu.clique", "topology.kubernetes.io/zone"];
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    /// Words that must all match: a part of the name, or `label=value`. `*` stands for any text.
    pub q: String,
    pub cause: Option<Cause>,
    /// The label to group by. Empty for no groups, and absent for the usual label.
    pub group: Option<String>,
}

impl Filter {
    /// Whether the node matches `q`.
    pub fn matches(&self, name: &str, node: &Node) -> bool {
        self.q.split_whitespace().all(|word| match word.split_once('=') {
            Some((key, value)) => {
                matches_glob(value, node.labels.get(key).map_or("", String::as_str))
            }
            None => matches_glob(&format!("*{word}*"), name),
        })
    }

    /// Whether the node matches `q`, and has the chosen cause.
    pub fn picks(&self, live: &Live, name: &str, node: &Node) -> bool {
        let cause = live.overview().nodes.get(name).map(|summary| summary.cause);
        (self.cause.is_none() || self.cause == cause) && self.matches(name, node)
    }

    pub fn is_narrowed(&self) -> bool {
        !self.q.trim().is_empty() || self.cause.is_some()
    }

    /// The label that groups the nodes: the chosen one, a rack's, or a Budget's domain.
    pub fn group_by<'a>(&'a self, live: &'a Live) -> Option<&'a str> {
        if let Some(chosen) = &self.group {
            return (!chosen.is_empty()).then_some(chosen);
        }
        let keys = live.label_keys();
        let racks = keys.iter().filter(|key| key.rsplit(['/', '.']).next() == Some("rack"));
        let domains = live.fleet().budgets.iter().flat_map(|budget| &budget.spec.domains);
        let known = racks.chain(domains.map(|domain| &domain.label)).map(String::as_str);
        known.chain(USUAL_GROUPS).find(|key| keys.contains(*key))
    }

    pub fn with_cause(&self, cause: Option<Cause>) -> Self {
        Self { cause, ..self.clone() }
    }

    pub fn with_label(&self, key: &str, value: &str) -> Self {
        let word = format!("{key}={value}");
        let others = self.q.split_whitespace().filter(|other| *other != word);
        Self { q: join(others.chain([word.as_str()]), " "), ..self.clone() }
    }

    pub fn cleared(&self) -> Self {
        Self { group: self.group.clone(), ..Self::default() }
    }

    /// The link to `path` under this filter.
    pub fn link(&self, path: &str) -> String {
        let q = Some(self.q.as_str()).filter(|q| !q.is_empty());
        let keys =
            [("q", q), ("cause", self.cause.map(<&str>::from)), ("group", self.group.as_deref())];
        let pair = |(key, value): (_, Option<_>)| {
            Some(format!("{key}={}", utf8_percent_encode(value?, ESCAPED)))
        };
        match join(keys.into_iter().filter_map(pair), "&") {
            query if query.is_empty() => path.to_owned(),
            query => format!("{path}?{query}"),
        }
    }
}

pub fn node_path(name: &str) -> String {
    format!("/nodes/{}", utf8_percent_encode(name, ESCAPED))
}

pub fn rollout_path(name: &str) -> String {
    format!("/rollouts/{}", utf8_percent_encode(name, ESCAPED))
}
