//! Carries a node through a Rollout's stages, across restarts and reboots.
//!
//! The pure half: [`journal`] is the state, [`plan`] turns a Rollout into a job, [`lifecycle`]
//! decides the next move, [`transition`] makes it, and [`intake`] answers people's requests.
//! The [`engine`] runs them against the [`store`] and each [`step`].

mod coordinator;
pub mod engine;
pub mod history;
pub mod intake;
pub mod journal;
pub mod lifecycle;
pub mod plan;
mod queue;
#[cfg(test)]
mod simulation;
pub mod step;
pub mod store;
pub mod transition;
pub mod view;
pub mod waiting;

use serde::Deserialize;

pub use coordinator::{Coordinator, Standalone};

use crate::document::Period;

const REBOOT_COMMAND: [&str; 2] = ["systemctl", "reboot"];
const SERVICE_COMMAND: [&str; 2] = ["systemctl", "restart"];

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    pub enabled: bool,
    pub reboot_command: Argv,
    /// The names of the services are added to it.
    pub service_command: Argv,
    pub reboot_retry_after: Period,
    pub verify_timeout: Period,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            enabled: true,
            reboot_command: Argv(REBOOT_COMMAND.map(String::from).into()),
            service_command: Argv(SERVICE_COMMAND.map(String::from).into()),
            reboot_retry_after: Period::minutes(10),
            verify_timeout: Period::minutes(10),
        }
    }
}

/// A program and its arguments. No shell sees them.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct Argv(Vec<String>);

impl Argv {
    fn is_built_in(&self) -> bool {
        self.0 == REBOOT_COMMAND || self.0 == SERVICE_COMMAND
    }
}

impl TryFrom<Vec<String>> for Argv {
    type Error = &'static str;

    fn try_from(words: Vec<String>) -> Result<Self, Self::Error> {
        match words.first() {
            Some(program) if !program.is_empty() => Ok(Self(words)),
            _ => Err("a command is a list that starts with a program, such as [systemctl, reboot]"),
        }
    }
}
