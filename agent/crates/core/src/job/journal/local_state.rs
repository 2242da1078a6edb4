//! The journal as it is held in memory, where a package can be looked up whole.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::ids::{Revision, StepId};
use super::job::{Job, Target};
use super::root::Journal;
use crate::model::names::Name;
use crate::model::package::Package;
use crate::model::package::content::Content;
use crate::model::rollout::Rollout;

/// The journal, with the documents that it refers to.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct LocalState {
    pub journal: Journal,
    pub documents: BTreeMap<Revision, Arc<Rollout>>,
    /// What was fetched from each source, by the step that fetched it.
    pub contents: BTreeMap<StepId, Arc<Content>>,
}

impl LocalState {
    pub fn package(&self, revision: Revision, name: &Name) -> Option<&Package> {
        self.documents.get(&revision)?.package(name)
    }

    pub fn content(&self, id: Option<StepId>) -> Option<&Content> {
        Some(self.contents.get(&id?)?)
    }

    /// The package as the job's steps run it, completed with what was fetched for it.
    pub fn package_in_job(&self, job: &Job, target: &Target) -> Option<Package> {
        let content = self.content(target.content);
        let mut package = self.package(target.revision, &target.name)?.filled(content);
        // An uninstall removes the installed version, whichever version its Rollout names. It may run
        // that version's scripts, whose secrets may have moved since.
        package.version = target.version.clone();
        if let Some(declared) = self.package(job.revision, &target.name) {
            package.secret_env.extend(declared.secret_env.clone());
        }
        Some(package)
    }

    /// The installed package, completed with what was fetched for it.
    pub fn installed_package(&self, name: &Name) -> Option<Package> {
        let installed = self.journal.installed.get(name)?;
        Some(self.package(installed.revision, name)?.filled(self.content(installed.content)))
    }
}
