//! What the API server refuses in an object that our own parser reads: a name that is no DNS name, a
//! number in place of text, and whatever is beyond the bounds in the CRD's schema.

use regex::bytes::RegexBuilder;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::Value;
use serde_saphyr::{Location, Spanned};

use super::tree::Tree;
use crate::model::period::Period;
use crate::model::{budget, rollout};

const DNS_NAME: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";

pub struct Violation {
    pub location: Location,
    pub cause: String,
}

/// `object` is a Rollout or a Budget that has been parsed as one.
pub fn check(object: &Tree) -> Result<(), Violation> {
    let name = object.get("metadata").and_then(|metadata| metadata.value.get("name"));
    if let Some(name) = name
        && !name.value.text().is_some_and(|text| matches(DNS_NAME, text))
    {
        let cause = "metadata.name: a name in a cluster is text of lower-case letters, digits, `-` \
                     and `.`, with a letter or a digit at each end";
        return Err(Violation { location: name.referenced, cause: cause.into() });
    }
    let schema = match object.get("kind").and_then(|kind| kind.value.text()) {
        Some("Budget") => schema_of::<budget::Spec>(),
        _ => schema_of::<rollout::Spec>(),
    };
    object.get("spec").map_or(Ok(()), |spec| walk(spec, &schema, "spec"))
}

fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::openapi3().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

fn walk(node: &Spanned<Tree>, schema: &Value, path: &str) -> Result<(), Violation> {
    if let Some(cause) = violation(&node.value, schema) {
        return Err(Violation { location: node.referenced, cause: format!("{path}: {cause}") });
    }
    match &node.value {
        Tree::List(items) => items.iter().enumerate().try_for_each(|(index, item)| {
            schema
                .get("items")
                .map_or(Ok(()), |of_item| walk(item, of_item, &format!("{path}[{index}]")))
        }),
        Tree::Map(entries) => entries.iter().try_for_each(|(key, value)| {
            let of_property = schema.get("properties").and_then(|all| all.get(key));
            let of_value = of_property.or_else(|| schema.get("additionalProperties"));
            of_value.map_or(Ok(()), |of_value| walk(value, of_value, &format!("{path}.{key}")))
        }),
        Tree::Null | Tree::Text(_) | Tree::Literal => Ok(()),
    }
}

/// What is wrong with the value itself, whatever it holds.
fn violation(value: &Tree, schema: &Value) -> Option<String> {
    let keyword = |name| schema.get(name).and_then(Value::as_str);
    let over = |bound: &str, size: usize, unit: &str| {
        let limit = schema.get(bound)?.as_u64()?;
        (size as u64 > limit).then(|| format!("this has {size} {unit}, and the limit is {limit}"))
    };
    match value {
        Tree::Null => None,
        Tree::Literal => (keyword("type") == Some("string"))
            .then(|| "kubectl would read this as a number or a boolean; quote it".into()),
        Tree::Text(_) if matches!(keyword("type"), Some("integer" | "boolean")) => {
            Some("kubectl would read this as text; remove the quotes".into())
        }
        Tree::Text(text) => over("maxLength", text.chars().count(), "characters").or_else(|| {
            // A duration has been parsed, which is the stricter test.
            let pattern = keyword("pattern").filter(|pattern| *pattern != Period::PATTERN)?;
            (!matches(pattern, text)).then(|| format!("`{text}` does not match {pattern}"))
        }),
        Tree::List(items) => over("maxItems", items.len(), "items"),
        Tree::Map(entries) => over("maxProperties", entries.len(), "keys")
            .or_else(|| schema.pointer("/properties/values").and_then(|_| requirement(value))),
    }
}

/// The CRD's rule for an item of `matchExpressions`.
fn requirement(item: &Tree) -> Option<String> {
    let needs_values = matches!(item.get("operator")?.value.text()?, "In" | "NotIn");
    let has_values = item.get("values").is_some_and(|values| !values.value.items().is_empty());
    (needs_values != has_values)
        .then(|| "In and NotIn need values, and the other operators take none".into())
}

/// A pattern that this engine cannot compile refuses nothing.
fn matches(pattern: &str, text: &str) -> bool {
    let regex = RegexBuilder::new(pattern).unicode(false).build();
    regex.ok().is_none_or(|regex| regex.is_match(text.as_bytes()))
}
