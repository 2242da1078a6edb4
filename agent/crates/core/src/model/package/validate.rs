//! The rules for packages that span several fields or several packages.

use super::spec::{Interrupt, InterruptKind, MAX_PACKAGES, Package, Stage, Stages};
use crate::model::names::Name;
use crate::text;

#[derive(Debug, thiserror::Error)]
#[error("spec.packages[{package}]: {cause}")]
pub struct ValidationError {
    /// The index of the package that is wrong.
    pub package: usize,
    cause: String,
}

/// Checks all the packages of one Rollout.
pub fn packages(all: &[Package]) -> Result<(), ValidationError> {
    if all.len() > MAX_PACKAGES {
        let cause = format!("a Rollout holds at most {MAX_PACKAGES} packages");
        return Err(ValidationError { package: MAX_PACKAGES, cause });
    }
    for (index, checked) in all.iter().enumerate() {
        let error = |cause| ValidationError { package: index, cause };
        if all.iter().take(index).any(|earlier| earlier.name == checked.name) {
            return Err(error(format!("duplicate package name `{}`", checked.name)));
        }
        package(checked).map_err(error)?;
        dependencies(checked, all).map_err(error)?;
    }
    match dependency_cycle(all) {
        Some(error) => Err(error),
        None => Ok(()),
    }
}

/// Checks one package, without regard to the others in its Rollout.
pub fn package(package: &Package) -> Result<(), String> {
    for &stage in Stage::ALL {
        let scripts = package.stages.get(stage);
        if scripts.is_some_and(|scripts| scripts.run.is_none() && scripts.check.is_none()) {
            let name = &package.name;
            return Err(format!("the stage `{stage}` of `{name}` needs `run`, `check` or both"));
        }
    }
    package.interrupt.iter().chain(package.config_interrupts.values()).try_for_each(interrupt)?;
    if let Some(name) = package.secret_env.keys().find(|name| package.env.contains_key(name)) {
        return Err(format!("`{name}` is in both `env` and `secretEnv`; keep one"));
    }
    if let Some(source) = &package.source {
        source.validate(&package.version)?;
        if package.stages != Stages::default() {
            return Err("give `stages` or `source`, not both".into());
        }
    }
    Ok(())
}

fn interrupt(interrupt: &Interrupt) -> Result<(), String> {
    match (interrupt.kind, interrupt.services.as_slice()) {
        (InterruptKind::Service, []) => Err("a `service` interrupt needs `services`".into()),
        (InterruptKind::Reboot, [_, ..]) => Err("a `reboot` interrupt takes no `services`".into()),
        (InterruptKind::None, [_, ..]) => Err("a `none` interrupt takes no `services`".into()),
        _ => Ok(()),
    }
}

fn dependencies(package: &Package, all: &[Package]) -> Result<(), String> {
    for needed in &package.depends_on {
        let problem = match all.iter().find(|other| other.name == *needed) {
            Some(other) if other.uninstall && !package.uninstall => "is being uninstalled".into(),
            Some(_) => continue,
            None => {
                let others = all.iter().filter(|other| other.name != package.name);
                let names: Vec<&str> = others.map(|other| &*other.name).collect();
                format!("is not in this Rollout{}", text::suggestion(needed, &names))
            }
        };
        return Err(format!("`{}` has `{needed}` in dependsOn, which {problem}", package.name));
    }
    Ok(())
}

/// Describes one cycle in `dependsOn`, if there is any.
fn dependency_cycle(all: &[Package]) -> Option<ValidationError> {
    // Remove packages that wait for nothing, until each one that is left waits for another one left.
    let mut left: Vec<&Package> = all.iter().collect();
    while let Some(free) = left.iter().position(|package| dependency(package, &left).is_none()) {
        left.remove(free);
    }
    // Following dependencies from any of those must come back to a package already visited.
    let mut visited: Vec<&Name> = Vec::new();
    let mut current = *left.first()?;
    while !visited.contains(&&current.name) {
        visited.push(&current.name);
        current = dependency(current, &left)?;
    }
    let cycle = visited.into_iter().skip_while(|name| **name != current.name);
    let cycle = text::join(cycle.chain([&current.name]), " -> ");
    Some(ValidationError {
        package: all.iter().position(|package| package.name == current.name)?,
        cause: format!("dependency cycle in dependsOn: {cycle}"),
    })
}

/// The first of `candidates` that `package` depends on.
fn dependency<'a>(package: &Package, candidates: &[&'a Package]) -> Option<&'a Package> {
    candidates.iter().copied().find(|other| package.depends_on.contains(&other.name))
}
