//! Reads a file of Rollouts and Budgets, as `kubectl apply` would be given it.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_saphyr::Spanned;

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

pub fn read(source: &Source) -> Result<Manifest, BadFile> {
    let outlines = source.documents::<Document<IgnoredAny>>()?;
    // Each kind is read from a copy with the other kind blanked out, so that errors keep their lines.
    let only = |kind| {
        let others = outlines.iter().filter(|outline| outline.kind != kind);
        source.without_documents_at(
            &others.map(|other| other.metadata.name.referenced).collect::<Vec<_>>(),
        )
    };
    let bad = |name: &Spanned<Name>, cause| source.error(cause).at(Some(name.referenced));
    let mut manifest = Manifest { rollouts: Vec::new(), budgets: Vec::new() };
    for Document { metadata: Metadata { name }, spec, .. } in only(Kind::Rollout).documents()? {
        if manifest.rollouts.iter().any(|rollout| rollout.name() == &*name.value) {
            return Err(bad(&name, format!("duplicate Rollout name `{}`", name.value)));
        }
        manifest
            .rollouts
            .push(ValidRollout::new(&name.value, spec).map_err(|cause| bad(&name, cause))?);
    }
    for Document { metadata: Metadata { name }, spec: BudgetSpec(spec), .. } in
        only(Kind::Budget).documents()?
    {
        let budget = ValidBudget::new(&name.value, spec);
        budget.windows.as_ref().map_err(|cause| bad(&name, cause.clone()))?;
        manifest.budgets.push(budget);
    }
    if manifest.rollouts.is_empty() {
        return Err(source.error("the file holds no Rollout"));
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
