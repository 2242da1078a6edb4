//! A call to a node's agent through the API server, and its answer.
//!
//! The caller creates an empty answer object, and names it in the node's NodeState. The agent claims it
//! by compare-and-swap before it acts, so a call runs at most once, whatever restarts. The caller
//! withdraws a call by deleting the answer, so one that it has given up on never runs later.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::author::Author;
use super::names::Name;
use super::time::Moment;

/// The most output in one answer. In base64 that is 1 MiB, of the 1.5 MiB that etcd stores.
pub const MAX_OUTPUT: usize = 768 * 1024;
/// The most nodes in one call that reads, since each answer stays in etcd for a while.
const MAX_NODES_READ: usize = 32;
/// The most that an answer keeps of the command's standard error.
pub const MAX_MESSAGE: usize = 2048;

/// The calls that wait for a node, by the name of their answer.
pub type Calls = BTreeMap<String, Call>;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Call {
    /// A `NodeAction`, as JSON. An agent that does not know it can still read the rest of its NodeState.
    pub action: String,
    #[serde(flatten)]
    pub author: Author,
    /// The `resourceVersion` of the answer while it is unclaimed.
    pub unclaimed: String,
    /// The agent does not start on the call after this, even if its caller has died.
    pub expires: Moment,
}

/// One of the agent's own commands, with its flags.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum NodeAction {
    Logs {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        package: Option<Name>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        stage: Option<Name>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        step: Option<u32>,
        json: bool,
    },
    History {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        name: Option<Name>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        last: Option<u32>,
        json: bool,
    },
    Report {
        anonymous: bool,
    },
    Reboot {
        cancel: bool,
    },
    Accept {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        #[schemars(length(max = 253))]
        device: Option<String>,
    },
    Abort {},
}

/// The status of a `NodeAnswer` or a `StepOutput`. It is absent until the agent has claimed the call.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Answer {
    pub started: bool,
    /// Absent while the command runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub succeeded: Option<bool>,
    /// The command's standard output, in base64.
    #[schemars(length(max = MAX_OUTPUT / 3 * 4))]
    pub output: String,
    /// The start of the output is left out.
    pub truncated: bool,
    /// Its warnings, or why it failed.
    #[schemars(length(max = MAX_MESSAGE))]
    pub message: String,
}

/// The name of a node's answer to a command. The admission policy reads the node from it, so `command`
/// may have no dot.
pub fn answer_name(command: &str, node: &str) -> String {
    format!("{}.{node}", command.replace('.', "-"))
}

impl NodeAction {
    /// Refuses a call to more nodes than there is room for the answers of.
    pub fn check_count(&self, nodes: usize) -> Result<(), String> {
        if self.only_reads() && nodes > MAX_NODES_READ {
            return Err(format!("that is {nodes} nodes; ask at most {MAX_NODES_READ} at once"));
        }
        Ok(())
    }

    pub fn only_reads(&self) -> bool {
        matches!(self, Self::Logs { .. } | Self::History { .. } | Self::Report { .. })
    }

    /// Whether the answer holds what steps have printed, which takes a right of its own to read.
    pub fn shows_step_output(&self) -> bool {
        matches!(self, Self::Logs { .. })
    }

    /// What to do about output that is too large. `None` for text, of which the end is kept.
    pub fn advice_if_too_large(&self) -> Option<&'static str> {
        match self {
            Self::Logs { json: true, .. } => Some("ask for one step, with --step"),
            Self::History { json: true, .. } => Some("ask for fewer events, with --last"),
            Self::Report { .. } => Some("run `agent report` on the node"),
            _ => None,
        }
    }

    /// The command's name, and the flags that matter to an audit.
    pub fn words(&self) -> String {
        match self {
            Self::Logs { .. } => "logs".into(),
            Self::History { .. } => "history".into(),
            Self::Report { .. } => "report".into(),
            Self::Reboot { cancel: false } => "reboot".into(),
            Self::Reboot { cancel: true } => "reboot --cancel".into(),
            Self::Accept { device: None } => "accept".into(),
            Self::Accept { device: Some(device) } => format!("accept --device {device}"),
            Self::Abort {} => "abort".into(),
        }
    }

    /// The arguments of `agent` that do this on the node. A caller's text is either joined to its flag
    /// or follows `--`, so it can never be read as a flag.
    pub fn arguments(&self, reason: Option<&str>) -> Vec<String> {
        let flag = |name: &str, is_set: bool| is_set.then(|| format!("--{name}"));
        let as_json = |json: &bool| flag("output=json", *json);
        let reason = reason.map(|reason| format!("--reason={reason}"));
        let (command, flags, operand) = match self {
            Self::Logs { package, stage, step, json } => {
                let stage = stage.as_ref().map(|stage| format!("--stage={stage}"));
                let step = step.map(|step| format!("--step={step}"));
                ("logs", vec![stage, step, as_json(json)], package.as_deref())
            }
            Self::History { name, last, json } => {
                let last = last.map(|last| format!("--last={last}"));
                ("history", vec![last, as_json(json)], name.as_deref())
            }
            Self::Report { anonymous } => {
                ("report", vec![flag("anonymous", *anonymous)], Some("-"))
            }
            Self::Reboot { cancel } => ("reboot", vec![flag("cancel", *cancel), reason], None),
            Self::Accept { device } => ("accept", vec![reason], device.as_deref()),
            Self::Abort {} => ("abort", vec![reason], None),
        };
        let operand = operand.into_iter().flat_map(|operand| ["--".into(), operand.to_owned()]);
        [command.to_owned()].into_iter().chain(flags.into_iter().flatten()).chain(operand).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_callers_text_is_never_a_flag() {
        let accept = NodeAction::Accept { device: Some("--config=/tmp/x".into()) };
        assert_eq!(
            accept.arguments(Some("--help")),
            ["accept", "--reason=--help", "--", "--config=/tmp/x"]
        );
    }
}
