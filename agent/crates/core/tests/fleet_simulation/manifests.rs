//! The Rollouts and the Budget that an operator applies.

use nodekeeper_core::model::rollout::Spec;
use nodekeeper_core::planner::fleet::Node;
use nodekeeper_core::planner::validated::{InvalidRollout, ValidBudget, ValidRollout};
use serde_json::{Value, json};

use crate::time::{MINUTE, Seconds, moment};

pub const POOL_LABEL: &str = "pool";
pub const RACK_LABEL: &str = "rack";
/// The `apply` stage of this version always fails.
pub const BROKEN_VERSION: u8 = 0;

/// Each Rollout has packages of one shape. `Stack` and `Driver` share a package.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    strum::IntoStaticStr,
    strum::EnumString,
    strum::VariantArray,
)]
#[strum(serialize_all = "lowercase")]
pub enum RolloutName {
    /// One package with a reboot.
    Driver,
    /// A kernel with a reboot, and then a driver with another.
    Stack,
    /// A flash under `ifKilled: hold`. Its version 2 needs a reboot.
    Firmware,
    /// A setting that needs no drain.
    Sysctl,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Batches {
    None,
    Growing,
    Soaked,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "each is a field of its own in the spec")]
pub struct Manifest {
    pub name: RolloutName,
    pub version: u8,
    /// Changing it makes a new document, which asks for nothing new.
    pub timeout_minutes: u8,
    pub budget: u8,
    pub failure_limit: u8,
    pub batches: Batches,
    pub canaries: Option<u8>,
    pub has_drain_timeout: bool,
    pub includes_quarantined: bool,
    pub has_self_test: bool,
    pub is_paused: bool,
    pub is_valid: bool,
}

impl Manifest {
    pub fn selects(node: &Node) -> bool {
        node.labels.contains_key(POOL_LABEL)
    }

    /// Each package's name and version.
    pub fn versions(&self) -> Vec<(&'static str, u8)> {
        match self.name {
            RolloutName::Stack => vec![("kernel", 1), ("driver", self.version)],
            name => vec![(name.into(), self.version)],
        }
    }

    fn package(&self, name: &str, version: u8) -> Value {
        let (run, checked) = (json!({"run": "x"}), json!({"run": "x", "check": "x"}));
        let mut package = match name {
            "driver" => json!({
                "interrupt": {"type": "reboot"},
                "stages": {"prepare": run, "apply": checked, "postInterrupt": run},
            }),
            "kernel" => json!({"interrupt": {"type": "reboot"}, "stages": {"apply": run}}),
            "firmware" => json!({"ifKilled": "hold", "drain": true, "stages": {"apply": run}}),
            _ => json!({"stages": {"apply": checked}}),
        };
        if (name, version) == ("firmware", 2) {
            package["interrupt"] = json!({"type": "reboot"});
        }
        if (self.name, name) == (RolloutName::Stack, "driver") {
            package["dependsOn"] = json!(["kernel"]);
        }
        package["name"] = name.into();
        package["version"] = version.to_string().into();
        package["attempts"] = 2.into();
        package["timeout"] = format!("{}m", self.timeout_minutes).into();
        package
    }

    pub fn validate(&self) -> Result<ValidRollout, InvalidRollout> {
        let packages = self.versions().into_iter();
        let spec = json!({
            "nodeSelector": {"matchLabels": {POOL_LABEL: "gpu"}},
            "budget": {"count": self.budget},
            "canary": self.canaries.map(|count| json!({"count": count})),
            "failureLimit": self.failure_limit,
            "returnWithin": "4m",
            "includeQuarantined": self.includes_quarantined,
            "selfTest": self.has_self_test,
            "paused": self.is_paused,
            "drain": {"timeout": self.has_drain_timeout.then_some("3m"), "retryAfter": "1m"},
            "strategy": match self.batches {
                Batches::None => Value::Null,
                Batches::Growing => json!({"type": "exponential"}),
                Batches::Soaked => json!({"type": "fixed", "soak": "2m"}),
            },
            // Only `Exists` may go without a key.
            "tolerations": if self.is_valid { json!([]) } else { json!([{"operator": "Equal"}]) },
            "packages": packages.map(|(name, version)| self.package(name, version)).collect::<Vec<_>>(),
        });
        let spec: Spec = serde_json::from_value(spec).unwrap();
        let selector = spec.node_selector.clone();
        ValidRollout::new(self.name.into(), spec)
            .map_err(|cause| InvalidRollout { cause, selector })
    }
}

/// The limits that the Budget has for a whole run.
#[derive(Debug, Clone, Copy)]
pub struct FleetLimits {
    pub max_slots: u8,
    pub has_one_slot_per_rack: bool,
}

/// What an edit of the Budget may add to its [`FleetLimits`].
#[derive(Debug, Clone, Copy, Default)]
pub struct ExtraLimits {
    pub max_unavailable: Option<u8>,
    /// A window that closes this long after the edit. The next opens five minutes later.
    pub window_closes_in: Option<Seconds>,
}

pub fn budget(limits: FleetLimits, extra: ExtraLimits, now: Seconds) -> ValidBudget {
    let window = |opens: Seconds, length: Seconds| {
        let start = moment(opens).0.strftime("%H:%M").to_string();
        json!({"start": start, "duration": format!("{length}s")})
    };
    let windows = extra.window_closes_in.map(|closes_in| {
        [window(0, now + closes_in), window(now + closes_in + 5 * MINUTE, 1200 * MINUTE)]
    });
    let spec = json!({
        "maxSlots": {"count": limits.max_slots},
        "maxUnavailable": extra.max_unavailable.map(|count| json!({"count": count})),
        "domains": limits.has_one_slot_per_rack.then(|| json!([{"label": RACK_LABEL, "maxSlots": 1}])),
        "windows": windows,
    });
    let budget = ValidBudget::new("fleet", serde_json::from_value(spec).unwrap());
    assert!(budget.windows.is_ok(), "{budget:?}");
    budget
}
