//! The `maintenance` section of the config.

use serde::{Deserialize, Serialize};

use crate::model::argv::Argv;
use crate::model::document;
use crate::model::period::Period;
use crate::model::sources::SourceSettings;

const REBOOT_COMMAND: [&str; 2] = ["systemctl", "reboot"];
const SERVICE_COMMAND: [&str; 2] = ["systemctl", "restart"];

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct MaintenanceSettings {
    pub enabled: bool,
    pub reboot_command: Argv,
    /// The names of the services are appended to this command.
    pub service_command: Argv,
    pub reboot_retry_after: Period,
    pub verify_timeout: Period,
    pub drift_interval: Period,
    #[serde(deserialize_with = "document::or_default")]
    pub sources: SourceSettings,
}

impl Default for MaintenanceSettings {
    fn default() -> Self {
        Self {
            enabled: true,
            reboot_command: Argv::of(&REBOOT_COMMAND),
            service_command: Argv::of(&SERVICE_COMMAND),
            reboot_retry_after: Period::minutes(10),
            verify_timeout: Period::minutes(10),
            drift_interval: Period::minutes(60),
            sources: SourceSettings::default(),
        }
    }
}

impl MaintenanceSettings {
    /// Whether `command` is a default, which acts on the real host.
    pub fn is_built_in(command: &Argv) -> bool {
        command.words() == REBOOT_COMMAND || command.words() == SERVICE_COMMAND
    }
}
