//! Runs a site's own checks.

use nodekeeper_core::health::custom::{CustomCheck, Outcome};
use tokio::sync::Mutex;

use super::shared::SharedHealth;
use crate::host::{Host, probe_command};

pub struct CustomProbe {
    pub check: CustomCheck,
    /// Held while the command runs, since its own timer and a full pass can both start it.
    running: Mutex<()>,
}

impl CustomProbe {
    pub fn new(check: CustomCheck) -> Self {
        Self { check, running: Mutex::default() }
    }

    /// Runs the command, and stores its outcome in `health`.
    pub async fn run(&self, health: &SharedHealth, host: &Host) {
        let _running = self.running.lock().await;
        let check = &self.check;
        let outcome = match probe_command::run(host, &check.command, check.timeout.get()).await {
            Ok((exit_code, output)) => check.outcome(exit_code, &output),
            Err(cause) => Outcome::Unknown(cause),
        };
        health.update(|facts| {
            facts.custom.insert(check.name.to_string(), outcome);
        });
    }
}
