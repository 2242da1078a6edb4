//! A NodeWright package's `config.json`, schema v1.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Component, Path, PathBuf};

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::content::Manifest;
use super::{Scripts, Stages};
use crate::model::document;
use crate::model::names::{FileName, Name};

/// Of its labels and annotations, before and after the project's renaming.
pub const PREFIXES: [&str; 2] = ["skyhook.nvidia.com/", "nodewright.nvidia.com/"];
pub const STEPS: &str = "skyhook_dir";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    Apply,
    ApplyCheck,
    Config,
    ConfigCheck,
    PostInterrupt,
    PostInterruptCheck,
    Upgrade,
    UpgradeCheck,
    Uninstall,
    UninstallCheck,
}

impl Mode {
    pub const PAIRS: [(Self, Self); 5] = [
        (Self::Apply, Self::ApplyCheck),
        (Self::Config, Self::ConfigCheck),
        (Self::PostInterrupt, Self::PostInterruptCheck),
        (Self::Upgrade, Self::UpgradeCheck),
        (Self::Uninstall, Self::UninstallCheck),
    ];

    /// The mode that a check is of, or else itself.
    pub fn work(self) -> Self {
        Self::PAIRS.iter().find(|(_, check)| *check == self).map_or(self, |(work, _)| *work)
    }

    pub fn is_check(self) -> bool {
        self.work() != self
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Deserialize)]
pub struct Config {
    #[serde(rename = "schema_version")]
    _schema_version: SchemaVersion,
    pub package_name: Name,
    /// It names a folder.
    pub package_version: FileName,
    pub expected_config_files: Vec<String>,
    modes: BTreeMap<Mode, Vec<Step>>,
}

#[derive(Deserialize)]
enum SchemaVersion {
    #[serde(rename = "v1")]
    V1,
}

/// `on_host` is not here: every step runs on the host.
#[derive(Deserialize)]
pub struct Step {
    pub path: PathBuf,
    pub arguments: Vec<String>,
    pub returncodes: Vec<i32>,
    /// The script guards itself, so no flag skips it.
    pub idempotence: bool,
    pub upgrade_step: bool,
    #[serde(default, deserialize_with = "document::or_default")]
    pub env: BTreeMap<String, String>,
}

/// Each stage calls back into this program, which runs that mode's steps.
pub fn manifest(config: &Config) -> anyhow::Result<Manifest> {
    let call = |mode| format!("exec \"$NODEKEEPER_AGENT\" nodewright-stage {mode}").try_into().ok();
    let [apply, configure, post_interrupt, upgrade, uninstall] =
        Mode::PAIRS.map(|(work, check)| {
            // With no steps, an upgrade must still stand in for apply, and an apply still lays `root_dir`.
            let is_there =
                matches!(work, Mode::Apply | Mode::Upgrade) || !config.steps(check).is_empty();
            is_there.then(|| Scripts { run: call(work), check: call(check) })
        });
    let stages =
        Stages { prepare: None, apply, upgrade, config: configure, post_interrupt, uninstall };
    Ok(Manifest { stages, ..Manifest::default() })
}

impl Config {
    pub fn steps(&self, mode: Mode) -> &[Step] {
        self.modes.get(&mode).map_or(&[], Vec::as_slice)
    }

    pub fn validation_error(&self, has_script: &dyn Fn(&Path) -> bool) -> Option<String> {
        let has = |mode| !self.steps(mode).is_empty();
        if !Mode::PAIRS.iter().any(|(work, _)| has(*work)) {
            return Some("it has no steps, or only checks".into());
        }
        let unchecked = Mode::PAIRS.iter().find(|(work, check)| has(*work) && !has(*check));
        let mut steps =
            self.modes.iter().flat_map(|(mode, steps)| (0..).zip(steps).map(move |it| (*mode, it)));
        (unchecked
            .map(|(work, check)| format!("modes.{work} has steps, and modes.{check} has none")))
        .or_else(|| {
            steps.find_map(|(mode, (at, step))| {
                Some(format!("modes.{mode}[{at}]: {}", step.validation_error(mode, has_script)?))
            })
        })
    }
}

impl Step {
    fn validation_error(&self, mode: Mode, has_script: &dyn Fn(&Path) -> bool) -> Option<String> {
        let path = self.path.display();
        if !self.path.components().all(|it| matches!(it, Component::Normal(_) | Component::CurDir))
        {
            Some(format!("{path} leads out of {STEPS}"))
        } else if !has_script(&self.path) {
            Some(format!("{STEPS}/{path} is missing"))
        } else if self.returncodes.is_empty() {
            Some("it has no returncodes".into())
        } else {
            let is_misused =
                self.upgrade_step && (mode.work() != Mode::Upgrade || !self.arguments.is_empty());
            is_misused.then(|| {
                "an upgrade_step takes no arguments, and belongs in upgrade or upgrade-check".into()
            })
        }
    }
}
