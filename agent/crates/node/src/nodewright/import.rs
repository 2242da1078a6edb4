//! Turns NodeWright's resources into Rollouts. Pure.
//!
//! Each field is taken out of its object as it is carried over, so whatever is left can be listed.

use nodekeeper_core::model::package::nodewright::PREFIXES;
use serde_json::{Map, Value, json};

const DEFAULT_PRIORITY: i64 = 200;
/// The safest first, which is how NodeWright settles an overlap of compartments.
const STRATEGIES: [&str; 3] = ["fixed", "linear", "exponential"];

pub struct Imported {
    pub rollout: Value,
    /// What was not carried over, or was changed on the way.
    pub notes: Vec<String>,
}

/// An object's fields, and the way to it.
struct Fields {
    path: String,
    rest: Map<String, Value>,
}

impl Fields {
    fn new(path: &str, value: Value) -> Self {
        Self {
            path: path.to_owned(),
            rest: if let Value::Object(rest) = value { rest } else { Map::new() },
        }
    }

    fn take(&mut self, key: &str) -> Value {
        self.rest.remove(key).unwrap_or_default()
    }

    fn inner(&mut self, key: &str) -> Self {
        Self::new(&format!("{}.{key}", self.path), self.take(key))
    }

    fn list(&mut self, key: &str) -> Vec<Self> {
        let items = if let Value::Array(items) = self.take(key) { items } else { Vec::new() };
        (0..)
            .zip(items)
            .map(|(at, it)| Self::new(&format!("{}.{key}[{at}]", self.path), it))
            .collect()
    }

    fn each(self) -> impl Iterator<Item = (String, Self)> {
        self.rest
            .into_iter()
            .map(move |(key, it)| (key.clone(), Self::new(&format!("{}.{key}", self.path), it)))
    }

    fn finish(self, notes: &mut Vec<String>) {
        let left = self.rest.iter().filter(|(_, value)| !is_unset(value));
        notes.extend(left.map(|(key, _)| format!("{}.{key} is not carried over", self.path)));
    }
}

fn is_unset(value: &Value) -> bool {
    [json!(null), json!(false), json!({}), json!([])].contains(value)
}

/// Without the fields that say nothing.
fn object<const N: usize>(fields: [(&str, Value); N]) -> Value {
    fields.into_iter().filter(|(_, value)| !is_unset(value)).collect()
}

fn text(value: Value) -> String {
    match value {
        Value::String(text) => text,
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

pub fn all(documents: Vec<Value>) -> Result<Vec<Imported>, String> {
    let items = |mut it: Value| match it.get_mut("items").map(Value::take) {
        Some(Value::Array(items)) => items,
        _ => vec![it],
    };
    let documents: Vec<_> = documents.into_iter().flat_map(items).collect();
    let of_kind = |kinds: &'static [&str]| {
        documents.iter().filter(|it| {
            it.get("kind").and_then(Value::as_str).is_some_and(|kind| kinds.contains(&kind))
        })
    };
    let policies: Vec<_> = of_kind(&["DeploymentPolicy"]).collect();
    let imported: Vec<_> = of_kind(&["Skyhook", "NodeWright"])
        .map(|it| one(it.clone(), &policies))
        .collect::<Result<_, _>>()?;
    if imported.is_empty() {
        Err("the file holds no Skyhook or NodeWright resource".into())
    } else {
        Ok(imported)
    }
}

fn one(resource: Value, policies: &[&Value]) -> Result<Imported, String> {
    let mut notes =
        vec!["a failed node halts the Rollout; raise failureLimit to go on past some".to_owned()];
    let mut resource = Fields::new("", resource);
    let (mut metadata, mut spec) =
        (resource.inner("metadata"), Fields::new("spec", resource.take("spec")));
    let (name, annotations) = (metadata.take("name"), metadata.take("annotations"));
    let is_set = |key| {
        PREFIXES
            .iter()
            .any(|prefix| annotations.get(format!("{prefix}{key}")).is_some_and(|it| it == "true"))
    };

    let [budget, strategy, compartments] =
        match spec.take("deploymentPolicy").as_str().filter(|it| !it.is_empty()) {
            None => [share(&spec.take("interruptionBudget")), Value::Null, Value::Null],
            Some(wanted) => {
                let policy = policies
                    .iter()
                    .find(|it| it.pointer("/metadata/name").is_some_and(|it| it == wanted));
                let policy = policy.ok_or_else(|| {
                    format!("{name} uses the DeploymentPolicy {wanted}; put that in the file too")
                })?;
                pacing(
                    Fields::new(
                        "DeploymentPolicy spec",
                        policy.get("spec").cloned().unwrap_or_default(),
                    ),
                    &mut notes,
                )
            }
        };
    let mut drain = spec.inner("drainConfig");
    drain.rest.retain(|key, value| (key.as_str(), &*value) != ("ignoreDaemonSets", &json!(true)));
    let on_by_default = |value: Value| json!(value != false);
    let drains = object([
        // Empty, it selects no pod there, and would select every pod here.
        (
            "waitFor",
            spec.inner("podNonInterruptLabels")
                .rest
                .into_iter()
                .filter(|(_, it)| !is_unset(it))
                .collect(),
        ),
        ("timeout", drain.take("timeout")),
        ("evictEmptyDir", on_by_default(drain.take("deleteEmptyDirData"))),
        ("evictUnmanaged", on_by_default(drain.take("force"))),
    ]);
    drain.finish(&mut notes);
    let priority = spec
        .take("priority")
        .as_i64()
        .map(|it| DEFAULT_PRIORITY.saturating_sub(it))
        .filter(|it| *it != 0);
    // A node runs one package at a time, and goes through its Rollouts at its own pace.
    spec.rest.retain(|key, value| {
        key != "serial" && (key.as_str(), &*value) != ("sequencing", &json!("node"))
    });
    let packages: Vec<_> =
        spec.inner("packages").each().map(|(name, it)| package(&name, it, &mut notes)).collect();
    let mut rollout_spec = object([
        ("nodeSelector", spec.take("nodeSelectors")),
        ("tolerations", spec.take("additionalTolerations")),
        ("priority", json!(priority)),
        ("paused", json!(is_set("pause") || is_set("disable"))),
        ("budget", budget),
        ("strategy", strategy),
        ("compartments", compartments),
        ("drain", drains),
    ]);
    rollout_spec
        .as_object_mut()
        .into_iter()
        .for_each(|it| drop(it.insert("packages".into(), json!(packages))));
    spec.finish(&mut notes);
    let rollout = json!({"apiVersion": "nodekeeper.dev/v1alpha1", "kind": "Rollout", "metadata": {"name": name}, "spec": rollout_spec});
    Ok(Imported { rollout, notes })
}

/// There, no budget is every node at once, and zero is one node.
fn share(budget: &Value) -> Value {
    match ["count", "percent"].map(|key| budget.get(key).and_then(Value::as_u64)) {
        [Some(count), _] => json!({"count": count.max(1)}),
        [_, Some(0)] => json!({"count": 1}),
        [_, percent] => json!({"percent": percent.unwrap_or(100)}),
    }
}

/// The budget, the strategy and the compartments.
fn pacing(mut policy: Fields, notes: &mut Vec<String>) -> [Value; 3] {
    let mut pace = |mut fields: Fields| {
        let pace = (share(&fields.take("budget")), strategy(fields.inner("strategy"), notes));
        fields.finish(notes);
        pace
    };
    let (budget, rest_strategy) = pace(policy.inner("default"));
    let compartment = |mut it: Fields| {
        let (name, selector) = (text(it.take("name")), it.take("selector"));
        let (budget, strategy) = pace(it);
        let rank = STRATEGIES
            .iter()
            .position(|kind| strategy.get("type").is_some_and(|it| it == kind))
            .unwrap_or(STRATEGIES.len());
        let size = ["count", "percent"]
            .map(|key| budget.get(key).and_then(Value::as_u64).unwrap_or(u64::MAX));
        (
            (rank, size, name.clone()),
            json!({"name": name, "nodeSelector": selector, "budget": budget, "strategy": strategy}),
        )
    };
    let mut ranked: Vec<_> = policy.list("compartments").into_iter().map(compartment).collect();
    policy.rest.remove("resetBatchStateOnCompletion");
    policy.finish(notes);
    if ranked.is_empty() {
        return [budget, rest_strategy, Value::Null];
    }
    if ranked.len() > 1 {
        notes.push("a node that two compartments select is in the first; check their order".into());
    }
    ranked.sort_by(|(a, _), (b, _)| a.cmp(b));
    // The Rollout's own budget would cap all of them together.
    let rest = json!({"name": "__default__", "nodeSelector": {}, "budget": budget, "strategy": rest_strategy});
    let mut all: Vec<_> = ranked.into_iter().map(|(_, it)| it).chain([rest]).collect();
    all.iter_mut()
        .filter_map(Value::as_object_mut)
        .for_each(|it| it.retain(|key, value| key != "strategy" || !value.is_null()));
    [Value::Null, Value::Null, all.into()]
}

fn strategy(kinds: Fields, notes: &mut Vec<String>) -> Value {
    let Some((kind, mut it)) = kinds.each().next() else { return Value::Null };
    notes.push(format!("{}: no batch will be larger than its budget", it.path));
    let strategy = object([
        ("type", json!(kind)),
        ("initialBatch", it.take("initialBatch")),
        ("delta", it.take("delta")),
        ("growthFactor", it.take("growthFactor")),
    ]);
    it.finish(notes);
    strategy
}

fn package(name: &str, mut fields: Fields, notes: &mut Vec<String>) -> Value {
    let (version, digest) = (text(fields.take("version")), text(fields.take("containerSHA")));
    let image = text(fields.take("image"))
        + &if digest.is_empty() { String::new() } else { format!("@{digest}") };
    let mut env = Map::new();
    for mut variable in fields.list("env") {
        if !variable.rest.contains_key("valueFrom") {
            env.insert(text(variable.take("name")), text(variable.take("value")).into());
        }
        variable.rest.remove("name");
        variable.finish(notes);
    }
    let own = interrupt(fields.inner("interrupt"), notes);
    let by_key: Map<_, _> = fields
        .inner("configInterrupts")
        .each()
        .map(|(key, it)| (key, interrupt(it, notes)))
        .collect();
    let mut uninstall = fields.inner("uninstall");
    fields.rest.remove("name");
    let drains =
        by_key.values().chain([&own]).any(|it| it.get("type").is_some_and(|it| it == "none"));
    let package = object([
        ("name", json!(name)),
        ("version", json!(version)),
        ("source", json!({"image": image})),
        ("dependsOn", fields.inner("dependsOn").each().map(|(name, _)| name).collect()),
        ("env", env.into()),
        ("config", fields.take("configMap")),
        ("timeout", fields.take("stageTimeout")),
        ("drain", json!(drains)),
        ("uninstall", uninstall.take("apply")),
        ("interrupt", own),
        ("configInterrupts", by_key.into()),
    ]);
    uninstall.finish(notes);
    fields.finish(notes);
    package
}

fn interrupt(mut fields: Fields, notes: &mut Vec<String>) -> Value {
    match fields.take("type").as_str() {
        None => Value::Null,
        Some("noop") => json!({"type": "none"}),
        Some("restartAllServices") => {
            notes.push(format!(
                "{}: restartAllServices only reloads sysctls, so it restarts systemd-sysctl",
                fields.path
            ));
            json!({"type": "service", "services": ["systemd-sysctl"]})
        }
        Some(kind) => object([
            ("type", json!(kind)),
            ("services", if kind == "service" { fields.take("services") } else { Value::Null }),
        ]),
    }
}
