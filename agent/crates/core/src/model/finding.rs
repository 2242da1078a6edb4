//! What a check found, what makes two findings the same fault, and the verdict that follows.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::check::Check;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, JsonSchema)]
pub struct Finding {
    #[schemars(with = "String")]
    pub check: Check,
    /// A PCI address where the device has one, since names change between boots.
    pub device: Option<String>,
    /// The number of an Xid or an SXid.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<u32>,
    pub severity: Severity,
    pub action: Action,
    pub message: String,
    /// The agent had no permission to read what the check needs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub denied: bool,
}

/// Identifies a fault. It stays the same while the fault's severity and message change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct FaultKey<'a> {
    pub check: &'a Check,
    pub device: Option<&'a str>,
    /// One check covers every Xid, so the number tells them apart.
    pub code: Option<u32>,
}

impl Finding {
    pub fn new(
        check: Check,
        severity: Severity,
        action: Action,
        message: impl Into<String>,
    ) -> Self {
        Self {
            check,
            device: None,
            code: None,
            severity,
            action,
            message: message.into(),
            denied: false,
        }
    }

    pub fn fatal(check: Check, action: Action, message: impl Into<String>) -> Self {
        Self::new(check, Severity::Fatal, action, message)
    }

    pub fn warning(check: Check, action: Action, message: impl Into<String>) -> Self {
        Self::new(check, Severity::Warning, action, message)
    }

    pub fn unknown(check: Check, message: impl Into<String>) -> Self {
        Self::new(check, Severity::Unknown, Action::None, message)
    }

    pub fn info(check: Check, message: impl Into<String>) -> Self {
        Self::new(check, Severity::Info, Action::None, message)
    }

    /// The same finding, about `device`.
    pub fn on(self, device: impl fmt::Display) -> Self {
        Self { device: Some(device.to_string()), ..self }
    }

    pub fn key(&self) -> FaultKey<'_> {
        FaultKey { check: &self.check, device: self.device.as_deref(), code: self.code }
    }

    pub fn is_same_fault(&self, other: &Self) -> bool {
        self.key() == other.key()
    }

    /// Whether one of `findings` is the same fault.
    pub fn is_among(&self, findings: &[Self]) -> bool {
        findings.iter().any(|finding| finding.is_same_fault(self))
    }

    /// The parts whose change is worth a write to the cluster. A count or a temperature in the
    /// message is not.
    pub fn identity(&self) -> (&Check, Option<&str>, Severity) {
        (&self.check, self.device.as_deref(), self.severity)
    }

    /// The check and its device, such as `gpu.ecc on 0000:1a:00.0`.
    pub fn subject(&self) -> String {
        match &self.device {
            Some(device) => format!("{} on {device}", self.check),
            None => self.check.to_string(),
        }
    }
}

/// Fills in `code` where it is absent, so that a fault has one key however it was stored. Older
/// agents did not write it, and an older CRD prunes it from a NodeState.
impl<'de> Deserialize<'de> for Finding {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Stored {
            check: Check,
            device: Option<String>,
            code: Option<u32>,
            severity: Severity,
            action: Action,
            message: String,
            #[serde(default)]
            denied: bool,
        }

        let Stored { check, device, code, severity, action, message, denied } =
            Stored::deserialize(deserializer)?;
        let code = code.or_else(|| code_in_message(&check, &message));
        Ok(Self { check, device, code, severity, action, message, denied })
    }
}

/// The number in `Xid 79: the GPU has fallen off the bus`. That prefix is a stored format.
fn code_in_message(check: &Check, message: &str) -> Option<u32> {
    let prefix = match check {
        Check::GpuXid => "Xid ",
        Check::GpuSxid => "SXid ",
        _ => return None,
    };
    let (code, _meaning) = message.strip_prefix(prefix)?.split_once(':')?;
    code.parse().ok()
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

    /// Whether a finding of this severity keeps the verdict from being `ready`.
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

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// A finding as agents wrote it before it had a `code`.
    fn without_code(check: &str, message: &str) -> Value {
        json!({
            "check": check,
            "device": "0000:1a:00.0",
            "severity": "fatal",
            "action": "reboot",
            "message": message,
        })
    }

    fn read(stored: Value) -> Finding {
        serde_json::from_value(stored).unwrap()
    }

    #[test]
    fn a_finding_stored_without_its_code_equals_one_stored_with_it() {
        for (check, message, code) in [
            ("gpu.xid", "Xid 79: the GPU has fallen off the bus (2 times)", 79),
            ("gpu.sxid", "SXid 12020: an NVSwitch error", 12020),
        ] {
            let old = without_code(check, message);
            let mut new = old.clone();
            new["code"] = code.into();
            assert_eq!(read(old.clone()), read(new.clone()));
            assert_eq!(json!(read(old)), new);
        }
    }

    #[test]
    fn other_findings_have_no_code_whatever_their_message_says() {
        for check in ["gpu.ecc", "custom.xid", "selftest.xid"] {
            let stored = without_code(check, "Xid 79: quoted");
            assert_eq!(json!(read(stored.clone())), stored);
        }
    }

    #[test]
    fn a_fault_is_its_check_device_and_code() {
        let xid = |message| read(without_code("gpu.xid", message));
        let fault = xid("Xid 48: an uncorrectable ECC error");
        let repeated = Finding { severity: Severity::Unknown, ..xid("Xid 48: reworded (3 times)") };
        assert!(fault.is_same_fault(&repeated));
        assert!(!fault.is_same_fault(&xid("Xid 79: the GPU has fallen off the bus")));
        assert!(!fault.is_same_fault(&fault.clone().on("0000:1b:00.0")));
    }
}
