//! Takes the values of a package's `secretEnv` to its step.
//!
//! They travel in the supervisor's environment, which only its own user can read. Orders are on disk,
//! and any user can list a process's arguments.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use nodekeeper_core::job::mask::{MaskError, Masker};
use nodekeeper_core::text;

/// Under its own name, a variable such as `PATH` would act on `systemd-run` and the supervisor.
const PREFIX: &str = "NODEKEEPER_SECRET_";
/// Lists the variables of a step that are secrets.
const NAMES: &str = "NODEKEEPER_SECRETS";

/// Values by the name of their variable. This has no `Debug` or `Serialize`, so none can be logged
/// or stored.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Secrets(BTreeMap<String, OsString>);

impl Secrets {
    pub fn insert(&mut self, variable: &str, value: OsString) {
        self.0.insert(variable.to_owned(), value);
    }

    pub(super) fn give_to_supervisor(&self, supervisor: &mut Command) {
        supervisor.envs(self.0.iter().map(|(name, value)| (format!("{PREFIX}{name}"), value)));
    }

    /// What the daemon gave this supervisor.
    pub(super) fn received() -> Self {
        let secret = |(name, value): (OsString, _)| {
            Some((name.to_str()?.strip_prefix(PREFIX)?.to_owned(), value))
        };
        Self(env::vars_os().filter_map(secret).collect())
    }

    pub(super) fn give_to_program(&self, program: &mut Command) {
        for (name, value) in &self.0 {
            program.env_remove(format!("{PREFIX}{name}")).env(name, value);
        }
        program.env(NAMES, text::join(self.0.keys(), " "));
    }

    pub(super) fn masker(&self) -> Result<Masker, MaskError> {
        Masker::new(self.0.values().map(|value| value.as_bytes()))
    }
}

/// Whether this process, which a step runs, has `variable` from its package's `secretEnv`.
pub fn is_secret(variable: &str) -> bool {
    env::var(NAMES).is_ok_and(|names| names.split_whitespace().any(|name| name == variable))
}
