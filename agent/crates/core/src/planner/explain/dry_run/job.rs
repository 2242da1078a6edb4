//! Predicts a node's job, by running the agent's own planning on what the agent has reported.

use std::sync::Arc;

use crate::job::journal::{Installed, Job, LocalState, Revision};
use crate::job::plan;
use crate::model::names::{self, Name};
use crate::model::node_state::Status;
use crate::model::rollout::Rollout;
use crate::model::time::{BootId, Now};
use crate::planner::validated::{self, ValidRollout};

/// A report has only a digest of each package's settings. `earlier`, the cluster's Rollouts before
/// this edit, fill in what the node has installed.
pub fn predict(rollout: &ValidRollout, status: &Status, earlier: &[ValidRollout]) -> Option<Job> {
    let mut local = LocalState::default();
    let (old, new) = (Revision(0), Revision(1));
    let mut sources = Vec::new();
    for wanted in &rollout.spec.packages {
        let Some(present) = status
            .packages
            .iter()
            .find(|package| package.name == *wanted.name && package.installed.is_some())
        else {
            continue;
        };
        let owner = earlier.iter().find(|owner| owner.name() == present.rollout);
        let source = owner.and_then(|owner| {
            owner.spec.packages.iter().find(|package| package.name == wanted.name)
        });
        let mut source = source.unwrap_or(wanted).clone();
        if present.settings == Some(wanted.settings_digest()) {
            source.env.clone_from(&wanted.env);
            source.config.clone_from(&wanted.config);
        } else if present.settings != Some(source.settings_digest()) {
            // The installed settings are unknown. Any that differ from the wanted ones give the same job.
            let file = names::FileName::try_from("other".to_owned()).ok()?;
            source.config.entry(file).or_default().push('.');
        }
        let installed = Installed {
            rollout: Name::try_from(present.rollout.clone()).ok()?,
            version: present.installed.clone()?.try_into().ok()?,
            revision: old,
            content: None,
            since: jiff::Timestamp::default(),
        };
        local.journal.installed.insert(wanted.name.clone(), installed);
        sources.push(source);
    }
    let wanted = validated::for_agent(rollout.name(), &rollout.spec).ok()?;
    local.documents.insert(old, Arc::new(Rollout { packages: sources, ..wanted.clone() }));
    local.documents.insert(new, Arc::new(wanted.clone()));
    Some(plan::job(&local, &wanted, new, &BootId(String::new()), Now::default()))
}
