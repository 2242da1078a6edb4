//! What the API server refuses in a Rollout or a Budget, beyond the schema that their types derive.
//!
//! These rules repeat the controller's validation, so that a mistake fails `kubectl apply`. Each
//! sits on the smallest part of the spec that it reads: the server skips a rule on a part that an
//! update leaves as it is, so an object from before the rule can still be paused or corrected.
//!
//! A rule in CEL has a readable message, but the server refuses a CRD whose rules could cost too
//! much. So text of unbounded length gets a pattern instead.

mod duration;

use std::time::Duration;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps as Schema, JSONSchemaPropsOrArray,
    JSONSchemaPropsOrBool, ValidationRule,
};
use nodekeeper_core::model::names::MAX_ENV_VALUE;
use nodekeeper_core::model::period::Period;
use nodekeeper_core::text::join;

/// The server prices a rule on a map's keys by this bound.
const MAX_KEYS: i64 = 5000;
const LONGEST_WINDOW: Duration = Duration::from_hours(7 * 24);
const DAY: &str = "(?i)^(mon(d|da|day)?|tue(s|sd|sda|sday)?|wed(n|ne|nes|nesd|nesda|nesday)?|\
                   thu(r|rs|rsd|rsda|rsday)?|fri(d|da|day)?|sat(u|ur|urd|urda|urday)?|sun(d|da|day)?)$";

pub fn tighten(mut definition: CustomResourceDefinition) -> CustomResourceDefinition {
    let versions = definition.spec.versions.iter_mut();
    let specs = versions.filter_map(|version| {
        version.schema.as_mut()?.open_api_v3_schema.as_mut()?.properties.as_mut()?.get_mut("spec")
    });
    for spec in specs {
        walk(spec, &[]);
    }
    definition
}

/// In `path`, `*` stands for each item of a list and each value of a map.
fn walk(schema: &mut Schema, path: &[&str]) {
    add_rules(schema, path);
    let descend = |child: &mut Schema, key: &str| walk(child, &[path, &[key]].concat());
    for (key, property) in schema.properties.iter_mut().flatten() {
        descend(property, key);
    }
    if let Some(JSONSchemaPropsOrArray::Schema(item)) = &mut schema.items {
        descend(item, "*");
    }
    if let Some(JSONSchemaPropsOrBool::Schema(value)) = &mut schema.additional_properties {
        descend(value, "*");
    }
}

fn add_rules(schema: &mut Schema, path: &[&str]) {
    if schema.pattern.as_deref() == Some(Period::PATTERN) {
        let longest =
            if path == ["windows", "*", "duration"] { LONGEST_WINDOW } else { Period::MAX };
        schema.pattern = None;
        schema.max_length.get_or_insert(duration::MAX_LENGTH);
        for (rule, message) in duration::rules(longest) {
            require(schema, &rule, &message);
        }
    }
    // The server does not hold a number to its format.
    let range: Option<(f64, f64)> = match schema.format.as_deref() {
        Some("uint32") => Some((0.0, u32::MAX.into())),
        Some("int32") => Some((i32::MIN.into(), i32::MAX.into())),
        _ => None,
    };
    if let Some((least, most)) = range {
        schema.minimum.get_or_insert(least);
        schema.maximum.get_or_insert(most);
    }
    match path {
        ["packages"] => dependencies(schema),
        ["packages", "*", rest @ ..] => in_package(schema, rest),
        ["compartments"] => require(
            schema,
            "self.all(a, self.exists_one(b, a.name == b.name))",
            "two compartments have the same name",
        ),
        ["tolerations", "*"] => {
            require(
                schema,
                "!(self.operator in ['Gt', 'Lt']) || has(self.value) && type(int(self.value)) == int",
                "Gt and Lt need a plain whole number",
            );
            require(
                schema,
                "!has(self.tolerationSeconds) || self.effect == 'NoExecute'",
                "tolerationSeconds needs the effect NoExecute",
            );
        }
        ["drain", "skip"] => require(
            schema,
            "has(self.matchLabels) && size(self.matchLabels) > 0 || \
             has(self.matchExpressions) && size(self.matchExpressions) > 0",
            "skip is empty, so it would leave every pod on the node; give it a label, or remove it",
        ),
        ["windows", "*", "days", "*"] => schema.pattern = Some(DAY.into()),
        ["windows", "*", "timeZone"] => time_zone(schema),
        _ => {}
    }
}

fn in_package(schema: &mut Schema, path: &[&str]) {
    match path {
        [] => {
            let stages = schema.properties.as_ref().and_then(|fields| fields.get("stages"));
            let stages = stages.iter().flat_map(|stages| stages.properties.iter().flatten());
            let has_stage =
                join(stages.map(|(stage, _)| format!("has(self.stages.{stage})")), " || ");
            let rule = format!("!has(self.source) || !has(self.stages) || !({has_stage})");
            require(schema, &rule, "give stages or source, not both");
        }
        ["version"] => {
            require(schema, r"!self.matches(r'\p{Cc}')", "a version is one line of text");
        }
        ["env"] => require_of_keys(
            schema,
            "key.matches('^[A-Za-z_][A-Za-z0-9_]{0,252}$') && !key.startsWith('NODEKEEPER_')",
            "a variable's name has letters, digits and _, with no digit or NODEKEEPER_ in front",
        ),
        ["env", "*"] => {
            schema.max_length = MAX_ENV_VALUE.try_into().ok();
            schema.pattern = Some(r"^[^\x00]*$".into());
        }
        ["config"] => require_of_keys(
            schema,
            r"key.matches(r'^[^/\p{Cc}]{1,253}$') && !key.matches(r'^\.$|\.\.')",
            "a file's name has up to 253 bytes, with no / or ..",
        ),
        ["needed"] | ["stages", _, "run" | "check"] => {
            schema.pattern = Some(r"^\s*[^\s\x00][^\x00]*$".into());
        }
        [.., "services", "*"] => schema.max_length = Some(253),
        ["source", "path"] => schema.pattern = Some("^/".into()),
        ["source", "image"] => schema.pattern = Some(r"^[^\s/]+(/[^\s/]+)*$".into()),
        _ => {}
    }
}

/// A cycle takes a loop to find, which CEL does not have.
fn dependencies(packages: &mut Schema) {
    let rules = [
        (
            "!sets.contains(self.map(q, q.name), p.dependsOn)",
            "dependsOn names a package that is not in this Rollout",
        ),
        (
            "!p.uninstall && sets.intersects(self.map(q, q.uninstall, q.name), p.dependsOn)",
            "dependsOn names a package that is being uninstalled",
        ),
    ];
    for (is_wrong, message) in rules {
        let is_wrong = format!("has(p.dependsOn) && {is_wrong}");
        let first = format!("self.filter(p, {is_wrong})[0]");
        packages.x_kubernetes_validations.get_or_insert_default().push(ValidationRule {
            rule: format!("!self.exists(p, {is_wrong})"),
            message: Some(message.into()),
            message_expression: Some(format!(
                "[{first}].map(p, '{message}: %s has %s'.format([p.name, p.dependsOn]))[0]"
            )),
            ..ValidationRule::default()
        });
    }
}

/// The names are those built into this binary, since the API server may have other zones or none.
fn time_zone(schema: &mut Schema) {
    let mut names: Vec<_> =
        jiff::tz::db().available().map(|name| name.as_str().to_ascii_lowercase()).collect();
    // The lookup knows this name, which is in no database.
    names.push("etc/unknown".into());
    names.sort_unstable();
    schema.max_length = Some(64);
    require(
        schema,
        &format!("self.lowerAscii() in ['{}']", join(names, "', '")),
        "this is not a time zone, such as America/Chicago",
    );
}

fn require_of_keys(map: &mut Schema, rule: &str, message: &str) {
    map.max_properties = Some(MAX_KEYS);
    require(map, &format!("self.all(key, {rule})"), message);
}

fn require(schema: &mut Schema, rule: &str, message: &str) {
    schema.x_kubernetes_validations.get_or_insert_default().push(ValidationRule {
        rule: rule.into(),
        message: Some(message.into()),
        ..ValidationRule::default()
    });
}
