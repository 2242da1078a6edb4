//! The `health` section of the config, and how a profile combines with the top-level keys.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::custom::{self, CustomCheck};
use super::kernel_log::class::Overrides;
use super::nic::rate::Rate;
use super::pci::PciAddress;
use crate::model::check::{CUSTOM_PREFIX, Check};
use crate::model::document::or_default;
use crate::model::finding::Severity;
use crate::model::period::{self, Period};
use crate::text;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct HealthSettings {
    pub interval: Period,
    pub timeout: Period,
    #[serde(with = "period::zero_or_period")]
    #[schemars(with = "String")]
    pub settle_after_boot: Duration,
    #[serde(with = "period::zero_or_period")]
    #[schemars(with = "String")]
    pub link_debounce: Duration,
    pub slowdown_fatal_after: Period,
    #[serde(deserialize_with = "or_default")]
    pub repeats: RepeatLimit,
    pub nvml_library: Option<PathBuf>,
    /// A line written to /dev/kmsg is never marked as the kernel's, so tests in a guest need this.
    pub accept_user_records: bool,
    #[serde(deserialize_with = "or_default")]
    pub expect: Expect,
    #[serde(deserialize_with = "or_default")]
    ignore: Ignore,
    #[serde(deserialize_with = "or_default")]
    severity: BTreeMap<CheckPattern, Severity>,
    #[serde(deserialize_with = "or_default")]
    pub xid: Overrides,
    #[serde(deserialize_with = "or_default")]
    pub sxid: Overrides,
    #[serde(deserialize_with = "or_default")]
    profiles: Vec<Profile>,
    #[serde(deserialize_with = "custom::with_unique_names")]
    pub custom: Vec<CustomCheck>,
}

impl Default for HealthSettings {
    fn default() -> Self {
        Self {
            interval: Period::seconds(30),
            timeout: Period::seconds(20),
            settle_after_boot: Duration::from_mins(5),
            link_debounce: Duration::from_secs(4),
            slowdown_fatal_after: Period::minutes(10),
            repeats: RepeatLimit::default(),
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

/// `health.repeats`: `count` occurrences of one fault `within` a period are a finding of their own.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RepeatLimit {
    pub count: NonZeroU32,
    pub within: Period,
}

impl Default for RepeatLimit {
    fn default() -> Self {
        Self { count: const { NonZeroU32::new(3).unwrap() }, within: Period::minutes(30 * 24 * 60) }
    }
}

/// The least hardware that a healthy node has.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Expect {
    pub gpus: Option<usize>,
    pub driver_version: Option<String>,
    pub rdma_ports: Option<usize>,
    pub rdma_rate_gbps: Option<Rate>,
    #[serde(deserialize_with = "or_default")]
    pub nics: Vec<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Ignore {
    #[serde(deserialize_with = "or_default")]
    devices: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    checks: Vec<CheckPattern>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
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
    severity: BTreeMap<CheckPattern, Severity>,
}

/// A check's name, or a pattern. One that matches no check is rejected as a misspelling.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
struct CheckPattern(String);

impl TryFrom<String> for CheckPattern {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let checks: Vec<_> = Check::configurable().map(String::from).collect();
        if name.starts_with(CUSTOM_PREFIX) || checks.iter().any(|check| matches(&name, check)) {
            return Ok(Self(name));
        }
        let checks: Vec<_> = checks.iter().map(String::as_str).collect();
        Err(format!("there is no check `{name}`{}", text::suggestion(&name, &checks)))
    }
}

impl CheckPattern {
    fn selects(&self, check: &Check) -> bool {
        matches(&self.0, &check.to_string())
    }
}

/// The whole of `text` must match, so that `H200` is not found in `GH200`. `*` is any text.
fn matches(pattern: &str, text: &str) -> bool {
    text::matches_glob(&pattern.to_lowercase(), &text.to_lowercase())
}

/// The settings that apply to one node: its profile, if it has one, over the top-level keys.
pub(crate) struct NodeSettings<'a> {
    base: &'a HealthSettings,
    profile: Option<&'a Profile>,
}

impl HealthSettings {
    /// Picks the first profile that the node matches. `product` is its DMI product name.
    pub(crate) fn for_node(&self, gpu_models: &[&str], product: Option<&str>) -> NodeSettings<'_> {
        let profile = self.profiles.iter().find(|profile| profile.applies_to(gpu_models, product));
        NodeSettings { base: self, profile }
    }

    /// `new_names` maps each old name, in any case, to its replacement.
    pub(super) fn rename_ignored_devices(&mut self, new_names: &BTreeMap<String, String>) {
        let of_profiles = self.profiles.iter_mut().map(|profile| &mut profile.ignore);
        for ignore in of_profiles.chain([&mut self.ignore]) {
            for device in &mut ignore.devices {
                let renamed = new_names.iter().find(|(old, _)| old.eq_ignore_ascii_case(device));
                if let Some((_, new)) = renamed {
                    device.clone_from(new);
                }
            }
        }
    }

    /// The interfaces under any `expect.nics`. They are read before the node's profile is known.
    pub fn named_nics(&self) -> Vec<String> {
        let of_profiles = self.profiles.iter().map(|profile| &profile.expect);
        of_profiles.chain([&self.expect]).flat_map(|expect| expect.nics.iter().cloned()).collect()
    }
}

impl Profile {
    fn applies_to(&self, gpu_models: &[&str], product: Option<&str>) -> bool {
        let has_model = |pattern| gpu_models.iter().any(|model| matches(pattern, model));
        let is_product = |pattern| product.is_some_and(|product| matches(pattern, product));
        self.gpu_model.as_deref().is_none_or(has_model)
            && self.product.as_deref().is_none_or(is_product)
    }
}

impl NodeSettings<'_> {
    pub fn profile_name(&self) -> Option<String> {
        self.profile.map(|profile| profile.name.clone())
    }

    pub fn expect(&self) -> Expect {
        let base = self.base.expect.clone();
        let Some(profile) = self.profile else { return base };
        let own = profile.expect.clone();
        Expect {
            gpus: own.gpus.or(base.gpus),
            driver_version: own.driver_version.or(base.driver_version),
            rdma_ports: own.rdma_ports.or(base.rdma_ports),
            rdma_rate_gbps: own.rdma_rate_gbps.or(base.rdma_rate_gbps),
            nics: if own.nics.is_empty() { base.nics } else { own.nics },
        }
    }

    /// A profile adds to what the top level ignores.
    fn ignores(&self) -> impl Iterator<Item = &Ignore> {
        self.profile.map(|profile| &profile.ignore).into_iter().chain([&self.base.ignore])
    }

    /// `name` is any name of the device: its PCI address, its UUID or what the kernel calls it.
    pub fn ignores_device(&self, name: &str) -> bool {
        let address = name.parse::<PciAddress>().ok();
        let selects_device = |pattern: &String| {
            // A PCI address has several spellings, so it is also compared as a number.
            matches(pattern, name) || (address.is_some() && pattern.parse().ok() == address)
        };
        self.ignores().flat_map(|ignore| &ignore.devices).any(selects_device)
    }

    pub fn ignores_check(&self, check: &Check) -> bool {
        self.ignores().flat_map(|ignore| &ignore.checks).any(|pattern| pattern.selects(check))
    }

    /// The profile wins over the top level. Within either, the longest matching pattern wins.
    pub fn severity(&self, check: &Check) -> Option<Severity> {
        let look_up = |severities: &BTreeMap<CheckPattern, Severity>| {
            let matching = severities.iter().filter(|(pattern, _)| pattern.selects(check));
            matching.max_by_key(|(pattern, _)| pattern.0.len()).map(|(_, severity)| *severity)
        };
        let of_profile = self.profile.and_then(|profile| look_up(&profile.severity));
        of_profile.or_else(|| look_up(&self.base.severity))
    }
}
