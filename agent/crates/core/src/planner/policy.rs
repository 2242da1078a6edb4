//! Rollouts and Budgets, checked and ready for planning.

use std::collections::BTreeSet;

use super::taints;
use super::windows::Schedule;
use crate::model::job_kind::JobKind;
use crate::model::names::Name;
use crate::model::node_state::{Status, Work};
use crate::model::selection::{self, Effect, Labels};
use crate::model::strategy::Strategy;
use crate::model::{budget, package, rollout};
use crate::text::digest;

/// Two of these fit in a NodeState.
pub const MAX_DOCUMENT_BYTES: usize = 512 << 10;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ValidRollout {
    pub work: Work,
    /// With the tolerations that every Rollout has.
    pub spec: rollout::Spec,
    /// Of each package's settings, in order.
    digests: Vec<String>,
}

/// One compartment of a Rollout, by its place in the list. The last is the nodes that are in none.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Part(pub usize);

impl ValidRollout {
    pub fn new(name: &str, mut spec: rollout::Spec) -> Result<Self, String> {
        let rollout = rollout::Rollout {
            name: Name::try_from(name.to_owned())?,
            verify: spec.verify,
            packages: spec.packages.clone(),
            repaired_faults: Vec::new(),
        };
        rollout.validate().map_err(|flaw| flaw.to_string())?;
        fleet_flaw(&spec).map_or(Ok(()), Err)?;
        add_default_tolerations(&mut spec);

        let document = serde_json::to_string(&rollout).map_err(|error| error.to_string())?;
        if document.len() > MAX_DOCUMENT_BYTES {
            let (size, limit) = (document.len().div_ceil(1024), MAX_DOCUMENT_BYTES >> 10);
            return Err(format!(
                "spec.packages takes {size} KiB, and the limit in a cluster is {limit} KiB"
            ));
        }
        let id = digest(&document);
        let work =
            Work { rollout: name.to_owned(), id, document: document.into(), ..Work::default() };
        let digests = spec.packages.iter().map(package::Package::settings_digest).collect();
        Ok(Self { work, spec, digests })
    }

    /// Stands in for a Rollout that was deleted or broken while one of its jobs was under way, and
    /// for a petition, which never had one.
    pub fn of_departed(name: &str, terms: Option<&str>) -> Self {
        let mut spec: rollout::Spec =
            terms.and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default();
        add_default_tolerations(&mut spec);
        Self {
            work: Work { rollout: name.to_owned(), ..Work::default() },
            spec,
            digests: Vec::new(),
        }
    }

    /// What the ledger records, for [`Self::of_departed`].
    pub fn terms(&self) -> String {
        let rollout::Spec { tolerations, return_within, drain, .. } = &self.spec;
        let (tolerations, drain) = (tolerations.clone(), drain.clone());
        let terms = rollout::Spec {
            tolerations,
            return_within: *return_within,
            drain,
            ..rollout::Spec::default()
        };
        serde_json::to_string(&terms).unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        &self.work.rollout
    }

    /// It stands for the repairs, or the requested reboots, of every node.
    pub fn is_petition(&self) -> bool {
        JobKind::of(self.name()).is_requested_by_node()
    }

    pub fn selects(&self, labels: &Labels) -> bool {
        !self.work.id.is_empty() && self.spec.node_selector.matches(labels)
    }

    /// Told from the agent's report alone, so that a node that is done needs no copy of the Rollout.
    pub fn is_done(&self, status: &Status) -> bool {
        let is_settled = |(wanted, digest): (&package::Package, &String)| match status
            .packages
            .iter()
            .find(|it| it.name == *wanted.name)
        {
            None => wanted.uninstall,
            Some(it) => {
                !wanted.uninstall
                    && (&*it.rollout, &*it.version, it.settings.as_ref())
                        == (self.name(), &*wanted.version, Some(digest))
            }
        };
        self.spec.packages.iter().zip(&self.digests).all(is_settled)
            && status.job.as_ref().is_none_or(|job| job.rollout != self.name())
    }

    pub fn may_drain(&self) -> bool {
        self.spec.packages.iter().any(|it| {
            it.drain
                || it.interrupt.is_some()
                || it.source.is_some()
                || !it.config_interrupts.is_empty()
        })
    }

    pub fn parts(&self) -> impl Iterator<Item = Part> + use<> {
        (0..=self.spec.compartments.len()).map(Part)
    }

    pub fn part_of(&self, labels: &Labels) -> Part {
        Part(
            self.spec
                .compartments
                .iter()
                .take_while(|it| !it.node_selector.matches(labels))
                .count(),
        )
    }

    /// Empty for the nodes that are in no compartment.
    pub fn part_name(&self, part: Part) -> &str {
        self.spec.compartments.get(part.0).map_or("", |it| &it.name)
    }

    pub fn strategy(&self, part: Part) -> Option<&Strategy> {
        let own = self.spec.compartments.get(part.0).and_then(|it| it.strategy.as_ref());
        own.or(self.spec.strategy.as_ref())
    }

    pub fn label_keys(&self) -> impl Iterator<Item = &str> {
        let selectors = self.spec.compartments.iter().map(|it| &it.node_selector);
        selectors.chain([&self.spec.node_selector]).flat_map(selection::Selector::keys)
    }
}

fn fleet_flaw(spec: &rollout::Spec) -> Option<String> {
    let mut names = BTreeSet::new();
    let tolerations = (0..).zip(&spec.tolerations).filter_map(|(at, it)| {
        Some(format!("spec.tolerations[{at}]: {}", taints::validation_error(it)?))
    });
    let compartments = (0..).zip(&spec.compartments).filter_map(|(at, it)| {
        let twice = (!names.insert(&it.name)).then_some("its name is taken");
        let flaw = twice
            .or(it.budget.validation_error())
            .or(it.strategy.as_ref().and_then(Strategy::validation_error));
        Some(format!("spec.compartments[{at}]: {}", flaw?))
    });
    let strategy = spec
        .strategy
        .as_ref()
        .and_then(Strategy::validation_error)
        .map(|it| format!("spec.strategy: {it}"));
    let budget = spec.budget.validation_error().map(|it| format!("spec.budget: {it}"));
    tolerations.chain(compartments).chain(strategy).chain(budget).next()
}

fn add_default_tolerations(spec: &mut rollout::Spec) {
    taints::add_default(&mut spec.tolerations, taints::UNSCHEDULABLE, Effect::Any);
    taints::add_default(&mut spec.tolerations, "nvidia.com/gpu", Effect::NoSchedule);
}

/// A Budget.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ValidBudget {
    pub name: String,
    pub spec: budget::Spec,
    /// A limit that cannot be understood allows nothing. The error is the cause.
    pub schedule: Result<Schedule, String>,
}

impl ValidBudget {
    pub fn new(name: &str, spec: budget::Spec) -> Self {
        let schedule = budget_flaw(&spec).map_or_else(|| Schedule::new(&spec.windows), Err);
        Self { name: name.to_owned(), spec, schedule }
    }

    pub fn unreadable(name: &str, node_selector: selection::Selector, cause: String) -> Self {
        let spec = budget::Spec { node_selector, ..budget::Spec::default() };
        Self { name: name.to_owned(), spec, schedule: Err(cause) }
    }

    pub fn selects(&self, labels: &Labels) -> bool {
        self.spec.node_selector.matches(labels)
    }

    /// False if it has only windows.
    pub fn limits_slots(&self) -> bool {
        let budget::Spec { max_slots, max_unavailable, domains, .. } = &self.spec;
        max_slots.is_some() || max_unavailable.is_some() || !domains.is_empty()
    }

    pub fn label_keys(&self) -> impl Iterator<Item = &str> {
        self.spec.node_selector.keys().chain(self.spec.domains.iter().map(|it| it.label.as_str()))
    }
}

/// What a cluster's own validation would refuse.
fn budget_flaw(spec: &budget::Spec) -> Option<String> {
    let shares = [("maxSlots", &spec.max_slots), ("maxUnavailable", &spec.max_unavailable)];
    let share = shares
        .into_iter()
        .find_map(|(key, it)| Some(format!("spec.{key}: {}", it.as_ref()?.validation_error()?)));
    let bare = spec
        .domains
        .iter()
        .position(|it| it.label.is_empty() || it.max_slots.or(it.max_domains).is_none());
    share.or(bare.map(|at| {
        format!("spec.domains[{at}]: a domain needs a label, and maxSlots, maxDomains or both")
    }))
}
