//! Reads a file of Rollouts and Budgets, as `kubectl apply` would be given it.

mod schema;
mod tree;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_saphyr::Spanned;

use self::tree::Tree;
use super::validated::{ValidBudget, ValidRollout};
use crate::model::document::{BadFile, Source, or_default};
use crate::model::names::Name;
use crate::model::{budget, rollout};

pub struct Manifest {
    pub rollouts: Vec<ValidRollout>,
    pub budgets: Vec<ValidBudget>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document<S> {
    #[serde(rename = "apiVersion")]
    _api_version: rollout::ApiVersion,
    kind: Kind,
    metadata: Metadata,
    spec: S,
    #[serde(default, rename = "status")]
    _status: IgnoredAny,
}

#[derive(Deserialize, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Rollout,
    Budget,
}

#[derive(Deserialize)]
struct Metadata {
    name: Spanned<Name>,
}

#[derive(Deserialize)]
#[serde(transparent)]
struct BudgetSpec(#[serde(deserialize_with = "or_default")] budget::Spec);

/// The name and the spec of each object of one kind, in the file's order.
fn objects<S: DeserializeOwned>(
    source: &Source,
    kind: Kind,
) -> Result<Vec<(Spanned<Name>, S)>, BadFile> {
    let (plain, lists) = source.split_lists()?;
    // A kind is read from a copy with the other kind blanked out, so that errors keep their lines.
    let outlines = plain.documents::<Document<IgnoredAny>>()?;
    let others = outlines.iter().filter(|outline| outline.kind != kind);
    let others: Vec<_> = others.map(|other| other.metadata.name.referenced).collect();
    let documents = plain.without_documents_at(&others).documents::<Document<S>>()?;
    let mut objects: Vec<_> =
        documents.into_iter().map(|document| (document.metadata.name, document.spec)).collect();

    // One List can hold both kinds, so an error in its items points only to the item.
    for item in lists.list_items::<Document<serde_json::Value>>()? {
        if item.kind == kind {
            let name = item.metadata.name;
            let spec = serde_json::from_value(item.spec)
                .map_err(|error| source.error(error).at(Some(name.referenced)))?;
            objects.push((name, spec));
        }
    }
    objects.sort_by_key(|(name, _)| name.referenced.line());
    Ok(objects)
}

/// Reads a file that has at least one Rollout.
pub fn read(source: &Source) -> Result<Manifest, BadFile> {
    let manifest = read_any(source)?;
    if manifest.rollouts.is_empty() {
        return Err(source.error("the file holds no Rollout"));
    }
    Ok(manifest)
}

/// Checks a file as the API server and the controller would. Documents of other APIs are skipped,
/// since a repository mixes them with ours.
pub fn validate(source: &Source) -> Result<Manifest, BadFile> {
    let documents = source.documents::<Spanned<Tree>>()?;
    let is_foreign = |document: &&Spanned<Tree>| !tree::objects(document).any(is_ours);
    let foreign = documents.iter().filter(is_foreign).map(tree::start);
    let manifest = read_any(&source.without_documents_at(&foreign.collect::<Vec<_>>()))?;
    for object in documents.iter().flat_map(tree::objects).filter(|object| is_ours(object)) {
        schema::check(&object.value)
            .map_err(|violation| source.error(violation.cause).at(Some(violation.location)))?;
    }
    Ok(manifest)
}

/// A misspelt `apiVersion` must be an error, and not make an object pass for another API's.
fn is_ours(object: &Spanned<Tree>) -> bool {
    const MAX_TYPOS: usize = 3;
    let text = |key| object.value.get(key)?.value.text();
    match text("apiVersion") {
        Some(version) => {
            let group = version.split('/').next().unwrap_or_default();
            group.starts_with("nodekeeper")
                || strsim::osa_distance(group, "nodekeeper.dev") <= MAX_TYPOS
        }
        None => matches!(text("kind"), Some("Rollout" | "Budget")),
    }
}

fn read_any(source: &Source) -> Result<Manifest, BadFile> {
    let bad = |name: &Spanned<Name>, cause: String| {
        let location = tree::locate(source, name.referenced, &cause).unwrap_or(name.referenced);
        source.error(cause).at(Some(location))
    };
    let mut manifest = Manifest { rollouts: Vec::new(), budgets: Vec::new() };
    for (name, spec) in objects(source, Kind::Rollout)? {
        if manifest.rollouts.iter().any(|rollout| rollout.name() == &*name.value) {
            return Err(bad(&name, format!("duplicate Rollout name `{}`", name.value)));
        }
        manifest
            .rollouts
            .push(ValidRollout::new(&name.value, spec).map_err(|cause| bad(&name, cause))?);
    }
    for (name, BudgetSpec(spec)) in objects(source, Kind::Budget)? {
        let budget = ValidBudget::new(&name.value, spec);
        budget.windows.as_ref().map_err(|cause| bad(&name, cause.clone()))?;
        manifest.budgets.push(budget);
    }
    Ok(manifest)
}

#[test]
fn both_kinds_are_found_however_the_documents_are_separated() {
    let head = "apiVersion: nodekeeper.dev/v1alpha1";
    let packages = "[{name: p, version: 12e4567, stages: {apply: {check: ls}}}]";
    let rollout =
        format!("{head}\nkind: Rollout\nmetadata: {{name: r}}\nspec: {{packages: {packages}}}");
    let budget = format!(
        "{head} # é\nkind: Budget\nmetadata: {{name: b}}\nspec: {{maxSlots: {{count: 2}}}}"
    );
    let on_one_line =
        |document: &str| format!("--- {{{}}}\n", document.replace(" # é", "").replace('\n', ", "));
    let files = [
        format!("{rollout}\n---\n{budget}"),
        format!("%YAML 1.2\n---\n{budget}\n...\n%YAML 1.2\n---\n{rollout}\n"),
        format!("{rollout}\n...\n{budget}\n...\n"),
        format!("{budget}\n---\n---\n{rollout}").replace('\n', "\r"),
        on_one_line(&budget) + &on_one_line(&rollout),
    ];
    for file in files {
        let source = Source::decode("file".as_ref(), file.as_bytes()).unwrap();
        let manifest = read(&source).unwrap_or_else(|error| panic!("{error} in {file}"));
        assert_eq!((manifest.rollouts.len(), manifest.budgets.len()), (1, 1), "{file}");
    }
}
