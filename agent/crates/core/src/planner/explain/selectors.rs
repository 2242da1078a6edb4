//! Warns of a selector that misses its nodes, and names the label that was probably meant.

use std::collections::BTreeSet;

use crate::model::selection::Selector;
use crate::planner::fleet::Fleet;
use crate::planner::validated::ValidRollout;
use crate::text::{first_few, join};

const VALUES_NAMED: usize = 5;
/// A longer name may differ from the one that was meant by a character in every so many.
const CHARACTERS_PER_TYPO: usize = 4;
const MAX_TYPOS: usize = 2;

/// A label, or a value of one, that a selector asks for and no node has.
struct Miss {
    description: String,
    /// Some node has it in another case, which is hardly ever meant.
    differs_only_in_case: bool,
}

/// One statement for each selector that looks wrong, of those that decide where the Rollout runs and
/// how fast.
pub fn warnings(fleet: &Fleet, rollout: &ValidRollout) -> Vec<String> {
    let own = &rollout.spec.node_selector;
    let mut warnings = Vec::new();
    let selects_any =
        |selector: &Selector| fleet.nodes.values().any(|node| selector.matches(&node.labels));
    if selects_any(own) {
        warnings.extend(wrong_case(fleet, "the nodeSelector", own));
    } else {
        warnings.push(format!("The nodeSelector selects no node: {}.", why_none(fleet, own)));
    }
    let of_canaries = rollout.spec.canary.as_ref().map(|canary| &canary.node_selector);
    if let Some(selector) = of_canaries.filter(|selector| !selects_any(selector)) {
        warnings.push(format!(
            "The canary's nodeSelector selects no node: {}.",
            why_none(fleet, selector)
        ));
    }
    for compartment in &rollout.spec.compartments {
        let subject = format!("the compartment {}", compartment.name);
        warnings.extend(wrong_case(fleet, &subject, &compartment.node_selector));
    }
    for budget in &fleet.budgets {
        let subject = format!("the Budget {}", budget.name);
        warnings.extend(wrong_case(fleet, &subject, &budget.spec.node_selector));
    }
    warnings
}

fn why_none(fleet: &Fleet, selector: &Selector) -> String {
    match join(misses(fleet, selector).into_iter().map(|miss| miss.description), "; ") {
        _ if fleet.nodes.is_empty() => "the cluster has none".to_owned(),
        cause if cause.is_empty() => "none meets all of its terms".to_owned(),
        cause => cause,
    }
}

/// A label that is merely absent gets no warning here, since its pool may be scaled to zero.
fn wrong_case(fleet: &Fleet, subject: &str, selector: &Selector) -> Option<String> {
    let misses = misses(fleet, selector).into_iter().filter(|miss| miss.differs_only_in_case);
    let causes: Vec<_> = misses.map(|miss| miss.description).collect();
    (!causes.is_empty())
        .then(|| format!("A label of {subject} looks misspelt: {}.", join(causes, "; ")))
}

fn misses(fleet: &Fleet, selector: &Selector) -> Vec<Miss> {
    let all_labels = || fleet.nodes.values().map(|node| &node.labels);
    let mut misses = Vec::new();
    for (key, values) in selector.required() {
        let present: BTreeSet<_> = all_labels().filter_map(|labels| labels.get(key)).collect();
        if present.is_empty() {
            let keys = all_labels().flat_map(|labels| labels.keys()).collect();
            misses.push(missing_key(key, &keys));
        } else {
            let absent = values.iter().filter(|value| !present.contains(value));
            misses.extend(absent.map(|value| missing_value(key, value, &present)));
        }
    }
    misses
}

fn missing_key(key: &str, present: &BTreeSet<&String>) -> Miss {
    let meant = nearest(key, present);
    let hint = meant.map(|meant| format!(", but some have {meant}")).unwrap_or_default();
    Miss {
        description: format!("no node has the label {key}{hint}"),
        differs_only_in_case: meant.is_some_and(|meant| meant.eq_ignore_ascii_case(key)),
    }
}

fn missing_value(key: &str, value: &str, present: &BTreeSet<&String>) -> Miss {
    let meant = nearest(value, present);
    let hint = match meant {
        Some(meant) => format!("but some have {key}={meant}"),
        None => format!("only {}", first_few(present.iter(), VALUES_NAMED)),
    };
    Miss {
        description: format!("no node has {key}={value}, {hint}"),
        differs_only_in_case: meant.is_some_and(|meant| meant.eq_ignore_ascii_case(value)),
    }
}

/// The candidate that `typed` is most likely a typo of, if any is near enough.
fn nearest<'a>(typed: &str, candidates: &BTreeSet<&'a String>) -> Option<&'a str> {
    let typed = typed.to_ascii_lowercase();
    let limit = (typed.len() / CHARACTERS_PER_TYPO).min(MAX_TYPOS);
    let by_distance = candidates.iter().map(|candidate| {
        (strsim::osa_distance(&typed, &candidate.to_ascii_lowercase()), *candidate)
    });
    by_distance.min().filter(|(typos, _)| *typos <= limit).map(|(_, candidate)| candidate.as_str())
}
