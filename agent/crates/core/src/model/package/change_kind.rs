//! Which of a package's stages and interrupts one change calls for. Pure.

use std::collections::BTreeSet;

use super::content::{Content, Dialect};
use super::{Interrupt, InterruptKind, Package};
use crate::model::names::Version;

pub enum ChangeKind<'a> {
    /// It is new, or this other version was there.
    Version(Option<&'a Version>),
    /// Only its settings differ from these.
    Settings(&'a [&'a Package]),
    /// With the interrupt that the Rollout which removes it asks for.
    Removal(Option<&'a Interrupt>),
}

impl Package {
    /// The result's `interrupt` is the one to make, if any.
    pub fn for_change(&self, content: Option<&Content>, occasion: &ChangeKind) -> Self {
        let dialect =
            content.filter(|_| self.source.is_some()).map_or(Dialect::Own, |it| it.dialect);
        let mut package = self.filled(content);
        match *occasion {
            ChangeKind::Version(previous) => {
                if dialect == Dialect::NodeWright
                    && previous.is_some_and(|it| is_higher(it, &self.version))
                {
                    package.stages.upgrade = None;
                }
            }
            ChangeKind::Settings(had) => {
                let keys = had.iter().flat_map(|it| it.config.keys()).chain(self.config.keys());
                let changed: BTreeSet<_> = keys
                    .filter(|key| had.iter().any(|it| it.config.get(*key) != self.config.get(*key)))
                    .collect();
                let is_chosen =
                    |(pattern, _): &(&String, _)| changed.iter().any(|key| matches(pattern, key));
                let chosen = package.config_interrupts.iter().filter(is_chosen).map(|(_, it)| it);
                let takes_own = dialect == Dialect::Own
                    && (package.config_interrupts.is_empty()
                        || had.iter().any(|it| it.env != self.env));
                package.interrupt = Interrupt::covering(
                    chosen.chain(package.interrupt.iter().filter(|_| takes_own)),
                );
            }
            ChangeKind::Removal(asked) => package.interrupt = asked.cloned().or(package.interrupt),
        }
        if dialect == Dialect::NodeWright && package.interrupt.is_none() {
            package.stages.post_interrupt = None;
        }
        package.interrupt.take_if(|it| it.kind == InterruptKind::None);
        package
    }
}

impl Interrupt {
    /// One that does the work of all.
    fn covering<'a>(all: impl Iterator<Item = &'a Self> + Clone) -> Option<Self> {
        let kind = all.clone().map(|it| it.kind).min()?;
        let services: BTreeSet<_> =
            all.flat_map(|it| &it.services).filter(|_| kind == InterruptKind::Service).collect();
        Some(Self { kind, services: services.into_iter().cloned().collect() })
    }
}

/// False unless both are semantic versions.
fn is_higher(version: &str, than: &str) -> bool {
    let [version, than] =
        [version, than].map(|it| semver::Version::parse(it.trim_start_matches('v')).ok());
    version.zip(than).is_some_and(|(version, than)| version.cmp_precedence(&than).is_gt())
}

/// `*` stands for any text.
fn matches(pattern: &str, text: &str) -> bool {
    let mut parts = pattern.split('*');
    let rest = text.strip_prefix(parts.next().unwrap_or_default());
    let Some(last) = parts.next_back() else { return rest == Some("") };
    let rest = rest.and_then(|it| it.strip_suffix(last));
    rest.and_then(|it| parts.try_fold(it, |rest, part| Some(rest.split_once(part)?.1))).is_some()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_star_matches_any_text_and_nothing_else_is_special() {
        let cases = [
            ("*", "", true),
            ("a.conf", "a.conf", true),
            ("a.conf", "axconf", false),
            ("a", "ab", false),
            ("*.conf", "a.conf.old", false),
            ("a*b*a", "aba", true),
            ("ab*ba", "aba", false),
        ];
        for (pattern, text, expected) in cases {
            assert_eq!(super::matches(pattern, text), expected, "{pattern} on {text}");
        }
    }
}
