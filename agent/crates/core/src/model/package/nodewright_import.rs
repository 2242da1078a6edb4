//! Converts NodeWright's resources into Rollouts.
//!
//! Each field is removed from its object as it is converted, so whatever is left can be listed as
//! not carried over.

use serde_json::{Map, Value, json};

use super::nodewright::PREFIXES;

/// NodeWright's default priority. There a lower number goes first, and here a higher one.
const DEFAULT_PRIORITY: i64 = 200;
/// The safest strategy is first. NodeWright gives a node that two compartments select to the safer.
const STRATEGIES: [&str; 3] = ["fixed", "linear", "exponential"];

pub struct Imported {
    pub rollout: Value,
    /// What was not carried over, or was changed on the way.
    pub notes: Vec<String>,
}

/// Converts each Skyhook or NodeWright resource in `documents`, which may be `kubectl` lists.
pub fn convert(documents: Vec<Value>) -> Result<Vec<Imported>, String> {
    let mut resources = Vec::new();
    let mut policies = Vec::new();
    for object in documents.into_iter().flat_map(list_items) {
        match object.get("kind").and_then(Value::as_str) {
            Some("Skyhook" | "NodeWright") => resources.push(object),
            Some("DeploymentPolicy") => policies.push(object),
            _ => {}
        }
    }
    if resources.is_empty() {
        return Err("the file holds no Skyhook or NodeWright resource".into());
    }
    resources.into_iter().map(|resource| rollout(resource, &policies)).collect()
}

/// The items of a list, or else the document itself.
fn list_items(mut document: Value) -> Vec<Value> {
    match document.get_mut("items").map(Value::take) {
        Some(Value::Array(items)) => items,
        _ => vec![document],
    }
}

fn rollout(resource: Value, policies: &[Value]) -> Result<Imported, String> {
    let mut notes =
        vec!["a failed node halts the Rollout; raise failureLimit to go on past some".to_owned()];
    let mut resource = Fields::new("", resource);
    let mut metadata = resource.take_object("metadata");
    let mut spec = Fields::new("spec", resource.take("spec"));
    let name = metadata.take("name");

    let pacing = match spec.take("deploymentPolicy").as_str() {
        None | Some("") => {
            Pacing { budget: budget(&spec.take("interruptionBudget")), ..Pacing::default() }
        }
        Some(wanted) => {
            let Some(policy) = policy_spec(policies, wanted) else {
                return Err(format!(
                    "{name} uses the DeploymentPolicy {wanted}; put that in the file too"
                ));
            };
            pacing(policy, &mut notes)
        }
    };
    let drain = drain(&mut spec, &mut notes);
    // Here a node always runs one package at a time, and goes through its Rollouts at its own pace.
    spec.discard("serial");
    spec.discard_if("sequencing", &json!("node"));
    let packages: Vec<_> = spec
        .take_object("packages")
        .into_objects()
        .map(|(name, fields)| package(&name, fields, &mut notes))
        .collect();
    let mut rollout_spec = fields_that_are_set([
        ("nodeSelector", spec.take("nodeSelectors")),
        ("tolerations", spec.take("additionalTolerations")),
        ("priority", priority(&spec.take("priority"))),
        ("paused", json!(is_paused(&metadata.take("annotations")))),
        ("budget", pacing.budget),
        ("strategy", pacing.strategy),
        ("compartments", pacing.compartments.into()),
        ("drain", drain),
    ]);
    // A Rollout needs this key even if the list is empty.
    rollout_spec.insert("packages".into(), packages.into());
    spec.note_leftovers(&mut notes);
    let rollout = json!({
        "apiVersion": "nodekeeper.dev/v1alpha1",
        "kind": "Rollout",
        "metadata": {"name": name},
        "spec": rollout_spec,
    });
    Ok(Imported { rollout, notes })
}

fn is_paused(annotations: &Value) -> bool {
    let is_true = |key: String| annotations.get(key).is_some_and(|value| value == "true");
    PREFIXES
        .iter()
        .any(|prefix| is_true(format!("{prefix}pause")) || is_true(format!("{prefix}disable")))
}

fn priority(priority: &Value) -> Value {
    match priority.as_i64() {
        None | Some(DEFAULT_PRIORITY) => Value::Null,
        Some(priority) => json!(DEFAULT_PRIORITY.saturating_sub(priority)),
    }
}

fn drain(spec: &mut Fields, notes: &mut Vec<String>) -> Value {
    // An empty selector selects no pod in NodeWright, and would select every pod here.
    let mut wait_for = spec.take_object("podNonInterruptLabels").remaining;
    wait_for.retain(|_, value| !is_unset(value));
    let mut config = spec.take_object("drainConfig");
    config.discard_if("ignoreDaemonSets", &json!(true));
    let true_by_default = |value: Value| json!(value != false);
    let drain = fields_that_are_set([
        ("waitFor", wait_for.into()),
        ("timeout", config.take("timeout")),
        ("evictEmptyDir", true_by_default(config.take("deleteEmptyDirData"))),
        ("evictUnmanaged", true_by_default(config.take("force"))),
    ]);
    config.note_leftovers(notes);
    drain.into()
}

/// In NodeWright, no budget means every node at once, and zero means one node.
fn budget(budget: &Value) -> Value {
    let number = |key| budget.get(key).and_then(Value::as_u64);
    match (number("count"), number("percent")) {
        (Some(count), _) => json!({"count": count.max(1)}),
        (None, Some(0)) => json!({"count": 1}),
        (None, percent) => json!({"percent": percent.unwrap_or(100)}),
    }
}

fn policy_spec(policies: &[Value], name: &str) -> Option<Fields> {
    let policy =
        policies.iter().find(|policy| policy.pointer("/metadata/name") == Some(&json!(name)))?;
    Some(Fields::new("DeploymentPolicy spec", policy.get("spec").cloned().unwrap_or_default()))
}

/// The fields of a Rollout that say how many nodes go at once.
#[derive(Default)]
struct Pacing {
    budget: Value,
    strategy: Value,
    compartments: Vec<Value>,
}

fn pacing(mut policy: Fields, notes: &mut Vec<String>) -> Pacing {
    let default =
        Compartment::new("__default__".into(), json!({}), policy.take_object("default"), notes);
    let mut compartments = Vec::new();
    for mut fields in policy.take_list("compartments") {
        let name = text(fields.take("name"));
        compartments.push(Compartment::new(name, fields.take("selector"), fields, notes));
    }
    policy.discard("resetBatchStateOnCompletion");
    policy.note_leftovers(notes);
    if compartments.is_empty() {
        return Pacing { budget: default.budget, strategy: default.strategy, ..Pacing::default() };
    }
    if compartments.len() > 1 {
        notes.push("a node that two compartments select is in the first; check their order".into());
    }
    compartments.sort_by_cached_key(Compartment::precedence);
    // The default becomes a last compartment, since the Rollout's own budget would cap all together.
    compartments.push(default);
    let compartments = compartments.into_iter().map(Compartment::into_json).collect();
    Pacing { compartments, ..Pacing::default() }
}

struct Compartment {
    name: String,
    selector: Value,
    budget: Value,
    strategy: Value,
}

impl Compartment {
    fn new(name: String, selector: Value, mut fields: Fields, notes: &mut Vec<String>) -> Self {
        let budget = budget(&fields.take("budget"));
        let strategy = strategy(fields.take_object("strategy"), notes);
        fields.note_leftovers(notes);
        Self { name, selector, budget, strategy }
    }

    /// Sorts by the safer strategy, then the smaller budget, then the name.
    fn precedence(&self) -> impl Ord + use<> {
        let strategy = STRATEGIES.iter().position(|kind| has_type(&self.strategy, kind));
        let size = |key| self.budget.get(key).and_then(Value::as_u64).unwrap_or(u64::MAX);
        (strategy.unwrap_or(STRATEGIES.len()), size("count"), size("percent"), self.name.clone())
    }

    fn into_json(self) -> Value {
        let mut fields = Map::new();
        fields.insert("name".into(), self.name.into());
        fields.insert("nodeSelector".into(), self.selector);
        fields.insert("budget".into(), self.budget);
        if !self.strategy.is_null() {
            fields.insert("strategy".into(), self.strategy);
        }
        fields.into()
    }
}

/// NodeWright writes a strategy as `{KIND: {...}}`.
fn strategy(by_kind: Fields, notes: &mut Vec<String>) -> Value {
    let Some((kind, mut fields)) = by_kind.into_objects().next() else { return Value::Null };
    notes.push(format!("{}: no batch will be larger than its budget", fields.path));
    let strategy = fields_that_are_set([
        ("type", json!(kind)),
        ("initialBatch", fields.take("initialBatch")),
        ("delta", fields.take("delta")),
        ("growthFactor", fields.take("growthFactor")),
    ]);
    fields.note_leftovers(notes);
    strategy.into()
}

fn package(name: &str, mut fields: Fields, notes: &mut Vec<String>) -> Value {
    let mut image = text(fields.take("image"));
    let digest = text(fields.take("containerSHA"));
    if !digest.is_empty() {
        image = format!("{image}@{digest}");
    }
    let env = environment(fields.take_list("env"), notes);
    let own_interrupt = interrupt(fields.take_object("interrupt"), notes);
    let config_interrupts: Map<_, _> = fields
        .take_object("configInterrupts")
        .into_objects()
        .map(|(key, fields)| (key, interrupt(fields, notes)))
        .collect();
    // NodeWright drains for a `noop` interrupt, and `none` does not drain here.
    let drains = config_interrupts
        .values()
        .chain([&own_interrupt])
        .any(|interrupt| has_type(interrupt, "none"));
    let depends_on = fields.take_object("dependsOn").into_objects().map(|(name, _)| name).collect();
    let mut uninstall = fields.take_object("uninstall");
    fields.discard("name");
    let package = fields_that_are_set([
        ("name", json!(name)),
        ("version", json!(text(fields.take("version")))),
        ("source", json!({"image": image})),
        ("dependsOn", depends_on),
        ("env", env),
        ("config", fields.take("configMap")),
        ("timeout", fields.take("stageTimeout")),
        ("drain", json!(drains)),
        ("uninstall", uninstall.take("apply")),
        ("interrupt", own_interrupt),
        ("configInterrupts", config_interrupts.into()),
    ]);
    uninstall.note_leftovers(notes);
    fields.note_leftovers(notes);
    package.into()
}

/// A variable with `valueFrom` is left out, and noted.
fn environment(variables: Vec<Fields>, notes: &mut Vec<String>) -> Value {
    let mut env = Map::new();
    for mut variable in variables {
        let name = text(variable.take("name"));
        if !variable.remaining.contains_key("valueFrom") {
            env.insert(name, text(variable.take("value")).into());
        }
        variable.note_leftovers(notes);
    }
    env.into()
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
        Some("service") => {
            let services = fields.take("services");
            fields_that_are_set([("type", json!("service")), ("services", services)]).into()
        }
        Some(kind) => json!({"type": kind}),
    }
}

/// The fields of a JSON object that have not been converted yet.
struct Fields {
    /// Where the object is in its resource, such as `spec.packages.tuning`.
    path: String,
    remaining: Map<String, Value>,
}

impl Fields {
    /// A value that is no object has no fields.
    fn new(path: impl Into<String>, value: Value) -> Self {
        let remaining = if let Value::Object(fields) = value { fields } else { Map::new() };
        Self { path: path.into(), remaining }
    }

    /// A missing field is null.
    fn take(&mut self, key: &str) -> Value {
        self.remaining.remove(key).unwrap_or_default()
    }

    fn take_object(&mut self, key: &str) -> Self {
        Self::new(format!("{}.{key}", self.path), self.take(key))
    }

    fn take_list(&mut self, key: &str) -> Vec<Self> {
        let Value::Array(items) = self.take(key) else { return Vec::new() };
        let item = |(index, item)| Self::new(format!("{}.{key}[{index}]", self.path), item);
        items.into_iter().enumerate().map(item).collect()
    }

    /// Drops a field that needs neither a counterpart nor a note.
    fn discard(&mut self, key: &str) {
        self.remaining.remove(key);
    }

    /// Drops a field if it asks for what nodekeeper always does.
    fn discard_if(&mut self, key: &str, value: &Value) {
        if self.remaining.get(key) == Some(value) {
            self.discard(key);
        }
    }

    /// Each field as an object of its own, with its key.
    fn into_objects(self) -> impl Iterator<Item = (String, Self)> {
        self.remaining.into_iter().map(move |(key, value)| {
            let object = Self::new(format!("{}.{key}", self.path), value);
            (key, object)
        })
    }

    fn note_leftovers(self, notes: &mut Vec<String>) {
        for (key, value) in &self.remaining {
            if !is_unset(value) {
                notes.push(format!("{}.{key} is not carried over", self.path));
            }
        }
    }
}

fn has_type(object: &Value, kind: &str) -> bool {
    object.get("type").is_some_and(|value| value == kind)
}

fn is_unset(value: &Value) -> bool {
    [json!(null), json!(false), json!({}), json!([])].contains(value)
}

fn fields_that_are_set<const N: usize>(fields: [(&str, Value); N]) -> Map<String, Value> {
    let set = fields.into_iter().filter(|(_, value)| !is_unset(value));
    set.map(|(key, value)| (key.to_owned(), value)).collect()
}

/// A scalar as text, since YAML reads a version such as `1` as a number.
fn text(value: Value) -> String {
    match value {
        Value::String(text) => text,
        Value::Null => String::new(),
        other => other.to_string(),
    }
}
