//! What a Rollout would do on a node, told from its agent's report by the agent's own planning. Pure.

use std::sync::Arc;

use super::policy::ValidRollout;
use crate::job::journal::{Installed, Job, LocalState, Revision};
use crate::job::plan;
use crate::model::names::{self, Name};
use crate::model::node_state::Status;
use crate::model::rollout::Rollout;
use crate::model::time::{BootId, Now};

/// `earlier` are the cluster's Rollouts as they are now, which tell how a package came to be there.
pub fn job(policy: &ValidRollout, status: &Status, earlier: &[ValidRollout]) -> Option<Job> {
    let rollout = |packages| {
        Some(Rollout {
            name: Name::try_from(policy.name().to_owned()).ok()?,
            verify: policy.spec.verify,
            packages,
            repaired_faults: Vec::new(),
        })
    };
    let (mut local, had) = (LocalState::default(), Revision(0));
    let mut sources = Vec::new();
    for wanted in &policy.spec.packages {
        let Some(present) =
            status.packages.iter().find(|it| it.name == *wanted.name && it.installed.is_some())
        else {
            continue;
        };
        let owner = earlier.iter().find(|it| it.name() == present.rollout);
        let source = owner.and_then(|it| it.spec.packages.iter().find(|it| it.name == wanted.name));
        let mut source = source.unwrap_or(wanted).clone();
        if present.settings == Some(wanted.settings_digest()) {
            (source.env, source.config) = (wanted.env.clone(), wanted.config.clone());
        } else if present.settings != Some(source.settings_digest()) {
            // Only that its settings differ is known, and only that matters.
            let file = names::FileName::try_from("other".to_owned()).ok()?;
            source.config.entry(file).or_default().push('.');
        }
        let installed = Installed {
            rollout: Name::try_from(present.rollout.clone()).ok()?,
            version: present.installed.clone()?.try_into().ok()?,
            revision: had,
            content: None,
            since: jiff::Timestamp::default(),
        };
        local.journal.installed.insert(wanted.name.clone(), installed);
        sources.push(source);
    }
    let wanted = rollout(policy.spec.packages.clone())?;
    local.documents.insert(had, Arc::new(rollout(sources)?));
    local.documents.insert(Revision(1), Arc::new(wanted.clone()));
    Some(plan::job(&local, &wanted, Revision(1), &BootId(String::new()), Now::default()))
}
