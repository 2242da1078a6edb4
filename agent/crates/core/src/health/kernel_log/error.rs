//! An error that the kernel has logged, and what it means for the node.

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::class::Impact;
use super::codes::{self, XID_RECOVERY_ACTION};
use super::report::Detail;
use super::rule::{Recovery, Rule};
use super::table;
use crate::health::settings::HealthSettings;
use crate::model::check::Check;
use crate::model::finding::Action;

/// What a record of the kernel log says.
#[derive(Debug, PartialEq)]
pub enum Message {
    Error(LoggedError),
    /// The device with this address or name works again.
    Recovered(Recovery, String),
    /// More about the firmware's report that an earlier record began.
    ReportDetail(Detail),
}

/// One kind of error on one device. It holds no text that a job could have chosen.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoggedError {
    pub device: Option<String>,
    /// What the log called the device, if `device` is now its address, or the part that a report by
    /// the firmware is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) subject: Option<String>,
    pub(super) kind: ErrorKind,
    /// The impact of this occurrence, where that depends on more than `kind`.
    pub(super) stated: Option<Impact>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ErrorCount {
    pub error: LoggedError,
    pub count: u64,
    /// The sequence number of the latest record of it.
    #[serde(default)]
    pub last_sequence: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ErrorKind {
    Xid(u32),
    Sxid(u32),
    /// Stored as the rule's name.
    #[serde(untagged)]
    Line(&'static Rule),
}

impl LoggedError {
    /// The impact before the config's overrides.
    pub(super) fn default_impact(&self) -> Impact {
        if let ErrorKind::Sxid(code) = self.kind
            && let Some(fixed) = codes::fixed_sxid_impact(code)
        {
            return fixed;
        }
        let (usual, _meaning) = self.kind.describe();
        self.stated.unwrap_or(usual)
    }

    pub(super) fn impact(&self, settings: &HealthSettings) -> Impact {
        let configured = match self.kind {
            ErrorKind::Xid(code) => settings.xid.get(&code.into()),
            ErrorKind::Sxid(code) => settings.sxid.get(&code.into()),
            ErrorKind::Line(_) => None,
        };
        match configured {
            Some(configured) => configured.apply_to(self.default_impact()),
            None => self.default_impact(),
        }
    }

    /// Whether this error is over once the log reports `recovery` of the device that it calls `name`.
    pub(super) fn is_ended_by(
        &self,
        recovery: Recovery,
        name: &str,
        settings: &HealthSettings,
    ) -> bool {
        if self.device.as_deref() != Some(name) && self.subject.as_deref() != Some(name) {
            return false;
        }
        match self.kind {
            ErrorKind::Line(rule) => rule.until == Some(recovery),
            ErrorKind::Xid(XID_RECOVERY_ACTION) => recovery == Recovery::NvidiaGpu,
            ErrorKind::Xid(_) | ErrorKind::Sxid(_) => {
                recovery == Recovery::NvidiaGpu && self.impact(settings).action == Action::ResetGpu
            }
        }
    }
}

impl ErrorKind {
    /// The usual impact of this kind of error, and what it means.
    pub fn describe(self) -> (Impact, &'static str) {
        match self {
            Self::Xid(code) => codes::xid(code),
            Self::Sxid(code) => codes::sxid(code),
            Self::Line(rule) => (rule.impact, rule.meaning),
        }
    }

    pub fn check(self) -> Check {
        match self {
            Self::Xid(_) => Check::GpuXid,
            Self::Sxid(_) => Check::GpuSxid,
            Self::Line(rule) => rule.check.clone(),
        }
    }

    pub fn code(self) -> Option<u32> {
        match self {
            Self::Xid(code) | Self::Sxid(code) => Some(code),
            Self::Line(_) => None,
        }
    }

    pub fn rule(self) -> Option<&'static Rule> {
        match self {
            Self::Xid(_) | Self::Sxid(_) => None,
            Self::Line(rule) => Some(rule),
        }
    }

    /// Whether the GPU's driver may have more to say after this error.
    pub fn calls_for_gpu_probe(self) -> bool {
        self.rule()
            .is_none_or(|rule| rule.name == table::OFF_THE_BUS || table::is_from_amdgpu(rule))
    }
}

impl Serialize for Rule {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name)
    }
}

impl<'de> Deserialize<'de> for &'static Rule {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        table::rules()
            .find(|rule| rule.name == name)
            .ok_or_else(|| D::Error::custom(format!("`{name}` is no known kind of error")))
    }
}
