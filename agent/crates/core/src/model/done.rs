//! The one rule for whether a Rollout is done on a node.
//!
//! The agent applies it to its journal, and the controller to the agent's report. If the two
//! disagreed, each would wait for the other.

use super::package::Package;

/// How one package stands on a node. `S` stands for its `env` and `config`: the agent has the
/// values, and the controller has only a digest of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Presence<'a, S> {
    Absent,
    /// A job is changing it, or left it half changed.
    Unsettled,
    Verified {
        rollout: &'a str,
        version: &'a str,
        settings: S,
    },
}

/// One package of the Rollout, beside what the node has of it.
pub struct Comparison<'a, S> {
    pub wanted: &'a Package,
    pub wanted_settings: S,
    pub present: Presence<'a, S>,
}

/// Whether every package is as `rollout` asks, under that Rollout's name, and its job has ended.
/// `current_job` is the Rollout that the node has a job for, if any.
pub fn is_done<'a, S: PartialEq>(
    rollout: &'a str,
    current_job: Option<&str>,
    mut packages: impl Iterator<Item = Comparison<'a, S>>,
) -> bool {
    let is_as_wanted = |Comparison { wanted, wanted_settings, present }: Comparison<'a, S>| {
        if wanted.uninstall {
            return present == Presence::Absent;
        }
        present
            == Presence::Verified { rollout, version: &wanted.version, settings: wanted_settings }
    };
    current_job != Some(rollout) && packages.all(is_as_wanted)
}
