//! What each logged error means for the node. The Xid classes follow NVIDIA's Xid catalog.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::{Error, Kind};
use crate::model::finding::{Action, Severity};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Class {
    /// The job's own fault. The node stays ready.
    App,
    Info,
    Warning,
    Fatal,
}

impl Class {
    pub fn severity(self) -> Severity {
        match self {
            Self::App | Self::Info => Severity::Info,
            Self::Warning => Severity::Warning,
            Self::Fatal => Severity::Fatal,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Judgement {
    pub class: Class,
    pub action: Action,
}

const APP: Judgement = Judgement { class: Class::App, action: Action::RestartApp };
const INFO: Judgement = Judgement { class: Class::Info, action: Action::None };
pub const WARN: Judgement = Judgement { class: Class::Warning, action: Action::None };
/// Take no new work, and let the jobs end.
pub const DRAIN: Judgement = Judgement { class: Class::Fatal, action: Action::None };
pub const RESET: Judgement = Judgement { class: Class::Fatal, action: Action::ResetGpu };
pub const REBOOT: Judgement = Judgement { class: Class::Fatal, action: Action::Reboot };
const INSPECT: Judgement = Judgement { class: Class::Fatal, action: Action::Inspect };

/// Any other code is a warning.
const XIDS: &[(&[u32], Judgement, &str)] = &[
    (&[8], APP, "a job's channel timed out"),
    (&[11, 25, 32], APP, "a job sent a bad command stream"),
    (&[13, 69], APP, "a job raised a graphics engine exception"),
    (&[31], APP, "a job made a bad memory access"),
    (&[39, 40, 41, 70, 71, 72, 75, 76, 77, 85], APP, "a copy engine error"),
    (&[126, 127, 128, 129, 130, 131, 132, 133, 134, 135], APP, "a copy engine error"),
    (&[43], APP, "a job's channel was stopped after a fault"),
    (&[60, 68, 83, 84, 88, 89, 96, 97, 98], APP, "a video decoder error"),
    (&[80], APP, "corrupt data reached the GPU"),
    (&[82, 86, 99, 100, 101, 102, 103, 104, 105, 139], APP, "an image engine error"),
    (&[94], APP, "a memory error, contained to one job"),
    (&[137], APP, "a job made a forbidden NVLink access"),
    (&[45], INFO, "a job's channel was torn down"),
    (&[93], INFO, "the infoROM has reached its wear limit"),
    (&[106, 107], INFO, "a test message"),
    (&[141, 152, 153, 174], INFO, "a harmless driver event"),
    (&[162, 164], INFO, "a power smoothing notice"),
    (&[37, 38, 44, 66, 67], WARN, "a driver or firmware error"),
    (&[63, 160], WARN, "bad memory was marked for repair"),
    (&[92], WARN, "many corrected ECC errors"),
    (&[109], WARN, "a context switch timed out"),
    (&[121], WARN, "an error on the link to the CPU"),
    (&[171, 172], WARN, "details of an uncorrectable ECC error"),
    (&[144, 145, 146, 147, 148, 149, 150], WARN, "an NVLink error"),
    (&[154], WARN, "the driver asks for a recovery action"),
    (&[46, 158], RESET, "the GPU timed out"),
    (&[48], RESET, "an uncorrectable ECC error"),
    (&[62, 169], RESET, "one of the GPU's processors has halted"),
    (&[64], RESET, "a memory repair could not be recorded"),
    (&[74, 155], RESET, "an NVLink error"),
    (&[95, 140], RESET, "a memory error that was not contained"),
    (&[110], RESET, "a security fault"),
    (&[119, 120], RESET, "the GPU's firmware has failed or timed out"),
    (&[136], RESET, "a link failed to train"),
    (&[143], RESET, "the GPU failed to initialise"),
    (&[156], RESET, "a part of the GPU was retired"),
    (&[167], RESET, "a fatal PCIe timeout"),
    (&[79], REBOOT, "the GPU has fallen off the bus"),
    (&[151], REBOOT, "a key rotation failed"),
    (&[54], INSPECT, "auxiliary power is not connected"),
];

/// Fatal whatever the line says. For any other code, the line's own word decides.
const FATAL_SXIDS: &[RangeInclusive<u32>] =
    &[12020..=12020, 22003..=22003, 22011..=22011, 23001..=23017];

impl Error {
    pub fn judgement(&self) -> Judgement {
        self.stated.filter(|_| !self.is_always_fatal()).unwrap_or(self.row().0)
    }

    pub fn meaning(&self) -> &'static str {
        self.row().1
    }

    fn is_always_fatal(&self) -> bool {
        matches!(self.kind, Kind::Sxid(code) if FATAL_SXIDS.iter().any(|it| it.contains(&code)))
    }

    fn row(&self) -> (Judgement, &'static str) {
        let look = Judgement { action: Action::Inspect, ..WARN };
        match self.kind {
            Kind::Xid(code) => {
                let row = XIDS.iter().find(|(codes, ..)| codes.contains(&code));
                row.map_or((WARN, "see NVIDIA's Xid catalog"), |(_, judgement, meaning)| {
                    (*judgement, meaning)
                })
            }
            Kind::Sxid(_) => {
                (if self.is_always_fatal() { REBOOT } else { WARN }, "an NVSwitch error")
            }
            Kind::OffTheBus => (REBOOT, "the GPU has fallen off the bus"),
            Kind::InitFailed => (REBOOT, "the driver could not start the GPU"),
            Kind::NvlinkDetect => (WARN, "the driver could not detect the NVLinks"),
            Kind::NicHealth => (REBOOT, "the adapter reports a fatal error"),
            Kind::NicCommandTimeout => (REBOOT, "the adapter's firmware did not answer a command"),
            Kind::NicWarning => (look, "the adapter reports a health issue"),
            Kind::NicPower => (look, "the PCIe slot gives the adapter too little power"),
            Kind::NicCable => (look, "a cable error"),
            Kind::NicTransmitTimeout => (WARN, "a transmit queue timed out"),
            Kind::EfaAdminQueue => (REBOOT, "the EFA device has stopped answering"),
        }
    }
}

pub type Overrides = BTreeMap<Code, Override>;

/// A map's key, which JSON can only write as text.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Code(u32);

impl From<u32> for Code {
    fn from(number: u32) -> Self {
        Self(number)
    }
}

impl From<Code> for String {
    fn from(code: Code) -> Self {
        code.0.to_string()
    }
}

impl TryFrom<String> for Code {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse().map(Self).map_err(|_| format!("`{text}` is not a code's number"))
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Override {
    class: Option<Class>,
    action: Option<Action>,
}

impl Override {
    /// A new class with no action gets the usual action of that class.
    pub fn over(self, usual: Judgement) -> Judgement {
        let base = match self.class.filter(|class| *class != usual.class) {
            None => usual,
            Some(Class::App) => APP,
            Some(Class::Info) => INFO,
            Some(Class::Warning) => WARN,
            Some(Class::Fatal) => INSPECT,
        };
        Judgement { action: self.action.unwrap_or(base.action), ..base }
    }
}
