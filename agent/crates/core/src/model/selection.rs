//! The parts of a Rollout that choose and pace nodes. A standalone node ignores them.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

use super::document::or_default;
use super::period::Period;

pub type Labels = BTreeMap<String, String>;

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Selector {
    #[serde(deserialize_with = "labels_with_values", skip_serializing_if = "Labels::is_empty")]
    match_labels: Labels,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    match_expressions: Vec<Requirement>,
}

/// Refuses a label with no value, as an unset value in a template leaves it.
fn labels_with_values<'de, D: Deserializer<'de>>(from: D) -> Result<Labels, D::Error> {
    let labels: BTreeMap<String, Option<String>> = or_default(from)?;
    let with_value = |(key, value)| match value {
        Some(value) => Ok((key, value)),
        None => Err(de::Error::custom(format_args!(
            "the label `{key}` has no value, so Kubernetes would drop it and select more; \
             give it one, or \"\" for an empty one"
        ))),
    };
    labels.into_iter().map(with_value).collect()
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
    "message": "In and NotIn need values, and the other operators take none",
}]))]
struct Requirement {
    key: String,
    operator: SelectorOperator,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    values: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
enum SelectorOperator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl Selector {
    /// The label keys that this selector reads.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        let expression_keys = self.match_expressions.iter().map(|requirement| &requirement.key);
        self.match_labels.keys().chain(expression_keys).map(String::as_str)
    }

    /// Each label that a node must have, with the values that it may have. No values means any.
    pub fn required(&self) -> impl Iterator<Item = (&str, &[String])> {
        let labels =
            self.match_labels.iter().map(|(key, value)| (key, std::slice::from_ref(value)));
        let expressions = self.match_expressions.iter().filter(|requirement| {
            matches!(requirement.operator, SelectorOperator::In | SelectorOperator::Exists)
        });
        let expressions = expressions.map(|Requirement { key, values, .. }| (key, &**values));
        labels.chain(expressions).map(|(key, values)| (key.as_str(), values))
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        let meets = |Requirement { key, operator, values }: &Requirement| {
            let listed = labels.get(key).is_some_and(|value| values.contains(value));
            match operator {
                SelectorOperator::In => listed,
                SelectorOperator::NotIn => !listed,
                SelectorOperator::Exists => labels.contains_key(key),
                SelectorOperator::DoesNotExist => !labels.contains_key(key),
            }
        };
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(meets)
    }
}

/// A toleration, with the same fields as a pod's.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "has(self.key) && size(self.key) > 0 || self.operator == 'Exists'",
        "message": "a toleration with no key needs the operator Exists",
    },
    {
        "rule": "self.operator != 'Exists' || !has(self.value) || size(self.value) == 0",
        "message": "the operator Exists takes no value",
    },
]))]
pub struct Toleration {
    #[serde(deserialize_with = "or_default", skip_serializing_if = "String::is_empty")]
    pub key: String,
    #[serde(deserialize_with = "or_default")]
    pub operator: TolerationOperator,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "String::is_empty")]
    pub value: String,
    #[serde(deserialize_with = "or_default")]
    pub effect: Effect,
    #[serde(rename = "tolerationSeconds", skip_serializing_if = "Option::is_none")]
    pub seconds: Option<i64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum TolerationOperator {
    #[default]
    #[serde(alias = "")]
    Equal,
    Exists,
    Gt,
    Lt,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Effect {
    #[default]
    #[serde(rename = "")]
    Any,
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A number of the selected nodes. The default is one.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!(has(self.count) && has(self.percent))", "message": "give count or percent, not both"},
]))]
pub struct Share {
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    count: Option<u32>,
    /// A percentage of the selected nodes, rounded down, and at least one node.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100))]
    percent: Option<u32>,
}

impl std::str::FromStr for Share {
    type Err = &'static str;

    /// Parses `3` or `10%`.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let share = match text.strip_suffix('%') {
            Some(percent) => Self { count: None, percent: percent.parse().ok() },
            None => Self { count: text.parse().ok(), percent: None },
        };
        if share.is_given() && share.validation_error().is_none() {
            Ok(share)
        } else {
            Err("expected a number of nodes, or a percentage such as 10%")
        }
    }
}

impl Share {
    pub fn is_given(&self) -> bool {
        *self != Self::default()
    }

    /// Repeats the CRD's validation, for a file that no API server has seen.
    pub fn validation_error(&self) -> Option<&'static str> {
        match (self.count, self.percent) {
            (Some(_), Some(_)) => Some("give count or percent, not both"),
            (Some(0), _) => Some("count must be 1 or more"),
            (_, Some(0 | 101..)) => Some("percent must be from 1 to 100"),
            _ => None,
        }
    }

    /// How many nodes this is, out of `selected`. It is never zero.
    pub fn of(&self, selected: usize) -> usize {
        let nodes = match (self.count, self.percent) {
            (Some(count), _) => count as usize,
            (None, Some(percent)) => selected.saturating_mul(percent as usize) / 100,
            (None, None) => 1,
        };
        nodes.max(1)
    }
}

/// How a node is emptied before a job that needs it idle.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Drain {
    /// Pods to wait for rather than evict. Nothing is evicted until they have ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait_for: Option<Selector>,
    /// Pods to leave on the node. They are neither evicted nor waited for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skip: Option<Selector>,
    /// Go on without a pod that is still terminating this long after its grace period. The default
    /// is never for a Rollout, and 5m for a repair or a requested reboot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skip_wait_for_delete: Option<Period>,
    /// After this long the node is returned to service, and tried later. The default is to keep waiting.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Period>,
    /// How long after a timeout the node is tried again.
    pub retry_after: Period,
    /// Evict pods that no controller would start again.
    pub evict_unmanaged: bool,
    /// Evict pods that would lose the data in an emptyDir volume.
    pub evict_empty_dir: bool,
}

impl Drain {
    pub fn validation_error(&self) -> Option<&'static str> {
        // The API server drops a label that has no value, so a template easily leaves this empty.
        (self.skip == Some(Selector::default())).then_some(
            "skip is empty, so it would leave every pod on the node; give it a label, or remove it",
        )
    }
}

impl Default for Drain {
    fn default() -> Self {
        Self {
            wait_for: None,
            skip: None,
            skip_wait_for_delete: None,
            timeout: None,
            retry_after: Period::minutes(10),
            evict_unmanaged: false,
            evict_empty_dir: false,
        }
    }
}
