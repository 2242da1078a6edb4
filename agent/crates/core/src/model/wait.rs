//! The stable code for each reason to wait, shared by `agent status` and `agent fleet why`.

use serde::{Deserialize, Serialize};

/// Programs branch on these, so a code is never renamed. The runbook has a heading for each.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum WaitCode {
    // Both the agent and the controller give these.
    Drain,
    JobFailed,
    OnHold,
    MaintenanceDisabled,
    HardwareLost,
    NeedsOperator,
    Quarantined,
    Returning,

    // The agent gives these.
    AgentTooOld,
    Backoff,
    ClusterNotConfigured,
    ClusterUnreachable,
    DaemonStopped,
    Flush,
    Hardware,
    HostError,
    JournalUnusable,
    LinksSettling,
    LockServer,
    NoSlot,
    Probe,
    Reboot,
    Registry,
    Secret,
    SelfTest,
    SentinelLimit,
    SentinelStuck,
    SentinelUnreadable,
    Shutdown,
    SlotUnconfirmed,
    SlurmDrain,
    SlurmDrainLimit,
    SlurmPower,
    SlurmResume,
    SlurmUnreachable,
    Step,
    StepOverdue,
    StoppedByController,

    // The controller gives these.
    Queued,
    Ignored,
    UntoleratedTaint,
    OtherTool,
    NoAgent,
    AgentSilent,
    PackageOwned,
    Paused,
    Halted,
    TooManyNodes,
    RepairsStopped,
    SelfTestsStopped,
    OtherRollout,
    Displaced,
    Uninstall,
    Batch,
    Soak,
    Canary,
    NoCanary,
    Promotion,
    Cordoned,
    LedgerFull,
    RolloutBudget,
    RequestSlot,
    InvalidBudget,
    WindowClosed,
    MaxSlots,
    MaxUnavailable,
    DomainLimit,
    AgentResponse,
    JobRunning,
    Releasing,
    SoakFault,
    NodeDeleted,
    Lost,
    PowerCycle,
    PowerCycleFailed,
    PowerCycleLimit,
    NotReturned,
    SetAside,
    RolloutDeleted,
    InvalidRollout,
    StartupTaint,

    /// An agent of another version reported a code that this one does not know, or reported none.
    #[serde(other)]
    Other,
}

#[test]
fn the_runbook_has_a_heading_for_each_code() {
    use strum::VariantArray;

    let runbook = include_str!("../../../../../docs/runbook.md");
    let mut headings: Vec<_> = runbook
        .lines()
        .filter_map(|line| line.strip_prefix("### "))
        .filter(|heading| !heading.starts_with("Nodekeeper"))
        .map(|code| code.trim_matches('`'))
        .collect();
    let mut codes: Vec<_> = WaitCode::VARIANTS.iter().map(ToString::to_string).collect();
    headings.sort_unstable();
    codes.sort_unstable();
    assert_eq!(headings, codes);
}
