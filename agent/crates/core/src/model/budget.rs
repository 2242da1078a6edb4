//! The Budget: limits that all maintenance shares, on the nodes that it selects.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::document::or_default;
use super::period::Period;
use super::rollout_status::Condition;
use super::selection::{Drain, Labels, Selector, Share};
use super::time::Moment;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Spec {
    /// An empty selector selects every node.
    #[serde(deserialize_with = "or_default")]
    pub node_selector: Selector,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_slots: Option<Share>,
    /// Counts slot holders, and nodes that are down or cordoned for any other reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_unavailable: Option<Share>,
    #[serde(deserialize_with = "or_default")]
    #[schemars(length(max = 16))]
    pub domains: Vec<Domain>,
    /// A job may begin only inside one of these. With no windows, it may begin at any time.
    #[serde(deserialize_with = "or_default")]
    #[schemars(length(max = 64))]
    pub windows: Vec<Window>,
    /// Whether a repair waits for a window.
    #[serde(skip_serializing_if = "Repairs::is_default")]
    pub repairs: Repairs,
    /// How the selected nodes are drained for a repair or a requested reboot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drain: Option<Drain>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Repairs {
    #[default]
    InWindows,
    Anytime,
}

impl Repairs {
    #[expect(clippy::trivially_copy_pass_by_ref, reason = "serde passes a reference")]
    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// Each value of the label is a domain. The nodes without the label make one more domain.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.maxSlots) || has(self.maxDomains)", "message": "a domain needs maxSlots, maxDomains or both"},
]))]
pub struct Domain {
    #[schemars(length(min = 1, max = 317))]
    pub label: String,
    /// The most nodes that may hold a slot at once, in each domain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_slots: Option<NonZeroU32>,
    /// The most domains that may have a slot holder at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_domains: Option<NonZeroU32>,
}

impl Domain {
    /// Which domain a node with these labels is in. An empty value counts as none.
    pub fn value_in<'a>(&self, labels: &'a Labels) -> Option<&'a str> {
        labels.get(&self.label).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// How statuses and reasons name the domain with this value.
    pub fn name(&self, value: Option<&str>) -> String {
        match value {
            Some(value) => format!("{}={value}", self.label),
            None => format!("no {}", self.label),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self.duration.matches('[1-9]')", "message": "duration must be above zero"},
]))]
pub struct Window {
    /// The days on which the window opens, such as Sat. The default is every day.
    #[serde(default, deserialize_with = "or_default")]
    pub days: Vec<String>,
    /// When the window opens, on the local clock, such as 22:00.
    #[schemars(extend("pattern" = "^([01]?[0-9]|2[0-3]):[0-5][0-9]$"))]
    pub start: String,
    /// Elapsed time, so a change of the clocks makes the window neither longer nor shorter.
    #[schemars(extend("maxLength" = 64))]
    pub duration: Period,
    /// An IANA name. The default is UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
}

/// How much of the Budget is in use. Each list names only the first few.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub observed_generation: i64,
    pub selected: usize,
    pub slots: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_slots: Option<usize>,
    /// The slots, and the nodes that are down or cordoned without one.
    pub unavailable: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_unavailable: Option<usize>,
    /// The slots, by Rollout.
    pub used_by: Vec<Use>,
    /// The nodes that are down or cordoned, and have no slot.
    pub unavailable_nodes: Vec<String>,
    /// The slots, by `label=value`.
    pub domains: Vec<Use>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window_opens: Option<Moment>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window_closes: Option<Moment>,
    pub conditions: Vec<Condition>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Use {
    pub name: String,
    pub slots: usize,
    pub nodes: Vec<String>,
}
