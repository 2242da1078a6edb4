//! The `health` section of the config.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::kernel_log::codes::Overrides;
use super::nic::rate;
use super::{checks, custom, pci};
use crate::model::document::or_default;
use crate::model::finding::Severity;
use crate::model::period::{self, Period};
use crate::text;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct HealthSettings {
    pub interval: Period,
    pub timeout: Period,
    #[serde(with = "period::zero_or_period")]
    pub settle_after_boot: Duration,
    #[serde(with = "period::zero_or_period")]
    pub link_debounce: Duration,
    pub slowdown_fatal_after: Period,
    pub nvml_library: Option<PathBuf>,
    /// A line written to /dev/kmsg is never marked as the kernel's, so tests in a guest need this.
    pub accept_user_records: bool,
    #[serde(deserialize_with = "or_default")]
    pub expect: Expect,
    #[serde(deserialize_with = "or_default")]
    ignore: Ignore,
    #[serde(deserialize_with = "or_default")]
    severity: BTreeMap<CheckName, Severity>,
    #[serde(deserialize_with = "or_default")]
    pub xid: Overrides,
    #[serde(deserialize_with = "or_default")]
    pub sxid: Overrides,
    #[serde(deserialize_with = "or_default")]
    profiles: Vec<Profile>,
    #[serde(deserialize_with = "custom::distinct")]
    pub custom: Vec<custom::Check>,
}

impl Default for HealthSettings {
    fn default() -> Self {
        Self {
            interval: Period::seconds(30),
            timeout: Period::seconds(20),
            settle_after_boot: Duration::from_mins(5),
            link_debounce: Duration::from_secs(4),
            slowdown_fatal_after: Period::minutes(10),
            nvml_library: None,
            accept_user_records: false,
            expect: Expect::default(),
            ignore: Ignore::default(),
            severity: BTreeMap::new(),
            xid: Overrides::new(),
            sxid: Overrides::new(),
            profiles: Vec::new(),
            custom: Vec::new(),
        }
    }
}

/// The least that a healthy node has.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Expect {
    pub gpus: Option<usize>,
    pub driver_version: Option<String>,
    pub rdma_ports: Option<usize>,
    pub rdma_rate_gbps: Option<rate::Rate>,
    #[serde(deserialize_with = "or_default")]
    pub nics: Vec<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Ignore {
    #[serde(deserialize_with = "or_default")]
    devices: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    checks: Vec<CheckName>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Profile {
    name: String,
    gpu_model: Option<String>,
    /// The DMI product name.
    product: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    expect: Expect,
    #[serde(default, deserialize_with = "or_default")]
    ignore: Ignore,
    #[serde(default, deserialize_with = "or_default")]
    severity: BTreeMap<CheckName, Severity>,
}

/// A check's name, or a pattern that matches at least one.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
struct CheckName(String);

impl TryFrom<String> for CheckName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        if name.starts_with("custom.") || checks::ALL.iter().any(|check| matches(&name, check)) {
            Ok(Self(name))
        } else {
            Err(format!("there is no check `{name}`{}", text::suggestion(&name, checks::ALL)))
        }
    }
}

/// The whole of `text` must match, so that `H200` is not found in `GH200`. `*` is any text.
fn matches(pattern: &str, text: &str) -> bool {
    text::matches_glob(&pattern.to_lowercase(), &text.to_lowercase())
}

/// The settings for one machine: the first profile that it matches, over the rest.
pub struct Rules<'a> {
    base: &'a HealthSettings,
    profile: Option<&'a Profile>,
}

impl HealthSettings {
    pub fn rules(&self, gpu_models: &[&str], product: Option<&str>) -> Rules<'_> {
        let fits = |profile: &&Profile| {
            profile
                .gpu_model
                .as_ref()
                .is_none_or(|it| gpu_models.iter().any(|model| matches(it, model)))
                && profile
                    .product
                    .as_ref()
                    .is_none_or(|it| product.is_some_and(|name| matches(it, name)))
        };
        Rules { base: self, profile: self.profiles.iter().find(fits) }
    }

    pub fn rename_devices(&mut self, names: &BTreeMap<String, String>) {
        let ignores = self.profiles.iter_mut().map(|it| &mut it.ignore).chain([&mut self.ignore]);
        for device in ignores.flat_map(|it| &mut it.devices) {
            if let Some((_, name)) = names.iter().find(|(old, _)| old.eq_ignore_ascii_case(device))
            {
                device.clone_from(name);
            }
        }
    }

    /// The interfaces that any profile may turn out to expect.
    pub fn named_nics(&self) -> Vec<String> {
        let expects = self.profiles.iter().map(|it| &it.expect).chain([&self.expect]);
        expects.flat_map(|it| it.nics.iter().cloned()).collect()
    }
}

impl Rules<'_> {
    pub fn profile(&self) -> Option<String> {
        self.profile.map(|profile| profile.name.clone())
    }

    pub fn expect(&self) -> Expect {
        let (base, own) = (
            self.base.expect.clone(),
            self.profile.map(|it| it.expect.clone()).unwrap_or_default(),
        );
        Expect {
            gpus: own.gpus.or(base.gpus),
            driver_version: own.driver_version.or(base.driver_version),
            rdma_ports: own.rdma_ports.or(base.rdma_ports),
            rdma_rate_gbps: own.rdma_rate_gbps.or(base.rdma_rate_gbps),
            nics: if own.nics.is_empty() { base.nics } else { own.nics },
        }
    }

    fn ignores(&self) -> impl Iterator<Item = &Ignore> {
        self.profile.map(|it| &it.ignore).into_iter().chain([&self.base.ignore])
    }

    /// `name` is any of the device's: its PCI address, its UUID or what the kernel calls it.
    pub fn ignores_device(&self, name: &str) -> bool {
        let address = |text: &str| text.parse::<pci::PciAddress>().ok();
        let is_it = |it: &String| {
            matches(it, name) || address(it).is_some_and(|it| Some(it) == address(name))
        };
        self.ignores().flat_map(|it| &it.devices).any(is_it)
    }

    pub fn ignores_check(&self, check: &str) -> bool {
        self.ignores().flat_map(|it| &it.checks).any(|it| matches(&it.0, check))
    }

    /// Where several patterns match, the longest wins.
    pub fn severity(&self, check: &str) -> Option<Severity> {
        self.profile.map(|it| &it.severity).into_iter().chain([&self.base.severity]).find_map(
            |all| {
                let matching = all.iter().filter(|(name, _)| matches(&name.0, check));
                matching.max_by_key(|(name, _)| name.0.len()).map(|(_, severity)| *severity)
            },
        )
    }
}
