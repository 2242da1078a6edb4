//! Each way in which a run can break a promise.

use crate::event::HostName;
use crate::power_cycles::PowerViolation;
use crate::revisions::RevisionViolation;
use crate::self_tests::SelfTestViolation;

#[derive(Debug, thiserror::Error)]
pub enum Violation {
    #[error("{hosts:?} are out of service at once, and {limit} allows {most}")]
    BudgetBroken { hosts: Vec<HostName>, limit: &'static str, most: u8 },
    #[error("{0} is being changed without a slot")]
    NoSlot(HostName),
    #[error("{0} has lost its slot in the middle of its job, and nothing allowed that")]
    SlotTaken(HostName),
    #[error("{0} reboots or is tested though it is not cordoned and empty")]
    NotDrained(HostName),
    #[error("{0} repeats a reboot that had worked")]
    RebootRepeated(HostName),
    #[error("{0} has lost its journal in the middle of a job, and starts over unasked")]
    StartedOver(HostName),
    #[error("{0} flashes again after a kill, and no operator has asked for that")]
    FlashRepeated(HostName),
    #[error("{0} runs an outdated document under a new slot")]
    OutdatedDocument(HostName),
    #[error("{0} is uncordoned before it is verified")]
    UncordonedUnverified(HostName),
    #[error("the cordon that someone else put on {0} is lifted")]
    OthersCordonLifted(HostName),
    #[error("{0} is changed or uncordoned while the GPU operator upgrades its driver")]
    UpgradeDisturbed(HostName),
    #[error("{0} takes a slot for a Rollout that would wipe a fault which needs an operator")]
    FaultWiped(HostName),
    #[error("the hold on {0} ends early")]
    HoldEndedEarly(HostName),
    #[error("{0} starts on another node though too many have failed")]
    HaltIgnored(String),
    #[error("{0} is uncordoned though it is quarantined")]
    UncordonedInQuarantine(HostName),
    #[error("the quarantine of {0} has ended, and nothing allowed that")]
    QuarantineEnded(HostName),
    #[error("{0} is quarantined, and stays in service though no full cap is shown as the reason")]
    QuarantineIgnored(HostName),
    #[error("{0} takes a slot for a Rollout that should skip it")]
    NotSkipped(HostName),
    #[error("{0} reboots over a fault that needs an inspection, and is not quarantined for it")]
    FaultForgotten(HostName),
    #[error("{0:?} are taken out of service automatically, which is more than the cap")]
    CapBroken(Vec<HostName>),
    #[error(transparent)]
    Power(#[from] PowerViolation),
    #[error(transparent)]
    SelfTest(#[from] SelfTestViolation),
    #[error(transparent)]
    Revision(#[from] RevisionViolation),
    #[error("the fleet does not come to rest: {0}")]
    NeverSettles(String),
}
