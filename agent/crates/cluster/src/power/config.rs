//! The file of `--power-config`: how each node's power is controlled.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use nodekeeper_core::model::argv::Argv;
use nodekeeper_core::model::document::{BadFile, Source, or_default};
use nodekeeper_core::model::period::Period;
use nodekeeper_core::planner::power::settings::{ByName, Control, Settings};
use reqwest::Url;
use serde::Deserialize;

use super::secrets;
use crate::loopback::is_loopback;

const DEFAULT_MAX_PER_HOUR: usize = 2;
const DEFAULT_COMMAND_TIMEOUT: Period = Period::minutes(5);
/// In a URL, this stands for the node's name.
const NODE: &str = "{node}";

pub struct PowerConfig {
    max_per_hour: NonZeroUsize,
    min_silence: Duration,
    nodes: ByName<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct File {
    max_per_hour: Option<usize>,
    min_silence: Option<Period>,
    #[serde(deserialize_with = "or_default")]
    nodes: BTreeMap<String, Entry>,
}

#[derive(Clone, Deserialize)]
#[serde(try_from = "WrittenEntry")]
pub enum Entry {
    Redfish(Redfish),
    Command { argv: Argv, timeout: Period },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenEntry {
    redfish: Option<Redfish>,
    command: Option<Argv>,
    timeout: Option<Period>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Redfish {
    pub url: SystemUrl,
    pub username: String,
    pub password_file: PathBuf,
    pub ca_file: Option<PathBuf>,
}

/// The URL of a Redfish `ComputerSystem`, maybe with [`NODE`] in it.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct SystemUrl(String);

impl PowerConfig {
    /// Also reads each file that the config names, so that a mistake shows now and not when a node hangs.
    pub fn parse(source: &Source) -> Result<Self, BadFile> {
        let Ok([File { max_per_hour, min_silence, mut nodes }]) =
            <[File; 1]>::try_from(source.documents()?)
        else {
            return Err(source.error("a power config is one document, with the key `nodes`"));
        };
        let max_per_hour = NonZeroUsize::new(max_per_hour.unwrap_or(DEFAULT_MAX_PER_HOUR))
            .ok_or_else(|| source.error("maxPerHour must be at least 1"))?;
        let mut users_of_url = BTreeMap::new();
        for (name, entry) in &mut nodes {
            if !name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.' | '*')) {
                return Err(source.error(format!(
                    "nodes.{name} can match no node; use a-z, 0-9, `-` and `.`, and `*` for any text"
                )));
            }
            let Entry::Redfish(redfish) = entry else { continue };
            for path in redfish.ca_file.iter_mut().chain([&mut redfish.password_file]) {
                *path = source.folder().join(&path);
            }
            let error = |cause: String| source.error(format!("nodes.{name}.redfish: {cause}"));
            secrets::password(&redfish.password_file).map_err(|bad| error(bad.to_string()))?;
            if let Some(path) = &redfish.ca_file {
                secrets::certificates(path).map_err(|bad| error(bad.to_string()))?;
            }
            if (redfish.url.is_fixed() || !name.contains('*'))
                && let Some(other) = users_of_url.insert(redfish.url.of(name).map_err(error)?, name)
            {
                return Err(error(format!("{other} has the same url; give each node its own")));
            }
        }
        let min_silence = min_silence.map(Period::get).unwrap_or_default();
        Ok(Self { max_per_hour, min_silence, nodes: ByName(nodes) })
    }

    pub(crate) fn entry(&self, node: &str) -> Option<&Entry> {
        self.nodes.find(node).map(|(_, entry)| entry)
    }

    pub(crate) fn for_planner(&self) -> Settings {
        let control = |entry: &Entry| match entry {
            Entry::Redfish(redfish) => Control::Redfish { has_fixed_url: redfish.url.is_fixed() },
            Entry::Command { timeout, .. } => Control::Command { timeout: timeout.get() },
        };
        let nodes = self.nodes.0.iter().map(|(name, entry)| (name.clone(), control(entry)));
        Settings {
            max_per_hour: self.max_per_hour,
            min_silence: self.min_silence,
            nodes: ByName(nodes.collect()),
        }
    }
}

impl TryFrom<WrittenEntry> for Entry {
    type Error = &'static str;

    fn try_from(
        WrittenEntry { redfish, command, timeout }: WrittenEntry,
    ) -> Result<Self, Self::Error> {
        match (redfish, command) {
            (Some(_), None) if timeout.is_some() => Err("`timeout` is only for a `command`"),
            (Some(redfish), None) => Ok(Self::Redfish(redfish)),
            (None, Some(argv)) => {
                Ok(Self::Command { argv, timeout: timeout.unwrap_or(DEFAULT_COMMAND_TIMEOUT) })
            }
            _ => Err("a node needs exactly one of `redfish` and `command`"),
        }
    }
}

impl SystemUrl {
    fn is_fixed(&self) -> bool {
        !self.0.contains(NODE)
    }

    /// Kubernetes allows only letters, digits, `-` and `.` in a name, so a name cannot end the host
    /// part of the URL. An error does not quote the URL, which may have a password in it.
    pub fn of(&self, node: &str) -> Result<Url, String> {
        let url = Url::parse(&self.0.replace(NODE, node)).map_err(|error| {
            format!("the url is not one like https://bmc.example/redfish/v1/Systems/1: {error}")
        })?;
        if !url.username().is_empty() || url.password().is_some() {
            Err("the url must have no login in it; use `username` and `passwordFile`".into())
        } else if url.scheme() == "https"
            || (url.scheme() == "http" && url.host_str().is_some_and(is_loopback))
        {
            Ok(url)
        } else {
            Err("the url must start with https://, since the password is sent to it".into())
        }
    }
}

impl TryFrom<String> for SystemUrl {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.replace(NODE, "").contains(['{', '}']) {
            return Err(format!("the url may have no placeholder but {NODE}"));
        }
        let url = Self(text);
        url.of("node")?;
        Ok(url)
    }
}
