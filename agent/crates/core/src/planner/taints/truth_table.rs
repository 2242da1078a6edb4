//! What Kubernetes does, case by case.

use serde_json::json;

use super::*;
use crate::planner::settings::FleetSettings;

/// From `key=value:Effect`.
fn taint(text: &str) -> Taint {
    let (pair, effect) = text.split_once(':').unwrap();
    let (key, value) =
        pair.split_once('=').map_or((pair, None), |(key, value)| (key, Some(value.into())));
    Taint {
        key: key.into(),
        value,
        effect: serde_json::from_value(effect.into()).unwrap(),
        added: None,
    }
}

fn toleration([key, operator, value, effect]: [&str; 4]) -> serde_json::Result<Toleration> {
    serde_json::from_value(
        json!({"key": key, "operator": operator, "value": value, "effect": effect}),
    )
}

fn exists(key: &str, effect: &str, seconds: Option<i64>) -> Toleration {
    Toleration { seconds, ..toleration([key, "Exists", "", effect]).unwrap() }
}

#[test]
fn one_toleration_against_one_taint() {
    // The taint, the toleration, whether it matches, and whether the API server accepts it.
    let rows = [
        ("k=v:NoSchedule", ["k", "Equal", "v", "NoSchedule"], true, true),
        ("k=v:NoSchedule", ["k", "", "v", "NoSchedule"], true, true),
        ("k=v:NoSchedule", ["k", "Equal", "w", "NoSchedule"], false, true),
        ("k=v:NoSchedule", ["j", "Equal", "v", "NoSchedule"], false, true),
        ("k=v:NoSchedule", ["k", "Exists", "", "NoSchedule"], true, true),
        ("k=v:PreferNoSchedule", ["k", "Exists", "", ""], true, true),
        ("k=v:NoExecute", ["k", "Equal", "v", ""], true, true),
        ("k=v:NoSchedule", ["k", "Exists", "", "NoExecute"], false, true),
        ("k=v:NoExecute", ["k", "Exists", "", "NoSchedule"], false, true),
        ("k=v:PreferNoSchedule", ["k", "Exists", "", "NoSchedule"], false, true),
        ("k=v:NoExecute", ["", "Exists", "", ""], true, true),
        ("k=v:NoExecute", ["", "Exists", "", "NoSchedule"], false, true),
        ("k=v:NoSchedule", ["", "Exists", "", "NoSchedule"], true, true),
        ("k:NoSchedule", ["k", "Equal", "", "NoSchedule"], true, true),
        ("k=v:NoSchedule", ["k", "", "", "NoSchedule"], false, true),
        ("k:NoSchedule", ["k", "Equal", "0", "NoSchedule"], false, true),
        ("k=0:NoSchedule", ["k", "Equal", "0", "NoSchedule"], true, true),
        ("k=true:NoSchedule", ["k", "Equal", "True", "NoSchedule"], false, true),
        ("k=v:NoSchedule", ["K", "Exists", "", "NoSchedule"], false, true),
        ("x.io/gpu-a:NoSchedule", ["x.io/gpu", "Exists", "", "NoSchedule"], false, true),
        ("k=7:NoSchedule", ["k", "Equal", "007", "NoSchedule"], false, true),
        ("k=v:NoSchedule", ["k", "Exists", "w", "NoSchedule"], true, false),
        ("k=v:NoSchedule", ["", "Equal", "v", "NoSchedule"], true, false),
        ("k:NoSchedule", ["", "", "", ""], true, false),
        ("k=v:NoSchedule", ["", "", "", ""], false, false),
        ("k=950:NoSchedule", ["k", "Gt", "900", "NoSchedule"], true, true),
        ("k=950:NoSchedule", ["k", "Gt", "950", "NoSchedule"], false, true),
        ("k=950:NoSchedule", ["k", "Lt", "1000", "NoSchedule"], true, true),
        ("k=950:NoSchedule", ["k", "Lt", "900", "NoSchedule"], false, true),
        ("k=10:NoSchedule", ["k", "Gt", "9", "NoSchedule"], true, true),
        ("k=0950:NoSchedule", ["k", "Gt", "900", "NoSchedule"], false, true),
        ("k=high:NoSchedule", ["k", "Gt", "900", "NoSchedule"], false, true),
        ("k:NoSchedule", ["k", "Lt", "1", "NoSchedule"], false, true),
        ("k=0:NoSchedule", ["k", "Gt", "-1", "NoSchedule"], true, true),
        ("k=10:NoSchedule", ["k", "Gt", "+5", "NoSchedule"], false, false),
        ("k=9223372036854775808:NoSchedule", ["k", "Gt", "1", "NoSchedule"], false, true),
    ];
    for (text, fields, matches, valid) in rows {
        let toleration = toleration(fields).unwrap();
        let found = (tolerates(&toleration, &taint(text)), validation_error(&toleration).is_none());
        assert_eq!(found, (matches, valid), "{text} against {fields:?}");
    }
    assert!(toleration(["k", "exists", "", "NoSchedule"]).is_err());
}

#[test]
fn comparisons_match_nothing_with_their_gate_off() {
    let settings: FleetSettings =
        serde_json::from_value(json!({"comparisonOperators": false})).unwrap();
    let given = vec![toleration(["k", "Gt", "900", "NoSchedule"]).unwrap()];
    let taints = [taint("k=950:NoSchedule")];
    assert!(
        first_untolerated(&taints, &settings.tolerations(Some(given), None), SCHEDULING).is_some()
    );
}

#[test]
fn a_whole_node() {
    let stays_for = |key, seconds| exists(key, "NoExecute", seconds);
    let everything = exists("", "", None);
    let daemon_set = |host_network| {
        let mut tolerations = Vec::new();
        add_daemon_set_defaults(&mut tolerations, host_network);
        tolerations
    };
    let not_ready =
        "node.kubernetes.io/not-ready:NoSchedule node.kubernetes.io/not-ready:NoExecute";
    let no_network = "node.kubernetes.io/network-unavailable:NoSchedule";
    // The taints, the tolerations, whether a new pod schedules, and when a running one goes.
    let rows = [
        ("", vec![], true, None),
        ("a:PreferNoSchedule", vec![], true, None),
        ("a:NoSchedule b:NoSchedule", vec![exists("a", "", None)], false, None),
        ("a:NoExecute", vec![], false, Some(0)),
        ("a:NoExecute", vec![stays_for("a", Some(60))], true, Some(60)),
        ("a:NoExecute", vec![stays_for("a", Some(0))], true, Some(0)),
        ("a:NoExecute", vec![stays_for("a", Some(-5))], true, Some(0)),
        (
            "a:NoExecute b:NoExecute",
            vec![stays_for("a", Some(300)), stays_for("b", Some(60))],
            true,
            Some(60),
        ),
        (
            "a:NoExecute b:NoExecute",
            vec![stays_for("a", None), stays_for("b", Some(60))],
            true,
            Some(60),
        ),
        ("a:NoExecute", vec![stays_for("a", Some(60)), everything.clone()], true, Some(60)),
        ("a:NoExecute", vec![everything, stays_for("a", Some(60))], true, None),
        (not_ready, daemon_set(false), false, None),
        ("node.kubernetes.io/unschedulable:NoSchedule", daemon_set(false), true, None),
        (no_network, daemon_set(false), false, None),
        (no_network, daemon_set(true), true, None),
    ];
    for (text, tolerations, schedules, delay) in rows {
        let taints: Vec<_> = text.split_whitespace().map(taint).collect();
        let found = first_untolerated(&taints, &tolerations, SCHEDULING).is_none();
        assert_eq!((found, eviction_delay(&taints, &tolerations)), (schedules, delay), "{text}");
    }
}

#[test]
fn a_default_is_added_once_and_after_the_users_own() {
    let own =
        [exists("a", "NoExecute", Some(60)), toleration(["b", "Equal", "", "NoSchedule"]).unwrap()];
    let mut tolerations = own.to_vec();
    for _ in 0..2 {
        add_default(&mut tolerations, "a", Effect::NoExecute);
        add_default(&mut tolerations, "a", Effect::NoSchedule);
        add_default(&mut tolerations, "b", Effect::NoSchedule);
    }
    assert_eq!(tolerations, [own, ["a", "b"].map(|key| exists(key, "NoSchedule", None))].concat());
}
