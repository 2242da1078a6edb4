//! How a Rollout is split into canaries, batches and compartments.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::document::or_default;
use super::names::Name;
use super::period::Period;
use super::selection::{Selector, Share};

pub const MAX_COMPARTMENTS: usize = 32;

/// Nodes go in batches, and each batch ends before the next begins. No batch exceeds the budget.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!has(self.delta) || self.type == 'linear'", "message": "only a linear strategy takes delta"},
    {"rule": "!has(self.growthFactor) || self.type == 'exponential'", "message": "only an exponential strategy takes growthFactor"},
]))]
pub struct Strategy {
    #[serde(rename = "type")]
    growth: Growth,
    #[serde(default = "one")]
    pub initial_batch: NonZeroU32,
    /// What a linear strategy adds to each batch. The default is 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    delta: Option<NonZeroU32>,
    /// What an exponential strategy multiplies each batch by. The default is 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 2))]
    growth_factor: Option<NonZeroU32>,
    /// The pause after each batch. Until it ends, a new hardware fault on a finished node is a failure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub soak: Option<Period>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Growth {
    Fixed,
    Linear,
    Exponential,
}

const fn one() -> NonZeroU32 {
    NonZeroU32::MIN
}

impl Strategy {
    /// Batches of one size, with no soak.
    pub fn fixed(size: NonZeroU32) -> Self {
        Self {
            growth: Growth::Fixed,
            initial_batch: size,
            delta: None,
            growth_factor: None,
            soak: None,
        }
    }

    /// The size of the batch that follows one of `last` nodes. After a failure it shrinks.
    pub fn next_size(&self, last: u32, had_failure: bool) -> u32 {
        let delta = self.delta.map_or(1, NonZeroU32::get);
        let factor = self.growth_factor.unwrap_or(one().saturating_add(1));
        let size = match (self.growth, had_failure) {
            (Growth::Fixed, _) => self.initial_batch.get(),
            (Growth::Linear, false) => last.saturating_add(delta),
            (Growth::Linear, true) => last.saturating_sub(delta),
            (Growth::Exponential, false) => last.saturating_mul(factor.get()),
            (Growth::Exponential, true) => last / factor,
        };
        size.max(1)
    }

    /// Repeats the API server's validation, which a Rollout from a file has not been through.
    pub fn validation_error(&self) -> Option<&'static str> {
        match (self.growth, self.delta, self.growth_factor) {
            (Growth::Fixed | Growth::Exponential, Some(_), _) => {
                Some("only a linear strategy takes delta")
            }
            (Growth::Fixed | Growth::Linear, _, Some(_)) => {
                Some("only an exponential strategy takes growthFactor")
            }
            (_, _, Some(NonZeroU32::MIN)) => Some("growthFactor must be 2 or more"),
            _ => None,
        }
    }
}

/// A part of a Rollout's nodes that goes at its own pace. A node is in the first that selects it.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Compartment {
    pub name: Name,
    #[serde(deserialize_with = "or_default")]
    pub node_selector: Selector,
    #[serde(default, deserialize_with = "or_default")]
    pub budget: Share,
    /// The default is the Rollout's strategy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub strategy: Option<Strategy>,
}

/// Healthy nodes that go first. The rest wait for `agent fleet promote`, after each edit of the packages.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Canary {
    /// The default is every healthy node that `nodeSelector` selects, or 1 without a selector.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    count: Option<NonZeroU32>,
    /// Which of the Rollout's nodes may be canaries.
    #[serde(default, deserialize_with = "or_default")]
    pub node_selector: Selector,
}

impl Canary {
    /// How many nodes may be canaries.
    pub fn most(&self) -> NonZeroU32 {
        let has_selector = self.node_selector != Selector::default();
        self.count.unwrap_or(if has_selector { NonZeroU32::MAX } else { one() })
    }

    /// How many must have finished before a promotion.
    pub fn needed(&self) -> usize {
        self.count.map_or(1, |count| count.get() as usize)
    }
}
