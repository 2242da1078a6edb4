//! A `FleetCommand`: one `agent fleet` command that changes something or asks a node, and who ran it.
//!
//! It is both the request to the controller and the record. An [`Action`] holds only names, flags and
//! times, so the right to create one is no right to run code.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::author::Author;
use super::host_list::MAX_HOSTS;
use super::names::Name;
use super::node_call::NodeAction;
use crate::text::first_few;

/// In characters. A reason is stored in the journal and in cluster objects, which must stay small.
pub const LONGEST_REASON: usize = 256;
pub const LONGEST_TIMEOUT_SECONDS: u32 = 600;
/// How many nodes a message names before it counts the rest.
pub const NODES_NAMED: usize = 5;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    /// The user who created this object. An admission policy refuses any other name.
    #[schemars(length(max = 512))]
    pub by: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = LONGEST_REASON))]
    pub reason: Option<String>,
    pub action: Action,
    /// How long the controller has to take the command, and then each node to answer.
    #[schemars(range(min = 1, max = LONGEST_TIMEOUT_SECONDS))]
    pub timeout_seconds: u32,
    /// The client carries the command out with its user's own rights, and this is only the record.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub by_client: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    Pause {
        rollout: Name,
    },
    Resume {
        rollout: Name,
    },
    Promote {
        rollout: Name,
        force: bool,
    },
    /// Without `to` it returns to the last revision that was promoted and not withdrawn.
    Rollback {
        rollout: Name,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        to: Option<u64>,
    },
    /// Each name is a node's, or else a Rollout's.
    Retry {
        names: Nodes,
    },
    Abandon {
        nodes: Nodes,
    },
    SetAside {
        nodes: Nodes,
    },
    ReturnToService {
        nodes: Nodes,
    },
    /// Without `nodes` it is on the whole fleet. Without `until` the hold ends.
    Hold {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        nodes: Option<Nodes>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        #[schemars(with = "Option<super::time::Moment>")]
        until: Option<Timestamp>,
    },
    Quarantine {
        nodes: Nodes,
    },
    Release {
        nodes: Nodes,
        force: bool,
    },
    SelfTest {
        nodes: Nodes,
        cancel: bool,
    },
    /// Has the agent of each node run one of its own commands.
    Call {
        nodes: Nodes,
        action: NodeAction,
    },
    /// Only ever a record. The controller refuses it.
    Uninstall {
        prepare: bool,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(description = "")]
pub struct Nodes(#[schemars(length(min = 1, max = MAX_HOSTS))] pub Vec<Name>);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    pub phase: Phase,
    /// What the command printed.
    #[serde(default)]
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// Written before anything is done, so that no other controller does it again.
    Started,
    Done,
    Failed,
}

impl Spec {
    pub fn author(&self) -> Author {
        Author { by: self.by.clone(), note: self.reason.clone() }
    }
}

impl Nodes {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.iter().map(|name| &**name)
    }
}

impl std::fmt::Display for Nodes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&first_few(self.iter(), NODES_NAMED))
    }
}

impl Action {
    /// The nodes or the Rollout that the command names.
    pub fn subjects(&self) -> &[Name] {
        match self {
            Self::Pause { rollout }
            | Self::Resume { rollout }
            | Self::Promote { rollout, .. }
            | Self::Rollback { rollout, .. } => std::slice::from_ref(rollout),
            Self::Retry { names: nodes }
            | Self::Abandon { nodes }
            | Self::SetAside { nodes }
            | Self::ReturnToService { nodes }
            | Self::Hold { nodes: Some(nodes), .. }
            | Self::Quarantine { nodes }
            | Self::Release { nodes, .. }
            | Self::SelfTest { nodes, .. }
            | Self::Call { nodes, .. } => &nodes.0,
            Self::Hold { nodes: None, .. } | Self::Uninstall { .. } => &[],
        }
    }

    /// The command's name and flags, as they follow `agent fleet`.
    pub fn words(&self) -> String {
        let with = |name: &str, flag: &str, is_set: bool| {
            if is_set { format!("{name} {flag}") } else { name.to_owned() }
        };
        match self {
            Self::Pause { .. } => "pause".into(),
            Self::Resume { .. } => "resume".into(),
            Self::Promote { force, .. } => with("promote", "--force", *force),
            Self::Rollback { to: None, .. } => "rollback".into(),
            Self::Rollback { to: Some(number), .. } => format!("rollback --to {number}"),
            Self::Retry { .. } => "retry".into(),
            Self::Abandon { .. } => "abandon".into(),
            Self::SetAside { .. } => "set-aside".into(),
            Self::ReturnToService { .. } => "return-to-service".into(),
            Self::Hold { nodes, until } => {
                let end = until.map_or("--release".into(), |until| format!("--until {until:.0}"));
                with(&format!("hold {end}"), "--all", nodes.is_none())
            }
            Self::Quarantine { .. } => "quarantine".into(),
            Self::Release { force, .. } => with("release", "--force", *force),
            Self::SelfTest { cancel, .. } => with("selftest", "--cancel", *cancel),
            Self::Call { action, .. } => action.words(),
            Self::Uninstall { prepare } => with("uninstall", "--prepare", *prepare),
        }
    }

    pub fn only_reads(&self) -> bool {
        matches!(self, Self::Call { action, .. } if action.only_reads())
    }
}
