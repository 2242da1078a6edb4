//! What a check found, and the verdict that follows.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub check: String,
    /// A PCI address where the device has one, since names change between boots.
    pub device: Option<String>,
    pub severity: Severity,
    pub action: Action,
    pub message: String,
}

impl Finding {
    pub fn new(
        check: &str,
        severity: Severity,
        action: Action,
        message: impl Into<String>,
    ) -> Self {
        Self { check: check.to_owned(), device: None, severity, action, message: message.into() }
    }

    pub fn fatal(check: &str, action: Action, message: impl Into<String>) -> Self {
        Self::new(check, Severity::Fatal, action, message)
    }

    pub fn warning(check: &str, action: Action, message: impl Into<String>) -> Self {
        Self::new(check, Severity::Warning, action, message)
    }

    /// What stays the same while only the numbers in its message change.
    pub fn identity(&self) -> (&str, Option<&str>, Severity) {
        (&self.check, self.device.as_deref(), self.severity)
    }

    /// One check covers every Xid, and its messages start with the code.
    pub fn is_same_fault(&self, other: &Self) -> bool {
        (&self.check, &self.device) == (&other.check, &other.device)
            && (!self.check.ends_with("xid")
                || self.message.split(':').next() == other.message.split(':').next())
    }

    /// `gpu.ecc on 0000:1a:00.0`.
    pub fn subject(&self) -> String {
        self.device
            .as_ref()
            .map_or_else(|| self.check.clone(), |it| format!("{} on {it}", self.check))
    }

    pub fn unknown(check: &str, message: impl Into<String>) -> Self {
        Self::new(check, Severity::Unknown, Action::None, message)
    }

    pub fn info(check: &str, message: impl Into<String>) -> Self {
        Self::new(check, Severity::Info, Action::None, message)
    }

    pub fn on(self, device: impl fmt::Display) -> Self {
        Self { device: Some(device.to_string()), ..self }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.device {
            Some(device) => write!(f, "{device}: {}", self.message),
            None => f.write_str(&self.message),
        }
    }
}

/// Ordered worst first.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Fatal,
    Unknown,
    Warning,
    Info,
}

impl Severity {
    pub const ALL: [Self; 4] = [Self::Fatal, Self::Unknown, Self::Warning, Self::Info];

    pub fn withholds_ready(self) -> bool {
        self <= Self::Unknown
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    None,
    RestartApp,
    ResetGpu,
    Reboot,
    Inspect,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Ready,
    NotReady,
    Unknown,
}

impl Verdict {
    pub const ALL: [Self; 3] = [Self::Ready, Self::NotReady, Self::Unknown];

    pub fn of(findings: &[Finding]) -> Self {
        match findings.iter().map(|finding| finding.severity).min() {
            Some(Severity::Fatal) => Self::NotReady,
            Some(Severity::Unknown) => Self::Unknown,
            Some(Severity::Warning | Severity::Info) | None => Self::Ready,
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
