//! What a Rollout would do on a node, told from its agent's report by the agent's own planning. Pure.

use std::sync::Arc;

use super::policy::Policy;
use crate::cluster::node_state::Status;
use crate::host::{BootId, Now};
use crate::maintenance::journal::{Books, Installed, Job, Revision};
use crate::maintenance::plan;
use crate::package::{self, Name, Rollout};

/// `earlier` are the cluster's Rollouts as they are now, which tell how a package came to be there.
pub fn job(policy: &Policy, status: &Status, earlier: &[Policy]) -> Option<Job> {
    let rollout = |packages| {
        Some(Rollout {
            name: Name::try_from(policy.name().to_owned()).ok()?,
            verify: policy.spec.verify,
            packages,
            mends: Vec::new(),
        })
    };
    let (mut books, had) = (Books::default(), Revision(0));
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
            let file = package::FileName::try_from("other".to_owned()).ok()?;
            source.config.entry(file).or_default().push('.');
        }
        let installed = Installed {
            rollout: Name::try_from(present.rollout.clone()).ok()?,
            version: present.installed.clone()?.try_into().ok()?,
            revision: had,
            content: None,
            since: jiff::Timestamp::default(),
        };
        books.journal.installed.insert(wanted.name.clone(), installed);
        sources.push(source);
    }
    let wanted = rollout(policy.spec.packages.clone())?;
    books.documents.insert(had, Arc::new(rollout(sources)?));
    books.documents.insert(Revision(1), Arc::new(wanted.clone()));
    Some(plan::job(&books, &wanted, Revision(1), &BootId(String::new()), Now::default()))
}
