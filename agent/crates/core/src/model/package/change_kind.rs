//! Decides which of a package's stages and interrupts one change needs.

use std::collections::BTreeSet;

use super::content::{Content, Dialect};
use super::spec::{Interrupt, InterruptKind, Package};
use crate::model::names::{FileName, Version};
use crate::text;

/// How a package differs from what the node has.
pub enum ChangeKind<'a> {
    /// A first install, or a change from this other version.
    Version(Option<&'a Version>),
    /// The same version, with other `env` or `config` than these earlier forms of the package had.
    Settings(&'a [&'a Package]),
    /// An uninstall, with the interrupt that the uninstalling Rollout asks for.
    Removal(Option<&'a Interrupt>),
}

impl Package {
    /// The package as this change must run it: merged with its manifest, without the stages that
    /// the change skips, and with `interrupt` set only if the change needs one.
    pub fn for_change(&self, content: Option<&Content>, change: &ChangeKind) -> Self {
        let dialect = match (&self.source, content) {
            (Some(_), Some(content)) => content.dialect,
            _ => Dialect::Own,
        };
        let mut package = self.filled(content);
        match *change {
            ChangeKind::Version(previous) => {
                // NodeWright runs `apply` for a downgrade.
                if dialect == Dialect::NodeWright
                    && previous.is_some_and(|previous| is_downgrade(previous, &self.version))
                {
                    package.stages.upgrade = None;
                }
            }
            ChangeKind::Settings(earlier) => {
                let mut needed = config_interrupts_for(&package, &changed_keys(self, earlier));
                let env_changed = earlier.iter().any(|earlier| earlier.env != self.env);
                if dialect == Dialect::Own
                    && (package.config_interrupts.is_empty() || env_changed)
                    && let Some(own) = &package.interrupt
                {
                    needed.push(own);
                }
                package.interrupt = combine(&needed);
            }
            ChangeKind::Removal(Some(interrupt)) => package.interrupt = Some(interrupt.clone()),
            ChangeKind::Removal(None) => {}
        }
        // NodeWright runs `post-interrupt` only after an interrupt, and `none` counts as one.
        if dialect == Dialect::NodeWright && package.interrupt.is_none() {
            package.stages.post_interrupt = None;
        }
        package.interrupt.take_if(|interrupt| interrupt.kind == InterruptKind::None);
        package
    }
}

/// The config keys that were added, changed or removed since any of the `earlier` packages.
fn changed_keys<'a>(package: &'a Package, earlier: &[&'a Package]) -> BTreeSet<&'a FileName> {
    let mut changed = BTreeSet::new();
    for old in earlier {
        let keys = old.config.keys().chain(package.config.keys());
        changed.extend(keys.filter(|key| old.config.get(*key) != package.config.get(*key)));
    }
    changed
}

fn config_interrupts_for<'a>(
    package: &'a Package,
    changed_keys: &BTreeSet<&FileName>,
) -> Vec<&'a Interrupt> {
    package
        .config_interrupts
        .iter()
        .filter(|(pattern, _)| changed_keys.iter().any(|key| text::matches_glob(pattern, key)))
        .map(|(_, interrupt)| interrupt)
        .collect()
}

/// One interrupt that does the work of all: a reboot if any is one, or else a restart of every
/// service that they name.
fn combine(interrupts: &[&Interrupt]) -> Option<Interrupt> {
    let kind = interrupts.iter().map(|interrupt| interrupt.kind).min()?;
    let mut services = BTreeSet::new();
    if kind == InterruptKind::Service {
        services.extend(interrupts.iter().flat_map(|interrupt| &interrupt.services));
    }
    Some(Interrupt { kind, services: services.into_iter().cloned().collect() })
}

/// Only semantic versions have an order, so any other change is no downgrade.
fn is_downgrade(from: &str, to: &str) -> bool {
    let parse = |version: &str| semver::Version::parse(version.trim_start_matches('v'));
    match (parse(from), parse(to)) {
        (Ok(from), Ok(to)) => to.cmp_precedence(&from).is_lt(),
        _ => false,
    }
}
