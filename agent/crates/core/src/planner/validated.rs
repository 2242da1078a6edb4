//! Rollouts and Budgets that have been validated, and are ready for planning.

use std::collections::BTreeSet;

use super::history::History;
use super::taints;
use super::windows::Windows;
use crate::model::done::{self, Comparison};
use crate::model::job_kind::JobKind;
use crate::model::ledger::Batch;
use crate::model::names::Name;
use crate::model::node_state::{self, Job, Status, Work};
use crate::model::revision::{PackageVersion, Promotion, Revision};
use crate::model::selection::{Drain, Effect, Labels, Selector};
use crate::model::strategy::Strategy;
use crate::model::{budget, rollout};
use crate::text::digest;

/// The largest document of a Rollout.
pub const MAX_DOCUMENT_BYTES: usize = 512 << 10;
/// The most that the documents in one NodeState may take in etcd, whose limit is 1.5 MiB an object.
pub const MAX_STORED_BYTES: usize = 1280 << 10;

/// A Rollout that cannot be planned.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct InvalidRollout {
    pub cause: String,
    /// Selects every node if the selector itself cannot be read.
    pub selector: Selector,
}

/// A valid Rollout, or a [stand-in](Self::stand_in) for a job that has none.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ValidRollout {
    name: String,
    kind: JobKind,
    /// What a node is given to do. A stand-in has nothing to give.
    work: Option<Work>,
    /// Includes the tolerations that every Rollout has.
    pub spec: rollout::Spec,
    stored_bytes: usize,
    history: History,
    /// The revision that `spec.packages` is, given the history.
    revision: Revision,
    /// What that revision takes off the nodes, if it is a rollback.
    withdrawn: Vec<PackageVersion>,
}

/// A compartment's index in its Rollout's list. The index after the last is for the nodes in none.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct CompartmentIndex(pub usize);

impl ValidRollout {
    pub fn new(name: &str, mut spec: rollout::Spec) -> Result<Self, String> {
        let rollout = for_agent(name, &spec)?;
        rollout.validate().map_err(|error| error.to_string())?;
        validate_fleet_fields(&spec)?;
        add_default_tolerations(&mut spec);

        let document = serde_json::to_string(&rollout).map_err(|error| error.to_string())?;
        if document.len() > MAX_DOCUMENT_BYTES {
            let (size, limit) = (document.len().div_ceil(1024), MAX_DOCUMENT_BYTES >> 10);
            return Err(format!(
                "spec.packages takes {size} KiB, and the limit in a cluster is {limit} KiB"
            ));
        }
        let stored_bytes = stored_bytes(&document);
        if stored_bytes > MAX_STORED_BYTES {
            let (size, limit) = (stored_bytes.div_ceil(1024), MAX_STORED_BYTES >> 10);
            return Err(format!(
                "spec.packages takes {size} KiB once Kubernetes has escaped each `<`, `>` and `&`, \
                 and the limit is {limit} KiB; move large files to a `source`"
            ));
        }
        let id = digest(&document);
        let work = Work {
            rollout: name.to_owned(),
            id,
            document: document.into(),
            include_quarantined: spec.include_quarantined,
            skip_cordoned: spec.skip_cordoned,
            ..Work::default()
        };
        let revision = Revision::first(name, &spec.packages);
        let mut valid =
            Self { work: Some(work), spec, stored_bytes, revision, ..Self::stand_in(name, None) };
        valid.set_history(History::default());
        Ok(valid)
    }

    /// Places the Rollout among its earlier revisions.
    pub fn set_history(&mut self, history: History) {
        self.revision = history.current(&self.revision, self.spec.canary.is_some());
        self.withdrawn = history.withdrawn_versions(&self.revision);
        self.history = history;
    }

    /// Stands in for a Rollout that was deleted or made invalid while one of its jobs was under way.
    /// It also stands for repairs and requested reboots, which never have one. It selects no node.
    pub fn stand_in(name: &str, terms: Option<&str>) -> Self {
        let mut spec: rollout::Spec =
            terms.and_then(|terms| serde_json::from_str(terms).ok()).unwrap_or_default();
        add_default_tolerations(&mut spec);
        Self {
            name: name.to_owned(),
            kind: JobKind::of(name),
            work: None,
            spec,
            stored_bytes: 0,
            history: History::default(),
            revision: Revision::default(),
            withdrawn: Vec::new(),
        }
    }

    /// The fields that a slot is judged by, as the ledger records them for [`Self::stand_in`].
    pub fn terms(&self) -> String {
        let terms = rollout::Spec {
            tolerations: self.spec.tolerations.clone(),
            return_within: self.spec.return_within,
            drain: self.spec.drain.clone(),
            verify: self.spec.verify,
            ..rollout::Spec::default()
        };
        serde_json::to_string(&terms).unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn kind(&self) -> JobKind {
        self.kind
    }

    pub fn is_stand_in(&self) -> bool {
        self.work.is_none()
    }

    pub fn work(&self) -> Option<&Work> {
        self.work.as_ref()
    }

    /// A digest of the document, which changes with each edit of the packages.
    pub fn id(&self) -> Option<&str> {
        Some(&self.work.as_ref()?.id)
    }

    pub fn history(&self) -> &History {
        &self.history
    }

    pub fn revision(&self) -> &Revision {
        &self.revision
    }

    /// Whether only canaries may go.
    pub fn awaits_promotion(&self) -> bool {
        self.spec.canary.is_some() && self.revision.promotion == Promotion::Awaited
    }

    pub fn is_rollback(&self) -> bool {
        self.revision.rollback_to.is_some()
    }

    /// Whether this is a rollback, and the node has some of what it withdraws, if only half.
    pub fn rolls_back(&self, status: &Status) -> bool {
        (self.is_rollback() && self.has_begun_on(status))
            || self.withdrawn.iter().any(|package| package.is_on(status))
    }

    /// Whether this is a rollback, and the node has only prepared a job for other packages. It must
    /// drop that job: one that took over from it would need a slot, even with nothing to change.
    pub fn calls_off_job(&self, status: &Status) -> bool {
        let is_outdated = |job: &Job| job.rollout == self.name && !self.is_current(job);
        self.is_rollback() && !status.under_way && status.job.as_ref().is_some_and(is_outdated)
    }

    /// What the document takes in a stored NodeState.
    pub fn document_bytes(&self) -> usize {
        self.stored_bytes
    }

    /// Whether the job is for this Rollout as it is now, and not for an earlier edit.
    pub fn is_current(&self, job: &Job) -> bool {
        job.id.is_some() && job.id.as_deref() == self.id()
    }

    /// The node's job, if it [is current](Self::is_current).
    pub fn current_job<'a>(&self, status: &'a Status) -> Option<&'a Job> {
        status.job.as_ref().filter(|job| self.is_current(job))
    }

    /// The copy in a NodeState of this Rollout as it is now.
    pub fn delivered_to<'a>(&self, spec: &'a node_state::Spec) -> Option<&'a Work> {
        let id = self.id()?;
        spec.work.iter().find(|work| work.id == id)
    }

    pub fn selects(&self, labels: &Labels) -> bool {
        !self.is_stand_in() && self.spec.node_selector.matches(labels)
    }

    /// Whether the node is in the middle of a job for this Rollout.
    pub fn has_begun_on(&self, status: &Status) -> bool {
        status.job_under_way().is_some_and(|job| job.rollout == self.name)
    }

    /// Whether the node is selected and not done. A job that has begun stays tied to its Rollout,
    /// whatever the node's labels become.
    pub fn has_work_on(&self, labels: &Labels, status: &Status) -> bool {
        (self.selects(labels) && !self.is_done(status)) || self.has_begun_on(status)
    }

    /// Judged from the agent's report alone, so that a node that is done needs no copy of the Rollout.
    pub fn is_done(&self, status: &Status) -> bool {
        let packages =
            self.spec.packages.iter().zip(&self.revision.versions).map(|(wanted, version)| {
                Comparison {
                    wanted,
                    wanted_settings: version.settings.as_str(),
                    present: status.presence(&wanted.name),
                }
            });
        done::is_done(self.name(), status.job.as_ref().map(|job| job.rollout.as_str()), packages)
    }

    pub fn has_package(&self, name: &str) -> bool {
        self.spec.packages.iter().any(|package| *package.name == *name)
    }

    /// Whether a job might need a drain. Only the node knows what a package's `source` brings.
    pub fn may_drain(&self) -> bool {
        self.spec.self_test
            || self.spec.packages.iter().any(|package| {
                package.drain
                    || package.interrupt.is_some()
                    || package.source.is_some()
                    || !package.config_interrupts.is_empty()
            })
    }

    /// Each compartment, and then the nodes that are in none.
    pub fn compartments(&self) -> impl Iterator<Item = CompartmentIndex> + use<> {
        (0..=self.spec.compartments.len()).map(CompartmentIndex)
    }

    pub fn outside_compartments(&self) -> CompartmentIndex {
        CompartmentIndex(self.spec.compartments.len())
    }

    pub fn compartment_of(&self, labels: &Labels) -> CompartmentIndex {
        let mut compartments = self.spec.compartments.iter();
        let first = compartments.position(|compartment| compartment.node_selector.matches(labels));
        first.map_or(self.outside_compartments(), CompartmentIndex)
    }

    /// `None` for the nodes that are in no compartment.
    pub fn compartment_name(&self, index: CompartmentIndex) -> Option<&str> {
        Some(&self.spec.compartments.get(index.0)?.name)
    }

    pub fn strategy(&self, index: CompartmentIndex) -> Option<&Strategy> {
        let compartment = self.spec.compartments.get(index.0);
        let own = compartment.and_then(|compartment| compartment.strategy.as_ref());
        own.or(self.spec.strategy.as_ref())
    }

    /// Whether `batch` is the batch of this compartment of this Rollout.
    pub fn owns_batch(&self, index: CompartmentIndex, batch: &Batch) -> bool {
        batch.rollout == self.name && batch.compartment() == self.compartment_name(index)
    }

    pub fn label_keys(&self) -> impl Iterator<Item = &str> {
        let selectors = self.spec.compartments.iter().map(|compartment| &compartment.node_selector);
        selectors.chain([&self.spec.node_selector]).flat_map(Selector::keys)
    }
}

/// The part of a Rollout that an agent is given to run.
pub(super) fn for_agent(name: &str, spec: &rollout::Spec) -> Result<rollout::Rollout, String> {
    Ok(rollout::Rollout {
        name: Name::try_from(name.to_owned())?,
        verify: spec.verify,
        packages: spec.packages.clone(),
        repaired_faults: Vec::new(),
        include_quarantined: false,
        self_test: spec.self_test,
    })
}

/// The size of `text` as a string in the JSON that the API server stores. Go's encoder writes the
/// characters of HTML as `\u003c`.
fn stored_bytes(text: &str) -> usize {
    let size = |character: char| match character {
        '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => 6,
        '"' | '\\' => 2,
        other => other.len_utf8(),
    };
    text.chars().map(size).sum()
}

/// Checks the fields that only a cluster reads.
fn validate_fleet_fields(spec: &rollout::Spec) -> Result<(), String> {
    for (index, toleration) in spec.tolerations.iter().enumerate() {
        if let Some(error) = taints::validation_error(toleration) {
            return Err(format!("spec.tolerations[{index}]: {error}"));
        }
    }
    let mut names = BTreeSet::new();
    for (index, compartment) in spec.compartments.iter().enumerate() {
        if !names.insert(&compartment.name) {
            return Err(format!("spec.compartments[{index}]: its name is taken"));
        }
        let in_strategy = compartment.strategy.as_ref().and_then(Strategy::validation_error);
        if let Some(error) = compartment.budget.validation_error().or(in_strategy) {
            return Err(format!("spec.compartments[{index}]: {error}"));
        }
    }
    if let Some(error) = spec.strategy.as_ref().and_then(Strategy::validation_error) {
        return Err(format!("spec.strategy: {error}"));
    }
    if let Some(error) = spec.budget.validation_error() {
        return Err(format!("spec.budget: {error}"));
    }
    if let Some(error) = spec.drain.validation_error() {
        return Err(format!("spec.drain: {error}"));
    }
    Ok(())
}

fn add_default_tolerations(spec: &mut rollout::Spec) {
    taints::add_default(&mut spec.tolerations, taints::UNSCHEDULABLE, Effect::Any);
    taints::add_default(&mut spec.tolerations, "nvidia.com/gpu", Effect::NoSchedule);
}

/// A Budget and the result of validating it. One that is not valid allows nothing on its nodes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ValidBudget {
    pub name: String,
    pub spec: budget::Spec,
    /// The parsed windows, or why the Budget is not valid.
    pub windows: Result<Windows, String>,
}

impl ValidBudget {
    pub fn new(name: &str, spec: budget::Spec) -> Self {
        let windows = validate_limits(&spec).and_then(|()| Windows::new(&spec.windows));
        Self { name: name.to_owned(), spec, windows }
    }

    /// A Budget whose spec could not be parsed, apart from its selector.
    pub fn unreadable(name: &str, node_selector: Selector, cause: String) -> Self {
        let spec = budget::Spec { node_selector, ..budget::Spec::default() };
        Self { name: name.to_owned(), spec, windows: Err(cause) }
    }

    pub fn selects(&self, labels: &Labels) -> bool {
        self.spec.node_selector.matches(labels)
    }

    /// False for a Budget that has only windows.
    pub fn limits_slots(&self) -> bool {
        let budget::Spec { max_slots, max_unavailable, domains, .. } = &self.spec;
        max_slots.is_some() || max_unavailable.is_some() || !domains.is_empty()
    }

    pub fn label_keys(&self) -> impl Iterator<Item = &str> {
        let of_domains = self.spec.domains.iter().map(|domain| domain.label.as_str());
        self.spec.node_selector.keys().chain(of_domains)
    }
}

/// Includes the API server's validation, which a Budget from a file has not been through.
fn validate_limits(spec: &budget::Spec) -> Result<(), String> {
    for (key, share) in [("maxSlots", &spec.max_slots), ("maxUnavailable", &spec.max_unavailable)] {
        if let Some(share) = share
            && let Some(error) = share.validation_error()
        {
            return Err(format!("spec.{key}: {error}"));
        }
    }
    for (index, domain) in spec.domains.iter().enumerate() {
        if domain.label.is_empty() || (domain.max_slots.is_none() && domain.max_domains.is_none()) {
            return Err(format!(
                "spec.domains[{index}]: a domain needs a label, and maxSlots, maxDomains or both"
            ));
        }
    }
    if let Some(error) = spec.drain.as_ref().and_then(Drain::validation_error) {
        return Err(format!("spec.drain: {error}"));
    }
    Ok(())
}
