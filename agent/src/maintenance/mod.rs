//! Carries a node through a Rollout's stages, across restarts and reboots.
//!
//! The pure half: [`journal`] is the state, [`plan`] turns a Rollout into a job, [`lifecycle`]
//! decides the next move, [`transition`] makes it, and [`intake`] answers people's requests.
//! The [`engine`] runs them against the [`store`] and each [`step`].

mod coordinator;
pub mod engine;
#[cfg(test)]
mod fuzz;
pub mod history;
pub mod hold;
pub mod intake;
pub mod journal;
pub mod lifecycle;
pub mod petition;
pub mod plan;
mod queue;
#[cfg(test)]
mod simulation;
pub mod step;
pub mod store;
pub mod transition;
pub mod view;
pub mod waiting;

use serde::{Deserialize, Serialize};

pub use coordinator::Coordinator;

use crate::document::Period;
use crate::host::Argv;

const REBOOT_COMMAND: [&str; 2] = ["systemctl", "reboot"];
const SERVICE_COMMAND: [&str; 2] = ["systemctl", "restart"];

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    pub enabled: bool,
    pub reboot_command: Argv,
    /// The names of the services are added to it.
    pub service_command: Argv,
    pub reboot_retry_after: Period,
    pub verify_timeout: Period,
    pub drift_interval: Period,
    #[serde(deserialize_with = "crate::document::or_default")]
    pub sources: crate::fetch::Settings,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            enabled: true,
            reboot_command: Argv::of(&REBOOT_COMMAND),
            service_command: Argv::of(&SERVICE_COMMAND),
            reboot_retry_after: Period::minutes(10),
            verify_timeout: Period::minutes(10),
            drift_interval: Period::minutes(60),
            sources: crate::fetch::Settings::default(),
        }
    }
}

impl Settings {
    fn is_built_in(command: &Argv) -> bool {
        command.words() == REBOOT_COMMAND || command.words() == SERVICE_COMMAND
    }
}
