//! Rules that span several fields or packages.

use clap::ValueEnum;

use super::content::Origin;
use super::{Interrupt, InterruptKind, MAX_PACKAGES, Package, Stage, Stages};
use crate::model::names::Name;
use crate::text;

#[derive(Debug, thiserror::Error)]
#[error("spec.packages[{package}]: {cause}")]
pub struct Flaw {
    pub package: usize,
    cause: String,
}

pub fn packages(all: &[Package]) -> Result<(), Flaw> {
    if all.len() > MAX_PACKAGES {
        let cause = format!("a Rollout holds at most {MAX_PACKAGES} packages");
        return Err(Flaw { package: MAX_PACKAGES, cause });
    }
    for (index, package) in all.iter().enumerate() {
        let duplicate = all.iter().take(index).any(|earlier| earlier.name == package.name);
        let cause = (duplicate.then(|| format!("duplicate package name `{}`", package.name)))
            .or_else(|| self::package(package))
            .or_else(|| bad_dependency(package, all));
        if let Some(cause) = cause {
            return Err(Flaw { package: index, cause });
        }
    }
    cycle(all).map_or(Ok(()), Err)
}

pub fn package(package: &Package) -> Option<String> {
    let bad_source = |source: &Origin| {
        let has_both = package.stages != Stages::default();
        source
            .validation_error(&package.version)
            .or_else(|| has_both.then(|| "give `stages` or `source`, not both".into()))
    };
    (bad_stage(package))
        .or_else(|| {
            package
                .interrupt
                .iter()
                .chain(package.config_interrupts.values())
                .find_map(bad_interrupt)
        })
        .or_else(|| package.source.as_ref().and_then(bad_source))
}

fn bad_stage(package: &Package) -> Option<String> {
    let empty = Stage::value_variants().iter().find(|&&stage| {
        package.stages.get(stage).is_some_and(|it| it.run.is_none() && it.check.is_none())
    })?;
    Some(format!("the stage `{empty}` of `{}` needs `run`, `check` or both", package.name))
}

fn bad_interrupt(interrupt: &Interrupt) -> Option<String> {
    match (interrupt.kind, interrupt.services.is_empty()) {
        (InterruptKind::Service, true) => Some("a `service` interrupt needs `services`".into()),
        (InterruptKind::Reboot, false) => Some("a `reboot` interrupt takes no `services`".into()),
        (InterruptKind::None, false) => Some("a `none` interrupt takes no `services`".into()),
        _ => None,
    }
}

fn bad_dependency(package: &Package, all: &[Package]) -> Option<String> {
    package.depends_on.iter().find_map(|needed| {
        let problem = match all.iter().find(|other| other.name == *needed) {
            Some(other) if other.uninstall && !package.uninstall => "is being uninstalled".into(),
            Some(_) => return None,
            None => {
                let others = all.iter().filter(|other| other.name != package.name);
                let names: Vec<&str> = others.map(|other| &*other.name).collect();
                format!("is not in this Rollout{}", text::suggestion(needed, &names))
            }
        };
        Some(format!("`{}` has `{needed}` in dependsOn, which {problem}", package.name))
    })
}

fn cycle(all: &[Package]) -> Option<Flaw> {
    // Take away packages that wait for nothing. Each one left waits for another one left.
    let mut left: Vec<&Package> = all.iter().collect();
    while let Some(free) = left.iter().position(|package| blocker(package, &left).is_none()) {
        left.remove(free);
    }
    let mut path: Vec<&Name> = Vec::new();
    let mut at = *left.first()?;
    while !path.contains(&&at.name) {
        path.push(&at.name);
        at = blocker(at, &left)?;
    }
    let ring = path.into_iter().skip_while(|name| **name != at.name).chain([&at.name]);
    Some(Flaw {
        package: all.iter().position(|package| package.name == at.name)?,
        cause: format!("dependency cycle in dependsOn: {}", text::join(ring, " -> ")),
    })
}

fn blocker<'a>(package: &Package, among: &[&'a Package]) -> Option<&'a Package> {
    among.iter().copied().find(|other| package.depends_on.contains(&other.name))
}
