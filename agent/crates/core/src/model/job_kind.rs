//! Who asked for a job: a Rollout, or the node itself.

/// The journal and the cluster objects store a job's kind as the name of its Rollout. This type is
/// the only code that knows those names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum JobKind {
    /// The packages of a Rollout that an operator applied.
    Rollout,
    /// A GPU reset or a reboot that the node requested to clear a fault.
    Repair,
    /// A reboot that `agent reboot` or the reboot sentinel requested.
    Reboot,
    /// A self-test that an operator asked for, or the controller for a new node.
    SelfTest,
    /// The self-test of `selfTest.every`, which evicts nothing.
    ScheduledSelfTest,
}

impl JobKind {
    /// The kind of a job that is stored under this Rollout name.
    pub fn of(rollout: &str) -> Self {
        [Self::Repair, Self::Reboot, Self::SelfTest, Self::ScheduledSelfTest]
            .into_iter()
            .find(|kind| kind.reserved_name() == Some(rollout))
            .unwrap_or(Self::Rollout)
    }

    /// The Rollout name that jobs of this kind are stored under. It cannot clash with a Rollout in a
    /// cluster, because no Kubernetes name has an underscore.
    pub const fn reserved_name(self) -> Option<&'static str> {
        match self {
            Self::Rollout => None,
            Self::Repair => Some("self_repair"),
            Self::Reboot => Some("requested_reboot"),
            Self::SelfTest => Some("self_test"),
            Self::ScheduledSelfTest => Some("scheduled_self_test"),
        }
    }

    pub const fn is_self_test(self) -> bool {
        matches!(self, Self::SelfTest | Self::ScheduledSelfTest)
    }

    pub const fn is_requested_by_node(self) -> bool {
        !matches!(self, Self::Rollout)
    }
}
